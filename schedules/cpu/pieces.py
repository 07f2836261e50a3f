"""Writes a result whose rows are in pieces, as a padded image's are, in one pass.

The pieces come as a block for each box of the result, or as one block that tests its indices.

    for each band of rows
        for each range of rows with the same pieces, and each row in it
            for each piece
                compute it in vectors, of which the last overlaps the one before
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import (
    INDEX,
    choice_of,
    conjuncts,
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
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Decline, Workload, default_schedule
from compiler_ops.schedules.cpu.defaults import schedule_other_blocks
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.writer import opaque_block
from compiler_ops.schedules.loops import Block, open_variables, stand_ins
from compiler_ops.schedules.pattern import MAPS, STAGE_PATTERN, Pattern
from compiler_ops.schedules.products import Dimension, at, dimension, size, span, stride, unravel
from compiler_ops.schedules.replacing import Replacement, put_in_place
from compiler_ops.schedules.stages import blocks_of, inline_maps
from compiler_ops.schedules.writer import all_of, least, most
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.forms import slack_of
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.rounding import ceil_divide

_GRAIN = 2**16
_BAND = 2**14  # In elements.
_VECTORS = 4
_SHORTEST_PIECE = 8
_MOST_PIECES = 27
_MOST_FUNCTIONS = 4  # Over all the pieces, which are compiled one by one.
_INEQUALITIES = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)


@dataclass(frozen=True)
class _Range:
    """A part of an axis, and what the tests of that axis give there, by their identities."""

    start: Any
    length: Any
    answers: Mapping[int, bool]


@dataclass(frozen=True)
class _Box:
    """A part of a result. Its axes are those along which the result is longer than 1."""

    axes: list[Dimension]
    starts: list[ir.Expr]
    store: tirx.BufferStore
    """Its axes count from `starts`."""

    def lies_along(self, other: "_Box", axes: slice) -> bool:
        sides = ([x.starts[axes], [index(a.extent) for a in x.axes[axes]]] for x in (self, other))
        return bool(tvm_ffi.structural_equal(*sides))


def _has_pieces(workload: Workload) -> bool | str:
    body = workload.function.body.block.body
    blocks = find_all(body, s_tir.SBlock)
    if not all(str(x.annotations.get(STAGE_PATTERN)) in MAPS for x in blocks):
        return "it has a stage that is no map"
    is_in_boxes = len({identity(x.writes[0].source) for x in blocks}) < len(blocks)
    tests_indices = any(dtype_of(test.a) == INDEX for test in find_all(body, _INEQUALITIES))
    return is_in_boxes or tests_indices or "it has one formula"


# A map of many pieces counts as opaque, so that nothing is fused with it.
@default_schedule(
    "cpu",
    patterns=(Pattern.INJECTIVE, Pattern.OPAQUE),
    priority=DEFAULT_PRIORITY + 2,
    when=_has_pieces,
)
def piece_by_piece(sch: s_tir.Schedule, workload: Workload) -> None:
    """Rows whose formula changes at known columns, as in padding, with a loop for each piece."""
    target = workload.target
    assert isinstance(target, CpuTarget)
    inline_maps(sch)
    writers: dict[int, list[Block]] = {}
    for block in blocks_of(sch):
        writers.setdefault(identity(sch.get(block).writes[0].source), []).append(block)
    own, replacements = [], []
    for blocks in writers.values():
        if not (boxes := _boxes_of(sch, blocks)):
            continue
        code, stores = TaskWriter(target, _GRAIN), [box.store for box in boxes]
        for stack in _grouped(boxes, slice(-2)):
            _write(stack, code)
        names = tuple(str(sch.get(block).name_hint) for block in blocks)
        written = opaque_block(names[0], sequence(code.statements), stores, [stores[0].buffer])
        replacements.append(Replacement(names, [written]))
        own += blocks
    if not own:
        raise Decline("no stage has rows in a few long pieces")
    schedule_other_blocks(sch, target, own)
    put_in_place(sch, replacements)


def _boxes_of(sch: s_tir.Schedule, blocks: Sequence[Block]) -> list[_Box]:
    """There are none unless they cover a result once, and cut its rows, which are mostly plain and long."""
    known, result = stand_ins(sch), sch.get(blocks[0]).writes[0].source
    boxes = [box for block in blocks if (box := _box_of(sch.get(block), known))]
    if len(boxes) < len(blocks) or len(boxes) > _MOST_PIECES:
        return []
    if len(boxes) == 1:
        boxes = _cut(boxes[0], open_variables(sch), known)

    def volume(extents: Iterable[Any]) -> Linear | None:
        return linear_form(index(math.prod(extents)), known)

    sizes = [volume(axis.extent for axis in box.axes) or Linear() for box in boxes]
    if sum(sizes, Linear()) != volume(result.ty.shape) or len(_grouped(boxes, slice(-1))) == len(
        boxes
    ):
        return []
    main = max(boxes, key=lambda box: span(box.axes))
    step = stride(find_all(main.store, ir.TensorLoad), main.axes[-1:], main.axes[:-1], known)
    return boxes if step in (0, 1) and main.axes[-1].span >= _SHORTEST_PIECE else []


def _box_of(block: s_tir.SBlock, known: Mapping[int, Linear]) -> _Box | None:
    store = block.body
    if not isinstance(store, tirx.BufferStore) or len(store.indices) != len(block.iter_vars):
        return None
    zeros = {identity(x.var): index(0) for x in block.iter_vars}
    axes, starts, units = [], [], {}
    for axis, extent, place in zip(
        block.iter_vars, store.buffer.ty.shape, store.indices, strict=True
    ):
        if static(extent) == 1:
            units[identity(axis.var)] = index(0)
            continue
        position, start = Linear.variable(axis.var), substitute(place, zeros)
        forms = [linear_form(x, {**known, identity(axis.var): position}) for x in (place, start)]
        if forms[1] is None or forms[0] != forms[1] + position:
            return None
        axes.append(dimension(axis.var, axis.dom.extent, known))
        starts.append(index(forms[1].constant) if not find_all(start, ir.Var) else start)
    is_read = any(region.source.same_as(store.buffer) for region in block.reads)
    return None if is_read or not axes else _Box(axes, starts, substitute(store, units))


def _grouped(boxes: Sequence[_Box], axes: slice) -> list[list[_Box]]:
    """Those that have the same ranges along some axes."""
    groups: list[list[_Box]] = []
    for box in boxes:
        if group := next((x for x in groups if x[0].lies_along(box, axes)), None):
            group.append(box)
        else:
            groups.append([box])
    return groups


def _cut(box: _Box, extents: Sequence[ir.Var], known: Mapping[int, Linear]) -> list[_Box]:
    """Where its tests of the last two axes change, if that makes only a little more code."""
    store = _with_indices_in_place(box.store)
    sizes, last = {identity(var): Linear.variable(var) for var in extents}, box.axes[-2:]
    cells = list(itertools.product(*(_ranges_of(axis, store.value, sizes) for axis in last)))
    functions = sum(choice_of(call) is None for call in find_all(store, ir.Call))
    if len(cells) > _MOST_PIECES or len(cells) * functions > _MOST_FUNCTIONS:
        return [box]
    boxes = []
    for cell in cells:
        value = _decided(store.value, {key: x for each in cell for key, x in each.answers.items()})
        sides = list(zip(last, cell, box.starts[-2:], strict=True))
        axes = [dimension(axis.var, index(each.length), known) for axis, each, _ in sides]
        starts = [start + each.start for _, each, start in sides]
        moved = {axis.key: axis.var + each.start for axis, each, _ in sides}
        own = substitute(tirx.BufferStore(store.buffer, value, store.indices), moved)
        boxes.append(_Box([*box.axes[:-2], *axes], [*box.starts[:-2], *starts], own))
    return boxes


def _with_indices_in_place(store: tirx.BufferStore) -> tirx.BufferStore:
    """A test or an index that is used twice has been given a name."""

    def inlined(let: tirx.Let) -> ir.Expr:
        is_data = dtype_of(let.var) not in ("bool", "int64") or find_all(let.value, ir.TensorLoad)
        return let if is_data else substitute(let.body, {identity(let.var): let.value})

    return tvm_ffi.structural_map(store, (tirx.Let, inlined))


def _ranges_of(axis: Dimension, value: ir.Expr, sizes: Mapping[int, Linear]) -> list[_Range]:
    """The whole axis, unless the places where its tests change are in one order at every size."""
    position, extent = Linear.variable(axis.var), index(axis.extent)
    (symbol,), whole = position.symbols, [_Range(0, axis.extent, {})]
    end = linear_form(extent, sizes)
    places: dict[Linear, ir.Expr] = {Linear(): index(0)}
    tests: list[tuple[ir.Expr, Linear, bool]] = []
    for test in find_all(value, _INEQUALITIES):
        slack = slack_of(test, {**sizes, axis.key: position})
        if slack is None or end is None or (step := slack.stride(symbol)) not in (1, -1):
            continue
        # The test changes where its sides are equal, or one step after that.
        sign = 1 if isinstance(test, tirx.LT | tirx.LE) else -1
        equal = substitute(index(test.a) - index(test.b), {axis.key: index(0)}) * (sign * step)
        cut = equal + int(isinstance(test, tirx.LT | tirx.GT) == (step == 1))
        if (form := linear_form(cut, sizes)) is not None:
            tests.append((test, form, step == 1))
            places[form] = cut
    if end is None:
        return whole
    places[end] = extent
    order = sorted(places, key=lambda form: form.evaluate(dict.fromkeys(sizes, 2**20)))
    if any((b - a).bounds[0] < 0 for a, b in itertools.pairwise(order)):
        return whole
    edges = [places[form] if form.value is None else form.value for form in order]
    lengths = [(b - a).value for a, b in itertools.pairwise(order)]
    return [
        _Range(
            edges[n],
            lengths[n] or edges[n + 1] - edges[n],
            {identity(t): (order.index(at) <= n) == rises for t, at, rises in tests},
        )
        for n in range(order.index(Linear()), order.index(end))
    ] or whole


def _decided(value: ir.Expr, answers: Mapping[int, bool]) -> ir.Expr:
    """Without the tests that have `answers`, and the arms that those rule out."""

    def chosen(expr: ir.Expr) -> ir.Expr:
        if (choice := choice_of(expr)) is None:
            return expr
        condition, then, otherwise = choice
        tests = list(conjuncts(condition))
        if not all(answers.get(identity(test), True) for test in tests):
            return otherwise
        if not (left := [test for test in tests if identity(test) not in answers]):
            return then
        return expr if len(left) == len(tests) else tirx.if_then_else(all_of(left), then, otherwise)

    return tvm_ffi.structural_map(value, ((ir.Call, tirx.Select), chosen))


def _write(boxes: Sequence[_Box], code: TaskWriter) -> None:
    """They differ only along the last two axes."""
    outer, result = boxes[0].axes[:-2], boxes[0].store.buffer
    *_, height, width = [1, *(static(n) or n for n in result.ty.shape if static(n) != 1)]
    moved = [result, *(x.source for box in boxes for x in find_all(box.store, ir.TensorLoad))]
    lanes = min(code.target.lanes(str(buffer.ty.dtype)) for buffer in moved)
    # A task is a band of whole rows, or a part of one long row.
    # With an open length the rows are taken to be many, and stay whole.
    rows = code.named("rows", most(1, _BAND // most(width, 1)))
    bands = code.named("bands", ceil_divide(height, rows))
    is_cut = static(width) is not None or len(boxes[0].axes) == 1
    parts = code.named("parts", most(ceil_divide(width, _BAND), 1) if is_cut else 1)
    work = least(height, rows) * least(width, _BAND)
    with code.tasks(size(outer) * bands * parts, work) as task:
        band, part = code.named("band", task // parts % bands), code.named("part", task % parts)
        plane = unravel(task // parts // bands, outer)
        place = [index(code.named("i", plane[axis.key])) for axis in outer]
        for group in _grouped(boxes, slice(-1)):
            is_flat = len(group[0].axes) == 1
            top, count = (0, 1) if is_flat else _share(code, group[0], -2, band, rows, bands)
            columns = [_share(code, box, -1, part, _BAND, parts) for box in group]
            with code.loop("row", count) as row:
                for box, (left, length) in zip(group, columns, strict=True):
                    for column in _vectors(code, length, lanes):
                        own = [*place, top + row, left + column][-len(box.axes) :]
                        code.emit(
                            at(box.store, {x.key: i for x, i in zip(box.axes, own, strict=True)})
                        )


def _share(code: TaskWriter, box: _Box, axis: int, number: Any, step: Any, shares: Any) -> Any:
    """Where a box's part of one of some equal `shares` of an axis starts in it, and how long it is."""
    extent = box.axes[axis].extent
    if static(shares) == 1:
        return 0, code.named("length", most(extent, 0))
    first = number * step - box.starts[axis]
    start = code.named("start", most(first, 0))
    return start, code.named("length", most(least(first + step, extent) - start, 0))


def _vectors(code: TaskWriter, count: Any, lanes: int) -> Iterator[ir.Expr]:
    """Each position below `count`, and some twice: a last vector that overlaps needs no mask."""
    if static(count) is not None:
        lanes = min(lanes, 1 << max(1, int(count)).bit_length() - 1)
    for is_short in code.cases(count >= lanes):
        if is_short:
            with code.lanes(least(count, lanes - 1)) as lane:
                yield lane
            continue
        for start, width in code.tiles(count, [lanes * _VECTORS, lanes]):
            with code.lanes(width) as lane:
                yield start + lane
        if static(count % lanes) != 0:
            with code.lanes(lanes) as lane:
                yield count - lanes + lane
