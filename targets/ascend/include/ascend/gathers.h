// Vector calls that move elements within the Unified Buffer.
#pragma once

#include "ascend/vector.h"

namespace AscendC {

enum class GatherMaskMode : uint8_t { VERSION_V1, VERSION_V2 };

struct CopyRepeatParams {
  uint16_t dstStride = 0, srcStride = 0, dstRepeatSize = 8, srcRepeatSize = 8;
  CopyRepeatParams() = default;
  SIM_API CopyRepeatParams(uint16_t dstBlk, uint16_t srcBlk, uint16_t dstRep, uint16_t srcRep)
      : dstStride(dstBlk), srcStride(srcBlk), dstRepeatSize(dstRep), srcRepeatSize(srcRep) {}
};

struct GatherRepeatParams {
  uint8_t dstBlkStride = 1;
  uint16_t dstRepStride = 8;
  GatherRepeatParams() = default;
  SIM_API GatherRepeatParams(uint8_t dstBlk, uint8_t dstRep)
      : dstBlkStride(dstBlk), dstRepStride(dstRep) {}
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

void copy_lanes(Type type, const View& dst, const View& src, const Lanes& lanes, Site at);
void broadcast_blocks(Type type, const View& dst, const View& src, int64_t repeats,
                      const AscendC::BrcbRepeatParams& strides, Site at);
void gather(Type type, const View& dst, const View& src, const View& offsets, uint32_t base,
            const Lanes& lanes, Site at);
void gather_blocks(Type type, const View& dst, const View& src, const View& offsets,
                   int64_t repeats, const AscendC::GatherRepeatParams& strides, Site at);
uint64_t gather_mask(Type type, const View& dst, const View& src, const View* bits, int pattern,
                     bool counted, uint32_t count, const AscendC::GatherMaskParams& params,
                     Site at);

}  // namespace sim::ascend

namespace AscendC {

template <class T, bool SetsMask = true>
SIM_API void Copy(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, sim::ascend::Mask mask, int64_t repeatTime,
                  const CopyRepeatParams& strides, SIM_AT) {
  sim::ascend::Lanes lanes(mask, repeatTime, strides.dstStride, strides.dstRepeatSize,
                           strides.srcStride, strides.srcRepeatSize);
  copy_lanes(sim::type_of<T>, dst.view, src.view, lanes.setting_mask(SetsMask), at);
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
SIM_API void Gather(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(uint32_t) offsets,
                    uint32_t base, sim::ascend::Mask mask, int64_t repeatTime, int64_t dstRepStride,
                    SIM_AT) {
  gather(sim::type_of<T>, dst.view, src.view, offsets.view, base,
         {mask, repeatTime, 1, dstRepStride, 1, 8}, at);
}

template <class T>
SIM_API void Gatherb(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(uint32_t) offsets,
                     int64_t repeatTime, const GatherRepeatParams& strides, SIM_AT) {
  gather_blocks(sim::type_of<T>, dst.view, src.view, offsets.view, repeatTime, strides, at);
}

template <class T>
SIM_API void Scatter(SIM_TENSOR(T), SIM_TENSOR(T), SIM_TENSOR(uint32_t), uint32_t, uint32_t,
                     SIM_AT) {
  sim::cost_of("Scatter", sim::type_of<T>, at);  // Later chips have it; here it is reported.
}

template <class T>
SIM_API void Scatter(SIM_TENSOR(T), SIM_TENSOR(T), SIM_TENSOR(uint32_t), uint32_t,
                     sim::ascend::Mask, uint8_t, uint8_t, SIM_AT) {
  sim::cost_of("Scatter", sim::type_of<T>, at);
}

template <class T, class U, GatherMaskMode = GatherMaskMode::VERSION_V2>
SIM_API void GatherMask(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(U) pattern,
                        bool reduceMode, uint32_t mask, const GatherMaskParams& params,
                        uint64_t& kept, SIM_AT) {
  static_assert(sizeof(PrimT<U>) == sizeof(PrimT<T>) && std::is_unsigned_v<PrimT<U>>,
                "the pattern must be unsigned, and as wide as the data");
  kept = sim::ascend::gather_mask(sim::type_of<T>, dst.view, src.view, &pattern.view, 0, reduceMode,
                                  mask, params, at);
}

template <class T, GatherMaskMode = GatherMaskMode::VERSION_V2>
SIM_API void GatherMask(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, uint8_t pattern, bool reduceMode,
                        uint32_t mask, const GatherMaskParams& params, uint64_t& kept, SIM_AT) {
  kept = sim::ascend::gather_mask(sim::type_of<T>, dst.view, src.view, nullptr, pattern, reduceMode,
                                  mask, params, at);
}

// For each of vRepeat rows, the sum of hRepeat gathered repeats, each times its weights.
template <class T>
SIM_API void BilinearInterpolation(SIM_TENSOR(T) dst, SIM_TENSOR(T) src,
                                   SIM_TENSOR(uint32_t) offsets, SIM_TENSOR(T) weights,
                                   sim::ascend::Mask mask, uint8_t hRepeat, bool weighsBlocks,
                                   uint16_t dstBlkStride, uint16_t vROffset, uint8_t vRepeat,
                                   SIM_TENSOR(uint8_t) work, SIM_AT) {
  static_assert(std::is_same_v<T, half>);
  int repeats = hRepeat * vRepeat, width = ONE_REPEAT_HALF_SIZE;
  LocalTensor<T> terms = work.ReinterpretCast<T>(), factors = terms[repeats * width];
  Gatherb(terms, src, offsets, repeats, {}, at);
  Brcb(factors, weights, weighsBlocks ? repeats : DivCeil(repeats, 8), {}, at);
  PipeBarrier<PIPE_V>(at);
  Mul(terms, terms, factors, width, repeats,
      BinaryRepeatParams(1, 1, weighsBlocks, 8, 8, weighsBlocks ? 8 : 1), at);
  for (int row = 0; row < vRepeat; ++row) {
    LocalTensor<T> sum = terms[row * hRepeat * width];
    PipeBarrier<PIPE_V>(at);
    Add(sum, sum[width], sum, mask, hRepeat - 1, {1, 1, 1, 0, 8, 0}, at);
    PipeBarrier<PIPE_V>(at);
    Adds(dst[row * vROffset], sum, T(0), mask, 1, {dstBlkStride, 1, 8, 8}, at);
  }
}

}  // namespace AscendC
