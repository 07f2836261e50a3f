"""The parts of a `te` expression. TVM's own walks would go on into the tensors that it reads."""

from collections.abc import Sequence

from compiler_ops._tvm import identity, ir, te, tirx
from compiler_ops.declaration.bounds import COMPARISONS, INDEX_ARITHMETIC

BINARY = (
    *(*INDEX_ARITHMETIC, *COMPARISONS, tirx.And, tirx.Or),
    *(tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor, tirx.LShift, tirx.RShift),
)
_OPERANDS = {
    tirx.Cast: ("value",),
    tirx.Not: ("a",),
    tirx.BitwiseNot: ("a",),
    tirx.Select: ("condition", "true_value", "false_value"),
    tirx.Let: ("value", "body"),
}


def is_load(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Call) and expr.op.name.endswith(".tensor_load")


def children(expr: ir.Expr) -> Sequence[ir.Expr]:
    if isinstance(expr, BINARY):
        return expr.a, expr.b
    if isinstance(expr, ir.Call):
        return list(expr.args)[1:] if is_load(expr) else list(expr.args)
    if isinstance(expr, tirx.Reduce):
        return *expr.source, expr.condition
    return [getattr(expr, name) for name in _OPERANDS.get(type(expr), ())]


def distinct_nodes(root: ir.Expr) -> list[ir.Expr]:
    """Each node once, however often it is shared."""
    found, pending = {}, [root]
    while pending:
        node = pending.pop()
        if identity(node) not in found:
            found[identity(node)] = node
            pending += children(node)
    return list(found.values())


def tensors_read(expr: ir.Expr) -> list[te.Tensor]:
    return [node.args[0] for node in distinct_nodes(expr) if is_load(node)]
