"""Each way in which the CPU and CUDA run a scatter, a scan or a sort, against NumPy.

Floats here are small whole numbers, so that every order of adding them is exact.
"""

import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co

RANDOM = np.random.default_rng(0)
wide = pytest.mark.wide
TARGETS = ["cpu", pytest.param("cuda+sim", marks=wide)]
ALL_WIDE = [pytest.param(target, marks=wide) for target in ("cpu", "cuda+sim")]
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def whole(shape, low=-3, high=4, dtype="float32"):
    return RANDOM.integers(low, high, shape).astype(co.dtypes.NUMPY[dtype])


def assert_all_equal(found, expected):
    for number, (a, b) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(a, b, err_msg=f"result {number}")


def updated(start, place, values, reducer, where=True):
    *place, values, where = np.broadcast_arrays(*place, values, where)
    result, place = start.copy(), tuple(at[where] for at in place)
    if reducer == "assign":
        for *at, value in zip(*place, values[where], strict=True):
            result[tuple(at)] = value
    else:
        UFUNCS[reducer].at(result, place, values[where])
    return result


def scatters_reference(x, u, ids):
    n, j = np.indices(u.shape)
    row, wanted = ids[n, 0], ids[n, 0] >= 0
    return [
        updated(x, (row, j), 2 * u, "add", wanted),
        updated(x, (row, j), u, "assign", wanted & (u > 0)),
        updated(x, (abs(ids), j), u, "max"),
        updated(x.T, (j, abs(row)), u, "min"),
        updated(x[:, 0], (abs(ids),), u, "add"),
    ]


@co.operator(reference=scatters_reference)
def scatters(x, u, ids):
    turned = te.compute(x.shape[::-1], lambda j, i: x[i, j])
    bins = te.compute(x.shape[:1], lambda i: x[i, 0])
    twice = te.compute(u.shape, lambda *i: 2 * u[i])

    def kept(n, j):
        return (ids[n, 0], j), u[n, j], te.all(ids[n, 0] >= 0, u[n, j] > 0)

    return [
        co.scatter(x, u.shape, lambda n, j: ((ids[n, 0], j), twice[n, j], ids[n, 0] >= 0), "add"),
        co.scatter(x, u.shape, kept),
        co.scatter(x, u.shape, lambda n, j: ((te.abs(ids[n, j]), j), u[n, j]), "max"),
        co.scatter(turned, u.shape, lambda n, j: ((j, te.abs(ids[n, 0])), u[n, j]), "min"),
        co.scatter(bins, u.shape, lambda *i: ((te.abs(ids[i]),), u[i]), "add"),
    ]


def scatter_inputs(rows, count, width):
    u = whole((count, width))
    u[count // 2 :: 997, -1] = np.nan
    lowest = -1 if rows > 1 else 0  # Some scatters take its magnitude for a row.
    return whole((rows, width)), u, whole((count, width), lowest, rows, "int64")


@pytest.mark.parametrize(
    ("target", "sizes"),
    [("cpu", (13, 2100, 67)), pytest.param("cuda+sim", (3, 1100, 3), marks=wide)],
)
def test_scatters_of_slices_elements_and_bins(target, sizes):
    given = scatter_inputs(*sizes)
    assert_all_equal(scatters(*given, target=target), scatters_reference(*given))


@wide
def test_scatters_with_open_extents():
    x, u = co.Spec(("rows", "width"), "float32"), co.Spec(("count", "width"), "float32")
    executable = scatters.compile(x, u, co.Spec(u.shape, "int64"))
    for sizes in ((13, 2100, 67), (2, 0, 5), (1, 3, 1), (5, 20, 5000)):
        given = scatter_inputs(*sizes)
        assert_all_equal(executable(*given), scatters_reference(*given))


@wide
def test_open_extents_choose_whether_cuda_sorts_a_scatter():
    specs = [co.Spec(shape, "int32") for shape in ((4, 2), ("n", 2), ("n",))]
    executable = co.scatter_add.compile(*specs, target="cuda+sim")
    for count in (0, 9, 2500):
        x, u, ids = (
            whole((4, 2), dtype="int32"),
            whole((count, 2), dtype="int32"),
            whole(count, 0, 4, "int32"),
        )
        assert_all_equal(
            executable(x, u, ids), [updated(x, (ids[:, None], np.arange(2)), u, "add")]
        )


def test_no_thread_count_changes_a_sum():
    x, ids = np.zeros(7, np.float32), RANDOM.integers(0, 7, 200_000)
    u = RANDOM.standard_normal(len(ids), np.float32)
    executable, threads, results = co.scatter_add.compile(x, u, ids), co.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            co.set_num_threads(count)
            results += executable(x, u, ids)
    finally:
        co.set_num_threads(threads)
    assert "T.parallel" in executable.source("tir")
    assert_all_equal(results, results[:1] * 3)
    np.testing.assert_allclose(results[0], np.bincount(ids, u), atol=1e-2)


_affine = te.comm_reducer(
    lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]),
    lambda s, t: (tirx.const(1, s), tirx.const(0, t)),
)


def recurrence_reference(a, b, *, axes):
    results = []
    for axis, reverse in axes:
        signs, terms = (np.flip(x, axis) if reverse else x for x in (a, b))
        signs = np.cumprod(signs.astype(np.float64), axis)  # Each is its own inverse.
        sums = np.cumsum(terms.astype(np.float64), axis)
        states = signs * np.cumsum(terms * signs, axis)
        results += [np.flip(x, axis) if reverse else x for x in (states + terms, sums)]
    return [result.astype(a.dtype) for result in results]


@co.operator(reference=recurrence_reference)
def recurrence(a, b, *, axes):
    """`h = a * h + b`, whose reducer does not commute; and a plain sum."""

    def scans(axis, reverse):
        _, states = co.scan(_affine, [a, b], axis, reverse=reverse)
        finished = te.compute(a.shape, lambda *i: states[i] + b[i])
        return finished, co.scan(te.sum, b, axis, reverse=reverse)

    return [result for each in axes for result in scans(*each)]


def assert_recurrence(run, shape, axes, dtype="float32"):
    a, b = whole(shape, 0, 2, dtype) * 2 - 1, whole(shape, dtype=dtype)
    assert_all_equal(run(a, b), recurrence_reference(a, b, axes=axes))


@pytest.mark.parametrize(
    ("target", "shape", "axes", "dtype"),
    [
        ("cpu", (3, 37, 5), ((0, True), (1, False), (2, False)), "float16"),
        ("cpu", (140_003,), ((0, True),), "float32"),
        pytest.param("cpu", (45_001, 3), ((0, False), (1, True)), "int32", marks=wide),
        pytest.param(
            "cuda+sim", (9, 150, 3), ((0, True), (1, False), (2, False)), "float16", marks=wide
        ),
        pytest.param("cuda+sim", (2, 9001), ((1, True),), "float32", marks=wide),
    ],
)
def test_scans_along_and_across_rows_and_in_chunks(target, shape, axes, dtype):
    assert_recurrence(lambda *x: recurrence(*x, axes=axes, target=target), shape, axes, dtype)


@pytest.mark.parametrize("target", ALL_WIDE)
def test_scans_with_open_extents(target):
    axes, spec = ((0, False), (1, True)), co.Spec(("m", "n"), "float32")
    executable = recurrence.compile(spec, spec, axes=axes, target=target)
    long = 140_003 if target == "cpu" else 4200
    for shape in (
        (0, long),
        (3, 0),
        (1, 1),
        (37, 41),
        (1, long),
        (long // 2 if target == "cpu" else 70, 2),
    ):
        assert_recurrence(executable, shape, axes)


def test_16_bit_totals_do_not_stall():
    ones = np.ones(4096, co.dtypes.NUMPY["bfloat16"])
    assert co.cumsum(ones, 0)[-1] == 4096
    assert co.scatter_add(ones[:1] * 0, ones, np.zeros(4096, np.int32))[0] == 4096


def test_a_product_stays_zero_although_later_factors_overflow():
    assert not co.cumprod(np.arange(200_000, dtype=np.float32)).any()


def orders_reference(x, *, counts):
    keys = np.where(np.isnan(x), np.inf, np.clip(x, -1e30, 1e30))
    return [np.argsort(keys if count % 2 else -keys, kind="stable")[:, :count] for count in counts]


@co.operator(reference=orders_reference)
def orders(x, *, counts):
    """An even count falls."""
    return [co.sort_order(x, 1, te.min(n, x.shape[1]), descending=n % 2 == 0) for n in counts]


def awkward_rows(length):
    x = RANDOM.standard_normal((4, length), np.float32)
    x[1], x[2] = np.sort(x[1]), np.round(x[2]) * RANDOM.integers(0, 2, length)
    x[3] = RANDOM.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42], length)
    return x


@pytest.mark.parametrize("target", TARGETS)
def test_sorts_are_stable_whatever_part_is_wanted(target):
    x, counts = awkward_rows(2301), (4, 301, 2301)
    assert_all_equal(orders(x, counts=counts, target=target), orders_reference(x, counts=counts))


@pytest.mark.parametrize("target", ALL_WIDE)
def test_sorts_with_an_open_length(target):
    counts = (6, 10**6 + 1)
    executable = orders.compile(co.Spec((4, "n"), "float32"), counts=counts, target=target)
    for x in map(awkward_rows, (0, 1, 7, 130, 2100)):
        assert_all_equal(executable(x), orders_reference(x, counts=counts))


@wide
def test_one_long_row_takes_several_merges_on_cuda():
    x = whole(17_000, -999, 999, "int16")
    executable = co.argsort.compile(x, target="cuda+sim")
    assert executable.kernels[0].binary.module.launches[0].grid[0] > 8
    assert_all_equal(executable(x), [np.argsort(x, kind="stable")])


def test_maps_fuse_before_and_after_a_scan():
    builder, x = co.NetBuilder("net"), whole((5, 33))
    given = builder.create_input("float32", x.shape, "x")
    builder.abs(builder.cumsum(builder.negative(given), 1))
    executable = builder.build().compile()
    assert len(executable.kernels) == 1
    assert executable.source("tir").count("T.sblock(") == 2  # The root and the scan.
    assert_all_equal(executable(x), [abs(np.cumsum(x, 1))])


@wide
def test_equal_elements_share_the_gradient_of_logcumsumexp():
    (found,) = co.grad(co.logcumsumexp)(np.zeros(3), np.float64([0, 0, 3]))
    np.testing.assert_allclose(found, [1, 1, 1])
