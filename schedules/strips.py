"""Cuts a kernel with large temporaries into strips, as an attention's backward is cut by its queries.

The stages of one strip are a small kernel of their own, on copies of their parts of the operands.
A sum along an axis that is cut adds up the totals of the strips.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from compiler_ops._tvm import (
    INDEX,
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
from compiler_ops.schedules import hidden_keys
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.loops import size_of, typical_size
from compiler_ops.schedules.nests import in_loops, point, regions_read
from compiler_ops.schedules.pattern import STAGE_PATTERN, Pattern
from compiler_ops.targets.stages import combiner_of

Dimensions = Mapping[int, int]
"""For each axis that is cut, by its position in the large temporaries, its position in a buffer."""

_FEWEST_ROWS = 128
"""Fewer would spend the time in copying the other operands, and in adding up totals."""


@dataclass(frozen=True)
class Cut:
    """Along one axis. `start` and `length` are those of the current strip."""

    extent: ir.Expr
    step: int
    start: ir.Expr
    length: ir.Expr
    visible: tuple[ir.Expr, ir.Expr] | None = None
    """For an axis that takes no steps: the start and the stop of what each strip needs of it."""


@dataclass(frozen=True)
class Window:
    """A strip's `part` of a `whole` buffer."""

    whole: ir.Var
    part: ir.Var
    dimensions: Dimensions


@dataclass(frozen=True)
class Strips:
    cuts: Mapping[int, Cut]
    before: Sequence[tirx.Stmt]
    nests: Sequence[tirx.Stmt]
    """Those of one strip."""
    after: Sequence[tirx.Stmt]
    inputs: Sequence[Window]
    outputs: Sequence[Window]
    totals: Sequence[Window]
    """The outputs that are added to their wholes."""
    temporaries: Sequence[ir.Var]


def in_strips(function: tirx.PrimFunc, elements: int) -> Strips:
    """With about so many `elements` in each large temporary of a strip. Declines what has none."""
    root = function.body.block
    nests = list(root.body.seq) if isinstance(root.body, tirx.SeqStmt) else [root.body]
    blocks = [find_all(nest, s_tir.SBlock)[0] for nest in nests]
    large = _large_temporaries(function, blocks, elements)
    shape = list(large[0].ty.shape)
    steps: dict[int, int] = {}
    for axis, extent in enumerate(shape[:-1]):
        size = typical_size(steps.get(k, own) for k, own in enumerate(shape))
        rest = size // typical_size([extent])
        step = max(elements // rest, _FEWEST_ROWS if axis == len(shape) - 2 else 1)
        if step < (static(extent) or math.inf):
            with suppress(Decline):
                _Labels(blocks, large, [*steps, axis])
                steps[axis] = _evenly(extent, step)
    if not steps:
        raise Decline("its large temporaries cannot be cut into independent strips")
    cuts = {axis: _cut(shape[axis], step) for axis, step in steps.items()}
    labels = _Labels(blocks, large, [*cuts])
    if len(shape) - 2 in cuts:
        with suppress(Decline):
            labels, cuts[len(shape) - 1] = _without_hidden_keys(function, blocks, large, cuts)
    return _Writer(function, nests, blocks, labels, cuts).strips()


def _without_hidden_keys(
    function: tirx.PrimFunc,
    blocks: Sequence[s_tir.SBlock],
    large: Sequence[ir.Var],
    cuts: Mapping[int, Cut],
) -> tuple["_Labels", Cut]:
    """Also cuts the last axis, to the keys that a strip's queries can see."""
    *rows, extent = large[0].ty.shape
    query, key = len(rows) - 1, len(rows)
    labels = _Labels(blocks, large, [*cuts, key], skipped=key)
    needed = labels.needed_later(function, blocks)
    squares, reductions = [], []
    for number, own in labels.variables.items():
        if key in own:
            result = identity(_store_of(blocks[number]).buffer)
            if not {query, key} <= labels.buffers[result].keys():
                reductions.append(blocks[number])
            elif result in needed:
                raise Decline("a result is wanted for every key")
            else:
                squares.append((blocks[number], own))
    for block, own in squares:
        mask = hidden_keys.mask_in(function, block, own[key])
        if mask and hidden_keys.may_skip(block, [x for x, _ in squares], reductions):
            spans = {
                identity(own[k]): (cut.start, cut.length) for k, cut in cuts.items() if k in own
            }
            first, stop = hidden_keys.visible_keys(mask, block, spans)
            start = tirx.Var("start", INDEX) if mask.starts else index(0)
            return labels, Cut(extent, 0, start, tirx.Var("length", INDEX), (first, stop))
    raise Decline("no mask hides keys from every stage")


def _large_temporaries(
    function: tirx.PrimFunc, blocks: Sequence[s_tir.SBlock], elements: int
) -> list[ir.Var]:
    """Those of the shape of the largest that a product makes."""
    own = function.body.block.alloc_buffers
    products = [b for b in blocks if b.annotations[STAGE_PATTERN] == Pattern.CONTRACTION]
    made = [x for x in own if any(block.writes[0].source.same_as(x) for block in products)]
    if not made or any(len(block.writes) > 1 for block in blocks):
        raise Decline("it is no chain of products")
    shape = max((x.ty.shape for x in made), key=typical_size)

    def is_like(buffer: ir.Var) -> bool:
        return tvm_ffi.structural_equal([*buffer.ty.shape][-2:], [*shape][-2:])

    if not any(is_like(load.source) for block in products for load in _loads_of(block)):
        raise Decline("it is no chain of products")
    given = [
        x for x in function.params if tirx.is_buffer_var(x) and not is_like(x)
    ]  # But for masks.
    if typical_size(shape) <= max([elements, *(2 * size_of(x) for x in given)]):
        raise Decline("no temporary is large beside the operands")
    return [x for x in own if tvm_ffi.structural_equal(x.ty.shape, shape)]


def _evenly(extent: ir.Expr, step: int) -> int:
    """A step that leaves no short strip, if one is near."""
    size = static(extent)
    near = range(step + step // 2, step // 2, -1) if size else ()
    return min((n for n in near if not (size or 0) % n), key=lambda n: abs(n - step), default=step)


def _cut(extent: ir.Expr, step: int) -> Cut:
    is_even = step == 1 or static(extent % step) == 0
    return Cut(
        extent,
        step,
        tirx.Var("start", INDEX),
        index(step) if is_even else tirx.Var("length", INDEX),
    )


class _Labels:
    """Follows the axes that are cut from the large temporaries to all that is made of them."""

    def __init__(
        self,
        blocks: Sequence[s_tir.SBlock],
        large: Sequence[ir.Var],
        axes: Sequence[int],
        skipped: int | None = None,
    ) -> None:
        """A strip has all that matters of the axis that is `skipped`, so reductions along it are whole."""
        self.buffers: dict[int, Dimensions] = {identity(x): {k: k for k in axes} for x in large}
        self.variables: dict[int, dict[int, ir.Var]] = {}
        """For each block inside the strips, by position, its variable along each axis."""
        self._skipped, self._square = skipped, [*large[0].ty.shape][-2:]
        self.totals: set[int] = set()
        self.later: set[int] = set()
        """The blocks that need the totals of all strips."""
        late: set[int] = set()
        for number, block in enumerate(blocks):
            store, loads = _store_of(block), _loads_of(block)
            if any(identity(load.source) in late for load in loads):
                if any(load.source.same_as(x) for load in loads for x in large):
                    raise Decline("a large temporary is needed after a sum over the strips")
                self.later.add(number)
                late.add(identity(store.buffer))
            elif own := self._variables_of(block):
                self.variables[number] = own
                place = list(map(identity, store.indices))
                kept = {k: place.index(identity(v)) for k, v in own.items() if identity(v) in place}
                self.buffers[identity(store.buffer)] = kept
                if own.keys() - kept.keys() - {skipped}:
                    if combiner_of(block) is not tirx.Add:
                        raise Decline("only a sum can be cut into strips")
                    self.totals.add(identity(store.buffer))
                    late.add(identity(store.buffer))

    def needed_later(self, function: tirx.PrimFunc, blocks: Sequence[s_tir.SBlock]) -> set[int]:
        read = {identity(x.source) for number in self.later for x in _loads_of(blocks[number])}
        return read | set(map(identity, function.params))

    def _variables_of(self, block: s_tir.SBlock) -> dict[int, ir.Var]:
        store, own = _store_of(block), dict[int, ir.Var]()
        extents = {identity(axis.var): axis.dom.extent for axis in block.iter_vars}
        accesses = [
            (store.buffer, store.indices),
            *((x.source, x.indices) for x in _loads_of(block)),
        ]
        for buffer, positions in accesses:
            for axis, dimension in self.buffers.get(identity(buffer), {}).items():
                if not own.setdefault(axis, positions[dimension]).same_as(positions[dimension]):
                    raise Decline("a stage reads across the strips")
        is_square = tvm_ffi.structural_equal([*store.buffer.ty.shape][-2:], self._square)
        if self._skipped and is_square and store.indices[-2].same_as(own.get(self._skipped - 1)):
            # Such as the gradient of the weights, whose operands are not cut along the keys.
            own.setdefault(self._skipped, store.indices[-1])
        cut = set(map(identity, own.values()))
        if len(cut) < len(own) or not cut <= extents.keys():
            raise Decline("a stage reads across the strips")
        for buffer, positions in accesses:
            for position, extent in zip(positions, buffer.ty.shape, strict=True):
                is_cut = not cut.isdisjoint(map(identity, find_all(position, ir.Var)))
                if is_cut and not tvm_ffi.structural_equal(extents.get(identity(position)), extent):
                    raise Decline("a stage reads across the strips")
            moving = [identity(position) for position in positions if identity(position) in cut]
            expected = self.buffers.get(identity(buffer), moving)
            if len(moving) != len(set(moving)) or len(moving) != len(expected):
                raise Decline("a stage reads across the strips")
        return own


class _Writer:
    def __init__(
        self,
        function: tirx.PrimFunc,
        nests: Sequence[tirx.Stmt],
        blocks: Sequence[s_tir.SBlock],
        labels: _Labels,
        cuts: Mapping[int, Cut],
    ) -> None:
        self._function, self._nests, self._blocks = function, nests, blocks
        self._labels, self._cuts = labels, cuts
        self._windows: dict[tuple[int, ...], Window] = {}

    def strips(self) -> Strips:
        labels, numbers = self._labels, range(len(self._nests))
        nests = [self._nest(self._blocks[n], own) for n, own in labels.variables.items()]
        needed = labels.needed_later(self._function, self._blocks)
        made = [w for w in self._windows.values() if identity(w.whole) in labels.buffers]
        leaving = [w for w in made if identity(w.whole) in needed]
        return Strips(
            self._cuts,
            [self._nests[n] for n in numbers if n not in (*labels.variables, *labels.later)],
            nests,
            [self._nests[n] for n in sorted(labels.later)],
            [w for w in self._windows.values() if identity(w.whole) not in labels.buffers],
            [w for w in leaving if identity(w.whole) not in labels.totals],
            [w for w in leaving if identity(w.whole) in labels.totals],
            [w.part for w in made if identity(w.whole) not in needed],
        )

    def _part(self, buffer: ir.Var, dimensions: Dimensions) -> ir.Var:
        if not dimensions and identity(buffer) not in self._labels.buffers:
            return buffer
        key = identity(buffer), *(n for pair in sorted(dimensions.items()) for n in pair)
        if key not in self._windows:
            lengths = {dimension: self._cuts[axis].length for axis, dimension in dimensions.items()}
            shape = [lengths.get(k, extent) for k, extent in enumerate(buffer.ty.shape)]
            part = tirx.decl_buffer(shape, str(buffer.ty.dtype), buffer.name, layout=None)
            self._windows[key] = Window(buffer, part, dimensions)
        return self._windows[key].part

    def _nest(self, block: s_tir.SBlock, own: Mapping[int, ir.Var]) -> tirx.Stmt:
        moved = {axis: tirx.Add(var, self._cuts[axis].start) for axis, var in own.items()}
        axis_of = {identity(position): axis for axis, position in moved.items()}

        def inside(buffer: ir.Var, positions: Sequence[ir.Expr]) -> tuple[ir.Var, list[ir.Expr]]:
            axes = [axis_of.get(identity(position)) for position in positions]
            dimensions = {axis: k for k, axis in enumerate(axes) if axis is not None}
            place = [
                p if axis is None else own[axis] for p, axis in zip(positions, axes, strict=True)
            ]
            return self._part(buffer, dimensions), place

        def stored(store: tirx.BufferStore) -> tirx.Stmt:
            buffer, place = inside(store.buffer, store.indices)
            return tirx.BufferStore(buffer, store.value, place)

        def rewritten(statement: tirx.Stmt) -> tirx.Stmt:
            return tvm_ffi.structural_map(
                substitute(statement, {identity(own[axis]): moved[axis] for axis in own}),
                [
                    (ir.TensorLoad, lambda x: tirx.BufferLoad(*inside(x.source, x.indices))),
                    (tirx.BufferStore, stored),
                ],
            )

        lengths = {identity(var): self._cuts[axis].length for axis, var in own.items()}
        axes = [
            tirx.IterVar(
                ir.Range.from_min_extent(index(0), lengths.get(identity(x.var), x.dom.extent)),
                x.var,
                x.iter_type,
            )
            for x in block.iter_vars
        ]
        body, init = rewritten(block.body), None if block.init is None else rewritten(block.init)
        store = find_all(body, tirx.BufferStore)[0]
        reads = [x for x in regions_read([body]) if not x.source.same_as(store.buffer)]
        writes = [tirx.BufferRegion(store.buffer, list(map(point, store.indices)))]
        parts = axes, reads, writes, block.name_hint, body, init
        return in_loops(s_tir.SBlock(*parts, annotations=block.annotations))


def _store_of(block: s_tir.SBlock) -> tirx.BufferStore:
    return find_all(block.body, tirx.BufferStore)[0]


def _loads_of(block: s_tir.SBlock) -> list[ir.TensorLoad]:
    own = _store_of(block).buffer
    return [load for load in find_all(block.body, ir.TensorLoad) if not load.source.same_as(own)]
