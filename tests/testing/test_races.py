"""The generic suite reports a serial body whose calls share an element, whatever they compute."""

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.testing.races import race_in


def stores_together(ids, y, i):
    y[ids[i[0]]] = 1


def reads_a_neighbour(ids, y, i):
    steps = 0
    while steps < 1 and y[ids[i[0]]] >= 0:
        steps += 1
    y[i[0]] = 1


def with_body(body, ids):
    @co.operator(
        reference=lambda x, ids: np.ones_like(x),
        samples=lambda make: [co.Sample(np.ones(4, np.float32), np.array(ids))],
        name="racing",
    )
    def racing(x, ids):
        return co.sequential(body, reads=[ids], updates=[x], over=ids.shape)[0]

    return racing


def test_a_race_is_reported_although_the_result_is_right():
    with pytest.raises(
        AssertionError, match=r"race: i = \(2,\) stores element \[3\] .* \(0,\) uses"
    ):
        co.testing.check_operator(with_body(stores_together, [3, 1, 3]))


def test_only_a_read_that_happens_can_race():
    operator, x = with_body(reads_a_neighbour, []), np.ones(4, np.float32)
    assert race_in(operator, co.Sample(x, np.array([3, 3, 9]))) is None
    assert "i = (0,) stores element [0]" in race_in(operator, co.Sample(x, np.array([3, 3, 0])))
