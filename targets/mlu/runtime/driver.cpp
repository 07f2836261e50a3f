// The driver interface's stand-in: one device, with one context that sees all of it.
#include "cn_api.h"
#include "machine.h"

struct CNctx_st {
} only_context;

namespace {

template <class T, class Value>
CNresult answer(T* result, Value value, bool is_valid = true) {
  if (!result || !is_valid) return CN_ERROR_INVALID_VALUE;
  *result = T(value);
  return CN_SUCCESS;
}

CNresult from_runtime(cnrtRet_t status) { return status ? CN_ERROR_INVALID_VALUE : CN_SUCCESS; }

}  // namespace

CNresult cnInit(unsigned flags) { return flags ? CN_ERROR_INVALID_VALUE : CN_SUCCESS; }

CNresult cnGetLibVersion(int* major, int* minor, int* patch) {
  return answer(major, 2) || answer(minor, 7) ? CN_ERROR_INVALID_VALUE : answer(patch, 0);
}

CNresult cnDeviceGet(CNdev* device, int ordinal) { return answer(device, 0, ordinal == 0); }
CNresult cnDeviceGetCount(int* count) { return answer(count, 1); }

CNresult cnDeviceGetName(char* name, int length, CNdev device) {
  if (!name || length < 1 || device) return CN_ERROR_INVALID_VALUE;
  snprintf(name, length, "%s", bang::machine().is_370 ? "MLU370-X4" : "MLU590");
  return CN_SUCCESS;
}

CNresult cnDeviceGetAttribute(int* value, CNdevice_attribute attribute, CNdev device) {
  // A bus and a clock, in kHz, that give the chip's bandwidth at two transfers a cycle.
  constexpr int kBusBits = 384;
  switch (attribute) {
    case CN_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return answer(value, kBusBits, !device);
    case CN_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return answer(value, round(sim::figure("memory_gbps") * 1e6 * 4 / kBusBits), !device);
    case CN_DEVICE_ATTRIBUTE_MAX_L2_CACHE_SIZE:  // The model has none.
    case CN_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE: return answer(value, 0, !device);
    case CN_DEVICE_ATTRIBUTE_MLU_ISA_VERSION: return answer(value, sim::figure("bang_arch"), !device);
    case CN_DEVICE_ATTRIBUTE_MAX_BLOCK_TASK_DIM_X: return answer(value, 65535, !device);
    default: return from_runtime(cnrtDeviceGetAttribute(value, cnrtDeviceAttr_t(attribute), device));
  }
}

CNresult cnCtxGetCurrent(CNcontext* context) { return answer(context, &only_context); }
CNresult cnCtxGetDevice(CNdev* device) { return answer(device, 0); }
CNresult cnQueueGetContext(CNqueue, CNcontext* context) { return cnCtxGetCurrent(context); }

CNresult cnSharedContextAcquire(CNcontext* context, CNdev device) {
  return answer(context, &only_context, !device);
}

CNresult cnGetCtxConfigParam(CNcontext context, CNctxConfigParamType type,
                             CNctxConfigParam* found) {
  if (!found || context != &only_context) return CN_ERROR_INVALID_VALUE;
  int cores = sim::figure("cores");
  return type == CN_CTX_CONFIG_UNION_LIMIT
             ? answer(&found->unionLimit, cores)
             : answer(&found->visibleClusterNumber, cores / bang::machine().cluster_cores);
}

CNresult cnGetCtxMaxParallelUnionTasks(CNcontext context, KernelClass kind, int* count) {
  return answer(count, int(sim::figure("cores")) / std::max(int(kind), 1),
                context == &only_context && kind > 0);
}
