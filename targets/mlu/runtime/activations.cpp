// The __bang_active_* calls, which look up tables. The vendor's tables are not published: these
// are straight lines between knots, spaced so that the mean error is near the documented one.
#include <cfloat>

#include "machine.h"

namespace bang {
namespace {

struct Table {
  double (*function)(double);
  double lowest, highest;  // The documented domain.
  double spacing;          // Of the knots, or 0 for an exact table; see `by_octave`.
  bool by_octave;          // The spacing is a share of the power of two below the argument.
  size_t bytes;            // Of NRAM, which the kernel does not see.
  double flat_below = -INFINITY, low_value = 0, flat_above = INFINITY, high_value = 0;
};

double reciprocal(double x) { return 1 / x; }
double sigmoid(double x) { return 1 / (1 + exp(-x)); }
double relu(double x) { return x < 0 ? 0 : x; }
double sign(double x) { return x < 0 ? -1 : 1; }

// DG 3.22 and table 5.20.
Table table_of(Activation function, bool is_half) {
  size_t scale = is_half ? 1 : 2;
  Table coarse_exp{exp, -FLT_MAX, 11, 0.25, false, 2560 * scale, -7.75, 5.96e-8};
  switch (function) {
    case Activation::Exp: return coarse_exp;
    case Activation::ExpPrecise:
      return is_half ? coarse_exp : Table{exp, -FLT_MAX, 16, 0.125, false, 15360, -15.5, 3e-7};
    case Activation::Log: return {log, 6.1e-5, 63484, 0.5, true, 4352 * scale};
    case Activation::LogPrecise:
      return is_half ? Table{log, 6.1e-5, 65504, 0.25, true, 6400}
                     : Table{log, 7.2e-9, 507903, 0.125, true, 27136};
    case Activation::Recip: return {reciprocal, 0.0078125, 65472, 0.125, true, 6912 * scale};
    case Activation::RecipPrecise:
      return is_half ? Table{reciprocal, 0.00391, 65504, 0.0625, true, 6656}
                     : Table{reciprocal, 2.2205e-16, 2e6, 0.0625, true, 36352};
    case Activation::Sigmoid:
      return {sigmoid, -FLT_MAX, FLT_MAX, 0.25, false, 256 * scale, -7.75, 0, 7.75, 1};
    case Activation::Abs: return {fabs, -FLT_MAX, FLT_MAX, 0, false, 256 * scale};
    case Activation::Relu: return {relu, -FLT_MAX, FLT_MAX, 0, false, 256 * scale};
    case Activation::Sign: return {sign, -FLT_MAX, FLT_MAX, 0, false, 256 * scale};
    case Activation::Pow2: break;
  }
  return {exp2, is_half ? -24.0 : -31.0, is_half ? 15.0 : 31.0, 1, false, 256 * scale};
}

float interpolate(const Table& table, double x) {
  if (!table.spacing) return table.function(x);
  if (x < table.flat_below) return table.low_value;
  if (x > table.flat_above) return table.high_value;
  x = std::clamp(x, table.lowest, table.highest);
  double spacing = table.by_octave ? ldexp(table.spacing, ilogb(x)) : table.spacing;
  double knot = floor(x / spacing) * spacing, left = table.function(knot);
  return left + (table.function(knot + spacing) - left) * (x - knot) / spacing;
}

}  // namespace

void activate(const char* name, Activation function, Type type, void* dst, const void* src,
              unsigned count, Site at) {
  Call call(name, type, at);
  size_t width = sim::size_of(type);
  call.require_positive(count, "a count");
  call.read(src, count * width);
  call.write(dst, count * width);
  call.require_apart({dst, count, width}, {src, count, width}, Overlap::Allowed, "the source");
  if (!call) return;
  call.spend_steps(steps_for(count * width));
  Table table = table_of(function, type == Type::F16);
  reserve_table(name, table.bytes, at);
  if (skips(type)) return;
  bool takes_integers = function == Activation::Pow2;
  Lanes<float> lanes(type, src, count);
  for (size_t i = 0; i < count; ++i) {
    float& x = lanes.values[i];
    bool in_domain = x >= float(table.lowest) && x <= float(table.highest) &&
                     (!takes_integers || x == floorf(x));
    call.require(in_domain || lanes.is_undefined(i),
                 "gets %g in element %zu; its table holds %s from %g to %g", x, i,
                 takes_integers ? "integers" : "numbers", table.lowest, table.highest);
    if (!isnan(x)) x = interpolate(table, x);
  }
  lanes.store(type, dst);
}

}  // namespace bang
