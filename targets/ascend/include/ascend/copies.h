// Copies. Every stride here is a gap, from the end of one row to the start of the next.
#pragma once

#include "ascend/tensors.h"

namespace AscendC {

struct DataCopyParams {
  uint16_t blockCount = 1, blockLen = 0;
  union {
    uint16_t srcStride = 0;
    uint16_t srcGap;
  };
  union {
    uint16_t dstStride = 0;
    uint16_t dstGap;
  };
  DataCopyParams() = default;
  SIM_API DataCopyParams(uint16_t count, uint16_t length, uint16_t srcGap, uint16_t dstGap)
      : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap) {}
};

struct DataCopyExtParams {
  uint16_t blockCount = 1;
  uint32_t blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;
  DataCopyExtParams() = default;
  SIM_API DataCopyExtParams(uint16_t count, uint32_t length, uint32_t srcGap, uint32_t dstGap,
                            uint32_t rsv)
      : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap), rsv(rsv) {}
};

template <class T>
struct DataCopyPadExtParams {
  bool isPad = false;
  uint8_t leftPadding = 0, rightPadding = 0;
  T paddingValue = T();
  DataCopyPadExtParams() = default;
  SIM_API DataCopyPadExtParams(bool isPad, uint8_t left, uint8_t right, T value)
      : isPad(isPad), leftPadding(left), rightPadding(right), paddingValue(value) {}
};
using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;  // Its value is the element's bits.

struct SliceInfo {  // Of one axis. The first is the innermost, where a burst counts blocks.
  uint32_t startIndex = 0, endIndex = 31, stride = 0, burstLen = 32, shapeValue = 0;
  SliceInfo() = default;
  SIM_API SliceInfo(uint32_t first, uint32_t last, uint32_t gap, uint32_t burst,
                    uint32_t extent = 0)
      : startIndex(first), endIndex(last), stride(gap), burstLen(burst), shapeValue(extent) {}
};

struct Nz2NdParamsFull {  // These strides are pitches.
  uint16_t ndNum = 1, nValue = 0, dValue = 0, srcNdMatrixStride = 1, srcNStride = 0;
  uint16_t dstDStride = 0, dstNdMatrixStride = 1;
  Nz2NdParamsFull() = default;
  SIM_API Nz2NdParamsFull(uint16_t matrices, uint16_t rows, uint16_t columns, uint16_t srcMatrix,
                          uint16_t srcStrip, uint16_t dstRow, uint16_t dstMatrix)
      : ndNum(matrices),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(srcMatrix),
        srcNStride(srcStrip),
        dstDStride(dstRow),
        dstNdMatrixStride(dstMatrix) {}
};

enum class BlockMode : uint8_t { BLOCK_MODE_NORMAL, BLOCK_MODE_MATRIX, BLOCK_MODE_VECTOR };
struct DataCopyEnhancedParams {  // It has no effect on this chip.
  BlockMode blockMode = BlockMode::BLOCK_MODE_NORMAL;
};

enum class AtomicDtype {
  ATOMIC_NONE,
  ATOMIC_F32,
  ATOMIC_F16,
  ATOMIC_S16,
  ATOMIC_S32,
  ATOMIC_S8,
  ATOMIC_BF16
};
enum class AtomicOp { ATOMIC_SUM };

}  // namespace AscendC

namespace sim::ascend {

enum class Route { Load, Store, Move };
enum class Atomic { None, Add, Max, Min };
struct Rows {
  uint32_t count, length, src_gap, dst_gap;
};
struct Padding {
  bool has_value;
  uint8_t left, right;
  const void* value;
};

void copy_elements(Route route, Type type, const View& dst, const View& src, uint32_t count,
                   Site at);
void copy_blocks(Route route, Type type, const View& dst, const View& src,
                 const AscendC::DataCopyParams& rows, Site at);
void load_padded(Type type, const View& dst, const View& src, Rows rows, Padding padding, Site at);
void store_exactly(Type type, const View& dst, const View& src, Rows rows, Site at);
struct Slices {
  const View& view;
  const AscendC::SliceInfo* axes;
  const AscendC::ShapeInfo* shape;  // For an axis that gives no extent.
};
void copy_slices(Route route, Type type, Slices dst, Slices src, uint32_t rank, Site at);
void store_fractals(Type type, const View& dst, const View& src,
                    const AscendC::Nz2NdParamsFull& sizes, Site at);
void fill_global(Type type, const View& dst, uint64_t count, const void* value, Site at);
void set_atomic(Atomic op);
void set_atomic_type(Type type, Site at);
AscendC::AtomicDtype& scalar_atomic_type();
void set_pad_value(const void* value, size_t bytes);

}  // namespace sim::ascend

namespace AscendC {

#define SIM_DATA_COPY(Dst, Src, route)                                                             \
  template <class T>                                                                               \
  SIM_API void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count, SIM_AT) {            \
    sim::ascend::copy_elements(sim::ascend::Route::route, sim::type_of<T>, dst.view, src.view,     \
                               count, at);                                                         \
  }                                                                                                \
  template <class T>                                                                               \
  SIM_API void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& rows,          \
                        SIM_AT) {                                                                  \
    sim::ascend::copy_blocks(sim::ascend::Route::route, sim::type_of<T>, dst.view, src.view, rows, \
                             at);                                                                  \
  }                                                                                                \
  template <class T>                                                                               \
  SIM_API void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& rows,          \
                        const DataCopyEnhancedParams&, SIM_AT) {                                   \
    DataCopy(dst, src, rows, at);                                                                  \
  }
SIM_DATA_COPY(LocalTensor, GlobalTensor, Load)
SIM_DATA_COPY(GlobalTensor, LocalTensor, Store)
SIM_DATA_COPY(LocalTensor, LocalTensor, Move)
#undef SIM_DATA_COPY

#define SIM_SLICES(Dst, Src, route)                                                         \
  template <class T>                                                                        \
  SIM_API void DataCopy(const Dst<T>& dst, const Src<T>& src, const SliceInfo dstAxes[],    \
                        const SliceInfo srcAxes[], uint32_t rank = 1, SIM_AT) {             \
    copy_slices(sim::ascend::Route::route, sim::type_of<T>, {dst.view, dstAxes, &dst.form}, \
                {src.view, srcAxes, &src.form}, rank, at);                                  \
  }
SIM_SLICES(LocalTensor, GlobalTensor, Load)
SIM_SLICES(GlobalTensor, LocalTensor, Store)
#undef SIM_SLICES

template <class T>
SIM_API void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                      const Nz2NdParamsFull& sizes, SIM_AT) {
  store_fractals(sim::type_of<T>, dst.view, src.view, sizes, at);
}

template <class T>
SIM_API void InitOutput(const GlobalTensor<T>& dst, uint32_t count, PrimT<T> value = 0, SIM_AT) {
  fill_global(sim::type_of<T>, dst.view, count, &value, at);
}

#define SIM_DATA_COPY_PAD(Params, PadParams)                                                     \
  template <class T>                                                                             \
  SIM_API void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,                \
                           const Params& rows, const PadParams& pad, SIM_AT) {                   \
    sim::ascend::load_padded(sim::type_of<T>, dst.view, src.view,                                \
                             {rows.blockCount, rows.blockLen, rows.srcStride, rows.dstStride},   \
                             {pad.isPad, pad.leftPadding, pad.rightPadding, &pad.paddingValue},  \
                             at);                                                                \
  }                                                                                              \
  template <class T>                                                                             \
  SIM_API void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,                \
                           const Params& rows, SIM_AT) {                                         \
    sim::ascend::store_exactly(sim::type_of<T>, dst.view, src.view,                              \
                               {rows.blockCount, rows.blockLen, rows.srcStride, rows.dstStride}, \
                               at);                                                              \
  }
SIM_DATA_COPY_PAD(DataCopyExtParams, DataCopyPadExtParams<PrimT<T>>)
SIM_DATA_COPY_PAD(DataCopyParams, DataCopyPadParams)
#undef SIM_DATA_COPY_PAD

// What DataCopyPad pads with when isPad is false.
template <class T, TPosition = TPosition::MAX>
SIM_API void SetPadValue(T value) {
  sim::ascend::set_pad_value(&value, sizeof(T));
}

template <class T>
SIM_API void SetAtomicType(SIM_AT) {
  sim::ascend::set_atomic_type(sim::type_of<T>, at);
}

#define SIM_ATOMIC(op)                                         \
  template <class T>                                           \
  SIM_API void SetAtomic##op(SIM_AT) {                         \
    SetAtomicType<T>(at), set_atomic(sim::ascend::Atomic::op); \
  }
SIM_ATOMIC(Add)
SIM_ATOMIC(Max)
SIM_ATOMIC(Min)
#undef SIM_ATOMIC
SIM_API void SetAtomicNone() { set_atomic(sim::ascend::Atomic::None); }
SIM_API void DisableDmaAtomic() { SetAtomicNone(); }

// This register steers an instruction that no call of the library makes.
template <AtomicDtype Type, AtomicOp>
SIM_API void SetStoreAtomicConfig() {
  sim::ascend::scalar_atomic_type() = Type;
}
SIM_API void GetStoreAtomicConfig(uint16_t& type, uint16_t& op) {
  type = uint16_t(sim::ascend::scalar_atomic_type()), op = 0;
}

}  // namespace AscendC
