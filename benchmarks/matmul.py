"""Matrix products, against the OpenBLAS in NumPy."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks.report import Row
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches

_SIDES = (256, 333, 512, 777, 1024, 1531, 2048)
_THIN = ((1, 4096, 11008), (4, 4096, 11008), (8, 4096, 11008), (4, 10**6, 4), (16, 10**5, 16))
# OpenBLAS's idle workers spin for 2**28 cycles, and would take the cores from the next turn.
_SETTLE_SECONDS = 0.15

_Case = tuple[tuple[int, int, int], str, float]
"""The rows, depth and columns, the dtype, and the target."""


def against_openblas(rounds: int) -> Iterator[Row]:
    return _rows([((side,) * 3, "float32", 0.85) for side in _SIDES], rounds)


def thin_and_int8(rounds: int) -> Iterator[Row]:
    """OpenBLAS has no int8, so it multiplies the same numbers in float32."""
    cases = [(shape, "float32", 0.85) for shape in _THIN]
    return _rows([*cases, *(((side,) * 3, "int8", 1) for side in (512, 1024))], rounds)


def _rows(cases: Sequence[_Case], rounds: int) -> Iterator[Row]:
    """In a new process, since OpenBLAS reads its settings as it loads."""
    for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(handicap, None)
    os.environ["OPENBLAS_NUM_THREADS"] = str(co.get_num_threads())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for case in cases:
            yield pool.submit(_row, case, co.get_num_threads(), rounds).result()


def _row(case: _Case, threads: int, rounds: int) -> Row:
    co.set_num_threads(threads)
    (rows, depth, columns), dtype, at_least = case
    random = np.random.default_rng(0)
    x, y = (
        (10 * random.standard_normal(shape, np.float32)).astype(dtype)
        for shape in ((rows, depth), (depth, columns))
    )
    expected = (x.astype(np.float64) @ y).astype(np.float32)
    calls = [
        partial(co.matmul, x, y, out=np.empty(expected.shape, co.matmul.infer(x, y).dtype)),
        partial(np.matmul, x.astype(np.float32), y.astype(np.float32), out=np.empty_like(expected)),
    ]
    allowed = co.Tolerance(absolute=1e-5 * max(1, depth / 2**14) ** 0.5 * np.abs(expected).max())
    for call in calls:
        assert_matches(call().astype(np.float32), expected, allowed)
    ours, theirs = race(calls, rounds, _SETTLE_SECONDS)
    rates = [2e-9 * rows * depth * columns / seconds for seconds in (ours, theirs)]
    shape = f"{rows} x {columns}" if rows == depth else f"{rows} x {depth} by {depth} x {columns}"
    return Row(
        f"{'int8 ' * (dtype == 'int8')}matmul {shape}: speed over OpenBLAS",
        theirs / ours,
        at_least=at_least,
        detail="ours {:.0f} GFLOP/s, OpenBLAS {:.0f} GFLOP/s".format(*rates),
    )
