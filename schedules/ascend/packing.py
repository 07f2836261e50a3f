"""Stores an operand that the Cube's loads cannot follow, once, in an order that they can.

A convolution's image is stored with its padding, and with its channels last. Its windows still
overlap there, so it is never much larger than the image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import dtype_of, find_all, index, ir, new_buffer, tirx, tvm_ffi
from compiler_ops.schedules.ascend.indices import Indices
from compiler_ops.schedules.npu.blocks import nest, new_axis
from compiler_ops.schedules.products import Dimension, Operand, at
from compiler_ops.schedules.writer import least, most
from compiler_ops.targets.linear import Linear, linear_form, symbol_of


@dataclass(frozen=True)
class Window:
    """An operand follows these two axes only as `position * stride + tap * dilation`."""

    position: Dimension
    tap: Dimension
    stride: int
    dilation: int
    """The two have no common factor, and the stride is positive."""


def windows_of(
    value: ir.Expr, side: Sequence[Dimension], depth: Sequence[Dimension], indices: Indices
) -> list[Window]:
    windows: list[Window] = []
    for position in side:
        free = (tap for tap in depth if all(tap is not found.tap for found in windows))
        found = (_window(value, position, tap, indices) for tap in free)
        windows += [window] if (window := next(filter(None, found), None)) else []
    return windows


def _window(value: ir.Expr, position: Dimension, tap: Dimension, indices: Indices) -> Window | None:
    # With no bounds, no part of an index is dropped for being small.
    p, t = (Linear.variable(axis.var, -math.inf, math.inf) for axis in (position, tap))
    known, symbols = {**indices.known, position.key: p, tap.key: t}, (symbol_of(p), symbol_of(t))
    sums = (linear_form(x, known) for x in find_all(value, (tirx.Add, tirx.Sub)))
    steps = ([form.stride(symbol) or 0 for symbol in symbols] for form in sums if form)
    stride, dilation = next(filter(all, steps), (0, 0))
    if not stride:
        return None
    common = math.gcd(stride, dilation) * (1 if stride > 0 else -1)
    stride, dilation = stride // common, dilation // common
    shift = dict(zip(symbols, (p + dilation, t - stride), strict=True))
    moved: list[Linear] = []

    def visit(node: ir.Expr) -> Any:
        if (form := linear_form(node, known)) is None:
            return None
        moved.extend([form] * (form.substitute(shift) != form))
        return tvm_ffi.WalkResult.SKIP

    tvm_ffi.structural_walk(value, [(ir.Expr, visit)], order="pre")
    return None if moved else Window(position, tap, stride, dilation)


def pack(
    name: str,
    value: ir.Expr,
    order: Sequence[Dimension],
    windows: Sequence[Window],
    always: Sequence[Dimension] = (),
) -> tuple[tirx.Stmt, ir.Expr]:
    """The stage, and a load of what it stores. It has the axes that the value follows, and those
    in `always`. A window takes the place of its `position`."""
    axes, positions, place = [], [], dict[int, Any]()
    taps = [window.tap for window in windows]
    for axis in (x for x in order if x not in taps and (x in always or Operand(value).follows(x))):
        window = next((window for window in windows if window.position is axis), None)
        if window is None:
            axes.append(axis)
            positions.append(axis.var)
            continue
        tap, stride, dilation = window.tap, window.stride, window.dilation
        reach = (axis.extent - 1) * stride + (tap.extent - 1) * dilation + 1
        if not isinstance(reach, int):  # With no windows, nothing of the image need exist.
            reach = most(reach, 0) * most(least(least(axis.extent, tap.extent), 1), 0)
        axes.append(along := new_axis("along", reach))
        positions.append(axis.var * stride + tap.var * dilation)
        # Any position and tap that add up to this place will do, in their ranges or not.
        a = pow(stride, -1, dilation)
        place |= {axis.key: along.var * a, tap.key: along.var * ((1 - a * stride) // dilation)}
    buffer = new_buffer(name, [axis.extent for axis in axes], dtype_of(value))
    place = {key: index(position) for key, position in place.items()}
    store = tirx.BufferStore(buffer, at(value, place), [axis.var for axis in axes])
    return nest(name, axes, store), tirx.BufferLoad(buffer, positions)
