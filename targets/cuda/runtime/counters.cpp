// Turns the addresses of a warp's requests into sectors and bank conflicts.
#include "device.h"

namespace gpu {

std::vector<Instruction*> uncounted;

namespace {

constexpr int kSectorBytes = 32, kBanks = 32, kBankBytes = 4;

// Leaves the distinct values at the front, and returns how many there are.
int keep_distinct(uintptr_t* values, int count) {
  int kept = 0;
  uintptr_t least = UINTPTR_MAX, most = 0;
  for (int i = 0; i < count; ++i) {
    uintptr_t value = values[i];
    bool is_new = value > most || value < least ||
                  (value != values[kept - 1] && std::find(values, values + kept, value) == values + kept);
    if (!is_new) continue;
    values[kept++] = value;
    least = std::min(least, value);
    most = std::max(most, value);
  }
  return kept;
}

// The distinct pieces of `Bytes` at which the accesses of these lanes start.
template <size_t Bytes>
int pieces_of(const Instruction::Request& request, uint32_t lanes, uintptr_t* pieces) {
  int count = 0;
  for (; lanes; lanes &= lanes - 1) pieces[count++] = request.addresses[__builtin_ctz(lanes)] / Bytes;
  return keep_distinct(pieces, count);
}

// The banks serve 128 bytes a pass, so 8-byte accesses go by half warps and 16-byte ones by quarters.
int conflicts_of(const Instruction::Request& request, uint32_t lanes, int bytes) {
  int conflicts = 0, together = std::min(kLanes, kBanks * kBankBytes / bytes);
  for (int first = 0; first < kLanes; first += together) {
    uintptr_t words[kLanes];
    int count = pieces_of<kBankBytes>(request, lanes & ~0u >> (kLanes - together) << first, words);
    uint8_t depths[kBanks] = {}, passes = 1;
    for (int i = 0; i < count; ++i) passes = std::max(passes, ++depths[words[i] % kBanks]);
    conflicts += passes - 1;
  }
  return conflicts;
}

void count(Instruction& instruction) {
  Counts& counts = instruction.array->counts[int(instruction.access)];
  for (uint32_t number = 0, lanes = instruction.lanes; lanes;) {
    const Instruction::Request& request = instruction.requests[number++];
    uintptr_t sectors[kLanes];
    ++counts.requests;
    counts.bytes += __builtin_popcount(lanes) * instruction.bytes;
    if (instruction.array->is_shared) counts.conflicts += conflicts_of(request, lanes, instruction.bytes);
    else counts.sectors += pieces_of<kSectorBytes>(request, lanes, sectors);
    lanes = 0;
    for (int lane = 0; lane < kLanes; ++lane) lanes |= uint32_t(instruction.executions[lane] > number) << lane;
  }
  instruction.lanes = 0;
  memset(instruction.executions, 0, sizeof instruction.executions);
}

}  // namespace

void count_requests() {
  for (Instruction* instruction : uncounted) count(*instruction);
  uncounted.clear();
}

}  // namespace gpu

void sim::emit_profile() {
  for (const gpu::Array* array : gpu::arrays) {
    std::string counts;
    for (const gpu::Counts& of : array->counts)
      counts += format("%s[%lu, %lu, %lu]", counts.empty() ? "" : ", ", of.requests,
                       array->is_shared ? of.conflicts : of.sectors, of.bytes);
    emit((array->is_shared ? "{\"shared\": " : "{\"global\": ") + quoted(array->name) +
         format(", \"bytes\": %zu, \"lead\": %zu, \"counts\": [%s]}", array->bytes,
                uintptr_t(array->data) % gpu::kSectorBytes, counts.c_str()));
  }
  const gpu::Totals& totals = gpu::totals;
  emit(format("{\"totals\": true, \"launches\": %lu, \"blocks\": %lu, \"threads\": %lu, \"shared_bytes\": %lu, "
              "\"matrix_products\": %lu}",
              totals.launches, totals.blocks, totals.threads, totals.shared_bytes, totals.matrix_products));
}
