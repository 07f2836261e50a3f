"""The hand-written examples, and the MLU's cost model against the published timings."""

from pathlib import Path

import numpy as np
import pytest

from compiler_ops.benchmarks import cost_model_mlu
from compiler_ops.errors import SimulationError
from compiler_ops.simulation import simulate
from compiler_ops.targets.mlu.chips import CHIPS, MLU370, MLU590
from compiler_ops.targets.sim import Dump, Kernel

EXAMPLES = Path(__file__).resolve().parents[3] / "examples" / "kernels"
FOCAL_LOSS = EXAMPLES / "focal_loss.mlu"


def focal_loss_case(rows, classes):
    """The kernel's arguments, and the exact loss."""
    random = np.random.default_rng(rows)
    logits = random.normal(0, 4, (rows, classes)).astype(np.float32)
    labels = random.integers(0, classes + 1, rows, np.int32)
    positive = labels[:, None] == np.arange(classes)
    p = 1 / (1 + np.exp(-logits.astype(float)))
    exact = -np.where(positive, 0.25 * (1 - p) ** 2 * np.log(p), 0.75 * p**2 * np.log1p(-p))
    scalars = [np.int32(rows), np.int32(classes), np.float32(0.25), np.float32(2)]
    return [np.zeros_like(logits), logits, labels, *scalars], exact


def simulate_focal_loss(args, target="mlu", **options):
    return simulate(FOCAL_LOSS, target=target, entry="focal_loss", args=args, **options)


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
@pytest.mark.parametrize(("rows", "classes"), [(3, 1), (100, 7), (500, 127), (1300, 80)])
def test_the_focal_loss_example_is_right(chip, rows, classes):
    args, exact = focal_loss_case(rows, classes)
    profile = simulate_focal_loss(args, chip, blocks=4, options={"union": 1})
    np.testing.assert_allclose(args[0], exact, rtol=1e-4, atol=1e-6)
    assert (profile.bytes_read, profile.bytes_written) == (4 * (exact.size + rows), 4 * exact.size)
    assert profile.on_chip_bytes == 12 * 8192 * 4
    assert ("uncalibrated" in str(profile)) == (chip is MLU590)


def test_the_focal_loss_example_needs_its_sync():
    source = FOCAL_LOSS.read_text().replace("__sync();", "")
    with pytest.raises(SimulationError, match=r"missing-sync.*label_tiles"):
        Kernel(source, entry="focal_loss", chip=MLU370).run(focal_loss_case(8, 5)[0])


def test_a_buffer_is_dumped_by_its_name_for_a_task_and_a_tile():
    args, exact = focal_loss_case(8 * 300, 80)
    dump = Dump("loss_tiles", core=5, tile=1)
    profile = simulate_focal_loss(args, blocks=8, options={"union": 1}, dumps=[dump])
    second_slot, first_row = profile.dumps[0][8192:], 5 * 300 + 102
    np.testing.assert_allclose(second_slot[:8160], exact[first_row:][:102].ravel(), 1e-4, 1e-6)
    assert second_slot.mask.tolist() == [False] * 8160 + [True] * 32


def test_the_buggy_example_is_caught_on_its_third_tile():
    def square(tiles):
        x = np.arange(tiles * 1024, dtype=np.float32)
        args = [np.zeros_like(x), x, np.int32(x.size)]
        simulate(EXAMPLES / "early_refill.mlu", target="mlu", entry="square", args=args)
        np.testing.assert_array_equal(args[0], x * x)

    square(2)
    with pytest.raises(SimulationError, match=r"missing-sync: __bang_square writes .* results"):
        square(3)


@pytest.mark.parametrize("row", cost_model_mlu.ROWS, ids=lambda row: f"{row.name} on {row.cores}")
def test_the_model_is_near_each_published_timing(row):
    tolerance = 0.01 if row.is_fitted else cost_model_mlu.TOLERANCE
    assert cost_model_mlu.modelled_microseconds(row) == pytest.approx(row.published_us, tolerance)


def test_double_buffering_nearly_halves_a_balanced_kernel():
    result = cost_model_mlu.double_buffering()
    assert result.compute_to_copy == pytest.approx(1, abs=0.05)
    assert 1.9 < result.gain < 2


def test_only_single_core_timings_are_fitted():
    assert {row.cores for row in cost_model_mlu.ROWS if row.is_fitted} == {1}
    bases = {chip: [figure.basis for figure in chip.figures.values()] for chip in CHIPS}
    assert (bases[MLU370].count("fitted"), bases[MLU590].count("fitted")) == (2, 0)


DECLARATIONS = """#include <bang.h>
__nram__ TYPE outside[3000], unused[150000 / sizeof(TYPE)][2];
__mlu_shared__ TYPE unused_sram[64];
__mlu_global__ void k(TYPE* z) {
  __nram__ TYPE slots[2][4000], zeros[500] = {0}, table[4] = {-0.1, 65519, 1e-7, 70000};
  __nram__ TYPE room[200000 / sizeof(TYPE)];
  TYPE on_the_stack[70];
  for (int turn = 0; turn < 3; ++turn) {
    __bang_move(outside, zeros, 64), __bang_move(slots[1], outside, 64);
    __bang_move(room, table, 8);
  }
  __memcpy(z, room, 8, NRAM2GDRAM);
}"""


def test_declaring_an_array_of_halves_costs_what_any_other_does():
    cycles, results = {}, {}
    for name, dtype in (("int16_t", "int16"), ("half", "float16"), ("bfloat16_t", "bfloat16")):
        results[dtype] = np.zeros(4, dtype)
        kernel = Kernel(DECLARATIONS.replace("TYPE", name), entry="k", chip=MLU590)
        cycles[dtype] = kernel.run([results[dtype]]).kernel_cycles
    assert len(set(cycles.values())) == 1, cycles
    for dtype in ("float16", "bfloat16"):
        with np.errstate(over="ignore"):
            assert results[dtype].tobytes() == np.array([-0.1, 65519, 1e-7, 70000], dtype).tobytes()


def test_a_loop_that_counts_down_and_works_is_paid_for():
    source = """#include <bang.h>
    __mlu_global__ void k(int64_t last) {
      __nram__ int cells[100];
      for (int64_t i = LOOP) cells[i] = 0;
    }"""
    kernels = (
        Kernel(source.replace("LOOP", loop), entry="k", chip=MLU370)
        for loop in ("last; i >= 0; --i", "0; i <= last; ++i")
    )
    down, up = (kernel.run([np.int64(99)]).kernel_cycles for kernel in kernels)
    assert down == up
