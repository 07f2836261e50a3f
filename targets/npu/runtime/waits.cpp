// Signals between cores, and the barriers that are made of them.
#include "state.h"

namespace sim {
namespace {

struct Meeting {
  Signal signal;
  std::vector<int> arrived;  // Members of the group.
  bool is_over = false;
};
std::map<std::pair<int64_t, int64_t>, std::shared_ptr<Meeting>> meetings;  // By group and key.

}  // namespace

void Signal::merge(const Signal& other) {
  for (const auto& [core, mark] : other.done) join(done[core], mark);
  time = std::max(time, other.time);
}

Signal signal_after(int pipe) {
  settle_raw_store();
  running->polls.move_on();
  Signal signal = *running->seen;
  Mark own = mark(pipe);
  join(signal.done[running->index], own);
  signal.time = own.time;
  return signal;
}

void acquire(const Signal& signal) {
  auto seen = std::make_shared<Signal>(*running->seen);
  seen->merge(signal);
  running->seen = seen;
  Mark own = seen->done[running->index];  // The other core may have waited for this one's work.
  own.time = signal.time;
  wait(kScalarPipe, own);
}

void wait_until(const char* call, Site at, std::function<bool()> ready,
                std::function<std::string()> why) {
  Core& self = current(at);
  self.last = at;
  if (ready()) return;
  self.waits_in = call;
  self.ready = std::move(ready);
  self.why = std::move(why);
  give_way();
}

void reset_barriers() { meetings.clear(); }

void barrier(const char* call, int64_t key, int participants, Site at, uint64_t expected) {
  Core& self = current(at);
  drain_all();
  int64_t first = self.index - self.member;
  std::shared_ptr<Meeting>& open = meetings[{first, key}];
  std::shared_ptr<Meeting> meeting = open ? open : open = std::make_shared<Meeting>();
  meeting->signal.merge(signal_after(kScalarPipe));
  meeting->arrived.push_back(self.member);
  if ((meeting->is_over = int(meeting->arrived.size()) >= participants))
    meetings.erase({first, key});
  auto absentee = [=] {
    for (int member = 0; member < active.group && first + member < active.cores; ++member)
      if ((member >= 64 || expected >> member & 1) &&
          !std::count(meeting->arrived.begin(), meeting->arrived.end(), member))
        return core_name(first + member) + " does not reach it";
    return std::string("a core outside this launch does not reach it");
  };
  wait_until(call, at, [=] { return meeting->is_over; }, absentee);
  acquire(meeting->signal);
}

}  // namespace sim
