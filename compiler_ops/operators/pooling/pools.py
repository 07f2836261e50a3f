"""Max and average pooling of images, and its gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_at_least, is_fixed_at, plain
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import number, widened
from compiler_ops.operators.normalization.norms import LAYOUTS
from compiler_ops.operators.pooling import cases as cases
from compiler_ops.operators.pooling.windows import (
    Adaptive,
    Sliding,
    Windows,
    clamped,
    four_paddings,
    pair,
    same_padding,
)
from compiler_ops.operators.reductions.extremes import position_if_equal
from compiler_ops.operators.reductions.sweeps import Place, Sweep


@dataclass(frozen=True)
class _Pooling:
    """The windows along the two axes of pixels, of which the first is `axis`."""

    axis: int
    windows: tuple[Windows, ...]

    @staticmethod
    def of(
        shape: Sequence[Any],
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        data_format: str,
        adaptive: bool,
    ) -> "_Pooling":
        axis = 1 if data_format == "NHWC" else 2

        def along(k: int) -> Windows:
            extent, size = plain(shape[axis + k]), kernel_size[k]
            if not adaptive:
                return Sliding(extent, size, stride[k], padding[2 * k : 2 * k + 2], ceil_mode)
            if not isinstance(extent, int) or extent % size:
                return Adaptive(extent, size)
            return Sliding(extent, extent // size, extent // size)

        return _Pooling(axis, (along(0), along(1)))

    def at(self, place: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Each axis's windows, with its part of a place."""
        return list(zip(self.windows, place[self.axis :], strict=False))

    def moved(self, place: Sequence[Any], pixel: Sequence[Any]) -> list[Any]:
        return [*place[: self.axis], *pixel, *place[self.axis + 2 :]]

    def result_shape(self, shape: Sequence[Any]) -> list[Any]:
        return self.moved(shape, [windows.count for windows in self.windows])

    def size(self, place: Place, exclusive: bool, dtype: str) -> ir.Expr:
        rows, columns = (index(w.size(i, exclusive)).astype("int32") for w, i in self.at(place))
        return rows.astype(dtype) * columns.astype(dtype)

    def number_of(self, place: Place) -> ir.Expr:
        return place[self.axis] * self.windows[1].extent + place[self.axis + 1]

    def by_taps(
        self, reducer: Callable[..., ir.Expr], term: Callable[..., ir.Expr], x: te.Tensor, name: str
    ) -> te.Tensor:
        """Reduce `term(window, pixel)` over the pixels of each window, testing every tap."""
        taps = [te.reduce_axis((index(0), index(w.taps)), "tap") for w in self.windows]

        def reduced(*place: ir.Expr) -> ir.Expr:
            pixel, inside = [], []
            for (windows, i), tap in zip(self.at(place), taps, strict=True):
                at = windows.start(i) + tap.var
                inside += [at >= 0, at < windows.extent, at < windows.end(i)]
                pixel.append(clamped(at, windows.extent))
            return reducer(term(place, self.moved(place, pixel)), axis=taps, where=te.all(*inside))

        return te.compute(list(map(index, self.result_shape(x.shape))), reduced, name)

    def totals(self, x: te.Tensor, reducer: Callable[..., ir.Expr], filler: float) -> te.Tensor:
        shape = list(map(index, self.result_shape(x.shape)))
        if all(windows.is_whole for windows in self.windows):
            whole = Sweep(x.shape, [self.axis, self.axis + 1])
            return whole.total(reducer, lambda *i: widened(x(*i)), "pooled", shape)
        sliding = [windows for windows in self.windows if isinstance(windows, Sliding)]
        if len(sliding) < 2:
            return self.by_taps(reducer, lambda _, pixel: widened(x(*pixel)), x, "pooled")

        def padded(*place: ir.Expr) -> ir.Expr:
            pixel = [i - w.padding[0] for w, i in self.at(place)]
            inside = [
                at >= 0
                for w, at in zip(sliding, pixel, strict=True)
                if not is_fixed_at(w.padding[0], 0)
            ]
            inside += [
                at < w.extent
                for w, at in zip(sliding, pixel, strict=True)
                if not is_at_least(w.padding[0] + w.extent, w.reach)
            ]
            value = widened(x(*self.moved(place, pixel)))
            return (
                te.if_then_else(te.all(*inside), value, number(filler, value)) if inside else value
            )

        image = te.compute(self.moved(x.shape, [index(w.reach) for w in sliding]), padded, "padded")
        taps = [te.reduce_axis((index(0), index(w.taps)), "tap") for w in sliding]

        def reduced(*place: ir.Expr) -> ir.Expr:
            pixel = [i * w.stride + k.var for (w, i), k in zip(self.at(place), taps, strict=True)]
            return reducer(image(*self.moved(place, pixel)), axis=taps)

        return te.compute(shape, reduced, "pooled")


def _check(x: Spec, **given: Any) -> dict[str, Any]:
    if x.ndim != 4:
        raise ArgumentError(f"x is {x}; expected four axes")
    arguments.one_of("pooling_type", given["pooling_type"], ("max", "avg"))
    layout = arguments.one_of("data_format", given["data_format"], LAYOUTS)
    algorithm = arguments.one_of(
        "padding_algorithm", given["padding_algorithm"], ("EXPLICIT", "SAME", "VALID")
    )
    flags = ("ceil_mode", "exclusive", "global_pooling", "adaptive")
    ceil_mode, exclusive, is_global, adaptive = (arguments.flag(n, given[n]) for n in flags)
    pixels = x.shape[1:3] if layout == "NHWC" else x.shape[2:]
    if not all(pixels) or math.prod(pixels) >= 2**31:
        raise ArgumentError(f"x is {x}; expected from 1 to 2**31 - 1 pixels in each {layout} image")
    kernel_size = (1, 1) if is_global else pair("kernel_size", given["kernel_size"])
    stride, padding = pair("stride", given["stride"]), four_paddings("padding", given["padding"])
    adaptive |= is_global
    if algorithm == "VALID" or adaptive:
        padding = (0, 0, 0, 0)
    elif algorithm == "SAME":
        padding = sum(map(same_padding, pixels, kernel_size, stride), ())
    pooling = _Pooling.of(x.shape, kernel_size, stride, padding, ceil_mode, layout, adaptive)
    if any(windows.count < 1 for windows in pooling.windows):
        raise ArgumentError(
            f"x is {x} and kernel_size is {list(kernel_size)}; "
            f"expected windows that fit the {layout} image, with padding {list(padding)}"
        )
    return {
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": padding,
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "global_pooling": is_global,
        "adaptive": adaptive,
        "padding_algorithm": "EXPLICIT",
    }


@operator(
    reference=cases.reference,
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=cases.samples,
    invalid=cases.invalid,
)
def pool2d(
    x: te.Tensor,
    pooling_type: str,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> te.Tensor:
    """The "max" or the "avg" of each window of "NCHW" or "NHWC" images. A NaN in one gives NaN.

    `padding` is `[rows, columns]` or `[top, bottom, left, right]`. The `padding_algorithm` "VALID"
    drops it, and "SAME" makes it such that there are `ceil(extent / stride)` windows. `ceil_mode`
    adds a last window that is cut short. Padding never wins a maximum, and counts in an average
    only if `exclusive` is false. A window with nothing to count gives -inf or NaN.

    With `adaptive`, `kernel_size` is the result's height and width. `global_pooling` makes each
    image one window. Both ignore `stride` and `padding`.
    """
    pooling = _Pooling.of(x.shape, kernel_size, stride, padding, ceil_mode, data_format, adaptive)
    is_max = pooling_type == "max"
    totals = pooling.totals(x, te.max, -math.inf) if is_max else pooling.totals(x, te.sum, 0)
    if is_max and totals.dtype == x.dtype:
        return totals

    def finished(*i: ir.Expr) -> ir.Expr:
        size = pooling.size(i, exclusive, str(totals.dtype))
        return (totals(*i) if is_max else tirx.Div(totals(*i), size)).astype(x.dtype)

    return te.compute(totals.shape, finished, "pool2d")


def _check_grad(x: Spec, y: Spec, dy: Spec, **given: Any) -> dict[str, Any]:
    normal = given | _check(x, **given)
    names = ("kernel_size", "stride", "padding", "ceil_mode", "data_format", "adaptive")
    pooling = _Pooling.of(x.shape, *(normal[name] for name in names))
    result = Spec(tuple(pooling.result_shape(x.shape)), x.dtype)
    if y != result or dy != result:
        raise ArgumentError(f"y is {y} and dy is {dy}; expected both to be {result}, as x is {x}")
    return normal


@operator(
    reference=cases.gradient_reference,
    dtypes=dtypes.FLOATS,
    check=_check_grad,
    samples=cases.gradient_samples,
    invalid=cases.gradient_invalid,
)
def pool2d_grad(
    x: te.Tensor,
    y: te.Tensor,
    dy: te.Tensor,
    pooling_type: str,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> te.Tensor:
    """The gradient of `y = pool2d(x, ...)` with respect to `x`, given that of `y`.

    A maximum's gradient goes to the first pixel of its window that equals it, in row-major order,
    or to the first NaN.
    """
    pooling = _Pooling.of(x.shape, kernel_size, stride, padding, ceil_mode, data_format, adaptive)
    dtype = dtypes.computed_in(str(x.dtype))

    def candidate(window: Place, pixel: Place) -> ir.Expr:
        return position_if_equal(widened(x(*pixel)), widened(y(*window)), pooling.number_of(pixel))

    def share(*i: ir.Expr) -> ir.Expr:
        return tirx.Div(widened(dy(*i)), pooling.size(i, exclusive, dtype))

    is_max = pooling_type == "max"
    winners = pooling.by_taps(te.min, candidate, x, "winners")
    shares = dy if is_max else te.compute(dy.shape, share, "shares")
    backs = [te.reduce_axis((index(0), index(w.overlap)), "back") for w in pooling.windows]

    def gradient(*pixel: ir.Expr) -> ir.Expr:
        numbers, holds = [], []
        for (windows, i), back in zip(pooling.at(pixel), backs, strict=True):
            at = windows.last_started(i) - back.var
            holds += [at >= 0, at < windows.count, i < windows.end(at)]
            numbers.append(clamped(at, windows.count))
        window = pooling.moved(pixel, numbers)
        if is_max:
            holds.append(tirx.EQ(winners(*window), pooling.number_of(pixel).astype("int32")))
        return te.sum(widened(shares(*window)), axis=backs, where=te.all(*holds))

    total = te.compute(x.shape, gradient, "gradient")
    if total.dtype == x.dtype:
        return total
    return te.compute(x.shape, lambda *i: total(*i).astype(x.dtype), "pool2d_grad")
