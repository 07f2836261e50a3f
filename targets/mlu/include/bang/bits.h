// Masks of one bit for each element, the lowest bit first.
#pragma once

#include "bang/elementwise.h"

namespace bang {

void compare_to_bits(const char* call, Op op, Type type, void* dst, const void* a, const void* b,
                     unsigned count, Site at);
unsigned filter_by_bits(Type type, void* dst, const void* src, const void* bits, unsigned count,
                        Site at);
unsigned count_bits(Type type, const void* src, unsigned count, Site at);

}  // namespace bang

#define BANG_TO_BITS(name, op)                                                        \
  template <class T>                                                                  \
  SIM_API void name(T* dst, const T* a, const T* b, unsigned count, SIM_AT) {         \
    bang::compare_to_bits(#name, bang::Op::op, sim::type_of<T>, dst, a, b, count, at); \
  }
#define BANG_BIT_INDEX(name, op) \
  BANG_TO_BITS(__bang##name##_bitindex, op) BANG_TO_BITS(__bang##name##u_bitindex, op##u)
BANG_BIT_INDEX(_eq, Eq) BANG_BIT_INDEX(_ne, Ne) BANG_BIT_INDEX(_lt, Lt)
BANG_BIT_INDEX(_le, Le) BANG_BIT_INDEX(_gt, Gt) BANG_BIT_INDEX(_ge, Ge)

template <class T>
SIM_API unsigned __bang_filter_bitindex(T* dst, const T* src, const void* bits, unsigned count,
                                        SIM_AT) {
  return bang::filter_by_bits(sim::type_of<T>, dst, src, bits, count, at);
}

template <class T>
SIM_API unsigned __bang_count_bitindex(const T* src, unsigned count, SIM_AT) {
  return bang::count_bits(sim::type_of<T>, src, count, at);
}

// Copies the bytes whose bit is set.
void __bang_maskmove(void* dst, const void* src, const void* bits, unsigned size, SIM_AT);

template <class T>
SIM_API std::enable_if_t<std::is_unsigned_v<T>, T> __popcnt(T value) {
  return __builtin_popcountll(value);
}
