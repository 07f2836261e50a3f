"""For each kind of stage, the gradients of the formulas in it, from those of its results."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    choice_of,
    dtype_of,
    identity,
    index,
    ir,
    literal,
    static,
    te,
    tirx,
)
from compiler_ops.declaration.formulas import distinct_nodes, is_load, tensors_read
from compiler_ops.declaration.irregular import Scan, Scatter, scatter
from compiler_ops.declaration.stage import Axis, Reducer
from compiler_ops.declaration.translate import key_of
from compiler_ops.errors import UnsupportedError
from compiler_ops.gradients.chain_rule import Adjoint
from compiler_ops.gradients.recurrences import Gradients, Recurrence
from compiler_ops.gradients.rewriting import (
    Rewriter,
    Values,
    all_of,
    as_index,
    at,
    axes_over,
    constant,
    converted,
    extents,
    flat_position,
    position_dtype,
    uses,
    variables,
    where,
    wide,
)
from compiler_ops.schedules.loops import typical_size


@dataclass
class Formulas:
    """What a stage computes at each step of a loop nest, each with its gradient."""

    nest: Sequence[Axis]
    seeds: list[tuple[ir.Expr, Adjoint]] = field(default_factory=list)
    stored: ir.Expr | None = None
    """Where the first one's value can be read."""


def of_compute(rewriter: Rewriter, op: te.ComputeOp, upstream: Gradients) -> Formulas:
    if isinstance(op.body[0], tirx.Reduce):
        return _Reduction(rewriter, op).formulas(upstream)
    nest, values = _nest_of(op.axis)
    place = variables(nest)
    seeds = [
        (rewriter.substitute(body, values), Adjoint(g(*place)))
        for body, g in zip(op.body, upstream, strict=True)
        if g is not None
    ]
    is_exact = len(op.body) == 1 and dtype_of(op.body[0]) not in dtypes.HALVES
    return Formulas(nest, seeds, op.output(0)(*place) if is_exact else None)


def of_scan(
    rewriter: Rewriter, form: Scan, results: Sequence[te.Tensor], upstream: Gradients
) -> Formulas:
    own = _Reduction(rewriter, form.reduction)
    nest = [*own.kept[: form.axis], *own.swept, *own.kept[form.axis :]]
    terms = [rewriter.compute(nest, term, f"{own.name}_term") for term in own.terms]
    recurrence = Recurrence(rewriter, own.reducer, terms, form.axis, own.name, form.reverse)
    return Formulas(
        nest, _seeds(own.terms, recurrence.backward(results, upstream), variables(nest))
    )


def of_scatter(
    rewriter: Rewriter, form: Scatter, result: te.Tensor, g: te.Tensor
) -> list[Formulas]:
    """For what it starts as, and for the updates."""
    nest, values = _nest_of(form.axes)
    value, counts, *place = (
        rewriter.substitute(part, values) for part in (form.value, form.where, *form.place)
    )
    element, name = axes_over(result.shape), f"{result.op.name}_grad"
    here = variables(element)
    start = form.start(*here)

    def updated(reducer: str, first: ir.Expr, term: ir.Expr) -> te.Tensor:
        def update(*i: ir.Var) -> tuple[object, ...]:
            own, is_due, *to = (rewriter.substitute(x, at(nest, i)) for x in (term, counts, *place))
            return to, own, is_due

        return scatter(rewriter.compute(element, first, name), extents(nest), update, reducer, name)

    def count(holds: ir.Expr) -> ir.Expr:
        return converted(holds, str(g.dtype))

    of_start, of_value = Adjoint(g(*here)), Adjoint(g(*place))
    if form.reducer == "assign":
        step = converted(flat_position(nest), position_dtype(nest))
        last = updated("assign", literal(-1, dtype_of(step)), step)
        of_start = of_start.under(last(*here) < 0)
        of_value = of_value.under(tirx.EQ(last(*place), step))
    elif form.reducer in ("max", "min"):
        wins = tirx.EQ(start, result(*here)), tirx.EQ(value, result(*place))
        ties = updated("add", *map(count, wins))
        of_start = Adjoint(g(*here) / ties(*here), wins[:1])
        of_value = Adjoint(g(*place) / ties(*place), wins[1:])
    elif form.reducer == "mul":
        factors = wide(start), wide(value)
        are_zero = [tirx.EQ(x, constant(0, x)) for x in factors]
        rests = [tirx.Select(z, constant(1, x), x) for z, x in zip(are_zero, factors, strict=True)]
        zeros, product = updated("add", *map(count, are_zero)), updated("mul", *rests)
        of_start, of_value = (
            Adjoint(g(*to) * (product(*to) / rest), (tirx.EQ(zeros(*to), count(is_zero)),))
            for to, rest, is_zero in zip((here, place), rests, are_zero, strict=True)
        )
    due = Adjoint(of_value.value).under(counts, *of_value.conditions)
    return [Formulas(element, [(start, of_start)]), Formulas(nest, [(value, due)])]


class _Reduction:
    def __init__(self, rewriter: Rewriter, op: te.ComputeOp) -> None:
        self._rewriter, self._op, self.name = rewriter, op, f"{op.name}_grad"
        reduce, combiner = op.body[0], op.body[0].combiner
        (self.kept, outer), (self.swept, inner) = _nest_of(op.axis), _nest_of(reduce.axis, "k")
        self.terms = [rewriter.substitute(term, outer | inner) for term in reduce.source]
        counts = rewriter.substitute(reduce.condition, outer | inner)
        self._conditions = [] if static(counts) == 1 else [counts]
        parts = combiner.lhs, combiner.rhs, combiner.result, combiner.identity_element
        self.reducer = Reducer(*map(tuple, parts))
        if any(map(tensors_read, (*self.reducer.results, *self.reducer.identities))):
            raise UnsupportedError("its reducer reads a tensor")

    def formulas(self, upstream: Gradients) -> Formulas:
        nest, g = [*self.kept, *self.swept], upstream[0]
        if g is None or self.reducer.builtin not in (tirx.Add, tirx.Min, tirx.Max):
            return Formulas(nest, self._by_steps(upstream))
        own = Adjoint(g(*variables(self.kept))).under(*self._conditions)
        if self.reducer.builtin is tirx.Add or not self.swept:
            return Formulas(nest, [(self.terms[0], own)])
        if self._first_wins():
            return self._to_first(own)
        return Formulas(nest, [(self.terms[0], self._shared_by_ties(own))])

    def _first_wins(self) -> bool:
        """As in PyTorch, a window gives its gradient to one tap, and a row shares it out."""
        loads = filter(is_load, distinct_nodes(self.terms[0]))
        return key_of(self._op.output(0)) in self._rewriter.hints.first_wins or any(
            uses(position, self.kept) and uses(position, self.swept)
            for load in loads
            for position in [*load.args][1:]
        )

    def _total(self, reducer: Callable[..., ir.Expr], term: ir.Expr, name: str) -> ir.Expr:
        tensor = self._rewriter.reduce(reducer, self.kept, self.swept, term, self._conditions, name)
        return tensor(*variables(self.kept))

    def _is_extreme(self) -> ir.Expr:
        """Where there is a NaN, that is the result."""
        term = self.terms[0]
        if dtype_of(term) in dtypes.HALVES:
            term = tirx.Cast(dtype_of(term), term)  # The result has been rounded.
        result = self._op.output(0)(*variables(self.kept))
        return tirx.Or(tirx.EQ(term, result), tirx.NE(term, term))

    def _shared_by_ties(self, own: Adjoint) -> Adjoint:
        wins = self._is_extreme()
        ties = self._total(te.sum, converted(wins, "int32"), f"{self._op.name}_ties")
        each = own.value / converted(te.max(ties, 1), dtype_of(own.value))
        share = self._rewriter.compute(self.kept, each, self.name)(*variables(self.kept))
        return Adjoint(share, own.conditions).under(wins)

    def _to_first(self, own: Adjoint) -> Formulas:
        dtype = position_dtype(self.swept)
        tap, none = converted(flat_position(self.swept), dtype), te.max_value(dtype)
        first = self._total(te.min, tirx.Select(self._is_extreme(), tap, none), "first_extreme")
        first = self._past_the_border(first, tap)
        nest, term = [*self.kept, *self.swept], self.terms[0]
        sizes = [typical_size(load.args[0].shape) for load in distinct_nodes(term) if is_load(load)]
        if typical_size(extents(nest)) <= max(sizes, default=0):
            return Formulas(nest, [(term, own.under(tirx.EQ(first, tap)))])
        # Where windows overlap, one update for each is far less work than a test of every tap.
        winner, at_winner = (
            self._unravelled(te.max(first, 0).astype(INDEX)),
            self._rewriter.substitute,
        )
        conditions = (at_winner(condition, winner) for condition in own.conditions)
        return Formulas(
            self.kept,
            [(at_winner(term, winner), Adjoint(own.value).under(first < none, *conditions))],
        )

    def _past_the_border(self, first: ir.Expr, tap: ir.Expr) -> ir.Expr:
        """A border of infinities only stands for missing taps, so it must not win a tie."""
        rewriter = self._rewriter
        is_pixel, _, border = choice_of(rewriter.without_padding(self.terms[0])) or [None] * 3
        neutral = -math.inf if self.reducer.builtin is tirx.Max else math.inf
        if not isinstance(border, tirx.FloatImm) or border.value != neutral:
            return first
        tests = all_of([*self._conditions, is_pixel])
        if tensors_read(tests):
            return first
        # This is the same for every channel, and so costs less than a test of each tap would.
        axes = [axis for axis in self.kept if uses(tests, [axis])]
        inside = rewriter.reduce(te.min, axes, self.swept, tap, [tests], "first_inside")
        result = self._op.output(0)(*variables(self.kept))
        value = tirx.Select(tirx.EQ(result, border), inside(*variables(axes)), first)
        return rewriter.compute(self.kept, value, "first_pixel")(*variables(self.kept))

    def _unravelled(self, step: ir.Expr) -> Values:
        """The reduced axes, so many steps into their row-major order."""
        place: list[ir.Expr] = []
        for axis in reversed(self.swept):
            side = te.max(axis.extent, 1)
            place, step = [step % side, *place], step // side
        return at(self.swept, place)

    def _by_steps(self, upstream: Gradients) -> list[tuple[ir.Expr, Adjoint]]:
        """Any other reducer's result is the last of its running totals."""
        rewriter, reducer, terms = self._rewriter, self.reducer, list(self.terms)
        (step,) = axes_over([functools.reduce(lambda a, b: a * b, extents(self.swept), index(1))])
        steps, unravelled = [*self.kept, step], self._unravelled(step.var)
        if self._conditions:
            counts, tested = tirx.Var("counts", "bool"), all_of(self._conditions)
            pairs = zip(reducer.results, reducer.left, strict=True)
            results = tuple(tirx.Select(counts, new, old) for new, old in pairs)
            reducer = Reducer(reducer.left, (*reducer.right, counts), results, reducer.identities)
            terms = [*(tirx.Select(tested, x, literal(0, dtype_of(x))) for x in terms), tested]
        values = [
            rewriter.compute(steps, rewriter.substitute(x, unravelled), self.name) for x in terms
        ]
        recurrence = Recurrence(rewriter, reducer, values, len(self.kept), self.name, False, True)
        is_last = tirx.EQ(step.var, step.extent - 1)
        last = [
            None
            if g is None
            else rewriter.compute(steps, where([is_last], g(*variables(self.kept))), self.name)
            for g in upstream
        ]
        gradients = recurrence.backward(recurrence.states_in_turn(), last)
        seeds = _seeds(self.terms, gradients, [*variables(self.kept), flat_position(self.swept)])
        return [(term, own.under(*self._conditions)) for term, own in seeds]


def _seeds(
    terms: Sequence[ir.Expr], gradients: Gradients, place: Sequence[ir.Expr]
) -> list[tuple[ir.Expr, Adjoint]]:
    pairs = zip(terms, gradients, strict=False)
    return [(term, Adjoint(g(*place))) for term, g in pairs if g is not None]


def _nest_of(
    declared: Sequence[tirx.IterVar], name: str = "i"
) -> tuple[list[Axis], dict[int, ir.Expr]]:
    """Axes that count from 0, and what each declared one is in terms of them."""
    nest = axes_over([own.dom.extent for own in declared], name)
    pairs = zip(declared, nest, strict=True)
    return nest, {identity(own.var): axis.var + as_index(own.dom.min) for own, axis in pairs}
