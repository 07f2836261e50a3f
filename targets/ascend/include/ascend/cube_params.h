// The parameters of the Cube's calls. A fractal is 512 bytes: 16 rows of one 32-byte block.
#pragma once

#include "sim/core.h"

enum QuantMode_t {
  NoQuant,
  F322F16,
  F322BF16,
  DEQF16,
  VDEQF16,
  QF322B8_PRE,
  VQF322B8_PRE,
  REQ8,
  VREQ8
};

namespace AscendC {

inline constexpr int32_t PAD_SIZE = 4, BLOCK_CUBE = 16, CUBE_MAX_SIZE = 256;
enum class FmatrixMode : uint8_t { FMATRIX_LEFT, FMATRIX_RIGHT };
enum class HF32Mode { DISABLE, ENABLE };
enum class HF32TransMode { NEAREST_EVEN, NEAREST_ZERO };
enum class CO2Layout : uint8_t { NZ, ROW_MAJOR };

struct FixpipeConfig {
  CO2Layout format;
  bool isToUB = false;
};
inline constexpr FixpipeConfig CFG_NZ{CO2Layout::NZ}, CFG_ROW_MAJOR{CO2Layout::ROW_MAJOR};

struct IsResetLoad3dConfig {
  bool isSetFMatrix = true, isSetPadding = true;
};
inline constexpr IsResetLoad3dConfig IS_RESER_LOAD3D_DEFAULT_CONFIG;

struct Nd2NzParams {
  uint16_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
  uint16_t dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
  Nd2NzParams() = default;
  SIM_API Nd2NzParams(uint16_t matrices, uint16_t rows, uint16_t columns, uint16_t srcMatrix,
                      uint16_t srcRow, uint16_t dstBlock, uint16_t dstRow, uint16_t dstMatrix)
      : ndNum(matrices),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(srcMatrix),
        srcDValue(srcRow),
        dstNzC0Stride(dstBlock),
        dstNzNStride(dstRow),
        dstNzMatrixStride(dstMatrix) {}
};

struct LoadData2DParams {
  uint16_t startIndex = 0, srcStride = 0, dstGap = 0;
  uint8_t repeatTimes = 0, sid = 0, addrMode = 0;
  bool ifTranspose = false;
  LoadData2DParams() = default;
  SIM_API LoadData2DParams(uint16_t start, uint8_t repeats, uint16_t stride, uint8_t, uint16_t gap,
                           bool transposes, uint8_t descends)
      : startIndex(start),
        srcStride(stride),
        dstGap(gap),
        repeatTimes(repeats),
        addrMode(descends),
        ifTranspose(transposes) {}
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2DParamsV2 {  // For later chips. Kernels that serve both name it all the same.
  uint32_t mStartPosition = 0, kStartPosition = 0;
  uint16_t mStep = 0, kStep = 0;
  int32_t srcStride = 0;
  uint16_t dstStride = 0;
  bool ifTranspose = false;
  uint8_t sid = 0;
};

struct LoadData2dTransposeParams {
  uint16_t startIndex = 0, srcStride = 0, dstGap = 0, dstFracGap = 0;
  uint8_t repeatTimes = 0, addrMode = 0;
  LoadData2dTransposeParams() = default;
  SIM_API LoadData2dTransposeParams(uint16_t start, uint8_t repeats, uint16_t stride, uint16_t gap,
                                    uint16_t fractalGap, uint8_t descends = 0)
      : startIndex(start),
        srcStride(stride),
        dstGap(gap),
        dstFracGap(fractalGap),
        repeatTimes(repeats),
        addrMode(descends) {}
};

// What the forms of the convolution's load have in common.
struct LoadData3DShape {
  uint8_t padList[PAD_SIZE] = {};  // Left, right, top, bottom.
  uint16_t l1H = 0, l1W = 0, channelSize = 0;
  uint16_t kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
  uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1;
  uint8_t dilationFilterW = 1, dilationFilterH = 1;
  bool enTranspose = false, enSmallK = false;
  bool filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
};

template <class T>
struct LoadData3DParamsV2 : LoadData3DShape {
  T padValue = 0;
  LoadData3DParamsV2() = default;
  SIM_API LoadData3DParamsV2(const uint8_t pads[PAD_SIZE], uint16_t height, uint16_t width,
                             uint16_t channels, uint16_t columns, uint16_t rows, uint16_t column,
                             uint16_t row, uint8_t strideW, uint8_t strideH, uint8_t filterW,
                             uint8_t filterH, uint8_t dilationW, uint8_t dilationH, bool transposes,
                             bool smallK, T value, bool wide = false, bool tall = false,
                             bool right = false)
      : LoadData3DShape{{pads[0], pads[1], pads[2], pads[3]},
                        height,
                        width,
                        channels,
                        columns,
                        rows,
                        column,
                        row,
                        strideW,
                        strideH,
                        filterW,
                        filterH,
                        dilationW,
                        dilationH,
                        transposes,
                        smallK,
                        wide,
                        tall,
                        right},
        padValue(value) {}
};

struct LoadData3DParamsV2Pro {
  uint16_t channelSize = 0;
  bool enTranspose = false, enSmallK = false;
  bool filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
  uint64_t extConfig = 0, filterConfig = 0x010101010101;
  LoadData3DParamsV2Pro() = default;
  SIM_API LoadData3DParamsV2Pro(uint16_t channels, bool transposes, bool smallK, bool wide,
                                bool tall, bool right, uint64_t extents, uint64_t filter)
      : channelSize(channels),
        enTranspose(transposes),
        enSmallK(smallK),
        filterSizeW(wide),
        filterSizeH(tall),
        fMatrixCtrl(right),
        extConfig(extents),
        filterConfig(filter) {}
};

struct LoadDataRepeatParam {
  uint16_t repeatStride = 0;
  uint8_t repeatTime = 1, repeatMode = 0;
};

template <class T>
struct InitConstValueParams {
  uint16_t repeatTimes = 0, blockNum = 0, dstGap = 0;
  T initValue = 0;
};

struct MmadParams {
  uint16_t m = 0, n = 0, k = 0;
  uint8_t unitFlag = 0;
  bool cmatrixSource = false, cmatrixInitVal = true, kDirectionAlign = false, isBias = false;
  int32_t fmOffset = 0;  // This chip ignores these four.
  bool enSsparse = false, enWinogradA = false, enWinogradB = false;
  MmadParams() = default;
  SIM_API MmadParams(uint16_t m, uint16_t n, uint16_t k, uint8_t flag, bool fromBias, bool fromZero)
      : m(m), n(n), k(k), unitFlag(flag), cmatrixSource(fromBias), cmatrixInitVal(fromZero) {}
  SIM_API MmadParams(uint16_t m, uint16_t n, uint16_t k, bool adds, int32_t, bool, bool, bool)
      : m(m), n(n), k(k), isBias(adds) {}
};

struct FixpipeParamsV220 {
  uint16_t nSize = 0, mSize = 0, srcStride = 0;
  uint32_t dstStride = 0;
  bool reluEn = false;
  QuantMode_t quantPre = NoQuant;
  uint64_t deqScalar = 0;
  uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
  uint8_t unitFlag = 0;
  bool isChannelSplit = false;
  FixpipeParamsV220() = default;
  SIM_API FixpipeParamsV220(uint16_t n, uint16_t m, uint16_t srcStride, uint32_t dstStride,
                            bool relu, QuantMode_t mode = NoQuant, int64_t scale = 0,
                            uint16_t matrices = 1, uint16_t srcMatrix = 0, uint16_t dstMatrix = 0,
                            uint8_t flag = 0, bool splits = false)
      : nSize(n),
        mSize(m),
        srcStride(srcStride),
        dstStride(dstStride),
        reluEn(relu),
        quantPre(mode),
        deqScalar(scale),
        ndNum(matrices),
        srcNdStride(srcMatrix),
        dstNdStride(dstMatrix),
        unitFlag(flag),
        isChannelSplit(splits) {}
};

struct DataCopyCO12DstParams {
  uint16_t nSize = 0, mSize = 0, srcStride = 0;
  uint32_t dstStride = 0;
  QuantMode_t quantPre = NoQuant;
  uint8_t reluPre = 0, unitFlag = 0, sid = 0;
  bool channelSplit = false, nz2ndEn = false;
  DataCopyCO12DstParams() = default;
  SIM_API DataCopyCO12DstParams(uint16_t n, uint16_t m, uint32_t dstStride, uint16_t srcStride,
                                QuantMode_t mode, uint8_t relu, bool splits, bool toRows)
      : nSize(n),
        mSize(m),
        srcStride(srcStride),
        dstStride(dstStride),
        quantPre(mode),
        reluPre(relu),
        channelSplit(splits),
        nz2ndEn(toRows) {}
};

}  // namespace AscendC
