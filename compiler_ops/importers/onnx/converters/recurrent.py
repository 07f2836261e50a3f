"""RNN, GRU and LSTM."""

import functools
from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing
from compiler_ops.importers.compositions.recurrent import Activation, Cell, recurrent
from compiler_ops.importers.core.table import Function
from compiler_ops.importers.onnx.converters.registry import CONVERTERS, converts
from compiler_ops.importers.onnx.net import Net

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# By lower-case name: the converter, and the attributes that it takes from the layer's lists.
_ACTIVATIONS = {
    **{name.lower(): (name, ()) for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    **{name.lower(): (name, ("alpha",)) for name in ("LeakyRelu", "ThresholdedRelu", "Elu")},
    "hardsigmoid": ("HardSigmoid", ("alpha", "beta")),
    "affine": ("", ("alpha", "beta")),
    "scaledtanh": ("Tanh", ("alpha", "beta")),
}


def _activation(net: Net, name: str, numbers: dict[str, list[float]]) -> Activation:
    """Takes what it needs from the front of `numbers`."""
    converter, needs = _ACTIVATIONS[arguments.one_of("an activation", name, list(_ACTIVATIONS))]
    own = {key: numbers[key].pop(0) for key in needs if numbers[key]}
    if name == "affine":
        return lambda x: net.scale(x, own.get("alpha", 1), own.get("beta", 0))
    if name == "scaledtanh":
        return lambda x: net.scale(net.tanh(net.scale(x, own.get("beta", 1))), own.get("alpha", 1))
    return lambda x: CONVERTERS[converter](net, [x], own)


def _of_direction(net: Net, side: int, x: Variable | None) -> Any:
    """A constant is only viewed."""
    if x is not None and x.constant is not None:
        return net.add_constant(x.constant[side])
    return x and indexing.take(net, x, net.literal(side, "int64"), 0)


def _layer(gates: str, usual: list[str]) -> Function:
    def convert(
        net: Net,
        x: Variable,
        w: Variable,
        r: Variable,
        bias: Variable | None = None,
        lengths: Variable | None = None,
        state: Variable | None = None,
        memory: Variable | None = None,
        peepholes: Variable | None = None,
        *,
        direction: str = "forward",
        layout: int = 0,
        clip: float | None = None,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        linear_before_reset: int = 0,
        input_forget: int = 0,
    ) -> list[Variable]:
        def swapped(y: Any) -> Any:
            return arrays.moved(net, y, 1, 0) if y and layout else y

        directions = _DIRECTIONS[arguments.one_of("direction", direction, list(_DIRECTIONS))]
        numbers = {"alpha": list(activation_alpha), "beta": list(activation_beta)}
        x, state, memory, runs = swapped(x), swapped(state), swapped(memory), []
        for side, reverse in enumerate(directions):
            own = functools.partial(_of_direction, net, side)
            names = [name.lower() for name in activations[side * len(usual) :][: len(usual)]]
            is_usual = names in ([], usual, ["relu"])
            input_bias, hidden_bias = net.split(own(bias), 2) if bias else (None, None)
            cell = Cell(
                gates,
                own(w),
                own(r),
                input_bias,
                hidden_bias,
                relu=names == ["relu"],
                resets_first=not linear_before_reset,
                peepholes=own(peepholes),
                is_coupled=bool(input_forget),
                clip=clip,
                activations=[] if is_usual else [_activation(net, name, numbers) for name in names],
            )
            runs.append(recurrent(net, cell, x, own(state), own(memory), lengths, reverse))
        sequences, states, memories = zip(*runs, strict=True)
        y = arrays.stacked(net, sequences, 1)
        finals = (swapped(arrays.stacked(net, each, 0)) for each in (states, memories))
        return [arrays.moved(net, y, 2, 0) if layout else y, *finals]

    return convert


converts("RNN", inert=["hidden_size"])(_layer("h", ["tanh"]))
converts("GRU", inert=["hidden_size"])(_layer("zrn", ["sigmoid", "tanh"]))
converts("LSTM", inert=["hidden_size"])(_layer("iofg", ["sigmoid", "tanh", "tanh"]))
