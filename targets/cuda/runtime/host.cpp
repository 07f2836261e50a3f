// The runtime API, for programs with a main().
#include "gpu/host.h"

#include <sys/mman.h>

#include "device.h"

namespace gpu {
namespace {

constexpr size_t kMaxAllocation = size_t(1) << 34;

cudaError_t last_error = cudaSuccess;
std::map<const void*, size_t> shared_allowed;  // By kernel.

cudaError_t failure(cudaError_t error) { return last_error = error; }

// The variable in `cudaMalloc(&name, ...)`, where the line is as plain as that.
std::string allocation_name(Site at) {
  const char* line = sim::source_from(at);
  const char* name = line + strcspn(line, "&\n");
  size_t length = 0;
  if (*name++ == '&')
    while (isalnum(uint8_t(name[length])) || name[length] == '_') ++length;
  return length ? std::string(name, length) : "allocation";
}

// `side` is whether it must be on the device (1) or the host (0), or -1 for either.
bool check_operand(const char* what, const void* address, size_t bytes, int side, Site at) {
  const Array* array = array_near(address);
  if (array && !check_bounds(what, *array, address, bytes, at)) return false;
  if (side < 0 || (array && array->host_may_touch) || bool(array) == side) return true;
  sim::report(Fault::BadArgument, at, array, "%s expects memory on the %s", what, side ? "device" : "host");
  return false;
}

}  // namespace

cudaError_t allocate(void** address, size_t bytes, Place place, Site at) {
  if (bytes > kMaxAllocation) return failure(cudaErrorMemoryAllocation);
  Array* array = add_array(allocation_name(at), sim::reserve(bytes, sim::kGlobalMargin), bytes, sim::kGlobalMargin);
  array->host_may_touch = place == Place::Both;
  *address = memset(array->data, sim::kGarbage, bytes);
  return cudaSuccess;
}

cudaError_t release(void* address, Site at) {
  if (!address) return cudaSuccess;
  Array* array = array_near(address);
  if (!array || array->data != address || array->freed) {
    sim::report(Fault::BadArgument, at, array, "cudaFree takes an address that is not that of a live allocation");
    return failure(cudaErrorInvalidValue);
  }
  array->freed = true;  // Its addresses stay reserved, so that a later use is recognised.
  madvise(array->data, array->bytes, MADV_DONTNEED);
  forget_history(*array);
  return cudaSuccess;
}

cudaError_t copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, Site at) {
  if (!bytes) return cudaSuccess;
  bool either = kind == cudaMemcpyDefault;
  if (!check_operand("cudaMemcpy's load", from, bytes, either ? -1 : kind >> 1, at) ||
      !check_operand("cudaMemcpy's store", to, bytes, either ? -1 : kind & 1, at))
    return failure(cudaErrorInvalidValue);
  memmove(to, from, bytes);
  return cudaSuccess;
}

cudaError_t fill(void* to, int value, size_t bytes, Site at) {
  if (!bytes) return cudaSuccess;
  if (!check_operand("cudaMemset's store", to, bytes, 1, at)) return failure(cudaErrorInvalidValue);
  memset(to, value, bytes);
  return cudaSuccess;
}

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  if (bytes < 0 || bytes > sim::figure("max_shared_bytes")) return failure(cudaErrorInvalidValue);
  shared_allowed[kernel] = shared_allowed[nullptr] = bytes;  // A launch may not know its kernel.
  return cudaSuccess;
}

void launch_from_host(const Launch& request, void (*body)(void*), void* context, size_t bytes) {
  auto allowed = shared_allowed.find(request.kernel);
  bool raised = allowed != shared_allowed.end();
  if (raised && request.kernel && request.shared_bytes > allowed->second)
    sim::fail(Fault::LaunchLimit, request.at, nullptr,
              "a block asks for %zu bytes of dynamic shared memory; cudaFuncSetAttribute allowed this kernel %zu",
              request.shared_bytes, allowed->second);
  parameters = {uintptr_t(context), bytes};
  launch(request, sim::figure(raised ? "max_shared_bytes" : "default_shared_bytes"), body, context);
}

}  // namespace gpu

cudaError_t cudaGetLastError() { return std::exchange(gpu::last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return gpu::last_error; }
const char* cudaGetErrorString(cudaError_t error) { return error ? cudaGetErrorName(error) : "no error"; }

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "cudaSuccess";
    case cudaErrorInvalidValue: return "cudaErrorInvalidValue";
    case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
    case cudaErrorNoDevice: return "cudaErrorNoDevice";
    case cudaErrorInvalidDevice: return "cudaErrorInvalidDevice";
  }
  return "an unknown error";
}

cudaError_t cudaSetDevice(int device) { return device ? gpu::failure(cudaErrorInvalidDevice) : cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = nullptr, cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = nullptr, cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  int capability = sim::figure("capability");
  size_t most = sim::figure("max_shared_bytes"), reserved = capability < 80 ? 0 : 1024;  // For each block.
  *properties = {"", size_t(sim::figure("default_shared_bytes")), most, most + reserved, gpu::kMaxAllocation,
                 capability / 10, capability % 10, int(sim::figure("multiprocessors")),
                 int(sim::figure("max_threads")), gpu::kLanes};
  snprintf(properties->name, sizeof properties->name, "simulated %s", sim::chip_name());
  return cudaSetDevice(device);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp properties;
  if (cudaError_t error = cudaGetDeviceProperties(&properties, device)) return error;
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock: *value = properties.maxThreadsPerBlock; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = properties.sharedMemPerBlock; break;
    case cudaDevAttrWarpSize: *value = properties.warpSize; break;
    case cudaDevAttrMultiProcessorCount: *value = properties.multiProcessorCount; break;
    case cudaDevAttrComputeCapabilityMajor: *value = properties.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = properties.minor; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = properties.sharedMemPerBlockOptin; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = properties.sharedMemPerMultiprocessor; break;
    case cudaDevAttrClockRate: *value = 1000000; break;  // In kHz. Programs only rank devices by it.
    case cudaDevAttrIntegrated: *value = 0; break;
    case cudaDevAttrComputeMode: *value = cudaComputeModeDefault; break;
    default: return gpu::failure(cudaErrorInvalidValue);
  }
  return cudaSuccess;
}
