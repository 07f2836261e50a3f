// Transposes within the Unified Buffer.
#pragma once

#include "ascend/lanes.h"

namespace AscendC {

enum class TransposeType : uint8_t {
  TRANSPOSE_TYPE_NONE,
  TRANSPOSE_ND2ND_B16 = 10,
  TRANSPOSE_NCHW2NHWC,
  TRANSPOSE_NHWC2NCHW
};

struct TransposeParamsExt {
  uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
  TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
  constexpr TransposeParamsExt() = default;
  SIM_API constexpr TransposeParamsExt(uint16_t n, uint16_t c, uint16_t h, uint16_t w,
                                       TransposeType type)
      : nSize(n), cSize(c), hSize(h), wSize(w), transposeType(type) {}
};

struct TransDataTo5HDParams {
  bool dstHighHalf = false, srcHighHalf = false;
  uint8_t repeatTimes = 1;
  uint16_t dstRepStride = 0, srcRepStride = 0;
  constexpr TransDataTo5HDParams() = default;
  SIM_API constexpr TransDataTo5HDParams(bool dstHigh, bool srcHigh, uint8_t repeats,
                                         uint16_t dstRep, uint16_t srcRep)
      : dstHighHalf(dstHigh),
        srcHighHalf(srcHigh),
        repeatTimes(repeats),
        dstRepStride(dstRep),
        srcRepStride(srcRep) {}
};

}  // namespace AscendC

namespace sim::ascend {
void transpose_square(Type type, const View& dst, const View& src, Site at);
void transpose_images(Type type, const View& dst, const View& src, const View& work,
                      const AscendC::TransposeParamsExt& sizes, Site at);
// Each takes sixteen blocks on either side: as tensors, as addresses, or as addresses in a tensor.
void transpose_blocks(Type type, const View* dst, const View* src,
                      const AscendC::TransDataTo5HDParams& repeats, Site at);
void transpose_blocks(Type type, const uint64_t* dst, const uint64_t* src,
                      const AscendC::TransDataTo5HDParams& repeats, Site at);
void transpose_listed_blocks(Type type, const View& dst, const View& src,
                             const AscendC::TransDataTo5HDParams& repeats, Site at);
}  // namespace sim::ascend

namespace AscendC {

template <class T>
SIM_API void Transpose(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_AT) {
  transpose_square(sim::type_of<T>, dst.view, src.view, at);
}

template <class T>
SIM_API void Transpose(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(uint8_t) work,
                       const TransposeParamsExt& sizes, SIM_AT) {
  transpose_images(sim::type_of<T>, dst.view, src.view, work.view, sizes, at);
}

template <class T>
SIM_API void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16],
                            const TransDataTo5HDParams& repeats, SIM_AT) {
  sim::ascend::View to[16], from[16];
  for (int block = 0; block < 16; ++block)
    to[block] = dst[block].view, from[block] = src[block].view;
  transpose_blocks(sim::type_of<T>, to, from, repeats, at);
}

template <class T>
SIM_API void TransDataTo5HD(const uint64_t dst[16], const uint64_t src[16],
                            const TransDataTo5HDParams& repeats, SIM_AT) {
  sim::ascend::transpose_blocks(sim::type_of<T>, dst, src, repeats, at);
}

template <class T>
SIM_API void TransDataTo5HD(SIM_TENSOR(uint64_t) dst, SIM_TENSOR(uint64_t) src,
                            const TransDataTo5HDParams& repeats, SIM_AT) {
  transpose_listed_blocks(sim::type_of<T>, dst.view, src.view, repeats, at);
}

}  // namespace AscendC
