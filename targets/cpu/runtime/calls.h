// From compiler-ops. Calls a kernel, and gives it its parallel loops and its temporary buffers.
#pragma once

#include "pool.h"

// A kernel takes a list of values, in which an array is DLPack's DLTensor.
enum { HOST_CPU = 1, HOST_FLOAT = 3, HOST_TENSOR = 7 };
typedef struct {
  int64_t type;
  union {
    int64_t integer;
    double real;
    void* pointer;
  } as;
} HostValue;
typedef struct {
  void* data;
  int32_t device, device_number, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides, byte_offset;
} HostTensor;
typedef int HostKernel(void* unused, HostValue* arguments, int count, HostValue* result);

static int64_t host_spare[8];  // An empty array may be null, and a guarded load reads an element.

#define HOST_ARRAY(address, code, bits, rank, ...)                                             \
  {HOST_TENSOR, {.pointer = &(HostTensor){host_or_spare(address), HOST_CPU, 0, rank, code, bits, \
                                          1, (int64_t[]){__VA_ARGS__}, NULL, 0}}}
#define HOST_SCALAR(value) {HOST_FLOAT, {.real = value}}

static inline void* host_or_spare(void* address) { return address ? address : host_spare; }

// A call's part of the workspace: `shared` bytes, and then `each` for every thread.
typedef struct {
  char* start;
  int64_t shared, each;
} HostRoom;

// What this thread's kernel has. Its buffers are a stack from `top` to `end`.
static _Thread_local struct HostContext {
  HostRoom room;
  char *top, *end;
  int threads;
  bool in_task;
} host_context;

static void* host_allocate(int device, int number, uint64_t bytes, int code, int bits) {
  if (!bytes) return host_spare;
  bytes = (bytes + 63) / 64 * 64;
  if (bytes > (uint64_t)(host_context.end - host_context.top)) return NULL;
  return (host_context.top += bytes) - bytes;
}

static int host_release(int device, int number, void* buffer) {
  if (buffer != host_spare && (char*)buffer < host_context.top) host_context.top = (char*)buffer;
  return 0;
}

typedef struct {
  void* unused;
  int32_t count;
} HostTasks;
typedef int HostLoop(int task, HostTasks* tasks, void* closure);
typedef struct {
  HostLoop* loop;
  void* closure;
  HostRoom room;
} HostJob;

static int host_task(void* argument, int task, int count, int thread) {
  const HostJob* job = argument;
  const struct HostContext outer = host_context;
  char* start = job->room.start + job->room.shared + thread * job->room.each;
  host_context = (struct HostContext){job->room, start, start + job->room.each, 1, true};
  const int failed = job->loop(task, &(HostTasks){NULL, count}, job->closure);
  host_context = outer;
  return failed;
}

// The closure begins with the loop's trip count.
static int host_launch(HostLoop* loop, void* closure, int unused) {
  if (host_context.in_task) return loop(0, &(HostTasks){NULL, 1}, closure);
  HostJob job = {loop, closure, host_context.room};
  return pool_run(host_task, &job, *(int64_t*)closure, host_context.threads) ? -1 : 0;
}

// The kernel's conditions on values are those from `first`. Its result names one that is broken.
static co_status host_call(HostKernel* kernel, int count, HostValue* arguments, HostRoom room,
                           int64_t first, int conditions, void* stream, co_bad_value* bad_value) {
  const int threads = stream ? *(Stream)stream : pool.size;
  room.start = host_or_spare(room.start);
  host_context = (struct HostContext){room, room.start, room.start + room.shared, threads, false};
  HostValue result = {0, {0}};
  if (kernel(NULL, arguments, count, &result)) return CO_DEVICE_ERROR;
  const int64_t word = result.as.integer;
  if (word == INT64_MAX) return CO_SUCCESS;
  if (bad_value) *bad_value = (co_bad_value){first + word % conditions, word / conditions};
  return CO_BAD_VALUE;
}
