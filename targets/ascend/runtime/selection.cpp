// Vector calls that compare, choose or move elements.
#include "device.h"

namespace sim::ascend {
namespace {

using AscendC::CMPMODE;
using AscendC::SELMODE;

bool bit(const void* bits, int64_t index) {
  return static_cast<const uint8_t*>(bits)[index / 8] >> index % 8 & 1;
}

void move_element(char* to, const char* from, size_t size) {
  if (size == 4) memmove(to, from, 4), memmove(state_of(to), state_of(from), 4);
  else memmove(to, from, 2), memmove(state_of(to), state_of(from), 2);
}

// Every comparison with NaN is false, NE included.
template <class T>
bool holds(CMPMODE mode, T a, T b) {
  switch (mode) {
    case CMPMODE::LT: return a < b;
    case CMPMODE::GT: return a > b;
    case CMPMODE::EQ: return a == b;
    case CMPMODE::LE: return a <= b;
    case CMPMODE::GE: return a >= b;
    default: return a < b || a > b;
  }
}

}  // namespace

void compare(const char* name, Type type, const View& dst, const View& src, Second second,
             CMPMODE mode, const Lanes& given, Site at) {
  size_t size = size_of(type);
  int64_t width = kRepeat / size;
  Lanes lanes = given;
  lanes.mask = Mask(width);  // A2 compares whole repeats, whatever the mask.
  if (lanes.count % width)
    report(Fault::BadArgument, at, src.buffer,
           "%s: count is %ld; expected a multiple of %ld, since a tail is skipped", name,
           lanes.count, width);
  lanes.count -= lanes.count % width;
  if (type == Type::I32 && mode != CMPMODE::EQ)
    report(Fault::Unsupported, at, nullptr, "%s compares int32 only with CMPMODE::EQ", chip_name());
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(1, &src, size);
  call.bind(2, second.tensor, size);
  size_t bytes = call.repeats * width / 8;
  if (!check_local(name, "dst", dst, at) || !call.check() ||
      !call.instruction.write(dst.data, bytes, dst.buffer))
    return;

  bool undefined_scalar = second.scalar && is_undefined_scalar(second.scalar, type);
  with_type<float, Half, int32_t>(type, [&](auto zero) {
    using T = decltype(zero);
    using Wide = std::conditional_t<std::is_integral_v<T>, T, float>;
    call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
      const char* a = call.operands[1].at(repeat, lane);
      const char* b = second.tensor ? call.operands[2].at(repeat, lane)
                                    : static_cast<const char*>(second.scalar);
      char* out = dst.data + (repeat * width + lane) / 8;
      for (int64_t byte = 0; byte < count / 8; ++byte) {
        uint8_t result = 0, state = 0;
        for (int i = 0; i < 8; ++i, a += sizeof(T), b += second.tensor ? sizeof(T) : 0) {
          result |=
              holds<Wide>(mode, *reinterpret_cast<const T*>(a), *reinterpret_cast<const T*>(b))
              << i;
          state |= (!all_zero(state_of(a), sizeof(T)) ||
                    (second.tensor ? !all_zero(state_of(b), sizeof(T)) : undefined_scalar))
                   << i;
        }
        out[byte] = result;
        state_of(out)[byte] = state;
      }
    });
  });
}

void select(Type type, const View& dst, const View& bits, const View& src, Second second,
            SELMODE mode, const Lanes& lanes, Site at) {
  size_t size = size_of(type);
  Call call("Select", cost_of("Select", type, at), lanes, size, at);
  if ((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) != (second.scalar != nullptr))
    report(Fault::BadArgument, at, nullptr,
           "Select: src1 is a scalar with VSEL_TENSOR_SCALAR_MODE, and a tensor otherwise");
  bool advances = mode != SELMODE::VSEL_CMPMASK_SPR;
  if (advances && device->top[int(Hardware::UB)] > chip.unified_buffer - chip.scratch)
    report(Fault::Overflow, at, buffer_at(device->bytes + device->top[int(Hardware::UB)] - 1),
           "this mode of Select needs the top %zu bytes of the Unified Buffer, and buffers reach "
           "byte %zu of %zu",
           chip.scratch, device->top[int(Hardware::UB)], chip.unified_buffer);
  call.bind(0, &dst, size);
  call.bind(1, &src, size);
  call.bind(2, second.tensor, size);
  if (!check_local("Select", "selMask", bits, at) || !call.check()) return;
  int64_t width = call.lanes_per_repeat;
  int64_t bit_count = (call.rounds - 1) * width + call.runs.back().lane + call.runs.back().count;
  if (!call.instruction.read(
          bits.data, ((advances ? bit_count : std::min(bit_count, width)) + 7) / 8, bits.buffer))
    return;

  bool undefined_scalar = second.scalar && is_undefined_scalar(second.scalar, type);
  int64_t wrap = advances ? -1 : width - 1;
  call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    char* out = call.operands[0].at(repeat, lane);
    const char *a = call.operands[1].at(repeat, lane),
               *b = second.tensor ? call.operands[2].at(repeat, lane) : nullptr;
    for (int64_t i = 0; i < count; ++i, out += size) {
      int64_t index = (repeat * width + lane + i) & wrap;
      if (const char* chosen = bit(bits.data, index) ? a : b) {
        move_element(out, chosen + i * size, size);
      } else {
        memcpy(out, second.scalar, size);
        memset(state_of(out), undefined_scalar ? 0xFF : 0, size);
      }
      if (bit(state_of(bits.data), index)) memset(state_of(out), 0xFF, size);
    }
  });
}

void broadcast_blocks(Type type, const View& dst, const View& src, int64_t repeats,
                      const AscendC::BrcbRepeatParams& strides, Site at) {
  size_t size = size_of(type);
  Call call("Brcb", cost_of("Brcb", type, at),
            {kRepeat / size, repeats, strides.dstBlkStride, strides.dstRepStride, 1, 8}, size, at);
  call.bind(0, &dst, size);
  size_t bytes = call.repeats * 8 * size;
  if (!check_local("Brcb", "src", src, at) || !call.check() ||
      !call.instruction.read(src.data, bytes, src.buffer))
    return;
  call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    char* out = call.operands[0].at(repeat, lane);
    call.check_disjoint(out, count * size, src, src.data, bytes);
    for (int64_t i = 0; i < count; ++i)
      move_element(out + i * size, src.data + (repeat * 8 + (lane + i) * size / kBlock) * size,
                   size);
  });
}

static void gather_lanes(Type type, const View& dst, const View& src, const View& offsets,
                         uint32_t base, const Lanes& lanes, Site at) {
  size_t size = size_of(type), count = lanes.count;
  Call call("Gather", cost_of("Gather", type, at), lanes, size, at);
  call.bind(0, &dst, size);
  if (!check_local("Gather", "src", src, at) || !check_local("Gather", "srcOffset", offsets, at) ||
      !call.check() || !call.instruction.read(offsets.data, count * 4, offsets.buffer))
    return;
  if (!all_zero(state_of(offsets.data), count * 4))
    return report(Fault::Uninitialised, at, offsets.buffer,
                  "Gather takes an address from uninitialised data");

  auto offset_of = [&](size_t i) {
    return uint32_t(base + reinterpret_cast<const uint32_t*>(offsets.data)[i]);
  };
  size_t low = SIZE_MAX, high = 0;
  for (size_t i = 0; i < count; ++i) {
    if (offset_of(i) & (size - 1))
      return report(Fault::Misaligned, at, offsets.buffer,
                    "Gather: offset %zu is %u; it counts bytes, so expected a multiple of %zu", i,
                    offset_of(i), size);
    low = std::min<size_t>(low, offset_of(i));
    high = std::max<size_t>(high, offset_of(i) + size);
  }
  // Blocks between the first and the last element that no offset names are left out.
  std::vector<char> named(std::min(high, chip.unified_buffer) / kBlock + 2);
  if (high > chip.unified_buffer)
    return void(call.instruction.read(src.data + low, high - low, src.buffer));
  for (size_t i = 0; i < count; ++i) named[offset_of(i) / kBlock] = true;
  for (size_t block = low / kBlock; block * kBlock < high; ++block) {
    if (!named[block]) continue;
    size_t begin = std::max(low, block * kBlock);
    while (named[block]) ++block;
    size_t bytes = std::min(high, block * kBlock) - begin;
    if (!call.instruction.read(src.data + begin, bytes, src.buffer)) return;
    call.check_disjoint(dst.data, count * size, src, src.data + begin, bytes);
  }
  check_range("Gather", "srcBaseAddr", base, 0, src.bytes - 1, at);
  std::vector<uint32_t> taken(count);  // dst may be where the offsets are.
  for (size_t i = 0; i < count; ++i) taken[i] = offset_of(i);
  for (size_t i = 0; i < count; ++i) move_element(dst.data + i * size, src.data + taken[i], size);
}

void gather(Type type, const View& dst, const View& src, const View& offsets, uint32_t base,
            int64_t count, Site at) {
  // Unlike the other count forms, this is one call for the whole repeats, which the vendor's
  // library counts in a uint8_t, and one for the tail.
  int64_t width = kRepeat / size_of(type), tail = count % width;
  if (count / width <= chip.max_repeats)
    return gather_lanes(type, dst, src, offsets, base, count, at);
  report(Fault::BadArgument, at, dst.buffer,
         "Gather: count is %ld; expected at most %ld, since its %ld whole repeats wrap to %d",
         count, (chip.max_repeats + 1) * width - 1, count / width, uint8_t(count / width));
  gather_lanes(type, dst, src, offsets, base, uint8_t(count / width) * width, at);
  View last = dst, last_offsets = offsets;
  last.data += (count - tail) * size_of(type);
  last_offsets.data += (count - tail) * 4;
  gather_lanes(type, last, src, last_offsets, base, tail, at);
}

uint64_t gather_mask(Type type, const View& dst, const View& src, const View* bits, int pattern,
                     bool counted, uint32_t count, const AscendC::GatherMaskParams& params,
                     Site at) {
  size_t size = size_of(type), kept = 0;
  int64_t width = counted ? count : kRepeat / size;
  Call call("GatherMask", cost_of("GatherMask", type, at), width * params.repeatTimes, size, at);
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
      if (row && bit(state_of(row), lane))
        report(Fault::Uninitialised, at, bits->buffer,
               "GatherMask keeps lanes by an uninitialised pattern");
      bool keeps =
          row ? bit(row, lane)
              : pattern == 7 || (pattern <= 2 ? lane % 2 == pattern - 1 : lane % 4 == pattern - 3);
      if (keeps) chosen.push_back(source.at(repeat, lane));
    }
  }
  if (!call.instruction.write(dst.data, chosen.size() * size, dst.buffer)) return 0;
  for (const char* element : chosen) move_element(dst.data + kept++ * size, element, size);
  return kept;
}

}  // namespace sim::ascend
