"""What the scatters, scans and sorts of a random program mean."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.testing.differential import ranges
from compiler_ops.testing.differential.program import Meaningless
from compiler_ops.testing.differential.ranges import Range

_EXTREMES = {"max": np.maximum, "min": np.minimum}

Fold = Callable[[np.ufunc, np.ndarray], np.ndarray]
"""Applies a reducer to the terms of each result."""


def scanned(kind: str, x: Range, axis: int, reverse: bool) -> Range:
    def turned(part: np.ndarray) -> np.ndarray:
        return np.flip(part, axis) if reverse else part

    def fold(function: np.ufunc, part: np.ndarray) -> np.ndarray:
        return turned(function.accumulate(turned(part), axis))

    x = x.moved(np.asarray)
    if kind != "horner":
        return _reduced(kind, x, fold)
    if x.dtype not in dtypes.INTEGERS:
        raise Meaningless("horner takes integers")
    # Modulo 2**64 there is a third, so a sum of scaled terms gives `3 * total + term`.
    steps = turned(np.indices(x.shape, np.uint64)[axis])
    scaled = x.low.astype(np.uint64) * np.uint64(pow(3, -1, 2**64)) ** steps
    totals = fold(np.add, scaled) * np.uint64(3) ** steps
    return Range.of(totals.astype(x.dtype)).anything_where(fold(np.logical_or, x.is_vague))


def scattered(kind: str, start: Range, place: Sequence[Any], value: Range, where: Any) -> Range:
    """The coordinates of the wanted updates are inside `start`."""
    ranges.same_dtype(start, value)
    *place, where, _ = np.broadcast_arrays(*place, where, value.low)
    count = math.prod(start.shape)
    targets = np.arange(count).reshape(start.shape)[tuple(at[where] for at in place)]
    own = start.moved(np.ravel)
    new = value.stored().moved(lambda part: np.broadcast_to(part, where.shape)[where])
    terms = Range(start.dtype, *map(np.concatenate, zip(own.parts, new.parts, strict=True)))

    def fold(function: np.ufunc, part: np.ndarray) -> np.ndarray:
        function.at(result := part[:count].copy(), targets, part[count:])
        return result.reshape(start.shape)

    if kind != "assign":
        return _reduced("sum" if kind == "add" else kind, terms, fold)
    latest = fold(np.maximum, np.arange(count + len(targets)))
    return terms.moved(lambda part: part[latest])


def ordered(keys: Range, axis: int, count: int, descending: bool) -> Range:
    keys = keys.moved(np.asarray)
    _, ranks = np.unique(keys.low, return_inverse=True)
    ranks = ranks.reshape(keys.shape) * (-1 if descending else 1)
    order = np.argsort(ranks, axis, kind="stable").take(range(count), axis)
    return Range.of(order.astype(np.int32)).anything_where(keys.is_vague.any(axis, keepdims=True))


def _reduced(kind: str, terms: Range, fold: Fold) -> Range:
    if terms.dtype == "bool":
        raise Meaningless("the programs reduce numbers, and not bools")
    if kind == "sum":
        return ranges.total(terms, add_up=lambda part: fold(np.add, part)).stored()
    low, high = (fold(_EXTREMES[kind], end) for end in (terms.low, terms.high))
    return Range(terms.dtype, low, high, fold(np.logical_or, terms.may_be_nan)).with_either_zero()
