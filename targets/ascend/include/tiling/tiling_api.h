// What host code asks about the high-level library's calls. This is not Huawei's header.
//
// The simulated calls work in a tensor of any size, so these sizes are not the vendor's, which are
// mostly larger: one repeat at least, and a float for each element at most.
#pragma once

#include <vector>

#include "kernel_operator.h"
#include "register/tilingdata_base.h"
#include "securec.h"
#include "tiling/platform/platform_ascendc.h"

namespace ge {

enum DataType {
  DT_FLOAT,
  DT_FLOAT16,
  DT_INT8,
  DT_INT32,
  DT_UINT8,
  DT_INT16 = 6,
  DT_UINT16,
  DT_UINT32,
  DT_INT64,
  DT_UINT64,
  DT_BOOL = 12,
  DT_BF16 = 27
};

class Shape {
 public:
  explicit Shape(const std::vector<int64_t>& extents) : extents_(extents) {}
  size_t GetDimNum() const { return extents_.size(); }
  int64_t GetDim(size_t axis) const { return axis < extents_.size() ? extents_[axis] : 0; }
  std::vector<int64_t> GetDims() const { return extents_; }
  int64_t GetShapeSize() const {
    int64_t size = 1;
    for (int64_t extent : extents_) size *= extent;
    return size;
  }

 private:
  std::vector<int64_t> extents_;
};

}  // namespace ge

namespace AscendC {

using TensorShape = ge::Shape;
using TensorDataType = ge::DataType;
enum class ReducePattern : uint32_t { AR, RA };

inline void size_work(int64_t elements, uint32_t& most, uint32_t& least) {
  least = ONE_REPEAT_BYTE_SIZE;
  most = AlignUp(sizeof(float) * (elements ?: 1), least);
}

// The two results are the last arguments, and the first gives the elements.
#define SIM_SIZES(name)                                               \
  template <class First, class... Rest>                               \
  void Get##name##MaxMinTmpSize(const First& first, Rest&&... rest) { \
    auto all = std::tie(rest...);                                     \
    size_work(elements_of(first), std::get<sizeof...(rest) - 2>(all), \
              std::get<sizeof...(rest) - 1>(all));                    \
  }
inline int64_t elements_of(const ge::Shape& shape) { return shape.GetShapeSize(); }
inline int64_t elements_of(uint32_t count) { return count; }
SIM_SIZES(Acos)
SIM_SIZES(Acosh)
SIM_SIZES(Asin)
SIM_SIZES(Asinh)
SIM_SIZES(Atan)
SIM_SIZES(Atanh)
SIM_SIZES(Axpy)
SIM_SIZES(Ceil)
SIM_SIZES(Clamp)
SIM_SIZES(Cos)
SIM_SIZES(Cosh)
SIM_SIZES(CumSum)
SIM_SIZES(Erf)
SIM_SIZES(Erfc)
SIM_SIZES(Exp)
SIM_SIZES(Floor)
SIM_SIZES(Fmod)
SIM_SIZES(Frac)
SIM_SIZES(GeGLU)
SIM_SIZES(Gelu)
SIM_SIZES(LayerNorm)
SIM_SIZES(Lgamma)
SIM_SIZES(Log)
SIM_SIZES(Log10)
SIM_SIZES(Log2)
SIM_SIZES(Mean)
SIM_SIZES(Power)
SIM_SIZES(ReGlu)
SIM_SIZES(ReduceAll)
SIM_SIZES(ReduceAny)
SIM_SIZES(ReduceMax)
SIM_SIZES(ReduceMean)
SIM_SIZES(ReduceMin)
SIM_SIZES(ReduceProd)
SIM_SIZES(ReduceSum)
SIM_SIZES(Round)
SIM_SIZES(Select)
SIM_SIZES(SelectWithBytesMask)
SIM_SIZES(Sigmoid)
SIM_SIZES(Sign)
SIM_SIZES(Sin)
SIM_SIZES(Sinh)
SIM_SIZES(Sum)
SIM_SIZES(Tan)
SIM_SIZES(Tanh)
SIM_SIZES(Trunc)
SIM_SIZES(Xor)
#undef SIM_SIZES

inline void GetSwiGLUMaxMinTmpSize(const ge::Shape& shape, uint32_t, uint32_t& most,
                                   uint32_t& least, bool) {
  size_work(shape.GetShapeSize(), most, least);
}
inline void GetBroadCastMaxMinTmpSize(const platform_ascendc::PlatformAscendC&, const ge::Shape&,
                                      const ge::Shape& dst, uint32_t, bool, uint32_t& most,
                                      uint32_t& least) {
  size_work(dst.GetShapeSize(), most, least);
}
inline void GetSiluTmpSize(const ge::Shape&, uint32_t, bool, uint32_t& most, uint32_t& least) {
  most = least = 0;
}
inline void GetSwishTmpSize(const ge::Shape&, uint32_t, bool, uint32_t& most, uint32_t& least) {
  most = least = 0;
}

#define SIM_SIZES(name)                                                         \
  template <class... Rest>                                                      \
  uint32_t Get##name##MinTmpSize(const ge::Shape&, Rest...) {                   \
    return ONE_REPEAT_BYTE_SIZE;                                                \
  }                                                                             \
  template <class... Rest>                                                      \
  uint32_t Get##name##MaxTmpSize(const ge::Shape& shape, Rest...) {             \
    return AlignUp(sizeof(float) * shape.GetShapeSize(), ONE_REPEAT_BYTE_SIZE); \
  }
SIM_SIZES(Gelu)
SIM_SIZES(SoftMax)
SIM_SIZES(SoftMaxFlashV2)
SIM_SIZES(SoftMaxGrad)
SIM_SIZES(LogSoftMax)
#undef SIM_SIZES

// Sort needs room for all its records.
inline uint32_t GetConcatTmpSize(const platform_ascendc::PlatformAscendC&, uint32_t, uint32_t) {
  return 0;
}
inline uint32_t GetSortTmpSize(const platform_ascendc::PlatformAscendC&, uint32_t count, uint32_t) {
  return 8 * count;
}
enum class SortType { RADIX_SORT, MERGE_SORT };
struct SortConfig {
  SortType type = {};
  bool isDescend = false, hasSrcIndex = false, hasDstIndex = false;
};
inline void GetSortMaxMinTmpSize(const ge::Shape& shape, ge::DataType, ge::DataType, bool,
                                 const SortConfig&, uint32_t& most, uint32_t& least) {
  most = least = 8 * AlignUp(shape.GetShapeSize(), 32);
}

inline bool GetTopKMaxMinTmpSize(const platform_ascendc::PlatformAscendC&, int32_t inner, int32_t,
                                 bool, bool, TopKMode, bool, uint32_t, uint32_t& most,
                                 uint32_t& least) {
  return size_work(inner, most, least), true;
}
inline bool TopKTilingFunc(const platform_ascendc::PlatformAscendC&, int32_t inner, int32_t,
                           int32_t, uint32_t, bool, TopKMode, bool, TopkTiling& tiling) {
  return tiling = {inner}, true;
}

inline void GetLayerNormNDTilingInfo(const ge::Shape& shape, uint32_t, uint32_t, bool,
                                     LayerNormTiling& tiling) {
  tiling.bLength = shape.GetDim(0), tiling.sLength = shape.GetDim(1),
  tiling.hLength = shape.GetDim(2);
  tiling.originalHLength = shape.GetDim(3) ?: tiling.hLength;
}

inline void SoftMaxTilingFunc(const ge::Shape& shape, uint32_t, uint32_t, SoftMaxTiling& tiling) {
  tiling = {};
  tiling.srcSize = shape.GetShapeSize();
  tiling.srcK = shape.GetDim(shape.GetDimNum() - 1);
  tiling.srcM = tiling.srcK ? tiling.srcSize / tiling.srcK : 0;
}
inline void LogSoftMaxTilingFunc(const ge::Shape& shape, uint32_t, uint32_t,
                                 SoftMaxTiling& tiling) {
  SoftMaxTilingFunc(shape, 0, 0, tiling);
}
inline void SoftMaxGradTilingFunc(const ge::Shape& shape, uint32_t, uint32_t, SoftMaxTiling& tiling,
                                  bool = false) {
  SoftMaxTilingFunc(shape, 0, 0, tiling);
}
inline void SoftMaxFlashV2TilingFunc(const ge::Shape& shape, uint32_t, uint32_t, uint32_t,
                                     SoftMaxTiling& tiling, bool, bool = false, bool = false) {
  SoftMaxTilingFunc(shape, 0, 0, tiling);
}

}  // namespace AscendC
