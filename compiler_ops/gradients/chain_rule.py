"""Carries the gradient of a formula back to the elements that it reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops._tvm import choice_of, conjuncts, dtype_of, identity, ir, tirx
from compiler_ops.declaration.backward import Hints
from compiler_ops.declaration.formulas import children, distinct_nodes, is_load
from compiler_ops.errors import UnsupportedError
from compiler_ops.gradients.derivatives import RULES
from compiler_ops.gradients.rewriting import all_of, constant, converted, is_float, where, wide


@dataclass(frozen=True)
class Adjoint:
    """A gradient that is `value` where the conditions hold, and zero elsewhere.

    They are kept apart to the end, so that a NaN or a read in an unused arm never counts.
    """

    value: ir.Expr
    conditions: tuple[ir.Expr, ...] = ()

    def under(self, *conditions: ir.Expr) -> "Adjoint":
        parts = (part for condition in conditions for part in conjuncts(condition))
        return Adjoint(self.value, (*self.conditions, *parts))

    def __add__(self, other: "Adjoint") -> "Adjoint":
        pairs = zip(self.conditions, other.conditions, strict=False)
        same = [a.same_as(b) for a, b in pairs]
        count = [*same, False].index(False)
        shared, own, others = (
            self.conditions[:count],
            self.conditions[count:],
            other.conditions[count:],
        )
        if own and len(others) == 1 and _is_opposite(others[0], own):
            return Adjoint(tirx.Select(others[0], other.value, self.value), shared)
        if others and len(own) == 1 and _is_opposite(own[0], others):
            return Adjoint(tirx.Select(own[0], self.value, other.value), shared)
        either = (tirx.Or(all_of(own), all_of(others)),) if own and others else ()
        return Adjoint(where(own, self.value) + where(others, other.value), (*shared, *either))


def _is_opposite(condition: ir.Expr, conditions: Sequence[ir.Expr]) -> bool:
    parts = [*conjuncts(condition.a)] if isinstance(condition, tirx.Not) else []
    return list(map(identity, parts)) == list(map(identity, conditions))


def backpropagate(
    seeds: Sequence[tuple[ir.Expr, Adjoint]],
    varies: Callable[[ir.Expr], bool],
    hints: Hints,
    stored: ir.Expr | None = None,
) -> Iterator[tuple[ir.Expr, Adjoint]]:
    """The gradient of each float load or variable that `varies`, given those of some formulas.

    `stored` is where the first formula's value can be read, which saves computing it again.
    """
    order, active = _in_order([root for root, _ in seeds], varies, hints)
    adjoints: dict[int, Adjoint] = {}

    def add(node: ir.Expr, adjoint: Adjoint) -> None:
        if (key := identity(node)) in active:
            value = converted(adjoint.value, dtypes.computed_in(dtype_of(node)))
            own = Adjoint(value, adjoint.conditions)
            adjoints[key] = adjoints[key] + own if key in adjoints else own

    for root, seed in seeds:
        add(root, seed)
    for node in reversed(order):
        if (adjoint := adjoints.pop(identity(node), None)) is None:
            continue
        if is_load(node) or isinstance(node, ir.Var):
            yield node, adjoint
            continue
        result = stored if node.same_as(seeds[0][0]) else None
        for operand, own in _through(node, adjoint, result, hints):
            add(operand, own)


def _in_order(
    roots: Sequence[ir.Expr], varies: Callable[[ir.Expr], bool], hints: Hints
) -> tuple[list[ir.Expr], set[int]]:
    """The floats that vary, each after its operands, and their identities."""
    order, active, seen = [], set(), set()

    def visit(node: ir.Expr) -> bool:
        if identity(node) not in seen and is_float(node):
            seen.add(identity(node))
            if is_load(node) or isinstance(node, ir.Var):
                moves = varies(node)
            elif own := hints.derivatives.get(identity(node)):
                moves = visit(own.argument)
            elif _name_of(node) == "reinterpret":  # Bits may carry a float through integers.
                moves = any(varies(part) for part in distinct_nodes(node) if is_load(part))
                visit(node.args[0])
            else:
                moves = any([*map(visit, children(node))])
            if moves:
                order.append(node)
                active.add(identity(node))
        return identity(node) in active

    for root in roots:
        visit(root)
    return order, active


def _through(
    node: ir.Expr, adjoint: Adjoint, stored: ir.Expr | None, hints: Hints
) -> Iterator[tuple[ir.Expr, Adjoint]]:
    g, operands, name = adjoint.value, children(node), _name_of(node)
    if own := hints.derivatives.get(identity(node)):
        yield own.argument, Adjoint(_scaled(g, own.slope), adjoint.conditions)
    elif choice := choice_of(node):
        yield choice[1], adjoint.under(choice[0])
        yield choice[2], adjoint.under(tirx.Not(choice[0]))
    elif name == "Cast" or (name == "reinterpret" and dtype_of(operands[0]) == dtype_of(node)):
        yield operands[0], adjoint
    elif name in ("Min", "Max"):
        a, b = operands
        shared = Adjoint(tirx.Select(tirx.EQ(a, b), g * constant(0.5, g), g), adjoint.conditions)
        loses = tirx.LT if name == "Max" else tirx.GT
        yield a, shared.under(tirx.Not(loses(a, b)))
        yield b, shared.under(tirx.Not(loses(b, a)))
    elif name in RULES:
        result = wide(node) if stored is None else stored
        if name == "exp" and stored is None and not isinstance(operands[0], tirx.Min):
            # In `1 / (1 + exp(x))`, a gradient of 0 meets an overflow.
            is_lost = tirx.And(tirx.EQ(g, constant(0, g)), tirx.EQ(result, constant(math.inf, g)))
            result = tirx.Select(is_lost, constant(0, g), result)
        parts = RULES[name](g, result, *map(wide, operands))
        for operand, part in zip(operands, parts, strict=False):
            yield operand, Adjoint(part, adjoint.conditions)
    else:
        raise UnsupportedError(f"it calls {name}, which has no derivative")


def _scaled(g: ir.Expr, slope: ir.Expr) -> ir.Expr:
    """Where a slope chooses 0, as `relu`'s does, even an infinite gradient stops."""
    if choice := choice_of(slope):
        return tirx.Select(choice[0], _scaled(g, choice[1]), _scaled(g, choice[2]))
    slope = converted(slope, dtype_of(g))
    is_flat = isinstance(slope, tirx.FloatImm) and slope.value == 0
    return slope if is_flat else g * slope


def _name_of(node: ir.Expr) -> str:
    return node.op.name.rpartition(".")[2] if isinstance(node, ir.Call) else type(node).__name__
