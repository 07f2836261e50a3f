"""The operator behind LSTM, GRU and SimpleRNN."""

from typing import Any

import numpy as np

from compiler_ops.declaration import arguments
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.compositions.recurrent import Cell, recurrent
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, in_training

_GATES = {"LSTM": "ifgo", "GRU": "rzn", "RNN_TANH": "h", "RNN_RELU": "h"}


@converts("rnn", inert=["input_size", "hidden_size", "seed"])
def rnn(
    net: Net,
    x: Variable,
    starts: list[Variable],
    weights: list[Variable],
    lengths: Variable | None,
    dropout_state: Any = None,
    *,
    mode: str,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0,
    is_test: bool = False,
) -> tuple[Variable, None, list[Variable]]:
    """`weights` has two matrices for each direction of each layer, and then as many biases."""
    if dropout_prob and num_layers > 1 and not is_test:
        raise in_training()
    gates, directions = _GATES[arguments.one_of("mode", mode, list(_GATES))], 1 + bool(is_bidirec)
    count = num_layers * directions
    if len(weights) != 4 * count:
        raise UnsupportedError(f"it has {len(weights)} weights; expected four for each direction")
    ends = []
    for first in range(0, count, directions):
        for n in range(first, first + directions):
            own = *weights[2 * n : 2 * n + 2], *weights[2 * (count + n) : 2 * (count + n) + 2]
            cell = Cell(gates, own[0], own[1], own[2], own[3], relu=mode == "RNN_RELU")
            state, memory = (net.gather(starts[k], np.int64(n), 0) for k in (0, -1))
            ends.append(recurrent(net, cell, x, state, memory, lengths, reverse=n > first))
        x = (
            net.concat([end.sequence for end in ends[first:]], 2)
            if is_bidirec
            else ends[-1].sequence
        )
    states = [[end.state for end in ends], [end.memory for end in ends]][: len(starts)]
    return x, None, [arrays.stacked(net, each, 0) for each in states]
