"""A recurrent layer as one serial kernel, for a length that cannot be unrolled."""

from typing import Any

import numpy as np

from compiler_ops._tvm import INDEX, T, index, literal, te
from compiler_ops.declaration.extents import extents_of
from compiler_ops.declaration.sequential import sequential
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator


def _check(gates: str, relu: bool, resets_first: bool, reverse: bool, **given: Spec) -> None:
    batch, width = given["state"].shape
    rows = len(gates) * width
    shapes = [
        given["drives"].shape[1:],
        *(given[name].shape for name in ("weights", "bias", "lengths")),
    ]
    if shapes != [(batch, rows), (rows, width), (rows,), (batch,)]:
        listed = ", ".join(f"{name} is {spec}" for name, spec in given.items())
        raise ArgumentError(f"{listed}; expected {len(gates)} gates of one width, and one batch")


def _reference(
    drives: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    lengths: np.ndarray,
    state: np.ndarray,
    memory: np.ndarray,
    *,
    gates: str,
    relu: bool,
    resets_first: bool,
    reverse: bool,
) -> list[np.ndarray]:
    def blocks(x: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(gates, np.split(x, len(gates), -1), strict=True))

    sequence = np.zeros((len(drives), *state.shape))
    for time in range(len(drives))[:: -1 if reverse else 1]:
        fed_back, new_memory = state @ weights.T + bias, memory
        total = blocks(drives[time] + fed_back)
        gate = {name: 1 / (1 + np.exp(-value)) for name, value in total.items()}
        if len(gates) == 1:
            new = np.maximum(total["h"], 0) if relu else np.tanh(total["h"])
        elif len(gates) == 3:
            first = blocks((gate["r"] * state) @ weights.T + bias)["n"]
            kept = first if resets_first else gate["r"] * blocks(fed_back)["n"]
            new = (1 - gate["z"]) * np.tanh(blocks(drives[time])["n"] + kept) + gate["z"] * state
        else:
            new_memory = gate["f"] * memory + gate["i"] * np.tanh(total["g"])
            new = gate["o"] * np.tanh(new_memory)
        is_live = (time < lengths)[:, None]
        sequence[time] = np.where(is_live, new, 0)
        state, memory = np.where(is_live, new, state), np.where(is_live, new_memory, memory)
    return [sequence, state, memory]


@T.inline
def _feed_back(fed, weights, bias, source, row, first, end):  # type: ignore[no-untyped-def]
    for at in range(first, end):
        total = bias[at]
        for k in T.vectorized(source.shape[1]):
            total += weights[at, k] * source[row, k]
        fed[row, at] = total


@operator(name="_recurrent", reference=_reference, check=_check, fixed_shapes=["weights"])
def recurrent_loop(
    drives: te.Tensor,
    weights: te.Tensor,
    bias: te.Tensor,
    lengths: te.Tensor,
    state: te.Tensor,
    memory: te.Tensor,
    *,
    gates: str,
    relu: bool,
    resets_first: bool,
    reverse: bool,
) -> list[te.Tensor]:
    """`drives` are what the inputs add to the gates, `[time, batch, gates * width]`."""
    steps, (rows, width) = extents_of(drives)[0], extents_of(weights)
    zero, one = (literal(number, str(drives.dtype)) for number in (0, 1))
    new = gates.find("n") * width

    def activated(drives: Any, fed: Any, time: Any, row: Any, name: str, k: Any) -> Any:
        at = gates.index(name) * width + k
        total = drives[time, row, at] + fed[row, at]
        if name not in "hg":
            return te.sigmoid(total)
        return te.max(total, zero) if relu else te.tanh(total)

    def run(drives, weights, bias, lengths, sequence, state, memory, fed, reset, i):  # type: ignore[no-untyped-def]
        row = T.meta_var(i[0])
        length = T.min(lengths[row], T.Cast(INDEX, steps))
        for step in range(length):
            time = length - 1 - step if reverse else step
            _feed_back(fed, weights, bias, state, row, 0, rows)
            if len(gates) == 1:
                for k in T.vectorized(width):
                    state[row, k] = activated(drives, fed, time, row, "h", k)
            elif len(gates) == 3:
                for k in T.vectorized(width):
                    scaled = state[row, k] if resets_first else fed[row, new + k]
                    reset[row, k] = activated(drives, fed, time, row, "r", k) * scaled
                if resets_first:
                    _feed_back(fed, weights, bias, reset, row, new, new + width)
                for k in T.vectorized(width):
                    kept = fed[row, new + k] if resets_first else reset[row, k]
                    update = activated(drives, fed, time, row, "z", k)
                    candidate = te.tanh(drives[time, row, new + k] + kept)
                    state[row, k] = (one - update) * candidate + update * state[row, k]
            else:
                for k in T.vectorized(width):
                    staying = activated(drives, fed, time, row, "f", k) * memory[row, k]
                    entering = activated(drives, fed, time, row, "i", k)
                    held = staying + entering * activated(drives, fed, time, row, "g", k)
                    memory[row, k] = held
                    state[row, k] = activated(drives, fed, time, row, "o", k) * te.tanh(held)
            for k in T.vectorized(width):
                sequence[time, row, k] = state[row, k]

    def zeros(*shape: Any) -> te.Tensor:
        return te.compute(list(map(index, shape)), lambda *_: zero, "zeros")

    batch = state.shape[0]
    updates = [zeros(steps, batch, width), state, memory, zeros(batch, rows), zeros(batch, width)]
    return sequential(run, reads=[drives, weights, bias, lengths], updates=updates, over=[batch])[
        :3
    ]
