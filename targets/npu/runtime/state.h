// What the files of the NPUs' shared runtime have in common.
#pragma once

#include <ucontext.h>

#include <deque>
#include <memory>
#include <unordered_map>

#include "process.h"
#include "sim/core.h"

namespace sim {

// ---- costs.cpp

const char* pipe_name(int pipe);

// ---- hazards.cpp

// A line's instructions of one kind.
struct Origin {
  const char* call;
  Site at;
  int pipe;
  uint8_t kind;
  uint64_t count = 0;
  double cycles = 0;
};
extern std::vector<Origin> origins;

// A core's work between two barriers.
struct Segment {
  int64_t core;
  uint32_t phase;
};
extern std::vector<Segment> segments;

struct Touch {
  uint32_t number = 0;  // In its pipe, from 1; 0 is no access.
  uint32_t origin = 0, segment = 0;
};

// The accesses that a later one to the same bytes may conflict with.
struct Touches {
  Touch write, atomic, foreign_read, reads[kPipes];
};
struct Span {
  size_t end;
  Touches touches;
};
using History = std::map<size_t, Span>;  // By first byte.

enum class Access { Read, Write, Atomic };

struct Checker {
  static bool access(Instruction& instruction, Access access, const void* address, size_t bytes,
                     const Buffer* within);
  static void order(Instruction& instruction, Access access, Space& space, size_t begin,
                    size_t end);
  static void conflict(Instruction& instruction, Access access, const Touch& earlier,
                       const char* earlier_verb, Space& space, size_t offset);
  static void check_scalar_lines(Instruction& instruction, Space& space, size_t begin, size_t end);
  static void count_traffic(Instruction& instruction, Access access, Space& space, size_t begin,
                            size_t end);
};

// ---- memory.cpp

struct NamedBuffer : Buffer {
  std::string text;
};

// One core's, or one cluster's, view of a space. A global array has just one.
struct Contents {
  std::vector<uint8_t> undefined;
  std::vector<char> parked;  // The bytes, while another view is at the space's addresses.
  History history;
  std::deque<NamedBuffer> buffers;
  bool fresh = true;
};

struct Space {
  std::string name;
  char* data;
  size_t bytes, margin = 0;
  bool global = false, writable = true, mapped = false;
  int sharers = 1;
  std::deque<NamedBuffer> lasting;
  std::deque<Contents> views;
  Contents* view = nullptr;
  std::vector<bool> cached;              // For each granule: has this launch touched it?
  std::map<size_t, Touch> scalar_lines;  // Cache lines that a scalar store has made dirty.
};
extern std::vector<Space*> spaces;
void reset_global_history();
void reset_on_chip_memory();
void show_memory_of(int member);
void note_store(const Buffer* array);

// ---- pipes.cpp

struct Issued {
  Mark finished;
  double start;
};

struct Pipe {
  Mark after;  // What the next instruction waits for.
  uint32_t count = 0;
  bool marked = true;  // Has a mark been taken since the last instruction?
  double free_at = 0, done_at = 0, busy = 0;
  std::vector<Issued> issued;
};

struct Countdown {  // A loop in which the scalar unit has only compared, and its clock before it.
  void* caller;
  int64_t value;
  double free_at, busy;
};

struct Core {
  int64_t index;
  int member, lane;  // Its place in the group, and the physical core that it runs on.
  Pipe pipes[kPipes];
  std::map<double, double> memory_slots;  // When its share of the bandwidth is taken.
  double memory_busy = 0;
  uint32_t segment;
  std::vector<uint32_t> phases_seen;  // For each member: its phases that ended before ours began.
  std::map<std::string, int64_t> tiles;
  const Buffer* first_output = nullptr;
  bool holds_undefined = false;
  Site undefined_at{nullptr, 0};
  const Buffer* undefined_from = nullptr;
  Site last{nullptr, 0};
  std::vector<Countdown> countdowns;  // Outermost first.
  double busy_at_countdown = 0;
  bool waives_comparison = false;
  size_t waived_accesses = 0;
  ucontext_t context;
  bool ended = false, waiting = false;
  int64_t barrier_key;
  uint64_t barrier_members;
  const char* barrier_call;
};
extern Core* running;
Core& current(Site at);
Mark finish_of(int pipe, uint32_t number);

// ---- launch.cpp, profile.cpp, scalars.cpp

struct Rates {
  double issue, branch, scalar_local, scalar_global, memory_cycles_per_byte, cache_cycles_per_byte;
  size_t queue_depth, granule, scalar_line;
  bool fits_cache, unaligned_on_chip;
};
extern Rates rates;
extern Launch active;
std::string core_name(int64_t core);
int64_t core_number(int64_t core);

struct Totals {
  double cycles = 0, launch_cycles = 0, busy[kPipes] = {}, memory_busy = 0;
  uint64_t bytes_read = 0, bytes_written = 0, on_chip = 0, cores = 0;
};
extern Totals totals;
void trace(uint32_t origin, double start, double end);
void settle_raw_store();

}  // namespace sim
