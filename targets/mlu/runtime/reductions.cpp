// Sums, extremes, counts and pooling. The guide gives no order or width for a sum, so each
// addition is rounded to the element type.
#include "machine.h"

namespace bang {
namespace {

constexpr size_t kMaxWindow = 65536;
constexpr size_t kIndexBytes = 8;

// Each lane adds up its own elements, and then the lanes are added pairwise.
float total(Type type, const float* values, size_t count) {
  size_t lanes = machine().vector_bytes / sim::size_of(type);
  std::vector<float> sums(lanes, -0.0f);
  for (size_t i = 0; i < count; ++i)
    sums[i % lanes] = rounded_to(type, sums[i % lanes] + values[i]);
  for (; lanes > 1; lanes = ceil_div(lanes, 2))
    for (size_t i = 0; i < lanes / 2; ++i)
      sums[i] = rounded_to(type, sums[i] + sums[i + ceil_div(lanes, 2)]);
  return sums[0];
}

// A NaN never wins, but on the MLU370 nothing beats one that comes first (DG table 5.6).
bool beats(Reduce reduce, float candidate, float best) {
  if (isnan(best)) return !machine().is_370 && !isnan(candidate);
  return reduce == Reduce::Max ? candidate > best : candidate < best;
}

void store_one(Type type, void* dst, float value, bool undefined) {
  Lanes<float> result(1);
  result.values[0] = value;
  if (undefined) result.set_undefined(0);
  result.store(type, dst);
}

void read_whole(Call& call, Type type, const void* src, unsigned count) {
  call.require_positive(count, "a count");
  call.read(src, count * sim::size_of(type));
  if (call) call.spend_steps(steps_for(count * sim::size_of(type)));
}

}  // namespace

void sum(Type type, void* result, const void* src, unsigned count, Site at) {
  Lanes<float> lanes;
  {
    Call call("__bang_sum", type, at);
    read_whole(call, type, src, count);
    if (!call) return;
    call.blocks_until_done();
    lanes = Lanes<float>(type, src, count);
  }
  store_one(type, result, total(type, lanes.values.data(), count), false);
  for (size_t i = 0; i < lanes.undefined.size(); ++i) {
    if (!lanes.undefined[i]) continue;
    // The sum is then as uninitialised as that element, which the scalar unit can keep track of.
    sim::AutoSync after_anything{ordering(false).kind, 0xFF};
    return sim::scalar_load("__bang_sum", result,
                            static_cast<const char*>(src) + i * sim::size_of(type), type, at,
                            after_anything);
  }
}

void sum_blocks(Type type, void* dst, const void* src, unsigned count, Site at) {
  constexpr size_t kBlockBytes = 128;
  Call call("__bang_reduce_sum", type, at);
  size_t width = sim::size_of(type), block = kBlockBytes / width;
  call.require(count % block == 0, "has a count of %u; it takes whole blocks of %zu elements",
               count, block);
  read_whole(call, type, src, count);
  call.write(dst, count * width);
  call.require_apart({dst, count, width}, {src, count, width}, Overlap::Allowed, "the source");
  if (!call) return;
  for (size_t offset = 0; offset < count * width; offset += kBlockBytes) {
    Lanes<float> lanes(type, static_cast<const char*>(src) + offset, block);
    store_one(type, static_cast<char*>(dst) + offset, total(type, lanes.values.data(), block),
              !lanes.undefined.empty());
  }
}

void find_extreme(const char* name, Reduce reduce, bool nan_wins, Type type, void* dst,
                  const void* src, unsigned count, Site at) {
  Call call(name, type, at);
  read_whole(call, type, src, count);
  call.write(dst, sim::size_of(type) + kIndexBytes);
  if (!call) return;
  Lanes<float> lanes(type, src, count);
  const std::vector<float>& values = lanes.values;
  uint64_t best = 0;
  for (size_t i = 1; i < count && !(nan_wins && isnan(values[best])); ++i)
    if ((nan_wins && isnan(values[i])) || beats(reduce, values[i], values[best])) best = i;
  bool undefined = !lanes.undefined.empty();
  store_one(type, dst, values[best], undefined);
  char* index = static_cast<char*>(dst) + sim::size_of(type);
  memcpy(index, &best, kIndexBytes);
  memset(sim::undefined_bits(index), undefined ? 0xFF : 0, kIndexBytes);
}

unsigned find_non_zero(const char* name, Find what, Type type, const void* src, unsigned count,
                       Site at) {
  Call call(name, type, at);
  read_whole(call, type, src, count);
  call.require_initialised(src, count * sim::size_of(type), "its result");
  if (!call) return 0;
  call.blocks_until_done();
  unsigned found = 0, first = UINT32_MAX, last = UINT32_MAX;
  auto scan = [&](const auto& lanes) {
    for (unsigned i = 0; i < count; ++i) {
      if (lanes.values[i] == 0) continue;
      if (found++ == 0) first = i;
      last = i;
    }
  };
  if (sim::is_floating(type)) scan(Lanes<float>(type, src, count));
  else scan(Lanes<int64_t>(type, src, count));
  return what == Find::Count ? found : what == Find::First ? first : last;
}

void pool(const char* name, Reduce reduce, Type type, void* values, void* indices, const void* src,
          Pooling shape, Site at) {
  auto [channels, height, width, window_height, window_width, stride_width, stride_height] = shape;
  Call call(name, type, at);
  for (unsigned size : {channels, height, width, window_height, window_width})
    call.require_positive(size, "a size");
  for (unsigned stride : {stride_width, stride_height}) call.require_positive(stride, "a stride");
  size_t taps = size_t(window_height) * window_width, element = sim::size_of(type);
  call.require(std::max(window_height, window_width) < kMaxWindow && taps <= kMaxWindow,
               "has a window of %u by %u; the limits are %zu a side and %zu in all", window_height,
               window_width, kMaxWindow - 1, kMaxWindow);
  call.require(window_height <= height && window_width <= width,
               "has a window of %u by %u over an input of %u by %u", window_height, window_width,
               height, width);
  call.require(double(channels) * height * width <= INT32_MAX,
               "has an input that is larger than any memory");
  if (!call) return;
  size_t rows = (height - window_height) / stride_height + 1,
         columns = (width - window_width) / stride_width + 1;
  size_t inputs = size_t(channels) * height * width, outputs = rows * columns * channels;
  call.read(src, inputs * element);
  for (void* dst : {values, indices}) {
    if (!dst) continue;
    call.write(dst, outputs * element);
    call.require_apart({dst, outputs, element}, {src, inputs, element},
                       dst == values && indices ? Overlap::Allowed : Overlap::IfLenient,
                       "the source");
  }
  if (!call) return;
  call.spend_steps(rows * columns * taps * steps_for(channels * element));
  if (skips(type)) return;
  Lanes<float> source(type, src, inputs), result(outputs);
  Lanes<int64_t> winners(outputs);
  for (size_t pixel = 0; pixel < rows * columns; ++pixel) {
    size_t corner = pixel / columns * stride_height * width + pixel % columns * stride_width;
    for (size_t tap = 0; tap < taps; ++tap) {
      size_t from = (corner + tap / window_width * width + tap % window_width) * channels;
      for (size_t to = pixel * channels; to < (pixel + 1) * channels; ++to, ++from) {
        float &best = result.values[to], value = source.values[from];
        if (tap == 0 || (reduce != Reduce::Sum && beats(reduce, value, best))) {
          best = value;
          winners.values[to] = tap;
        } else if (reduce == Reduce::Sum) {
          best = rounded_to(type, best + value);
        }
        if (source.is_undefined(from)) result.set_undefined(to);
      }
    }
  }
  if (values) result.store(type, values);
  winners.undefined = result.undefined;
  if (indices) winners.store(element == 2 ? Type::U16 : Type::U32, indices);
}

}  // namespace bang
