// The tensor cores. The lanes of a warp meet, and the first to wake works for them all.
#include "gpu/ptx.h"

#include "device.h"

namespace gpu {
namespace {

constexpr int kMaxSide = 32;

struct Spot {
  int row, column;
};

int count_of(const Fragment& fragment) { return fragment.rows * fragment.columns / kLanes; }

// A lane holds runs along a row: a pair of totals, or 32 bits of a factor.
int run_of(const Fragment& fragment) { return fragment.is_total ? 2 : std::max(1, 4 >> __builtin_ctz(size_of(fragment.element))); }

// Four lanes cover a row of a patch of 8 rows. The patches go down the matrix, and then across.
Spot spot_of(const Fragment& fragment, int lane, int number) {
  int run = __builtin_ctz(run_of(fragment)), down = __builtin_ctz(fragment.rows / 8), patch = number >> run;
  return {(patch & ((1 << down) - 1)) * 8 + lane / 4, ((patch >> down) * 4 + lane % 4) << run | (number & ((1 << run) - 1))};
}

template <class T>
T& element_at(void* values, int number) {
  return static_cast<T*>(values)[number];
}

double value_of(Element element, void* values, int number) {
  switch (element) {
    case Element::F16: return sim::from_half_bits(element_at<uint16_t>(values, number));
    case Element::BF16: return sim::from_bfloat16_bits(element_at<uint16_t>(values, number));
    case Element::TF32: return from_bits<float>(element_at<uint32_t>(values, number) & 0xFFFFE000);
    case Element::S8: return element_at<int8_t>(values, number);
    case Element::U8: return element_at<uint8_t>(values, number);
    case Element::F32: return element_at<float>(values, number);
    case Element::S32: return element_at<int32_t>(values, number);
    default: return element_at<double>(values, number);
  }
}

// PTX leaves the rounding of a float total unspecified. Toward zero is the one that shows a drift.
void set_total(Element element, void* values, int number, double total, bool saturates) {
  if (element == Element::F32) {
    float near = total;
    bool is_beyond = std::fabs(near) > std::fabs(total) && std::isfinite(near);
    element_at<uint32_t>(values, number) = bits_of(near) - is_beyond;
  } else if (element == Element::S32) {
    element_at<int32_t>(values, number) = int64_t(saturates ? std::clamp<double>(total, INT32_MIN, INT32_MAX) : total);
  } else if (element == Element::F16) {
    element_at<uint16_t>(values, number) = sim::to_half_bits(total);
  } else {
    element_at<double>(values, number) = total;
  }
}

uint8_t unwritten_byte(size_t position) { return position % 4 ? sim::kGarbage : 0xA5; }

bool is_unwritten(const Fragment& fragment) {
  for (int i = 0; i < count_of(fragment) * size_of(fragment.element); ++i)
    if (element_at<uint8_t>(fragment.values, i) != unwritten_byte(i)) return false;
  return true;
}

// Null for all but the lane that is to do the work. The others' offers lie on their stacks until it has.
template <class Offer>
const Offer* const* meet(const char* call, const Offer& offer, const void* code) {
  const uint64_t* offers = meet_warp(call, uintptr_t(&offer), code);
  return running->number % kLanes ? nullptr : reinterpret_cast<const Offer* const*>(offers);
}

struct Product {
  const Fragment* fragments[4];  // a, b, c, d.
};

void multiply(const char* call, const Product* const* lanes, bool saturates, const void* code) {
  static double matrices[3][kMaxSide][kMaxSide];
  for (int which = 0; which < 3; ++which) {
    bool is_blank = true;
    const Fragment first = *lanes[0]->fragments[which];
    for (int lane = 0; is_blank && lane < kLanes; ++lane) is_blank = is_unwritten(*lanes[lane]->fragments[which]);
    for (int number = count_of(first), run = run_of(first); number--;) {
      auto [row, column] = spot_of(first, 0, number);
      for (int lane = 0; lane < kLanes; ++lane)
        matrices[which][row + lane / 4][column + lane % 4 * run] =
            value_of(first.element, lanes[lane]->fragments[which]->values, number);
    }
    if (is_blank)
      sim::report(Fault::Uninitialised, site_of(code), nullptr, "the fragment %c of %s has been neither filled nor loaded",
                  "abc"[which], call);
  }
  auto& [a, b, c] = matrices;
  int terms = lanes[0]->fragments[0]->columns;
  const Fragment shape = *lanes[0]->fragments[3];
  totals.matrix_products += shape.rows * shape.columns * terms;
  for (int number = 0; number < count_of(shape); number += 2) {
    auto [top, left] = spot_of(shape, 0, number);
    for (int lane = 0; lane < kLanes; ++lane) {
      int row = top + lane / 4, column = left + lane % 4 * 2;
      double pair[] = {c[row][column], c[row][column + 1]};
      for (int term = 0; term < terms; ++term)
        pair[0] += a[row][term] * b[column][term], pair[1] += a[row][term] * b[column + 1][term];
      for (int i = 0; i < 2; ++i) set_total(shape.element, lanes[lane]->fragments[3]->values, number + i, pair[i], saturates);
    }
  }
}

struct Move {
  void* memory;
  unsigned pitch;
  bool is_transposed, is_blank;
};

void check_move(const char* call, const Move* const* lanes, int line_bytes, int size, Site at) {
  const Move& first = *lanes[0];
  const Array* array = array_near(first.memory);
  for (int lane = 1; lane < kLanes; ++lane)
    if (const Move& other = *lanes[lane];
        other.memory != first.memory || other.pitch != first.pitch || other.is_transposed != first.is_transposed)
      sim::fail(Fault::BadArgument, at, array, "lanes 0 and %d give %s different pointers, strides or layouts", lane, call);
  if (stacks.holds(first.memory))
    sim::fail(Fault::BadArgument, at, nullptr, "%s needs global or shared memory, not a local variable", call);
  // The guide asks for 32 bytes, yet a tile of bytes in NVIDIA's own sample starts on 16.
  if (size_t alignment = std::min(32, line_bytes); uintptr_t(first.memory) % alignment)
    sim::fail(Fault::Misaligned, at, array, "the pointer of %s is %zu bytes past a multiple of %zu", call,
              uintptr_t(first.memory) % alignment, alignment);
  if (first.pitch * size % std::min(16, line_bytes))
    sim::fail(Fault::Misaligned, at, array, "the stride of %s is %u bytes; expected a multiple of %d", call,
              first.pitch * size, std::min(16, line_bytes));
  if (std::all_of(lanes, lanes + kLanes, [](const Move* move) { return move->is_blank; }))
    sim::report(Fault::Uninitialised, at, array, "the fragment of %s has been neither filled nor loaded", call);
}

}  // namespace

void mark_unwritten(void* values, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) element_at<uint8_t>(values, i) = unwritten_byte(i);
}

void multiply_fragments(const char* call, int capability, const Fragment& d, const Fragment& a,
                        const Fragment& b, const Fragment& c, bool saturates) {
  check_capability(call, capability, CALLER);
  Product own{{&a, &b, &c, &d}};
  if (auto lanes = meet(call, own, CALLER)) multiply(call, lanes, saturates, CALLER);
}

ptx::Registers ptx::mma(Form form, Registers a, Registers b, Registers c) {
  check_capability("mma", form.capability, CALLER);
  Registers d;
  Fragment first{form.a, false, form.m, form.k, &a}, second{form.b, false, 8, form.k, &b};
  Fragment before{form.c, true, form.m, 8, &c}, after{form.d, true, form.m, 8, &d};
  Product own{{&first, &second, &before, &after}};
  if (auto lanes = meet("mma", own, CALLER)) multiply("mma", lanes, form.saturates, CALLER);
  return d;
}

void move_fragment(const Fragment& fragment, void* memory, unsigned pitch, bool is_transposed, bool stores) {
  const char* call = stores ? "store_matrix_sync" : "load_matrix_sync";
  int size = size_of(fragment.element), line = is_transposed ? fragment.rows : fragment.columns;
  int lines = fragment.rows * fragment.columns / line;
  Move own{memory, pitch, is_transposed, stores && is_unwritten(fragment)};
  if (auto lanes = meet(call, own, CALLER)) check_move(call, lanes, line * size, size, site_of(CALLER));

  int lane = running->number % kLanes;
  Access access = stores ? Access::Store : Access::Load;
  char* start = static_cast<char*>(memory);
  // A narrow factor is counted as ldmatrix reads it: eight lanes take 16 bytes from each of eight lines.
  bool in_lines = !fragment.is_total && size < 4;
  int piece = std::min(16, line * size);
  for (int number = lane; in_lines && number < lines * line * size / piece; number += kLanes)
    observe_for(start + size_t(number % lines) * pitch * size + number / lines * piece, piece, access, CALLER);
  int run = is_transposed ? 1 : run_of(fragment);
  for (int number = 0; number < count_of(fragment); number += run) {
    auto [row, column] = spot_of(fragment, lane, number);
    char* address = start + (is_transposed ? size_t(column) * pitch + row : size_t(row) * pitch + column) * size;
    char* held = static_cast<char*>(fragment.values) + number * size;
    if (!in_lines) observe_for(address, run * size, access, CALLER);
    memcpy(stores ? address : held, stores ? held : address, run * size);
  }
}

void load_matrices(uint32_t* registers, int count, bool is_transposed, const void* row) {
  struct Rows {
    uint32_t* registers;
    uint16_t row[8];
  } own{registers, {}};
  if (running && running->number % kLanes < 8 * count) {
    if (const Array* array = array_near(row); !array || !array->is_shared)
      sim::fail(Fault::BadArgument, site_of(CALLER), array, "ldmatrix reads shared memory only");
    observe_for(row, sizeof own.row, Access::Load, CALLER);
    memcpy(own.row, row, sizeof own.row);
  }
  auto lanes = meet("ldmatrix", own, CALLER);
  for (int lane = 0; lanes && lane < kLanes; ++lane)
    for (int matrix = 0; matrix < count; ++matrix) {
      auto element = [&, rows = lanes + 8 * matrix](int column) -> uint32_t {
        return is_transposed ? rows[column]->row[lane / 4] : rows[lane / 4]->row[column];
      };
      lanes[lane]->registers[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
    }
}

}  // namespace gpu
