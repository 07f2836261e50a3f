"""The one place that imports TVM, and small helpers over its IR."""

import importlib
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from compiler_ops._importing import without_side_effects

with without_side_effects():
    import tvm
    import tvm_ffi
    from tvm import ir, s_tir, sym, te, tirx, topi
    from tvm.script import tirx as T
    from tvm.script.parser.core.parser import ScriptMacro

__all__ = ["T", "ir", "s_tir", "sym", "te", "tirx", "topi", "tvm", "tvm_ffi"]

INDEX = "int64"


class _MlDtypes:
    """Imports that package when a user's own tensor of TVM's first needs it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("ml_dtypes"), name)


tvm.runtime._tensor.ml_dtypes = tvm.runtime._tensor.ml_dtypes or _MlDtypes()


def _enclosing_parser(macro: Any) -> Any:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (parser := frame.f_globals.get(macro.parser_object_name)) is not None:
            return parser
    raise RuntimeError(f"{macro.parser_object_name} not available")


# TVM's own search finds the same parser, but reads the source of every frame on each expansion.
ScriptMacro._find_parser_def = _enclosing_parser
# Its classes are abstract ones with no virtual subclasses, which makes `isinstance` needlessly slow.
type(tvm_ffi.Object).__instancecheck__ = type.__instancecheck__  # type: ignore[assignment]


def identity(node: Any) -> int:
    """A dictionary key for an IR node; `==` on expressions builds a comparison instead."""
    return node.__chandle__()


def dtype_of(expr: ir.Expr) -> str:
    return str(expr.ty.dtype)


def index(value: int | ir.Expr) -> ir.Expr:
    """An extent or a position as an expression."""
    is_open = isinstance(value, ir.Expr) and not isinstance(value, tirx.IntImm)
    return value if is_open else tirx.IntImm(INDEX, int(value))


def literal(value: float, dtype: str) -> ir.Expr:
    """A constant; TVM's own cannot hold the upper half of uint64."""
    if dtype == "uint64" and value >= 2**63:
        return tirx.Cast(dtype, index(int(value) - 2**64))
    return tirx.const(value, dtype)


def static(extent: ir.Expr | int) -> int | None:
    """The value of an extent, or None if it is known only at run time."""
    return int(extent) if isinstance(extent, int | tirx.IntImm) else None


def sequence(statements: list[tirx.Stmt]) -> tirx.Stmt:
    if not statements:
        return tirx.Evaluate(0)
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


def find_all(root: Any, kind: Any) -> list[Any]:
    """Every node of a type under `root`."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def conjuncts(condition: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(condition, tirx.And):
        yield from conjuncts(condition.a)
        yield from conjuncts(condition.b)
    else:
        yield condition


def choice_of(expr: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr] | None:
    """The condition and the arms of a `Select` or an `if_then_else`."""
    if isinstance(expr, tirx.Select):
        return expr.condition, expr.true_value, expr.false_value
    if isinstance(expr, ir.Call) and expr.op.name.endswith(".if_then_else"):
        return expr.args[0], expr.args[1], expr.args[2]
    return None


def substitute(root: Any, replacements: Mapping[int, Any]) -> Any:
    """Replace variables, given by `identity`, without folding constants."""
    return tvm_ffi.structural_map(root, (ir.Var, lambda var: replacements.get(identity(var), var)))


def with_distinct_names(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """A stage that is inlined twice binds its shared terms twice, which TVM refuses."""
    names = [identity(let.var) for let in find_all(function.body, tirx.Let)]
    if len(set(names)) == len(names):
        return function

    def renamed(let: tirx.Let) -> tirx.Let:
        var = tirx.Var(let.var.name, let.var.ty)
        return tirx.Let(var, let.value, substitute(let.body, {identity(let.var): var}))

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.Let, renamed)))


def without_names(root: Any) -> Any:
    """With each `Let`'s value written where its name stood."""
    return tvm_ffi.structural_map(
        root, (tirx.Let, lambda let: substitute(let.body, {identity(let.var): let.value}))
    )


def new_buffer(name: str, shape: Sequence[Any], dtype: str) -> ir.Var:
    return tirx.decl_buffer(list(map(index, shape)), dtype, name, layout=None)


def whole_region(buffer: ir.Var) -> ir.TensorRegion:
    extents = buffer.ty.shape
    return tirx.BufferRegion(buffer, [ir.Range.from_min_extent(index(0), n) for n in extents])
