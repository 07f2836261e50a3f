"""A few rows times weights in bytes, on the CPU: the built-in operator, and a user's own."""

import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co
from compiler_ops.testing.suite import assert_agrees

make = co.Maker("float32")
NOTE = "scales the sum of each group once"


def _experts_reference(x, codes, scales, offsets):
    numbers = np.stack([codes >> shift & 3 for shift in (6, 4, 2, 0)], -1).reshape(2, 7, -1)
    weights = numbers * scales.repeat(64, -1).astype(float) + offsets.repeat(64, -1)
    return np.maximum(x @ weights.swapaxes(1, 2), 0)


@co.operator(reference=_experts_reference, tolerance=lambda *_: co.Tolerance(1e-5, 1e-3))
def experts(x, codes, scales, offsets):
    """Two bits each, the high ones first, with an offset after the scale, in a stage of their own."""

    def weight(e, n, k):
        number = codes[e, n, k // 4].astype("int32") >> (6 - k % 4 * 2).astype("int32") & 3
        return number.astype("float32") * scales[e, n, k // 64] + offsets[e, n, k // 64]

    weights = te.compute((*codes.shape[:2], x.shape[2]), weight)
    k = te.reduce_axis((0, x.shape[2]))
    shape = (*x.shape[:2], codes.shape[1])
    totals = te.compute(shape, lambda e, m, n: te.sum(x[e, m, k] * weights[e, n, k], axis=k))
    return te.compute(shape, lambda *i: tirx.max(totals(*i), 0.0))


def assert_is_streamed(operator, first, calls, *weights, **attributes):
    compiled = operator.compile(first, *weights, **attributes)
    assert NOTE in compiled.explain()
    for x in calls:
        with np.errstate(invalid="ignore"):
            expected = operator.definition.reference(x, *weights, **attributes)
        sample = co.Sample(x, *weights, **attributes)
        assert_agrees(operator, sample, compiled(x, *weights), [expected.astype(x.dtype)])


def test_a_users_own_formula_is_streamed():
    weights = make((2, 7, 48), 0, 255, "uint8"), make((2, 7, 3)), make((2, 7, 3))
    assert_is_streamed(experts, x := make((2, 5, 192)), [x], *weights)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("bits", "stored", "depth", "group", "has_zeros"),
    [(4, "uint8", 1002, 64, False), (4, "int8", 608, 608, True), (8, "uint8", 333, 32, False)],
)
def test_any_number_of_rows_with_ragged_edges(bits, stored, depth, group, has_zeros):
    shape = (277, -(-depth // group))
    weights = make((277, depth * bits // 8), -128, 255, stored), make(shape)
    weights += (make(shape, -8, 7, "int8"),) * has_zeros
    calls = [make((rows, depth)) for rows in (0, 1, 7, 64, 65)]
    calls[2][1, -1], calls[2][3, 0] = np.inf, np.nan
    first = co.Spec(("rows", depth), "float32")
    assert_is_streamed(co.quantized_matmul, first, calls, *weights, bits=bits, group_size=group)
