"""What a reduction keeps while its terms pass through the lanes of a vector, and how that is joined."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, choice_of, dtype_of, find_all, ir, tirx
from compiler_ops.targets.cpu import memory
from compiler_ops.targets.cpu.expressions import Frame
from compiler_ops.targets.cpu.lanes import powers_of_two
from compiler_ops.targets.cpu.registers import Code, Register
from compiler_ops.targets.forms import neutral_element
from compiler_ops.targets.middle import casts
from compiler_ops.targets.middle.arithmetic import minimum, operate
from compiler_ops.targets.middle.legaliser import BINARY

_FEWEST_SEARCHED = 8
"""Vectors in a row, for a search to make up for the one branch that it mispredicts."""

Combine = Callable[[Register, Register], Register]


def partials_for(code: Code, update: ir.Expr, count: int, steps: float) -> "Partials":
    """For `total = update`, in `count` lanes and about so many `steps`."""
    node, dtype = type(update), dtype_of(update)
    if node in (tirx.Min, tirx.Max) and dtype in dtypes.FLOATS:
        return _Extremes(code, update, count)
    is_long = steps >= _FEWEST_SEARCHED and count.bit_count() == 1
    if node is tirx.Min and is_long and _as_search(update.b, neutral_element(node, dtype)):
        return _Search(code, update)
    return Partials(code, update, count)


def fold(vector: Register, combine: Combine) -> Register:
    """Combine the lanes pairwise."""
    # LLVM 22 makes `psadbw` or `vpdpbusd` of such a sum of bytes, and then drops most of its lanes.
    hides = vector.lanes > 1 and vector.dtype in dtypes.INTEGERS
    return _halved(memory.opaque(vector) if hides else vector, combine)


def _halved(vector: Register, combine: Combine) -> Register:
    if vector.lanes == 1:
        return vector
    half = vector.lanes // 2
    total = _halved(combine(vector.pick(range(half)), vector.pick(range(half, 2 * half))), combine)
    return combine(total, vector.pick([2 * half])) if vector.lanes % 2 else total


class _Vector:
    """In runs of a power of two lanes, since LLVM carries any other round a loop lane by lane."""

    def __init__(
        self, code: Code, dtype: str, count: int, start: float, widest: int | None = None
    ) -> None:
        self._code, self._dtype = code, dtype
        self._runs = {
            lanes: memory.stack_vector(code, "partials", dtype, len(lanes))
            for lanes in powers_of_two(count, widest)
        }
        first = casts.to_memory(code.constant(start, dtypes.computed_in(dtype)), dtype)
        for lanes, run in self._runs.items():
            memory.store_prefix(run, first, len(lanes))

    def take(self, terms: Register, frame: Frame, combine: Combine) -> None:
        """A tail's lanes are the first ones."""
        for whole, run in self._runs.items():
            if lanes := range(whole.start, min(whole.stop, frame.lanes.count)):
                so_far = self._load(run, len(lanes))
                combined = combine(so_far, terms.pick(lanes))
                if frame.lanes.slacks:
                    combined = frame.lanes.mask().pick(lanes).where(combined, so_far)
                memory.store_prefix(run, casts.to_memory(combined, self._dtype), len(lanes))

    def registers(self) -> list[Register]:
        return [self._load(run, len(lanes)) for lanes, run in self._runs.items()]

    def folded(self, combine: Combine) -> Register:
        total, *others = self.registers()
        for run in others:
            while total.lanes > run.lanes:
                half = total.lanes // 2
                total = combine(total.pick(range(half)), total.pick(range(half, 2 * half)))
            total = combine(total, run)
        return fold(total, combine)

    def _load(self, run: memory.Storage, count: int) -> Register:
        return casts.from_memory(memory.load_prefix(self._code, run, count), self._dtype)


class Partials:
    """A total for each lane."""

    def __init__(self, code: Code, update: ir.Expr, count: int, dtype: str = "") -> None:
        self.combine: Combine = functools.partial(operate, BINARY[type(update)])
        self._neutral = neutral_element(type(update), dtype_of(update))
        self._totals = _Vector(code, dtype or dtype_of(update), count, self._neutral)

    def take(self, term: ir.Expr, frame: Frame) -> None:
        self._totals.take(frame.value(term), frame, self.combine)

    def total(self) -> Register:
        return self._totals.folded(self.combine)


class _Extremes(Partials):
    """The processor's own minimum or maximum, and a note of any NaN: half the work of one that keeps NaN."""

    def __init__(self, code: Code, update: ir.Expr, count: int) -> None:
        dtype = dtypes.computed_in(dtype_of(update))
        super().__init__(code, update, count, dtype)
        self._beats = operator.gt if isinstance(update, tirx.Max) else operator.lt
        self._nans = _Vector(code, dtype, count, 0, code.vector_bytes // dtypes.itemsize(dtype))

    def take(self, term: ir.Expr, frame: Frame) -> None:
        terms = frame.value(term)
        self._totals.take(terms, frame, self._better)
        self._nans.take(terms, frame, _nan_if_either_is)

    def total(self) -> Register:
        has_nan = _in_any([flags.is_nan() for flags in self._nans.registers()])
        return has_nan.where(math.nan, self._totals.folded(self._better))

    def _better(self, so_far: Register, new: Register) -> Register:
        return self._beats(so_far, new).where(so_far, new)


def _in_any(tests: Sequence[Register]) -> Register:
    """Each should fill a register at most: LLVM packs wider bools into bytes before it joins them."""
    alike = itertools.groupby(tests, lambda test: test.lanes)
    found = (functools.reduce(operator.or_, group).in_any_lane() for _, group in alike)
    return functools.reduce(operator.or_, found)


def _nan_if_either_is(a: Register, b: Register) -> Register:
    """One comparison, since a mask of ones is itself a NaN."""
    ones = a.constant(-1, f"int{8 * dtypes.itemsize(a.dtype)}")
    return (a.is_nan() | b.is_nan()).where(ones, 0).bits_as(a.dtype)


class _Search(Partials):
    """The least position at which a test holds. Only a vector in which it does works out positions."""

    def __init__(self, code: Code, update: ir.Expr) -> None:
        super().__init__(code, update, 1)

    def take(self, term: ir.Expr, frame: Frame) -> None:
        code, found = frame.lanes.code, _as_search(term, self._neutral)
        assert found is not None
        test, position = found

        read = (dtypes.computed_in(dtype_of(x)) for x in find_all(test, ir.TensorLoad))
        register = code.vector_bytes // max(map(dtypes.itemsize, read), default=4)
        runs = [frame.lanes] if frame.lanes.slacks else frame.lanes.in_powers_of_two(register)
        frames = [replace(frame, lanes=run, lookahead=None) for run in runs]

        def search() -> None:
            with code.only_if(_in_any([own.value(test) for own in frames])):
                least = []
                for _, group in itertools.groupby(frames, lambda own: own.lanes.count):
                    terms = functools.reduce(minimum, (own.value(term) for own in group))
                    if frame.lanes.slacks:
                        terms = frame.lanes.mask().where(terms, self._neutral)
                    least.append(_halved(terms, minimum))
                self._totals.take(functools.reduce(minimum, least), frame.in_one_lane(), minimum)

        if frame.lookahead:  # For the prefetches, which go on after the search has ended.
            frame.value(test)
        form = frame.form(position.value if isinstance(position, tirx.Cast) else position)
        spread = None if form is None else frame.lanes.spread(form)
        if form is None or spread is None or not form.reach < self._neutral:
            search()
            return
        first = frame.lanes.value(spread.base + int(spread.offsets.min()))
        with code.only_if(first < self.total().convert(INDEX)):  # Else nothing here can be less.
            search()


def _as_search(term: ir.Expr, none: Any) -> tuple[ir.Expr, ir.Expr] | None:
    """If a term is `none`, or else a position that no data changes: when it is the latter, and that."""
    if isinstance(term, tirx.Let):
        found = _as_search(term.body, none)
        if found is None or any(map(term.var.same_as, find_all(found[1], ir.Var))):
            return None
        return tirx.Let(term.var, term.value, found[0]), found[1]
    if (choice := choice_of(term)) is None:
        return None
    test, wanted, other = choice
    if isinstance(wanted, tirx.IntImm) and wanted.value == none:
        test, wanted, other = tirx.Not(test), other, wanted
    if not (isinstance(other, tirx.IntImm) and other.value == none):
        return None
    if inner := _as_search(wanted, none):  # The outer test may guard what the inner one reads.
        return tirx.if_then_else(test, inner[0], tirx.const(False)), inner[1]
    return None if find_all(wanted, ir.TensorLoad) else (test, wanted)
