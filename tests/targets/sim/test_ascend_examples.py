"""The example kernels, and what the cost model says of them."""

import numpy as np
import pytest

from compiler_ops.benchmarks import cost_model, cost_model_cube
from compiler_ops.targets.ascend.chips import ASCEND_910B3, CHIPS
from compiler_ops.targets.sim import Dump, Kernel, KernelFault

BLUR = (cost_model.KERNELS / "blur_with_a_bug.cpp").read_text()


@pytest.mark.parametrize("length", [0, 1, 7, 126, 127, 128, 256, 384, 5001])
@pytest.mark.parametrize("blocks", [1, 3, 100])
def test_add_writes_its_output_and_nothing_beside(length, blocks):
    x, y = np.random.default_rng(0).standard_normal((2, length), "f4")
    z = np.full(length + 16, -1, "f4")
    kernel = cost_model.example("add<float, 2>", ASCEND_910B3)
    profile = kernel.run([x, y, z, np.uint32(length), np.uint32(128)], blocks, auto_sync=False)
    np.testing.assert_array_equal(z, [*(x + y), *[-1] * 16])
    assert (profile.bytes_read, profile.bytes_written) == (8 * length, 4 * length)
    assert (profile.on_chip_bytes, profile.cores) == (6 * 128 * 4, min(blocks, 40))


def blur(source, image, **options):
    out = np.zeros(np.subtract(image.shape, 6), "f4")
    args = [image, np.full((7, 7), 1 / 49, "f4"), out, *map(np.uint32, image.shape)]
    return out, Kernel(source, entry="blur", chip="ascend").run(args, 40, **options)


def row_numbers(height):
    return np.repeat(np.arange(height, dtype="f4")[:, None], 512, axis=1)


def test_a_pitch_given_for_a_gap_reads_past_the_image():
    with pytest.raises(KernelFault, match=r"out-of-bounds: DataCopyPad reads .* of image"):
        blur(BLUR, row_numbers(16))


def test_a_pitch_given_for_a_gap_gives_the_numbers_seen_on_a_device():
    out, profile = blur(BLUR, row_numbers(16), carry_on=True, dumps=[Dump("windowQueue", 2, 1)])
    too_high = np.maximum(np.arange(506) - 463, 0) / 49
    np.testing.assert_allclose(out[:-1], np.arange(3, 12)[:, None] + too_high, rtol=1e-6)
    assert [(found.kind, found.core) for found in profile.findings] == [("out-of-bounds", 9)]
    last_row_of_window = profile.dumps[0].reshape(253, 7, 8)[464 - 253, 6]
    assert last_row_of_window.tolist() == [8, 8, 8, 8, 8, 8, 9, 0]


def test_the_mended_blur_is_right():
    image = np.random.default_rng(0).random((12, 300), "f4")
    out, _ = blur(BLUR.replace("stride = width *", "stride = (width - kSide) *"), image)
    windows = np.lib.stride_tricks.sliding_window_view(image, (7, 7))
    np.testing.assert_allclose(out, windows.mean(axis=(2, 3)), rtol=1e-5)


def test_each_stage_of_the_pool_is_faster_than_the_one_before():
    first, second, third = (cost_model.pool_stage(stage, (46, 512)) for stage in (1, 2, 3))
    assert first.cycles > second.cycles > third.cycles
    assert first.bound == "S"


def test_double_buffering_nearly_halves_equal_copy_and_compute():
    single, double = cost_model.buffering(tiles=64)
    assert 1.85 < single.kernel_cycles / double.kernel_cycles <= 2
    assert single.busy_cycles["V"] == double.busy_cycles["V"]


@pytest.mark.parametrize("timing", cost_model.PUBLISHED[:-1], ids=lambda timing: timing.name)
def test_the_model_is_near_the_published_timings(timing):
    modelled = cost_model.modelled_microseconds(timing, part=8)
    assert modelled == pytest.approx(timing.microseconds, rel=cost_model.TOLERANCE)


def add_on(chip, blocks, length=2**20):
    x = np.ones(length, "f4")
    args = [x, x.copy(), x.copy(), np.uint32(length), np.uint32(4096)]
    return cost_model.example("add<float, 2>", ASCEND_910B3).run(args, blocks, chip=chip)


def test_all_cores_share_the_memory_bandwidth():
    profile = add_on(ASCEND_910B3, 32)
    floor = 3 * 4 * 2**20 / ASCEND_910B3.memory_bytes_per_cycle
    assert profile.bound == "memory"
    assert floor < profile.kernel_cycles < 1.15 * floor
    slower = add_on(ASCEND_910B3.scaled("memory_gbps", 0.5), 32)
    assert slower.kernel_cycles == pytest.approx(2 * profile.kernel_cycles, rel=0.1)


def test_blocks_beyond_the_cores_wait_their_turn():
    two_cores = ASCEND_910B3.scaled("cores", 2 / 40)
    one_round, four_rounds = (add_on(two_cores, n, n * 4096).kernel_cycles for n in (2, 8))
    assert four_rounds == pytest.approx(4 * one_round, abs=4)


def test_data_that_is_read_again_comes_from_the_cache():
    cached = cost_model.pool_stage(3, (46, 64))
    uncached = cost_model.pool_stage(3, (46, 64), ASCEND_910B3.scaled("cache_bytes", 1e-9))
    assert uncached.busy_cycles["memory"] > 1.5 * cached.busy_cycles["memory"]


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
def test_every_figure_says_where_it_comes_from(chip):
    assert all(figure.source and figure.value > 0 for figure in chip.figures.values())
    assert "row_cycles" in chip.assumed() and "cores" not in chip.assumed()
    assert chip.supports("Add", "float16") and not chip.supports("Add", "bfloat16")


@pytest.mark.parametrize(
    "design", [cost_model_cube.PUBLISHED[2], cost_model_cube.BEST_BASIC], ids=lambda d: d.name
)
def test_a_product_on_the_cube_is_right_and_its_estimate_takes_as_long(design):
    full = cost_model_cube.checked(design, 512)
    assert cost_model_cube.checked(design, 512, estimate_only=True).cycles == full.cycles
    assert 0 < full.share_of_peak <= full.busy["M"] + 1e-9


@pytest.mark.wide
@pytest.mark.parametrize("row", [1, -1], ids=lambda row: cost_model_cube.PUBLISHED[row].name)
def test_the_cubes_model_is_near_the_published_timings(row):
    design = cost_model_cube.PUBLISHED[row]
    modelled = cost_model_cube.modelled(design)
    assert modelled == pytest.approx(design.microseconds, rel=cost_model_cube.TOLERANCE)
