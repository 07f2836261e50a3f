"""Divides vectors of integers as floats, since no vector unit divides integers."""

from compiler_ops import dtypes
from compiler_ops.targets.cpu.registers import Register
from compiler_ops.targets.middle.arithmetic import operate

_QUOTIENTS, _REMAINDERS = ("div", "floordiv"), ("mod", "floormod")
# Adding one of these rounds to a whole number, and leaves that in the low bits.
_ROUNDERS = {"float32": 1.5 * 2**23, "float64": 1.5 * 2**52}
_ROUNDER_BITS = 0x4338 << 48  # Of the float64.
_EXACT_BITS = 48
"""Up to this many, three roundings of a float64 move no quotient by half of 1 / divisor."""


def suits(op: str, a: Register, b: Register) -> bool:
    """LLVM itself makes a product of a division by a constant."""
    is_division = op in (*_QUOTIENTS, *_REMAINDERS) and a.dtype in dtypes.INTEGERS
    return is_division and b.number is None and max(a.lanes, b.lanes) > 1


def by_floats(op: str, a: Register, b: Register) -> Register:
    """The same as `operate`. Where 64-bit numbers are too large for a float, it goes lane by lane."""

    def usual() -> Register:
        quotient = _quotient(a, b, op.startswith("floor") or a.dtype in dtypes.UNSIGNED)
        return quotient if op in _QUOTIENTS else b.equals(0).where(0, a - quotient * b)

    if dtypes.itemsize(a.dtype) < 8:
        return usual()
    bias = 2 ** (_EXACT_BITS - 1) if a.dtype in dtypes.SIGNED else 0
    excess = ((a + bias) | (b + bias)).bits_as("uint64") >> _EXACT_BITS
    return (~excess.equals(0)).branch(lambda: operate(op, a, b), usual)


def _quotient(a: Register, b: Register, rounds_down: bool) -> Register:
    """A divisor that the lanes share is inverted once.

    The fraction of a quotient is from 0 to 1 - 1 / |b|. With the middle of that range taken off, the
    nearest whole number is the answer.
    """
    if a.dtype == "uint8" and b.is_uniform:  # The high half of a 16-bit product is enough.
        factor = operate("div", b.constant(2**16 - 1, "uint32"), b.convert("uint32")) & 2**16 - 1
        return ((a.convert("uint32") + 1) * factor >> 16).convert(a.dtype)
    real = "float32" if dtypes.itemsize(a.dtype) <= 2 else "float64"
    divisor = _as_float(b, real)
    inverse = divisor.equals(0).where(0, 1 / divisor)
    nearly, middle = _as_float(a, real) * inverse, abs(inverse).times_plus(-0.5, 0.5)
    rounded = (
        nearly - (middle if rounds_down else middle.apply("copysign", nearly)) + _ROUNDERS[real]
    )
    if real == "float32":
        return rounded.bits_as("int32").convert(a.dtype)
    return (rounded.bits_as("int64") - _ROUNDER_BITS).convert(a.dtype)


def _as_float(whole: Register, real: str) -> Register:
    if dtypes.itemsize(whole.dtype) < 8:
        return whole.convert(real)
    # Only AVX-512 converts 64-bit integers in vectors on x86.
    return (whole + _ROUNDER_BITS).bits_as(real) - _ROUNDERS[real]
