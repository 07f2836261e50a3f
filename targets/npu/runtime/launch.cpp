// Runs a kernel's cores, one at a time. Those of a group take turns between barriers.
#include <sys/mman.h>

#include "state.h"

namespace sim {

Core* running = nullptr;
Launch active;
Rates rates;

namespace {

constexpr size_t kStackBytes = 8 << 20, kGuardBytes = 1 << 20;

struct Lane {  // A physical core.
  double busy[kPipes] = {}, memory_busy = 0;
};

ucontext_t scheduler;
std::vector<Core> members;
void (*kernel_body)(void*);
void* kernel_context;

char* stack_of(size_t member) {
  static std::vector<char*> stacks;
  while (stacks.size() <= member) {
    void* start = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) refuse("there is no memory for a core's stack");
    mprotect(start, kGuardBytes, PROT_NONE);
    stacks.push_back(static_cast<char*>(start) + kGuardBytes);
  }
  return stacks[member];
}

void begin_segment(Core& core) {
  core.segment = segments.size();
  segments.push_back({core.index, core.phases_seen[core.member]});
}

void run_core() {
  kernel_body(kernel_context);
  settle_raw_store();
  drain_all();
  running->ended = true;
}

// Returns when the last of its cores ends.
double run_group(int64_t first, int slot, double start, std::vector<Lane>& lanes) {
  members.assign(std::min<int64_t>(active.group, active.cores - first), Core());
  reset_on_chip_memory();
  for (size_t member = 0; member < members.size(); ++member) {
    Core& core = members[member];
    core.index = first + member;
    core.member = member;
    core.lane = slot * active.group + member;
    core.last = active.at;
    core.pipes[kScalarPipe].free_at = start;
    core.phases_seen.assign(active.group, 0);
    begin_segment(core);
    getcontext(&core.context);
    core.context.uc_stack = {stack_of(member), 0, kStackBytes};
    core.context.uc_link = &scheduler;
    makecontext(&core.context, run_core, 0);
  }
  for (bool progress = true; std::exchange(progress, false);) {
    for (Core& core : members) {
      if (core.ended || core.waiting) continue;
      running = &core;
      show_memory_of(core.member);
      swapcontext(&scheduler, &core.context);
      progress = true;
    }
  }
  double end = start;
  for (Core& core : members) {
    running = &core;
    if (core.waiting) {
      auto absent = std::find_if(members.begin(), members.end(), [&](const Core& other) {
        bool expected = other.member >= 64 || core.barrier_members >> other.member & 1;
        return expected && (!other.waiting || other.barrier_key != core.barrier_key);
      });
      fail(Fault::Deadlock, core.last, nullptr, "%s can never end: %s does not reach it",
           core.barrier_call,
           absent == members.end() ? "a core outside this launch"
                                   : core_name(absent->index).c_str());
    }
    end = std::max(end, mark(kScalarPipe).time);
    for (int pipe = 0; pipe < kPipes; ++pipe)
      lanes[core.lane].busy[pipe] += core.pipes[pipe].busy;
    lanes[core.lane].memory_busy += core.memory_busy;
  }
  running = nullptr;
  return end;
}

void set_rates(int memory_users) {
  size_t footprint = 0;
  for (const Space* space : spaces) footprint += space->global ? space->bytes : 0;
  double cycles_per_byte_at_1_gbps = figure("clock_mhz") / 1000 * memory_users;
  double memory_gbps = active.memory_gbps ? active.memory_gbps : figure("memory_gbps");
  rates.issue = figure("issue_cycles");
  rates.branch = figure("branch_cycles");
  rates.scalar_local = figure("scalar_local_cycles");
  rates.scalar_global = figure("scalar_global_cycles");
  rates.memory_cycles_per_byte = cycles_per_byte_at_1_gbps / memory_gbps;
  rates.cache_cycles_per_byte = cycles_per_byte_at_1_gbps / figure("cache_gbps", memory_gbps);
  rates.queue_depth = std::max(1.0, figure("queue_depth"));
  rates.granule = std::max(1.0, figure("memory_granule"));
  rates.scalar_line = figure("scalar_line_bytes", 0);
  rates.unaligned_on_chip = figure("scalar_unaligned_on_chip", 0);
  rates.fits_cache = footprint <= figure("cache_bytes", 0);
}

}  // namespace

void launch(const Launch& request, void (*body)(void*), void* context) {
  if (running) fail(Fault::BadArgument, request.at, nullptr, "a kernel cannot launch a kernel");
  active = request;
  kernel_body = body;
  kernel_context = context;
  int64_t groups = (active.cores + active.group - 1) / active.group;
  int capacity =
      active.groups_at_once ? active.groups_at_once : int(figure("cores")) / active.group;
  int slots = std::max<int64_t>(1, std::min<int64_t>(groups, capacity));
  int users = active.memory_users ? active.memory_users : slots * active.group;
  set_rates(users);
  segments.clear();
  reset_global_history();

  std::vector<double> free_at(slots, totals.cycles);
  std::vector<Lane> lanes(slots * active.group);
  for (int64_t group = 0; group < groups; ++group) {
    auto slot = std::min_element(free_at.begin(), free_at.end());
    *slot = run_group(group * active.group, slot - free_at.begin(), *slot, lanes);
  }

  Lane busiest;
  for (const Lane& lane : lanes) {
    for (int pipe = 0; pipe < kPipes; ++pipe)
      busiest.busy[pipe] = std::max(busiest.busy[pipe], lane.busy[pipe]);
    busiest.memory_busy = std::max(busiest.memory_busy, lane.memory_busy);
  }
  for (int pipe = 0; pipe < kPipes; ++pipe) totals.busy[pipe] += busiest.busy[pipe];
  totals.memory_busy += busiest.memory_busy;
  totals.cycles = *std::max_element(free_at.begin(), free_at.end());
  totals.launch_cycles += figure("launch_cycles") * active.overhead_share;
  totals.cores = std::max<uint64_t>(totals.cores, users);
}

void prepare_library(const std::string&) {}

void start_entry(const std::vector<int64_t>& grid, const void*, void (*body)(void*),
                 void* context) {
  launch_entry(grid.data(), Site(nullptr, 0), body, context);
}

int64_t core_number(int64_t core) { return active.core_number ? active.core_number(core) : core; }

std::string core_name(int64_t core) {
  return active.core_name ? active.core_name(core) : "core " + std::to_string(core_number(core));
}

std::string whereabouts() {
  if (!running) return "";
  return format("\"core\": %ld, \"core_name\": ", core_number(running->index)) +
         quoted(core_name(running->index)) + ", ";
}

Site last_site() { return running ? running->last : Site(nullptr, 0); }
bool in_kernel() { return running; }
int64_t core_index() { return running ? running->index : 0; }
int64_t core_count() { return active.cores; }

void barrier(const char* call, int64_t key, int participants, Site at, uint64_t expected) {
  Core& self = current(at);
  settle_raw_store();
  drain_all();
  self.last = at;
  self.waiting = true;
  self.barrier_key = key;
  self.barrier_members = expected;
  self.barrier_call = call;
  ++self.phases_seen[self.member];
  std::vector<Core*> arrived;
  for (Core& core : members)
    if (core.waiting && core.barrier_key == key) arrived.push_back(&core);
  if (int(arrived.size()) < participants) return void(swapcontext(&self.context, &scheduler));

  double& time = self.pipes[kScalarPipe].after.time;
  for (Core* core : arrived) {
    time = std::max(time, core->pipes[kScalarPipe].after.time);
    for (int member = 0; member < active.group; ++member)
      self.phases_seen[member] = std::max(self.phases_seen[member], core->phases_seen[member]);
  }
  for (Core* core : arrived) {
    core->pipes[kScalarPipe].after.time = time;
    core->phases_seen = self.phases_seen;
    core->waiting = false;
    begin_segment(*core);
  }
}

}  // namespace sim
