// What the files of the NPUs' shared runtime have in common.
#pragma once

#include <ucontext.h>

#include <deque>
#include <memory>
#include <unordered_map>

#include "process.h"
#include "sim/waits.h"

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
  bool polls = false;  // It has been seen to spin on global memory.
  uint64_t count = 0;
  double cycles = 0;
};
extern std::vector<Origin> origins;

struct Touch {
  uint32_t number = 0;  // In its pipe, from 1; 0 is no access.
  uint32_t origin = 0, core = 0;
};
bool is_concurrent(const Touch& touch);  // By another core, and nothing orders it before now.
void report_race(const char* call, const char* verb, Site at, const char* address,
                 const Touch& earlier, const char* earlier_verb);
std::string place_of(const char* address);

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

// ---- polls.cpp

// Tells a loop that spins on global memory from a race.
struct Polls {
  struct Visit {  // A line's reads of one address since the core last did anything else.
    uint64_t stack, chip, writes;
    int count;
  };
  struct Suspect {  // A read that is a race unless it turns out to be such a loop's.
    uint32_t origin;
    const char* address;
    Touch write;
    const char* verb;
  };
  std::map<std::pair<const char*, uint32_t>, Visit> visits;
  std::vector<Suspect> suspects;
  const char* frame = nullptr;  // Of the kernel's last comparison.

  // True if the read needs no further check.
  bool read(Instruction& now, char* address, size_t bytes);
  void write(Instruction& now, const char* verb, char* address, size_t bytes);
  void move_on();  // The core has done something that no spinning loop does.
  static void reset();
  static void undo_stale_read();
};

// ---- traffic.cpp

using Slots = std::map<double, double>;  // When bandwidth is taken: from, to.
void reset_traffic();
// Takes `cycles` of bandwidth from `start` on, and returns the end.
double take_bandwidth(double start, double cycles);

// ---- memory.cpp

struct NamedBuffer : Buffer {
  std::string text;
};

// One core's, or one cluster's, view of a space. A global array has just one.
struct Contents {
  std::vector<uint8_t> undefined;
  std::vector<char> parked;  // The bytes, while another view is at the space's addresses.
  char* own = nullptr;       // Or their own addresses, in a private space.
  History history;
  std::deque<NamedBuffer> buffers;
  bool fresh = true;
};

struct Space {
  std::string name;
  char* data;
  size_t bytes, margin = 0;
  bool global = false, writable = true, mapped = false, is_private = false;
  int sharers = 1;
  uint64_t members = ~0ull;
  std::deque<NamedBuffer> lasting;
  std::deque<Contents> views;
  Contents* view = nullptr;
  std::vector<uint32_t> cached;          // For each granule: when the cache took it in, or 0.
  std::map<size_t, Touch> scalar_lines;  // Cache lines that a scalar store has made dirty.
};
extern std::vector<Space*> spaces;
void reset_global_history();
void reset_on_chip_memory(int seat);
void show_memory_of(int seat, int member);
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
  int seat;          // Its group's number among those that have begun and not ended.
  Pipe pipes[kPipes];
  Slots memory_slots;
  double memory_busy = 0;
  std::shared_ptr<const Signal> seen = std::make_shared<Signal>();  // All that it has acquired.
  Polls polls;
  void* state = nullptr;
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
  std::map<const void*, AutoSync> references;
  ucontext_t context;
  const char* stack_end;
  bool ended = false, deferred = false;
  double clock = 0, turn_ends = 0;  // In step: the end of its last copy, and of its turn.
  const char* waits_in = nullptr;
  std::function<bool()> ready;  // Empty unless it waits.
  std::function<std::string()> why;
};
extern Core* running;
Core& current(Site at);
Mark finish_of(int pipe, uint32_t number);
double scalar_time(const Core& core);
void join(Mark& mark, const Mark& other);

// ---- launch.cpp, profile.cpp, scalars.cpp

struct Rates {
  double issue, branch, scalar_local, scalar_global, memory_cycles_per_byte, cache_cycles_per_byte;
  size_t queue_depth, granule, scalar_line, cache_granules;
  bool fits_cache, unaligned_on_chip;
};
extern Rates rates;
extern Launch active;
extern double earliest_time;  // In step, no core issues anything before it.
int64_t core_number(int64_t core);
void give_way();  // Lets other cores run.
void reset_barriers();

struct Totals {
  double cycles = 0, launch_cycles = 0, busy[kPipes] = {}, memory_busy = 0, matrix_cycles = 0;
  uint64_t bytes_read = 0, bytes_written = 0, on_chip = 0, cores = 0, cores_on_chip = 0;
};
extern Totals totals;
void trace(uint32_t origin, double start, double end);
void settle_raw_store();

}  // namespace sim
