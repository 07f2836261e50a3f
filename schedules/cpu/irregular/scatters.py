"""Scatters in parallel, with no atomics. No two tasks ever update one element.

The independent axes make the tasks. If those are few, slices are dealt out by their place, and each
task passes over all the indices. Very many single updates go, in chunks, to copies of the target.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, find_all, identity, index, ir, static, tirx
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.writer import part_of
from compiler_ops.schedules.irregular import Scatter
from compiler_ops.schedules.products import Dimension, Place, at, size, span, unravel
from compiler_ops.schedules.writer import all_of, is_positive, least, load, most
from compiler_ops.targets.forms import prefetch
from compiler_ops.targets.rounding import ceil_divide

_LONGEST_SLICE, _FEWEST_COLUMNS, _MOST_COLUMNS, _PLANES = 4096, 64, 512, 8
_LISTED, _AHEAD, _FETCHED_LINES, _LINE_BYTES = 512, 8, 4, 64
_UPDATES_AHEAD, _STAYS_IN_CACHE = 24, 2**19
_VECTOR_COST, _SCALAR_COST = 4, 16
_ENOUGH_TASKS, _MOST_OWNERS, _ELEMENTS_FOR_AN_OWNER = 8, 8, 16
_MOST_COPIES, _UPDATES_FOR_A_COPY = 8, 2**15


def write_scatter(code: TaskWriter, scatter: Scatter) -> None:
    if not scatter.run:
        scatter = _OneAtATime(*(getattr(scatter, field.name) for field in fields(scatter)))
    if scatter.independent:
        _by_independent_axes(code, scatter)
    elif scatter.axes and scatter.may_regroup:
        _into_copies(code, scatter)
    else:
        with code.serial_body(), code.nest(scatter.axes) as place:
            _update_looking_ahead(code, scatter, place)


def _update_looking_ahead(code: TaskWriter, scatter: Scatter, indices: Place) -> None:
    """Stores leave the processor in order, so each that misses the cache would hold up the rest."""
    target_bytes = span(scatter.target_axes) * dtypes.itemsize(scatter.dtype)
    # An update that is not wanted may read outside its indices.
    is_plain = static(scatter.where) == 1 and not find_all(list(scatter.place), (tirx.Let, ir.Call))
    if scatter.axes and is_plain and target_bytes > _STAYS_IN_CACHE:
        axis = scatter.axes[-1]
        later = {**indices, axis.key: least(indices[axis.key] + _UPDATES_AHEAD, axis.extent - 1)}
        place = [code.let("later", at(coordinate, later)) for coordinate in scatter.place]
        code.emit(prefetch(load(scatter.target, place)))
    scatter.write_update(code, indices)


class _OneAtATime(Scatter):
    def combined(self, old: ir.Expr, new: ir.Expr) -> ir.Expr:
        """LLVM makes an unpredictable branch of a scalar `max` that keeps NaN, and not of this."""
        if self.reducer not in ("max", "min") or self.dtype not in dtypes.FLOATS:
            return super().combined(old, new)
        stays = (tirx.GT if self.reducer == "max" else tirx.LT)(old, new)
        has_nan = tirx.Or(tirx.NE(old, old), tirx.NE(new, new))
        return tirx.Select(has_nan, tirx.Add(old, new), tirx.Select(stays, old, new))


def _innermost(scatter: Scatter) -> tuple[list[Dimension], Any]:
    """The independent axes to loop over within an update, and a task's share of the first."""
    if run := scatter.run:
        return run, most(1, _LONGEST_SLICE // most(1, size(run[1:])))
    if not scatter.ordered:
        return scatter.independent[-1:], _LONGEST_SLICE
    if (last := scatter.followed[-1]) is not None:  # Its neighbours share cache lines.
        before = scatter.followed[-2] if len(scatter.followed) > 1 else None
        is_short = static(last.extent) and last.span < _MOST_COLUMNS
        if is_short and before and before is not last and not scatter.sharing:
            # Short runs that lie a power of two apart would crowd a few sets of the cache.
            return [before, last], most(1, least(_MOST_COLUMNS // last.span, before.extent // 2))
        return [last], most(_FEWEST_COLUMNS, least(_MOST_COLUMNS, ceil_divide(last.extent, 2)))
    return scatter.sharing[-1:], _PLANES  # They share the work of finding the place.


def _by_independent_axes(code: TaskWriter, scatter: Scatter) -> None:
    inner, tile = _innermost(scatter)
    outer = [axis for axis in scatter.independent if axis not in inner]
    extent = inner[0].extent if inner else 1
    tile = code.named("tile", most(1, least(tile, extent)))
    tiles = code.named("tiles", ceil_divide(extent, tile))
    cost = _VECTOR_COST if scatter.run else _SCALAR_COST
    count, work = size(outer) * tiles, size(scatter.ordered) * tile * size(inner[1:]) * cost
    is_listed = span(scatter.run) >= _ELEMENTS_FOR_AN_OWNER and span(scatter.ordered) > _AHEAD
    owners = code.named("owners", _owners(code, scatter, count, work) if is_listed else 1)
    with code.tasks(count * owners, work // owners) as task:
        number, owner = index(task // owners), code.named("owner", task % owners)
        place = {k: index(code.named("i", x)) for k, x in unravel(number // tiles, outer).items()}
        start = code.named("start", number % tiles * tile)
        length = code.named("length", part_of(extent, tile, number % tiles))
        slices = _Slices(code, scatter, inner, start, length)
        with code.serial_body():
            if is_listed:
                slices.update_own(place, owner, owners)
                return
            with code.nest(scatter.ordered) as steps:
                if inner and inner[0] in scatter.sharing:
                    with slices.located(place | steps) as origin, code.when(scatter.inside(origin)):
                        slices.update(place | steps, origin)
                    return
                with code.loop("column", length) as column, code.nest(inner[1:]) as columns:
                    first = {axis.key: start + column for axis in inner[:1]}
                    scatter.write_update(code, place | steps | first | columns)


def _owners(code: TaskWriter, scatter: Scatter, tasks: Any, work: Any) -> Any:
    """A power of two. Each owner reads every index, which only a long slice makes up for."""
    worth = min(_MOST_OWNERS, span(scatter.run) // _ELEMENTS_FOR_AN_OWNER)
    is_needed = is_positive(_ENOUGH_TASKS - tasks) * is_positive(work - 2 * code.grain)
    return 1 + ((1 << worth.bit_length() - 1) - 1) * is_needed


@dataclass(frozen=True)
class _Slices:
    """Updates along sharing axes, of which a task takes a stretch of the first."""

    code: TaskWriter
    scatter: Scatter
    axes: Sequence[Dimension]
    start: Any
    length: Any

    @contextmanager
    def located(self, indices: Place) -> Iterator[list[ir.Var]]:
        """If a slice is wanted: the place of its first element."""
        first = {**indices, **{axis.key: index(0) for axis in self.axes}}
        with self.code.when([at(self.scatter.where, indices)]):
            yield [self.code.let("at", at(coordinate, first)) for coordinate in self.scatter.place]

    def update(self, indices: Place, origin: Sequence[ir.Expr]) -> None:
        code, scatter = self.code, self.scatter
        *rows, last = replace(self.axes[0], extent=self.length), *self.axes[1:]
        with code.nest(rows) as steps:
            for column in code.vectors(last.extent, self._lanes if scatter.run else 1):
                element, value = self._operands(indices, origin, steps | {last.key: column})
                code.set(element, scatter.combined(element, value))

    def update_own(self, outer: Place, owner: Any, owners: Any) -> None:
        """A task lists its own slices with no branch, and then knows which to fetch ahead."""
        code, scatter, count = self.code, self.scatter, size(self.scatter.ordered)
        computed = [k for k, axis in enumerate(scatter.followed) if axis is None]
        listed = code.allocate("listed", [_LISTED + 1, 1 + len(computed)], INDEX)

        def entry(number: Any) -> tuple[Place, list[ir.Expr]]:
            step, *found = (
                code.let("at", load(listed, [number, k])) for k in range(len(computed) + 1)
            )
            indices = {**outer, **unravel(step, scatter.ordered)}
            first = indices | {axis.key: index(0) for axis in self.axes}
            known = dict(zip(computed, found, strict=True))
            return indices, [
                known[k] if k in known else code.let("at", at(x, first))
                for k, x in enumerate(scatter.place)
            ]

        with code.loop("list", ceil_divide(count, _LISTED)) as number:
            own = code.variable("own", index(0))
            with code.loop("step", part_of(count, _LISTED, number)) as step:
                step += number * _LISTED
                with self.located({**outer, **unravel(step, scatter.ordered)}) as origin:
                    slot, found = code.let("slot", own), [origin[k] for k in computed]
                    for k, value in enumerate((step, *found)):
                        code.store(listed, [slot, k], value)
                    whose = tirx.BitwiseAnd(sum(found, index(0)), index(owners - 1))
                    is_own = all_of([tirx.EQ(whose, index(owner)), *scatter.inside(origin)])
                    code.set(own, slot + is_own.astype(INDEX))
            total = code.let("total", own)
            with code.loop("slot", total) as slot:
                self._prefetch(*entry(tirx.min(slot + _AHEAD, total - 1)))
                self.update(*entry(slot))

    @property
    def _lanes(self) -> int:
        return self.code.target.lanes(self.scatter.dtype)

    def _operands(
        self, indices: Place, origin: Sequence[ir.Expr], offsets: Place
    ) -> tuple[ir.TensorLoad, ir.Expr]:
        offsets = {**offsets, self.axes[0].key: offsets[self.axes[0].key] + self.start}
        pairs = zip(origin, self.scatter.followed, strict=True)
        place = [x + offsets[axis.key] if axis and axis.key in offsets else x for x, axis in pairs]
        return load(self.scatter.target, place), at(self.scatter.value, {**indices, **offsets})

    def _prefetch(self, indices: Place, origin: Sequence[ir.Expr]) -> None:
        """The first lines of a slice, and of what it reads. The hardware follows on from there."""
        step, last = _LINE_BYTES // dtypes.itemsize(self.scatter.dtype), self.axes[-1]
        for column in range(0, min(last.span, _FETCHED_LINES * step), step):
            offsets = {axis.key: index(0) for axis in self.axes} | {last.key: index(column)}
            element, value = self._operands(indices, origin, offsets)
            names = {identity(let.var) for let in find_all(value, tirx.Let)}
            for each in (element, *find_all(value, ir.TensorLoad)):
                parts = find_all(each.indices, (ir.Var, ir.TensorLoad))
                if all(isinstance(x, ir.Var) and identity(x) not in names for x in parts):
                    self.code.emit(prefetch(each))


def _into_copies(code: TaskWriter, scatter: Scatter) -> None:
    """The first chunk updates the target itself. The number of chunks follows from the sizes alone."""
    target, (first, *rest), updates = scatter.target, scatter.axes, size(scatter.axes)
    axes = scatter.target_axes
    affordable = updates // most(_UPDATES_FOR_A_COPY, 2 * size(axes))
    chunks = code.named("chunks", most(1, least(_MOST_COPIES, affordable)))
    length = code.named("length", ceil_divide(first.extent, chunks))

    def update(own: Scatter, chunk: Any) -> None:
        count = most(0, least(length, first.extent - chunk * length))
        with code.serial_body(), code.nest([replace(first, extent=count), *rest]) as place:
            _update_looking_ahead(code, own, place | {first.key: place[first.key] + chunk * length})

    if static(chunks) == 1:
        update(scatter, 0)
        return
    lanes, total = code.target.lanes(scatter.dtype), size(axes)
    # A spare cache line keeps the threads from sharing one.
    copies = code.allocate("copies", [chunks - 1, total + lanes], scatter.dtype)
    with code.loop("chunk", chunks, tirx.ForKind.PARALLEL) as chunk:
        for is_copy in code.cases(chunk < 1):
            if is_copy:
                for position in code.vectors(total, lanes):
                    code.store(copies, [chunk - 1, position], scatter.neutral)
            update(scatter.into(copies, chunk - 1) if is_copy else scatter, chunk)
    pieces = ceil_divide(total, _LONGEST_SLICE) * is_positive(chunks - 1)
    with (
        code.tasks(pieces, _LONGEST_SLICE * chunks * _VECTOR_COST) as piece,
        code.loop("copy", chunks - 1) as copy,
    ):
        for offset in code.vectors(part_of(total, _LONGEST_SLICE, piece), lanes):
            position = piece * _LONGEST_SLICE + offset
            place = unravel(position, axes)
            element = load(target, [place[axis.key] for axis in axes])
            code.set(element, scatter.combined(element, load(copies, [copy, position])))
