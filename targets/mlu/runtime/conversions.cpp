// Conversions, with the rounding and saturation of DG 5.1 and 5.2.8.
#include "segments.h"

namespace bang {
namespace {

constexpr int kMaxPosition = 127;

// Rounds to one type in one mode.
class Narrower {
 public:
  Narrower(Type from, Type to, Mode mode) : to_(to), ties_up_(mode == Mode::rm) {
    using R = sim::Rounding;
    static constexpr R kRoundings[] = {R::NearestEven, R::NearestAway, R::NearestAway, R::Floor,
                                       R::Ceiling,     R::TowardZero,  R::AwayFromZero};
    rounding_ = kRoundings[int(mode)];
    saturates_ = machine().is_370 && (to == Type::BF16 || !sim::is_floating(from) || ties_up_);
    if (sim::is_floating(to)) return;
    bool is_signed = to == Type::I8 || to == Type::I16 || to == Type::I32;
    highest_ = ldexp(1, 8 * sim::size_of(to) - is_signed) - 1;
    lowest_ = is_signed ? -highest_ - 1 : 0;
  }

  // The result, which the type holds exactly.
  double operator()(double value) const {
    // No source has as many digits as a double, so this moves nothing but the ties.
    if (ties_up_ && value < 0 && isfinite(value)) value = nextafter(value, 0);
    return sim::is_floating(to_) ? to_float(value) : to_integer(value);
  }

 private:
  double to_integer(double value) const {
    if (isnan(value)) return !machine().is_370 ? 0 : signbit(value) ? lowest_ : highest_;
    return std::clamp(sim::round_to_integer(value, rounding_), lowest_, highest_);
  }

  double to_float(double value) const {
    if (to_ == Type::F32)
      return float(value) == value ? value : sim::round_to_float(value, rounding_);
    bool is_half = to_ == Type::F16;
    uint16_t bits = (is_half ? sim::to_half_bits : sim::to_bfloat16_bits)(value, rounding_);
    auto widen = is_half ? sim::from_half_bits : sim::from_bfloat16_bits;
    return widen(bits - (saturates_ && isinf(widen(bits)) && isfinite(value)));
  }

  Type to_;
  sim::Rounding rounding_;
  bool ties_up_, saturates_;
  double lowest_ = 0, highest_ = 0;
};

template <class From, class To>
void convert_lanes(Conversion conversion, void* dst, const void* src, size_t count, double scale) {
  Lanes<From> source(conversion.from, src, count);
  Lanes<To> result(count);
  Narrower narrow(conversion.from, conversion.to, conversion.mode);
  for (size_t i = 0; i < count; ++i) result.values[i] = narrow(source.values[i] * scale);
  result.undefined = std::move(source.undefined);
  result.store(conversion.to, dst);
}

}  // namespace

void convert_vector(Conversion conversion, void* dst, const void* src, size_t count, double scale) {
  bool from_float = sim::is_floating(conversion.from), to_float = sim::is_floating(conversion.to);
  auto convert = from_float
                     ? (to_float ? convert_lanes<float, float> : convert_lanes<float, int64_t>)
                     : (to_float ? convert_lanes<int64_t, float> : convert_lanes<int64_t, int64_t>);
  convert(conversion, dst, src, count, scale);
}

void convert(Conversion conversion, void* dst, const void* src, unsigned count, int dst_position,
             int src_position, Site at) {
  Call call(conversion.call, sim::cost_of(conversion.call, conversion.from, conversion.to, at), at);
  size_t from = sim::size_of(conversion.from), to = sim::size_of(conversion.to);
  call.require_positive(count, "a count");
  for (int position : {dst_position, src_position})
    call.require(position >= -kMaxPosition && position <= kMaxPosition,
                 "has a position of %d; it must be %d to %d", position, -kMaxPosition,
                 kMaxPosition);
  call.read(src, count * from);
  call.write(dst, count * to);
  call.require_apart({dst, count, to}, {src, count, from},
                     to > from ? Overlap::IfLenient : Overlap::Allowed, "the source");
  if (!call) return;
  call.spend_steps(steps_for(count * std::max(from, to)));
  if (skips(conversion.to)) return;
  convert_vector(conversion, dst, src, count, ldexp(1, src_position - dst_position));
}

void convert_rows(Conversion conversion, void* dst, const void* src, unsigned count,
                  unsigned dst_stride, unsigned src_stride, unsigned segnum, Site at) {
  sim::Cost cost = sim::cost_of(conversion.call, conversion.from, conversion.to, at);
  cost.pipe = kMove;
  Call call(conversion.call, cost, at);
  size_t from = sim::size_of(conversion.from), to = sim::size_of(conversion.to);
  Segments results(dst, count * to, {dst_stride, segnum, 0, 0}),
      sources(src, count * from, {src_stride, segnum, 0, 0});
  call.require_positive(count, "a count");
  require_segnums(call, results.strides);
  call.require(dst_stride >= results.size,
               "has a dst_stride of %u, which is less than the %zu bytes of a row", dst_stride,
               results.size);
  call.require(dst_stride % to == 0 && src_stride % from == 0, Fault::Misaligned, dst,
               "has strides of %u and %u bytes, which must be whole elements", dst_stride,
               src_stride);
  call.require_in(Memory::Nram, src, "the source");
  call.require_in(Memory::Nram, dst, "the result");
  sources.touch(call, Call::kRead);
  results.touch(call, Call::kWrite);
  if (!call) return;
  call.require(to < from || machine().lenient || !results.overlaps(sources), Fault::Overlap, dst,
               "may not write its result over the source (the option `lenient` accepts it)");
  call.spend_steps(results.count() * steps_for(count * std::max(from, to)));
  for (size_t row = 0; row < results.count(); ++row)
    convert_vector(conversion, results.start + results.offset(row),
                   sources.start + sources.offset(row), count, 1);
}

double convert_scalar(double value, Type from, Type to, Mode mode) {
  return Narrower(from, to, mode)(value);
}

}  // namespace bang
