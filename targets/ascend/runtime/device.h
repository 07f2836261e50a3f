// What the files of the Ascend runtime have in common.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "kernel_operator.h"
#include "sim/waits.h"

namespace sim::ascend {

using AscendC::Hardware;
constexpr int kBlock = 32, kRepeat = 256, kEventIds = 8, kMemories = int(Hardware::MAX);

struct Figures {
  size_t unified_buffer, scratch;
  int64_t max_repeats, max_copy_rows, max_buffers, max_queue_buffers;
  double load_repeat, store_repeat, move_repeat, load_latency, store_latency, copy, row;
  double vector_call, vector_latency, count_mode_latency, flag, core_flag_latency, scalar_local;
  AutoSync vector_sync, copy_sync, scalar_sync;
};
extern Figures chip;

struct Memory {
  const char* name;
  size_t bytes;
  Space* space;
};
extern Memory memories[kMemories];

struct Mix {  // The cores in each block of the launch. The Cube core is the first.
  int cubes, vectors;
};
extern Mix mix;

struct Slot {  // One buffer of a queue.
  const Buffer* buffer;
  enum { Free, Held, Enqueued } state = Free;
  Mark mark;  // When it was last enqueued or freed.
  Site at{nullptr, 0};
};

struct Queue {
  std::vector<Slot> slots;
  std::deque<size_t> enqueued;
  size_t next = 0;
};

struct Flag {
  bool is_set = false, is_allocated = false;
  Mark mark;
  Site at{nullptr, 0};
};

struct Cube;

// A core's state.
struct Device {
  Cube* cube = nullptr;  // Null on a vector core.
  uint32_t pipe_number =
      1;  // Counts resets, so that a handle from before one is known to be stale.
  AscendC::TPipe* pipe = nullptr;
  std::deque<Queue> queues;
  std::map<std::tuple<Hardware, size_t, size_t>, const Buffer*> placed;  // By address and size.
  std::deque<Buffer> absent;  // In memories that this kind of core lacks.
  size_t next_address[kMemories] = {}, top[kMemories] = {};
  int64_t buffers = 0;
  std::map<std::pair<int, int>, int64_t> queue_buffers;  // By the pipes that they lie between.
  std::map<std::pair<AscendC::HardEvent, int>, Flag> flags;
  Type atomic_type = Type::Other;  // Other: stores are plain.
  bool has_dequantise_scale = false, has_pad_value = false;
  uint64_t pad_value = 0;
  float dequantise_scale = 1;
  const char* bytes = nullptr;  // The Unified Buffer, and its uninitialised bits.
  uint8_t* undefined = nullptr;
};
extern Device* device;  // Of the running core.

const std::string& name_at(Site at);
void check_queues_are_empty();
void check_flags_are_clear();
void check_core_flags_are_clear();
void require_kernel(Site at);
inline Hardware memory_of(const View& view) { return AscendC::GetPhyType(view.position); }
inline bool core_has(Hardware memory) { return (memory == Hardware::UB) == !device->cube; }
// Reports a tensor that has no memory, lies in another, or is misaligned. False if the call cannot
// go on; so also, with no report, on the other kind of core of a mixed kernel, which skips it.
bool check_local(const char* call, const char* role, const View& view, Site at,
                 size_t alignment = kBlock, Hardware memory = Hardware::UB);
bool check_range(const char* call, const char* what, int64_t value, int64_t low, int64_t high,
                 Site at);

inline size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }
inline uint8_t* state_of(const char* data) { return device->undefined + (data - device->bytes); }

inline bool all_zero(const uint8_t* bytes, size_t count) {
  if (count == 4) return !*reinterpret_cast<const uint32_t*>(bytes);
  return !count || (!bytes[0] && !memcmp(bytes, bytes + 1, count - 1));
}

// ---- copies.cpp

// Stores to global memory as the atomic mode says. `from` need not be on the chip.
bool store_global(Instruction& store, char* to, const char* from, size_t bytes,
                  const Buffer* within);

// ---- calls.cpp

struct Operand {
  const View* view = nullptr;  // Null if the call has none.
  size_t size = 0;
  int64_t block_stride = 1, repeat_stride = 8;
  char* at(int64_t repeat, int64_t lane) const {
    size_t offset = lane * size;
    return view->data + kBlock * (repeat * repeat_stride + offset / kBlock * block_stride) +
           offset % kBlock;
  }
};

struct Run {  // Lanes that are active, and adjacent in every operand.
  int64_t lane, count;
};

// One vector instruction. Operand 0 is dst, and 1 and 2 are the sources.
class Call {
 public:
  // `widest` is the element size that sets how many lanes a repeat has.
  Call(const char* name, Cost cost, const Lanes& lanes, size_t widest, Site at);
  ~Call();
  void bind(int position, const View* view, size_t size);
  // Checks the operands that were bound. False if the call cannot go on.
  bool check(bool may_accumulate = false);
  void check_disjoint(const char* dst, size_t dst_bytes, const View& src, const char* begin,
                      size_t bytes);

  // Calls visit(repeat, lane, count). The count form is one long run of repeat 0.
  template <class Visit>
  void each_run(Visit visit) const {
    for (int64_t repeat = 0; repeat < rounds; ++repeat)
      for (const Run& run : runs) visit(repeat, run.lane, run.count);
  }

  const char* name;
  Cost cost;
  Lanes lanes;
  Site at;
  Instruction instruction;
  Operand operands[3];
  std::vector<Run> runs;
  int64_t lanes_per_repeat, repeats = 0, rounds = 0;
  bool ok;

 private:
  void find_runs();
  void touch(int position);
  void check_overlap(int position, bool may_accumulate);
};

// Calls visit(T()) with the C++ type. Its return says whether `type` was among them.
template <class... T, class Visit>
bool with_type(Type type, Visit visit) {
  return ((type == type_of<T> && (visit(T()), true)) || ...);
}

// NaN wins, and 0.0 is above -0.0.
inline float maximum(float a, float b) {
  return a != a || a > b || (a == b && std::signbit(b)) ? a : b;
}
inline float minimum(float a, float b) {
  return a != a || a < b || (a == b && std::signbit(a)) ? a : b;
}

}  // namespace sim::ascend
