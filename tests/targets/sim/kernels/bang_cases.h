// For many small kernels in one entry, which runs the CASE that starts on line `pick`.
// `out` and `in` hold 1024 floats, and `in` counts up from 0.
#pragma once

#include <bang.h>

__nram__ float a[256], b[256], c[256];
__mlu_shared__ float shared[256];

#define CASE if (pick == __LINE__)

// Macros, so that a report has the case's line. The count is 256 unless it is given.
#define FIRST(value, ...) value
#define load(to, ...) __memcpy(to, in, 4 * FIRST(__VA_ARGS__ __VA_OPT__(, ) 256), GDRAM2NRAM)
#define store(from, count) __memcpy(out, from, 4 * (count), NRAM2GDRAM)
#define LOAD_A __memcpy_async(a, in, 64, GDRAM2NRAM)
#define STORE_A __memcpy_async(out, a, 64, NRAM2GDRAM)
#define DOUBLE_A __bang_add(a, a, a, 16)
