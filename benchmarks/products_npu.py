"""Generated products and attention on both NPUs against their targets, in estimated cycles.

Run it from a checkout, with all the groups or some:

    python -m compiler_ops.benchmarks.products_npu ascend|mlu [--check] [squares resnet rows attention]

With `--check`, which takes many minutes, each result is also computed with all checks on, and a sample
of it is compared with NumPy's. The cycles are the same. Launches are left out.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import compiler_ops as co
from compiler_ops.benchmarks import cost_model_cube
from compiler_ops.benchmarks.report import Row, print_groups
from compiler_ops.targets import get_target
from compiler_ops.targets.npu.target import NpuTarget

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


PUBLISHED_ATTENTION = {
    1024: (21.0, 58.5),
    2048: (32.5, 70.8),
    4096: (88.9, 118.3),
    8192: (292.6, 353.1),
    16384: (909.1, 1118.5),
}
"""Microseconds on a 910B2 for one head of 128, from pto-isa: by hand, and by torch_npu."""

PUBLISHED_CAUSAL = 432.8
"""The same for 4 by 32 causal heads of 1024 by 128, from cann-bench."""


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(np.float16)


class Estimates:
    def __init__(self, name: str, checks: bool) -> None:
        target = get_target(f"{name}+sim")
        assert isinstance(target, NpuTarget)
        self._target, self._checks, self._is_ascend = target, checks, target.kind == "ascend"
        self._chip, self._peak = target.chip, target.multiply_adds("float16")

    def squares(self) -> Iterator[Row]:
        for side in (2048, 2049, 2305, 2560, 2731, 3001, 3583, 4095, 4096):
            cycles, goal = self._matmul(side, side, side), 0.65 if self._is_ascend else 0.5
            share = side**3 / self._peak / cycles
            yield Row(
                f"float16 {side}^3, share of the peak", share, goal, detail=f"{cycles:,} cycles"
            )
        if self._is_ascend:
            other, side = Estimates("ascend:910b1", self._checks), cost_model_cube.SIDE
            ours = other._matmul(side, side, side, transpose_y=True) / other._chip["clock_mhz"]
            theirs = cost_model_cube.modelled(cost_model_cube.BEST_BASIC)
            work, detail = (
                f"float16 {side}^3 on a 910B1, over Huawei's design",
                f"{ours:,.0f} and {theirs:,.0f} us",
            )
            yield Row(work, ours / theirs, at_most=1.1, detail=detail)

    def resnet(self) -> Iterator[Row]:
        for layout in ("NCHW", "NHWC"):
            layers = [self._convolution(layout, *layer) for layer in RESNET_50]
            yield from layers
            mean = math.prod(layer.figure for layer in layers) ** (1 / len(layers))
            yield Row(f"ResNet-50 in {layout}, share of the roofline, geometric mean", mean, 0.4)

    def rows(self) -> Iterator[Row]:
        reading = 4096 * 11008 * 2 / self._chip.memory_bytes_per_cycle
        for transpose_y in (False, True):
            for count in (1, 3, 8):
                cycles = self._matmul(count, 4096, 11008, transpose_y)
                work = (
                    f"{count} rows by [4096, 11008]{', transposed' * transpose_y}, over reading it"
                )
                yield Row(work, cycles / reading, at_most=1.3, detail=f"{cycles:,} cycles")

    def attention(self) -> Iterator[Row]:
        shapes = (
            (2048, 2048, 32, False),
            (2048, 2048, 32, True),
            (1, 8192, 8, False),
            (1, 8192, 32, False),
        )
        for length, keys, groups, causal in shapes:
            cycles = self._attention(32, groups, length, keys, causal)
            products = 32 * length * 128 * keys * (1 if causal else 2) / self._peak
            traffic = 4 * 128 * (32 * length + groups * keys) / self._chip.memory_bytes_per_cycle
            work = f"32 heads in {groups} groups, {length} by {keys}{', causal' * causal}"
            share = max(products, traffic) / cycles
            yield Row(f"{work}, share of the roofline", share, detail=f"{cycles:,} cycles")
        if self._is_ascend:
            yield from Estimates("ascend:910b2", self._checks)._beside_published()

    def _beside_published(self) -> Iterator[Row]:
        for length, (by_hand, by_torch) in PUBLISHED_ATTENTION.items():
            time = self._attention(1, 1, length, length, False) / self._chip["clock_mhz"]
            work, detail = f"One head of {length} on a 910B2, over", f"{time:.1f} us"
            yield Row(f"{work} the hand-written", time / by_hand, at_most=1.25, detail=detail)
            yield Row(f"{work} torch_npu", time / by_torch, at_most=1, detail=detail)
        time = self._attention(128, 128, 1024, 1024, True) / self._chip["clock_mhz"]
        work = "128 causal heads of 1024 on a 910B2, over the published"
        yield Row(work, time / PUBLISHED_CAUSAL, at_most=1.25, detail=f"{time:.1f} us")

    def _cycles(
        self,
        sample: Callable[[np.ndarray], tuple[Any, Any]],
        operator: Any,
        *args: Any,
        **kwargs: Any,
    ) -> int:
        """`sample` gives a part of the result, and what it should be."""
        executable, results = (
            operator.compile(*args, **kwargs, target=self._target),
            list[np.ndarray](),
        )
        profile = self._target.profile(
            lambda: results.extend(executable(*args)), estimate_only=not self._checks
        )
        if self._checks:
            found, expected = sample(results[0])
            np.testing.assert_allclose(found, expected, rtol=0, atol=2e-3 * np.abs(expected).max())
        return profile.kernel_cycles

    def _matmul(self, rows: int, depth: int, columns: int, transpose_y: bool = False) -> int:
        x, y = _random(rows, depth), _random(*(depth, columns)[:: -1 if transpose_y else 1])

        def sample(result: np.ndarray) -> tuple[Any, Any]:
            return result[::-97], x[::-97].astype("f") @ (y.T if transpose_y else y).astype("f")

        return self._cycles(sample, co.matmul, x, y, transpose_y=transpose_y)

    def _convolution(
        self, layout: str, channels: int, side: int, filters: int, taps: int, stride: int
    ) -> Row:
        x, w = _random(BATCH, channels, side, side), _random(filters, channels, taps, taps)
        order = (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)

        def sample(result: np.ndarray) -> tuple[Any, Any]:
            padded = np.pad(x[-1], [(0, 0), *[(taps // 2,) * 2] * 2]).astype("f")
            windows = sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
            expected = np.tensordot(w.astype("f"), windows, ([1, 2, 3], [0, 3, 4]))
            return result.transpose(np.argsort(order))[-1], expected

        options = {"strides": stride, "paddings": taps // 2, "data_format": layout}
        cycles = self._cycles(sample, co.conv2d, x.transpose(order).copy(), w, **options)
        results = BATCH * filters * (side // stride) ** 2
        # A 1 x 1 filter with a stride needs only some pixels.
        needed = x.nbytes / (stride**2 if taps == 1 else 1) + w.nbytes + 2 * results
        least = max(
            results * channels * taps**2 / self._peak, needed / self._chip.memory_bytes_per_cycle
        )
        work = f"{layout} {channels} x {side} x {side} by {filters} of {taps} x {taps}, stride {stride}"
        return Row(work, least / cycles, detail=f"{cycles:,} cycles")

    def _attention(self, heads: int, groups: int, length: int, keys: int, causal: bool) -> int:
        q, k = _random(heads, length, 128), _random(groups, keys, 128)
        v = k[::-1, ::-1].copy()

        def sample(result: np.ndarray) -> tuple[Any, Any]:
            reference = co.attention.definition.reference
            return result[:1, :1024], reference(q[:1, :1024], k[:1], v[:1], causal=causal)

        return self._cycles(sample, co.attention, q, k, v, causal=causal)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vendor", choices=("ascend", "mlu"))
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--check", action="store_true")
    given = parser.parse_intermixed_args()
    own = Estimates(given.vendor, given.check)
    return print_groups((own.squares, own.resnet, own.rows, own.attention), given.groups)


if __name__ == "__main__":
    sys.exit(main())
