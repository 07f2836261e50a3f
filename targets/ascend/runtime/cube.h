// What the files of the Cube's runtime have in common.
#pragma once

#include <utility>

#include "device.h"

namespace sim::ascend {

constexpr int kFractal = 512, kRows = 16;

struct CubeFigures {
  double row, load_latency, l0_latency, l0a_bytes_a_cycle, l0b_bytes_a_cycle, table_bytes_a_cycle;
  double results_a_cycle, cores;
};
extern CubeFigures cube_chip;
void set_up_cube();

// With unit flags, a product and the copy of its results hand L0C to each other in small pieces.
struct UnitFlag {
  bool is_full = false;
  Mark begun;  // By whoever had it last: that work's place in the order, and its start.
  double ends = 0;
};

struct Cube {
  CubeRegisters registers;
  std::vector<UnitFlag> unit_flags;  // For each 512 bytes of L0C.
  std::vector<uint8_t> sparse_indices;
};

// Tells the core which bytes an operand covers, joining pieces that meet.
class Pieces {
 public:
  Pieces(Instruction& instruction, const View& view, bool writes)
      : instruction_(instruction), within_(view.buffer ?: buffer_at(view.data)), writes_(writes) {}
  void add(char* begin, size_t bytes) {
    if (begin != end_) finish(), begin_ = begin;
    end_ = begin + bytes;
  }
  bool finish() {  // True if the host may touch them all.
    ok_ &= writes_ ? instruction_.write(begin_, end_ - begin_, within_)
                   : instruction_.read(begin_, end_ - begin_, within_);
    begin_ = end_;
    return ok_;
  }

 private:
  Instruction& instruction_;
  const Buffer* within_;
  bool writes_, ok_ = true;
  char *begin_ = nullptr, *end_ = nullptr;
};

// The distance from a tensor's bytes to their uninitialised bits.
inline ptrdiff_t state_offset(const View& view) {
  const char* start = data_of(view.buffer->space);
  return reinterpret_cast<char*>(undefined_bits(start)) - start;
}

// The hardware puts the pipe's later work after its earlier work, at no cost in time.
inline void keep_order(int pipe) {
  Mark order = mark(pipe);
  order.time = 0;
  wait(pipe, order);
}

inline int bits_of(Type type) { return type == Type::I4 ? 4 : 8 * size_of(type); }
inline int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }

inline void copy_element(char* to, size_t to_index, const char* from, size_t from_index, int bits) {
  if (bits == 16) return void(memcpy(to + 2 * to_index, from + 2 * from_index, 2));
  if (bits == 32) return void(memcpy(to + 4 * to_index, from + 4 * from_index, 4));
  if (bits == 8) return void(to[to_index] = from[from_index]);
  int value = from[from_index / 2] >> from_index % 2 * 4 & 15, shift = to_index % 2 * 4;
  to[to_index / 2] = (to[to_index / 2] & ~(15 << shift)) | value << shift;
}

// L0A or L0B, whichever the tensor is nearer to being in, for check_local().
inline Hardware operand_memory(const View& view) {
  return memory_of(view) == Hardware::L0B ? Hardware::L0B : Hardware::L0A;
}

// ---- cube_products.cpp

// Waits for the unit flags of `bytes` of L0C to be full, or empty. Returns the cycles that the
// instruction must last so as not to overtake whoever had them.
double await_unit_flags(const char* call, int pipe, const Instruction& instruction, const View& l0c,
                        const char* begin, size_t bytes, bool full, Site at);
// After the instruction has been finished.
void leave_unit_flags(int pipe, double start, const char* begin, size_t bytes, bool full);

}  // namespace sim::ascend
