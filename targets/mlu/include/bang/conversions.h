// Conversions between element types. An integer with position p stands for itself times 2^p.
#pragma once

#include "bang/copies.h"

namespace bang {

// Named as the calls' suffixes are: nearest even, nearest away from zero, nearest up, down, up,
// toward zero, away from zero.
enum class Mode { rn, rd, rm, dn, up, tz, oz };

struct Conversion {
  const char* call;
  Type from, to;
  Mode mode;
};
void convert(Conversion conversion, void* dst, const void* src, unsigned count, int dst_position,
             int src_position, Site at);
void convert_rows(Conversion conversion, void* dst, const void* src, unsigned count,
                  unsigned dst_stride, unsigned src_stride, unsigned segnum, Site at);
double convert_scalar(double value, Type from, Type to, Mode mode);

}  // namespace bang

// Templates only so that a kernel does not pay for compiling the ones that it does not call.
#define BANG_CONVERT(name, From, To, mode, dst_position, src_position, ...)                        \
  template <class = void>                                                                          \
  SIM_API void name(To* dst, const From* src, unsigned count, ##__VA_ARGS__, SIM_AT) {             \
    bang::convert({#name, sim::type_of<From>, sim::type_of<To>, bang::Mode::mode}, dst, src,       \
                  count, dst_position, src_position, at);                                          \
  }
#define BANG_UNSCALED(name, From, To, mode) BANG_CONVERT(name, From, To, mode, 0, 0)
#define BANG_TO_FIXED(name, From, To, mode) \
  BANG_CONVERT(name, From, To, mode, position, 0, int position)
#define BANG_FROM_FIXED(name, From, To, mode) \
  BANG_CONVERT(name, From, To, mode, 0, position, int position)
#define BANG_BETWEEN_FIXED(name, From, To) \
  BANG_CONVERT(name, From, To, tz, dst_position, src_position, int dst_position, int src_position)
#define BANG_STRIDED(name, From, To, mode)                                                        \
  template <class = void>                                                                         \
  SIM_API void name(To* dst, const From* src, unsigned count, unsigned dst_stride,                \
                    unsigned src_stride, unsigned segnum, SIM_AT) {                               \
    bang::convert_rows({#name, sim::type_of<From>, sim::type_of<To>, bang::Mode::mode}, dst, src, \
                       count, dst_stride, src_stride, segnum, at);                                \
  }
#define BANG_ONE_SCALAR(name, From, To, mode)                                        \
  template <class = void>                                                            \
  SIM_API To name(From value) {                                                      \
    return To(bang::convert_scalar(value, sim::type_of<From>, sim::type_of<To>,      \
                                   bang::Mode::mode));                               \
  }

#define BANG_SUFFIXED(FORM, name, From, To)                                                       \
  FORM(name##_rn, From, To, rn) FORM(name##_rd, From, To, rd) FORM(name##_rm, From, To, rm)       \
  FORM(name##_dn, From, To, dn) FORM(name##_up, From, To, up) FORM(name##_tz, From, To, tz)       \
  FORM(name##_oz, From, To, oz)
#define BANG_ALL_MODES(FORM, name, From, To) \
  FORM(name, From, To, tz) BANG_SUFFIXED(FORM, name, From, To)

BANG_SUFFIXED(BANG_UNSCALED, __bang_float2half, float, half)
BANG_SUFFIXED(BANG_STRIDED, __bang_float2half, float, half)
BANG_SUFFIXED(BANG_UNSCALED, __bang_float2bfloat16, float, bfloat16_t)
BANG_UNSCALED(__bang_half2float, half, float, tz)
BANG_STRIDED(__bang_half2float, half, float, tz)
BANG_UNSCALED(__bang_bfloat162float, bfloat16_t, float, tz)
BANG_ALL_MODES(BANG_UNSCALED, __bang_bfloat162half, bfloat16_t, half)
BANG_ALL_MODES(BANG_UNSCALED, __bang_half2bfloat16, half, bfloat16_t)

BANG_ALL_MODES(BANG_TO_FIXED, __bang_float2int32, float, int32_t)
BANG_SUFFIXED(BANG_TO_FIXED, __bang_float2int16, float, int16_t)
BANG_SUFFIXED(BANG_TO_FIXED, __bang_float2int8, float, int8_t)
BANG_SUFFIXED(BANG_TO_FIXED, __bang_float2uint32, float, uint32_t)
BANG_SUFFIXED(BANG_TO_FIXED, __bang_float2uint16, float, uint16_t)
BANG_SUFFIXED(BANG_TO_FIXED, __bang_float2uint8, float, uint8_t)
BANG_ALL_MODES(BANG_UNSCALED, __bang_float2uchar, float, uint8_t)
BANG_ALL_MODES(BANG_TO_FIXED, __bang_half2int32, half, int32_t)
BANG_SUFFIXED(BANG_TO_FIXED, __bang_half2int16, half, int16_t)
BANG_SUFFIXED(BANG_TO_FIXED, __bang_half2int8, half, int8_t)
BANG_ALL_MODES(BANG_TO_FIXED, __bang_half2uint32, half, uint32_t)
BANG_SUFFIXED(BANG_UNSCALED, __bang_half2uchar, half, uint8_t)
BANG_ALL_MODES(BANG_TO_FIXED, __bang_bfloat162int32, bfloat16_t, int32_t)

BANG_ALL_MODES(BANG_FROM_FIXED, __bang_int322float, int32_t, float)
BANG_FROM_FIXED(__bang_int162float, int16_t, float, tz)
BANG_FROM_FIXED(__bang_int82float, int8_t, float, tz)
BANG_FROM_FIXED(__bang_uint322float, uint32_t, float, tz)
BANG_FROM_FIXED(__bang_uint162float, uint16_t, float, tz)
BANG_FROM_FIXED(__bang_uint82float, uint8_t, float, tz)
BANG_UNSCALED(__bang_uchar2float, uint8_t, float, tz)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_int322half, int32_t, half)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_int162half, int16_t, half)
BANG_FROM_FIXED(__bang_int82half, int8_t, half, tz)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_uint322half, uint32_t, half)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_uint162half, uint16_t, half)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_uint82half, uint8_t, half)
BANG_UNSCALED(__bang_uchar2half, uint8_t, half, tz)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_int322bfloat16, int32_t, bfloat16_t)

BANG_BETWEEN_FIXED(__bang_int322int16, int32_t, int16_t)
BANG_BETWEEN_FIXED(__bang_int322int8, int32_t, int8_t)
BANG_BETWEEN_FIXED(__bang_int162int32, int16_t, int32_t)
BANG_BETWEEN_FIXED(__bang_int162int8, int16_t, int8_t)
BANG_BETWEEN_FIXED(__bang_int82int32, int8_t, int32_t)
BANG_BETWEEN_FIXED(__bang_int82int16, int8_t, int16_t)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_int322uchar, int32_t, uint8_t)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_int162uchar, int16_t, uint8_t)
BANG_ALL_MODES(BANG_FROM_FIXED, __bang_int82uchar, int8_t, uint8_t)
BANG_ALL_MODES(BANG_TO_FIXED, __bang_uchar2int32, uint8_t, int32_t)
BANG_ALL_MODES(BANG_TO_FIXED, __bang_uchar2int16, uint8_t, int16_t)
BANG_ALL_MODES(BANG_TO_FIXED, __bang_uchar2int8, uint8_t, int8_t)

// Scalars convert between any two types of which one is a float. mlu-ops also spells `int` int32.
#define BANG_SCALAR_MODES(name, From, To) BANG_ALL_MODES(BANG_ONE_SCALAR, name, From, To)
#define BANG_BOTH_WAYS(a, A, b, B) \
  BANG_SCALAR_MODES(__##a##2##b, A, B) BANG_SCALAR_MODES(__##b##2##a, B, A)
#define BANG_WITH_INTEGERS(name, T)                                                          \
  BANG_BOTH_WAYS(name, T, char, int8_t) BANG_BOTH_WAYS(name, T, uchar, uint8_t)              \
  BANG_BOTH_WAYS(name, T, short, int16_t) BANG_BOTH_WAYS(name, T, ushort, uint16_t)          \
  BANG_BOTH_WAYS(name, T, int, int32_t) BANG_BOTH_WAYS(name, T, uint, uint32_t)              \
  BANG_BOTH_WAYS(name, T, int32, int32_t)
BANG_WITH_INTEGERS(float, float)
BANG_WITH_INTEGERS(half, half)
BANG_WITH_INTEGERS(bfloat16, bfloat16_t)
BANG_BOTH_WAYS(float, float, half, half)
BANG_BOTH_WAYS(float, float, bfloat16, bfloat16_t)
BANG_BOTH_WAYS(half, half, bfloat16, bfloat16_t)
