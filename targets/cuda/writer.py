"""Collects the lines of one CUDA function, and spells its expressions as NVRTC needs them."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.cuda import helpers
from compiler_ops.targets.linear import (
    Apply,
    Atom,
    Linear,
    Symbol,
    name_of,
    symbol_of,
    symbols_of,
    variable,
)
from compiler_ops.targets.middle.c_printer import CPrinter, bare
from compiler_ops.targets.middle.operands import Named, Operation, Scalar

TYPES = {
    **{"float32": "float", "float64": "double", "float16": "__half", "bfloat16": "__nv_bfloat16"},
    **{"int8": "signed char", "int16": "short", "int32": "int", "int64": "long long"},
    **{"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned"},
    **{"uint64": "unsigned long long", "bool": "bool"},
}
"""NVRTC has no <stdint.h>."""


def stored_type(dtype: str) -> str:
    """Any byte but 0 is true in memory, which C++ does not allow of a bool."""
    return TYPES["uint8" if dtype == "bool" else dtype]


class Names:
    """Each name ends in a number, so none is a keyword, a macro or a function of CUDA's."""

    def __init__(self, taken: "Names | None" = None) -> None:
        self._counts: Counter[str] = Counter(taken._counts if taken else ())

    def new(self, hint: str) -> str:
        stem = re.sub(r"[^a-z0-9]+", "_", hint.lower())[:32].strip("_")
        stem = stem if stem[:1].isalpha() else f"t{stem}"
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem] - 1}"

    def variable(self, hint: str, extent: float) -> Linear:
        """A new index from 0 to below `extent`."""
        return Linear() if extent <= 1 else variable(self.new(hint), 0, extent - 1)


@dataclass
class Scope:
    lines: list[str] = field(default_factory=list)
    named: dict[Apply, str] = field(default_factory=dict)


class Writer(CPrinter):
    bits_as = helpers.BITS_AS

    def __init__(self, names: Names, called: dict[str, str], is_fast: bool) -> None:
        super().__init__(called)
        self.names, self._is_fast = names, is_fast
        self.scopes = [Scope()]
        self.dynamic_bytes = 0
        self.is_thread_program = False
        """Then no index comes from data and no lane is guarded, so divisions and loads may be hoisted."""
        self._loop_depths: dict[Symbol, int] = {}

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    @contextmanager
    def aside(self) -> Iterator[list[str]]:
        """A scope whose lines the caller places."""
        self.scopes.append(Scope())
        yield self.scopes[-1].lines
        self.scopes.pop()

    def place(self, head: str, lines: list[str]) -> None:
        body = self.scopes[-1].lines
        if head == "else":
            head = f"{body.pop()} else"
        body += [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]

    @contextmanager
    def block(self, head: str, pragma: str = "") -> Iterator[None]:
        with self.aside() as lines:
            yield
        if pragma:
            self.line(f"#pragma {pragma}")
        self.place(head, lines)

    @contextmanager
    def when(self, *conditions: str) -> Iterator[None]:
        if conditions:
            with self.block(f"if ({' && '.join(conditions)})"):
                yield
        else:
            yield

    @contextmanager
    def loop(self, at: Linear, extent: Linear, pragma: str = "") -> Iterator[None]:
        if extent.value == 1:
            yield
            return
        if at.value is not None:
            with self.when(self.positive(extent)):
                yield
            return
        name = name_of(at)
        head = f"for ({index_type(at)} {name} = 0; {name} < {self.index(extent)}; ++{name})"
        with self.block(head, pragma):
            self._loop_depths[symbol_of(at)] = len(self.scopes)
            yield

    def shared_array(self, name: str, dtype: str, start: int, end: int) -> None:
        """Declare some bytes of dynamic shared memory."""
        if not self.dynamic_bytes:
            with self.back_at(1):
                self.line("extern __shared__ __align__(128) unsigned char shared_memory[];")
        self.dynamic_bytes, type_ = max(self.dynamic_bytes, end), stored_type(dtype)
        self.line(f"{type_}* const {name} = reinterpret_cast<{type_}*>(shared_memory + {start});")

    @contextmanager
    def back_at(self, depth: int) -> Iterator[None]:
        """Write to an enclosing scope, ahead of the blocks that are open inside it."""
        inner, self.scopes = self.scopes[depth:], self.scopes[:depth]
        yield
        self.scopes += inner

    def define(self, type_: str, hint: str, text: str) -> str:
        """The name of a constant that holds `text`."""
        name = self.names.new(hint)
        self.line(f"const {type_} {name} = {text};")
        return name

    def move_lanes(self, name: str, to: str, source: str) -> str:
        """A statement that calls one of `helpers.MOVES`."""
        self.helper("Word", helpers.WORD)
        return f"{self.helper(name, helpers.MOVES[name])}({to}, {source});"

    def device_function(self, name: str, parameters: Sequence[Named], result: Scalar) -> str:
        """Define a helper that returns `result`, with a name for each term that it uses twice."""
        uses: Counter[Scalar] = Counter()
        lines: list[str] = []
        named: dict[Scalar, Scalar] = {}

        def count(scalar: Scalar) -> None:
            uses[scalar] += 1
            if isinstance(scalar, Operation) and uses[scalar] == 1:
                for operand in scalar.operands:
                    count(operand)

        def shared(scalar: Scalar) -> Scalar:
            if not isinstance(scalar, Operation) or scalar in named:
                return named.get(scalar, scalar)
            own = replace(scalar, operands=tuple(map(shared, scalar.operands)))
            if uses[scalar] == 1:
                return own
            term = named[scalar] = Named(f"t{len(named)}", scalar.dtype)
            lines.append(f"const {TYPES[term.dtype]} {term.name} = {bare(self.scalar(own))};")
            return term

        count(result)
        returned = f"return {bare(self.scalar(shared(result)))};"
        listed = ", ".join(f"{TYPES[p.dtype]} {p.name}" for p in parameters)
        body = "".join(f"    {line}\n" for line in (*lines, returned))
        return self.helper(name, f"QUALIFIERS {TYPES[result.dtype]} {name}({listed}) {{\n{body}}}")

    def type(self, dtype: str) -> str:
        return TYPES[dtype]

    def cast(self, text: str, dtype: str) -> str:
        is_operand = bare(text) != text or re.fullmatch(r"[\w.]+(\[[^\]]*\])?", text)
        return f"({TYPES[dtype]}){text if is_operand else f'({text})'}"

    def function(self, name: str, dtype: str) -> str:
        if name in ("popcount", "clz"):
            return f"__{name[:4]}{'ll' * (dtype == 'uint64')}"
        if self._is_fast and dtype == "float32" and name in ("exp", "log"):
            return f"__{name}f"
        return {"abs": "fabs", "round": "nearbyint"}.get(name, name) + "f" * (dtype == "float32")

    def constant(self, value: float, dtype: str) -> str:
        if dtype in ("uint32", "int64", "uint64") and 0 <= value < 2**64:
            return str(int(value)) + {"uint32": "u", "int64": "ll", "uint64": "ull"}[dtype]
        if dtype in dtypes.FLOATS and not math.isfinite(dtypes.NUMPY[dtype].type(value)):
            text = (
                f"__int_as_float({np.float32(value).view(np.uint32):#x})"  # NVRTC has no INFINITY.
            )
            return text if dtype == "float32" else f"(double){text}"
        return super().constant(value, dtype)

    def _operation(self, operation: Operation) -> str:
        op, dtype, source = operation.op, operation.dtype, operation.operands[0].dtype
        if op == "cast" and source in _HALVES:
            name = f"__{_HALVES[source]}2float"
        elif op == "cast" and dtype in _HALVES:
            name = f"__float2{_HALVES[dtype]}_rn"
        elif op == "mul" and dtype in dtypes.FLOATS:
            # nvcc would fuse a plain product into a sum, and `a * b - a * b` would not be 0.
            name = f"__{TYPES[dtype][0]}mul_rn"
        else:
            return super()._operation(operation)
        return f"{name}({', '.join(bare(self.scalar(x)) for x in operation.operands)})"

    def _terms(self, index: Linear) -> list[tuple[int, str]]:
        """The sum is an int if no partial sum can overflow one, and else a long long."""
        needs_width = index_type(index) != "int"
        terms = []
        for atom, weight in sorted(index.terms.items(), key=lambda term: term[1] < 0):
            text = self._atom(atom)
            if _fits(atom) and (needs_width or index_type(Linear(0, [(atom, weight)])) != "int"):
                text = f"(long long){text}"
            needs_width = False  # The first term widens the whole sum.
            terms.append((weight, text))
        return terms

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return str(atom.var.name)
        for scope in self.scopes:
            if atom in scope.named:
                return scope.named[atom]
        narrow = _fits(atom) and index_type(atom.left) == index_type(atom.right) == "int"
        with self.back_at(self._depth_for(atom)):
            text = bare(self._applied(atom, "int32" if narrow else "int64"))
            name = self.define("int" if _fits(atom) else "long long", _HINTS[atom.op], text)
            return self.scopes[-1].named.setdefault(atom, name)

    def _depth_for(self, atom: Apply) -> int:
        """A division by a variable takes scores of instructions, and nvcc leaves it in its loop."""
        is_slow = atom.op in ("floordiv", "mod") and atom.right.value is None
        if not (self.is_thread_program and is_slow):
            return len(self.scopes)
        return max(self._loop_depths.get(symbol, 1) for symbol in symbols_of(atom))


_HALVES = {"float16": "half", "bfloat16": "bfloat16"}
_HINTS = {
    "mul": "product",
    "floordiv": "quotient",
    "mod": "remainder",
    "min": "least",
    "max": "most",
}


def index_type(form: Linear) -> str:
    return "int" if form.reach < 2**31 - 1 else "long long"


def _fits(atom: Atom) -> bool:
    return max(map(abs, atom.bounds)) < 2**31 - 1
