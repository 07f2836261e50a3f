"""Results whose length depends on data."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.conditions import require
from compiler_ops.declaration.extents import extents_of, larger
from compiler_ops.declaration.irregular import scan, scatter
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.declaration.trimming import trimmed
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped, is_true, widened


def _check_trim(x: Spec, count: Spec) -> None:
    if not x.ndim or count.ndim:
        raise ArgumentError(
            f"x is {x} and count is {count}; expected an axis in x, and none in count"
        )


@operator(
    reference=lambda x, count: x[: int(count)],
    dtypes=dtypes.ALL,
    check=_check_trim,
    integers=["count"],
    samples=lambda make: [Sample(make.anything((13, 3)), np.array(n)) for n in (5, 0, 13)],
    invalid=lambda make: [
        Invalid(Sample(make((3,)), 4), "from 0 to 3"),
        Invalid(Sample(make((3,)), [1]), "none in count"),
    ],
    tolerance=exact,
)
def trim(x: te.Tensor, count: te.Tensor) -> Any:
    """The first `count` rows of `x`. In a graph, [it can only be an output](graphs.md#lengths-from-data)."""
    rows = x.shape[0]
    require(count, lambda n: te.all(n >= 0, n <= rows), expected="from 0 to {}", extents=[rows])
    return trimmed(x, count)


def _check_nonzero(x: Spec) -> None:
    if math.prod(x.shape) >= 2**31:
        raise ArgumentError(f"x is {x}; expected fewer than 2**31 elements")


def _nonzero_samples(make: Maker) -> Iterator[Sample]:
    x = make.anything((3, 7, 11))
    yield Sample(np.where(make.random.random(x.shape) < 0.4, x, np.zeros_like(x)))
    yield Sample(np.zeros_like(x[0, 0]))
    yield Sample(make((), 1, 1))
    yield Sample(make((2, 0)))


@operator(
    reference=lambda x: np.argwhere(x != 0),
    dtypes=dtypes.ALL,
    check=_check_nonzero,
    samples=_nonzero_samples,
)
def nonzero(x: te.Tensor) -> Any:
    """The int64 indices `[n, x.ndim]` of the elements that are not zero, in row-major order.

    `n` [depends on the data](graphs.md#lengths-from-data).
    """
    size = index(math.prod(extents_of(x)))

    def unravelled(position: ir.Expr) -> list[ir.Expr]:
        place = []
        for extent in reversed(extents_of(x)):
            place.append(position % larger(extent, 1))
            position = position // larger(extent, 1)
        return place[::-1]

    def is_kept(k: ir.Expr) -> ir.Expr:
        return is_true(widened(x(*map(clamped, unravelled(k), x.shape))))

    flags = te.compute([size], lambda k: is_kept(k).astype("int32"), "flags")
    ranks = scan(te.sum, flags, 0, name="ranks")
    positions = scatter(
        te.compute([size], lambda _: tirx.const(0, "int32"), "start"),
        [size],
        lambda k: ((clamped(ranks(k) - 1, size),), k, flags(k) > 0),
        name="positions",
    )

    def coordinate(row: ir.Expr, axis: ir.Expr) -> ir.Expr:
        value = index(0)
        for number, at in enumerate(unravelled(positions(row).astype("int64"))):
            value = tirx.Select(tirx.EQ(axis, index(number)), at, value)
        return value

    each = te.reduce_axis((index(0), size), "k")
    count = te.compute((), lambda: te.sum(flags(each.var), axis=each), "found")
    return trimmed(te.compute([size, index(x.ndim)], coordinate, "indices"), count)
