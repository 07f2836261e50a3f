"""Writes the program of one thread, and wraps it as a launch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import (
    INDEX,
    find_all,
    identity,
    index,
    ir,
    s_tir,
    sequence,
    static,
    tirx,
    whole_region,
)
from compiler_ops.schedules.writer import Index, Writer, all_of
from compiler_ops.targets.cuda.annotations import DYNAMIC_SHARED, THREAD_PROGRAM, UNROLL, WARP
from compiler_ops.targets.rounding import ceil_divide

_MAP_THREADS = 256


class Code(Writer):
    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads = threads
        self.block, self.thread = tirx.Var("block", INDEX), tirx.Var("thread", INDEX)
        self.warp, self.lane = self.thread // WARP, self.thread % WARP

    def shared(self, name: str, shape: Sequence[int], dtype: str) -> ir.Var:
        return self.allocate(name, shape, dtype, DYNAMIC_SHARED)

    def filled(self, name: str, shape: Sequence[int], dtype: str, value: float = 0) -> ir.Var:
        registers = self.allocate(name, shape, dtype)
        with self.unrolled(**{f"i{n}": extent for n, extent in enumerate(shape)}) as place:
            self.store(registers, place, tirx.const(value, dtype))
        return registers

    def do(self, intrinsic: str, *arguments: Any) -> None:
        self.emit(tirx.Evaluate(call("int32", intrinsic, *arguments)))

    @contextmanager
    def unrolled(self, **extents: int) -> Iterator[list[Any]]:
        """Nested loops, by name. Only such loops may index an array that is to stay in registers."""
        if not extents:
            yield []
            return
        name, *inner = extents
        with (
            self.loop(name, extents[name], tirx.ForKind.UNROLLED) as at,
            self.unrolled(**{each: extents[each] for each in inner}) as rest,
        ):
            yield [at, *rest]

    @contextmanager
    def rolled(self, name: str, extent: Index, unroll: int = 1) -> Iterator[Any]:
        with self.loop(name, extent) as at:
            yield at
        if static(extent) != 1:
            old = self.statements.pop()
            self.emit(
                tirx.For(at, old.min, old.extent, old.kind, old.body, annotations={UNROLL: unroll})
            )

    @contextmanager
    def phase(self) -> Iterator[None]:
        """The shared arrays that are made in it give their bytes back at its end."""
        with self._scope() as body:
            yield
        self.emit(tirx.AttrStmt(0, "cuda.phase", 1, sequence(body)))

    def launch(self, name: str, blocks: Index) -> tirx.Stmt:
        body = sequence(self.statements)
        own = {identity(part.buffer) for part in find_all(body, tirx.AllocBuffer)}

        def whole(buffers: Iterator[ir.Var]) -> list[ir.TensorRegion]:
            outside = {identity(x): x for x in buffers if identity(x) not in own}.values()
            return list(map(whole_region, outside))

        reads = whole(load.source for load in find_all(body, ir.TensorLoad))
        writes = whole(store.buffer for store in find_all(body, tirx.BufferStore))
        block = s_tir.SBlock([], reads, writes, name, body, annotations={THREAD_PROGRAM: 1})
        nest = s_tir.SBlockRealize([], True, block)
        for var, extent, axis in (
            (self.thread, self.threads, "threadIdx.x"),
            (self.block, blocks, "blockIdx.x"),
        ):
            bound = tirx.IterVar(None, tirx.Var("bound", INDEX), tirx.IterVar.ThreadIndex, axis)
            nest = tirx.For(var, index(0), index(extent), tirx.ForKind.THREAD_BINDING, nest, bound)
        return nest


@dataclass(frozen=True)
class Span:
    """A tile's stretch of an axis. Positions from `stop` on do not exist, or are another block's."""

    start: Any
    stop: Any = None
    is_whole: bool = False
    """Whether it lies all before `stop`, or all after."""

    @classmethod
    def of(cls, start: Any, length: int, extent: Any) -> "Span":
        """One of the tiles that cover an axis."""
        return cls(start, None if divides(length, extent) else extent)

    def holds(self, offset: Any) -> list[ir.Expr]:
        if self.stop is None:
            return []
        return [
            tirx.LT(index(self.start if self.is_whole else self.start + offset), index(self.stop))
        ]


@contextmanager
def for_each(launches: list[tirx.Stmt], name: str, count: Any) -> Iterator[tuple[Code, Any]]:
    """Adds a launch with a thread for each position below `count`."""
    code = Code(_MAP_THREADS)
    threads = Span.of(code.block * code.threads, code.threads, count)
    with code.when(threads.holds(code.thread)):
        yield code, threads.start + code.thread
    launches.append(code.launch(name, ceil_divide(count, code.threads)))


def in_lanes(code: Code, run: Span, lanes: int, write: Callable[[Any], None]) -> None:
    """Call `write(lane)` for a vector that starts on a multiple of its length, and may be cut short."""
    if lanes == 1 or run.stop is None or divides(lanes, run.stop):
        with code.when(run.holds(0)), code.lanes(lanes) as lane:
            write(lane)
        return
    for is_cut in code.cases(all_of(run.holds(lanes - 1))):
        with (
            code.loop("lane", lanes, tirx.ForKind.UNROLLED)
            if is_cut
            else code.lanes(lanes) as lane,
            code.when(run.holds(lane) if is_cut else []),
        ):
            write(lane)


def call(dtype: str, intrinsic: str, *arguments: Any) -> ir.Expr:
    return tirx.call_extern(dtype, intrinsic, *map(index, arguments))


def divides(length: int, extent: Any) -> bool:
    known = static(extent)
    return known is not None and known % length == 0


def digits(number: Any, *bases: Any) -> list[Any]:
    """What is left of a number, and then its digits, the last of which is the fastest."""
    found = []
    for base in reversed(bases):
        found.append(number % base)
        number = number // base
    return [number, *reversed(found)]
