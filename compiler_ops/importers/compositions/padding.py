"""Padding by counts that may be negative or open, with a value that may be data."""

from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration.extents import is_at_least, larger
from compiler_ops.declaration.open_extents import open_extents_in
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.core.net import Net


def padded(
    net: Net, x: Variable, counts: Sequence[Sequence[Any]], mode: str = "constant", value: Any = 0
) -> Variable:
    """`pad`, with a `(before, after)` for each axis.

    A negative count crops. That comes first in the modes that copy elements, and may reach into a
    constant border.
    """
    extents = [extent + sum(pair) for extent, pair in zip(x.shape(), counts, strict=True)]
    net.assume(lambda: all(n >= 0 for n in extents), f"no negative extent, unlike {extents}")
    added = [(larger(before, 0), larger(after, 0)) for before, after in counts]
    if mode == "constant":
        return _cropped(net, _grown(net, x, added, mode, value), counts)
    return _grown(net, _cropped(net, x, counts), added, mode, value)


def _cropped(net: Net, x: Variable, counts: Sequence[Sequence[Any]]) -> Variable:
    for axis, (extent, pair) in enumerate(zip(x.shape(), counts, strict=True)):
        first, last = (0 if is_at_least(count, 0) else larger(-count, 0) for count in pair)
        x = arrays.sliced(net, x, axis, first, larger(extent - last, 0) if last != 0 else extent)
    return x


def _grown(net: Net, x: Variable, added: list[tuple[Any, Any]], mode: str, value: Any) -> Variable:
    if all(pair == (0, 0) for pair in added):
        return x
    if mode != "constant":
        if open_extents_in(added):
            raise UnsupportedError(f"it pads by {added}; expected fixed counts in mode {mode!r}")
        return net.pad(x, added, mode)
    if net.is_known(value) and not open_extents_in(added, net.number("value", value)):
        return net.pad(x, added, mode, net.number("value", value))
    for axis, pair in enumerate(added):
        shapes = ([*x.shape()[:axis], count, *x.shape()[axis + 1 :]] for count in pair)
        before, after = (arrays.full(net, shape, value, x.type()) for shape in shapes)
        parts = [part for part in (before, x, after) if part is x or part.shape()[axis] != 0]
        x = net.concat(parts, axis) if len(parts) > 1 else x
    return x
