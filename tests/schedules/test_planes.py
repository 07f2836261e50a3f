"""Planes as the lanes of an interpolation, and loops that stop at a length from data."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co

RANDOM = np.random.default_rng(0)


def _reference(x, places, lengths, offsets):
    taken = x[:, :, places] * (np.arange(places.shape[1]) < lengths[:, None])
    return taken.sum(-1) + offsets[:, None]


@co.operator(reference=_reference)
def bags(x, places, lengths, offsets):
    k = te.reduce_axis((0, places.shape[1]))

    def total(n, c, j):
        place = te.max(te.min(places[j, k], x.shape[2] - 1), 0)
        return te.sum(x[n, c, place], axis=k, where=k.var.astype("int64") < lengths[j])

    totals = te.compute((*x.shape[:2], places.shape[0]), total)
    return te.compute(totals.shape, lambda n, c, j: totals[n, c, j] + offsets[c])


def arguments(batch, channels, pixels, results):
    """Small whole numbers make every sum exact."""
    x, offsets = (
        RANDOM.integers(-3, 4, s).astype("f") for s in ((batch, channels, pixels), channels)
    )
    return x, RANDOM.integers(0, pixels, (results, 20)), RANDOM.integers(-1, 23, results), offsets


def test_a_users_sum_of_gathers_at_any_size():
    specs = ("n", "c", "w"), ("m", 20), ("m",), ("c",)
    executable = bags.compile(*map(co.Spec, specs, ["float32", "int64", "int64", "float32"]))
    assert executable.kernels[0].schedule == "planes_in_lanes"
    assert "as long as its data says" in executable.explain()
    for sizes in [(1, 1, 1, 1), (2, 5, 13, 8), (3, 11, 8, 19), (0, 3, 4, 5), (1, 33, 17, 0)]:
        given = arguments(*sizes)
        np.testing.assert_array_equal(executable(*given)[0], _reference(*given))


@pytest.mark.wide
def test_a_call_that_reads_few_of_its_pixels_gathers_them():
    executable = co.resize.compile(co.Spec((2, 3, 4, "w"), "float32"), (4, 9))
    assert "if w > T.int64(36):" in executable.source("tir")
    for width in 5, 36, 37, 301:
        x = RANDOM.standard_normal((2, 3, 4, width), np.float32)
        expected = co.resize.definition.reference(x, (4, 9))
        np.testing.assert_allclose(executable(x)[0], expected, atol=1e-5)


@pytest.mark.wide
def test_a_thread_leaves_its_loop_at_the_length():
    given = arguments(2, 5, 13, 9)
    executable = bags.compile(*given, target="cuda+sim")
    assert "break;" in executable.source()
    np.testing.assert_array_equal(executable(*given)[0], _reference(*given))


@pytest.mark.wide
def test_the_gradient_of_adaptive_samples_visits_only_those():
    x, boxes = np.ones((1, 3, 40, 40), "f"), np.float32([[0, 3, 4, 20, 9]])
    executable = co.grad(co.roi_align).compile(x, boxes, x[:, :, :2, :2], output_size=2, wrt=["x"])
    assert "as long as its data says" in executable.explain()
    np.testing.assert_allclose(executable(x, boxes, x[:, :, :2, :2])[0].sum((2, 3)), 4, 1e-5)
