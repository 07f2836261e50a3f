"""Large calls of the gathers, scatters and sorts, and their peers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.operators.peers import F, tensor, torch


def _positions(draw: Draw, extent: int, *shape: int) -> np.ndarray:
    return draw.random.integers(extent, size=shape)


def _with(shape: Sequence[int], axis: int, extent: int) -> tuple[int, ...]:
    return *shape[:axis], extent, *shape[axis + 1 :]


def _indexed(draw: Draw, is_unique: bool = False) -> tuple[np.ndarray, np.ndarray, int]:
    """An array, positions of its slices or of its elements, and the axis that they lie along."""
    x = draw(draw.shape(1, 2, 2, 3, megabytes=(1, 6)))
    axis = draw.among(0, draw.axis(x.shape)) if len(x) > 1 else draw.axis(x.shape)
    extent = x.shape[axis]
    count = min(draw.extent(max(extent / 4, 1), extent), extent)
    if draw.among(False, True):
        every = draw.random.permutation(extent) if is_unique else _positions(draw, extent, count)
        return x, every[:count], axis
    if is_unique:
        return x, draw(x.shape, dtype="float32").argsort(axis).take(range(count), axis), axis
    return x, _positions(draw, extent, *_with(x.shape, axis, count)), axis


def _gather(draw: Draw) -> Race:
    draw.floats("int64")
    x, index, axis = _indexed(draw)
    sample = Sample(x, index, axis=axis)
    if index.ndim == 1:
        return Race(sample, lambda x, i: x.index_select(axis, i), lambda x, i: x.take(i, axis))
    return Race(sample, lambda x, i: x.gather(axis, i), partial(np.take_along_axis, axis=axis))


def _points(draw: Draw) -> tuple[np.ndarray, np.ndarray]:
    """An array, and the two leading coordinates of some of its elements or rows."""
    x = draw(draw.shape(2, 3, megabytes=(1, 6)))
    count = draw.rest(x.shape[2:], (0.1, 1) if x.ndim == 2 else (1, 4))
    return x, np.stack([_positions(draw, extent, count) for extent in x.shape[:2]], -1)


def _gather_nd(draw: Draw) -> Race:
    draw.floats()
    x, index = _points(draw)
    rows, columns = np.ascontiguousarray(index.T)
    place = tensor(rows), tensor(columns)
    return Race(Sample(x, index), lambda x, _: x[place], lambda x, _: x[rows, columns])


def _lookup_table(draw: Draw) -> Race:
    draw.floats()
    width = draw.extent(16, 1024)
    table = draw((draw.rest([width], (2, 16)), width))
    ids = _positions(draw, len(table), draw.rest([width], (1, 8)))
    return Race(Sample(table, ids), lambda t, i: F.embedding(i, t), lambda t, i: t.take(i, 0))


def _one_hot(draw: Draw) -> Race:
    depth = draw.extent(5, 1000)
    ids = _positions(draw, depth, draw.rest([depth]))
    shape, rows = (len(ids), depth), np.arange(len(ids))

    def in_numpy(ids: np.ndarray, *_: float) -> np.ndarray:
        result = np.zeros(shape, np.float32)
        result[rows, ids] = 1
        return result

    sample = Sample(ids, 1.0, 0.0, depth=depth)
    return Race(sample, lambda ids, *_: torch.zeros(shape).scatter_(1, ids[:, None], 1), in_numpy)


def _scatter(draw: Draw, reducer: str, /, **attributes: Any) -> Race:
    """PyTorch leaves open which of several assignments wins, and rounds each 16-bit sum."""
    draw.dtype = draw.among("float32", "float32", "float32", "float64", "int64")
    x, index, axis = _indexed(draw, is_unique=reducer == "assign")
    shape = index.shape if index.ndim > 1 else _with(x.shape, axis, len(index))
    sample = Sample(x, draw(shape), index, axis=axis, **attributes)
    spread = tensor(index).reshape(_with([1] * x.ndim, axis, -1) if index.ndim == 1 else shape)
    spread = spread.expand(shape)
    how = [f"a{reducer}"] * bool(attributes)
    names = {"assign": ("scatter", "index_copy"), "add": ("scatter_add", "index_add")}
    of_elements, of_slices = (
        getattr(torch, name) for name in names.get(reducer, ("scatter_reduce", "index_reduce"))
    )
    ways = [lambda x, updates, _: of_elements(x, axis, spread, updates, *how)]
    if index.ndim == 1:
        ways.append(lambda x, updates, index: of_slices(x, axis, index, updates, *how))
    return Race(sample, ways)


def _scatter_reduce(draw: Draw) -> Race:
    reducer = draw.among("max", "min")
    return _scatter(draw, reducer, reducer=reducer)


def _scatter_nd(draw: Draw) -> Race:
    x, index = _points(draw)
    sample = Sample(x, draw((len(index), *x.shape[2:])), index, reducer="add")
    place = tuple(map(tensor, np.ascontiguousarray(index.T)))

    def flat(x: Any, updates: Any, _: Any) -> Any:
        return x.flatten(0, 1).index_add(0, place[0] * x.shape[1] + place[1], updates)

    return Race(sample, [lambda x, updates, _: x.index_put(place, updates, True), flat])


def _nonzero(draw: Draw) -> Race:
    draw.dtype = draw.among("bool", "bool", "float32")
    shape, share = draw.shape(1, 2, 3, megabytes=(0.25, 1.5)), draw.among(0.01, 0.1, 0.5)
    x = (draw.random.random(shape) < share).astype(draw.dtype)
    return Race(Sample(x), torch.nonzero, np.argwhere)


def _trim(draw: Draw) -> Race:
    x = draw(draw.shape(2))
    count = len(x) * 2 // 3
    sample = Sample(x, np.array(count))
    return Race(sample, lambda x, _: x[:count].clone(), lambda x, _: x[:count].copy())


def _keys(draw: Draw, megabytes: tuple[float, float]) -> tuple[np.ndarray, int]:
    """No two are equal, so that a peer need not be stable."""
    draw.dtype = draw.among("float32", "float32", "float32", "float64", "int32", "int64")
    shape = draw.shape(1, 2, 2, 3, megabytes=megabytes)
    x = draw.random.permutation(math.prod(shape)).reshape(shape) - math.prod(shape) // 2
    axis = draw.among(len(shape) - 1, draw.axis(shape))
    return (x / 7 if draw.dtype in dtypes.FLOATS else x).astype(draw.dtype), axis


def _sort(draw: Draw) -> Race:
    x, axis = _keys(draw, (0.1, 2))
    return Race(Sample(x, axis=axis), lambda x: x.sort(axis).values, partial(np.sort, axis=axis))


def _argsort(draw: Draw) -> Race:
    x, axis = _keys(draw, (0.1, 2))
    return Race(Sample(x, axis=axis), lambda x: x.argsort(axis), lambda x: x.argsort(axis))


def _top_k(draw: Draw) -> Race:
    x, axis = _keys(draw, (0.25, 4))
    k = min(draw.extent(1, min(max(x.shape[axis] / 4, 1), 1000)), x.shape[axis])

    def in_numpy(x: np.ndarray) -> Any:
        best = np.argpartition(x, -k, axis).take(range(-k, 0), axis)
        values = np.take_along_axis(x, best, axis)
        order = np.flip(values.argsort(axis), axis)
        return [np.take_along_axis(found, order, axis) for found in (values, best)]

    return Race(Sample(x, k=k, axis=axis), lambda x: x.topk(k, axis), in_numpy)


WORKLOADS: dict[str, Workloads] = {
    "gather": _gather,
    "gather_nd": _gather_nd,
    "lookup_table": _lookup_table,
    "one_hot": _one_hot,
    "scatter_assign": lambda draw: _scatter(draw, "assign"),
    "scatter_add": lambda draw: _scatter(draw, "add"),
    "scatter_reduce": _scatter_reduce,
    "scatter_nd": _scatter_nd,
    "nonzero": _nonzero,
    "trim": _trim,
    "sort": _sort,
    "argsort": _argsort,
    "top_k": _top_k,
}
