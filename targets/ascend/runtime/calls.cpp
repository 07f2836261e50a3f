// What every vector call shares: its lanes, the bytes that they touch, and its time.
#include "device.h"

namespace sim::ascend {
namespace {
const char* const kRoles[] = {"dst", "src0", "src1"};
}

Lanes::Lanes(int64_t count)
    : counted(true),
      count(count),
      mask(0),
      repeats(0),
      block_strides{1, 1, 1},
      repeat_strides{8, 8, 8} {}

Lanes::Lanes(Mask mask, int64_t repeats, int64_t dst_block, int64_t dst_repeat, int64_t src_block,
             int64_t src_repeat)
    : counted(false),
      count(0),
      mask(mask),
      repeats(repeats),
      block_strides{dst_block, src_block, 1},
      repeat_strides{dst_repeat, src_repeat, 8} {}

Lanes::Lanes(Mask mask, int64_t repeats, const AscendC::UnaryRepeatParams& s)
    : Lanes(mask, repeats, s.dstBlkStride, s.dstRepStride, s.srcBlkStride, s.srcRepStride) {}

Lanes::Lanes(Mask mask, int64_t repeats, const AscendC::BinaryRepeatParams& s)
    : Lanes(mask, repeats, s.dstBlkStride, s.dstRepStride, s.src0BlkStride, s.src0RepStride) {
  block_strides[2] = s.src1BlkStride;
  repeat_strides[2] = s.src1RepStride;
}

Call::Call(const char* name, Cost cost, const Lanes& given, size_t widest, Site at)
    : name(name),
      cost(cost),
      lanes(apply_mask_register(name, given, kRepeat / widest, at)),
      at(at),
      instruction(name, PIPE_V, at, chip.vector_sync),
      lanes_per_repeat(kRepeat / widest),
      ok(cost.supported) {
  if (!ok) return;
  if (lanes.counted || lanes.count) {
    ok = check_range(name, "count", lanes.count, 0, INT32_MAX, at);
    repeats = ok ? (lanes.count + lanes_per_repeat - 1) / lanes_per_repeat : 0;
    if (lanes.counted) return;
  } else {
    bool fits = check_range(name, "repeatTime", lanes.repeats, 0,
                            lanes.most_repeats ?: chip.max_repeats, at);
    repeats = fits ? lanes.repeats : uint8_t(lanes.repeats);
  }
  for (int position = 0; position < 3; ++position) {
    ok &= check_range(name, "a block stride", lanes.block_strides[position], 0, UINT16_MAX, at);
    ok &= check_range(name, "a repeat stride", lanes.repeat_strides[position], 0, UINT16_MAX, at);
  }
  if (!lanes.mask.bits) ok &= check_range(name, "mask", lanes.mask.first, 0, lanes_per_repeat, at);
}

Call::~Call() {
  instruction.finish(chip.vector_call + repeats * cost.step_cycles,
                     cost.latency + (lanes.counted ? chip.count_mode_latency : 0));
}

void Call::bind(int position, const View* view, size_t size) {
  if (!view) return;
  int64_t dense = lanes_per_repeat * size / kBlock;
  operands[position] = {view, size, lanes.block_strides[position],
                        lanes.counted ? dense : lanes.repeat_strides[position]};
  ok &= check_local(name, kRoles[position], *view, at);
}

void Call::find_runs() {
  rounds = lanes.counted ? repeats > 0 : repeats;
  if (lanes.counted) return runs.push_back({0, lanes.count});
  bool strided = false;
  for (const Operand& operand : operands) strided |= operand.view && operand.block_stride != 1;
  const Mask& mask = lanes.mask;
  if (!mask.bits && !strided) return mask.first ? runs.push_back({0, mask.first}) : void();
  int64_t lanes_per_block = lanes_per_repeat / 8;
  for (int64_t lane = 0; lane < lanes_per_repeat; ++lane) {
    if (!(mask.bits ? lane < 128 && mask.bits[lane / 64] >> lane % 64 & 1 : lane < mask.first))
      continue;
    bool continues = !runs.empty() && runs.back().lane + runs.back().count == lane;
    if (continues && (!strided || lane % lanes_per_block)) ++runs.back().count;
    else runs.push_back({lane, 1});
  }
}

// Tells the core which bytes an operand covers, in as few pieces as it can.
void Call::touch(int position) {
  const Operand& operand = operands[position];
  char *begin = nullptr, *end = nullptr;
  auto flush = [&] {
    const Buffer* buffer = operand.view->buffer;
    ok &= position ? instruction.read(begin, end - begin, buffer)
                   : instruction.write(begin, end - begin, buffer);
  };
  each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    if (repeat && !operand.repeat_stride) return;
    char* start = operand.at(repeat, lane);
    if (start < begin || start > end) {
      flush();
      begin = end = start;
    }
    end = std::max(end, start + count * operand.size);
  });
  flush();
}

void Call::check_overlap(int position, bool may_accumulate) {
  const Operand &dst = operands[0], &src = operands[position];
  auto last_lane = runs.back().lane + runs.back().count - 1;
  if (dst.at(rounds - 1, last_lane) + kRepeat <= src.view->data ||
      src.at(rounds - 1, last_lane) + kRepeat <= dst.view->data)
    return;
  bool in_place = dst.view->data == src.view->data;
  if (lanes.counted && in_place && dst.size <= src.size) return;
  if (in_place && dst.size == src.size && dst.block_stride == 1 && src.block_stride == 1 &&
      dst.repeat_stride == src.repeat_stride &&
      dst.repeat_stride * kBlock > last_lane * int64_t(dst.size))
    return;

  // For each block of the Unified Buffer, the last repeat that wrote it, counted over all calls.
  static std::vector<int64_t> written(chip.unified_buffer / kBlock);
  static int64_t serial = 0;
  int64_t first_serial = serial + 1;
  auto each_block = [&](const Operand& operand, int64_t repeat, auto visit) {
    each_run_of(repeat, [&](int64_t lane, int64_t count) {
      size_t begin = operand.at(repeat, lane) - device->bytes, end = begin + count * operand.size;
      for (size_t block = begin / kBlock; block * kBlock < end; ++block) visit(written[block]);
    });
  };
  may_accumulate &= position == 2 && (!src.repeat_stride || !dst.repeat_stride);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    bool stale = false, partial = false;
    each_block(src, repeat, [&](int64_t writer) { stale |= writer >= first_serial; });
    ++serial;
    each_block(dst, repeat, [&](int64_t& writer) { writer = serial; });
    if (dst.at(repeat, 0) != src.at(repeat, 0) || dst.block_stride != src.block_stride ||
        dst.size > src.size)
      each_block(src, repeat, [&](int64_t writer) { partial |= writer == serial; });
    if (partial)
      return report(Fault::Overlap, at, dst.view->buffer,
                    "%s: in repeat %ld, dst and %s overlap without being identical", name, repeat,
                    kRoles[position]);
    if (stale && !may_accumulate)
      return report(Fault::Overlap, at, dst.view->buffer,
                    "%s: repeat %ld reads, as %s, what an earlier repeat wrote", name, repeat,
                    kRoles[position]);
  }
}

bool Call::check(bool may_accumulate) {
  if (!ok) return false;
  find_runs();
  if (!rounds || runs.empty()) return ok = false;
  if (operands[0].view && !operands[0].block_stride && runs.size() > 1)
    report(Fault::BadArgument, at, operands[0].view->buffer,
           "%s: dstBlkStride is 0, which is undefined", name);
  // A byte remembers one read for each pipe. In place, this call's own read would hide an earlier
  // one from its write, so the write is checked first.
  bool in_place = false;
  for (int position : {1, 2})
    in_place |= operands[0].view && operands[position].view &&
                operands[0].view->data == operands[position].view->data;
  if (in_place) touch(0);
  for (int position : {1, 2, 0})
    if (operands[position].view && (position || !in_place)) touch(position);
  for (int position : {1, 2})
    if (ok && operands[0].view && operands[position].view) check_overlap(position, may_accumulate);
  return ok;
}

void Call::check_disjoint(const char* dst, size_t dst_bytes, const View& src, const char* begin,
                          size_t bytes) {
  if (dst < begin + bytes && begin < dst + dst_bytes)
    report(Fault::Overlap, at, src.buffer, "%s: dst overlaps its source", name);
}

bool Call::use_work(const View& work, size_t bytes) {
  if (!check_local(name, "the work tensor", work, at) ||
      !instruction.write(work.data, bytes, work.buffer))
    return false;
  mark_state(work.data, bytes, true);
  return true;
}

void Call::use_work(Work work, std::initializer_list<const View*> operands) {
  View room = work.given ? *work.given : spare_memory(AscendC::TPosition::VECCALC, at);
  size_t bytes = std::min<size_t>(room.bytes, lanes.count * sizeof(float));
  if (!room.buffer || !bytes) return;  // Some calls need none on this chip.
  for (const View* operand : operands)
    if (operand && size_t(operand->data - room.data) < bytes)
      return report(Fault::Overlap, at, room.buffer, "%s: the work tensor overlaps an operand",
                    name);
  use_work(room, bytes);
}

void Call::each_piece(Type type, const void* scalar,
                      const std::function<void(char*, Source, Source, int64_t)>& compute) const {
  static const uint64_t zeros = 0, ones = ~uint64_t(0);
  const void* state = scalar && is_undefined_scalar(scalar, type) ? &ones : &zeros;
  Source constant{static_cast<const char*>(scalar ? scalar : &zeros),
                  static_cast<const uint8_t*>(state), 0};
  each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    for (int64_t end = lane + count; lane < end; lane += kChunk) {
      auto source = [&](const Operand& operand) {
        if (!operand.view) return constant;
        const char* data = operand.at(repeat, lane);
        return Source{data, state_of(data), 1};
      };
      compute(operands[0].at(repeat, lane), source(operands[1]), source(operands[2]),
              std::min(kChunk, end - lane));
    }
  });
}

void propagate(char* dst, size_t size, Source a, Source b, size_t source_size, int64_t count,
               bool keeps_dst) {
  if (!computes()) return;
  uint8_t* state = state_of(dst);
  auto clean = [&](Source source) {
    return all_zero(source.state, source_size * (source.step ? count : 1));
  };
  if (clean(a) && clean(b) && (!keeps_dst || all_zero(state, size * count)))
    return void(memset(state, 0, size * count));
  for (int64_t i = 0; i < count; ++i, state += size) {
    bool defined = all_zero(a.state + i * a.step * source_size, source_size) &&
                   all_zero(b.state + i * b.step * source_size, source_size) &&
                   (!keeps_dst || all_zero(state, size));
    memset(state, defined ? 0 : 0xFF, size);
  }
}

}  // namespace sim::ascend
