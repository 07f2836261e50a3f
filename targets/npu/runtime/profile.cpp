// The totals of a run, and its timeline.
#include "state.h"

namespace sim {

Totals totals;

namespace {

constexpr size_t kMaxEvents = 200000;

struct Event {
  uint32_t origin;
  int lane;
  double start, end;
};
std::vector<Event> events;
uint64_t events_dropped = 0;

}  // namespace

void trace(uint32_t origin, double start, double end) {
  static const bool wanted = option("timeline");
  if (!wanted) return;
  if (events.size() < kMaxEvents) events.push_back({origin, running->lane, start, end});
  else ++events_dropped;
}

void emit_profile() {
  for (const Origin& origin : origins) {
    // Looking up a code address starts a process, which is too slow to do for every run.
    Site at = origin.at.line || option("timeline") ? origin.at : Site(nullptr, 0);
    emit("{\"call\": " + quoted(origin.call) + ", " + position_fields(at) +
         format(", \"pipe\": %d, \"count\": %lu, \"cycles\": %.17g}", origin.pipe, origin.count,
                origin.cycles));
  }
  std::string list;
  for (const Event& event : events)
    list += format("%s[%u, %d, %.3f, %.3f]", list.empty() ? "" : ", ", event.origin, event.lane,
                   event.start, event.end);
  emit("{\"events\": [" + list + format("], \"dropped\": %lu}", events_dropped));
  std::string busy;
  for (double cycles : totals.busy) busy += format("%s%.17g", busy.empty() ? "" : ", ", cycles);
  emit(format(
      "{\"totals\": true, \"cycles\": %.17g, \"launch_cycles\": %.17g, \"busy\": [%s], "
      "\"memory_busy\": %.17g, \"matrix_cycles\": %.17g, \"bytes_read\": %lu, "
      "\"bytes_written\": %lu, \"on_chip\": %lu, \"cores\": %lu, \"cores_on_chip\": %lu}",
      totals.cycles, totals.launch_cycles, busy.c_str(), totals.memory_busy, totals.matrix_cycles,
      totals.bytes_read, totals.bytes_written, totals.on_chip, totals.cores, totals.cores_on_chip));
}

}  // namespace sim
