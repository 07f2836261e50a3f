// Flags and barriers.
#include "device.h"

namespace sim::ascend {
namespace {

using AscendC::HardEvent;
constexpr int kUsableIds = 6;  // The last two are reserved.

int source_of(HardEvent event) { return int(event) / PIPE_ALL; }
int waiter_of(HardEvent event) { return int(event) % PIPE_ALL; }

std::string flag_name(HardEvent event, int id) {
  const char* const pipes[] = {"S", "V", "MTE2", "MTE3", "MTE1", "M", "FIX"};
  return std::string(pipes[source_of(event)]) + "_" + pipes[waiter_of(event)] + " " +
         std::to_string(id);
}

Flag& flag_of(const char* call, HardEvent event, int32_t id, Site at) {
  require_kernel(at);
  check_range(call, "the event id", id, 0, kUsableIds - 1, at);
  return device->flags[{event, id & (kEventIds - 1)}];
}

}  // namespace

void set_flag(HardEvent event, int32_t id, Site at) {
  Flag& flag = flag_of("SetFlag", event, id, at);
  if (flag.is_set)
    report(Fault::QueueMisuse, at, nullptr,
           "SetFlag sets %s again, with no WaitFlag since line %u; the device may hang",
           flag_name(event, id).c_str(), flag.at.line);
  spend_scalar_cycles(chip.flag);
  flag = {true, flag.is_allocated, mark(source_of(event)), at};
}

void wait_flag(HardEvent event, int32_t id, Site at) {
  Flag& flag = flag_of("WaitFlag", event, id, at);
  if (!flag.is_set)
    report(Fault::Deadlock, at, nullptr, "WaitFlag can never end: no earlier SetFlag sets %s",
           flag_name(event, id).c_str());
  spend_scalar_cycles(chip.flag);
  wait(waiter_of(event), flag.mark);
  flag.is_set = false;
}

void pipe_barrier(pipe_t pipe, Site at) {
  if (pipe == PIPE_S)
    return report(Fault::BadArgument, at, nullptr, "PipeBarrier does not take PIPE_S");
  spend_scalar_cycles(chip.flag);
  if (pipe == PIPE_ALL) drain_all();
  else wait(pipe, mark(pipe));
}

int8_t free_event_id(HardEvent event, bool take, Site at) {
  for (int id = 0; id < kUsableIds; ++id) {
    Flag& flag = device->flags[{event, id}];
    if (flag.is_allocated) continue;
    flag.is_allocated = take;
    return id;
  }
  report(Fault::QueueMisuse, at, nullptr, "all %d ids of this event are allocated; release one",
         kUsableIds);
  return 0;
}

void release_event_id(HardEvent event, int32_t id, Site at) {
  Flag& flag = flag_of("ReleaseEventID", event, id, at);
  if (!flag.is_allocated)
    report(Fault::QueueMisuse, at, nullptr, "ReleaseEventID: %s is not allocated",
           flag_name(event, id).c_str());
  flag.is_allocated = false;
}

void check_flags_are_clear() {
  for (const auto& [key, flag] : device->flags)
    if (flag.is_set)
      report(Fault::QueueMisuse, flag.at, nullptr,
             "no WaitFlag clears %s, so it would leak into the next kernel",
             flag_name(key.first, key.second).c_str());
}

}  // namespace sim::ascend
