// Reductions, with the hardware's order of additions and its rule for ties.
#include "device.h"

namespace sim::ascend {
namespace {

struct Partial {
  float value = 0;
  uint32_t index = 0;
  bool present = false, undefined = false;
};

Partial combine(ReduceType kind, Type type, const Partial& earlier, const Partial& later) {
  if (!earlier.present || !later.present) return earlier.present ? earlier : later;
  Partial result = earlier;
  float a = earlier.value, b = later.value;
  if (kind == ReduceType::SUM) result.value = type == Type::F16 ? float(Half(a + b)) : a + b;
  else if (a == a && (b != b || (kind == ReduceType::MAX ? b > a : b < a))) result = later;
  result.undefined = earlier.undefined || later.undefined;
  return result;
}

// A tree of adjacent pairs. `count` is a power of two.
Partial fold(ReduceType kind, Type type, Partial* lanes, int count) {
  for (; count > 1; count /= 2)
    for (int i = 0; i < count / 2; ++i)
      lanes[i] = combine(kind, type, lanes[2 * i], lanes[2 * i + 1]);
  return lanes[0];
}

void load_repeat(const Call& call, Type type, int64_t repeat, Partial* lanes) {
  const Operand& src = call.operands[1];
  int64_t width = call.lanes_per_repeat;
  std::fill_n(lanes, width, Partial());
  for (Run run : call.runs) {
    if (call.lanes.counted) run.count = std::min(width, call.lanes.count - repeat * width);
    const char* data = src.at(repeat, run.lane);
    for (uint32_t lane = run.lane; lane < run.lane + run.count; ++lane, data += src.size) {
      float value = type == Type::F16 ? float(*reinterpret_cast<const Half*>(data))
                                      : *reinterpret_cast<const float*>(data);
      lanes[lane] = {value, lane, true, !all_zero(state_of(data), src.size)};
    }
  }
}

void store_value(char* to, Type type, const Partial& result) {
  if (type == Type::F16) *reinterpret_cast<Half*>(to) = result.value;
  else *reinterpret_cast<float*>(to) = result.value;
  memset(state_of(to), result.undefined ? 0xFF : 0, size_of(type));
}

void store_index(char* to, size_t size, const Partial& result) {
  memcpy(to, &result.index, size);
  memset(state_of(to), result.undefined ? 0xFF : 0, size);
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
  Partial values[128];
  for (int64_t repeat = 0; repeat < call.repeats; ++repeat) {
    load_repeat(call, type, repeat, values);
    Partial result = fold(kind, type, values, call.lanes_per_repeat);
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
  const char* name = names[int(kind)];
  size_t size = size_of(type), unit = 8 * size;
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(1, &src, size);
  if (!check_local(name, "dst", dst, at, unit) || !call.check()) return;
  Partial values[128];
  int width = kBlock / size;
  for (int64_t repeat = 0; repeat < call.repeats; ++repeat) {
    load_repeat(call, type, repeat, values);
    char* out = dst.data + repeat * unit * lanes.repeat_strides[0];
    for (int block = 0; block < 8; ++block)
      values[block] = fold(kind, type, values + block * width, width);
    for (int block = 0, end; block < 8; block = end + 1) {
      for (end = block; end < 8 && values[end].present;) ++end;
      if (!call.instruction.write(out + block * size, (end - block) * size, dst.buffer)) return;
      for (; block < end; ++block) store_value(out + block * size, type, values[block]);
    }
  }
}

void reduce_all(ReduceType kind, Type type, const View& dst, const View& src, const View& work,
                int64_t count, bool with_index, Site at) {
  static const char* const names[] = {"ReduceSum", "ReduceMax", "ReduceMin"};
  const char* name = names[int(kind)];
  size_t size = size_of(type), bytes = kind == ReduceType::SUM ? size : 2 * size;
  Partial total, values[128];
  {
    Call call(name, cost_of(name, type, at), count, size, at);
    call.bind(1, &src, size);
    if (!check_local(name, "dst", dst, at, bytes) || !call.check()) return;
    for (int64_t repeat = 0; repeat < call.repeats; ++repeat) {
      load_repeat(call, type, repeat, values);
      Partial result = fold(kind, type, values, call.lanes_per_repeat);
      result.index += repeat * call.lanes_per_repeat;
      total = combine(kind, type, total, result);
    }
    if (with_index && call.repeats == 1) {
      // This case is a single vector instruction, which nothing in the library waits for.
      if (!call.instruction.write(dst.data, bytes, dst.buffer)) return;
      store_value(dst.data, type, total);
      return store_index(dst.data + size, size, total);
    }
    if (with_index && size == 2)  // The index is kept in an element's bits.
      check_range(name, "count, with an index of 16 bits,", count, 0, UINT16_MAX + 1, at);
    if (kind != ReduceType::SUM) {
      // Each round leaves a value and an index for each repeat of the round before.
      size_t work_bytes = 0;
      double latency = call.cost.latency;
      for (size_t repeats = call.repeats, round = 0; repeats > 1 || !round; ++round) {
        if (with_index || !round) work_bytes += round_up(repeats * 2 * size, kBlock);
        if (repeats > 1) call.cost.latency += latency;
        repeats = round_up(repeats * 2 * size, kRepeat) / kRepeat;
      }
      if (!check_local(name, "the work tensor", work, at) ||
          !call.instruction.write(work.data, work_bytes, work.buffer))
        return;
      memset(state_of(work.data), 0xFF, work_bytes);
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
