"""Fits polynomials to functions, and evaluates them."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from compiler_ops.targets.middle.values import Value

_SERIES_TERMS, _SERIES_ERROR = 32, 2.0**-57


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with the constant term first.

    It takes the fewest instructions. A vector of several registers hides its long chain.
    """
    terms = [x.constant(coefficient, x.dtype) for coefficient in reversed(coefficients)]
    return functools.reduce(x.times_plus, terms)


def odd_polynomial(x: Value, square: Value, ratio: Sequence[float]) -> Value:
    """`x` times a polynomial in its square that starts with 1. Adding `x` last saves a rounding."""
    return (x * square).times_plus(polynomial(square, ratio[1:]), x)


@functools.cache
def fit(
    function: Callable[[float], float], low: float, high: float, degree: int, anchored: bool = True
) -> tuple[float, ...]:
    """The polynomial of least relative error, by Lawson's reweighted least squares.

    An `anchored` one is exactly 1 at 0, as its function is.
    """
    nodes = (low + high) / 2 + (high - low) / 2 * np.polynomial.chebyshev.chebpts1(128)
    values = np.array([function(node) for node in nodes])
    first = int(anchored)
    basis = np.vander(nodes, degree + 1, increasing=True)[:, first:] / values[:, None]
    wanted = 1 - first / values
    weights = np.ones_like(nodes)
    for _ in range(24):
        root = np.sqrt(weights / weights.sum())
        solution = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        weights = root**2 * np.abs(basis @ solution - wanted)
    return (1.0,) * first + tuple(solution.tolist())


@functools.cache
def fit_fraction(
    function: Callable[[float], float], high: float, above: int, below: int
) -> tuple[list[float], list[float]]:
    """Two polynomials whose quotient has the least relative error from 0 to `high`, as in `fit`."""
    nodes = (1 + np.polynomial.chebyshev.chebpts1(128)) / 2
    values = np.array([function(high * node) for node in nodes])
    powers = np.vander(nodes, max(above, below) + 1, increasing=True)
    basis = np.hstack([powers[:, : above + 1] / values[:, None], -powers[:, 1 : below + 1]])
    weights, denominators = np.ones_like(nodes), np.ones_like(nodes)
    for _ in range(24):
        root = np.sqrt(weights / weights.sum())
        solution = np.linalg.lstsq(basis * (root / denominators)[:, None], root / denominators)[0]
        denominators = 1 + powers[:, 1 : below + 1] @ solution[above + 1 :]
        weights = root**2 * np.abs((basis @ solution - 1) / denominators)
    top, bottom = solution[: above + 1], [1, *solution[above + 1 :]]
    return [c / high**k for k, c in enumerate(top)], [c / high**k for k, c in enumerate(bottom)]


@functools.cache
def economize(term: Callable[[int], Fraction], high: float) -> tuple[float, ...]:
    """A power series from 0 to `high`, cut as short as float64 allows. It keeps its first term.

    Chebyshev's polynomials take the place of the last terms. `fit` cannot reach so many digits.
    """
    tail = [term(k + 1) * Fraction(high) ** k for k in range(_SERIES_TERMS)]
    while abs(tail[-1]) * 2 / 4 ** (n := len(tail) - 1) * high < _SERIES_ERROR:
        # The polynomial of degree n for the range from 0 to 1, with a leading coefficient of 1.
        lower = (
            Fraction(2 * n * math.comb(n + k, 2 * k), (n + k) * (-4) ** (n - k)) for k in range(n)
        )
        tail = [c - tail[-1] * own for c, own in zip(tail, lower, strict=False)]
    return float(term(0)), *(float(c / Fraction(high) ** k) for k, c in enumerate(tail))
