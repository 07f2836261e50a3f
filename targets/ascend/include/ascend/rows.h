// The high-level library's calls on the rows of a matrix.
#pragma once

#include "ascend/functions.h"

namespace AscendC {

namespace Pattern::Reduce {
struct AR {};  // The last axis is reduced.
struct RA {};
}  // namespace Pattern::Reduce

struct SumParams {
  uint32_t outter = 1, inner, n;  // Rows, their pitch, and their length.
};
using MeanParams = SumParams;

enum class CumSumAlgorithm { CUMSUM_ALGORITHM_LINEBYLINE, CUMSUM_ALGORITHM_SKLANSKY };
struct CumSumConfig {
  bool isLastAxis = true, isReuseSource = false, outputLastRow = false;
  CumSumAlgorithm algorithm = {};
};
inline constexpr CumSumConfig defaultCumSumConfig{true, false, true};
struct CumSumInfo {
  uint32_t outter = 0, inner = 0;
};

struct SelectWithBytesMaskShapeInfo {
  uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0;
};

enum class TopKMode { TOPK_NORMAL, TOPK_NSMALL };
struct TopKInfo {
  int32_t outter = 1, inner, n;  // Rows, their pitch, and their length.
};

struct SoftMaxShapeInfo {
  uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0;  // With padding, and without.
};
enum class SoftmaxMode { SOFTMAX_NORMAL, SOFTMAX_OUTPUT_WITHOUT_BRC };
struct SoftmaxConfig {
  bool isCheckTiling = true;
  uint32_t oriSrcM = 0, oriSrcK = 0;
  SoftmaxMode mode = {};
};
inline constexpr SoftmaxConfig SOFTMAX_DEFAULT_CFG;

// Of a tiling, only the shape is read.
namespace tiling {
struct SoftMaxTiling {
  uint32_t srcM, srcK, srcSize, outMaxM, outMaxK, outMaxSize, splitM, splitK, splitSize;
  uint32_t reduceM, reduceK, reduceSize, rangeM, tailM, tailSplitSize, tailReduceSize;
};
using LogSoftMaxTiling = SoftMaxTiling;
struct TopkTiling {
  int32_t tmpLocalSize;
};
struct LayerNormTiling {
  uint32_t bLength, sLength, hLength, originalHLength;
};
struct RmsNormTiling {
  uint32_t bLength, sLength, hLength, originalHLength;
  float reciprocalOfHLength;
  uint32_t mainBshLength, mainBsLength, mainBsLengthAlign, loopRound, inputTailPos;
  uint32_t tailBshLength, tailBsLength;
};
}  // namespace tiling

}  // namespace AscendC

using AscendC::tiling::LayerNormTiling, AscendC::tiling::LogSoftMaxTiling,
    AscendC::tiling::RmsNormTiling, AscendC::tiling::SoftMaxTiling, AscendC::tiling::TopkTiling;

namespace sim::ascend {

struct Matrix {
  size_t rows, columns, pitch;  // In elements.
};
enum class Fold { Sum, Mean, Max, Min, Prod, Any, All };

// A row's statistic fills `copies` elements. Null tensors are those that this form lacks.
struct Softmax {
  const char* call;
  Type type, statistic_type;
  const View *dst, *src, *sum, *max;
  size_t copies;
  const View *old_sum, *old_max, *rescale;
  bool divides, takes_log10;
};

struct Normalisation {  // Without a beta it is RmsNorm, which takes no mean away.
  const View &dst, &src, &gamma;
  const View *beta, *mean, *variance;
};

struct Ranking {
  const View &values, &indices, &src;
  const View *src_indices, *finished;  // Null if the call is told to ignore them.
  bool is_small, is_largest;  // The small mode packs its results, and has indices for each row.
};

void fold_axis(const char* call, Fold fold, bool last_axis, Type type, const View& dst,
               const View& src, Matrix shape, Work work, Site at);
void add_up(Type type, bool last_axis, const View& dst, const View* last_row, const View& src,
            Matrix shape, Work work, Site at);
void broadcast(Type type, const View& dst, const View& src, int rank, int axis, const uint32_t* to,
               const uint32_t* from, Work work, Site at);
void select_by_bytes(Type type, const View& dst, Second unset, Second set, const View& mask,
                     const AscendC::SelectWithBytesMaskShapeInfo& shape, Work work, Site at);
Matrix softmax_shape(AscendC::SoftMaxShapeInfo given, const AscendC::ShapeInfo& source,
                     const SoftMaxTiling& tiling);
void softmax(const Softmax& operands, Matrix shape, Work work, Site at);
bool replace_rows(Type type, const View& dst, Type max_type, const View& max, uint32_t from,
                  const void* to, Matrix shape, Site at);
void softmax_gradient(Type type, const View& dst, const View& gradient, const View& src,
                      bool sums_only, Matrix shape, Work work, Site at);
void normalise(Type type, const Normalisation& operands, float epsilon, Matrix shape, Work work,
               Site at);
void top_k(Type type, const Ranking& operands, int64_t k, Matrix shape, Work work, Site at);

}  // namespace sim::ascend

namespace AscendC {

// Defines a call with a work tensor between `first` and `last`, and without. The body sees `work`.
#define SIM_WITH_WORK(types, name, first, last, ...)                                        \
  template <SIM_UNWRAP types>                                                               \
  SIM_API void name(SIM_UNWRAP first, SIM_TENSOR(uint8_t) given, SIM_UNWRAP last, SIM_AT) { \
    using namespace sim::ascend;                                                            \
    Work work{&given.view};                                                                 \
    __VA_ARGS__;                                                                            \
  }                                                                                         \
  template <SIM_UNWRAP types>                                                               \
  SIM_API void name(SIM_UNWRAP first, SIM_UNWRAP last, SIM_AT) {                            \
    using namespace sim::ascend;                                                            \
    Work work;                                                                              \
    __VA_ARGS__;                                                                            \
  }
#define SIM_OPERANDS (SIM_TENSOR(T) dst, SIM_TENSOR(T) src)

#define SIM_REDUCE(kind)                                                                           \
  SIM_WITH_WORK(                                                                                   \
      (class T, class Axes, bool = false), Reduce##kind, SIM_OPERANDS,                             \
      (const uint32_t shape[], bool isPadded),                                                     \
      static_assert(Std::is_one_of_v<Axes, Pattern::Reduce::AR, Pattern::Reduce::RA>);             \
      fold_axis(                                                                                   \
          "Reduce" #kind " by a pattern", Fold::kind, std::is_same_v<Axes, Pattern::Reduce::AR>,   \
          sim::type_of<T>, dst.view, src.view,                                                     \
          {shape[0], shape[1], isPadded ? AlignUp(shape[1], ONE_BLK_SIZE / sizeof(T)) : shape[1]}, \
          work, at))
SIM_REDUCE(Sum)
SIM_REDUCE(Mean)
SIM_REDUCE(Max)
SIM_REDUCE(Min)
SIM_REDUCE(Prod)
SIM_REDUCE(Any)
SIM_REDUCE(All)
#undef SIM_REDUCE

SIM_WITH_WORK((class T, auto...), Sum, SIM_OPERANDS, (const SumParams& shape),
              fold_axis("Sum", Fold::Sum, true, sim::type_of<T>, dst.view, src.view,
                        {shape.outter, shape.n, shape.inner}, work, at))
SIM_WITH_WORK((class T, class = T, auto...), Mean, SIM_OPERANDS, (const MeanParams& shape),
              fold_axis("Mean", Fold::Mean, true, sim::type_of<T>, dst.view, src.view,
                        {shape.outter, shape.n, shape.inner}, work, at))
SIM_WITH_WORK((class T, const CumSumConfig& Config = defaultCumSumConfig), CumSum,
              (SIM_TENSOR(T) dst, SIM_TENSOR(T) lastRow, SIM_TENSOR(T) src),
              (const CumSumInfo& shape),
              add_up(sim::type_of<T>, Config.isLastAxis, dst.view,
                     Config.outputLastRow ? &lastRow.view : nullptr, src.view,
                     {shape.outter, shape.inner, shape.inner}, work, at))
SIM_WITH_WORK((class T, bool = false), RmsNorm,
              (SIM_TENSOR(T) dst, SIM_TENSOR(T) src, SIM_TENSOR(T) gamma),
              (T epsilon, const RmsNormTiling& tiling),
              normalise(sim::type_of<T>, {dst.view, src.view, gamma.view}, epsilon,
                        {tiling.bLength * tiling.sLength, tiling.originalHLength, tiling.hLength},
                        work, at))

SIM_WITH_WORK((class T, bool = false), LayerNorm,
              (SIM_TENSOR(T) dst, SIM_TENSOR(T) mean, SIM_TENSOR(T) variance, SIM_TENSOR(T) src,
               SIM_TENSOR(T) gamma, SIM_TENSOR(T) beta),
              (T epsilon, const LayerNormTiling& tiling),
              normalise(sim::type_of<T>,
                        {dst.view, src.view, gamma.view, &beta.view, &mean.view, &variance.view},
                        epsilon,
                        {tiling.bLength * tiling.sLength, tiling.originalHLength, tiling.hLength},
                        work, at))
SIM_WITH_WORK((class T, bool HasIndices = false, bool HasFinished = false, bool = false,
               TopKMode Mode = TopKMode::TOPK_NORMAL),
              TopK,
              (SIM_TENSOR(T) values, SIM_TENSOR(int32_t) indices, SIM_TENSOR(T) src,
               SIM_TENSOR(int32_t) srcIndices, SIM_TENSOR(bool) finished),
              (int32_t k, const TopkTiling&, const TopKInfo& shape, bool isLargest = true),
              top_k(sim::type_of<T>,
                    {values.view, indices.view, src.view, HasIndices ? &srcIndices.view : nullptr,
                     HasFinished ? &finished.view : nullptr, Mode == TopKMode::TOPK_NSMALL,
                     isLargest},
                    k, {uint32_t(shape.outter), uint32_t(shape.n), uint32_t(shape.inner)}, work,
                    at))

#define SIM_BROADCAST(name)                                                                 \
  template <class T, int32_t Rank, int32_t Axis, bool = false>                              \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, const uint32_t* to,               \
                    const uint32_t* from, SIM_TENSOR(uint8_t) work, SIM_AT) {               \
    broadcast(sim::type_of<T>, dst.view, src.view, Rank, Axis, to, from, {&work.view}, at); \
  }                                                                                         \
  template <class T, int32_t Rank, int32_t Axis, bool = false>                              \
  SIM_API void name(SIM_TENSOR(T) dst, SIM_TENSOR(T) src, const uint32_t* to,               \
                    const uint32_t* from, SIM_AT) {                                         \
    broadcast(sim::type_of<T>, dst.view, src.view, Rank, Axis, to, from, {}, at);           \
  }
SIM_BROADCAST(Broadcast)
SIM_BROADCAST(BroadCast)
#undef SIM_BROADCAST

// Where the mask's byte is 0, it takes src0.
#define SIM_SELECT(name, Src0, Src1, ...)                                                          \
  template <class T, class U, bool = true>                                                         \
  SIM_API void name(SIM_TENSOR(T) dst, Src0 src0, Src1 src1, SIM_TENSOR(U) mask,                   \
                    SIM_TENSOR(uint8_t) work, const SelectWithBytesMaskShapeInfo& shape, SIM_AT) { \
    static_assert(sizeof(U) == 1);                                                                 \
    select_by_bytes(sim::type_of<T>, dst.view, __VA_ARGS__, mask.view, shape, {&work.view}, at);   \
  }
SIM_SELECT(Select, SIM_TENSOR(T), T, {&src0.view}, {nullptr, &src1})
SIM_SELECT(Select, T, SIM_TENSOR(T), {nullptr, &src0}, {&src1.view})
SIM_SELECT(SelectWithBytesMask, SIM_TENSOR(T), T, {&src0.view}, {nullptr, &src1})
SIM_SELECT(SelectWithBytesMask, T, SIM_TENSOR(T), {nullptr, &src0}, {&src1.view})
#undef SIM_SELECT

// ---- Softmax. Its statistics are of T or of float, and the NZ format is not simulated.

#define SIM_CONFIG const SoftmaxConfig& Config = SOFTMAX_DEFAULT_CFG
#define SIM_MODES bool = false, bool = false, bool IsNz = false, SIM_CONFIG, class S
#define SIM_SHAPE (const SoftMaxTiling& tiling, const SoftMaxShapeInfo& shape = {})
#define SIM_STATISTICS SIM_TENSOR(T) dst, SIM_TENSOR(S) sum, SIM_TENSOR(S) max, SIM_TENSOR(T) src
#define SIM_SOFTMAX(name, ...)                                                               \
  static_assert(!IsNz, "softmax in the NZ format is not simulated");                         \
  size_t copies = Config.mode == SoftmaxMode::SOFTMAX_NORMAL ? ONE_BLK_SIZE / sizeof(S) : 1; \
  softmax({name, sim::type_of<T>, sim::type_of<S>, &dst.view, &src.view, __VA_ARGS__},       \
          softmax_shape(shape, src.form, tiling), work, at)

SIM_WITH_WORK((class T, bool = false, bool = false, SIM_CONFIG), SoftMax, SIM_OPERANDS, SIM_SHAPE,
              softmax({.call = "SoftMax",
                       .type = sim::type_of<T>,
                       .dst = &dst.view,
                       .src = &src.view,
                       .divides = true},
                      softmax_shape(shape, src.form, tiling), work, at))
SIM_WITH_WORK((class T, SIM_MODES), SoftMax, (SIM_STATISTICS), SIM_SHAPE,
              SIM_SOFTMAX("SoftMax", &sum.view, &max.view, copies, nullptr, nullptr, nullptr, true))
SIM_WITH_WORK((class T, SIM_MODES), SimpleSoftMax, (SIM_STATISTICS), SIM_SHAPE,
              SIM_SOFTMAX("SimpleSoftMax", nullptr, nullptr, copies, &sum.view, &max.view, nullptr,
                          true))
SIM_WITH_WORK((class T, bool Updates = false, SIM_MODES), SoftmaxFlashV2,
              (SIM_STATISTICS, SIM_TENSOR(T) rescale, SIM_TENSOR(S) oldSum, SIM_TENSOR(S) oldMax),
              SIM_SHAPE,
              SIM_SOFTMAX("SoftmaxFlashV2", &sum.view, &max.view, copies,
                          Updates ? &oldSum.view : nullptr, Updates ? &oldMax.view : nullptr,
                          Updates ? &rescale.view : nullptr, false))

template <class T, bool = false, bool IsNz = false, SIM_CONFIG, class S>
SIM_API void LogSoftMax(SIM_STATISTICS, SIM_TENSOR(uint8_t) given, const LogSoftMaxTiling& tiling,
                        const SoftMaxShapeInfo& shape = {}, SIM_AT) {
  using namespace sim::ascend;
  Work work{&given.view};
  SIM_SOFTMAX("LogSoftMax", &sum.view, &max.view, copies, nullptr, nullptr, nullptr, true, true);
}

#define SIM_GRADIENT(name, last, sums_only)                                                     \
  SIM_WITH_WORK((class T, bool = false), name,                                                  \
                (SIM_TENSOR(T) dst, SIM_TENSOR(T) gradient, SIM_TENSOR(T) src), last,           \
                softmax_gradient(sim::type_of<T>, dst.view, gradient.view, src.view, sums_only, \
                                 softmax_shape(shape, src.form, tiling), work, at))
SIM_GRADIENT(SoftmaxGrad,
             (const SoftMaxTiling& tiling, bool isFront = false,
              const SoftMaxShapeInfo& shape = {}),
             isFront)
SIM_GRADIENT(SoftmaxGradFront, SIM_SHAPE, true)
#undef SIM_GRADIENT

// Fills each row whose maximum has the bits `from`, and says whether there was one.
template <class T, class S>
SIM_API bool AdjustSoftMaxRes(SIM_TENSOR(T) dst, SIM_TENSOR(S) max, uint32_t from, T to,
                              const SoftMaxShapeInfo& shape, SIM_AT) {
  return replace_rows(sim::type_of<T>, dst.view, sim::type_of<S>, max.view, from, &to,
                      {shape.srcM, shape.srcK, shape.srcK}, at);
}

#undef SIM_SOFTMAX
#undef SIM_STATISTICS
#undef SIM_SHAPE
#undef SIM_MODES
#undef SIM_CONFIG
#undef SIM_OPERANDS
#undef SIM_WITH_WORK

}  // namespace AscendC
