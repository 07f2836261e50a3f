// What the headers ask of the runtime. Each call finds the kernel's line from its return address.
#pragma once

#include "sim/types.h"

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

namespace gpu {

using sim::Rounding;
using sim::Site;

// ---- Launches

struct Launch {
  dim3 grid, block;
  size_t shared_bytes = 0;
  Site at{nullptr, 0};
  const void* kernel = nullptr;  // Null if overloads or deduced template arguments hide it.
};
// Each thread calls body(context), and may read that many bytes of the context.
void launch_from_host(const Launch& launch, void (*body)(void*), void* context, size_t bytes);

// ---- Threads

struct Tally {
  int yes, no;
};
Tally block_barrier(bool predicate);

enum class WarpCall { Sync, Shuffle, Vote, Match, Reduce, Matrix };
struct Gathered {
  uint32_t lanes;          // Those that took part.
  const uint64_t* values;  // By lane.
};
// Waits for the lanes in `mask`, each of which offers a value.
Gathered gather(WarpCall call, uint32_t mask, uint64_t value);
enum class Shuffle { Index, Up, Down, Xor };
uint64_t shuffle(Shuffle mode, uint32_t mask, uint64_t value, unsigned operand, int width);
uint32_t active_lanes();
void fence();
[[noreturn]] void trap();

// ---- Memory

struct ThreadLocalIndex {
  size_t module, offset;
};
void* shared_address(const ThreadLocalIndex& index, const void* caller);
// These two move the bytes of an atomic operation. No other thread runs in between.
uint64_t atomic_load(const void* address, size_t bytes);
void atomic_store(void* address, size_t bytes, uint64_t value);
void copy_async(void* to, const void* from, size_t bytes, size_t zeros);
void commit_copies();
void await_copies(size_t batches_left);

// ---- Numbers

enum class Operation { Add, Subtract, Multiply, Divide, Root, MultiplyAdd };
[[gnu::const]] float compute(Operation operation, Rounding rounding, float a, float b, float c);
[[gnu::const]] double compute(Operation operation, Rounding rounding, double a, double b, double c);
// a * b + c, with an inexact result made odd, so that rounding it again to 16 bits is exact.
[[gnu::const]] double multiply_add_to_odd(double a, double b, double c);

template <class T>
using Same = std::enable_if_t<true, T>;  // For an argument that converts to another's type.

template <size_t Bytes>
using Bits = std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, uint64_t>>;

template <class T>
uint64_t bits_of(T value) {
  return __builtin_bit_cast(Bits<sizeof(T)>, value);
}

template <class T>
T from_bits(uint64_t bits) {
  return __builtin_bit_cast(T, Bits<sizeof(T)>(bits));
}

}  // namespace gpu
