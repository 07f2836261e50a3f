"""Orders vector calls so that fewer barriers part them, and has them work in place.

A barrier costs as much as a multiplication of about 1500 elements. So independent calls are brought
together. That keeps more results alive, and so shrinks the tile; the two are weighed.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.axpy import with_axpy
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir

_LANE_BY_LANE = frozenset(
    (
        *("Add", "Sub", "Mul", "Div", "Max", "Min", "Adds", "Muls", "Maxs", "Mins", "Select"),
        *("Abs", "Exp", "Ln", "Sqrt", "Cast", "ShiftLeft", "ShiftRight", "And", "Or", "Not"),
    )
)
# The memory that matters is that of buffers within this factor of the largest.
_SMALL = 4
_MOST_EXTRA_BUFFERS = 2
# These bound the search, whose time grows with the square of a run's length.
_MOST_CANDIDATES, _LONGEST_RUN = 6, 96


@dataclass(frozen=True, eq=False)
class _Call:
    native: tir.Native
    touches: frozenset[tir.Buffer]
    writes: frozenset[tir.Buffer]
    is_dense: bool
    """Whether it works lane by lane, from the start of each buffer."""
    overwritable: tuple[tir.Buffer, ...]
    """The sources whose place the result could take."""

    def conflicts_with(self, other: "_Call") -> bool:
        return not (self.writes.isdisjoint(other.touches) and other.writes.isdisjoint(self.touches))


_Groups = Sequence[Sequence[_Call]]


def regroup(body: tir.Body) -> tir.Body:
    grouper = _Grouper(body)
    grouped = grouper.body(body, is_hot=False)
    return tir.map_views(grouped, lambda view: replace(view, buffer=grouper.home_of(view.buffer)))


class _Grouper:
    def __init__(self, body: tir.Body) -> None:
        self._mentions = Counter(view.buffer for view in tir.find(body, tir.View))
        self._fixed_bytes = sum(b.size * b.slots for b in self._mentions if b.role != "temporary")
        self._seen: set[tir.Buffer] = set()
        self._homes: dict[tir.Buffer, tir.Buffer] = {}

    def home_of(self, buffer: tir.Buffer) -> tir.Buffer:
        return self._homes.get(buffer, buffer)

    def body(self, body: tir.Body, is_hot: bool) -> tir.Body:
        """Only what runs in every step `is_hot`, and may take more memory to save barriers."""
        done: list[tir.Statement] = []
        run: list[_Call] = []
        for statement in body:
            if isinstance(statement, tir.Native) and statement.pipe == "V":
                run.append(_analysed(statement))
                if len(run) == _LONGEST_RUN:
                    done += self._run(run, is_hot)
                    run = []
                continue
            is_name = isinstance(statement, tir.Let | tir.Define)
            if not is_name or any(tir.buffers_in(statement) & call.writes for call in run):
                done += self._run(run, is_hot)
                run = []
            repeats = isinstance(statement, tir.Pipeline) or (
                is_hot and isinstance(statement, tir.For)
            )
            done.append(tir.map_bodies(statement, functools.partial(self.body, is_hot=repeats)))
            self._seen |= tir.buffers_in(statement)
        return (*done, *self._run(run, is_hot))

    def _run(self, run: Sequence[_Call], is_hot: bool) -> list[tir.Statement]:
        if not run:
            return []
        here = Counter(view.buffer for call in run for view in tir.find(call.native, tir.View))
        fresh = {buffer for buffer in here if buffer.role == "temporary"} - self._seen
        memory = _Memory(fresh, {b for b in fresh if here[b] == self._mentions[b]})
        uses = Counter(buffer for call in run for buffer in call.touches)
        run = _without_copies(run, {buffer for buffer in memory.local if uses[buffer] == 2})
        # Axpy may round once, so it is only for results whose last bits differ between chips anyway.
        if any(call.native.name in ("Exp", "Ln") for call in run):
            run = [*map(_analysed, with_axpy([call.native for call in run], memory.local))]
        fixed = self._fixed_bytes + sum(b.size for b in set(here) - fresh if b.role == "temporary")
        least = memory.plan([[call] for call in run])[0]
        extras = range(_MOST_EXTRA_BUFFERS + 1 if is_hot else 1)
        # The number of tiles grows with the bytes that one needs, and each pays every barrier.
        groups = min(
            (_grouped(run, memory, least + extra * memory.largest) for extra in extras),
            key=lambda groups: len(groups) * (fixed + memory.plan(groups)[0]),
        )
        for result, source in memory.plan(groups)[1].items():
            self._homes[result] = self.home_of(source)
        self._seen |= set(here)
        return [s for group in groups for s in calls.independent([call.native for call in group])]


@dataclass(frozen=True)
class _Memory:
    fresh: set[tir.Buffer]
    """The temporaries that start their lives in a run of calls."""
    local: set[tir.Buffer]
    """Those that also end them there."""

    @functools.cached_property
    def largest(self) -> int:
        return max((buffer.size for buffer in self.fresh), default=0)

    def plan(self, groups: _Groups) -> tuple[int, dict[tir.Buffer, tir.Buffer]]:
        """The most bytes in use at once, and the source that each result overwrites."""
        least = self.largest // _SMALL
        last = {b: group for group in groups for call in group for b in call.touches}
        live: set[tir.Buffer] = set()
        peak, overwrites = 0, {}
        for group in groups:
            for call in group:
                for result in (call.writes & self.fresh) - live:
                    live.add(result)
                    for source in call.overwritable:
                        is_spent = source in self.local and last[source] is group
                        if is_spent and sum(source in other.touches for other in group) == 1:
                            overwrites[result] = source
                            live.discard(source)
                            break
            peak = max(peak, sum(buffer.size for buffer in live if buffer.size > least))
            live -= {b for call in group for b in call.touches & self.local if last[b] is group}
        return peak, overwrites


def _without_copies(run: Sequence[_Call], used_once: set[tir.Buffer]) -> list[_Call]:
    """A call whose result is only copied, as into a running total, writes it there itself."""
    done: list[_Call] = []
    for call in run:
        maker = next((c for c in done if c.is_dense and c.writes <= used_once & call.touches), None)
        direct = _redirected(maker.native, call.native) if maker else None
        if maker and direct:
            # The call moves down to the copy's place, and takes along what must follow it.
            moved = [maker]
            for other in done[done.index(maker) + 1 :]:
                moved += [other] * any(map(other.conflicts_with, moved))
            if not any(map(call.conflicts_with, moved[1:])):
                done = [*(c for c in done if c not in moved), _analysed(direct), *moved[1:]]
                continue
        done.append(call)
    return done


def _redirected(maker: tir.Native, copy: tir.Native) -> tir.Native | None:
    """`maker` with the result of `copy`, if that copies exactly what `maker` writes."""
    match copy.name, copy.arguments:
        case "DataCopy", (result, source, Linear() as count):
            pass
        case "Adds", (result, source, tir.Constant(0, "int16"), Linear() as count):
            pass
        case _:
            return None
    made, *sources = tir.find(maker.arguments, tir.View)
    if source.buffer is not made.buffer or {result.offset.value, source.offset.value} != {0}:
        return None
    is_whole = count * calls.size_of(source) == maker.arguments[-1] * calls.size_of(made)
    overlapped = [view for view in sources if view.buffer is result.buffer]
    if not is_whole or any(calls.size_of(view) != calls.size_of(made) for view in overlapped):
        return None
    return calls.call(maker.name, replace(made, buffer=result.buffer), *maker.arguments[1:])


def _grouped(run: Sequence[_Call], memory: _Memory, limit: int) -> _Groups:
    """Each group is the next call, and every later one that fits beside it in `limit` bytes."""
    waits_for = {
        call: [earlier for earlier in run[:number] if call.conflicts_with(earlier)]
        for number, call in enumerate(run)
    }
    groups: list[list[_Call]] = []
    waiting = dict.fromkeys(run)
    while waiting:
        group, *ready = ([c] for c in waiting if not any(e in waiting for e in waits_for[c]))
        for (call,) in ready[:_MOST_CANDIDATES]:
            rest = [[other] for other in waiting if other is not call and other not in group]
            if memory.plan([*groups, [*group, call], *rest])[0] <= limit:
                group.append(call)
        groups.append(group)
        waiting = {call: None for call in waiting if call not in group}
    return groups


def _analysed(native: tir.Native) -> _Call:
    writes = frozenset(view.buffer for view in native.writes)
    views = [argument for argument in native.arguments if isinstance(argument, tir.View)]
    is_dense = (
        native.name in _LANE_BY_LANE
        and not any(tir.find(native.arguments, calls.Struct | tir.Read))
        and all(view.offset.value == 0 for view in views)
    )
    overwritable = tuple(
        view.buffer
        for view in views[1:] * is_dense
        if view.dtype != tir.MASK
        and calls.size_of(view) == calls.size_of(views[0])
        and view.buffer.size >= views[0].buffer.size
    )
    return _Call(native, tir.buffers_in(native), writes, is_dense, overwritable)
