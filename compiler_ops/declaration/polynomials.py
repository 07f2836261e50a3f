"""Whole-number expressions in a normal form, so that equal extents are equal objects."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from compiler_ops.targets.extents import Extent


@dataclass(frozen=True)
class Operation:
    """A quotient, a remainder, a minimum or a maximum. `name` is TIR's."""

    name: str
    left: Polynomial
    right: Polynomial

    def __str__(self) -> str:
        if self.name in ("Min", "Max"):
            return f"{self.name.lower()}({self.left}, {self.right})"
        sides = (str(x) if x.is_simple else f"({x})" for x in (self.left, self.right))
        return (" // " if self.name == "FloorDiv" else " % ").join(sides)


@dataclass(frozen=True)
class Opaque:
    """An extent that is taken as one variable, whatever it is made of."""

    meaning: Polynomial

    def __str__(self) -> str:
        return f"({self.meaning})"


Atom = str | Operation | Opaque
"""A name stands for a number that is never negative, and so does an `Opaque`."""

Monomial = tuple[Atom, ...]


class Polynomial:
    """A weighted sum of products of atoms; immutable. A quotient and a remainder by zero are 0."""

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        totals: dict[Monomial, int] = {}
        for monomial, weight in terms:
            totals[monomial] = totals.get(monomial, 0) + weight
        self.terms = {monomial: weight for monomial, weight in totals.items() if weight}

    @staticmethod
    def of(value: Polynomial | Atom | int) -> Polynomial:
        if isinstance(value, Polynomial):
            return value
        return Polynomial([((), value) if isinstance(value, int) else ((value,), 1)])

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def value(self) -> int | None:
        """The constant that this equals, if it is one."""
        return None if any(self.terms) else self.constant

    @property
    def atom(self) -> Atom | None:
        """The atom that this equals, if it is one."""
        match [*self.terms.items()]:
            case [((atom,), 1)]:
                return atom
        return None

    @property
    def is_simple(self) -> bool:
        return self.value is not None or isinstance(self.atom, str)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    def leaves(self) -> Iterator[str | Opaque]:
        for atom in self.atoms:
            if isinstance(atom, Operation):
                yield from (*atom.left.leaves(), *atom.right.leaves())
            else:
                yield atom

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __reduce__(self) -> tuple[object, ...]:
        return Polynomial, (tuple(self.terms.items()),)  # A hash holds only in one process.

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return Polynomial([*self.terms.items(), *Polynomial.of(other).terms.items()])

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        return Polynomial(
            (tuple(sorted(a + b, key=str)) if a and b else a + b, v * w)
            for a, v in self.terms.items()
            for b, w in Polynomial.of(other).terms.items()
        )

    def __floordiv__(self, other: Polynomial | int) -> Polynomial:
        other = Polynomial.of(other)
        if (divisor := other.value) is None:
            return Polynomial.of(Operation("FloorDiv", self, other))
        if divisor <= 0:
            return -self // -divisor if divisor else other
        whole = Polynomial((m, weight // divisor) for m, weight in self.terms.items())
        rest = self - whole * divisor
        if rest.value is not None:
            return whole
        for monomial, weight in rest.terms.items():
            match monomial:
                case (Operation("FloorDiv", left, right),) if weight == 1 and right.value:
                    others = rest - Polynomial.of(monomial[0])
                    return whole + (left + others * right) // (right * divisor)
        common = math.gcd(divisor, *(weight for m, weight in rest.terms.items() if m))
        rest = Polynomial((m, weight // common) for m, weight in rest.terms.items())
        return whole + Polynomial.of(Operation("FloorDiv", rest, Polynomial.of(divisor // common)))

    def __mod__(self, other: Polynomial | int) -> Polynomial:
        other = Polynomial.of(other)
        if other.value is None:
            return Polynomial.of(Operation("FloorMod", self, other))
        return self - self // other * other if other.value else other

    def exact_quotient(self, divisor: Polynomial) -> Polynomial | None:
        """What gives this when it is multiplied by `divisor`, if a polynomial does."""
        atoms = sorted({*self.atoms, *divisor.atoms}, key=str)

        def leading(polynomial: Polynomial) -> tuple[Monomial, int]:
            return max(polynomial.terms.items(), key=lambda term: [*map(term[0].count, atoms)])

        quotient, rest = Polynomial(), self
        while rest.terms and divisor.terms:
            (top, weight), (bottom, factor) = leading(rest), leading(divisor)
            powers = [(atom, top.count(atom) - bottom.count(atom)) for atom in atoms]
            if weight % factor or any(power < 0 for _, power in powers):
                return None
            monomial = tuple(atom for atom, power in powers for _ in range(power))
            step = Polynomial([(monomial, weight // factor)])
            quotient, rest = quotient + step, rest - step * divisor
        return quotient if divisor.terms else None

    def split(self, atom: Atom) -> tuple[Polynomial, Polynomial]:
        """`(factor, rest)` such that `self == factor * atom + rest`."""
        terms = self.terms.items()
        holding = ((m, m.index(atom), weight) for m, weight in terms if atom in m)
        factor = Polynomial((m[:at] + m[at + 1 :], weight) for m, at, weight in holding)
        return factor, Polynomial((m, weight) for m, weight in terms if atom not in m)

    def mapped(self, replace: Callable[[Atom], Polynomial]) -> Polynomial:
        products = (
            math.prod(map(replace, monomial), start=Polynomial.of(weight))
            for monomial, weight in self.terms.items()
        )
        return sum(products, Polynomial())

    def as_data(self) -> Extent:
        return self._data

    @cached_property
    def _data(self) -> Extent:
        def plain(atom: Atom) -> Extent:
            if isinstance(atom, Operation):
                return atom.name, atom.left.as_data(), atom.right.as_data()
            return atom if isinstance(atom, str) else atom.meaning.as_data()

        total: Extent | None = None
        for monomial, weight in self.in_order():
            size = weight if total is None else abs(weight)
            factors = [*map(plain, monomial), *[size] * (size != 1 or not monomial)]
            term = functools.reduce(lambda left, right: ("Mul", left, right), factors)
            total = term if total is None else ("Add" if weight > 0 else "Sub", total, term)
        return total or 0

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        text = ""
        for monomial, weight in self.in_order():
            factors = [
                *map(str, monomial),
                *[str(abs(weight))] * (abs(weight) != 1 or not monomial),
            ]
            for place, atom in enumerate(monomial):
                is_division = isinstance(atom, Operation) and atom.name.startswith("Floor")
                if is_division and (len(factors) > 1 or (weight < 0 and not text)):
                    factors[place] = f"({atom})"
            signs = (" + ", " - ") if text else ("", "-")
            text += signs[weight < 0] + " * ".join(factors)
        return text or "0"

    def in_order(self) -> list[tuple[Monomial, int]]:
        return sorted(self.terms.items(), key=lambda t: (t[1] < 0, not t[0], [*map(str, t[0])]))
