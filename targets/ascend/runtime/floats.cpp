// Runs of 16-bit floats, to and from the float32 in which the simulator computes.
#include "device.h"

namespace sim::ascend {
namespace {

// Each converts the leading elements that the host has an instruction for, and says how many.
#ifdef __x86_64__
typedef short Halves __attribute__((vector_size(16), aligned(2)));
typedef float Singles __attribute__((vector_size(32), aligned(4)));

bool host_converts() {
  static const bool has = __builtin_cpu_supports("f16c") && __builtin_cpu_supports("avx");
  return has;
}

__attribute__((target("f16c"))) int64_t widen_in_bulk(const void* from, float* to, int64_t count) {
  for (int64_t i = 0; i < count / 8; ++i)
    reinterpret_cast<Singles*>(to)[i] =
        __builtin_ia32_vcvtph2ps256(static_cast<const Halves*>(from)[i]);
  return count / 8 * 8;
}

__attribute__((target("f16c"))) int64_t narrow_in_bulk(const float* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count / 8; ++i)
    static_cast<Halves*>(to)[i] =
        __builtin_ia32_vcvtps2ph256(reinterpret_cast<const Singles*>(from)[i], 0);
  return count / 8 * 8;
}
#else
bool host_converts() { return false; }
int64_t widen_in_bulk(const void*, float*, int64_t) { return 0; }
int64_t narrow_in_bulk(const float*, void*, int64_t) { return 0; }
#endif

}  // namespace

const float* as_floats(Type type, const void* data, int64_t count, float* room) {
  if (type == Type::F32) return static_cast<const float*>(data);
  auto* bits = static_cast<const uint16_t*>(data);
  int64_t i = type == Type::F16 && host_converts() ? widen_in_bulk(data, room, count) : 0;
  for (; i < count; ++i)
    room[i] = type == Type::F16 ? from_half_bits(bits[i])
                                : __builtin_bit_cast(float, uint32_t(bits[i]) << 16);
  return room;
}

void store_floats(Type type, void* data, const float* values, int64_t count) {
  if (type == Type::F32) return void(memmove(data, values, count * sizeof(float)));
  auto* bits = static_cast<uint16_t*>(data);
  int64_t i = type == Type::F16 && host_converts() ? narrow_in_bulk(values, data, count) : 0;
  for (; i < count; ++i)
    bits[i] = type == Type::F16 ? to_half_bits(values[i]) : to_bfloat16_bits(values[i]);
  saturate_floats(type, data, count);
}

void saturate_floats(Type type, void* data, int64_t count) {
  if (!device->vector.saturates_floats || (type != Type::F16 && type != Type::BF16)) return;
  int infinity = type == Type::F16 ? 0x7C00 : 0x7F80;
  for (auto* bits = static_cast<uint16_t*>(data); count--; ++bits)
    if ((*bits & 0x7FFF) >= infinity) *bits = (*bits & 0x7FFF) == infinity ? *bits - 1 : 0;
}

double number_at(Type type, const void* data) {
  double value = 0;
  with_type<float, Half, int32_t, BFloat16, int8_t, uint8_t, int16_t, uint16_t, uint32_t, int64_t,
            uint64_t, bool>(type,
                            [&](auto zero) { value = *static_cast<const decltype(zero)*>(data); });
  return value;
}

void put_number(Type type, void* data, double value) {
  with_type<float, Half, int32_t, BFloat16, int8_t, uint8_t, int16_t, uint16_t, uint32_t>(
      type, [&](auto zero) { *static_cast<decltype(zero)*>(data) = value; });
  saturate_floats(type, data, 1);
}

}  // namespace sim::ascend
