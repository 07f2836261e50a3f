"""Branches and loops that do not depend on data. A branch is chosen, and a loop unrolled."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open, open_extents_in
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net

MAX_TURNS = 1024

Body = Callable[..., list[Variable]]


def _holds(net: Net, condition: Variable) -> bool:
    if not net.decides(condition):
        raise UnsupportedError(
            "its condition depends on the values of the inputs, or on an open extent; "
            "expected one that follows from constants and fixed shapes"
        )
    return bool(net.number("the condition", condition))


def _stacked(net: Net, turns: Sequence[Sequence[Variable]], axes: Sequence[int]) -> list[Variable]:
    columns = zip(*turns, strict=True)
    return [arrays.stacked(net, xs, axes[k] if axes else 0) for k, xs in enumerate(columns)]


def _too_long(turns: Any) -> UnsupportedError:
    return UnsupportedError(f"it takes {turns} turns; expected a fixed number, up to {MAX_TURNS}")


@converts("If")
def branch(net: Net, condition: Variable, then_branch: Body, else_branch: Body) -> list[Variable]:
    return then_branch() if _holds(net, condition) else else_branch()


@converts("Loop")
def loop(
    net: Net,
    most: Variable | None = None,
    goes_on: Variable | None = None,
    *state: Variable,
    body: Body,
) -> list[Variable]:
    count = math.inf if most is None else net.integer("its number of turns", most)
    if is_open(count):
        raise _too_long(count)
    is_tested, turns = goes_on is not None, list[list[Variable]]()
    condition = goes_on or net.literal(True, "bool")
    while len(turns) < count and (not is_tested or _holds(net, condition)):
        if len(turns) == MAX_TURNS:
            raise _too_long(f"over {MAX_TURNS}")
        condition, *results = body(net.literal(len(turns), "int64"), condition, *state)
        state = tuple(results[: len(state)])
        turns.append(results[len(state) :])
    return [*state, *_stacked(net, turns, ())]


@converts("Scan")
def scan(
    net: Net,
    *operands: Variable,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Variable]:
    if net.opset < 9:
        raise UnsupportedError(f"its opset is {net.opset}; expected 9 or later")
    count = arguments.whole_number("num_scan_inputs", num_scan_inputs, 1, len(operands))
    state, xs, axes = operands[:-count], operands[-count:], scan_input_axes or [0] * count
    lengths = [x.shape()[axis] for x, axis in zip(xs, axes, strict=True)]
    if open_extents_in(lengths) or lengths[0] > MAX_TURNS:
        raise _too_long(lengths[0])
    net.assume(lambda: len(set(lengths)) == 1, f"inputs of one length, unlike {lengths}")
    turns = []
    for turn in range(lengths[0]):
        places = [
            lengths[0] - 1 - turn if back else turn for back in scan_input_directions or [0] * count
        ]
        items = (
            indexing.take(net, x, net.literal(place, "int64"), axis)
            for x, place, axis in zip(xs, places, axes, strict=True)
        )
        results = body(*state, *items)
        state = tuple(results[: len(state)])
        turns.append(results[len(state) :])
    ys = _stacked(net, turns, scan_output_axes)
    for k in (k for k, back in enumerate(scan_output_directions) if back):
        ys[k] = net.flip(ys[k], scan_output_axes[k] if scan_output_axes else 0)
    return [*state, *ys]
