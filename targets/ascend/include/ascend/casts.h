// Conversions of tensors and of scalars, and the registers that steer them.
#pragma once

#include "ascend/vector.h"

namespace AscendC {

enum class RoundMode : uint8_t {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD
};

enum class SaturationMode : uint8_t { FLOAT, CAST = 3 };

struct VdeqInfo {
  float vdeqScale[VDEQ_TENSOR_SIZE] = {};
  int16_t vdeqOffset[VDEQ_TENSOR_SIZE] = {};
  bool vdeqSignMode[VDEQ_TENSOR_SIZE] = {};
  VdeqInfo() = default;
  SIM_API VdeqInfo(const float* scales, const int16_t* offsets, const bool* signs) {
    for (int i = 0; i < VDEQ_TENSOR_SIZE; ++i)
      vdeqScale[i] = scales[i], vdeqOffset[i] = offsets[i], vdeqSignMode[i] = signs[i];
  }
};

}  // namespace AscendC

namespace sim::ascend {

void cast(Type to, Type from, const View& dst, const View& src, AscendC::RoundMode mode,
          const Lanes& lanes, Site at);
void compute_and_cast(const char* call, Op op, Type to, Type from, const View& dst, const View& a,
                      const View& b, const Lanes& lanes, Site at);
void requantise(Type to, Type from, const View& dst, const View& src, bool by_lane, bool high_half,
                const Lanes& lanes, Site at);
void set_dequantise_scale(float scale);
void set_quantiser(float scale, int16_t offset, bool is_signed);
void set_quantisers(const View& table, const AscendC::VdeqInfo& lanes, Site at);
bool& saturates(AscendC::SaturationMode mode);
void cast_scalar(Type to, void* result, float value, AscendC::RoundMode mode, Site at);

}  // namespace sim::ascend

namespace AscendC {

SIM_BOTH_FORMS(SIM_TYPES(class T, class U), Cast,
               (SIM_TENSOR(T) dst, SIM_TENSOR(U) src, RoundMode mode), UnaryRepeatParams,
               cast(sim::type_of<T>, sim::type_of<U>, dst.view, src.view, mode, lanes, at))

#define SIM_CASTING(types, To, From, name, op)                                                    \
  SIM_BOTH_FORMS(types, name, (SIM_TENSOR(To) dst, SIM_TENSOR(From) src0, SIM_TENSOR(From) src1), \
                 BinaryRepeatParams,                                                              \
                 compute_and_cast(#name, Op::op, sim::type_of<To>, sim::type_of<From>, dst.view,  \
                                  src0.view, src1.view, lanes, at))
SIM_CASTING(SIM_TYPES(class T, class U), T, U, MulCast, Mul)
SIM_CASTING(SIM_TYPES(class T, class U), T, U, AddReluCast, AddRelu)
SIM_CASTING(SIM_TYPES(class T, class U), T, U, SubReluCast, SubRelu)
SIM_CASTING(SIM_TYPES(class T, class U), T, U, AddDeqRelu, AddRelu)
SIM_CASTING((bool SetsMask = true), half, int32_t, AddDeqRelu, AddRelu)
#undef SIM_CASTING

#define SIM_DEQUANTISE(name)                                                                       \
  template <class T, class U, bool ByLane = true, bool HighHalf = true>                            \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_TENSOR(U) src, int64_t count, SIM_AT) {                 \
    requantise(sim::type_of<T>, sim::type_of<U>, dst.view, src.view, ByLane, HighHalf, count, at); \
  }                                                                                                \
  template <class T, class U, bool SetsMask = true, bool ByLane = true, bool HighHalf = true>      \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_TENSOR(U) src, sim::ascend::Mask mask,                  \
                    int64_t repeatTime, const UnaryRepeatParams& strides, SIM_AT) {                \
    requantise(sim::type_of<T>, sim::type_of<U>, dst.view, src.view, ByLane, HighHalf,             \
               sim::ascend::Lanes(mask, repeatTime, strides).setting_mask(SetsMask), at);          \
  }
SIM_DEQUANTISE(CastDequant)
SIM_DEQUANTISE(CastDeq)
#undef SIM_DEQUANTISE

SIM_API void SetDeqScale(half scale) { sim::ascend::set_dequantise_scale(scale); }
SIM_API void SetDeqScale(float scale, int16_t offset, bool isSigned) {
  sim::ascend::set_quantiser(scale, offset, isSigned);
}
template <class T>
SIM_API void SetDeqScale(SIM_TENSOR(T) table, const VdeqInfo& lanes, SIM_AT) {
  set_quantisers(table.view, lanes, at);
}

template <SaturationMode Mode>
SIM_API void SetSaturationFlag(bool on) {
  sim::ascend::saturates(Mode) = on;
}
template <SaturationMode Mode>
SIM_API bool GetSaturationFlag() {
  return sim::ascend::saturates(Mode);
}
template <int8_t First, int8_t Last>
SIM_API void SetCtrlSpr(int64_t value) {
  static_assert(First == 48 && Last == 48, "this chip lets a kernel set only bit 48");
  SetSaturationFlag<SaturationMode::FLOAT>(!value);
}
template <int8_t First, int8_t Last>
SIM_API int64_t GetCtrlSpr() {
  static_assert(First == 48 && Last == 48, "this chip lets a kernel read only bit 48");
  return !GetSaturationFlag<SaturationMode::FLOAT>();
}

// ---- Scalars

template <class From, class To, RoundMode Mode>
SIM_API To Cast(From value, SIM_AT) {
  static_assert(std::is_same_v<From, float>, "the scalar unit rounds only a float");
  To result{};
  sim::ascend::cast_scalar(sim::type_of<To>, &result, value, Mode, at);
  return result;
}
template <class From, class To, RoundMode Mode>
SIM_API To ScalarCast(From value, SIM_AT) {
  return Cast<From, To, Mode>(value, at);
}
SIM_API bfloat16_t Cast(const float& value) { return value; }
SIM_API bfloat16_t ToBfloat16(const float& value) { return value; }
SIM_API float Cast(const bfloat16_t& value) { return value; }
template <class T>
SIM_API float ToFloat(const T& value) {
  return value;
}

}  // namespace AscendC
