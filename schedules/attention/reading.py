"""Recognises an attention by its structure, working back from its second product.

That product's term must be a power, `exp(score - shift)`, times other factors. Those that do not
follow the keys move out of the sum, into the epilogue. So does the shift: the kernel's own powers are
taken from the row's maximum, and differ from the declared ones by `exp(peak - shift)`.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    choice_of,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    s_tir,
    static,
    sym,
    tirx,
    tvm_ffi,
)
from compiler_ops.schedules.attention.description import Attention
from compiler_ops.schedules.attention.formulas import (
    Formulas,
    follows,
    is_float_cast,
    is_map,
    unrounded,
    unwidened,
    without_detour,
)
from compiler_ops.schedules.attention.masks import mask_of
from compiler_ops.schedules.candidate import Decline, Workload
from compiler_ops.schedules.loops import stand_ins_for
from compiler_ops.schedules.products import Dimension, Operand, dimension, size, span, unravel
from compiler_ops.targets.stages import combiner_of


def read_attention(function: tirx.PrimFunc) -> Attention:
    """The last attention in a kernel that has no schedule yet. Declines if there is none."""
    formulas, reason = Formulas(function), Decline("no sum of products is weighted by a softmax")
    for block in reversed(formulas.blocks):
        if combiner_of(block) is tirx.Add and dtype_of(block.body.value) in dtypes.FLOATS:
            try:
                if found := _Reader(function, formulas, block).with_groups_apart():
                    return found
            except Decline as objection:
                reason = objection
    raise reason


def nests_around(
    root: s_tir.SBlock, others: Sequence[str], written: Sequence[ir.Var]
) -> tuple[list[tirx.Stmt], list[tirx.Stmt]]:
    """The other loop nests that can run before the attention, and those that need its results."""
    sides: tuple[list[tirx.Stmt], list[tirx.Stmt]] = [], []
    derived = set(map(identity, written))
    for nest in root.body.seq:
        (block,) = find_all(nest, s_tir.SBlock)
        if block.name_hint in others:
            is_later = any(identity(region.source) in derived for region in block.reads)
            derived.update(identity(region.source) for region in block.writes if is_later)
            sides[is_later].append(nest)
    return sides


def accepts_attention(
    condition: Callable[[Attention, Workload], bool | str],
) -> Callable[[Workload], bool | str]:
    """Makes a schedule's `when` from a condition on the attention."""

    def when(workload: Workload) -> bool | str:
        try:
            return condition(read_attention(workload.function), workload)
        except Decline as reason:
            return str(reason)

    return when


@dataclass(frozen=True)
class _Step:
    """Something linear that is done to a power: a product, a quotient, or a choice of it or 0."""

    kind: Any
    operand: ir.Expr

    def applied(self, value: ir.Expr) -> ir.Expr:
        if self.kind is tirx.Select:
            return tirx.Select(self.operand, value, tirx.const(0, dtype_of(value)))
        return self.kind(value, self.operand.astype(dtype_of(value)))


def _powers(term: ir.Expr) -> Iterator[tuple[ir.Expr, list[_Step], set[str]]]:
    """Each `exp` that a term is linear in, the steps from it, and the dtypes on the way."""
    ways: list[tuple[ir.Expr, list[_Step]]] = []
    if isinstance(term, ir.Call) and term.op.name.endswith(".exp"):
        yield term, [], {dtype_of(term)}
    elif is_float_cast(term):
        ways = [(term.value, [])]
    elif isinstance(term, tirx.Mul):
        ways = [(term.a, [_Step(tirx.Mul, term.b)]), (term.b, [_Step(tirx.Mul, term.a)])]
    elif isinstance(term, tirx.Div):
        ways = [(term.a, [_Step(tirx.Div, term.b)])]
    elif isinstance(term, tirx.Select) or (choice_of(term) and not _guards_loads(term)):
        condition, yes, no = choice_of(term)  # type: ignore[misc]
        for test, kept, other in ((condition, yes, no), (tirx.Not(condition), no, yes)):
            if _is_zero(other):
                ways.append((kept, [_Step(tirx.Select, test)]))
    for inner, last in ways:
        for power, steps, passed in _powers(inner):
            yield power, steps + last, passed | {dtype_of(term)}


def _guards_loads(choice: ir.Expr) -> bool:
    """A test of indices may be all that keeps the reads under it in bounds."""
    return not find_all(choice.args[0], ir.TensorLoad)


def _is_zero(value: ir.Expr) -> bool:
    value = unrounded(value)
    return isinstance(value, tirx.FloatImm) and value.value == 0


def _is_same(a: ir.Expr, b: ir.Expr) -> bool:
    return bool(tvm_ffi.structural_equal(a, b))


def _factors(term: ir.Expr) -> list[ir.Expr]:
    return [*_factors(term.a), *_factors(term.b)] if isinstance(term, tirx.Mul) else [term]


def _replaced(root: Any, meaning: Callable[[ir.TensorLoad], ir.Expr | None]) -> Any:
    def each(load: ir.TensorLoad) -> ir.Expr:
        value = meaning(load)
        return load if value is None else value.astype(dtype_of(load))

    return tvm_ffi.structural_map(root, [(ir.TensorLoad, each), (tirx.Cast, without_detour)])


class _Reader:
    """Reads one block as the second product."""

    def __init__(self, function: tirx.PrimFunc, formulas: Formulas, second: s_tir.SBlock) -> None:
        self._function, self._formulas, self._second = function, formulas, second
        self._stand_ins = stand_ins_for(function)

    def with_groups_apart(self) -> Attention | None:
        """Heads that share their keys and values become a query axis."""
        found = self._read({})
        if found is None:
            return None
        for axis in found.batch:
            divisions = find_all([found.k.value, found.v.value], tirx.FloorDiv)
            members = min((static(x.b) or 1 for x in divisions if follows(x.a, [axis])), default=1)
            if members > 1 and isinstance(axis.extent, int) and axis.extent % members == 0:
                apart = self._read({axis.key: members})
                if apart and len(apart.queries) > len(found.queries):
                    return apart
        return found

    def _axis(self, var: ir.Var, extent: Any) -> Dimension:
        return self._formulas.add(dimension(var, extent, self._stand_ins))

    def _read(self, groups: Mapping[int, int]) -> Attention | None:
        self._spatial: list[Dimension] = []
        place, keys = {}, []
        for own in self._second.iter_vars:
            var, extent = own.var, own.dom.extent
            place[identity(var)] = var
            if static(extent) == 1:
                place[identity(var)] = index(0)
            elif own.iter_type == tirx.IterVar.CommReduce:
                keys.append(self._axis(var, extent))
            elif members := groups.get(identity(var)):
                group = self._axis(tirx.Var("group", INDEX), int(extent) // members)
                member = self._axis(tirx.Var("member", INDEX), members)
                place[identity(var)] = group.var * members + member.var
                self._spatial += [group, member]
            else:
                self._spatial.append(self._axis(var, extent))
        if len(keys) != 1:
            return None
        (self._key,) = keys
        store = self._second.body
        self._at = [self._formulas.normal(place[identity(var)]) for var in store.indices]
        term = unwidened(self._formulas.expanded(store.value.b, place))
        for power, steps, passed in _powers(term):
            if steps and (softmax := self._softmax(power)):
                return self._described(power, *softmax, steps, passed, dtype_of(term))
        return None

    def _softmax(self, power: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
        """The score and the shift, if the shift is made from the scores' maximum."""
        exponent = unrounded(power.args[0])
        is_clamped = isinstance(exponent, tirx.Min) and _is_zero(exponent.b)
        exponent = unrounded(exponent.a) if is_clamped else exponent
        if not isinstance(exponent, tirx.Sub) or follows(exponent.b, [self._key]):
            return None
        score, shift = unwidened(exponent.a), unwidened(exponent.b)
        loads = [shift] if is_clamped else find_all(shift, ir.TensorLoad)
        return (score, shift) if any(self._is_peak(load, score) for load in loads) else None

    def _is_peak(self, load: ir.Expr, score: ir.Expr) -> bool:
        if not isinstance(load, ir.TensorLoad):
            return False
        term = self._formulas.term_along(load, tirx.Max, self._key)
        return term is not None and _is_same(unwidened(term), score)

    def _described(
        self,
        power: ir.Expr,
        score: ir.Expr,
        shift: ir.Expr,
        steps: Sequence[_Step],
        passed: set[str],
        term_dtype: str,
    ) -> Attention:
        formulas, key, dtype = self._formulas, self._key, dtypes.computed_in(term_dtype)
        if dtypes.itemsize(dtype_of(score)) > dtypes.itemsize(dtype):
            raise Decline("the scores are wider than the values that they weigh")
        peak, norm, total, own_power = (
            tirx.Var(name, dtype) for name in ("peak", "norm", "total", "power")
        )
        values = [axis for axis in self._spatial if not follows(power, [axis])]
        statistics: dict[int, tuple[ir.TensorLoad, ir.Expr]] = {}

        def declared(own: ir.Expr) -> ir.Expr:
            """A sum of the kernel's powers, as a sum of the declared ones."""
            gap = tirx.Sub(peak, _replaced(shift, peak_in).astype(dtype))
            if isinstance(shift, ir.TensorLoad):  # The gap is 0, or NaN for an infinite peak.
                return tirx.Add(own, tirx.Sub(peak, peak))
            return tirx.Mul(own, tirx.exp(gap))

        def unless_empty(value: ir.Expr) -> ir.Expr:
            if isinstance(key.extent, int):
                return value
            return tirx.Select(key.extent > 0, value, tirx.const(0, dtype))

        def peak_in(load: ir.TensorLoad) -> ir.Expr | None:
            if not self._is_peak(load, score):
                return None
            return statistics.setdefault(identity(load.source), (load, peak))[1]

        def statistic_in(load: ir.TensorLoad) -> ir.Expr | None:
            term = formulas.term_along(load, tirx.Add, key)
            if term is None or not _is_same(unrounded(term), power):
                return peak_in(load)
            meaning = load, unless_empty(declared(norm))
            return statistics.setdefault(identity(load.source), meaning)[1]

        steps = [replace(step, operand=_replaced(step.operand, statistic_in)) for step in steps]
        inside = [step for step in steps if follows(step.operand, [key])]
        of_values = [step for step in inside if follows(step.operand, values)] or inside[-1:]
        if not of_values or any(step.kind is not tirx.Mul for step in of_values):
            raise Decline("the softmax does not multiply any values")
        if follows([step.operand for step in inside], [peak, norm]):
            raise Decline("a weight is more than its power times a factor for its row")
        v = functools.reduce(tirx.Mul, (step.operand.astype(dtype) for step in of_values))
        weight, summed = own_power, declared(total)
        for step in steps:
            if not any(step is other for other in inside):
                summed = step.applied(summed)
            elif not any(step is other for other in of_values):
                weight = step.applied(weight)

        last, store = self._epilogue()
        finish = _replaced(
            store,
            lambda load: (
                unless_empty(summed)
                if load.source.same_as(self._second.body.buffer)
                else statistic_in(load)
            ),
        )
        first, product, depth, q, k, own_score = self._first_product(score)
        own_score = own_score.astype(dtype)
        # An axis that only the weights' own factors follow still needs weights of its own.
        values = [axis for axis in values if not follows(weight, [axis])]
        rows = [axis for axis in self._spatial if axis not in values]
        queries = [axis for axis in rows if not follows([k, v], [axis])]
        stores, others = self._rest(
            [q, k, v, own_score, weight, finish.value], finish.buffer, statistics, first, rows
        )
        names = [str(block.name_hint) for block in formulas.blocks]
        half = dtype_of(unwidened(v))
        may_round = half in dtypes.HALVES and half in (*passed, dtype_of(finish.value))
        return Attention(
            tuple(axis for axis in rows if axis not in queries),
            tuple(queries),
            key,
            depth,
            tuple(values),
            Operand(q),
            Operand(k),
            Operand(v),
            product=product,
            score=own_score,
            mask=mask_of(own_score, key, queries, formulas.known),
            power=own_power,
            weight=weight,
            rounding=half if may_round else None,
            peak=peak,
            norm=norm,
            total=total,
            finish=finish,
            statistics=stores,
            blocks=(*(name for name in names if name not in (*others, last)), last),
            others=others,
            stand_ins=self._stand_ins,
        )

    def _first_product(self, score: ir.Expr) -> tuple[Any, ...]:
        """Its buffer, a variable for its total, its depth, its operands, and the score from that."""
        formulas, key = self._formulas, self._key
        for load in find_all(score, ir.TensorLoad):
            found = formulas.reduction(load, tirx.Add)
            if found is None or not follows(load, [key]) or not formulas.is_inside(load, score):
                continue
            parts = [dimension(x.var, x.dom.extent, self._stand_ins) for x in found.axes]
            depth = formulas.add(Dimension(tirx.Var("depth", INDEX), size(parts), span(parts)))
            term = unwidened(found.term)
            dtype = dtypes.computed_in(dtype_of(term))
            place = unravel(depth.var, parts)
            factors = [formulas.expanded(x, place).astype(dtype) for x in _factors(term)]
            product = tirx.Var("product", dtype)
            # A third factor, such as a scale inside the sum, waits until after it.
            later = [x for x in factors if len(factors) > 2 and not follows(x, [depth])]
            sides: tuple[list[ir.Expr], list[ir.Expr]] = [], []
            for factor in factors:
                if not any(map(factor.same_as, later)):
                    sides[follows(factor, [key])].append(factor)
            if not all(sides):
                continue
            q, k = (functools.reduce(tirx.Mul, side) for side in sides)
            whole = functools.reduce(tirx.Mul, later, product)
            own = _replaced(score, functools.partial(_if_same, load, whole))
            return load.source, product, depth, q, k, own
        raise Decline("the scores are not made from a sum of products with the keys")

    def _epilogue(self) -> tuple[str, tirx.BufferStore]:
        """The last map that finishes the totals one for one, and its store in the product's axes."""
        formulas, totals = self._formulas, self._second.body.buffer
        places = {identity(totals): self._at}
        best = self._second, tirx.BufferStore(totals, tirx.BufferLoad(totals, self._at), self._at)
        for block in formulas.blocks:
            loads = [x for x in find_all(block.body, ir.TensorLoad) if identity(x.source) in places]
            if not loads or block.same_as(self._second):
                continue
            place = _place_of(block, loads, places) if is_map(block) else None
            if place is None or not formulas.parameters.isdisjoint(places):
                break
            value = formulas.expanded(block.body.value, place)
            left = [x.source for x in find_all(value, ir.TensorLoad)]
            if any(identity(x) in places and not x.same_as(totals) for x in left):
                break
            at = [place[identity(var)] for var in block.body.indices]
            places[identity(block.body.buffer)] = at
            is_read_later = any(
                identity(region.source) in places and not region.source.same_as(block.body.buffer)
                for other in formulas.blocks
                if identity(other.writes[0].source) not in places
                for region in other.reads
            )
            if not is_read_later:
                best = block, tirx.BufferStore(block.body.buffer, value, at)
        return str(best[0].name_hint), best[1]

    def _rest(
        self,
        formulas_read: Sequence[ir.Expr],
        result: ir.Var,
        statistics: Mapping[int, tuple[ir.TensorLoad, ir.Expr]],
        first: ir.Var,
        rows: Sequence[Dimension],
    ) -> tuple[tuple[tirx.BufferStore, ...], tuple[str, ...]]:
        """The statistics that other blocks need, and the names of those blocks."""
        formulas = self._formulas
        read = [load.source for load in find_all(list(formulas_read), ir.TensorLoad)]
        made = [result, *(load.source for load, _ in statistics.values())]
        wanted = [*read, *filter(tirx.is_buffer_var, self._function.params)]
        others = formulas.needed_for(wanted, made)
        before = formulas.needed_for(read, ())
        if any(block.same_as(formulas.writer(first)) for block in (*others, *before)):
            raise Decline("something else needs all the scores")
        used = {identity(region.source) for block in others for region in block.reads}
        stores = []
        for buffer, (load, value) in statistics.items():
            if buffer in used | formulas.parameters:
                if not _covers(load, rows):
                    raise Decline("a statistic that is needed elsewhere has rows of its own")
                stores.append(
                    tirx.BufferStore(load.source, value.astype(dtype_of(load)), load.indices)
                )
        return tuple(stores), tuple(str(block.name_hint) for block in others)


def _if_same(wanted: ir.TensorLoad, value: ir.Expr, load: ir.TensorLoad) -> ir.Expr | None:
    return value if _is_same(load, wanted) else None


def _covers(load: ir.TensorLoad, rows: Sequence[Dimension]) -> bool:
    """Whether it has an element for each row and no more."""
    elements = functools.reduce(tirx.Mul, load.source.ty.shape, index(1))
    wanted = functools.reduce(tirx.Mul, (index(axis.extent) for axis in rows), index(1))
    return static(sym.Analyzer().simplify(elements - wanted)) == 0


def _place_of(
    block: s_tir.SBlock, loads: Sequence[ir.TensorLoad], places: Mapping[int, Sequence[ir.Expr]]
) -> dict[int, ir.Expr] | None:
    """Where a map is when it reads those places, if it has one element for each of theirs."""
    extents = {identity(axis.var): axis.dom.extent for axis in block.iter_vars}
    place = {key: index(0) for key, extent in extents.items() if static(extent) == 1}
    for load in loads:
        axes = zip(load.indices, load.source.ty.shape, places[identity(load.source)], strict=True)
        for position, extent, at in axes:
            if static(extent) == 1:
                continue
            own = extents.get(identity(position))
            if own is None or not _is_same(own, extent):
                return None
            if not _is_same(place.setdefault(identity(position), at), at):
                return None
    return place if len(place) == len(extents) else None
