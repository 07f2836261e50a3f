// Vector calls that move elements within the Unified Buffer.
#include "device.h"

namespace sim::ascend {
namespace {

struct Taking {  // The `unit` bytes at an offset in src, for one place in dst.
  char* to;
  const char* offset;
};

// Checks the offsets and the bytes that they name, then moves those.
void take(Call& call, const View& src, const View& offsets, uint32_t base, size_t unit,
          const std::vector<Taking>& takings) {
  std::vector<uint32_t> taken;  // dst may be where the offsets are.
  size_t low = SIZE_MAX, high = 0, room = src.buffer->data + src.buffer->bytes - src.data;
  const char *first = takings[0].to, *last = first;
  for (const Taking& taking : takings) {
    if (!all_zero(state_of(taking.offset), 4))
      return report(Fault::Uninitialised, call.at, offsets.buffer,
                    "%s takes an address from uninitialised data", call.name);
    uint32_t offset = base + *reinterpret_cast<const uint32_t*>(taking.offset);
    if (!computes() && (offset % unit || offset + unit > room)) offset = 0;  // It came from floats.
    if (offset & (unit - 1))
      return report(Fault::Misaligned, call.at, offsets.buffer,
                    "%s: offset %td is %u; it counts bytes, so expected a multiple of %zu",
                    call.name, (taking.offset - offsets.data) / 4, offset, unit);
    taken.push_back(offset);
    low = std::min<size_t>(low, offset), high = std::max(high, offset + unit);
    first = std::min<const char*>(first, taking.to), last = std::max<const char*>(last, taking.to);
  }
  if (high > chip.unified_buffer)
    return void(call.instruction.read(src.data + low, high - low, src.buffer));
  // Blocks between the first and the last element that no offset names are left out.
  std::vector<char> named(high / kBlock + 2);
  for (uint32_t offset : taken) named[offset / kBlock] = true;
  for (size_t block = low / kBlock; block * kBlock < high; ++block) {
    if (!named[block]) continue;
    size_t begin = std::max(low, block * kBlock);
    while (named[block]) ++block;
    size_t bytes = std::min(high, block * kBlock) - begin;
    if (!call.instruction.read(src.data + begin, bytes, src.buffer)) return;
    call.check_disjoint(first, last + unit - first, src, src.data + begin, bytes);
  }
  check_range(call.name, "srcBaseAddr", base, 0, src.bytes - 1, call.at);
  for (size_t i = 0; i < taken.size(); ++i) move_bytes(takings[i].to, src.data + taken[i], unit);
}

// There is an offset for every `unit` bytes of each repeat, whatever the mask.
void gather_units(const char* name, Type type, const View& dst, const View& src,
                  const View& offsets, uint32_t base, size_t unit, const Lanes& lanes, Site at) {
  size_t size = size_of(type), step = unit / size;
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(0, &dst, size);
  if (!check_local(name, "src", src, at) || !check_local(name, "srcOffset", offsets, at) ||
      !call.check() ||
      !call.instruction.read(offsets.data, call.extent() / step * 4, offsets.buffer))
    return;
  std::vector<Taking> takings;
  takings.reserve(call.extent() / step);
  call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    char* to = call.operands[0].at(repeat, lane);
    const char* offset = offsets.data + (repeat * call.lanes_per_repeat + lane) / step * 4;
    for (char* end = to + count * size; to < end; to += unit, offset += 4)
      takings.push_back({to, offset});
  });
  take(call, src, offsets, base, unit, takings);
}

}  // namespace

// In counter mode, the count is for each repeat of this call, and may pass 256 bytes.
void copy_lanes(Type type, const View& dst, const View& src, const Lanes& given, Site at) {
  size_t size = size_of(type);
  Lanes lanes = apply_mask_register("Copy", given, kRepeat / size, at);
  check_range("Copy", "dstRepeatSize", lanes.repeat_strides[0], 0, 4095, at);
  check_range("Copy", "srcRepeatSize", lanes.repeat_strides[1], 0, 4095, at);
  int64_t rows = 1;
  if (lanes.count) {
    rows = check_range("Copy", "repeatTime", given.repeats, 0, chip.max_repeats, at) ? given.repeats
                                                                                     : 0;
    for (int position : {0, 1}) lanes.repeat_strides[position] = 8 * lanes.block_strides[position];
  }
  for (int64_t row = 0; row < rows; ++row) {
    View to = dst.after(row * given.repeat_strides[0] * kBlock),
         from = src.after(row * given.repeat_strides[1] * kBlock);
    Call call("Copy", cost_of("Copy", type, at), lanes, size, at);
    call.bind(0, &to, size);
    call.bind(1, &from, size);
    if (!call.check()) return;
    call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
      move_bytes(call.operands[0].at(repeat, lane), call.operands[1].at(repeat, lane),
                 count * size);
    });
  }
}

void broadcast_blocks(Type type, const View& dst, const View& src, int64_t repeats,
                      const AscendC::BrcbRepeatParams& strides, Site at) {
  size_t size = size_of(type);
  Call call("Brcb", cost_of("Brcb", type, at),
            whole_repeats(size, repeats, strides.dstBlkStride, strides.dstRepStride), size, at);
  std::fill_n(device->vector.mask, 2, AscendC::FULL_MASK);
  call.bind(0, &dst, size);
  size_t bytes = call.repeats * 8 * size;
  if (!check_local("Brcb", "src", src, at) || !call.check() ||
      !call.instruction.read(src.data, bytes, src.buffer))
    return;
  call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    char* out = call.operands[0].at(repeat, lane);
    call.check_disjoint(out, count * size, src, src.data, bytes);
    for (int64_t i = 0; i < count; ++i)
      move_bytes(out + i * size, src.data + (repeat * 8 + (lane + i) * size / kBlock) * size, size);
  });
}

void gather(Type type, const View& dst, const View& src, const View& offsets, uint32_t base,
            const Lanes& lanes, Site at) {
  // Unlike the other count forms, this is one call for the whole repeats, which the vendor's
  // library counts in a uint8_t, and one for the tail.
  int64_t size = size_of(type), width = kRepeat / size, count = lanes.count, tail = count % width;
  if (count / width <= chip.max_repeats)
    return gather_units("Gather", type, dst, src, offsets, base, size, lanes, at);
  report(Fault::BadArgument, at, dst.buffer,
         "Gather: count is %ld; expected at most %ld, since its %ld whole repeats wrap to %d",
         count, (chip.max_repeats + 1) * width - 1, count / width, uint8_t(count / width));
  gather_units("Gather", type, dst, src, offsets, base, size, uint8_t(count / width) * width, at);
  gather_units("Gather", type, dst.after((count - tail) * size), src,
               offsets.after((count - tail) * 4), base, size, tail, at);
}

void gather_blocks(Type type, const View& dst, const View& src, const View& offsets,
                   int64_t repeats, const AscendC::GatherRepeatParams& strides, Site at) {
  gather_units(
      "Gatherb", type, dst, src, offsets, 0, kBlock,
      whole_repeats(size_of(type), repeats, strides.dstBlkStride ?: 1, strides.dstRepStride), at);
  std::fill_n(device->vector.mask, 2, AscendC::FULL_MASK);
}

uint64_t gather_mask(Type type, const View& dst, const View& src, const View* bits, int pattern,
                     bool counted, uint32_t count, const AscendC::GatherMaskParams& params,
                     Site at) {
  size_t size = size_of(type), kept = 0;
  int64_t width = counted ? count : kRepeat / size;
  Call call("GatherMask", cost_of("GatherMask", type, at), width * params.repeatTimes, size, at);
  device->vector.mask[0] = count, device->vector.mask[1] = 0;  // The library leaves it so.
  if (!call.ok || !check_local("GatherMask", "dst", dst, at) ||
      !check_local("GatherMask", "src0", src, at) ||
      !check_range("GatherMask", "mask", width, 1, UINT32_MAX, at) ||
      !(bits ? check_local("GatherMask", "src1Pattern", *bits, at)
             : check_range("GatherMask", "the pattern", pattern, 1, 7, at)))
    return 0;
  call.repeats = params.repeatTimes * (round_up(width * size, kRepeat) / kRepeat);
  Operand source{&src, size, params.src0BlockStride, params.src0RepeatStride};
  int64_t piece = source.block_stride == 1 ? width : kBlock / size;
  std::vector<const char*> chosen;
  for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
    for (int64_t lane = 0; lane < width; lane += piece)
      if (!call.instruction.read(source.at(repeat, lane), std::min(piece, width - lane) * size,
                                 src.buffer))
        return 0;
    const char* row = bits ? bits->data + repeat * params.src1RepeatStride * kBlock : nullptr;
    if (row && !call.instruction.read(row, (width + 7) / 8, bits->buffer)) return 0;
    for (int64_t lane = 0; lane < width; ++lane) {
      if (row && bit_at(state_of(row), lane))
        report(Fault::Uninitialised, at, bits->buffer,
               "GatherMask keeps lanes by an uninitialised pattern");
      bool keeps =
          row ? bit_at(row, lane)
              : pattern == 7 || (pattern <= 2 ? lane % 2 == pattern - 1 : lane % 4 == pattern - 3);
      if (keeps) chosen.push_back(source.at(repeat, lane));
    }
  }
  if (!call.instruction.write(dst.data, chosen.size() * size, dst.buffer)) return 0;
  for (const char* element : chosen) move_bytes(dst.data + kept++ * size, element, size);
  return kept;
}

}  // namespace sim::ascend
