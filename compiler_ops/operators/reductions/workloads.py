"""Large calls of the reductions and scans, and their peers."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Peer, Race, Workloads
from compiler_ops.operators.peers import torch


def _unless_halves(draw: Draw, peer: Peer) -> Sequence[Peer]:
    """NumPy keeps totals of 16-bit floats in 16 bits, which soon stop growing."""
    return () if draw.dtype in dtypes.HALVES else [peer]


def _axes(draw: Draw, shape: Sequence[int]) -> tuple[int, ...]:
    """Mostly one; else all, all but one, or the last two."""
    one, every = draw.axis(shape), tuple(range(len(shape)))
    others = tuple(k for k in every if k != one) or every
    return draw.among((one,), (one,), (one,), every, others, every[-2:])


def _total(name: str, draw: Draw) -> Race:
    draw.floats(*["int32", "int64"] * (name == "sum"))
    x = draw(draw.shape(), *((-4, 4) if draw.dtype in dtypes.INTEGERS else (-0.01, 0.03)))
    axes, kind = _axes(draw, x.shape), getattr(torch, draw.dtype)
    return Race(
        Sample(x, axis=axes),
        partial(getattr(torch, name), dim=axes, dtype=kind),
        _unless_halves(draw, partial(getattr(np, name), axis=axes, dtype=x.dtype)),
    )


def _product(draw: Draw) -> Race:
    draw.dtype = draw.among("float32", "float32", "float64")
    x = draw(draw.shape(2, 3, 4), 0.99, 1.01)
    axis = draw.axis(x.shape)
    return Race(Sample(x, axis=axis), lambda x: x.prod(axis), lambda x: x.prod(axis))


def _extreme(name: str, draw: Draw) -> Race:
    draw.floats("int32", "int64", "uint8")
    x = draw(draw.shape(), -1000, 1000)
    axes = _axes(draw, x.shape)
    peers = partial(getattr(torch, name), dim=axes), partial(getattr(np, name), axis=axes)
    return Race(Sample(x, axis=axes), *peers)


def _flags(name: str, draw: Draw) -> Race:
    """Rows that are mostly alike, as in a check for NaN; about half of them hold an exception."""
    draw.dtype = "bool"
    shape = draw.shape(megabytes=(1, 4))
    axes = _axes(draw, shape)
    rare = draw.random.random(shape, np.float32) < 0.7 / math.prod(shape[k] for k in axes)
    peers = partial(getattr(torch, name), dim=axes), partial(getattr(np, name), axis=axes)
    return Race(Sample(rare != (name == "all"), axis=axes), *peers)


def _position(name: str, draw: Draw) -> Race:
    draw.floats("int32")
    x = draw(draw.shape(), -1000, 1000)
    axis = draw.among(*[draw.axis(x.shape)] * 4, None)
    ways: list[Peer] = [partial(getattr(torch, name), dim=axis)]
    if axis is not None:
        ways.append(lambda x: getattr(x, name.removeprefix("arg"))(axis).indices)
    return Race(Sample(x, axis=axis), ways, partial(getattr(np, name), axis=axis))


def _scan(name: str, values: tuple[float, float], others: Sequence[str], draw: Draw) -> Race:
    draw.floats(*others)
    if draw.dtype in dtypes.HALVES and name in ("cumprod", "logcumsumexp"):
        draw.dtype = "float32"
    whole = draw.dtype in dtypes.INTEGERS
    x = draw(draw.shape(megabytes=(0.5, 4)), *((-100, 100) if whole else values))
    axis = draw.axis(x.shape)
    plain = _unless_halves(draw, partial(getattr(np, name), axis=axis)) if hasattr(np, name) else ()
    return Race(Sample(x, axis=axis), partial(getattr(torch, name), dim=axis), plain)


WORKLOADS: dict[str, Workloads] = {
    **{f"reduce_{n}": partial(_total, n) for n in ("sum", "mean")},
    **{f"reduce_{n}": partial(_extreme, f"a{n}") for n in ("max", "min")},
    **{f"reduce_{n}": partial(_flags, n) for n in ("all", "any")},
    "reduce_prod": _product,
    **{n: partial(_position, n) for n in ("argmax", "argmin")},
    "cumsum": partial(_scan, "cumsum", (-0.01, 0.03), ["int32", "int64"]),
    "cumprod": partial(_scan, "cumprod", (0.999, 1.001), []),
    **{n: partial(_scan, n, (-4, 4), ["int32"]) for n in ("cummax", "cummin")},
    "logcumsumexp": partial(_scan, "logcumsumexp", (-4, 4), []),
}
