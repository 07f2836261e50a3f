"""Prints the parts of the tile IR that are plain C++ in every dialect."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.middle.c_printer import CPrinter
from compiler_ops.targets.npu import float64
from compiler_ops.targets.npu import tile_ir as tir


class Printer(CPrinter, ABC):
    """Collects lines. A dialect adds `instruction`, `read`, and the function around a body.

    That function defines `function.core` as an int64_t. A float64 is printed as its bits.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._depth = 0
        self._emulated: set[str] = set()
        self.launched: tir.Function
        """The one that is being printed."""

    def helpers(self, qualifiers: str) -> list[str]:
        emulated = float64.definitions(self._emulated, qualifiers)
        if any("bits_as" in text for text in emulated):
            self.helper("bits_as", self.bits_as)
        return [*super().helpers(qualifiers), *emulated]

    def type(self, dtype: str) -> str:
        return super().type("uint64" if dtype == "float64" else dtype)

    def constant(self, value: float, dtype: str) -> str:
        if dtype != "float64":
            return super().constant(value, dtype)
        return f"uint64_t({int(np.float64(value).view(np.uint64)):#x}u /* {float(value)!r} */)"

    def scalar(self, scalar: tir.Scalar) -> str:
        if not isinstance(scalar, tir.Operation) or scalar.op in ("select", "reinterpret"):
            return super().scalar(scalar)
        source = scalar.operands[0].dtype
        if "float64" not in (source, scalar.dtype):
            return super().scalar(scalar)
        name = f"f64_{scalar.op}"
        if scalar.op == "cast":
            way, other = ("to", scalar.dtype) if source == "float64" else ("from", source)
            name = f"f64_{way}_{'float32' if other == 'float32' else 'int64'}"
        self._emulated.add(name)
        return f"{name}({', '.join(map(self.scalar, scalar.operands))})"

    @abstractmethod
    def instruction(self, statement: tir.Instruction | tir.Sync | tir.Pipeline) -> None:
        """Print a statement that is not plain C++."""

    @abstractmethod
    def phase(self, function: tir.Function) -> None:
        """Print its buffers and its body, in a scope of their own."""

    @abstractmethod
    def barrier(self) -> None: ...

    def fetch(self, fetch: tir.Fetch) -> str:
        return self.read(fetch.source, self.index(fetch.index))

    def put(self, put: tir.Put) -> None:
        self.line(f"{self.read(put.target, self.index(put.index))} = {self.scalar(put.value)};")

    def line(self, text: str = "") -> None:
        self.lines.append("    " * self._depth + text if text else "")

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Around a function's `check`."""
        self.line(f"bool {tir.PASSED.name} = false;")
        with self.block():
            self.line(
                "// Every core checks all the values, so none stores a result after a bad one."
            )
            yield
        self.line(f"if (!{tir.PASSED.name}) return;")

    def body(self, body: tir.Body) -> None:
        for statement in body:
            match statement:
                case tir.Let(variable, value):
                    text = self.index(value) if isinstance(value, Linear) else self.scalar(value)
                    self.line(f"const int64_t {tir.name_of(variable)} = {text};")
                case tir.Declare(name):
                    self.line(f"{self.type(name.dtype)} {name.name};")
                case tir.Assign(name, scalar):
                    self.line(f"{name.name} = {self.scalar(scalar)};")
                case tir.Fetch(name):
                    self.line(
                        f"const {self.type(name.dtype)} {name.name} = {self.fetch(statement)};"
                    )
                case tir.Put():
                    self.put(statement)
                case tir.While(condition, inner):
                    with self.block(f"while ({condition.name})"):
                        self.body(inner)
                case tir.Define(name, scalar):
                    self.line(f"const {self.type(name.dtype)} {name.name} = {self.scalar(scalar)};")
                case tir.For(variable, count, inner):
                    at = tir.name_of(variable)
                    with self.block(f"for (int64_t {at} = 0; {at} < {self.index(count)}; ++{at})"):
                        self.body(inner)
                case tir.If(positive, inner):
                    test = " && ".join(map(self.positive, positive))
                    with self.block(f"if ({test})" if test else ""):
                        self.body(inner)
                case tir.Phase(function):
                    core = tir.name_of(self.launched.core)
                    assert tir.name_of(function.core) == core
                    is_for_all = function.cores == self.launched.cores
                    with self.block("" if is_for_all else f"if ({core} < {function.cores})"):
                        self.line(f"// The phase {function.name.removesuffix('_kernel')}.")
                        self.phase(function)
                case tir.Barrier():
                    self.barrier()
                case _:
                    self.instruction(statement)
