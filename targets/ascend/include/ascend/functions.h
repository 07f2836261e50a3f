// The high-level library's elementwise functions.
#pragma once

#include "ascend/queues.h"
#include "ascend/vector.h"

namespace sim::ascend {

// What a call of the library may use for its own values: a tensor, or none, or the spare memory.
struct Work {
  const View* given = nullptr;
};

// `name` picks the function, and must be a literal. A count of -1 is all of the first tensor.
void apply_function(const char* name, Type type, const View& dst, Second a, Second b,
                    float parameter, Work work, int64_t count, Site at);

}  // namespace sim::ascend

namespace AscendC {

// Defines a call with and without each of its work tensor and its count.
#define SIM_FUNCTION(name, operands, a, b, parameter)                                           \
  template <class T, auto...>                                                                   \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_UNWRAP operands, SIM_TENSOR(uint8_t) work,           \
                    int64_t count = -1, SIM_AT) {                                               \
    apply_function(#name, sim::type_of<T>, dst.view, a, b, parameter, {&work.view}, count, at); \
  }                                                                                             \
  template <class T, auto...>                                                                   \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_UNWRAP operands, int64_t count = -1, SIM_AT) {       \
    apply_function(#name, sim::type_of<T>, dst.view, a, b, parameter, {}, count, at);           \
  }
#define SIM_SCALAR(value) (sim::ascend::Second{nullptr, &value})
#define SIM_UNARY(name) SIM_FUNCTION(name, (SIM_TENSOR(T) src), {&src.view}, {}, 0)
#define SIM_BINARY(name) \
  SIM_FUNCTION(name, (SIM_TENSOR(T) src0, SIM_TENSOR(T) src1), {&src0.view}, {&src1.view}, 0)

SIM_UNARY(Acos)
SIM_UNARY(Acosh)
SIM_UNARY(Asin)
SIM_UNARY(Asinh)
SIM_UNARY(Atan)
SIM_UNARY(Atanh)
SIM_UNARY(Ceil)
SIM_UNARY(Cos)
SIM_UNARY(Cosh)
SIM_UNARY(Erf)
SIM_UNARY(Erfc)
SIM_UNARY(Floor)
SIM_UNARY(Frac)
SIM_UNARY(Lgamma)
SIM_UNARY(Log)
SIM_UNARY(Log10)
SIM_UNARY(Log2)
SIM_UNARY(Round)
SIM_UNARY(Sigmoid)
SIM_UNARY(Sign)
SIM_UNARY(Sin)
SIM_UNARY(Sinh)
SIM_UNARY(Tan)
SIM_UNARY(Tanh)
SIM_UNARY(Trunc)
SIM_UNARY(Gelu)
SIM_UNARY(FasterGelu)
SIM_UNARY(Silu)
SIM_BINARY(Fmod)
SIM_BINARY(Power)
SIM_BINARY(Xor)
SIM_BINARY(GeGLU)
SIM_BINARY(ReGlu)
SIM_FUNCTION(Power, (SIM_TENSOR(T) base, const T& exponent), {&base.view}, SIM_SCALAR(exponent), 0)
SIM_FUNCTION(Power, (const T& base, SIM_TENSOR(T) exponent), SIM_SCALAR(base), {&exponent.view}, 0)
SIM_FUNCTION(SwiGLU, (SIM_TENSOR(T) src0, SIM_TENSOR(T) src1, float beta), {&src0.view},
             {&src1.view}, beta)

template <class T, bool = false>
SIM_API void Swish(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, uint32_t count, T beta, SIM_AT) {
  apply_function("Swish", sim::type_of<T>, dst.view, {&src.view}, SIM_SCALAR(beta), 0, {}, count,
                 at);
}

// With a series of this many terms, for the last bits.
template <class T, uint8_t Terms, bool = false>
SIM_API void Exp(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(uint8_t) work, uint32_t count,
                 SIM_AT) {
  apply_function("Exp by a series", sim::type_of<T>, dst.view, {&src.view}, {}, 0, {&work.view},
                 count, at);
}
template <class T, uint8_t Terms, bool = false>
SIM_API std::enable_if_t<(Terms > 1)> Exp(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, uint32_t count,
                                          SIM_AT) {
  apply_function("Exp by a series", sim::type_of<T>, dst.view, {&src.view}, {}, 0, {}, count, at);
}

#undef SIM_FUNCTION
#undef SIM_SCALAR
#undef SIM_UNARY
#undef SIM_BINARY

// ---- These are basic calls on this chip.

#define SIM_CLAMP(name, Call)                                                                \
  template <class T, bool = false>                                                           \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, T bound, uint32_t count, SIM_AT) { \
    Call(dst, src, bound, count, at);                                                        \
  }                                                                                          \
  template <class T, bool = false>                                                           \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(uint8_t), T bound,      \
                    uint32_t count, SIM_AT) {                                                \
    Call(dst, src, bound, count, at);                                                        \
  }
SIM_CLAMP(ClampMax, Mins)
SIM_CLAMP(ClampMin, Maxs)
#undef SIM_CLAMP

template <class T, class U, bool = false>
SIM_API void Axpy(SIM_TENSOR(T) dst, SIM_TENSOR(U) src, U scalar, SIM_TENSOR(uint8_t),
                  uint32_t count, SIM_AT) {
  Axpy(dst, src, scalar, count, at);
}

#define SIM_ARANGE(name)                                                         \
  template <class T>                                                             \
  SIM_API void name(SIM_TENSOR(T) dst, T first, T step, int32_t count, SIM_AT) { \
    CreateVecIndex(dst, T(0), count, at);                                        \
    PipeBarrier<PIPE_V>(at);                                                     \
    Muls(dst, dst, step, count, at);                                             \
    PipeBarrier<PIPE_V>(at);                                                     \
    Adds(dst, dst, first, count, at);                                            \
  }
SIM_ARANGE(Arange)
SIM_ARANGE(ArithProgression)
#undef SIM_ARANGE

#define SIM_FILL(name)                                                             \
  template <class T>                                                               \
  SIM_API void name(const GlobalTensor<T>& dst, uint64_t count, T value, SIM_AT) { \
    fill_global(sim::type_of<T>, dst.view, count, &value, at);                     \
    sim::drain(PIPE_MTE3);                                                         \
  }
SIM_FILL(Fill)
SIM_FILL(InitGlobalMemory)
#undef SIM_FILL

}  // namespace AscendC
