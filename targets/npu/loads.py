"""Turns a strided read of a tensor into row copies, and says how to rearrange what they bring."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.tiles import Layout
from compiler_ops.targets.npu.values import Access
from compiler_ops.targets.rounding import round_up

# Up to this stride, copying the gaps too beats a copy for each element.
_DENSE_STRIDE = 8
# Rows that run backward or overlap may take a copy each, so short ones are read as one.
_SHORT_ROW = 64
_OPEN_STRIDE = 2**31


@dataclass(frozen=True)
class Loaded:
    """Element (r, c) of the tile is at `offset + r * row_stride + c * column_stride` of `view`."""

    statements: tir.Body
    view: tir.View
    offset: Linear
    row_stride: int
    column_stride: int


@dataclass(frozen=True)
class _Run:
    """The elements from `first` up to `end` along one axis, of which there is room for `size`."""

    first: Linear
    end: Linear
    size: int
    step: Linear

    @property
    def stride(self) -> int:
        """An open step is taken to be long."""
        return _OPEN_STRIDE if self.step.value is None else self.step.value

    @property
    def count(self) -> Linear:
        return self.end - self.first


def plan_load(
    access: Access, layout: Layout, granule: int, allocate: Callable[[int], tir.View]
) -> Loaded:
    """`granule` is the elements that a row's pitch must be a multiple of."""
    start = access.offset
    runs, conditions = [_Run(Linear(), Linear(1), 1, Linear())] * (2 - len(layout.axes)), []
    for axis, extent in zip(layout.axes, (layout.rows, layout.columns)[len(runs) :], strict=True):
        first, end = Linear(), extent
        for slack in filter(axis.moves, access.limits):
            slope = axis.stride(slack) or 0
            at_start = slack - axis.variable * slope
            if slope > 0:
                first = first.maximum((at_start * -1 + slope) // slope).minimum(axis.size)
            else:
                end = end.minimum((at_start - slope - 1) // -slope)
        runs.append(_Run(first, end, axis.size, axis.slope(access.offset) or Linear()))
        start = axis.at(start, first)
        conditions += [end - first]
    conditions += [s for s in access.limits if not any(axis.moves(s) for axis in layout.axes)]
    rows, columns = runs
    is_transposed = abs(columns.stride) > _DENSE_STRIDE
    outer, inner = (columns, rows) if is_transposed else (rows, columns)
    is_out_of_order = -_SHORT_ROW < rows.stride < 0 or 0 < rows.stride < columns.size < _SHORT_ROW
    if is_out_of_order and not is_transposed and not access.limits:
        loaded = _as_one_row(access, start, rows, columns, granule, allocate)
    elif abs(inner.stride) > _DENSE_STRIDE:
        loaded = _element_by_element(access, start, rows, columns, granule, allocate)
    else:
        pitch = layout.pitch if inner is columns and inner.stride == 1 else None
        loaded = _by_rows(access, start, outer, inner, pitch, granule, allocate)
        if is_transposed:
            loaded = replace(
                loaded, row_stride=loaded.column_stride, column_stride=loaded.row_stride
            )
    if open_ := tuple(condition for condition in conditions if condition.bounds[0] <= 0):
        return replace(loaded, statements=(tir.If(open_, loaded.statements),))
    return loaded


def _by_rows(
    access: Access,
    start: Linear,
    outer: _Run,
    inner: _Run,
    pitch: int | None,
    granule: int,
    allocate: Callable[[int], tir.View],
) -> Loaded:
    reach = (inner.count - 1) * abs(inner.stride)
    pitch = pitch or round_up((inner.size - 1) * abs(inner.stride) + 1, granule)
    # A row that is cut short still starts on a boundary. The elements that it lacks are then
    # read from beside it, and a margin keeps those reads inside the buffer.
    is_cut = bool(access.limits) and (inner.first.value != 0 or inner.stride < 0)
    margin = pitch if is_cut else 0
    view = allocate(outer.size * pitch + 2 * margin)
    offset = inner.first * -inner.stride + margin
    if inner.stride < 0:
        start = start - reach
        offset += reach.maximum(0) if is_cut else reach
    place = view.at(outer.first * pitch + margin)
    load = tir.Load(place, access.tensor, start, outer.count, reach + 1, outer.step, pitch)
    return Loaded((flattened(load),), view, offset, pitch, inner.stride)


def _as_one_row(
    access: Access,
    start: Linear,
    rows: _Run,
    columns: _Run,
    granule: int,
    allocate: Callable[[int], tir.View],
) -> Loaded:
    runs = rows, columns
    span = sum(((run.count - 1) * abs(run.stride) for run in runs), Linear(1))
    before = sum(((run.count - 1) * -run.stride for run in runs if run.stride < 0), Linear())
    room = round_up(sum((run.size - 1) * abs(run.stride) for run in runs) + 1, granule)
    view = allocate(room)
    load = tir.Load(view, access.tensor, start - before, Linear(1), span, span, room)
    return Loaded((load,), view, before, rows.stride, columns.stride)


def _element_by_element(
    access: Access,
    start: Linear,
    rows: _Run,
    columns: _Run,
    granule: int,
    allocate: Callable[[int], tir.View],
) -> Loaded:
    pitch, row = columns.size * granule, tir.variable("row")
    view = allocate(rows.size * pitch)
    place = view.at((rows.first + row) * pitch + columns.first * granule)
    offset, step = start + row * rows.step, columns.step
    load = tir.Load(place, access.tensor, offset, columns.count, Linear(1), step, granule)
    return Loaded((tir.For(row, rows.count, (load,)),), view, Linear(), pitch, granule)


def flattened(copy: tir.Load | tir.Store) -> tir.Load | tir.Store:
    """Rows with no gap on either side are one row."""
    if copy.rows.value != 1 and copy.columns.value == copy.row_stride.value == copy.pitch:
        room = copy.pitch * int(copy.rows.bounds[1])
        return replace(copy, rows=Linear(1), columns=copy.rows * copy.pitch, pitch=room)
    return copy
