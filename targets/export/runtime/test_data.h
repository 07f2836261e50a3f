// From compiler-ops. Reads the files in data/ and compares results with them. It is both C and C++.
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"

static const char *test_folder = "data", *test_weights = "weights.bin";
static int test_failures = 0;

static inline void test_require(int holds, const char* what, const char* name) {
  if (holds) return;
  printf("cannot %s %s\n", what, name);
  exit(2);
}

static inline void test_expect(int holds, const char* what) {
  if (!holds) printf("FAILED: %s\n", what);
  test_failures += !holds;
}

static inline void test_status(co_status found, co_status expected, const char* what) {
  if (found != expected) printf("FAILED: %s: %s\n", what, co_status_text(found));
  test_failures += found != expected;
}

static inline void* test_allocate(size_t bytes) {
  void* device = NULL;
  test_require(!bytes || device_allocate(&device, bytes), "allocate", "an array");
  return device;
}

// NaN or -1, so that nothing passes on what an earlier run has left.
static inline void test_spoil(void* device, size_t bytes) {
  void* ones = malloc(bytes + 1);
  test_require(ones && (!bytes || copy_to_device(device, memset(ones, 0xFF, bytes), bytes)),
               "clear", "an array");
  free(ones);
}

// One of the data files, and room for as much on the device.
typedef struct {
  const char* name;
  size_t bytes;
  char* host;
  void* device;
} TestArray;

static inline TestArray test_open(const char* name, size_t bytes) {
  const TestArray array = {name, bytes, (char*)malloc(bytes + 1), test_allocate(bytes)};
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.bin", test_folder, name);
  FILE* file = fopen(path, "rb");
  test_require(array.host && file && fread(array.host, 1, bytes + 1, file) == bytes, "read", path);
  fclose(file);
  return array;
}

static inline void test_upload(TestArray array) {
  test_require(!array.bytes || copy_to_device(array.device, array.host, array.bytes), "upload",
               array.name);
}

static inline void test_close(TestArray array) {
  if (array.device) device_free(array.device);
  free(array.host);
}

static inline double test_float64(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline double test_float32(uint64_t bits) {
  const uint32_t word = (uint32_t)bits;
  float value;
  memcpy(&value, &word, sizeof value);
  return value;
}

static inline double test_bfloat16(uint64_t bits) { return test_float32(bits << 16); }

static inline double test_float16(uint64_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                     : ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

// `decode` is null for integers, which must match exactly. So must NaN and each infinity.
static inline void test_compare(TestArray expected, TestArray written, size_t width,
                                double (*decode)(uint64_t), double relative, double absolute) {
  char* found = (char*)malloc(expected.bytes + 1);
  test_require(found && (!expected.bytes || copy_to_host(found, written.device, expected.bytes)),
               "download", expected.name);
  size_t count = expected.bytes / width, wrong = 0;
  for (size_t i = 0; i < count; ++i) {
    uint64_t got_bits = 0, wanted_bits = 0;
    memcpy(&got_bits, found + i * width, width);
    memcpy(&wanted_bits, expected.host + i * width, width);
    if (got_bits == wanted_bits) continue;
    const double got = decode ? decode(got_bits) : got_bits;
    const double wanted = decode ? decode(wanted_bits) : wanted_bits;
    const int close = isfinite(wanted) && fabs(got - wanted) <= absolute + relative * fabs(wanted);
    if (decode && (close || (isnan(got) && isnan(wanted)))) continue;
    if (!wrong++) printf("%s[%zu] is %.9g; expected %.9g\n", expected.name, i, got, wanted);
  }
  printf("%s: %zu of %zu elements agree\n", expected.name, count - wrong, count);
  test_failures += wrong != 0;
  free(found);
}
