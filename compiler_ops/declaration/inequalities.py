"""Proves that a polynomial is never negative, by putting a bound in place of one atom at a time.

This is Fourier and Motzkin's elimination. It sees through quotients and products of open extents,
where TVM's analyzer gives up.
"""

from collections.abc import Iterable, Iterator, Mapping

from compiler_ops.declaration.polynomials import Atom, Operation, Polynomial

MAX_EXTENT = 2**56
_MOST_STEPS = 600
_MOST_DERIVED = 100
"""Facts from other facts. Each pair of bounds on an atom gives one, so they multiply at each depth."""

_Bound = tuple[Polynomial, Polynomial]
"""`(factor, rest)`, for which `factor * atom + rest` is never negative."""


def is_proved(
    claim: Polynomial,
    facts: Iterable[Polynomial] = (),
    ranges: Mapping[str, Polynomial] | None = None,
) -> bool:
    """Whether `claim >= 0` wherever each of the `facts` is. A name in `ranges` is below its extent."""
    if claim.value is not None:
        return claim.value >= 0
    return _Proof(facts, ranges or {}).holds(claim)


def extreme(name: str, a: Polynomial, b: Polynomial) -> Polynomial:
    """The "Min" or the "Max" of the two."""
    for larger, smaller in ((a, b), (b, a)):
        if is_proved(larger - smaller):
            return larger if name == "Max" else smaller
    return Polynomial.of(Operation(name, *sorted((a, b), key=lambda p: (not p.atoms, str(p)))))


class _Proof:
    def __init__(self, facts: Iterable[Polynomial], ranges: Mapping[str, Polynomial]) -> None:
        self._ranges, self._steps = ranges, _MOST_STEPS
        self._depths: dict[Atom, int] = {}
        self._facts: dict[Atom, list[_Bound]] = {}
        self._learnt: set[Polynomial] = set()
        self._derived = 0
        for fact in facts:
            self._learn(fact)

    def holds(self, claim: Polynomial) -> bool:
        if claim.value is not None:
            return claim.value >= 0
        is_plain = not any(isinstance(atom, Operation) for atom in claim.atoms)
        if is_plain and min(claim.terms.values()) > 0:
            return True
        self._steps -= 1
        if self._steps < 0:
            return False
        atom = self._deepest(claim)
        factor, rest = claim.split(atom)
        sign = 1 if self.holds(factor) else -1 if self.holds(-factor) else 0
        for own, offset in self._bounds(atom, sign) if sign else ():
            # The claim is a whole number, so it is enough that it is above -1.
            scale = own * sign
            if self.holds(rest * scale - factor * offset * sign + scale - 1):
                return True
        if isinstance(atom, Operation) and atom.name in ("Min", "Max"):
            return all(self.holds(factor * arm + rest) for arm in (atom.left, atom.right))
        return False

    def _bounds(self, atom: Atom, sign: int) -> Iterator[_Bound]:
        """The lower ones for a `sign` of 1, and the upper ones for -1."""
        yield from (bound for bound in self._facts.get(atom, ()) if self.holds(bound[0] * sign - 1))
        unit, zero = Polynomial.of(sign), Polynomial()
        if not isinstance(atom, Operation):
            extent = self._ranges.get(atom) if isinstance(atom, str) else None
            yield unit, zero if sign > 0 else (extent or Polynomial.of(MAX_EXTENT + 1)) - 1
        elif atom.name in ("Min", "Max"):
            if (atom.name == "Max") == (sign > 0):
                yield from ((unit, arm * -sign) for arm in (atom.left, atom.right))
        elif atom.name == "FloorMod":
            if self.holds(atom.right if sign > 0 else atom.right - 1):
                yield unit, zero if sign > 0 else atom.right - 1
        else:
            left, right = atom.left, atom.right
            if self.holds(right - 1):
                yield right * sign, right - 1 - left if sign > 0 else left
            if self.holds(left) and self.holds(right):
                yield unit, zero if sign > 0 else left

    def _learn(self, fact: Polynomial) -> None:
        """File it under its deepest atom, along with what it says of that atom's parts."""
        if fact.value is not None or fact in self._learnt:
            return
        self._learnt.add(fact)
        atom = self._deepest(fact)
        factor, rest = fact.split(atom)
        if atom in factor.atoms:
            return
        self._facts.setdefault(atom, []).append((factor, rest))
        if factor.value is None:
            # A positive product has no factor of 0.
            if (rest.value or 0) < 0 and not isinstance(atom, Operation) and self.holds(factor):
                self._learn(Polynomial.of(atom) - 1)
                self._learn(factor - 1)
        elif isinstance(atom, Operation):
            sign = 1 if factor.value > 0 else -1
            for own, offset in [*self._bounds(atom, -sign)]:
                self._derived += 1
                if self._derived <= _MOST_DERIVED:
                    self._learn(rest * own * -sign + factor * offset * sign)

    def _deepest(self, polynomial: Polynomial) -> Atom:
        return max(polynomial.atoms, key=lambda atom: (self._depth(atom), str(atom)))

    def _depth(self, atom: Atom) -> int:
        """An atom is deeper than any that its own bounds hold."""
        if atom not in self._depths:
            parts: tuple[Atom, ...] = ()
            if isinstance(atom, Operation):
                parts = atom.left.atoms + atom.right.atoms
            elif isinstance(atom, str) and atom in self._ranges:
                parts = (*self._ranges[atom].atoms, "")
            self._depths[atom] = 1 + max(map(self._depth, parts), default=0)
        return self._depths[atom]
