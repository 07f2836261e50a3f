"""Attention on the CPU, against PyTorch."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops.benchmarks.memory import extra_megabytes
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches

_LENGTHS = (128, 512, 1024, 4096)
# The heads, those of the cache, its length, and their width.
_CACHES = ((12, 12, 1024, 64), (32, 32, 4096, 128), (32, 8, 4096, 128), (1, 1, 65536, 64))
_CLOSE = co.Tolerance(1e-4, 1e-5)


def _operands(heads: int, groups: int, queries: int, keys: int, width: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    shapes = (1, heads, queries, width), *[(1, groups, keys, width)] * 2
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def speed(rounds: int) -> Iterator[Row]:
    """Each kernel is compiled once, with open lengths, and serves all of its rows."""
    for causal in (False, True):
        for length in _LENGTHS:
            name = f"{'causal ' * causal}attention, 8 heads of {length} x 64"
            yield _race(name, _operands(8, 8, length, length, 64), causal, rounds)
    yield _race("attention, 8 heads of 1024 x 128", _operands(8, 8, 1024, 1024, 128), False, rounds)
    for heads, groups, length, width in _CACHES:
        name = f"decoding, {heads} heads on a cache of {groups} x {length} x {width}"
        yield _race(name, _operands(heads, groups, 1, length, width), False, rounds)


def _race(name: str, given: list[np.ndarray], causal: bool, rounds: int) -> Row:
    lengths = zip(given, ("queries", "keys", "keys"), strict=True)
    specs = [co.Spec((*x.shape[:2], length, x.shape[3]), "float32") for x, length in lengths]
    ours = partial(co.attention.compile(*specs, causal=causal), *given)
    theirs = partial(
        F.scaled_dot_product_attention,
        *map(torch.from_numpy, given),
        is_causal=causal,
        enable_gqa=given[0].shape[1] != given[1].shape[1],
    )
    assert_matches(ours()[0], theirs().numpy(), _CLOSE)
    own, other = race([ours, theirs], rounds)
    detail = milliseconds(ours=own, PyTorch=other)
    return Row(f"{name}: speed over PyTorch", other / own, at_least=1, detail=detail)


def memory(rounds: int) -> Iterator[Row]:
    """Each call in a new process, whose allocator holds nothing from an earlier one."""
    context = multiprocessing.get_context("spawn")
    for length in (1024, 4096):
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            ours, theirs = pool.map(partial(_megabytes, length), (True, False))
        result = 8 * length * 64 * 4 / 2**20
        yield Row(
            f"attention, 8 heads of {length} x 64: peak memory",
            ours,
            at_most=result + 2,
            unit="MB",
            detail=f"the result {result:.0f} MB, PyTorch {theirs:.1f} MB",
        )


def _megabytes(length: int, is_ours: bool) -> float:
    def theirs(*given: np.ndarray) -> list[np.ndarray]:
        return [F.scaled_dot_product_attention(*map(torch.from_numpy, given)).numpy()]

    spec = co.Spec((1, 8, "length", 64), "float32")
    attend = co.attention.compile(spec, spec, spec) if is_ours else theirs
    attend(*_operands(8, 8, 128, 128, 64))  # It starts the threads.
    given, results = _operands(8, 8, length, length, 64), list[np.ndarray]()
    megabytes = extra_megabytes(lambda: results.extend(attend(*given)))
    assert_matches(results[0], theirs(*given)[0], _CLOSE)
    return megabytes
