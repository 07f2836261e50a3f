// Conversions, and the calls that end in one.
#include "device.h"

namespace sim::ascend {
namespace {

using AscendC::RoundMode;

const struct {
  const char* name;
  Rounding rounding;
} kRoundModes[] = {{"Cast.CAST_NONE", Rounding::NearestEven},
                   {"Cast.CAST_RINT", Rounding::NearestEven},
                   {"Cast.CAST_FLOOR", Rounding::Floor},
                   {"Cast.CAST_CEIL", Rounding::Ceiling},
                   {"Cast.CAST_ROUND", Rounding::NearestAway},
                   {"Cast.CAST_TRUNC", Rounding::TowardZero},
                   {"Cast.CAST_ODD", Rounding::Odd}};

// Every value that a cast can meet fits in a long double exactly.
int64_t to_integer(long double value, int bits, bool is_signed, Rounding rounding, bool saturates) {
  int64_t high = ~uint64_t(0) >> (64 - bits + is_signed), low = is_signed ? ~high : 0;
  if (value != value) return 0;
  if (std::fabs(value) < 0x1p52) value = round_to_integer(value, rounding);
  if (!saturates) low = INT64_MIN, high = INT64_MAX;
  return value <= low ? low : value >= high ? high : int64_t(value);
}

void store_number(Type type, void* data, long double value, Rounding rounding,
                  bool saturates = true) {
  if (type == Type::F32) *static_cast<float*>(data) = round_to_float(value, rounding);
  else if (type == Type::F16) *static_cast<uint16_t*>(data) = to_half_bits(value, rounding);
  else if (type == Type::BF16) *static_cast<uint16_t*>(data) = to_bfloat16_bits(value, rounding);
  else
    with_type<int32_t, int8_t, uint8_t, int16_t, int64_t>(type, [&](auto zero) {
      using T = decltype(zero);
      *static_cast<T*>(data) =
          to_integer(value, 8 * sizeof(T), std::is_signed_v<T>, rounding, saturates);
    });
}

// Two int4 share a byte, so this works on pairs of lanes: a byte on one side, two halves on the
// other.
void cast_pairs(bool narrows, Cost cost, Rounding rounding, const View& dst, const View& src,
                Lanes lanes, Site at) {
  lanes = apply_mask_register("Cast", lanes, kRepeat / sizeof(Half), at);
  uint64_t pairs[2] = {};
  bool splits = lanes.count % 2 || lanes.mask.first % 2;
  for (int pair = 0; lanes.mask.bits && pair < 64; ++pair) {
    pairs[0] |= uint64_t(bit_at(lanes.mask.bits, 2 * pair)) << pair;
    splits |= bit_at(lanes.mask.bits, 2 * pair) != bit_at(lanes.mask.bits, 2 * pair + 1);
  }
  if (splits)
    report(Fault::BadArgument, at, dst.buffer,
           "Cast: the count or the mask takes half of a byte of int4");
  lanes.count /= 2, lanes.mask.first /= 2;
  if (lanes.mask.bits) lanes.mask.bits = pairs;
  size_t dst_size = narrows ? 1 : 4, src_size = narrows ? 4 : 1;
  Call call("Cast", cost, lanes, 4, at);
  call.bind(0, &dst, dst_size);
  call.bind(1, &src, src_size);
  if (!call.check()) return;
  call.each_piece(Type::I4, nullptr, [&](char* out, Source a, Source b, int64_t count) {
    propagate(out, dst_size, a, b, src_size, count);
    auto nibble = [&](int64_t i) {
      return to_integer(number_at(Type::F16, a.data + 2 * i), 4, true, rounding,
                        device->vector.saturates_integers) &
             15;
    };
    for (int64_t i = 0; i < count; ++i) {
      if (narrows) out[i] = nibble(2 * i) | nibble(2 * i + 1) << 4;
      else
        for (int high : {0, 1})
          reinterpret_cast<Half*>(out)[2 * i + high] = int(Int4(a.data[i] >> 4 * high));
    }
  });
}

bool require_scale(const char* call, bool is_set, Site at) {
  if (!is_set)
    report(Fault::Uninitialised, at, nullptr, "%s needs its form of SetDeqScale first", call);
  return is_set;
}

// A quantiser has its scale in the low word, of which 19 bits count; a 9-bit offset; and a sign.
uint64_t pack_quantiser(float scale, int16_t offset, bool is_signed) {
  return __builtin_bit_cast(uint32_t, scale) | uint64_t(offset & 511) << 37 |
         uint64_t(is_signed) << 46;
}

int64_t quantise_with(uint64_t quantiser, int16_t value) {
  double scale = __builtin_bit_cast(float, uint32_t(quantiser) & ~0x1FFFu);
  return to_integer(value * scale + (int64_t(quantiser << 18) >> 55), 8, quantiser >> 46 & 1,
                    Rounding::NearestEven, true);
}

}  // namespace

void set_dequantise_scale(float scale) {
  device->vector.has_dequantise_scale = true;
  device->vector.dequantise_scale = scale;
}

void set_quantiser(float scale, int16_t offset, bool is_signed) {
  device->vector.has_quantiser = true;
  device->vector.quantiser = pack_quantiser(scale, offset, is_signed);
}

void set_quantisers(const View& table, const AscendC::VdeqInfo& lanes, Site at) {
  if (!check_local("SetDeqScale", "vdeq", table, at)) return;
  for (int lane = 0; lane < AscendC::VDEQ_TENSOR_SIZE; ++lane) {
    uint64_t packed =
        pack_quantiser(lanes.vdeqScale[lane], lanes.vdeqOffset[lane], lanes.vdeqSignMode[lane]);
    set_value(table, lane, Type::U64, &packed, at);
  }
  order_pipes(PIPE_S, PIPE_V);
  device->vector.quantisers = table;
}

bool& saturates(AscendC::SaturationMode mode) {
  require_kernel(Site(nullptr, 0));
  return mode == AscendC::SaturationMode::FLOAT ? device->vector.saturates_floats
                                                : device->vector.saturates_integers;
}

void cast(Type to, Type from, const View& dst, const View& src, RoundMode mode, const Lanes& lanes,
          Site at) {
  require_kernel(at);
  if (!check_range("Cast", "the mode", int(mode), 0, 6, at)) return;
  const VectorRegisters& held = device->vector;
  bool dequantises = from == Type::I32 && to == Type::F16 && held.has_dequantise_scale;
  Rounding rounding = dequantises ? Rounding::NearestEven : kRoundModes[int(mode)].rounding;
  size_t dst_size = size_of(to), src_size = size_of(from);
  Cost cost = cost_of(dequantises ? "Cast.SetDeqScale" : kRoundModes[int(mode)].name, from, to, at);
  if (to == Type::I4 || from == Type::I4)
    return cast_pairs(to == Type::I4, cost, rounding, dst, src, lanes, at);
  Call call("Cast", cost, lanes, std::max(dst_size, src_size), at);
  call.bind(0, &dst, dst_size);
  call.bind(1, &src, src_size);
  if (!call.check() || (is_floating(to) && !computes())) return;
  bool is_plain =
      is_floating(to) && is_floating(from) && to != from && rounding == Rounding::NearestEven;
  call.each_piece(from, nullptr, [&](char* out, Source a, Source b, int64_t count) {
    propagate(out, dst_size, a, b, src_size, count);
    float room[kChunk];
    if (is_plain) return store_floats(to, out, as_floats(from, a.data, count, room), count);
    for (int64_t i = 0; i < count; ++i) {
      long double value = number_at(from, a.data + i * src_size);
      if (from == Type::I64) value = reinterpret_cast<const int64_t*>(a.data)[i];
      if (from == to) value = round_to_integer(value, rounding);
      if (dequantises) value *= held.dequantise_scale;
      store_number(to, out + i * dst_size, value, rounding, held.saturates_integers);
    }
    saturate_floats(to, out, count);
  });
}

void compute_and_cast(const char* name, Op op, Type to, Type from, const View& dst,
                      const View& src0, const View& src1, const Lanes& lanes, Site at) {
  size_t dst_size = size_of(to), src_size = size_of(from);
  Call call(name, cost_of(name, from, to, at), lanes, src_size, at);
  call.bind(0, &dst, dst_size);
  call.bind(1, &src0, src_size);
  call.bind(2, &src1, src_size);
  if (!call.check()) return;
  double scale = from == Type::I32 ? device->vector.dequantise_scale : 1;
  if (from == Type::I32)
    require_scale(name, device->vector.has_dequantise_scale, at), require_scratch(name, at);
  if (is_floating(to) && !computes()) return;
  call.each_piece(from, nullptr, [&](char* out, Source a, Source b, int64_t count) {
    propagate(out, dst_size, a, b, src_size, count);
    for (int64_t i = 0; i < count; ++i) {
      double x = number_at(from, a.data + i * src_size), y = number_at(from, b.data + i * src_size);
      double value = scale * (op == Op::Mul ? x * y : op == Op::AddRelu ? x + y : x - y);
      if (is_floating(from)) value = from == Type::F16 ? float(Half(value)) : float(value);
      store_number(to, out + i * dst_size, op != Op::Mul && value <= 0 ? 0 : value,
                   Rounding::NearestEven);
    }
    saturate_floats(to, out, count);
  });
}

// From int16, each block of src gives half a block of dst.
void requantise(Type to, Type from, const View& dst, const View& src, bool by_lane, bool high_half,
                const Lanes& lanes, Site at) {
  const char* name = "CastDequant";
  require_kernel(at);
  const VectorRegisters& held = device->vector;
  Cost cost = cost_of(name, from, to, at);
  if (from == Type::I32 && cost.supported) {
    if (require_scale(name, held.has_dequantise_scale, at))
      cast(to, from, dst, src, RoundMode::CAST_NONE, lanes, at);
    return;
  }
  Call call(name, cost, lanes, 2, at);
  call.bind(1, &src, 2);
  const View& table = held.quantisers;
  if (!check_local(name, "dst", dst, at) || !call.check() ||
      !require_scale(name, by_lane ? table.buffer != nullptr : held.has_quantiser, at) ||
      (by_lane && !call.instruction.read(table.data, 16 * sizeof(uint64_t), table.buffer)))
    return;
  Operand blocks{&dst, 2, lanes.block_strides[0], lanes.repeat_strides[0]};
  call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    for (int64_t end = lane + count, piece; lane < end; lane += piece) {
      piece = std::min(end - lane, 16 - lane % 16);
      char* out = blocks.at(repeat, lane / 16 * 16) + 16 * high_half + lane % 16;
      if (!call.instruction.write(out, piece, dst.buffer)) return;
      for (int64_t i = 0; i < piece; ++i) {
        const char *in = call.operands[1].at(repeat, lane + i),
                   *own = table.data + 8 * (lane % 16 + i);
        mark_state(out + i, 1,
                   !all_zero(state_of(in), 2) || (by_lane && !all_zero(state_of(own), 8)));
        out[i] = quantise_with(by_lane ? *reinterpret_cast<const uint64_t*>(own) : held.quantiser,
                               *reinterpret_cast<const int16_t*>(in));
      }
    }
  });
}

void cast_scalar(Type to, void* result, float value, RoundMode mode, Site at) {
  bool exists = to == Type::F16 ? mode == RoundMode::CAST_ODD
                                : to == Type::I32 && mode >= RoundMode::CAST_RINT &&
                                      mode <= RoundMode::CAST_ROUND;
  if (!exists)
    report(Fault::Unsupported, at, nullptr,
           "the scalar Cast goes to half with CAST_ODD, and to int32 with CAST_RINT, CAST_ROUND, "
           "CAST_FLOOR or CAST_CEIL");
  store_number(to, result, value, kRoundModes[int(mode)].rounding);
}

}  // namespace sim::ascend
