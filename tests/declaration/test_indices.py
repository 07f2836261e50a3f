"""Indices fit their types, and no read leaves its tensor, on every target."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co

TARGETS = ["cpu", "cuda+sim", "ascend+sim", "mlu+sim"]
TABLE = np.arange(10, dtype=np.float32).reshape(5, 2)


def declared(function, **options):
    return co.operator(reference=NotImplementedError, name="user", **options)(function)


def look_up(element, **options):
    return declared(lambda x, i: te.compute(i.shape, lambda a: element(x, i, a)), **options)


@pytest.mark.parametrize(
    ("target", "size", "rows"),
    [
        ("cpu", 6_220_800, [3] * 5),
        ("cpu", 1_000_002, [2] * 4),
        *((target, 77_760, [3, 5, 2, 3, 3, 6]) for target in TARGETS[1:]),
    ],
)
def test_a_chain_of_fused_transposes(target, size, rows):
    builder, expected = co.NetBuilder(), np.arange(size, dtype=np.int32)
    v = builder.create_input("int32", [size])
    for count in rows:
        v = builder.transpose(builder.reshape(v, [count, -1]), [1, 0])
        expected = expected.reshape(count, -1).T
    (result,) = builder.build().compile(target)(np.arange(size, dtype=np.int32))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("extent", [None, "n"])
def test_arithmetic_on_indices_wraps_at_64_bits(target, extent):
    def declaration(x):
        return [
            te.compute(x.shape, lambda i: x[i * 6364136223846793005 % 7 % x.shape[0]]),
            te.compute(x.shape, lambda i: i * 6364136223846793005 // 3),
            te.compute(x.shape, lambda i: x[(i * 2654435761).astype("int32") % x.shape[0]]),
            te.compute((11,), lambda i: (i * 100_000 * i * 1000).astype("int64")),
        ]

    x = i = np.arange(11)
    hashed = i * 6364136223846793005
    expected = [hashed % 7, hashed // 3, (i * 2654435761).astype(np.int32) % 11, i * i * 10**8]
    results = declared(declaration, runtime_extents={"x": [extent]})(x, target=target)
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("target", TARGETS)
def test_a_guard_excuses_only_what_it_proves(target):
    operator = look_up(lambda x, i, a: te.if_then_else(i[a] >= 0, x[i[a], 0], 0))
    assert operator(TABLE, [4, -9, 1], target=target).tolist() == [8, 0, 2]
    out = np.full(3, 7, np.float32)
    with pytest.raises(co.ArgumentError) as raised:
        operator(TABLE, [4, -9, 5], target=target, out=out)
    assert str(raised.value) == (
        "user: row 2 of i is 5; expected it to give an index of axis 0 of x that is at least 0 "
        "and below 5"
    )
    assert (out == 7).all()


def required(holds):
    def element(x, i, a):
        co.require(i, holds, expected="a row")
        return x[i[a], 0]

    return element


def from_a_stage(x, i, a):
    return x[te.compute(i.shape, lambda b: i[b] * 2, "doubled")[a], 0]


@pytest.mark.parametrize(
    ("element", "bad", "place"),
    [
        (lambda x, i, a: x[i[a], 0], -1, "row 2 of i is -1"),
        (lambda x, i, a: te.if_then_else(i[a] <= 5, x[i[a], 0], 0), 5, "row 2 of i is 5"),
        (lambda x, i, a: te.if_then_else(i[a] > 4, 0, x[i[a], 0]), -1, "row 2 of i is -1"),
        (lambda x, i, a: te.if_then_else(a >= 0, x[0, i[a]], 0), 2, "axis 1 of x"),
        (lambda x, i, a: te.if_then_else(x[0, 1] > 0, x[i[a], 0], 0), 9, "row 2 of i is 9"),
        # The guard's own arithmetic wraps.
        (
            lambda x, i, a: te.if_then_else(te.all(i[a] >= 0, i[a] + 1 < 5), x[i[a], 0], 0),
            2**31 - 1,
            "row 2",
        ),
        (lambda x, i, a: x[i[i[a] % 3], 0], 5, "row 2 of compute is not valid"),
        (required(lambda v: v >= 0), 5, "row 2 of i is 5"),
        (from_a_stage, 3, "row 2 of compute is not valid"),
    ],
)
@pytest.mark.parametrize("target", ["cpu", "mlu+sim"])
def test_an_index_from_data_that_is_left_unproved_is_tested(element, bad, place, target):
    operator = look_up(element, runtime_extents={"i": ["n"]})
    operator(TABLE, np.array([1, 0, 1], np.int32), target=target)
    with pytest.raises(co.ArgumentError, match=place):
        operator(TABLE, np.array([1, 0, bad], np.int32), target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_guard_on_indices_that_proves_too_little_is_tested(target):
    def declaration(x):
        return te.compute(x.shape, lambda i: te.if_then_else(i % 2 == 0, x[i + 1], x[i - 1]))

    operator = declared(declaration, runtime_extents={"x": ["n"]})
    assert operator(np.arange(4.0, dtype="float32"), target=target).tolist() == [1, 0, 3, 2]
    with pytest.raises(co.ArgumentError, match=r"row 4 of compute .* axis 0 of x"):
        operator(np.ones(5, np.float32), target=target)


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (lambda x, i, a: te.if_then_else(te.all(i[a] >= 0, i[a] < 5), x[i[a], 0], 0), [0, 8, 0]),
        (lambda x, i, a: te.if_then_else((i[a] < 1) | (i[a] > 5), 0, x[i[a] - 1, 0]), [0, 6, 0]),
        (lambda x, i, a: te.all(i[a] >= 0, i[a] < 5, x[i[a], 0] > 1), [0, 1, 0]),
        (lambda x, i, a: x[te.max(te.min(i[a], 4), 0), 0], [0, 8, 8]),
        (lambda x, i, a: x[i[a] % 5, i[a] & 1], [9, 8, 5]),
    ],
)
def test_a_read_that_is_proved_costs_no_test(element, expected):
    executable = look_up(element).compile(TABLE, ids := np.array([-1, 4, 7], np.int32))
    assert executable(TABLE, ids)[0].tolist() == expected and not executable.kernels[0].checks


def test_a_condition_proves_a_read_that_counts_from_either_end():
    def element(x, i, a):
        co.require(i, lambda v: te.all(v >= -5, v < 5), expected="a row")
        return x[te.if_then_else(i[a] < 0, i[a] + 5, i[a]), 0]

    executable = look_up(element).compile(TABLE, [-1, 1])
    assert executable(TABLE, [-1, 1])[0].tolist() == [8, 2]
    assert len(executable.kernels[0].checks) == 1


def test_the_test_of_an_index_survives_fusion_and_saving(tmp_path):
    builder = co.NetBuilder()
    ids = builder.add(builder.create_input("int32", [2]), 1)
    builder.relu(builder.apply(look_up(lambda x, i, a: x[i[a], 0]), TABLE, ids))
    executable = builder.build().compile()
    executable.save(tmp_path / "saved")
    for program, found in ((executable, "5"), (co.load(tmp_path / "saved"), "not valid")):
        assert program([0, 3])[0].tolist() == [2, 8]
        with pytest.raises(co.ArgumentError, match=f"row 1 of i is {found}"):
            program([0, 4])
