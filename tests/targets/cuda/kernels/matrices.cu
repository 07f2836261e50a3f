// The tensor cores' calls, and a planted fault for each check that reaches them.
#include <cuda/pipeline>
#include <mma.h>

using namespace nvcuda;

// d = a * b + c, each a whole matrix in the layout that is named.
template <int M, int N, int K, class T, class Total, class LayoutA, class LayoutB, class Stored = T>
__global__ void product(const Stored* a, const Stored* b, const Total* c, Total* d, bool by_columns, bool saturates) {
  wmma::fragment<wmma::matrix_a, M, N, K, T, LayoutA> left;
  wmma::fragment<wmma::matrix_b, M, N, K, T, LayoutB> right;
  wmma::fragment<wmma::accumulator, M, N, K, Total> total;
  const auto layout = by_columns ? wmma::mem_col_major : wmma::mem_row_major;
  wmma::load_matrix_sync(left, a, std::is_same_v<LayoutA, wmma::row_major> ? K : M);
  wmma::load_matrix_sync(right, b, std::is_same_v<LayoutB, wmma::row_major> ? N : K);
  wmma::load_matrix_sync(total, c, by_columns ? M : N, layout);
  if constexpr (std::is_same_v<T, wmma::precision::tf32>)
    for (float& x : left.x) x = wmma::__float_to_tf32(x);  // The other factor is left to be cut short.
  wmma::mma_sync(total, left, right, total, saturates);
  wmma::store_matrix_sync(d, total, by_columns ? M : N, layout);
}

// Each lane's registers go in and come out as they are: 4 of a, 2 of b, and 4 totals.
#define MMA(name, T, instruction)                                                                  \
  __global__ void name(const uint4* a, const uint2* b, T* totals) {                                \
    const uint4 x = a[threadIdx.x];                                                                \
    const uint2 y = b[threadIdx.x];                                                                \
    T* t = totals + 4 * threadIdx.x;                                                               \
    instruction;                                                                                   \
  }
MMA(mma_f16, float, asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
    : "+f"(t[0]), "+f"(t[1]), "+f"(t[2]), "+f"(t[3]) : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y)))
MMA(mma_bf16, float, asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
    : "+f"(t[0]), "+f"(t[1]), "+f"(t[2]), "+f"(t[3]) : "r"(x.x), "r"(x.y), "r"(y.x)))
MMA(mma_tf32, float, asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
    : "+f"(t[0]), "+f"(t[1]), "+f"(t[2]), "+f"(t[3]) : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y)))
MMA(mma_s8_u8, int, asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
    : "+r"(t[0]), "+r"(t[1]), "+r"(t[2]), "+r"(t[3]) : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y)))
MMA(mma_s8, int, asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
    : "+r"(t[0]), "+r"(t[1]) : "r"(x.x), "r"(y.x)))

// Copies 32 rows of 8 halves `pitch` apart, of which the last has only `last` bytes, and loads them both ways.
__global__ void rows(const uint4* x, uint4* y, int pitch, int last) {
  extern __shared__ __half tile[];
  const unsigned row = __cvta_generic_to_shared(tile + threadIdx.x * pitch);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;\n"
               "cp.async.commit_group;\n"
               "cp.async.wait_group %3;" ::"r"(row), "l"(x + threadIdx.x), "r"(threadIdx.x == 31 ? last : 16), "n"(0));
  __syncwarp();
  uint4 r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "r"(row));
  y[threadIdx.x] = r;
  asm volatile("ldmatrix.sync.aligned.x2.trans.m8n8.shared.b16 {%0, %1}, [%2];" : "=r"(r.x), "=r"(r.y) : "r"(row));
  y[32 + threadIdx.x] = r;
}

__global__ void scalars(const float* x, float* y) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(reinterpret_cast<unsigned*>(y)[threadIdx.x]) : "f"(x[threadIdx.x]));
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y[32 + threadIdx.x]) : "f"(x[threadIdx.x]));
}

using Left = wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major>;
using Right = wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major>;
using Totals = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

__global__ void skewed(const __half* x, int pitch) {
  __shared__ __half tile[16 * 72];
  for (int i = threadIdx.x; i < 16 * 72; i += 32) tile[i] = 0;
  __syncwarp();
  Left left;
  wmma::load_matrix_sync(left, tile, pitch);
}

// ---- Each has one fault, on the line marked with its name. x has 512 halves and y 512 floats. Two warps run.

#define KERNEL(name) __global__ void name(const __half* x, float* y, bool fixed)
#define WARP (threadIdx.x / 32)

KERNEL(tile_past_the_end) {
  Left left;
  wmma::load_matrix_sync(left, x + 256 + 16 * !fixed, 16);  // tile_past_the_end
}

KERNEL(tile_off_a_boundary) {
  Left left;
  wmma::load_matrix_sync(left, x + (fixed ? 16 : 8), 16);  // tile_off_a_boundary
}

KERNEL(odd_stride) {
  Left left;
  wmma::load_matrix_sync(left, x, fixed ? 24 : 20);  // odd_stride
}

KERNEL(pointer_for_each_lane) {
  Left left;
  wmma::load_matrix_sync(left, x + (fixed ? 0 : threadIdx.x % 2 * 16), 16);  // pointer_for_each_lane
}

KERNEL(half_a_warp) {
  Left left;
  if (fixed || threadIdx.x % 32 < 16) wmma::load_matrix_sync(left, x, 16);  // half_a_warp
}

KERNEL(two_calls_in_a_warp) {
  Left left;
  if (fixed || threadIdx.x % 2 == 0) wmma::load_matrix_sync(left, x, 16);  // two_calls_in_a_warp
  else wmma::load_matrix_sync(left, x + 16, 16), y[threadIdx.x] = 0;
}

KERNEL(totals_never_filled) {
  Left left;
  Right right;
  Totals totals;
  wmma::fill_fragment(left, 1), wmma::fill_fragment(right, 1);
  if (fixed) wmma::fill_fragment(totals, 0);
  wmma::mma_sync(totals, left, right, totals);  // totals_never_filled
}

KERNEL(totals_never_computed) {
  Totals totals;
  if (fixed) wmma::fill_fragment(totals, 0);
  wmma::store_matrix_sync(y + 256 * WARP, totals, 16, wmma::mem_row_major);  // totals_never_computed
}

KERNEL(tile_partly_stored) {
  __shared__ __half tile[256];
  for (int i = threadIdx.x; i < 256 - !fixed; i += 64) tile[i] = x[i];
  __syncthreads();
  Left left;
  wmma::load_matrix_sync(left, tile, 16);  // tile_partly_stored
}

KERNEL(totals_read_too_soon) {
  __shared__ float tile[512];
  Totals totals;
  wmma::fill_fragment(totals, 1);
  wmma::store_matrix_sync(tile + 256 * WARP, totals, 16, wmma::mem_row_major);
  if (fixed) __syncwarp();
  y[threadIdx.x] = tile[256 * WARP];  // totals_read_too_soon
}

KERNEL(warps_store_one_tile) {
  Totals totals;
  wmma::fill_fragment(totals, WARP);
  wmma::store_matrix_sync(y + (fixed ? 256 * WARP : 0), totals, 16, wmma::mem_row_major);  // warps_store_one_tile
}

KERNEL(stage_not_awaited) {
  __shared__ __half tile[2][256];
  auto stages = cuda::make_pipeline();
  for (int stage = 0; stage < 2; ++stage) {
    stages.producer_acquire();
    cuda::memcpy_async(tile[stage] + 4 * threadIdx.x, x + 4 * threadIdx.x, cuda::aligned_size_t<8>(8), stages);
    stages.producer_commit();
  }
  stages.consumer_wait();
  __syncthreads();
  Left left;
  wmma::load_matrix_sync(left, tile[!fixed], 16);  // stage_not_awaited
}

#define LOAD_ROW(address) asm("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(word) : "r"(address))
#define FILLED_TILE                                             \
  __shared__ uint4 tile[64];                                    \
  tile[threadIdx.x] = {};                                       \
  __syncthreads();                                              \
  unsigned word, start = __cvta_generic_to_shared(tile)

KERNEL(row_past_the_end) {
  FILLED_TILE;
  LOAD_ROW(start + 16 * (threadIdx.x % 32 + 56 + !fixed));  // row_past_the_end
}

KERNEL(row_off_a_boundary) {
  FILLED_TILE;
  LOAD_ROW(start + (fixed ? 16 : 8));  // row_off_a_boundary
}

KERNEL(row_refilled_too_soon) {
  FILLED_TILE;
  LOAD_ROW(start + 16 * 40);
  if (fixed) __syncthreads();
  asm("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(start + 16 * threadIdx.x), "l"(x));  // row_refilled_too_soon
}

KERNEL(unknown_instruction) {
  if (!fixed) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");  // unknown_instruction
}
