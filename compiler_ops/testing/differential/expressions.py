"""Draws the expression of a stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops.testing.differential.draft import Draft, Extent, Named
from compiler_ops.testing.differential.functions import COMPARISONS, INEXACT, ROUNDINGS
from compiler_ops.testing.differential.inputs import special_values
from compiler_ops.testing.differential.program import RUN_TIME_EXTENT, RUN_TIME_SCALAR, Meaningless

_COMMON = ("add", "add", "sub", "mul", "mul", "minimum", "maximum", "div")
_ON_INTEGERS = ("floordiv", "floormod", "rem", "both", "either", "xor", "shl", "shr")


@dataclass(frozen=True)
class Index:
    name: str
    extent: Extent

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Term:
    text: str
    dtype: str


class Expressions:
    """Over the indices `axes`."""

    def __init__(self, draft: Draft, axes: Sequence[Index]) -> None:
        self._draft, self._axes = draft, axes
        self._pick: Callable = draft.random.choice
        self._chance = draft.chance
        self._shared: list[Term] = []

    def around(self, term: Term, depth: int) -> Term:
        """`term` under `depth` operations, whose other operands are drawn too."""
        for _ in range(depth):
            term = self._operation(term, self._pick((0, 0, 0, 1, 2)))
        return term

    def condition(self, depth: int = 0) -> str:
        if self._axes and self._chance(0.35):
            axis, other = self._pick(self._axes), self._pick(self._axes)
            return self._pick(
                (
                    f"lt({axis}, {axis.extent} // 2)",
                    f"ge({axis}, {self._pick((1, 2, 5))})",
                    f"ne({axis} % {self._pick((2, 3))}, 0)",
                    f"le({axis}, {other})",
                    f"ne({axis}, {other} + 1)",
                )
            )
        compared = self.value(self._draft.dtype(), depth)
        return compared.text if compared.dtype == "bool" else self._comparison(compared, 0)

    def value(self, dtype: str, depth: int) -> Term:
        """It is never a constant."""
        term = self.around(self._leaf(dtype if self._chance(0.85) else self._draft.dtype()), depth)
        return term if term.dtype == dtype else Term(f"cast({term.text}, {dtype!r})", dtype)

    def constant(self, dtype: str) -> str:
        if dtype == "bool":
            return f"const({self._chance(0.5)}, 'bool')"
        plain = (0, 1, 2, 3, 4, 7, 8, 100)
        signed = () if dtype in dtypes.UNSIGNED else (-1, -2, -5)
        fractions = (0.5, 0.25, 1.5, -0.75, 0.1, 1e-3) if dtype in dtypes.FLOATS else ()
        choices = special_values(dtype) if self._chance(0.12) else (*plain, *signed, *fractions)
        return f"const({self._pick(choices)}, {dtype!r})"

    def read(self, tensor: Named) -> str:
        """From anywhere in `tensor`, through a map of the indices."""
        return tensor.at([self._index(extent) for extent in tensor.shape])

    def _operation(self, term: Term, depth: int) -> Term:
        text, dtype = term.text, term.dtype
        roll = self._draft.random.random()
        if roll < 0.12:
            to = self._draft.dtype()
            return term if to == dtype else Term(f"cast({text}, {to!r})", to)
        if roll < 0.24:
            arms = [text, self._operand(dtype, depth)]
            self._draft.random.shuffle(arms)
            form = self._pick(("select({}, {}, {})", "branch({}, lambda: {}, lambda: {})"))
            return Term(form.format(self.condition(depth), *arms), dtype)
        if roll < 0.32:
            return self._shared_use(term, depth)
        if dtype == "bool":
            return self._on_bool(text, depth)
        if self._chance(0.15):
            return self._with_a_python_number(term)
        if roll < 0.37:
            return Term(self._comparison(term, depth), "bool")
        if dtype in dtypes.FLOATS and roll < 0.58:
            return Term(self._function(text, dtype), dtype)
        if dtype in dtypes.INTEGERS and roll < 0.43:
            return Term(f"{self._pick(('absolute', 'invert'))}({text})", dtype)
        operands = [text, self._operand(dtype, depth)]
        name = self._pick(_ON_INTEGERS if dtype in dtypes.INTEGERS and roll < 0.68 else _COMMON)
        return Term(f"{name}({', '.join(operands[:: self._pick((1, 1, -1))])})", dtype)

    def _with_a_python_number(self, term: Term) -> Term:
        """Through Python's own operators, as users write."""
        is_float, dtype = term.dtype in dtypes.FLOATS, term.dtype
        name = self._pick(
            COMPARISONS if self._chance(0.25) else _COMMON[: None if is_float else -1]
        )
        numbers: list[object] = [0, 1, 2, 3, 100]
        if is_float or name in COMPARISONS:
            numbers += [-1, 0.0, -0.0, 1.0, 0.1, -2.5, 1e-3, 1e30, 16777216.0]
        if is_float:
            extents = [axis.extent for axis in self._axes]
            numbers += [f"ratio(1.0, {self._pick([3, *extents])})", "root(2.0)"] * 3
        number = self._pick(numbers)
        if name in COMPARISONS:
            dtype = "bool"
        elif not is_float and dtypes.itemsize(dtype) < 4:
            dtype = "int32"
        elif not isinstance(number, int):
            dtype = dtypes.computed_in(dtype)
        operands = [term.text, str(number)][:: self._pick((1, 1, -1))]
        return Term(f"python({name!r}, {', '.join(operands)})", dtype)

    def _on_bool(self, text: str, depth: int) -> Term:
        if self._chance(0.4):
            dtype = self._draft.dtype()
            arms = self._operand(dtype, depth), self._operand(dtype, depth)
            return Term(f"select({text}, {', '.join(arms)})", dtype)
        name = self._pick(("both", "either", "xor", "eq", "invert"))
        others = "" if name == "invert" else f", {self.condition(depth)}"
        return Term(f"{name}({text}{others})", "bool")

    def _function(self, text: str, dtype: str) -> str:
        name = self._pick((*INEXACT, *ROUNDINGS, "exp", "absolute", "power", "power", "rem"))
        if name in ("log", "log2", "log1p", "sqrt", "power") and self._chance(0.7):
            text = f"absolute({text})"
        if name in ("asin", "atanh"):
            text = f"mul({text}, const(0.125, {dtype!r}))"
        others = f", {self._operand(dtype, 0)}" if name in ("power", "rem") else ""
        return f"{name}({text}{others})"

    def _comparison(self, term: Term, depth: int) -> str:
        if term.dtype in dtypes.FLOATS and self._chance(0.08):
            return f"isnan({term.text})"
        return f"{self._pick(COMPARISONS)}({term.text}, {self._operand(term.dtype, depth)})"

    def _shared_use(self, term: Term, depth: int) -> Term:
        shared = Term(f"v{len(self._shared)}", term.dtype)
        self._shared.append(shared)
        body = self.around(shared, depth + 1)
        self._shared.pop()
        return Term(f"let({term.text}, lambda {shared.text}: {body.text})", body.dtype)

    def _operand(self, dtype: str, depth: int) -> str:
        if self._chance(0.35):
            return self.constant(dtype)
        if dtype in dtypes.FLOATS and not self._draft.as_graph and self._chance(0.08):
            if RUN_TIME_SCALAR not in self._draft.steps:
                self._draft.define(RUN_TIME_SCALAR, self._pick(("0.0", "1.5", "0.1", "3.0")))
            return f"cast({RUN_TIME_SCALAR}, {dtype!r})"
        return self.value(dtype, depth).text

    def _leaf(self, dtype: str) -> Term:
        if self._shared and self._chance(0.7):
            return self._pick(self._shared)
        if self._axes and self._chance(0.1):
            position = self._pick(self._axes)
            if dtype in ("int32", "int64"):  # Arithmetic on bare indices does not wrap.
                return Term(f"xor(cast({position}, {dtype!r}), const(1, {dtype!r}))", dtype)
            return Term(f"cast({position}, {dtype!r})", dtype)
        earlier = [tensor for tensor in self._draft.tensors if tensor.dtype == dtype]
        if earlier and self._chance(0.45):
            return Term(self.read(self._pick(earlier)), dtype)
        return Term(self._fresh(dtype), dtype)

    def _fresh(self, dtype: str) -> str:
        """A new input, read in place, broadcast or transposed."""
        axes = [axis for axis in self._axes if self._can_size_an_input(axis)]
        if self._chance(0.5):
            axes = [axis for axis in axes if self._chance(0.5)]
        if self._chance(0.15):
            self._draft.random.shuffle(axes)
        return self._draft.given(dtype, [axis.extent for axis in axes]).at(axes)

    def _can_size_an_input(self, axis: Index) -> bool:
        return axis.extent.text == RUN_TIME_EXTENT or RUN_TIME_EXTENT not in axis.extent.text

    def _index(self, extent: Extent) -> str:
        alike = [axis for axis in self._axes if axis.extent.text == extent.text]
        if alike and (self._chance(0.85) or RUN_TIME_EXTENT in extent.text):
            axis = self._pick(alike)
            return str(axis) if self._chance(0.85) else f"{extent} - 1 - {axis}"
        if RUN_TIME_EXTENT in extent.text or not extent.value:
            raise Meaningless("it may have no element to read")
        if not self._axes or self._chance(0.2):
            return self._pick(("0", f"{extent} - 1", f"{extent} // 2"))
        if self._chance(0.12):
            return f"clamp({self._fresh(self._pick(('int32', 'int64')))}, {extent})"
        axis, other, step = self._pick(self._axes), self._pick(self._axes), self._pick((2, 3, 16))
        return self._pick(
            (
                f"{axis} % {bracketed(extent)}",
                f"({axis} + {step}) % {bracketed(extent)}",
                f"{axis} * {step} % {bracketed(extent)}",
                f"clamp({axis} // {step}, {extent})",
                f"clamp({axis} - {step}, {extent})",
                f"({axis} + {other}) % {bracketed(extent)}",
            )
        )


def bracketed(extent: Extent) -> str:
    return f"({extent})" if " " in extent.text else extent.text
