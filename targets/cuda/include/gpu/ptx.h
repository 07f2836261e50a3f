// The instructions that targets/cuda/ptx.py turns inline PTX into.
#pragma once

#include "gpu/matrices.h"

namespace gpu::ptx {

// A shared address has 32 bits, and is no pointer.
uint32_t address_of(const void* shared);
void* pointer_to(uint32_t address);
void require_capability(const char* instruction, int capability);
[[noreturn]] void refuse(const char* instruction);

struct Registers {
  uint32_t words[4];
};

template <class T>
uint32_t word(T value) {
  static_assert(sizeof(T) == 4, "this operand of inline PTX must have 32 bits");
  return __builtin_bit_cast(uint32_t, value);
}

template <class... T>
void assign(Registers from, T&... to) {
  int next = 0;
  ((to = __builtin_bit_cast(T, from.words[next++])), ...);
}

struct Form {  // Of an mma.sync, whose n is 8.
  uint8_t capability, m, k;
  Element d, a, b, c;
  bool saturates;
};
Registers mma(Form form, Registers a, Registers b, Registers c);

inline Registers ldmatrix(int count, bool is_transposed, const void* row) {
  Registers loaded;
  load_matrices(loaded.words, count, is_transposed, row);
  return loaded;
}

inline void cp_async(void* to, const void* from, size_t bytes, size_t source_bytes) {
  require_capability("cp.async", 80);
  copy_async(to, from, bytes, bytes - source_bytes);
}

inline float flushed(float x) { return __builtin_fabsf(x) < __FLT_MIN__ ? __builtin_copysignf(0, x) : x; }

}  // namespace gpu::ptx

inline size_t __cvta_generic_to_shared(const void* pointer) { return gpu::ptx::address_of(pointer); }
inline void* __cvta_shared_to_generic(size_t address) { return gpu::ptx::pointer_to(address); }
