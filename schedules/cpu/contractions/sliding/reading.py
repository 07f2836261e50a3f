"""Reads a contraction as a filter that slides over the last two axes of an image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops._tvm import INDEX, dtype_of, find_all, identity, ir, tirx, tvm_ffi
from compiler_ops.schedules.cpu.contractions.borders import Padded
from compiler_ops.schedules.products import Contraction, Dimension, Operand, at, size
from compiler_ops.targets.linear import Linear, linear_form, symbol_of
from compiler_ops.targets.rounding import ceil_divide

# The taps of one step of the depth go to one total, with no partial sums.
_MOST_TAPS = 4096

Producers = Mapping[int, tirx.BufferStore]
"""The maps that may be computed where they are read, by the buffers that they fill."""


@dataclass(frozen=True)
class Window:
    """Along one axis, tap `t + period` reads for a pixel what tap `t` does `gap` pixels on.

    So each of the first `period` taps starts a phase: a row of pixels that its later taps share.
    """

    pixels: Dimension
    taps: Dimension
    stride: int = 1
    period: int = 1
    gap: int = 1

    def steps(self, phase: Any = 0) -> Any:
        """How many taps a phase has."""
        whole, rest = divmod(self.taps.extent, self.period)
        return ceil_divide(self.taps.extent - phase, self.period) if rest else whole

    def reach(self, phase: Any = 0) -> Any:
        """How many more pixels a phase has than the result."""
        return (self.steps(phase) - 1) * self.gap

    def unrolled(self) -> "Window":
        """With a phase for each tap."""
        return replace(self, period=self.taps.extent)


@dataclass(frozen=True)
class Sliding:
    found: Contraction
    image: Padded
    source: ir.Var
    """What the contraction reads as its image. A map that fills it may be part of `image`."""
    spacing: int
    """How far apart it holds the pixels of neighbouring lanes."""
    other: Operand
    """The filters, or for their gradient the result's gradient."""
    down: Window
    across: Window
    batch: tuple[Dimension, ...]
    members: tuple[Dimension, ...]
    """The axes of the result along which the image is the same, as the filters of a group are."""
    depth: tuple[Dimension, ...]
    """The reduced axes that are no part of a window."""

    @property
    def taps(self) -> tuple[Dimension, Dimension]:
        return self.down.taps, self.across.taps

    @property
    def sums_pixels(self) -> bool:
        return self.across.pixels in self.found.reduced


def read_sliding(found: Contraction, producers: Producers, lanes: int) -> Sliding | None:
    """As a convolution, or as the gradient of its filters if that has much the longer rows."""
    if not all(axis.span for axis in (*found.spatial, *found.reduced)):
        return None
    if any(x.source.same_as(found.finish.buffer) for x in find_all(found.finish, ir.TensorLoad)):
        return None  # It updates its result in place, and so must store each element just once.
    ways = [(found.spatial, found.reduced), (found.reduced, found.spatial)]
    if found.spatial and 2 * found.spatial[-1].span <= lanes:
        # The channels may come last, in groups or not, and be too few for a vector.
        ways += [(found.spatial[:-count], found.reduced) for count in (1, 2)]
    readings = (
        _read(found, producers, image, other, *axes)
        for axes in ways
        for image, other in (found.operands, found.operands[::-1])
    )
    return max(
        filter(None, readings),
        key=lambda x: x.across.pixels.span * (2 if x.sums_pixels else 3),
        default=None,
    )


def slope(found: Contraction, position: ir.Expr, axis: Dimension) -> int | None:
    """How far an index moves at each step of an axis, unless that varies."""
    axes = (*found.spatial, *found.reduced)
    known = {each.key: Linear.variable(each.var, 0, each.span + 1) for each in axes}
    form = linear_form(position, {**found.stand_ins, **known})
    if form is None or (step := form.stride(symbol_of(known[axis.key]))) is None:
        return None
    # With stand-ins for open extents, a step that follows them would look constant.
    factors = (x for x in find_all(position, tirx.Mul) if Operand(x).follows(axis))
    return step if all(tirx.IntImm in (type(x.a), type(x.b)) for x in factors) else None


def slack_in(test: ir.Expr) -> ir.Expr | None:
    """For an inequality of indices, what is positive where it holds."""
    if not isinstance(test, tirx.LT | tirx.LE | tirx.GT | tirx.GE) or dtype_of(test.a) != INDEX:
        return None
    low, high = (test.a, test.b) if isinstance(test, tirx.LT | tirx.LE) else (test.b, test.a)
    return high - low + int(isinstance(test, tirx.LE | tirx.GE))


def _read(
    found: Contraction,
    producers: Producers,
    image: Operand,
    other: Operand,
    pixels: Sequence[Dimension],
    taps: Sequence[Dimension],
) -> Sliding | None:
    is_forward = taps is found.reduced
    axes = [x for x in pixels[-2:] if image.follows(x) and other.follows(x) != is_forward]
    if (main := image.largest_load) is None or not axes or axes[-1] is not pixels[-1]:
        return None
    is_last = axes[-1] in (*found.spatial[-1:], *found.reduced[-1:])
    if is_last and found.stride([found.finish] if is_forward else other.loads, axes[-1:]) != 1:
        return None
    candidates = [x for x in taps if isinstance(x.extent, int) and other.follows(x) == is_forward]
    windows = [_window(found, main, axis, axes, candidates) for axis in axes]
    down, across = [None, *windows][-2:]
    if across is None or (spacing := found.stride([main], axes[-1:])) is None:
        return None
    if not (spacing == across.stride if is_last else across.taps.extent > 1):
        return None
    down = down or Window(_unit(), _unit())
    for window in (down, across):
        if window.gap < 0:  # As in a derived gradient. A sum may take its taps in any order.
            if not is_forward:
                return None
            back = {window.taps.key: window.taps.extent - 1 - window.taps.var}
            image, other = (Operand(at(operand.value, back)) for operand in (image, other))
    down, across = (replace(window, gap=abs(window.gap)) for window in (down, across))
    if not _is_an_element(image.value):
        down, across = down.unrolled(), across.unrolled()

    value = _with_producer(image.value, main.source, producers)
    padded = Padded.of(value)
    if find_all(padded.outside, (ir.Var, ir.TensorLoad)):
        padded = Padded((), value, tirx.const(0, found.dtype))
    own = down.pixels, across.pixels, down.taps, across.taps
    rest = [axis for axis in found.spatial if axis not in own]
    depth = [axis for axis in found.reduced if axis not in own]
    count = down.taps.extent * across.taps.extent
    is_matrix = count == 1 and not (is_forward and (padded.tests or across.stride > 1))
    if is_matrix or count > _MOST_TAPS or (is_forward and not isinstance(size(depth), int)):
        return None
    batch = tuple(axis for axis in rest if image.follows(axis) or not isinstance(axis.extent, int))
    members = tuple(axis for axis in rest if axis not in batch)
    return Sliding(
        found, padded, main.source, spacing, other, down, across, batch, members, tuple(depth)
    )


def _window(
    found: Contraction,
    load: ir.TensorLoad,
    axis: Dimension,
    axes: Sequence[Dimension],
    taps: Sequence[Dimension],
) -> Window | None:
    """Its gap is negative if the taps run against the pixels."""

    def indices(along: Dimension) -> list[ir.Expr]:
        return [position for position in load.indices if Operand(position).follows(along)]

    position, *others = indices(axis) or [None]
    stride = None if others or position is None else slope(found, position, axis)
    if stride is None or stride < 1:
        return None
    beside = [x for x in (*axes, *taps) if x is not axis and Operand(position).follows(x)]
    is_paired = len(beside) == 1 and beside[0] in taps and len(indices(beside[0])) == 1
    if not is_paired or not (dilation := slope(found, position, tap := beside[0])):
        return Window(axis, _unit(), stride)
    common = math.gcd(stride, dilation)
    return Window(axis, tap, stride, min(stride // common, tap.extent), dilation // common)


def _unit() -> Dimension:
    return Dimension(tirx.Var("unit", INDEX), 1)


def _is_an_element(value: ir.Expr) -> bool:
    if isinstance(value, tirx.Cast):
        return _is_an_element(value.value)
    return isinstance(value, ir.TensorLoad)


def _with_producer(value: ir.Expr, source: ir.Var, producers: Producers) -> ir.Expr:
    if (store := producers.get(identity(source))) is None:
        return value

    def computed(load: ir.TensorLoad) -> ir.Expr:
        if not load.source.same_as(source):
            return load
        return at(store.value, dict(zip(map(identity, store.indices), load.indices, strict=True)))

    return tvm_ffi.structural_map(value, (ir.TensorLoad, computed))
