// The library's constants that kernels use, and its helpers for rounding sizes.
#pragma once

#include "ascend/kernel.h"

namespace AscendC {

inline constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_C0_SIZE = 32;
inline constexpr int32_t DEFAULT_BLOCK_SIZE = 256, ONE_REPEAT_BYTE_SIZE = 256;
inline constexpr int32_t MAX_REPEAT_TIMES = 255, BYTE_PER_FRACTAL = 512, ONE_BYTE_BIT_SIZE = 8;
inline constexpr int32_t B16_DATA_NUM_PER_REPEAT = 128, B32_DATA_NUM_PER_REPEAT = 64;
inline constexpr int32_t FULL_MASK_LEN = 128, HALF_MASK_LEN = 64, HALF_FACTOR = 2;
inline constexpr int32_t DEFAULT_REDUCE_DST_REP_STRIDE = 1, NCHW_CONV_ADDR_LIST_SIZE = 16;
inline constexpr int32_t K_MAX_DIM = 8, TOTAL_VEC_LOCAL_SIZE = 184 * 1024;
inline constexpr uint8_t DEFAULT_REPEAT_STRIDE = 8, HALF_DEFAULT_REPEAT_STRIDE = 4;
inline constexpr uint8_t ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
inline constexpr uint8_t B8_BYTE_SIZE = 1, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4, B64_BYTE_SIZE = 8;
inline constexpr uint8_t B16_DATA_NUM_PER_BLOCK = 16, B32_DATA_NUM_PER_BLOCK = 8;
inline constexpr uint8_t DEFAULT_DATA_COPY_NBURST = 1, DEFAULT_DATA_COPY_STRIDE = 0;
inline constexpr uint8_t MRG_SORT_ELEMENT_LEN = 4, VDEQ_TENSOR_SIZE = 16;
inline constexpr uint32_t ONE_BLK_HALF_NUM = 16, ONE_BLK_FLOAT_NUM = 8, BRCB_BROADCAST_NUMBER = 8;
inline constexpr uint32_t ONE_REPEAT_HALF_SIZE = 128, ONE_REPEAT_FLOAT_SIZE = 64;
inline constexpr uint32_t HALF_REPEAT_SIZE = 128, FLOAT_REPEAT_SIZE = 64;
inline constexpr uint32_t MAX_REPEAT_HALF_SIZE = 128 * 255, MAX_REPEAT_FLOAT_SIZE = 64 * 255;
inline constexpr uint32_t TOTAL_UB_SIZE = 192 * 1024, TMP_UB_SIZE = 8 * 1024;
inline constexpr uint32_t TMP_UB_OFFSET = TOTAL_UB_SIZE - TMP_UB_SIZE;
inline constexpr uint32_t TOTAL_L1_SIZE = 512 * 1024 - 128, TOTAL_L0C_SIZE = 128 * 1024;
inline constexpr uint32_t TOTAL_L0A_SIZE = 64 * 1024, TOTAL_L0B_SIZE = 64 * 1024;
inline constexpr uint32_t F32_INF = 0x7F800000, F32_NEG_INF = 0xFF800000, F32_NAN = 0x7FC00000;
inline constexpr uint64_t FULL_MASK = ~uint64_t(0), MASK_PLACEHOLDER = 0;
inline constexpr uint64_t MASK_PLACEHOLDER_LIST[2] = {};
inline constexpr size_t RESERVED_WORKSPACE = 16 << 20;

SIM_API constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
SIM_API constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return DivCeil(a, b) * b; }
SIM_API constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return DivCeil(a, b); }
SIM_API constexpr uint32_t ConstCeil(uint32_t a, uint32_t b) { return DivCeil(a, b); }
SIM_API constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }

}  // namespace AscendC
