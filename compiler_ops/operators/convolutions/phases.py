"""A transposed convolution, as dense ones whose results are interleaved.

Pixel `i` and tap `t` add to result `i * stride + t * dilation - padding`. So results that are a
stride apart, a phase, are reached by the same taps, from neighbouring pixels: a convolution of
stride 1. No zero is put between pixels or between taps, and none is multiplied.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.extents import is_same, larger
from compiler_ops.operators.convolutions.geometry import Geometry, as_summed, in_format, in_nchw
from compiler_ops.operators.linear_algebra.products import sum_of_products


@dataclass(frozen=True)
class _Phases:
    """Phases along one axis that have as many taps. Each is known by its first tap."""

    first: int
    count: int
    taps: int


@dataclass(frozen=True)
class _Axis:
    taps: int
    stride: int
    dilation: int
    padding: Any
    results: Any

    @property
    def spacing(self) -> int:
        """Between the results that any tap reaches."""
        return math.gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        """Between the taps of a phase."""
        return self.stride // self.spacing

    @property
    def gap(self) -> int:
        """Between the pixels that those read."""
        return self.dilation // self.spacing

    @property
    def length(self) -> Any:
        """Of a phase."""
        return (self.results + self.stride - 1) // self.stride

    @property
    def kinds(self) -> list[_Phases]:
        fewer, rest = divmod(self.taps, self.period)
        both = _Phases(0, rest, fewer + 1), _Phases(rest, self.period - rest, fewer)
        return [kind for kind in both if kind.count and kind.taps]

    def lead(self, phase: Any) -> Any:
        """The pixel that a phase's first tap reads for its first result."""
        return (self.padding + self.stride - 1 - phase * self.dilation) // self.stride

    def margins(self, extent: Any) -> tuple[Any, Any]:
        """The zeros that the phases read before and after the image."""
        lowest = (self.lead(k.first + k.count - 1) - (k.taps - 1) * self.gap for k in self.kinds)
        before = functools.reduce(larger, (-pixel for pixel in lowest), 0)
        return before, larger(self.lead(0) + self.length - extent, 0)

    def read(self, kind: _Phases, phase: Any, result: Any, step: Any) -> tuple[Any, Any]:
        """The pixel and the tap at a step of one sum. The pixels rise, so the taps fall."""
        first, last = self.lead(kind.first), self.lead(kind.first + kind.count - 1)
        lead = first if is_same(first, last) else self.lead(phase + kind.first)
        pixel = result + step * self.gap + (lead - (kind.taps - 1) * self.gap)
        return pixel, phase + (kind.first + (kind.taps - 1) * self.period) - step * self.period

    def place(self, kind: _Phases, result: ir.Expr) -> tuple[list[ir.Expr], Any, Any]:
        """The tests that a result is of this kind; its phase there, and its place in that."""
        shifted = result + self.padding
        phase = shifted // self.spacing * pow(self.gap, -1, self.period) % self.period
        tests = [tirx.EQ(shifted % self.spacing, index(0))] * (self.spacing > 1)
        tests += [phase >= kind.first] * (kind.first > 0)
        tests += [phase < kind.first + kind.count] * (kind.first + kind.count < self.period)
        return tests, phase - kind.first if kind.count > 1 else 0, result // self.stride


def transposed(x: te.Tensor, w: te.Tensor, results: Sequence[Any], geometry: Geometry) -> te.Tensor:
    """The unrounded totals, with `results` pixels, for filters `[C, O / groups, *taps]`."""
    batch, _, *pixels = geometry.shape_of(x)
    channels, members, *taps = map(int, w.shape)
    outputs, depth, layout = (
        members * geometry.groups,
        channels // geometry.groups,
        geometry.data_format,
    )
    options = taps, geometry.strides, geometry.dilations, geometry.paddings[::2], results
    axes = list(map(_Axis, *options))
    margins = [
        side for axis, extent in zip(axes, pixels, strict=True) for side in axis.margins(extent)
    ]
    read = geometry.reader(replace(geometry, paddings=margins).padded(x))

    def sums(kinds: Sequence[_Phases]) -> te.Tensor:
        """`[N, O, *phases, *pixels]`, with no axis for a lone phase."""
        counts = [kind.count for kind in kinds if kind.count > 1]

        def factors(i: Sequence[Any], k: Sequence[Any]) -> tuple[ir.Expr, ir.Expr]:
            n, o, *rest = in_nchw(i, layout)
            phases = [rest.pop(0) if kind.count > 1 else 0 for kind in kinds]
            pixel, tap = zip(*map(_Axis.read, axes, kinds, phases, rest, k[1:]), strict=True)
            channel = geometry.group_start(o, outputs, depth) + k[0]
            member = o if geometry.groups == 1 else o % max(1, members)
            padded = (at + before for at, before in zip(pixel, margins[::2], strict=True))
            return as_summed(read(n, channel, *padded), w(channel, member, *tap))

        shape = geometry.stored([batch, outputs, *counts, *(axis.length for axis in axes)])
        steps = [depth, *(kind.taps for kind in kinds)]
        return sum_of_products("conv", shape, list(map(index, steps)), factors)

    parts = {kinds: sums(kinds) for kinds in itertools.product(*(axis.kinds for axis in axes))}
    if all(axis.stride == 1 for axis in axes):
        return parts.popitem()[1]
    is_covered = all(axis.spacing == 1 and axis.taps >= axis.stride for axis in axes)

    def interleaved(*i: ir.Expr) -> ir.Expr:
        n, o, *result = in_nchw(i, layout)
        value = None
        for kinds, part in parts.items():
            tests, phases, pixel = zip(*map(_Axis.place, axes, kinds, result), strict=True)
            kept = (phase for phase, kind in zip(phases, kinds, strict=True) if kind.count > 1)
            own = part(*in_format([n, o, *kept, *pixel], layout))
            other = tirx.const(0, part.dtype) if value is None else value
            is_sure = is_covered and len(parts) == 1
            value = (
                own if is_sure else te.if_then_else(te.all(*itertools.chain(*tests)), own, other)
            )
        return value

    return te.compute(geometry.stored([batch, outputs, *results]), interleaved, "interleaved")
