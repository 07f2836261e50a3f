// Vector calls that work element by element. Counts are elements.
#pragma once

#include "bang/language.h"

enum mluFusionOpCode {
  FUSION_FMA, FUSION_FMS, FUSION_FAM, FUSION_FSM, FUSION_FAA, FUSION_FAS, FUSION_FSS, FUSION_FSA,
};

namespace bang {

enum class Op {
  // Two operands. The result may be either of them, up to NanMinimum; after it, only the first.
  Add, Sub, Mul, Div, Rem,
  Eq, Ne, Lt, Le, Gt, Ge, Equ, Neu, Ltu, Leu, Gtu, Geu,
  Maximum, Minimum, NanMaximum, NanMinimum,
  MaxEqual, MinEqual, And, Or, Xor, BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight,
  // One operand.
  Not, BitNot, Abs, Relu, Square, Floor, Round, NearbyInt, Recip, Sqrt, Rsqrt, Pow2, Log2, Sin, Cos,
};

enum class Activation {
  Exp, ExpPrecise, Log, LogPrecise, Recip, RecipPrecise, Sigmoid, Pow2, Abs, Relu, Sign,
};

// An operand after the first. A cycle repeats along the first one.
struct Operand {
  enum { None, Scalar, Vector, Cycle } form;
  const void* data;
  unsigned count;
};

void elementwise(const char* call, Op op, Type type, void* dst, const void* a, Operand b,
                 unsigned count, Site at);
void shift(const char* call, Op op, Type type, void* dst, const void* src, unsigned bits,
           unsigned count, Site at);
void fusion(mluFusionOpCode code, Type type, void* dst, const void* a, Operand b, Operand c,
            unsigned count, Site at);
void activate(const char* call, Activation function, Type type, void* dst, const void* src,
              unsigned count, Site at);

}  // namespace bang

#define BANG_UNARY(name, op)                                                          \
  template <class T>                                                                  \
  SIM_API void name(T* dst, const T* src, unsigned count, SIM_AT) {                   \
    bang::elementwise(#name, bang::Op::op, sim::type_of<T>, dst, src, {}, count, at); \
  }
#define BANG_VECTORS(name, op)                                              \
  template <class T>                                                        \
  SIM_API void name(T* dst, const T* a, const T* b, unsigned count, SIM_AT) { \
    bang::elementwise(#name, bang::Op::op, sim::type_of<T>, dst, a,         \
                      {bang::Operand::Vector, b, count}, count, at);        \
  }
#define BANG_SCALAR(name, op)                                                             \
  template <class T>                                                                      \
  SIM_API void name(T* dst, const T* a, bang::Element<T> value, unsigned count, SIM_AT) { \
    bang::elementwise(#name, bang::Op::op, sim::type_of<T>, dst, a,                       \
                      {bang::Operand::Scalar, &value, 1}, count, at);                     \
  }
#define BANG_CYCLE(name, op)                                                                     \
  template <class T>                                                                             \
  SIM_API void name(T* dst, const T* a, const T* cycle, unsigned count, unsigned period, SIM_AT) { \
    bang::elementwise(#name, bang::Op::op, sim::type_of<T>, dst, a,                              \
                      {bang::Operand::Cycle, cycle, period}, count, at);                         \
  }
#define BANG_BINARY(name, op) \
  BANG_VECTORS(__bang##name, op) BANG_SCALAR(__bang##name##_scalar, op) \
  BANG_CYCLE(__bang_cycle##name, op)
#define BANG_SHIFT(name, op)                                                       \
  template <class T>                                                               \
  SIM_API void name(T* dst, const T* src, unsigned bits, unsigned count, SIM_AT) { \
    bang::shift(#name, bang::Op::op, sim::type_of<T>, dst, src, bits, count, at);  \
  }
#define BANG_ACTIVATION(name, function)                                                      \
  template <class T>                                                                         \
  SIM_API void name(T* dst, const T* src, unsigned count, SIM_AT) {                          \
    bang::activate(#name, bang::Activation::function, sim::type_of<T>, dst, src, count, at); \
  }

BANG_BINARY(_add, Add) BANG_BINARY(_sub, Sub) BANG_BINARY(_mul, Mul)
BANG_VECTORS(__bang_div, Div) BANG_SCALAR(__bang_div, Div)
BANG_VECTORS(__bang_rem, Rem) BANG_SCALAR(__bang_rem, Rem)

BANG_BINARY(_eq, Eq) BANG_BINARY(_ne, Ne) BANG_BINARY(_lt, Lt)
BANG_BINARY(_le, Le) BANG_BINARY(_gt, Gt) BANG_BINARY(_ge, Ge)
BANG_BINARY(_equ, Equ) BANG_BINARY(_neu, Neu) BANG_BINARY(_ltu, Ltu)
BANG_BINARY(_leu, Leu) BANG_BINARY(_gtu, Gtu) BANG_BINARY(_geu, Geu)

BANG_VECTORS(__bang_maxequal, MaxEqual) BANG_VECTORS(__bang_minequal, MinEqual)
BANG_SCALAR(__bang_maxeq_scalar, MaxEqual) BANG_SCALAR(__bang_mineq_scalar, MinEqual)
BANG_CYCLE(__bang_cycle_maxequal, MaxEqual) BANG_CYCLE(__bang_cycle_minequal, MinEqual)
BANG_BINARY(_maximum, Maximum) BANG_BINARY(_minimum, Minimum)
BANG_BINARY(_nan_maximum, NanMaximum) BANG_BINARY(_nan_minimum, NanMinimum)

BANG_BINARY(_and, And) BANG_BINARY(_or, Or) BANG_BINARY(_xor, Xor) BANG_UNARY(__bang_not, Not)
BANG_BINARY(_band, BitAnd) BANG_BINARY(_bor, BitOr) BANG_BINARY(_bxor, BitXor)
BANG_UNARY(__bang_bnot, BitNot)
BANG_SHIFT(__bang_sll, ShiftLeft) BANG_SHIFT(__bang_sra, ShiftRight)
BANG_SHIFT(__bang_srl, ShiftRight)

BANG_UNARY(__bang_abs, Abs) BANG_UNARY(__bang_relu, Relu) BANG_UNARY(__bang_square, Square)
BANG_UNARY(__bang_floor, Floor) BANG_UNARY(__bang_round, Round)
BANG_UNARY(__bang_nearbyint, NearbyInt)
BANG_UNARY(__bang_recip, Recip) BANG_UNARY(__bang_sqrt, Sqrt) BANG_UNARY(__bang_rsqrt, Rsqrt)
BANG_UNARY(__bang_pow2, Pow2) BANG_UNARY(__bang_sin, Sin) BANG_UNARY(__bang_cos, Cos)
// Both are base 2: the first is CNToolkit 3.7's name, and the second that of 3.15 and later.
BANG_UNARY(__bang_log, Log2) BANG_UNARY(__bang_log2, Log2)

BANG_ACTIVATION(__bang_active_exp, Exp) BANG_ACTIVATION(__bang_active_exphp, ExpPrecise)
BANG_ACTIVATION(__bang_active_log, Log) BANG_ACTIVATION(__bang_active_loghp, LogPrecise)
BANG_ACTIVATION(__bang_active_recip, Recip) BANG_ACTIVATION(__bang_active_reciphp, RecipPrecise)
BANG_ACTIVATION(__bang_active_sigmoid, Sigmoid) BANG_ACTIVATION(__bang_active_pow2, Pow2)
BANG_ACTIVATION(__bang_active_abs, Abs) BANG_ACTIVATION(__bang_active_relu, Relu)
BANG_ACTIVATION(__bang_active_sign, Sign)

template <class T>
SIM_API void __bang_fusion(mluFusionOpCode code, T* dst, const T* a, bang::Element<T> b,
                           bang::Element<T> c, unsigned count, SIM_AT) {
  bang::fusion(code, sim::type_of<T>, dst, a, {bang::Operand::Scalar, &b, 1},
               {bang::Operand::Scalar, &c, 1}, count, at);
}
template <class T>
SIM_API void __bang_fusion(mluFusionOpCode code, T* dst, const T* a, const T* b,
                           bang::Element<T> c, unsigned count, unsigned period, SIM_AT) {
  bang::fusion(code, sim::type_of<T>, dst, a, {bang::Operand::Cycle, b, period},
               {bang::Operand::Scalar, &c, 1}, count, at);
}
template <class T>
SIM_API void __bang_fusion(mluFusionOpCode code, T* dst, const T* a, bang::Element<T> b,
                           const T* c, unsigned count, unsigned period, SIM_AT) {
  bang::fusion(code, sim::type_of<T>, dst, a, {bang::Operand::Scalar, &b, 1},
               {bang::Operand::Cycle, c, period}, count, at);
}
template <class T>
SIM_API void __bang_fusion(mluFusionOpCode code, T* dst, const T* a, const T* b, const T* c,
                           unsigned count, unsigned period, SIM_AT) {
  bang::fusion(code, sim::type_of<T>, dst, a, {bang::Operand::Cycle, b, period},
               {bang::Operand::Cycle, c, period}, count, at);
}
