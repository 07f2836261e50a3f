// Each kernel has one planted fault, on the line marked with its name. With `fixed`, it has none.
// x and y have 64 floats each.
#include <cuda_pipeline.h>

#define KERNEL(name) __global__ void name(const float* x, float* y, bool fixed)

KERNEL(past_the_end) {
  y[threadIdx.x] = x[threadIdx.x + !fixed];  // past_the_end
}

KERNEL(before_the_start) {
  y[int(threadIdx.x) - !fixed] = 1;  // before_the_start
}

KERNEL(past_a_shared_array) {
  __shared__ float first[64], second[64];
  second[threadIdx.x] = 0;
  first[threadIdx.x + !fixed] = x[threadIdx.x];  // past_a_shared_array
}

KERNEL(store_to_an_input) {
  (fixed ? y : const_cast<float*>(x))[threadIdx.x] = 1;  // store_to_an_input
}

KERNEL(misaligned_load) {
  y[threadIdx.x] = [](float4 v) { return v.x + v.w; }(*reinterpret_cast<const float4*>(x + (fixed ? 4 : 2)));  // misaligned_load
}

KERNEL(misaligned_store) {
  if (threadIdx.x == 0) *reinterpret_cast<float2*>(y + (fixed ? 2 : 1)) = *reinterpret_cast<const float2*>(x);  // misaligned_store
}

KERNEL(load_before_the_barrier) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  if (fixed) __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x / 2];  // load_before_the_barrier
}

KERNEL(refill_too_early) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x | 1];  // refill_too_early
  if (fixed) __syncthreads();
  tile[threadIdx.x] = 0;  // refill_too_early
}

KERNEL(trusts_lockstep) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  if (fixed) __syncwarp();
  y[threadIdx.x] = tile[threadIdx.x & 32];  // trusts_lockstep
}

KERNEL(copy_not_awaited) {
  __shared__ float tile[64];
  __pipeline_memcpy_async(tile + threadIdx.x, x + threadIdx.x, 4);
  __pipeline_commit();
  if (fixed) __pipeline_wait_prior(0);
  __syncthreads();
  y[threadIdx.x] = tile[63 - threadIdx.x];  // copy_not_awaited
}

KERNEL(sum_without_atomics) {
  if (fixed) atomicAdd(y, x[threadIdx.x]);
  else y[0] += x[threadIdx.x];  // sum_without_atomics
}

KERNEL(never_stored) {
  __shared__ float tile[64];
  if (fixed || threadIdx.x < 60) tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = tile[63 - threadIdx.x];  // never_stored
}

KERNEL(barrier_in_a_branch) {
  if (fixed || threadIdx.x < 40) __syncthreads();  // barrier_in_a_branch
  y[threadIdx.x] = 1;
}

KERNEL(two_barriers) {
  if (fixed || threadIdx.x < 32) {
    __syncthreads();  // two_barriers
    y[threadIdx.x] = 1;
  } else {
    y[threadIdx.x] = 2;
    __syncthreads();
  }
}

KERNEL(shuffle_with_absent_lanes) {
  if (threadIdx.x % 32 >= 16) return;
  y[threadIdx.x] = __shfl_xor_sync(fixed ? 0xffff : ~0u, x[threadIdx.x], 1);  // shuffle_with_absent_lanes
}

KERNEL(too_much_shared_memory) {
  __shared__ float small[8192], large[8192];
  small[threadIdx.x] = 1;
  if (!fixed) large[threadIdx.x] = 1;  // too_much_shared_memory
}

KERNEL(traps) {
  if (!fixed) __trap();  // traps
  y[threadIdx.x] = 1;
}

// ---- For launches of other shapes

KERNEL(blocks_share_an_element) {
  if (threadIdx.x == 0) y[fixed ? blockIdx.x : 0] = x[blockIdx.x];
}

__global__ void __launch_bounds__(128) bounded(const float*, float*, bool) {}

KERNEL(spins) {
  while (*const_cast<const volatile float*>(x) >= 0) {}
}
