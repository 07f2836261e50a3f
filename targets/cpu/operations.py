"""Operations that the CPU's schedules may use, and that TIR has no name for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, tirx
from compiler_ops.targets.cpu.dots import DOTS, Dot
from compiler_ops.targets.cpu.registers import Register
from compiler_ops.targets.middle.functions import polynomial_exponentials

_WORD = "cpu.word"


def softmax_exp(x: ir.Expr) -> ir.Expr:
    return tirx.call_pure_extern(dtype_of(x), "cpu.softmax_exp", x)


def whole_power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """Of integers, which wrap. The exponent is unsigned. Unlike the others, it may be declared."""
    return tirx.call_intrin(dtype_of(base), "tirx.pow", base, exponent)


def dot(instruction: Dot, total: ir.Expr, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """`total` plus the products of the numbers in two words. It must fill a register."""
    return tirx.call_pure_extern(instruction.total, f"cpu.{instruction.name}", total, left, right)


def sums_of(vectors: Sequence[ir.Expr]) -> ir.Expr:
    """In each lane, the sum over the lanes of one of the vectors. They are as many as the lanes."""
    return tirx.call_pure_extern(dtype_of(vectors[0]), "cpu.sums_of", *vectors)


def shuffled(a: ir.Expr, b: ir.Expr, lanes: Sequence[int]) -> ir.Expr:
    """The chosen lanes of two vectors laid end to end."""
    return tirx.call_pure_extern(dtype_of(a), "cpu.shuffled", a, b, *lanes)


def lesser(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Of two numbers that are not NaN. If they are equal it is `b`, and `greater` is `a`."""
    return tirx.call_pure_extern(dtype_of(a), "cpu.lesser", a, b)


def greater(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return tirx.call_pure_extern(dtype_of(a), "cpu.greater", a, b)


def in_any_lane(test: ir.Expr) -> ir.Expr:
    return tirx.call_pure_extern("bool", "cpu.in_any_lane", test)


def word(member: ir.Var, element: ir.Expr) -> ir.Expr:
    """An int32 that holds a narrow `element` for each `member` from 0, the first in its lowest bits."""
    return tirx.call_pure_extern("int32", _WORD, tirx.Let(member, index(0), element))


def members_of(expr: ir.Expr) -> tirx.Let | None:
    """The member and the element, if it is a `word`."""
    return expr.args[1] if _name_of(expr) == _WORD else None


def rule_of(expr: ir.Expr) -> Callable[..., Any] | None:
    """If it is one of them: what makes its value from those of its `operands_of`."""
    is_power = isinstance(expr, ir.Call) and expr.op.name == "tirx.pow"
    is_whole = is_power and dtype_of(expr.args[1]) in dtypes.UNSIGNED
    return _whole_power if is_whole else _RULES.get(_name_of(expr))


def operands_of(call: ir.Call) -> list[ir.Expr]:
    return list(call.args)[bool(_name_of(call)) :]


def _name_of(expr: ir.Expr) -> str:
    is_extern = isinstance(expr, ir.Call) and expr.op.name.endswith(".call_pure_extern")
    return expr.args[0].value if is_extern else ""


def _sums_of(*vectors: Register) -> Register:
    """Neighbours are added within each four lanes first, since a shuffle across those costs more."""
    code, lanes, parts = vectors[0].code, len(vectors), list(vectors)
    group = min(4, lanes)
    both = np.arange(2 * lanes).reshape(2, -1, group)
    while len(parts) > 1:
        if len(parts) * group > lanes:
            sides = [both[..., n::2].swapaxes(0, 1).ravel() for n in range(2)]
        else:
            sides = [both[:, n::2].ravel() for n in range(2)]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [code.shuffle(pair, sides[0]) + code.shuffle(pair, sides[1]) for pair in pairs]
    return parts[0]


def _shuffled(a: Register, b: Register, *lanes: Register) -> Register:
    return _fenced(a.code.shuffle([a, b], (lane.number for lane in lanes)))


def _fenced(x: Register) -> Register:
    """Of floats, LLVM would make slower shuffles from two, and a masked store from a minimum."""
    return x.apply("fence") if x.dtype in dtypes.FLOATS else x


def _whole_power(base: Register, exponent: Register) -> Register:
    """Square and multiply, from the lowest bit, for as long as some lane has more."""

    def step(total: Register, square: Register, bits: Register) -> Sequence[Register]:
        square *= square
        return (bits & 1).equals(0).where(total, total * square), square, bits >> 1

    code, lanes = base.code, max(base.lanes, exponent.lanes)
    square = base.spread_over(lanes)
    start = (exponent & 1).equals(0).where(1, square), square, exponent >> 1
    return code.repeat(start, lambda *state: state[-1] > 0, step)[0]


_RULES: dict[str, Callable[..., Any]] = {
    "cpu.softmax_exp": polynomial_exponentials.softmax_exp,
    "cpu.sums_of": _sums_of,
    "cpu.shuffled": _shuffled,
    "cpu.lesser": lambda a, b: _fenced((a < b).where(a, b)),
    "cpu.greater": lambda a, b: _fenced((a < b).where(b, a)),
    "cpu.in_any_lane": Register.in_any_lane,
    **{f"cpu.{each.name}": each.apply for each in DOTS},
}
