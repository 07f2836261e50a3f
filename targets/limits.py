"""Finds where a loop may stop, as its later steps change nothing.

A reduction whose length depends on data is declared over the most steps that it can have, with
`where=step < length`. So is the scatter of its gradient.
"""

from collections.abc import Mapping

from compiler_ops._tvm import (
    INDEX,
    choice_of,
    conjuncts,
    dtype_of,
    find_all,
    identity,
    ir,
    s_tir,
    static,
    substitute,
    tirx,
    tvm_ffi,
)
from compiler_ops.targets.forms import REORDERABLE, neutral_element

WORTH_A_TEST = 8


def limit_of(loop: tirx.For, under_guards: bool = False) -> ir.Expr | None:
    """Data that can be read before the loop, and that no step which has an effect reaches.

    One that is found `under_guards` may be read out of bounds without them.
    """
    if (static(loop.extent) or WORTH_A_TEST) < WORTH_A_TEST:
        return None
    for test in conditions_of(loop.body, {}, under_guards):
        if not (isinstance(test, tirx.LT) and test.a.same_as(loop.loop_var)):
            continue
        loads = find_all(test.b, ir.TensorLoad)
        if not loads or dtype_of(test.b) != INDEX or find_all(test.b, tirx.Let):
            continue
        inside = {identity(inner.loop_var) for inner in find_all(loop, tirx.For)}
        inside |= {identity(store.buffer) for store in find_all(loop, tirx.BufferStore)}
        if inside.isdisjoint(
            map(identity, [*find_all(test.b, ir.Var), *(x.source for x in loads)])
        ):
            return test.b
    return None


def stops_early(block: s_tir.SBlock) -> bool:
    """Whether data limits one of a reduction's axes."""
    reduced = [x.var for x in block.iter_vars if x.iter_type == tirx.IterVar.CommReduce]
    return any(
        isinstance(test, tirx.LT)
        and any(map(test.a.same_as, reduced))
        and find_all(test.b, ir.TensorLoad)
        for test in conditions_of(block.body, {})
    )


def conditions_of(
    statement: tirx.Stmt, names: Mapping[int, ir.Expr], under_guards: bool = False
) -> list[ir.Expr]:
    """What holds wherever it has an effect."""
    if isinstance(statement, tirx.For):
        return conditions_of(statement.body, names, under_guards)
    if isinstance(statement, tirx.SeqStmt):
        *bindings, last = statement.seq
        if not all(isinstance(binding, tirx.Bind) for binding in bindings):
            return []
        for binding in bindings:
            names = {**names, identity(binding.var): substitute(binding.value, names)}
        return conditions_of(last, names, under_guards)
    if isinstance(statement, tirx.IfThenElse) and statement.else_case is None:
        inner = conditions_of(statement.then_case, names, True) if under_guards else []
        return [*_parts(statement.condition, names), *inner]
    return (
        _conditions_of_update(statement, names) if isinstance(statement, tirx.BufferStore) else []
    )


def _conditions_of_update(store: tirx.BufferStore, names: Mapping[int, ir.Expr]) -> list[ir.Expr]:
    update = store.value
    is_update = isinstance(update, REORDERABLE) and isinstance(update.a, ir.TensorLoad)
    if not is_update or not update.a.source.same_as(store.buffer):
        return []
    term, lets = update.b, []
    while isinstance(term, tirx.Let) or (
        isinstance(term, tirx.Cast) and dtype_of(term) == "float64"
    ):
        lets += [term] * isinstance(term, tirx.Let)
        term = term.body if isinstance(term, tirx.Let) else term.value
    test, _, otherwise = choice_of(term) or (None, None, None)
    if getattr(otherwise, "value", None) != neutral_element(type(update), dtype_of(update)):
        return []
    for let in lets:
        names = {**names, identity(let.var): substitute(let.value, names)}
    return _parts(test, names) if tvm_ffi.structural_equal(update.a.indices, store.indices) else []


def _parts(condition: ir.Expr, names: Mapping[int, ir.Expr]) -> list[ir.Expr]:
    condition = substitute(condition, names)
    while isinstance(condition, tirx.Let):
        condition = substitute(condition.body, {identity(condition.var): condition.value})
    return list(conjuncts(condition))
