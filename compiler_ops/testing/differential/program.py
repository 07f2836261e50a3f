"""A random program, kept as Python text that both the evaluator and the compiler run.

    a = 17                                      a size; `n` is a run-time extent, `s` a run-time scalar
    x0 = given("float32", [a, 3], "special", 5) an input, with a flavour of values and a seed
    x1 = compute([a], lambda i: ...)            a map
    x2 = reduce("sum", [a], [3], lambda i, k: ..., where=lambda i, k: ...)
    x3 = op.flip(x2, 0)                         a built-in operator, in a graph
    x4 = attend(scores, values, divides_last)   a softmax, spelled out, and a product with it
    x5 = scatter("add", x0, [a], lambda i: [...], lambda i: ..., where=lambda i: ...)
    x6 = scan("sum", x0, 0, False)              along an axis, perhaps in reverse
    x7 = order(x0, 0, a // 2, True)             the first positions, perhaps descending
    results = [x3]

Indices use Python's operators. Values use functions, such as `add(x0[i, 0], const(1, "float32"))`.
"""

import ast
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

RUN_TIME_EXTENT, RUN_TIME_SCALAR = "n", "s"

OPEN = "open"
"""The option that names the sizes to leave open."""


class Meaningless(Exception):
    """A program mixes dtypes or reads outside a tensor. The generator and the shrinker try again."""


@dataclass(frozen=True)
class RandomProgram:
    text: str
    as_graph: bool = False
    """Whether each step is an operator of a graph. Otherwise they are the stages of one operator."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For `compile`."""

    @property
    def steps(self) -> dict[str, ast.expr]:
        """What each name stands for, in order."""
        lines = ast.parse(textwrap.dedent(self.text)).body
        return {ast.unparse(n.targets[0]): n.value for n in lines if isinstance(n, ast.Assign)}

    def with_steps(self, steps: Mapping[str, ast.expr]) -> "RandomProgram":
        lines = (f"{name} = {ast.unparse(step)}" for name, step in steps.items())
        return replace(self, text="\n".join(lines))

    def without_dead_steps(self) -> "RandomProgram":
        steps, wanted = self.steps, {"results"}
        for name, step in reversed(steps.items()):
            wanted.update(names_in(step) if name in wanted else ())
        return self.with_steps({name: step for name, step in steps.items() if name in wanted})

    def __repr__(self) -> str:
        body = textwrap.indent(f'"""\n{self.with_steps(self.steps).text}\n""",', "    ")
        rest = ["as_graph=True"] * self.as_graph + [f"options={self.options}"] * bool(self.options)
        return "\n".join(["RandomProgram(", body, *(f"    {part}," for part in rest), ")"])


def run_step(step: ast.expr, names: dict[str, Any]) -> Any:
    return eval(compile(ast.Expression(step), "<random program>", "eval"), names)


def names_in(step: ast.AST) -> list[str]:
    return list(dict.fromkeys(node.id for node in ast.walk(step) if isinstance(node, ast.Name)))


def called(step: ast.expr) -> str:
    return ast.unparse(step.func) if isinstance(step, ast.Call) else ""
