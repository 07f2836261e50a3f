"""The stages that reduce each window of an image, over any of its axes."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import lt
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.backward import ties_to_first, with_derivative
from compiler_ops.declaration.extents import is_at_least, is_fixed_at
from compiler_ops.operators.elementwise.common import number, widened
from compiler_ops.operators.pooling.windows import Sliding, Windows, clamped
from compiler_ops.operators.reductions.sweeps import Place, Sweep

_NOWHERE = 2**31 - 1


@dataclass(frozen=True)
class Pooling:
    """The `windows` along each of some `axes`."""

    axes: Sequence[int]
    windows: Sequence[Windows]

    @property
    def is_whole(self) -> bool:
        """Whether each image is one window."""
        return all(windows.is_whole for windows in self.windows)

    def at(self, place: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Each axis's windows, with its part of a place."""
        return [(windows, place[k]) for windows, k in zip(self.windows, self.axes, strict=True)]

    def moved(self, place: Sequence[Any], pixel: Sequence[Any]) -> list[Any]:
        changed = dict(zip(self.axes, pixel, strict=True))
        return [changed.get(k, at) for k, at in enumerate(place)]

    def result_shape(self, shape: Sequence[Any]) -> list[Any]:
        return self.moved(shape, [windows.count for windows in self.windows])

    def size(self, place: Place, exclusive: bool, dtype: str) -> ir.Expr:
        sides = (index(w.size(i, exclusive)).astype("int32") for w, i in self.at(place))
        return functools.reduce(tirx.Mul, (side.astype(dtype) for side in sides))

    def number_of(self, place: Place) -> ir.Expr:
        """Of a pixel, in row-major order."""
        position = index(0)
        for windows, i in self.at(place):
            position = position * windows.extent + i
        return position

    def maxima(self, x: te.Tensor) -> te.Tensor:
        totals = ties_to_first(self._totals(x, te.max, dtypes.extremes(str(x.dtype))[0]))
        if totals.dtype == x.dtype:
            return totals
        return te.compute(totals.shape, lambda *i: totals(*i).astype(x.dtype), "maxima")

    def means(self, x: te.Tensor, exclusive: bool = True, divisor: int | None = None) -> te.Tensor:
        totals = self._totals(x, te.sum, 0)

        def mean(*i: ir.Expr) -> ir.Expr:
            total = totals(*i)
            size = number(divisor, total) if divisor else self.size(i, exclusive, str(totals.dtype))
            # A window with no pixel has no gradient to pass on, and so no infinite slope.
            slope = number(1, total) / (size if divisor else tirx.Max(size, number(1, total)))
            return with_derivative(lambda v: tirx.Div(v, size), lambda _: slope)(total).astype(
                x.dtype
            )

        return te.compute(totals.shape, mean, "means")

    def positions(self, x: te.Tensor, maxima: te.Tensor) -> te.Tensor:
        """The number of each window's first maximum or last NaN, or -1 if it has no pixel."""

        def key(window: Place, pixel: Place) -> ir.Expr:
            value, own = widened(x(*pixel)), self.number_of(pixel).astype("int32")
            found = tirx.Select(
                tirx.EQ(value, widened(maxima(*window))), own, number(_NOWHERE, own)
            )
            is_float = x.dtype in dtypes.FLOATS
            return tirx.Select(tirx.isnan(value), -1 - own, found) if is_float else found

        if self.is_whole:
            origin = [index(0)] * len(self.axes)
            keys = Sweep(x.shape, self.axes).total(
                te.min, lambda *i: key(self.moved(i, origin), i), "keys", maxima.shape
            )
        else:
            keys = self.by_taps(te.min, key, x, "keys")

        def position(*i: ir.Expr) -> ir.Expr:
            least = keys(*i)
            found = tirx.Select(least < _NOWHERE, tirx.Max(least, -1 - least), number(-1, least))
            return found.astype("int64")

        return te.compute(keys.shape, position, "positions")

    def by_taps(
        self, reducer: Callable[..., ir.Expr], term: Callable[..., ir.Expr], x: te.Tensor, name: str
    ) -> te.Tensor:
        """Reduce `term(window, pixel)` over the pixels of each window, testing every tap."""
        taps = [te.reduce_axis((index(0), index(w.taps)), "tap") for w in self.windows]

        def reduced(*place: ir.Expr) -> ir.Expr:
            pixel, inside = [], []
            for (windows, i), tap in zip(self.at(place), taps, strict=True):
                at = windows.start(i) + tap.var * windows.dilation
                inside += [at >= 0, at < windows.extent, at < windows.end(i)]
                pixel.append(at if isinstance(windows, Sliding) else clamped(at, windows.extent))
            return reducer(term(place, self.moved(place, pixel)), axis=taps, where=te.all(*inside))

        return te.compute(list(map(index, self.result_shape(x.shape))), reduced, name)

    def _totals(self, x: te.Tensor, reducer: Callable[..., ir.Expr], filler: float) -> te.Tensor:
        shape = list(map(index, self.result_shape(x.shape)))
        if self.is_whole:
            whole = Sweep(x.shape, self.axes)
            return whole.total(reducer, lambda *i: widened(x(*i)), "pooled", shape)
        sliding = [windows for windows in self.windows if isinstance(windows, Sliding)]
        if len(sliding) < len(self.windows):
            return self.by_taps(reducer, lambda _, pixel: widened(x(*pixel)), x, "pooled")

        starts_outside = [not is_fixed_at(w.padding[0], 0) for w in sliding]
        ends_outside = [not is_at_least(w.padding[0] + w.extent, w.reach) for w in sliding]

        def padded(*place: ir.Expr) -> ir.Expr:
            pixel = [i - w.padding[0] for w, i in self.at(place)]
            inside = [*compress((at >= 0 for at in pixel), starts_outside)]
            inside += compress(map(lt, pixel, (w.extent for w in sliding)), ends_outside)
            value = widened(x(*self.moved(place, pixel)))
            return (
                te.if_then_else(te.all(*inside), value, number(filler, value)) if inside else value
            )

        image = x
        if any(starts_outside + ends_outside) or dtypes.computed_in(str(x.dtype)) != x.dtype:
            reach = self.moved(x.shape, [index(w.reach) for w in sliding])
            image = te.compute(reach, padded, "padded")
        taps = [te.reduce_axis((index(0), index(w.taps)), "tap") for w in sliding]

        def reduced(*place: ir.Expr) -> ir.Expr:
            steps = zip(self.at(place), taps, strict=True)
            pixel = [i * w.stride + k.var * w.dilation for (w, i), k in steps]
            return reducer(image(*self.moved(place, pixel)), axis=taps)

        return te.compute(shape, reduced, "pooled")
