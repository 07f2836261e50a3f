// Cambricon's host runtime. Everything happens at once, so a queue has nothing to wait for.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "sim/entry.h"

struct cnrtDim3_t {
  unsigned x, y, z;
};
using cnrtQueue_t = struct cnrtQueue*;
using cnrtNotifier_t = struct cnrtNotifier*;

// A Union task's value is its number of cores.
enum cnrtFunctionType_t {
  cnrtFuncTypeBlock = 1, CNRT_FUNC_TYPE_BLOCK = 1,
  cnrtFuncTypeUnion1 = 4, CNRT_FUNC_TYPE_UNION1 = 4,
  cnrtFuncTypeUnion2 = 8, CNRT_FUNC_TYPE_UNION2 = 8,
  cnrtFuncTypeUnion4 = 16, CNRT_FUNC_TYPE_UNION4 = 16,
  cnrtFuncTypeUnion8 = 32, CNRT_FUNC_TYPE_UNION8 = 32,
  cnrtFuncTypeUnion16 = 64, CNRT_FUNC_TYPE_UNION16 = 64,
  cnrtFuncTypeMutable = -1, CNRT_FUNC_TYPE_MUTABLE = -1,
};
enum cnrtRet_t {
  cnrtSuccess = 0, CNRT_RET_SUCCESS = 0,
  cnrtErrorArgsInvalid, CNRT_RET_ERR_INVALID = cnrtErrorArgsInvalid,
  cnrtErrorNoDevice, cnrtErrorNoMem, cnrtErrorNotReady, cnrtErrorNotSupport, cnrtErrorInvalidSymbol,
};
enum cnrtMemTransDir_t {
  cnrtMemcpyHostToDev = 0, CNRT_MEM_TRANS_DIR_HOST2DEV = 0,
  cnrtMemcpyDevToDev = 1, CNRT_MEM_TRANS_DIR_DEV2DEV = 1,
  cnrtMemcpyDevToHost = 2, CNRT_MEM_TRANS_DIR_DEV2HOST = 2,
  cnrtMemcpyHostToHost = 3, CNRT_MEM_TRANS_DIR_HOST2HOST = 3,
  cnrtMemcpyNoDirection = 5, CNRT_MEM_TRANS_DIR_NODIR = 5,
};
enum cnrtDeviceAttr_t {
  cnrtAttrClusterCount, cnrtAttrMcorePerCluster, cnrtAttrNramSizePerMcore,
  cnrtAttrWramSizePerMcore, cnrtAttrSramSizePerMcore, cnrtAttrIpuClockRate,
};
enum cnrtDataType_V2_t {
  cnrtHalf, cnrtBfloat, cnrtFloat, cnrtChar, cnrtShort, cnrtInt, cnrtUchar, cnrtUshort, cnrtUint,
};
enum cnrtRoundingMode_t {  // In the order of bang::Mode.
  cnrtRounding_rn, cnrtRounding_rd, cnrtRounding_rm, cnrtRounding_dn, cnrtRounding_up,
  cnrtRounding_tz, cnrtRounding_oz,
};
enum cnrtMemType_t { cnrtMemTypeUnregistered, cnrtMemTypeHost, cnrtMemTypeDevice };
struct cnrtPointerAttributes_t {
  cnrtMemType_t type;
  int device;
};
using cnrtQuantizedParam_t = struct cnrtQuantizedParam*;

cnrtRet_t cnrtGetLibVersion(int* major, int* minor, int* patch);
cnrtRet_t cnrtGetDeviceCount(unsigned* count);
cnrtRet_t cnrtGetDevice(int* device);
cnrtRet_t cnrtSetDevice(int device);
cnrtRet_t cnrtSyncDevice();
cnrtRet_t cnrtDeviceReset();
cnrtRet_t cnrtDeviceGetAttribute(int* value, cnrtDeviceAttr_t attribute, int device);

cnrtRet_t cnrtQueueCreate(cnrtQueue_t* queue);
cnrtRet_t cnrtQueueCreateWithPriority(cnrtQueue_t* queue, unsigned flags, int priority);
cnrtRet_t cnrtQueueSync(cnrtQueue_t queue);
cnrtRet_t cnrtQueueQuery(cnrtQueue_t queue);
cnrtRet_t cnrtQueueDestroy(cnrtQueue_t queue);

// The time between two notifiers is that of the launches between them, by the cost model.
cnrtRet_t cnrtNotifierCreate(cnrtNotifier_t* notifier);
cnrtRet_t cnrtNotifierCreateWithFlags(cnrtNotifier_t* notifier, unsigned flags);
cnrtRet_t cnrtPlaceNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue);
cnrtRet_t cnrtWaitNotifier(cnrtNotifier_t notifier);
cnrtRet_t cnrtQueryNotifier(cnrtNotifier_t notifier);
cnrtRet_t cnrtQueueWaitNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue, unsigned flags);
cnrtRet_t cnrtNotifierDuration(cnrtNotifier_t start, cnrtNotifier_t end, float* microseconds);
cnrtRet_t cnrtNotifierElapsedTime(cnrtNotifier_t start, cnrtNotifier_t end, float* milliseconds);
cnrtRet_t cnrtNotifierDestroy(cnrtNotifier_t notifier);

cnrtRet_t cnrtMalloc(void** address, size_t bytes, SIM_AT);
cnrtRet_t cnrtMallocConstant(void** address, size_t bytes, SIM_AT);
cnrtRet_t cnrtFree(void* address);
cnrtRet_t cnrtHostMalloc(void** address, size_t bytes);
cnrtRet_t cnrtFreeHost(void* address);
cnrtRet_t cnrtPointerGetAttributes(cnrtPointerAttributes_t* attributes, const void* address);
cnrtRet_t cnrtMemset(void* address, int byte, size_t bytes);
cnrtRet_t cnrtMemsetAsync(void* address, int byte, size_t bytes, cnrtQueue_t queue);
cnrtRet_t cnrtMemcpy(void* dst, const void* src, size_t bytes, cnrtMemTransDir_t direction);
cnrtRet_t cnrtMemcpyAsync(void* dst, const void* src, size_t bytes, cnrtQueue_t queue,
                          cnrtMemTransDir_t direction);
cnrtRet_t cnrtMemcpy2D(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, size_t width,
                       size_t height, cnrtMemTransDir_t direction);
#define cnrtMemcpyAsync_V2 cnrtMemcpyAsync
#define cnrtMemcpyAsync_V3 cnrtMemcpyAsync

// Converts host arrays. Quantising is not simulated, so `quantised` must be null.
cnrtRet_t cnrtCastDataType_V2(const void* src, cnrtDataType_V2_t from, void* dst,
                              cnrtDataType_V2_t to, int count, cnrtQuantizedParam_t quantised,
                              cnrtRoundingMode_t mode);

cnrtRet_t cnrtGetLastError();
cnrtRet_t cnrtPeekAtLastError();
const char* cnrtGetErrorStr(cnrtRet_t status);
const char* cnrtGetErrorName(cnrtRet_t status);

#define CNRT_CHECK(call)                                                                  \
  do {                                                                                    \
    if (cnrtRet_t status_ = (call)) {                                                     \
      fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #call, cnrtGetErrorStr(status_)); \
      exit(EXIT_FAILURE);                                                                 \
    }                                                                                     \
  } while (0)

namespace bang {

// What `kernel<<<grid, type, queue>>>(...)` is rewritten to.
class Launcher {
 public:
  Launcher(cnrtDim3_t grid, cnrtFunctionType_t type, cnrtQueue_t queue, SIM_AT);
  template <class Lambda>
  SIM_API void operator()(Lambda call) const {
    run(sim::call_lambda<Lambda>, &call);
  }
  void run(void (*body)(void*), void* context) const;

 private:
  cnrtDim3_t grid_;
  cnrtFunctionType_t type_;
  sim::Site at_;
};

}  // namespace bang
