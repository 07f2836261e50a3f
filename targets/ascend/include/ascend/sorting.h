// Sorting, from the highest score down. A record is 8 bytes: the score, then at byte 4 its index.
#pragma once

#include "ascend/gathers.h"

namespace AscendC {

struct MrgSort4Info {
  uint16_t elementLengths[MRG_SORT_ELEMENT_LEN] = {};
  bool ifExhaustedSuspension = false;
  uint16_t validBit = 0;
  uint8_t repeatTimes = 1;
  MrgSort4Info() = default;
  SIM_API MrgSort4Info(const uint16_t* lengths, bool stops, uint16_t lists, uint16_t repeats)
      : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]},
        ifExhaustedSuspension(stops),
        validBit(lists),
        repeatTimes(repeats) {}
};

template <class T>
struct MrgSortSrcList {
  LocalTensor<T> src1, src2, src3, src4;
  MrgSortSrcList() = default;
  SIM_API MrgSortSrcList(SIM_TENSOR(T) a, SIM_TENSOR(T) b, SIM_TENSOR(T) c, SIM_TENSOR(T) d)
      : src1(a), src2(b), src3(c), src4(d) {}
};

}  // namespace AscendC

namespace sim::ascend {
void sort_runs(Type type, const View& dst, const View& scores, const View& indices, int64_t repeats,
               Site at);
void merge_lists(Type type, const View& dst, const View (&lists)[4],
                 const AscendC::MrgSort4Info& sizes, Site at);
// Makes one list of the `runs` sorted runs of 32 in `records`.
void merge_runs(Type type, const View& records, const View& work, int64_t runs, Site at);
const uint16_t* merged_counts(Site at);
}  // namespace sim::ascend

namespace AscendC {

template <class T>
SIM_API void Sort32(SIM_TENSOR(T) dst, SIM_TENSOR(T) scores, SIM_TENSOR(uint32_t) indices,
                    int32_t repeatTime, SIM_AT) {
  sort_runs(sim::type_of<T>, dst.view, scores.view, indices.view, repeatTime, at);
}

template <class T>
SIM_API void MrgSort(SIM_TENSOR(T) dst, const MrgSortSrcList<T>& lists, const MrgSort4Info& sizes,
                     SIM_AT) {
  merge_lists(sim::type_of<T>, dst.view,
              {lists.src1.view, lists.src2.view, lists.src3.view, lists.src4.view}, sizes, at);
}

SIM_API void GetMrgSortResult(uint16_t& a, uint16_t& b, uint16_t& c, uint16_t& d, SIM_AT) {
  const uint16_t* counts = sim::ascend::merged_counts(at);
  a = counts[0], b = counts[1], c = counts[2], d = counts[3];
}

template <class T, bool Stops = false>
SIM_API void MrgSort(SIM_TENSOR(T) dst, const MrgSortSrcList<T>& lists, const uint16_t lengths[4],
                     uint32_t taken[4], uint16_t validBit, int32_t repeatTime, SIM_AT) {
  MrgSort(dst, lists, MrgSort4Info(lengths, Stops, validBit, repeatTime), at);
  for (int list = 0; Stops && list < 4; ++list) taken[list] = sim::ascend::merged_counts(at)[list];
}

template <class T, bool IsFullSort>
SIM_API void Sort(SIM_TENSOR(T) dst, SIM_TENSOR(T) scores, SIM_TENSOR(uint32_t) indices,
                  SIM_TENSOR(T) work, int32_t repeatTime, SIM_AT) {
  Sort32(dst, scores, indices, repeatTime, at);
  if (IsFullSort) merge_runs(sim::type_of<T>, dst.view, work.view, repeatTime, at);
}

// This chip sorts plain scores, so there is nothing to pack.
template <class T>
SIM_API void Concat(LocalTensor<T>& packed, SIM_TENSOR(T) scores, SIM_TENSOR(T), int32_t) {
  packed = scores;
}

template <class T>
SIM_API void Extract(SIM_TENSOR(T) scores, SIM_TENSOR(uint32_t) indices, SIM_TENSOR(T) records,
                     int32_t repeatTime, SIM_AT) {
  uint64_t kept;
  GatherMaskParams repeats(1, repeatTime, 8, 0);
  GatherMask(scores, records, sizeof(PrimT<T>) == 2 ? 3 : 1, false, 0, repeats, kept, at);
  PipeBarrier<PIPE_V>(at);
  GatherMask(indices, records.template ReinterpretCast<uint32_t>(), 2, false, 0, repeats, kept, at);
}

template <class T>
SIM_API constexpr uint32_t GetSortLen(uint32_t records) {
  return records * 8 / sizeof(PrimT<T>);
}
template <class T>
SIM_API constexpr uint32_t GetSortOffset(uint32_t record) {
  return GetSortLen<T>(record);
}

}  // namespace AscendC
