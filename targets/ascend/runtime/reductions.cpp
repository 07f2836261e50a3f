// Reductions, with the hardware's order of additions and its rule for ties.
#include "device.h"

namespace sim::ascend {
namespace {

Partial combine(ReduceType kind, Type type, const Partial& earlier, const Partial& later) {
  if (!earlier.present || !later.present) return earlier.present ? earlier : later;
  Partial result = earlier;
  float a = earlier.value, b = later.value;
  if (kind == ReduceType::SUM) result.value = type == Type::F16 ? float(Half(a + b)) : a + b;
  else if (a == a && (b != b || (kind == ReduceType::MAX ? b > a : b < a))) result = later;
  result.undefined = earlier.undefined || later.undefined;
  return result;
}

// One repeat of the source.
class Repeat {
 public:
  Repeat(const Call& call, ReduceType kind, Type type, int64_t repeat) : kind_(kind), type_(type) {
    const Operand& src = call.operands[1];
    call.each_run_of(repeat, [&](int64_t lane, int64_t count) {
      std::fill_n(active_ + lane, count, true);
      if (!computes()) return;
      const char* data = src.at(repeat, lane);
      if (type == Type::F32) memcpy(values_ + lane, data, count * sizeof(float));
      else as_floats(type, data, count, values_ + lane);
      if (all_zero(state_of(data), count * src.size)) return;
      for (int64_t i = 0; i < count; ++i)
        undefined_[lane + i] = !all_zero(state_of(data) + i * src.size, src.size);
    });
  }

  // `count` is a power of two. A sum is a tree of adjacent pairs, and uses the values up.
  Partial reduce(uint32_t first, uint32_t count) {
    uint32_t end = first + count, lane = first;
    while (lane < end && !active_[lane]) ++lane;
    if (lane == end || !computes()) return {0, lane, lane < end};
    Partial result{values_[lane], lane, true, !all_zero(undefined_ + first, count)};
    if (kind_ == ReduceType::SUM) {
      for (lane = first; lane < end; ++lane) values_[lane] = active_[lane] ? values_[lane] : -0.0f;
      float* sums = values_ + first;
      for (uint16_t halves[64]; count /= 2;) {
        for (uint32_t i = 0; i < count; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
        if (type_ == Type::F16)
          store_floats(type_, halves, sums, count), as_floats(type_, halves, count, sums);
      }
      result.value = sums[0];
      return result;
    }
    float sign = kind_ == ReduceType::MAX ? 1 : -1;
    for (; lane < end && result.value == result.value; ++lane)
      if (active_[lane] && !(sign * values_[lane] <= sign * result.value))
        result.value = values_[lane], result.index = lane;
    return result;
  }

 private:
  ReduceType kind_;
  Type type_;
  float values_[128];
  bool active_[128] = {};
  uint8_t undefined_[128] = {};
};

void store_value(char* to, Type type, const Partial& result) {
  store_floats(type, to, &result.value, 1);
  mark_state(to, size_of(type), result.undefined);
}

void store_index(char* to, size_t size, const Partial& result) {
  memcpy(to, &result.index, size);
  mark_state(to, size, result.undefined);
}

// One result for each `width` lanes. A group with no active lane writes nothing.
void reduce_groups(const char* name, ReduceType kind, Type type, const View& dst, const View& src,
                   int width, const Lanes& lanes, Site at) {
  size_t size = size_of(type), unit = kRepeat / width;
  int groups = unit / size;
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(1, &src, size);
  if (!check_local(name, "dst", dst, at, std::min<size_t>(unit, kBlock)) || !call.check()) return;
  Partial results[64];
  for (int64_t repeat = 0; repeat < call.repeats; ++repeat) {
    Repeat values(call, kind, type, repeat);
    char* out = dst.data + repeat * unit * lanes.repeat_strides[0];
    for (int group = 0; group < groups; ++group)
      results[group] = values.reduce(group * width, width);
    for (int group = 0, end; group < groups; group = end + 1) {
      for (end = group; end < groups && results[end].present;) ++end;
      if (!call.instruction.write(out + group * size, (end - group) * size, dst.buffer)) return;
      for (; group < end; ++group) store_value(out + group * size, type, results[group]);
    }
  }
}

// Claims `bytes` of dst for each repeat.
bool write_results(Call& call, const View& dst, size_t pitch, size_t bytes) {
  if (pitch == bytes) return call.instruction.write(dst.data, bytes * call.repeats, dst.buffer);
  for (int64_t repeat = 0; repeat < call.repeats; ++repeat)
    if (!call.instruction.write(dst.data + repeat * pitch, bytes, dst.buffer)) return false;
  return true;
}

}  // namespace

void reduce_repeats(ReduceType kind, Type type, const View& dst, const View& src, ReduceOrder order,
                    const Lanes& lanes, Site at) {
  static const char* const names[] = {"WholeReduceSum", "WholeReduceMax", "WholeReduceMin"};
  const char* name = names[int(kind)];
  if (kind == ReduceType::SUM) order = ReduceOrder::ORDER_ONLY_VALUE;
  size_t size = size_of(type);
  size_t unit = order == ReduceOrder::ORDER_ONLY_VALUE   ? size
                : order == ReduceOrder::ORDER_ONLY_INDEX ? 4
                                                         : 2 * size;
  size_t pitch = unit * lanes.repeat_strides[0];
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(1, &src, size);
  if (!check_local(name, "dst", dst, at, unit) || !call.check() ||
      !write_results(call, dst, pitch, unit))
    return;
  Partial& extreme = device->vector.extreme;
  if (kind != ReduceType::SUM) extreme = {};
  for (int64_t repeat = 0; repeat < call.repeats; ++repeat) {
    Partial result = Repeat(call, kind, type, repeat).reduce(0, call.lanes_per_repeat),
            placed = result;
    placed.index += repeat * call.lanes_per_repeat;
    if (kind != ReduceType::SUM) extreme = combine(kind, type, extreme, placed);
    char* out = dst.data + repeat * pitch;
    switch (order) {
      case ReduceOrder::ORDER_VALUE_INDEX:
        store_value(out, type, result), store_index(out + size, size, result);
        break;
      case ReduceOrder::ORDER_INDEX_VALUE:
        store_index(out, size, result), store_value(out + size, type, result);
        break;
      case ReduceOrder::ORDER_ONLY_VALUE: store_value(out, type, result); break;
      case ReduceOrder::ORDER_ONLY_INDEX: store_index(out, unit, result); break;
    }
  }
}

void reduce_blocks(ReduceType kind, Type type, const View& dst, const View& src, const Lanes& lanes,
                   Site at) {
  static const char* const names[] = {"BlockReduceSum", "BlockReduceMax", "BlockReduceMin"};
  reduce_groups(names[int(kind)], kind, type, dst, src, kBlock / size_of(type), lanes, at);
}

void reduce_pairs(Type type, const View& dst, const View& src, const Lanes& lanes, Site at) {
  reduce_groups("PairReduceSum", ReduceType::SUM, type, dst, src, 2, lanes, at);
}

void last_reduction(ReduceType kind, Type type, void* value, void* index, Site at) {
  require_kernel(at);
  const Partial& held = kind == ReduceType::SUM ? device->vector.sum : device->vector.extreme;
  if (!device->cube && (!held.present || held.undefined))
    report(Fault::Uninitialised, at, nullptr, "this reads the result of a reduction %s",
           held.present ? "over uninitialised data" : "that has not been made");
  spend_scalar_cycles(chip.flag);
  store_floats(type, value, &held.value, 1);
  if (index) memcpy(index, &held.index, size_of(type));
}

void reduce_all(ReduceType kind, Type type, const View& dst, const View& src, const View& work,
                Lanes lanes, bool with_index, Site at) {
  static const char* const names[] = {"ReduceSum", "ReduceMax", "ReduceMin"};
  const char* name = names[int(kind)];
  size_t size = size_of(type), bytes = kind == ReduceType::SUM ? size : 2 * size;
  Partial total;
  with_index &= kind != ReduceType::SUM;
  lanes.most_repeats = UINT16_MAX;  // The library makes several instructions of them.
  {
    Call call(name, cost_of(name, type, at), lanes, size, at);
    call.bind(1, &src, size);
    if (!check_local(name, "dst", dst, at, bytes) || !call.check()) return;
    std::vector<Partial> results;
    for (int64_t repeat = 0; repeat < call.repeats; ++repeat) {
      results.push_back(Repeat(call, kind, type, repeat).reduce(0, call.lanes_per_repeat));
      results.back().index += repeat * call.operands[1].repeat_stride * kBlock / size;
    }
    // The count form adds the repeats up in order, and the mask form as a tree.
    for (size_t step = 1; step < results.size() && !lanes.counted; step *= 2)
      for (size_t i = 0; i + step < results.size(); i += 2 * step)
        results[i] = combine(kind, type, results[i], std::exchange(results[i + step], {}));
    for (const Partial& result : results) total = combine(kind, type, total, result);
    (kind == ReduceType::SUM ? device->vector.sum : device->vector.extreme) = total;
    if (with_index && call.repeats == 1) {
      // This case is a single vector instruction, which nothing in the library waits for.
      if (!call.instruction.write(dst.data, bytes, dst.buffer)) return;
      store_value(dst.data, type, total);
      return store_index(dst.data + size, size, total);
    }
    if (with_index && size == 2)  // The index is kept in an element's bits.
      check_range(name, "count, with an index of 16 bits,", call.extent(), 0, UINT16_MAX + 1, at);
    if (kind != ReduceType::SUM) {
      // Each round leaves a value and an index for each repeat of the round before.
      size_t work_bytes = 0;
      double latency = call.cost.latency;
      for (size_t repeats = call.repeats, round = 0; repeats > 1 || !round; ++round) {
        if (with_index || !round) work_bytes += round_up(repeats * 2 * size, kBlock);
        if (repeats > 1) call.cost.latency += latency;
        repeats = round_up(repeats * 2 * size, kRepeat) / kRepeat;
      }
      if (!call.use_work(work, work_bytes)) return;
    } else if (!lanes.counted) {
      call.cost.latency *= 1 + (call.repeats > 1) + (call.repeats > call.lanes_per_repeat);
      if (!call.use_work(work, call.repeats * size)) return;
    }
  }
  // The result is stored by the scalar unit, between flags of the library's own.
  drain(PIPE_V);
  Instruction store(name, PIPE_S, at, chip.scalar_sync);
  if (store.write(dst.data, with_index ? bytes : size, dst.buffer)) {
    store_value(dst.data, type, total);
    if (with_index) store_index(dst.data + size, size, total);
  }
  store.finish(chip.scalar_local * (1 + with_index));
  wait(PIPE_V, mark(PIPE_S));
  wait(PIPE_MTE3, mark(PIPE_S));
}

}  // namespace sim::ascend
