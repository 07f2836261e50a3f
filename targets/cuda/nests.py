"""Reads the scheduled loops of one launch into a tree whose indices are `Linear`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from compiler_ops._tvm import conjuncts, find_all, identity, ir, s_tir, tirx
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.targets.cuda.annotations import MAX_THREADS, REDUCE_IN_LANES
from compiler_ops.targets.cuda.chips import Gpu
from compiler_ops.targets.cuda.writer import Names
from compiler_ops.targets.forms import peel_guard
from compiler_ops.targets.linear import Linear, Symbol, linear_form

if TYPE_CHECKING:
    from compiler_ops.targets.cuda.expressions import Frame

MAX_GRID = Gpu.max_grid
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")


@dataclass(frozen=True, eq=False)
class Loop:
    at: Linear
    extent: Linear
    kind: Any
    axis: str | None
    """The index of CUDA's that it is bound to."""
    annotations: Mapping[str, Any]
    body: tuple[Node, ...] = ()

    @property
    def symbol(self) -> Symbol | None:
        return next(iter(self.at.symbols), None)


@dataclass(frozen=True, eq=False)
class Leaf:
    """A block, which runs where each of the `slacks` is positive."""

    block: s_tir.SBlock
    indices: Mapping[int, Linear]
    slacks: tuple[Linear, ...]
    around: tuple[Loop, ...]
    """Its loops, outermost first, without their bodies."""
    reducing: frozenset[Symbol]
    action: Callable[[Frame], object] | None = None
    """What to print in place of the block's body."""

    @cached_property
    def loads(self) -> list[ir.TensorLoad]:
        found = find_all(self.block.body, ir.TensorLoad)
        return [load for load in found if identity(load.source) not in self._scratch]

    @cached_property
    def stores(self) -> list[tirx.BufferStore]:
        found = find_all(self.block.body, tirx.BufferStore)
        return [store for store in found if identity(store.buffer) not in self._scratch]

    @cached_property
    def _scratch(self) -> set[int]:
        return {identity(part.buffer) for part in find_all(self.block.body, tirx.AllocBuffer)}

    @property
    def read(self) -> set[int]:
        return {identity(load.source) for load in self.loads} - self.written

    @property
    def written(self) -> set[int]:
        return {identity(store.buffer) for store in self.stores}


Node = Loop | Leaf


@dataclass
class Geometry:
    """The launch's blocks and threads: for each axis that a loop is bound to, its index and extent."""

    at: dict[str, Linear] = field(default_factory=dict)
    extents: dict[str, Linear] = field(default_factory=dict)

    @property
    def grid(self) -> tuple[Linear, Linear, Linear]:
        x, y, z = (self.extents.get(axis, Linear(1)) for axis in BLOCK_AXES)
        return x, y, z

    @property
    def block(self) -> tuple[int, int, int]:
        x, y, z = (self.extents.get(axis, Linear(1)).constant for axis in THREAD_AXES)
        return x, y, z

    @property
    def threads(self) -> int:
        x, y, z = self.block
        return x * y * z

    @property
    def thread(self) -> Linear:
        """A thread's number in its block, by which warps are formed."""
        x, y, z = (self.at.get(axis, Linear()) for axis in THREAD_AXES)
        return (z * self.block[1] + y) * self.block[0] + x


def leaves(nodes: Sequence[Node]) -> Iterator[Leaf]:
    for node in nodes:
        yield from leaves(node.body) if isinstance(node, Loop) else [node]


def read_nests(
    nests: Sequence[tirx.Stmt], extents: Mapping[int, Linear], names: Names
) -> tuple[list[Node], Geometry]:
    geometry = _geometry(nests, extents, names)

    def read(
        statement: tirx.Stmt, known: Mapping[int, Linear], around: tuple[Loop, ...]
    ) -> list[Node]:
        if isinstance(statement, tirx.SeqStmt):
            return [node for part in statement.seq for node in read(part, known, around)]
        if isinstance(statement, s_tir.SBlockRealize):
            return [_leaf(statement, known, around, geometry)]
        if not isinstance(statement, tirx.For):
            raise UnsupportedError(f"cuda: {type(statement).__name__} statements cannot be lowered")
        extent, axis = _form(statement.extent, known), _axis_of(statement)
        hint = str(statement.loop_var.name).split("_")[0]
        # A loop of 0 or 1 steps keeps a variable, so that a total is known to start outside it.
        most = extent.bounds[1] if extent.value is not None else max(2, extent.bounds[1])
        at = geometry.at[axis] if axis else names.variable(hint, most)
        in_lanes = REDUCE_IN_LANES in statement.annotations
        kind = tirx.ForKind.VECTORIZED if in_lanes else statement.kind
        fields = at, extent, kind, axis, dict(statement.annotations)
        inside = {**known, identity(statement.loop_var): at + _form(statement.min, known)}
        return [Loop(*fields, tuple(read(statement.body, inside, (*around, Loop(*fields)))))]

    return [node for nest in nests for node in read(nest, extents, ())], geometry


def _geometry(nests: Sequence[tirx.Stmt], known: Mapping[int, Linear], names: Names) -> Geometry:
    geometry = Geometry()
    for loop in find_all(list(nests), tirx.For):
        if axis := _axis_of(loop):
            extent = linear_form(loop.extent, known)
            if extent is None or (axis in THREAD_AXES and extent.value is None):
                raise ArgumentError(
                    f"the loop bound to {axis} has the extent {loop.extent}; expected a constant"
                )
            geometry.extents[axis] = geometry.extents.get(axis, extent).maximum(extent)
    if geometry.threads > MAX_THREADS or geometry.block[2] > 64:
        raise ArgumentError(
            f"the schedule makes blocks of {list(geometry.block)} threads; "
            f"expected at most {MAX_THREADS:,} in all, and 64 along z"
        )
    for axis, extent in sorted(geometry.extents.items()):
        most = MAX_GRID[BLOCK_AXES.index(axis)] if axis in BLOCK_AXES else MAX_THREADS
        hint = axis.replace("Idx.", "_")
        geometry.at[axis] = names.variable(hint, min(extent.bounds[1], most))
    return geometry


def _leaf(
    realize: s_tir.SBlockRealize,
    known: Mapping[int, Linear],
    around: tuple[Loop, ...],
    geometry: Geometry,
) -> Leaf:
    block, indices, reducing = realize.block, dict(known), frozenset[Symbol]()
    for variable, value in zip(block.iter_vars, realize.iter_values, strict=True):
        form = indices[identity(variable.var)] = _form(value, known)
        if variable.iter_type == tirx.IterVar.CommReduce:
            reducing |= form.symbols
    slacks = [x.extent - x.at for x in around if x.axis and x.extent != geometry.extents[x.axis]]
    for part in conjuncts(realize.predicate):
        if not (isinstance(part, tirx.IntImm) and part.value):
            guarded = peel_guard(tirx.IfThenElse(part, tirx.Evaluate(0), None), known)
            if isinstance(guarded.body, tirx.IfThenElse):
                raise UnsupportedError(f"cuda: the predicate {part} cannot be lowered")
            slacks += guarded.slacks
    reducing &= {loop.symbol for loop in around}
    return Leaf(block, indices, tuple(slacks), around, reducing)


def _axis_of(loop: tirx.For) -> str | None:
    if loop.kind != tirx.ForKind.THREAD_BINDING:
        return None
    axis = str(loop.thread_binding.thread_tag)
    if axis.startswith("vthread"):
        return None
    if axis not in (*BLOCK_AXES, *THREAD_AXES):
        raise ArgumentError(
            f"a loop is bound to {axis!r}; expected one of {', '.join(BLOCK_AXES + THREAD_AXES)}"
        )
    return axis


def _form(expr: ir.Expr, known: Mapping[int, Linear]) -> Linear:
    form = linear_form(expr, known)
    if form is None:
        raise UnsupportedError(f"cuda: {expr} is not made of loop indices and extents")
    return form
