"""The functions that the CPU target computes itself, their references, and how errors are measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special
from tvm import te, tirx

import compiler_ops as co
from compiler_ops.targets.middle.functions.polynomial_exponentials import ERROR_BOUNDS

STRICTEST = "ultrahigh_precision"

# fmt: off
SPECIAL = [
    0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-40, 88.7, -103.9,
    709.7, -745,
]

# Where `test_every_float32.py` finds the largest errors, at any `prefer`.
HARDEST = [
    37.821556, 88.17277, 86.43414, 0.7877216, 1.3861495, 1.1425437, 1.39731, 1.4142191, 1.4142141,
    1.3303239, 1.384909, 0.78067476, 0.20948157, 0.30675906, 0.14325422, 0.6315152, 0.5942208,
    0.27588224, 1.958397, 86.352295, 0.47282913, 3.7415597, 0.55111563, 27.329733, 0.97025406,
    0.9484208, 0.06908214,
]
# Where exp and cosh overflow, and the float32 that is nearest to a multiple of pi / 2.
EDGES = [88.72283, 88.72284, 89.415985, 89.41599, 16367173 * 2.0**72]
# fmt: on


@dataclass(frozen=True)
class Function:
    declared: Callable
    exact: Callable
    """NumPy's or SciPy's function, to be given a wider dtype."""
    parity: int = 0
    """1 if it is even, and -1 if it is odd."""
    periodic: bool = False
    """The others are monotonic on each side of zero."""
    has_cheaper_forms: bool = False


def _sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _erf(x):
    return special.erf(x.astype(np.float64, copy=False)).astype(x.dtype, copy=False)


FUNCTIONS = {
    "exp": Function(te.exp, np.exp, has_cheaper_forms=True),
    "log": Function(te.log, np.log, has_cheaper_forms=True),
    "log2": Function(te.log2, np.log2, has_cheaper_forms=True),
    "log10": Function(te.log10, np.log10, has_cheaper_forms=True),
    "log1p": Function(tirx.log1p, np.log1p, has_cheaper_forms=True),
    "tanh": Function(te.tanh, np.tanh, parity=-1, has_cheaper_forms=True),
    "sigmoid": Function(te.sigmoid, _sigmoid, has_cheaper_forms=True),
    "erf": Function(te.erf, _erf, parity=-1, has_cheaper_forms=True),
    "rsqrt": Function(te.rsqrt, lambda x: 1 / np.sqrt(x)),
    "sin": Function(te.sin, np.sin, parity=-1, periodic=True),
    "cos": Function(te.cos, np.cos, parity=1, periodic=True),
    "tan": Function(te.tan, np.tan, parity=-1, periodic=True),
    "asin": Function(te.asin, np.arcsin, parity=-1),
    "acos": Function(te.acos, np.arccos),
    "atan": Function(te.atan, np.arctan, parity=-1),
    "sinh": Function(te.sinh, np.sinh, parity=-1),
    "cosh": Function(te.cosh, np.cosh, parity=1),
    "asinh": Function(te.asinh, np.arcsinh, parity=-1),
    "acosh": Function(te.acosh, np.arccosh),
    "atanh": Function(te.atanh, np.arctanh, parity=-1),
    # The forms that are chosen when the argument's range is known.
    "exp of a negative": Function(
        lambda v: te.exp(-te.abs(v)),
        lambda x: np.exp(-np.abs(x)),
        parity=1,
        has_cheaper_forms=True,
    ),
    "log1p up to one": Function(
        lambda v: tirx.log1p(tirx.Min(te.abs(v), tirx.const(1, v.ty))),
        lambda x: np.log1p(np.minimum(np.abs(x), 1)),
        parity=1,
        has_cheaper_forms=True,
    ),
}


@co.operator(reference=lambda x, **_: x)
def apply(x, *, function, prefer=STRICTEST):
    return te.compute(x.shape, lambda i: function(x(i)))


def last_place(exact, dtype):
    """The gap between the numbers of `dtype` around `exact`."""
    form = np.finfo(dtype)
    _, exponent = np.frexp(size(exact, dtype))
    return np.ldexp(exact.dtype.type(form.eps), exponent - 1)


def size(exact, dtype):
    """What a relative error is relative to. A subnormal number has too few digits to be that."""
    return np.maximum(np.abs(exact), np.finfo(dtype).smallest_normal)


def errors(result, exact, unit):
    """In multiples of `unit`. It is infinite for a wrong sign, zero, infinity or NaN."""
    rounded = exact.astype(result.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    error = np.abs(result - exact) / unit(exact, result.dtype)
    error[is_special & (result == rounded)] = 0
    is_wrong = (np.signbit(result) != np.signbit(exact)) | (is_special & (result != rounded))
    error[is_wrong | np.isnan(result)] = np.inf
    error[np.isnan(exact) & np.isnan(result)] = 0
    return error


def inputs(dtype, count=100000):
    """Of every size, then dense where the functions bend, then the awkward ones."""
    random = np.random.default_rng(0)
    every_size = random.integers(0, 256, 2 * count * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    dense = [random.uniform(-limit, limit, count).astype(dtype) for limit in (1, 5, 110, 750)]
    awkward = np.array([*SPECIAL, *HARDEST, *EDGES], dtype)
    return np.concatenate([every_size, *dense, awkward, -awkward])


def assert_within_its_bound(name, x, target="cpu"):
    function = FUNCTIONS[name]
    result = apply(x, function=function.declared, target=target)
    with np.errstate(all="ignore"):
        exact = function.exact(x.astype(np.float64 if x.dtype == np.float32 else np.longdouble))
        found = errors(result, exact, last_place)
    assert found.max() <= ERROR_BOUNDS[name.split()[0]], f"{name} at {x[found.argmax()]!s}"
