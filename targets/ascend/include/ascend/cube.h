// The Cube's calls: loads into L1 and L0, the product, and the way out of L0C.
#pragma once

#include "ascend/copies.h"
#include "ascend/cube_params.h"
#include "ascend/kernel.h"

namespace sim::ascend {

// What the calls that begin with Set leave for later ones.
struct CubeRegisters {
  uint16_t height = 0, width = 0;
  uint8_t pads[4] = {};
  uint32_t pad_value = 0, boundary = 0;
  AscendC::LoadDataRepeatParam repeat;
  bool uses_hf32 = false, hf32_rounds_away = false;
  uint64_t scale = 0;
  View scales;
  uint16_t matrices = 1, src_matrix_stride = 0, dst_matrix_stride = 0;
};
CubeRegisters& cube_registers();

void load_as_fractals(Type type, const View& dst, const View& src, const AscendC::Nd2NzParams& rows,
                      Site at);
void load_fractals(Type type, const View& dst, const View& src,
                   const AscendC::LoadData2DParams& fractals, Site at);
void load_transposed(Type type, const View& dst, const View& src,
                     const AscendC::LoadData2dTransposeParams& squares, Site at);
void load_sparse(const View& dst, const View& src, const View& indices,
                 const AscendC::LoadData2DParams& fractals, Site at);
// The image's size, its padding and their value are in the registers.
void load_windows(Type type, const View& dst, const View& src,
                  const AscendC::LoadData3DShape& shape, Site at);
void fill_blocks(Type type, const View& dst, int64_t repeats, int64_t blocks, int64_t gap,
                 const void* value, Site at);
void multiply(const char* call, Type to, Type from, const View& dst, const View& a, const View& b,
              const View* bias, const AscendC::MmadParams& sizes, Site at);
// `scales` has a parameter for each column, in L1 or in the Fixpipe buffer.
void store_results(const char* call, Type to, Type from, const View& dst, const View& src,
                   const View* scales, bool as_rows, const AscendC::FixpipeParamsV220& sizes,
                   Site at);
void copy_results(Type to, Type from, const View& dst, const View& src,
                  const AscendC::DataCopyCO12DstParams& sizes, Site at);
void clear_unit_flags();
// A DataCopy of whole blocks to or from one of the Cube's memories.
void copy_on_cube(Type to, Type from, const View& dst, const View& src, size_t count, size_t blocks,
                  size_t dst_gap, size_t src_gap, Site at);

}  // namespace sim::ascend

namespace AscendC {

template <class T>
SIM_API void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                      const Nd2NzParams& rows, SIM_AT) {
  sim::ascend::load_as_fractals(sim::type_of<T>, dst.view, src.view, rows, at);
}

// The library sends these from the Unified Buffer to L1 with the Matmul class's messages.
template <class T>
SIM_API void DataCopy(const LocalTensor<T>&, const LocalTensor<T>&, const Nd2NzParams&, SIM_AT) {
  sim::fail(sim::Fault::Unsupported, at, nullptr,
            "a copy from the Unified Buffer to L1 is not simulated; go through global memory");
}

template <class T, class Rows>
SIM_API void DataCopyPad(const LocalTensor<T>& dst, const LocalTensor<T>& src, const Rows&,
                         const Nd2NzParams& rows, SIM_AT) {
  DataCopy(dst, src, rows, at);
}

SIM_API void DataCopy(const LocalTensor<float>& bias, const LocalTensor<half>& src,
                      const DataCopyParams& rows, SIM_AT) {
  sim::ascend::copy_on_cube(sim::Type::F32, sim::Type::F16, bias.view, src.view, rows.blockCount,
                            rows.blockLen, rows.dstGap, rows.srcGap, at);
}

template <class T>
SIM_API void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                      const LoadData2DParams& fractals, SIM_AT) {
  sim::ascend::load_fractals(sim::type_of<T>, dst.view, src.view, fractals, at);
}

template <class T>
SIM_API void LoadData(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                      const LoadData2DParams& fractals, SIM_AT) {
  sim::ascend::load_fractals(sim::type_of<T>, dst.view, src.view, fractals, at);
}

template <class T, class Params>
SIM_API std::enable_if_t<std::is_same_v<Params, LoadData2DParamsV2>> LoadData(const LocalTensor<T>&,
                                                                              const LocalTensor<T>&,
                                                                              const Params&,
                                                                              SIM_AT) {
  sim::cost_of("LoadData with LoadData2DParamsV2", sim::type_of<T>, at);  // It is reported.
}

template <class T>
SIM_API void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                   const LoadData2dTransposeParams& squares, SIM_AT) {
  sim::ascend::load_transposed(sim::type_of<T>, dst.view, src.view, squares, at);
}

SIM_API void LoadDataWithSparse(const LocalTensor<int8_t>& dst, const LocalTensor<int8_t>& src,
                                const LocalTensor<uint8_t>& indices,
                                const LoadData2DParams& fractals, SIM_AT) {
  sim::ascend::load_sparse(dst.view, src.view, indices.view, fractals, at);
}

SIM_API void SetFmatrix(uint16_t height, uint16_t width, const uint8_t pads[PAD_SIZE],
                        const FmatrixMode&) {
  auto& registers = sim::ascend::cube_registers();
  registers.height = height, registers.width = width;
  for (int side = 0; side < PAD_SIZE; ++side) registers.pads[side] = pads[side];
}

template <class T>
SIM_API void SetLoadDataPaddingValue(T value) {
  static_assert(sizeof(T) <= 4);
  *reinterpret_cast<T*>(&(sim::ascend::cube_registers().pad_value = 0)) = value;
}

SIM_API void SetLoadDataBoundary(uint32_t bytes) { sim::ascend::cube_registers().boundary = bytes; }
SIM_API void SetLoadDataRepeat(const LoadDataRepeatParam& repeat) {
  sim::ascend::cube_registers().repeat = repeat;
}

template <class T, const IsResetLoad3dConfig& Sets = IS_RESER_LOAD3D_DEFAULT_CONFIG>
SIM_API void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                      const LoadData3DParamsV2<T>& windows, SIM_AT) {
  if (Sets.isSetFMatrix)
    SetFmatrix(windows.l1H, windows.l1W, windows.padList, FmatrixMode::FMATRIX_LEFT);
  if (Sets.isSetPadding) SetLoadDataPaddingValue(windows.padValue);
  sim::ascend::load_windows(sim::type_of<T>, dst.view, src.view, windows, at);
}

template <class T>
SIM_API void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                      const LoadData3DParamsV2Pro& packed, SIM_AT) {
  auto extents = reinterpret_cast<const uint16_t*>(&packed.extConfig);
  auto filter = reinterpret_cast<const uint8_t*>(&packed.filterConfig);
  sim::ascend::load_windows(sim::type_of<T>, dst.view, src.view,
                            {{},
                             0,
                             0,
                             packed.channelSize,
                             extents[0],
                             extents[1],
                             extents[2],
                             extents[3],
                             filter[0],
                             filter[1],
                             filter[2],
                             filter[3],
                             filter[4],
                             filter[5],
                             packed.enTranspose,
                             packed.enSmallK,
                             packed.filterSizeW,
                             packed.filterSizeH,
                             packed.fMatrixCtrl},
                            at);
}

#define SIM_FILL(name)                                                                        \
  template <class T>                                                                          \
  SIM_API void name(const LocalTensor<T>& dst, const InitConstValueParams<T>& fill, SIM_AT) { \
    sim::ascend::fill_blocks(sim::type_of<T>, dst.view, fill.repeatTimes, fill.blockNum,      \
                             fill.dstGap, &fill.initValue, at);                               \
  }
SIM_FILL(Fill)
SIM_FILL(InitConstValue)
#undef SIM_FILL

template <class T, class U>
SIM_API void Mmad(const LocalTensor<T>& dst, const LocalTensor<U>& a, const LocalTensor<U>& b,
                  const MmadParams& sizes, SIM_AT) {
  sim::ascend::multiply("Mmad", sim::type_of<T>, sim::type_of<U>, dst.view, a.view, b.view, nullptr,
                        sizes, at);
}

template <class T, class U>
SIM_API void Mmad(const LocalTensor<T>& dst, const LocalTensor<U>& a, const LocalTensor<U>& b,
                  const LocalTensor<T>& bias, const MmadParams& sizes, SIM_AT) {
  sim::ascend::multiply("Mmad", sim::type_of<T>, sim::type_of<U>, dst.view, a.view, b.view,
                        &bias.view, sizes, at);
}

SIM_API void MmadWithSparse(const LocalTensor<int32_t>& dst, const LocalTensor<int8_t>& a,
                            const LocalTensor<int8_t>& b, const MmadParams& sizes, SIM_AT) {
  sim::ascend::multiply("MmadWithSparse", sim::Type::I32, sim::Type::I8, dst.view, a.view, b.view,
                        nullptr, sizes, at);
}

SIM_API void SetHF32Mode(bool on) { sim::ascend::cube_registers().uses_hf32 = on; }
SIM_API void SetHF32Mode(HF32Mode mode) { SetHF32Mode(mode == HF32Mode::ENABLE); }
SIM_API void SetHF32TransMode(bool away) { sim::ascend::cube_registers().hf32_rounds_away = away; }
SIM_API void SetHF32TransMode(HF32TransMode mode) {
  SetHF32TransMode(mode == HF32TransMode::NEAREST_ZERO);
}
// The order in which a product's fractals are finished changes no result.
SIM_API void SetMMColumnMajor() {}
SIM_API void SetMMRowMajor() {}
SIM_API void SetMMLayoutTransform(bool) {}

#define SIM_FIXPIPE(Dst)                                                                        \
  template <class T, class U, const FixpipeConfig& Config = CFG_ROW_MAJOR>                      \
  SIM_API void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& src,                            \
                       const FixpipeParamsV220& sizes, SIM_AT) {                                \
    sim::ascend::store_results("Fixpipe", sim::type_of<T>, sim::type_of<U>, dst.view, src.view, \
                               nullptr, Config.format == CO2Layout::ROW_MAJOR, sizes, at);      \
  }                                                                                             \
  template <class T, class U, const FixpipeConfig& Config = CFG_ROW_MAJOR>                      \
  SIM_API void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& src,                            \
                       const LocalTensor<uint64_t>& scales, const FixpipeParamsV220& sizes,     \
                       SIM_AT) {                                                                \
    sim::ascend::store_results("Fixpipe", sim::type_of<T>, sim::type_of<U>, dst.view, src.view, \
                               &scales.view, Config.format == CO2Layout::ROW_MAJOR, sizes, at); \
  }                                                                                             \
  template <class T, class U>                                                                   \
  SIM_API void DataCopy(const Dst<T>& dst, const LocalTensor<U>& src,                           \
                        const DataCopyCO12DstParams& sizes, SIM_AT) {                           \
    sim::ascend::copy_results(sim::type_of<T>, sim::type_of<U>, dst.view, src.view, sizes, at); \
  }
SIM_FIXPIPE(GlobalTensor)
SIM_FIXPIPE(LocalTensor)
#undef SIM_FIXPIPE

SIM_API void SetFixpipePreQuantFlag(uint64_t scale) { sim::ascend::cube_registers().scale = scale; }

SIM_API void SetFixpipeNz2ndFlag(uint16_t matrices, uint16_t srcStride, uint16_t dstStride) {
  auto& registers = sim::ascend::cube_registers();
  registers.matrices = matrices;
  registers.src_matrix_stride = srcStride, registers.dst_matrix_stride = dstStride;
}

template <class T, bool = false>
SIM_API void SetFixPipeConfig(const LocalTensor<T>& scales, bool clearsUnitFlags = false) {
  sim::ascend::cube_registers().scales = scales.view;
  if (clearsUnitFlags) sim::ascend::clear_unit_flags();
}

template <class T>
SIM_API void SetFixPipeConfig(const LocalTensor<T>&, const LocalTensor<T>& scales,
                              bool clearsUnitFlags = false) {
  SetFixPipeConfig(scales, clearsUnitFlags);
}

}  // namespace AscendC
