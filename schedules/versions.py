"""Lets a schedule make a few versions of a kernel, of which each call's sizes choose one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from compiler_ops._tvm import find_all, identity, ir, s_tir, static, substitute, tirx, tvm_ffi

_MOST_QUESTIONS = 2


@dataclass
class _Version:
    answers: Sequence[bool]
    """To its first questions. Any more get False."""

    questions: list[ir.Expr] = field(default_factory=list)


_version: ContextVar[_Version | None] = ContextVar("version", default=None)


def at_the_call(condition: ir.Expr) -> bool:
    """For a schedule: whether a condition on open extents holds. It is run again for the other answer.

    The answer may only change the speed, and False must suit most calls.
    """
    version = _version.get()
    if version is None or static(condition) is not None:
        return bool(static(condition))
    asked = version.questions
    number = next(
        (n for n, x in enumerate(asked) if tvm_ffi.structural_equal(x, condition)), len(asked)
    )
    if number == len(asked) < _MOST_QUESTIONS:
        asked.append(condition)
    return number < len(version.answers) and version.answers[number]


@contextmanager
def in_one_version() -> Iterator[None]:
    """For loops whose extents a call does not know when it starts."""
    token = _version.set(None)
    try:
        yield
    finally:
        _version.reset(token)


def in_versions(
    schedule: Callable[[], tirx.PrimFunc], answers: Sequence[bool] = ()
) -> tirx.PrimFunc:
    """Run a schedule for each set of answers that starts with these, and join the results."""
    token = _version.set(version := _Version(answers))
    try:
        function = schedule()
    finally:
        _version.reset(token)
    for number in reversed(range(len(answers), len(version.questions))):
        others = [*answers, *[False] * (number - len(answers)), True]
        arms = (_as_arm(arm) for arm in (in_versions(schedule, others), function))
        choice = tirx.IfThenElse(version.questions[number], *arms)
        function = function.with_body(
            s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", choice))
        )
    return function


def _as_arm(function: tirx.PrimFunc) -> tirx.Stmt:
    """With variables of its own, since TVM lets each be defined only once."""
    shared = set(map(identity, find_all(function.params, ir.Var)))
    root = function.body.block
    arm = s_tir.SBlock([], [], [], "version", root.body, alloc_buffers=root.alloc_buffers)
    own = (var for var in find_all(arm, ir.Var) if identity(var) not in shared)
    fresh = {identity(var): tirx.Var(var.name, var.ty) for var in own}
    return s_tir.SBlockRealize([], True, substitute(arm, fresh))
