// The compiler's lower-case built-ins, on which the library is built. They take pointers, and each
// vector instruction runs under the mask register.
#pragma once

#include "ascend/casts.h"
#include "ascend/copies.h"
#include "ascend/gathers.h"
#include "ascend/reductions.h"

namespace sim::ascend {

template <class T>
SIM_API AscendC::LocalTensor<T> tensor_at(const T* address, Site at) {
  return AscendC::LocalTensor<T>(view_at(address, at));
}

}  // namespace sim::ascend

enum Order_t { VALUE_INDEX, INDEX_VALUE, ONLY_VALUE, ONLY_INDEX };
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };

SIM_API void dcci(const volatile void*, uint64_t, uint64_t = 0) {}
SIM_API uint64_t get_imm(uint64_t address) { return address; }
SIM_API void set_mask_count(SIM_AT) { AscendC::SetMaskCount(at); }
SIM_API void set_mask_norm(SIM_AT) { AscendC::SetMaskNorm(at); }
SIM_API void set_vector_mask(uint64_t high, uint64_t low, SIM_AT) {
  sim::ascend::set_mask_bits(high, low, at);
}

#define SIM_ATOMIC(name, op) \
  SIM_API void set_atomic_##name() { set_atomic(sim::ascend::Atomic::op); }
SIM_ATOMIC(none, None)
SIM_ATOMIC(add, Add)
SIM_ATOMIC(max, Max)
SIM_ATOMIC(min, Min)
#undef SIM_ATOMIC
#define SIM_ATOMIC(name, T) \
  SIM_API void set_atomic_##name(SIM_AT) { AscendC::SetAtomicType<T>(at); }
SIM_ATOMIC(f32, float)
SIM_ATOMIC(f16, half)
SIM_ATOMIC(bf16, bfloat16_t)
SIM_ATOMIC(s32, int32_t)
SIM_ATOMIC(s16, int16_t)
SIM_ATOMIC(s8, int8_t)
#undef SIM_ATOMIC

#define SIM_COPY(name, route)                                                            \
  SIM_API void name(void* dst, const void* src, uint8_t, uint16_t rows, uint16_t blocks, \
                    uint16_t srcGap, uint16_t dstGap, SIM_AT) {                          \
    using namespace sim::ascend;                                                         \
    copy_blocks(Route::route, sim::Type::U8, view_at(dst, at), view_at(src, at),         \
                {rows, blocks, srcGap, dstGap}, at);                                     \
  }
SIM_COPY(copy_gm_to_ubuf, Load)
SIM_COPY(copy_ubuf_to_gm, Store)
SIM_COPY(copy_ubuf_to_ubuf, Move)
#undef SIM_COPY

#define SIM_ROWS                                                                                   \
  void *dst, const void *src, uint8_t, uint16_t rows, uint32_t bytes, uint8_t left, uint8_t right, \
      uint32_t srcGap, uint32_t dstGap, SIM_AT
#define SIM_COPY(bits)                                                    \
  SIM_API void copy_gm_to_ubuf_align_b##bits(SIM_ROWS) {                  \
    using namespace sim::ascend;                                          \
    load_padded(sim::Type::U##bits, view_at(dst, at), view_at(src, at),   \
                {rows, bytes, srcGap, dstGap}, {false, left, right}, at); \
  }                                                                       \
  SIM_API void copy_ubuf_to_gm_align_b##bits(SIM_ROWS) {                  \
    using namespace sim::ascend;                                          \
    store_exactly(sim::Type::U##bits, view_at(dst, at), view_at(src, at), \
                  {rows, bytes, srcGap, dstGap}, at);                     \
  }
SIM_COPY(8)
SIM_COPY(16)
SIM_COPY(32)
#undef SIM_COPY
#undef SIM_ROWS

#define SIM_ON(pointer) sim::ascend::tensor_at(pointer, at)
#define SIM_STRIDES \
  int64_t repeats, uint16_t dstBlk, uint16_t srcBlk, uint8_t dstRep, uint8_t srcRep, SIM_AT
#define SIM_LANES 0, repeats, {dstBlk, srcBlk, dstRep, srcRep}, at

#define SIM_BINARY(name, Call)                                                          \
  template <class T>                                                                    \
  SIM_API void name(T* dst, T* a, T* b, int64_t repeats, uint8_t dstBlk, uint8_t aBlk,  \
                    uint8_t bBlk, uint8_t dstRep, uint8_t aRep, uint8_t bRep, SIM_AT) { \
    AscendC::Call<T, false>(SIM_ON(dst), SIM_ON(a), SIM_ON(b), 0, repeats,              \
                            {dstBlk, aBlk, bBlk, dstRep, aRep, bRep}, at);              \
  }
SIM_BINARY(vadd, Add)
SIM_BINARY(vsub, Sub)
SIM_BINARY(vmul, Mul)
SIM_BINARY(vdiv, Div)
SIM_BINARY(vmax, Max)
SIM_BINARY(vmin, Min)
SIM_BINARY(vand, And)
SIM_BINARY(vor, Or)
SIM_BINARY(vmadd, FusedMulAdd)
#undef SIM_BINARY

#define SIM_WITH_SCALAR(name, Call)                                              \
  template <class T>                                                             \
  SIM_API void name(T* dst, T* src, std::common_type_t<T> scalar, SIM_STRIDES) { \
    AscendC::Call<T, false>(SIM_ON(dst), SIM_ON(src), scalar, SIM_LANES);        \
  }
SIM_WITH_SCALAR(vadds, Adds)
SIM_WITH_SCALAR(vmuls, Muls)
SIM_WITH_SCALAR(vmaxs, Maxs)
SIM_WITH_SCALAR(vmins, Mins)
SIM_WITH_SCALAR(vlrelu, LeakyRelu)
#undef SIM_WITH_SCALAR

#define SIM_UNARY(name, Call)                                     \
  template <class T>                                              \
  SIM_API void name(T* dst, T* src, SIM_STRIDES) {                \
    AscendC::Call<T, false>(SIM_ON(dst), SIM_ON(src), SIM_LANES); \
  }
SIM_UNARY(vexp, Exp)
SIM_UNARY(vln, Ln)
SIM_UNARY(vabs, Abs)
SIM_UNARY(vsqrt, Sqrt)
SIM_UNARY(vrsqrt, Rsqrt)
SIM_UNARY(vrec, Reciprocal)
SIM_UNARY(vrelu, Relu)
SIM_UNARY(vnot, Not)
SIM_UNARY(vcopy, Copy)
#undef SIM_UNARY

// A last letter names the rounding.
#define SIM_CAST(name, From, To, mode)                                                        \
  template <class = void>                                                                     \
  SIM_API void vconv_##name(To* dst, From* src, SIM_STRIDES) {                                \
    AscendC::Cast<To, From, false>(SIM_ON(dst), SIM_ON(src), AscendC::RoundMode::CAST_##mode, \
                                   SIM_LANES);                                                \
  }
#define SIM_ROUNDED(name, From, To)  \
  SIM_CAST(name##r, From, To, RINT)  \
  SIM_CAST(name##a, From, To, ROUND) \
  SIM_CAST(name##f, From, To, FLOOR) \
  SIM_CAST(name##c, From, To, CEIL)  \
  SIM_CAST(name##z, From, To, TRUNC)
SIM_CAST(f162f32, half, float, NONE)
SIM_CAST(bf162f32, bfloat16_t, float, NONE)
SIM_CAST(f322f16, float, half, NONE)
SIM_CAST(s322f32, int32_t, float, NONE)
SIM_CAST(s82f16, int8_t, half, NONE)
SIM_CAST(u82f16, uint8_t, half, NONE)
SIM_CAST(f162s8, half, int8_t, NONE)
SIM_ROUNDED(f322f16, float, half)
SIM_ROUNDED(f322bf16, float, bfloat16_t)
SIM_ROUNDED(f322s32, float, int32_t)
SIM_ROUNDED(f162s8, half, int8_t)
#undef SIM_ROUNDED
#undef SIM_CAST

template <class T>
SIM_API void vector_dup(T* dst, std::common_type_t<T> value, SIM_STRIDES) {
  AscendC::Duplicate<T, false>(SIM_ON(dst), value, 0, repeats, dstBlk, dstRep, at);
}

template <class T>
SIM_API void vbrcb(T* dst, T* src, uint16_t dstBlk, uint16_t dstRep, int64_t repeats, SIM_AT) {
  AscendC::Brcb(SIM_ON(dst), SIM_ON(src), repeats, {dstBlk, dstRep}, at);
}

#define SIM_REDUCED T *dst, T *src, int32_t repeats, int32_t dstRep, int32_t srcBlk, int32_t srcRep
#define SIM_GROUPS(name, Call)                                                                 \
  template <class T>                                                                           \
  SIM_API void name(SIM_REDUCED, SIM_AT) {                                                     \
    AscendC::Call<T, false>(SIM_ON(dst), SIM_ON(src), repeats, 0, dstRep, srcBlk, srcRep, at); \
  }
SIM_GROUPS(vcgadd, BlockReduceSum)
SIM_GROUPS(vcgmax, BlockReduceMax)
SIM_GROUPS(vcgmin, BlockReduceMin)
SIM_GROUPS(vcpadd, PairReduceSum)
#undef SIM_GROUPS

#define SIM_WHOLE(name, Call)                                                             \
  template <class T>                                                                      \
  SIM_API void name(SIM_REDUCED, Order_t order = VALUE_INDEX, SIM_AT) {                   \
    AscendC::Call<T, false>(SIM_ON(dst), SIM_ON(src), 0, repeats, dstRep, srcBlk, srcRep, \
                            AscendC::ReduceOrder(order), at);                             \
  }
SIM_WHOLE(vcmax, WholeReduceMax)
SIM_WHOLE(vcmin, WholeReduceMin)
#undef SIM_WHOLE

template <class T>
SIM_API void vcadd(SIM_REDUCED, bool accumulates = false, SIM_AT) {
  if (accumulates)
    sim::fail(sim::Fault::Unsupported, at, nullptr,
              "vcadd into the accumulator is not simulated; use ReduceSum");
  AscendC::WholeReduceSum<T, false>(SIM_ON(dst), SIM_ON(src), 0, repeats, dstRep, srcBlk, srcRep,
                                    {}, at);
}

#undef SIM_REDUCED
#undef SIM_LANES
#undef SIM_STRIDES
#undef SIM_ON

template <class T, class U>
constexpr std::common_type_t<T, U> min(T a, U b) {
  return b < a ? b : a;
}
template <class T, class U>
constexpr std::common_type_t<T, U> max(T a, U b) {
  return a < b ? b : a;
}
