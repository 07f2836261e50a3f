// Calls that make or follow a mask of bits.
#include "segments.h"

namespace bang {

void compare_to_bits(const char* name, Op op, Type type, void* dst, const void* a, const void* b,
                     unsigned count, Site at) {
  Call call(name, type, at);
  size_t bytes = count * sim::size_of(type);
  call.require_positive(count, "a count");
  call.require(count % 8 == 0, "has a count of %u; it must be a multiple of 8", count);
  call.read(a, bytes, "the first source");
  call.read(b, bytes, "the second source");
  call.write(dst, count / 8);
  if (!call) return;
  call.spend_steps(steps_for(bytes));
  Lanes<float> answers(type, a, count);
  combine_floats(op, answers, Lanes<float>(type, b, count));
  uint8_t *bits = static_cast<uint8_t*>(dst), *undefined = sim::undefined_bits(dst);
  memset(bits, 0, count / 8);
  memset(undefined, 0, count / 8);
  for (size_t i = 0; i < count; ++i) {
    bits[i / 8] |= (answers.values[i] != 0) << i % 8;
    undefined[i / 8] |= answers.is_undefined(i) << i % 8;
  }
}

unsigned filter_by_bits(Type type, void* dst, const void* src, const void* bits, unsigned count,
                        Site at) {
  Call call("__bang_filter_bitindex", type, at);
  call.require_positive(count, "a count");
  call.read(src, count * sim::size_of(type));
  call.read(bits, ceil_div(count, 8), "the mask");
  call.require_bits_initialised(bits, count, "its count");
  if (!call) return 0;
  std::vector<bool> chosen(count);
  for (size_t i = 0; i < count; ++i) chosen[i] = bit_at(bits, i);
  return pack(call, type, dst, src, chosen);
}

unsigned count_bits(Type type, const void* src, unsigned count, Site at) {
  Call call("__bang_count_bitindex", type, at);
  size_t bytes = count * sim::size_of(type);
  call.require_positive(count, "a count");
  call.read(src, bytes);
  call.require_initialised(src, bytes, "its result");
  if (!call) return 0;
  call.spend_steps(steps_for(bytes));
  call.blocks_until_done();
  unsigned found = 0;
  for (size_t i = 0; i < 8 * bytes; ++i) found += bit_at(src, i);
  return found;
}

}  // namespace bang

void __bang_maskmove(void* dst, const void* src, const void* bits, unsigned size, sim::Site at) {
  using namespace bang;
  Call call("__bang_maskmove", Type::U8, at);
  call.require_positive(size, "a size");
  call.require(!machine().is_370 || size % 8 == 0, "has a size of %u; it must be a multiple of 8",
               size);
  call.read(src, size);
  call.read(bits, ceil_div(size, 8), "the mask");
  call.require_bits_initialised(bits, size, "its mask");
  call.write(dst, size);
  call.require_apart({dst, size, 1}, {src, size, 1}, Overlap::Allowed, "the source");
  if (!call) return;
  call.spend_steps(steps_for(size));
  Mover mover(call, dst, src);
  for (size_t i = 0; i < size; ++i)
    if (bit_at(bits, i)) mover.move(i, i, 1);
}
