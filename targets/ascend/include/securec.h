// The checked memcpy and memset that CANN's host code uses. This is not Huawei's header.
#pragma once

#include <errno.h>
#include <string.h>

#define EOK 0
using errno_t = int;

inline errno_t memcpy_s(void* to, size_t capacity, const void* from, size_t bytes) {
  if (!to || !from) return EINVAL;
  return bytes > capacity ? ERANGE : (memcpy(to, from, bytes), EOK);
}

inline errno_t memset_s(void* to, size_t capacity, int byte, size_t bytes) {
  if (!to) return EINVAL;
  return bytes > capacity ? ERANGE : (memset(to, byte, bytes), EOK);
}
