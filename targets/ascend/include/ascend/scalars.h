// Helpers of the scalar unit: counting bits, numeric limits, and lists of tensors.
#pragma once

#include "ascend/vector.h"

namespace AscendC {

template <int Bit>
SIM_API int64_t GetBitCount(uint64_t value) {
  int64_t count = 0;
  for (value = Bit ? value : ~value; value; value &= value - 1) ++count;
  return count;
}
template <int Bit>
SIM_API int64_t GetSFFValue(uint64_t value) {  // The lowest place that has this bit, or -1.
  return __builtin_ffsll(Bit ? value : ~value) - 1;
}
SIM_API int64_t CountLeadingZero(uint64_t value) { return value ? __builtin_clzll(value) : 64; }
SIM_API int64_t CountBitsCntSameAsSignBit(int64_t value) {
  return value == 0 || value == -1 ? -1 : CountLeadingZero(value < 0 ? ~value : value) - 1;
}

// The names up to CANN 8.5.
template <int Bit>
SIM_API int64_t ScalarGetCountOfValue(uint64_t value) {
  return GetBitCount<Bit>(value);
}
template <int Bit>
SIM_API int64_t ScalarGetSFFValue(uint64_t value) {
  return GetSFFValue<Bit>(value);
}
SIM_API int64_t ScalarCountLeadingZero(uint64_t value) { return CountLeadingZero(value); }

template <class From, class To>
SIM_API constexpr To GetScalarBitcodeValue(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <class T>
struct NumericLimits {
#define SIM_LIMIT(name, standard, half_bits)                                                  \
  SIM_API static constexpr T name() {                                                         \
    if constexpr (std::is_same_v<T, half>) return __builtin_bit_cast(T, uint16_t(half_bits)); \
    else return std::numeric_limits<T>::standard();                                           \
  }                                                                                           \
  SIM_API static void name(SIM_TENSOR(T) dst, uint32_t count, SIM_AT) {                       \
    Duplicate(dst, name(), count, at);                                                        \
  }
  static_assert(std::is_arithmetic_v<T> || std::is_same_v<T, half>);
  SIM_LIMIT(Max, max, 0x7BFF)
  SIM_LIMIT(Lowest, lowest, 0xFBFF)
  SIM_LIMIT(Min, min, 0x0400)
  SIM_LIMIT(Infinity, infinity, 0x7C00)
  SIM_LIMIT(QuietNaN, quiet_NaN, 0x7E00)
  SIM_LIMIT(SignalingNaN, signaling_NaN, 0x7D00)
  SIM_LIMIT(DeNormMin, denorm_min, 1)
#undef SIM_LIMIT
  SIM_API static constexpr T NegativeInfinity() { return -__builtin_inff(); }
  SIM_API static void NegativeInfinity(SIM_TENSOR(T) dst, uint32_t count, SIM_AT) {
    Duplicate(dst, NegativeInfinity(), count, at);
  }
};

SIM_API void GetArchVersion(uint32_t& version) { version = 0x220; }
SIM_API int64_t GetProgramCounter() { return int64_t(__builtin_return_address(0)); }

enum class EngineType : int32_t { AIC = 1, AIV = 2 };
template <EngineType Engine, auto Function, class... T>
SIM_API void Async(T... arguments) {
  if (int(Engine) == sim::ascend::core_type()) Function(arguments...);
}

template <class T>
struct TensorDesc {
  uint32_t rank = 0, index = 0;
  uint64_t* shape = nullptr;
  T* data = nullptr;

  SIM_API void SetShapeAddr(uint64_t* extents) { shape = extents; }
  SIM_API uint64_t GetDim() { return rank; }
  SIM_API uint64_t GetIndex() { return index; }
  SIM_API uint64_t GetShape(uint32_t axis) { return shape[axis]; }
  SIM_API T* GetDataPtr() { return data; }
  SIM_API GlobalTensor<T> GetDataObj() {
    uint64_t size = sizeof(T);  // The vendor's library gives the size in bytes here.
    for (uint32_t axis = 0; axis < rank; ++axis) size *= shape[axis];
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(data, size);
    return tensor;
  }
};

// In 64-bit words: the byte at which the pointers start; for each tensor, its rank and index in one
// word, and its extents; then the pointers. With no shapes, one such record holds the count.
class ListTensorDesc {
 public:
  ListTensorDesc() = default;
  SIM_API ListTensorDesc(void* list, uint32_t = ~0u, uint32_t = ~0u, SIM_AT) {
    Init(list, ~0u, ~0u, at);
  }
  SIM_API void Init(void* list, uint32_t = ~0u, uint32_t = ~0u, SIM_AT) {
    words_.SetGlobalBuffer(static_cast<uint64_t*>(list));
    pointers_ = words_.GetValue(0, at) / 8;
    uint64_t first = words_.GetValue(1, at);
    rank_ = uint32_t(first);
    count_ = first >> 32 ?: (words_.GetValue(pointers_ - 1 - (rank_ ?: 1), at) >> 32) + 1;
  }
  SIM_API uint32_t GetSize() { return count_; }
  template <class T>
  SIM_API T* GetDataPtr(uint32_t index, SIM_AT) {
    if (index >= count_)
      sim::fail(sim::Fault::BadArgument, at, nullptr, "tensor %u is asked of a list of %u", index,
                count_);
    return reinterpret_cast<T*>(words_.GetValue(pointers_ + index, at));
  }
  template <class T>
  SIM_API void GetDesc(TensorDesc<T>& tensor, uint32_t index, SIM_AT) {
    tensor = {rank_, index, tensor.shape, GetDataPtr<T>(index, at)};
    for (uint32_t axis = 0; axis < rank_; ++axis)
      tensor.shape[axis] = words_.GetValue(2 + index * (1 + rank_) + axis, at);
  }

 private:
  GlobalTensor<uint64_t> words_;
  uint32_t pointers_ = 0, rank_ = 0, count_ = 0;
};

}  // namespace AscendC
