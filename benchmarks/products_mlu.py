"""Generated products on the MLU370 against their targets, in the simulator's estimated cycles.

Run it from a checkout:

    python -m compiler_ops.benchmarks.products_mlu [--check] [squares] [resnet] [rows] [attention]

With `--check`, which takes many minutes, each result is also computed with all checks on, and a sample
of it is compared with NumPy's. The cycles are the same.
"""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, print_groups
from compiler_ops.targets.mlu.chips import MLU370
from compiler_ops.targets.sim import Profile
from compiler_ops.targets.sim.profile import in_sequence
from compiler_ops.targets.sim.runner import recording

CHECKS = "--check" in sys.argv
BATCH = 32
RESNET_50 = (
    (3, 224, 64, 7, 2),
    *((64, 56, 64, 1, 1), (64, 56, 64, 3, 1), (64, 56, 256, 1, 1), (256, 56, 64, 1, 1)),
    *(
        layer
        for width, side in ((128, 28), (256, 14), (512, 7))
        for layer in (
            (2 * width, 2 * side, width, 1, 1),
            (width, 2 * side, width, 3, 2),
            (width, side, 4 * width, 1, 1),
            (2 * width, 2 * side, 4 * width, 1, 2),
            (4 * width, side, width, 1, 1),
            (width, side, width, 3, 1),
        )
    ),
)
"""Its distinct convolutions: channels, the image's side, filters, their side, and the stride."""


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(np.float16)


def _profiled(operator: Any, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Profile]:
    with recording(estimate_only=not CHECKS) as launches:
        (result,) = operator.compile(*args, **kwargs, target="mlu+sim")(*args)
    return result, in_sequence(MLU370, launches, timeline=False)


def _check(found: np.ndarray, expected: np.ndarray) -> None:
    if CHECKS:
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * np.abs(expected).max())


def _matmul(rows: int, depth: int, columns: int, transpose_y: bool = False) -> Profile:
    x, y = _random(rows, depth), _random(columns, depth) if transpose_y else _random(depth, columns)
    result, profile = _profiled(co.matmul, x, y, transpose_y=transpose_y)
    _check(
        result[::-97], x[::-97].astype(np.float32) @ (y.T if transpose_y else y).astype(np.float32)
    )
    return profile


def squares() -> Iterator[Row]:
    for side in (2048, 2049, 2305, 2560, 2731, 3001, 3583, 4095, 4096):
        profile = _matmul(side, side, side)
        share = side**3 / (1536 * MLU370.cores) / profile.kernel_cycles
        detail = f"{profile.kernel_cycles:,} cycles"
        yield Row(f"float16 {side}^3, share of the peak", share, at_least=0.5, detail=detail)


def resnet() -> Iterator[Row]:
    for layout in ("NCHW", "NHWC"):
        shares = []
        for channels, side, filters, taps, stride in RESNET_50:
            x, w = _random(BATCH, channels, side, side), _random(filters, channels, taps, taps)
            order = (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)
            options = {"strides": stride, "paddings": taps // 2, "data_format": layout}
            result, profile = _profiled(co.conv2d, x.transpose(order).copy(), w, **options)
            padded = np.pad(x[-1], [(0, 0), *[(taps // 2,) * 2] * 2]).astype(np.float32)
            windows = sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
            expected = np.tensordot(w.astype(np.float32), windows, ([1, 2, 3], [0, 3, 4]))
            _check(result.transpose(np.argsort(order))[-1], expected)

            # A 1 x 1 filter with a stride needs only some pixels.
            needed = x.nbytes / (stride**2 if taps == 1 else 1) + w.nbytes + result.nbytes
            products = result.size * channels * taps**2 / (1536 * MLU370.cores)
            shares.append(
                max(products, needed / MLU370.memory_bytes_per_cycle) / profile.kernel_cycles
            )
            work = f"{layout} {channels} x {side} x {side} by {filters} of {taps} x {taps}, stride {stride}"
            yield Row(work, shares[-1], detail=f"{profile.kernel_cycles:,} cycles")
        mean = math.prod(shares) ** (1 / len(shares))
        yield Row(
            f"ResNet-50 in {layout}, share of the roofline, geometric mean", mean, at_least=0.4
        )


def rows() -> Iterator[Row]:
    reading = 4096 * 11008 * 2 / MLU370.memory_bytes_per_cycle
    for transpose_y in (False, True):
        for count in (1, 3, 8):
            cycles = _matmul(count, 4096, 11008, transpose_y).kernel_cycles
            work = f"{count} rows by [4096, 11008]{', transposed' * transpose_y}, over reading it"
            yield Row(work, cycles / reading, at_most=1.3, detail=f"{cycles:,} cycles")


def attention() -> Iterator[Row]:
    for length, keys, groups, causal in (
        (2048, 2048, 32, False),
        (2048, 2048, 32, True),
        (1, 8192, 8, False),
        (1, 8192, 32, False),
    ):
        q, k = _random(32, length, 128), _random(groups, keys, 128)
        result, profile = _profiled(co.attention, q, k, k[::-1].copy(), causal=causal)
        _check(result[:1], co.attention.definition.reference(q[:1], k[:1], k[-1:], causal=causal))
        products = q.size * keys * (1 if causal else 2) / (1536 * MLU370.cores)
        traffic = 2 * (q.nbytes + k.nbytes) / MLU370.memory_bytes_per_cycle
        work = f"32 heads in {groups} groups, {length} by {keys}{', causal' * causal}"
        share = max(products, traffic) / profile.kernel_cycles
        yield Row(
            f"{work}, share of the roofline", share, detail=f"{profile.kernel_cycles:,} cycles"
        )


if __name__ == "__main__":
    names = [name for name in sys.argv[1:] if name != "--check"]
    sys.exit(print_groups((squares, resnet, rows, attention), names))
