"""Large calls of the pools and of resampling, and their peers."""

from functools import partial
from typing import Any

import numpy as np

from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.operators.peers import F, backward_of, laid_out, on_images, tensor


def _images(draw: Draw, rank: int, is_last: bool, megabytes: tuple[float, float] = (1, 6)) -> Any:
    side = draw.extent(*[(200, 4000), (14, 112), (8, 32)][rank - 1])
    inner = draw.extent(*[(16, 256), (16, 128), (8, 32)][rank - 1]), *[side] * rank
    return draw(laid_out((draw.rest(inner, megabytes), *inner), is_last))


def _layout(draw: Draw) -> tuple[int, bool]:
    """How many axes of pixels there are, and whether the channels are last."""
    rank = draw.among(1, 2, 2, 2, 2, 3)
    return rank, rank == 2 and draw.among(False, False, True)


def _window(draw: Draw) -> dict[str, int]:
    sizes = draw.among((2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2))
    return dict(zip(("kernel_size", "stride", "padding"), sizes, strict=True))


def _pool(name: str, draw: Draw) -> Race:
    rank, is_last = _layout(draw)
    x = _images(draw, rank, is_last)
    options: dict[str, Any] = _window(draw)
    if name.startswith("adaptive"):
        options = {"output_size": draw.among(1, 1, 2, 4, 7)}
    if "max" in name:
        options["return_indices"] = draw.among(False, False, False, True)
    peer = on_images(partial(getattr(F, f"{name}{rank}d"), **options), is_last)
    return Race(Sample(x, channels_last=is_last, **options), peer)


def _pool2d(draw: Draw, is_backward: bool = False) -> Race:
    kind, is_last, window = draw.among("max", "avg"), draw.among(False, False, True), _window(draw)
    x = _images(draw, 2, is_last)
    options = window | {"pooling_type": kind, "data_format": "NHWC" if is_last else "NCHW"}
    function = F.max_pool2d if kind == "max" else partial(F.avg_pool2d, count_include_pad=False)
    peer = on_images(partial(function, **window), is_last)
    if not is_backward:
        return Race(Sample(x, **options), peer)
    forward = (lambda x: peer(x)[0]) if is_last else peer
    y = forward(tensor(x)).contiguous().numpy()
    dy = draw(y.shape)
    return Race(Sample(x, y, dy, **options), backward_of(forward, [x], dy))


def _resize(draw: Draw) -> Race:
    rank = draw.among(2, 2, 2, 2, 3)
    modes = (
        ("nearest", "bilinear", "bilinear", "bicubic") if rank == 2 else ("nearest", "trilinear")
    )
    factor, options = draw.among(2, 2, 1.6, 0.5, 0.37), {"mode": draw.among(*modes)}
    x = _images(draw, rank, False, (0.25, 1) if factor > 1 else (2, 8))
    if rank == 2 and draw.among(False, True):  # Photographs.
        x = draw((draw.extent(1, 4), 3, *(draw.extent(128 / factor, 400 / factor) for _ in "hw")))
    if options["mode"] != "nearest":
        options["align_corners"] = draw.among(False, False, True)
        options["antialias"] = (
            rank == 2 and factor < 1 and not options["align_corners"] and draw.among(False, True)
        )
    size = [max(round(extent * factor), 2) for extent in x.shape[2:]]
    return Race(Sample(x, out_shape=size, **options), partial(F.interpolate, size=size, **options))


def _grid_sample(draw: Draw) -> Race:
    """A warp: each point is near its own pixel."""
    inner = draw.extent(3, 64), *[draw.extent(32, 160)] * 2
    x = draw((draw.rest(inner, (0.25, 2)), *inner))
    lines = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in inner[1:]))
    grid = np.stack(lines, -1) + draw((len(x), *inner[1:], 2), -0.05, 0.05)
    options = {
        "mode": draw.among("bilinear", "bilinear", "bicubic"),
        "padding_mode": draw.among("zeros", "zeros", "border", "reflection"),
        "align_corners": draw.among(False, True),
    }
    return Race(Sample(x, grid, **options), partial(F.grid_sample, **options))


_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
_UNMATCHED = "neither PyTorch nor NumPy has it; `bench pool` races the forward pass against Halide"

WORKLOADS: dict[str, Workloads | str] = {
    **{name: partial(_pool, name) for name in _POOLS},
    "pool2d": _pool2d,
    "pool2d_grad": partial(_pool2d, is_backward=True),
    "resize": _resize,
    "grid_sample": _grid_sample,
    "dual_max_pool": _UNMATCHED,
    "dual_max_pool_backward": _UNMATCHED,
}
