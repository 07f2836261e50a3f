"""Where the windows of a pooling lie, and the checks of the arguments that say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import index, ir, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_at_least, is_fixed_at, is_same, larger, smaller
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError

MAX_STEP = 2**31


def per_axis(name: str, value: Any, axes: int, low: int = 1) -> tuple[int, ...]:
    expected = f"a whole number from {low} to 2**31, or one for each of the {axes} axes of pixels"
    numbers = arguments.whole_numbers(name, value, expected)
    if len(numbers) not in (1, axes) or not all(low <= number <= MAX_STEP for number in numbers):
        raise arguments.refuse(name, value, expected)
    return numbers * (axes // len(numbers))


def both_sides(name: str, value: Any, axes: int, low: int = 0) -> tuple[Any, ...]:
    """The padding before and after each axis. An open one is what "same" made of an open extent."""
    expected = (
        f"one number, one for each of the {axes} axes of pixels, or two for each as "
        f"[before, after, ...], from {'-2**31' if low else 0} to 2**31"
    )
    numbers = arguments.extents(name, value, expected)
    if len(numbers) not in (1, axes, 2 * axes) or not all(low <= n <= MAX_STEP for n in numbers):
        raise arguments.refuse(name, value, expected)
    return tuple(number for number in numbers for _ in range(2 * axes // len(numbers)))


def same_padding(extent: Any, taps: int, stride: int) -> tuple[Any, Any]:
    total = larger((-(-extent // stride) - 1) * stride + taps - extent, 0)
    return total // 2, total - total // 2


def padding_from(value: Any, same: Sequence[Sequence[Any]], low: int = 0) -> tuple[Any, ...]:
    """`both_sides`, from numbers or from a name. `same` is what "same" means for each axis."""
    if not isinstance(value, str):
        return both_sides("padding", value, len(same), low)
    name = arguments.one_of("padding", value, ("valid", "same", "same_lower"))
    sides = (side for pair in same for side in pair[:: -1 if name == "same_lower" else 1])
    return tuple(0 if name == "valid" else side for side in sides)


def pixel_axes(x: Spec, channels_last: bool = False) -> range:
    if not 3 <= x.ndim <= 5:
        layout = "[N, *pixels, C]" if channels_last else "[N, C, *pixels]"
        raise ArgumentError(f"x is {x}; expected {layout}, with 1 to 3 axes of pixels")
    return range(1, x.ndim - 1) if channels_last else range(2, x.ndim)


def span_of(taps: int, dilation: int) -> int:
    """From a window's first tap to its last."""
    return (taps - 1) * dilation + 1


@dataclass(frozen=True)
class Sliding:
    """Windows of one size along an axis of `extent` pixels, which start and end in the padding."""

    extent: Any
    taps: int
    stride: int
    padding: Sequence[Any] = (0, 0)
    ceil_mode: bool = False
    dilation: int = 1
    starts_inside: bool = False
    """Whether the window that `ceil_mode` adds must start before the image ends."""

    @property
    def span(self) -> int:
        return span_of(self.taps, self.dilation)

    @property
    def count(self) -> int:
        before, after = self.padding
        last_start = after - self.span
        if self.ceil_mode:
            latest = larger(last_start, -1)
            last_start += self.stride - 1
            last_start = smaller(last_start, latest) if self.starts_inside else last_start
        return (self.extent + before + last_start) // self.stride + 1

    @property
    def is_whole(self) -> bool:
        """Whether one window holds just the axis."""
        is_one = is_fixed_at(self.count, 1) and is_fixed_at(self.padding[0], 0)
        return is_one and self.dilation == 1 and is_same(self.taps, self.extent)

    @property
    def reach(self) -> int:
        """From the start of the first window to the end of the last."""
        return (self.count - 1) * self.stride + self.span

    def start(self, window: ir.Expr) -> ir.Expr:
        return window * self.stride - self.padding[0]

    def end(self, window: ir.Expr) -> ir.Expr:
        return self.start(window) + self.span

    def size(self, window: ir.Expr, exclusive: bool) -> ir.Expr:
        """The pixels in a window, and unless `exclusive` its padding too."""
        before, after = (0, 0) if exclusive else self.padding
        if is_same(before, self.padding[0]) and is_at_least(
            before + self.extent + after, self.reach
        ):
            return index(self.taps)
        first, beyond = (
            (index(edge + self.dilation - 1) - self.start(window)) // self.dilation
            for edge in (-before, self.extent + after)
        )
        return tirx.Max(tirx.Min(beyond, index(self.taps)) - tirx.Max(first, index(0)), index(0))


@dataclass(frozen=True)
class Adaptive:
    """`count` windows that share out an axis which they may not divide, and then overlap."""

    extent: Any
    count: int
    dilation = 1

    @property
    def taps(self) -> int:
        return self.extent // self.count + 2

    @property
    def is_whole(self) -> bool:
        return is_fixed_at(self.count, 1)

    def start(self, window: ir.Expr) -> ir.Expr:
        return window * self.extent // self.count

    def end(self, window: ir.Expr) -> ir.Expr:
        return ((window + 1) * self.extent + self.count - 1) // self.count

    def size(self, window: ir.Expr, exclusive: bool) -> ir.Expr:
        return self.end(window) - self.start(window)


Windows = Sliding | Adaptive


def shared_out(extent: Any, count: Any) -> Windows:
    if not isinstance(extent, int) or not isinstance(count, int) or extent % count:
        return Adaptive(extent, count)
    return Sliding(extent, extent // count, extent // count)


def clamped(position: ir.Expr, extent: Any) -> ir.Expr:
    return tirx.Max(tirx.Min(position, index(extent - 1)), index(0))
