// Sort32 and MrgSort. Of equal scores, the earlier record stays first.
#include "device.h"

namespace sim::ascend {
namespace {

constexpr int64_t kRecord = 8, kRun = 32;

// NaN sorts above everything, as it wins Max.
bool is_higher(float a, float b) { return a > b || (a != a && b == b); }

// One uninitialised score leaves the whole order in doubt.
bool has_undefined_score(const char* scores, int64_t count, size_t pitch, size_t size) {
  for (int64_t i = 0; i < count; ++i)
    if (!all_zero(state_of(scores + i * pitch), size)) return true;
  return false;
}

}  // namespace

void sort_runs(Type type, const View& dst, const View& scores, const View& indices, int64_t repeats,
               Site at) {
  const char* name = "Sort32";
  size_t size = size_of(type);
  Call call(name, cost_of(name, type, at), whole_repeats(4, repeats), 4, at);
  call.bind(0, &dst, 4);
  int64_t count = call.repeats * kRun;
  if (!check_local(name, "src0", scores, at) || !check_local(name, "src1", indices, at) ||
      !call.check() || !call.instruction.read(scores.data, count * size, scores.buffer) ||
      !call.instruction.read(indices.data, count * 4, indices.buffer))
    return;
  call.check_disjoint(dst.data, count * kRecord, scores, scores.data, count * size);
  call.check_disjoint(dst.data, count * kRecord, indices, indices.data, count * 4);
  for (int64_t first = 0; first < count; first += kRun) {
    float room[kRun];
    const char* run = scores.data + first * size;
    const float* values = as_floats(type, run, kRun, room);
    char* records = dst.data + first * kRecord;
    memset(records, 0, kRun * kRecord), mark_state(records, kRun * kRecord, false);
    for (int i = 0; i < kRun; ++i) {
      int rank = 0;
      for (int j = 0; j < kRun; ++j)
        rank += j < i ? !is_higher(values[i], values[j]) : is_higher(values[j], values[i]);
      move_bytes(records + rank * kRecord, run + i * size, size);
      move_bytes(records + rank * kRecord + 4, indices.data + (first + i) * 4, 4);
    }
    if (has_undefined_score(run, kRun, size, size)) mark_state(records, kRun * kRecord, true);
  }
}

void merge_lists(Type type, const View& dst, const View (&lists)[4],
                 const AscendC::MrgSort4Info& sizes, Site at) {
  const char *name = "MrgSort", *roles[] = {"src1", "src2", "src3", "src4"};
  Call call(name, cost_of(name, type, at), whole_repeats(4, 0), 4, at);
  int used = sizes.validBit == 3 ? 2 : sizes.validBit == 7 ? 3 : 4;
  if (used == 4 && sizes.validBit != 15)
    return report(Fault::BadArgument, at, nullptr, "MrgSort: validBit is %d; expected 3, 7 or 15",
                  sizes.validBit);
  const uint16_t* lengths = sizes.elementLengths;
  int64_t total = 0;
  bool ok = call.ok && check_local(name, "dst", dst, at),
       can_repeat = used == 4 && !sizes.ifExhaustedSuspension;
  for (int list = 0; list < used; total += lengths[list++]) {
    ok = ok && check_local(name, roles[list], lists[list], at, kRecord);
    check_range(name, "a list's length", lengths[list], 0, 4095, at);
    can_repeat &=
        lengths[list] == lengths[0] && lists[list].data == lists[0].data + total * kRecord;
  }
  if (ok && sizes.repeatTimes > 1 && !can_repeat)
    return report(Fault::BadArgument, at, dst.buffer,
                  "MrgSort repeats only on four lists of one length that lie end to end, and with "
                  "no suspension");

  uint16_t* taken = device->vector.merged;
  for (int64_t repeat = 0; ok && repeat < sizes.repeatTimes; ++repeat) {
    char *out = dst.data + repeat * total * kRecord, *starts[4];
    for (int list = 0; list < used; ++list) {
      starts[list] = lists[list].data + repeat * total * kRecord;
      if (!call.instruction.read(starts[list], lengths[list] * kRecord, lists[list].buffer)) return;
    }
    std::fill_n(taken, 4, 0);
    std::vector<const char*> order;
    for (bool stops = false; int64_t(order.size()) < total && !stops;) {
      int best = -1;
      float highest = 0;
      for (int list = 0; list < used; ++list) {
        if (taken[list] == lengths[list]) continue;
        float score = number_at(type, starts[list] + taken[list] * kRecord);
        if (best < 0 || is_higher(score, highest)) best = list, highest = score;
      }
      order.push_back(starts[best] + taken[best]++ * kRecord);
      stops = sizes.ifExhaustedSuspension && taken[best] == lengths[best];
    }
    size_t bytes = order.size() * kRecord;
    call.repeats += round_up(bytes, kRepeat) / kRepeat;
    if (!call.instruction.write(out, bytes, dst.buffer)) return;
    bool undefined = false;
    for (int list = 0; list < used; ++list) {
      call.check_disjoint(out, bytes, lists[list], starts[list], lengths[list] * kRecord);
      undefined |= has_undefined_score(starts[list], std::min<int>(taken[list] + 1, lengths[list]),
                                       kRecord, size_of(type));
    }
    for (size_t i = 0; i < order.size(); ++i) move_bytes(out + i * kRecord, order[i], kRecord);
    if (undefined) mark_state(out, bytes, true);
  }
}

// As the vendor's library does: each round copies the records aside, and merges them back in fours.
void merge_runs(Type type, const View& records, const View& work, int64_t runs, Site at) {
  int64_t total = uint8_t(runs) * kRun;
  for (int64_t length = kRun;; length *= 4) {
    order_pipes(PIPE_V, PIPE_V);
    copy_elements(Route::Move, Type::U64, work, records, total, at);
    order_pipes(PIPE_V, PIPE_V);
    if (length >= total) return;
    for (int64_t first = 0; first + length < total;) {
      AscendC::MrgSort4Info sizes;
      View lists[4];
      for (int list = 0; list < 4 && first + list * length < total; ++list) {
        lists[list] = work.after((first + list * length) * kRecord);
        sizes.elementLengths[list] = std::min(length, total - first - list * length);
        sizes.validBit |= 1 << list;
      }
      sizes.repeatTimes = std::max<int64_t>(1, (total - first) / (4 * length));
      merge_lists(type, records.after(first * kRecord), lists, sizes, at);
      first += sizes.repeatTimes * 4 * length;
    }
  }
}

const uint16_t* merged_counts(Site at) {
  require_kernel(at);
  drain(PIPE_V);
  return device->vector.merged;
}

}  // namespace sim::ascend
