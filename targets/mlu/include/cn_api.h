// Cambricon's driver interface: what a library asks of it in order to size its launches.
#pragma once

#include <stdint.h>

using CNdev = int64_t;
using CNaddr = uint64_t;
using CNcontext = struct CNctx_st*;
using CNqueue = struct cnrtQueue*;

enum CNresult { CN_SUCCESS, CN_ERROR_INVALID_VALUE, CN_OPS_ERROR_NOT_SUPPORTED };

// A class's value is its number of cores, as in cnrtFunctionType_t.
enum KernelClass {
  CN_KERNEL_CLASS_NONE = 0,
  CN_KERNEL_CLASS_BLOCK = 1,
  CN_KERNEL_CLASS_UNION = 4,
  CN_KERNEL_CLASS_UNION2 = 8,
  CN_KERNEL_CLASS_UNION4 = 16,
  CN_KERNEL_CLASS_UNION8 = 32,
  CN_KERNEL_CLASS_UNION16 = 64,
};

enum CNdevice_attribute {
  CN_DEVICE_ATTRIBUTE_MAX_CLUSTER_COUNT,
  CN_DEVICE_ATTRIBUTE_MAX_CORE_COUNT_PER_CLUSTER,
  CN_DEVICE_ATTRIBUTE_NRAM_SIZE_PER_CORE,
  CN_DEVICE_ATTRIBUTE_WEIGHT_RAM_SIZE_PER_CORE,
  CN_DEVICE_ATTRIBUTE_MAX_SHARED_RAM_SIZE_PER_CLUSTER,
  CN_DEVICE_ATTRIBUTE_CLUSTER_CLOCK_RATE,  // The same numbers as cnrtDeviceAttr_t up to here.
  CN_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
  CN_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
  CN_DEVICE_ATTRIBUTE_MAX_L2_CACHE_SIZE,
  CN_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE,
  CN_DEVICE_ATTRIBUTE_MLU_ISA_VERSION,
  CN_DEVICE_ATTRIBUTE_MAX_BLOCK_TASK_DIM_X,
};

enum CNctxConfigParamType { CN_CTX_CONFIG_VISIBLE_CLUSTER_NUM, CN_CTX_CONFIG_UNION_LIMIT };
struct CNctxConfigParam {
  uint64_t visibleClusterNumber;
  KernelClass unionLimit;
};

CNresult cnInit(unsigned flags);
CNresult cnGetLibVersion(int* major, int* minor, int* patch);
CNresult cnDeviceGet(CNdev* device, int ordinal);
CNresult cnDeviceGetCount(int* count);
CNresult cnDeviceGetName(char* name, int length, CNdev device);
CNresult cnDeviceGetAttribute(int* value, CNdevice_attribute attribute, CNdev device);
CNresult cnCtxGetCurrent(CNcontext* context);
CNresult cnCtxGetDevice(CNdev* device);
CNresult cnSharedContextAcquire(CNcontext* context, CNdev device);
CNresult cnQueueGetContext(CNqueue queue, CNcontext* context);
CNresult cnGetCtxConfigParam(CNcontext context, CNctxConfigParamType type, CNctxConfigParam* found);
CNresult cnGetCtxMaxParallelUnionTasks(CNcontext context, KernelClass kind, int* count);
