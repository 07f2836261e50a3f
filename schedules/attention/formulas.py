"""Writes what a kernel computes as expressions in one set of axes, with its maps inlined."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import (
    choice_of,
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
    without_names,
)
from compiler_ops.schedules.products import Dimension, Place
from compiler_ops.targets.linear import Atom, Linear, Symbol, linear_form
from compiler_ops.targets.stages import combiner_of

# A map that would be larger when it is written out, in nodes, keeps its own buffer.
_LARGEST_INLINED = 4000
_NODES = {
    "mul": tirx.Mul,
    "floordiv": tirx.FloorDiv,
    "mod": tirx.FloorMod,
    "min": tirx.Min,
    "max": tirx.Max,
}


@dataclass(frozen=True)
class Reduction:
    """One result of a block: the `term`, combined over `axes` from a neutral start."""

    block: s_tir.SBlock
    axes: Sequence[tirx.IterVar]
    """The reduced ones, without those of extent 1."""
    term: ir.Expr


class Formulas:
    """Equal elements get equal expressions, whatever reshapes and transposes lie between."""

    def __init__(self, function: tirx.PrimFunc) -> None:
        self.blocks = [x for x in find_all(function.body, s_tir.SBlock) if x.writes]
        self.parameters = set(map(identity, function.params))
        self._writers = {identity(r.source): x for x in self.blocks for r in x.writes}
        shapes = [buffer.ty.shape for buffer in filter(tirx.is_buffer_var, function.params)]
        self.known = {
            identity(var): Linear.variable(var, is_open=True) for var in find_all(shapes, ir.Var)
        }
        self._extents: dict[int, Any] = {}
        self._spellings: dict[Linear, ir.Expr] = {}
        self._sizes: dict[int, int] = {}
        for block in filter(is_map, self.blocks):
            if (size := self._size(block.body.value)) <= _LARGEST_INLINED:
                self._sizes[identity(block.body.buffer)] = size

    def add(self, axis: Dimension) -> Dimension:
        last = axis.extent - 1 if isinstance(axis.extent, int) else math.inf
        self.known[axis.key] = Linear.variable(axis.var, 0, last, math.isinf(last))
        self._extents[axis.key] = axis.extent
        return axis

    def writer(self, buffer: ir.Var) -> s_tir.SBlock | None:
        return self._writers.get(identity(buffer))

    def expanded(self, value: ir.Expr, place: Place) -> ir.Expr:
        """A block's value at a place, in terms of inputs and of the results of reductions."""
        value = substitute(without_names(value), place)
        return tvm_ffi.structural_map(
            value, [(ir.TensorLoad, self._read), (tirx.Cast, without_detour)]
        )

    def reduction(self, load: ir.TensorLoad, combiner: type) -> Reduction | None:
        """What a load reads, if a reduction of that kind made it. Its axes are still the block's."""
        block = self.writer(load.source)
        if block is None or combiner_of(block) is not combiner:
            return None
        reduced = [x for x in block.iter_vars if x.iter_type == tirx.IterVar.CommReduce]
        place = {identity(axis.var): index(0) for axis in reduced if static(axis.dom.extent) == 1}
        axes = [axis for axis in reduced if identity(axis.var) not in place]
        place |= dict(zip(map(identity, block.body.indices), load.indices, strict=True))
        return Reduction(block, axes, substitute(without_names(block.body.value.b), place))

    def term_along(self, load: ir.TensorLoad, combiner: type, axis: Dimension) -> ir.Expr | None:
        """The term of a reduction over an axis as long as this one, which the load is not along."""
        found = self.reduction(load, combiner)
        if found is None or len(found.axes) != 1 or follows(load, [axis]):
            return None
        (own,) = found.axes
        if linear_form(own.dom.extent, self.known) != linear_form(index(axis.extent), self.known):
            return None
        return self.expanded(found.term, {identity(own.var): axis.var})

    def is_inside(self, load: ir.TensorLoad, root: ir.Expr) -> bool:
        """Whether a load is in bounds everywhere, and not just where a test in `root` lets it run."""
        lazy = [call for call in find_all(root, ir.Call) if choice_of(call)]
        if not any(x.source.same_as(load.source) for x in find_all(lazy, ir.TensorLoad)):
            return True
        for position, extent in zip(load.indices, load.source.ty.shape, strict=True):
            own = self._extents.get(identity(position))
            form, limit = (linear_form(x, self.known) for x in (position, extent))
            if form is None or limit is None:
                return False
            is_whole_axis = own is not None and linear_form(index(own), self.known) == limit
            if not is_whole_axis and (form.bounds[0] < 0 or (limit - form).bounds[0] < 1):
                return False
        return True

    def needed_for(self, buffers: Iterable[ir.Var], made: Iterable[ir.Var]) -> list[s_tir.SBlock]:
        """The blocks behind some buffers, in their order, if those that are `made` need none."""
        wanted, given = set(map(identity, buffers)), set(map(identity, made))
        kept = []
        for block in reversed(self.blocks):
            if any(identity(region.source) in wanted - given for region in block.writes):
                kept.append(block)
                wanted.update(identity(region.source) for region in block.reads)
        return kept[::-1]

    def normal(self, position: ir.Expr) -> ir.Expr:
        form = linear_form(position, self.known)
        if form is None:
            return position
        return self._spellings.setdefault(form, as_expression(form))

    def _read(self, load: ir.TensorLoad) -> ir.Expr:
        positions = list(map(self.normal, load.indices))
        if identity(load.source) not in self._sizes:
            return tirx.BufferLoad(load.source, positions)
        store = self._writers[identity(load.source)].body
        return self.expanded(
            store.value, dict(zip(map(identity, store.indices), positions, strict=True))
        )

    def _size(self, value: ir.Expr) -> int:
        """Of the tree with its names and maps written out, found without building it."""
        sizes = dict(self._sizes)

        def size(root: ir.Expr) -> int:
            return sum(sizes.get(identity(node), 1) for node in find_all(root, ir.Expr))

        while isinstance(value, tirx.Let):
            sizes[identity(value.var)], value = size(value.value), value.body
        for let in reversed(find_all(value, tirx.Let)):
            sizes[identity(let.var)] = size(let.value)
        return size(value)


def is_map(block: s_tir.SBlock) -> bool:
    """Whether it writes a whole buffer, each element once."""
    return (
        block.init is None
        and isinstance(block.body, tirx.BufferStore)
        and all(isinstance(position, ir.Var) for position in block.body.indices)
    )


def follows(root: Any, axes: Iterable[Dimension | ir.Var]) -> bool:
    keys = {axis.key if isinstance(axis, Dimension) else identity(axis) for axis in axes}
    return not keys.isdisjoint(map(identity, find_all(root, ir.Var)))


def as_expression(form: Linear) -> ir.Expr:
    def spelled(atom: Atom) -> ir.Expr:
        if isinstance(atom, Symbol):
            return atom.var
        return _NODES[atom.op](as_expression(atom.left), as_expression(atom.right))

    terms = [
        spelled(atom) if weight == 1 else tirx.Mul(spelled(atom), index(weight))
        for atom, weight in form.terms.items()
    ]
    terms += [index(form.constant)] * bool(form.constant or not terms)
    return functools.reduce(tirx.Add, terms)


def is_float_cast(value: ir.Expr) -> bool:
    return isinstance(value, tirx.Cast) and {dtype_of(value), dtype_of(value.value)} <= set(
        dtypes.FLOATS
    )


def unwidened(value: ir.Expr) -> ir.Expr:
    """Without the casts around it that change no number."""
    while _widens(value):
        value = value.value
    return value


def unrounded(value: ir.Expr) -> ir.Expr:
    """Without any of the casts between floats around it."""
    while is_float_cast(value):
        value = value.value
    return value


def _widens(value: ir.Expr) -> bool:
    return is_float_cast(value) and (
        dtypes.itemsize(dtype_of(value)) > dtypes.itemsize(dtype_of(value.value))
    )


def without_detour(cast: tirx.Cast) -> ir.Expr:
    """A float32 that goes through float64, as a long sum's total does, is itself."""
    inner = unwidened(cast.value)
    return inner if dtype_of(cast) == dtype_of(inner) == "float32" else cast
