// Reductions: of each repeat, of each block, and of a whole tensor.
#pragma once

#include "ascend/lanes.h"

namespace AscendC {
enum class ReduceOrder : uint8_t {
  ORDER_VALUE_INDEX,
  ORDER_INDEX_VALUE,
  ORDER_ONLY_VALUE,
  ORDER_ONLY_INDEX
};
enum class ReduceType : uint8_t { SUM, MAX, MIN };
}  // namespace AscendC

namespace sim::ascend {
using AscendC::ReduceOrder;
using AscendC::ReduceType;
void reduce_repeats(ReduceType kind, Type type, const View& dst, const View& src, ReduceOrder order,
                    const Lanes& lanes, Site at);
void reduce_blocks(ReduceType kind, Type type, const View& dst, const View& src, const Lanes& lanes,
                   Site at);
void reduce_pairs(Type type, const View& dst, const View& src, const Lanes& lanes, Site at);
void reduce_all(ReduceType kind, Type type, const View& dst, const View& src, const View& work,
                Lanes lanes, bool with_index, Site at);
// From the registers that the last sum, and the last maximum or minimum, left their results in.
void last_reduction(ReduceType kind, Type type, void* value, void* index, Site at);
}  // namespace sim::ascend

namespace AscendC {

#define SIM_OPERANDS SIM_TENSOR(T) dst, SIM_TENSOR(T) src
#define SIM_REPEATS sim::ascend::Mask mask, int32_t repeatTime
#define SIM_STRIDES int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride
#define SIM_LANES                                                                   \
  sim::ascend::Lanes(mask, repeatTime, 1, dstRepStride, srcBlkStride, srcRepStride) \
      .setting_mask(SetsMask)
#define SIM_ORDER ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX

// In BlockReduce, the count of repeats comes before the mask.
#define SIM_REDUCTIONS(name, kind)                                                                \
  template <class T, bool SetsMask = true>                                                        \
  SIM_API void Block##name(SIM_OPERANDS, int32_t repeatTime, sim::ascend::Mask mask, SIM_STRIDES, \
                           SIM_AT) {                                                              \
    reduce_blocks(ReduceType::kind, sim::type_of<T>, dst.view, src.view, SIM_LANES, at);          \
  }                                                                                               \
  template <class T, bool SetsMask = true>                                                        \
  SIM_API void Whole##name(SIM_OPERANDS, SIM_REPEATS, SIM_STRIDES, SIM_ORDER, SIM_AT) {           \
    reduce_repeats(ReduceType::kind, sim::type_of<T>, dst.view, src.view, order, SIM_LANES, at);  \
  }                                                                                               \
  template <class T, bool SetsMask = true>                                                        \
  SIM_API void name(SIM_OPERANDS, SIM_TENSOR(T) work, int32_t count, bool calIndex = false,       \
                    SIM_AT) {                                                                     \
    reduce_all(ReduceType::kind, sim::type_of<T>, dst.view, src.view, work.view,                  \
               sim::ascend::Lanes(count).setting_mask(SetsMask), calIndex, at);                   \
  }                                                                                               \
  template <class T>                                                                              \
  SIM_API void name(SIM_OPERANDS, SIM_TENSOR(T) work, SIM_REPEATS, int32_t srcRepStride,          \
                    bool calIndex = false, SIM_AT) {                                              \
    reduce_all(ReduceType::kind, sim::type_of<T>, dst.view, src.view, work.view,                  \
               {mask, repeatTime, 1, 1, 1, srcRepStride}, calIndex, at);                          \
  }
SIM_REDUCTIONS(ReduceSum, SUM)
SIM_REDUCTIONS(ReduceMax, MAX)
SIM_REDUCTIONS(ReduceMin, MIN)

template <class T, bool SetsMask = true>
SIM_API void PairReduceSum(SIM_OPERANDS, int32_t repeatTime, sim::ascend::Mask mask, SIM_STRIDES,
                           SIM_AT) {
  reduce_pairs(sim::type_of<T>, dst.view, src.view, SIM_LANES, at);
}

template <class T, bool SetsMask = true>
SIM_API void RepeatReduceSum(SIM_OPERANDS, int32_t repeatTime, int32_t mask, int32_t,
                             int32_t srcBlkStride, int32_t dstRepStride, int32_t srcRepStride,
                             SIM_AT) {
  reduce_repeats(ReduceType::SUM, sim::type_of<T>, dst.view, src.view, {}, SIM_LANES, at);
}

template <class T>
SIM_API T GetAccVal(SIM_AT) {
  T sum;
  sim::ascend::last_reduction(ReduceType::SUM, sim::type_of<T>, &sum, nullptr, at);
  return sum;
}

template <class T>
SIM_API void GetReduceMaxMinCount(T& value, T& index, SIM_AT) {
  sim::ascend::last_reduction(ReduceType::MAX, sim::type_of<T>, &value, &index, at);
}

// ---- The names since CANN 9.1

template <ReduceType Kind, class T, class = T, bool SetsMask = true>
SIM_API void ReduceRepeat(SIM_OPERANDS, SIM_REPEATS, SIM_STRIDES, SIM_ORDER, SIM_AT) {
  reduce_repeats(Kind, sim::type_of<T>, dst.view, src.view, order, SIM_LANES, at);
}

template <ReduceType Kind, class T, class = T, bool SetsMask = true>
SIM_API void ReduceDataBlock(SIM_OPERANDS, SIM_REPEATS, SIM_STRIDES, SIM_AT) {
  reduce_blocks(Kind, sim::type_of<T>, dst.view, src.view, SIM_LANES, at);
}

template <ReduceType Kind, class T, class = T, bool SetsMask = true>
SIM_API void ReducePairElem(SIM_OPERANDS, SIM_REPEATS, SIM_STRIDES, SIM_AT) {
  static_assert(Kind == ReduceType::SUM, "pairs can only be summed");
  reduce_pairs(sim::type_of<T>, dst.view, src.view, SIM_LANES, at);
}

template <class T>
SIM_API T GetReduceRepeatSumSpr(SIM_AT) {
  return GetAccVal<T>(at);
}

template <class T>
SIM_API void GetReduceRepeatMaxMinSpr(T& value, T& index, SIM_AT) {
  GetReduceMaxMinCount(value, index, at);
}

#undef SIM_REDUCTIONS
#undef SIM_OPERANDS
#undef SIM_REPEATS
#undef SIM_STRIDES
#undef SIM_LANES
#undef SIM_ORDER

}  // namespace AscendC
