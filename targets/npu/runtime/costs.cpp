// The calls that a chip has, and what they cost.
#include "state.h"

namespace sim {
namespace {

Cost look_up(const char* call, const std::string& dtype) {
  Cost cost{false, 1, 0, 0};
  for (const Row& row : rows("instruction")) {
    if (row[0] != call) continue;
    cost.pipe = atoi(row[2].c_str());
    if (row[1] == dtype) return {true, cost.pipe, atof(row[3].c_str()), atof(row[4].c_str())};
  }
  return cost;
}

Cost checked_cost(const char* call, Type from, Type to, bool converts, Site at) {
  static std::unordered_map<uintptr_t, Cost> known;
  auto dtype = [&] { return name_of(from) + (converts ? std::string(">") + name_of(to) : ""); };
  auto [entry, added] =
      known.try_emplace(uintptr_t(call) << 9 | converts << 8 | int(from) << 4 | int(to));
  if (added) entry->second = look_up(call, dtype());
  if (entry->second.supported) return entry->second;
  std::string accepted;
  for (const Row& row : rows("instruction"))
    if (row[0] == call) accepted += (accepted.empty() ? "" : ", ") + row[1];
  if (accepted.empty()) report(Fault::Unsupported, at, nullptr, "%s has no %s", chip_name(), call);
  else
    report(Fault::Unsupported, at, nullptr, "%s has no %s for %s; it takes %s", chip_name(), call,
           dtype().c_str(), accepted.c_str());
  return entry->second;
}

}  // namespace

const char* pipe_name(int pipe) { return rows("pipes")[0][pipe].c_str(); }

bool computes() {
  static const bool wanted = !option("estimate_only");
  return wanted;
}

void count_matrix_work(double peak_cycles) { totals.matrix_cycles += peak_cycles; }

Cost cost_of(const char* call, Type type, Site at) {
  return checked_cost(call, type, type, false, at);
}

Cost cost_of(const char* call, Type from, Type to, Site at) {
  return checked_cost(call, from, to, true, at);
}

}  // namespace sim
