"""Operations that the CPU's schedules may use, and that TIR has no name for."""

from collections.abc import Callable
from typing import Any

from compiler_ops._tvm import dtype_of, ir, tirx
from compiler_ops.targets.middle.functions import polynomial_exponentials

_RULES: dict[str, Callable[..., Any]] = {"cpu.softmax_exp": polynomial_exponentials.softmax_exp}


def softmax_exp(x: ir.Expr) -> ir.Expr:
    return tirx.call_pure_extern(dtype_of(x), "cpu.softmax_exp", x)


def rule_of(expr: ir.Expr) -> Callable[..., Any] | None:
    """If it is one of them: what makes its value from those of `expr.args[1:]`."""
    is_extern = isinstance(expr, ir.Call) and expr.op.name.endswith(".call_pure_extern")
    return _RULES.get(expr.args[0].value) if is_extern else None
