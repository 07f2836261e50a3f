// Vector arithmetic. Which dtypes each call takes is in the chip's description.
#pragma once

#include "ascend/lanes.h"

namespace sim::ascend {

enum class Op {
  Add,
  Sub,
  Mul,
  Div,
  Max,
  Min,
  And,
  Or,
  ShiftLeft,
  ShiftRight,
  ShiftRightRounding,
  Exp,
  Ln,
  Abs,
  Sqrt,
  Rsqrt,
  Reciprocal,
  Relu,
  LeakyRelu,
  AddRelu,
  SubRelu,
  Not,
};
enum class Fused { AddsToDst, ScalesDst, ScalesDstThenRelu };

// The last source of a call: a tensor, or a scalar, or neither.
struct Second {
  const View* tensor;
  const void* scalar;
};

void elementwise(const char* call, Op op, Type type, const View& dst, const View& src,
                 Second second, const Lanes& lanes, Site at);
void multiply_add(const char* call, Fused form, Type to, Type from, const View& dst,
                  const View& src, Second second, const Lanes& lanes, Site at);
void duplicate(Type type, const View& dst, const void* value, const Lanes& lanes, Site at);
void create_index(Type type, const View& dst, const void* first, const Lanes& lanes, Site at);

}  // namespace sim::ascend

namespace AscendC {

#define SIM_UNARY(name)                                                            \
  SIM_BOTH_FORMS(SIM_TYPES(class T), name, (SIM_TENSOR(T) dst, SIM_TENSOR(T) src), \
                 UnaryRepeatParams,                                                \
                 elementwise(#name, Op::name, sim::type_of<T>, dst.view, src.view, {}, lanes, at))
#define SIM_OPERANDS (SIM_TENSOR(T) dst, SIM_TENSOR(T) src0, SIM_TENSOR(T) src1)
#define SIM_BINARY(name)                                          \
  SIM_BOTH_FORMS(                                                 \
      SIM_TYPES(class T), name, SIM_OPERANDS, BinaryRepeatParams, \
      elementwise(#name, Op::name, sim::type_of<T>, dst.view, src0.view, {&src1.view}, lanes, at))
#define SIM_FUSED(name, call, form)                                                          \
  SIM_BOTH_FORMS(SIM_TYPES(class T), name, SIM_OPERANDS, BinaryRepeatParams,                 \
                 multiply_add(call, Fused::form, sim::type_of<T>, sim::type_of<T>, dst.view, \
                              src0.view, {&src1.view}, lanes, at))
// The scalar's type may be named apart, but must be that of the elements.
#define SIM_SCALAR_OF(types, Scalar, name, op)                                              \
  SIM_BOTH_FORMS(types, name, (SIM_TENSOR(T) dst, SIM_TENSOR(T) src, const Scalar& scalar), \
                 UnaryRepeatParams,                                                         \
                 elementwise(#name, Op::op, sim::type_of<T>, dst.view, src.view,            \
                             {nullptr, &scalar}, lanes, at))
#define SIM_WITH_SCALAR(name, op)                                             \
  SIM_SCALAR_OF(SIM_TYPES(class T), T, name, op)                              \
  SIM_SCALAR_OF((class T, class U, bool SetsMask = true,                      \
                 std::enable_if_t<std::is_same_v<PrimT<T>, U>, bool> = true), \
                U, name, op)

SIM_UNARY(Exp)
SIM_UNARY(Ln)
SIM_UNARY(Abs)
SIM_UNARY(Sqrt)
SIM_UNARY(Rsqrt)
SIM_UNARY(Reciprocal)
SIM_UNARY(Relu)
SIM_UNARY(Not)
SIM_BINARY(Add)
SIM_BINARY(Sub)
SIM_BINARY(Mul)
SIM_BINARY(Div)
SIM_BINARY(Max)
SIM_BINARY(Min)
SIM_BINARY(And)
SIM_BINARY(Or)
SIM_BINARY(AddRelu)
SIM_BINARY(SubRelu)
SIM_FUSED(FusedMulAdd, "FusedMulAdd", ScalesDst)
SIM_FUSED(MulAddRelu, "MulAddRelu", ScalesDstThenRelu)
SIM_FUSED(FusedMulAddRelu, "MulAddRelu", ScalesDstThenRelu)
SIM_WITH_SCALAR(LeakyRelu, LeakyRelu)
SIM_WITH_SCALAR(Adds, Add)
SIM_WITH_SCALAR(Muls, Mul)
SIM_WITH_SCALAR(Maxs, Max)
SIM_WITH_SCALAR(Mins, Min)
SIM_WITH_SCALAR(ShiftLeft, ShiftLeft)
SIM_WITH_SCALAR(ShiftRight, ShiftRight)
SIM_WITH_SCALAR(Subs, Sub)
SIM_WITH_SCALAR(Divs, Div)  // Later chips have these; here they are reported.

#undef SIM_UNARY
#undef SIM_OPERANDS
#undef SIM_BINARY
#undef SIM_FUSED
#undef SIM_SCALAR_OF
#undef SIM_WITH_SCALAR

template <class T, bool SetsMask = true>
SIM_API void ShiftRight(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, const PrimT<T>& scalar,
                        sim::ascend::Mask mask, int64_t repeatTime,
                        const UnaryRepeatParams& strides, bool rounds, SIM_AT) {
  using namespace sim::ascend;
  elementwise("ShiftRight",
              rounds && std::is_signed_v<PrimT<T>> ? Op::ShiftRightRounding : Op::ShiftRight,
              sim::type_of<T>, dst.view, src.view, {nullptr, &scalar},
              Lanes(mask, repeatTime, strides).setting_mask(SetsMask), at);
}

SIM_BOTH_FORMS(SIM_TYPES(class T, class U), Axpy,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) src, const U& scalar), UnaryRepeatParams,
               multiply_add("Axpy", Fused::AddsToDst, sim::type_of<T>, sim::type_of<U>, dst.view,
                            src.view, {nullptr, &scalar}, lanes, at))
SIM_BOTH_FORMS(SIM_TYPES(class T, class U), MulAddDst,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) src0, SIM_TENSOR(U) src1), BinaryRepeatParams,
               multiply_add("MulAddDst", Fused::AddsToDst, sim::type_of<T>, sim::type_of<U>,
                            dst.view, src0.view, {&src1.view}, lanes, at))

#define SIM_FILLS(name, function, Value)                                                           \
  template <class T, bool SetsMask = true>                                                         \
  SIM_API void name(SIM_TENSOR(T) dst, const Value& value, int64_t count, SIM_AT) {                \
    function(sim::type_of<T>, dst.view, &value, sim::ascend::Lanes(count).setting_mask(SetsMask),  \
             at);                                                                                  \
  }                                                                                                \
  template <class T, bool SetsMask = true>                                                         \
  SIM_API void name(SIM_TENSOR(T) dst, const Value& value, sim::ascend::Mask mask,                 \
                    int64_t repeatTime, int64_t dstBlockStride, int64_t dstRepeatStride, SIM_AT) { \
    sim::ascend::Lanes lanes(mask, repeatTime, dstBlockStride, dstRepeatStride, 1, 8);             \
    function(sim::type_of<T>, dst.view, &value, lanes.setting_mask(SetsMask), at);                 \
  }
SIM_FILLS(Duplicate, duplicate, T)
SIM_FILLS(Duplicate, duplicate, typename T::LiteType)
SIM_FILLS(CreateVecIndex, create_index, T)
#undef SIM_FILLS

// `dst = a + b` works on all of dst.
#define SIM_OPERATOR(symbol, name)                                                               \
  template <class T>                                                                             \
  SIM_API auto operator symbol(SIM_TENSOR(T) a, SIM_TENSOR(T) b) {                               \
    auto call = [a, b](SIM_TENSOR(T) dst, sim::Site at) { name(dst, a, b, dst.GetSize(), at); }; \
    return sim::ascend::Deferred<decltype(call)>{call};                                          \
  }
SIM_OPERATOR(+, Add)
SIM_OPERATOR(-, Sub)
SIM_OPERATOR(*, Mul)
SIM_OPERATOR(/, Div)
SIM_OPERATOR(&, And)
SIM_OPERATOR(|, Or)
#undef SIM_OPERATOR

}  // namespace AscendC
