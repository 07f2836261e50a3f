// Arithmetic, comparisons and logic, element by element.
#include "machine.h"

namespace bang {
namespace {

template <class Lane, class Function>
void map(Lanes<Lane>& a, Function function) {
  for (Lane& x : a.values) x = function(x);
}

template <class Lane, class Function>
void zip(Lanes<Lane>& a, const Lanes<Lane>& b, Function function) {
  const Lane* y = b.values.data();
  for (Lane& x : a.values) x = function(x, *y++);
}

#define UNARY(op, expression) \
  case Op::op: return map(a, [](Lane x) -> Lane { return expression; });
#define BINARY(op, expression) \
  case Op::op: return zip(a, b, [](Lane x, Lane y) -> Lane { return expression; });

template <class Lane>
void apply_to_numbers(Op op, Lanes<Lane>& a, const Lanes<Lane>& b) {
  switch (op) {
    BINARY(Add, x + y)
    BINARY(Sub, x - y)
    BINARY(Mul, x * y)
    // A NaN makes all six false, `ne` included.
    BINARY(Eq, x == y)
    BINARY(Ne, x < y || x > y)
    BINARY(Lt, x < y)
    BINARY(Le, x <= y)
    BINARY(Gt, x > y)
    BINARY(Ge, x >= y)
    // A NaN on either side gives the first operand.
    BINARY(MaxEqual, y > x ? y : x)
    BINARY(MinEqual, y < x ? y : x)
    BINARY(And, x != 0 && y != 0)
    BINARY(Or, x != 0 || y != 0)
    BINARY(Xor, (x != 0) != (y != 0))
    UNARY(Not, x == 0)
    UNARY(Abs, std::abs(x))
    UNARY(Relu, x < 0 ? 0 : x)
    UNARY(Square, x * x)
    default: return;
  }
}

// The guide gives no error bounds for the transcendental calls, so they are the host's.
void apply(Op op, Lanes<float>& a, const Lanes<float>& b) {
  using Lane = float;
  switch (op) {
    BINARY(Div, x / y)
    BINARY(Equ, !(x < y || x > y))
    BINARY(Neu, x != y)
    BINARY(Ltu, !(x >= y))
    BINARY(Leu, !(x > y))
    BINARY(Gtu, !(x <= y))
    BINARY(Geu, !(x < y))
    BINARY(Maximum, y > x || x != x ? y : x)
    BINARY(Minimum, y < x || x != x ? y : x)
    BINARY(NanMaximum, y > x || y != y ? y : x)
    BINARY(NanMinimum, y < x || y != y ? y : x)
    UNARY(Floor, floorf(x))
    UNARY(Round, roundf(x))
    UNARY(NearbyInt, rintf(x))
    UNARY(Recip, 1 / x)
    UNARY(Sqrt, sqrtf(x))
    UNARY(Rsqrt, 1 / sqrt(double(x)))
    UNARY(Pow2, exp2f(x))
    UNARY(Log2, log2f(x))
    UNARY(Sin, sinf(x))
    UNARY(Cos, cosf(x))
    default: return apply_to_numbers(op, a, b);
  }
}

void apply(Op op, Lanes<int64_t>& a, const Lanes<int64_t>& b) {
  using Lane = int64_t;
  switch (op) {
    BINARY(Div, y ? x / y : 0)
    BINARY(Rem, y ? x % y : 0)
    BINARY(BitAnd, x & y)
    BINARY(BitOr, x | y)
    BINARY(ShiftLeft, uint64_t(x) << y)
    BINARY(ShiftRight, x >> y)
    default: return apply_to_numbers(op, a, b);
  }
}

void apply(Op op, Lanes<uint8_t>& a, const Lanes<uint8_t>& b) {
  using Lane = uint8_t;
  switch (op) {
    BINARY(BitAnd, x & y)
    BINARY(BitOr, x | y)
    BINARY(BitXor, x ^ y)
    UNARY(BitNot, ~x)
    default: return;
  }
}

#undef UNARY
#undef BINARY

// Whether this value on one side fixes the result, as a mask of zeros does. A floating-point zero
// does not fix a product, since the other side may be NaN.
template <class Lane>
bool decides(Op op, Lane value) {
  if (op == Op::BitOr) return value == Lane(-1);
  if (op == Op::Or) return value != 0;
  return value == 0 &&
         (op == Op::BitAnd || op == Op::And || (op == Op::Mul && std::is_integral_v<Lane>));
}

template <class Lane>
void combine(Op op, Lanes<Lane>& a, const Lanes<Lane>& b) {
  if (b.values.size() && (a.undefined.size() || b.undefined.size())) {
    a.undefined.resize(a.values.size());
    for (size_t i = 0; i < a.values.size(); ++i) {
      bool left = a.undefined[i], right = b.is_undefined(i);
      a.undefined[i] = left == right ? left : !decides(op, left ? b.values[i] : a.values[i]);
    }
  }
  apply(op, a, b);
}

// `lane_type` differs from `type` where a bitwise call works on the bytes of wider elements.
template <class Lane>
Lanes<Lane> load(Operand operand, Type type, Type lane_type, size_t lanes) {
  if (operand.form == Operand::None) return Lanes<Lane>();
  Lanes<Lane> loaded(lane_type, operand.data,
                     operand.count * sim::size_of(type) / sim::size_of(lane_type));
  if (operand.form == Operand::Scalar && sim::is_undefined_scalar(operand.data, type))
    loaded.undefined.assign(loaded.values.size(), 1);
  loaded.repeat_to(lanes);
  return loaded;
}

template <class Lane>
void compute(Call& call, Op op, Type type, Type lane_type, void* dst, const void* a, Operand b,
             size_t count) {
  size_t lanes = count * sim::size_of(type) / sim::size_of(lane_type);
  Lanes<Lane> result(lane_type, a, lanes), second = load<Lane>(b, type, lane_type, lanes);
  if (std::is_integral_v<Lane> && (op == Op::Div || op == Op::Rem))
    for (size_t i = 0; i < lanes; ++i)
      if (second.values[i] == 0 && !second.is_undefined(i))
        call.require(false, "divides element %zu by zero", i);
  combine(op, result, second);
  result.store(lane_type, dst);
}

template <class Lane>
void compute_steps(Type type, void* dst, const void* a, const std::vector<Step>& steps,
                   size_t count) {
  Lanes<Lane> result(type, a, count);
  for (const Step& step : steps) {
    combine(step.op, result, load<Lane>(step.operand, type, type, count));
    // The guide does not promise a single rounding.
    if constexpr (std::is_same_v<Lane, float>)
      if (type != Type::F32) map(result, [&](float x) { return rounded_to(type, x); });
  }
  result.store(type, dst);
}

void check_operand(Call& call, Range result, Operand operand, Overlap rule, const char* role) {
  if (operand.form != Operand::Vector && operand.form != Operand::Cycle) return;
  call.require_positive(operand.count, "a count");
  if (!call) return;
  call.require(result.count % operand.count == 0,
               "has a count of %zu, which is no multiple of the %u elements of %s", result.count,
               operand.count, role);
  call.read(operand.data, operand.count * result.width, role);
  bool is_read_again = operand.count < result.count;
  call.require_apart(result, {operand.data, operand.count, result.width},
                     is_read_again ? Overlap::Never : rule, role);
}

// Each pass over a repeating operand starts a new step.
void charge(Call& call, Range result, Operand b, Operand c = {}) {
  size_t period = b.form == Operand::Cycle   ? b.count
                  : c.form == Operand::Cycle ? c.count
                                             : result.count;
  call.spend_steps(result.count / period * steps_for(period * result.width));
}

}  // namespace

void elementwise(const char* name, Op op, Type type, void* dst, const void* a, Operand b,
                 unsigned count, Site at) {
  Call call(name, type, at);
  Range result{dst, count, sim::size_of(type)};
  bool rounds = op == Op::Floor || op == Op::Round || op == Op::NearbyInt;
  bool either_side = b.form == Operand::Vector && op <= Op::NanMinimum;
  check_operand(call, result, {Operand::Vector, a, count},
                rounds ? Overlap::IfLenient : Overlap::Allowed,
                b.form == Operand::None ? "the source" : "the first source");
  check_operand(call, result, b, either_side ? Overlap::Allowed : Overlap::IfLenient,
                "the second source");
  call.write(dst, count * result.width);
  if (!call) return;
  charge(call, result, b);
  if (skips(type)) return;
  if (op == Op::BitAnd || op == Op::BitOr || op == Op::BitXor || op == Op::BitNot)
    compute<uint8_t>(call, op, type, Type::U8, dst, a, b, count);
  else if (sim::is_floating(type)) compute<float>(call, op, type, type, dst, a, b, count);
  else compute<int64_t>(call, op, type, type, dst, a, b, count);
}

void combine_floats(Op op, Lanes<float>& a, const Lanes<float>& b) { combine(op, a, b); }

void chain(const char* name, Type type, void* dst, const void* a, const std::vector<Step>& steps,
           unsigned count, Site at) {
  Call call(name, sim::cost_of("__bang_fusion", type, at), at);
  Range result{dst, count, sim::size_of(type)};
  check_operand(call, result, {Operand::Vector, a, count}, Overlap::Allowed, "the first source");
  for (const Step& step : steps)
    check_operand(call, result, step.operand, Overlap::Allowed, "a later source");
  call.write(dst, count * result.width);
  if (!call) return;
  charge(call, result, {});
  if (sim::is_floating(type)) compute_steps<float>(type, dst, a, steps, count);
  else compute_steps<int64_t>(type, dst, a, steps, count);
}

void shift(const char* name, Op op, Type type, void* dst, const void* src, unsigned bits,
           unsigned count, Site at) {
  if (int(bits) < 0)
    return sim::report(Fault::BadArgument, at, nullptr, "%s shifts by %d bits", name, int(bits));
  uint64_t amount = std::min(bits, 32u);  // Its low bytes are the same number in every type.
  elementwise(name, op, type, dst, src, {Operand::Scalar, &amount, 1}, count, at);
}

void fusion(mluFusionOpCode code, Type type, void* dst, const void* a, Operand b, Operand c,
            unsigned count, Site at) {
  static constexpr Op kSteps[][2] = {{Op::Mul, Op::Add}, {Op::Mul, Op::Sub}, {Op::Add, Op::Mul},
                                     {Op::Sub, Op::Mul}, {Op::Add, Op::Add}, {Op::Add, Op::Sub},
                                     {Op::Sub, Op::Sub}, {Op::Sub, Op::Add}};
  Call call("__bang_fusion", type, at);
  Range result{dst, count, sim::size_of(type)};
  call.require(unsigned(code) < std::size(kSteps), "has no operation %d", int(code));
  check_operand(call, result, {Operand::Vector, a, count}, Overlap::Allowed, "the first source");
  check_operand(call, result, b, Overlap::IfLenient, "the second source");
  check_operand(call, result, c, Overlap::IfLenient, "the third source");
  call.write(dst, count * result.width);
  if (!call) return;
  charge(call, result, b, c);
  if (skips(type)) return;
  std::vector<Step> steps{{kSteps[code][0], b}, {kSteps[code][1], c}};
  if (sim::is_floating(type)) compute_steps<float>(type, dst, a, steps, count);
  else compute_steps<int64_t>(type, dst, a, steps, count);
}

}  // namespace bang
