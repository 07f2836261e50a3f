// Element types, and rounding between them.
#include "process.h"

namespace sim {
namespace {

template <class Real>
Real rounded(Real value, Rounding rounding) {
  switch (rounding) {
    case Rounding::NearestEven: return std::rint(value);
    case Rounding::NearestAway: return std::round(value);
    case Rounding::Floor: return std::floor(value);
    case Rounding::Ceiling: return std::ceil(value);
    case Rounding::TowardZero: return std::trunc(value);
    case Rounding::AwayFromZero: return value < 0 ? std::floor(value) : std::ceil(value);
    case Rounding::Odd: break;
  }
  Real whole = std::trunc(value);
  return whole == value || std::fmod(whole, 2) != 0 ? whole : whole + (value < 0 ? -1 : 1);
}

bool overflows_to_infinity(bool negative, Rounding rounding) {
  if (rounding == Rounding::Floor) return negative;
  if (rounding == Rounding::Ceiling) return !negative;
  return rounding != Rounding::TowardZero && rounding != Rounding::Odd;
}

// The bits of a 16-bit format with this many bits of fraction.
template <int Fraction>
uint16_t narrow(double value, Rounding rounding) {
  constexpr int bias = (1 << (14 - Fraction)) - 1, infinity = (2 * bias + 1) << Fraction;
  auto bits = __builtin_bit_cast(uint64_t, value);
  int sign = bits >> 63 << 15, exponent = int(bits >> 52 & 0x7FF) - 1023;
  if (std::isnan(value))  // The payload is kept, since it may mark an uninitialised value.
    return sign | infinity | 1 << (Fraction - 1) |
           (bits >> (52 - Fraction) & ((1 << Fraction) - 1));
  if (std::isinf(value)) return sign | infinity;
  exponent = std::max(exponent, 1 - bias);
  auto scale = __builtin_bit_cast(double, uint64_t(1023 + Fraction - exponent) << 52);
  // A carry out of the fraction raises the exponent, as it should.
  int magnitude =
      ((exponent + bias - 1) << Fraction) + int(std::fabs(rounded(value * scale, rounding)));
  if (magnitude >= infinity) magnitude = infinity - !overflows_to_infinity(sign, rounding);
  return sign | magnitude;
}

}  // namespace

uint16_t to_half_bits(double value, Rounding rounding) { return narrow<10>(value, rounding); }
uint16_t to_bfloat16_bits(double value, Rounding rounding) { return narrow<7>(value, rounding); }
float from_bfloat16_bits(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
double round_to_integer(double value, Rounding rounding) { return rounded(value, rounding); }

float from_half_bits(uint16_t bits) {
  uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = bits & 0x7FFF;
  if (rest < 0x400) return (sign ? -0x1p-24f : 0x1p-24f) * rest;
  return __builtin_bit_cast(float,
                            sign | ((rest << 13) + (rest >= 0x7C00 ? 0x70000000 : 0x38000000)));
}

float round_to_float(long double value, Rounding rounding) {
  if (rounding == Rounding::NearestEven || value == float(value) || std::isnan(value)) return value;
  int last_place = std::max(std::ilogb(value), -126) - 23;
  float result = std::ldexp(rounded(std::ldexp(value, -last_place), rounding), last_place);
  if (std::isinf(result) && !overflows_to_infinity(value < 0, rounding))
    return std::copysign(std::numeric_limits<float>::max(), result);
  return result;
}

const char* name_of(Type type) {
  static const char* const names[] = {"bool",     "int8",    "uint8",   "int16",  "uint16",
                                      "int32",    "uint32",  "int64",   "uint64", "float16",
                                      "bfloat16", "float32", "float64", "int4",   "struct"};
  return names[int(type)];
}

size_t size_of(Type type) {
  static const uint8_t sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};
  return sizes[int(type)];
}

bool is_floating(Type type) { return type >= Type::F16 && type <= Type::F64; }

}  // namespace sim
