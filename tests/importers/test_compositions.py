"""The compositions that the importers share, against PyTorch and NumPy."""

import numpy as np
import pytest
import torch

from compiler_ops.importers.compositions import arrays, padding
from compiler_ops.importers.compositions.recurrent import Cell, recurrent
from compiler_ops.importers.core.net import Net


@pytest.mark.wide
@pytest.mark.parametrize("time", [3, "time"])
@pytest.mark.parametrize(
    ("kind", "gates", "reverse"),
    [("RNN", "h", False), ("GRU", "rzn", True), ("LSTM", "ifgo", True)],
)
def test_a_recurrent_layer_gives_pytorchs_values(kind, gates, reverse, time):
    torch.manual_seed(0)
    layer = getattr(torch.nn, kind)(5, 19, bidirectional=True).requires_grad_(False)
    x, lengths = torch.randn(3, 2, 5), torch.tensor([3, 2])
    packed, states = layer(torch.nn.utils.rnn.pack_padded_sequence(x, lengths))
    sequence = torch.nn.utils.rnn.pad_packed_sequence(packed)[0].chunk(2, -1)[reverse]
    states = [state[int(reverse)] for state in (states if kind == "LSTM" else [states])]

    net = Net(kind)
    cell = Cell(gates, *(net.add_constant(w.numpy()) for w in layer.all_weights[reverse]))
    inputs = net.create_input("float32", (time, 2, 5)), net.create_input("int64", (2,))
    results = recurrent(net, cell, inputs[0], lengths=inputs[1], reverse=reverse)
    found = net.finished(results).compile()(x.numpy(), lengths.numpy())
    for own, expected in zip(found, [sequence, *states], strict=False):
        np.testing.assert_allclose(own, expected, atol=1e-6)


def test_padding_and_rolling_follow_an_open_extent():
    net = Net("moves")
    x, value = net.create_input("int32", ("n", 4)), net.create_input("int32", ())
    to_five = padding.padded(net, x, [(0, 5 - x.shape()[0]), (-1, 2)], value=value)
    executable = net.finished([to_five, arrays.rolled(net, x, -2, 0)]).compile()
    for rows in (3, 7):
        array = np.arange(rows * 4, dtype=np.int32).reshape(rows, 4)
        found = executable(array, np.int32(-9))
        expected = np.pad(array[:5, 1:], [(0, max(5 - rows, 0)), (0, 2)], constant_values=-9)
        np.testing.assert_array_equal(found[0], expected)
        np.testing.assert_array_equal(found[1], np.roll(array, -2, 0))
