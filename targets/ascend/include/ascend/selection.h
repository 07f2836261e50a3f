// Vector calls that compare and choose.
#pragma once

#include "ascend/vector.h"

namespace AscendC {
enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
}  // namespace AscendC

namespace sim::ascend {

// Where they take a pointer to the bits, null is the compare register.
void compare(const char* call, Type type, const View* bits, const View& src, Second second,
             AscendC::CMPMODE mode, const Lanes& lanes, Site at);
// With neither a tensor nor a scalar as `second`, the register holds the scalar.
void select(Type type, const View& dst, const View* bits, const View& src, Second second,
            AscendC::SELMODE mode, const Lanes& lanes, Site at);
void move_compare_register(const View& tensor, bool sets, Site at);

}  // namespace sim::ascend

namespace AscendC {

#define SIM_COMPARE_SCALAR(name)                                                                   \
  SIM_BOTH_FORMS(SIM_TYPES(class T, class U), name,                                                \
                 (SIM_TENSOR(U) dst, SIM_TENSOR(T) src0, T src1, CMPMODE mode), UnaryRepeatParams, \
                 compare("CompareScalar", sim::type_of<T>, &dst.view, src0.view, {nullptr, &src1}, \
                         mode, lanes, at))
SIM_COMPARE_SCALAR(CompareScalar)
SIM_COMPARE_SCALAR(Compares)
#undef SIM_COMPARE_SCALAR

SIM_BOTH_FORMS(SIM_TYPES(class T, class U), Compare,
               (SIM_TENSOR(U) dst, SIM_TENSOR(T) src0, SIM_TENSOR(T) src1, CMPMODE mode),
               BinaryRepeatParams,
               compare("Compare", sim::type_of<T>, &dst.view, src0.view, {&src1.view}, mode, lanes,
                       at))
// These set the mask whatever isSetMask says.
SIM_BOTH_FORMS(SIM_TYPES(class T, class U), Select,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) bits, SIM_TENSOR(T) src0, SIM_TENSOR(T) src1,
                SELMODE mode),
               BinaryRepeatParams,
               sim::ascend::select(sim::type_of<T>, dst.view, &bits.view, src0.view, {&src1.view},
                                   mode, lanes.setting_mask(true), at))
SIM_BOTH_FORMS(SIM_TYPES(class T, class U), Select,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) bits, SIM_TENSOR(T) src0, T src1, SELMODE mode),
               BinaryRepeatParams,
               sim::ascend::select(sim::type_of<T>, dst.view, &bits.view, src0.view,
                                   {nullptr, &src1}, mode, lanes.setting_mask(true), at))

// ---- Through the compare register, which holds 128 bits

template <class T, bool SetsMask = true>
SIM_API void Compare(SIM_TENSOR(T) src0, SIM_TENSOR(T) src1, CMPMODE mode, sim::ascend::Mask mask,
                     const BinaryRepeatParams& strides, SIM_AT) {
  compare("Compare", sim::type_of<T>, nullptr, src0.view, {&src1.view}, mode,
          sim::ascend::Lanes(mask, 1, strides).setting_mask(SetsMask), at);
}

template <class T>
SIM_API void GetCmpMask(SIM_TENSOR(T) dst, SIM_AT) {
  move_compare_register(dst.view, false, at);
}

template <class T>
SIM_API void SetCmpMask(SIM_TENSOR(T) src, SIM_AT) {
  move_compare_register(src.view, true, at);
}

template <class T, SELMODE Mode>
SIM_API void Select(SIM_TENSOR(T) dst, SIM_TENSOR(T) src0, SIM_TENSOR(T) src1, int64_t repeatTime,
                    const BinaryRepeatParams& strides, SIM_AT) {
  sim::ascend::select(sim::type_of<T>, dst.view, nullptr, src0.view, {&src1.view}, Mode,
                      sim::ascend::Lanes(0, repeatTime, strides).setting_mask(false), at);
}

template <class T, class U>
SIM_API void Select(SIM_TENSOR(T) dst, SIM_TENSOR(U) bits, SIM_TENSOR(T) src0, int64_t repeatTime,
                    const BinaryRepeatParams& strides, SIM_AT) {
  sim::ascend::select(sim::type_of<T>, dst.view, &bits.view, src0.view, {},
                      SELMODE::VSEL_TENSOR_SCALAR_MODE,
                      sim::ascend::Lanes(0, repeatTime, strides).setting_mask(false), at);
}

// `bits = a < b` compares all of a.
#define SIM_OPERATOR(symbol, mode)                                 \
  template <class T>                                               \
  SIM_API auto operator symbol(SIM_TENSOR(T) a, SIM_TENSOR(T) b) { \
    auto call = [a, b](const auto& dst, sim::Site at) {            \
      Compare(dst, a, b, CMPMODE::mode, a.GetSize(), at);          \
    };                                                             \
    return sim::ascend::Deferred<decltype(call)>{call};            \
  }
SIM_OPERATOR(<, LT)
SIM_OPERATOR(>, GT)
SIM_OPERATOR(<=, LE)
SIM_OPERATOR(>=, GE)
SIM_OPERATOR(==, EQ)
SIM_OPERATOR(!=, NE)
#undef SIM_OPERATOR

}  // namespace AscendC
