"""Generated NPU kernels against their targets, in the simulators' estimated cycles.

Run it from a checkout: python -m compiler_ops.benchmarks.npu [pool] [focal] [launches] [assumptions]
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks.cost_model import pool_stage
from compiler_ops.benchmarks.report import Row, print_groups
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.sim import Profile, find_chip
from compiler_ops.targets.sim.profile import in_sequence
from compiler_ops.targets.sim.runner import recording
from compiler_ops.testing.suite import assert_agrees

RETINANET_ROWS = (604800, 151200)
CLASSES = 80

# The shortest sequences that we know for gamma 2, with the special values: to 1e-5 in each element,
# and to 3e-3. They spread and compare the label, flip the sign, find q and the softplus, mend that
# where it is tiny or the logit infinite, and multiply by alpha. A bar is a wait for a result.
SHORTEST_FOCAL_LOSS = {
    ("ascend", "high_precision"): "Brcb Muls | Compare | Select Select | Mins CompareScalar "
    "| Exp Select | Adds | Div Ln | Mul CompareScalar | Axpy Mul | Select | Max | Mul",
    ("ascend", "fast"): "Brcb Muls | Compare | Select Select | Exp CompareScalar | Adds Select "
    "| Ln | Muls Mins | Exp Sub | Max Mul | Mul | Mul",
    ("mlu", "high_precision"): "move | transpose | eq | fusion fusion | mineq_scalar eq_scalar "
    "| mul_scalar fusion | pow2 | add_scalar | fusion recip log2 | mul mul | fusion mul "
    "| maxequal mul | mul",
    ("mlu", "fast"): "move | transpose | eq | fusion fusion | mul_scalar eq_scalar | pow2 fusion "
    "| add_scalar | recip mineq_scalar | log2 mul | fusion mul | maxequal | mul",
}
# Tiles that lie on chip at once: two of logits, two of losses, the columns' numbers and three more.
_TILES_ON_CHIP = 8


def profiled(
    operator: Any, sample: co.Sample, chip: Chip, every: int = 1, **options: Any
) -> Profile:
    """The profile of a call whose results, in `every` so many rows, agree with the reference."""
    with recording(chip=chip) as seen:
        results = operator(*sample.args, **sample.kwargs, target=f"{chip.name}+sim", **options)
    checked = co.Sample(*(array[::every] for array in sample.args), **sample.kwargs)
    expected = as_tuple(operator.definition.reference(*checked.args, **checked.kwargs))
    assert_agrees(
        operator,
        checked,
        [part[::every] if part.ndim else part for part in as_tuple(results)],
        expected,
    )
    return in_sequence(chip, seen.profiles, timeline=False)


def _pool_sample() -> co.Sample:
    random = np.random.default_rng(0)
    return co.Sample(*(random.standard_normal((side, side), np.float32) for side in (512, 7)))


def _against_stage_3(work: str, chip: Chip) -> Row:
    ours, theirs = profiled(co.dual_max_pool, _pool_sample(), chip), pool_stage(3, chip=chip)
    detail = f"{ours.cycles:,} against {theirs.cycles:,} cycles"
    return Row(work, ours.cycles / theirs.cycles, at_most=0.333, detail=detail)


def pool() -> Iterator[Row]:
    yield _against_stage_3(
        "Pool 512 x 512 by 7 x 7, over our own im2col kernel", find_chip("ascend")
    )
    for name, schedule in (("ascend", "across_pixels"), ("ascend", "im2col"), ("mlu", None)):
        found = profiled(co.dual_max_pool, _pool_sample(), find_chip(name), schedule=schedule)
        yield Row(
            f"Pool on {name}, {schedule or 'across_pixels'}", found.cycles / 1000, unit="kcycles"
        )


def assumptions() -> Iterator[Row]:
    chip = find_chip("ascend")
    for figure in (name for name, each in chip.figures.items() if each.basis != "published"):
        for factor in (0.5, 2):
            yield _against_stage_3(f"Pool, {figure} x {factor}", chip.scaled(figure, factor))


def least_cycles(chip: Chip, rows: int, prefer: str) -> float:
    """The larger of the memory's time and the shortest sequence's, in the largest tiles that fit."""
    prefix = "__bang_" if chip.vendor == "mlu" else ""
    steps = [
        [prefix + call for call in step.split()]
        for step in SHORTEST_FOCAL_LOSS[chip.vendor, prefer].split("|")
    ]
    each_vector = sum(chip.step_cycles(call, "float32") for step in steps for call in step)
    each_tile = sum(max(chip[chip.instructions[call].latency] for call in step) for step in steps)
    each_core = 4 * rows * CLASSES / chip.cores
    tiles = each_core * _TILES_ON_CHIP / chip.on_chip_bytes
    computing = each_vector * each_core / chip.vector_bytes + each_tile * tiles
    return max(computing, rows * (2 * 4 * CLASSES + 8) / chip.memory_bytes_per_cycle)


def focal_cycles(chip: Chip, rows: int, prefer: str) -> int:
    """Of the label check and the loss, without their launches."""
    random = np.random.default_rng(0)
    logits = 3 * random.standard_normal((rows, CLASSES), np.float32)
    sample = co.Sample(logits, random.integers(0, CLASSES, rows, endpoint=True), prefer=prefer)
    return profiled(co.focal_loss_sigmoid, sample, chip, every=17).kernel_cycles


def focal() -> Iterator[Row]:
    for vendor, prefer in SHORTEST_FOCAL_LOSS:
        chip = find_chip(vendor)
        for rows in RETINANET_ROWS:
            found, least = focal_cycles(chip, rows, prefer), least_cycles(chip, rows, prefer)
            work = f"Focal loss [{rows}, {CLASSES}] on {chip.name}, {prefer}"
            detail = f"{found:,} against {least:,.0f} cycles"
            yield Row(work, found / least, at_most=1.15, detail=detail)


def _classifier(target: str) -> tuple[Any, list[np.ndarray], float]:
    """A small network with its loss, its inputs and the CPU's answer: 256 bags of 16 words."""
    random, builder = np.random.default_rng(0), co.NetBuilder()
    inputs = [random.integers(0, 1000, (256, 16)), random.integers(0, 10, 256)]
    words, labels = (builder.create_input("int64", array.shape) for array in inputs)
    shapes = (1000, 64), (64, 128), (128, 10)
    table, first, second = (random.standard_normal(shape, np.float32) / 8 for shape in shapes)
    bags = builder.reduce_sum(builder.lookup_table(table, words), [1])
    logits = builder.matmul(builder.relu(builder.matmul(bags, first)), second)
    outputs = [builder.cross_entropy(logits, labels)]
    program = builder.build(outputs=outputs)
    return program.compile(target), inputs, program.compile("cpu")(*inputs)[0]


def launches() -> Iterator[Row]:
    def row(work: str, chip: Chip, found: Profile) -> Row:
        detail = f"{found.launch_cycles:,} of {found.cycles:,} are to launch"
        return Row(f"{work} on {chip.name}", found.cycles / 1000, unit="kcycles", detail=detail)

    random = np.random.default_rng(0)
    for chip in map(find_chip, ("ascend", "mlu")):
        for rows in (256, 34200):
            logits = random.standard_normal((rows, CLASSES), np.float32)
            sample = co.Sample(logits, random.integers(0, CLASSES, rows), reduction="sum")
            found = profiled(co.focal_loss_sigmoid, sample, chip)
            yield row(f"Summed focal loss [{rows}, {CLASSES}]", chip, found)
        executable, inputs, expected = _classifier(f"{chip.name}+sim")
        with recording() as seen:
            np.testing.assert_allclose(executable(*inputs)[0], expected, rtol=1e-3)
        yield row("A small classifier", chip, in_sequence(chip, seen.profiles, timeline=False))


if __name__ == "__main__":
    sys.exit(print_groups((pool, focal, launches, assumptions), sys.argv[1:] or ("pool", "focal")))
