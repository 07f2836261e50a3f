// The host runtime's stand-in: one device, whose memory is the simulator's global memory.
#include <map>
#include <set>

#include "machine.h"

struct cnrtQueue {};
struct cnrtNotifier {
  std::optional<double> cycles;  // Once it has been placed.
};

namespace {

cnrtRet_t last_error = cnrtSuccess;
std::map<const void*, size_t> host_arrays;  // With their bytes.
std::set<cnrtNotifier_t> notifiers;

const std::pair<const char*, const char*> kErrors[] = {  // In the order of cnrtRet_t.
    {"cnrtSuccess", "success"},
    {"cnrtErrorArgsInvalid", "invalid argument"},
    {"cnrtErrorNoDevice", "no such device"},
    {"cnrtErrorNoMem", "out of memory"},
    {"cnrtErrorNotReady", "not ready"},
    {"cnrtErrorNotSupport", "not supported"},
    {"cnrtErrorInvalidSymbol", "invalid symbol"},
};

auto error_of(cnrtRet_t status) {
  return size_t(status) < std::size(kErrors) ? kErrors[status] : kErrors[cnrtErrorArgsInvalid];
}

cnrtRet_t valid_if(bool holds, cnrtRet_t otherwise = cnrtErrorArgsInvalid) {
  return holds ? cnrtSuccess : last_error = otherwise;
}

bool is_on_device(const void* address, size_t bytes) {
  const sim::Buffer* array = sim::buffer_at(address);
  if (!array || !sim::is_global(array->space)) return false;
  size_t offset = static_cast<const char*>(address) - array->data;
  return offset <= array->bytes && bytes <= array->bytes - offset;
}

bool is_on_host(const void* address) { return address && !sim::space_at(address); }

}  // namespace

// The oldest version that mlu-ops 1.11 accepts.
cnrtRet_t cnrtGetLibVersion(int* major, int* minor, int* patch) {
  if (major && minor && patch) *major = 6, *minor = 7, *patch = 0;
  return valid_if(major && minor && patch);
}

cnrtRet_t cnrtGetDeviceCount(unsigned* count) {
  if (count) *count = 1;
  return valid_if(count);
}

cnrtRet_t cnrtSyncDevice() { return cnrtSuccess; }
cnrtRet_t cnrtDeviceReset() { return last_error = cnrtSuccess; }
cnrtRet_t cnrtSetDevice(int device) { return valid_if(device == 0, cnrtErrorNoDevice); }

cnrtRet_t cnrtGetDevice(int* device) {
  if (device) *device = 0;
  return valid_if(device);
}

cnrtRet_t cnrtDeviceGetAttribute(int* value, cnrtDeviceAttr_t attribute, int device) {
  if (!value || device != 0) return valid_if(false);
  int cluster_cores = bang::machine().cluster_cores;
  switch (attribute) {
    case cnrtAttrClusterCount: *value = sim::figure("cores") / cluster_cores; return cnrtSuccess;
    case cnrtAttrMcorePerCluster: *value = cluster_cores; return cnrtSuccess;
    case cnrtAttrNramSizePerMcore: *value = sim::figure("nram_bytes"); return cnrtSuccess;
    case cnrtAttrWramSizePerMcore: *value = sim::figure("wram_bytes"); return cnrtSuccess;
    case cnrtAttrSramSizePerMcore: *value = sim::figure("sram_bytes"); return cnrtSuccess;
    case cnrtAttrIpuClockRate: *value = sim::figure("clock_mhz") * 1000; return cnrtSuccess;
  }
  return valid_if(false);
}

cnrtRet_t cnrtQueueCreate(cnrtQueue_t* queue) {
  if (queue) *queue = new cnrtQueue;
  return valid_if(queue);
}

cnrtRet_t cnrtQueueCreateWithPriority(cnrtQueue_t* queue, unsigned, int) {
  return cnrtQueueCreate(queue);
}

cnrtRet_t cnrtQueueSync(cnrtQueue_t) { return cnrtSuccess; }
cnrtRet_t cnrtQueueQuery(cnrtQueue_t) { return cnrtSuccess; }

cnrtRet_t cnrtQueueDestroy(cnrtQueue_t queue) {
  cnrtRet_t status = valid_if(queue);
  delete queue;
  return status;
}

cnrtRet_t cnrtNotifierCreate(cnrtNotifier_t* notifier) {
  if (notifier) notifiers.insert(*notifier = new cnrtNotifier);
  return valid_if(notifier);
}

cnrtRet_t cnrtNotifierCreateWithFlags(cnrtNotifier_t* notifier, unsigned) {
  return cnrtNotifierCreate(notifier);
}

cnrtRet_t cnrtPlaceNotifier(cnrtNotifier_t notifier, cnrtQueue_t) {
  if (notifiers.count(notifier)) notifier->cycles = bang::cycles_so_far();
  return cnrtQueryNotifier(notifier);
}

cnrtRet_t cnrtQueryNotifier(cnrtNotifier_t notifier) { return valid_if(notifiers.count(notifier)); }
cnrtRet_t cnrtWaitNotifier(cnrtNotifier_t notifier) { return cnrtQueryNotifier(notifier); }

cnrtRet_t cnrtQueueWaitNotifier(cnrtNotifier_t notifier, cnrtQueue_t, unsigned) {
  return cnrtQueryNotifier(notifier);
}

cnrtRet_t cnrtNotifierDuration(cnrtNotifier_t start, cnrtNotifier_t end, float* microseconds) {
  auto is_placed = [](cnrtNotifier_t one) { return notifiers.count(one) && one->cycles; };
  if (!microseconds || !is_placed(start) || !is_placed(end)) return valid_if(false);
  *microseconds = (*end->cycles - *start->cycles) / sim::figure("clock_mhz");
  return cnrtSuccess;
}

cnrtRet_t cnrtNotifierElapsedTime(cnrtNotifier_t start, cnrtNotifier_t end, float* milliseconds) {
  cnrtRet_t status = cnrtNotifierDuration(start, end, milliseconds);
  if (status == cnrtSuccess) *milliseconds /= 1000;
  return status;
}

cnrtRet_t cnrtNotifierDestroy(cnrtNotifier_t notifier) {
  if (!notifiers.erase(notifier)) return valid_if(false);
  delete notifier;
  return cnrtSuccess;
}

cnrtRet_t cnrtHostMalloc(void** address, size_t bytes) {
  if (!address || !bytes) return valid_if(false);
  if ((*address = malloc(bytes))) host_arrays[*address] = bytes;
  return valid_if(*address, cnrtErrorNoMem);
}

cnrtRet_t cnrtFreeHost(void* address) {
  if (address && !host_arrays.erase(address)) return valid_if(false);
  free(address);
  return cnrtSuccess;
}

cnrtRet_t cnrtPointerGetAttributes(cnrtPointerAttributes_t* attributes, const void* address) {
  if (!attributes || !address) return valid_if(false);
  *attributes = {is_on_device(address, 1) ? cnrtMemTypeDevice : cnrtMemTypeUnregistered, 0};
  for (auto [start, bytes] : host_arrays)
    if (uintptr_t(address) - uintptr_t(start) < bytes) attributes->type = cnrtMemTypeHost;
  return cnrtSuccess;
}

cnrtRet_t cnrtMallocConstant(void** address, size_t bytes, sim::Site at) {
  return cnrtMalloc(address, bytes, at);
}

cnrtRet_t cnrtMalloc(void** address, size_t bytes, sim::Site at) {
  if (!address || !bytes) return valid_if(false);
  *address =
      sim::allocate_global(("the array from line " + std::to_string(at.line)).c_str(), bytes);
  return cnrtSuccess;
}

cnrtRet_t cnrtFree(void* address) { return valid_if(!address || sim::release_global(address)); }

cnrtRet_t cnrtMemset(void* address, int byte, size_t bytes) {
  if (!is_on_device(address, bytes)) return valid_if(false);
  memset(address, byte, bytes);
  return cnrtSuccess;
}

cnrtRet_t cnrtMemsetAsync(void* address, int byte, size_t bytes, cnrtQueue_t) {
  return cnrtMemset(address, byte, bytes);
}

cnrtRet_t cnrtMemcpy(void* dst, const void* src, size_t bytes, cnrtMemTransDir_t direction) {
  auto is_there = [&](const void* address, cnrtMemTransDir_t host_side) {
    bool on_host = direction == cnrtMemcpyNoDirection
                       ? is_on_host(address)
                       : direction == host_side || direction == cnrtMemcpyHostToHost;
    return on_host ? is_on_host(address) : is_on_device(address, bytes);
  };
  if (!is_there(dst, cnrtMemcpyDevToHost) || !is_there(src, cnrtMemcpyHostToDev))
    return valid_if(false);
  memmove(dst, src, bytes);
  return cnrtSuccess;
}

cnrtRet_t cnrtMemcpyAsync(void* dst, const void* src, size_t bytes, cnrtQueue_t,
                          cnrtMemTransDir_t direction) {
  return cnrtMemcpy(dst, src, bytes, direction);
}

cnrtRet_t cnrtMemcpy2D(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, size_t width,
                       size_t height, cnrtMemTransDir_t direction) {
  cnrtRet_t status = valid_if(width <= std::min(dst_pitch, src_pitch));
  for (size_t row = 0; row < height && status == cnrtSuccess; ++row)
    status = cnrtMemcpy(static_cast<char*>(dst) + row * dst_pitch,
                        static_cast<const char*>(src) + row * src_pitch, width, direction);
  return status;
}

cnrtRet_t cnrtCastDataType_V2(const void* src, cnrtDataType_V2_t from, void* dst,
                              cnrtDataType_V2_t to, int count, cnrtQuantizedParam_t quantised,
                              cnrtRoundingMode_t mode) {
  using T = sim::Type;
  static constexpr T kTypes[] = {T::F16, T::BF16, T::F32, T::I8, T::I16,
                                 T::I32, T::U8,   T::U16, T::U32};
  if (quantised) return valid_if(false, cnrtErrorNotSupport);
  bool is_known = unsigned(std::max(from, to)) < std::size(kTypes) && mode <= cnrtRounding_oz;
  if (!is_known || count < 0 || !is_on_host(src) || !is_on_host(dst)) return valid_if(false);
  bang::convert_vector({"", kTypes[from], kTypes[to], bang::Mode(mode)}, dst, src, count, 1);
  return cnrtSuccess;
}

cnrtRet_t cnrtGetLastError() { return std::exchange(last_error, cnrtSuccess); }
cnrtRet_t cnrtPeekAtLastError() { return last_error; }
const char* cnrtGetErrorName(cnrtRet_t status) { return error_of(status).first; }
const char* cnrtGetErrorStr(cnrtRet_t status) { return error_of(status).second; }
