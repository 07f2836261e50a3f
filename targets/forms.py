"""Forms of TIR that several targets read alike: plain reducers, prefetches and a split's guards."""

from collections.abc import Mapping
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops._tvm import conjuncts, ir, tirx
from compiler_ops.targets.linear import Linear, linear_form

REORDERABLE = (tirx.Add, tirx.Mul, tirx.Min, tirx.Max)


def neutral_element(node: type, dtype: str) -> float:
    """The value that a `REORDERABLE` operation leaves others unchanged with."""
    lowest, highest = dtypes.extremes(dtype)
    return {tirx.Add: 0, tirx.Mul: 1, tirx.Min: highest, tirx.Max: lowest}[node]


def prefetch(element: ir.TensorLoad) -> tirx.Stmt:
    """A statement that asks for an element's cache line. Its indices may be out of bounds."""
    return tirx.Evaluate(
        tirx.call_intrin("void", "tirx.prefetch", tirx.address_of(element), 0, 3, 1)
    )


def prefetched_by(statement: tirx.Stmt) -> ir.TensorLoad | None:
    call = statement.value if isinstance(statement, tirx.Evaluate) else None
    is_prefetch = isinstance(call, ir.Call) and call.op.name == "tirx.prefetch"
    return call.args[0].args[0] if call is not None and is_prefetch else None


@dataclass(frozen=True)
class Guarded:
    """A statement that runs only where each of the `slacks` is positive."""

    slacks: tuple[Linear, ...]
    body: tirx.Stmt


def peel_guard(statement: tirx.Stmt, known: Mapping[int, Linear]) -> Guarded:
    """Take off an enclosing `if` that only compares indices, and drop what always holds."""
    if isinstance(statement, tirx.IfThenElse) and statement.else_case is None:
        slacks = [slack_of(part, known) for part in conjuncts(statement.condition)]
        if all(slack is not None for slack in slacks):
            open_ = tuple(s for s in slacks if s is not None and s.bounds[0] <= 0)
            return Guarded(open_, statement.then_case)
    return Guarded((), statement)


def slack_of(comparison: ir.Expr, known: Mapping[int, Linear]) -> Linear | None:
    """What is positive just where an inequality of indices holds."""
    if not isinstance(comparison, tirx.LT | tirx.LE | tirx.GT | tirx.GE):
        return None
    left, right = linear_form(comparison.a, known), linear_form(comparison.b, known)
    if left is None or right is None:
        return None
    slack = right - left if isinstance(comparison, tirx.LT | tirx.LE) else left - right
    return slack + 1 if isinstance(comparison, tirx.LE | tirx.GE) else slack
