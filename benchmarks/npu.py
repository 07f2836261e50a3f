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

RETINANET_ROWS = (604800, 547200, 151200, 136800)
CLASSES = 80

# The calls for each vector of focal loss with gamma 2: spread and compare the label, flip the
# sign, exp(-|u|), log(1 + e), softplus, the sigmoid, and the three products with alpha. They leave
# out the care that tiny losses and infinite logits need.
MINIMAL_FOCAL_LOSS = {
    "ascend": "Brcb Compare Muls Select Abs Muls Exp Adds Ln Relu Add Compare Select Div "
    "Mul Mul Select Mul",
    "mlu": "transpose eq fusion mul abs mul_scalar pow2 add_scalar log relu fusion lt_scalar "
    "maxequal recip mul square mul fusion mul",
}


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


def least_cycles(chip: Chip, elements: int, moved: int) -> float:
    """The larger of the memory time and the vector time of the minimal sequence."""
    prefix = "__bang_" if chip.vendor == "mlu" else ""
    calls = MINIMAL_FOCAL_LOSS[chip.vendor].split()
    each_vector = sum(chip.step_cycles(prefix + call, "float32") for call in calls)
    vectors = 4 * elements / chip.vector_bytes / chip.cores
    return max(moved / chip.memory_bytes_per_cycle, each_vector * vectors)


def focal_cycles(chip: Chip, rows: int, prefer: str = "high_precision") -> int:
    """Of the label check and the loss, without their launches."""
    random = np.random.default_rng(0)
    logits = 3 * random.standard_normal((rows, CLASSES), np.float32)
    sample = co.Sample(logits, random.integers(0, CLASSES, rows, endpoint=True), prefer=prefer)
    return profiled(co.focal_loss_sigmoid, sample, chip, every=17).kernel_cycles


def focal_row(chip: Chip, rows: int) -> Row:
    found = focal_cycles(chip, rows)
    least = least_cycles(chip, rows * CLASSES, moved=rows * (2 * 4 * CLASSES + 8))
    work = f"Focal loss [{rows}, {CLASSES}] on {chip.name}"
    return Row(work, found / least, at_most=1.2, detail=f"{found:,} against {least:,.0f} cycles")


def focal() -> Iterator[Row]:
    for chip in map(find_chip, ("ascend", "mlu")):
        yield from (focal_row(chip, rows) for rows in RETINANET_ROWS)
        ratio = focal_cycles(chip, 34200, "fast") / focal_cycles(chip, 34200)
        yield Row(f"fast over high_precision on {chip.name}", ratio, at_most=0.9)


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
