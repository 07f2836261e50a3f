// Transposes, reversals, table look-ups, filters and padding.
#include "segments.h"

namespace bang {
namespace {

constexpr unsigned kTableUnit = 64;

Type bits_of(Type type) {
  size_t width = sim::size_of(type);
  return width == 1 ? Type::U8 : width == 2 ? Type::U16 : Type::U32;
}

void take(Lanes<int64_t>& to, size_t place, const Lanes<int64_t>& from, size_t index) {
  to.values[place] = from.values[index];
  if (from.is_undefined(index)) to.set_undefined(place);
  else if (to.is_undefined(place)) to.undefined[place] = 0;
}

size_t place_after(Turn how, size_t row, size_t column, size_t height, size_t width) {
  switch (how) {
    case Turn::Transpose: return column * height + row;
    case Turn::Mirror: return row * width + (width - 1 - column);
    case Turn::Rotate90: return column * height + (height - 1 - row);
    case Turn::Rotate180: return (height - 1 - row) * width + (width - 1 - column);
    case Turn::Rotate270: break;
  }
  return (width - 1 - column) * height + row;
}

}  // namespace

void turn(const char* name, Turn how, Type type, void* dst, const void* src, unsigned height,
          unsigned width, Site at) {
  Call call(name, type, at);
  size_t count = size_t(height) * width, element = sim::size_of(type);
  call.require_positive(height, "a height");
  call.require_positive(width, "a width");
  call.read(src, count * element);
  call.write(dst, count * element);
  call.require_apart({dst, count, element}, {src, count, element}, Overlap::Never, "the source");
  if (!call) return;
  // Every row that is read, and every row that is written, takes whole steps.
  size_t steps = height * steps_for(width * element);
  if (how != Turn::Mirror && how != Turn::Rotate180)
    steps = std::max(steps, width * steps_for(height * element));
  call.spend_steps(steps);
  if (skips(type)) return;
  Lanes<int64_t> source(bits_of(type), src, count), result(count);
  for (size_t row = 0; row < height; ++row)
    for (size_t column = 0; column < width; ++column)
      take(result, place_after(how, row, column, height, width), source, row * width + column);
  result.store(bits_of(type), dst);
}

void look_up(const char* name, Type type, void* dst, const void* indices, const void* table,
             unsigned count, unsigned table_length, Site at) {
  Call call(name, type, at);
  size_t width = sim::size_of(type);
  call.require_positive(count, "a count");
  call.require(table_length && table_length % kTableUnit == 0,
               "has a table of %u; its length must be a multiple of %u", table_length, kTableUnit);
  call.read(indices, count * width, "the indices");
  call.read(table, table_length * width, "the table");
  call.write(dst, count * width);
  call.require_apart({dst, count, width}, {indices, count, width}, Overlap::IfLenient,
                     "the indices");
  call.require_apart({dst, count, width}, {table, table_length, width}, Overlap::Never,
                     "the table");
  if (!call) return;
  call.spend_steps(steps_for(count * width) * (table_length / kTableUnit));
  Type bits = bits_of(type);
  Lanes<int64_t> result(bits, dst, count), places(bits, indices, count),
      entries(bits, table, table_length);
  for (size_t i = 0; i < count; ++i)
    if (places.values[i] < table_length) take(result, i, entries, places.values[i]);
  result.inherit_undefined(places);
  result.store(bits, dst);
}

unsigned pack(Call& call, Type type, void* dst, const void* src, const std::vector<bool>& chosen) {
  size_t width = sim::size_of(type), count = chosen.size(), kept = 0;
  call.spend_steps(steps_for(count * width));
  call.blocks_until_done();
  Lanes<int64_t> source(bits_of(type), src, count);
  Lanes<int64_t> result(std::count(chosen.begin(), chosen.end(), true));
  for (size_t i = 0; i < count; ++i)
    if (chosen[i]) take(result, kept++, source, i);
  if (kept == 0) return 0;
  call.write(dst, kept * width);
  call.require_apart({dst, kept, width}, {src, count, width}, Overlap::Allowed, "the source");
  if (call) result.store(bits_of(type), dst);
  return kept;
}

unsigned filter(Type type, void* dst, const void* src, const void* mask, unsigned count, Site at) {
  Call call("__bang_filter", type, at);
  size_t width = sim::size_of(type);
  call.require_positive(count, "a count");
  call.read(src, count * width);
  call.read(mask, count * width, "the mask");
  call.require_initialised(mask, count * width, "its count");
  if (!call) return 0;
  Lanes<float> flags(type, mask, count);
  std::vector<bool> chosen(flags.values.begin(), flags.values.end());
  if (size_t kept = std::count(chosen.begin(), chosen.end(), true))
    call.require_apart({dst, kept, width}, {mask, count, width}, Overlap::IfLenient, "the mask");
  return pack(call, type, dst, src, chosen);
}

void pad(Type type, void* dst, const void* src, Padding shape, const void* value, Site at) {
  auto [channels, height, width, top, bottom, left, right] = shape;
  Call call("__bang_pad", type, at);
  for (unsigned size : {channels, height, width}) call.require_positive(size, "a size");
  call.require(!value || !machine().is_370, Fault::Unsupported, nullptr,
               "takes a value to pad with only on the MLU590");
  call.require(height > 1 || !(left | right), "cannot pad the sides of an input of one row");
  size_t element = sim::size_of(type), pixel = channels * element;
  size_t rows = size_t(top) + height + bottom, columns = size_t(left) + width + right;
  call.require(double(pixel) * rows * columns <= INT32_MAX,
               "has a result that is larger than any memory");
  size_t row = width * pixel, padded = columns * pixel;
  call.read(src, height * row);
  call.write(dst, rows * padded);
  call.require_apart({dst, rows, padded}, {src, height, row}, Overlap::Never, "the source");
  if (!call) return;
  call.spend_steps(rows * steps_for(padded));
  uint32_t zero = 0;
  Lanes<uint8_t> filler(Type::U8, value ? value : &zero, element);
  filler.repeat_to(rows * padded);
  filler.store(Type::U8, dst);
  Mover mover(call, dst, src);
  for (size_t y = 0; y < height; ++y) mover.move((top + y) * padded + left * pixel, y * row, row);
}

}  // namespace bang
