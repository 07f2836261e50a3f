"""Finds the keys that a mask of indices alone, such as a causal one, leaves visible."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import choice_of, identity, index, ir, static, substitute, tirx, tvm_ffi
from compiler_ops.schedules.attention.formulas import as_expression, is_float_cast
from compiler_ops.schedules.products import Dimension, Place
from compiler_ops.targets.linear import Apply, Linear, Symbol, linear_form, symbol_of, symbols_of

_Test = tuple[ir.Expr, bool]
"""A condition, and the answer without which the score is -inf."""


@dataclass(frozen=True)
class Limit:
    """The first visible key of a query, or the one after its last."""

    key: ir.Expr
    falls_along: frozenset[int]
    """The query axes along which it never rises. Along the others it never falls."""

    def over(self, first: Place, last: Place, highest: bool) -> ir.Expr:
        corner = {
            axis: last.get(axis, at) if (axis in self.falls_along) != highest else at
            for axis, at in first.items()
        }
        return substitute(self.key, {axis: index(at) for axis, at in corner.items()})


@dataclass(frozen=True)
class Mask:
    """Outside its limits the score is -inf.

    A box of queries is given by two corners: `first` has a position for each batch and query axis,
    and `last` one for each query axis along which the box extends, inclusive.
    """

    length: ir.Expr
    starts: tuple[Limit, ...]
    stops: tuple[Limit, ...]
    clear_score: ir.Expr
    """The score within the limits, which needs no test of them."""

    @property
    def hides_keys(self) -> bool:
        return bool(self.starts or self.stops)

    def visible_keys(self, first: Place, last: Place) -> tuple[ir.Expr, ir.Expr]:
        """The start and stop of the keys that any query in a box sees. The rest may be skipped."""
        return self._keys(first, last, widest=True)

    def clear_keys(self, first: Place, last: Place) -> tuple[ir.Expr, ir.Expr]:
        """Those of the keys that all of them see, for which `clear_score` holds."""
        return self._keys(first, last, widest=False)

    def _keys(self, first: Place, last: Place, widest: bool) -> tuple[ir.Expr, ir.Expr]:
        """Always `0 <= start <= stop <= length`."""
        stops = [limit.over(first, last, widest) for limit in self.stops]
        stop = functools.reduce(tirx.min, stops, self.length)
        stop = tirx.max(stop, index(0)) if stops else stop
        starts = [limit.over(first, last, not widest) for limit in self.starts]
        start = functools.reduce(tirx.max, starts, index(0))
        return tirx.min(start, stop) if starts else start, stop


def mask_of(
    score: ir.Expr, key: Dimension, queries: Sequence[Dimension], known: Mapping[int, Linear]
) -> Mask:
    starts: list[Limit] = []
    stops: list[Limit] = []
    settled: list[_Test] = []
    for test, answer in _tests(score):
        slack = _slack(test, answer, known)
        solved = slack and _solved(slack, symbol_of(known[key.key]))
        if not solved:
            continue
        position, is_start = solved
        trends = {axis.key: _trend(position, symbol_of(known[axis.key])) for axis in queries}
        if None not in trends.values():
            falling = frozenset(axis for axis, trend in trends.items() if trend == -1)
            (starts if is_start else stops).append(Limit(as_expression(position), falling))
            settled.append((test, answer))
    return Mask(index(key.extent), tuple(starts), tuple(stops), _given(score, settled))


def _tests(score: ir.Expr) -> Iterator[_Test]:
    """It looks through what keeps -inf: a sum, a rounding and a positive factor."""
    if choice := choice_of(score):
        condition, *arms = choice
        for answer, (shown, hidden) in ((True, arms), (False, arms[::-1])):
            if _constant(hidden) == -math.inf:
                yield from _parts(condition, answer)
                yield from _tests(shown)
    elif is_float_cast(score):
        yield from _tests(score.value)
    elif isinstance(score, tirx.Add):
        yield from _tests(score.a)
        yield from _tests(score.b)
    elif isinstance(score, tirx.Sub):
        yield from _tests(score.a)
    elif isinstance(score, tirx.Mul | tirx.Div):
        if 0 < _constant(score.b) < math.inf:
            yield from _tests(score.a)
        elif isinstance(score, tirx.Mul) and 0 < _constant(score.a) < math.inf:
            yield from _tests(score.b)


def _constant(value: ir.Expr) -> float:
    """NaN if it is none."""
    while is_float_cast(value) and math.isinf(_constant(value.value)):
        value = value.value
    if is_float_cast(value) and value.ty.dtype.bits >= value.value.ty.dtype.bits:
        return _constant(value.value)
    return float(value.value) if isinstance(value, tirx.FloatImm) else math.nan


def _parts(condition: ir.Expr, answer: bool) -> Iterator[_Test]:
    if isinstance(condition, tirx.Not):
        yield from _parts(condition.a, not answer)
    elif isinstance(condition, tirx.And if answer else tirx.Or):
        yield from _parts(condition.a, answer)
        yield from _parts(condition.b, answer)
    else:
        yield condition, answer


def _slack(test: ir.Expr, answer: bool, known: Mapping[int, Linear]) -> Linear | None:
    """What is 0 or more just where an inequality of indices has that answer."""
    if not isinstance(test, tirx.LT | tirx.LE | tirx.GT | tirx.GE):
        return None
    sides = (test.a, test.b) if isinstance(test, tirx.LT | tirx.LE) else (test.b, test.a)
    low, high = (linear_form(side, known) for side in sides)
    if low is None or high is None:
        return None
    slack = high - low - int(isinstance(test, tirx.LT | tirx.GT))
    return slack if answer else slack * -1 - 1


def _solved(slack: Linear, key: Symbol) -> tuple[Linear, bool] | None:
    """The key at which a slack changes its sign, and whether it is the first that is visible."""
    moving = [(atom, weight) for atom, weight in slack.terms.items() if key in symbols_of(atom)]
    if len(moving) != 1:
        return None
    ((atom, weight),) = moving
    rest = slack - Linear(0, moving)
    edge = (rest // weight) * -1 if weight > 0 else rest // -weight + 1
    if not isinstance(atom, Apply):
        return edge, weight > 0
    if atom.op != "floordiv" or (atom.right.value or 0) <= 0:
        return None
    beyond = atom.left - edge * atom.right  # Blocks of keys, as in `key // 64 <= query // 64`.
    return _solved(beyond if weight > 0 else beyond * -1 - 1, key)


def _trend(form: Linear, axis: Symbol) -> int | None:
    """1 if it never falls along an axis, -1 if it never rises, and None if it may do both."""
    trends: set[int | None] = set()
    for atom, weight in form.terms.items():
        if axis not in symbols_of(atom):
            continue
        own: int | None = 1
        if isinstance(atom, Apply):
            is_quotient = atom.op == "floordiv" and (atom.right.value or 0) > 0
            own = _trend(atom.left, axis) if is_quotient else None
        trends.add(own and own * (1 if weight > 0 else -1))
    return None if len(trends) > 1 else next(iter(trends), 1)


def _given(score: ir.Expr, settled: Sequence[_Test]) -> ir.Expr:
    answers = {identity(test): answer for test, answer in settled}

    def folded(node: Any) -> ir.Expr:
        if identity(node) in answers:
            return tirx.const(answers[identity(node)])
        if (choice := choice_of(node)) and static(choice[0]) is not None:
            return choice[1] if static(choice[0]) else choice[2]
        if isinstance(node, tirx.Not) and static(node.a) is not None:
            return tirx.const(not static(node.a))
        if isinstance(node, tirx.And | tirx.Or):
            for side, other in ((node.a, node.b), (node.b, node.a)):
                if static(side) is not None:
                    return other if bool(static(side)) == isinstance(node, tirx.And) else side
        return node

    return tvm_ffi.structural_map(score, (ir.Expr, folded)) if settled else score
