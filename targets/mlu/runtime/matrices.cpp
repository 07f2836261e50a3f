// The matrix unit. The guide gives no order or width for its sums: floats add up in float32, and
// integers exactly.
#include "banks.h"

namespace bang {
namespace {

constexpr size_t kStepBytes = 64, kFilterAlignment = 32;
constexpr unsigned kMaxStride = 1023;
constexpr int kMaxScale = 127;

// Rows of `length` elements, padded with zeros to whole vectors of the host.
template <class Sum>
struct Rows {
  static constexpr size_t kLanes = 16 / sizeof(Sum), kBlock = 4;
  typedef Sum Vector __attribute__((vector_size(16), aligned(sizeof(Sum))));

  size_t count, pitch;
  std::vector<Sum> values;
  std::vector<uint8_t> undefined;

  Rows(size_t count, size_t length)
      : count(count),
        pitch(ceil_div(length, kLanes) * kLanes),
        values(ceil_div(count, kBlock) * kBlock * pitch),
        undefined(count) {}

  void read(size_t row, size_t place, Type type, const char* from, size_t elements) {
    undefined[row] |= sim::any_undefined(from, elements * sim::size_of(type));
    Sum* to = &values[row * pitch + place];
    auto widen = [&](auto stored, auto convert) {
      for (size_t i = 0; i < elements; ++i) {
        memcpy(&stored, from + i * sizeof stored, sizeof stored);
        to[i] = convert(stored);
      }
    };
    auto same = [](auto value) { return value; };
    if (type == Type::F32) widen(float(), same);
    else if (type == Type::I8) widen(int8_t(), same);
    else if (type == Type::I16) widen(int16_t(), same);
    else widen(uint16_t(), [table = widened(type)](uint16_t bits) { return table[bits]; });
  }

  // sums[i, j] is the product of this row i and that row j.
  void multiply(const Rows& other, Sum* sums) const {
    for (size_t j = 0; j < other.count; j += kBlock)
      for (size_t i = 0; i < count; i += 2) {
        Vector totals[2][kBlock] = {};
        const Sum *a = &values[i * pitch], *b = &other.values[j * pitch];
        for (size_t k = 0; k < pitch; k += kLanes) {
#pragma GCC unroll 8
          for (size_t n = 0; n < 2 * kBlock; ++n)
            totals[n / kBlock][n % kBlock] += *(const Vector*)(a + n / kBlock * pitch + k) *
                                              *(const Vector*)(b + n % kBlock * pitch + k);
        }
#pragma GCC unroll 8
        for (size_t n = 0; n < 2 * kBlock; ++n) {
          Vector total = totals[n / kBlock][n % kBlock];
          for (size_t lane = 1; lane < kLanes; ++lane) total[0] += total[lane];
          if (i + n / kBlock < count && j + n % kBlock < other.count)
            sums[(i + n / kBlock) * other.count + j + n % kBlock] = total[0];
        }
      }
  }
};

class Convolver {
 public:
  Convolver(Typed dst, Typed src, Typed filters, Extra extra, Convolution shape, Dilation dilation)
      : dst_(dst), src_(src), filters_(filters), extra_(extra), shape_(shape), dilation_(dilation) {
    size_t source = sim::size_of(src.type), filter = sim::size_of(filters.type);
    step_inputs_ = kStepBytes / std::max(source, filter);
    tap_bytes_ = ceil_div(shape.inputs, step_inputs_) * step_inputs_ * filter;
    taps_ = size_t(shape.rows) * shape.columns;
  }

  void check_arguments(Call& call, bool is_matmul, int position) {
    auto [inputs, height, width, rows, columns, stride_width, stride_height, outputs] = shape_;
    for (unsigned size : {inputs, height, width, rows, columns, outputs})
      call.require_positive(size, "a size");
    for (unsigned step : {stride_width, stride_height, dilation_.width, dilation_.height})
      call.require(step >= 1 && step <= kMaxStride,
                   "has a stride or a dilation of %d; it must be 1 to %u", int(step), kMaxStride);
    call.require(dilation_.result_width == 1 && dilation_.result_height == 1, Fault::Unsupported,
                 nullptr, "has an output dilation, which is not simulated");
    call.require(std::abs(position) <= kMaxScale, "has a position of %d; it must be %d to %d",
                 position, -kMaxScale, kMaxScale);
    call.require(takes_types(), Fault::Unsupported, nullptr, "cannot make %s from %s and %s on %s",
                 sim::name_of(dst_.type), sim::name_of(src_.type), sim::name_of(filters_.type),
                 sim::chip_name());
    call.require(!is_matmul || inputs % step_inputs_ == 0,
                 "has a K of %u; it must be a multiple of %zu", inputs, step_inputs_);
    size_t tall = (rows - 1) * size_t(dilation_.height) + 1,
           wide = (columns - 1) * size_t(dilation_.width) + 1;
    call.require(tall <= height && wide <= width,
                 "has a window of %zu by %zu over an input of %u by %u", tall, wide, height, width);
    call.require(double(inputs) * height * width <= INT32_MAX &&
                     double(outputs) * height * width <= INT64_MAX / 8,
                 "has an input that is larger than any memory");
    if (!call) return;
    across_ = (width - wide) / stride_width + 1;
    pixels_ = ((height - tall) / stride_height + 1) * across_;
  }

  void check_memory(Call& call) const {
    size_t width = sim::size_of(dst_.type), results = pixels_ * shape_.outputs;
    Range result{dst_.data, results, width};
    Range source{src_.data, size_t(shape_.inputs) * shape_.height * shape_.width,
                 sim::size_of(src_.type)};
    call.read(source.data, source.count * source.width);
    call.require_in(Memory::Wram, filters_.data, "the filters");
    if (!call) return;
    ptrdiff_t offset = static_cast<const char*>(filters_.data) - buffer_of(filters_.data)->data;
    call.require(offset % kFilterAlignment == 0, Fault::Misaligned, filters_.data,
                 "needs the filters at a multiple of %zu bytes", kFilterAlignment);
    Segments held = in_every_bank(filters_.data, groups() * banks().lanes() * taps_ * tap_bytes_);
    require_within_banks(call, held);
    held.touch(call, Call::kRead);
    if (extra_.bias) call.read(extra_.bias, shape_.outputs * width, "the bias");
    for (const void* tensor : {extra_.addend, extra_.factor})
      if (tensor) call.read(tensor, results * width, "what joins the sums");
    call.write(const_cast<void*>(dst_.data), results * width);
    call.require_apart(result, source, Overlap::Never, "the source");
    if (extra_.bias)
      call.require_apart(result, {extra_.bias, shape_.outputs, width}, Overlap::Never, "the bias");
    for (const void* tensor : {extra_.addend, extra_.factor})
      if (tensor)
        call.require_apart(result, {tensor, results, width}, Overlap::Allowed,
                           "what joins the sums");
  }

  // A step takes 64 bytes of one pixel through 64 filters. Results leave at the vector unit's rate.
  double cycles(double step_cycles) const {
    double steps = groups() * taps_ * ceil_div(shape_.inputs, step_inputs_);
    double leaving = steps_for(shape_.outputs * sim::size_of(dst_.type));
    return pixels_ * std::max(steps * step_cycles, leaving);
  }

  double peak_steps() const {
    return double(pixels_) * shape_.outputs * taps_ * shape_.inputs / kFiltersAtOnce / step_inputs_;
  }

  template <class Sum>
  void compute(int position) const {
    Rows<Sum> windows = read_windows<Sum>(), filters = read_filters<Sum>();
    std::vector<Sum> sums(pixels_ * shape_.outputs);
    windows.multiply(filters, sums.data());
    Lanes<float> result(sums.size());
    Sum scale = ldexp(1, position);
    for (size_t i = 0; i < sums.size(); ++i) result.values[i] = sums[i] * scale;
    for (size_t pixel = 0; pixel < pixels_; ++pixel)
      for (size_t filter = 0; filter < shape_.outputs; ++filter)
        if (windows.undefined[pixel] | filters.undefined[filter])
          result.set_undefined(pixel * shape_.outputs + filter);
    join(result, extra_.factor, sums.size(), std::multiplies<>());
    join(result, extra_.addend, sums.size(), std::plus<>());
    join(result, extra_.bias, shape_.outputs, std::plus<>());
    store(result);
  }

 private:
  size_t groups() const { return ceil_div(shape_.outputs, kFiltersAtOnce); }

  // DG tables 3.16 and 3.17. chips.py has the filters' types, and the result's.
  bool takes_types() const {
    Type source = src_.type, filter = filters_.type;
    if (!sim::is_floating(filter))
      return (source == Type::I8 || source == Type::I16) &&
             (dst_.type != Type::I16 || sim::size_of(source) >= sim::size_of(filter));
    bool is_float = source == Type::F32 || source == Type::F16 || source == Type::BF16;
    return source == filter ||
           (machine().is_370 && is_float && (source == Type::F32 || filter == Type::F32));
  }

  template <class Sum>
  Rows<Sum> read_windows() const {
    Rows<Sum> windows(pixels_, taps_ * shape_.inputs);
    size_t pixel_bytes = shape_.inputs * sim::size_of(src_.type);
    for (size_t pixel = 0; pixel < pixels_; ++pixel)
      for (size_t tap = 0; tap < taps_; ++tap) {
        size_t y = pixel / across_ * shape_.stride_height + tap / shape_.columns * dilation_.height,
               x = pixel % across_ * shape_.stride_width + tap % shape_.columns * dilation_.width;
        windows.read(pixel, tap * shape_.inputs, src_.type,
                     static_cast<const char*>(src_.data) + (y * shape_.width + x) * pixel_bytes,
                     shape_.inputs);
      }
    return windows;
  }

  // Each 64 filters are dealt to the banks, and the next 64 lie behind them.
  template <class Sum>
  Rows<Sum> read_filters() const {
    Rows<Sum> filters(shape_.outputs, taps_ * shape_.inputs);
    size_t lanes = banks().lanes();
    for (size_t filter = 0; filter < shape_.outputs; ++filter) {
      size_t bank = filter % kFiltersAtOnce / lanes,
             place = filter / kFiltersAtOnce * lanes + filter % lanes;
      const char* start = static_cast<const char*>(filters_.data) + bank * banks().stride +
                          place * taps_ * tap_bytes_;
      for (size_t tap = 0; tap < taps_; ++tap)
        filters.read(filter, tap * shape_.inputs, filters_.type, start + tap * tap_bytes_,
                     shape_.inputs);
    }
    return filters;
  }

  template <class Operation>
  void join(Lanes<float>& result, const void* data, size_t count, Operation operation) const {
    if (!data) return;
    Lanes<float> operand(count);
    if (sim::is_floating(dst_.type)) {
      operand = Lanes<float>(dst_.type, data, count);
    } else {
      Lanes<int64_t> integers(dst_.type, data, count);
      std::copy(integers.values.begin(), integers.values.end(), operand.values.begin());
      operand.undefined = integers.undefined;
    }
    operand.repeat_to(result.values.size());
    std::transform(result.values.begin(), result.values.end(), operand.values.begin(),
                   result.values.begin(), operation);
    result.inherit_undefined(operand);
  }

  void store(const Lanes<float>& result) const {
    void* dst = const_cast<void*>(dst_.data);
    if (sim::is_floating(dst_.type)) return result.store(dst_.type, dst);
    Lanes<int64_t> integers(result.values.size());
    for (size_t i = 0; i < result.values.size(); ++i)
      integers.values[i] = std::clamp<float>(rintf(result.values[i]), INT16_MIN, INT16_MAX);
    integers.undefined = result.undefined;
    integers.store(dst_.type, dst);
  }

  Typed dst_, src_, filters_;
  Extra extra_;
  Convolution shape_;
  Dilation dilation_;
  size_t step_inputs_, tap_bytes_, taps_, across_ = 0, pixels_ = 0;
};

}  // namespace

void convolve(const char* name, Typed dst, Typed src, Typed filters, Extra extra, Convolution shape,
              int position, Dilation dilation, Site at) {
  sim::Cost cost = sim::cost_of(name, filters.type, dst.type, at);
  Call call(name, cost, at);
  Convolver convolver(dst, src, filters, extra, shape, dilation);
  convolver.check_arguments(call, strcmp(name, "__bang_matmul") == 0, position);
  convolver.check_memory(call);
  if (!call) return;
  call.spend_cycles(convolver.cycles(cost.step_cycles));
  static const double cores = sim::figure("cores");
  sim::count_matrix_work(convolver.peak_steps() * cost.step_cycles / cores);
  if (!sim::computes()) return;
  if (sim::is_floating(filters.type)) convolver.compute<float>(position);
  else convolver.compute<double>(position);
}

// Puts each bank's filters together, so that a 1-D copy to WRAM lands them where they belong.
void reshape_filters(Type type, void* dst, const void* src, unsigned filters, size_t elements,
                     Site at) {
  Call call("__bang_reshape_filter", type, at);
  size_t bytes = elements * sim::size_of(type), unit = banks().count == 16 ? 32 : 128;
  call.require(filters && filters % kFiltersAtOnce == 0,
               "has %u filters; it takes a multiple of %u", filters, kFiltersAtOnce);
  call.require(bytes && bytes % unit == 0,
               "has filters of %zu bytes; with %zu banks it takes a multiple of %zu", bytes,
               banks().count, unit);
  call.read(src, filters * bytes);
  call.write(dst, filters * bytes);
  call.require_apart({dst, filters, bytes}, {src, filters, bytes}, Overlap::Never, "the source");
  if (!call) return;
  size_t piece = banks().lanes() * bytes, groups = filters / kFiltersAtOnce;
  call.spend_steps(banks().count * groups * steps_for(piece));
  Mover mover(call, dst, src);
  for (size_t bank = 0; bank < banks().count; ++bank)
    for (size_t group = 0; group < groups; ++group)
      mover.move((bank * groups + group) * piece, (group * banks().count + bank) * piece, piece);
}

}  // namespace bang
