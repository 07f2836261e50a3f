// From compiler-ops. What the launcher needs on any target: sizes, the weights file and handles.
// It is both C and C++, and follows the project's own header and device.h.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define HOST_TRY(call)             \
  do {                             \
    const co_status found = call;  \
    if (found) return found;       \
  } while (0)

// Arithmetic on extents. What is too large for an array stays so, and never overflows.

#define HOST_MAX_BYTES (INT64_C(1) << 56)
#define HOST_HUGE (INT64_C(1) << 58)

static inline int64_t host_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t host_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t host_div(int64_t a, int64_t b) { return b ? a / b : 0; }
static inline int64_t host_mod(int64_t a, int64_t b) { return b ? a % b : 0; }
static inline int64_t host_floor_mod(int64_t a, int64_t b) { return b ? (a % b + b) % b : 0; }
static inline int64_t host_floor_div(int64_t a, int64_t b) {
  return host_div(a - host_floor_mod(a, b), b);
}
static inline int64_t host_mul(int64_t a, int64_t b) {
  if (!a || llabs(b) <= HOST_HUGE / llabs(a)) return a * b;
  return (a < 0) == (b < 0) ? HOST_HUGE : -HOST_HUGE;
}

// -1 if an extent is negative or the array is too large.
static inline int64_t host_bytes(int64_t bytes, const int64_t* shape, size_t rank) {
  int is_empty = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0 || shape[axis] > HOST_MAX_BYTES / bytes) return -1;
    is_empty |= shape[axis] == 0;
    bytes *= host_max(shape[axis], 1);
  }
  return is_empty ? 0 : bytes;
}

#define HOST_MEASURE(result, element_bytes, ...)                             \
  do {                                                                       \
    const int64_t shape[] = {__VA_ARGS__};                                   \
    result = host_bytes(element_bytes, shape, sizeof shape / sizeof *shape); \
    if (result < 0) return CO_BAD_SHAPE;                                     \
  } while (0)

// Where the next array of the workspace may start. An empty one keeps an element, for guarded loads.
static inline int64_t host_after(int64_t at, int64_t bytes) {
  const int64_t units = (host_max(bytes, 1) + DEVICE_ALIGNMENT - 1) / DEVICE_ALIGNMENT;
  return host_min(at + units * DEVICE_ALIGNMENT, HOST_HUGE);
}

static inline char* host_aligned(void* workspace) {
  return (char*)workspace + -(uintptr_t)workspace % DEVICE_ALIGNMENT;
}

// A seed of 0 asks for a fresh one.
static inline co_status host_draw(double* seed) {
  uint64_t bits;
  if (*seed != 0) return CO_SUCCESS;
  if (getentropy(&bits, sizeof bits)) return CO_DEVICE_ERROR;
  *seed = (double)(bits % ((UINT64_C(1) << 53) - 1) + 1);
  return CO_SUCCESS;
}

// The weights file is this header, and then the weights as they lie on the device.
typedef struct {
  uint64_t magic, format, bytes, checksum;
} HostWeights;

enum { HOST_CHUNK_BYTES = 1 << 22 };

// Each word is mixed with its position, so that the sum also finds words that have changed places.
static inline uint64_t host_checksum(const uint64_t* words, uint64_t first, uint64_t count) {
  uint64_t sum = 0;
  for (uint64_t n = 0; n < count; ++n) {
    uint64_t word = words[n] + (first + n) * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ word >> 32) * UINT64_C(0xd6e8feb86659fd93);
    sum += word ^ word >> 32;
  }
  return sum;
}

// In chunks, so that the host never holds the weights.
static inline co_status host_upload(FILE* file, const HostWeights* expected, void** weights) {
  HostWeights header;
  if (fread(&header, sizeof header, 1, file) != 1 || memcmp(&header, expected, sizeof header))
    return ferror(file) ? CO_NO_WEIGHTS : CO_BAD_WEIGHTS;
  if (!device_allocate(weights, header.bytes)) return CO_OUT_OF_MEMORY;
  uint64_t* chunk = (uint64_t*)malloc(host_min(header.bytes, HOST_CHUNK_BYTES));
  co_status status = chunk ? CO_SUCCESS : CO_OUT_OF_MEMORY;
  uint64_t sum = 0;
  for (uint64_t done = 0; done < header.bytes && !status; done += HOST_CHUNK_BYTES) {
    const size_t bytes = host_min(header.bytes - done, HOST_CHUNK_BYTES);
    if (fread(chunk, bytes, 1, file) != 1) status = CO_BAD_WEIGHTS;
    else if (!copy_to_device((char*)*weights + done, chunk, bytes)) status = CO_DEVICE_ERROR;
    else sum += host_checksum(chunk, done / 8, bytes / 8);
  }
  free(chunk);
  if (!status && (sum != header.checksum || fgetc(file) != EOF)) return CO_BAD_WEIGHTS;
  return status;
}

// What a handle is. A run changes none of these fields.
typedef struct {
  void *weights, *workspace;
  size_t workspace_bytes;
} HostHandle;

static inline void host_destroy(HostHandle* handle) {
  if (handle->weights) device_free(handle->weights);
  if (handle->workspace) device_free(handle->workspace);
  free(handle);
}

static inline co_status host_fill(HostHandle* handle, const char* path, const HostWeights* weights) {
  if (weights->bytes) {
    FILE* file = path ? fopen(path, "rb") : NULL;
    if (!file) return CO_NO_WEIGHTS;
    const co_status status = host_upload(file, weights, &handle->weights);
    fclose(file);
    if (status) return status;
  }
  const size_t bytes = handle->workspace_bytes;
  if (bytes > HOST_MAX_BYTES || (bytes && !device_allocate(&handle->workspace, bytes)))
    return CO_OUT_OF_MEMORY;
  return CO_SUCCESS;
}

static inline co_status host_create(const char* path, const HostWeights* weights,
                                    size_t workspace_bytes, HostHandle** made) {
  HostHandle* handle = (HostHandle*)calloc(1, sizeof(HostHandle));
  if (!handle) return CO_OUT_OF_MEMORY;
  handle->workspace_bytes = workspace_bytes;
  const co_status status = host_fill(handle, path, weights);
  if (status) host_destroy(handle);
  else *made = handle;
  return status;
}
