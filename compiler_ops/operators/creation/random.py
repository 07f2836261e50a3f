"""Random numbers from Philox2x32-10, a counter-based generator (Salmon and others, SC 2011).

Element `n` in row-major order is a function of `n` and the seed alone, so no schedule, thread count
or target changes it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, index, ir, literal, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Invalid, Sample
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.creation import random_cases as cases

_MULTIPLIER, _KEY_STEP, _ROUNDS = 0xD256D193, 0x9E3779B9, 10
_PRECISION = {"float32": 24, "float64": 53}

_declare = functools.partial(operator, runtime_scalars=["seed"], seeds=["seed"])


def _word(number: int) -> ir.Expr:
    return literal(number, "uint64")


def _halves(bits: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    return bits >> _word(32), bits & _word(2**32 - 1)


def _philox(counter: ir.Expr, key: ir.Expr) -> ir.Expr:
    """64 random bits. Each 32-bit word is held in a uint64, so that a product keeps both halves.

    A fresh seed is longer than a key. The rest of it marks bits of the counter that no tensor reaches.
    """
    second, first = _halves(counter.astype("uint64"))
    second ^= _halves(key)[0] << _word(11)
    for number in range(_ROUNDS):
        high, low = _halves(first * _word(_MULTIPLIER))
        first, second = high ^ second ^ _halves(key + _word(number * _KEY_STEP))[1], low
    return first << _word(32) | second


def _random(
    shape: Sequence[int], seed: ir.Expr, draws: int, value: Callable[..., ir.Expr], name: str
) -> te.Tensor:
    """`value` takes an element's row-major position, and its `draws` of 64 bits."""
    key = te.compute((), lambda: seed.astype(INDEX).astype("uint64"), "key")

    def position(i: Sequence[ir.Expr]) -> ir.Expr:
        steps = zip(i, shape, strict=True)
        return functools.reduce(lambda flat, step: flat * step[1] + step[0], steps, index(0))

    def draw(number: int) -> te.Tensor:
        return te.compute(extents, lambda *i: _philox(position(i) * draws + number, key()), "bits")

    extents = list(map(index, shape))
    bits = list(map(draw, range(draws)))
    return te.compute(extents, lambda *i: value(position(i), *(b(*i) for b in bits)), name)


def _fraction(bits: ir.Expr, precision: int, dtype: str) -> ir.Expr:
    """From the highest bits, a number in [0, 1) that `dtype` holds exactly."""
    whole = (bits >> _word(64 - precision)).astype("int32" if precision < 32 else INDEX)
    return whole.astype(dtype) * literal(2.0**-precision, dtype)


def _check(shape: Any, seed: Any, dtype: Any, choices: Sequence[str]) -> dict[str, Any]:
    dtype = dtypes.type_of(dtype)
    arguments.dtype_among("the result", dtype, choices)
    if isinstance(seed, float) and seed.is_integer():  # As a node's attributes hold it.
        seed = int(seed)
    return {
        "shape": arguments.shape("shape", shape),
        "seed": arguments.whole_number("seed", seed, -(2**31), 2**32 - 1) % 2**32,
        "dtype": dtype,
    }


def _check_randint(min: Any, max: Any, **given: Any) -> dict[str, Any]:
    checked = _check(**given, choices=("int32", "int64"))
    lowest, highest = map(int, dtypes.extremes(checked["dtype"]))
    low = arguments.whole_number("min", min, lowest + 1, highest)
    return {**checked, "min": low, "max": arguments.whole_number("max", max, low + 1, highest + 1)}


@_declare(
    reference=cases.randint,
    dtypes=("int64", "int32"),
    check=_check_randint,
    samples=lambda make: [
        Sample((), 5, 6, 1, make.dtype),
        Sample((7, 37), -3, 100, 12345, make.dtype),
        Sample((67,), -(2**30), dtypes.extremes(make.dtype)[1], -1, make.dtype),
    ],
    invalid=lambda make: [
        Invalid(Sample((2,)), "max is 0"),
        Invalid(Sample((2,), 0, 2, 2**32), "seed is"),
        Invalid(Sample((2,), 0, 2, dtype="float32"), "has dtype float32"),
    ],
)
def randint(
    shape: Sequence[int], min: int = 0, max: int = 0, seed: int = 0, dtype: str = "int64"
) -> te.Tensor:
    """Whole numbers from `min` up to, and without, `max`; `seed` is as for `uniform_random`.

    Each is the remainder of 64 random bits, so the chances differ by at most `(max - min) / 2**64`
    of themselves.
    """

    def value(_: ir.Expr, bits: ir.Expr) -> ir.Expr:
        return (tirx.Mod(bits, _word(max - min)).astype(INDEX) + index(min)).astype(dtype)

    return _random(shape, seed, 1, value, "randint")


def _check_uniform(
    min: Any, max: Any, diag_num: Any, diag_step: Any, diag_val: Any, **given: Any
) -> dict[str, Any]:
    checked = _check(**given, choices=dtypes.FLOATS)
    dtype, size = checked["dtype"], math.prod(checked["shape"])
    low, high = arguments.element("min", min, dtype), arguments.element("max", max, dtype)
    if not 0 <= arguments.element("max", high - low, dtypes.computed_in(dtype)) < math.inf:
        raise ArgumentError(
            f"min is {min} and max is {max}; expected min <= max, in a finite range"
        )
    step = arguments.whole_number("diag_step", diag_step, 0, 2**56)
    return checked | {
        "min": low,
        "max": high,
        "diag_num": arguments.whole_number("diag_num", diag_num, 0, -(-size // (step + 1))),
        "diag_step": step,
        "diag_val": arguments.element("diag_val", diag_val, dtype),
    }


@_declare(
    reference=cases.uniform_random,
    dtypes=dtypes.FLOATS,
    check=_check_uniform,
    samples=lambda make: [
        Sample((3, 0), seed=1, dtype=make.dtype),
        Sample((7, 37), 2, 5, 2**32 - 1, make.dtype),
        Sample((5, 5), seed=2, dtype=make.dtype, diag_num=4, diag_step=5, diag_val=9),
    ],
    invalid=lambda make: [
        Invalid(Sample((2,), 1, 0), "min is 1 and max is 0"),
        Invalid(Sample((2,), 0, math.inf), "finite"),
        Invalid(Sample((2, 2), diag_num=3, diag_step=2), "diag_num is 3"),
    ],
)
def uniform_random(
    shape: Sequence[int],
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    dtype: str = "float32",
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> te.Tensor:
    """Numbers spread evenly from `min` up to, and without, `max`.

    With `seed=0` every call and every run draws new numbers, which `co.seed` makes repeat. With any
    other 32-bit integer the result depends only on the arguments. A new seed needs no recompile. Every
    target draws the same bits, from Philox2x32-10, and may differ only in how it rounds them to floats.

    `diag_num` elements are `diag_val`: the first, and then one after every `diag_step` others.
    """
    wide = dtypes.computed_in(dtype)
    below_max = float(np.nextafter(*np.array([max, min], dtypes.NUMPY[dtype])))

    def value(position: ir.Expr, bits: ir.Expr) -> ir.Expr:
        spread = _fraction(bits, _PRECISION[wide], wide) * literal(max - min, wide)
        number = te.min(spread + literal(min, wide), literal(below_max, wide)).astype(dtype)
        if not diag_num:
            return number
        period = diag_step + 1
        on_diagonal = te.all(position % period == 0, position < index(diag_num * period))
        return tirx.Select(on_diagonal, literal(diag_val, dtype), number)

    return _random(shape, seed, 1, value, "uniform_random")


def _check_gaussian(mean: Any, std: Any, **given: Any) -> dict[str, Any]:
    checked = _check(**given, choices=dtypes.FLOATS)
    wide = dtypes.computed_in(checked["dtype"])
    return checked | {
        "mean": arguments.element("mean", arguments.finite_number("mean", mean), wide),
        "std": arguments.element("std", arguments.finite_number("std", std, 0), wide),
    }


def _sine(angle: ir.Expr, dtype: str) -> ir.Expr:
    """Taylor's series, within a rounding up to a right angle. Not every target has `sin`."""
    square, total = angle * angle, literal(1, dtype)
    for n in range(22 if dtype == "float64" else 12, 0, -2):
        total = literal(1, dtype) - total * square * literal(1 / (n * (n + 1)), dtype)
    return angle * total


@_declare(
    reference=cases.gaussian_random,
    dtypes=dtypes.FLOATS,
    check=_check_gaussian,
    samples=lambda make: [
        Sample((), seed=1, dtype=make.dtype),
        Sample((7, 37), 3, 0.5, 12345, make.dtype),
    ],
    invalid=lambda make: [Invalid(Sample((2,), std=-1), "std is -1")],
)
def gaussian_random(
    shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: str = "float32"
) -> te.Tensor:
    """Normally distributed numbers, by Box and Muller's method; `seed` is as for `uniform_random`.

    They lie within 8.6 deviations of the mean in float64, and within 5.8 in the other dtypes.
    """
    wide = dtypes.computed_in(dtype)

    def value(_: ir.Expr, bits: ir.Expr, more_bits: ir.Expr | None = None) -> ir.Expr:
        more_bits = bits << _word(32) if more_bits is None else more_bits
        u, v = (_fraction(each, _PRECISION[wide], wide) for each in (bits, more_bits))
        radius = te.sqrt(te.log(literal(1, wide) - u) * literal(-2, wide))
        normal = radius * _sine((v - literal(0.5, wide)) * literal(math.pi, wide), wide)
        return (normal * literal(std, wide) + literal(mean, wide)).astype(dtype)

    return _random(shape, seed, 2 if wide == "float64" else 1, value, "gaussian_random")
