// What the files of the Ascend runtime have in common.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <string>
#include <utility>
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
inline bool has_host_code = true;  // False when Python launches the kernel.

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
  const Pool* pool = nullptr;
  int producer = PIPE_V;
};

struct Flag {
  bool is_set = false, is_allocated = false;
  Mark mark;
  Site at{nullptr, 0};
};

struct Partial {  // What a reduction has found so far.
  float value = 0;
  uint32_t index = 0;
  bool present = false, undefined = false;
};

// What the vector unit's calls leave for later ones.
struct VectorRegisters {
  uint64_t mask[2] = {AscendC::FULL_MASK, AscendC::FULL_MASK};
  bool mask_counts = false, saturates_floats = false, saturates_integers = true;
  Site mask_mode_at{nullptr, 0};
  uint8_t compared[16] = {}, compared_state[16] = {};
  bool has_compared = false, has_dequantise_scale = false, has_quantiser = false;
  float dequantise_scale = 1;
  uint64_t quantiser = 0;
  View quantisers;
  Partial sum, extreme;
  uint16_t merged[4] = {};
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
  std::map<const Buffer*, int32_t> tags;
  View spill_memory;
  Atomic atomic = Atomic::None;
  Type atomic_type = Type::F32;
  AscendC::AtomicDtype scalar_atomic_type = {};
  bool has_pad_value = false;
  uint64_t pad_value = 0;
  VectorRegisters vector;
  std::string last_drop;        // Says which DataCopy last left elements behind.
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

inline bool bit_at(const void* bits, int64_t index) {
  return static_cast<const uint8_t*>(bits)[index / 8] >> index % 8 & 1;
}

inline void mark_state(const char* data, size_t bytes, bool undefined) {
  if (computes()) memset(state_of(data), undefined ? 0xFF : 0, bytes);
}

// Within the Unified Buffer, with their state.
inline void move_bytes(char* to, const char* from, size_t bytes) {
  if (bytes == 4) memmove(to, from, 4), memmove(state_of(to), state_of(from), 4);
  else if (bytes == 2) memmove(to, from, 2), memmove(state_of(to), state_of(from), 2);
  else memmove(to, from, bytes), memmove(state_of(to), state_of(from), bytes);
}

// As SetFlag and WaitFlag would, or with one pipe a barrier: for the library's own synchronisation.
inline void order_pipes(int source, int waiter) { wait(waiter, mark(source)); }

// ---- queues.cpp

// Reports buffers in the top of the Unified Buffer, where the library keeps values of its own.
void require_scratch(const char* call, Site at);

// ---- dropped.cpp

// For the elements from byte `moved` to byte `asked` of a DataCopy, which it leaves out.
void drop_elements(Route route, size_t size, const View& dst, const View& src, size_t moved,
                   size_t asked, Site at);
// The uninitialised bytes at the end of a row whose last block starts with data. It is 0 without
// host code, since the caller is then taken to use all that a kernel stores.
size_t filler_of(const char* row, size_t bytes);
void follow_filler(const char* global, size_t bytes, Site at);
// These follow the global elements that a store left out. `to` is where a load puts them.
void forget_dropped(const void* global, size_t bytes);
void load_dropped(const char* to, const char* global, size_t bytes);
void report_dropped(const char* use, const void* global, size_t bytes);

// ---- floats.cpp

constexpr int64_t kChunk = 256;  // Elements that are converted at once.
// Of float16, bfloat16 or float32. It returns `data` itself for the last, and else fills `room`.
const float* as_floats(Type type, const void* data, int64_t count, float* room);
void store_floats(Type type, void* data, const float* values, int64_t count);
// Where SetSaturationFlag asks for it, makes 16-bit results finite.
void saturate_floats(Type type, void* data, int64_t count);

// ---- masks.cpp

// Sets or reads the mask register, as the call would, and gives the lanes that then run. In counter
// mode, those of a mask form keep their `count`, and the last repeat is cut to it.
Lanes apply_mask_register(const char* call, Lanes lanes, int64_t width, Site at);

// For an instruction that takes no mask. The strides are dst's.
inline Lanes whole_repeats(size_t size, int64_t repeats, int64_t block = 1, int64_t repeat = 8) {
  Lanes lanes(kRepeat / size, repeats, block, repeat, 1, 8);
  lanes.masking = Masking::Ignores;
  return lanes;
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

// A source's elements and their state. A scalar is a source whose step is 0.
struct Source {
  const char* data;
  const uint8_t* state;
  size_t step;
};

// Marks an element of dst as uninitialised if any bit that it is computed from is.
void propagate(char* dst, size_t size, Source a, Source b, size_t source_size, int64_t count,
               bool keeps_dst = false);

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
  // For the library's work space, which must have `bytes` and is left holding garbage.
  bool use_work(const View& work, size_t bytes);
  // The same for the high-level library, which takes what it is given, up to a float for each lane.
  void use_work(Work work, std::initializer_list<const View*> operands);

  // Calls visit(lane, count) on each run of one repeat.
  template <class Visit>
  void each_run_of(int64_t repeat, Visit visit) const {
    int64_t end = lanes_per_repeat;
    if (lanes.count) end = std::min(end, lanes.count - repeat * lanes_per_repeat);
    for (const Run& run : runs)
      if (run.lane < end) visit(run.lane, std::min(run.count, end - run.lane));
  }

  // Calls visit(repeat, lane, count). The count form is one long run of repeat 0.
  template <class Visit>
  void each_run(Visit visit) const {
    if (lanes.counted) return rounds ? visit(0, 0, lanes.count) : void();
    for (int64_t repeat = 0; repeat < rounds; ++repeat)
      each_run_of(repeat, [&](int64_t lane, int64_t count) { visit(repeat, lane, count); });
  }

  // Calls compute(dst, a, b, count) on each run, in pieces of at most kChunk. `scalar` stands for
  // a source that was not bound.
  void each_piece(Type type, const void* scalar,
                  const std::function<void(char*, Source, Source, int64_t)>& compute) const;

  int64_t extent() const {  // Past the last active lane, counting through the repeats.
    return lanes.count ?: (rounds - 1) * lanes_per_repeat + runs.back().lane + runs.back().count;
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

double number_at(Type type, const void* data);         // Exact, except for an int64 past 2^53.
void put_number(Type type, void* data, double value);  // An integer must fit.

// NaN wins, and 0.0 is above -0.0.
inline float maximum(float a, float b) {
  return a != a || a > b || (a == b && std::signbit(b)) ? a : b;
}
inline float minimum(float a, float b) {
  return a != a || a < b || (a == b && std::signbit(a)) ? a : b;
}

}  // namespace sim::ascend
