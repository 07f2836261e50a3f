#include <cuda_bf16.h>
#include <cuda_fp16.h>

__global__ void shuffles(const int* x, int* y) {
  const int i = threadIdx.x, n = blockDim.x;
  y[i] = __shfl_sync(~0u, x[i], 3);
  y[n + i] = __shfl_up_sync(~0u, x[i], 2);
  y[2 * n + i] = __shfl_down_sync(~0u, x[i], 1, 8);
  y[3 * n + i] = __shfl_xor_sync(~0u, x[i], 5);
  y[4 * n + i] = __popc(__ballot_sync(~0u, x[i] % 3 == 0));
  y[5 * n + i] = __syncthreads_count(x[i] % 2);
}

__global__ void histogram(const int* x, int* counts, int* largest, int bins) {
  extern __shared__ int own[];
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
  __syncthreads();
  const int value = x[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd(own + value % bins, 1);
  atomicMax(largest, value);
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(counts + bin, own[bin]);
}

__global__ void halves(const float* x, __half* half_sums, __nv_bfloat16* bfloat_products) {
  const int i = threadIdx.x;
  half_sums[i] = __hadd(__float2half_rn(x[i]), __float2half_rn(0.1f));
  bfloat_products[i] = __float2bfloat16_rn(x[i]) * __float2bfloat16_rn(3.0f);
}

__global__ void strided(const float* x, float* y, int stride) {
  __shared__ float tile[32 * 33];
  tile[threadIdx.x * stride] = x[threadIdx.x * stride];
  __syncthreads();
  y[threadIdx.x] = tile[0];
}

__global__ void wide(const float4* x, float4* y) { y[threadIdx.x] = x[threadIdx.x]; }

__shared__ __nv_bfloat16 outer[32];

__global__ void shared_halves(const __half* x, __half* y) {
  __shared__ __half inner[32];
  inner[threadIdx.x] = x[threadIdx.x];
  outer[threadIdx.x] = __float2bfloat16_rn(threadIdx.x);
  __syncthreads();
  y[threadIdx.x] = inner[31 - int(__bfloat162float(outer[threadIdx.x]))];
}
