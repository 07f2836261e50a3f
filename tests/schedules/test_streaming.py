"""Products of a few rows, and few results of a long sum, on the CPU."""

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.declaration.samples import Maker
from compiler_ops.schedules.cpu.contractions import streaming
from compiler_ops.testing.suite import assert_agrees

WIDE = pytest.mark.wide


@pytest.fixture(autouse=True)
def a_known_cache(monkeypatch):
    monkeypatch.setattr(streaming, "second_level_cache_bytes", lambda: 2**17)


def check(executable, *given, **options):
    assert "streams" in executable.explain()
    with np.errstate(all="ignore"):
        expected = co.matmul.definition.reference(*given, **options)
    assert_agrees(co.matmul, co.Sample(*given, **options), executable(*given), [expected])


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns", "dtype"),
    [
        ((), 1, 4099, 131, "float16"),
        pytest.param((), 1, 70001, 1, "float32", marks=WIDE),
        pytest.param((2,), 1, 1403, 5, "float32", marks=WIDE),
        pytest.param((), 7, 301, 1031, "float32", marks=WIDE),
        pytest.param((3,), 2, 20011, 3, "float64", marks=WIDE),
        pytest.param((), 13, 70001, 29, "int8", marks=WIDE),
    ],
)
def test_any_tail(batch, rows, depth, columns, dtype, is_turned):
    make = Maker(dtype)
    x, y = make((*batch, rows, depth)), make((*batch, depth, columns))
    if dtype != "int8":
        y[..., -1, 2:][..., -1:], y[..., 0, 1:2] = np.nan, np.inf
    y = y.swapaxes(-1, -2).copy() if is_turned else y
    check(
        co.matmul.compile(x, y, transpose_y=is_turned, alpha=2),
        x,
        y,
        transpose_y=is_turned,
        alpha=2,
    )


@WIDE
def test_open_rows_are_streamed_while_they_are_few():
    make = Maker("float32")
    y = make((523, 259))
    executable = co.matmul.compile(co.Spec(("m", 523), "float32"), y)
    for rows in (0, 1, 3, 8, 9, 13):
        check(executable, make((rows, 523)), y)


@WIDE
@pytest.mark.parametrize("is_turned", [False, True])
def test_one_row_by_a_matrix_of_any_size(is_turned):
    make, order = Maker("float32"), -1 if is_turned else 1
    specs = co.Spec((1, "k"), "float32"), co.Spec(("k", "n")[::order], "float32")
    executable = co.matmul.compile(*specs, transpose_y=is_turned)
    for depth, columns in ((0, 5), (5, 0), (1, 1), (131, 4501), (40_003, 7), (700, 333)):
        y = make((depth, columns)[::order])
        check(executable, make((1, depth)), y, transpose_y=is_turned)
