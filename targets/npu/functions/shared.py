"""What the formulas have in common."""

from collections.abc import Sequence

from compiler_ops.targets.npu.values import Value

FRACTION_BITS, BIAS = 23, 127


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def signed_like(x: Value, size: Value) -> Value:
    return has_sign_bit(x).where(size * -1, size)


def has_sign_bit(x: Value) -> Value:
    """Unlike `x < 0`, this holds for -0."""
    return x.graph.reinterpret(x, "int32").apply("lt", 0)


def parts(size: Value) -> tuple[Value, Value]:
    """The significand as a whole number, and the biased exponent that goes with it."""
    bits = size.graph.reinterpret(size, "int32")
    exponent = bits.apply("shr", FRACTION_BITS).apply("max", 1)
    return bits - (exponent - 1).apply("shl", FRACTION_BITS), exponent


def power_of_two(exponent: Value) -> Value:
    """For an int32 from -126 to 127."""
    return exponent.graph.reinterpret((exponent + BIAS).apply("shl", FRACTION_BITS), "float32")
