"""What both kinds of core agree on: the tiles, their order, and the memory that passes them."""

from collections.abc import Callable
from dataclasses import dataclass

from compiler_ops._tvm import dtype_of
from compiler_ops.targets.ascend.calls import Statements
from compiler_ops.targets.ascend.cube.cores import Cube
from compiler_ops.targets.ascend.cube.tiling import AttentionTiling
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.products.attention import Attention
from compiler_ops.targets.npu.products.tiles import Cut, Cuts, Launch, Scope, tile_counts, total
from compiler_ops.targets.rounding import ceil_divide, round_up

TOTALS = 128 * 128
"""In half of L0C."""

SQUARE = 32
"""Sides are rounded up to this, so that an operand of any dtype can be transposed."""

_ONE = Linear(1)


@dataclass(frozen=True)
class Step:
    """One tile of keys for one tile of queries. It has a key even if none is visible."""

    cuts: Cuts
    number: Linear
    count: Linear
    visible: Linear
    is_clear: Linear
    """Positive if every query sees all of a whole tile."""

    @property
    def is_first(self) -> Linear:
        return _ONE - self.number

    @property
    def is_last(self) -> Linear:
        return self.number + 2 - self.count


Work = Callable[[Step], Statements]


class Plan:
    def __init__(self, found: Attention, launch: Launch, tiling: AttentionTiling) -> None:
        self.found, self.launch, self.tiling = found, launch, tiling
        (*others, self.query), (self.value,) = found.queries, found.values
        self._sizes = dict.fromkeys((*found.batch, *others), 1)
        self._sizes |= {self.value: tiling.columns, self.query: tiling.rows}
        self._items = total(tile_counts(self._sizes))
        self.width = round_up(tiling.columns, SQUARE)
        self.cube = cube = Cube(launch, self._items, TOTALS, tiling.is_hf32)
        tile, rounded = tiling.rows * tiling.keys, dtype_of(found.parts["weight"])
        self.scores = cube.mailbox("scores", found.product_dtype, tile, to_cube=False)
        self.weights = cube.mailbox("weights", rounded, tile, to_cube=True)
        self.values = cube.mailbox("values", "float32", tiling.rows * self.width, to_cube=False)

    def walk(self, worker: Linear, ahead: Work, behind: Work) -> Statements:
        """A first visit, of one step, only runs `ahead`."""
        outer, each, this, following = Scope(), Scope(), Scope(), Scope()
        whole, rest = self._items // self.cube.count, self._items % self.cube.count
        extra = (rest - self._seat(worker, whole)).minimum(1).maximum(0)
        turns = outer.name("turns", whole + extra, 0)
        visit, number = tir.variable("visit", is_open=True), tir.variable("number", is_open=True)
        now = self._step(each, this, worker, (visit - 1).maximum(0), number, "")
        count = each.name("steps", (now.count - 1) * visit.minimum(1) + 1, 1)
        turn = following.name("next_turn", visit - 1 + (number + 1) // count, 0)
        then = self._step(following, following, worker, turn, (number + 1) % count, "next_")
        body = (
            tir.If((), following.around(tir.when([turns - turn], ahead(then)))),
            tir.If((visit,), this.around(behind(now))),
        )
        steps = each.around([tir.For(number, count, body)])
        return list(outer.around([tir.For(visit, turns + turns.minimum(1), steps)]))

    def _seat(self, worker: Linear, turn: Linear) -> Linear:
        """Every other turn runs backward, which evens out the work that a causal mask leaves."""
        return worker + turn % 2 * (Linear(self.cube.count - 1) - worker * 2)

    def _step(
        self, outer: Scope, inner: Scope, worker: Linear, turn: Linear, number: Linear, prefix: str
    ) -> Step:
        found, size = self.found, self.tiling.keys
        item = outer.name(f"{prefix}item", turn * self.cube.count + self._seat(worker, turn), 0)
        cuts = outer.cuts(f"{prefix}part", self._sizes, item)
        start, stop = (
            outer.name(f"{prefix}limit", limit, 0, found.key.extent.bounds[1])
            for limit in found.keys("visible", cuts)
        )
        clear_start, clear_stop = found.keys("clear", cuts)
        count = outer.name(f"{prefix}count", ceil_divide(stop - start, size).maximum(1))
        number = inner.name(f"{prefix}keys_tile", number, 0, count.bounds[1] - 1)
        first = start + number * size
        visible = inner.name(f"{prefix}visible", (stop - first).minimum(size))
        key = first.minimum(found.key.extent - 1) if visible.bounds[0] < 1 else first
        cuts[found.key] = Cut(key, inner.name(f"{prefix}keys", visible.maximum(1)), size)
        cuts[found.depth] = Cut(Linear(), found.depth.extent, found.depth.size)
        is_clear = (first - clear_start + 1).minimum(clear_stop - first - size + 1)
        return Step(cuts, number, count, visible, is_clear)
