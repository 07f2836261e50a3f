"""Large calls of the normalizations, and their peers."""

from functools import partial
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.operators.peers import F, laid_out, on_images, tensor, torch


def _softmax(draw: Draw) -> Race:
    draw.floats()
    x = draw(draw.shape(2, 3, 4))
    axis, is_log = draw.among(-1, -1, draw.axis(x.shape)), draw.among(False, False, True)
    peer = partial(torch.log_softmax if is_log else torch.softmax, dim=axis)
    return Race(Sample(x, axes=[axis], mode="log" if is_log else "fast"), peer)


def _rows(draw: Draw) -> tuple[np.ndarray, tuple[int]]:
    draw.floats()
    width = draw.extent(32, 8192)
    return draw((draw.rest([width]), width)), (width,)


def _layer_norm(draw: Draw) -> Race:
    x, row = _rows(draw)
    return Race(Sample(x, draw(row), draw(row)), lambda x, *both: F.layer_norm(x, row, *both))


def _rms_norm(draw: Draw) -> Race:
    x, row = _rows(draw)
    return Race(Sample(x, draw(row)), lambda x, scale: F.rms_norm(x, row, scale, 1e-6))


def _images(draw: Draw, multiple: int = 1) -> tuple[np.ndarray, tuple[int, ...], bool]:
    """Images, the shape of one number for each channel, and whether the channels are last."""
    draw.floats()
    inner = draw.extent(16, 512, multiple), *[draw.extent(7, 64)] * 2
    is_last = draw.among(False, False, True)
    return draw(laid_out((draw.rest(inner), *inner), is_last)), inner[:1], is_last


def _group_norm(draw: Draw) -> Race:
    groups = draw.among(2, 8, 32, 32)
    x, channels, is_last = _images(draw, groups)
    groups = draw.among(groups, groups, channels[0])
    sample = Sample(x, draw(channels), draw(channels), num_groups=groups, channels_last=is_last)
    return Race(sample, on_images(lambda x, *both: F.group_norm(x, groups, *both), is_last))


def _batchnorm(draw: Draw) -> Race:
    x, channels, is_last = _images(draw)
    given = [draw(channels, 0.5, 2, dtypes.computed_in(draw.dtype)) for _ in range(4)]
    is_test, layout = draw.among(False, True), "NHWC" if is_last else "NCHW"
    moving = [tensor(array.copy()) for array in given[2:]]

    def peer(x: Any, scale: Any, bias: Any, *_: Any) -> Any:
        return F.batch_norm(x, *moving, scale, bias, training=not is_test)

    return Race(Sample(x, *given, data_layout=layout, is_test=is_test), on_images(peer, is_last))


def _batch_norm_grad(draw: Draw) -> Race:
    x, channels, is_last = _images(draw)
    scale, mean, variance = (draw(channels, 0.5, 2, dtypes.computed_in(draw.dtype)) for _ in "smv")
    inverse, axis = tensor((variance + 1e-5) ** -0.5), -1 if is_last else 1
    backward = torch.ops.aten.native_batch_norm_backward.default

    def peer(dy: Any, x: Any, scale: Any, mean: Any, _: Any) -> Any:
        images = dy.movedim(axis, 1), x.movedim(axis, 1)
        dx, *others = backward(*images, scale, None, None, mean, inverse, True, 1e-5, [True] * 3)
        return dx.movedim(1, axis), *others

    given = draw(x.shape, -1, 3), x, scale, mean, variance
    return Race(Sample(*given, data_layout="NHWC" if is_last else "NCHW"), peer)


WORKLOADS: dict[str, Workloads] = {
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "batchnorm": _batchnorm,
    "batch_norm_grad": _batch_norm_grad,
}
