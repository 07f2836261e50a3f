"""Focal loss against `torch.compile`, against a copy, and against its own plainest case."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks import formulas, peers
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.declaration.samples import Sample
from compiler_ops.testing import assert_matches, measures

RETINANET_ROWS = (2520, 2772, 8892, 9829, 34200, 37800, 136800, 151200, 547200, 604800)
_CHECKED_ROWS = 4000


def inputs(rows: int, classes: int = 80, dtype: str = "float32") -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(rows)
    logits = random.standard_normal((rows, classes), np.float32)
    logits *= 3
    return logits.astype(dtype, copy=False), random.integers(0, classes, rows, endpoint=True)


def checked(operator: Any, *arrays: Any, **options: Any) -> Callable[[], Any]:
    """A call, after comparing rows from all over its result with the reference."""
    call = partial(operator, *arrays, **options)
    rows, expected = _expected(operator, arrays, options)
    tolerance = operator.definition.tolerance(expected.dtype.name, Sample(**options))
    assert_matches(call()[rows], expected, tolerance)
    return call


def _expected(operator: Any, arrays: Any, options: Any) -> tuple[np.ndarray, np.ndarray]:
    count = len(arrays[0])
    rows = np.unique(np.linspace(0, count - 1, _CHECKED_ROWS).astype(int))
    sampled = [a[rows] if a is not None and len(a) == count else a for a in arrays]
    return rows, operator.definition.reference(*sampled, **options)


def _against_torch(name: str, operator: Any, formula: Any, rows: int, rounds: int) -> Row:
    logits, labels = inputs(rows)
    upstream = [np.abs(logits)] if operator is co.focal_loss_sigmoid_backward else []
    arrays = [logits, labels, None, *upstream]
    peer = peers.compiled(formula, logits, labels, *upstream)
    sampled, expected = _expected(operator, arrays, {})
    if measures(peer().numpy()[sampled], expected).diff1 > 1e-5:
        raise AssertionError(f"{name}: PyTorch's result differs from the reference")
    ours, theirs = race([checked(operator, *arrays), peer], rounds)
    work = f"{name} [{rows}, 80]: speed over torch.compile"
    return Row(work, theirs / ours, at_least=3, detail=milliseconds(ours=ours, torch=theirs))


def forward(rounds: int) -> Iterator[Row]:
    speedups = []
    for rows in RETINANET_ROWS:
        row = _against_torch(
            "focal forward", co.focal_loss_sigmoid, formulas.focal_loss, rows, rounds
        )
        speedups.append(row.figure)
        yield row
    yield Row(
        "focal forward: geometric mean of the ten", statistics.geometric_mean(speedups), at_least=7
    )


def backward(rounds: int) -> Iterator[Row]:
    for rows in RETINANET_ROWS:
        yield _against_torch(
            "focal backward", co.focal_loss_sigmoid_backward, peers.focal_gradient, rows, rounds
        )


def against_a_copy(rounds: int) -> Iterator[Row]:
    for rows in RETINANET_ROWS[-2:]:
        logits, labels = inputs(rows)
        out = np.empty_like(logits)
        copy = peers.threaded_copy(logits, out, co.get_num_threads())
        ours, theirs = race([checked(co.focal_loss_sigmoid, logits, labels, out=out), copy], rounds)
        work = f"focal forward [{rows}, 80] with out=: time over a copy"
        yield Row(work, ours / theirs, at_most=1.4, detail=milliseconds(ours=ours, copy=theirs))


def variants(rounds: int) -> Iterator[Row]:
    """Each variant has as many elements as the plain case, and writes to `out`."""
    for rows in (8892, 151200):
        logits, labels = inputs(rows)
        plain = checked(co.focal_loss_sigmoid, logits, labels, out=np.empty_like(logits))
        weight = np.linspace(0.5, 2, 80, dtype=np.float32)
        rivals: dict[str, tuple[Any, dict[str, Any]]] = {
            **{f"C = {c}": (inputs(logits.size // c, c), {}) for c in (91, 1203, 3, 1)},
            "float16": (inputs(rows, dtype="float16"), {}),
            "a weight": ((logits, labels % 80, weight), {}),
            "gamma = 1.5": ((logits, labels), {"gamma": 1.5}),
        }
        for name, (arrays, options) in rivals.items():
            call = checked(co.focal_loss_sigmoid, *arrays, **options, out=np.empty_like(arrays[0]))
            ours, base = race([call, plain], rounds)
            per_byte = arrays[0].shape[1] <= 3
            amounts = [
                2 * a[0].nbytes + a[1].nbytes if per_byte else a[0].size
                for a in (arrays, (logits, labels))
            ]
            yield Row(
                f"focal with {name}: time per {'byte' if per_byte else 'element'} over [{rows}, 80]",
                (ours / amounts[0]) / (base / amounts[1]),
                at_most=2 if options else 1.5,
                detail=milliseconds(variant=ours, plain=base),
            )


def fast_mode(rounds: int) -> Iterator[Row]:
    for rows in RETINANET_ROWS[:4]:
        logits, labels = inputs(rows)
        call = partial(checked, co.focal_loss_sigmoid, logits, labels)
        fast, default = race([call(prefer="fast"), call()], 3 * rounds)
        work = f'focal prefer="fast" [{rows}, 80]: speed over the default'
        yield Row(
            work, default / fast, at_least=1.1, detail=milliseconds(fast=fast, default=default)
        )
