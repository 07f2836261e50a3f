// Runs a kernel's cores, one at a time. When one waits, the others that the chip holds take turns.
#include <sys/mman.h>

#include <list>

#include "state.h"

namespace sim {

Core* running = nullptr;
Launch active;
Rates rates;
double earliest_time = 0;

namespace {

constexpr size_t kStackBytes = 8 << 20, kGuardBytes = 1 << 20;
constexpr double kTurnCycles = 512;  // How far a core in step may run ahead of the others.

struct Lane {  // A physical core.
  double busy[kPipes] = {}, memory_busy = 0;
};

struct Group {
  int slot, seat;  // Its place on the chip, and in the simulator's memory.
  std::vector<Core> cores;
};

ucontext_t scheduler;
void (*kernel_body)(void*);
void* kernel_context;
bool is_abandoned = false;

char* stack_of(size_t place) {
  static std::vector<char*> stacks;
  while (stacks.size() <= place) {
    void* start = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) refuse("there is no memory for a core's stack");
    mprotect(start, kGuardBytes, PROT_NONE);
    stacks.push_back(static_cast<char*>(start) + kGuardBytes);
  }
  return stacks[place];
}

void run_core() {
  kernel_body(kernel_context);
  Polls::undo_stale_read();
  running->polls.move_on();
  settle_raw_store();
  drain_all();
  running->ended = true;
}

// The groups that have begun and not ended, and the physical cores that they run on.
class Residents {
 public:
  explicit Residents(int slots) : free_at_(slots, totals.cycles), lanes_(slots * active.group) {}

  // Unless they are in step, a group begins only when no earlier one can go on.
  void run() {
    while (!is_abandoned && (next_core_ < active.cores || !groups_.empty())) {
      bool has_room = next_core_ < active.cores && groups_.size() < free_at_.size();
      auto [group, core] = active.in_step && has_room ? Choice() : choose();
      if (core) resume(group, *core);
      else if (has_room) begin_group();
      else if (!wake_deferred()) report_deadlock();
    }
  }

  void add_to_totals() const {
    Lane busiest;
    for (const Lane& lane : lanes_) {
      for (int pipe = 0; pipe < kPipes; ++pipe)
        busiest.busy[pipe] = std::max(busiest.busy[pipe], lane.busy[pipe]);
      busiest.memory_busy = active.in_step ? busiest.memory_busy + lane.memory_busy
                                           : std::max(busiest.memory_busy, lane.memory_busy);
    }
    for (int pipe = 0; pipe < kPipes; ++pipe) totals.busy[pipe] += busiest.busy[pipe];
    totals.memory_busy += busiest.memory_busy;
    totals.cycles = *std::max_element(free_at_.begin(), free_at_.end());
  }

 private:
  using Choice = std::pair<std::list<Group>::iterator, Core*>;

  Choice choose() {
    Choice choice;
    earliest_time = INFINITY;
    for (auto group = groups_.begin(); group != groups_.end(); ++group) {
      for (Core& core : group->cores) {
        if (core.ended) continue;
        earliest_time = std::min(earliest_time, scalar_time(core));
        if (core.deferred || (core.ready && !core.ready())) continue;
        if (!active.in_step) return {group, &core};
        if (!choice.second || core.clock < choice.second->clock) choice = {group, &core};
      }
    }
    return choice;
  }

  void begin_group() {
    int slot = std::min_element(free_at_.begin(), free_at_.end()) - free_at_.begin(), seat = 0;
    auto has_seat = [&](const Group& group) { return group.seat == seat; };
    while (std::any_of(groups_.begin(), groups_.end(), has_seat)) ++seat;
    Group& group = groups_.emplace_back(Group{slot, seat});
    group.cores.resize(std::min<int64_t>(active.group, active.cores - next_core_));
    reset_on_chip_memory(seat);
    double start = std::exchange(free_at_[slot], INFINITY);
    for (Core& core : group.cores) {
      core.index = next_core_++;
      core.member = &core - group.cores.data();
      core.lane = slot * active.group + core.member;
      core.seat = seat;
      core.last = active.at;
      core.clock = core.pipes[kScalarPipe].free_at = start;
      char* stack = stack_of(seat * active.group + core.member);
      core.stack_end = stack + kStackBytes;
      getcontext(&core.context);
      core.context.uc_stack = {stack, 0, kStackBytes};
      core.context.uc_link = &scheduler;
      makecontext(&core.context, run_core, 0);
    }
  }

  void resume(std::list<Group>::iterator group, Core& core) {
    running = &core;
    core.ready = nullptr;
    core.turn_ends = core.clock + kTurnCycles;
    show_memory_of(core.seat, core.member);
    swapcontext(&scheduler, &core.context);
    auto has_ended = [](const Core& core) { return core.ended; };
    if (std::all_of(group->cores.begin(), group->cores.end(), has_ended)) end_group(group);
    running = nullptr;
  }

  void end_group(std::list<Group>::iterator group) {
    double end = 0;
    for (const Core& core : group->cores) {
      end = std::max(end, scalar_time(core));
      for (int pipe = 0; pipe < kPipes; ++pipe)
        lanes_[core.lane].busy[pipe] += core.pipes[pipe].busy;
      lanes_[core.lane].memory_busy += core.memory_busy;
    }
    free_at_[group->slot] = end;
    reset_on_chip_memory(group->seat);
    groups_.erase(group);
  }

  bool wake_deferred() {
    bool any = false;
    for (Group& group : groups_)
      for (Core& core : group.cores) any |= std::exchange(core.deferred, false);
    return any;
  }

  [[noreturn]] void report_deadlock() {
    for (running = groups_.front().cores.data(); running->ended;) ++running;
    std::string why = running->why();
    if (next_core_ < active.cores)
      why += "; the launch has more blocks than the chip has cores, so the last cannot begin";
    fail(Fault::Deadlock, running->last, nullptr, "%s can never end: %s", running->waits_in,
         why.c_str());
  }

  std::list<Group> groups_;
  std::vector<double> free_at_;  // For each slot; infinite while a group has it.
  std::vector<Lane> lanes_;
  int64_t next_core_ = 0;
};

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
  rates.cache_granules = figure("cache_bytes", 0) / rates.granule;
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
  set_rates(active.in_step ? 1 : users);
  reset_global_history();
  reset_traffic();
  reset_barriers();
  Polls::reset();

  Residents residents(slots);
  residents.run();
  if (std::exchange(is_abandoned, false)) return;
  residents.add_to_totals();
  totals.launch_cycles += figure("launch_cycles") * active.overhead_share;
  uint64_t on_chip = active.cores_on_chip ? active.cores_on_chip : figure("cores");
  if (users * totals.cores_on_chip >= totals.cores * on_chip)  // The profile shows the fullest.
    totals.cores = users, totals.cores_on_chip = on_chip;
}

void abandon_launch() {
  is_abandoned = true;
  give_way();
}

void give_way() {
  Polls::undo_stale_read();
  settle_raw_store();
  swapcontext(&running->context, &scheduler);
  if (active.resumed) active.resumed();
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
double cycles_so_far() { return totals.cycles + totals.launch_cycles; }
int64_t core_index() { return running ? running->index : 0; }
int64_t core_count() { return active.cores; }
void*& core_state() { return current(Site(nullptr, 0)).state; }

}  // namespace sim
