"""What a random program means, worked out in NumPy from the documented arithmetic."""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.testing.differential import irregular, ranges, sampled
from compiler_ops.testing.differential.attention import weighted_mean
from compiler_ops.testing.differential.built_ins import BuiltIns
from compiler_ops.testing.differential.functions import COMPARISONS, Accuracy, functions
from compiler_ops.testing.differential.inputs import values_of
from compiler_ops.testing.differential.program import Meaningless, RandomProgram, run_step
from compiler_ops.testing.differential.ranges import Range

MAX_ELEMENTS = 2**21
"""Of a stage that is computed. One that is only moved may be larger."""


class OutOfBounds(Meaningless):
    """An index from data is outside its tensor, and the program must say so."""


def evaluate(program: RandomProgram, accuracy: Accuracy) -> list[Range]:
    evaluator = Evaluator(accuracy)
    for name, step in program.steps.items():
        evaluator.run(name, step)
    if evaluator.out_of_bounds:
        raise OutOfBounds(f"{min(evaluator.out_of_bounds)} reads outside a tensor")
    return [tensor.values for tensor in evaluator.names["results"]]


@dataclass(frozen=True)
class Evaluated:
    values: Range
    evaluator: "Evaluator"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, given: Any) -> Range:
        indices = given if isinstance(given, tuple) else (given,)
        reached = self.evaluator.reached
        place, is_vague = [np.zeros((1,) * reached.ndim, int)], np.False_
        for index, extent in zip(indices, self.shape, strict=True):
            from_data = isinstance(index, Range)
            if from_data:
                index, is_vague = index.low, is_vague | index.is_vague
            if (reached & ((index < 0) | (index >= extent))).any():
                if not from_data or is_vague.any():
                    raise Meaningless("a read is outside its tensor")
                self.evaluator.out_of_bounds.add(self.evaluator.step)
            index = np.asarray(index).astype(np.int64)
            place.append(np.clip(index, 0, max(extent - 1, 0)))
        shape = [1, *(max(extent, 1) for extent in self.shape)]
        read = self.values.moved(lambda part: np.resize(part, shape)[tuple(place)])
        return read.anything_where(is_vague)


class Evaluator:
    """Runs steps one by one. A stage is computed for all of its indices at once."""

    def __init__(self, accuracy: Accuracy) -> None:
        self.reached: np.ndarray = np.ones(1, bool)
        """Which indices of the current stage take the current branch."""
        self.step = ""
        self.out_of_bounds: set[str] = set()
        """The steps that read outside a tensor, at an index from data."""
        on_values = functions(accuracy)
        self.names: dict[str, Any] = {
            **{name: partial(_on_values, function) for name, function in on_values.items()},
            "given": self._given,
            "constant": self._given,
            "compute": self._compute,
            "reduce": self._reduce,
            "scatter": self._scatter,
            "scan": lambda kind, x, *how: Evaluated(irregular.scanned(kind, x.values, *how), self),
            "order": lambda x, *how: Evaluated(irregular.ordered(x.values, *how), self),
            "attend": lambda scores, values, divides_last: Evaluated(
                weighted_mean(scores.values, values.values, on_values["exp"]).stored(), self
            ),
            "branch": self._branch,
            "python": partial(_with_a_python_number, on_values),
            "ratio": lambda a, b: _Weak(lambda x: on_values["div"](x(a), x(b))),
            "root": lambda a: _Weak(lambda x: on_values["sqrt"](x(a))),
            "sampled": lambda *which: Evaluated(sampled.expected(*which), self),
            "op": BuiltIns(on_values, accuracy, lambda values: Evaluated(values, self)),
            "const": lambda value, dtype: Range.of(np.array(value).astype(dtypes.NUMPY[dtype])),
            "cast": lambda value, dtype: ranges.cast(_lifted(value), dtype),
            "let": lambda value, body: body(value),
            "clamp": _clamp,
            "size": lambda tensor, axis: tensor.shape[axis],
            "all_of": lambda *conditions: reduce(np.logical_and, conditions),
            "inf": math.inf,
            "nan": math.nan,
        }

    def run(self, name: str, step: ast.expr) -> Any:
        self.step = name
        self.out_of_bounds.discard(name)
        try:
            with np.errstate(all="ignore"):
                self.names[name] = run_step(step, self.names)
        except (ArithmeticError, LookupError, NameError, TypeError, ValueError) as error:
            raise Meaningless(f"{name}: {error!r}") from error
        return self.names[name]

    def _given(self, dtype: str, shape: Sequence[int], flavour: str, seed: int) -> Evaluated:
        self._indices(() if flavour == "counting" else shape)
        return Evaluated(Range.of(values_of(dtype, shape, flavour, seed)), self)

    def _indices(self, shape: Sequence[int]) -> Sequence[np.ndarray]:
        """They have a leading axis of one, which tells a value from a constant."""
        if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
            raise Meaningless("a stage is too large")
        self.reached = np.ones((1, *shape), bool)
        return np.indices((1, *shape), sparse=True)[1:]

    def _compute(self, shape: Sequence[int], body: Callable[..., Range]) -> Evaluated:
        value = _lifted(body(*self._indices(shape)))
        whole = value.moved(lambda part: np.broadcast_to(part, (1, *shape))[0])
        return Evaluated(whole.stored(), self)

    def _reduce(
        self,
        kind: str,
        shape: Sequence[int],
        extents: Sequence[int],
        body: Callable[..., Range],
        where: Callable[..., Any] = lambda *_: True,
    ) -> Evaluated:
        indices = self._indices([*shape, *extents])

        def in_rows(part: Any) -> np.ndarray:
            return np.broadcast_to(part, self.reached.shape).reshape(*shape, math.prod(extents))

        terms, counted = _lifted(body(*indices)), _lifted(where(*indices))
        result = _REDUCTIONS[kind](terms.moved(in_rows), counted.moved(in_rows))
        return Evaluated(result.rounded(result.dtype), self)

    def _scatter(
        self,
        kind: str,
        start: Evaluated,
        over: Sequence[int],
        place: Callable[..., Sequence[Any]],
        body: Callable[..., Range],
        where: Callable[..., Any] = lambda *_: True,
    ) -> Evaluated:
        indices = self._indices(over)
        wanted = _lifted(where(*indices))
        self.reached = self.reached & wanted.low
        start[tuple(coordinates := place(*indices))]  # A place is tested as a read is.
        exact = list(map(_lifted, coordinates))
        if 0 in start.shape or any(x.is_vague.any() for x in (wanted, *exact)):
            raise Meaningless("it is not sure which elements are updated")
        pairs = zip(exact, start.shape, strict=True)
        inside = [np.clip(x.low.astype(np.int64), 0, extent - 1) for x, extent in pairs]
        value = _lifted(body(*indices))
        return Evaluated(irregular.scattered(kind, start.values, inside, value, self.reached), self)

    def _branch(
        self, condition: Any, then: Callable[[], Range], otherwise: Callable[[], Range]
    ) -> Range:
        chosen, outer = _lifted(condition), self.reached
        arms = []
        for arm, taken in ((then, chosen.high), (otherwise, ~chosen.low)):
            self.reached = outer & taken
            arms.append(arm())
        self.reached = outer
        return ranges.select(chosen, *arms)


def _lifted(value: Any) -> Range:
    return value if isinstance(value, Range) else Range.of(np.atleast_1d(value))


def _on_values(function: Callable[..., Range], *given: Any) -> Range:
    operands = list(map(_lifted, given))
    if not any(operand.shape for operand in operands):
        raise Meaningless("TVM folds constants by rules of its own")
    ranges.same_dtype(operands[-1], operands[max(len(operands) - 2, 0)])
    return function(*operands)


@dataclass(frozen=True)
class _Weak:
    """Arithmetic on Python numbers and indices. It is given what makes a float of each."""

    compute: Callable[[Callable[[Any], Range]], Range]


def _with_a_python_number(
    on_values: Mapping[str, Callable[..., Range]], name: str, *given: Any
) -> Range:
    """Beside a float, a number takes the dtype of its arithmetic. Integers compare by value."""
    (value,) = (operand for operand in given if isinstance(operand, Range))
    if not value.is_float and name in COMPARISONS:
        exact = (x.low.astype(object) if x is value else x for x in given)
        result = np.asarray(getattr(operator, name)(*exact), bool)
        return Range.of(result).anything_where(value.is_vague)
    dtype = dtypes.computed_in(value.dtype)
    if not value.is_float:
        dtype = value.dtype if dtypes.itemsize(value.dtype) >= 4 else "int32"
    elif all(isinstance(x, Range | int) for x in given):
        dtype = value.dtype

    def converted(x: Any) -> Range:
        if isinstance(x, _Weak):
            return x.compute(converted)
        if x is value:
            return Range(dtype, *x.parts) if x.is_float else ranges.cast(x, dtype)
        return Range.of(np.array(x).astype(dtypes.NUMPY[dtype]))

    return on_values[name](*map(converted, given))


def _clamp(index: Any, extent: int) -> Any:
    if not isinstance(index, Range):
        return np.clip(index, 0, extent - 1)
    if index.dtype not in ("int32", "int64"):
        raise Meaningless(f"an index is {index.dtype}")
    low, high = (np.clip(end, 0, extent - 1) for end in (index.low, index.high))
    return Range(index.dtype, low, high, np.False_)


def _padded_with(unit: Callable[[str], float], fold: Callable[[Range], Range]) -> Any:
    def reduction(terms: Range, counted: Range) -> Range:
        start = Range.of(np.array(unit(terms.dtype), dtypes.NUMPY[terms.dtype]))
        return fold(ranges.select(counted, terms, start).moved(np.asarray))

    return reduction


def _xor(terms: Range) -> Range:
    return Range.of(np.bitwise_xor.reduce(terms.low, -1)).anything_where(terms.is_vague.any(-1))


def _horner(terms: Range, counted: Range) -> Range:
    """`3 * total + term`, which tells one order of the terms from another."""
    if terms.dtype not in dtypes.INTEGERS:
        raise Meaningless("horner takes integers")
    later = counted.low[..., ::-1].cumsum(-1)[..., ::-1] - counted.low
    weighted = terms.low.astype(np.uint64) * np.uint64(3) ** later.astype(np.uint64) * counted.low
    is_vague = (terms.is_vague | counted.is_vague).any(-1)
    return Range.of(np.asarray(weighted.sum(-1)).astype(terms.dtype)).anything_where(is_vague)


def _sum(terms: Range, counted: Range) -> Range:
    if terms.dtype == "bool":
        raise Meaningless("the programs sum numbers, and not bools")
    return _padded_with(lambda _: 0, ranges.total)(terms, counted)


def _first_largest(terms: Range, counted: Range) -> Range:
    """The position of the first largest term that is above the dtype's lowest, or else -1."""
    if terms.dtype in dtypes.HALVES:
        raise Meaningless("a custom reducer rounds its 16-bit totals at every step")
    lowest = np.full((*terms.shape[:-1], 1), dtypes.extremes(terms.dtype)[0], terms.low.dtype)
    rivals = np.where(counted.low & ~terms.is_nan, terms.low, lowest)
    position = np.concatenate([lowest, rivals], -1).argmax(-1) - 1
    is_vague = (terms.is_vague | counted.is_vague).any(-1)
    return Range.of(np.asarray(position, np.int32)).anything_where(is_vague)


_REDUCTIONS: dict[str, Callable[[Range, Range], Range]] = {
    "sum": _sum,
    "prod": _padded_with(lambda _: 1, ranges.product),
    "max": _padded_with(lambda d: dtypes.extremes(d)[0], partial(ranges.outermost, np.maximum)),
    "min": _padded_with(lambda d: dtypes.extremes(d)[1], partial(ranges.outermost, np.minimum)),
    "xor": _padded_with(lambda _: 0, _xor),
    "horner": _horner,
    "argmax": _first_largest,
}
