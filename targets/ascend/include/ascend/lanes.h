// How a vector call names its elements: by a count, or by a mask, repeats and strides.
#pragma once

#include "ascend/tensors.h"

namespace AscendC {

enum class MaskMode : uint8_t { NORMAL, COUNTER };

// Unlike a copy's, these strides are pitches, in blocks of 32 bytes.
struct BinaryRepeatParams {
  uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
  uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
  uint32_t blockNumber = 8;  // These three have no effect.
  bool repeatStrideMode = false, strideSizeMode = false;
  BinaryRepeatParams() = default;
  SIM_API BinaryRepeatParams(uint8_t dstBlk, uint8_t src0Blk, uint8_t src1Blk, uint8_t dstRep,
                             uint8_t src0Rep, uint8_t src1Rep)
      : dstBlkStride(dstBlk),
        src0BlkStride(src0Blk),
        src1BlkStride(src1Blk),
        dstRepStride(dstRep),
        src0RepStride(src0Rep),
        src1RepStride(src1Rep) {}
};

struct UnaryRepeatParams {
  uint16_t dstBlkStride = 1, srcBlkStride = 1;
  uint8_t dstRepStride = 8, srcRepStride = 8;
  uint32_t blockNumber = 8;  // These four have no effect.
  bool repeatStrideMode = false, strideSizeMode = false, halfBlock = false;
  UnaryRepeatParams() = default;
  SIM_API UnaryRepeatParams(uint16_t dstBlk, uint16_t srcBlk, uint8_t dstRep, uint8_t srcRep,
                            bool = false)
      : dstBlkStride(dstBlk), srcBlkStride(srcBlk), dstRepStride(dstRep), srcRepStride(srcRep) {}
};

}  // namespace AscendC

namespace sim::ascend {

// Either form of a mask: the first n lanes, or a bit for each lane.
struct Mask {
  int64_t first = 0;
  const uint64_t* bits = nullptr;
  template <class Integer, class = std::enable_if_t<std::is_convertible_v<Integer, int64_t>>>
  SIM_API Mask(Integer first) : first(first) {}
  SIM_API Mask(const uint64_t* bits) : bits(bits) {}
};

// What a call does with the mask register. The first two are its isSetMask.
enum class Masking : uint8_t { Reads, Sets, Ignores };

// `repeats` is wider than the vendor's uint8_t, so that 256 can be reported before it wraps to 0.
struct Lanes {
  bool counted;
  int64_t count;
  Mask mask;
  int64_t repeats;
  int64_t block_strides[3], repeat_strides[3];  // For dst, src0 and src1.
  Masking masking = Masking::Sets;
  int64_t most_repeats = 0;  // 0 is the instruction's own limit.

  Lanes(int64_t count);
  Lanes(Mask mask, int64_t repeats, const AscendC::BinaryRepeatParams& strides);
  Lanes(Mask mask, int64_t repeats, const AscendC::UnaryRepeatParams& strides);
  Lanes(Mask mask, int64_t repeats, int64_t dst_block, int64_t dst_repeat, int64_t src_block,
        int64_t src_repeat);
  SIM_API Lanes& setting_mask(bool sets) { return masking = Masking(sets), *this; }
};

void set_mask_mode(bool counts, Site at);
void set_mask_bits(uint64_t high, uint64_t low, Site at);
void set_mask_length(int64_t lanes, size_t size, Site at);

}  // namespace sim::ascend

namespace AscendC {

SIM_API void SetMaskCount(SIM_AT) { sim::ascend::set_mask_mode(true, at); }
SIM_API void SetMaskNorm(SIM_AT) { sim::ascend::set_mask_mode(false, at); }
SIM_API void ResetMask(SIM_AT) { sim::ascend::set_mask_bits(FULL_MASK, FULL_MASK, at); }

template <class T, MaskMode = MaskMode::NORMAL>
SIM_API void SetVectorMask(uint64_t high, uint64_t low, SIM_AT) {
  sim::ascend::set_mask_bits(high, low, at);
}

template <class T, MaskMode Mode = MaskMode::NORMAL>
SIM_API void SetVectorMask(int32_t length, SIM_AT) {
  if (Mode == MaskMode::COUNTER) sim::ascend::set_mask_bits(0, length, at);
  else sim::ascend::set_mask_length(length, sizeof(PrimT<T>), at);
}

}  // namespace AscendC

#define SIM_TENSOR(T) const LocalTensor<T>&
#define SIM_UNWRAP(...) __VA_ARGS__
#define SIM_TYPES(...) (__VA_ARGS__, bool SetsMask = true)

// Defines a call in its count form and its mask form. The body sees either as `lanes`.
#define SIM_BOTH_FORMS(types, name, operands, Strides, ...)                          \
  template <SIM_UNWRAP types>                                                        \
  SIM_API void name(SIM_UNWRAP operands, int64_t count, SIM_AT) {                    \
    using namespace sim::ascend;                                                     \
    Lanes lanes = Lanes(count).setting_mask(SetsMask);                               \
    __VA_ARGS__;                                                                     \
  }                                                                                  \
  template <SIM_UNWRAP types>                                                        \
  SIM_API void name(SIM_UNWRAP operands, sim::ascend::Mask mask, int64_t repeatTime, \
                    const Strides& strides, SIM_AT) {                                \
    using namespace sim::ascend;                                                     \
    Lanes lanes = Lanes(mask, repeatTime, strides).setting_mask(SetsMask);           \
    __VA_ARGS__;                                                                     \
  }
