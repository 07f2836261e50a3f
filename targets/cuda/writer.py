"""Collects the lines of one CUDA function, and prints its indices."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from compiler_ops.targets.linear import Apply, Atom, Linear, Symbol, name_of, variable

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


class Writer:
    def __init__(self, names: Names, helpers: set[str]) -> None:
        self.names, self._helpers = names, helpers
        self.scopes = [Scope()]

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
            yield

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

    def call(self, helper: str, *arguments: str, of: str = "") -> str:
        self._helpers.add(helper)
        return f"{helper}{f'<{of}>' if of else ''}({', '.join(arguments)})"

    def index(self, form: Linear) -> str:
        """An int if no partial sum can overflow one, else a long long. A sum has no brackets."""
        needs_width = index_type(form) != "int"
        signed = []
        for atom, weight in sorted(form.terms.items(), key=lambda term: term[1] < 0):
            text = self._atom(atom)
            if _fits(atom) and (needs_width or index_type(Linear(0, [(atom, weight)])) != "int"):
                text = f"(long long){text}"
            needs_width = False  # The first term widens the whole sum.
            signed.append((weight < 0, text if abs(weight) == 1 else f"{text} * {abs(weight)}"))
        if form.constant or not signed:
            signed.append((form.constant < 0, str(abs(form.constant))))
        signed.sort(key=lambda part: part[0])
        text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in signed)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def factor(self, form: Linear) -> str:
        text = self.index(form)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    def positive(self, slack: Linear) -> str:
        """`slack > 0`, with the negative terms moved to the left."""
        taken = Linear(max(-slack.constant, 0), [(a, -w) for a, w in slack.terms.items() if w < 0])
        return f"{self.index(taken)} < {self.index(slack + taken)}"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return str(atom.var.name)
        for scope in self.scopes:
            if atom in scope.named:
                return scope.named[atom]
        type_ = "int" if _fits(atom) else "long long"
        name = self.define(type_, _HINTS[atom.op], self._operation(atom))
        return self.scopes[-1].named.setdefault(atom, name)

    def _operation(self, atom: Apply) -> str:
        left, right = atom.left, atom.right
        narrow = _fits(atom) and index_type(left) == index_type(right) == "int"
        if atom.op == "mul":
            return f"{'' if narrow else '(long long)'}{self.factor(left)} * {self.factor(right)}"
        if atom.op in _SIGNS and left.bounds[0] >= 0 and right.bounds[0] > 0:
            return f"{self.factor(left)} {_SIGNS[atom.op]} {self.factor(right)}"
        type_ = "int" if narrow else "long long"
        if atom.op == "mod":
            rest = f"{self.factor(left)} % {self.factor(right)}"
            return self.call("floor_rest", rest, self.index(right), of=type_)
        helper = {"min": "smaller", "max": "larger", "floordiv": "floor_div"}[atom.op]
        return self.call(helper, self.index(left), self.index(right), of=type_)


_SIGNS = {"floordiv": "/", "mod": "%"}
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
