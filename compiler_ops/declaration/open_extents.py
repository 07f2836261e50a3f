"""Extents that are known only at the call, as shapes and checks see them.

A check is ordinary Python. Where it compares an open extent, it is given the answer that lets it pass,
and that answer is kept as a condition for every call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from compiler_ops.declaration.inequalities import extreme, is_proved
from compiler_ops.declaration.polynomials import Polynomial
from compiler_ops.errors import ArgumentError, Error
from compiler_ops.targets.extents import evaluate

Result = TypeVar("Result")

_MOST_RUNS = 64
# Where nothing else says how a comparison goes, each name is taken to be this.
_USUAL_SIZE = 2**5 * 3**2 * 5 * 7


def _arithmetic(operate: Callable[[Any, Any], Polynomial], reflected: bool = False) -> Any:
    def method(self: OpenExtent, other: Any) -> Any:
        if (given := _operand(other)) is None:
            return NotImplemented
        return extent_of(operate(given, self.form) if reflected else operate(self.form, given))

    return method


def _order(sign: int, margin: int) -> Any:
    def method(self: OpenExtent, other: Any) -> Any:
        if (given := _operand(other)) is None:
            return NotImplemented
        return _decided(Assumption((self.form - given) * sign - margin, ">="))

    return method


class OpenExtent:
    """An expression in named extents, such as `(width + 1) // 2`. A bare one equals its name."""

    __array_ufunc__ = None

    def __init__(self, form: Polynomial) -> None:
        self.form = form

    @staticmethod
    def named(name: str) -> OpenExtent:
        return OpenExtent(Polynomial.of(name))

    @property
    def name(self) -> str | None:
        return self.form.atom if isinstance(self.form.atom, str) else None

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __ge__, __gt__, __le__, __lt__ = _order(1, 0), _order(1, 1), _order(-1, 0), _order(-1, 1)

    def __neg__(self) -> Size:
        return extent_of(-self.form)

    def __eq__(self, other: object) -> bool:
        """Outside a check, only whether the two are the same expression."""
        if (given := _operand(other)) is None:
            return isinstance(other, str) and other == self.name
        if self.form == given or _run.get() is None:
            return self.form == given
        # Few checks want an extent to be 0 or 1, and most that compare want it to agree.
        is_special = given.value in (0, 1) and self.form.value is None and _at_usual(self.form) > 1
        return _decided(Assumption(self.form - given, "=="), not is_special)

    def __hash__(self) -> int:
        return hash(self.name or self.form)

    def __bool__(self) -> bool:
        return not _decided(Assumption(self.form, "=="), _at_usual(self.form) == 0)

    def __repr__(self) -> str:
        return str(self.form)


Size: TypeAlias = int | OpenExtent


def extent_of(form: Polynomial) -> Size:
    return OpenExtent(form) if form.value is None else form.value


def form_of(size: Size) -> Polynomial:
    return size.form if isinstance(size, OpenExtent) else Polynomial.of(int(size))


def is_open(size: object) -> bool:
    return isinstance(size, OpenExtent)


def is_alike(a: Size, b: Size) -> bool:
    """`a == b` for a check that chooses by it. In a graph it is true only of the same expression.

    An eager call knows its sizes, and keeps the answer as a condition of its kernel.
    """
    return a == b if _sizes.get() else form_of(a) == form_of(b)


def is_one(size: Size) -> bool:
    """Whether it broadcasts, or is squeezed. In a graph an open extent never does."""
    return size == 1 if isinstance(size, int) else is_alike(size, 1)


def open_extreme(name: str, a: Size, b: Size) -> Size:
    """The "Min" or the "Max", with no condition on which that is."""
    return extent_of(extreme(name, form_of(a), form_of(b)))


def exact_quotient(a: Size, b: Size) -> Size:
    """`a // b`, for a `b` that must divide `a`. Shared factors cancel."""
    whole = form_of(a).exact_quotient(form_of(b))
    if whole is not None:
        return extent_of(whole)
    shared = next((p for p in _open_factors(b) if form_of(a).exact_quotient(p)), None)
    if shared is None:
        return a // b
    return exact_quotient(
        exact_quotient(a, OpenExtent(shared)), exact_quotient(b, OpenExtent(shared))
    )


def value_at(size: Size, sizes: Mapping[str, int]) -> int:
    return evaluate(form_of(size).as_data(), sizes)


def with_open_extents(value: Any, change: Callable[[OpenExtent], Any]) -> Any:
    """An attribute with each open extent in it, or in its lists, changed."""
    if type(value) in (list, tuple):
        return type(value)(with_open_extents(item, change) for item in value)
    return change(value) if isinstance(value, OpenExtent) else value


def open_extents_in(*values: Any) -> list[OpenExtent]:
    found: dict[Polynomial, OpenExtent] = {}
    with_open_extents(values, lambda extent: found.setdefault(extent.form, extent))
    return [*found.values()]


def bare_names_in(*values: Any) -> set[str]:
    """The names that stand alone as an extent, from which a call can read their sizes."""
    return {extent.name for extent in open_extents_in(*values) if extent.name}


@dataclass(frozen=True)
class Assumption:
    """`form >= 0`, `form == 0` or `form != 0`."""

    form: Polynomial
    relation: str
    operator: str = field(default="", compare=False)
    expected: str = field(default="", compare=False)
    """What the operator's check says where it does not hold."""

    @property
    def opposite(self) -> Assumption:
        if self.relation == ">=":
            return Assumption(-self.form - 1, ">=")
        return Assumption(self.form, "!=" if self.relation == "==" else "==")

    @property
    def facts(self) -> list[Polynomial]:
        """What it shows to be 0 or more."""
        if self.relation == "!=":
            return [side - 1 for side in (self.form, -self.form) if is_proved(side)]
        return [self.form, -self.form] if self.relation == "==" else [self.form]

    def follows_from(self, others: Sequence[Assumption]) -> bool:
        facts = [fact for other in others for fact in other.facts]
        if self in others:
            return True
        if self.relation == "!=":
            return any(is_proved(side - 1, facts) for side in (self.form, -self.form))
        return all(is_proved(side, facts) for side in self.facts)

    def holds_at(self, sizes: Mapping[str, int]) -> bool:
        found = evaluate(self.form.as_data(), sizes)
        return found >= 0 if self.relation == ">=" else (found == 0) == (self.relation == "==")

    def sides(self) -> tuple[Polynomial, Polynomial]:
        """With the negative terms moved to the right."""
        left = Polynomial(term for term in self.form.terms.items() if term[1] > 0)
        return left, left - self.form


@contextmanager
def known_sizes(sizes: Mapping[str, int]) -> Iterator[None]:
    """Comparisons go as they do for these sizes."""
    token = _sizes.set(sizes)
    try:
        yield
    finally:
        _sizes.reset(token)


def sizes_in_force() -> Mapping[str, int]:
    return _sizes.get() or {}


def named_in_check(name: str) -> OpenExtent | None:
    """The open extent of that name, if the running check may use it."""
    run = _run.get()
    return OpenExtent.named(name) if run and name in run.names else None


def assuming(
    check: Callable[[], Result], names: Collection[str]
) -> tuple[Result, list[Assumption]]:
    """Run a check on open extents, and return with its result what that took."""
    pending: list[list[bool]] = [[]]
    errors: list[ArgumentError] = []
    while pending and len(errors) < _MOST_RUNS:
        run = _Run(pending.pop(), names)
        try:
            result = run.of(check)
        except ArgumentError as error:
            errors.append(error)
            if not _sizes.get():
                pending += map(run.turned_at, range(len(run.forced), len(run.answers)))
        else:
            return result, [_explained(check, run, n) for n in range(len(run.made))]
    raise errors[0]


@dataclass
class _Run:
    """One path through a check. Its first answers are `forced`."""

    forced: Sequence[bool]
    names: Collection[str]
    answers: list[bool] = field(default_factory=list)
    made: list[Assumption] = field(default_factory=list)

    def of(self, check: Callable[[], Result]) -> Result:
        token = _run.set(self)
        try:
            return check()
        finally:
            _run.reset(token)

    def turned_at(self, number: int) -> list[bool]:
        return [*self.answers[:number], not self.answers[number]]


_run: ContextVar[_Run | None] = ContextVar("run", default=None)
_sizes: ContextVar[Mapping[str, int] | None] = ContextVar("sizes", default=None)


def _decided(claim: Assumption, usually: bool | None = None) -> bool:
    run = _run.get()
    for answer, known in ((True, claim), (False, claim.opposite)):
        if known.follows_from(run.made if run else ()):
            return answer
    if run is None:
        left, right = claim.sides()
        raise ArgumentError(f"whether {left} {claim.relation} {right} is known only at the call")
    if len(run.answers) < len(run.forced):
        answer = run.forced[len(run.answers)]
    elif sizes := _sizes.get():
        answer = claim.holds_at(sizes)
    else:
        answer = _at_usual(claim.form) >= 0 if usually is None else usually
    run.answers.append(answer)
    run.made.append(claim if answer else claim.opposite)
    return answer


def _explained(check: Callable[[], object], run: _Run, number: int) -> Assumption:
    """With the words in which the check refuses the opposite."""
    with suppress(Exception):
        try:
            _Run(run.turned_at(number), run.names).of(check)
        except Error as error:
            return replace(run.made[number], expected=str(error).partition("; expected ")[2])
    return run.made[number]


def _operand(value: Any) -> Polynomial | None:
    if isinstance(value, OpenExtent):
        return value.form
    try:
        return Polynomial.of(operator.index(value))
    except TypeError:
        return None


def _at_usual(form: Polynomial) -> int:
    return evaluate(form.as_data(), {str(name): _USUAL_SIZE for name in form.leaves()})


def _open_factors(size: Size) -> list[Polynomial]:
    terms = [*form_of(size).terms]
    return [*map(Polynomial.of, terms[0])] if len(terms) == 1 else []
