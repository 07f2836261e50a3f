"""Deals numbered tasks to the threads, in batches that are worth a thread's while."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from compiler_ops._tvm import ir, sequence, static, tirx
from compiler_ops.schedules.cpu.writer import VectorWriter, part_of
from compiler_ops.schedules.writer import all_of, least, most
from compiler_ops.targets.base import SEQUENTIAL_BODY
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.rounding import ceil_divide


class TaskWriter(VectorWriter):
    def __init__(self, target: CpuTarget, grain: int) -> None:
        super().__init__()
        self.target, self.grain = target, grain

    @contextmanager
    def batches(self, count: Any, work: Any) -> Iterator[Callable[[], Any]]:
        """Yields the loop over one batch of `count` tasks, each of so many simple operations."""
        wanted = most(1, least(count, count * work // self.grain))
        length = self.named("length", most(1, ceil_divide(count, wanted)))
        batches = self.named("batches", ceil_divide(count, length))

        @contextmanager
        def each() -> Iterator[Any]:
            with self.loop("task", part_of(count, length, batch)) as task:
                yield batch * length + task

        with self.loop("batch", batches, tirx.ForKind.PARALLEL) as batch:
            yield each

    @contextmanager
    def tasks(self, count: Any, work: Any) -> Iterator[Any]:
        with self.batches(count, work) as each, each() as task:
            yield task

    def rows(
        self, count: Any, work: Any, shares: Sequence[ir.Expr]
    ) -> Iterator[tuple[bool, Callable[[], Any]]]:
        """As `batches`, but one after another where all of `shares` hold. It yields whether they do."""
        never = 0 in map(static, shares)
        tests = [test for test in shares if static(test) is None]
        for are_apart in self.cases(tirx.const(False) if never else all_of(tests)):
            if are_apart:
                with self.batches(count, work) as each:
                    yield False, each
            else:
                yield True, lambda: self.loop("row", count)

    def shared_steps(self, count: Any, tasks: int) -> Iterator[ir.Expr]:
        """Each number below `count`, in so many parallel tasks."""
        length = self.named("length", ceil_divide(count, tasks))
        with self.loop("task", tasks, tirx.ForKind.PARALLEL) as task:
            own = count if tasks == 1 else least(length, count - task * length)
            with self.loop("step", own) as step:
                yield task * length + step

    def shared_vectors(self, count: Any, lanes: int, tasks: int) -> Iterator[ir.Expr]:
        """As `vectors`, with the whole ones in so many parallel tasks."""
        for number in (
            self.shared_steps(count // lanes, tasks) if static(count // lanes) != 0 else ()
        ):
            with self.lanes(lanes) as lane:
                yield number * lanes + lane
        if static(count % lanes) != 0:
            with self.lanes(count % lanes) as lane:
                yield count // lanes * lanes + lane

    @contextmanager
    def serial_body(self) -> Iterator[None]:
        """In it, extents may come from data, and so may the start of a vector."""
        with self._scope() as body:
            yield
        self.emit(tirx.AttrStmt(0, SEQUENTIAL_BODY, 1, sequence(body)))
