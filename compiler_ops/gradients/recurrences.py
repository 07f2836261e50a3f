"""The gradient of running totals, `state[t] = reducer(state[t - 1], term[t])`, for any reducer.

That of a state is its own upstream gradient plus a matrix times that of the next state. Such affine
maps compose, so all of them come from one scan in the other direction.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import T, dtype_of, identity, ir, substitute, te, tirx
from compiler_ops.declaration.backward import with_backward
from compiler_ops.declaration.irregular import scan
from compiler_ops.declaration.sequential import sequential
from compiler_ops.declaration.stage import Axis, Reducer
from compiler_ops.gradients.chain_rule import Adjoint, backpropagate
from compiler_ops.gradients.rewriting import (
    Rewriter,
    axes_over,
    constant,
    converted,
    is_float,
    tensor_of,
    variables,
    where,
)

Gradients = Sequence[te.Tensor | None]


@dataclass(frozen=True)
class Recurrence:
    rewriter: Rewriter
    reducer: Reducer
    terms: Sequence[te.Tensor]
    axis: int
    name: str
    reverse: bool = False
    from_identity: bool = False
    """Whether the first state is the reducer's of its identity and a term, and not just that term."""

    def states_in_turn(self) -> list[te.Tensor]:
        """Along the last axis, with no regrouping, as a reducer that is not associative needs."""
        reducer, terms = self.reducer, self.terms
        *rows, steps = shape = list(terms[0].shape)

        def advance(given: Sequence[Any], step: ir.Expr) -> None:
            *buffers, row = given
            states, first = buffers[len(terms) :], tirx.EQ(step, tirx.const(0, dtype_of(step)))
            before = [
                tirx.Select(first, unit, state[(*row, step - 1)])
                for unit, state in zip(reducer.identities, states, strict=True)
            ]
            values = self._operands(before, [x[(*row, step)] for x in buffers[: len(terms)]])
            for state, result in zip(states, reducer.results, strict=True):
                T.buffer_store(state, substitute(result, values), [*row, step])

        def running_totals(*given: Any) -> None:
            for step in range(steps):
                advance(given, step)

        starts = [tensor_of(shape, lambda *_, x=x: x, self.name) for x in reducer.identities]
        states = sequential(running_totals, reads=terms, updates=starts, over=rows)
        return with_backward(states, terms, lambda *upstream: self.backward(states, upstream))

    def backward(self, states: Sequence[te.Tensor], upstream: Gradients) -> Gradients:
        """The gradient of each term."""
        if self.reducer.builtin is tirx.Add and not self.from_identity:
            return [scan(te.sum, upstream[0], self.axis, reverse=not self.reverse, name=self.name)]
        axes = axes_over(states[0].shape)
        floats = [n for n, state in enumerate(states) if is_float(state)]
        dtype = max((dtypes.computed_in(str(states[n].dtype)) for n in floats), key=dtypes.itemsize)
        zero = tirx.FloatImm(dtype, 0)
        here, (earlier, has_earlier), (later, has_later) = (
            variables(axes),
            self._neighbour(axes, -1),
            self._neighbour(axes, 1),
        )

        def tensor(value: ir.Expr) -> te.Tensor:
            return self.rewriter.compute(axes, value, self.name)

        onward = self._operands([x(*here) for x in states], [x(*later) for x in self.terms])
        slopes = [self._slopes(n, onward, zero) for n in floats]
        lefts = [self.reducer.left[n] for n in floats]
        matrix = [where([has_later], row(left)) for left in lefts for row in slopes]
        offsets = [
            zero if (g := upstream[n]) is None else converted(g(*here), dtype) for n in floats
        ]
        maps = list(map(tensor, (*matrix, *offsets)))
        totals = scan(_composing(len(floats)), maps, self.axis, reverse=not self.reverse)
        own = {n: total(*here) for n, total in zip(floats, totals[len(matrix) :], strict=True)}

        pairs = zip(states, self.reducer.identities, strict=True)
        before = [tirx.Select(has_earlier, state(*earlier), unit) for state, unit in pairs]
        inward = self._operands(before, [x(*here) for x in self.terms])
        of_terms = [self._slopes(n, inward, zero) for n in floats]

        def of(right: ir.Var) -> ir.Expr:
            return _dot([row(right) for row in of_terms], [own[n] for n in floats])

        return [
            tensor(of(right) if self.from_identity else tirx.Select(has_earlier, of(right), own[n]))
            if n in floats
            else None
            for n, right in enumerate(self.reducer.right)
        ]

    def _neighbour(self, axes: Sequence[Axis], step: int) -> tuple[list[ir.Expr], ir.Expr]:
        """The place so many steps on, and whether there is one."""
        place, along = variables(axes), axes[self.axis]
        place[self.axis] = moved = along.var + (-step if self.reverse else step)
        return place, moved >= 0 if (step < 0) != self.reverse else moved < along.extent

    def _operands(self, states: Sequence[ir.Expr], terms: Sequence[ir.Expr]) -> dict[int, ir.Expr]:
        names = (*self.reducer.left, *self.reducer.right)
        return dict(zip(map(identity, names), (*states, *terms), strict=True))

    def _slopes(
        self, number: int, operands: dict[int, ir.Expr], zero: ir.Expr
    ) -> Callable[[ir.Var], ir.Expr]:
        """For an operand of the reducer, the derivative of one result by it."""
        rewriter, results = self.rewriter, list(self.reducer.results)
        if self.reducer.builtin in (tirx.Min, tirx.Max):  # As in PyTorch, the last of equals wins.
            (state,), (term,) = self.reducer.left, self.reducer.right
            stays = state > term if self.reducer.builtin is tirx.Max else state < term
            results = [tirx.Select(stays, state, term)]
        seeds = [(rewriter.substitute(results[number], {}), Adjoint(constant(1, zero)))]
        found = {
            identity(var): converted(where(own.conditions, own.value), dtype_of(zero))
            for var, own in backpropagate(seeds, lambda x: identity(x) in operands, rewriter.hints)
        }
        return lambda var: rewriter.substitute(found.get(identity(var), zero), operands)


def _dot(row: Sequence[ir.Expr], column: Sequence[ir.Expr]) -> ir.Expr:
    """A zero stops even an infinity, such as an overflow further along a running product."""

    def times(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        product, zero = tirx.Mul(a, b), constant(0, a)
        has_zero = tirx.Or(tirx.EQ(a, zero), tirx.EQ(b, zero))
        # Only a NaN is replaced, so that a zero keeps its second derivative.
        return tirx.Select(tirx.And(has_zero, tirx.NE(product, product)), zero, product)

    return functools.reduce(tirx.Add, map(times, row, column))


def _composing(size: int) -> Callable[..., Any]:
    """The reducer of affine maps, each a row-major matrix and then an offset."""
    span = range(size)

    def dot(outer: Sequence[ir.Expr], row: int, column: Sequence[ir.Expr]) -> ir.Expr:
        return _dot(outer[row * size : (row + 1) * size], column)

    def compose(inner: Sequence[ir.Expr], outer: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        matrix = (dot(outer, r, inner[c : size * size : size]) for r in span for c in span)
        return *matrix, *(dot(outer, r, inner[-size:]) + outer[size * size + r] for r in span)

    def unchanged(dtype: str, *_: str) -> tuple[ir.Expr, ...]:
        entries = [*(r == c for r in span for c in span), *[0] * size]
        return tuple(tirx.FloatImm(dtype, float(entry)) for entry in entries)

    return te.comm_reducer(compose, unchanged, "compose")
