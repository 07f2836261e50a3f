"""Reads from a node's stages that it only moves elements, and works out where they then lie.

It knows no operator by name, so a user's own slices and concatenations count too.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from compiler_ops._tvm import INDEX, choice_of, identity, index, ir, static, substitute, tirx
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.extents import ExtentTable, is_same
from compiler_ops.declaration.open_extents import (
    OpenExtent,
    Size,
    exact_quotient,
    form_of,
    is_open,
    open_extreme,
)
from compiler_ops.declaration.stage import Stage, copy_of
from compiler_ops.declaration.trace import Trace
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Node, Variable
from compiler_ops.targets import linear
from compiler_ops.targets.linear import Linear, Symbol

_COPY = Definition("copy", declaration=lambda x: x, reference=np.copy)


class Stride(NamedTuple):
    """As a kernel knows it: a number, times the open extents of some of the tensor's own axes."""

    factor: int
    axes: tuple[int, ...] = ()


Layout = tuple[Stride, ...]


@dataclass(frozen=True)
class Place:
    """Where a tensor's elements lie in the memory of its `home`, counted in elements."""

    home: Variable
    offset: Size
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]

    @staticmethod
    def of(variable: Variable) -> "Place":
        shape = tuple(variable.shape())
        return Place(variable, 0, shape, _row_major(shape))

    def is_at(self, other: "Place") -> bool:
        return (self.home, self.offset, self._steps) == (other.home, other.offset, other._steps)

    @property
    def is_contiguous(self) -> bool:
        return self._steps == replace(self, strides=_row_major(self.shape))._steps

    @property
    def row(self) -> Size:
        """How many elements lie side by side."""
        length: Size = 1
        for extent, stride in reversed(self._steps):
            if stride != length:
                break
            length *= extent
        return length

    @property
    def layout(self) -> Layout | None:
        """None if a kernel could not tell the strides from the shape. It is `()` if contiguous."""
        if self.is_contiguous:
            return ()
        found = []
        for axis, stride in enumerate(self.strides):
            later = [k for k in range(axis + 1, len(self.shape)) if is_open(self.shape[k])]
            axes = tuple(later) if is_open(stride) else ()
            span = math.prod(self.shape[k] for k in axes)
            factor = exact_quotient(stride, span)
            if self.shape[axis] == 1 and not isinstance(factor, int):
                factor, axes = 0, ()
            elif not isinstance(factor, int) or factor * span != stride:
                return None
            found.append(Stride(factor, axes))
        return tuple(found)

    @property
    def is_in_order(self) -> bool:
        """Whether its axes run forward, each with a longer stride than the next."""
        if (layout := self.layout) is None:
            return False
        moving = [x for x, n in zip(layout, self.shape, strict=False) if n != 1]
        lengths = [(len(stride.axes), stride.factor) for stride in moving]
        return all(x.factor > 0 for x in moving) and lengths == sorted({*lengths}, reverse=True)

    def box(self, origin: Sequence[Size], shape: Sequence[Size]) -> "Place":
        skipped = sum(start * stride for start, stride in zip(origin, self.strides, strict=True))
        return Place(self.home, self.offset + skipped, tuple(shape), self.strides)

    def reshaped(self, shape: Sequence[Size]) -> "Place | None":
        """The same elements in row-major order. With gaps, only axes of extent 1 may come or go."""
        if self.is_contiguous:
            return Place(self.home, self.offset, tuple(shape), _row_major(shape))
        if [n for n in shape if n != 1] != [n for n, _ in self._steps]:
            return None
        strides = (stride for _, stride in self._steps)
        own = tuple(0 if n == 1 else next(strides) for n in shape)
        return Place(self.home, self.offset, tuple(shape), own)

    @property
    def _steps(self) -> list[tuple[Size, Size]]:
        return [(n, step) for n, step in zip(self.shape, self.strides, strict=True) if n != 1]


class Piece(NamedTuple):
    """An input that a concatenation holds whole, and where it starts there."""

    part: Variable
    origin: tuple[Size, ...]


def variable_like(other: Variable, id_: str) -> Variable:
    table = ExtentTable()
    table.adopt(other.meanings())
    return Variable(id_, declare_buffer(other.buffer.ty.shape, other.type(), "copy"), table=table)


def copying(source: Variable, destination: Variable, layer: str = "") -> Node:
    """It is not traced, as a concatenation may need a thousand. Those of one shape share a kernel."""
    stage = replace(copy_of(source.buffer, destination.buffer), name="copy")
    pairs = (*source.meanings(), *destination.meanings())
    meanings = {identity(var): (var, size) for var, size in pairs if isinstance(size, OpenExtent)}
    origin = _COPY, source.spec, identity(source.buffer) if source.buffer.ty.strides else None
    trace = Trace((stage,), stage.outputs, (), itemgetter(0), origin, meanings=[*meanings.values()])
    return Node(_COPY, {"x": source}, {}, {}, trace, (destination,), layer)


def with_layout(buffer: ir.Var, layout: Layout) -> ir.Var:
    shape = buffer.ty.shape
    strides = [math.prod((shape[k] for k in x.axes), start=index(x.factor)) for x in layout]
    return declare_buffer(shape, str(buffer.ty.dtype), buffer.name, strides)


def only_moves(node: Node) -> bool:
    """Whether each element of each stage is an element of one input."""
    return (
        len(node.inputs) == 1
        and not (node.trace.conditions or node.scalars)
        and all(_is_plain(x) and isinstance(x.values[0], ir.TensorLoad) for x in node.trace.stages)
    )


def places_after(node: Node, source: Place) -> dict[Variable, Place]:
    """For a node that `only_moves` an input which lies at `source`, the results that have strides there."""
    (given,) = node.inputs.values()
    sizes = _Sizes(node)
    places = {identity(given.buffer): source}
    for stage in node.trace.stages:
        before = places.get(identity(stage.values[0].source))
        if before and (after := _moved(stage, before, sizes)):
            places[identity(stage.outputs[0])] = after
    return {x: places[identity(x.buffer)] for x in node.outputs if identity(x.buffer) in places}


def pieces_of(node: Node) -> list[Piece]:
    """If it is a concatenation."""
    if node not in _pieces:
        _pieces[node] = _read_pieces(node)
    return _pieces[node]


_pieces: WeakKeyDictionary[Node, list[Piece]] = WeakKeyDictionary()


def _read_pieces(node: Node) -> list[Piece]:
    stage, *others = node.trace.stages
    if others or node.trace.conditions or node.scalars or not _is_plain(stage):
        return []
    if choice_of(_without_names(stage.values[0])) is None:
        return []
    inputs, meaning = {identity(x.buffer): x for x in node.inputs.values()}, node.table.meaning
    # The check may have made an input's extent equal to another's.
    equal, pieces = {identity(var): value for var, value in node.trace.equalities}, []
    for partition in stage.partitions:
        load = _without_names(partition.value)
        if not isinstance(load, ir.TensorLoad) or len(load.indices) != len(stage.spatial):
            return []
        part = inputs[identity(load.source)]
        sides = [[meaning(index(edge)) for edge in side] for side in partition.box]
        lengths = zip(sides, part.shape(), part.buffer.ty.shape, strict=True)
        if any(b - a not in (n, meaning(substitute(var, equal))) for (a, b), n, var in lengths):
            return []
        for position, axis, side in zip(load.indices, stage.spatial, partition.box, strict=True):
            if not is_equal(position, tirx.Sub(axis.var, index(side.start))):
                return []
        pieces.append(Piece(part, tuple(start for start, _ in sides)))
    return pieces if len(pieces) > 1 else []


def _row_major(shape: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _is_plain(stage: Stage) -> bool:
    return type(stage) is Stage and stage.reducer is None


def _without_names(value: ir.Expr) -> ir.Expr:
    while isinstance(value, tirx.Let) and value.body.same_as(value.var):
        value = value.value
    return value


def is_equal(a: ir.Expr, b: ir.Expr) -> bool:
    try:
        return is_same(a, b)
    except UnsupportedError:  # It is no polynomial.
        return False


class _Sizes:
    """Carries a node's open extents to `Linear`, in which divisions cancel, and back."""

    def __init__(self, node: Node) -> None:
        self.meaning = node.table.meaning
        self._variables: dict[str, Linear] = {}
        (given,) = node.inputs.values()
        meanings = (*given.meanings(), *node.trace.meanings)
        self.known = {identity(x): self.form(size) for x, size in meanings if static(x) is None}

    def form(self, size: Size) -> Linear:
        for name in map(str, form_of(size).leaves()):
            if name not in self._variables:
                self._variables[name] = Linear.variable(tirx.Var(name, INDEX), is_open=True)
        return linear.form_of(form_of(size).as_data(), self._variables)

    def size(self, form: Linear) -> Size:
        total: Size = form.constant
        for atom, weight in form.terms.items():
            if isinstance(atom, Symbol):
                total += OpenExtent.named(str(atom.var.name)) * weight
            else:
                total += _combined(atom.op, self.size(atom.left), self.size(atom.right)) * weight
        return total


def _combined(operation: str, a: Size, b: Size) -> Size:
    if operation in ("min", "max"):
        return open_extreme(operation.title(), a, b)
    return a * b if operation == "mul" else a % b if operation == "mod" else a // b


def _moved(stage: Stage, source: Place, sizes: _Sizes) -> Place | None:
    shape = tuple(sizes.meaning(axis.extent) for axis in stage.spatial)
    if 0 in shape:
        return None
    axes = {
        identity(axis.var): Linear.variable(axis.var, 0, math.inf if is_open(n) else n - 1)
        for axis, n in zip(stage.spatial, shape, strict=True)
    }
    found = [linear.linear_form(x, sizes.known | axes) for x in stage.values[0].indices]
    indices = [form for form in found if form is not None]
    if len(indices) < len(found):
        return None
    if source.is_contiguous:
        offset = linear.flat_offset(map(sizes.form, source.shape), indices)
    else:
        offset = linear.strided_offset(list(map(sizes.form, source.strides)), indices)
    moving = {symbol for axis in axes.values() for symbol in axis.symbols}
    strides = list(_slopes(offset, [*axes.values()]))
    if len(strides) < len(axes) or any(not x.symbols.isdisjoint(moving) for x in strides):
        return None
    first = offset.substitute(dict.fromkeys(moving, Linear()))
    return Place(
        source.home, source.offset + sizes.size(first), shape, tuple(map(sizes.size, strides))
    )


def _slopes(offset: Linear, axes: Sequence[Linear]) -> Iterator[Linear]:
    """Along those axes that have one."""
    for axis in axes:
        slope = offset.slope(linear.symbol_of(axis)) if axis.symbols else Linear()
        if slope is not None:
            yield slope
