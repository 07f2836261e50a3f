"""Each way in which the CPU sorts, against NumPy's stable sort. Keys are compared by their bits."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co

wide = pytest.mark.wide


def keys_of(dtype, length, seed=0):
    """Rows of any bits; sorted; reversed; few values; one value among any; and close but for two."""
    random, kind = np.random.default_rng(seed), co.dtypes.NUMPY[dtype]
    bits = random.integers(0, 256, (6, length * kind.itemsize), np.uint8).view(f"u{kind.itemsize}")
    bits = bits % 2 if dtype == "bool" else bits
    bits[5, 2:] = bits[5, :1] ^ bits[5, 2:] % (2 if dtype == "bool" else 97)
    x = bits.view(kind)
    x[1], x[2] = x[1, order_of(x[1])], x[2, order_of(x[2], descending=True)]
    if dtype in co.dtypes.FLOATS:
        few = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1e-42]).astype(kind)
    else:
        few = np.array([*co.dtypes.extremes(dtype), 0, 1], kind)
    x[3] = random.choice(few, length)
    x[4, random.random(length) < 0.8] = 0
    return x


def order_of(x, descending=False):
    with np.errstate(invalid="ignore"):
        keys = x.astype(np.float64) if x.dtype.name in co.dtypes.FLOATS else x
    if not descending:
        return np.argsort(keys, kind="stable")
    return x.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]


def sorts_reference(x, *, descending, count):
    order = order_of(x, descending).astype(np.int32)
    return [np.take_along_axis(x, order, -1), order[..., :count]]


@co.operator(reference=sorts_reference)
def sorts(x, *, descending, count):
    """The keys alone, and the first positions alone."""
    first = None if count is None else te.min(count, x.shape[-1])
    keys = co.sort.definition.declaration(x, x.ndim - 1, not descending)
    return [keys, co.sort_order(x, -1, first, descending=descending)]


def assert_sorts(run, x, **options):
    for found, expected in zip(run(x), sorts_reference(x, **options), strict=True):
        np.testing.assert_array_equal(*(a.view(f"u{a.itemsize}") for a in (found, expected)))


@pytest.mark.parametrize(
    ("dtype", "length", "descending", "count"),
    [
        ("float64", 2299, True, None),
        *(
            pytest.param(*case, marks=wide)
            for case in [
                ("float32", 5, False, None),
                ("float32", 5003, False, 700),
                ("float64", 27, False, 3),
                ("float16", 700, True, None),
                ("bfloat16", 9001, False, 40),
                ("int64", 2100, False, 300),
                ("uint64", 1, True, None),
                ("int32", 64, True, None),
                ("int8", 2500, True, None),
                ("bool", 100, False, 9),
            ]
        ),
    ],
)
def test_every_kind_of_row(dtype, length, descending, count):
    x, options = keys_of(dtype, length), {"descending": descending, "count": count}
    assert_sorts(sorts.compile(x, **options), x, **options)


@wide
def test_threads_share_a_long_row():
    rows, options = keys_of("float32", 150_001), {"descending": True, "count": None}
    executable = sorts.compile(rows[0], **options)
    assert executable.source("tir").count("T.parallel") > 2
    for x in rows:
        assert_sorts(executable, x, **options)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_any_length_from_one_kernel(dtype):
    options = {"descending": False, "count": None}
    executable = sorts.compile(co.Spec(("m", "n"), dtype), **options)
    for length in (*range(70), *range(70, 9000, 331), 70_001):
        x = keys_of(dtype, length, seed=length)
        assert_sorts(executable, x, **options)
        assert_sorts(executable, x[:1], **options)


def test_keys_are_sorted_without_positions_along_any_axis():
    x = keys_of("int32", 11).T.reshape(1, 11, 6).copy()
    executable = co.sort.compile(x, 1)
    assert "positions" not in executable.source("tir").replace('sblock("positions")', "")
    np.testing.assert_array_equal(executable(x)[0], np.sort(x, 1))


@co.operator(reference=lambda x: np.cumsum(np.sort(x), -1))
def sorted_sums(x):
    return co.scan(te.sum, co.sort.definition.declaration(x, 1), 1)


def test_a_scan_reads_the_sorted_keys_and_not_their_order():
    x = np.random.default_rng(0).integers(-99, 99, (3, 13), np.int32)
    np.testing.assert_array_equal(sorted_sums(x), np.cumsum(np.sort(x), -1))
