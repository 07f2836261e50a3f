"""A bitonic sort of any number of words, in place.

A block is what the registers hold. Each is sorted there, and runs are then merged in pairs, depth
first, so that most passes stay in the first-level cache. A pass takes a vector from each of up to
eight blocks, and so does three of the merge's stages. Every comparison puts the lesser word first.
So the blocks that a power of two lacks never change, and one block of padding stands for them all.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.irregular.networks import Network
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.writer import Index, least, load
from compiler_ops.targets.rounding import ceil_divide

_WAYS = 8
"""The blocks that a pass takes."""

Steps = Callable[[Sequence[ir.Expr]], Sequence[ir.Expr]]


class Bitonic:
    """Its caller fills `words`. With several `tasks`, the threads share the one sort."""

    def __init__(self, code: TaskWriter, dtype: str, most: Index, tasks: int) -> None:
        lanes = code.target.lanes(dtype)
        vectors = max(_WAYS, lanes)
        while static(most) is not None and vectors * lanes >= max(2 * most, 4):
            vectors, lanes = (vectors // 2, lanes) if vectors > lanes else (vectors, lanes // 2)
        self._code, self._tasks = code, tasks
        self._network, self._block = Network(code, dtype, lanes), vectors * lanes
        self._is_one_block = static(most) is not None and most <= self._block
        self._padding = math.inf if dtype in dtypes.FLOATS else dtypes.extremes(dtype)[1]
        blocks = ceil_divide(most, self._block) + tasks
        self.words = code.allocate("words", [blocks * self._block], dtype)

    def sort(self, count: Index) -> None:
        """The first `count` words, in a serial body."""
        code = self._code
        spare = self._block - (static(count) or 0) if self._is_one_block else self._block
        self._pad(count, spare)
        blocks = 1 if self._is_one_block else code.named("blocks", ceil_divide(count, self._block))
        merges = _Merges(code, self._network, self.words, self._block, blocks, blocks)
        if self._is_one_block:
            merges.in_block(index(0), self._network.sort)
            return
        with code.loop("task", self._tasks) as task:
            self._pad((task + blocks) * self._block, self._block)
        if self._tasks == 1:
            merges.sort(index(0), index(blocks))
        else:
            self._in_tasks(merges)

    def _pad(self, start: Index, count: int) -> None:
        first = self._code.let("first", index(start))
        for at in self._code.vectors(count, self._network.lanes):
            self._code.store(self.words, [first + at], literal(self._padding, self._network.dtype))

    def _in_tasks(self, merges: "_Merges") -> None:
        """Each task sorts a chunk. In a longer merge, it takes a slice of each pass over more."""
        code, blocks, tasks = self._code, index(merges.blocks), self._tasks
        size, gap = code.variable("size", index(1)), code.variable("gap", index(1))
        with code.repeat_while(size * tasks < blocks):
            _double(code, size, gap)
        chunk = code.let("chunk", size)

        @contextmanager
        def each_task() -> Iterator[tuple["_Merges", ir.Expr]]:
            with code.loop("task", tasks, tirx.ForKind.PARALLEL) as task:
                yield replace(merges, padding=blocks + task), task

        def chunk_of(task: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
            first = code.let("first", task * chunk)
            return first, code.let("count", least(chunk, blocks - first))

        def slices(task: ir.Expr, length: ir.Expr, apart: ir.Expr) -> Iterator[Any]:
            start, stop = (code.let("bound", apart * n // tasks) for n in (task, task + 1))
            with code.loop("run", ceil_divide(blocks, length)) as run:
                yield code.let("first", run * length), apart, start, stop

        with each_task() as (own, task):
            own.sort(*chunk_of(task))
        with code.repeat_while(size < blocks):
            _double(code, size, gap)
            length, left = code.let("length", size), code.variable("left", gap)
            is_needed = code.variable("is_needed", tirx.const(False))
            with code.loop("run", ceil_divide(blocks, length)) as run:
                code.set(is_needed, tirx.Or(is_needed, merges.overlap(run * length, length)))
            with code.when([is_needed]):
                with each_task() as (own, task):
                    for part in slices(task, length, code.let("apart", gap)):
                        own.merge(length, *part)
                with code.repeat_while(left > chunk):
                    with each_task() as (own, task):
                        for part in slices(task, left, code.let("apart", left // _WAYS)):
                            own.split(*part)
                    code.set(left, left // _WAYS)
                with each_task() as (own, task):
                    own.finish(*chunk_of(task), code.let("length", left))


@dataclass(frozen=True)
class _Merges:
    """Places and lengths count blocks. A pass takes those from `start` to `stop` of each way."""

    code: TaskWriter
    network: Network
    words: ir.Var
    block: int
    blocks: Index
    padding: Index
    """The block that stands for those past the last."""

    def sort(self, first: ir.Expr, count: ir.Expr) -> None:
        """Each block, and then each merge that it completes."""
        code = self.code
        with code.loop("block", count) as number:
            self.in_block(first + number, self.network.sort)
            size, gap = code.variable("size", index(1)), code.variable("gap", index(1))
            completes = tirx.Or(tirx.NE(number & size, index(0)), tirx.EQ(number + 1, count))
            with code.repeat_while(tirx.And(size < count, completes)):
                _double(code, size, gap)
                length, apart = code.let("length", size), code.let("apart", gap)
                start = code.let("start", first + (number & -length))
                with code.when([self.overlap(start, length)]):
                    self.merge(length, start, apart, index(0), apart)
                    self.finish(start, first + number + 1 - start, apart)

    def overlap(self, first: ir.Expr, length: ir.Expr) -> ir.Expr:
        """Whether two sorted halves are not in order already."""
        middle = self._start_of(first + length // 2)
        return tirx.LT(load(self.words, [middle]), load(self.words, [middle - 1]))

    def merge(
        self, length: ir.Expr, first: ir.Expr, apart: ir.Expr, start: ir.Expr, stop: ir.Expr
    ) -> None:
        """From two sorted halves, bitonic runs of `apart` blocks that are in order."""
        code = self.code
        for case in code.cases(*(tirx.EQ(apart * ways, length) for ways in (2, 4))):
            ways = 2 << case
            with code.loop("step", stop - start) as step:
                offsets = start + step, apart - 1 - start - step
                blocks = [first + way * apart + offsets[2 * way // ways] for way in range(ways)]
                self._pass(blocks, self.network.merge, forward=ways // 2)

    def split(self, first: ir.Expr, apart: ir.Expr, start: ir.Expr, stop: ir.Expr) -> None:
        """From one bitonic run, eight that are in order."""
        with self.code.loop("step", least(stop, self.blocks - first - apart) - start) as step:
            blocks = [first + way * apart + start + step for way in range(_WAYS)]
            self._pass(blocks, self.network.split, forward=_WAYS)

    def finish(self, first: ir.Expr, count: ir.Expr, length: ir.Expr) -> None:
        """Sort bitonic runs of a `length` that is a power of eight."""
        code, network = self.code, self.network
        with code.loop("block", count) as number:
            block = code.let("block", first + number)
            with code.when([tirx.EQ(number % _WAYS, index(0))]):
                left = code.variable("left", length)
                with code.repeat_while(left > 1):
                    apart = code.let("apart", left // _WAYS)
                    with code.when([tirx.EQ(number & (left - 1), index(0))]):
                        self.split(block, apart, index(0), apart)
                    code.set(left, apart)
            self.in_block(block, lambda held: network.sort_lanes(network.split(held)))

    def in_block(self, block: ir.Expr, steps: Steps) -> None:
        first = self.code.let("first", block * self.block)
        self._in_registers([(first, at) for at in range(0, self.block, self.network.lanes)], steps)

    def _pass(self, blocks: Sequence[ir.Expr], steps: Steps, forward: int) -> None:
        """So many of the blocks are read from their start, and the others from their end."""
        starts, lanes = list(map(self._start_of, blocks)), self.network.lanes
        with self.code.loop("vector", self.block // lanes) as vector:
            offsets = vector * lanes, self.block - (vector + 1) * lanes
            self._in_registers([(x, offsets[n >= forward]) for n, x in enumerate(starts)], steps)

    def _start_of(self, block: ir.Expr) -> ir.Var:
        held = tirx.Select(block < self.blocks, block, index(self.padding))
        return self.code.let("start", held * self.block)

    def _in_registers(self, places: Sequence[tuple[ir.Var, Index]], steps: Steps) -> None:
        code = self.code
        with code.lanes(self.network.lanes) as lane:
            elements = [load(self.words, [start + (offset + lane)]) for start, offset in places]
            results = steps([code.let("word", element) for element in elements])
            for element, result in zip(elements, results, strict=True):
                code.set(element, result)


def _double(code: TaskWriter, size: Any, gap: Any) -> None:
    """The next merge's size. Its first pass leaves runs of `gap`, the power of eight below that."""
    code.set(size, size * 2)
    code.set(gap, tirx.Select(size > gap * _WAYS, gap * _WAYS, gap))
