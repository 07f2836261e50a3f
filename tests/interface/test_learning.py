"""Eager calls leave open the extents that change, and read views where they lie."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te

import compiler_ops as co
from compiler_ops.compiler import records


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def fresh(operator):
    """The same operator, with no history."""
    own = operator.definition
    return co.operator(reference=own.reference, check=own.check, name="fresh")(own.declaration)


def test_a_stream_of_sizes_takes_a_few_compiles(builds):
    @co.operator(reference=lambda x, y: x * y)
    def product(x, y):
        return te.compute(x.shape, lambda i, j: x[i, j] * y[j] / x.shape[0])

    for rows in (5, *range(40)):
        x, y = random(rows, 7), random(7)
        assert_allclose(product(x, y), x * y / max(rows, 1), rtol=1e-6)
    assert len(builds) == 2
    for columns in range(1, 40):
        x, y = random(3, columns), random(columns)
        assert_allclose(product(x, y), x * y / 3, rtol=1e-6)
    assert len(builds) == 3
    with pytest.raises(co.ArgumentError, match="may be read outside"):
        product(random(3, 5), random(4))


@pytest.mark.parametrize(
    "use",
    [
        int,
        lambda n: math.sqrt(int(n)),
        lambda n: 5 if n == 3 else 1,
        lambda n: 5 if n > 3 else 1,
        lambda n: {3: 7, 4: 8}.get(n, 1),
        lambda n: len(f"{n}".removeprefix("T.int64")) % 2 + (str(n) == str(n)),
        lambda n: sum(range(int(n))),
    ],
)
@pytest.mark.wide
def test_python_that_uses_an_extent_gets_its_value(use, builds):
    def declare(x):
        factor = float(use(x.shape[1]))
        return te.compute(x.shape, lambda i, j: x[i, j] * factor)

    learning = co.operator(reference=abs)(declare)
    for shape in ((2, 2), (3, 3), (4, 3), (5, 3), (6, 3), (2, 4), (3, 4), (2, 11)):
        x, count = random(*shape), len(builds)
        found = learning(x)
        assert len(builds) == count or shape not in ((5, 3), (6, 3), (3, 4))
        assert_array_equal(found, learning(x, schedule="serial"))


def test_an_extent_of_one_keeps_its_meaning():
    add, squeeze, look_up = map(fresh, (co.add, co.squeeze, co.lookup_table))
    for a, b in ((3, 3), (4, 4), (1, 5), (1, 1), (6, 1), (7, 7), (1, 9)):
        x, y = random(a, 2), random(b, 2)
        assert_array_equal(add(x, y), x + y)
        assert squeeze(x).shape == np.squeeze(x).shape
        assert look_up(y, np.zeros((2, a), np.int64)).shape == ((2, 2) if a == 1 else (2, a, 2))
    with pytest.raises(co.ArgumentError, match="equal or 1"):
        add(random(3, 2), random(4, 2))


def test_a_shape_with_a_tuning_record_keeps_its_own_kernel(builds, tmp_path):
    relu = fresh(co.relu)
    subject = records.Subject("(float32[9]) fresh(x=%0) -> %1", "cpu", "other", "0", "[9]")
    entry = records.Entry(subject, records.Choice("serial"), records.Result("best", ratio=0.5))
    try:
        records.adopt(entry)
        for size in (3, 4, 5, 9, 10):
            assert_array_equal(relu(random(size)), np.maximum(random(size), 0))
    finally:
        co.use_records()
    assert len(builds) == 3


LARGE = random(6, 50, 40, 12)
VIEWS = {
    "transposed": LARGE.T,
    "channels last": LARGE.transpose(0, 3, 1, 2),
    "cut": LARGE[1:, :, 3:-2],
    "every other": LARGE[..., ::2],
    "backwards": LARGE[::-1, :, ::-1, 1:],
    "repeated": np.broadcast_to(LARGE[:, :1], LARGE.shape),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.wide
def test_a_view_is_read_where_it_lies(name):
    x = VIEWS[name]
    assert_array_equal(co.add(x, x), x + x)
    assert_array_equal(
        co.pad(x, [(0, 0), (0, 0), (1, 2), (2, 0)]), np.pad(x, [(0, 0), (0, 0), (1, 2), (2, 0)])
    )
    assert_allclose(co.reduce_sum(x, [1, 2]), x.sum((1, 2), dtype=float), atol=1e-3)
    tracemalloc.start()
    co.reduce_sum(x, [1, 2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_views_of_changing_sizes_share_a_kernel(builds):
    softmax, cache = fresh(co.softmax), random(4, 900, 64)
    for x in (cache[:, :length] for length in range(300, 900, 67)):
        powers = np.exp(x)
        assert_allclose(softmax(x), powers / powers.sum(-1, keepdims=True), rtol=1e-4)
    assert len(builds) == 2


@pytest.mark.parametrize("side", [5, 300])
def test_results_are_contiguous_unless_every_input_has_another_order(side):
    x = random(side, side + 1)
    turned, copy = x.T, x.T.copy()
    assert co.add(turned, turned).flags.f_contiguous and co.relu(turned).strides == turned.strides
    assert co.add(turned, copy).flags.c_contiguous and co.relu(x[:, 1:]).flags.c_contiguous
    for out in (np.empty_like(turned), np.empty_like(copy)):
        assert_array_equal(co.multiply(turned, turned, out=out), copy * copy)
    assert_allclose(co.matmul(turned, x), copy.astype(float) @ x, atol=1e-3)
    with pytest.raises(co.ArgumentError, match=rf"index\[1, 0\] is {side}"):
        index = np.zeros((side, side), np.int64).T
        index[1, 0] = side
        co.gather(x[:, :side], index)
