// Runs a grid: one block at a time, and in a block one thread at a time, in order, until it waits.
// A thread that ends hands its stack to the next, so a kernel that never waits never switches.
#include "device.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace gpu {

Thread* running = nullptr;

namespace {

constexpr int kAccessesInTurn = 1 << 16;
const char* const kWarpCallNames[] = {"__syncwarp", "a shuffle", "a vote", "a match", "a reduction", "a matrix call"};

struct Warp {  // Sets of lanes.
  uint32_t present, ready, gave_way, gathering, polling, at_barrier, exited;
  uint64_t gathered[kLanes];
};

Thread threads[kMaxThreads];
Warp warps[kMaxThreads / kLanes];
int thread_count, warp_count, warp_number;
uint32_t round_left;  // The current warp's lanes that have yet to run in this round.
uint64_t block_number;
Tally tally;
void (*kernel_body)(void*);
void* kernel_context;

int lowest(uint32_t lanes) { return __builtin_ctz(lanes); }
Thread& thread_of(int lane) { return threads[warp_number * kLanes + lane]; }
uint32_t own_bit() { return 1u << running->number % kLanes; }

uint3 unravel(uint64_t number, dim3 shape) {
  return {unsigned(number % shape.x), unsigned(number / shape.x % shape.y),
          unsigned(number / shape.x / shape.y)};
}

std::string coordinates(uint3 index, dim3 shape) {
  if (shape.z > 1) return format("(%u, %u, %u)", index.x, index.y, index.z);
  return shape.y > 1 ? format("(%u, %u)", index.x, index.y) : format("%u", index.x);
}

void begin_block() {
  blockIdx = unravel(block_number, gridDim);
  for (int number = 0; number < warp_count; ++number) {
    int lanes = std::min(kLanes, thread_count - number * kLanes);
    warps[number].ready = warps[number].present = ~0u >> (kLanes - lanes);
    warps[number].exited = 0;
  }
  warp_number = 0;
  note_block();
}

std::string whereabouts_of(int number) {
  bool exited = warps[number / kLanes].exited >> number % kLanes & 1;
  return name_of_thread(number) +
         (exited ? " has returned" : " waits at " + sim::describe(site_of(threads[number].waits_at)));
}

// Those of `lanes` that wait in the same call as `first`, with the same mask.
uint32_t companions(const Thread& first, uint32_t lanes) {
  uint32_t same = 0;
  for (; lanes; lanes &= lanes - 1) {
    const Thread& other = thread_of(lowest(lanes));
    if (other.mask == first.mask && other.call == first.call) same |= lanes & -lanes;
  }
  return same;
}

void finish_gathering(Warp& warp) {
  for (uint32_t left = warp.gathering; left;) {
    Thread& first = *(running = &thread_of(lowest(left)));
    uint32_t lanes = companions(first, left);
    left &= ~lanes;
    if (lanes != (first.mask & warp.present & ~warp.exited)) continue;
    uint32_t gone = first.mask & warp.exited;
    if (gone && first.call == WarpCall::Shuffle && !sim::is_reported(Fault::BadMask, site_of(first.waits_at)))
      sim::report(Fault::BadMask, site_of(first.waits_at), nullptr,
                  "the mask of a shuffle, %#010x, names lane %d, but %s", first.mask, lowest(gone),
                  whereabouts_of(thread_of(lowest(gone)).number).c_str());
    if (first.call == WarpCall::Sync) note_warp_barrier(warp_number, first.mask & warp.present);
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
      Thread& member = thread_of(lowest(rest));
      warp.gathered[lowest(rest)] = member.offer;
      member.mask = lanes;
    }
    warp.gathering &= ~lanes;
    warp.ready |= lanes;
  }
}

// The lanes that are earliest in the code go first, so that the others may still meet them.
void finish_polling(Warp& warp) {
  const void* earliest = thread_of(lowest(warp.polling)).waits_at;
  for (uint32_t rest = warp.polling; rest; rest &= rest - 1)
    earliest = std::min(earliest, thread_of(lowest(rest)).waits_at);
  for (uint32_t rest = warp.polling; rest; rest &= rest - 1)
    if (thread_of(lowest(rest)).waits_at == earliest) warp.ready |= rest & -rest;
  for (uint32_t rest = warp.ready; rest; rest &= rest - 1) thread_of(lowest(rest)).mask = warp.ready;
  warp.polling &= ~warp.ready;
}

[[noreturn]] void report_stuck(const Warp& warp) {
  Thread& first = *(running = &thread_of(lowest(warp.gathering)));
  int lane = lowest(first.mask & warp.present & ~warp.exited & ~companions(first, warp.gathering));
  const Thread& absent = thread_of(lane);
  std::string mask = warp.gathering >> lane & 1 ? format(" with mask %#010x", absent.mask) : "";
  sim::fail(Fault::BadMask, site_of(first.waits_at), nullptr,
            "the mask of %s, %#010x, names lane %d, but %s%s", kWarpCallNames[int(first.call)],
            first.mask, lane, whereabouts_of(absent.number).c_str(), mask.c_str());
}

// When no thread can run. False if that is because they have all returned.
bool open_barrier() {
  Thread* first = nullptr;
  for (warp_number = 0; warp_number < warp_count; ++warp_number) {
    const Warp& warp = warps[warp_number];
    if (warp.gathering) report_stuck(warp);
    if (warp.at_barrier && !first) first = &thread_of(lowest(warp.at_barrier));
  }
  if (!first) return false;
  running = first;
  tally = {};
  for (int number = 0; number < thread_count; ++number) {
    const Thread& thread = threads[number];
    if (thread.waits_at) ++(thread.offer ? tally.yes : tally.no);
    if (thread.waits_at != first->waits_at && !sim::is_reported(Fault::DivergentBarrier, site_of(first->waits_at)))
      sim::report(Fault::DivergentBarrier, site_of(first->waits_at), nullptr,
                  "not all threads reach this __syncthreads: %s", whereabouts_of(number).c_str());
  }
  for (int number = 0; number < warp_count; ++number)
    warps[number].ready = std::exchange(warps[number].at_barrier, 0);
  warp_number = 0;
  note_barrier();
  return true;
}

// Finds lanes that can run. False at the end of the grid.
bool begin_round() {
  count_requests();
  Warp& warp = warps[warp_number];
  if (warp.gathering) finish_gathering(warp);
  if (warp.polling && !warp.ready) finish_polling(warp);
  if (!warp.ready || warp.gave_way) {
    warp.ready |= std::exchange(warp.gave_way, 0);
    int tried = 0;
    do warp_number = (warp_number + 1) % warp_count;
    while (!warps[warp_number].ready && ++tried < warp_count);
    if (tried == warp_count && !open_barrier()) {
      if (++block_number == uint64_t(gridDim.x) * gridDim.y * gridDim.z) return false;
      begin_block();
    }
  }
  round_left = std::exchange(warps[warp_number].ready, 0);
  return true;
}

void choose_next() {
  settle_stores();
  while (!round_left)
    if (!begin_round()) return void(running = nullptr);
  running = &thread_of(lowest(round_left));
  round_left &= round_left - 1;
  threadIdx = running->index;
}

void work() {
  while (true) {
    Thread& thread = *running;
    thread.accesses_left = kAccessesInTurn;
    thread.copies.clear();
    kernel_body(kernel_context);
    warps[warp_number].exited |= own_bit();
    thread.waits_at = nullptr;
    Fiber* own = std::exchange(thread.fiber, nullptr);
    choose_next();
    if (running && !running->fiber) {
      running->fiber = own;
    } else {
      give_back(own);
      switch_fiber(own, running ? running->fiber : nullptr);
    }
  }
}

void wait_in(uint32_t Warp::*state, const void* code) {
  Fiber* own = running->fiber;
  warps[warp_number].*state |= own_bit();
  running->waits_at = code;
  choose_next();
  if (!running->fiber) running->fiber = take_fiber(work);
  switch_fiber(own, running->fiber);
}

Thread& caller_at(const void* code) {
  if (!running) sim::fail(Fault::BadArgument, site_of(code), nullptr, "only a kernel may call this");
  return *running;
}

Gathered gather_at(const void* code, WarpCall call, uint32_t mask, uint64_t value) {
  Thread& self = caller_at(code);
  if (!(mask & own_bit()))
    sim::fail(Fault::BadMask, site_of(code), nullptr,
              "the mask of %s, %#010x, leaves out lane %d, which makes the call",
              kWarpCallNames[int(call)], mask, self.number % kLanes);
  self.call = call;
  self.mask = mask;
  self.offer = value;
  wait_in(&Warp::gathering, code);
  return {self.mask, warps[warp_number].gathered};
}

int source_lane(Shuffle mode, int lane, int operand, int width) {
  int first = lane & -width, end = first + width;
  switch (mode) {
    case Shuffle::Index: return first + operand % width;
    case Shuffle::Up: return lane - operand >= first ? lane - operand : lane;
    case Shuffle::Down: return lane + operand < end ? lane + operand : lane;
    default: return (lane ^ operand) < end ? lane ^ operand : lane;
  }
}

}  // namespace

std::string name_of_thread(int number) { return "thread " + coordinates(threads[number].index, blockDim); }
std::string name_of_block(uint64_t number) { return "block " + coordinates(unravel(number, gridDim), gridDim); }

void run_grid(void (*body)(void*), void* context) {
  kernel_body = body;
  kernel_context = context;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  warp_count = (thread_count + kLanes - 1) / kLanes;
  for (int number = 0; number < thread_count; ++number) {
    threads[number].number = number;
    threads[number].index = unravel(number, blockDim);
  }
  block_number = 0;
  begin_block();
  choose_next();
  switch_fiber(nullptr, running->fiber = take_fiber(work));
}

void give_way() {
  running->accesses_left = kAccessesInTurn;
  wait_in(&Warp::gave_way, nullptr);
}

Tally block_barrier(bool predicate) {
  caller_at(CALLER).offer = predicate;
  wait_in(&Warp::at_barrier, CALLER);
  return tally;
}

uint32_t active_lanes() {
  Thread& self = caller_at(CALLER);
  wait_in(&Warp::polling, CALLER);
  return self.mask;
}

Gathered gather(WarpCall call, uint32_t mask, uint64_t value) {
  return gather_at(CALLER, call, mask, value);
}

const uint64_t* meet_warp(const char* call, uint64_t value, const void* code) {
  Gathered gathered = gather_at(code, WarpCall::Matrix, ~0u, value);
  if (running->number % kLanes != lowest(gathered.lanes)) return gathered.values;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (gathered.lanes >> lane & 1 && thread_of(lane).waits_at == code) continue;
    bool exists = warps[warp_number].present >> lane & 1;
    sim::fail(Fault::BadMask, site_of(code), nullptr, "all 32 lanes of a warp must reach this %s, but %s", call,
              exists ? whereabouts_of(thread_of(lane).number).c_str() : format("the block has %d threads", thread_count).c_str());
  }
  return gathered.values;
}

uint64_t shuffle(Shuffle mode, uint32_t mask, uint64_t value, unsigned operand, int width) {
  if (width < 1 || width > kLanes || width & (width - 1))
    sim::fail(Fault::BadArgument, site_of(CALLER), nullptr,
              "a shuffle's width is %d; expected a power of two up to 32", width);
  Gathered gathered = gather_at(CALLER, WarpCall::Shuffle, mask, value);
  int source = source_lane(mode, running->number % kLanes, operand % kLanes, width);
  if (gathered.lanes >> source & 1) return gathered.values[source];
  if ((mask & ~warps[warp_number].present) >> source & 1)
    sim::report(Fault::BadMask, site_of(CALLER), nullptr,
                "a shuffle reads lane %d, which its mask names but a block of %d threads lacks",
                source, thread_count);
  return ~uint64_t(0);  // Undefined, and harmless if it is not used. As a float it is NaN.
}

void trap() { sim::fail(Fault::Crash, site_of(CALLER), nullptr, "the kernel called __trap"); }

}  // namespace gpu

std::string sim::whereabouts() {
  if (!gpu::running) return "";
  uint3 thread = gpu::running->index;
  return format("\"block\": [%u, %u, %u], \"thread\": [%u, %u, %u], \"core_name\": \"%s, %s\", ",
                blockIdx.x, blockIdx.y, blockIdx.z, thread.x, thread.y, thread.z,
                gpu::name_of_block(gpu::block_number).c_str(),
                gpu::name_of_thread(gpu::running->number).c_str());
}

sim::Site sim::last_site() { return gpu::running ? gpu::launch_site : Site(nullptr, 0); }
