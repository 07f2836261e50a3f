// The host's side: `<<<...>>>`, and the part of the runtime API that a small program needs.
// Everything takes effect at once, so streams and events only have to exist.
#pragma once

#include "gpu/calls.h"

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
};
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
using cudaError = cudaError_t;
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
  cudaFuncAttributePreferredSharedMemoryCarveout = 9,
};
enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1 = 0, cudaSharedmemCarveoutMaxShared = 100 };
enum cudaComputeMode { cudaComputeModeDefault = 0, cudaComputeModeProhibited = 2 };
enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock = 1,
  cudaDevAttrMaxSharedMemoryPerBlock = 8,
  cudaDevAttrWarpSize = 10,
  cudaDevAttrClockRate = 13,
  cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrIntegrated = 18,
  cudaDevAttrComputeMode = 20,
  cudaDevAttrComputeCapabilityMajor = 75,
  cudaDevAttrComputeCapabilityMinor = 76,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
};
struct cudaDeviceProp {
  char name[256];
  size_t sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor, totalGlobalMem;
  int major, minor, multiProcessorCount, maxThreadsPerBlock, warpSize;
};
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
constexpr unsigned cudaStreamNonBlocking = 1, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2;
constexpr unsigned cudaHostAllocDefault = 0, cudaHostAllocPortable = 1, cudaHostAllocMapped = 2;

cudaError_t cudaGetLastError();
cudaError_t cudaPeekAtLastError();
const char* cudaGetErrorString(cudaError_t error);
const char* cudaGetErrorName(cudaError_t error);

cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);

namespace gpu {

enum class Place { Device, Both };  // Who may touch an allocation.
cudaError_t allocate(void** address, size_t bytes, Place place, Site at);
cudaError_t release(void* address, Site at);
cudaError_t copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, Site at);
cudaError_t fill(void* to, int value, size_t bytes, Site at);
cudaError_t allow_shared_bytes(const void* kernel, int bytes);

}  // namespace gpu

template <class T>
cudaError_t cudaMalloc(T** address, size_t bytes, SIM_AT) {
  return gpu::allocate((void**)address, bytes, gpu::Place::Device, at);
}
template <class T>
cudaError_t cudaMallocAsync(T** address, size_t bytes, cudaStream_t, SIM_AT) {
  return cudaMalloc(address, bytes, at);
}
template <class T>
cudaError_t cudaMallocManaged(T** address, size_t bytes, SIM_AT) {
  return gpu::allocate((void**)address, bytes, gpu::Place::Both, at);
}
template <class T>
cudaError_t cudaMallocHost(T** address, size_t bytes, SIM_AT) {
  return cudaMallocManaged(address, bytes, at);
}
template <class T>
cudaError_t cudaHostAlloc(T** address, size_t bytes, unsigned, SIM_AT) {
  return cudaMallocManaged(address, bytes, at);
}
inline cudaError_t cudaFree(void* address, SIM_AT) { return gpu::release(address, at); }
inline cudaError_t cudaFreeHost(void* address, SIM_AT) { return cudaFree(address, at); }
inline cudaError_t cudaFreeAsync(void* address, cudaStream_t, SIM_AT) { return cudaFree(address, at); }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, SIM_AT) {
  return gpu::copy(to, from, bytes, kind, at);
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t = nullptr, SIM_AT) {
  return gpu::copy(to, from, bytes, kind, at);
}
template <class T>
cudaError_t cudaMemcpyToSymbol(T& symbol, const void* from, size_t bytes, size_t offset = 0, SIM_AT) {
  if (offset > sizeof symbol || bytes > sizeof symbol - offset) return cudaErrorInvalidValue;
  return gpu::copy((char*)&symbol + offset, from, bytes, cudaMemcpyDefault, at);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0, SIM_AT) {
  if (offset > sizeof symbol || bytes > sizeof symbol - offset) return cudaErrorInvalidValue;
  return gpu::copy(to, (const char*)&symbol + offset, bytes, cudaMemcpyDefault, at);
}
inline cudaError_t cudaMemset(void* to, int value, size_t bytes, SIM_AT) {
  return gpu::fill(to, value, bytes, at);
}
inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t = nullptr, SIM_AT) {
  return gpu::fill(to, value, bytes, at);
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  return gpu::allow_shared_bytes((const void*)kernel, value);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream);
cudaError_t cudaEventCreate(cudaEvent_t* event);
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0) { return cudaSuccess; }
inline cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceReset() { return cudaSuccess; }
inline cudaError_t cudaProfilerStart() { return cudaSuccess; }
inline cudaError_t cudaProfilerStop() { return cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t = nullptr) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  *milliseconds = 0;  // No time is estimated.
  return cudaSuccess;
}

namespace gpu {

// `k<<<a, b>>>(x)` becomes `Launcher(a, b).of(find, call)(x)`, so x is evaluated once, on the host.
// find(f) is f(k), which is valid if k names one function; call(x) is k(x), which always is.
class Launcher {
 public:
  Launcher(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = nullptr, SIM_AT)
      : launch_{grid, block, shared_bytes, at} {}

  template <class Find, class Call>
  auto of(Find find, Call call) const {
    if constexpr (std::is_invocable_v<Find, Bind>) return find(Bind{launch_});
    else return [launch = launch_, call](auto... values) { start(launch, [=] { call(values...); }); };
  }

 private:
  struct Bind {
    Launch launch;
    template <class... P>
    auto operator()(void (*kernel)(P...)) {
      launch.kernel = reinterpret_cast<const void*>(kernel);
      return [launch = launch, kernel](P... values) { start(launch, [=] { kernel(values...); }); };
    }
  };

  template <class Body>
  static void start(const Launch& launch, Body body) {
    launch_from_host(launch, [](void* f) { (*static_cast<Body*>(f))(); }, &body, sizeof body);
  }

  Launch launch_;
};

}  // namespace gpu
