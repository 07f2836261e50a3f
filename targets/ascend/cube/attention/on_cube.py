"""The Cube's part of an attention: queries by keys, and weights by values."""

import math
from collections.abc import Callable

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity
from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import Statements
from compiler_ops.targets.ascend.cube import fractals
from compiler_ops.targets.ascend.cube.attention.steps import SQUARE, TOTALS, Plan, Step
from compiler_ops.targets.ascend.cube.cores import slots_of
from compiler_ops.targets.ascend.cube.fractals import Run, Tile
from compiler_ops.targets.linear import Linear, offset_of
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import Cut, Cuts, at_starts
from compiler_ops.targets.rounding import round_up

SLOT_BYTES = 128 * 1024
"""A quarter of L1. Queries have one, and keys, weights and values pass through the others."""

_MOST_KEYS = 256
_ONE = Linear(1)


def on_cube(plan: Plan) -> Statements:
    products = _Products(plan)
    return tir.when(
        [plan.found.key.extent], plan.walk(plan.cube.worker, products.scores, products.values)
    )


class _Products:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._cube, self._found = plan, plan.cube, plan.found
        self._rows, self._terms = (
            round_up(n, SQUARE) for n in (plan.tiling.rows, plan.found.depth.size)
        )
        self._dtype = dtype_of(plan.found.parts["q"])
        size = self._rows * self._terms * dtypes.itemsize(self._dtype)
        queries = plan.cube.ring("q", min(2, SLOT_BYTES // size), "MTE2", "MTE1")
        self._queries = slots_of("q_l1", queries, "l1", size)
        self._l1 = slots_of(
            "operands_l1", plan.cube.ring("l1", 3, "MTE2", "MTE1"), "l1", SLOT_BYTES
        )

    def scores(self, step: Step) -> Statements:
        plan, cube, found, l1, queries = (
            self._plan,
            self._cube,
            self._found,
            self._l1,
            self._queries,
        )
        rows, (turns_q, turns_k, _) = step.cuts[plan.query].length, plan.tiling.is_transposed

        def q(view: Callable[[str], tir.View]) -> Tile:
            return Tile(view(self._dtype), rows, self._terms, turns_q)

        def part(first: Linear, cuts: Cuts) -> Statements:
            keys = cuts[found.key].length
            arriving, k = (
                Tile(x(self._dtype), keys, self._terms, turns_k) for x in (l1.filling, l1.draining)
            )
            down = Run(rows, Linear(plan.tiling.keys), 1)
            return [
                *l1.ring.acquire(),
                *self._fetch(arriving, "k", cuts, found.key, found.depth),
                *l1.ring.publish(),
                *cube.totals.ring.acquire(),
                *l1.ring.take(),
                *cube.multiply(q(queries.draining), k, found.depth.extent, Linear()),
                *l1.ring.release(),
                *cube.send(plan.scores, first, [down], [Run(keys, _ONE, 1)]),
            ]

        fetching = self._fetch(q(queries.filling), "q", step.cuts, plan.query, found.depth)
        ring, in_l1 = queries.ring, SLOT_BYTES // dtypes.itemsize(self._dtype) // self._terms
        size = self._keys_at_once(min(TOTALS // self._rows, in_l1, _MOST_KEYS))
        return [
            *tir.when([step.is_first], [*ring.acquire(), *fetching, *ring.publish(), *ring.take()]),
            *plan.scores.ring.acquire(),
            *self._in_parts(step, size, part),
            *plan.scores.ring.publish(),
            *tir.when([step.is_last], ring.release()),
        ]

    def values(self, step: Step) -> Statements:
        plan, cube, l1, weights, key = (
            self._plan,
            self._cube,
            self._l1,
            self._plan.weights,
            self._found.key,
        )
        rows, columns = (step.cuts[axis].length for axis in (plan.query, plan.value))
        dtype = weights.tensor.dtype
        size = self._keys_at_once(SLOT_BYTES // dtypes.itemsize(dtype) // (self._rows + plan.width))

        def tiles(view: tir.View) -> tuple[Tile, Tile]:
            behind = view.at(plan.tiling.rows * size)
            return Tile(view, rows, size, False), Tile(
                behind, columns, size, plan.tiling.is_transposed[2]
            )

        def part(first: Linear, cuts: Cuts) -> Statements:
            (p, v), keys = tiles(l1.filling(dtype)), cuts[key].length
            start = weights.start(cube.worker, weights.ring.draining) + first
            side = [Run(rows, Linear(plan.tiling.keys), 1)]
            return [
                *l1.ring.acquire(),
                *self._fetch(v, "v", cuts, plan.value, key),
                *tir.when([_ONE - first], weights.ring.take()),
                *fractals.to_l1(p, weights.tensor, start, side, Run(keys, _ONE, 1)),
                *l1.ring.publish(),
                *l1.ring.take(),
                *cube.multiply(*tiles(l1.draining(dtype)), keys, first),
                *l1.ring.release(),
            ]

        return [
            *cube.totals.ring.acquire(),
            *self._in_parts(step, size, part),
            *weights.ring.release(),
            *plan.values.ring.acquire(),
            *cube.send(plan.values, 0, [Run(rows, Linear(plan.width), 1)], [Run(columns, _ONE, 1)]),
            *plan.values.ring.publish(),
        ]

    def _keys_at_once(self, most: int) -> int:
        return min(self._plan.tiling.keys, 1 << int(math.log2(most)))

    def _in_parts(
        self, step: Step, size: int, make: Callable[[Linear, Cuts], Statements]
    ) -> Statements:
        key = self._found.key

        def part(first: Linear, count: Linear) -> Statements:
            return make(first, {**step.cuts, key: Cut(step.cuts[key].start + first, count, size)})

        return calls.in_parts("keys", step.cuts[key].length, size, part)

    def _fetch(
        self, tile: Tile, name: str, cuts: Cuts, side: NestAxis, terms: NestAxis
    ) -> Statements:
        load = self._found.parts[name]
        offset = offset_of(load.source, load.indices, self._found.nest.bindings)
        assert offset is not None
        across, along = (Run(cuts[x].length, x.slope(offset) or _ONE, 1) for x in (side, terms))
        tensor = self._plan.launch.lowering.tensors[identity(load.source)]
        return fractals.to_l1(tile, tensor, at_starts(offset, cuts), [across], along)
