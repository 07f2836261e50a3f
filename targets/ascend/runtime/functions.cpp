// The high-level library's elementwise functions. The vendor builds each from basic calls, which
// its cost follows. Its value here is the exact one, rounded once.
#include "device.h"

namespace sim::ascend {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double gelu(double x) { return x * logistic(1.5957691216057308 * (x + 0.044715 * x * x * x)); }

// It wraps, as multiplication does. A negative exponent gives the quotient, cut toward zero.
double integer_power(int32_t base, int32_t exponent) {
  if (exponent < 0) return std::abs(base) != 1 ? 0 : exponent % 2 ? base : 1;
  int32_t result = 1;
  for (; exponent; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
  return result;
}

struct Function {
  const char* name;
  double (*of)(double x, double y, double parameter);
  bool needs_work = true;
};

#define SIM_OF(formula) [](double x, double y, double parameter) -> double { return formula; }
const Function kFunctions[] = {
    {"Acos", SIM_OF(std::acos(x))},
    {"Acosh", SIM_OF(std::acosh(x))},
    {"Asin", SIM_OF(std::asin(x))},
    {"Asinh", SIM_OF(std::asinh(x))},
    {"Atan", SIM_OF(std::atan(x))},
    {"Atanh", SIM_OF(std::atanh(x))},
    {"Ceil", SIM_OF(std::ceil(x))},
    {"Cos", SIM_OF(std::cos(x))},
    {"Cosh", SIM_OF(std::cosh(x))},
    {"Erf", SIM_OF(std::erf(x))},
    {"Erfc", SIM_OF(std::erfc(x))},
    {"Floor", SIM_OF(std::floor(x))},
    {"Lgamma", SIM_OF(std::lgamma(x))},
    {"Log", SIM_OF(std::log(x)), false},
    {"Log10", SIM_OF(std::log10(x)), false},
    {"Log2", SIM_OF(std::log2(x))},
    {"Sin", SIM_OF(std::sin(x))},
    {"Sinh", SIM_OF(std::sinh(x))},
    {"Tan", SIM_OF(std::tan(x))},
    {"Tanh", SIM_OF(std::tanh(x))},
    {"Trunc", SIM_OF(std::trunc(x))},
    {"Exp by a series", SIM_OF(std::exp(x))},
    {"Frac", SIM_OF(x - std::trunc(x))},
    {"Round", SIM_OF(std::rint(x))},
    {"Sign", SIM_OF((x > 0) - (x < 0))},
    {"Sigmoid", SIM_OF(logistic(x))},
    {"Silu", SIM_OF(x * logistic(x)), false},
    {"Swish", SIM_OF(x * logistic(x * y)), false},
    {"Gelu", SIM_OF(gelu(x))},
    {"FasterGelu", SIM_OF(x * logistic(1.702 * x))},
    {"GeGLU", SIM_OF(x * gelu(y))},
    {"ReGlu", SIM_OF(x * maximum(y, 0))},
    {"SwiGLU", SIM_OF(x * y * logistic(parameter * y))},
    {"Fmod", SIM_OF(std::fmod(x, y))},
    {"Power", SIM_OF(std::pow(x, y))},
    {"Xor", SIM_OF(int(x) ^ int(y))},
};
#undef SIM_OF

}  // namespace

void apply_function(const char* name, Type type, const View& dst, Second a, Second b,
                    float parameter, Work work, int64_t count, Site at) {
  const Function* function = kFunctions;
  while (strcmp(function->name, name)) ++function;
  size_t size = size_of(type);
  if (count == -1) count = (a.tensor ?: b.tensor)->bytes / size;
  Call call(name, cost_of(name, type, at), count, size, at);
  call.bind(0, &dst, size);
  call.bind(1, a.tensor, size);
  call.bind(2, b.tensor, size);
  if (!call.check()) return;
  if (function->needs_work) call.use_work(work, {&dst, a.tensor, b.tensor});
  if (is_floating(type) && !computes()) return;
  call.each_piece(type, a.scalar ?: b.scalar, [&](char* out, Source xs, Source ys, int64_t count) {
    propagate(out, size, xs, ys, size, count);
    for (int64_t i = 0; i < count; ++i, out += size) {
      double x = number_at(type, xs.data + i * xs.step * size),
             y = number_at(type, ys.data + i * ys.step * size);
      put_number(type, out,
                 type == Type::I32 ? integer_power(x, y) : function->of(x, y, parameter));
    }
  });
}

}  // namespace sim::ascend
