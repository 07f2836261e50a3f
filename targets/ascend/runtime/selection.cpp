// Vector calls that compare and choose.
#include "device.h"

namespace sim::ascend {
namespace {

using AscendC::CMPMODE;
using AscendC::SELMODE;

// Every comparison with NaN is false, NE included.
void compare_floats(CMPMODE mode, bool* out, const float* a, const float* b, size_t step,
                    int64_t count) {
  bool below = mode == CMPMODE::LT || mode == CMPMODE::LE || mode == CMPMODE::NE;
  bool above = mode == CMPMODE::GT || mode == CMPMODE::GE || mode == CMPMODE::NE;
  bool equal = mode == CMPMODE::EQ || mode == CMPMODE::LE || mode == CMPMODE::GE;
  for (int64_t i = 0; i < count; ++i, b += step)
    out[i] = (below & (a[i] < *b)) | (above & (a[i] > *b)) | (equal & (a[i] == *b));
}

void put_bits(uint8_t* bits, int64_t first, const bool* values, int64_t count) {
  for (int64_t i = 0; i < count;) {
    uint8_t& byte = bits[(first + i) / 8];
    int place = (first + i) % 8;
    if (!place && i + 8 <= count) {  // The product gathers a bit from each of eight bytes.
      byte = *reinterpret_cast<const uint64_t*>(values + i) * 0x0102040810204080 >> 56;
      i += 8;
    } else {
      byte = (byte & ~(1 << place)) | values[i++] << place;
    }
  }
}

template <class T>
void choose(void* out, const void* a, const void* b, size_t step, const uint8_t* bits,
            int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    T takes_a = -T(bits[size_t(first + i) / 8] >> size_t(first + i) % 8 & 1);
    static_cast<T*>(out)[i] =
        (static_cast<const T*>(a)[i] & takes_a) | (static_cast<const T*>(b)[i * step] & ~takes_a);
  }
}

// Calls visit(repeat, lane, count), with no run past the end of a repeat.
template <class Visit>
void each_short_run(const Call& call, Visit visit) {
  for (int64_t repeat = 0; repeat < call.repeats; ++repeat)
    call.each_run_of(repeat, [&](int64_t lane, int64_t count) { visit(repeat, lane, count); });
}

Source second_source(const Call& call, const void* scalar, const void* state, int64_t repeat,
                     int64_t lane) {
  if (!call.operands[2].view)
    return {static_cast<const char*>(scalar), static_cast<const uint8_t*>(state), 0};
  const char* data = call.operands[2].at(repeat, lane);
  return {data, state_of(data), 1};
}

bool require_compare_register(const char* call, Site at) {
  if (!device->vector.has_compared)
    report(Fault::Uninitialised, at, nullptr,
           "%s reads the compare register, which no Compare or SetCmpMask has written", call);
  return device->vector.has_compared;
}

}  // namespace

void compare(const char* name, Type type, const View* bits, const View& src, Second second,
             CMPMODE mode, const Lanes& given, Site at) {
  size_t size = size_of(type);
  int64_t width = kRepeat / size;
  Lanes lanes = apply_mask_register(name, given, width, at);
  if (bits) {
    lanes.mask = Mask(width);  // A2 compares whole repeats, whatever the mask.
    if (lanes.count % width)
      report(Fault::BadArgument, at, src.buffer,
             "%s: count is %ld; expected a multiple of %ld, since a tail is skipped", name,
             lanes.count, width);
    lanes.count -= lanes.count % width;
  } else {
    lanes.count = std::min(lanes.count, width);
  }
  if (type == Type::I32 && (mode != CMPMODE::EQ || !bits))
    report(Fault::Unsupported, at, nullptr,
           "%s compares int32 only with CMPMODE::EQ, and into a tensor", chip_name());
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(1, &src, size);
  call.bind(2, second.tensor, size);
  if ((bits && !check_local(name, "dst", *bits, at)) || !call.check() ||
      (bits && !call.instruction.write(bits->data, call.repeats * width / 8, bits->buffer)))
    return;
  VectorRegisters& held = device->vector;
  if (!bits)
    held.has_compared = true, memset(held.compared, 0, 16), memset(held.compared_state, 0, 16);
  if (is_floating(type) && !computes()) return;

  uint8_t* out = bits ? reinterpret_cast<uint8_t*>(bits->data) : held.compared;
  uint8_t* out_state = bits ? state_of(bits->data) : held.compared_state;
  uint32_t scalar_state = -(second.scalar && is_undefined_scalar(second.scalar, type));
  each_short_run(call, [&](int64_t repeat, int64_t lane, int64_t count) {
    const char* a = call.operands[1].at(repeat, lane);
    Source b = second_source(call, second.scalar, &scalar_state, repeat, lane);
    bool results[kChunk], undefined[kChunk] = {};
    float x[kChunk], y[kChunk];
    if (is_floating(type))
      compare_floats(mode, results, as_floats(type, a, count, x),
                     as_floats(type, b.data, b.step ? count : 1, y), b.step, count);
    else
      for (int64_t i = 0; i < count; ++i)
        results[i] = !memcmp(a + 4 * i, b.data + 4 * i * b.step, 4);
    if (!all_zero(state_of(a), count * size) || !all_zero(b.state, (b.step ? count : 1) * size))
      for (int64_t i = 0; i < count; ++i)
        undefined[i] =
            !all_zero(state_of(a) + i * size, size) || !all_zero(b.state + i * size * b.step, size);
    put_bits(out, repeat * width + lane, results, count);
    put_bits(out_state, repeat * width + lane, undefined, count);
  });
}

void select(Type type, const View& dst, const View* bits, const View& src, Second second,
            SELMODE mode, const Lanes& lanes, Site at) {
  size_t size = size_of(type);
  Call call("Select", cost_of("Select", type, at), lanes, size, at);
  if ((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) != !second.tensor)
    report(Fault::BadArgument, at, nullptr,
           "Select: src1 is a scalar with VSEL_TENSOR_SCALAR_MODE, and a tensor otherwise");
  bool advances = mode != SELMODE::VSEL_CMPMASK_SPR;
  bool uses_register = !bits || (!second.tensor && !second.scalar);
  if (advances && !uses_register) require_scratch("this mode of Select", at);
  call.bind(0, &dst, size);
  call.bind(1, &src, size);
  call.bind(2, second.tensor, size);
  if (!call.check() || (uses_register && !require_compare_register("Select", at))) return;
  VectorRegisters& held = device->vector;
  View named;
  if (!bits && advances) {  // The register holds the low half of the bits' address.
    uint32_t address = *reinterpret_cast<uint32_t*>(held.compared);
    uint32_t offset = address - uint32_t(uintptr_t(device->bytes));
    bits = &(named = view_at(device->bytes + std::min(offset, address), at));
  }
  int64_t width = call.lanes_per_repeat,
          bit_count = advances ? call.extent() : std::min(call.extent(), width);
  if (bits && (!check_local("Select", "selMask", *bits, at) ||
               !call.instruction.read(bits->data, (bit_count + 7) / 8, bits->buffer)))
    return;
  if (!computes()) return;

  const uint8_t* choices = bits ? reinterpret_cast<uint8_t*>(bits->data) : held.compared;
  const uint8_t* choices_state = bits ? state_of(bits->data) : held.compared_state;
  bool are_choices_known = all_zero(choices_state, (bit_count + 7) / 8);
  uint32_t scalar_state = second.scalar ? -is_undefined_scalar(second.scalar, type)
                                        : *reinterpret_cast<uint32_t*>(held.compared_state);
  auto pick = size == 4 ? choose<uint32_t> : choose<uint16_t>;
  each_short_run(call, [&](int64_t repeat, int64_t lane, int64_t count) {
    char *out = call.operands[0].at(repeat, lane), *a = call.operands[1].at(repeat, lane);
    Source b = second_source(call, second.scalar ?: held.compared, &scalar_state, repeat, lane);
    int64_t first = advances * repeat * width + lane;
    if (all_zero(state_of(a), count * size) && all_zero(b.state, (b.step ? count : 1) * size))
      mark_state(out, count * size, false);
    else pick(state_of(out), state_of(a), b.state, b.step, choices, first, count);
    for (int64_t i = 0; i < count && !are_choices_known; ++i)
      if (bit_at(choices_state, first + i)) mark_state(out + i * size, size, true);
    pick(out, a, b.data, b.step, choices, first, count);
  });
}

void move_compare_register(const View& tensor, bool sets, Site at) {
  const char* name = sets ? "SetCmpMask" : "GetCmpMask";
  Instruction move(name, PIPE_V, at, chip.vector_sync);
  VectorRegisters& held = device->vector;
  if (check_local(name, "the tensor", tensor, at, 16) &&
      (sets || require_compare_register(name, at))) {
    if (sets && move.read(tensor.data, 16, tensor.buffer)) {
      memcpy(held.compared, tensor.data, 16),
          memcpy(held.compared_state, state_of(tensor.data), 16);
      held.has_compared = true;
    } else if (!sets && move.write(tensor.data, 16, tensor.buffer)) {
      memcpy(tensor.data, held.compared, 16),
          memcpy(state_of(tensor.data), held.compared_state, 16);
    }
  }
  move.finish(chip.vector_call + 1, chip.vector_latency);
}

}  // namespace sim::ascend
