"""Reads a block as a sum of products of two operands, with the map that follows it."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    s_tir,
    static,
    substitute,
    tirx,
    tvm_ffi,
)
from compiler_ops.dtypes import HALVES
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.loops import Block, size_of, stand_ins
from compiler_ops.schedules.pattern import MAPS
from compiler_ops.schedules.stages import is_output, pattern_of
from compiler_ops.targets.linear import Linear, linear_form, offset_of
from compiler_ops.targets.stages import is_epilogue, long_axes

Place = Mapping[int, ir.Expr]
"""A value for some axes, by their keys."""


@dataclass(frozen=True, eq=False)
class Dimension:
    var: ir.Var
    extent: Any
    """An int, or an expression in open extents."""

    usual: int = 0
    """For an open one, what it is with stand-ins."""

    @property
    def span(self) -> int:
        return self.extent if isinstance(self.extent, int) else self.usual

    @property
    def key(self) -> int:
        return identity(self.var)


def size(axes: Sequence[Dimension]) -> Any:
    return math.prod(axis.extent for axis in axes)


def span(axes: Sequence[Dimension]) -> int:
    """For cost models: the `size`, with stand-ins for open extents."""
    return math.prod(axis.span for axis in axes)


def unravel(position: Any, axes: Sequence[Dimension]) -> dict[int, Any]:
    """The place that is `position` steps into a row-major walk over `axes`."""
    place = {}
    for axis in axes[:0:-1]:
        place[axis.key] = position % axis.extent
        position = position // axis.extent
    return place | {axis.key: position for axis in axes[:1]}


def at(root: Any, place: Place) -> Any:
    """A copy for one place, with names of its own: TVM lets a variable be defined only once."""
    names = (let.var for let in find_all(root, tirx.Let))
    fresh = {identity(var): tirx.Var(var.name, dtype_of(var)) for var in names}
    return substitute(root, {**place, **fresh})


def stride(
    accesses: Sequence[Any],
    walked: Sequence[Dimension],
    others: Sequence[Dimension],
    known: Mapping[int, Linear],
) -> int | None:
    """The longest step that any load or store takes in a walk over some axes; None if it varies."""
    step = Linear.variable(tirx.Var("step", INDEX), 0, max(1, span(walked) - 1))
    known = {**known, **{axis.key: Linear.variable(axis.var, 0, axis.span - 1) for axis in others}}
    known |= unravel(step, [Dimension(axis.var, axis.span) for axis in walked])
    (symbol,) = step.symbols
    longest = 0
    for access in accesses:
        offset = offset_in(access, known)
        found = None if offset is None else offset.stride(symbol)
        if found is None:
            return None
        longest = max(longest, abs(found))
    return longest


def offset_in(access: Any, known: Mapping[int, Linear]) -> Linear | None:
    buffer = access.source if isinstance(access, ir.TensorLoad) else access.buffer
    return offset_of(buffer, access.indices, known)


@dataclass(frozen=True, eq=False)
class Operand:
    value: ir.Expr

    @cached_property
    def loads(self) -> list[ir.TensorLoad]:
        return find_all(self.value, ir.TensorLoad)

    @property
    def largest_load(self) -> ir.TensorLoad | None:
        """The operand itself, as against its scales or its table of positions."""
        return max(self.loads, key=lambda load: size_of(load.source), default=None)

    @property
    def is_plain(self) -> bool:
        return isinstance(self.value, ir.TensorLoad)

    @cached_property
    def _variables(self) -> set[int]:
        return set(map(identity, find_all(self.value, ir.Var)))

    def follows(self, axis: Dimension) -> bool:
        return axis.key in self._variables

    def divisors_of(self, axis: Dimension) -> set[int]:
        """The constants that it divides an axis by, to find a group or a panel."""
        divisions = find_all(self.value, tirx.FloorDiv)
        return {static(node.b) or 1 for node in divisions if node.a.same_as(axis.var)} - {1}


@dataclass(frozen=True)
class Contraction:
    """For each place in `spatial`: sum the product over `reduced` into `total`, then `finish`."""

    spatial: tuple[Dimension, ...]
    reduced: tuple[Dimension, ...]
    operands: tuple[Operand, Operand]
    total: ir.Var
    finish: tirx.BufferStore
    blocks: tuple[Block, ...]
    """What it stands for: the sum's block, and then its epilogue's if it has one."""

    stand_ins: Mapping[int, Linear]

    @property
    def dtype(self) -> str:
        return dtype_of(self.total)

    def stride(self, accesses: Sequence[Any], walked: Sequence[Dimension]) -> int | None:
        return stride(accesses, walked, (*self.spatial, *self.reduced), self.stand_ins)


def factors_of(block: s_tir.SBlock, is_wide: bool = False) -> tuple[ir.Expr, ir.Expr] | None:
    """The two factors, if the block adds their products to a total that starts at zero.

    With `is_wide`, float32 products may go to a float64 total, as those of one long row do.
    """
    update = block.body
    if not isinstance(update, tirx.BufferStore) or not isinstance(block.init, tirx.BufferStore):
        return None
    if getattr(block.init.value, "value", None) != 0 or not isinstance(update.value, tirx.Add):
        return None
    so_far, term = update.value.a, update.value.b
    if not (isinstance(so_far, ir.TensorLoad) and so_far.source.same_as(update.buffer)):
        return None
    if is_wide and isinstance(term, tirx.Cast) and dtype_of(term) == "float64":
        is_narrow = dtype_of(term.value) in ("float32", *HALVES)
        term = term.value.astype("float32") if is_narrow else term
    dtype = dtype_of(term)
    # 16-bit factors: their product is exact in the total's float32.
    if (
        isinstance(term, tirx.Cast)
        and dtype == "float32"
        and dtype_of(term.value).endswith("float16")
    ):
        term = term.value
    if not isinstance(term, tirx.Mul) or dtype == "bool":
        return None
    return term.a.astype(dtype), term.b.astype(dtype)


def sides_of(block: s_tir.SBlock) -> tuple[list[int], list[int], list[int]] | None:
    """The numbers of the spatial axes that are the batch, the rows and the columns, whatever the reducer.

    One operand follows the rows and the other the columns. The columns have the later axis, so
    that neighbouring lanes store neighbouring results.
    """
    axes = [identity(block.iter_vars[axis].var) for axis in long_axes(block)[0]]
    own = {identity(region.source) for region in block.writes}
    followed = [
        {n for n, axis in enumerate(axes) if axis in map(identity, find_all(x.indices, ir.Var))}
        for x in find_all(block.body, ir.TensorLoad)
        if identity(x.source) not in own
    ]
    pairs = [(a - b, b - a) for a, b in itertools.combinations(followed, 2) if a - b and b - a]
    if not pairs:
        return None
    rows, columns = sorted(max(pairs, key=lambda pair: len(pair[0] | pair[1])), key=max)
    return sorted(set(range(len(axes))) - rows - columns), sorted(rows), sorted(columns)


def read_contraction(
    sch: s_tir.Schedule,
    block: Block,
    taken: Collection[str],
    is_wide: bool = False,
    fuses_depth: bool = True,
) -> Contraction:
    """The blocks named in `taken` belong to other contractions."""
    body = sch.get(block)
    factors = factors_of(body, is_wide)
    if factors is None:
        raise Decline("it is not a sum of products of two operands")
    known = stand_ins(sch)
    total = tirx.Var("total", dtype_of(body.body.value))
    epilogue = epilogue_of(sch, block, total)
    if epilogue and str(sch.get(epilogue[0]).name_hint) in taken:
        epilogue = None
    finish = (
        epilogue[1] if epilogue else tirx.BufferStore(body.body.buffer, total, body.body.indices)
    )

    moving = [axis for axis in body.iter_vars if static(axis.dom.extent) != 1]
    units = {
        identity(axis.var): index(0) for axis in body.iter_vars if static(axis.dom.extent) == 1
    }
    spatial, reduced = (
        tuple(
            dimension(axis.var, axis.dom.extent, known) for axis in moving if axis.iter_type == kind
        )
        for kind in (tirx.IterVar.DataPar, tirx.IterVar.CommReduce)
    )
    left, right = (Operand(substitute(factor, units)) for factor in factors)
    blocks = (block, epilogue[0]) if epilogue else (block,)
    found = Contraction(
        spatial, reduced, (left, right), total, substitute(finish, units), blocks, known
    )
    for axis in spatial:
        found = _with_groups_apart(found, axis)
    return _with_depth_fused(found) if fuses_depth else found


def dimension(var: ir.Var, extent: ir.Expr, known: Mapping[int, Linear]) -> Dimension:
    if static(extent) is not None:
        return Dimension(var, int(extent))
    form = linear_form(extent, known)
    return Dimension(var, extent, max(2, form.constant if form else 0))


def epilogue_of(
    sch: s_tir.Schedule, block: Block, total: ir.Var
) -> tuple[Block, tirx.BufferStore] | None:
    """The one map that reads the totals element for element, and its store in the sum's axes."""
    readers = sch.get_consumers(block)
    if is_output(sch, block) or len(readers) != 1 or pattern_of(sch, readers[0]) not in MAPS:
        return None
    totals, reader = sch.get(block).body, sch.get(readers[0])
    is_alike = tvm_ffi.structural_equal(totals.buffer.ty.shape, reader.body.buffer.ty.shape)
    if not is_alike or not is_epilogue(reader, [sch.get(block)]):
        return None
    own = zip(reader.body.indices, totals.indices, strict=True)
    store = substitute(reader.body, {identity(var): position for var, position in own})

    def is_total(load: ir.TensorLoad) -> bool:
        return bool(load.source.same_as(totals.buffer))

    replaced = (ir.TensorLoad, lambda load: total if is_total(load) else load)
    return readers[0], tvm_ffi.structural_map(store, replaced)


def _with_depth_fused(found: Contraction) -> Contraction:
    """Make one longer loop of the last reduced axes, as far as both operands walk them as one."""
    loads = [load for operand in found.operands for load in operand.loads]
    runs = (found.reduced[start:] for start in range(len(found.reduced) - 1))
    run = next((run for run in runs if found.stride(loads, run) is not None), None)
    if not isinstance(size(found.reduced[1:]), int):  # A pass must have a bounded depth.
        run = found.reduced
    elif run is None or not all(operand.is_plain for operand in found.operands):
        return found
    fused = Dimension(tirx.Var("k", INDEX), size(run), span(run))
    left, right = (
        Operand(at(operand.value, unravel(fused.var, run))) for operand in found.operands
    )
    return replace(found, reduced=(*found.reduced[: -len(run)], fused), operands=(left, right))


def _with_groups_apart(found: Contraction, axis: Dimension) -> Contraction:
    """Split an axis of which one operand sees only the group, as a grouped convolution's image does."""
    if not isinstance(axis.extent, int) or not all(
        operand.follows(axis) for operand in found.operands
    ):
        return found
    divisors = set().union(*(operand.divisors_of(axis) for operand in found.operands))
    members = min(divisors, default=1)
    if len(divisors) != 1 or members < 2 or axis.extent % members or members == axis.extent:
        return found
    group = Dimension(tirx.Var("group", INDEX), axis.extent // members)
    member = Dimension(tirx.Var("member", INDEX), members)

    def divided(node: ir.Expr) -> ir.Expr:
        part = group if isinstance(node, tirx.FloorDiv) else member
        return part.var if node.a.same_as(axis.var) and static(node.b) == members else node

    def apart(root: Any) -> Any:
        for kind in (tirx.FloorDiv, tirx.FloorMod):
            root = tvm_ffi.structural_map(root, (kind, divided))
        return substitute(root, {axis.key: group.var * members + member.var})

    left, right = (Operand(apart(operand.value)) for operand in found.operands)
    spatial = [
        part for old in found.spatial for part in ((group, member) if old is axis else (old,))
    ]
    return replace(
        found, spatial=tuple(spatial), operands=(left, right), finish=apart(found.finish)
    )
