"""Cuts a failing program down to a small one that fails in the same way."""

import ast
import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from compiler_ops.testing.differential.evaluator import evaluate
from compiler_ops.testing.differential.functions import Accuracy
from compiler_ops.testing.differential.program import Meaningless, RandomProgram, called

_SOURCES = ("given", "constant")


def shrink(
    program: RandomProgram, still_fails: Callable[[RandomProgram], bool], seconds: float
) -> RandomProgram:
    """Take the first smaller program that still fails, until there is none or the time is up."""
    deadline, tried = time.monotonic() + seconds, {repr(program)}

    def is_better(candidate: RandomProgram) -> bool:
        if repr(candidate) in tried or time.monotonic() > deadline:
            return False
        tried.add(repr(candidate))
        try:
            evaluate(candidate, Accuracy())
        except (Meaningless, AttributeError):
            return False
        return still_fails(candidate)

    while better := next(filter(is_better, _smaller(program)), None):
        program = better
    return program


def _smaller(program: RandomProgram) -> Iterator[RandomProgram]:
    """The boldest cuts come first."""
    steps = program.steps

    def changed(name: str, step: ast.expr | str) -> RandomProgram:
        new = ast.parse(step, mode="eval").body if isinstance(step, str) else step
        return program.with_steps({**steps, name: new}).without_dead_steps()

    computed = [name for name, step in steps.items() if called(step) not in ("", *_SOURCES)]
    for name in computed:
        yield changed("results", f"[{name}]")
    for name in reversed(computed[:-1]):
        (values,) = evaluate(changed("results", f"[{name}]"), Accuracy())
        for flavour in ("small", "special"):
            yield changed(name, f"given({values.dtype!r}, {list(values.shape)}, {flavour!r}, 0)")
    if program.options:
        yield replace(program, options={})
    for knob in (knobs := program.options.get("knobs", {})):
        fewer = {name: value for name, value in knobs.items() if name != knob}
        yield replace(program, options={**program.options, "knobs": fewer})
    for name in reversed(computed):
        yield from (changed(name, simpler) for simpler in _with_a_call_undone(steps[name]))
    for name, step in steps.items():
        for number in (node for node in ast.walk(step) if _is_a_size(node, step)):
            size = ast.literal_eval(number)
            for less in (n for n in (1, 2, size // 8, size // 2 + 1, size - 1) if 0 < n < size):
                yield changed(name, _replacing(step, number, ast.Constant(less)))
        if called(step) in _SOURCES:
            yield changed(name, _replacing(step, step.args[2], ast.Constant("small")))  # type: ignore[attr-defined]


def _is_a_size(node: ast.AST, step: ast.expr) -> bool:
    shape = step.args[1].elts if called(step) in _SOURCES else [step]  # type: ignore[attr-defined]
    return node in shape and isinstance(node, ast.Constant) and type(node.value) is int


def _with_a_call_undone(step: ast.expr) -> Iterator[ast.expr]:
    """Each call in turn gives way to one of its operands, or loses its `where`."""
    for call in (node for node in ast.walk(step) if isinstance(node, ast.Call)):
        if call.keywords and called(call) == "reduce":
            yield _replacing(step, call, ast.Call(call.func, call.args, []))
        for operand in call.args if call is not step else ():
            inner = operand.body if isinstance(operand, ast.Lambda) else operand
            if isinstance(inner, ast.Call | ast.Subscript | ast.Name):
                yield _replacing(step, call, inner)


def _replacing(step: ast.expr, old: ast.AST, new: ast.expr) -> ast.expr:
    return copy.deepcopy(step, {id(old): new})
