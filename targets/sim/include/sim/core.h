// What an NPU's simulator is built on: memory, pipes and launches.
//
// A vendor's header holds thin templates, which call the vendor's runtime, which calls this. The
// runtime is compiled once, optimised and not instrumented. Instructions take effect at once, in
// program order; which of them are ordered on the device, and when they run, is worked out beside.
//
//   sim::Cost cost = sim::cost_of("Add", type, at);     // Reports a call that the chip lacks.
//   sim::Instruction add("Add", cost.pipe, at);
//   if (add.read(a, bytes) & add.read(b, bytes) & add.write(out, bytes)) {
//     ...compute, and fill in sim::undefined_bits(out) from those of a and b...
//   }
//   add.finish(steps * cost.step_cycles, cost.latency);
#pragma once

#include "sim/reports.h"

namespace sim {

// ---- Costs

struct Cost {
  bool supported;
  int pipe;
  double step_cycles, latency;
};
// From Chip.instructions; cached by the address of `call`, which must be a literal.
Cost cost_of(const char* call, Type type, Site at);
Cost cost_of(const char* call, Type from, Type to, Site at);

// False when only cycles and synchronisation are asked for. Calls then skip their floating-point
// arithmetic, and no data counts as uninitialised.
bool computes();
// For the profile's share of peak: the cycles that this work would take the whole chip's matrix
// units, with no padding and no pause.
void count_matrix_work(double peak_cycles);

// ---- Memory

// On-chip memory, at host addresses that the vendor chooses (null: allocated here, with a margin
// that catches strays). Each run of `sharers` consecutive cores of a group sees its own contents
// at these addresses, which start as garbage. Call it outside a launch.
Space* add_space(const char* name, void* data, size_t bytes, int sharers = 1);
// The same for a memory that kernels reach only through the vendor's calls. Each core has it at an
// address of its own, so that taking turns copies nothing.
Space* add_private_space(const char* name, size_t bytes);
// From the next launch on, only these members of a group have it; a bit for each.
void give_space(Space* space, uint64_t members);
char* data_of(const Space* space);
// A buffer added by a running core lasts until that core ends or calls drop_buffers(); any other
// lasts for good. The name is copied. Checking the capacity is the vendor's job.
Buffer* add_buffer(Space* space, const char* name, void* data, size_t bytes);
void drop_buffers(Space* space);
void note_on_chip_use(size_t bytes);  // The profile shows the largest.
void tile_ready(const Buffer* buffer);

// Global arrays. allocate_global() leaves a margin, so that any stray access is caught.
void* allocate_global(const char* name, size_t bytes);
void register_global(const char* name, void* data, size_t bytes, bool writable = true);
bool release_global(void* data);  // For both kinds. False if no array starts there.

Space* space_at(const void* address);          // Null for the stack and other host memory.
const Buffer* buffer_at(const void* address);  // Null between buffers; in a margin, its array.
bool is_global(const Space* space);

// A byte for each byte of on-chip memory, with a bit set for each bit that is uninitialised; null
// for other memory. Instruction::write() leaves it alone: whoever computes a result fills it in.
uint8_t* undefined_bits(const void* address);
bool any_undefined(const void* address, size_t bytes);
// True for a floating-point scalar that was computed from uninitialised data: see scalar_load().
bool is_undefined_scalar(const void* value, Type type);

// ---- Pipes. They are numbered as in Chip.pipes.

constexpr int kPipes = SIM_PIPES;  // The most that any of the vendor's chips has.
constexpr int kScalarPipe = 0;

// What the vendor's compiler or hardware orders by itself. The vendor sorts instructions into
// kinds, a bit each. One that conflicts with an earlier one of a kind in `after` waits for it,
// where otherwise a missing synchronisation is reported.
struct AutoSync {
  uint8_t kind = 0, after = 0;
};

// One instruction. `call` must be a literal.
class Instruction {
 public:
  Instruction(const char* call, int pipe, Site at, AutoSync sync = {});
  // These check bounds (of `within`, or else of the buffer that holds the first byte) and order.
  // They return whether the host may touch the bytes, which matters when carrying on.
  bool read(const void* address, size_t bytes, const Buffer* within = nullptr);
  bool write(void* address, size_t bytes, const Buffer* within = nullptr);
  bool accumulate(void* address, size_t bytes, const Buffer* within = nullptr);  // Atomically.
  // read() and write(), then moves the bytes and their state, and checks what reaches global
  // memory.
  bool copy(void* to, const void* from, size_t bytes, const Buffer* to_within = nullptr,
            const Buffer* from_within = nullptr);
  // Reports uninitialised bytes at `from`, which are on their way to the global address `to`.
  void require_defined(const void* from, size_t bytes, const void* to);
  // The global bytes touched so far, with each access rounded out to the memory's granule.
  size_t traffic() const { return memory_bytes_ + cache_bytes_; }
  // For a copy made on behalf of several cores, which gets the shares of them all.
  void use_bandwidth_of(int cores) { shares_ = cores; }
  // For a scalar access that goes straight to memory, and so leaves no cache line dirty.
  void bypass_cache() { bypasses_cache_ = true; }
  // For a write of the values already there, which is no race with another core's from this line.
  void changes_nothing() { changes_nothing_ = true; }
  double start() const;  // When its pipe can begin it.
  // Occupies the pipe for `busy` cycles, or for longer if this core's share of the memory
  // bandwidth cannot keep up. The result is ready `latency` cycles later. Call it exactly once.
  void finish(double busy, double latency = 0);

 private:
  friend struct Checker;
  friend struct Polls;
  const char* call_;
  int pipe_, shares_ = 1;
  Site at_;
  AutoSync sync_;
  uint32_t origin_, number_;
  size_t memory_bytes_ = 0, cache_bytes_ = 0;
  bool bypasses_cache_ = false, changes_nothing_ = false, is_first_access_ = true;
  const Buffer* stored_to_ = nullptr;
};

// Accesses by the scalar unit through a vendor's call; those through raw pointers are seen without
// help. An uninitialised floating-point value loads as a marked NaN, and is reported when it
// reaches a comparison or global memory. An integer cannot carry a mark, and a raw pointer does
// not tell its type, so those are reported when they are loaded.
void scalar_load(const char* call, void* value, const void* address, Type type, Site at,
                 AutoSync sync, const Buffer* within = nullptr);
void scalar_store(const char* call, void* address, const void* value, Type type, Site at,
                  AutoSync sync, const Buffer* within = nullptr);
// For a vendor's call that returns a reference: accesses at this address get `sync` from now on.
void order_accesses_at(const void* address, AutoSync sync);
void spend_scalar_cycles(double cycles);
// For what the host's compiler adds to the kernel's own work, which no device does.
void waive_next_comparison();
void waive_accesses(size_t count);

// A point in a pipe's work: what is done by then, and when.
struct Mark {
  uint32_t done[kPipes] = {};
  double time = 0;
};
Mark mark(int pipe);                    // After everything issued to the pipe so far.
void wait(int pipe, const Mark& mark);  // The pipe's later work starts after the mark.
// A wait by the scalar pipe holds back all pipes, since it issues their work.
void drain(int pipe);  // Every pipe's later work starts after this pipe's earlier work.
void drain_all();

// ---- Launches

struct Launch {
  Site at = Site::here();
  int64_t cores = 1;          // Logical cores, each of which runs the body once.
  int group = 1;              // This many consecutive cores run together and may meet at barriers.
  int groups_at_once = 0;     // What the chip holds; 0 is its cores / group.
  int memory_users = 0;       // Cores that share the bandwidth; 0 is all that run at once.
  double memory_gbps = 0;     // The bandwidth that this launch can reach; 0 is the chip's.
  double overhead_share = 1;  // How much of the chip's launch_cycles this launch costs.
  uint8_t in_order = 1;       // A bit for each pipe that finishes an instruction before the next.
  AutoSync raw_pointers;      // For the scalar unit's accesses through raw pointers.
  const char* (*core_name)(int64_t core) = nullptr;  // For reports, if a number will not do.
  int64_t (*core_number)(int64_t core) = nullptr;    // For reports and dumps, if not the index.
  void (*resumed)() = nullptr;  // Called when a core goes on after others have run.
  int cores_on_chip = 0;        // Of the launch's kind, for the profile; 0 is the chip's cores.
  // For cores that read the same data. They take turns in the order of their clocks, so that the
  // cache sees their accesses as it would on the chip, and they queue for the whole bandwidth.
  bool in_step = false;
};
// Runs body(context) on each core, one at a time. A core runs until it ends or waits for another.
void launch(const Launch& launch, void (*body)(void*), void* context);
// For a kernel that says first of all what cores it needs: launch() returns, with nothing done.
void abandon_launch();
bool in_kernel();
double cycles_so_far();  // Of the launches that have ended, with their overheads.
int64_t core_index();
int64_t core_count();
void*& core_state();  // The vendor's own, for the running core.
// Drains this core's pipes, then waits until `participants` cores of its group have called with
// this `key`. One that can never fill is reported, and blames an absent core of `expected`, which
// has a bit for each of the group's first 64.
void barrier(const char* call, int64_t key, int participants, Site at, uint64_t expected = ~0ull);

// ---- What each vendor's runtime defines

// Launches the entry for Kernel.run(). `grid` is its `blocks`, padded with ones; read anything
// else with setting().
void launch_entry(const int64_t grid[3], Site at, void (*body)(void*), void* context);

}  // namespace sim
