"""From the statements of a serial body to those of the tile IR.

The shared emitter does the arithmetic, as on a tile of one element. So what only the vector unit
has, such as `exp` or a cast to 16 bits, makes a trip there.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets import forms
from compiler_ops.targets.linear import Linear, flat_offset
from compiler_ops.targets.middle.legaliser import Legaliser
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.emitter import Emitter
from compiler_ops.targets.npu.expressions import Frame, held_in, storage_dtype
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.values import Graph, TileValue

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering


@dataclass(frozen=True)
class OnChip:
    view: tir.View
    place: Callable[[Sequence[Linear]], Linear]


@dataclass(frozen=True)
class InMemory:
    is_shared: bool
    """Whether other cores store into the array while this one uses it."""


Home = OnChip | InMemory | tir.Named
"""Where a body keeps an array. A local of one element is a variable."""


class BodyWriter:
    def __init__(self, lowering: Lowering, cores: NestAxis) -> None:
        self._lowering = lowering
        self._graph = _ScalarGraph(cores, lowering.extents.values())
        self.emitter = Emitter(self._graph, lowering.dialect, 1, 1, lowering.derived)
        self._tensors, self._homes = dict(lowering.tensors), dict[int, Home]()
        self._section, self._numbers = Section({}), itertools.count()

    def written(
        self, body: tirx.Stmt, indices: dict[int, Linear], homes: dict[int, Home]
    ) -> tir.Body:
        scalars = self._lowering.scalars
        frame = _BodyFrame(
            graph=self._graph,
            dialect=self._lowering.dialect,
            tensors=self._tensors,
            indices=indices,
            values={key: self._graph.parameter(name) for key, name in scalars.items()},
            is_vector=self.emitter.is_vector,
            writer=self,
        )
        self._homes = dict(homes)
        return self._block(body, frame)

    def read(self, load: ir.TensorLoad, frame: Frame) -> TileValue:
        """At once, since a later store may change the element."""
        home, tensor = self._homes[identity(load.source)], self._tensors[identity(load.source)]
        if isinstance(home, tir.Named):
            return self._snapshot(home)
        indices = [self._index(expr, frame) for expr in load.indices]
        if isinstance(home, OnChip):
            return self._snapshot(tir.Read(home.view, tir.Position(home.place(indices), INDEX)))
        name = self._name("element", self._moved_as(tensor, home))
        self._emit(tir.Fetch(name, tensor, flat_offset(tensor.shape, indices), home.is_shared))
        return self._graph.named(name).bits_as(tensor.dtype)

    def choose(self, condition: TileValue, arms: Sequence[ir.Expr], frame: Frame) -> TileValue:
        """Only the arm that is taken may read memory."""
        chosen, test = self._name("chosen", held_in(dtype_of(arms[0]))), self._test(condition)
        self._emit(tir.Declare(chosen))
        for arm, holds in zip(arms, (test, Linear(1) - test), strict=True):
            with self._scope() as inner:
                self._emit(tir.Assign(chosen, self._scalar(frame.value(arm))))
            self._emit(*tir.when([holds], inner))
        return self._graph.named(chosen)

    def _block(self, block: tirx.Stmt, frame: Frame) -> tir.Body:
        with self._scope() as body:
            self._statement(block, frame)
        return tuple(body)

    def _statement(self, statement: tirx.Stmt, frame: Frame) -> Frame:
        """Returns the frame for the statements after it."""
        match statement:
            case tirx.SeqStmt():
                for part in statement.seq:
                    frame = self._statement(part, frame)
            case tirx.Bind():
                return frame.with_binding(statement.var, statement.value)
            case tirx.AllocBuffer():
                self._allocate(statement.buffer)
            case tirx.BufferStore():
                self._store(statement, frame)
            case tirx.IfThenElse():
                self._branch(statement, frame)
            case tirx.For():
                count = self._index(statement.extent, frame)
                name = f"at{next(self._numbers)}"
                step = tir.variable(name, 0, count.bounds[1] - 1, is_open=count.value is None)
                body = self._block(statement.body, frame.with_index(statement.loop_var, step))
                self._emit(tir.For(step, count, body))
            case tirx.While():
                self._repeat(statement, frame)
            case tirx.AttrStmt():
                self._statement(statement.body, frame)
            case _ if not isinstance(statement, tirx.Evaluate):  # Which is a prefetch, or nothing.
                raise UnsupportedError(f"a serial body cannot hold a {type(statement).__name__}")
        return frame

    def _allocate(self, buffer: ir.Var) -> None:
        key, declared = identity(buffer), str(buffer.ty.dtype)
        shape, dtype = [Linear(int(n)) for n in buffer.ty.shape], self._stored_as(declared)
        tensor = self._tensors[key] = tir.GlobalArray(
            buffer.name, dtype, tuple(shape), "workspace", declared
        )
        if tensor.size.value == 1:
            variable = self._homes[key] = self._name("local", dtype)
            self._emit(tir.Declare(variable))
        else:
            view = self.emitter.buffer("local_array", dtype, tensor.size.constant)
            self._homes[key] = OnChip(view, lambda indices: flat_offset(shape, indices))

    def _store(self, store: tirx.BufferStore, frame: Frame) -> None:
        home, tensor = self._homes[identity(store.buffer)], self._tensors[identity(store.buffer)]
        value = frame.stored(store.value, tensor)
        if isinstance(home, tir.Named):
            return self._emit(tir.Assign(home, self._scalar(value)))
        indices = [self._index(expr, frame) for expr in store.indices]
        if isinstance(home, OnChip):
            return self._emit(tir.Write(home.view.at(home.place(indices)), self._scalar(value)))
        bits = self._scalar(value.bits_as(self._moved_as(tensor, home)))
        return self._emit(tir.Put(tensor, flat_offset(tensor.shape, indices), bits, home.is_shared))

    def _branch(self, branch: tirx.IfThenElse, frame: Frame) -> None:
        guarded = forms.peel_guard(branch, frame.indices)
        if guarded.body is not branch:
            return self._emit(*tir.when(guarded.slacks, self._block(guarded.body, frame)))
        test = self._test(frame.value(branch.condition))
        for arm, holds in ((branch.then_case, test), (branch.else_case, Linear(1) - test)):
            if arm is not None:
                self._emit(*tir.when([holds], self._block(arm, frame)))
        return None

    def _repeat(self, loop: tirx.While, frame: Frame) -> None:
        goes_on = self._name("goes_on", "bool")

        def test() -> None:
            self._emit(tir.Assign(goes_on, self._scalar(frame.value(loop.condition))))

        self._emit(tir.Declare(goes_on))
        test()
        with self._scope() as body:
            self._statement(loop.body, frame)
            test()
        self._emit(tir.While(goes_on, tuple(body)))

    def _index(self, expr: ir.Expr, frame: Frame) -> Linear:
        if (form := frame.form(expr)) is not None:
            return form
        variable = tir.variable(f"index{next(self._numbers)}", -(2**63), is_open=True)
        self._emit(tir.Let(variable, self._scalar(frame.value(expr).convert(INDEX))))
        return variable

    def _test(self, condition: TileValue) -> Linear:
        if condition.number is not None:
            return Linear(int(condition.number))
        variable = tir.variable(f"holds{next(self._numbers)}", 0, 1)
        self._emit(tir.Let(variable, self._scalar(condition)))
        return variable

    def _snapshot(self, scalar: tir.Scalar) -> TileValue:
        name = self._name("element", scalar.dtype)
        self._emit(tir.Define(name, scalar))
        return self._graph.named(name)

    def _stored_as(self, dtype: str) -> str:
        return storage_dtype(dtype, self._lowering.dialect)

    def _moved_as(self, tensor: tir.GlobalArray, home: InMemory) -> str:
        """An access that goes around a cache takes only integers."""
        is_uncached = home.is_shared and self._lowering.dialect.chip.has_scalar_cache
        is_float = tensor.dtype in dtypes.FLOATS
        return (
            f"int{8 * dtypes.itemsize(tensor.dtype)}" if is_uncached and is_float else tensor.dtype
        )

    def _scalar(self, value: TileValue) -> tir.Scalar:
        return self.emitter.scalar(value, self._section)

    def _name(self, stem: str, dtype: str) -> tir.Named:
        return tir.Named(f"{stem}{next(self._numbers)}", dtype)

    def _emit(self, *statements: tir.Statement) -> None:
        self._section.compute.extend(statements)

    @contextmanager
    def _scope(self) -> Iterator[list[tir.Statement]]:
        """What is worked out inside is forgotten after."""
        outer, self._section = self._section, Section({}, done=dict(self._section.done))
        yield self._section.compute
        self._section = outer


class _ScalarGraph(Graph):
    """Every variable but an extent changes as the body runs."""

    def __init__(self, cores: NestAxis, extents: Iterable[Linear]) -> None:
        super().__init__((), (), cores, ())
        self._fixed = frozenset(map(tir.symbol_of, extents))

    def varies(self, index: Linear) -> bool:
        return not index.symbols <= self._fixed


@dataclass(frozen=True, kw_only=True)
class _BodyFrame(Frame):
    writer: BodyWriter

    def compare_indices(self, op: str, a: Linear, b: Linear) -> TileValue:
        return Legaliser.compare_indices(self, op, a, b)

    def choose(self, condition: TileValue, then: ir.Expr, otherwise: ir.Expr) -> TileValue:
        return self.writer.choose(condition, (then, otherwise), self)

    def _read(self, load: ir.TensorLoad, may_widen: bool) -> TileValue:
        return self.writer.read(load, self)
