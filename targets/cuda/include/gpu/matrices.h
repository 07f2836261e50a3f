// What the tensor cores' calls ask of the runtime: nvcuda::wmma's, and those of inline PTX.
#pragma once

#include "gpu/calls.h"

namespace gpu {

enum class Element : uint8_t { F16, BF16, TF32, S8, U8, F32, S32, F64 };

constexpr int size_of(Element element) {
  constexpr int sizes[] = {2, 2, 4, 1, 1, 4, 4, 8};
  return sizes[int(element)];
}

// A matrix that the lanes of a warp share. The second factor is described by its transpose.
struct Fragment {
  Element element;
  bool is_total;
  int rows, columns;
  void* values;  // This lane's.
};

// d = a * b + c. With `saturates`, an integer total stops at the ends of its range.
void multiply_fragments(const char* call, int capability, const Fragment& d, const Fragment& a,
                        const Fragment& b, const Fragment& c, bool saturates);
// `pitch` is the distance in elements between rows, or between columns if `is_transposed`.
void move_fragment(const Fragment& fragment, void* memory, unsigned pitch, bool is_transposed, bool stores);
void mark_unwritten(void* values, size_t bytes);
// ldmatrix: `count` 8 x 8 matrices of 16-bit elements, of which each lane names one row.
void load_matrices(uint32_t* registers, int count, bool is_transposed, const void* row);

// Rounds to the nearest, and away from zero on a tie.
inline float to_tf32(float x) {
  uint32_t bits = __builtin_bit_cast(uint32_t, x);
  return __builtin_bit_cast(float, x != x ? 0x7FFFE000 : (bits + 0x1000) & 0xFFFFE000);
}

}  // namespace gpu
