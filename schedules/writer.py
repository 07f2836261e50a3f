"""Writes nested TIR statements in the order that they run."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from compiler_ops._tvm import INDEX, dtype_of, index, ir, sequence, static, tirx

Index: TypeAlias = ir.Expr | int


class Writer:
    def __init__(self, masked: str = "") -> None:
        """`masked` is the target's annotation for lanes whose number is known only at run time."""
        self._masked = masked
        self.statements: list[tirx.Stmt] = []

    def emit(self, statement: tirx.Stmt) -> None:
        self.statements.append(statement)

    def allocate(self, name: str, shape: Sequence[Index], dtype: str, scope: str = "") -> ir.Var:
        buffer = tirx.decl_buffer(list(map(index, shape)), dtype, name, scope=scope, layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return buffer

    def store(self, buffer: ir.Var, indices: Sequence[Index], value: ir.Expr) -> None:
        self.emit(tirx.BufferStore(buffer, value, list(map(index, indices))))

    def set(self, element: ir.TensorLoad, value: ir.Expr) -> None:
        self.store(element.source, element.indices, value)

    def let(self, name: str, value: ir.Expr) -> ir.Var:
        """Work out a number once, in each lane."""
        self.emit(tirx.Bind(var := tirx.Var(name, dtype_of(value)), value))
        return var

    def variable(self, name: str, value: ir.Expr) -> Any:
        """A number that may be `set` again."""
        element = load(self.allocate(name, [1], dtype_of(value), "local"), [0])
        self.set(element, value)
        return element

    @contextmanager
    def when(self, conditions: Sequence[ir.Expr]) -> Iterator[None]:
        if not conditions:
            yield
            return
        with self._scope() as body:
            yield
        self.emit(tirx.IfThenElse(all_of(conditions), sequence(body), None))

    @contextmanager
    def repeat_while(self, condition: ir.Expr) -> Iterator[None]:
        with self._scope() as body:
            yield
        self.emit(tirx.While(condition, sequence(body)))

    @contextmanager
    def nest(self, axes: Sequence[Any]) -> Iterator[dict[int, Any]]:
        """A loop for each `Dimension`, however short. Yields their variables, by the axes' keys."""
        place = {axis.key: tirx.Var(axis.var.name, INDEX) for axis in axes}
        with self._scope() as body:
            yield place
        for axis in reversed(axes):
            extent, kind = index(axis.extent), tirx.ForKind.SERIAL
            body = [tirx.For(place[axis.key], index(0), extent, kind, sequence(body))]
        self.statements += body

    @contextmanager
    def loop(self, name: str, extent: Index, kind: Any = tirx.ForKind.SERIAL) -> Iterator[ir.Expr]:
        """A loop of one step is left out."""
        if static(extent) == 1:
            yield index(0)
            return
        var = tirx.Var(name, INDEX)
        with self._scope() as body:
            yield var
        is_cut = kind == tirx.ForKind.VECTORIZED and static(extent) is None
        notes = {self._masked: 1} if is_cut else {}
        self.emit(tirx.For(var, index(0), index(extent), kind, sequence(body), annotations=notes))

    def lanes(self, count: Index, name: str = "lane") -> Any:
        return self.loop(name, count, tirx.ForKind.VECTORIZED)

    def named(self, name: str, value: Index) -> Any:
        """Work out a size once."""
        if static(value) is not None:
            return int(value)
        self.emit(tirx.Bind(var := tirx.Var(name, INDEX), value))
        return var

    def cases(self, *conditions: ir.Expr) -> Iterator[int]:
        """Yields the number of each arm of an if-else chain while it is written; the last is the else.

        An arm that can never run is left out.
        """
        arms: list[tuple[ir.Expr, tirx.Stmt]] = []
        for number, condition in enumerate((*conditions, tirx.const(True))):
            if static(condition) == 0:
                continue
            with self._scope() as body:
                yield number
            arms.append((condition, sequence(body)))
            if static(condition) == 1:
                break
        chain = arms.pop()[1]
        for condition, arm in reversed(arms):
            chain = tirx.IfThenElse(condition, arm, chain)
        self.emit(chain)

    @contextmanager
    def _scope(self) -> Iterator[list[tirx.Stmt]]:
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer


def load(buffer: ir.Var, indices: Sequence[Index]) -> ir.Expr:
    return tirx.BufferLoad(buffer, list(map(index, indices)))


def all_of(conditions: Sequence[ir.Expr]) -> ir.Expr:
    return functools.reduce(tirx.And, conditions) if conditions else tirx.const(True)


def least(a: Any, b: Any) -> Any:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.min(index(a), index(b))


def most(a: Any, b: Any) -> Any:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.max(index(a), index(b))


def is_positive(a: Any) -> Any:
    """1 or 0, by arithmetic that a target can follow in an extent."""
    return most(0, least(1, a))
