"""Large calls of the convolutions, and their peers."""

import math
from functools import partial
from typing import Any

from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.operators.peers import F, laid_out, on_images, torch


def _layer(draw: Draw, rank: int, is_depthwise: bool = False) -> tuple[Any, Any, dict[str, Any]]:
    """The shapes of images and filters, and PyTorch's options, for a few ms of work at most."""
    taps = draw.among(3, 3, 5, 7) if is_depthwise else draw.among(1, 3, 3, 3, 5 if rank < 3 else 2)
    stride, groups = draw.among(1, 1, 2), draw.among(1, 1, 1, 1, 4)
    channels, filters = (draw.extent(16, 256 if rank < 3 else 48, groups) for _ in "cf")
    pixels = [draw.extent(*[(200, 2000), (7, 56), (8, 16)][rank - 1])] * rank
    if is_depthwise:
        filters = groups = channels
    elif rank == 2 and draw.random.random() < 0.15:  # A network's first layer.
        channels, filters, groups, pixels = 3, draw.extent(16, 64), 1, [draw.extent(96, 256)] * 2
        taps, stride = draw.among((3, 2), (7, 2), (4, 4))
    w = filters, channels // groups, *[taps] * rank
    work = math.prod(w) * math.prod(pixels) / stride**rank * (8 if is_depthwise else 1)
    batch = min(draw.extent(max(2e7 / work, 1), max(2e8 / work, 1)), 32)
    return (batch, channels, *pixels), w, {"stride": stride, "padding": taps // 2, "groups": groups}


def _convolution(draw: Draw) -> Race:
    rank, is_last = draw.among(1, 2, 2, 2, 3), draw.among(False, False, True)
    x, w, options = _layer(draw, rank)
    transposed = draw.among(False, False, False, True)
    bias = w[:1]
    if transposed:
        x, bias = (x[0], w[0], *(-(-n // options["stride"]) for n in x[2:])), x[1:2]
    peer = partial(getattr(F, f"conv{'_transpose' * transposed}{rank}d"), **options)
    given = draw(laid_out(x, is_last)), draw(w), draw(bias)
    sample = Sample(*given, transposed=transposed, channels_last=is_last, **options)
    return Race(sample, on_images(peer, is_last))


def _in_cinn(options: dict[str, Any]) -> dict[str, Any]:
    pairs = {f"{name}s": [options[name]] * 2 for name in ("stride", "padding")}
    return pairs | {"groups": options["groups"]}


def _conv2d(draw: Draw, is_depthwise: bool = False) -> Race:
    x, w, options = _layer(draw, 2, is_depthwise)
    is_last = draw.among(False, False, True)
    given, layout = (draw(laid_out(x, is_last)), draw(w)), "NHWC" if is_last else "NCHW"
    sample = Sample(*given, data_format=layout, **_in_cinn(options))
    return Race(sample, on_images(partial(F.conv2d, **options), is_last))


def _gradient(draw: Draw) -> Race:
    x, w, options = _layer(draw, 2)
    side = (x[2] + 2 * options["padding"] - w[2]) // options["stride"] + 1
    dy, grad = draw((x[0], w[0], side, side)), torch.nn.grad
    if draw.among(False, True):
        sample = Sample(draw(w), dy, conv_type="backward_data", output_shape=x, **_in_cinn(options))
        return Race(sample, lambda w, dy: grad.conv2d_input(x, w, dy, **options))
    sample = Sample(draw(x), dy, conv_type="backward_filter", output_shape=w, **_in_cinn(options))
    return Race(sample, lambda x, dy: grad.conv2d_weight(x, w, dy, **options))


WORKLOADS: dict[str, Workloads] = {
    "convolution": _convolution,
    "conv2d": _conv2d,
    "depthwise_conv2d": partial(_conv2d, is_depthwise=True),
    "conv": _gradient,
}
