"""A user's schedule meets the same blocks for a sum of 128 terms as for one of any length."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.schedules.stages import blocks_of


@co.operator(reference=lambda x, twice=False: x.sum(1) * (1 + twice))
def row_sums(x, *, twice=False):
    k = te.reduce_axis((0, x.shape[1]), "k")
    total = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k), "total")
    return te.compute(total.shape, lambda i: total[i] + total[i], "twice") if twice else total


def in_vectors(sch):
    (block,) = blocks_of(sch)
    rows, terms = sch.get_loops(block)
    outer, lanes = sch.split(rows, [None, 4])
    sch.reorder(outer, terms, lanes)
    sch.vectorize(lanes)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), outer)
    sch.decompose_reduction(block, terms)


def in_chunks(sch):
    (block,) = blocks_of(sch)
    sch.rfactor(sch.split(sch.get_loops(block)[1], [4, None])[0], 0)


def with_epilogue(sch):
    total, twice = blocks_of(sch)
    sch.reverse_compute_at(twice, sch.get_loops(total)[0])


def across_a_warp(sch):
    (block,) = blocks_of(sch)
    rows, terms = sch.get_loops(block)
    sch.bind(rows, "blockIdx.x")
    sch.bind(sch.split(terms, [None, 32])[1], "threadIdx.x")


def in_one_tile(sch):
    (block,) = blocks_of(sch)
    rows, terms = sch.get_loops(block)
    sch.bind(rows, "blockIdx.x")
    sch.annotate(terms, "npu.reduce_in_tile", 1)


@pytest.mark.parametrize(
    ("target", "function", "dtype"),
    [
        ("cpu", in_vectors, "float32"),
        ("cpu", in_chunks, "float16"),
        ("cpu", with_epilogue, "float32"),
        ("cuda+sim", across_a_warp, "float32"),
        ("mlu+sim", in_one_tile, "float16"),
    ],
)
def test_a_schedule_for_128_terms_serves_more(register, target, function, dtype):
    register(target, operator=row_sums)(function)
    twice = function is with_epilogue
    for terms in (128, 129, 5000):
        # A total of this dtype would lose every term after the first.
        x = np.ones((8, terms), dtype)
        x[:, 0] = 2 / np.finfo(dtype).eps
        executable = row_sums.compile(x, twice=twice, target=target)
        assert executable.kernels[0].schedule == function.__name__
        module = executable.kernels[0].binary.module
        assert module is None or len(module.launches) == 1
        if terms > 128:
            exact = x.astype(np.float64).sum(1) * (1 + twice)
            np.testing.assert_array_equal(executable(x)[0], exact.astype(dtype))
