"""Where the windows of a pooling lie, and the checks of the arguments that say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import index, ir, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_at_least, is_fixed_at, is_same, larger

MAX_STEP = 2**31


def pair(name: str, value: Any) -> tuple[int, int]:
    expected = "a whole number from 1 to 2**31, or a pair of them for rows and columns"
    numbers = arguments.whole_numbers(name, value, expected)
    if len(numbers) not in (1, 2) or not all(1 <= number <= MAX_STEP for number in numbers):
        raise arguments.refuse(name, value, expected)
    return numbers[0], numbers[-1]


def four_paddings(name: str, value: Any) -> tuple[Any, ...]:
    """An open one is what "SAME" made of an open extent."""
    expected = "[rows, columns] or [top, bottom, left, right], each from 0 to 2**31"
    numbers = arguments.extents(name, value, expected)
    if len(numbers) not in (1, 2, 4) or not all(0 <= number <= MAX_STEP for number in numbers):
        raise arguments.refuse(name, value, expected)
    return tuple(number for number in numbers for _ in range(4 // len(numbers)))


def same_padding(extent: Any, taps: int, stride: int) -> tuple[Any, Any]:
    total = larger((-(-extent // stride) - 1) * stride + taps - extent, 0)
    return total // 2, total - total // 2


@dataclass(frozen=True)
class Sliding:
    """Windows of one size along an axis of `extent` pixels, which start and end in the padding."""

    extent: Any
    taps: int
    stride: int
    padding: Sequence[Any] = (0, 0)
    ceil_mode: bool = False

    @property
    def count(self) -> int:
        room = self.extent + sum(self.padding) - self.taps
        return (room + (self.stride - 1) * self.ceil_mode) // self.stride + 1

    @property
    def is_whole(self) -> bool:
        """Whether one window holds just the axis."""
        is_one = is_fixed_at(self.count, 1) and is_fixed_at(self.padding[0], 0)
        return is_one and is_same(self.taps, self.extent)

    @property
    def overlap(self) -> int:
        """The most windows that hold one pixel."""
        return -(-self.taps // self.stride)

    @property
    def reach(self) -> int:
        """From the start of the first window to the end of the last."""
        return (self.count - 1) * self.stride + self.taps

    def start(self, window: ir.Expr) -> ir.Expr:
        return window * self.stride - self.padding[0]

    def end(self, window: ir.Expr) -> ir.Expr:
        return self.start(window) + self.taps

    def last_started(self, pixel: ir.Expr) -> ir.Expr:
        """The last window that starts at or before a pixel, were there no end to them."""
        return (pixel + self.padding[0]) // self.stride

    def size(self, window: ir.Expr, exclusive: bool) -> ir.Expr:
        """The pixels in a window, and unless `exclusive` its padding too."""
        before, after = (0, 0) if exclusive else self.padding
        if is_same(before, self.padding[0]) and is_at_least(
            before + self.extent + after, self.reach
        ):
            return index(self.taps)
        first = tirx.Max(self.start(window), index(-before))
        return tirx.Max(tirx.Min(self.end(window), index(self.extent + after)) - first, index(0))


@dataclass(frozen=True)
class Adaptive:
    """`count` windows that share out an axis which they may not divide, and then overlap."""

    extent: Any
    count: int

    @property
    def taps(self) -> int:
        return self.extent // self.count + 2

    @property
    def is_whole(self) -> bool:
        return self.count == 1

    @property
    def overlap(self) -> int:
        return 1 if self.is_whole else self.count // self.extent + 2

    def start(self, window: ir.Expr) -> ir.Expr:
        return window * self.extent // self.count

    def end(self, window: ir.Expr) -> ir.Expr:
        return ((window + 1) * self.extent + self.count - 1) // self.count

    def last_started(self, pixel: ir.Expr) -> ir.Expr:
        return ((pixel + 1) * self.count - 1) // self.extent

    def size(self, window: ir.Expr, exclusive: bool) -> ir.Expr:
        return self.end(window) - self.start(window)


Windows = Sliding | Adaptive


def clamped(position: ir.Expr, extent: Any) -> ir.Expr:
    return tirx.Max(tirx.Min(position, index(extent - 1)), index(0))
