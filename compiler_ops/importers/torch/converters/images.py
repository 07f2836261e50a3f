"""Convolutions, pools and resizes."""

import functools
from collections.abc import Sequence
from typing import Any

from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.torch.net import TorchNet
from compiler_ops.importers.torch.table import converts

RESIZE_MODES = {
    **{f"upsample_nearest{n}d": "nearest" for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": "nearest-exact" for n in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "upsample_bicubic2d": "cubic",
    "_upsample_bilinear2d_aa": "linear",
    "_upsample_bicubic2d_aa": "cubic",
}


def per_axis(option: Any) -> Any:
    """One number, even in a list, serves every axis."""
    if isinstance(option, list | tuple):
        return option[0] if len(option) == 1 else list(option)
    return option


def batched(net: TorchNet, x: Variable, pixel_axes: int) -> Variable:
    return x if x.spec.ndim == pixel_axes + 2 else arrays.unsqueezed(net, x, 0)


@converts("convolution")
def convolution(net: TorchNet, x: Variable, w: Variable, bias: Any, *options: Any) -> Variable:
    return net.convolution(x, w, bias, *map(per_axis, options))


def _max_pool(rank: int, net: TorchNet, x: Variable, *options: Any) -> list[Any]:
    found = net.max_pool(batched(net, x, rank), *map(per_axis, options), net.is_read(1))
    return list(found) if net.is_read(1) else [found, None]


def _avg_pool(rank: int, net: TorchNet, x: Variable, *options: Any) -> Variable:
    return net.avg_pool(batched(net, x, rank), *map(per_axis, options))


def _adaptive_max_pool(rank: int, net: TorchNet, x: Variable, size: Sequence[Any]) -> list[Any]:
    found = net.adaptive_max_pool(batched(net, x, rank), size, net.is_read(1))
    return list(found) if net.is_read(1) else [found, None]


def _adaptive_avg_pool(rank: int, net: TorchNet, x: Variable, size: Sequence[Any]) -> Variable:
    return net.adaptive_avg_pool(batched(net, x, rank), size)


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max_pool, _rank))
    converts(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_avg_pool, _rank))


def resize_options(name: str, size: Sequence[Any], rest: Sequence[Any]) -> dict[str, Any]:
    """`rest` is any `align_corners`, and then the scales: in a list, or one by one."""
    mode = RESIZE_MODES[name]
    align_corners, *scales = [False, *rest] if mode.startswith("nearest") else rest
    scales = list(scales[0]) if isinstance(scales[0], list | tuple) else scales
    return {
        "out_shape": list(size),
        "mode": mode,
        "scale_factor": None if all(scale is None for scale in scales) else list(scales),
        "align_corners": align_corners,
        "antialias": name.endswith("_aa"),
    }


def _resize(name: str, net: TorchNet, x: Variable, size: Any, *rest: Any) -> Variable:
    return net.resize(x, **resize_options(name, net.result.shape[2:], rest))


for _name in RESIZE_MODES:
    converts(_name)(functools.partial(_resize, _name))


def sampling_options(mode: int, padding: int, align_corners: bool) -> dict[str, Any]:
    return {
        "mode": ("bilinear", "nearest", "bicubic")[mode],
        "padding_mode": ("zeros", "border", "reflection")[padding],
        "align_corners": align_corners,
    }


@converts("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(net: TorchNet, x: Variable, grid: Variable, *options: Any) -> Variable:
    return net.grid_sample(x, grid, **sampling_options(*options))
