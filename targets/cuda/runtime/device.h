// What the files of the CUDA runtime have in common.
#pragma once

#include "gpu/calls.h"
#include "process.h"

// The kernel's headers declare these as constants.
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

#define CALLER __builtin_return_address(0)

namespace gpu {

using sim::Fault;
using sim::format;
using sim::site_of;

constexpr int kLanes = 32, kMaxThreads = 1024;

struct Range {
  uintptr_t begin = 0, bytes = 0;
  bool holds(const void* address) const { return uintptr_t(address) - begin < bytes; }
};

// ---- fibers.cpp

struct Fiber;
extern Range stacks;
Fiber* take_fiber(void (*work)());  // One that is new starts in `work`; a used one carries on there.
void give_back(Fiber* fiber);
void switch_fiber(Fiber* from, Fiber* to);  // Null is the host's own stack.

// ---- threads.cpp

struct Copy {  // An asynchronous one that has not been waited for.
  void* to;
  size_t bytes, batch;
};

struct Thread {
  uint3 index;
  int number;  // In its block.
  Fiber* fiber;
  int accesses_left;  // In its turn.
  const void* waits_at;
  WarpCall call;
  uint32_t mask;
  uint64_t offer;
  std::vector<Copy> copies;
  size_t batches;
};
extern Thread* running;  // Null on the host.
void run_grid(void (*body)(void*), void* context);
void give_way();  // So that a thread which spins does not starve the one that it waits for.
// For a call that all 32 lanes must make at one place. It gives what each lane offered.
const uint64_t* meet_warp(const char* call, uint64_t value, const void* code);
std::string name_of_thread(int number);
std::string name_of_block(uint64_t number);

// ---- memory.cpp

enum class Access : uint8_t { Load, Store, Atomic };

struct Touch {        // A past access.
  uint32_t time = 0;  // 0 is none.
  uint32_t thread : 10, is_atomic : 1, in_flight : 1, instruction : 20;
};

// The accesses that a later one to the same bytes may conflict with.
struct Cell {
  Touch store;
  Touch latest, other;  // Loads and atomics. `other` is one that is not ordered before `latest`.
};

struct Counts {
  uint64_t requests = 0, sectors = 0, bytes = 0, conflicts = 0;
};

struct Array : sim::Buffer {
  std::string text;
  bool is_shared = false, writable = true, host_may_touch = false, freed = false;
  size_t margin = 0;
  Cell* cells = nullptr;  // A cell for each 1 << grain bytes, made at the first access.
  int grain = 5;
  Counts counts[3];  // By Access.
};
extern std::vector<Array*> arrays;
Array* add_array(const std::string& name, char* data, size_t bytes, size_t margin);
Array* array_near(const void* address);  // In its margin too.
bool check_bounds(const char* what, const Array& array, const void* address, size_t bytes, Site at);
void prepare_shared_memory(size_t dynamic_bytes, size_t limit);
extern Range library;  // The kernel's code, constants and __device__ variables.

// ---- accesses.cpp

// A load or a store in the kernel's code, as it applies to one array.
struct Instruction {
  const void* code;
  Array* array;
  Access access;
  uint32_t bytes, number;
  Instruction* next;  // At the same code address.
  // A lane's n-th execution since its warp last met belongs to the warp's n-th request.
  struct Request {
    uintptr_t addresses[kLanes];
  };
  std::vector<Request> requests;
  uint32_t lanes = 0, executions[kLanes] = {};
};
extern std::vector<Instruction*> instructions;
extern Range parameters;
// An access that the runtime makes for the call at `code`.
void observe_for(const void* address, uint32_t bytes, Access access, const void* code);

// ---- ptx.cpp

void check_capability(const char* what, int capability, const void* code);

// ---- races.cpp

void note_launch();
void note_block();
void note_barrier();
void note_warp_barrier(int warp, uint32_t lanes);
void note_atomic();
void check_order(const Instruction& instruction, char* address);
void mark_copy(const Copy& copy, bool in_flight);
void settle_stores();
void forget_history(Array& array);

// ---- counters.cpp

extern std::vector<Instruction*> uncounted;
void count_requests();

// ---- launch.cpp

struct Totals {
  uint64_t launches = 0, blocks = 0, threads = 0, shared_bytes = 0, matrix_products = 0;
};
extern Totals totals;
extern Site launch_site;
void launch(const Launch& launch, size_t shared_limit, void (*body)(void*), void* context);

}  // namespace gpu
