"""Large calls of the operators that move elements. Ours give new arrays, so a peer copies its view."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Peer, Race, Workloads
from compiler_ops.operators.peers import F, torch


def _array(draw: Draw, *ranks: int, megabytes: tuple[float, float] = (1, 12)) -> np.ndarray:
    draw.floats("int64", "uint8")
    return draw(draw.shape(*ranks, megabytes=megabytes), -100, 100)


def _copied(sample: Sample, view: Peer, in_numpy: Peer | None = None) -> Race:
    in_numpy, rows = in_numpy or view, torch.contiguous_format
    return Race(sample, lambda x: view(x).clone(memory_format=rows), lambda x: in_numpy(x).copy())


def _reshape(draw: Draw) -> Race:
    x = _array(draw, 2, 3, 4)
    shape = draw.among((-1,), (len(x), -1), (-1, x.shape[-1]))
    return _copied(Sample(x, shape=shape), lambda x: x.reshape(shape))


def _expand_dims(draw: Draw) -> Race:
    return _copied(Sample(_array(draw), axes=[1]), lambda x: x[:, None])


def _squeeze(draw: Draw) -> Race:
    return _copied(Sample(_array(draw)[:, None], axes=[1]), lambda x: x[:, 0])


def _transpose(draw: Draw) -> Race:
    x = _array(draw, 2, 3, 4, megabytes=(0.5, 6))
    orders: dict[int, Any] = {2: [(1, 0)], 3: [(0, 2, 1), (1, 0, 2), (2, 0, 1)]}
    order = draw.among(*orders.get(x.ndim, [(0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3)]))
    return _copied(Sample(x, axis=order), lambda x: x.permute(order), lambda x: x.transpose(order))


def _broadcast_to(draw: Draw) -> Race:
    draw.floats("int64", "uint8")
    shape = draw.shape(2, 3, 4)
    axis = draw.axis(shape)
    sample = Sample(draw((*shape[:axis], 1, *shape[axis + 1 :])), out_shape=shape)
    return _copied(sample, lambda x: x.expand(shape), lambda x: np.broadcast_to(x, shape))


def _repeat(draw: Draw) -> Race:
    x = _array(draw, megabytes=(0.5, 3))
    count, axis = draw.among(2, 3, 4), draw.axis(x.shape)
    sample = Sample(x, repeats=count, axis=axis)
    return Race(sample, lambda x: x.repeat_interleave(count, axis), lambda x: x.repeat(count, axis))


def _flip(draw: Draw) -> Race:
    x = _array(draw)
    axes = sorted({draw.axis(x.shape) for _ in range(draw.among(1, 1, 2))})
    return Race(
        Sample(x, axis=axes), lambda x: x.flip(axes), lambda x: np.flip(x, tuple(axes)).copy()
    )


def _cuts(draw: Draw, x: np.ndarray) -> tuple[int, list[int]]:
    """An axis, and where to cut it into a few equal or unequal parts."""
    axis = draw.axis(x.shape)
    extent = x.shape[axis]
    parts = min(draw.among(2, 2, 3, 4, 8), extent)
    uneven = sorted(draw.random.choice(extent - 1, parts - 1, replace=False) + 1)
    return axis, list(map(int, draw.among(np.arange(1, parts) * extent // parts, uneven)))


def _concat(draw: Draw) -> Race:
    x = _array(draw)
    axis, cuts = _cuts(draw, x)
    sample = Sample([part.copy() for part in np.split(x, cuts, axis)], axis=axis)
    return Race(sample, partial(torch.cat, dim=axis), partial(np.concatenate, axis=axis))


def _split(draw: Draw) -> Race:
    x = _array(draw)
    axis, cuts = _cuts(draw, x)
    sizes = np.diff([0, *cuts, x.shape[axis]]).tolist()
    return Race(
        Sample(x, num_or_sections=sizes, axis=axis),
        lambda x: torch.split_with_sizes_copy(x, sizes, axis),
        lambda x: [part.copy() for part in np.split(x, cuts, axis)],
    )


def _sum(draw: Draw) -> Race:
    draw.floats()
    shape = draw.shape(megabytes=(0.5, 4))

    def peer(inputs: Sequence[Any]) -> Any:
        total = inputs[0] + inputs[1]
        for term in inputs[2:]:
            total += term
        return total

    return Race(Sample([draw(shape) for _ in range(draw.among(2, 3, 4, 6))]), peer, peer)


def _pad(draw: Draw) -> Race:
    draw.floats("uint8")
    inner = draw.extent(3, 128), *[draw.extent(14, 128)] * 2
    x, width = draw((draw.rest(inner), *inner), -100, 100), draw.among(1, 1, 2, 3)
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    mode, pairs = draw.among("constant", "constant", *modes), [(0, 0)] * 2 + [(width, width)] * 2
    sample = Sample(x, paddings=pairs, mode=mode)
    return Race(
        sample, lambda x: F.pad(x, [width] * 4, modes[mode]), lambda x: np.pad(x, pairs, mode)
    )


def _window(draw: Draw, x: np.ndarray) -> tuple[dict[str, Any], tuple[slice, ...]]:
    """Most of one or two axes, or every other element of them: as our attributes, and as an index."""
    axes, step = sorted({draw.axis(x.shape) for _ in range(2)}), draw.among(1, 1, 2)
    starts, ends = [x.shape[k] // 7 for k in axes], [x.shape[k] - x.shape[k] // 5 for k in axes]
    place = [slice(None)] * x.ndim
    for axis, start, end in zip(axes, starts, ends, strict=True):
        place[axis] = slice(start, end, step)
    attributes = {"axes": axes, "starts": starts, "ends": ends, "strides": [step] * len(axes)}
    return attributes, tuple(place)


def _slice(draw: Draw) -> Race:
    x = _array(draw, megabytes=(3, 12))
    attributes, place = _window(draw, x)
    return _copied(Sample(x, **attributes), lambda x: x[place])


def _slice_assign(draw: Draw) -> Race:
    x = _array(draw)
    attributes, place = _window(draw, x)

    def peer(copy: Peer, x: Any, part: Any) -> Any:
        result = copy(x)
        result[place] = part
        return result

    sample = Sample(x, draw(x[place].shape), **attributes)
    return Race(sample, partial(peer, torch.clone), partial(peer, np.copy))


WORKLOADS: dict[str, Workloads] = {
    "reshape": _reshape,
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "broadcast_to": _broadcast_to,
    "repeat": _repeat,
    "flip": _flip,
    "concat": _concat,
    "split": _split,
    "sum": _sum,
    "pad": _pad,
    "slice": _slice,
    "slice_assign": _slice_assign,
}
