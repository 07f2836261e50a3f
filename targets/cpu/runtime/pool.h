// From compiler-ops. The threads behind every parallel loop of this library.
//
// A job is a number of tasks. Whoever lowers `unclaimed` owes it one task, and the job's fields stay
// valid until `unfinished` reaches zero. Each thread looks for that task from the start of its own
// share, so that from call to call the same data tends to meet the same core's cache.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  POOL_MAX_THREADS = 1024,
  POOL_TASKS_EACH = 16,  // Several tasks for a thread even out a late start.
  POOL_POLLS = 400,      // A worker stays awake for about 0.1 ms, in case another job follows.
  POOL_STACK_BYTES = 8 << 20,
};

// Runs one of `count` tasks on the thread with that number. It returns 0, or else has failed.
typedef int PoolTask(void* job, int task, int count, int thread);

static struct {
  int size, started;  // Both count the caller's thread.
  pthread_t workers[POOL_MAX_THREADS];
  pthread_mutex_t mutex;
  pthread_cond_t wakeup;
  PoolTask* task;
  void* job;
  int count;
  int avoided;  // The core that the workers keep off, or -1.
  atomic_int wanted, failed, busy, sleepers, stopping;
  _Alignas(64) atomic_int unclaimed;
  _Alignas(64) atomic_int unfinished;
  _Alignas(64) atomic_char taken[POOL_MAX_THREADS * POOL_TASKS_EACH];
} pool;

static void pool_work(int thread) {
  for (int left = pool.unclaimed; left > 0; left = pool.unclaimed) {
    if (!atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) continue;
    int task = thread * pool.count / pool.wanted % pool.count;
    while (pool.taken[task] || atomic_exchange(&pool.taken[task], 1)) task = (task + 1) % pool.count;
    if (pool.task(pool.job, task, pool.count, thread)) pool.failed = 1;
    --pool.unfinished;
  }
}

static bool pool_needs(int thread) { return pool.unclaimed > 0 && thread < pool.wanted; }

static void* pool_serve(void* number) {
  const int thread = (int)(intptr_t)number;
  for (int polls = 0; !pool.stopping; ++polls) {
    if (pool_needs(thread)) {
      pool_work(thread);
      polls = 0;
    } else if (polls < POOL_POLLS) {
      sched_yield();
    } else {
      pthread_mutex_lock(&pool.mutex);
      ++pool.sleepers;
      while (!pool_needs(thread) && !pool.stopping) pthread_cond_wait(&pool.wakeup, &pool.mutex);
      --pool.sleepers;
      pthread_mutex_unlock(&pool.mutex);
      polls = 0;
    }
  }
  return NULL;
}

static void pool_wake(void) {
  pthread_mutex_lock(&pool.mutex);
  pthread_mutex_unlock(&pool.mutex);
  pthread_cond_broadcast(&pool.wakeup);
}

// Needs `busy`. If the system refuses a thread, the others do its share.
static void pool_hire(void) {
  pthread_attr_t attributes;
  if (pool.started == pool.size || pthread_attr_init(&attributes)) return;
  pthread_attr_setstacksize(&attributes, POOL_STACK_BYTES);
  while (pool.started < pool.size && !pthread_create(&pool.workers[pool.started], &attributes,
                                                     pool_serve, (void*)(intptr_t)pool.started))
    ++pool.started;
  pthread_attr_destroy(&attributes);
}

// Needs `busy`. In a virtual machine, Linux often wakes a worker on the caller's core although another
// is idle, and takes tens of milliseconds to part them.
static void pool_keep_workers_away(void) {
#ifdef CPU_COUNT
  static cpu_set_t allowed, given;  // The workers' cores, with the caller's and without.
  const int core = sched_getcpu();
  if (core == pool.avoided || core < 0 || core >= CPU_SETSIZE || pool.started < 2) return;
  pool.avoided = core;
  cpu_set_t own, theirs;
  if (sched_getaffinity(0, sizeof own, &own) ||
      pthread_getaffinity_np(pool.workers[1], sizeof theirs, &theirs))
    return;
  // A mask that someone else has set, as taskset does, holds.
  if (!CPU_EQUAL(&theirs, &given) || CPU_EQUAL(&theirs, &own)) allowed = theirs;
  given = allowed;
  CPU_CLR(core, &given);
  for (int thread = 1; thread < pool.started; ++thread)  // The system refuses an empty mask.
    pthread_setaffinity_np(pool.workers[thread], sizeof given, &given);
#endif
}

// On up to `threads`. A caller that finds the pool busy works alone rather than wait.
static int pool_run(PoolTask* task, void* job, int64_t trips, int threads) {
  if (threads > pool.size) threads = pool.size;
  if (trips < 2 || threads < 2 || atomic_exchange(&pool.busy, 1)) return task(job, 0, 1, 0);
  pool_hire();
  pool_keep_workers_away();
  const int count = trips < threads * POOL_TASKS_EACH ? (int)trips : threads * POOL_TASKS_EACH;
  for (int n = 0; n < count; ++n) atomic_store_explicit(&pool.taken[n], 0, memory_order_relaxed);
  pool.task = task, pool.job = job, pool.count = count;
  pool.wanted = threads;
  pool.failed = 0;
  pool.unfinished = count;
  pool.unclaimed = count;
  if (pool.sleepers) pool_wake();
  pool_work(0);
  while (pool.unfinished) sched_yield();
  const int failed = pool.failed;
  pool.busy = 0;
  return failed;
}

// The least quota of this process's control group and of those above it, in cores.
static long pool_quota(long cores) {
  char line[4096] = "", path[4200];
  FILE* file = fopen("/proc/self/cgroup", "r");
  while (file && fgets(line, sizeof line, file) && strncmp(line, "0::", 3)) continue;
  if (file) fclose(file);
  if (strncmp(line, "0::", 3)) return cores;
  line[strcspn(line, "\n")] = 0;
  for (char* last = line; last;) {
    long quota, period;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", line + 3);
    if ((file = fopen(path, "r"))) {
      if (fscanf(file, "%ld %ld", &quota, &period) == 2 && period > 0 && quota / period < cores)
        cores = (quota + period - 1) / period;
      fclose(file);
    }
    if ((last = strrchr(line, '/'))) *last = 0;
  }
  return cores;
}

static long pool_cores(void) {
  const char* setting = getenv("COMPILER_OPS_NUM_THREADS");
  if (setting && atol(setting) > 0) return atol(setting);
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed)) return pool_quota(CPU_COUNT(&allowed));
#endif
  return pool_quota(sysconf(_SC_NPROCESSORS_ONLN));
}

// With no workers: at the start, and in a forked child, which has none of its parent's threads.
static void pool_reset(void) {
  pool.started = 1, pool.avoided = -1;
  pool.busy = pool.unclaimed = pool.sleepers = 0;
  pthread_mutex_init(&pool.mutex, NULL);
  pthread_cond_init(&pool.wakeup, NULL);
}

static void pool_open(void) {
  const long cores = pool_cores();
  pool.size = cores < 1 ? 1 : cores > POOL_MAX_THREADS ? POOL_MAX_THREADS : (int)cores;
  pool_reset();
  pthread_atfork(NULL, NULL, pool_reset);
  pool_hire();
}

// The workers must be gone before the library is unloaded.
__attribute__((destructor)) static void pool_close(void) {
  if (!pool.size || atomic_exchange(&pool.busy, 1)) return;
  pool.stopping = 1;
  pool_wake();
  for (int thread = 1; thread < pool.started; ++thread) pthread_join(pool.workers[thread], NULL);
}
