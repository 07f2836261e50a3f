"""Takes the tests for padding out of a tile's innermost loops."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_ops._tvm import conjuncts, find_all, identity, index, ir, static, sym, tirx, tvm
from compiler_ops.dtypes import MAX_BYTES
from compiler_ops.schedules.products import Dimension, Place, at


@dataclass(frozen=True)
class Padded:
    """An operand that is `inside` where all the `tests` of indices hold, and else `outside`."""

    tests: tuple[ir.Expr, ...]
    inside: ir.Expr
    outside: ir.Expr

    @staticmethod
    def of(value: ir.Expr) -> "Padded":
        if isinstance(value, tirx.Cast):
            inner = Padded.of(value.value)
            arms = (tirx.Cast(value.ty.dtype, arm) for arm in (inner.inside, inner.outside))
            return Padded(inner.tests, *arms)
        is_choice = isinstance(value, ir.Call) and value.op.name.endswith("if_then_else")
        if not is_choice or find_all(value.args[0], ir.TensorLoad):
            return Padded((), value, value)
        return Padded(tuple(conjuncts(value.args[0])), value.args[1], value.args[2])

    def split(self, axes: Sequence[Dimension]) -> tuple[list[ir.Expr], "Padded"]:
        """The tests that follow none of `axes`, and the operand wherever those hold."""
        keys = {axis.key for axis in axes}
        moves = [not keys.isdisjoint(map(identity, find_all(t, ir.Var))) for t in self.tests]
        pairs = list(zip(self.tests, moves, strict=True))
        rest = Padded(tuple(test for test, moving in pairs if moving), self.inside, self.outside)
        return [test for test, moving in pairs if not moving], rest

    def is_inside(
        self, axis: Dimension, first: int, count: int, others: Sequence[Dimension]
    ) -> bool:
        """Whether the tests hold over a stretch of one axis, wherever the others are."""
        analyzer = sym.Analyzer()
        for other in others:
            start, extent = (
                (first, count) if other is axis else (0, static(other.extent) or MAX_BYTES)
            )
            analyzer.update(other.var, sym.ConstIntBound(start, start + extent - 1))
        return all(analyzer.can_prove(test) for test in self.tests)

    def holds_across(
        self, axis: Dimension, first: ir.Expr, count: int, taps: Sequence[Dimension]
    ) -> ir.Expr | None:
        """A condition under which the tests hold for a tile's rows and every tap, if there is one."""
        ends = {axis.key: (first, first + (count - 1))}
        ends |= {tap.key: (index(0), index(tap.extent - 1)) for tap in taps}
        known = {*ends, *map(identity, find_all([index(axis.extent)], ir.Var))}
        corners = []
        for test in self.tests:
            used = [*dict.fromkeys(map(identity, find_all(test, ir.Var)))]
            if not known.issuperset(used) or not _is_linear(test, [axis, *taps]):
                return None
            keys = [key for key in used if key in ends]
            places = itertools.product(*(ends[key] for key in keys))
            corners += [at(test, dict(zip(keys, place, strict=True))) for place in places]
        return tvm.te.all(*corners)

    def without_settled(self, axis: Dimension, row: int, height: int, taps: Place) -> "Padded":
        """Without the tests that hold in this row of any tile that fits within an open axis."""
        analyzer = sym.Analyzer()
        for var in find_all(axis.extent, ir.Var):
            analyzer.update(var, sym.ConstIntBound(0, MAX_BYTES))

        def is_settled(test: ir.Expr) -> bool:
            ends = index(row), axis.extent - height + row
            with analyzer.constraint_scope(axis.extent >= height):
                places = ({**taps, axis.key: end} for end in ends)
                return _is_linear(test, [axis]) and all(
                    analyzer.can_prove(at(test, place)) for place in places
                )

        return Padded(tuple(t for t in self.tests if not is_settled(t)), self.inside, self.outside)

    def value_at(self, place: Place) -> ir.Expr:
        if not self.tests:
            return at(self.inside, place)
        holds = sym.Analyzer().simplify(tvm.te.all(*(at(test, place) for test in self.tests)))
        return tirx.if_then_else(holds, at(self.inside, place), at(self.outside, place))


def _is_linear(test: ir.Expr, axes: Sequence[Dimension]) -> bool:
    """An inequality that is linear in some axes holds between any places where it does."""
    bent = find_all(test, (tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max, tirx.Cast))
    bent += [x for x in find_all(test, tirx.Mul) if static(x.a) is None and static(x.b) is None]
    is_inequality = isinstance(test, tirx.LT | tirx.LE | tirx.GT | tirx.GE)
    return is_inequality and {a.key for a in axes}.isdisjoint(map(identity, find_all(bent, ir.Var)))
