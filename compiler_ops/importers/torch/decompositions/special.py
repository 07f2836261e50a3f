"""The error and gamma functions. All but `erfc` work in float64, where their terms may cancel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from compiler_ops.importers.torch.decomposing import as_floats, decomposes, widened
from compiler_ops.importers.torch.tensors import dtype_name
from compiler_ops.operators.elementwise.activations import NORMAL_TAILS

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""The even numbers from the second on."""

_SHIFT = 12
"""From here up, the asymptotic series of the gamma functions have the digits of a float64."""

_HIGHEST_POLYGAMMA = 8
_ROOT_2 = math.sqrt(2)


def _in_float64(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x.double()).to(as_floats(x))


def _polynomial(x: Tensor, coefficients: Sequence[Any]) -> Tensor:
    """The coefficients come lowest first."""
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


def _scaled_tail(a: Tensor) -> Tensor:
    """The normal distribution's tail past `a >= 0`, over `exp(-a * a / 2)`, until that underflows."""
    limit, above, below = NORMAL_TAILS[dtype_name(a.dtype)]
    return _polynomial(a := a.clamp(max=limit), above) / _polynomial(a, below)


@decomposes("erfc")
def erfc(x: Tensor) -> Tensor:
    wide = widened(x)
    tail = 2 * (-wide * wide).exp() * _scaled_tail(wide.abs() * _ROOT_2)
    return torch.where(wide < 0, 2 - tail, tail).to(as_floats(x))


@decomposes("special_erfcx")
@_in_float64
def erfcx(x: Tensor) -> Tensor:
    size = x.abs()
    far = _polynomial(-0.5 / (x * x), (1, 1, 3, 15, 105, 945)) / (size * math.sqrt(math.pi))
    near = 2 * _scaled_tail(size * _ROOT_2)
    found = torch.where(size * _ROOT_2 < NORMAL_TAILS["float64"][0], near, far)
    return torch.where(x < 0, 2 * (x * x).exp() - found, found)


def _past_which(tail: Tensor) -> Tensor:
    """Where the normal distribution has a `tail` of up to 0.5 left, by Newton's method on its log."""
    log = tail.log()
    start = (-2 * log).sqrt()
    a = start - _polynomial(start, (2.30753, 0.27061)) / _polynomial(start, (1, 0.99229, 0.04481))
    for _ in range(3):
        scaled = _scaled_tail(a := a.clamp(min=0))
        a = a + (scaled.log() - a * a / 2 - log) * scaled * math.sqrt(2 * math.pi)
    return torch.where(tail == 0, math.inf, a)


@decomposes("special_ndtri")
@_in_float64
def ndtri(p: Tensor) -> Tensor:
    return _past_which(torch.minimum(p, 1 - p)) * (p - 0.5).sign()


@decomposes("erfinv")
@_in_float64
def erfinv(y: Tensor) -> Tensor:
    slope = math.sqrt(math.pi) / 2
    x = _past_which((1 - y.abs()) / 2) / _ROOT_2 * y.sign()
    # Near 0 the tail has lost the digits of y, and one more step finds them.
    near = torch.where(y.abs() < 1e-8, y * slope, x - (x.erf() - y) * slope * (x * x).exp())
    return torch.where(y.abs() < 0.5, near, x)


def _mirrored(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x`, or `1 - x` if it is negative; and an angle with the sine and cotangent of `pi * x`, but for sign."""
    return torch.where(x < 0, 1 - x, x), (x - x.round()) * math.pi


@decomposes("lgamma")
@_in_float64
def lgamma(x: Tensor) -> Tensor:
    positive, angle = _mirrored(x)
    is_small = positive < _SHIFT
    z = torch.where(is_small, positive + _SHIFT, positive)
    skipped = torch.where(is_small, math.prod(positive + k for k in range(_SHIFT)), 1)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + _polynomial(z**-2, terms) / z
    found = torch.where((x == 1) | (x == 2), 0, stirling - skipped.log())
    found = torch.where(x < 0, (math.pi / angle.sin().abs()).log() - found, found)
    return torch.where(x.isinf(), math.inf, found)


def _polygamma(n: int, x: Tensor) -> Tensor:
    positive, angle = _mirrored(x)
    z = positive + _SHIFT
    terms = [
        b * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    ]
    leading = math.factorial(n - 1) * z**-n if n else -z.log()
    powers = sum((positive + k) ** -(n + 1) for k in range(_SHIFT)) + z ** -(n + 1) / 2
    total = leading + math.factorial(n) * powers + _polynomial(z**-2, terms) * z ** -(n + 2)
    derivative = Polynomial([0, math.pi])  # Of pi * cot(pi * x), in terms of that cotangent.
    for _ in range(n):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    mirrored = -total - _polynomial(1 / angle.tan(), derivative.coef.tolist())
    at_a_pole = math.nan if n == 0 else math.inf * (-1) ** (n + 1)
    return torch.where(x < 0, torch.where(angle == 0, at_a_pole, mirrored), total * (-1) ** (n + 1))


@decomposes("digamma")
def digamma(x: Tensor) -> Tensor:
    return polygamma(0, x)


@decomposes("polygamma")
def polygamma(n: int, x: Tensor) -> Any:
    if n > _HIGHEST_POLYGAMMA:
        return NotImplemented
    return _polygamma(n, x.double()).to(as_floats(x))
