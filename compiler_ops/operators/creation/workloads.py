"""Large calls of the operators that have no input, and their peers."""

import math
from functools import partial
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.operators.peers import torch


def _sized(draw: Draw, *names: str) -> tuple[tuple[int, ...], str, Any]:
    """A shape, and a dtype under our name and PyTorch's."""
    draw.dtype = draw.among(*names)
    return draw.shape(megabytes=(1, 6)), draw.dtype, getattr(torch, draw.dtype)


def _uniform(draw: Draw) -> Race:
    shape, dtype, kind = _sized(draw, "float32", "float32", "float64")
    sample = Sample(shape=shape, min=0, max=1, dtype=dtype)
    peer = partial(draw.random.random, shape, dtype)
    return Race(sample, partial(torch.rand, shape, dtype=kind), peer)


def _gaussian(draw: Draw) -> Race:
    shape, dtype, kind = _sized(draw, "float32", "float32", "float64")
    peer = partial(draw.random.standard_normal, shape, dtype)
    return Race(Sample(shape=shape, dtype=dtype), partial(torch.randn, shape, dtype=kind), peer)


def _randint(draw: Draw) -> Race:
    shape, dtype, kind = _sized(draw, "int64", "int32")
    end = draw.extent(10, 50000)
    return Race(
        Sample(shape=shape, max=end, dtype=dtype),
        partial(torch.randint, end, shape, dtype=kind),
        partial(draw.random.integers, 0, end, shape, dtype),
    )


def _arange(draw: Draw) -> Race:
    shape, dtype, kind = _sized(draw, "float32", "float64", "int32", "int64")
    step = draw.among(1, 3 if dtype in dtypes.INTEGERS else 0.25)
    stop = math.prod(shape) * step
    return Race(
        Sample(start=0, stop=stop, step=step, dtype=dtype),
        partial(torch.arange, 0, stop, step, dtype=kind),
        partial(np.arange, 0, stop, step, dtype=dtype),
    )


def _fill(draw: Draw) -> Race:
    shape, dtype, kind = _sized(draw, "float32", "float32", "float16", "int64", "uint8")
    sample = Sample(shape=shape, value=3, dtype=dtype)
    return Race(
        sample, partial(torch.full, shape, 3, dtype=kind), partial(np.full, shape, 3, dtype)
    )


WORKLOADS: dict[str, Workloads | str] = {
    "uniform_random": _uniform,
    "gaussian_random": _gaussian,
    "randint": _randint,
    "arange": _arange,
    "fill_constant": _fill,
    "constant": "it only puts a value into a graph",
}
