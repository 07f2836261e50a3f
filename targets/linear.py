"""Index expressions in a normal form, from which strides and bounds can be read.

A `Linear` is a constant plus a weighted sum of atoms. `x % c` is an atom with bounds of its own, so
no part of an index grows past the values that it stands for. It merges again with `c * (x // c)`,
so a loop that was fused and split flattens back to a plain sum wherever memory allows.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np

from compiler_ops._tvm import INDEX, dtype_of, identity, ir, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.lru import cached_property
from compiler_ops.targets.extents import Extent


@dataclass(frozen=True)
class Symbol:
    """An integer variable and the inclusive range of its values."""

    key: int
    var: ir.Var = field(compare=False)
    bounds: tuple[float, float] = field(compare=False)
    is_open: bool = field(compare=False, default=False)
    """Whether it follows an open extent, though the target limits how large that may be."""

    def __hash__(self) -> int:
        return self.key

    @cached_property
    def known_size(self) -> float:
        return _known_size(self)


@dataclass(frozen=True, eq=False)
class Apply:
    """An operation that has no linear form. A quotient and a remainder by zero are 0."""

    op: str
    left: Linear
    right: Linear

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Apply) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> Hashable:
        """The order of a product's factors does not matter."""
        if self.op != "mul":
            return self.op, self.left, self.right
        return frozenset(Counter((*self.left.factors[1], *self.right.factors[1])).items())

    @cached_property
    def bounds(self) -> tuple[float, float]:
        (a, b), (c, d) = self.left.bounds, self.right.bounds
        if self.op == "min":
            return min(a, c), min(b, d)
        if self.op == "max":
            return max(a, c), max(b, d)
        if self.op == "mod":
            return min(0, c + 1), max(0, d - 1)
        if self.op == "mul":
            corners = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
            return min(corners), max(corners)
        if c == d and c > 0:
            return (a if math.isinf(a) else a // c), (b if math.isinf(b) else b // c)
        return (0, b) if a >= 0 and c >= 0 else (-math.inf, math.inf)

    @cached_property
    def known_size(self) -> float:
        return _known_size(self)

    @cached_property
    def division(self) -> tuple[Linear, Linear]:
        """Both results, if this is one of them."""
        return self.left._divided(self.right.constant)


Atom = Symbol | Apply


class Linear:
    """`constant + sum(weight * atom)`; immutable."""

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        self.constant = constant
        self.terms: dict[Atom, int] = {}
        for atom, weight in terms:
            if total := self.terms.get(atom, 0) + weight:
                self.terms[atom] = total
            else:
                self.terms.pop(atom, None)

    @staticmethod
    def variable(
        var: ir.Var, low: float = 0, high: float = math.inf, is_open: bool = False
    ) -> Linear:
        if low == high:
            return Linear(int(low))
        return Linear(0, [(Symbol(identity(var), var, (low, high), is_open), 1)])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Linear)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    @property
    def value(self) -> int | None:
        """The constant that this equals, if it is one."""
        return None if self.terms else self.constant

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low: float = self.constant
        high: float = self.constant
        for atom, weight in self.terms.items():
            ends = [weight * end for end in atom.bounds]
            low, high = low + min(ends), high + max(ends)
        return low, high

    @cached_property
    def is_forward(self) -> bool:
        """For a stride: whether it is not negative where its array has elements.

        Bounds cannot show that of a product of open extents such as `(height - 4) * (width - 1)`.
        """
        if self.bounds[0] >= 0:
            return True
        large = {symbol.key: 2**14 for symbol in self.symbols if symbol.is_open}
        return len(large) == len(self.symbols) and self.evaluate(large) > 0

    @cached_property
    def reach(self) -> float:
        """The largest size of any term or partial sum, in whatever order they are added."""
        sizes = (abs(weight) * max(map(abs, atom.bounds)) for atom, weight in self.terms.items())
        return sum(sizes, abs(self.constant))

    @cached_property
    def fits_int64(self) -> bool:
        """Whether every part does. Those that grow with run-time extents were proved when traced."""
        total: float = abs(self.constant)
        for atom, weight in self.terms.items():
            if isinstance(atom, Apply) and not (atom.left.fits_int64 and atom.right.fits_int64):
                return False
            total += abs(weight) * atom.known_size
        return total < 2**63

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(symbol for atom in self.terms for symbol in symbols_of(atom))

    @property
    def lone(self) -> Apply | None:
        """The operation that this is, with no weight and nothing added."""
        if len(self.terms) != 1 or self.constant:
            return None
        ((atom, weight),) = self.terms.items()
        return atom if weight == 1 and isinstance(atom, Apply) else None

    @cached_property
    def factors(self) -> tuple[int, tuple[Linear, ...]]:
        """A number, and the forms that it multiplies."""
        if not self.terms:
            return self.constant, ()
        common = math.gcd(self.constant, *self.terms.values())
        core = Linear(self.constant // common, [(a, w // common) for a, w in self.terms.items()])
        if (atom := core.lone) and atom.op == "mul":
            return common, (*atom.left.factors[1], *atom.right.factors[1])
        return common, (core,)

    def __add__(self, other: Linear | int) -> Linear:
        if not isinstance(other, Linear):
            return _of(self.constant + other, self.terms)
        if not (self.terms and other.terms):
            return _of(self.constant + other.constant, self.terms or other.terms)
        terms = self.terms.copy()
        for atom, weight in other.terms.items():
            if total := terms.get(atom, 0) + weight:
                terms[atom] = total
            else:
                del terms[atom]
        return _of(self.constant + other.constant, terms)._merged()

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def __mul__(self, other: Linear | int) -> Linear:
        if not isinstance(other, Linear):
            terms = {atom: weight * other for atom, weight in self.terms.items()} if other else {}
            return _of(self.constant * other, terms)
        if not other.terms:
            return self * other.constant
        if self.value is not None:
            return other * self
        (a, left), (b, right) = self.factors, other.factors
        return _product((*left, *right)) * (a * b)

    def __mod__(self, other: Linear | int) -> Linear:
        other = _linear(other)
        if (atom := self.lone) and atom.op == "mod" and _cofactor(atom.right, other):
            return atom.left % other
        if (other.value or 0) <= 0:
            return _apply("mod", self, other)
        return self._divided(other.constant)[1]

    def __floordiv__(self, other: Linear | int) -> Linear:
        other = _linear(other)
        number, factors = other.factors
        if not _is_size(other):
            return _apply("floordiv", self, other)
        # A division by open extents comes last, and takes them all at once.
        if (atom := self.lone) and atom.right.value is None and _is_size(atom.right):
            if atom.op == "floordiv":
                return atom.left // (atom.right * other)
            if atom.op == "mod" and (rest := _cofactor(atom.right, other)):
                return atom.left // other % rest
        if number > 1 and factors:
            return self // number // _product(factors)
        return _apply("floordiv", self, other) if factors else self._divided(number)[0]

    def minimum(self, other: Linear | int) -> Linear:
        low, high = (self - other).bounds
        if high <= 0 or low >= 0:
            return self if high <= 0 else _linear(other)
        return _apply("min", self, _linear(other))

    def maximum(self, other: Linear | int) -> Linear:
        low, high = (self - other).bounds
        if high <= 0 or low >= 0:
            return self if low >= 0 else _linear(other)
        return _apply("max", self, _linear(other))

    def stride(self, symbol: Symbol) -> int | None:
        """How far this moves when `symbol` grows by one, or None if that varies."""
        if any(isinstance(atom, Apply) and symbol in symbols_of(atom) for atom in self.terms):
            return None
        return self.terms.get(symbol, 0)

    def slope(self, symbol: Symbol) -> Linear | None:
        """A `stride` that may hold other symbols, as that of rows of an open length does."""
        total = Linear()
        for atom, weight in self.terms.items():
            if atom == symbol:
                total += weight
            elif isinstance(atom, Apply) and symbol in symbols_of(atom):
                still, moving = sorted((atom.left, atom.right), key=lambda x: symbol in x.symbols)
                inner = moving.slope(symbol)
                if atom.op != "mul" or symbol in still.symbols or inner is None:
                    return None
                total += inner * still * weight
        return total

    def evaluate(self, values: Mapping[int, Any]) -> Any:
        """The value for integers or NumPy arrays, given by each symbol's key."""
        total = self.constant
        for atom, weight in self.terms.items():
            if isinstance(atom, Symbol):
                total = total + weight * values[atom.key]
            else:
                left, right = atom.left.evaluate(values), atom.right.evaluate(values)
                total = total + weight * _NUMERIC[atom.op](left, right)
        return total

    def substitute(self, values: Mapping[Symbol, Linear]) -> Linear:
        """The same expression with some symbols replaced."""
        total = Linear(self.constant)
        for atom, weight in self.terms.items():
            if isinstance(atom, Symbol):
                part = values.get(atom, Linear(0, [(atom, 1)]))
            else:
                part = _REBUILT[atom.op](
                    atom.left.substitute(values), atom.right.substitute(values)
                )
            total += part * weight
        return total

    def _split_multiples(self, divisor: int) -> tuple[Linear, Linear]:
        """`(whole, rest)` such that `self == whole * divisor + rest`."""
        terms = self.terms.items()
        return (
            Linear(
                self.constant // divisor, [(a, w // divisor) for a, w in terms if w % divisor == 0]
            ),
            Linear(self.constant % divisor, [(a, w) for a, w in terms if w % divisor]),
        )

    def _divided(self, divisor: int) -> tuple[Linear, Linear]:
        """The quotient and the remainder."""
        whole, rest = self._split_multiples(divisor)
        low, high = rest.bounds
        if math.isfinite(low) and math.isfinite(high) and low // divisor == high // divisor:
            return whole + int(low // divisor), rest - int(low // divisor) * divisor
        # (16 * o + lane) // 80 is o // 5 while lane stays below 16.
        factors = {math.gcd(weight, divisor) for weight in rest.terms.values()} - {1}
        for common in sorted(factors, reverse=True):
            coarse, fine = rest._split_multiples(common)
            if fine.bounds[0] >= 0 and fine.bounds[1] < common:
                quotient, remainder = coarse._divided(divisor // common)
                return whole + quotient, remainder * common + fine
        quotient = _apply("floordiv", rest, Linear(divisor))
        (atom, weight), *others = rest.terms.items()
        if _is_division(atom) and weight == 1 and not others:
            inner = atom.right.constant
            if atom.op == "floordiv":
                quotient = (atom.left + rest.constant * inner) // (inner * divisor)
            elif inner % divisor == 0 and not rest.constant:
                quotient = atom.left // divisor % (inner // divisor)
        for atom, weight in rest.terms.items():
            # The inner remainder only takes multiples of the divisor away.
            if _is_division(atom, "mod") and weight * atom.right.constant % divisor == 0:
                simpler = _without(rest, [atom]) + atom.left * weight
                if simpler.reach < 2**31:
                    return whole + quotient, simpler % divisor
        return whole + quotient, _apply("mod", rest, Linear(divisor))

    def _merged(self) -> Linear:
        """With `x % c + c * (x // c)` as `x`, and `x % c + c * (x // c % d)` as `x % (c * d)`."""
        if Apply not in map(type, self.terms):
            return self
        for atom, weight in self.terms.items():
            if isinstance(atom, Apply) and atom.op == "mod" and atom.right.value is None:
                whole = atom.left // atom.right * atom.right
                if _holds(self, whole, weight):
                    return _without(self, [atom, *whole.terms]) + atom.left * weight
                for high in (f.lone for a in self.terms for f in Linear(0, [(a, 1)]).factors[1]):
                    if high and high.op == "mod" and high.left == atom.left // atom.right:
                        upper = high.left % high.right * atom.right
                        both = atom.left % (high.right * atom.right)
                        if _is_size(high.right) and _holds(self, upper, weight):
                            return _without(self, [atom, *upper.terms]) + both * weight
        remainders = [atom for atom in self.terms if _is_division(atom, "mod")]
        if not remainders or len(self.terms) < 2:
            return self
        inner = (atom for remainder in remainders for atom in remainder.left.terms)
        for atom in filter(_is_division, (*self.terms, *inner)):
            (quotient, low), divisor = atom.division, atom.right.constant
            weight = next((self.terms.get(a, 0) // w for a, w in low.terms.items()), 0)
            if not weight or not _holds(self, low, weight):
                continue
            rest = _without(self, low.terms) - weight * low.constant
            if _holds(rest, quotient, weight * divisor):
                rest = _without(rest, quotient.terms) - weight * divisor * quotient.constant
                return rest + atom.left * weight
            for high in remainders:
                if rest.terms.get(high) == weight * divisor and _holds(high.left, quotient, 1):
                    shift = _without(high.left, quotient.terms) - quotient.constant
                    both = (atom.left + shift * divisor) % (high.right * divisor)
                    if high not in both.terms:
                        return _without(rest, [high]) + both * weight
        return self


def variable(name: str, low: float = 0, high: float = math.inf, is_open: bool = False) -> Linear:
    """A new integer variable with inclusive bounds. It stays a variable even if they are equal."""
    return Linear.variable(tirx.Var(name, INDEX), low, max(high, low + 1), is_open)


def symbol_of(variable: Linear) -> Symbol:
    (symbol,) = variable.symbols
    return symbol


def name_of(variable: Linear) -> str:
    return str(symbol_of(variable).var.name)


def symbols_of(atom: Atom) -> Iterator[Symbol]:
    if isinstance(atom, Symbol):
        yield atom
    else:
        yield from atom.left.symbols | atom.right.symbols


def linear_form(expr: ir.Expr, known: Mapping[int, Linear]) -> Linear | None:
    """The normal form of an expression of constants and `known` variables, unless it may wrap."""
    if isinstance(expr, ir.Var):
        return known.get(identity(expr))
    if isinstance(expr, tirx.IntImm):
        return _of(expr.value, {}) if dtype_of(expr) in _INDEX_DTYPES else None
    if isinstance(expr, tirx.Cast):
        return linear_form(expr.value, known) if dtype_of(expr) == "int64" else None
    combine = _SYMBOLIC.get(type(expr))
    if combine is None or (left := linear_form(expr.a, known)) is None:
        return None
    right = linear_form(expr.b, known)
    form = None if right is None else combine(left, right)
    return form if form is not None and form.fits_int64 else None


def flat_offset(shape: Iterable[Linear], indices: Iterable[Linear]) -> Linear:
    """The row-major position of an element."""
    offset, is_fixed = Linear(), True
    for extent, position in zip(shape, indices, strict=True):
        offset, is_fixed = offset * extent + position, is_fixed and extent.value is not None
    # Bounds cannot show it for run-time extents, where the array's own size in memory does.
    if is_fixed and not offset.fits_int64:
        raise UnsupportedError("the position of an element may not fit 64 bits")
    return offset


def offset_of(
    buffer: ir.Var, indices: Sequence[ir.Expr], known: Mapping[int, Linear]
) -> Linear | None:
    """The position of a buffer's element, unless an index has no normal form."""
    forms = [
        linear_form(expr, known) for expr in (*(buffer.ty.strides or buffer.ty.shape), *indices)
    ]
    present = [form for form in forms if form is not None]
    rank, locate = len(indices), strided_offset if buffer.ty.strides else flat_offset
    return locate(present[:rank], present[rank:]) if len(present) == len(forms) else None


def strided_offset(strides: Sequence[Linear], indices: Sequence[Linear]) -> Linear:
    """Axes that run on from one another are joined first, so that their divisions cancel."""
    runs: list[tuple[Linear, Linear]] = []
    by_length = sorted(zip(strides, indices, strict=True), key=lambda pair: _length_of(pair[0]))
    for stride, position in reversed(by_length):
        factor = _times(runs[-1][0], stride) if runs else None
        runs.append((stride, runs.pop()[1] * factor + position if factor else position))
    return sum((position * stride for stride, position in runs), Linear())


def _length_of(stride: Linear) -> tuple[int, int]:
    number, factors = stride.factors
    return len(factors), abs(number)


def as_extent(form: Linear) -> Extent:
    """As plain data, in which each symbol is its variable's name."""

    def plain(atom: Atom) -> Extent:
        if isinstance(atom, Symbol):
            return str(atom.var.name)
        return EXTENT_OPERATIONS[atom.op], as_extent(atom.left), as_extent(atom.right)

    terms = [
        plain(a) if weight == 1 else ("Mul", plain(a), weight) for a, weight in form.terms.items()
    ]
    terms += [form.constant] * bool(form.constant or not terms)
    return functools.reduce(lambda left, right: ("Add", left, right), terms)


def form_of(extent: Extent, variables: Mapping[str, Linear]) -> Linear:
    """The reverse of `as_extent`."""
    if isinstance(extent, int | str):
        return Linear(extent) if isinstance(extent, int) else variables[extent]
    name, left, right = list(extent)
    if (combine := _SYMBOLIC.get(getattr(tirx, name))) is None:
        raise UnsupportedError(f"an extent holds a {name}; expected +, -, *, //, %, min or max")
    return combine(form_of(left, variables), form_of(right, variables))


def _is_size(form: Linear) -> bool:
    """Whether it is a positive number times factors that are never negative."""
    number, factors = form.factors
    return number > 0 and all(factor.bounds[0] >= 0 for factor in factors)


def _product(factors: Sequence[Linear]) -> Linear:
    return functools.reduce(functools.partial(_apply, "mul"), factors) if factors else Linear(1)


def _cofactor(whole: Linear, part: Linear) -> Linear | None:
    """What makes `whole`, a product with open extents, when it multiplies `part`."""
    if whole.value is not None or not (_is_size(whole) and _is_size(part)):
        return None
    return _times(whole, part)


def _times(whole: Linear, part: Linear) -> Linear | None:
    (a, many), (b, few) = whole.factors, part.factors
    if not b or a % b or Counter(few) - Counter(many):
        return None
    return _product([*(Counter(many) - Counter(few)).elements()]) * (a // b)


def _is_division(atom: Atom, *ops: str) -> TypeGuard[Apply]:
    """Whether it is a quotient or a remainder by a positive constant."""
    kinds = ops or ("floordiv", "mod")
    return isinstance(atom, Apply) and atom.op in kinds and (atom.right.value or 0) > 0


def _holds(form: Linear, part: Linear, times: int) -> bool:
    """Whether each term of `part` is a term of `form`, with `times` the weight."""
    terms = part.terms.items()
    return bool(terms) and all(form.terms.get(atom) == times * weight for atom, weight in terms)


def _without(form: Linear, atoms: Collection[Atom]) -> Linear:
    return Linear(form.constant, [term for term in form.terms.items() if term[0] not in atoms])


def _known_size(atom: Atom) -> float:
    """At least 1. A bound that is infinite, or follows an open extent, does not count."""
    sizes = () if any(symbol.is_open for symbol in symbols_of(atom)) else map(abs, atom.bounds)
    return max([1, *filter(math.isfinite, sizes)])


def _of(constant: int, terms: dict[Atom, int]) -> Linear:
    """From terms that are distinct and not zero. Lowering spends much of its time here."""
    form = object.__new__(Linear)
    form.constant, form.terms = constant, terms
    return form


def _linear(value: Linear | int) -> Linear:
    return value if isinstance(value, Linear) else Linear(value)


def _apply(op: str, left: Linear, right: Linear) -> Linear:
    return Linear(0, [(Apply(op, left, right), 1)])


EXTENT_OPERATIONS = {
    "mul": "Mul",
    "floordiv": "FloorDiv",
    "mod": "FloorMod",
    "min": "Min",
    "max": "Max",
}
_INDEX_DTYPES = ("int32", "int64")
_NUMERIC: dict[str, Callable[[Any, Any], Any]] = {
    "mul": operator.mul,
    "floordiv": lambda a, b: a // (b + (b == 0)) * (b != 0),
    "mod": lambda a, b: a % (b + (b == 0)),
    "min": np.minimum,
    "max": np.maximum,
}
_REBUILT: dict[str, Callable[[Linear, Linear], Linear]] = {
    **{op: getattr(operator, op) for op in ("mul", "floordiv", "mod")},
    **{"min": Linear.minimum, "max": Linear.maximum},
}
_SYMBOLIC: dict[type, Callable[[Linear, Linear], Linear]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: Linear.minimum,
    tirx.Max: Linear.maximum,
}
