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
    """`pad`, with a `(before, after)` for each axis. A negative count crops, before the rest pad."""
    added = []
    for axis, (extent, pair) in enumerate(zip(x.shape(), counts, strict=True)):
        x, own = _cropped(net, x, axis, extent, *pair)
        added.append(own)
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


def _cropped(
    net: Net, x: Variable, axis: int, extent: Any, before: Any, after: Any
) -> tuple[Variable, tuple[Any, Any]]:
    """With what is left to add. A crop past the other end of a fixed extent takes from its border."""
    first, last = (0 if is_at_least(count, 0) else larger(-count, 0) for count in (before, after))
    kept, added = extent - first - last, (larger(before, 0), larger(after, 0))
    if not open_extents_in(kept, added) and -sum(added) <= kept < 0:
        return arrays.sliced(net, x, axis, 0, 0), (0, sum(added) + kept)
    if not open_extents_in(before, after):
        net.assume(lambda: kept >= 0, f"at least {first + last} elements to crop, unlike {extent}")
    return arrays.sliced(
        net, x, axis, first, larger(extent - last, 0) if last != 0 else extent
    ), added
