"""The transforms of Winograd's convolutions, on NHWC images, and their schedule for the CPU.

In F(4x4, 3x3), a 6x6 patch of the image and a filter are each evaluated at 36 points. There the
convolution is 36 independent matrix products, whose results are interpolated back into 4x4 pixels.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops._tvm import index, ir, s_tir, te, tirx
from compiler_ops.declaration.extents import extents_of
from compiler_ops.declaration.samples import Sample
from compiler_ops.interface.operator import operator
from compiler_ops.schedules.candidate import Decline, Workload, schedule
from compiler_ops.schedules.cpu.defaults import schedule_other_blocks
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.stages import inline_maps
from compiler_ops.targets.cpu.annotations import PREFETCH
from compiler_ops.targets.cpu.target import CpuTarget

# For each size of patch, with infinity. Those of 6 round less than the usual 0, 1, -1, 2 and -2.
_POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}
_HALFWAY = "winograd_halfway"


@dataclass(frozen=True)
class Transform:
    """F(side x side, taps x taps). Its matrices work along one axis."""

    side: int
    taps: int

    @staticmethod
    def all_for(taps: int) -> list["Transform"]:
        return [Transform(patch + 1 - taps, taps) for patch in _POINTS if 1 < taps < patch]

    @property
    def patch(self) -> int:
        return self.side + self.taps - 1

    def tiles_of(self, pixels: Sequence[int]) -> list[int]:
        return [math.ceil(extent / self.side) for extent in pixels]

    @property
    def of_patch(self) -> np.ndarray:
        """For each point, the polynomial whose roots are the other finite points."""
        points = _POINTS[self.patch]
        others = [[p for p in points if p != point] for point in (*points, math.inf)]
        return np.array([np.pad(np.poly(x)[::-1], (0, len(points) - len(x))) for x in others])

    @property
    def of_filter(self) -> np.ndarray:
        return (
            self._powers(self.taps) / np.diag(self.of_patch @ self._powers(self.patch).T)[:, None]
        )

    @property
    def of_products(self) -> np.ndarray:
        return self._powers(self.side).T

    def _powers(self, count: int) -> np.ndarray:
        """Evaluates a polynomial of `count` coefficients at each point."""
        finite = np.vander(_POINTS[self.patch], count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])


def _row_times(matrix: np.ndarray, row: ir.Expr, element: Callable[[int], ir.Expr]) -> ir.Expr:
    """One row of `matrix` times a vector. Once `row` is unrolled, the zeros cost nothing."""
    vector = [element(k) for k in range(matrix.shape[1])]

    def product(weights: np.ndarray) -> ir.Expr:
        pairs = sorted(zip(weights, vector, strict=True), key=lambda pair: pair[0] != 1)
        terms = (value * tirx.const(float(weight), "float32") for weight, value in pairs if weight)
        return functools.reduce(tirx.Add, terms)

    result = product(matrix[-1])
    for number in reversed(range(len(matrix) - 1)):
        result = tirx.Select(tirx.EQ(row, index(number)), product(matrix[number]), result)
    return result


def _evaluate_reference(
    x: np.ndarray, *, pixels: Sequence[int], corner: Sequence[int], side: int = 4, taps: int = 3
) -> Any:
    form = Transform(side, taps)
    ends = [side * count + taps - 1 for count in form.tiles_of(pixels)]
    padded = np.pad(x, [(0, 0), *zip(corner, ends, strict=True), (0, 0)])[:, : ends[0], : ends[1]]
    patches = np.lib.stride_tricks.sliding_window_view(padded, [form.patch] * 2, axis=(1, 2))
    matrix = form.of_patch
    return np.einsum("ai,bj,nyxcij->abnyxc", matrix, matrix, patches[:, ::side, ::side])


@operator(
    name="_winograd_evaluate",
    reference=_evaluate_reference,
    pattern="window",
    samples=lambda make: [Sample(make((2, 9, 7, 19)), pixels=(9, 7), corner=(1, 1))],
)
def evaluate(
    x: te.Tensor, *, pixels: Sequence[int], corner: Sequence[int], side: int = 4, taps: int = 3
) -> te.Tensor:
    """The patches for a result of `pixels`, as `[patch, patch, N, rows, columns, C]`.

    `corner` is the padding above and to the left.
    """
    batch, *image, channels = extents_of(x)
    form = Transform(side, taps)

    def down(a: Any, column: Any, n: Any, tile_y: Any, tile_x: Any, c: Any) -> ir.Expr:
        def pixel(row: int) -> ir.Expr:
            place = [side * tile_y + row - corner[0], side * tile_x + column - corner[1]]
            # Reading the nearest pixel and dropping it is quicker than not reading.
            nearest = [te.max(te.min(at, end - 1), 0) for at, end in zip(place, image, strict=True)]
            inside = te.all(*map(tirx.EQ, place, nearest))
            return tirx.Select(inside, x(n, *nearest, c), tirx.const(0, x.dtype))

        return _row_times(form.of_patch, a, pixel)

    shape = list(map(index, [form.patch, form.patch, batch, *form.tiles_of(pixels), channels]))
    halfway = te.compute(shape, down, _HALFWAY)
    return te.compute(
        shape,
        lambda *i: _row_times(form.of_patch, i[1], lambda k: halfway(i[0], k, *i[2:])),
        "points",
    )


def _interpolate_reference(
    products: np.ndarray, *, pixels: Sequence[int], side: int = 4, taps: int = 3
) -> np.ndarray:
    matrix = Transform(side, taps).of_products
    tiles = np.einsum("ia,jb,abnyxc->nyixjc", matrix, matrix, products)
    batch, rows, _, columns, _, channels = tiles.shape
    return tiles.reshape(batch, side * rows, side * columns, channels)[:, : pixels[0], : pixels[1]]


@operator(name="_winograd_interpolate", reference=_interpolate_reference, pattern="window")
def interpolate(
    products: te.Tensor, *, pixels: Sequence[int], side: int = 4, taps: int = 3
) -> te.Tensor:
    """The image of `pixels` whose tiles have the values `[patch, patch, N, rows, columns, O]`."""
    matrix = Transform(side, taps).of_products
    halfway = te.compute(
        [index(side), *list(products.shape)[1:]],
        lambda *i: _row_times(matrix, i[0], lambda k: products(k, *i[1:])),
        _HALFWAY,
    )

    def across(n: Any, y: Any, x: Any, o: Any) -> ir.Expr:
        tile = n, y // side, x // side, o
        return _row_times(matrix, x % side, lambda k: halfway(y % side, k, *tile))

    shape = [products.shape[2], *map(index, pixels), products.shape[5]]
    return te.compute(shape, across, "pixels")


def _is_transform(workload: Workload) -> bool | str:
    found = {evaluate.definition, interpolate.definition}.intersection(workload.operators)
    return bool(found) or "it is no Winograd transform"


@schedule("cpu", patterns=Pattern.WINDOW, when=_is_transform, built_in=True)
def winograd_tiles(sch: s_tir.Schedule, workload: Workload) -> None:
    """Both halves of a tile's transform while it is in cache, with the channels as the lanes."""
    target = workload.target
    assert isinstance(target, CpuTarget)
    inline_maps(sch, but=[_HALFWAY])
    first = sch.get_sblock(_HALFWAY)
    second, *others = sch.get_consumers(first)
    if others:
        raise Decline("its result has several readers")
    if evaluate.definition in workload.operators:
        row, column, n, tile_y, tile_x, channel = sch.get_loops(second)
    else:
        n, y, x, channel = sch.get_loops(second)
        side = int(sch.get(first).iter_vars[0].dom.extent)
        (tile_y, row), (tile_x, column) = (sch.split(loop, [None, side]) for loop in (y, x))
    schedule_other_blocks(sch, target, [first, second])

    def in_vectors(outer: Any, unrolled: Any, channel: Any) -> None:
        vector, lanes = sch.split(channel, [None, target.lanes("float32")])
        sch.reorder(outer, vector, unrolled, lanes)
        sch.unroll(unrolled)
        sch.vectorize(lanes)

    sch.reorder(n, tile_y, tile_x, row, column, channel)
    sch.compute_at(first, tile_x, preserve_unit_loops=True)
    first_row, first_column, *_, first_channel = sch.get_loops(first)[3:]
    in_vectors(first_column, first_row, first_channel)
    in_vectors(row, column, channel)
    # The hardware does not follow a stream for each point.
    sch.annotate(tile_x, PREFETCH, 1)
    sch.parallel(sch.fuse(n, tile_y))
