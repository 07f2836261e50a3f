"""Inverts the index map of a read: finds all the steps of a loop nest that read one element.

The map is a system of linear equations, in which a quotient is one more unknown. Each equation has
one solution, as a reshape's has, or leaves some unknowns free, as a window's leaves its taps.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from compiler_ops._tvm import INDEX, identity, index, ir, tirx
from compiler_ops.declaration.extents import as_tir, polynomial_of
from compiler_ops.declaration.inequalities import is_proved
from compiler_ops.declaration.polynomials import Atom, Operation, Polynomial
from compiler_ops.declaration.stage import Axis
from compiler_ops.errors import UnsupportedError
from compiler_ops.gradients.rewriting import as_index, is_index, uses

_MARGINS = {tirx.GE: (1, 0), tirx.GT: (1, 1), tirx.LE: (-1, 0), tirx.LT: (-1, 1)}
_OPPOSITES = {tirx.GE: tirx.LT, tirx.GT: tirx.LE, tirx.LE: tirx.GT, tirx.LT: tirx.GE}


@dataclass
class Inverse:
    """An element's steps are the `solution` at its `place` in `kept`, for each index of `free`."""

    kept: list[Axis] = field(default_factory=list)
    place: list[ir.Expr] = field(default_factory=list)
    """In terms of the element's indices. No step reads it if that is outside `kept`."""
    is_read: list[ir.Expr] = field(default_factory=list)
    """What else must hold of the element's indices."""

    free: list[Axis] = field(default_factory=list)
    solution: list[ir.Expr] = field(default_factory=list)
    """For each axis of the nest, in terms of `kept` and `free`. A step outside the nest is none."""
    is_step: list[ir.Expr] = field(default_factory=list)
    """What else must hold of `kept` and `free`."""

    unsolved: list[int] = field(default_factory=list)
    """The indices of the read that are not linear, such as those that come from data."""


class _NotLinear(Exception):
    pass


@dataclass(eq=False)
class _Equation:
    form: Polynomial
    target: Axis | None = None
    """The index that the form equals. With none, it is zero."""


def invert(
    nest: Sequence[Axis],
    positions: Sequence[ir.Expr],
    element: Sequence[Axis],
    conditions: Sequence[ir.Expr],
    in_parts: bool = False,
) -> list[Inverse] | None:
    """For a read at `positions`, which happens only where the `conditions` hold.

    There is one inverse. `in_parts`, the phases of a window that have a tap fewer get another, so
    that no step needs a test for its tap.
    """
    found, pending = [], [list[bool]()]
    with suppress(_NotLinear):
        while pending:
            forced = pending.pop()
            system = _System(nest, element, conditions, forced if in_parts else None)
            found.append(system.solved(positions))
            pending += [[*system.parts[:n], True] for n in range(len(forced), len(system.parts))]
        return found
    return None


class _System:
    def __init__(
        self,
        nest: Sequence[Axis],
        element: Sequence[Axis],
        conditions: Sequence[ir.Expr],
        forced: Sequence[bool] | None,
    ) -> None:
        self._forced, self.parts = forced, list[bool]()
        """For each window with phases of two lengths, whether this solves for the shorter."""
        self._inverse, self._element = Inverse(), element
        self._meanings: dict[str, ir.Expr] = {}
        self._names: dict[int, str] = {}
        self._unknowns = {self._name(axis.var): self._form(axis.extent) for axis in nest}
        """The extent of each. They all count from 0."""
        self._solution = [Polynomial.of(name) for name in self._unknowns]
        self._equations: list[_Equation] = []
        self._divisions: dict[tuple[Polynomial, Polynomial], tuple[Polynomial, Polynomial]] = {}
        self._quotients: set[str] = set()
        self._remainders: list[tuple[Polynomial, Polynomial]] = []
        self._tests: list[Polynomial] = []
        """What must be zero."""
        self._places: dict[str, ir.Expr] = {}
        # With an empty axis there is no step, or no element.
        self._facts = [self._form(axis.extent) - 1 for axis in (*nest, *element)]
        self._guards = [slack for condition in conditions for slack in self._slacks(condition)]

    def solved(self, positions: Sequence[ir.Expr]) -> Inverse:
        inverse = self._inverse
        for number, (position, axis) in enumerate(zip(positions, self._element, strict=True)):
            try:
                equation = _Equation(self._linear(self._form(position)), axis)
                self._terms(equation)
            except _NotLinear:
                inverse.unsolved.append(number)
            else:
                self._equations.append(equation)
        for name in [name for name, extent in self._unknowns.items() if extent.value == 1]:
            self._assign(name, Polynomial())
        while self._equations:
            self._solve(easiest := min(self._equations, key=self._difficulty))
            self._equations.remove(easiest)
        # In the order of the element's axes, so that a sum over them lies as the element does.
        ranks = [sum(k for k, x in enumerate(self._element) if uses(p, [x])) for p in inverse.place]
        order = sorted(range(len(ranks)), key=ranks.__getitem__)
        inverse.kept, inverse.place = ([x[k] for k in order] for x in (inverse.kept, inverse.place))
        inverse.free = [self._axis(name, extent) for name, extent in self._unknowns.items()]
        inverse.solution = list(map(self._tir, self._solution))
        inverse.is_step = [tirx.EQ(self._tir(test), index(0)) for test in self._tests]
        for rest, divisor in self._remainders:
            value = self._tir(rest)
            inverse.is_step += [tirx.GE(value, index(0)), tirx.LT(value, self._tir(divisor))]
        return inverse

    # Between TIR and polynomials

    def _name(self, expr: ir.Expr) -> str:
        name = self._names.setdefault(identity(expr), f"v{len(self._names)}")
        self._meanings[name] = expr
        return name

    def _fresh(self) -> str:
        return self._name(tirx.Var("k", INDEX))

    def _form(self, expr: ir.Expr) -> Polynomial:
        with suppress(UnsupportedError):
            if is_index(expr):
                return polynomial_of(as_index(expr), lambda var: Polynomial.of(self._name(var)))
        raise _NotLinear

    def _tir(self, form: Polynomial, instead: Mapping[str, ir.Expr] | None = None) -> ir.Expr:
        return as_tir(form, lambda name: {**self._meanings, **(instead or {})}[str(name)])

    def _axis(self, name: str, extent: Polynomial) -> Axis:
        return Axis(self._meanings[name], self._tir(extent))

    def _slacks(self, condition: ir.Expr) -> list[Polynomial]:
        """What is not negative if it holds."""
        test = condition.a if isinstance(condition, tirx.Not) else condition
        if type(test) in _MARGINS:
            sign, margin = _MARGINS[type(test) if test is condition else _OPPOSITES[type(test)]]
            with suppress(_NotLinear):
                return [(self._form(test.a) - self._form(test.b)) * sign - margin]
        return []

    def _varies(self, form: Polynomial) -> bool:
        return not self._unknowns.keys().isdisjoint(form.leaves())

    def _linear(self, form: Polynomial) -> Polynomial:
        def replaced(atom: Atom) -> Polynomial:
            if not isinstance(atom, Operation) or not self._varies(Polynomial.of(atom)):
                return Polynomial.of(atom)
            if atom.name in ("FloorDiv", "FloorMod"):
                return self._divided(self._linear(atom.left), atom.right)[atom.name == "FloorMod"]
            for larger, smaller in ((atom.left, atom.right), (atom.right, atom.left)):
                if is_proved(larger - smaller, [*self._facts, *self._guards], self._unknowns):
                    return self._linear(larger if atom.name == "Max" else smaller)
            raise _NotLinear

        return form.mapped(replaced)

    def _divided(self, form: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """A quotient and a remainder, as two more unknowns and the equation that ties them."""
        if (form, divisor) not in self._divisions:
            if self._varies(divisor) or not is_proved(divisor - 1, self._facts):
                raise _NotLinear
            terms, low = self._terms(_Equation(form))
            high = low
            for name, factor in terms.items():
                reach = factor * (self._unknowns[name] - 1)
                is_rising = is_proved(factor, self._facts)
                low, high = (low, high + reach) if is_rising else (low + reach, high)
            first = low // divisor if low.terms else low
            quotient, remainder = self._fresh(), self._fresh()
            self._unknowns |= {quotient: high // divisor - first + 1, remainder: divisor}
            self._quotients.add(quotient)
            whole, rest = Polynomial.of(quotient) + first, Polynomial.of(remainder)
            self._remainders.append((rest, divisor))
            self._equations.append(_Equation(form - whole * divisor - rest))
            self._divisions[form, divisor] = whole, rest
        return self._divisions[form, divisor]

    # Elimination

    def _terms(self, equation: _Equation) -> tuple[dict[str, Polynomial], Polynomial]:
        """The factor of each unknown, whose sign is known, and the rest."""
        terms, rest = {}, equation.form
        for name in [name for name in self._unknowns if name in rest.atoms]:
            terms[name], rest = rest.split(name)
            signs = (is_proved(terms[name] * sign - 1, self._facts) for sign in (1, -1))
            if self._varies(terms[name]) or not any(signs):
                raise _NotLinear
        return terms, rest

    def _digits(self, terms: Mapping[str, Polynomial]) -> list[str] | None:
        """The unknowns from the highest down, if each outweighs all below it, as digits do."""
        sizes = {n: f if is_proved(f, self._facts) else -f for n, f in terms.items()}
        order = []
        while sizes:
            spans = {name: size * (self._unknowns[name] - 1) for name, size in sizes.items()}
            whole = sum(spans.values(), Polynomial())
            tops = (n for n in sizes if is_proved(sizes[n] - 1 - whole + spans[n], self._facts))
            if (top := next(tops, None)) is None:
                return None
            order.append(top)
            del sizes[top]
        return order

    def _difficulty(self, equation: _Equation) -> tuple[bool, bool, int]:
        terms, _ = self._terms(equation)
        return self._digits(terms) is None, equation.target is None, len(terms)

    def _solve(self, equation: _Equation) -> None:
        for name, factor in self._terms(equation)[0].items():
            if not is_proved(factor, self._facts):
                self._reverse(name)
        (terms, rest), target = self._terms(equation), equation.target
        digits = self._digits(terms)
        if target is not None and not terms:
            self._inverse.is_read.append(tirx.EQ(target.var, self._at_element(rest)))
            return
        if target is not None and self._places.keys().isdisjoint(rest.leaves()):
            is_quotient = len(terms) == 1 and not self._quotients.isdisjoint(terms)
            if digits is not None and not is_quotient:
                self._keep_digits(digits, terms, target.var - self._tir(rest))
                return
            if digits is None and self._keep_phases(terms, rest, target):
                return
        total = Polynomial()
        if target is not None:
            total = self._keep(self._fresh(), self._form(target.extent), target.var)
        if digits is None:
            self._solve_for_the_longest(equation, total)
        else:
            self._solve_digits(digits, terms, total - rest)

    def _keep(self, name: str, extent: Polynomial, place: ir.Expr) -> Polynomial:
        self._unknowns.pop(name, None)
        self._places[name] = place
        self._inverse.kept.append(self._axis(name, extent))
        self._inverse.place.append(place)
        return Polynomial.of(name)

    def _at_element(self, form: Polynomial) -> ir.Expr:
        if any(not isinstance(self._meanings[str(name)], ir.Var) for name in form.leaves()):
            raise _NotLinear
        return self._tir(form, self._places)

    def _keep_digits(
        self, digits: Sequence[str], terms: Mapping[str, Polynomial], offset: ir.Expr
    ) -> None:
        """A sum over the free axes then runs over these, and skips the gaps between them."""
        for name in digits:
            size = self._tir(terms[name])
            self._keep(name, self._unknowns[name], offset // size)
            offset = offset % size
        self._inverse.is_read.append(tirx.EQ(offset, index(0)))

    def _keep_phases(self, terms: Mapping[str, Polynomial], rest: Polynomial, target: Axis) -> bool:
        """A window with a stride. Each phase of the target meets its own share of the taps."""
        if len(terms) != 2:
            return False
        tap, pixel = self._by_length(terms)
        stride, dilation, taps = terms[pixel].value, terms[tap].value, self._unknowns[tap].value
        if stride is None or stride == 1 or dilation is None or taps is None:
            return False
        common = math.gcd(stride, dilation)
        phases, offset = stride // common, target.var - self._tir(rest)
        own = offset // common * pow(dilation // common, -1, phases) % phases
        lowest, beyond, turns = 0, min(phases, taps), -(-taps // phases)
        if self._forced is not None and taps > phases and (longer := taps % phases):
            self.parts.append(any(self._forced[len(self.parts) :][:1]))
            lowest, beyond = (longer, phases) if self.parts[-1] else (0, longer)
            turns -= self.parts[-1]
        first = (-rest - dilation * (beyond - 1) + stride - 1) // stride
        count = (self._form(target.extent) - 1 - rest - dilation * lowest) // stride - first + 1
        phase = self._keep(self._fresh(), Polynomial.of(beyond - lowest), own - lowest) + lowest
        row = offset // stride if dilation == 1 else (offset - own * dilation) // stride
        coarse = self._keep(self._fresh(), count, row - self._tir(first))
        self._inverse.is_read.append(tirx.EQ(offset % common, index(0)))
        self._unknowns[turn := self._fresh()] = Polynomial.of(turns)
        back = self._unknowns[turn] - 1 - Polynomial.of(turn)  # So that pixels are read forward.
        self._assign(tap, back * phases + phase)
        self._assign(pixel, coarse + first - back * (dilation // common))
        return True

    def _solve_digits(
        self, digits: Sequence[str], terms: Mapping[str, Polynomial], total: Polynomial
    ) -> None:
        for name in digits:
            if (whole := total.exact_quotient(terms[name])) is not None or not total.terms:
                self._assign(name, whole or Polynomial())
                total = Polynomial()
                continue
            both = self._tir(total), self._tir(terms[name])
            self._assign(name, self._known(tirx.FloorDiv(*both)))
            total = self._known(tirx.FloorMod(*both))
        self._tests.append(total)

    def _known(self, expr: ir.Expr) -> Polynomial:
        name = self._name(expr)
        self._places[name] = expr
        return Polynomial.of(name)

    def _solve_for_the_longest(self, equation: _Equation, total: Polynomial) -> None:
        """That leaves the fewest terms to add."""
        terms, _ = self._terms(equation)
        *others, longest = self._by_length(terms)
        for name in others:
            self._reverse(name)  # So that the longest rises with each, and memory is read forward.
        if terms[longest].value != 1:
            raise _NotLinear
        self._assign(longest, total + Polynomial.of(longest) - equation.form)

    def _by_length(self, terms: Mapping[str, Polynomial]) -> list[str]:
        def length(name: str) -> tuple[float, bool]:
            extent = self._unknowns[name].value
            return math.inf if extent is None else extent, terms[name].value == 1

        return sorted(terms, key=length)

    def _reverse(self, name: str) -> None:
        self._replace(name, self._unknowns[name] - 1 - Polynomial.of(name))

    def _assign(self, name: str, value: Polynomial) -> None:
        del self._unknowns[name]
        self._replace(name, value)

    def _replace(self, name: str, value: Polynomial) -> None:
        def changed(form: Polynomial) -> Polynomial:
            factor, rest = form.split(name)
            return factor * value + rest

        for equation in self._equations:
            equation.form = changed(equation.form)
        self._solution = list(map(changed, self._solution))
        self._remainders = [(changed(rest), divisor) for rest, divisor in self._remainders]
