"""Copies, fills, atomics, table look-ups, task numbers and the host runtime, against NumPy."""

import functools
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from compiler_ops.targets.sim import Kernel, KernelFault, Program

KERNELS = Path(__file__).with_name("kernels")
COPIES, FILLS, GATHER, ATOMICS, ROW_CONVERSIONS, SCALAR_CONVERSIONS, MEMORIES, IDS = range(8)
EXP, EXP_HP, LOG, LOG_HP, RECIP, RECIP_HP, SIGMOID, POW2, ABS, RELU, SIGN = range(100, 111)
BYTES = 16384


@functools.cache
def kernel():
    return Kernel((KERNELS / "bang_movement.mlu").read_text(), entry="movement", chip="mlu:590")


def run(pick, out, given=(0,), numbers=(0,), count=0, blocks=1, union=0):
    arrays = [out, np.array(given), np.array(numbers, np.int32)]
    kernel().run([*arrays, np.int32(pick), np.int32(count)], blocks, options={"union": union})
    return out


def random_copy(random, levels):
    """The size, and each side's start, stride0, segnum1, stride1 and segnum2."""
    size = int(random.choice([1, 4, 7, 64]))
    inner = int(random.integers(1, 7)) if levels else 1
    outer = int(random.integers(1, 5)) if levels == 2 else 1
    dst_stride = (size + int(random.choice([0, 0, 3]))) * int(
        random.choice([1, -1][:levels] or [1])
    )
    dst = [BYTES // 2, dst_stride, inner - 1, abs(dst_stride) * inner + 5, outer - 1]
    if levels == 2 and random.random() < 0.3:  # Interleaved, as in a transpose.
        dst[1], dst[3] = size * outer, size
    if levels == 2 and random.random() < 0.5:  # The two sides need only the same total.
        inner, outer = outer, inner
    src_stride = int(random.choice([0, 1, size, -size, 2 * size + 1, -100]))
    return (
        size,
        dst,
        [BYTES // 2, src_stride, inner - 1, int(random.choice([0, 9, 600])), outer - 1],
    )


def segments(array, size, side):
    start, stride0, segnum1, stride1, segnum2 = side
    return as_strided(array[start:], (segnum2 + 1, segnum1 + 1, size), (stride1, stride0, 1))


@pytest.mark.parametrize("levels", [0, 1, 2])
def test_copies_in_every_direction_follow_zero_negative_and_overlapping_strides(levels):
    random = np.random.default_rng(levels)
    source = random.integers(1, 256, BYTES, np.uint8)
    expected, rows = np.zeros((200, BYTES), np.uint8), []
    for number, row in enumerate(expected):
        size, dst, src = random_copy(random, levels)
        target = segments(row, size, dst)
        target[...] = segments(source, size, src).reshape(target.shape)
        rows.append([levels, number % 4, size, *dst, *src])
    found = run(COPIES, np.zeros_like(expected), source, rows, len(rows))
    np.testing.assert_array_equal(found, expected)


def test_fills_count_elements_and_stride_in_bytes():
    expected = np.ones(64, np.int16)
    expected.reshape(8, 8)[:3, :2] = 2
    expected.reshape(4, 16)[:3, [3, 5]] = 3
    expected[50:60].reshape(2, 5)[:, :3] = 4
    np.testing.assert_array_equal(run(FILLS, np.zeros(64, np.int16)), expected)


def test_gather_takes_byte_offsets_and_skips_what_the_mask_leaves_out():
    source, offsets = np.arange(1, 101, dtype=np.uint8), np.array([97, 0, 50, 1])
    expected = np.zeros((2, 32, 4), np.uint8)
    expected[:, :4, :3] = source[offsets[:, None] + np.arange(3)]
    expected[1, 1] = 0
    np.testing.assert_array_equal(run(GATHER, expected * 0, source, offsets, 4), expected)


def test_atomics_from_many_cores_do_not_race():
    values = np.random.default_rng(0).integers(-50, 50, (6, 4)).astype(np.float32)
    out = run(ATOMICS, np.zeros(18, np.float32), values, blocks=6)
    expected = [values.sum(0), values.max(0, initial=0), values.min(0, initial=0)]
    np.testing.assert_array_equal(out[:12].reshape(3, 4), expected)
    assert out[12:].view(np.int32).tolist() == [1] * 6  # Each core drew another old value.


def test_conversions_take_strided_rows():
    values = np.random.default_rng(0).normal(size=64).astype(np.float32)
    expected = np.pad(values[:20].reshape(4, 5)[:, :3].astype(np.float16), ((0, 0), (0, 1)))
    np.testing.assert_array_equal(run(ROW_CONVERSIONS, np.zeros((4, 4), "f"), values), expected)


def test_scalar_conversions_round_as_named():
    out = run(SCALAR_CONVERSIONS, np.zeros(5, np.float32), np.float32([2.5]), [2**24 + 1])
    assert out.tolist() == [3, 2, 2, np.ceil(2.5 / 3 * 2048) / 2048, 2**24 + 2]


def test_each_cluster_has_its_own_sram_and_its_memory_core_fills_it():
    values = np.arange(3 * 4 * 16, dtype=np.int32).reshape(3, 4, 16)
    out = run(MEMORIES, np.zeros_like(values), values, blocks=12, union=1)
    np.testing.assert_array_equal(out, values * np.array([2, 3, 5, 7])[:, None])


@pytest.mark.parametrize("union", [0, 1, 2])
def test_built_in_variables_and_initialisers_belong_to_each_task(union):
    out = run(IDS, np.zeros((3, 2, 8, 13), np.int32), blocks=(8, 2, 3), union=union)
    z, y, x = np.indices((3, 2, 8))
    core, cluster = (x % 4, x // 4 % union) if union else (0, 0)
    expected = np.broadcast_arrays(x, y, z, 8, 2, 3, 48, core, cluster, union, 4, 41, 592)
    np.testing.assert_array_equal(out, np.stack(expected, axis=-1))


@pytest.mark.parametrize(
    ("pick", "function", "points", "documented_error"),
    [
        (EXP, np.exp, np.linspace(-7.7, 11, 4000), 1e-2),
        (EXP_HP, np.exp, np.linspace(-15.4, 16, 4000), 3e-3),
        (LOG, np.log, np.geomspace(6.2e-5, 63484, 4000), 1e-2),
        (LOG_HP, np.log, np.geomspace(7.3e-9, 507903, 4000), 1e-3),
        (RECIP, np.reciprocal, np.geomspace(0.008, 65472, 4000), 3e-3),
        (RECIP_HP, np.reciprocal, np.geomspace(3e-16, 2e6, 4000), 4e-4),
        (SIGMOID, lambda x: 1 / (1 + np.exp(-x)), np.linspace(-7.7, 7.7, 4000), 1e-2),
    ],
)
def test_a_table_is_about_as_inexact_as_documented(pick, function, points, documented_error):
    x = points.astype(np.float32)
    error = np.abs(run(pick, np.zeros_like(x), x, [4], x.size) / function(x.astype(float)) - 1)
    assert documented_error / 10 < error.mean() < documented_error


@pytest.mark.parametrize(
    ("pick", "dtype", "x", "expected"),
    [
        (EXP, np.float32, [-8, -1e30, 0], [5.96e-8, 5.96e-8, 1]),
        (EXP_HP, np.float32, [-16], [3e-7]),
        (EXP_HP, np.float16, [-8], [5.96e-8]),
        (SIGMOID, np.float16, [-8, 0, 8], [0, 0.5, 1]),
        (POW2, np.float32, np.arange(-31, 32), 2.0 ** np.arange(-31, 32)),
        (ABS, np.float32, [-3e38, -0.1, 7], [3e38, 0.1, 7]),
        (RELU, np.float16, [-2, 0.1], [0, 0.1]),
        (SIGN, np.float16, [-0.1, -0.0, 5], [-1, 1, 1]),
    ],
)
def test_a_table_has_its_documented_exact_values(pick, dtype, x, expected):
    x = np.array(x, dtype)
    found = run(pick, np.zeros_like(x), x, [x.itemsize], x.size)
    np.testing.assert_array_equal(found, np.array(expected, dtype))


def test_a_host_program_launches_kernels_through_the_runtime():
    program = Program({"host.mlu": (KERNELS / "bang_host.mlu").read_text()}, chip="mlu:370")
    profile = program.run(["8"])
    assert profile.output.splitlines() == [
        "8 clusters, last value 62",
        *["invalid argument"] * 3,
        *["no such device"] * 2,
        "success",
    ]
    failed = program.run(["8", "free twice"])
    assert failed.status == 1 and "host.mlu:39: cnrtFree(values): invalid argument" in failed.output
    with pytest.raises(KernelFault, match=r"host\.mlu:7: out-of-bounds: .* array from line 20"):
        program.run(["9"])
    with pytest.raises(KernelFault, match=r"host\.mlu:24: bad-argument: the grid is \{4, 0, 1\}"):
        program.run(["0"])
