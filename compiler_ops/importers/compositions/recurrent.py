"""Recurrent layers: one direction of one layer.

A fixed length of up to `MOST_UNROLLED` is unrolled into products and maps, which every target tiles.
An open or a longer one runs in one serial kernel, which takes the usual cells.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compiler_ops import dtypes
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.compositions.recurrent_loop import recurrent_loop
from compiler_ops.importers.core.net import Net

MOST_UNROLLED = 64
_LONGEST_UNROLLED = 1024

Activation = Callable[[Variable], Variable]


@dataclass(frozen=True)
class Cell:
    """The weights are `[gates * width, inputs]` and `[gates * width, outputs]`.

    `gates` has a letter for each block of their rows, in any order: "h" for a plain RNN, "rzn" for a
    GRU's reset, update and new, and "ifgo" for an LSTM's input, forget, candidate and output.
    """

    gates: str
    input_weights: Variable
    hidden_weights: Variable
    input_bias: Variable | None = None
    hidden_bias: Variable | None = None
    relu: bool = False
    """In place of a plain RNN's tanh."""

    resets_first: bool = False
    """A GRU resets its state before the product, as ONNX does by default, and not after it."""

    peepholes: Variable | None = None
    """`[3 * width]`, for an LSTM's input, output and forget gates."""

    projection: Variable | None = None
    """`[outputs, width]`, of an LSTM's result."""

    is_coupled: bool = False
    """An LSTM's forget gate is 1 less its input gate."""

    clip: float | None = None
    activations: Sequence[Activation] = ()
    """In ONNX's order: of the gates, of the candidate, and of an LSTM's memory."""

    @property
    def is_usual(self) -> bool:
        extras = self.peepholes, self.projection, self.clip is not None, self.activations
        return not (self.is_coupled or any(extras))


class Recurrence(NamedTuple):
    sequence: Variable
    state: Variable
    memory: Variable
    """An LSTM's. That of another cell stays as it started."""


def recurrent(
    net: Net,
    cell: Cell,
    x: Variable,
    state: Variable | None = None,
    memory: Variable | None = None,
    lengths: Variable | None = None,
    reverse: bool = False,
) -> Recurrence:
    """Run `cell` over `x` `[time, batch, inputs]`, from a `[batch, ...]` state that is 0 by default.

    Past the `lengths` of a row its state stays, and its results are 0. 16-bit floats run in float32.
    """
    if x.spec.ndim != 3 or cell.hidden_weights.spec.ndim != 2:
        raise ArgumentError(f"the input is {x.spec}; expected [time, batch, inputs] and matrices")
    (time, batch, _), (rows, outputs) = x.shape(), cell.hidden_weights.shape()
    wide = dtypes.computed_in(x.type())
    state, memory = (
        arrays.full(net, [batch, width], 0, wide)
        if given is None
        else arrays.expanded(net, net.typed(given, wide), [batch, width])
        for given, width in ((state, outputs), (memory, rows // len(cell.gates)))
    )
    drives = _affine(net, net.typed(x, wide), cell.input_weights, cell.input_bias)
    if cell.is_usual and (is_open(time) or not 0 < time <= MOST_UNROLLED):
        results = net.apply(
            recurrent_loop,
            drives,
            net.typed(cell.hidden_weights, wide),
            net.typed(cell.hidden_bias or arrays.full(net, [rows], 0, wide), wide),
            net.typed(lengths or arrays.full(net, [batch], time, "int64"), "int64"),
            state,
            memory,
            gates=cell.gates,
            relu=cell.relu,
            resets_first=cell.resets_first,
            reverse=reverse,
        )
    elif is_open(time) or not 0 < time <= _LONGEST_UNROLLED:
        raise UnsupportedError(
            f"its length is {time}; with peepholes, a projection, clipping, coupled gates or other "
            f"activations, expected a fixed one from 1 to {_LONGEST_UNROLLED}"
        )
    else:
        results = _unrolled(net, cell, drives, state, memory, lengths, reverse)
    return Recurrence(*(net.typed(result, x.type()) for result in results))


def _affine(net: Net, x: Variable, weights: Variable, bias: Variable | None) -> Variable:
    product = net.matmul(x, net.typed(weights, x.type()), transpose_y=True)
    return product if bias is None else net.add(product, net.typed(bias, x.type()))


def _unrolled(
    net: Net,
    cell: Cell,
    drives: Variable,
    state: Variable,
    memory: Variable,
    lengths: Variable | None,
    reverse: bool,
) -> list[Variable]:
    # Each step finds its time in a constant, so that all of them share their kernels.
    times = range(drives.shape()[0])
    results = []
    for time in reversed(times) if reverse else times:
        now = net.literal(time, "int64")
        new_state, new_memory = _step(net, cell, net.gather(drives, now, 0), state, memory)
        if lengths is None:
            results.append(new_state)
        else:
            is_live = net.greater_than(arrays.unsqueezed(net, lengths, 1), now)
            results.append(net.select(is_live, new_state, 0.0))
            new_state = net.select(is_live, new_state, state)
            new_memory = net.select(is_live, new_memory, memory)
        state, memory = new_state, new_memory
    return [arrays.stacked(net, results[::-1] if reverse else results, 0), state, memory]


def _step(
    net: Net, cell: Cell, drive: Variable, state: Variable, memory: Variable
) -> tuple[Variable, Variable]:
    width = memory.shape()[1]
    plain = [net.relu if cell.relu else net.tanh]
    usual = plain if len(cell.gates) == 1 else [net.sigmoid, net.tanh, net.tanh]
    activations = cell.activations or usual
    fed_back = _affine(net, state, cell.hidden_weights, cell.hidden_bias)

    def block(x: Variable, name: str, axis: int = 1, names: str = cell.gates) -> Variable:
        first = names.index(name) * width
        return arrays.sliced(net, x, axis, first, first + width)

    def gate(name: str, activation: int, *terms: Variable) -> Variable:
        total = functools.reduce(net.add, terms, block(drive, name))
        clipped = total if cell.clip is None else net.clip(total, -cell.clip, cell.clip)
        return activations[activation](clipped)

    def lstm_gate(name: str, seen: Variable) -> Variable:
        if cell.peepholes is None:
            return gate(name, 0, block(fed_back, name))
        weights = net.typed(block(cell.peepholes, name, 0, "iof"), seen.type())
        return gate(name, 0, block(fed_back, name), net.multiply(weights, seen))

    if len(cell.gates) == 1:
        return gate("h", 0, fed_back), memory
    if len(cell.gates) == 3:
        reset, update = (gate(name, 0, block(fed_back, name)) for name in "rz")
        if cell.resets_first:
            bias = cell.hidden_bias and block(cell.hidden_bias, "n", 0)
            kept = _affine(
                net, net.multiply(reset, state), block(cell.hidden_weights, "n", 0), bias
            )
        else:
            kept = net.multiply(reset, block(fed_back, "n"))
        new = net.multiply(net.subtract(1.0, update), gate("n", 1, kept))
        return net.add(new, net.multiply(update, state)), memory
    entering = lstm_gate("i", memory)
    staying = net.subtract(1.0, entering) if cell.is_coupled else lstm_gate("f", memory)
    candidate = gate("g", 1, block(fed_back, "g"))
    memory = net.add(net.multiply(staying, memory), net.multiply(entering, candidate))
    state = net.multiply(lstm_gate("o", memory), activations[2](memory))
    return (_affine(net, state, cell.projection, None) if cell.projection else state), memory
