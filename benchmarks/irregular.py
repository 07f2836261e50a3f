"""Scatters, scans and sorts against PyTorch's own kernels. Both sides allocate their results."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches

Case = tuple[str, Callable[[], Any], Callable[[], Any]]

_MOST_ROUNDS = 3
_TOLERANCE = co.Tolerance(1e-4, 1e-2)
"""PyTorch adds a bin's thousands of terms in float32, in another order."""


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def _positions(extent: int, *shape: int) -> torch.Tensor:
    return torch.randint(extent, shape, generator=torch.Generator().manual_seed(extent))


def _scatters() -> Iterator[Case]:
    for rows, count, width in ((8192, 8192, 768), (20000, 100000, 64)):
        x, updates, ids = _random(rows, width), _random(count, width), _positions(rows, count)
        name = f"{count} rows of {width} into {rows}"
        yield (
            f"scatter_add, {name}",
            partial(co.scatter_add, x, updates, ids),
            partial(x.index_add, 0, ids, updates),
        )
    ids = ids.unique()
    updates = updates[: len(ids)]
    yield (
        f"scatter_assign, {len(ids)} rows of {width}",
        partial(co.scatter_assign, x, updates, ids),
        partial(x.index_copy, 0, ids, updates),
    )
    x, updates, ids = _random(1024, 1024), _random(1024, 1024), _positions(1024, 1024, 1024)
    for axis in (0, 1):
        yield (
            f"scatter_add, elements of [1024, 1024] along {axis}",
            partial(co.scatter_add, x, updates, ids, axis),
            partial(x.scatter_add, axis, ids, updates),
        )
    yield (
        "scatter_reduce, maxima of [1024, 1024] along 1",
        partial(co.scatter_reduce, x, updates, ids, 1, "max"),
        partial(x.scatter_reduce, 1, ids, updates, "amax"),
    )
    for bins in (1000, 2**19):
        x, updates, ids = _random(bins), _random(2**21), _positions(bins, 2**21)
        yield (
            f"scatter_add, 2M numbers into {bins}",
            partial(co.scatter_add, x, updates, ids),
            partial(x.scatter_add, 0, ids, updates),
        )
    x, updates, ids = _random(512, 512), _random(2**20), _positions(512, 2**20, 2)
    yield (
        "scatter_nd, 1M points added to [512, 512]",
        partial(co.scatter_nd, x, updates, ids, "add"),
        partial(x.index_put, tuple(ids.T.contiguous()), updates, True),
    )


def _scans() -> Iterator[Case]:
    for name, shape, axis in (
        ("cumsum", (1024, 1024), 1),
        ("cumsum", (1024, 1024), 0),
        ("cumsum", (2**21,), 0),
        ("cumsum", (2**17, 8), 1),
        ("cumprod", (1024, 1024), 1),
        ("cummax", (1024, 1024), 1),
        ("cummin", (512, 1024), 0),
        ("logcumsumexp", (256, 1024), 1),
    ):
        x = _random(*shape) / 100 + 1 if name == "cumprod" else _random(*shape)
        ours, theirs = (partial(getattr(side, name), x, axis) for side in (co, torch))
        yield f"{name} {list(shape)} along {axis}", ours, theirs


def _sorts() -> Iterator[Case]:
    for shape in ((4096, 32), (256, 1024), (2**19,)):
        x = _random(*shape)
        yield (
            f"sort {list(shape)}",
            partial(co.sort, x),
            lambda x=x: x.sort(stable=True).values,  # type: ignore[misc]
        )
    x = _positions(50000, 2**19)
    yield "argsort int64 [524288]", lambda: co.argsort(x)[0], partial(x.argsort, stable=True)
    for shape, k in (((4096, 64), 8), ((32, 50000), 1), ((32, 50000), 50), ((16, 50000), 5000)):
        rows = torch.rand(shape, generator=torch.Generator().manual_seed(k)).argsort().float()
        yield f"top_k {k} of {list(shape)}", partial(co.top_k, rows, k), partial(rows.topk, k)


def _rows(kind: str, cases: Iterator[Case], rounds: int) -> Iterator[Row]:
    ratios = []
    for name, *calls in cases:
        results = ([y] if isinstance(y := call(), torch.Tensor) else y for call in calls)
        for found, wanted in zip(*results, strict=True):
            assert_matches(found.numpy(), wanted.to(found.dtype).numpy(), _TOLERANCE)
        ours, theirs = race(calls, min(rounds, _MOST_ROUNDS))
        ratios.append(theirs / ours)
        detail = milliseconds(ours=ours, torch=theirs)
        yield Row(f"{name}: speed over PyTorch", ratios[-1], at_least=1, detail=detail)
    yield Row(f"{kind}: geometric mean", statistics.geometric_mean(ratios), at_least=1.5)


def against_pytorch(rounds: int) -> Iterator[Row]:
    for kind, cases in (("scatters", _scatters), ("scans", _scans), ("sorts", _sorts)):
        yield from _rows(kind, cases(), rounds)
