"""Open extents in TIR.

Each distinct extent of a graph, such as `(width + 1) // 2`, is a variable of its own. An operator is
thus traced on plain variables however deep it lies, and layers that are alike share their kernel.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from compiler_ops._tvm import INDEX, identity, index, ir, static, te, tirx
from compiler_ops.declaration.inequalities import extreme, is_proved
from compiler_ops.declaration.open_extents import (
    OpenExtent,
    Size,
    extent_of,
    form_of,
    is_open,
    open_extreme,
)
from compiler_ops.declaration.polynomials import Atom, Opaque, Operation, Polynomial
from compiler_ops.declaration.spec import identifier
from compiler_ops.errors import UnsupportedError

_COMBINE: dict[str, Callable[[Any, Any], Polynomial]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "FloorDiv")},
    "FloorMod": operator.mod,
    "Min": lambda a, b: extreme("Min", a, b),
    "Max": lambda a, b: extreme("Max", a, b),
}


def polynomial_of(expr: ir.Expr, of_variable: Callable[[ir.Var], Polynomial]) -> Polynomial:
    if isinstance(expr, tirx.IntImm):
        return Polynomial.of(int(expr))
    if isinstance(expr, ir.Var):
        return of_variable(expr)
    name = type(expr).__name__
    if name in (*_COMBINE, "Div", "Mod"):
        a, b = (polynomial_of(side, of_variable) for side in (expr.a, expr.b))
        if name in _COMBINE or (is_proved(a) and is_proved(b)):
            return _COMBINE.get(name, _COMBINE.get(f"Floor{name}"))(a, b)  # type: ignore[misc]
    raise UnsupportedError(f"the extent {expr} holds a {name}; expected +, -, *, //, %, min or max")


class ExtentTable:
    """The variables of one graph."""

    def __init__(self) -> None:
        self._variables: dict[Polynomial, ir.Var] = {}
        self._meanings: dict[int, Polynomial] = {}

    def adopt(self, pairs: Iterable[tuple[ir.Expr, Size]]) -> None:
        """Take over the variables of another table."""
        for var, size in pairs:
            if isinstance(size, OpenExtent):
                self._variables.setdefault(size.form, var)
                self._meanings[identity(var)] = size.form

    def variable(self, size: Size) -> ir.Expr:
        if not isinstance(size, OpenExtent):
            return index(size)
        if size.form not in self._variables:
            self.adopt([(tirx.Var(identifier(size.name or "extent"), INDEX), size)])
        return self._variables[size.form]

    def meaning(self, expr: ir.Expr) -> Size:
        if isinstance(expr, tirx.IntImm):
            return int(expr)
        return extent_of(polynomial_of(expr, lambda var: self._meanings[identity(var)]))

    def expression(self, size: Size, known: Sequence[OpenExtent]) -> ir.Expr:
        """In terms of the `known` extents as far as it can be, so that a kernel sees how they relate."""

        def variable(atom: Any) -> ir.Expr:
            return self.variable(OpenExtent(atom.meaning))

        return as_tir(_related(form_of(size), [extent.form for extent in known]), variable)


def _related(form: Polynomial, known: Sequence[Polynomial]) -> Polynomial:
    if form.value is not None:
        return form
    for own in sorted(known, key=lambda own: own != form):
        if (gap := (form - own).value) is not None:
            return Polynomial.of(Opaque(own)) + gap
    for own in known:
        if (factor := form.exact_quotient(own)) is not None:
            return Polynomial.of(Opaque(own)) * _related(factor, known)
    is_covered = all(Polynomial.of(name) in known for name in form.leaves())
    if isinstance(form.atom, str) or (not is_covered and is_proved(form)):
        return Polynomial.of(Opaque(form))

    def part(atom: Atom) -> Polynomial:
        if not isinstance(atom, Operation):
            return _related(Polynomial.of(atom), known)
        return _COMBINE[atom.name](_related(atom.left, known), _related(atom.right, known))

    return form.mapped(part)


def as_tir(form: Polynomial, variable: Callable[[Atom], ir.Expr]) -> ir.Expr:
    def factor(atom: Atom) -> ir.Expr:
        if not isinstance(atom, Operation):
            return variable(atom)
        return getattr(tirx, atom.name)(*(as_tir(x, variable) for x in (atom.left, atom.right)))

    total = None
    for monomial, weight in form.in_order():
        size = weight if total is None else abs(weight)
        first, *rest = [*map(factor, monomial), *[index(size)] * (size != 1 or not monomial)]
        for other in rest:
            first = tirx.Mul(first, other)
        total = first if total is None else (tirx.Add if weight > 0 else tirx.Sub)(total, first)
    return index(0) if total is None else total


# For code that serves both checks, where an open extent is an `OpenExtent`, and declarations,
# where it is an expression. None of these makes a condition.


def plain(extent: Any) -> Any:
    """An int, if it is fixed."""
    return extent if is_open(extent) or static(extent) is None else int(extent)


def extents_of(tensor: te.Tensor) -> list[Any]:
    return list(map(plain, tensor.shape))


def is_fixed_at(extent: Any, value: int) -> bool:
    return isinstance(extent, int | tirx.IntImm) and int(extent) == value


def is_at_least(a: Any, b: Any) -> bool:
    """Whether `a >= b` at every size."""
    return is_proved(_any_form(a) - _any_form(b))


def is_same(a: Any, b: Any) -> bool:
    return _any_form(a) == _any_form(b)


def smaller(a: Any, b: Any) -> Any:
    return _extreme("Min", a, b)


def larger(a: Any, b: Any) -> Any:
    return _extreme("Max", a, b)


def _extreme(name: str, a: Any, b: Any) -> Any:
    if is_open(a) or is_open(b):
        return open_extreme(name, a, b)
    for high, low in ((a, b), (b, a)):
        if is_at_least(high, low):
            return plain(high if name == "Max" else low)
    return getattr(tirx, name)(index(a), index(b))


def _any_form(extent: Any) -> Polynomial:
    if isinstance(extent, ir.Expr):
        return polynomial_of(extent, lambda var: Polynomial.of(str(identity(var))))
    return form_of(extent)
