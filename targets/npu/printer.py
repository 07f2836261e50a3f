"""Prints the parts of the tile IR that are plain C++ in every dialect."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from compiler_ops.targets.c_expressions import Expressions
from compiler_ops.targets.npu import tile_ir as tir


class Printer(Expressions, ABC):
    """Collects lines. A dialect adds `instruction`, `read`, and the function around a body.

    That function defines `launch.core` as an int64_t.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._depth = 0

    @abstractmethod
    def instruction(self, statement: tir.Instruction | tir.Sync | tir.Pipeline) -> None:
        """Print a statement that is not plain C++."""

    def line(self, text: str = "") -> None:
        self.lines.append("    " * self._depth + text if text else "")

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def body(self, body: tir.Body) -> None:
        for statement in body:
            match statement:
                case tir.Let(variable, value):
                    self.line(f"const int64_t {tir.name_of(variable)} = {self.index(value)};")
                case tir.Define(name, scalar):
                    self.line(f"const {self.type(name.dtype)} {name.name} = {self.scalar(scalar)};")
                case tir.For(variable, count, inner):
                    at = tir.name_of(variable)
                    with self.block(f"for (int64_t {at} = 0; {at} < {self.index(count)}; ++{at})"):
                        self.body(inner)
                case tir.If(positive, inner):
                    test = " && ".join(map(self.condition, positive))
                    with self.block(f"if ({test})" if test else ""):
                        self.body(inner)
                case _:
                    self.instruction(statement)
