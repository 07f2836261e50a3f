"""What a declaration may say with `co.scatter`, `co.scan` and `co.sort_order`."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co


def declared(declaration):
    return co.operator(reference=lambda *_: None, name="irregular")(declaration)


def test_a_place_outside_is_an_error_that_writes_nothing():
    put = declared(lambda x, ids: co.scatter(x, ids.shape, lambda n: ((ids[n],), 1, ids[n] != -1)))
    x, out = np.zeros(3, np.float32), np.full(3, 7, np.float32)
    assert put(x, np.array([2, -1, 0])).tolist() == [1, 0, 1]
    with pytest.raises(co.ArgumentError, match=r"row 2 of ids is 3; .* axis 0 of x .* below 3"):
        put(x, np.array([0, -1, 3]), out=out)
    assert out.tolist() == [7, 7, 7]


def test_a_place_may_come_from_a_scan():
    @declared
    def packed(x):
        counts = co.scan(te.sum, te.compute(x.shape, lambda i: (x[i] > 0).astype("int32")), 0)
        start = te.compute((3,), lambda _: 0.0)
        return co.scatter(start, x.shape, lambda i: ((counts[i] - 1,), x[i], x[i] > 0))

    assert packed(np.float32([-1, 5, 0, 0, 2])).tolist() == [5, 2, 0]
    with pytest.raises(co.ArgumentError, match="below 3"):
        packed(np.float32([1, 5, 0, 3, 2]))


def test_a_sorted_position_needs_no_test():
    @declared
    def least(x):
        order = co.sort_order(x, 0, 2)
        return te.compute((2,), lambda i: x[order[i]])

    assert not least.compile(co.Spec((5,), "float32")).kernels[0].checks


def test_an_order_is_not_taken_for_a_copy_of_its_keys():
    declared(lambda x: co.sort_order(x, 0))
    builder = co.NetBuilder("net")
    builder.negative(builder.irregular(builder.create_input("int32", (3,), "x")))
    assert builder.build().compile()(np.int32([30, 10, 20]))[0].tolist() == [-1, -2, 0]


@pytest.mark.parametrize(
    ("declaration", "text"),
    [
        (lambda x: co.scatter(x, [4], lambda n: ((n,), 1)), "outside its extent"),
        (lambda x: co.scatter(x, [2], lambda n: ((x[n],), 1)), "expected an integer"),
        (lambda x: co.scatter(x, [2], lambda n: ((n, n), 1)), "a tuple of 1 indices"),
        (lambda x: co.scatter(x, [2], lambda n: ((n,), 1), "sum"), "reducer is 'sum'"),
        (lambda x: co.sort_order(x, 0, 4), "no more than the 3 keys"),
        (lambda x: co.scan(te.sum, x, 1), "axis is 1"),
    ],
)
def test_mistakes_are_refused(declaration, text):
    with pytest.raises(co.ArgumentError, match=text):
        declared(declaration)(np.zeros(3, np.float32))


def test_maps_may_follow_a_scan_over_an_open_extent():
    @declared
    def highest(x):
        peaks = co.scan(te.max, x, 0)
        doubled = te.compute(x.shape, lambda i: 2 * peaks[i])
        return te.compute(x.shape, lambda i: doubled[x.shape[0] - 1 - i])

    executable = highest.compile(co.Spec(("n",), "int32"))
    assert "scan_start" not in executable.source("tir")
    assert executable(np.int32([1, 3, 2]))[0].tolist() == [6, 6, 2]


def test_a_chain_of_scatters_copies_only_what_is_read_again():
    @declared
    def chain(x):
        first = co.scatter(x, [1], lambda _: ((0,), 5))
        second = co.scatter(first, [1], lambda _: ((1,), 6), "add")
        return co.scatter(second, [2], lambda n: ((n + 1,), second[n]), "add")

    executable = chain.compile(co.Spec((3,), "int32"))
    assert executable.source("tir").count('sblock("scatter_start') == 2
    assert executable(np.int32([1, 2, 3]))[0].tolist() == [5, 13, 11]
