// From compiler-ops. Memory for the CPU, under the names that every target's project uses.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// Null, or the most threads that a run may use.
typedef int32_t* Stream;

static inline bool device_open(Stream* stream) { return *stream = NULL, true; }
static inline void device_close(Stream stream) { (void)stream; }
static inline bool device_wait(Stream stream) { return (void)stream, true; }

// Large blocks ask for huge pages, which spare a network most of its TLB misses.
static inline bool device_allocate(void** address, size_t bytes) {
  const size_t alignment = bytes < (size_t)1 << 22 ? 64 : (size_t)1 << 21;
  if (posix_memalign(address, alignment, bytes)) return *address = NULL, false;
#ifdef MADV_HUGEPAGE
  if (alignment > 64) madvise(*address, bytes, MADV_HUGEPAGE);
#endif
  return true;
}
static inline void device_free(void* address) { free(address); }

static inline bool copy_to_device(void* to, const void* from, size_t bytes) {
  return memcpy(to, from, bytes), true;
}
static inline bool copy_to_host(void* to, const void* from, size_t bytes) {
  return memcpy(to, from, bytes), true;
}
