"""Compiles and runs one random program, and judges its results."""

import ctypes
import mmap
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler_ops.compiler.kernel import Kernel
from compiler_ops.compiler.strategy import AllDeclined
from compiler_ops.errors import ArgumentError, Error, SimulationError, cause_of
from compiler_ops.testing.differential.compiled import compile_program, sizes_to_open
from compiler_ops.testing.differential.differentiated import (
    GRADIENT,
    NothingToCompare,
    gradient_fault,
    may_differentiate,
)
from compiler_ops.testing.differential.evaluator import OutOfBounds, evaluate
from compiler_ops.testing.differential.generator import Promise
from compiler_ops.testing.differential.program import OPEN, RandomProgram
from compiler_ops.testing.differential.ranges import Range
from compiler_ops.testing.differential.work import loss_by_fusion
from compiler_ops.testing.in_place import run_overwriting
from compiler_ops.testing.layouts import GuardedOutput

RIGHT, REFUSED, DECLINED = "right", "refused", "declined"
DIFFERENTIATED = "right in its gradient"
WRONG, REPORTED, CRASHED = "wrong", "reported by the simulator", "crashed"
SLOWER = "slower for being fused"
FAULTS = (WRONG, REPORTED, CRASHED, SLOWER)


@dataclass(frozen=True)
class Verdict:
    kind: str
    detail: str = ""
    elements: int = 0
    narrow: int = 0
    """How many of the `elements` had bounds within 2% of their value."""
    variants: tuple[RandomProgram, ...] = ()
    """The same program, to be compiled in other ways."""


def assert_right(program: RandomProgram, target: str = "cpu") -> None:
    verdict = judge(program, target)
    if verdict.kind not in (RIGHT, DIFFERENTIATED):
        raise AssertionError(f"{verdict.kind} on {target}: {verdict.detail}\n{program!r}")


def judge(program: RandomProgram, target: str, seed: int = 0) -> Verdict:
    if GRADIENT in program.options:
        return _judge_gradient(program, target, seed)
    accuracy = replace(Promise.of(target).accuracy, is_fast=program.options.get("prefer") == "fast")
    try:
        expected = evaluate(program, accuracy)
    except OutOfBounds as reason:
        return _judge_refusal(program, target, str(reason))
    executable = None
    try:
        executable, inputs = compile_program(program, target)
        shapes = [np.empty(bounds.shape, bounds.dtype) for bounds in expected]
        outputs = list(map(GuardedOutput, shapes))
        fenced = [_beside_a_fence(array, is_last=seed % 2 == 0) for array in inputs]
        executable.run(fenced, out=[output.array for output in outputs])
        in_place = run_overwriting(executable, fenced)[1] if executable.overwritable else outputs
    except SimulationError as error:
        return Verdict(REPORTED, str(error))
    except Error as error:
        if isinstance(error, AllDeclined) and program.options.keys() & {"schedule", "knobs"}:
            return Verdict(DECLINED, str(error))
        # A filter or a constant may have had one of those sizes.
        if isinstance(error, ArgumentError) and executable is None and OPEN in program.options:
            return Verdict(DECLINED, str(error))
        if isinstance(error, ArgumentError) and executable is not None:
            return Verdict(WRONG, str(error))
        # It wraps another's exception where a schedule or a lowering broke.
        return Verdict(CRASHED if _has_foreign_cause(error) else REFUSED, str(error))
    except Exception as error:
        return Verdict(CRASHED, cause_of(error))
    for problem in _problems(outputs, expected):
        return Verdict(WRONG, problem)
    for problem in _problems(in_place, expected) if in_place is not outputs else ():
        return Verdict(WRONG, f"with an input as out, {problem}")
    if not program.options and (loss := loss_by_fusion(executable)):
        return Verdict(SLOWER, loss)
    with np.errstate(all="ignore"):
        narrow = [np.broadcast_to(bounds.is_narrow, bounds.shape) for bounds in expected]
    return Verdict(
        RIGHT,
        elements=sum(mask.size for mask in narrow),
        narrow=int(sum(mask.sum() for mask in narrow)),
        variants=tuple(_variants(program, executable.kernels, random.Random(seed))),
    )


def _judge_gradient(program: RandomProgram, target: str, seed: int) -> Verdict:
    try:
        fault = gradient_fault(program, target, seed)
    except NothingToCompare as reason:
        return Verdict(DECLINED, str(reason))
    except SimulationError as error:
        return Verdict(REPORTED, str(error))
    except Error as error:
        is_fault = isinstance(error, ArgumentError) or _has_foreign_cause(error)
        return Verdict(CRASHED if is_fault else REFUSED, str(error))
    except Exception as error:
        return Verdict(CRASHED, cause_of(error))
    return Verdict(WRONG, fault) if fault else Verdict(DIFFERENTIATED)


def _judge_refusal(program: RandomProgram, target: str, reason: str) -> Verdict:
    """For a program with an index from data that is out of bounds."""
    try:
        executable, inputs = compile_program(program, target)
        executable.run([_beside_a_fence(array, is_last=True) for array in inputs])
    except Error as error:
        is_right = isinstance(error, ArgumentError) and "to give an index of axis" in str(error)
        return Verdict(RIGHT if is_right else WRONG, str(error))
    return Verdict(WRONG, f"{reason}, and there is no error")


def _problems(outputs: Sequence[GuardedOutput], expected: Sequence[Range]) -> Iterator[str]:
    for number, (output, bounds) in enumerate(zip(outputs, expected, strict=True)):
        if output.is_overrun:
            yield f"memory beside result {number} was written"
        with np.errstate(all="ignore"):
            wrong = np.argwhere(~bounds.holds(output.array))
        for place in map(tuple, wrong[:1].tolist()):
            low, high, _ = (part[place] for part in bounds.moved(np.asarray).parts)
            yield (
                f"result {number} is wrong at {len(wrong)} of {output.array.size} elements; at "
                f"{list(place)} it is {output.array[place]!s}, and not from {low} to {high}"
            )


def _has_foreign_cause(error: BaseException | None) -> bool:
    while isinstance(error, Error):
        error = error.__cause__ or error.__context__
    return error is not None


def _can_be_judged_when_fast(program: RandomProgram, kernels: Sequence[Kernel]) -> bool:
    """The evaluator rounds the factors of `matmul` and `conv2d` only."""
    if any(kernel.target.fast_factor_error for kernel in kernels):
        has_others = any(
            word in program.text for word in ("sampled(", "reduce(", "attend(", "softmax")
        )
        return not has_others and ("conv2d(" in program.text or "matmul(" in program.text)
    return "conv2d(" in program.text


def _variants(
    program: RandomProgram, kernels: Sequence[Kernel], chooser: random.Random
) -> Iterator[RandomProgram]:
    """Unfused, trading accuracy, with open extents, differentiated, and with another schedule or knobs."""
    if program.options:
        return
    if program.as_graph:
        yield replace(program, options={"fuse": False, "optimize": False})
    if program.as_graph and _can_be_judged_when_fast(program, kernels):
        yield replace(program, options={"prefer": "fast"})
    if opened := sizes_to_open(program, chooser):
        yield replace(program, options={OPEN: opened})
    if may_differentiate(program):
        yield replace(program, options={GRADIENT: True})
    if not kernels:
        return
    candidate = chooser.choice(chooser.choice(kernels).decision.accepting)
    options: dict[str, Any] = {"schedule": candidate.name}
    # A knob goes to every kernel whose schedule has one of that name.
    others = [other for kernel in kernels for other in kernel.decision.candidates]
    for name, knob in candidate.knobs.items():
        namesakes = [other.knobs[name] for other in others if name in other.knobs]
        if values := [v for v in knob.choices if all(other.accepts(v) for other in namesakes)]:
            options.setdefault("knobs", {})[name] = chooser.choice(values)
    yield replace(program, options=options)


def _beside_a_fence(array: np.ndarray, is_last: bool) -> np.ndarray:
    """A read-only copy. A read just after it, or else just before it, ends the process."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    start = page + (size - array.nbytes) * is_last
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    protect = ctypes.CDLL(None).mprotect
    protect(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size), 0)
    protect(ctypes.c_void_p(memory.ctypes.data + page), ctypes.c_size_t(size), mmap.PROT_READ)
    return copy
