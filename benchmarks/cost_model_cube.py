"""The Cube's cost model beside the vendor's published timings of a float16 product of 8192 cubed.

Run it from a checkout: python -m compiler_ops.benchmarks.cost_model_cube
"""

import sys
import time
from typing import NamedTuple

import numpy as np

from compiler_ops.benchmarks.cost_model import example
from compiler_ops.targets.ascend.chips import ASCEND_910B1
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.sim import Profile

SIDE = 8192
TOLERANCE = 0.2


class Design(NamedTuple):
    """One of asc-devkit's, as the arguments of our own kernel with the same tiling."""

    name: str
    tiling: str
    """The tile's rows and columns, the steps in a chunk of each operand, L1's slots, unit flags."""
    rows: int
    columns: int
    down: int
    cores: int
    microseconds: float


_SINGLE, _CHUNKS = "128, 256, 1, 1, 1, false", "128, 256, 8, 4, 2"
PUBLISHED = (
    Design("One core, tiles of 64 x 64", "64, 64, 1, 1, 1, false", SIDE, SIDE, 1, 1, 759_364),
    Design("One core, tiles of 128 x 256", _SINGLE, SIDE, SIDE, 1, 1, 249_467),
    Design("2 x 12 cores", _SINGLE, 4096, 683, 2, 24, 12_541),
    Design("4 x 6 cores", _SINGLE, 2048, 1536, 4, 24, 12_284),
    Design("Two slots in L1", "128, 256, 2, 4, 2, false", 2048, 1536, 4, 24, 5_040),
    Design("All of L1", f"{_CHUNKS}, false", 2048, 1536, 4, 24, 4_157),
    Design("In two rounds, for L2", f"{_CHUNKS}, false", 1024, 1536, 4, 24, 4_088),
    Design("The same with a constant tiling", f"{_CHUNKS}, false", 1024, 1536, 4, 24, 4_053),
    Design("And unit flags", f"{_CHUNKS}, true", 1024, 1536, 4, 24, 4_012),
    Design("Basic API, one round", f"{_CHUNKS}, true", 2048, 1536, 4, 24, 4_121),
    Design("Basic API, two rounds", f"{_CHUNKS}, true", 1024, 1536, 4, 24, 4_082),
)
BEST_BASIC = PUBLISHED[-1]


def run(design: Design, a: np.ndarray, b: np.ndarray, chip: Chip, **options: bool) -> Profile:
    """`a` by the transpose of `b`. Unless it only estimates, the product is checked."""
    c = np.zeros((len(a), len(b)), "float16")
    a.flags.writeable = b.flags.writeable = False
    split = np.array([*c.shape, a.shape[1], design.rows, design.columns, design.down], "uint32")
    kernel = example(f"matmul<{design.tiling}>", chip)
    profile = kernel.run([a, b, c, split.tobytes()], design.cores, **options)  # type: ignore[arg-type]
    if not options.get("estimate_only"):
        np.testing.assert_allclose(c, a.astype("f4") @ b.astype("f4").T, rtol=1e-3, atol=1e-3)
    return profile


def checked(design: Design, side: int, chip: Chip = ASCEND_910B1, **options: bool) -> Profile:
    """The design on a smaller product, with every core's share in proportion."""
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, side, side)).astype("float16")
    rows, columns = (-(-share * side // SIDE) for share in (design.rows, design.columns))
    return run(design._replace(rows=rows, columns=columns), a, b, chip, auto_sync=False, **options)


def modelled(design: Design, chip: Chip = ASCEND_910B1) -> float:
    """In microseconds. One core does 1/32 of the rows, and its time is scaled back up."""
    part = 32 if design.cores == 1 else 1
    a, b = np.zeros((SIDE // part, SIDE), "float16"), np.zeros((SIDE, SIDE), "float16")
    profile = run(design, a, b, chip, estimate_only=True)
    return (profile.kernel_cycles * part + profile.launch_cycles) / chip["clock_mhz"]


def main() -> int:
    print("| Design | Published, us | Model, us | Error | Role |\n|---|--:|--:|--:|---|")
    errors, seconds = [], []
    for design in PUBLISHED:
        checked(design, 512)
        start = time.perf_counter()
        model = modelled(design)
        seconds.append(time.perf_counter() - start)
        errors.append(model / design.microseconds - 1)
        role = "fitted" if design.cores == 1 else "predicted"
        figures = f"{design.microseconds:,.0f} | {model:,.0f} | {errors[-1]:+.1%}"
        print(f"| {design.name} | {figures} | {role} |", flush=True)
    start = time.perf_counter()
    checked(BEST_BASIC, 1024)
    print(f"\nEstimating the last design: {seconds[-1]:.1f} s")
    print(f"Simulating it at 1024 cubed, checks on: {time.perf_counter() - start:.1f} s")
    return int(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
