"""Proves that a read stays inside its tensor, from the loops and from the guards around it.

TVM's analyzer does the algebra. It believes that integers never wrap and that no divisor is zero,
so it is shown an abstraction, in which whatever may do either is an unknown of its dtype. What it
cannot prove of open extents goes to `inequalities.py`.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    choice_of,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    static,
    substitute,
    sym,
    tirx,
    tvm_ffi,
)
from compiler_ops.declaration.extents import polynomial_of
from compiler_ops.declaration.inequalities import MAX_EXTENT, is_proved
from compiler_ops.declaration.polynomials import Polynomial
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.linear import Apply, Linear, linear_form

DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
INDEX_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, *DIVISIONS)
_OPPOSITES = {tirx.EQ: tirx.NE, tirx.LT: tirx.GE, tirx.LE: tirx.GT}
_OPPOSITES |= {opposite: node for node, opposite in _OPPOSITES.items()}
COMPARISONS = tuple(_OPPOSITES)

_MARGINS = {tirx.GE: (1, 0), tirx.GT: (1, 1), tirx.LE: (-1, 0), tirx.LT: (-1, 1)}
_MOST_CASES = 16


@dataclass(frozen=True)
class Premise:
    """What `co.require` says of the element of a tensor at the variables `place`."""

    place: Sequence[ir.Var]
    holds: ir.Expr


@dataclass(frozen=True, eq=False)
class Hazard:
    """One index of a read, which is not yet known to be inside its axis."""

    buffer: ir.Var
    axis: int
    position: ir.Expr
    is_clamped: bool
    """Whether the read is harmless all the same."""
    guards: tuple[ir.Expr, ...] = ()
    """The read counts only where these hold, the outermost first."""

    @property
    def extent(self) -> ir.Expr:
        return self.buffer.ty.shape[self.axis]

    def under(self, guard: ir.Expr) -> "Hazard":
        return replace(self, guards=(guard, *self.guards))


class Prover:
    """It knows the ranges of the variables that are bound in its `analyzer`."""

    def __init__(self, premises: Mapping[int, Sequence[Premise]]) -> None:
        """`premises` are by the `identity` of their buffers."""
        self.analyzer = sym.Analyzer()
        self.facts: list[ir.Expr] = []
        """What holds wherever the stage's body runs at all."""
        self.definitions: dict[int, ir.Expr] = {}
        """What each variable of a `Let` stands for."""
        self._defined: list[ir.Var] = []
        self._premises = premises
        self._unknowns: list[tuple[ir.Expr, ir.Var]] = []
        self._axes: list[tuple[ir.Var, ir.Expr]] = []
        self._fixed_axes: dict[int, Linear] = {}
        self._extents: list[ir.Var] = []
        self._in_force: list[ir.Expr] = []

    def define(self, var: ir.Var, value: ir.Expr) -> None:
        """The variable is kept alive, or a later node could take over its `identity`."""
        self.definitions[identity(var)] = value
        self._defined.append(var)

    def bind_extent(self, var: ir.Var, least: int) -> None:
        self.analyzer.update(var, sym.ConstIntBound(least, MAX_EXTENT))
        self._extents.append(var)

    def bind_axis(self, var: ir.Var, extent: ir.Expr) -> None:
        self.analyzer.bind(var, ir.Range.from_min_extent(index(0), extent))
        self._axes.append((var, extent))
        if (size := static(extent)) is not None and size > 0:
            self._fixed_axes[identity(var)] = Linear.variable(var, 0, size - 1)

    def margins(self, hazard: Hazard) -> list[ir.Expr] | None:
        """Expressions in open extents: if none is negative, the read is inside or never happens."""
        ranges = {var: sym.IntervalSet(index(0), extent - 1) for var, extent in self._axes}
        reach = self.analyzer.int_set(hazard.position, ranges)
        ends = [reach.min_value, hazard.extent - 1 - reach.max_value]
        known = set(map(identity, self._extents))
        parts = find_all(ends, ir.Expr)
        if not all(
            identity(x) in known or isinstance(x, (tirx.IntImm, *INDEX_ARITHMETIC)) for x in parts
        ) or any(self._can_prove(end < 0) for end in ends):
            return None
        emptiness = [0 - extent for _, extent in self._axes if static(extent) is None]
        doubted = [end for end in ends if not self._can_prove(end >= 0)]
        return [functools.reduce(tirx.Max, emptiness, end) for end in doubted]

    def proves(self, claim: ir.Expr) -> bool:
        """For a claim about indices alone."""
        with ExitStack() as scopes:
            for fact in self.facts:
                self._assume(fact, scopes)
            return self._can_prove(claim)

    def is_inside(self, position: ir.Expr, extent: ir.Expr, *conditions: ir.Expr) -> bool:
        if (answer := self._by_intervals(position, extent, conditions)) is not None:
            return answer
        self._unknowns = []
        return self._is_inside(position, extent, [*self.facts, *conditions], _MOST_CASES)

    def is_safe(self, hazard: Hazard) -> bool:
        """Under its guards, and given the conditions on the inputs."""
        conditions = list(hazard.guards)
        for load in self.loads_in(hazard.position):
            for premise in self._premises.get(identity(load.source), ()):
                at = dict(zip(map(identity, premise.place), load.indices, strict=True))
                conditions.append(substitute(premise.holds, at))
        return self.is_inside(hazard.position, hazard.extent, *conditions)

    def loads_in(self, expr: ir.Expr) -> list[ir.TensorLoad]:
        found, pending, seen = [], [expr], set()
        while pending:
            for node in find_all(pending.pop(), (ir.TensorLoad, ir.Var)):
                if isinstance(node, ir.TensorLoad):
                    found.append(node)
                elif identity(node) in self.definitions and identity(node) not in seen:
                    seen.add(identity(node))
                    pending.append(self.definitions[identity(node)])
        return found

    def _by_intervals(
        self, position: ir.Expr, extent: ir.Expr, conditions: Sequence[ir.Expr]
    ) -> bool | None:
        """For a shifted axis under tests of that axis alone, of which a concatenation has thousands."""
        shift = static(position.b) if isinstance(position, tirx.Sub) else 0
        axis = position.a if isinstance(position, tirx.Sub) else position
        end = next((static(n) for var, n in self._axes if var.same_as(axis)), None)
        if shift is None or end is None or (size := static(extent)) is None or self.facts:
            return None
        start = 0
        for condition in conditions:
            test = condition.a if isinstance(condition, tirx.Not) else condition
            edge = static(test.b) if isinstance(test, tirx.LT) and test.a.same_as(axis) else None
            if edge is None:
                return None
            start, end = (start, min(end, edge)) if test is condition else (max(start, edge), end)
        return start >= end or (shift <= start and end - shift <= size)

    def _is_inside(
        self, position: ir.Expr, extent: ir.Expr, conditions: Sequence[ir.Expr], cases: int
    ) -> bool:
        """Each `or` among the conditions, and each choice of position, is proved case by case."""
        parts = [part for condition in conditions for part in self._conjuncts(condition, True)]
        if self._is_plainly_inside(position, extent, parts):
            return True
        with ExitStack() as scopes:
            for part in filter(lambda part: isinstance(part, COMPARISONS), parts):
                a, b = self._abstract(part.a), self._abstract(part.b)
                if self._can_prove(_OPPOSITES[type(part)](a, b)):
                    return True  # The read never happens.
                self._assume(type(part)(a, b), scopes)
            at = self._abstract(position)
            if self._can_prove(at >= 0) and self._can_prove(at < extent):
                return True
        if cases == 1:
            return False
        while isinstance(position := self._resolved(position), tirx.Cast) and _widens(position):
            position = position.value
        if choice := choice_of(position):
            test, *arms = choice
            return all(
                self._is_inside(arm, extent, [*parts, taken], cases // 2)
                for arm, taken in zip(arms, (test, tirx.Not(test)), strict=True)
            )
        for number, part in enumerate(parts):
            if isinstance(part, tirx.Or):
                others = [*parts[:number], *parts[number + 1 :]]
                return all(
                    self._is_inside(position, extent, [*others, case], cases // 2)
                    for case in (part.a, part.b)
                )
        return False

    def _conjuncts(self, condition: ir.Expr, holds: bool) -> Iterator[ir.Expr]:
        """The comparisons of integers, and the `or`s, that follow from a condition's value."""
        condition = self._resolved(condition)
        if dtype_of(condition) != "bool":
            return
        if isinstance(condition, tirx.Not | tirx.BitwiseNot):
            yield from self._conjuncts(condition.a, not holds)
        elif isinstance(condition, tirx.And | tirx.BitwiseAnd | tirx.Or | tirx.BitwiseOr):
            sides = condition.a, condition.b
            if isinstance(condition, tirx.And | tirx.BitwiseAnd) == holds:
                yield from (part for side in sides for part in self._conjuncts(side, holds))
            else:
                yield tirx.Or(*(sides if holds else map(tirx.Not, sides)))
        elif isinstance(condition, COMPARISONS) and dtype_of(condition.a) in dtypes.INTEGERS:
            yield condition if holds else _OPPOSITES[type(condition)](condition.a, condition.b)
        elif (choice := choice_of(condition)) and static(choice[2]) == 0:
            yield from self._conjuncts(tirx.And(choice[0], choice[1]), holds)

    def _resolved(self, expr: ir.Expr) -> ir.Expr:
        return self.definitions.get(identity(expr), expr)

    def _abstract(self, expr: ir.Expr) -> ir.Expr:
        """An integer expression as one in whole numbers of any size."""
        expr = self._resolved(expr)
        if isinstance(expr, tirx.IntImm):
            return index(expr.value)
        if isinstance(expr, ir.Var) and dtype_of(expr) == INDEX:
            return expr
        if isinstance(expr, tirx.Cast) and _widens(expr):
            return self._abstract(expr.value)
        for known, unknown in self._unknowns:
            if tvm_ffi.structural_equal(known, expr):
                return unknown
        lowest, highest = map(int, dtypes.extremes(dtype_of(expr)))
        exact = None
        if isinstance(expr, tirx.Cast) and dtype_of(expr.value) in dtypes.INTEGERS:
            exact = self._abstract(expr.value)
        elif isinstance(expr, INDEX_ARITHMETIC):
            a, b = self._abstract(expr.a), self._abstract(expr.b)
            if not isinstance(expr, DIVISIONS) or self._can_prove(b > 0):
                exact = type(expr)(a, b)
            if exact is not None and not self._may_wrap(expr):
                return exact
        elif isinstance(expr, tirx.RShift) and 0 < (static(expr.b) or 0) < 63:
            return self._abstract(expr.a) // index(2 ** int(expr.b))
        elif isinstance(expr, tirx.BitwiseAnd):
            masks = [mask for mask in map(static, (expr.a, expr.b)) if (mask or 0) > 0]
            lowest, highest = (0, masks[0] or 0) if masks else (lowest, highest)
        elif isinstance(expr, tirx.Cast) and dtype_of(expr.value) == "bool":
            lowest, highest = 0, 1
        # The analyzer's own infinities are the ends of int64.
        lowest, highest = max(lowest, 1 - 2**63), min(highest, 2**63 - 1)
        if (
            exact is not None
            and self._can_prove(exact >= index(max(lowest, -(2**62))))
            and self._can_prove(exact <= index(min(highest, 2**62)))
        ):
            return exact
        unknown = tirx.Var("unknown", INDEX)
        self.analyzer.update(unknown, sym.ConstIntBound(lowest, highest))
        self._unknowns.append((expr, unknown))
        return unknown

    def _may_wrap(self, expr: ir.Expr) -> bool:
        """Arithmetic on indices alone was given a form of its own if it may."""
        if not isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul):
            return False
        return dtype_of(expr) != INDEX or bool(self.loads_in(expr) or find_all(expr, tirx.Cast))

    def _assume(self, fact: ir.Expr, scopes: ExitStack) -> None:
        scopes.enter_context(self.analyzer.constraint_scope(fact))
        self._in_force.append(fact)
        scopes.callback(self._in_force.pop)

    def _can_prove(self, claim: ir.Expr) -> bool:
        if (slack := self._slack_of(claim)) is not None:
            # The bounds of a plain sum are exact, and the analyzer is slow to give up.
            is_exact = not self._in_force and Apply not in map(type, slack.terms)
            if slack.bounds[0] >= 0 or is_exact:
                return slack.bounds[0] >= 0
        if self.analyzer.can_prove(claim, sym.ProofStrength.SYMBOLIC_BOUND):
            return True
        return bool(self._extents) and self._proves_by_elimination(claim)

    def _slack_of(self, claim: ir.Expr) -> Linear | None:
        """For an inequality of fixed axes: what is 0 or more just if it holds."""
        if type(claim) not in _MARGINS or dtype_of(claim.a) != INDEX:
            return None
        a, b = (linear_form(side, self._fixed_axes) for side in (claim.a, claim.b))
        sign, margin = _MARGINS[type(claim)]
        return None if a is None or b is None else (a - b) * sign - margin

    def _is_plainly_inside(
        self, position: ir.Expr, extent: ir.Expr, tests: Sequence[ir.Expr]
    ) -> bool:
        """Whether each bound follows from the axes' own, or from one test, as that of a padding does."""
        at, size = linear_form(position, self._fixed_axes), static(extent)
        if at is None or size is None or dtype_of(position) != INDEX:
            return False
        known = [Linear(), *filter(None, map(self._slack_of, tests))]
        slacks = at, at * -1 + (size - 1)
        return all(any((slack - each).bounds[0] >= 0 for each in known) for slack in slacks)

    def _proves_by_elimination(self, claim: ir.Expr) -> bool:
        axes = {identity(var): extent for var, extent in self._axes}
        names: dict[int, str] = {}
        ranges: dict[str, Polynomial] = {}

        def variable(var: ir.Var) -> Polynomial:
            """Each counts up from 0 there."""
            name = names.setdefault(identity(var), f"v{len(names)}")
            if identity(var) in axes:
                ranges[name] = polynomial_of(axes[identity(var)], variable)
                return Polynomial.of(name)
            bound = self.analyzer.const_int_bound(var)
            if not any(map(var.same_as, self._extents)):
                ranges[name] = Polynomial.of(bound.max_value - bound.min_value + 1)
            return Polynomial.of(name) + bound.min_value

        def slacks(comparison: ir.Expr) -> list[Polynomial]:
            """What is 0 or more just if it holds; none if that cannot be said."""
            if type(comparison) in (*_MARGINS, tirx.EQ):
                with suppress(UnsupportedError):
                    a, b = (polynomial_of(x, variable) for x in (comparison.a, comparison.b))
                    if isinstance(comparison, tirx.EQ):
                        return [a - b, b - a]
                    sign, margin = _MARGINS[type(comparison)]
                    return [(a - b) * sign - margin]
            return []

        wanted, facts = slacks(claim), [s for fact in self._in_force for s in slacks(fact)]
        return bool(wanted) and all(is_proved(slack, facts, ranges) for slack in wanted)


def _widens(cast: tirx.Cast) -> bool:
    """Whether it is between integers, and keeps every value."""
    old, new = dtype_of(cast.value), dtype_of(cast)
    if old not in dtypes.INTEGERS or new not in dtypes.INTEGERS:
        return False
    (a, b), (c, d) = dtypes.extremes(old), dtypes.extremes(new)
    return c <= a and b <= d
