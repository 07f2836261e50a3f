"""The CPU's tiles for triangular solves and Cholesky factorisations, against NumPy."""

import itertools

import numpy as np
import pytest

import compiler_ops as co

wide = pytest.mark.wide
TOLERANCES = {"float32": 2e-5, "float64": 1e-13}


def matrices(*shape, dtype="float32", upper=False):
    """Well conditioned, with NaN in the triangle that must not be read."""
    size = shape[-1]
    x = np.random.default_rng(size).uniform(-1, 1, (*shape, size)) / max(size, 1) ** 0.5 / 2
    is_read = np.tri(size, dtype=bool).T if upper else np.tri(size, dtype=bool)
    return np.where(is_read, x + 2 * np.eye(size), np.nan).astype(dtype)


def assert_right(operator, executable, *given, **options):
    assert "schedule substitution_panels" in executable.explain()
    expected = operator.definition.reference(*given, **options)
    (found,) = executable(*given)
    np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCES[found.dtype.name])


@pytest.mark.parametrize(
    ("shape", "dtype", "upper"),
    [
        ((301,), "float32", False),
        pytest.param((3, 1, 61), "float64", True, marks=wide),
        pytest.param((3, 7, 13), "float32", False, marks=wide),
    ],
)
def test_factors_and_a_failure_in_any_block(shape, dtype, upper):
    x = matrices(*shape, dtype=dtype, upper=upper)
    executable = co.cholesky.compile(x, upper)
    assert_right(co.cholesky, executable, x, upper=upper)
    for row in (0, shape[-1] // 2, shape[-1] - 1):
        bad = x.copy()
        bad.reshape(-1, *x.shape[-2:])[0, row, row] = 0
        assert_right(co.cholesky, executable, bad, upper=upper)


@wide
@pytest.mark.parametrize("columns", [2, 29])
@pytest.mark.parametrize(("upper", "transpose_a"), [*itertools.product((False, True), repeat=2)])
def test_solves_in_each_direction(columns, upper, transpose_a):
    a = matrices(2, 1, 203, upper=upper)
    b = np.random.default_rng(0).uniform(-1, 1, (3, 203, columns)).astype(np.float32)
    options = {"upper": upper, "transpose_a": transpose_a, "unit_diagonal": upper and transpose_a}
    assert_right(co.triangular_solve, co.triangular_solve.compile(a, b, **options), a, b, **options)


@pytest.mark.slow
@pytest.mark.parametrize("left_side", [False, True])
def test_any_size_from_one_kernel(left_side):
    options = {"left_side": left_side, "upper": True}
    square = co.Spec(("b", "n", "n"), "float64")
    sides = co.Spec(("b", "n", "m") if left_side else ("b", "m", "n"), "float64")
    solve = co.triangular_solve.compile(square, sides, **options)
    factor = co.cholesky.compile(square, left_side)
    for batch, size, columns in itertools.product((0, 2), (0, 1, 11, 24, 97, 263), (0, 1, 3, 25)):
        a = matrices(batch, size, dtype="float64", upper=True)
        b = np.random.default_rng(size).uniform(-1, 1, (batch, size, columns))
        assert_right(co.triangular_solve, solve, a, b if left_side else b.mT, **options)
        assert_right(co.cholesky, factor, a if left_side else a.mT, upper=left_side)
