"""The matrix unit and the layout of WRAM, against NumPy."""

import functools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from compiler_ops.targets.sim import Kernel, KernelFault

SOURCE = (Path(__file__).with_name("kernels") / "bang_matrices.mlu").read_text()
CONV, PARTIAL, BIAS, MATMUL, MATMUL_ADD, EXPAND, EXPAND_ADD = range(7)
BF16 = ml_dtypes.bfloat16
TYPES = ["fff", "fee", ("f", BF16, BF16), "ffe", "fbb", "ehb", "hhh"]  # Result, source, filters.
FLOAT, HALF, BFLOAT, MIXED, INT8, TO_HALF, INT16 = range(7)
BYTES = 65536


@functools.cache
def kernel(banks, chip):
    pragma = "#pragma bang walign(64)\n" * (banks == 64)
    return Kernel(pragma + SOURCE, entry="matrices", chip=f"mlu:{chip}")


def run(call, types, source, filters, strides=(1, 1), spread=1, banks=64, chip=370, placed=None):
    """Returns the result, what NumPy makes it, and the profile. Small integers keep sums exact."""
    random, dtypes = np.random.default_rng(call), TYPES[types]
    x, w = (random.integers(-4, 5, shape) for shape in (source, (*filters, source[2])))
    outputs, rows, columns = filters
    windows = sliding_window_view(x, (rows, (columns - 1) * spread + 1), (0, 1))
    windows = windows[:: strides[1], :: strides[0], :, :, ::spread]
    position = -1 if types >= INT8 else 0
    expected = np.einsum("yxcij,nijc->yxn", windows, w) * 2.0**position
    extra = random.integers(-4, 5, expected.shape)
    if call in (EXPAND, EXPAND_ADD):
        expected = expected * extra + 7 * (call == EXPAND_ADD)
    elif call not in (CONV, MATMUL):
        expected = expected + (extra[0, 0] if call == BIAS else extra)

    given = np.zeros((3, BYTES), np.uint8)
    for row, values, dtype in zip(given, (x, w, extra), (*dtypes[1:], dtypes[0]), strict=True):
        row.view(dtype)[: values.size] = values.ravel()
    out = np.full(BYTES // np.dtype(dtypes[0]).itemsize, 7, dtypes[0])
    shape = source[2], *source[:2], rows, columns, *strides, outputs
    numbers = np.int32([call, placed or banks, *shape, position, spread])
    profile = kernel(banks, chip).run([out, given, numbers, np.int32(types)])
    assert (out[expected.size :] == 7).all()
    found = out[: expected.size].reshape(expected.shape)
    return found, np.rint(expected) if types == INT16 else expected, profile


@pytest.mark.parametrize("types", range(len(TYPES)))
@pytest.mark.parametrize("call", [CONV, PARTIAL])
def test_a_convolution_takes_any_channels_with_strides_and_dilation(call, types):
    found, expected, _ = run(call, types, (7, 9, 19), (70, 2, 3), strides=(2, 3), spread=2)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("call", "types"),
    [(MATMUL, t) for t in (FLOAT, HALF, BFLOAT, INT8, TO_HALF, INT16)]
    + [(MATMUL_ADD, INT8), (MATMUL_ADD, TO_HALF), (BIAS, INT8), (BIAS, INT16)],
)
@pytest.mark.parametrize("banks", [16, 64])
def test_a_product_finds_its_filters_in_either_layout(call, types, banks):
    found, expected, _ = run(call, types, (5, 1, 64), (130, 1, 1), banks=banks, chip=590)
    np.testing.assert_array_equal(found, expected)


def test_reshaping_follows_the_pragma():
    found, expected, _ = run(MATMUL, FLOAT, (5, 1, 64), (192, 1, 1), banks=64, placed=16)
    np.testing.assert_array_equal(found, expected)


def test_filters_that_are_placed_for_64_banks_are_missed_in_16():
    with pytest.raises(KernelFault, match=r"uninitialised|out-of-bounds"):
        run(CONV, FLOAT, (5, 1, 16), (64, 1, 1), banks=16, placed=64)


@pytest.mark.parametrize("call", [EXPAND, EXPAND_ADD])
def test_expanding_spreads_each_element_over_a_row(call):
    found, expected, _ = run(call, FLOAT, (9, 1, 1), (70, 1, 1), chip=590)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("types", "peak"), [(FLOAT, 384), (HALF, 1536), (MIXED, 768), (INT8, 4096)]
)
def test_whole_steps_run_at_the_published_peak_and_parts_cost_as_much(types, peak):
    def cycles(inputs, outputs):
        profile = run(CONV, types, (60, 1, inputs), (outputs, 1, 1))[2]
        return next(call.cycles for call in profile.calls if call.name == "__bang_conv"), profile

    whole, profile = cycles(128, 128)
    assert whole - profile.chip["start_cycles"] == pytest.approx(60 * 128 * 128 / peak)
    assert profile.matrix_cycles == pytest.approx(60 * 128 * 128 / peak / profile.chip.cores)
    assert cycles(121, 97)[0] == whole
