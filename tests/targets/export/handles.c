// Misuses the interface of test_cpu_export.py's network, and then runs two handles at once.
// Its arguments are weights files that must be refused. The linker sends allocations through it.
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "co_net.h"

enum { ROWS = 5000, RESULTS = 18 };

static atomic_int allocations;
static int failing = -1;  // The number of the allocation that fails.

void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
int __real_posix_memalign(void**, size_t, size_t);

static int fails(void) { return allocations++ == failing; }
void* __wrap_malloc(size_t bytes) { return fails() ? NULL : __real_malloc(bytes); }
void* __wrap_calloc(size_t count, size_t each) { return fails() ? NULL : __real_calloc(count, each); }
int __wrap_posix_memalign(void** address, size_t alignment, size_t bytes) {
  return fails() ? 1 : __real_posix_memalign(address, alignment, bytes);
}

static float x[ROWS][40];
static const int64_t picked[2] = {ROWS - 2, 1};

typedef struct {
  co_net_handle* handle;
  int rows;
  float expected[RESULTS];
} Work;

static void* repeat(void* argument) {
  const Work* work = argument;
  for (int turn = 0; turn < 20; ++turn) {
    float found[RESULTS] = {0};
    const float* start = x[ROWS - work->rows];
    assert(!co_net_run(work->handle, start, picked, found, work->rows, NULL, 0, NULL, NULL));
    assert(!memcmp(found, work->expected, sizeof found));
  }
  return NULL;
}

int main(int count, char** files) {
  size_t bytes;
  co_net_handle* handle = (co_net_handle*)x;
  assert(co_net_workspace_bytes(ROWS, NULL) == CO_NULL_POINTER);
  assert(co_net_workspace_bytes(INT64_C(1) << 55, &bytes) == CO_BAD_SHAPE);
  assert(!co_net_workspace_bytes(ROWS, &bytes));
  assert(co_net_create("missing", bytes, &handle) == CO_NO_WEIGHTS && !handle);
  assert(co_net_create(NULL, bytes, &handle) == CO_NO_WEIGHTS);
  assert(co_net_create("data", bytes, &handle) == CO_NO_WEIGHTS);
  for (int n = 1; n < count; ++n) assert(co_net_create(files[n], bytes, &handle) == CO_BAD_WEIGHTS);
  assert(co_net_create("weights.bin", bytes, NULL) == CO_NULL_POINTER);
  assert(co_net_create("weights.bin", SIZE_MAX, &handle) == CO_OUT_OF_MEMORY);
  assert(co_net_destroy(NULL) == CO_NULL_POINTER);
  for (failing = 0; failing < 4; ++failing) {
    allocations = 0;
    assert(co_net_create("weights.bin", bytes, &handle) == CO_OUT_OF_MEMORY && !handle);
  }
  failing = -1;

  for (int n = 0; n < ROWS * 40; ++n) x[n / 40][n % 40] = n * 7 % 1009 / 500.0f;
  Work works[2] = {{.rows = ROWS}, {.rows = ROWS - 1}};
  char* workspace = malloc(bytes + 1);
  assert(!co_net_create("weights.bin", 0, &handle));
  for (int n = 0; n < 2; ++n) assert(!co_net_create("weights.bin", bytes, &works[n].handle));

  allocations = 0;
  float out[RESULTS] = {0};
  co_bad_value bad;
  assert(co_net_run(handle, x, picked, out, ROWS, NULL, 0, NULL, &bad) == CO_SMALL_WORKSPACE);
  assert(co_net_run(handle, x, (int64_t[]){0, ROWS}, out, ROWS, workspace, bytes, NULL, &bad) ==
         CO_BAD_VALUE);
  assert(bad.condition == 0 && bad.position == 1 && out[0] == 0);
  for (int n = 0; n < 2; ++n)
    assert(!co_net_run(handle, x[n], picked, works[n].expected, works[n].rows, workspace + 1, bytes,
                       &(int32_t){1}, NULL));
  pthread_t other;
  assert(!pthread_create(&other, NULL, repeat, &works[1]));
  repeat(&works[0]);
  pthread_join(other, NULL);
  assert(allocations == 0);

  int status;
  if (!fork()) alarm(60), repeat(&works[0]), _exit(0);  // A child has none of the workers.
  assert(wait(&status) > 0 && status == 0);

  free(workspace);
  assert(!co_net_destroy(handle) && !co_net_destroy(works[0].handle));
  assert(!co_net_destroy(works[1].handle));
  puts("passed");
}
