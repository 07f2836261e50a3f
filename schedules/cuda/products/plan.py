"""Chooses a product's tiles, warps and stages."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops.schedules.cuda.products.engines import Engine, TensorCores
from compiler_ops.schedules.cuda.products.factors import Factor
from compiler_ops.schedules.cuda.products.feeds import shared_bytes
from compiler_ops.schedules.cuda.products.reading import Product
from compiler_ops.schedules.cuda.products.totals import PATCH
from compiler_ops.schedules.cuda.threads import fitted
from compiler_ops.schedules.products import Dimension, size, span
from compiler_ops.schedules.writer import least, most
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES, WARP

MOST_SPLITS = 256
_WARP_SIDE = 64
_LEAST_WARPS, _MOST_WARPS = 4, 8
_LEAST_SPLIT_BYTES = 1024
_LARGE_WEIGHTS = 2**20
_FEW_ROWS = (16, 256)
"""Where the rows are open and the other operand is large, a call with no more than these has its own tiles."""


@dataclass(frozen=True)
class Settings:
    """The knobs, which are upper limits, and the shared memory that a block may have."""

    rows: int
    columns: int
    depth_bytes: int
    stages: int
    blocks: int
    shared_bytes: int
    shared_for_two: int
    """What leaves room for a second block."""


@dataclass(frozen=True)
class Plan:
    factors: tuple[Factor, Factor]
    tile: tuple[int, int]
    warp: tuple[int, int]
    depth: int
    stages: int
    splits: Any
    gate: Any
    """1 at the calls that it is for, and 0 at others. It multiplies the grid, and an empty one is skipped."""

    @property
    def threads(self) -> int:
        return WARP * math.prod(self.tile) // math.prod(self.warp)

    @property
    def shared_bytes(self) -> int:
        pairs = zip(self.factors, self.tile, strict=True)
        return sum(shared_bytes(factor, side * self.depth, self.stages) for factor, side in pairs)


def plans_for(product: Product, engine: Engine, settings: Settings) -> Iterator[Plan]:
    """One, unless open extents call for a choice at each call."""
    factors = product.factors(engine.dtypes)
    misfits = [extent % factor.run for factor in factors for extent in factor.multiples]
    versions: list[tuple[tuple[Factor, Factor], Any]] = [(factors, 1)]
    if misfits:
        first, second = (x.gathered() if x.multiples else x for x in factors)
        is_odd = least(sum(misfits), 1)
        versions = [(factors, 1 - is_odd), ((first, second), is_odd)]
    for own, gate in versions:
        for sides, share in _sizes(product):
            yield _plan(product, engine, settings, own, sides, gate * share)


def open_side_of(product: Product) -> int | None:
    """0 or 1, if the rows or the columns are open and meet large weights of a fixed shape."""
    for number, (own, other) in enumerate(
        ((product.rows, product.columns), (product.columns, product.rows))
    ):
        weights = size((*product.batch, *other, *product.terms))
        if (
            not isinstance(size(own), int)
            and isinstance(weights, int)
            and weights >= _LARGE_WEIGHTS
        ):
            return number
    return None


def at_most(extent: Any, limit: int) -> Any:
    """1 or 0, as an extent."""
    return least(most(limit + 1 - extent, 0), 1)


def splits_for(blocks: float, wanted: int, terms: Sequence[Dimension], least_terms: int) -> Any:
    """Among how many blocks to share each sum, for there to be about `wanted`."""
    count = min(MOST_SPLITS, int(wanted // blocks))
    return 1 if count < 2 else most(least(size(terms) // least_terms, count), 1)


def _trips(axes: Sequence[Dimension]) -> float:
    return span(axes) if isinstance(size(axes), int) else math.inf


def _sizes(product: Product) -> Iterator[tuple[list[float], Any]]:
    """The numbers of rows and columns to plan for, and the gate of each."""
    axes = product.rows, product.columns
    sides, number, taken = list(map(_trips, axes)), open_side_of(product), 0
    for limit in _FEW_ROWS if number is not None else ():
        assert number is not None
        fixed = math.prod(axis.extent for axis in axes[number] if isinstance(axis.extent, int))
        if fixed <= limit:
            is_few = at_most(size(axes[number]), limit)
            yield [limit if n == number else side for n, side in enumerate(sides)], is_few - taken
            taken = is_few
    yield sides, 1 - taken


def _most_totals(product: Product, engine: Engine, factors: Sequence[Factor]) -> int:
    """For a warp. Fragments of floats, many narrow copies and gathered elements all need registers too."""
    in_words = all(x.is_direct and x.run * engine.size == VECTOR_BYTES for x in factors)
    if isinstance(engine, TensorCores) and in_words:
        return _WARP_SIDE**2
    is_open = not isinstance(size((*product.rows, *product.columns, *product.terms)), int)
    gathers_bytes = engine.size == 1 and not all(factor.run for factor in factors)
    return _WARP_SIDE**2 // (4 if engine.size == 8 or (gathers_bytes and is_open) else 2)


def _plan(
    product: Product,
    engine: Engine,
    settings: Settings,
    factors: tuple[Factor, Factor],
    sides: Sequence[float],
    gate: Any,
) -> Plan:
    def blocks() -> float:
        counts = (
            -(-side // own) if side < math.inf else side
            for side, own in zip(sides, tile, strict=True)
        )
        return _trips(product.batch) * math.prod(counts)

    most_totals = _most_totals(product, engine, factors)
    tile = [
        fitted(n, limit) for n, limit in zip(sides, (settings.rows, settings.columns), strict=True)
    ]
    tile = [
        max(side, engine.least_side(x.is_transposed)) for side, x in zip(tile, factors, strict=True)
    ]
    while math.prod(tile) > _MOST_WARPS * most_totals or (
        blocks() < settings.blocks and max(tile) > _WARP_SIDE
    ):
        tile[tile[1] >= tile[0]] //= 2
    warp = [min(side, _WARP_SIDE) for side in tile]
    while max(warp) > PATCH and math.prod(warp) > min(most_totals, math.prod(tile) // _LEAST_WARPS):
        warp[warp[1] >= warp[0]] //= 2

    terms, least_depth = _trips(product.terms), max(8, 2 * engine.step)
    depth = max(least_depth, fitted(terms, settings.depth_bytes // engine.size))
    if not all(factor.run for factor in factors) and max(tile) > _WARP_SIDE:
        depth = min(depth, max(least_depth, _WARP_SIDE // engine.size))
    stages = max(2, int(min(settings.stages, terms / depth + 1)))
    warps = math.prod(tile) // math.prod(warp)
    splits = 1
    if blocks() < settings.blocks:
        wanted = settings.blocks * max(2, _MOST_WARPS // warps)
        splits = splits_for(blocks(), wanted, product.terms, _LEAST_SPLIT_BYTES // engine.size)
    plan = Plan(factors, (tile[0], tile[1]), (warp[0], warp[1]), depth, stages, splits, gate)
    # A second block on the multiprocessor works while one with few warps waits at its barrier.
    room = settings.shared_for_two if warps <= _LEAST_WARPS else settings.shared_bytes
    while plan.shared_bytes > room:
        shallower = replace(plan, depth=plan.depth // 2)
        if plan.stages > 3 and replace(plan, stages=3).shared_bytes <= room:
            plan = replace(plan, stages=plan.stages - 1)
        elif shallower.depth >= least_depth:
            plan = shallower
        elif plan.stages > 2:
            plan = replace(plan, stages=plan.stages - 1)
        else:
            smaller = replace(settings, rows=max(tile) // 2, columns=max(tile) // 2)
            return _plan(product, engine, smaller, factors, sides, gate)
    return plan
