// The device's math library, __cn_scalar_<function>_<type> and __cn_vector_<function>_<type>.
// Its manual was not at hand, so results are the host's, rounded once.
#pragma once

#include "bang/conversions.h"

namespace bang {

using Function = double (*)(double, double);
// `b` is null for a function of one argument.
void map_function(const char* call, Function function, Type type, void* dst, const void* a,
                  const void* b, int count, Site at);

}  // namespace bang

#define BANG_LIBRARY_UNARY(name, suffix, T)                                                      \
  template <class = void>                                                                        \
  SIM_API T __cn_scalar_##name##_##suffix(T x) {                                                 \
    return bang::library_##name(x, 0);                                                           \
  }                                                                                              \
  template <class = void>                                                                        \
  SIM_API void __cn_vector_##name##_##suffix(int count, T* dst, const T* src, SIM_AT) {          \
    bang::map_function("__cn_vector_" #name "_" #suffix, bang::library_##name, sim::type_of<T>,  \
                       dst, src, nullptr, count, at);                                            \
  }
#define BANG_LIBRARY_BINARY(name, suffix, T)                                                     \
  template <class = void>                                                                        \
  SIM_API T __cn_scalar_##name##_##suffix(T x, T y) {                                            \
    return bang::library_##name(x, y);                                                           \
  }                                                                                              \
  template <class = void>                                                                        \
  SIM_API void __cn_vector_##name##_##suffix(int count, T* dst, const T* a, const T* b, SIM_AT) { \
    bang::map_function("__cn_vector_" #name "_" #suffix, bang::library_##name, sim::type_of<T>,  \
                       dst, a, b, count, at);                                                    \
  }

// Each function's name, and its value for x and y.
#define BANG_LIBRARY(UNARY, BINARY)                                                              \
  UNARY(sin, sin(x)) UNARY(cos, cos(x)) UNARY(tan, tan(x)) UNARY(asin, asin(x))                  \
  UNARY(acos, acos(x)) UNARY(atan, atan(x)) UNARY(sinh, sinh(x)) UNARY(cosh, cosh(x))            \
  UNARY(tanh, tanh(x)) UNARY(exp, exp(x)) UNARY(exp2, exp2(x)) UNARY(expm1, expm1(x))            \
  UNARY(log, log(x)) UNARY(log2, log2(x)) UNARY(log10, log10(x)) UNARY(log1p, log1p(x))          \
  UNARY(sqrt, sqrt(x)) UNARY(rsqrt, 1 / sqrt(x)) UNARY(erf, erf(x)) UNARY(abs, fabs(x))          \
  UNARY(floor, floor(x)) UNARY(ceil, ceil(x)) UNARY(trunc, trunc(x))                             \
  BINARY(hypot, hypot(x, y)) BINARY(pow, pow(x, y)) BINARY(atan2, atan2(x, y)) BINARY(div, x / y)

#define BANG_DECLARE(name, FORM)         \
  namespace bang {                       \
  double library_##name(double, double); \
  }                                      \
  FORM(name, f32, float) FORM(name, f16, half)
#define BANG_DECLARE_UNARY(name, value) BANG_DECLARE(name, BANG_LIBRARY_UNARY)
#define BANG_DECLARE_BINARY(name, value) BANG_DECLARE(name, BANG_LIBRARY_BINARY)
BANG_LIBRARY(BANG_DECLARE_UNARY, BANG_DECLARE_BINARY)

// As a cast in C does: toward zero to an integer, and to nearest otherwise.
#define BANG_LIBRARY_CAST(name, From, To, call, ...)                                   \
  template <class = void>                                                              \
  SIM_API void __cn_vector_cast_##name(int count, To* dst, const From* src, SIM_AT) {  \
    call(dst, src, count, ##__VA_ARGS__, at);                                          \
  }
BANG_LIBRARY_CAST(f32_to_s32, float, int32_t, __bang_float2int32_tz, 0)
BANG_LIBRARY_CAST(f16_to_s32, half, int32_t, __bang_half2int32_tz, 0)
BANG_LIBRARY_CAST(s32_to_f32, int32_t, float, __bang_int322float_rn, 0)
BANG_LIBRARY_CAST(s32_to_f16, int32_t, half, __bang_int322half_rn, 0)
BANG_LIBRARY_CAST(f32_to_f16, float, half, __bang_float2half_rn)
BANG_LIBRARY_CAST(f16_to_f32, half, float, __bang_half2float)
