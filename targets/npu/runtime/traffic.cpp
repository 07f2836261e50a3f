// Traffic with global memory: what the cache holds, and whose turn it is for the bandwidth.
#include "state.h"

namespace sim {
namespace {

Slots chip_slots;  // For cores in step. Others have their equal share to themselves.
uint32_t granules_taken_in;

}  // namespace

// Cores that run one after another would each seem to have the cache to themselves, so for them it
// counts only if everything fits.
void reset_traffic() {
  chip_slots.clear();
  granules_taken_in = 0;
  bool has_cache = rates.fits_cache || (active.in_step && rates.cache_granules);
  for (Space* space : spaces)
    if (space->global) space->cached.assign(has_cache ? space->bytes / rates.granule + 1 : 0, 0);
}

// The cache drops what it took in first.
void Checker::count_traffic(Instruction& now, Access access, Space& space, size_t begin,
                            size_t end) {
  (access == Access::Read ? totals.bytes_read : totals.bytes_written) += end - begin;
  if (now.pipe_ == kScalarPipe) return;  // A scalar access has one price, wherever its data is.
  if (access != Access::Read) now.stored_to_ = &space.lasting[0];
  size_t first = begin / rates.granule, count = (end - 1) / rates.granule + 1 - first, hits = 0;
  if (!space.cached.empty()) {
    for (size_t granule = first; granule < first + count; ++granule) {
      uint32_t& since = space.cached[granule];
      if (since && (rates.fits_cache || granules_taken_in - since < rates.cache_granules)) ++hits;
      else since = ++granules_taken_in;
    }
  }
  now.cache_bytes_ += hits * rates.granule;
  now.memory_bytes_ += (count - hits) * rates.granule;
}

// Copies are not issued in the order that they run in, so one may fill the gaps between others.
double take_bandwidth(double start, double cycles) {
  Slots& slots = active.in_step ? chip_slots : running->memory_slots;
  double past = active.in_step ? earliest_time : scalar_time(*running);
  running->memory_busy += cycles;
  while (!slots.empty() && slots.begin()->second < past) slots.erase(slots.begin());
  auto next = slots.upper_bound(start);
  double begin = start, end = start;
  if (next != slots.begin() && std::prev(next)->second >= start) begin = (--next)->first;
  for (; next != slots.end() && next->first < end + cycles; next = slots.erase(next)) {
    cycles -= std::max(0.0, next->first - end);
    end = next->second;
  }
  return slots[begin] = end + cycles;
}

}  // namespace sim
