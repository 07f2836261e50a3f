"""Interpolates many planes at once: a lane for each, where neighbouring results would need a gather.

Resizing a row, sampling a grid and pooling a box all read scattered pixels, and the same ones in
every plane. Once the planes are packed side by side, each such read is one vector at a scalar place.

    pack some planes as [pixels, planes], a square at a time
    for each few results
        work out each of them for all those planes
        store that square by planes
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    s_tir,
    sequence,
    static,
    substitute,
    tirx,
    tvm_ffi,
)
from compiler_ops.schedules.candidate import (
    DEFAULT_PRIORITY,
    Decline,
    Workload,
    default_schedule,
)
from compiler_ops.schedules.cpu.defaults import schedule_other_blocks
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.writer import opaque_block, part_of
from compiler_ops.schedules.loops import Block, stand_ins
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.products import (
    Dimension,
    Operand,
    Place,
    at,
    dimension,
    epilogue_of,
    factors_of,
    size,
    span,
    stride,
    unravel,
)
from compiler_ops.schedules.replacing import Replacement, put_in_place
from compiler_ops.schedules.stages import blocks_of, cost_of, inline_maps
from compiler_ops.schedules.versions import at_the_call
from compiler_ops.schedules.writer import all_of, least, load
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.rounding import ceil_divide

_SIDE = 8
_FEWEST_PLANES, _MOST_VECTORS = 6, 4
_COLUMNS_IN_A_TASK = 512
_GRAIN = 2**18
_ONE_STEP = 2
# A longer reduction is likely to stop early.
_MOST_STEPS = 16
_BENT = (tirx.Min, tirx.Max, tirx.FloorDiv, tirx.FloorMod, tirx.Cast, ir.TensorLoad)


@dataclass(frozen=True)
class _Sampling:
    """For each place in `outer`, `planes` and `columns`: a total from `source`, and then `finish`."""

    source: ir.Var
    passed: dict[int, Dimension]
    """The planes, by the axis of the source that each runs along."""
    outer: list[Dimension]
    columns: list[Dimension]
    reduced: list[Dimension]
    total: ir.Var
    start: ir.Expr | None
    value: ir.Expr
    """The total, or for a reduction what one step makes of it."""
    reads: int
    finish: tirx.BufferStore
    blocks: tuple[Block, ...]
    is_wasteful: ir.Expr | None
    """Where open extents decide it: whether the call has too few planes, or reads too few pixels."""

    @property
    def planes(self) -> list[Dimension]:
        return list(self.passed.values())


def _reads_scattered_pixels(workload: Workload) -> bool | str:
    loads = find_all(workload.function.body, ir.TensorLoad)
    bent = (x for x in loads if len(x.indices) > 1 and find_all(x.indices[-1], _BENT))
    return any(True for _ in bent) or "it reads no scattered pixels"


@default_schedule(
    "cpu",
    patterns=(Pattern.INJECTIVE, Pattern.REDUCTION, Pattern.WINDOW, Pattern.OPAQUE),
    priority=DEFAULT_PRIORITY + 3,
    when=_reads_scattered_pixels,
)
def planes_in_lanes(sch: s_tir.Schedule, workload: Workload) -> None:
    """A lane for each plane of an image, where all blend the same scattered pixels."""
    target = workload.target
    assert isinstance(target, CpuTarget)
    read = {block: each for block in blocks_of(sch) if (each := _read(sch, block))}
    if not read:
        raise Decline("no stage blends the same scattered pixels in several planes")
    doubts = [each.is_wasteful for each in read.values() if each.is_wasteful is not None]
    if len(doubts) == len(read) and at_the_call(all_of(doubts)):
        inline_maps(sch, keep_for_windows=True)
        schedule_other_blocks(sch, target, [])
        return
    sources = {block: each.source for block, each in read.items()}
    blocks = list(sources)
    kept = [*blocks, *(table for pair in sources.items() for table in _tables(sch, *pair))]
    inline_maps(sch, keep_for_windows=True, but=[_name(sch, block) for block in kept])
    found = [each for block in blocks if (each := _read(sch, block))]
    own = [block for each in found for block in each.blocks]
    if len({_name(sch, block) for block in own}) < len(own):
        raise Decline("one map finishes two of its stages")
    replacements = [_replacement(sch, each, TaskWriter(target, _GRAIN)) for each in found]
    schedule_other_blocks(sch, target, own)
    put_in_place(sch, replacements)


def _tables(sch: s_tir.Schedule, block: Block, source: ir.Var) -> Iterator[Block]:
    """What it reads is better worked out once, in vectors, unless one step from another table."""
    for producer in sch.get_producers(block):
        is_source = sch.get(producer).writes[0].source.same_as(source)
        if is_source or cost_of(sch, producer) > _ONE_STEP or not sch.get_producers(producer):
            yield producer
        else:
            yield from sch.get_producers(producer)


def _name(sch: s_tir.Schedule, block: Block) -> str:
    return str(sch.get(block).name_hint)


def _read(sch: s_tir.Schedule, block: Block) -> _Sampling | None:
    body, known = sch.get(block), stand_ins(sch)
    store = body.body
    if not isinstance(store, tirx.BufferStore) or not all(
        isinstance(i, ir.Var) for i in store.indices
    ):
        return None
    units = {identity(x.var): index(0) for x in body.iter_vars if static(x.dom.extent) == 1}
    spatial, reduced = (
        [
            dimension(x.var, x.dom.extent, known)
            for x in body.iter_vars
            if x.iter_type == kind and identity(x.var) not in units
        ]
        for kind in (tirx.IterVar.DataPar, tirx.IterVar.CommReduce)
    )
    total = tirx.Var("total", dtype_of(store.value))
    value = _replacing(substitute(store.value, units), store.buffer, lambda _: total)
    loads = find_all(value, ir.TensorLoad)
    scattered = [x for x in loads if stride([x], spatial[-1:], [*spatial, *reduced], known) is None]
    if not spatial or not scattered:
        return None
    if factors_of(body) and Operand(value).divisors_of(spatial[-1]):
        return None  # The groups of a convolution, which register tiles take apart.
    source = scattered[0].source
    own = [x for x in loads if x.source.same_as(source)]
    passed = _passed_through(own, spatial, value)
    reads = len(own) * min(span(reduced), _MOST_STEPS)
    if len(own) != len(scattered) or span(list(passed.values())) < _FEWEST_PLANES:
        return None
    last = max(map(spatial.index, passed.values()))
    if last == len(spatial) - 1 or max(passed) == len(source.ty.shape) - 1:
        return None
    pixels = index(math.prod(n for k, n in enumerate(source.ty.shape) if k not in passed))
    results = index(size([axis for axis in spatial if axis not in passed.values()]))
    # Packing must not move far more pixels than are read.
    is_sparse = pixels > 2 * reads * results
    is_dense = reads > 1 if static(is_sparse) is None else not static(is_sparse)
    if not is_dense or (reads == 1 and not _jumps(own[0].indices[-1], spatial[-1])):
        return None
    epilogue = epilogue_of(sch, block, total)
    finish = epilogue[1] if epilogue else tirx.BufferStore(store.buffer, total, store.indices)
    return _Sampling(
        source,
        passed,
        [axis for axis in spatial[:last] if axis not in passed.values()],
        spatial[last + 1 :],
        reduced,
        total,
        None if body.init is None else body.init.value,
        value,
        reads,
        substitute(finish, units),
        (block, epilogue[0]) if epilogue else (block,),
        None if reduced else _doubt(is_sparse, list(passed.values())),
    )


def _doubt(is_sparse: ir.Expr, planes: Sequence[Dimension]) -> ir.Expr | None:
    """A second version doubles the compile. Results that grow with the image need none, nor do rows."""
    doubts = []
    if static(is_sparse) is None:
        sides = ({identity(x) for x in find_all(e, ir.Var)} for e in (is_sparse.a, is_sparse.b))
        doubts += [is_sparse] * (not set.issubset(*sides))
    if len(planes) == 1 and static(planes[0].extent) is None:
        doubts.append(planes[0].extent < _FEWEST_PLANES)
    return functools.reduce(tirx.Or, doubts) if doubts else None


def _jumps(position: ir.Expr, axis: Dimension) -> bool:
    """Whether it follows the axis through data or by a fraction, and not in runs as padding does."""
    scaled = find_all([x.a for x in find_all(position, tirx.FloorDiv)], tirx.Mul)
    through = [*scaled, *(x.indices for x in find_all(position, ir.TensorLoad))]
    return any(map(axis.var.same_as, find_all(through, ir.Var)))


def _replacing(
    root: ir.Expr, buffer: ir.Var, change: Callable[[ir.TensorLoad], ir.Expr]
) -> ir.Expr:
    changed = (ir.TensorLoad, lambda x: change(x) if x.source.same_as(buffer) else x)
    return tvm_ffi.structural_map(root, changed)


def _passed_through(
    loads: Sequence[ir.TensorLoad], spatial: Sequence[Dimension], value: ir.Expr
) -> dict[int, Dimension]:
    """The axes that are one index of every load, and that no other index follows."""
    followed: dict[int, set[int]] = {}

    def follows(root: Any) -> set[int]:
        keys = set(map(identity, find_all(root, ir.Var)))
        return keys.union(*(followed.get(key, ()) for key in keys))

    for let in reversed(find_all(value, tirx.Let)):
        followed[identity(let.var)] = follows(let.value)
    return {
        k: axis
        for k in range(len(loads[0].indices))
        for axis in spatial
        if all(x.indices[k].same_as(axis.var) for x in loads)
        and axis.key not in follows([i for x in loads for n, i in enumerate(x.indices) if n != k])
    }


def _replacement(sch: s_tir.Schedule, found: _Sampling, code: TaskWriter) -> Replacement:
    _Nest(found, code, stand_ins(sch)).write()
    names, read = tuple(_name(sch, block) for block in found.blocks), [found.value, found.finish]
    block = opaque_block(names[0], sequence(code.statements), read, [found.finish.buffer])
    return Replacement(names, [block])


class _Nest:
    def __init__(self, found: _Sampling, code: TaskWriter, known: Any) -> None:
        self._found, self._code = found, code
        self._count, lanes = size(found.planes), code.target.lanes("float32")
        planes = self._count if isinstance(self._count, int) else 2 * lanes
        widths = [lanes * vectors for vectors in range(_MOST_VECTORS, 0, -1)]
        # Finding a place costs about as much as two vectors do.
        self._width = min(widths, key=lambda n: ceil_divide(planes, n) * (n + 2 * lanes))
        self._side = math.gcd(self._width, _SIDE)
        self._axes = {
            k: dimension(tirx.Var("pixel", INDEX), extent, known)
            for k, extent in enumerate(found.source.ty.shape)
            if k not in found.passed
        }
        self._rows = [axis for k, axis in self._axes.items() if k < max(found.passed)]
        self._pixels = [axis for k, axis in self._axes.items() if k > max(found.passed)]

    def write(self) -> None:
        found, code, width = self._found, self._code, self._width
        blocks, dtype = ceil_divide(self._count, width), str(found.source.ty.dtype)
        rows, pixels, columns = size(self._rows), size(self._pixels), size(found.columns)
        cost = width * 4 * found.reads
        if not found.outer and len(found.columns) == 1 and static(rows) == 1:
            with code.tasks(blocks, columns * cost) as block:
                packed = code.allocate("packed", [1, pixels, width], dtype)
                self._pack(packed, 0, code.named("block", block), {}, 0, pixels)
                self._sample(packed, 0, code.named("block", block), {}, 0, columns)
            return
        packed = code.allocate("packed", [blocks * rows, pixels, width], dtype)
        for block, row, place, first, count in self._tasks(blocks, self._rows, pixels, 4 * width):
            self._pack(packed, block * rows + row, block, place, first, count)
        for block, _, place, first, count in self._tasks(blocks, found.outer, columns, cost):
            self._sample(packed, block * rows, block, place, first, count)

    def _tasks(
        self, blocks: Any, outer: Sequence[Dimension], columns: Any, cost: int
    ) -> Iterator[Any]:
        """The tasks of one block of planes are neighbours, so that it stays in cache."""
        code, chunks = self._code, ceil_divide(columns, _COLUMNS_IN_A_TASK)
        with code.tasks(
            blocks * size(outer) * chunks, least(columns, _COLUMNS_IN_A_TASK) * cost
        ) as task:
            chunk, row = (
                code.named("chunk", task % chunks),
                code.named("row", task // chunks % size(outer)),
            )
            block = code.named("block", task // chunks // size(outer))
            place = {key: index(code.named("i", i)) for key, i in unravel(row, outer).items()}
            count = part_of(columns, _COLUMNS_IN_A_TASK, index(chunk))
            yield block, row, place, chunk * _COLUMNS_IN_A_TASK, count

    def _plane(self, block: Any, lane: ir.Expr) -> Place:
        """Spare lanes repeat the last plane, so they read nothing else and store what it does."""
        number = block * self._width + lane
        is_whole = static(self._count % self._width) == 0
        return unravel(number if is_whole else least(number, self._count - 1), self._found.planes)

    def _squares(self, count: Any) -> Iterator[tuple[ir.Expr, int]]:
        """The start and the length of each run of columns that one transpose takes."""
        rest = static(count % _SIDE)
        return self._code.tiles(count, [_SIDE, 1 if rest is None else rest or _SIDE])

    def _each_lane(self, length: int) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        code, side = self._code, self._side
        with (
            code.loop("part", self._width // side) as part,
            code.lanes(side, "plane") as lane,
            code.lanes(length, "column") as column,
        ):
            yield part * side + lane, column

    def _pack(
        self, packed: ir.Var, slot: Any, block: Any, outer: Place, first: Any, count: Any
    ) -> None:
        found = self._found
        axes = [axis for _, axis in sorted((self._axes | found.passed).items())]
        for start, length in self._squares(count):
            for lane, column in self._each_lane(length):
                pixel = first + start + column
                place = {**outer, **self._plane(block, lane), **unravel(pixel, self._pixels)}
                value = load(found.source, [place.get(axis.key, 0) for axis in axes])
                self._code.store(packed, [slot, pixel, lane], value)

    def _sample(
        self, packed: ir.Var, slot: Any, block: Any, outer: Place, first: Any, count: Any
    ) -> None:
        found, code, dtype = self._found, self._code, dtype_of(self._found.total)

        def flat(source: ir.TensorLoad, axes: Sequence[Dimension]) -> ir.Expr:
            position = index(0)
            for k, axis in self._axes.items():
                position = position * axis.extent + source.indices[k] if axis in axes else position
            return position

        def value(place: Place, lane: ir.Expr) -> ir.Expr:
            def from_packed(x: ir.TensorLoad) -> ir.Expr:
                return load(packed, [slot + flat(x, self._rows), flat(x, self._pixels), lane])

            moved = _replacing(found.value, found.source, from_packed)
            return at(moved, {**outer, **place, **self._plane(block, lane)})

        for start, length in self._squares(count):
            square = code.allocate("square", [length, self._width], dtype)
            with code.loop("column", length) as column:
                place = unravel(first + start + column, found.columns)
                total = code.allocate("totals", [self._width], dtype)
                if found.start is not None:
                    with code.lanes(self._width) as lane:
                        code.store(total, [lane], found.start)
                with code.nest(found.reduced) as steps, code.lanes(self._width) as lane:
                    so_far = {identity(found.total): load(total, [lane])}
                    code.store(total, [lane], value(place | steps | so_far, lane))
                with code.lanes(self._width) as lane:
                    code.store(square, [column, lane], load(total, [lane]))
            for lane, column in self._each_lane(length):
                place = {**outer, **unravel(first + start + column, found.columns)}
                place[identity(found.total)] = load(square, [column, lane])
                code.emit(at(found.finish, {**place, **self._plane(block, lane)}))
