// A tiling struct as an operator project defines it on the host. This is not Huawei's header.
#pragma once

#include <stdint.h>
#include <string.h>

#define BEGIN_TILING_DATA_DEF(Name)                                        \
  struct Name {                                                            \
    size_t GetDataSize() const { return sizeof *this; }                    \
    void SaveToBuffer(void* to, size_t capacity) const {                   \
      memcpy(to, this, capacity < sizeof *this ? capacity : sizeof *this); \
    }
#define TILING_DATA_FIELD_DEF(Type, name)       \
  Type name{};                                  \
  void set_##name(Type value) { name = value; } \
  Type get_##name() const { return name; }
#define TILING_DATA_FIELD_DEF_ARR(Type, count, name)                         \
  Type name[count]{};                                                        \
  void set_##name(const Type* values) { memcpy(name, values, sizeof name); } \
  Type* get_##name() { return name; }
#define TILING_DATA_FIELD_DEF_STRUCT(Type, name) \
  Type name {}
#define END_TILING_DATA_DEF }
#define REGISTER_TILING_DATA_CLASS(op, Name)
