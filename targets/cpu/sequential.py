"""Lowers what only the body of a sequential stage has: `while`, and extents that come from data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from compiler_ops._tvm import INDEX, dtype_of, index, ir, sequence, static, tirx
from compiler_ops.targets.base import SEQUENTIAL_BODY
from compiler_ops.targets.cpu import memory
from compiler_ops.targets.cpu.expressions import Frame
from compiler_ops.targets.cpu.memory import Storage
from compiler_ops.targets.cpu.registers import Register
from compiler_ops.targets.linear import Linear, flat_offset, linear_form
from compiler_ops.targets.middle import casts


def is_sequential(statement: tirx.Stmt) -> bool:
    return isinstance(statement, tirx.While) or (
        isinstance(statement, tirx.AttrStmt) and statement.attr_key == SEQUENTIAL_BODY
    )


def is_in_body(frame: Frame) -> bool:
    return isinstance(frame, _BodyFrame)


def is_shared_total(store: tirx.BufferStore, frame: Frame) -> bool:
    """Whether it is a body's `total = total + term`, on a scalar."""
    value = store.value
    return (
        is_in_body(frame)
        and list(map(static, store.buffer.ty.shape)) == [1]
        and isinstance(value, tirx.Add)
        and isinstance(value.a, ir.TensorLoad)
        and value.a.source.same_as(store.buffer)
    )


def lower_sequential(
    statement: tirx.Stmt, frame: Frame, lower: Callable[[tirx.Stmt, Frame], Any]
) -> None:
    """Emit a statement that `is_sequential`; `lower` emits the others."""
    if isinstance(statement, tirx.AttrStmt):
        lower(statement.body, _BodyFrame(**{f.name: getattr(frame, f.name) for f in fields(frame)}))
        return
    code = frame.lanes.code
    goes_on = memory.stack_vector(code, "goes_on", "bool", 1)

    def test() -> None:
        memory.store_prefix(goes_on, frame.stored_form(statement.condition), 1)

    test()
    with code.scope() as body:
        lower(statement.body, frame)
        test()
    condition = tirx.BufferLoad(goes_on.flat, [index(0)]).astype("bool")
    code.emit(tirx.While(condition, sequence(body)))


@dataclass(frozen=True, kw_only=True)
class _BodyFrame(Frame):
    """Each access of a body is proven or tested, so a position from data needs no clamp here."""

    def extent(self, expr: ir.Expr) -> Linear:
        return self._form(expr) or super().extent(expr)

    def position(self, storage: Storage, indices: Sequence[ir.Expr]) -> Linear | Register:
        forms = [form for form in map(self._form, indices) if form is not None]
        if len(forms) < len(indices):
            return super().position(storage, indices)
        first = flat_offset(storage.shape, storage.origins) if storage.origins else Linear()
        return flat_offset(storage.shape, forms) - first

    def choose(self, condition: Register, then: ir.Expr, otherwise: ir.Expr) -> Register:
        """A branch if all lanes agree: it is predicted, where a select would delay what follows."""
        if condition.lanes > 1:
            return super().choose(condition, then, otherwise)
        code, arms = self.lanes.code, []
        for expr in (then, otherwise):
            with code.scope() as body:
                value = self.value(expr)
            arms.append((body, value))
        dtype, lanes = arms[0][1].dtype, max(value.lanes for _, value in arms)
        result = memory.stack_vector(code, "chosen", dtype, lanes)
        for body, value in arms:
            with code.scope() as store:
                memory.store_prefix(result, casts.to_memory(value, dtype), lanes)
            body += store
        code.emit(tirx.IfThenElse(condition.expr, *(sequence(body) for body, _ in arms)))
        return casts.from_memory(memory.load_prefix(code, result, lanes), dtype)

    def _form(self, expr: ir.Expr) -> Linear | None:
        """An index in which data that all lanes share is one more variable."""
        if (form := linear_form(expr, self.indices)) is not None:
            return form
        value = self.value(expr).convert(INDEX)
        if value.lanes == 1:
            var = self.lanes.code.bind(None, lambda: value.expr, INDEX, is_index=True).expr
            return Linear.variable(var, -math.inf, math.inf)
        if isinstance(expr, tirx.Add) and dtype_of(expr) == INDEX:
            left, right = self._form(expr.a), self._form(expr.b)
            return None if left is None or right is None else left + right
        return None
