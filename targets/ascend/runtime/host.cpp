// The host runtime's stand-in: one device, whose memory is the simulator's global memory.
#include <set>
#include <utility>

#include "acl/acl.h"
#include "device.h"

namespace {

bool runtime_is_up = false, device_is_set = false;
aclError last_error = ACL_SUCCESS;
aclrtContext current_context = &current_context;  // The device's default.
std::set<void*> contexts, streams, host_arrays;
std::map<void*, double> events;  // The cycle at which each was recorded, or -1.

aclError valid_if(bool holds) {
  if (device_is_set && holds) return ACL_SUCCESS;
  return last_error = device_is_set ? ACL_ERROR_INVALID_PARAM : ACL_ERROR_UNINITIALIZE;
}

template <class T, class Value>
aclError answer(T* where, Value value) {
  if (!where) return last_error = ACL_ERROR_INVALID_PARAM;
  *where = value;
  return ACL_SUCCESS;
}

bool is_recorded(aclrtEvent event) { return events.count(event) && events[event] >= 0; }

bool is_on_device(const void* address, size_t bytes) {
  const sim::Buffer* array = sim::buffer_at(address);
  if (!array || !sim::is_global(array->space)) return false;
  size_t offset = static_cast<const char*>(address) - array->data;
  return offset <= array->bytes && bytes <= array->bytes - offset;
}

bool is_at(bool device, const void* address, size_t bytes) {
  return device ? is_on_device(address, bytes) : address && !sim::space_at(address);
}

}  // namespace

aclError aclInit(const char*) {
  if (runtime_is_up) return ACL_ERROR_REPEAT_INITIALIZE;
  runtime_is_up = true;
  return ACL_SUCCESS;
}

aclError aclFinalize() {
  runtime_is_up = device_is_set = false;
  return ACL_SUCCESS;
}

// The vendor's own samples do without aclInit.
aclError aclrtSetDevice(int32_t device) {
  device_is_set |= device == 0;
  return device == 0 ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtResetDevice(int32_t device) {
  if (aclError error = valid_if(device == 0)) return error;
  device_is_set = false;
  return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream* stream) {
  if (aclError error = valid_if(stream)) return error;
  *stream = *streams.insert(new char).first;
  return ACL_SUCCESS;
}

aclError aclrtSynchronizeStream(aclrtStream) { return valid_if(true); }

aclError aclrtDestroyStream(aclrtStream stream) {
  if (aclError error = valid_if(streams.erase(stream))) return error;
  delete static_cast<char*>(stream);
  return ACL_SUCCESS;
}

aclError aclrtMalloc(void** address, size_t bytes, aclrtMemMallocPolicy, sim::Site at) {
  if (aclError error = valid_if(address && bytes)) return error;
  *address =
      sim::allocate_global(("the array from line " + std::to_string(at.line)).c_str(), bytes);
  // Nothing promises zeros, but a new process usually gets them, and vendors' samples rely on it.
  if (!sim::option("poison")) memset(*address, 0, bytes);
  return ACL_SUCCESS;
}

aclError aclrtFree(void* address) {
  if (is_on_device(address, 0))
    sim::ascend::forget_dropped(address, sim::buffer_at(address)->bytes);
  return valid_if(address && sim::release_global(address));
}

aclError aclrtMemset(void* address, size_t capacity, int32_t byte, size_t bytes) {
  if (aclError error = valid_if(bytes <= capacity && is_at(sim::space_at(address), address, bytes)))
    return error;
  sim::ascend::forget_dropped(address, bytes);
  memset(address, byte, bytes);
  return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* dst, size_t capacity, const void* src, size_t bytes,
                     aclrtMemcpyKind kind) {
  bool to_device = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  bool from_device = kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  if (aclError error = valid_if(bytes <= capacity && is_at(to_device, dst, bytes) &&
                                is_at(from_device, src, bytes)))
    return error;
  sim::ascend::report_dropped("aclrtMemcpy reads", src, bytes);
  sim::ascend::forget_dropped(dst, bytes);
  memmove(dst, src, bytes);
  return ACL_SUCCESS;
}

aclError aclrtMallocHost(void** address, size_t bytes) {
  void* array = address && bytes ? aligned_alloc(64, sim::ascend::round_up(bytes, 64)) : nullptr;
  if (!array) return last_error = ACL_ERROR_INVALID_PARAM;
  return answer(address, *host_arrays.insert(array).first);
}

aclError aclrtFreeHost(void* address) {
  if (!host_arrays.erase(address)) return last_error = ACL_ERROR_INVALID_PARAM;
  free(address);
  return ACL_SUCCESS;
}

aclError aclrtSynchronizeDevice() { return valid_if(true); }
aclError aclrtGetDevice(int32_t* device) { return valid_if(true) ?: answer(device, 0); }
aclError aclrtGetDeviceCount(uint32_t* count) { return answer(count, 1); }
aclError aclrtGetRunMode(aclrtRunMode* mode) { return answer(mode, ACL_HOST); }
aclError aclrtGetLastError(aclrtLastErrLevel) { return std::exchange(last_error, ACL_SUCCESS); }
aclError aclrtPeekAtLastError(aclrtLastErrLevel) { return last_error; }

aclError aclrtGetDeviceInfo(uint32_t device, aclrtDevAttr attribute, int64_t* value) {
  const char* count = attribute == ACL_DEV_ATTR_VECTOR_CORE_NUM ? "cores" : "cube_cores";
  return answer(device ? nullptr : value, sim::figure(count));
}

const char* aclrtGetSocName() {
  static std::string name = std::string("Ascend910B") + std::string(sim::chip_name()).back();
  return name.c_str();
}

const char* aclGetRecentErrMsg() {
  if (!last_error) return nullptr;
  return last_error == ACL_ERROR_UNINITIALIZE ? "no device is set" : "an argument is invalid";
}

aclError aclrtCreateContext(aclrtContext* context, int32_t device) {
  if (aclError error = aclrtSetDevice(device) ?: valid_if(context)) return error;
  return answer(context, current_context = *contexts.insert(new char).first);
}

aclError aclrtDestroyContext(aclrtContext context) {
  if (!contexts.erase(context)) return last_error = ACL_ERROR_INVALID_PARAM;
  delete static_cast<char*>(context);
  return ACL_SUCCESS;
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  bool is_known = contexts.count(context) || context == &current_context;
  return valid_if(is_known) ?: answer(&current_context, context);
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return valid_if(true) ?: answer(context, current_context);
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return valid_if(event) ?: answer(event, events.emplace(new char, -1).first->first);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  if (aclError error = valid_if(events.erase(event))) return error;
  delete static_cast<char*>(event);
  return ACL_SUCCESS;
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream) {
  return valid_if(events.count(event)) ?: answer(&events[event], sim::cycles_so_far());
}

aclError aclrtSynchronizeEvent(aclrtEvent event) { return valid_if(events.count(event)); }

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return valid_if(events.count(event))
             ?: answer(status, aclrtEventRecordedStatus(is_recorded(event)));
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  if (aclError error = valid_if(is_recorded(start) && is_recorded(end))) return error;
  return answer(milliseconds, (events[end] - events[start]) / sim::figure("clock_mhz") / 1000);
}
