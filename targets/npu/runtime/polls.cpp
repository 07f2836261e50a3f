// Cores that wait for each other by spinning on global memory.
//
// A spinning read and the write that ends it are a race by any other name. They are told apart by
// what the reader does next. A line that reads the same address again, with the kernel's variables
// and buffers unchanged, is spinning: it waits for a write, and comes after what the writer had
// waited for. If the writer happens to have run first, the reader is shown the older value, as it
// might be on the chip. It then either reads again, or goes on and is reported.
#include <string_view>

#include "state.h"

namespace sim {
namespace {

constexpr size_t kMostFlagBytes = 4096, kMostWrites = 4096, kMostVisits = 256, kMostStack = 1 << 16;
constexpr int kPatience = 64;  // After this many reads, even a loop that counts them is spinning.

struct Write {
  char* address;
  std::string before;
  Touch touch;
  const char* verb;
  Mark done;
  std::shared_ptr<const Signal> seen;
};

std::deque<Write> flag_writes;  // The latest that are small enough to be flags.
uint64_t global_writes = 0;
std::vector<std::pair<char*, std::string>> hidden;  // What a stale read must not see, for now.

// Unoptimised code keeps all its variables on the stack.
uint64_t hash_of_stack(const char* frame) {
  static uint64_t unlike = 0;
  if (!frame || size_t(running->stack_end - frame) > kMostStack) return ++unlike;
  return std::hash<std::string_view>()({frame, size_t(running->stack_end - frame)});
}

// A loop may also keep its progress in the core's own memories.
uint64_t hash_of_chip() {
  uint64_t hash = 1;
  for (const Space* space : spaces)
    if (!space->global && (running->member >= 64 || space->members >> running->member & 1))
      hash = hash * 31 + std::hash<std::string_view>()({space->data, space->bytes});
  return hash;
}

template <class Visit>
void each_unseen_write(const char* address, size_t bytes, Visit visit) {
  for (auto write = flag_writes.rbegin(); write != flag_writes.rend(); ++write)
    if (write->address < address + bytes && address < write->address + write->before.size() &&
        is_concurrent(write->touch))
      visit(*write);
}

bool has_unseen_write(const char* address, size_t bytes) {
  const Space& space = *space_at(address);
  const History& history = space.view->history;
  size_t begin = address - space.data;
  auto span = history.upper_bound(begin);
  if (span != history.begin() && std::prev(span)->second.end > begin) --span;
  for (; span != history.end() && span->first < begin + bytes; ++span)
    if (is_concurrent(span->second.touches.write) || is_concurrent(span->second.touches.atomic))
      return true;
  return false;
}

}  // namespace

void Polls::reset() { flag_writes.clear(); }

void Polls::undo_stale_read() {
  for (; !hidden.empty(); hidden.pop_back())
    hidden.back().second.copy(hidden.back().first, std::string::npos);
}

void Polls::move_on() {
  if (visits.empty()) return;
  visits.clear();
  for (const Suspect& suspect : std::exchange(suspects, {}))
    if (const Origin& origin = origins[suspect.origin]; !origin.polls)
      report_race(origin.call, "reads", origin.at, suspect.address, suspect.write, suspect.verb);
}

void Polls::write(Instruction& now, const char* verb, char* address, size_t bytes) {
  undo_stale_read();
  move_on();
  ++global_writes;
  if (active.cores == 1 || bytes > kMostFlagBytes || !now.is_first_access_) return;
  if (flag_writes.size() == kMostWrites) flag_writes.pop_front();
  Pipe& pipe = running->pipes[now.pipe_];
  Mark done = pipe.after;
  done.done[now.pipe_] = now.number_;
  done.time = now.start() + rates.scalar_global;
  flag_writes.push_back({address,
                         std::string(address, bytes),
                         {now.number_, now.origin_, uint32_t(running->index)},
                         verb,
                         done,
                         running->seen});
}

bool Polls::read(Instruction& now, char* address, size_t bytes) {
  if (active.cores == 1) return false;
  if (bytes > kMostFlagBytes || !now.is_first_access_ || visits.size() == kMostVisits) move_on();
  if (bytes > kMostFlagBytes || !now.is_first_access_) return false;
  Visit& visit = visits[{address, now.origin_}];
  bool is_same = false, is_quiet = visit.count && visit.writes == global_writes;
  if (visit.count++) {
    uint64_t stack = hash_of_stack(frame);
    uint64_t chip = std::exchange(visit.stack, stack) == stack ? hash_of_chip() : 0;
    is_same = std::exchange(visit.chip, chip) == chip && chip;
  }
  if (is_same || visit.count > kPatience) {  // The loop may begin with a read on another line.
    auto same = visits.lower_bound({address, 0});
    for (; same != visits.end() && same->first.first == address; ++same)
      origins[same->first.second].polls = true;
  }
  if (!origins[now.origin_].polls) {
    visit.writes = global_writes;
    if (!has_unseen_write(address, bytes)) return false;
    each_unseen_write(address, bytes, [&](const Write& write) {
      if (hidden.empty() && visit.count == 1)
        suspects.push_back(
            {now.origin_, std::max(address, write.address), write.touch, write.verb});
      hidden.emplace_back(write.address, std::string(write.address, write.before.size()));
      write.before.copy(write.address, std::string::npos);
    });
    return !hidden.empty();
  }

  if (is_quiet && !has_unseen_write(address, bytes)) {
    if (is_same) {
      wait_until(
          "this loop", now.at_, [seen = global_writes] { return global_writes != seen; },
          [=] { return "it spins on " + place_of(address) + ", and no core is left to write it"; });
    } else {
      running->deferred = true;
      give_way();
    }
  }
  visit.writes = global_writes;
  each_unseen_write(address, bytes, [&](const Write& write) {
    Signal signal = *write.seen;
    join(signal.done[write.touch.core], write.done);
    signal.time = write.done.time;
    acquire(signal);
    wait(now.pipe_, {{}, signal.time});
  });
  return true;
}

}  // namespace sim
