// Element types and source positions. Kernels include this, so it stays light.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <limits>
#include <type_traits>

// For every function in a simulator's headers: its own loads and comparisons are not the kernel's.
#define SIM_API __attribute__((no_sanitize("thread"), no_sanitize_coverage)) inline
// The last parameter of a vendor call, which records the kernel's line as `at`.
#define SIM_AT ::sim::Site at = ::sim::Site::here()

namespace sim {

// A line of the kernel. With line 0, `file` is a code address, looked up only for a report.
struct Site {
  const char* file;
  unsigned line;
  SIM_API constexpr explicit Site(const char* file, unsigned line) : file(file), line(line) {}
  SIM_API static constexpr Site here(const char* file = __builtin_FILE(),
                                     unsigned line = __builtin_LINE()) {
    return Site(file, line);
  }
};

enum class Rounding { NearestEven, NearestAway, Floor, Ceiling, TowardZero, AwayFromZero, Odd };

[[gnu::const]] uint16_t to_half_bits(double value, Rounding rounding = Rounding::NearestEven);
[[gnu::const]] uint16_t to_bfloat16_bits(double value, Rounding rounding = Rounding::NearestEven);
[[gnu::const]] float from_half_bits(uint16_t bits);
[[gnu::const]] float from_bfloat16_bits(uint16_t bits);
[[gnu::const]] float round_to_float(long double value, Rounding rounding);
[[gnu::const]] double round_to_integer(double value, Rounding rounding);

// The same to nearest even, for the compiler to work out: a constant costs a kernel nothing.
template <int Fraction>
constexpr uint16_t constant_bits(double value) {
  constexpr int bias = (1 << (14 - Fraction)) - 1, infinity = (2 * bias + 1) << Fraction;
  int sign = __builtin_signbit(value) ? 0x8000 : 0, exponent = 1 - bias;
  double size = sign ? -value : value;
  if (value != value) return sign | infinity | 1 << (Fraction - 1);
  if (size >= __builtin_ldexp(2, bias)) return sign | infinity;
  while (size >= __builtin_ldexp(2, exponent)) ++exponent;
  int significand = __builtin_roundeven(__builtin_ldexp(size, Fraction - exponent));
  return sign | (((exponent + bias - 1) << Fraction) + significand);
}

// Arithmetic on these goes through float, and is rounded when it is stored.
template <bool IsHalf>
struct Float16 {
  uint16_t bits;
  Float16() = default;
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  constexpr Float16(T value)
      : bits(__builtin_is_constant_evaluated() ? constant_bits<IsHalf ? 10 : 7>(value)
             : IsHalf                          ? to_half_bits(value)
                                               : to_bfloat16_bits(value)) {}
  // Inlined, so that a load through a raw pointer is reported at the kernel's line.
  __attribute__((always_inline)) operator float() const {
    return IsHalf ? from_half_bits(bits) : from_bfloat16_bits(bits);
  }
  __attribute__((always_inline)) Float16& operator+=(float x) { return *this = float(*this) + x; }
  __attribute__((always_inline)) Float16& operator-=(float x) { return *this = float(*this) - x; }
  __attribute__((always_inline)) Float16& operator*=(float x) { return *this = float(*this) * x; }
  __attribute__((always_inline)) Float16& operator/=(float x) { return *this = float(*this) / x; }
};
using Half = Float16<true>;
using BFloat16 = Float16<false>;

// Two lie in a byte, the first in its low half.
struct Int4 {
  int8_t value;
  Int4() = default;
  constexpr Int4(int value) : value(int8_t(value << 4) >> 4) {}
  constexpr operator int() const { return value; }
};

enum class Type : uint8_t {
  Bool,
  I8,
  U8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F16,
  BF16,
  F32,
  F64,
  I4,
  Other
};

const char* name_of(Type type);  // As NumPy spells it.
size_t size_of(Type type);       // 1 for int4.
bool is_floating(Type type);

template <class Qualified>
constexpr Type classify() {
  using T = std::remove_cv_t<Qualified>;
  if constexpr (std::is_same_v<T, bool>) return Type::Bool;
  else if constexpr (std::is_same_v<T, Half>) return Type::F16;
  else if constexpr (std::is_same_v<T, BFloat16>) return Type::BF16;
  else if constexpr (std::is_same_v<T, Int4>) return Type::I4;
  else if constexpr (std::is_same_v<T, float>) return Type::F32;
  else if constexpr (std::is_same_v<T, double>) return Type::F64;
  else if constexpr (std::is_enum_v<T>) return classify<std::underlying_type_t<T>>();
  else if constexpr (std::is_integral_v<T>)
    return Type(int(Type::I8) + 2 * __builtin_ctz(sizeof(T)) + std::is_unsigned_v<T>);
  else return Type::Other;
}
template <class T>
inline constexpr Type type_of = classify<T>();

}  // namespace sim
