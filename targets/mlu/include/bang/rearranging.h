// Vector calls that move elements about.
#pragma once

#include "bang/language.h"

namespace bang {

enum class Turn { Transpose, Mirror, Rotate90, Rotate180, Rotate270 };
void turn(const char* call, Turn how, Type type, void* dst, const void* src, unsigned height,
          unsigned width, Site at);
void look_up(const char* call, Type type, void* dst, const void* indices, const void* table,
             unsigned count, unsigned table_length, Site at);
unsigned filter(Type type, void* dst, const void* src, const void* mask, unsigned count, Site at);

// The input is [height, width, channels]. Without a value, it is padded with zeros.
struct Padding {
  unsigned channels, height, width, top, bottom, left, right;
};
void pad(Type type, void* dst, const void* src, Padding shape, const void* value, Site at);

}  // namespace bang

#define BANG_TURN(name, how)                                                          \
  template <class T>                                                                  \
  SIM_API void name(T* dst, const T* src, unsigned height, unsigned width, SIM_AT) {  \
    bang::turn(#name, bang::Turn::how, sim::type_of<T>, dst, src, height, width, at); \
  }
BANG_TURN(__bang_transpose, Transpose)
BANG_TURN(__bang_mirror, Mirror)
BANG_TURN(__bang_rotate90, Rotate90)
BANG_TURN(__bang_rotate180, Rotate180)
BANG_TURN(__bang_rotate270, Rotate270)

#define BANG_LOOK_UP(name, T, Index)                                                     \
  SIM_API void name(T* dst, const Index* indices, const T* table, unsigned count,        \
                    unsigned table_length, SIM_AT) {                                     \
    bang::look_up(#name, sim::type_of<T>, dst, indices, table, count, table_length, at); \
  }
BANG_LOOK_UP(__bang_lut, int32_t, uint32_t)
BANG_LOOK_UP(__bang_lut, int16_t, uint16_t)
BANG_LOOK_UP(__bang_lut_s32, int32_t, int32_t)
BANG_LOOK_UP(__bang_lut_s16, int16_t, int16_t)

template <class T>
SIM_API unsigned __bang_filter(T* dst, const T* src, const T* mask, unsigned count, SIM_AT) {
  return bang::filter(sim::type_of<T>, dst, src, mask, count, at);
}

template <class T>
SIM_API void __bang_pad(T* dst, const T* src, unsigned channels, unsigned height, unsigned width,
                        unsigned top, unsigned bottom, unsigned left, unsigned right, SIM_AT) {
  bang::pad(sim::type_of<T>, dst, src, {channels, height, width, top, bottom, left, right}, nullptr,
            at);
}
template <class T>
SIM_API void __bang_pad(T* dst, const T* src, unsigned channels, unsigned height, unsigned width,
                        unsigned top, unsigned bottom, unsigned left, unsigned right,
                        bang::Element<T> value, SIM_AT) {
  bang::pad(sim::type_of<T>, dst, src, {channels, height, width, top, bottom, left, right}, &value,
            at);
}
