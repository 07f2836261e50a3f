// IEEE 754's float64 in integer arithmetic, rounded to nearest even. A number is its 64 bits.
// float64.py copies the functions that a kernel calls into its source. A blank line parts them.

inline bool f64_is_nan(uint64_t a) { return a << 1 > 0xFFE0000000000000u; }

inline bool f64_is_finite(uint64_t a) { return a << 1 < 0xFFE0000000000000u; }

inline uint64_t f64_sign(uint64_t a) { return a >> 63 << 63; }

// The size of a finite number is its significand times 2 to its exponent.
inline int64_t f64_exponent(uint64_t a) {
    const int64_t biased = a << 1 >> 53;
    return (biased == 0 ? 1 : biased) - 1075;
}

inline uint64_t f64_significand(uint64_t a) {
    return (a << 1 >> 1) - (static_cast<uint64_t>(f64_exponent(a) + 1074) << 52);
}

inline int64_t f64_leading_zeros(uint64_t size) {
    int64_t count = 0;
    for (int64_t step = 32; step != 0; step /= 2) {
        if (size << count >> (64 - step) == 0) count += step;
    }
    return count;
}

// size * 2 ** exponent in a format. An inexact size has 55 bits or more, and its last bit set.
inline uint64_t f64_pack(uint64_t size, int64_t exponent, int64_t fraction_bits, int64_t bias) {
    const int64_t zeros = f64_leading_zeros(size), biased = exponent + 63 - zeros + bias;
    const int64_t dropped = 63 - fraction_bits + (biased < 1 ? 1 - biased : 0);
    if (size == 0 || dropped > 64) return 0;
    if (biased > 2 * bias) return static_cast<uint64_t>(2 * bias + 1) << fraction_bits;
    const uint64_t kept = size << zeros >> 1 >> (dropped - 1);
    const uint64_t rest = size << zeros << (64 - dropped);
    const uint64_t base = static_cast<uint64_t>(biased < 1 ? 0 : biased - 1) << fraction_bits;
    return base + kept + ((rest | (kept & 1)) > 0x8000000000000000u ? 1 : 0);
}

inline bool f64_eq(uint64_t a, uint64_t b) {
    return (a == b && !f64_is_nan(a)) || (a | b) << 1 == 0;
}

inline bool f64_lt(uint64_t a, uint64_t b) {
    if (f64_is_nan(a) || f64_is_nan(b) || f64_eq(a, b)) return false;
    return f64_sign(a | b) != 0 ? a > b : a < b;
}

inline bool f64_le(uint64_t a, uint64_t b) { return f64_lt(a, b) || f64_eq(a, b); }

inline bool f64_gt(uint64_t a, uint64_t b) { return f64_lt(b, a); }

inline bool f64_ge(uint64_t a, uint64_t b) { return f64_le(b, a); }

inline uint64_t f64_add(uint64_t x, uint64_t y) {
    const uint64_t a = x << 1 < y << 1 ? y : x, b = a ^ x ^ y;
    if (!f64_is_finite(a)) return (a ^ b) == 0x8000000000000000u ? 0x7FF8000000000000u : a;
    const int64_t apart = f64_exponent(a) - f64_exponent(b), gap = apart < 63 ? apart : 63;
    const uint64_t large = f64_significand(a) << 10, whole = f64_significand(b) << 10;
    const uint64_t small = whole >> gap | (whole >> gap << gap != whole ? 1 : 0);
    const uint64_t size = f64_sign(a ^ b) != 0 ? large - small : large + small;
    return f64_sign(size != 0 ? a : a & b) | f64_pack(size, f64_exponent(a) - 10, 52, 1023);
}

inline uint64_t f64_sub(uint64_t a, uint64_t b) { return f64_add(a, b ^ 0x8000000000000000u); }

inline uint64_t f64_mul(uint64_t a, uint64_t b) {
    if (!f64_is_finite(a) || !f64_is_finite(b)) {
        const bool is_nan = f64_is_nan(a) || f64_is_nan(b) || a << 1 == 0 || b << 1 == 0;
        return is_nan ? 0x7FF8000000000000u : f64_sign(a ^ b) | 0x7FF0000000000000u;
    }
    const int64_t x_zeros = f64_leading_zeros(f64_significand(a));
    const int64_t y_zeros = f64_leading_zeros(f64_significand(b));
    const uint64_t x = f64_significand(a) << x_zeros, y = f64_significand(b) << y_zeros;
    const uint64_t low = 0xFFFFFFFFu, first = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32);
    const uint64_t second = (x & low) * (y >> 32) + (first & low);
    const uint64_t high = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32);
    const int64_t exponent = f64_exponent(a) - x_zeros + f64_exponent(b) - y_zeros + 64;
    return f64_sign(a ^ b) | f64_pack(high | (x * y != 0 ? 1 : 0), exponent, 52, 1023);
}

inline uint64_t f64_div(uint64_t a, uint64_t b) {
    if (f64_is_nan(b)) return b;
    if (b << 1 == 0 || !f64_is_finite(b)) return f64_mul(a, b ^ 0x7FF0000000000000u);
    if (!f64_is_finite(a)) return a ^ f64_sign(b);
    const int64_t x_shift = f64_leading_zeros(f64_significand(a)) - 11;
    const int64_t y_shift = f64_leading_zeros(f64_significand(b)) - 11;
    const uint64_t y = f64_significand(b) << y_shift;
    uint64_t rest = f64_significand(a) << x_shift, quotient = 0;
    for (int64_t step = 0; step < 6; ++step) {
        quotient = (quotient << 10) + (rest << 10) / y;
        rest = (rest << 10) % y;
    }
    const int64_t exponent = f64_exponent(a) - x_shift - f64_exponent(b) + y_shift - 60;
    return f64_sign(a ^ b) | f64_pack(quotient | (rest != 0 ? 1 : 0), exponent, 52, 1023);
}

inline uint64_t f64_sqrt(uint64_t a) {
    if (f64_lt(a, 0)) return 0x7FF8000000000000u;
    if (a << 1 == 0 || !f64_is_finite(a)) return a;
    const int64_t zeros = f64_leading_zeros(f64_significand(a));
    const int64_t shift = zeros - ((f64_exponent(a) - zeros) & 1);
    uint64_t digits = f64_significand(a) << shift, root = 0, rest = 0;
    for (int64_t step = 0; step < 56; ++step, digits <<= 2) {
        rest = rest << 2 | digits >> 62;
        root <<= 1;
        if (rest > 2 * root) rest -= 2 * root++ + 1;
    }
    return f64_pack(root | (rest != 0 ? 1 : 0), (f64_exponent(a) - shift) / 2 - 24, 52, 1023);
}

inline uint64_t f64_trunc(uint64_t a) {
    const int64_t places = -f64_exponent(a);
    return places <= 0 ? a : places > 52 ? f64_sign(a) : a >> places << places;
}

inline uint64_t f64_floor(uint64_t a) {
    return f64_lt(a, f64_trunc(a)) ? f64_sub(f64_trunc(a), 0x3FF0000000000000u) : f64_trunc(a);
}

inline uint64_t f64_ceil(uint64_t a) {
    return f64_gt(a, f64_trunc(a)) ? f64_add(f64_trunc(a), 0x3FF0000000000000u) : f64_trunc(a);
}

// A sum with 2 ** 52 has no bits for a fraction.
inline uint64_t f64_round(uint64_t a) {
    const uint64_t shifter = f64_sign(a) | 0x4330000000000000u;
    return f64_exponent(a) >= 0 ? a : f64_sub(f64_add(a, shifter), shifter) | f64_sign(a);
}

inline uint64_t f64_from_int64(int64_t number) {
    const uint64_t bits = number;
    return f64_sign(bits) | f64_pack(number < 0 ? 0 - bits : bits, 0, 52, 1023);
}

// Toward zero. The number is in range.
inline int64_t f64_to_int64(uint64_t a) {
    const int64_t shift = f64_exponent(a);
    if (shift < -52) return 0;
    const uint64_t size = shift < 0 ? f64_significand(a) >> -shift : f64_significand(a) << shift;
    return f64_sign(a) != 0 ? 0 - size : size;
}

inline uint64_t f64_from_float32(float number) {
    const uint64_t bits = bits_as<uint32_t>(number), sign = bits >> 31 << 63;
    const uint64_t fraction = bits & 0x7FFFFF, biased = bits >> 23 & 0xFF;
    if (biased == 0) return sign | f64_pack(fraction, -149, 52, 1023);
    return sign | (biased == 0xFF ? 0x7FF : biased + 896) << 52 | fraction << 29;
}

inline float f64_to_float32(uint64_t a) {
    const uint64_t size = f64_pack(f64_significand(a), f64_exponent(a), 23, 127);
    const uint64_t bits = a >> 63 << 31 | (f64_is_nan(a) ? 0x7FC00000 : size);
    return bits_as<float>(static_cast<uint32_t>(bits));
}
