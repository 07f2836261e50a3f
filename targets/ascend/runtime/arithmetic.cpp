// Vector arithmetic and conversions.
#include "device.h"

namespace sim::ascend {
namespace {

// A source's elements and their state. A scalar is a source whose step is 0.
struct Source {
  const char* data;
  const uint8_t* state;
  size_t step;
};

// Marks an element of dst as uninitialised if any bit that it is computed from is.
void propagate(char* dst, size_t size, Source a, Source b, size_t source_size, int64_t count,
               bool keeps_dst = false) {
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

// A result bit is known if both inputs are, or if one known input decides it.
void propagate_bits(Op op, char* dst, Source a, Source b, int64_t bytes) {
  uint8_t* state = state_of(dst);
  uint8_t flip = op == Op::Or ? 0xFF : 0;
  for (int64_t i = 0; i < bytes; ++i) {
    if (op == Op::Not) state[i] = a.state[i];
    else
      state[i] = (a.state[i] | b.state[i]) & (a.state[i] | (a.data[i] ^ flip)) &
                 (b.state[i] | (b.data[i] ^ flip));
  }
}

// Calls compute(dst, a, b, count) on each run.
template <class Compute>
void each_run_of_sources(Call& call, Type type, const void* scalar, Compute compute) {
  static const uint64_t zeros = 0, ones = ~uint64_t(0);
  const void* state = scalar && is_undefined_scalar(scalar, type) ? &ones : &zeros;
  Source constant{static_cast<const char*>(scalar ? scalar : &zeros),
                  static_cast<const uint8_t*>(state), 0};
  call.each_run([&](int64_t repeat, int64_t lane, int64_t count) {
    auto source = [&](const Operand& operand) {
      if (!operand.view) return constant;
      const char* data = operand.at(repeat, lane);
      return Source{data, state_of(data), 1};
    };
    compute(call.operands[0].at(repeat, lane), source(call.operands[1]), source(call.operands[2]),
            count);
  });
}

template <class T, class Function>
void map(char* dst, Source a, Source b, int64_t count, Function function) {
  auto *x = reinterpret_cast<const T*>(a.data), *y = reinterpret_cast<const T*>(b.data);
  for (int64_t i = 0; i < count; ++i) reinterpret_cast<T*>(dst)[i] = function(x[i], y[i * b.step]);
}

// Rsqrt and Reciprocal are known only to miss 1e-3, so they are given nine significant bits.
float coarse(float value) {
  if (!std::isnormal(value)) return value;
  return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, value) + 0x4000) & ~0x7FFFu);
}

#define SIM_CASE(op, formula) \
  case Op::op: return map<T>(dst, a, b, count, [](Wide x, Wide y) { return formula; })

template <class T>
void compute_floats(Op op, char* dst, Source a, Source b, int64_t count) {
  using Wide = float;
  switch (op) {
    SIM_CASE(Add, x + y);
    SIM_CASE(Sub, x - y);
    SIM_CASE(Mul, x * y);
    SIM_CASE(Div, x / y);
    SIM_CASE(Max, maximum(x, y));
    SIM_CASE(Min, minimum(x, y));
    SIM_CASE(Exp, std::exp(x));
    SIM_CASE(Ln, std::log(x));
    SIM_CASE(Abs, std::fabs(x));
    SIM_CASE(Sqrt, std::sqrt(x));
    SIM_CASE(Rsqrt, coarse(1 / std::sqrt(x)));
    SIM_CASE(Reciprocal, coarse(1 / x));
    SIM_CASE(Relu, maximum(x, 0));
    default: return;
  }
}

template <class T>
void compute_integers(Op op, char* dst, Source a, Source b, int64_t count) {
  using Wide = int64_t;
  switch (op) {
    SIM_CASE(Add, x + y);
    SIM_CASE(Sub, x - y);
    SIM_CASE(Mul, x * y);
    SIM_CASE(Max, std::max(x, y));
    SIM_CASE(Min, std::min(x, y));
    SIM_CASE(Relu, std::max<Wide>(x, 0));
    SIM_CASE(And, x & y);
    SIM_CASE(Or, x | y);
    SIM_CASE(Not, ~x);
    SIM_CASE(ShiftLeft, uint64_t(x) << y);
    SIM_CASE(ShiftRight, x >> y);
    default: return;
  }
}

#undef SIM_CASE

// Every value that a cast can meet fits in this exactly.
long double load(Type type, const char* data) {
  long double value = 0;
  with_type<float, Half, int32_t, BFloat16, int8_t, uint8_t, int16_t, uint16_t, uint32_t, int64_t>(
      type, [&](auto zero) { value = *reinterpret_cast<const decltype(zero)*>(data); });
  return value;
}

void store(Type type, char* data, long double value, Rounding rounding) {
  if (type == Type::F32) *reinterpret_cast<float*>(data) = round_to_float(value, rounding);
  else if (type == Type::F16) *reinterpret_cast<uint16_t*>(data) = to_half_bits(value, rounding);
  else if (type == Type::BF16)
    *reinterpret_cast<uint16_t*>(data) = to_bfloat16_bits(value, rounding);
  else
    with_type<int32_t, int8_t, uint8_t, int16_t, int64_t>(type, [&](auto zero) {
      using Limits = std::numeric_limits<decltype(zero)>;
      long double whole = value != value ? 0 : round_to_integer(value, rounding);
      *reinterpret_cast<decltype(zero)*>(data) =
          std::clamp<long double>(whole, Limits::min(), Limits::max());
    });
}

}  // namespace

void elementwise(const char* name, Op op, Type type, const View& dst, const View& src,
                 Second second, const Lanes& lanes, Site at) {
  size_t size = size_of(type);
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(0, &dst, size);
  call.bind(1, &src, size);
  call.bind(2, second.tensor, size);
  if (call.ok && (op == Op::ShiftLeft || op == Op::ShiftRight))
    call.ok = check_range(name, "the shift", load(type, static_cast<const char*>(second.scalar)), 0,
                          8 * size, at);
  if (!call.check(op <= Op::Min && op != Op::Div && type != Type::I16)) return;
  auto compute = type == Type::F32   ? compute_floats<float>
                 : type == Type::F16 ? compute_floats<Half>
                 : type == Type::I32 ? compute_integers<int32_t>
                 : type == Type::U32 ? compute_integers<uint32_t>
                 : type == Type::I16 ? compute_integers<int16_t>
                                     : compute_integers<uint16_t>;
  each_run_of_sources(call, type, second.scalar, [&](char* out, Source a, Source b, int64_t count) {
    if (op == Op::And || op == Op::Or || op == Op::Not) propagate_bits(op, out, a, b, count * size);
    else propagate(out, size, a, b, size, count);
    compute(op, out, a, b, count);
  });
}

// Whether the device rounds once or twice is not published. This rounds twice, the less accurate.
void multiply_add(const char* name, Type to, Type from, const View& dst, const View& src,
                  Second second, const Lanes& lanes, Site at) {
  Call call(name, to == from ? cost_of(name, to, at) : cost_of(name, from, to, at), lanes,
            size_of(to), at);
  call.bind(0, &dst, size_of(to));
  call.bind(1, &src, size_of(from));
  call.bind(2, second.tensor, size_of(from));
  if (!call.check()) return;
  each_run_of_sources(call, from, second.scalar, [&](char* out, Source a, Source b, int64_t count) {
    propagate(out, size_of(to), a, b, size_of(from), count, true);
    auto accumulate = [&](auto* sums, auto zero) {
      using T = std::remove_pointer_t<decltype(sums)>;
      auto *x = reinterpret_cast<const decltype(zero)*>(a.data),
           *y = reinterpret_cast<const decltype(zero)*>(b.data);
      for (int64_t i = 0; i < count; ++i) sums[i] += T(x[i] * y[i * b.step]);
    };
    if (to == Type::F16) accumulate(reinterpret_cast<Half*>(out), Half());
    else if (from == Type::F16) accumulate(reinterpret_cast<float*>(out), Half());
    else accumulate(reinterpret_cast<float*>(out), float());
  });
}

void duplicate(Type type, const View& dst, const void* value, const Lanes& lanes, Site at) {
  size_t size = size_of(type);
  Call call("Duplicate", cost_of("Duplicate", type, at), lanes, size, at);
  call.bind(0, &dst, size);
  if (!check_range("Duplicate", "dstRepeatStride", lanes.repeat_strides[0], 0, UINT8_MAX, at) ||
      !call.check())
    return;
  each_run_of_sources(call, type, value, [&](char* out, Source a, Source, int64_t count) {
    memset(state_of(out), *a.state, count * size);
    if (size == 4)
      std::fill_n(reinterpret_cast<uint32_t*>(out), count, *static_cast<const uint32_t*>(value));
    else std::fill_n(reinterpret_cast<uint16_t*>(out), count, *static_cast<const uint16_t*>(value));
  });
}

// The vendor's library stores one block from the scalar unit, and has the vector unit wait for it.
// It then chains an Adds for each further block of the first repeat, and for each further repeat.
void create_index(Type type, const View& dst, const void* first, int64_t count, Site at) {
  const char* name = "CreateVecIndex";
  int64_t size = size_of(type), block = kBlock / size, repeat = kRepeat / size;
  Cost cost = cost_of(name, type, at);
  if (!cost.supported || !check_local(name, "dst", dst, at) ||
      !check_range(name, "count", count, 0, INT32_MAX, at))
    return;
  Instruction stores(name, PIPE_S, at, chip.scalar_sync);
  bool ok = stores.write(dst.data, std::min(count, block) * size, dst.buffer);
  stores.finish(std::min(count, block) * chip.scalar_local);
  wait(PIPE_V, mark(PIPE_S));
  if (ok && count > block) {
    Call chain(name, cost, count, size, at);
    chain.bind(0, &dst, size);
    ok = chain.check();
    chain.cost.step_cycles += cost.latency;
    chain.cost.latency *= std::min<int64_t>(7, count / block);
  }
  if (!ok) return;
  memset(state_of(dst.data), is_undefined_scalar(first, type) ? 0xFF : 0, count * size);
  with_type<float, Half, int32_t, int16_t>(type, [&](auto zero) {
    auto* values = reinterpret_cast<decltype(zero)*>(dst.data);
    for (int32_t i = 0; i < count; ++i) {
      int32_t step = i < block ? i : i < repeat ? block : repeat;
      values[i] =
          (i < block ? *static_cast<const decltype(zero)*>(first) : values[i - step]) + step;
    }
  });
}

void set_dequantise_scale(float scale) {
  device->has_dequantise_scale = true;
  device->dequantise_scale = scale;
}

void cast(Type to, Type from, const View& dst, const View& src, AscendC::RoundMode mode,
          const Lanes& lanes, Site at) {
  static const struct {
    const char* name;
    Rounding rounding;
  } modes[] = {{"Cast.CAST_NONE", Rounding::NearestEven},
               {"Cast.CAST_RINT", Rounding::NearestEven},
               {"Cast.CAST_FLOOR", Rounding::Floor},
               {"Cast.CAST_CEIL", Rounding::Ceiling},
               {"Cast.CAST_ROUND", Rounding::NearestAway},
               {"Cast.CAST_TRUNC", Rounding::TowardZero},
               {"Cast.CAST_ODD", Rounding::Odd}};
  if (!check_range("Cast", "the mode", int(mode), 0, 6, at)) return;
  bool dequantises = from == Type::I32 && to == Type::F16 && device->has_dequantise_scale;
  Rounding rounding = dequantises ? Rounding::NearestEven : modes[int(mode)].rounding;
  size_t dst_size = size_of(to), src_size = size_of(from);
  Cost cost = cost_of(dequantises ? "Cast.SetDeqScale" : modes[int(mode)].name, from, to, at);
  Call call("Cast", cost, lanes, std::max(dst_size, src_size), at);
  call.bind(0, &dst, dst_size);
  call.bind(1, &src, src_size);
  if (!call.check()) return;
  each_run_of_sources(call, from, nullptr, [&](char* out, Source a, Source b, int64_t count) {
    propagate(out, dst_size, a, b, src_size, count);
    for (int64_t i = 0; i < count; ++i) {
      long double value = load(from, a.data + i * src_size);
      if (from == to) value = round_to_integer(value, rounding);
      if (dequantises) value *= device->dequantise_scale;
      store(to, out + i * dst_size, value, rounding);
    }
  });
}

}  // namespace sim::ascend
