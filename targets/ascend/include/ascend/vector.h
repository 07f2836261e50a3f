// Vector calls other than reductions. Which dtypes each takes is in the chip's description.
#pragma once

#include "ascend/lanes.h"

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class RoundMode : uint8_t {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD
};

struct BrcbRepeatParams {
  uint16_t dstBlkStride = 1, dstRepStride = 8;
  BrcbRepeatParams() = default;
  SIM_API BrcbRepeatParams(uint16_t dstBlk, uint16_t dstRep)
      : dstBlkStride(dstBlk), dstRepStride(dstRep) {}
};

struct GatherMaskParams {
  uint8_t src0BlockStride = 1;
  uint16_t repeatTimes = 0, src0RepeatStride = 8;
  uint8_t src1RepeatStride = 8;
  GatherMaskParams() = default;
  SIM_API GatherMaskParams(uint8_t src0Block, uint16_t repeats, uint16_t src0Repeat,
                           uint8_t src1Repeat)
      : src0BlockStride(src0Block),
        repeatTimes(repeats),
        src0RepeatStride(src0Repeat),
        src1RepeatStride(src1Repeat) {}
};

}  // namespace AscendC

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
  Exp,
  Ln,
  Abs,
  Sqrt,
  Rsqrt,
  Reciprocal,
  Relu,
  Not,
};

// The last source of a call: a tensor, or a scalar, or neither.
struct Second {
  const View* tensor;
  const void* scalar;
};

void elementwise(const char* call, Op op, Type type, const View& dst, const View& src,
                 Second second, const Lanes& lanes, Site at);
void multiply_add(const char* call, Type to, Type from, const View& dst, const View& src,
                  Second second, const Lanes& lanes, Site at);
void duplicate(Type type, const View& dst, const void* value, const Lanes& lanes, Site at);
void create_index(Type type, const View& dst, const void* first, int64_t count, Site at);
void cast(Type to, Type from, const View& dst, const View& src, AscendC::RoundMode mode,
          const Lanes& lanes, Site at);
void set_dequantise_scale(float scale);
void compare(const char* call, Type type, const View& dst, const View& src, Second second,
             AscendC::CMPMODE mode, const Lanes& lanes, Site at);
void select(Type type, const View& dst, const View& bits, const View& src, Second second,
            AscendC::SELMODE mode, const Lanes& lanes, Site at);
void broadcast_blocks(Type type, const View& dst, const View& src, int64_t repeats,
                      const AscendC::BrcbRepeatParams& strides, Site at);
void gather(Type type, const View& dst, const View& src, const View& offsets, uint32_t base,
            int64_t count, Site at);
uint64_t gather_mask(Type type, const View& dst, const View& src, const View* bits, int pattern,
                     bool counted, uint32_t count, const AscendC::GatherMaskParams& params,
                     Site at);

}  // namespace sim::ascend

namespace AscendC {

#define SIM_TENSOR(T) const LocalTensor<T>&
#define SIM_UNARY(name)                                                                      \
  SIM_BOTH_FORMS((class T), name, (SIM_TENSOR(T) dst, SIM_TENSOR(T) src), UnaryRepeatParams, \
                 elementwise(#name, Op::name, sim::type_of<T>, dst.view, src.view, {}, lanes, at))
#define SIM_BINARY(name)                                                            \
  SIM_BOTH_FORMS(                                                                   \
      (class T), name, (SIM_TENSOR(T) dst, SIM_TENSOR(T) src0, SIM_TENSOR(T) src1), \
      BinaryRepeatParams,                                                           \
      elementwise(#name, Op::name, sim::type_of<T>, dst.view, src0.view, {&src1.view}, lanes, at))
#define SIM_WITH_SCALAR(name, op)                                                          \
  SIM_BOTH_FORMS((class T), name, (SIM_TENSOR(T) dst, SIM_TENSOR(T) src, const T& scalar), \
                 UnaryRepeatParams,                                                        \
                 elementwise(#name, Op::op, sim::type_of<T>, dst.view, src.view,           \
                             {nullptr, &scalar}, lanes, at))
#define SIM_COMPARE_SCALAR(name)                                                                   \
  SIM_BOTH_FORMS((class T, class U), name,                                                         \
                 (SIM_TENSOR(U) dst, SIM_TENSOR(T) src0, T src1, CMPMODE mode), UnaryRepeatParams, \
                 compare("CompareScalar", sim::type_of<T>, dst.view, src0.view, {nullptr, &src1},  \
                         mode, lanes, at))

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
SIM_WITH_SCALAR(Adds, Add)
SIM_WITH_SCALAR(Muls, Mul)
SIM_WITH_SCALAR(Maxs, Max)
SIM_WITH_SCALAR(Mins, Min)
SIM_WITH_SCALAR(ShiftLeft, ShiftLeft)
SIM_WITH_SCALAR(ShiftRight, ShiftRight)
SIM_WITH_SCALAR(Subs, Sub)
SIM_WITH_SCALAR(Divs, Div)  // Later chips have these; here they are reported.
SIM_COMPARE_SCALAR(CompareScalar)
SIM_COMPARE_SCALAR(Compares)

SIM_BOTH_FORMS((class T, class U), Axpy, (SIM_TENSOR(T) dst, SIM_TENSOR(U) src, const U& scalar),
               UnaryRepeatParams,
               multiply_add("Axpy", sim::type_of<T>, sim::type_of<U>, dst.view, src.view,
                            {nullptr, &scalar}, lanes, at))
SIM_BOTH_FORMS((class T, class U), MulAddDst,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) src0, SIM_TENSOR(U) src1), BinaryRepeatParams,
               multiply_add("MulAddDst", sim::type_of<T>, sim::type_of<U>, dst.view, src0.view,
                            {&src1.view}, lanes, at))
SIM_BOTH_FORMS((class T, class U), Cast, (SIM_TENSOR(T) dst, SIM_TENSOR(U) src, RoundMode mode),
               UnaryRepeatParams,
               cast(sim::type_of<T>, sim::type_of<U>, dst.view, src.view, mode, lanes, at))
SIM_BOTH_FORMS((class T, class U), Compare,
               (SIM_TENSOR(U) dst, SIM_TENSOR(T) src0, SIM_TENSOR(T) src1, CMPMODE mode),
               BinaryRepeatParams,
               compare("Compare", sim::type_of<T>, dst.view, src0.view, {&src1.view}, mode, lanes,
                       at))
SIM_BOTH_FORMS((class T, class U), Select,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) bits, SIM_TENSOR(T) src0, SIM_TENSOR(T) src1,
                SELMODE mode),
               BinaryRepeatParams,
               sim::ascend::select(sim::type_of<T>, dst.view, bits.view, src0.view, {&src1.view},
                                   mode, lanes, at))
SIM_BOTH_FORMS((class T, class U), Select,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) bits, SIM_TENSOR(T) src0, T src1, SELMODE mode),
               BinaryRepeatParams,
               sim::ascend::select(sim::type_of<T>, dst.view, bits.view, src0.view,
                                   {nullptr, &src1}, mode, lanes, at))

SIM_API void SetDeqScale(sim::Half scale) { sim::ascend::set_dequantise_scale(scale); }

template <class T>
SIM_API void Duplicate(SIM_TENSOR(T) dst, const T& value, int64_t count, SIM_AT) {
  sim::ascend::duplicate(sim::type_of<T>, dst.view, &value, count, at);
}

template <class T>
SIM_API void Duplicate(SIM_TENSOR(T) dst, const T& value, sim::ascend::Mask mask,
                       int64_t repeatTime, int64_t dstBlockStride, int64_t dstRepeatStride,
                       SIM_AT) {
  sim::ascend::duplicate(sim::type_of<T>, dst.view, &value,
                         {mask, repeatTime, dstBlockStride, dstRepeatStride, 1, 8}, at);
}

template <class T>
SIM_API void CreateVecIndex(SIM_TENSOR(T) dst, const T& first, int64_t count, SIM_AT) {
  sim::ascend::create_index(sim::type_of<T>, dst.view, &first, count, at);
}

template <class T>
SIM_API void Brcb(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, int64_t repeatTime,
                  const BrcbRepeatParams& strides, SIM_AT) {
  sim::ascend::broadcast_blocks(sim::type_of<T>, dst.view, src.view, repeatTime, strides, at);
}

template <class T>
SIM_API void Gather(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(uint32_t) offsets,
                    uint32_t base, int64_t count, SIM_AT) {
  sim::ascend::gather(sim::type_of<T>, dst.view, src.view, offsets.view, base, count, at);
}

template <class T>
SIM_API void Scatter(SIM_TENSOR(T), SIM_TENSOR(T), SIM_TENSOR(uint32_t), uint32_t, uint32_t,
                     SIM_AT) {
  sim::cost_of("Scatter", sim::type_of<T>, at);  // Later chips have it; here it is reported.
}

template <class T, class U>
SIM_API void GatherMask(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(U) pattern,
                        bool reduceMode, uint32_t mask, const GatherMaskParams& params,
                        uint64_t& kept, SIM_AT) {
  static_assert(sizeof(U) == sizeof(T) && std::is_unsigned_v<U>,
                "the pattern must be unsigned, and as wide as the data");
  kept = sim::ascend::gather_mask(sim::type_of<T>, dst.view, src.view, &pattern.view, 0, reduceMode,
                                  mask, params, at);
}

template <class T>
SIM_API void GatherMask(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, uint8_t pattern, bool reduceMode,
                        uint32_t mask, const GatherMaskParams& params, uint64_t& kept, SIM_AT) {
  kept = sim::ascend::gather_mask(sim::type_of<T>, dst.view, src.view, nullptr, pattern, reduceMode,
                                  mask, params, at);
}

#undef SIM_UNARY
#undef SIM_BINARY
#undef SIM_WITH_SCALAR
#undef SIM_COMPARE_SCALAR
#undef SIM_TENSOR

}  // namespace AscendC
