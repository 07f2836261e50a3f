"""Users' sequential stages, and the built-in operators that stand on them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops._tvm import T, te, tirx

make = co.Maker("float32")


def zeros(shape, dtype):
    return te.compute(shape, lambda *i: tirx.const(0, dtype))


def fnv1a(text, ends):
    hashes = []
    for word in np.split(text, ends)[:-1]:
        hashes.append(2166136261)
        for byte in word.tolist():
            hashes[-1] = (hashes[-1] ^ byte) * 16777619 % 2**32
    return np.array(hashes, np.uint32)


@co.operator(reference=fnv1a, runtime_extents={"text": ["bytes"], "ends": ["words"]})
def hash_words(text, ends):
    def body(text, ends, hashes, i):
        state = T.uint32(2166136261)
        for position in range(ends[i[0] - 1], ends[i]):  # The first word's start is outside, so 0.
            state = (state ^ T.uint32(text[position])) * T.uint32(16777619)
        hashes[i] = state

    start = zeros(ends.shape, "uint32")
    return co.sequential(body, reads=[text, ends], updates=[start], over=ends.shape)[0]


@given(st.lists(st.binary(max_size=9), max_size=9))
def test_loops_with_bounds_from_data(words):
    text = np.frombuffer(b"".join(words), np.uint8)
    ends = np.cumsum([len(word) for word in words], dtype=np.int64)
    np.testing.assert_array_equal(hash_words(text, ends), fnv1a(text, ends))


def test_the_outer_axes_run_on_all_threads():
    text, ends = make((300_000,), 0, 255, "uint8"), np.arange(0, 300_000, 7)
    assert "T.parallel" in hash_words.compile(text, ends).source("tir")
    np.testing.assert_array_equal(hash_words(text, ends), fnv1a(text, ends))


def test_sparse_updates_are_vectors_and_never_leave_their_tensor():
    @co.operator(reference=np.copy, runtime_scalars=["rate"], runtime_extents={"rows": ["n"]})
    def descend(weights, rows, gradient, *, rate):
        def body(rows, gradient, weights, _):
            for n in range(rows.shape[0]):
                for k in T.vectorized(gradient.shape[0]):
                    step = T.float32(rate) * gradient[k]
                    weights[rows[n], k] -= step

        return co.sequential(body, reads=[rows, gradient], updates=[weights])[0]

    weights, gradient = make((5, 37)), make((37,))
    rows = np.array([3, -1, 0, 3, 5, 2**62, -(2**63)])
    expected = weights - np.outer([0.5, 0, 0, 1, 0], gradient)
    np.testing.assert_allclose(descend(weights, rows, gradient, rate=0.5), expected, atol=1e-6)
    assert "not vectorized" not in descend.compile(weights, rows, gradient, rate=0.5).explain()


@co.operator(reference=np.copy)
def steps_to_one(x):
    """Counts the Collatz steps of each row's sum, and keeps the last four numbers, newest first."""
    k = te.reduce_axis((0, x.shape[1]), "k")
    sums = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k))
    first = te.compute(x.shape[:1], lambda i: sums[i] + 1)

    def body(numbers, steps, last, i):
        ring = T.alloc_buffer((4,), "int64")
        while numbers[i] != 1:
            ring[steps[i] % 4] = numbers[i]
            steps[*i] += 1
            if numbers[i] % 2 == 0:
                numbers[*i] //= 2
            else:
                numbers[i] = 3 * numbers[i] + 1
        for age in range(4, 0, -1):
            last[i[0], age - 1] = ring[(steps[i] - age) % 4]

    updates = [first, zeros(first.shape, "int32"), zeros((x.shape[0], 4), "int64")]
    _, steps, last = co.sequential(body, updates=updates, over=first.shape)
    row = te.reduce_axis((0, x.shape[0]), "row")
    return steps, last, te.compute((), lambda: te.max(steps[row], axis=row))


def test_a_body_between_other_stages_in_a_graph():
    builder = co.NetBuilder()
    x = builder.create_input("int64", (3, 2), "x")
    steps, last, most = builder.apply(steps_to_one, builder.flip(builder.flip(x)))
    executable = builder.build(outputs=[builder.flip(steps), last, most]).compile()
    assert [kernel.pattern for kernel in executable.kernels] == ["sequential", "injective"]
    results = executable([[0, 0], [1, 2], [20, 6]])
    assert [result.tolist() for result in results] == [
        [111, 2, 0],
        [[0, 0, 0, 0], [2, 4, 0, 0], [2, 4, 8, 16]],
        111,
    ]


def stores_into_a_read(x, y, i):
    x[0] = 1.0


def breaks(x, y, i):
    while y[0] > 0.0:
        break


def has_large_scratch(x, y, i):
    scratch = T.alloc_buffer((2**20,), "float32")
    y[0] = scratch[0]


def totals_in_lanes(x, y, i):
    for k in T.vectorized(4):
        y[0] += x[k]


def is_parallel(x, y, i):
    for k in T.parallel(4):
        y[k] = x[k]


def adds_at_a_tuple(x, y, i):
    place = (0,)
    y[place] += 1.0


def misspells(x, y, i):
    y[0] = z[0]  # noqa: F821


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (stores_into_a_read, "stores into x; expected one of the updates"),
        (breaks, "no break"),
        (has_large_scratch, "constant size of 1 to 65,536 bytes"),
        (totals_in_lanes, "stores into one element"),
        (is_parallel, "parallel axes in over="),
        (misspells, r"test_sequential.py:\d+:\d+: Undefined variable: z"),
        (adds_at_a_tuple, r"write `x\[\*i\] \+= y`"),
        (print, "expected a function"),
    ],
)
def test_a_faulty_body_gets_a_clear_error(body, message):
    faulty = co.operator(reference=np.copy, name="faulty")(
        lambda x: co.sequential(body, reads=[x], updates=[x])
    )
    with pytest.raises(co.Error, match=message):
        faulty(make((4,)))


def test_a_row_of_a_million_is_sorted_stably():
    row = make((1_000_003,), -500, 500).round()
    row[::1001] = np.nan
    np.testing.assert_array_equal(co.argsort(row)[0], np.argsort(row, kind="stable"))


def test_ties_and_nan_in_falling_order():
    values, positions = co.top_k(np.array([0.0, 2, np.nan, -0.0, 2, np.inf, -np.nan]), 6)
    assert positions.tolist() == [2, 6, 5, 1, 4, 0]
    np.testing.assert_array_equal(values, [np.nan, np.nan, np.inf, 2, 2, 0])


@co.operator(mutates=["totals"], runtime_extents={"rows": ["n"]})
def add_dots(rows, matrix, totals):
    def body(rows, matrix, count, totals, _):
        for n in range(rows.shape[0]):
            co.prefetch(matrix[rows[n + 1], 0])
            dot = T.float32(0)
            for k in T.vectorized(matrix.shape[1]):
                dot += matrix[rows[n], k] * matrix[rows[n], k]
            totals[rows[n]] += dot
            count[0] += 1

    return co.sequential(
        body, reads=[rows, matrix], updates=[zeros((1,), "int32")], mutates=[totals]
    )[0]


def test_an_input_is_changed_in_place_and_lanes_share_a_total():
    matrix, totals = make((3, 37), -4, 4, "int8").astype(np.float32), np.ones(3, np.float32)
    assert add_dots([2, 0, 2, 10**9], matrix, totals) == 4
    np.testing.assert_array_equal(totals, 1 + (matrix**2).sum(1) * [1, 0, 2])


def test_a_change_in_place_is_never_lost_in_a_copy():
    matrix, totals = make((3, 37)), np.ones(6, np.float32)
    for unfit in (totals[::2], [1.0] * 3, np.broadcast_to(totals[:3], 3), matrix[0, :3]):
        for call in (add_dots, add_dots.compile([0], matrix, totals[:3])):
            with pytest.raises(co.ArgumentError, match="totals is changed in place"):
                call([0], matrix, unfit)
    with pytest.raises(co.ArgumentError, match=r"totals is .*expected a variable"):
        co.NetBuilder().apply(add_dots, [0], matrix, totals[:3])
