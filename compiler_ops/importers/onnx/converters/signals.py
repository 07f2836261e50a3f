"""Fourier transforms, as products with a matrix. That suits the frames of audio models."""

import math
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing, padding
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net

LONGEST_TRANSFORM = 4096


def _transformed(net: Net, x: Variable, length: Any, inverse: bool, onesided: bool) -> Variable:
    """Along the last axis but one of `x`. Its last holds the real part, and perhaps the imaginary."""
    if is_open(length) or not 0 < length <= LONGEST_TRANSFORM:
        raise UnsupportedError(
            f"its length is {length}; expected a fixed one, up to {LONGEST_TRANSFORM}"
        )
    given = length // 2 + 1 if inverse and onesided else length
    made = length // 2 + 1 if onesided and not inverse else length
    *batch, extent, parts = x.shape()
    x = padding.padded(net, x, [*[(0, 0)] * len(batch), (0, given - extent), (0, 0)])
    rows, columns = (arrays.positions(net, [given, made], axis) for axis in (0, 1))
    turns = net.cast(net.mod(net.multiply(rows, columns), length), "float64")
    angles = net.scale(turns, (2 if inverse else -2) * math.pi / length)
    cos, sin = net.cos(angles), net.sin(angles)
    matrix = [[cos, sin], [net.negative(sin), cos]]
    kept = 1 if inverse and onesided else 2
    weights = arrays.stacked(net, [arrays.stacked(net, row[:kept], 2) for row in matrix[:parts]], 1)
    if inverse and onesided:  # Each frequency stands for its mirror image too, if that is another.
        is_own = net.equal(net.mod(net.multiply(rows, 2), length), 0)
        weights = net.select(net.shaped(is_own, [given, 1, 1, 1]), weights, net.scale(weights, 2))
    flat = net.shaped(net.typed(x, "float64"), [*batch, given * parts])
    weights = net.shaped(weights, [given * parts, made * kept])
    y = net.matmul(flat, weights, alpha=1 / length if inverse else 1)
    return net.typed(net.shaped(y, [*batch, made, kept]), x.type())


@converts("DFT")
def dft(
    net: Net, x: Variable, length: Any = None, axis: Any = None, inverse: int = 0, onesided: int = 0
) -> Variable:
    if inverse and not onesided:
        raise UnsupportedError("only the one-sided inverse is supported")
    axis = net.axis((1 if net.opset < 20 else -2) if axis is None else axis, x.spec.ndim)
    usual = 2 * (x.shape()[axis] - 1) if inverse and onesided else x.shape()[axis]
    length = usual if length is None else net.integer("dft_length", length)
    y = _transformed(net, arrays.moved(net, x, axis, -2), length, bool(inverse), bool(onesided))
    return arrays.moved(net, y, -2, axis)


@converts("STFT")
def stft(
    net: Net,
    x: Variable,
    step: Any,
    window: Variable | None = None,
    length: Any = None,
    onesided: int = 1,
) -> Variable:
    step = arguments.whole_number("frame_step", net.integer("frame_step", step), 1)
    length = net.integer("frame_length", length or (window.shape()[0] if window else x.shape()[1]))
    grid = [(x.shape()[1] - length) // step + 1, length]
    starts, offsets = (arrays.positions(net, grid, axis) for axis in (0, 1))
    frames = indexing.take(net, x, net.add(net.multiply(starts, step), offsets), 1)
    frames = net.multiply(frames, arrays.unsqueezed(net, window, 1)) if window else frames
    return _transformed(net, frames, length, False, bool(onesided))
