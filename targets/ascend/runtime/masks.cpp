// The mask register. It holds a bit for each lane or, in counter mode, a count of elements.
#include "device.h"

namespace sim::ascend {
namespace {

void hold_first_lanes(int64_t lanes) {
  for (uint64_t& word : device->vector.mask) {
    word = lanes >= 64 ? AscendC::FULL_MASK : lanes <= 0 ? 0 : (uint64_t(1) << lanes) - 1;
    lanes -= 64;
  }
}

}  // namespace

void set_mask_mode(bool counts, Site at) {
  require_kernel(at);
  spend_scalar_cycles(chip.flag);
  device->vector.mask_counts = counts;
  device->vector.mask_mode_at = at;
}

void set_mask_bits(uint64_t high, uint64_t low, Site at) {
  require_kernel(at);
  spend_scalar_cycles(chip.flag);
  device->vector.mask[0] = low;
  device->vector.mask[1] = high;
}

void set_mask_length(int64_t lanes, size_t size, Site at) {
  set_mask_bits(0, 0, at);
  check_range("SetVectorMask", "len", lanes, 0, kRepeat / size, at);
  hold_first_lanes(lanes);
}

Lanes apply_mask_register(const char* call, Lanes lanes, int64_t width, Site at) {
  Masking masking = std::exchange(lanes.masking, Masking::Ignores);
  if (masking == Masking::Ignores) return lanes;
  require_kernel(at);
  VectorRegisters& held = device->vector;
  if (masking == Masking::Reads) {
    if (lanes.counted)  // Such a call gives the instruction one repeat, and dense strides.
      lanes.repeats = 1, lanes.counted = held.mask_counts;
    lanes.count = 0;
    lanes.mask = Mask(static_cast<const uint64_t*>(held.mask));
  } else if (lanes.counted) {  // It ends by putting the register back to its default.
    held.mask_counts = false;
    hold_first_lanes(128);
    return lanes;
  } else if (lanes.mask.bits) {
    if (width <= 64 && lanes.mask.bits[1])
      report(Fault::BadArgument, at, nullptr, "%s: mask[1] must be 0, since a repeat has %ld lanes",
             call, width);
    std::copy_n(lanes.mask.bits, 2, held.mask);
  } else {
    hold_first_lanes(lanes.mask.first);
    if (!held.mask_counts) return lanes;
    if (lanes.mask.first > 1) {
      report(Fault::BadArgument, at, nullptr,
             "%s: SetMaskCount at line %u is still in force, so the bits of a mask of %ld lanes "
             "would be taken for a count; call SetMaskNorm first",
             call, held.mask_mode_at.line, lanes.mask.first);
      return lanes;
    }
  }
  if (!held.mask_counts) return lanes;
  lanes.count = held.mask[0];
  lanes.repeats = 0;
  lanes.mask = Mask(width);
  return lanes;
}

}  // namespace sim::ascend
