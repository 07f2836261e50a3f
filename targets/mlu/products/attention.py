"""The launch of an attention: a tile of queries stays in WRAM while the keys stream through it.

Both products are taken transposed, so that the keys and the values are the rows, as memory has
them, and the queries are the filters:

    scores[keys, queries] = k[keys, depth] times q[queries, depth]
    totals[values, queries] += v[values, keys] times weights[queries, keys]
"""

import dataclasses
import json
import math
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu.boxes import Side
from compiler_ops.targets.mlu.calls import Statements, bang
from compiler_ops.targets.mlu.products import staging
from compiler_ops.targets.mlu.products.layouts import Layout
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.nests import Nest, NestAxis
from compiler_ops.targets.npu.products.attention import read_attention_block
from compiler_ops.targets.npu.products.operands import Operand
from compiler_ops.targets.npu.products.softmax import Running, Softmax
from compiler_ops.targets.npu.products.tiles import (
    Cut,
    Cuts,
    Launch,
    Scope,
    loop,
    tile_counts,
    total,
)
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.rounding import ceil_divide, round_up

ATTENTION_TILING = "mlu.attention"
"""On an attention's block: an `AttentionTiling`, as JSON."""

_ONE = Linear(1)


@dataclass(frozen=True)
class AttentionTiling:
    queries: int
    keys: int
    """A power of two, and whole steps of the matrix unit."""
    values: int
    parts: int
    """How many cores the keys of one tile of queries are dealt to. A second launch merges them."""

    def to_text(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def attention_launches(nest: Nest, lowering: Lowering) -> list[tir.Function]:
    tiling = AttentionTiling(**json.loads(str(nest.block.annotations[ATTENTION_TILING])))
    first = _Builder(lowering, nest, tiling)
    if tiling.parts == 1:
        return [first.whole()]
    shape = [first.tiles, Linear(tiling.parts), Linear(first.running.size)]
    partials = lowering.new_tensor(f"{nest.name}_partials", "float32", shape, "workspace")
    return [first.partial(partials), _Builder(lowering, nest, tiling).merged(partials)]


class _Builder:
    def __init__(self, lowering: Lowering, nest: Nest, tiling: AttentionTiling) -> None:
        self._launch, self._tiling = Launch(lowering), tiling
        self._found = found = read_attention_block(nest)
        # The tiles of queries come first, so that a causal mask gives each turn's cores alike work.
        self._sizes = dict.fromkeys(found.queries[-1:], tiling.queries)
        self._sizes |= dict.fromkeys((*found.batch, *found.queries[:-1], *found.values), 1)
        self._sizes |= dict.fromkeys(found.values[-1:], tiling.values)
        self.tiles = total(tile_counts(self._sizes))
        state = self._launch.buffer(
            "running", "float32", (2 + tiling.values) * tiling.queries, "kept"
        )
        self.running = Running(state, tiling.queries, tiling.values)
        self._softmax, self._item = Softmax(self._launch, found, self.running), Scope()
        self._turn = tir.variable("turn", 0, self.tiles.bounds[1] * tiling.parts, is_open=True)

    def whole(self) -> tir.Function:
        cuts = self._item.cuts("queries", self._sizes, self._number(self.tiles))
        body = [*self._over_the_keys(cuts, Linear()), self._finish(cuts)]
        return self._function("", self.tiles, body)

    def partial(self, partials: tir.GlobalArray) -> tir.Function:
        parts, size = self._tiling.parts, self.running.size
        number = self._number(self.tiles * parts)
        cuts = self._item.cuts("queries", self._sizes, number // parts)
        with self._launch.one_slot():
            out = self._launch.buffer("partials_out", "float32", size, "out")
        rows, pitch = Linear(2 + self._tiling.values), self._tiling.queries
        # Its last columns may be filler, which must not reach global memory.
        columns = total(cuts[axis].length for axis in self._found.queries[-1:])
        present = total(cuts[axis].length for axis in self._found.values[-1:]) + 2
        ending = Section(
            {},
            compute=[tir.Vector("copy", out, (self.running.view,), rows * pitch)],
            stores=[
                tir.Store(partials, out, number * size, present, columns, Linear(pitch), pitch)
            ],
        )
        body = [*self._over_the_keys(cuts, number % parts), _once([ending])]
        return self._function("_partials", self.tiles * parts, body)

    def merged(self, partials: tir.GlobalArray) -> tir.Function:
        parts, size, number = self._tiling.parts, self.running.size, self._number(self.tiles)
        cuts = self._item.cuts("queries", self._sizes, number)
        view = self._launch.buffer("partials_in", "float32", size, "in")
        other, step = (
            dataclasses.replace(self.running, view=view),
            tir.variable("step", 0, parts - 1),
        )
        at = (number * parts + step) * size
        load = tir.Load(view, partials, at, _ONE, Linear(size), Linear(size), size)
        section, ours, theirs = self._softmax.merge(cuts, other)
        compute = [
            *section.compute,
            self._scaled(other.total, theirs),
            *self._added(ours, other.total),
        ]
        merging = tir.Pipeline(step, Linear(parts), 2, (load,), tuple(compute), ())
        return self._function("", self.tiles, [*self.running.start(), merging, self._finish(cuts)])

    def _cores(self, items: Linear) -> int:
        return int(max(1, min(self._launch.chip.cores, items.bounds[1])))

    def _number(self, items: Linear) -> Linear:
        position = self._turn * self._cores(items) + self._launch.core
        return self._item.name("item", position, 0, items.bounds[1] - 1)

    def _function(self, suffix: str, items: Linear, body: Statements) -> tir.Function:
        cores = self._cores(items)
        turns = loop(
            self._turn, ceil_divide(items - self._launch.core, cores), self._item.around(body)
        )
        return self._launch.function(self._found.nest.name + suffix, cores, (turns,))

    def _over_the_keys(self, cuts: Cuts, part: Linear) -> Statements:
        found, tiling, launch, item = self._found, self._tiling, self._launch, self._item
        unit = staging.STEP_BYTES // dtypes.itemsize(found.q.dtype)
        depth = round_up(found.depth.extent.constant, unit)
        cuts = {**cuts, found.depth: Cut(Linear(), found.depth.extent, depth)}
        start, stop = (
            item.name(name, end, 0)
            for name, end in zip(("start", "stop"), found.keys("visible", cuts), strict=True)
        )
        count = item.name(
            "key_tiles", ceil_divide(ceil_divide(stop - start, tiling.keys) - part, tiling.parts)
        )

        queries = staging.whole_wram(launch.chip, found.q.dtype)
        taken = (
            math.ceil(tiling.queries / staging.FILTERS_AT_ONCE)
            * depth
            * dtypes.itemsize(found.q.dtype)
        )
        weights = tir.View(
            queries.buffer, found.v.dtype, Linear(taken // dtypes.itemsize(found.v.dtype))
        )
        scope, step = Scope(), tir.variable("step", 0, count.bounds[1], is_open=True)
        first = start + (step * tiling.parts + part) * tiling.keys
        keys = scope.cut("keys", stop, first, tiling.keys)
        section = self._one_tile(
            {**cuts, found.key: keys, found.each_key: keys}, scope, queries, weights
        )
        stream = tir.Pipeline(
            step, count, 2, *map(scope.around, (section.loads, section.compute, ()))
        )
        return [self._fill_queries(cuts, queries), *self.running.start(), stream]

    def _fill_queries(self, cuts: Cuts, filters: tir.View) -> tir.Pipeline:
        found = self._found
        with self._launch.one_slot():
            staged = self._staged(
                found.q, (*found.queries[-1:], found.depth), cuts, self._item, True
            )
        stride = next((staged.strides[axis] for axis in found.queries[-1:]), 0)
        copies = self._to_banks(filters, staged.view, stride, cuts[found.depth].size)
        return _once([Section({}, staged.loads, [*staged.compute, *copies])])

    def _one_tile(self, cuts: Cuts, scope: Scope, queries: tir.View, weights: tir.View) -> Section:
        found, tiling, launch = self._found, self._tiling, self._launch
        first, keys, _ = cuts[found.key]
        k = self._staged(found.k, (found.each_key, found.depth), cuts, scope)
        v = self._staged(found.v, (*found.values[-1:], found.key), cuts, scope)
        products = launch.buffer("products", found.product_dtype, tiling.keys * tiling.queries)
        depth = cuts[found.depth].size
        compute = [
            *k.compute,
            *staging.multiply(products, k.view, queries, keys, depth, tiling.queries),
        ]

        clear_start, clear_stop = found.keys("clear", cuts)
        clear = [first - clear_start + 1, clear_stop - first - keys + 1] if found.has_mask else []
        section, by_keys, factors = self._softmax.take(cuts, products, clear)
        compute += section.compute
        by_queries = staging.transposed(launch, by_keys, tiling.keys, tiling.queries, compute)
        compute += [*self._to_banks(weights, by_queries, tiling.keys, tiling.keys), *v.compute]
        sums = launch.buffer("sums", "float32", tiling.values * tiling.queries)
        compute += staging.multiply(
            sums, v.view, weights, Linear(tiling.values), tiling.keys, tiling.queries
        )
        compute += self._added(factors, sums)
        return Section({}, [*k.loads, *v.loads, *section.loads], compute)

    def _staged(
        self,
        operand: Operand,
        axes: tuple[NestAxis, ...],
        cuts: Cuts,
        scope: Scope,
        is_filters: bool = False,
    ) -> staging.Staged:
        layout = Layout(
            self._launch.chip, operand, {axis: cuts[axis].size for axis in axes}, is_filters
        )
        return staging.stage(self._launch, scope, layout, cuts, self._found.nest.bindings)

    def _to_banks(self, filters: tir.View, source: tir.View, stride: int, depth: int) -> Statements:
        run = [Side(Linear(depth), _ONE, _ONE)]
        return staging.to_banks(filters, source, self._tiling.queries, stride, depth, run)

    def _scaled(self, totals: tir.View, factors: tir.View) -> tir.Native:
        queries, count = self._tiling.queries, self._tiling.queries * self._tiling.values
        if queries == 1:
            factor = tir.Read(factors, tir.Position(Linear(), "int64"))
            return bang("mul_scalar", totals, totals, factor, Linear(count))
        return bang("cycle_mul", totals, totals, factors, count, queries)

    def _added(self, factors: tir.View, sums: tir.View) -> Statements:
        """The running totals are scaled for their new peaks, and take `sums` in."""
        totals, count = self.running.total, Linear(self._tiling.queries * self._tiling.values)
        return [self._scaled(totals, factors), bang("add", totals, totals, sums, count)]

    def _finish(self, cuts: Cuts) -> tir.Pipeline:
        found, tiling, turning = self._found, self._tiling, Section({})
        along_values, totals = found.stride_of(found.finish, found.values) == 1, self.running.total
        if along_values:
            totals = staging.transposed(
                self._launch, totals, tiling.values, tiling.queries, turning.compute
            )
        with self._launch.one_slot():
            return _once([turning, *self._softmax.finish(cuts, totals, along_values)])


def _once(sections: list[Section]) -> tir.Pipeline:
    loads, compute, stores = (
        tuple(statement for section in sections for statement in getattr(section, name))
        for name in ("loads", "compute", "stores")
    )
    return tir.Pipeline(tir.variable("step"), _ONE, 1, loads, compute, stores)
