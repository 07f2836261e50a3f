"""Places synchronisation where two pipes touch one buffer and at least one writes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect

Pair = tuple[str, str]


class _Access(NamedTuple):
    buffer: tir.Buffer
    pipe: str
    writes: bool
    is_handover: bool = False
    """Stands for a queue's wait or signal, which the vector pipe does in order with its work."""
    is_start: bool = False
    """The first part of a call that ends on another pipe, which is all that later work waits for."""


_Pending = frozenset[tuple[_Access, str]]
"""Earlier accesses, each with a pipe that has not waited for it."""


def synchronise(body: tir.Body, dialect: Dialect) -> tir.Body:
    return _Placer(dialect).place(body, frozenset())[0]


class _Placer:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._scalar_pipe = dialect.chip.pipes[0]

    def place(self, body: tir.Body, pending: _Pending) -> tuple[tir.Body, _Pending]:
        placed: list[tir.Statement] = []
        for statement in body:
            if isinstance(statement, tir.Sync):
                pending = self._after(statement.pairs, pending)
            elif isinstance(statement, tir.Pipeline):
                # What the prologue left open is settled once, not in every step.
                pending = self._wait(
                    self._accesses(statement.compute), pending, placed, across=True
                )
                statement, pending = self._pipeline(statement, pending)
            elif isinstance(statement, tir.If):
                inner, after = self.place(statement.body, pending)
                pending = pending | after if statement.positive else after
                statement = replace(statement, body=inner)
            elif isinstance(statement, tir.While) or (
                isinstance(statement, tir.For) and not statement.independent
            ):
                # A pipeline inside has barriers of its own in every step.
                across = bool(tir.find(statement.body, tir.Pipeline))
                pending = self._wait(self._accesses(statement.body), pending, placed, across)
                inner, pending = self._loop(statement.body, pending)
                statement = replace(statement, body=inner)
            else:
                accesses = self._accesses((statement,))
                pending = self._wait(accesses, pending, placed) | self._opened(accesses)
            placed.append(statement)
        return tuple(placed), pending

    def _loop(
        self, body: tir.Body, pending: _Pending, handover: Sequence[_Access] = ()
    ) -> tuple[tir.Body, _Pending]:
        while True:
            inner, after = self.place(body, pending | self._opened(handover))
            ending = list(inner)
            after = self._wait(handover, after, ending)
            after = frozenset(
                item for item in after if item[0].buffer.role not in self._own(handover)
            )
            if after <= pending:
                return tuple(ending), pending
            pending |= after

    @staticmethod
    def _own(handover: Sequence[_Access]) -> set[str]:
        return {access.buffer.role for access in handover}

    def _pipeline(
        self, pipeline: tir.Pipeline, pending: _Pending
    ) -> tuple[tir.Statement, _Pending]:
        staged = dict.fromkeys(
            view.buffer
            for view in tir.find(pipeline, tir.View)
            if view.buffer.role in ("in", "out")
        )
        if self._dialect.has_queues:
            handover = [_Access(b, self._dialect.vector_pipe, True, True) for b in staged]
            compute, pending = self._loop(pipeline.compute, pending, handover)
            return replace(pipeline, compute=compute), pending
        return self._rounds(pipeline, pending)

    def _rounds(self, pipeline: tir.Pipeline, pending: _Pending) -> tuple[tir.Statement, _Pending]:
        """A loop whose rounds store step - 2, load step and compute step - 1, and then wait."""
        step, count = pipeline.step, pipeline.count
        if pipeline.slots == 1:
            body = (*_scoped(pipeline.load), *_scoped(pipeline.compute), *_scoped(pipeline.store))
            body, pending = self._loop(body if len(body) > 1 else pipeline.compute or body, pending)
            return tir.For(step, count, body), pending
        copies = self._accesses((*pipeline.load, *pipeline.store))
        pairs = self._hazards(copies, self._opened(self._accesses(pipeline.compute)))
        pairs += self._hazards(self._accesses(pipeline.compute), self._opened(copies))
        while True:
            compute, after = self.place(pipeline.compute, pending)
            if (after := self._after(pairs, after)) <= pending:
                break
            pending |= after
        round_ = tir.variable("round")

        def stage(body: tir.Body, lag: int) -> tir.Body:
            runs = [round_ - lag + 1, count - round_ + lag][lag == 0 : 1 if lag == 2 else 2]
            return (tir.If(tuple(runs), (tir.Let(step, round_ - lag), *body)),) if body else ()

        stages = (*stage(pipeline.store, 2), *stage(pipeline.load, 0), *stage(compute, 1))
        ending = (tir.Sync(tuple(pairs)),) if pairs else ()
        return tir.For(round_, count + Linear(2), (*stages, *ending)), pending

    def _accesses(self, body: tir.Body) -> list[_Access]:
        found = [
            _Access(read.source.buffer, self._scalar_pipe, False)
            for read in tir.find(body, tir.Read)
            if isinstance(read.source, tir.View)
        ]
        for instruction in tir.find(body, tir.Instruction):
            if isinstance(instruction, tir.Write):
                pipe = self._scalar_pipe
            else:
                is_native = isinstance(instruction, tir.Native)
                pipe = instruction.pipe if is_native else self._dialect.pipe(instruction)
            written = {view.buffer for view in tir.written_by(instruction)}
            views = tir.find(instruction, tir.View)
            found += [_Access(view.buffer, pipe, view.buffer in written) for view in views]
            if isinstance(instruction, tir.Native) and instruction.starts_on:
                found += [
                    _Access(view.buffer, instruction.starts_on, True, is_start=True)
                    for view in instruction.writes
                ]
        return list(dict.fromkeys(found))

    def _opened(self, accesses: Iterable[_Access]) -> _Pending:
        return frozenset(
            (access, pipe)
            for access in accesses
            for pipe in self._dialect.chip.pipes
            if not access.is_start
            and not self._dialect.is_ordered(access.pipe, pipe)
            and not (pipe == access.pipe and (access.is_handover or pipe == self._scalar_pipe))
        )

    def _hazards(self, accesses: Sequence[_Access], pending: _Pending) -> list[Pair]:
        return sorted(
            {
                (earlier.pipe, pipe)
                for earlier, pipe in pending
                for access in accesses
                if access.buffer is earlier.buffer
                and access.pipe == pipe
                and (access.writes or earlier.writes)
                and not (access.is_handover and earlier.pipe == pipe)
            }
        )

    def _wait(
        self,
        accesses: Sequence[_Access],
        pending: _Pending,
        placed: list[tir.Statement],
        across: bool = False,
    ) -> _Pending:
        """Add the `Sync` that `accesses` need; with `across`, only between different pipes."""
        pairs = [pair for pair in self._hazards(accesses, pending) if pair[0] != pair[1]]
        pending = self._after(pairs, pending)
        barriers = [] if across else self._hazards(accesses, pending)
        if pairs or barriers:
            placed.append(tir.Sync((*barriers, *pairs)))
        return self._after(barriers, pending)

    def _after(self, pairs: Sequence[Pair], pending: _Pending) -> _Pending:
        ordered = {*pairs, *(other for pair in pairs for other in self._dialect.also_orders(*pair))}
        # A pipe that waits for another also waits for all that the other has waited for.
        return frozenset(
            (access, pipe)
            for access, pipe in pending
            if not any(
                target == pipe and (source == access.pipe or (access, source) not in pending)
                for source, target in ordered
            )
        )


def _scoped(body: tir.Body) -> tir.Body:
    return (tir.If((), body),) if body else ()
