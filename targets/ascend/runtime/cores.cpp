// Flags and barriers between cores.
#include "device.h"

namespace sim::ascend {
namespace {

constexpr size_t kFlagIds = 16, kMostCounts = 15;

struct Posted {
  Signal signal;
  Site at;
};

// Each of some cores sets a flag, and then each of some cores has it counted once.
struct Meeting {
  std::map<int64_t, std::deque<Posted>> sets;  // By core.
};

struct Mailbox {  // For a flag that a library call keeps in global memory.
  std::vector<Signal> posts;
  std::map<int64_t, size_t> collected;  // By reader.
};

using Cores = std::vector<int64_t>;
std::map<std::pair<Cores, int64_t>, Meeting> meetings;
std::map<std::pair<int64_t, int64_t>, std::deque<Posted>> counters;  // By core and flag.
std::map<const char*, Mailbox> mailboxes;

// The Cube cores or the vector cores of some blocks.
Cores cores_of(int64_t first_block, int64_t blocks, bool cubes) {
  Cores cores;
  int group = mix.cubes + mix.vectors;
  for (int64_t core = first_block * group; core < (first_block + blocks) * group; ++core)
    if ((core % group < mix.cubes) == cubes) cores.push_back(core);
  return cores;
}

void count_when_all_have_set(const Cores& from, const Cores& to, int64_t id, int pipe, Site at) {
  spend_scalar_cycles(chip.flag);
  Meeting& meeting = meetings[{from, id}];
  meeting.sets[core_index()].push_back({signal_after(pipe), at});
  if (meeting.sets.size() < from.size()) return;
  Posted all{{}, at};
  for (int64_t core : from) {
    std::deque<Posted>& sets = meeting.sets[core];
    all.signal.merge(sets.front().signal);
    sets.pop_front();
    if (sets.empty()) meeting.sets.erase(core);
  }
  all.signal.time += chip.core_flag_latency;
  for (int64_t core : to) counters[{core, id}].push_back(all);
}

// A core that has not set what others have, if there is one.
std::string why_not_counted(int64_t id) {
  for (const auto& [key, meeting] : meetings)
    if (key.second == id && !meeting.sets.empty())
      for (int64_t core : key.first)
        if (!meeting.sets.count(core))
          return core_name(core) +
                 (id < int64_t(kFlagIds) ? " does not set its flag" : " does not reach it");
  return "no core is left to set flag " + std::to_string(id);
}

void take_count(const char* call, int64_t id, Site at) {
  std::deque<Posted>& counter = counters[{core_index(), id}];
  wait_until(call, at, [&] { return !counter.empty(); }, [=] { return why_not_counted(id); });
  acquire(counter.front().signal);
  spend_scalar_cycles(chip.flag);
  if (counter.size() > kMostCounts && counter[kMostCounts].signal.time < mark(PIPE_S).time)
    report(Fault::QueueMisuse, counter[kMostCounts].at, nullptr,
           "flag %ld is set %zu times before %s waits for it, and its counter holds %zu", id,
           kMostCounts + 1, core_name(core_index()).c_str(), kMostCounts);
  counter.pop_front();
}

// The library's barriers use flags of their own.
void meet(const char* call, const Cores& cores, Site at) {
  drain_all();
  count_when_all_have_set(cores, cores, kFlagIds, PIPE_S, at);
  take_count(call, kFlagIds, at);
}

bool check_workspace(const char* call, const char* flags, size_t bytes, bool is_new, Site at) {
  const Buffer* array = buffer_at(flags);
  if (!array || flags < array->data || flags + bytes > array->data + array->bytes) {
    report(Fault::OutOfBounds, at, array, "%s needs %zu bytes of its global workspace", call,
           array ? flags + bytes - array->data : bytes);
    return false;
  }
  if (is_new && !all_zero(reinterpret_cast<const uint8_t*>(flags), bytes))
    report(Fault::Uninitialised, at, array, "%s needs a workspace of zeros", call);
  return true;
}

}  // namespace

void set_core_flag(int mode, pipe_t pipe, int64_t id, Site at) {
  require_kernel(at);
  const char* call = "CrossCoreSetFlag";
  if (!check_range(call, "the mode", mode, 0, 2, at)) return;
  check_range(call, "the flag's id", id, 0, kFlagIds - 1, at);
  bool is_cubes = pipe == PIPE_MTE1 || pipe == PIPE_M || pipe == PIPE_FIX;
  if (pipe == PIPE_S || pipe == PIPE_ALL || (is_cube() ? pipe == PIPE_V : is_cubes))
    return report(Fault::BadArgument, at, nullptr,
                  "%s takes a pipe of this core, other than PIPE_S or PIPE_ALL", call);
  if ((mode == 2 && !(mix.cubes && mix.vectors)) || (mode == 1 && is_cube()))
    return report(Fault::Unsupported, at, nullptr, "%s: mode %d is for %s", call, mode,
                  mode == 1 ? "vector cores" : "a kernel with both kinds of core; use __mix__");
  Cores from = cores_of(mode ? block_index() : 0, mode ? 1 : block_count(), is_cube());
  if (mode == 1 && !mix.cubes) from = cores_of(block_index() / 2 * 2, 2, false);
  Cores to = mode == 2 ? cores_of(block_index(), 1, !is_cube()) : from;
  count_when_all_have_set(from, to, id % kFlagIds, pipe, at);
}

void wait_core_flag(int64_t id, Site at) {
  require_kernel(at);
  check_range("CrossCoreWaitFlag", "the flag's id", id, 0, kFlagIds - 1, at);
  take_count("CrossCoreWaitFlag", id % kFlagIds, at);
}

void sync_all(bool vectors_only, Site at) {
  require_kernel(at);
  if (vectors_only && is_cube()) return drain_all();
  Cores cores = cores_of(0, block_count(), false);
  if (!vectors_only) {
    if (!mix.cubes || !mix.vectors)
      report(Fault::Deadlock, at, nullptr,
             "SyncAll<false> can never end: the kernel has only one kind of core");
    for (int64_t cube : cores_of(0, block_count(), true)) cores.push_back(cube);
  }
  meet("SyncAll", cores, at);
}

void sync_some(const View& workspace, int64_t count, Site at) {
  require_kernel(at);
  if (is_cube()) return;
  Cores cores = cores_of(0, block_count(), false);
  if (count && check_range("SyncAll", "usedCores", count, 1, cores.size(), at)) cores.resize(count);
  check_workspace("SyncAll", workspace.data, cores.size() * kBlock, true, at);
  if (core_index() <= cores.back()) meet("SyncAll", cores, at);
}

void post(const char* call, const char* flag, Site at) {
  require_kernel(at);
  if (is_cube() || !check_workspace(call, flag, kBlock, true, at)) return;
  drain_all();
  mailboxes[flag].posts.push_back(signal_after(PIPE_S));
  mailboxes[flag].posts.back().time += chip.store_latency + chip.load_latency;
}

void collect(const char* call, const char* flag, int64_t reader, int64_t posts, Site at) {
  require_kernel(at);
  if (is_cube()) return;
  drain_all();
  Mailbox& mailbox = mailboxes[flag];
  size_t& collected = mailbox.collected[reader];
  wait_until(
      call, at, [&] { return mailbox.posts.size() >= collected + posts; },
      [] { return std::string("no core is left to set its flag"); });
  while (posts--) acquire(mailbox.posts[collected++]);
}

// The turn goes round the vector cores in the order of their indices. The workspace need not be
// zeros, so a core's flag is known by the byte that has its index.
void pass_turn(const View& workspace, Site at) {
  require_kernel(at);
  if (is_cube() ||
      !check_workspace("NotifyNextBlock", workspace.data, block_count() * kBlock, false, at))
    return;
  drain_all();
  const char* next = workspace.data + (AscendC::GetBlockIdx() + 1) % block_count();
  mailboxes[next].posts.push_back(signal_after(PIPE_S));
  mailboxes[next].posts.back().time += chip.store_latency + chip.load_latency;
}

void await_turn(const View& workspace, Site at) {
  require_kernel(at);
  const char* own = workspace.data + AscendC::GetBlockIdx();
  bool is_first = own == workspace.data && mailboxes[own].collected.try_emplace(0).second;
  if (is_first) drain_all();
  else collect("WaitPreBlock", own, 0, 1, at);
}

void load_uncached(void* value, const void* address, size_t bytes, Site at) {
  Instruction load("ReadGmByPassDCache", PIPE_S, at);
  if (load.read(address, bytes)) memcpy(value, address, bytes);
  else memset(value, 0, bytes);
  load.finish(chip.load_latency);
}

void store_uncached(void* address, const void* value, size_t bytes, Site at) {
  Instruction store("WriteGmByPassDCache", PIPE_S, at);
  store.bypass_cache();
  if (store.write(address, bytes)) memcpy(address, value, bytes);
  store.finish(chip.scalar_local, chip.store_latency);
}

void check_core_flags_are_clear() {
  for (const auto& [key, counter] : counters)
    if (!counter.empty())
      report(Fault::QueueMisuse, counter.front().at, nullptr,
             "no CrossCoreWaitFlag on %s clears flag %ld, so it would leak into the next kernel",
             core_name(key.first).c_str(), key.second);
  for (const auto& [key, meeting] : meetings)
    for (const auto& [core, sets] : meeting.sets)
      report(Fault::QueueMisuse, sets.front().at, nullptr, "%s sets flag %ld, but %s",
             core_name(core).c_str(), key.second, why_not_counted(key.second).c_str());
  counters.clear();
  meetings.clear();
  mailboxes.clear();
}

}  // namespace sim::ascend
