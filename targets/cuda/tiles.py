"""Copies a block's operands to shared memory, for a loop annotated with `SHARED_TILES`.

A tile is indexed by the loops that its operand follows, not by a box of a buffer as with
`cache_read`. So it serves a padded, converted or gathered operand, and the fused axes of a
convolution. Loops that only appear as a sum, like `y + ky`, share an axis: that gives the halo.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, ir, tirx, tvm_ffi
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES, WARP
from compiler_ops.targets.cuda.expressions import Frame, Storage
from compiler_ops.targets.cuda.nests import THREAD_AXES, Geometry, Leaf, Loop
from compiler_ops.targets.linear import Apply, Linear, Symbol, flat_offset, linear_form
from compiler_ops.targets.middle.legaliser import BINARY

_TYPICAL_EXTENT = 2**16


@dataclass(frozen=True)
class _TileAxis:
    loops: tuple[Loop, ...]
    """The first moves the operand by one step of this axis, and the others by multiples."""
    at: Linear
    step: int
    """How far one step moves the operand's largest load in memory."""

    @property
    def extent(self) -> int:
        return int(self.at.bounds[1]) + 1


@dataclass(frozen=True)
class Tile:
    operands: tuple[ir.Expr, ...]
    """The equal expressions that it holds."""
    axes: tuple[_TileAxis, ...]
    pitches: tuple[int, ...]
    size: int
    """The elements of one slot, with its padding."""

    @property
    def dtype(self) -> str:
        dtype = dtype_of(self.operands[0])
        return dtype if isinstance(self.operands[0], ir.TensorLoad) else dtypes.computed_in(dtype)

    @property
    def bytes(self) -> int:
        return self.size * dtypes.itemsize(self.dtype)

    @property
    def elements(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    def storage(self, name: str, slot: Linear) -> Storage:
        place = self._offset([axis.at for axis in self.axes]) + slot * self.size
        return Storage(name, self.dtype, "shared", (), place=place)

    def share_out(
        self, frame: Frame, geometry: Geometry, copy: Callable[[Linear, Linear, Frame], None]
    ) -> None:
        """Call `copy(step, offset in the tile, frame)` for each element that is this thread's."""
        writer, steps = frame.writer, self.steps(geometry)
        step = writer.names.variable("step", steps)
        rest = number = step * geometry.threads + geometry.thread
        found = {}
        # Neighbouring threads take neighbours in global memory.
        *faster, slowest = sorted(self.axes, key=lambda axis: axis.step)
        for axis in faster:
            found[id(axis)], rest = rest % axis.extent, rest // axis.extent
        found[id(slowest)] = rest
        left = Linear(self.elements) - number
        with (
            writer.loop(step, Linear(steps), "unroll" if steps <= WARP else ""),
            writer.when(*([writer.positive(left)] if left.bounds[0] <= 0 else [])),
        ):
            moved = dict(frame.moved or {})
            for axis in self.axes:
                moved |= {loop.symbol: Linear() for loop in axis.loops if loop.symbol}
                moved |= dict.fromkeys(axis.loops[0].at.symbols, found[id(axis)])
            offset = self._offset([found[id(axis)] for axis in self.axes])
            copy(step, offset, replace(frame, moved=moved))

    def steps(self, geometry: Geometry) -> int:
        return -(-self.elements // geometry.threads)

    def fetch(self, frame: Frame) -> str:
        operand = self.operands[0]
        is_load = isinstance(operand, ir.TensorLoad)
        return (frame.stored_form(operand) if is_load else frame.value(operand)).text

    def _offset(self, places: Sequence[Linear]) -> Linear:
        return sum((at * pitch for at, pitch in zip(places, self.pitches, strict=True)), Linear())


def plan_tiles(leaf: Leaf, depth: int, frame: Frame) -> list[Tile]:
    """The tiles worth making in each iteration of the leaf's loop number `depth`."""
    inner = [
        loop
        for number, loop in enumerate(leaf.around)
        if loop.symbol and (number > depth or loop.axis in THREAD_AXES)
    ]
    if any(loop.extent.value is None for loop in inner):
        return []
    tiles: list[Tile] = []

    def visit(expr: ir.Expr) -> None:
        if not find_all(expr, ir.TensorLoad):
            return
        for number, tile in enumerate(tiles):
            if tvm_ffi.structural_equal(tile.operands[0], expr):
                tiles[number] = replace(tile, operands=(*tile.operands, expr))
                return
        if _stands_alone(expr, leaf, frame) and (made := _tile_for(expr, leaf, inner, frame)):
            tiles.append(made)
        else:
            for child in _children(expr):
                visit(child)

    for statement in find_all(leaf.block.body, (tirx.BufferStore, tirx.Bind)):
        visit(statement.value)
    return tiles


def _tile_for(expr: ir.Expr, leaf: Leaf, inner: Sequence[Loop], frame: Frame) -> Tile | None:
    axes = _axes(expr, leaf, inner, frame)
    if not axes:
        return None
    nearest = min(axes, key=lambda axis: axis.step)
    reused = 3 * math.prod(a.extent for a in axes) <= 2 * math.prod(
        x.extent.constant for x in inner
    )
    crossed = isinstance(expr, ir.TensorLoad) and any(
        loop.axis == THREAD_AXES[0] and axis.step > nearest.step
        for axis in axes
        for loop in axis.loops
    )
    if not reused and not crossed:
        return None

    def rank(axis: _TileAxis) -> int:
        """Lanes lie next to each other, and then the threads of a warp."""
        kinds = [(x.kind == tirx.ForKind.VECTORIZED, x.axis == THREAD_AXES[0]) for x in axis.loops]
        reduces = all(loop.symbol in leaf.reducing for loop in axis.loops)
        return max(2 * lanes + warp for lanes, warp in kinds) - reduces

    axes.sort(key=rank)
    word = VECTOR_BYTES // min(4, dtypes.itemsize(dtype_of(expr)))
    padding = word if any(x.kind == tirx.ForKind.VECTORIZED for x in inner) else word // 4
    pitches, size = [], 1
    for axis in reversed(axes):
        # Threads that fill the tile down a column would otherwise all hit one bank.
        size += padding if axis is nearest and size % WARP == 0 else 0
        pitches.append(size)
        size *= axis.extent
    return Tile((expr,), tuple(axes), tuple(pitches[::-1]), -(-size // word) * word)


def _axes(expr: ir.Expr, leaf: Leaf, inner: Sequence[Loop], frame: Frame) -> list[_TileAxis]:
    forms = [part for form in _forms(expr, leaf) for part in _with_parts(form)]
    weights = {x: [form.terms.get(x.symbol, 0) for form in forms if x.symbol] for x in inner}
    used = sorted((x for x in inner if any(weights[x])), key=lambda x: max(map(abs, weights[x])))
    groups: dict[Loop, list[tuple[Loop, int]]] = {}
    for loop in used:
        for unit, group in groups.items():
            ratio = max(map(abs, weights[loop])) // max(map(abs, weights[unit]))
            reach = 1 + sum(times * (x.extent.constant - 1) for x, times in group)
            if ratio <= reach and weights[loop] == [ratio * w for w in weights[unit]]:
                group.append((loop, ratio))
                break
        else:
            groups[loop] = [(loop, 1)]
    load = max(find_all(expr, ir.TensorLoad), key=lambda x: _typical(_storage(x, frame).size))
    places = [linear_form(index, leaf.indices) or Linear() for index in load.indices]
    offset = flat_offset(_storage(load, frame).shape, places)
    loops = {loop.symbol for loop in leaf.around}
    origin = {symbol.key: 0 if symbol in loops else _TYPICAL_EXTENT for symbol in offset.symbols}

    def step(symbol: Symbol | None) -> int:
        assert symbol is not None
        moved = abs(int(offset.evaluate({**origin, symbol.key: 1}) - offset.evaluate(origin)))
        return moved or _TYPICAL_EXTENT**2

    return [
        _TileAxis(
            tuple(loop for loop, _ in group),
            sum((loop.at * times for loop, times in group), Linear()),
            step(unit.symbol),
        )
        for unit, group in groups.items()
    ]


def _stands_alone(expr: ir.Expr, leaf: Leaf, frame: Frame) -> bool:
    """Whether any thread could compute `expr` before the loop's body runs."""
    loads = find_all(expr, ir.TensorLoad)
    if any(
        identity(x.source) in leaf.written or _storage(x, frame).scope != "global" for x in loads
    ):
        return False
    own = {identity(let.var) for let in find_all(expr, tirx.Let)}
    named = {identity(x.var) for x in find_all(leaf.block.body, (tirx.Let, tirx.Bind))}
    return (named - own).isdisjoint(map(identity, find_all(expr, ir.Var)))


def _forms(expr: ir.Expr, leaf: Leaf) -> Iterator[Linear]:
    """The largest parts of `expr` that are indices."""
    if (form := linear_form(expr, leaf.indices)) is not None:
        yield form
    else:
        for child in _children(expr):
            yield from _forms(child, leaf)


def _with_parts(form: Linear) -> Iterator[Linear]:
    yield form
    for atom in form.terms:
        if isinstance(atom, Apply):
            yield from itertools.chain(_with_parts(atom.left), _with_parts(atom.right))


def _children(expr: Any) -> Sequence[ir.Expr]:
    if type(expr) in BINARY:
        return expr.a, expr.b
    if isinstance(expr, ir.TensorLoad | ir.Call):
        return list(expr.args if isinstance(expr, ir.Call) else expr.indices)
    return [getattr(expr, name) for name in OPERANDS.get(type(expr), ())]


def _storage(load: ir.TensorLoad, frame: Frame) -> Storage:
    return frame.storages[identity(load.source)]


def _typical(size: Linear) -> int:
    return int(size.evaluate(defaultdict(lambda: _TYPICAL_EXTENT)))


OPERANDS = {
    tirx.Cast: ("value",),
    tirx.Not: ("a",),
    tirx.BitwiseNot: ("a",),
    tirx.Select: ("condition", "true_value", "false_value"),
    tirx.Let: ("value", "body"),
}
