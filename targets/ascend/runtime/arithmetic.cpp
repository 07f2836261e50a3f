// Vector arithmetic.
#include "device.h"

namespace sim::ascend {
namespace {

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

// Rsqrt and Reciprocal are known only to miss 1e-3, so they are given nine significant bits.
float coarse(float value) {
  if (!std::isnormal(value)) return value;
  return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, value) + 0x4000) & ~0x7FFFu);
}

#define SIM_CASE(op, formula)                                        \
  case Op::op:                                                       \
    for (int64_t i = 0; i < count; ++i) {                            \
      [[maybe_unused]] auto x = Wide(xs[i]), y = Wide(ys[i * step]); \
      out[i] = formula;                                              \
    }                                                                \
    return

void compute_floats(Op op, float* out, const float* xs, const float* ys, size_t step,
                    int64_t count) {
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
    SIM_CASE(LeakyRelu, x < 0 ? x * y : x);
    SIM_CASE(AddRelu, maximum(x + y, 0));
    SIM_CASE(SubRelu, maximum(x - y, 0));
    default: return;
  }
}

template <class T>
void compute_integers(Op op, char* dst, Source a, Source b, int64_t count) {
  using Wide = int64_t;
  auto *xs = reinterpret_cast<const T*>(a.data), *ys = reinterpret_cast<const T*>(b.data);
  auto* out = reinterpret_cast<T*>(dst);
  size_t step = b.step;
  switch (op) {
    SIM_CASE(Add, x + y);
    SIM_CASE(Sub, x - y);
    SIM_CASE(Mul, x * y);
    SIM_CASE(Max, std::max(x, y));
    SIM_CASE(Min, std::min(x, y));
    SIM_CASE(Relu, std::max<Wide>(x, 0));
    SIM_CASE(AddRelu, std::max<T>(x + y, 0));
    SIM_CASE(SubRelu, std::max<T>(x - y, 0));
    SIM_CASE(And, x & y);
    SIM_CASE(Or, x | y);
    SIM_CASE(Not, ~x);
    SIM_CASE(ShiftLeft, uint64_t(x) << y);
    SIM_CASE(ShiftRight, x >> y);
    SIM_CASE(ShiftRightRounding, (x + (Wide(1) << y >> 1)) >> y);
    default: return;
  }
}

#undef SIM_CASE

}  // namespace

void elementwise(const char* name, Op op, Type type, const View& dst, const View& src,
                 Second second, const Lanes& lanes, Site at) {
  size_t size = size_of(type);
  Call call(name, cost_of(name, type, at), lanes, size, at);
  call.bind(0, &dst, size);
  call.bind(1, &src, size);
  call.bind(2, second.tensor, size);
  if (call.ok && op >= Op::ShiftLeft && op <= Op::ShiftRightRounding)
    call.ok = check_range(name, "the shift", number_at(type, second.scalar), 0, 8 * size, at);
  bool may_accumulate = (op <= Op::Min && op != Op::Div) || op == Op::AddRelu || op == Op::SubRelu;
  if (!call.check(may_accumulate && type != Type::I16)) return;
  if (is_floating(type)) {
    if (!computes()) return;
    return call.each_piece(type, second.scalar, [&](char* out, Source a, Source b, int64_t count) {
      float x[kChunk], y[kChunk];
      propagate(out, size, a, b, size, count);
      compute_floats(op, x, as_floats(type, a.data, count, x),
                     as_floats(type, b.data, b.step ? count : 1, y), b.step, count);
      store_floats(type, out, x, count);
    });
  }
  auto compute = type == Type::I32   ? compute_integers<int32_t>
                 : type == Type::U32 ? compute_integers<uint32_t>
                 : type == Type::I16 ? compute_integers<int16_t>
                                     : compute_integers<uint16_t>;
  call.each_piece(type, second.scalar, [&](char* out, Source a, Source b, int64_t count) {
    bool is_bitwise = op == Op::And || op == Op::Or || op == Op::Not;
    if (is_bitwise && computes()) propagate_bits(op, out, a, b, count * size);
    else propagate(out, size, a, b, size, count);
    compute(op, out, a, b, count);
  });
}

// Whether the device rounds once or twice is not published. This rounds twice, the less accurate.
void multiply_add(const char* name, Fused form, Type to, Type from, const View& dst,
                  const View& src, Second second, const Lanes& lanes, Site at) {
  Call call(name, to == from ? cost_of(name, to, at) : cost_of(name, from, to, at), lanes,
            size_of(to), at);
  call.bind(0, &dst, size_of(to));
  call.bind(1, &src, size_of(from));
  call.bind(2, second.tensor, size_of(from));
  if (!call.check() || !computes()) return;
  call.each_piece(from, second.scalar, [&](char* out, Source a, Source b, int64_t count) {
    propagate(out, size_of(to), a, b, size_of(from), count, true);
    float rooms[3][kChunk], result[kChunk];
    const float *factor = as_floats(from, b.data, b.step ? count : 1, rooms[0]),
                *term = as_floats(to, out, count, rooms[1]);
    if (form != Fused::AddsToDst) std::swap(factor, term);
    compute_floats(Op::Mul, result, as_floats(from, a.data, count, rooms[2]), factor, b.step,
                   count);
    if (to != Type::F32) store_floats(to, out, result, count), as_floats(to, out, count, result);
    compute_floats(form == Fused::ScalesDstThenRelu ? Op::AddRelu : Op::Add, result, term, result,
                   1, count);
    store_floats(to, out, result, count);
  });
}

void duplicate(Type type, const View& dst, const void* value, const Lanes& lanes, Site at) {
  size_t size = size_of(type);
  Call call("Duplicate", cost_of("Duplicate", type, at), lanes, size, at);
  call.bind(0, &dst, size);
  if (!check_range("Duplicate", "dstRepeatStride", lanes.repeat_strides[0], 0, UINT8_MAX, at) ||
      !call.check())
    return;
  call.each_piece(type, value, [&](char* out, Source a, Source, int64_t count) {
    mark_state(out, count * size, *a.state);
    if (size == 4)
      std::fill_n(reinterpret_cast<uint32_t*>(out), count, *static_cast<const uint32_t*>(value));
    else std::fill_n(reinterpret_cast<uint16_t*>(out), count, *static_cast<const uint16_t*>(value));
  });
}

// The vendor's library stores one block from the scalar unit, and has the vector unit wait for it.
// It then chains an Adds for each further block of the first repeat, and for each further repeat.
void create_index(Type type, const View& dst, const void* first, const Lanes& lanes, Site at) {
  const char* name = "CreateVecIndex";
  int64_t size = size_of(type), block = kBlock / size, width = kRepeat / size;
  int64_t count = lanes.counted ? lanes.count : lanes.repeats * width;
  Cost cost = cost_of(name, type, at);
  if (!cost.supported || !check_local(name, "dst", dst, at) ||
      !check_range(name, "count", count, 0, INT32_MAX, at))
    return;
  int64_t stored = std::min(count, lanes.counted ? block : 1);
  Instruction stores(name, PIPE_S, at, chip.scalar_sync);
  bool ok = stores.write(dst.data, stored * size, dst.buffer);
  stores.finish(std::min(count, block) * chip.scalar_local);
  wait(PIPE_V, mark(PIPE_S));
  if (!ok) return;

  std::vector<double> values;
  Operand out{&dst, size_t(size), lanes.block_strides[0], lanes.repeat_strides[0]};
  auto write = [&](int64_t repeat, int64_t lane, int64_t run) {
    char* to = out.at(repeat, lane);
    mark_state(to, run * size, is_undefined_scalar(first, type));
    with_type<float, Half, int32_t, int16_t>(type, [&](auto zero) {
      using T = decltype(zero);
      for (int32_t i = values.size(); i < repeat * width + lane + run; ++i) {
        int32_t step = i < block ? i : i < width ? block : width;
        values.push_back(
            T((i < block ? *static_cast<const T*>(first) : T(values[i - step])) + step));
      }
      std::copy_n(&values[repeat * width + lane], run, reinterpret_cast<T*>(to));
    });
  };
  if (count <= block) return count ? write(0, 0, count) : void();
  Call chain(name, cost, lanes, size, at);
  chain.bind(0, &dst, size);
  chain.cost.step_cycles += cost.latency;
  chain.cost.latency *= std::min<int64_t>(7, count / block);
  if (chain.check()) chain.each_run(write);
}

}  // namespace sim::ascend
