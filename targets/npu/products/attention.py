"""An attention as one block, which a schedule writes and a vendor's lowering reads.

The block's body is no program. It declares `VARIABLES`, names `PARTS`, and then has the stores.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from compiler_ops._tvm import identity, ir, tirx, tvm_ffi
from compiler_ops.targets.linear import Linear, linear_form, offset_of
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import Nest, NestAxis
from compiler_ops.targets.npu.products.operands import Axes, Operand, read_operand
from compiler_ops.targets.npu.products.reading import operand_dtype
from compiler_ops.targets.npu.products.tiles import Cuts, at_starts

ATTENTION = "npu.attention"
"""On such a block: how many of its axes are batch, query and value axes. Key and depth follow."""

VARIABLES = ("product", "power", "peak", "norm", "total", "last_query")
PARTS = (
    *("q", "k", "v", "score", "clear_score", "weight"),
    *("visible_start", "visible_stop", "clear_start", "clear_stop"),
)
"""See `schedules/attention/description.py`. `weight` has the dtype of the second product's operands."""


@dataclass(frozen=True)
class Attention:
    """A tile extends along the last of `queries` and of `values`, either of which may be empty."""

    nest: Nest
    batch: Axes
    queries: Axes
    values: Axes
    key: NestAxis
    depth: NestAxis
    parts: dict[str, ir.Expr]
    finish: tirx.BufferStore
    statistics: tuple[tirx.BufferStore, ...]

    @property
    def each_key(self) -> NestAxis:
        """`key` where nothing is summed over it."""
        return replace(self.key, reduces=False)

    @property
    def product_dtype(self) -> str:
        return str(self.parts["product"].ty.dtype)

    @property
    def has_mask(self) -> bool:
        """Whether indices alone hide some keys."""
        return not tvm_ffi.structural_equal(self.parts["score"], self.parts["clear_score"])

    @cached_property
    def q(self) -> Operand:
        return self._operand("q", self._first_dtype, (*self.queries[-1:], self.depth))

    @cached_property
    def k(self) -> Operand:
        return self._operand("k", self._first_dtype, (self.each_key, self.depth))

    @cached_property
    def v(self) -> Operand:
        dtype = str(self.parts["weight"].ty.dtype)
        return self._operand("v", dtype, (*self.values[-1:], self.key))

    def keys(self, which: str, cuts: Cuts) -> tuple[Linear, Linear]:
        """The start and stop of the keys that are "visible" to a tile of queries, or "clear"."""
        known = {key: at_starts(index, cuts) for key, index in self.nest.bindings.items()}
        for axis in self.queries[-1:]:
            known[identity(self.parts["last_query"])] = cuts[axis].start + cuts[axis].length - 1
        start, stop = (
            linear_form(self.parts[f"{which}_{end}"], known) for end in ("start", "stop")
        )
        assert start is not None and stop is not None
        return start, stop

    def stride_of(self, store: tirx.BufferStore, axes: Axes) -> int | None:
        """A store's stride along the last of some axes."""
        offset = offset_of(store.buffer, store.indices, self.nest.bindings)
        return axes[-1].stride(offset) if axes and offset is not None else None

    @cached_property
    def _first_dtype(self) -> str:
        return operand_dtype(self.parts["q"], self.parts["k"], self.product_dtype)

    def _operand(self, name: str, dtype: str, tiled: Axes) -> Operand:
        return read_operand(self.parts[name], dtype, self.nest.bindings, tiled)


def read_attention_block(nest: Nest) -> Attention:
    block, axes = nest.block, []
    for own in block.iter_vars:
        index = nest.bindings[identity(own.var)]
        unit = NestAxis(tir.variable("unit"), Linear(1), True)  # One key, or a depth of 1.
        axes.append(next((axis for axis in nest.steps if axis.variable == index), unit))
    batch, queries, _ = map(int, block.annotations[ATTENTION])
    statements = list(block.body.seq)
    parts = {name: statements.pop(0).var for name in VARIABLES}
    parts |= {name: statements.pop(0).value for name in PARTS}
    finish, *statistics = statements
    *spatial, key, depth = axes
    groups = spatial[:batch], spatial[batch : batch + queries], spatial[batch + queries :]
    first, second, third = map(tuple, groups)
    return Attention(nest, first, second, third, key, depth, parts, finish, tuple(statistics))
