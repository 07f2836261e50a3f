// Mmad. Its operands are fractals of 16 rows by C0 terms of the sum. L0A has them row by row, and
// L0B, whose rows are the result's columns, term by term. L0C has 16 x 16 results in each, column
// by column.
#include "cube.h"

namespace sim::ascend {
namespace {

// With fewer fractals of results than this, the next product could read one before it is written.
constexpr int64_t kSelfOrdering = 10;

struct Sizes {
  int64_t rows, columns, terms, c0;  // The first two are rounded up to whole fractals.
  int64_t a_blocks;                  // In a row of A.
  bool is_vector;                    // With one row, A's terms simply follow each other.
  size_t a_offset(int64_t row, int64_t block) const {
    return is_vector ? block * kBlock
                     : (row / kRows * a_blocks + block) * kFractal + row % kRows * kBlock;
  }
  size_t b_offset(int64_t column, int64_t block) const {
    return (block * columns + column) * kBlock;
  }
};

// This chip's HF32 is taken to have eleven bits of fraction.
float to_hf32(float value, bool rounds_away) {
  auto bits = __builtin_bit_cast(uint32_t, value);
  if (!std::isfinite(value)) return value;
  return __builtin_bit_cast(float, (bits + 0x7FF + (rounds_away || bits >> 12 & 1)) & ~0xFFFu);
}

void widen(Type type, const char* block, int64_t count, float* out, size_t step) {
  static const std::vector<float> halves = [] {
    std::vector<float> table(1 << 16);
    for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = from_half_bits(bits);
    return table;
  }();
  const CubeRegisters& registers = device->cube->registers;
  auto narrow = reinterpret_cast<const uint16_t*>(block);
  for (int64_t i = 0; i < count; ++i, out += step) {
    if (type == Type::F16) *out = halves[narrow[i]];
    else if (type == Type::BF16) *out = __builtin_bit_cast(float, uint32_t(narrow[i]) << 16);
    else *out = reinterpret_cast<const float*>(block)[i];
    if (type == Type::F32 && registers.uses_hf32) *out = to_hf32(*out, registers.hf32_rounds_away);
  }
}

void widen(Type type, const char* block, int64_t count, int32_t* out, size_t step) {
  for (int64_t i = 0; i < count; ++i, out += step)
    *out = type == Type::I4 ? int(Int4(block[i / 2] >> i % 2 * 4)) : int8_t(block[i]);
}

// Adds a [rows][terms] times b [terms][16] to sums [rows][16], a term at a time.
template <class T>
__attribute__((always_inline)) inline void add_strip(T* sums, const T* a, const T* b, int64_t rows,
                                                     int64_t terms) {
  typedef T Eight __attribute__((vector_size(32), aligned(4)));
  constexpr int kTogether = 4;
  for (int64_t row = 0; row < rows; row += kTogether, a += kTogether * terms) {
    Eight totals[2 * kTogether], *out = reinterpret_cast<Eight*>(sums + row * kRows);
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kTogether; ++i) totals[i] = out[i];
    for (int64_t term = 0; term < terms; ++term)
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kTogether; ++i)
        totals[i] += a[i / 2 * terms + term] * reinterpret_cast<const Eight*>(b)[2 * term + i % 2];
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kTogether; ++i) out[i] = totals[i];
  }
}

#ifdef __x86_64__
#define SIM_WIDEST __attribute__((target_clones("avx2", "default")))
#else
#define SIM_WIDEST
#endif
SIM_WIDEST void add_products(float* sums, const float* a, const float* b, int64_t rows,
                             int64_t terms) {
  add_strip(sums, a, b, rows, terms);
}
SIM_WIDEST void add_products(int32_t* sums, const int32_t* a, const int32_t* b, int64_t rows,
                             int64_t terms) {
  add_strip(sums, a, b, rows, terms);
}

// Of each four terms, a sparse B has two, and indices that say which.
void spread(const Sizes& s, const View& b, int64_t column, int32_t* terms) {
  const uint8_t* table = device->cube->sparse_indices.data();
  size_t start = b.data - data_of(b.buffer->space);
  for (int64_t term = 0; term < s.terms; ++term) terms[term * kRows] = 0;
  for (int64_t kept = 0; kept < s.terms / 2; ++kept) {
    size_t offset = s.b_offset(column, kept / s.c0) + kept % s.c0;
    int index = table[(start + offset) / 4] >> offset % 4 * 2 & 3;
    terms[std::min(kept / 2 * 4 + kept % 2 + index, s.terms - 1) * kRows] += int8_t(b.data[offset]);
  }
}

template <class T>
void compute(const Sizes& s, Type type, bool is_sparse, const View& dst, const View& a,
             const View& b) {
  static std::vector<T> left, right;
  left.assign(s.rows * s.terms, 0);
  right.resize(s.terms * kRows);
  auto each_block = [&](auto visit) {
    for (int64_t term = 0; term < s.terms; term += s.c0)
      visit(term, std::min(s.c0, s.terms - term));
  };
  for (int64_t row = 0; row < (s.is_vector ? 1 : s.rows); ++row)
    each_block([&](int64_t term, int64_t count) {
      widen(type, a.data + s.a_offset(row, term / s.c0), count, &left[row * s.terms + term], 1);
    });
  for (int64_t strip = 0; strip < s.columns; strip += kRows) {
    for (int64_t i = 0; i < kRows; ++i) {
      if constexpr (std::is_integral_v<T>)
        if (is_sparse) {
          spread(s, b, strip + i, &right[i]);
          continue;
        }
      each_block([&](int64_t term, int64_t count) {
        widen(type, b.data + s.b_offset(strip + i, term / s.c0), count, &right[term * kRows + i],
              kRows);
      });
    }
    add_products(reinterpret_cast<T*>(dst.data) + strip * s.rows, left.data(), right.data(), s.rows,
                 s.terms);
  }
}

// An uninitialised term spoils its own row of A, or its own column of B.
void mark_undefined(const Sizes& s, int bits, int64_t b_terms, const View& dst, const View& a,
                    const View& b) {
  ptrdiff_t a_state = state_offset(a), b_state = state_offset(b);
  auto is_defined = [&](int64_t terms, auto block_at) {
    for (int64_t term = 0; term < terms; term += s.c0)
      if (!all_zero(reinterpret_cast<uint8_t*>(block_at(term / s.c0)),
                    std::min(s.c0, terms - term) * bits / 8))
        return false;
    return true;
  };
  auto state = reinterpret_cast<uint32_t*>(dst.data + state_offset(dst));
  auto spoil = [&](int64_t row, int64_t column) {
    state[(column / kRows * s.rows + row) * kRows + column % kRows] = ~0u;
  };
  for (int64_t row = 0; row < s.rows; ++row)
    if ((s.is_vector && row) || !is_defined(s.terms, [&](int64_t block) {
          return a.data + a_state + s.a_offset(row, block);
        }))
      for (int64_t column = 0; column < s.columns; ++column) spoil(row, column);
  for (int64_t column = 0; column < s.columns; ++column)
    if (!is_defined(b_terms,
                    [&](int64_t block) { return b.data + b_state + s.b_offset(column, block); }))
      for (int64_t row = 0; row < s.rows; ++row) spoil(row, column);
}

void start_from_bias(const Sizes& s, const View& dst, const char* bias) {
  for (int64_t strip = 0; strip < s.columns; strip += kRows)
    for (int64_t row = 0; row < s.rows; ++row) {
      char* out = dst.data + (strip * s.rows + row * kRows) * 4;
      memcpy(out, bias + strip * 4, kRows * 4);
      memcpy(undefined_bits(out), undefined_bits(bias + strip * 4), kRows * 4);
    }
}

template <class Visit>
void each_unit_flag(const char* begin, size_t bytes, Visit visit) {
  const Memory& l0c = memories[int(Hardware::L0C)];
  std::vector<UnitFlag>& flags = device->cube->unit_flags;
  flags.resize(l0c.bytes / kFractal);
  size_t offset = begin - data_of(l0c.space);
  for (size_t i = offset / kFractal; i < flags.size() && i * kFractal < offset + bytes; ++i)
    visit(flags[i]);
}

}  // namespace

double await_unit_flags(const char* call, int pipe, const Instruction& instruction, const View& l0c,
                        const char* begin, size_t bytes, bool full, Site at) {
  double ends = 0, last = -1;
  bool is_stuck = false;
  each_unit_flag(begin, bytes, [&](const UnitFlag& flag) {
    is_stuck |= flag.is_full != full;
    if (flag.ends == last) return;
    wait(pipe, flag.begun);
    ends = std::max(ends, last = flag.ends);
  });
  if (is_stuck)
    report(
        Fault::Deadlock, at, l0c.buffer,
        "%s can never end: it waits for unit flags, and no earlier %s with unitFlag 3 has %s them",
        call, full ? "Mmad" : "Fixpipe", full ? "set" : "cleared");
  return ends - instruction.start();
}

void leave_unit_flags(int pipe, double start, const char* begin, size_t bytes, bool full) {
  UnitFlag left{full, mark(pipe)};
  left.ends = std::exchange(left.begun.time, start);
  each_unit_flag(begin, bytes, [&](UnitFlag& flag) { flag = left; });
}

void clear_unit_flags() {
  if (is_cube()) device->cube->unit_flags.clear();
}

void multiply(const char* call, Type to, Type from, const View& dst, const View& a, const View& b,
              const View* bias, const AscendC::MmadParams& p, Site at) {
  if (!check_local(call, "dst", dst, at, 2 * kFractal, Hardware::L0C) ||
      !check_local(call, "fm", a, at, kFractal, Hardware::L0A) ||
      !check_local(call, "filter", b, at, kFractal, Hardware::L0B) ||
      (bias && !check_local(call, "bias", *bias, at, 64, Hardware::BIAS)))
    return;
  bool is_sparse = strcmp(call, "Mmad"),
       is_hf32 = from == Type::F32 && device->cube->registers.uses_hf32;
  Cost cost = cost_of(is_hf32 ? "Mmad.HF32" : "Mmad", from, to, at);
  for (int64_t size : {p.m, p.n, p.k})
    cost.supported &= check_range(call, "a size", size, 0, 4095, at);
  if (p.unitFlag) check_range(call, "a unitFlag other than 0", p.unitFlag, 2, 3, at);
  if (!cost.supported || !p.m || !p.n || !p.k) return;
  if (is_sparse && device->cube->sparse_indices.empty())
    return report(Fault::Uninitialised, at, b.buffer,
                  "%s needs the indices of a LoadDataWithSparse", call);

  int bits = bits_of(from);
  int64_t c0 = 8 * kBlock / bits, b_terms = is_sparse ? p.k / 2 : p.k,
          steps = ceil_div(b_terms, c0);
  Sizes s{int64_t(round_up(p.m, kRows)),
          int64_t(round_up(p.n, kRows)),
          p.k,
          c0,
          from == Type::F32 && p.kDirectionAlign ? 2 * ceil_div(p.k, kRows) : ceil_div(p.k, c0),
          p.m == 1 && !is_sparse};
  size_t bytes = s.rows * s.columns * 4;
  Instruction product(call, PIPE_M, at);
  double least =
      p.unitFlag ? await_unit_flags(call, PIPE_M, product, dst, dst.data, bytes, false, at) : 0;
  size_t a_bytes =
      s.is_vector ? ceil_div(p.k * bits, 8) : s.a_offset(s.rows - kRows, ceil_div(p.k, c0));
  bool ok = product.read(a.data, a_bytes, a.buffer) &
            product.read(b.data, s.b_offset(0, steps), b.buffer) &
            product.write(dst.data, bytes, dst.buffer);
  bool from_zero = p.cmatrixInitVal && !p.isBias;
  const char* start = bias ? bias->data : nullptr;
  if (!bias && !from_zero && p.cmatrixSource) start = data_of(memories[int(Hardware::BIAS)].space);
  if (start) ok &= product.read(start, s.columns * 4, bias ? bias->buffer : nullptr);
  if (ok && computes()) {
    if (start) start_from_bias(s, dst, start);
    else if (from_zero) memset(dst.data, 0, bytes), memset(undefined_bits(dst.data), 0, bytes);
    (to == Type::F32 ? compute<float> : compute<int32_t>)(s, from, is_sparse, dst, a, b);
    mark_undefined(s, bits, b_terms, dst, a, b);
  }
  int64_t fractals = s.rows / kRows * (s.columns / kRows);
  double begins = product.start();
  count_matrix_work(double(p.m) * p.n * b_terms / (kRows * kRows * c0) * cost.step_cycles /
                    cube_chip.cores);
  product.finish(fractals * steps * cost.step_cycles,
                 cost.latency + std::max(0.0, least - fractals * steps * cost.step_cycles));
  if (p.unitFlag) leave_unit_flags(PIPE_M, begins, dst.data, bytes, p.unitFlag == 3);
  // The vendor asks for a barrier after a small product, and its own sample does without.
  static const bool is_lenient = option("auto_sync");
  if (p.m / kRows * (p.n / kRows) >= kSelfOrdering || is_lenient) keep_order(PIPE_M);
}

}  // namespace sim::ascend
