"""Built-in operators as the evaluator computes them, apart from their own references."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from compiler_ops import dtypes
from compiler_ops.testing.differential import ranges
from compiler_ops.testing.differential.attention import weighted_mean
from compiler_ops.testing.differential.functions import Accuracy
from compiler_ops.testing.differential.program import Meaningless
from compiler_ops.testing.differential.ranges import Range

UNARY = {
    **{name: name for name in ("exp", "log", "sqrt", "tanh", "sigmoid", "erf", "sin", "floor")},
    "abs": "absolute",
}
BINARY = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "max": "maximum",
    "min": "minimum",
    "less_than": "lt",
    "greater_equal": "ge",
    "equal": "eq",
}
REDUCTIONS: dict[str, Callable[[Range], Range]] = {
    "reduce_sum": ranges.total,
    "reduce_prod": ranges.product,
    "reduce_max": functools.partial(ranges.outermost, np.maximum),
    "reduce_min": functools.partial(ranges.outermost, np.minimum),
}
_MOST_PRODUCTS = 2**21
_SCALINGS = ("add", "multiply", "scale", "batchnorm")
_MOVES: dict[str, Callable[..., np.ndarray]] = {
    "flip": np.flip,
    "transpose": np.transpose,
    "reshape": np.reshape,
    "repeat": np.repeat,
    "broadcast_to": np.broadcast_to,
    "identity": np.asarray,
}


class BuiltIns:
    """`op` in a program's text. Its private methods take and return ranges, and it unwraps tensors."""

    def __init__(
        self,
        functions: Mapping[str, Callable[..., Range]],
        accuracy: Accuracy,
        as_tensor: Callable[[Range], Any],
    ) -> None:
        self._functions, self._accuracy = functions, accuracy
        self._as_tensor = as_tensor
        self._layers: list[Any] = []
        """The results of convolutions, and of the scalings that a pass may fold into them."""
        self._softmaxes: list[tuple[Any, Range]] = []
        """Those along the last axis, which a product may be fused with, each with its scores."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def unwrapped(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(unwrapped, value))
            return getattr(value, "values", value)

        def call(*given: Any, **options: Any) -> Any:
            result = self._apply(name, *map(unwrapped, given), **options)
            is_folded = name in _SCALINGS and any(x is y for x in given for y in self._layers)
            if is_folded and name != "batchnorm":
                result = _regrouped(result, *map(unwrapped, given))
            for weights, scores in self._softmaxes if name == "matmul" and not given[2] else ():
                if weights is given[0]:
                    values = given[1].values.moved(lambda part: part.mT if given[3] else part)
                    result = weighted_mean(scores, values, self._functions["exp"])
            tensor = self._as_tensor(result.moved(np.asarray).stored())
            if name == "softmax" and given[1] == [len(result.shape) - 1] and result.shape[-1] > 1:
                self._softmaxes.append((tensor, given[0].values))
            self._layers += [tensor] * (is_folded or (name == "conv2d" and result.is_float))
            return (tensor,) if name == "batchnorm" else tensor

        return call

    def _apply(self, name: str, x: Any, *rest: Any, **options: Any) -> Range:
        if name in _MOVES:
            return x.moved(lambda part: _MOVES[name](part, *rest))
        if name != "select" and getattr(x, "dtype", "") == "bool" and name in {**UNARY, **BINARY}:
            raise Meaningless(f"{name} takes numbers")
        if name in UNARY or name in BINARY or name == "select":
            operands = x, *rest
            ranges.same_dtype(operands[-1], operands[max(len(operands) - 2, 0)])
            return self._functions[(UNARY | BINARY).get(name, name)](*operands)
        if name in REDUCTIONS:
            return _reduced(REDUCTIONS[name], x, *rest)
        return object.__getattribute__(self, f"_{name}")(x, *rest, **options)

    def _arange(self, start: int, stop: int, dtype: str) -> Range:
        return Range.of(np.arange(start, stop, dtype=dtype))

    def _fill_constant(self, shape: Sequence[int], value: str, dtype: str) -> Range:
        return Range.of(np.full(shape, float(value), dtypes.NUMPY[dtype]))

    def _cast(self, x: Range, dtype: str) -> Range:
        return ranges.cast(x, dtype)

    def _relu(self, x: Range) -> Range:
        return ranges.extreme(np.maximum, x, _like(0, x))

    def _clip(self, x: Range, low: float, high: float) -> Range:
        raised = ranges.extreme(np.maximum, x, _like(low, x))
        return ranges.extreme(np.minimum, raised, _like(high, x))

    def _scale(self, x: Range, factor: float, bias: float) -> Range:
        return ranges.add(ranges.multiply(x, _like(factor, x)), _like(bias, x))

    def _slice(
        self, x: Range, axes: list[int], starts: list[int], ends: list[int], strides: list[int]
    ) -> Range:
        cuts = dict(zip(axes, map(slice, starts, ends, strides), strict=True))
        place = tuple(cuts.get(axis, slice(None)) for axis in range(len(x.shape)))
        return x.moved(lambda part: part[place])

    def _slice_assign(self, x: Range, new: Range, axes: list[int], *bounds: list[int]) -> Range:
        ranges.same_dtype(x, new)
        cuts = dict(zip(axes, map(slice, *bounds), strict=True))
        place = tuple(cuts.get(axis, slice(None)) for axis in range(len(x.shape)))
        if x.low[place].shape != new.shape:
            raise Meaningless("the slice has another shape")
        parts = [np.array(np.broadcast_to(part, x.shape)) for part in x.parts]
        for part, values in zip(parts, new.parts, strict=True):
            part[place] = values
        return Range(x.dtype, *parts)

    def _concat(self, xs: Sequence[Range], axis: int) -> Range:
        for x in xs:
            ranges.same_dtype(x, xs[0])
        parts = zip(*(x.parts for x in xs), strict=True)
        return Range(xs[0].dtype, *(np.concatenate(part, axis) for part in parts))

    def _pad(self, x: Range, paddings: Sequence[Sequence[int]], mode: str) -> Range:
        pairs = zip(paddings, x.shape, strict=True)
        if mode == "reflect" and any(max(pair) >= extent for pair, extent in pairs):
            raise Meaningless("a reflection is longer than its axis")
        return x.moved(lambda part: np.pad(part, paddings, mode))  # type: ignore[call-overload]

    def _gather(self, x: Range, index: Range, axis: int) -> Range:
        if index.is_vague.any() or (index.low < 0).any():
            raise Meaningless("an index may be out of range")
        return x.moved(lambda part: np.take(part, index.low, axis))

    def _sort(self, x: Range, axis: int) -> Range:
        is_vague = x.is_vague.any(axis, keepdims=True)
        ordered = Range.of(np.sort(x.low, axis).astype(dtypes.NUMPY[x.dtype]))
        return ordered.with_either_zero().anything_where(is_vague)

    def _as_factor(self, x: Range) -> Range:
        error = self._accuracy.is_fast * self._accuracy.fast_factors
        if error and x.dtype == "float32":
            return x.widened(error, error * float(ranges.limits(x.dtype).tiny)).rounded()
        return ranges.cast(x, "int32") if x.dtype == "int8" else x

    def _matmul(self, x: Range, y: Range, transpose_x: bool, transpose_y: bool) -> Range:
        ranges.same_dtype(x, y)
        left = self._as_factor(x).moved(lambda part: part.mT if transpose_x else part)
        right = self._as_factor(y).moved(lambda part: part if transpose_y else part.mT)
        if left.shape[-1] != right.shape[-1]:
            raise Meaningless("the inner extents differ")
        rows = left.moved(lambda part: part[..., None, :])
        columns = right.moved(lambda part: part[..., None, :, :])
        if math.prod(np.broadcast_shapes(rows.shape, columns.shape)) > _MOST_PRODUCTS:
            return ranges.matrix_product(left, right)
        return ranges.total(_products(rows, columns))

    def _conv2d(
        self, x: Range, w: Range, strides: list[int], paddings: list[int], groups: int
    ) -> Range:
        ranges.same_dtype(x, w)
        x, w = self._as_factor(x), self._as_factor(w)
        windows = _windows(x, w.shape[2:], strides, paddings, 0)
        batch, _, height, width = windows.shape[:4]
        filters, taps = w.shape[0], math.prod(w.shape[1:])
        patches = windows.moved(
            lambda part: np.moveaxis(
                part.reshape(batch, groups, -1, height, width, *w.shape[2:]), 2, 4
            ).reshape(batch, groups, 1, height, width, taps)
        )
        weights = w.moved(lambda part: part.reshape(groups, filters // groups, 1, 1, taps))
        if math.prod(patches.shape) * filters // groups <= _MOST_PRODUCTS:
            sums = ranges.total(_products(patches, weights), in_any_form=True)
        else:
            sums = ranges.matrix_product(
                weights.moved(lambda part: part[:, :, 0, 0]),
                patches.moved(lambda part: part.reshape(batch, groups, -1, taps)),
            )
        if self._accuracy.is_fast and sums.is_float:
            largest = ranges.magnitude(sums).high.max(initial=0)
            sums = sums.widened(0, 1e-4 * largest).anything_where(~np.isfinite(largest))
        return sums.moved(lambda part: part.reshape(batch, filters, height, width))

    def _batchnorm(self, x: Range, *channels: Range) -> Range:
        scale, bias, mean, variance = (c.moved(lambda part: part[:, None, None]) for c in channels)
        deviation = self._functions["sqrt"](ranges.add(variance, _like(1e-5, x)))
        slope = _mean(scale, deviation)
        terms = ranges.multiply(x, slope), ranges.multiply(mean, slope)
        return _regrouped(ranges.add(ranges.subtract(*terms), bias), *terms, bias)

    def _pool2d(
        self, x: Range, kind: str, size: list[int], strides: list[int], paddings: list[int]
    ) -> Range:
        def rows(image: Range, border: float) -> Range:
            windows = _windows(image, size, strides, paddings, border)
            return windows.moved(lambda part: part.reshape(*part.shape[:4], math.prod(size)))

        if kind == "max":
            return ranges.outermost(np.maximum, rows(x, -math.inf))
        ones = _like(1, x).moved(lambda part: np.broadcast_to(part, x.shape))
        return _mean(ranges.total(rows(x, 0)), ranges.total(rows(ones, 0)))

    def _max_pool(self, x: Range, *window: list[int]) -> Range:
        return self._pool2d(x, "max", *window)

    def _avg_pool(self, x: Range, *window: list[int], count_include_pad: bool) -> Range:
        assert not count_include_pad
        return self._pool2d(x, "avg", *window)

    def _reduce_mean(self, x: Range, axes: Sequence[int], keeps: bool) -> Range:
        return _reduced(
            lambda rows: _mean(ranges.total(rows), _like(rows.shape[-1], x)), x, axes, keeps
        )

    def _softmax(self, x: Range, axes: Sequence[int]) -> Range:
        largest = _reduced(REDUCTIONS["reduce_max"], x, axes, True)
        powers = self._functions["exp"](ranges.subtract(x, largest))
        return _mean(powers, _reduced(ranges.total, powers, axes, True))


def _like(value: float, x: Range) -> Range:
    number = Range.of(np.array(value).astype(dtypes.computed_in(x.dtype)))
    return Range(x.dtype, *number.parts)


def _regrouped(result: Range, *operands: Any) -> Range:
    """Its terms may be rounded one by one, and none is much larger than an operand or the result."""
    values = [x if isinstance(x, Range) else _like(x, result) for x in (result, *operands)]
    size = sum(np.nan_to_num(ranges.magnitude(value).high, posinf=0) for value in values)
    return result.widened(0, 4 * float(ranges.limits(result.dtype).eps) * size)


def _products(a: Range, b: Range) -> Range:
    return ranges.multiply(a, b).moved(np.asarray)


def _mean(total: Range, count: Range) -> Range:
    """It may be a product with the reciprocal."""
    return ranges.divide(total, count, 4 * float(ranges.limits(total.dtype).eps))


def _reduced(fold: Callable[[Range], Range], x: Range, axes: Sequence[int], keeps: bool) -> Range:
    kept = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    terms = math.prod(x.shape[axis] for axis in axes)
    if not terms or x.dtype == "bool":
        raise Meaningless("there are no numbers to reduce")
    last = range(-len(axes), 0)
    result = fold(x.moved(lambda part: np.moveaxis(part, axes, last).reshape(*kept, terms)))
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return result.moved(lambda part: part.reshape(shape if keeps else kept or [1]))


def _windows(
    x: Range, size: Sequence[int], strides: Sequence[int], paddings: Sequence[int], border: float
) -> Range:
    def slide(part: np.ndarray, fill: float) -> np.ndarray:
        padded = np.pad(part, [(0, 0), (0, 0), *((p, p) for p in paddings)], constant_values=fill)
        return sliding_window_view(padded, size, (2, 3))[:, :, :: strides[0], :: strides[1]]

    if 0 in x.shape:
        raise Meaningless("an image is empty")
    return Range(x.dtype, slide(x.low, border), slide(x.high, border), slide(x.may_be_nan, False))
