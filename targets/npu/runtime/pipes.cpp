// The order of work in a core's pipes, kept as vector clocks, and its timing.
#include "state.h"

namespace sim {

void join(Mark& mark, const Mark& other) {
  for (int pipe = 0; pipe < kPipes; ++pipe)
    mark.done[pipe] = std::max(mark.done[pipe], other.done[pipe]);
  mark.time = std::max(mark.time, other.time);
}

double scalar_time(const Core& core) {
  const Pipe& scalar = core.pipes[kScalarPipe];
  return std::max(scalar.free_at, scalar.after.time);
}

namespace {

constexpr size_t kSmallCopy = 4096;

// Whatever the scalar unit has waited for is done before the work that it issues next. Its own
// stores are not: they may still be on their way.
void follow_scalar_unit(Pipe& pipe) {
  Mark issue = running->pipes[kScalarPipe].after;
  issue.time = scalar_time(*running);
  join(pipe.after, issue);
}

uint32_t origin_of(const char* call, int pipe, Site at, uint8_t kind) {
  static std::unordered_multimap<uintptr_t, uint32_t> known;
  uintptr_t hash = uintptr_t(call) * 31 + uintptr_t(at.file) + at.line * 1000003;
  for (auto [entry, end] = known.equal_range(hash); entry != end; ++entry) {
    const Origin& origin = origins[entry->second];
    if (origin.call == call && origin.at.file == at.file && origin.at.line == at.line &&
        origin.pipe == pipe && origin.kind == kind)
      return entry->second;
  }
  origins.push_back({call, at, pipe, kind});
  return known.emplace(hash, origins.size() - 1)->second;
}

}  // namespace

Core& current(Site at) {
  if (!running)
    fail(Fault::BadArgument, at, nullptr, "a device function was called outside a kernel launch");
  return *running;
}

Instruction::Instruction(const char* call, int pipe, Site at, AutoSync sync)
    : call_(call),
      pipe_(pipe),
      at_(at),
      sync_(sync),
      origin_(origin_of(call, pipe, at, sync.kind)) {
  Core& core = current(at);
  Polls::undo_stale_read();
  if (core.holds_undefined) settle_raw_store();
  core.last = at;
  Pipe& queue = core.pipes[pipe];
  // Scalar accesses with no mark between them share a number, so a loop leaves one span of history.
  if (std::exchange(queue.marked, false) || pipe != kScalarPipe) ++queue.count;
  number_ = queue.count;
  if (pipe == kScalarPipe) return;
  if (queue.issued.size() >= rates.queue_depth) {
    double& scalar_free = core.pipes[kScalarPipe].free_at;
    scalar_free =
        std::max(scalar_free, queue.issued[queue.issued.size() - rates.queue_depth].start);
  }
  spend_scalar_cycles(rates.issue);
  follow_scalar_unit(queue);
}

double Instruction::start() const {
  const Pipe& queue = running->pipes[pipe_];
  return std::max(queue.free_at, queue.after.time);
}

void Instruction::finish(double busy, double latency) {
  Pipe& queue = running->pipes[pipe_];
  double start = this->start(), end = start + busy;
  if (traffic())
    end = std::max(end, take_bandwidth(start, (memory_bytes_ * rates.memory_cycles_per_byte +
                                               cache_bytes_ * rates.cache_cycles_per_byte) /
                                                  (active.in_step ? 1 : shares_)));
  queue.free_at = end;
  queue.done_at = std::max(queue.done_at, end + latency);
  queue.busy += busy;
  if (pipe_ != kScalarPipe) {
    Mark finished = queue.after;
    finished.done[pipe_] = number_;
    finished.time = queue.done_at;
    queue.issued.push_back({finished, start});
  }
  ++origins[origin_].count;
  origins[origin_].cycles += busy;
  trace(origin_, start, end);
  if (stored_to_) note_store(stored_to_);
  // A small copy may be a loop's first look at a flag, which must be followed by its second.
  if (active.in_step && traffic() > kSmallCopy && (running->clock = end) > running->turn_ends)
    give_way();
}

void spend_scalar_cycles(double cycles) {
  Pipe& scalar = current(Site(nullptr, 0)).pipes[kScalarPipe];
  scalar.free_at = scalar_time(*running) + cycles;
  scalar.busy += cycles;
}

Mark finish_of(int pipe, uint32_t number) {
  const std::vector<Issued>& issued = running->pipes[pipe].issued;
  return number <= issued.size() ? issued[number - 1].finished : mark(pipe);
}

Mark mark(int pipe) {
  Pipe& queue = running->pipes[pipe];
  follow_scalar_unit(queue);
  queue.marked = true;
  Mark mark = queue.after;
  mark.done[pipe] = queue.count;
  mark.time = std::max(mark.time, queue.done_at);
  return mark;
}

void wait(int pipe, const Mark& mark) { join(running->pipes[pipe].after, mark); }
void drain(int pipe) { wait(kScalarPipe, mark(pipe)); }

void drain_all() {
  for (int pipe = 0; pipe < kPipes; ++pipe) drain(pipe);
}

}  // namespace sim
