"""A weighted pool that keeps the sum and the two largest products of each window."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import with_backward
from compiler_ops.declaration.spec import Spec
from compiler_ops.declaration.spellings import DualMaxPool
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.pooling import dual_max_pool_cases as cases
from compiler_ops.operators.pooling.dual_max_pool_gradients import padded_image, pool_gradients

_MAX_STEP = 2**31

Exceeds = Callable[[ir.Expr, ir.Expr], ir.Expr]


def _pair(name: str, value: Any, low: int) -> tuple[int, int]:
    expected = f"a whole number from {low} to 2**31, or a pair of them for rows and columns"
    numbers = arguments.whole_numbers(name, value, expected)
    if len(numbers) not in (1, 2) or not all(low <= number <= _MAX_STEP for number in numbers):
        raise arguments.refuse(name, value, expected)
    return numbers[0], numbers[-1]


def check_pool(image: Spec, kernel: Spec, stride: Any, padding: Any) -> dict[str, Any]:
    if image.ndim < 2:
        raise ArgumentError(f"image has shape {list(image.shape)}; expected [..., H, W]")
    if kernel.ndim != 2 or kernel.shape[0] * kernel.shape[1] < 2:
        raise ArgumentError(
            f"kernel has shape {list(kernel.shape)}; expected [kh, kw] with two taps or more"
        )
    arguments.dtype_among("kernel", kernel.dtype, dtypes.NUMBERS)
    stride, padding = _pair("stride", stride, 1), _pair("padding", padding, 0)
    padded = [extent + 2 * pad for extent, pad in zip(image.shape[-2:], padding, strict=True)]
    if any(taps > extent for taps, extent in zip(kernel.shape, padded, strict=True)):
        raise ArgumentError(
            f"kernel has shape {list(kernel.shape)}; expected one no larger than the padded image, {padded}"
        )
    return {"stride": stride, "padding": padding}


def larger(new: ir.Expr, old: ir.Expr) -> ir.Expr:
    return tirx.Select(new > old, new, old)


def merge_runs(
    exceeds: Exceeds, earlier: Sequence[ir.Expr], later: Sequence[ir.Expr]
) -> DualMaxPool:
    """Join the results of two runs of taps. Ties go to the earlier run, so order matters."""
    a, b = DualMaxPool(*earlier), DualMaxPool(*later)
    b_leads, b_beats_second = exceeds(b.max, a.max), exceeds(b.max, a.second)
    b_has_both = b.second > a.max
    # The second is the smaller of these two. Written so, each select is a min or a max.
    upper, lower = larger(b.second, a.max), larger(b.max, a.second)
    return DualMaxPool(
        sum=a.sum + b.sum,
        max=larger(b.max, a.max),
        max_weight=tirx.Select(b_leads, b.max_weight, a.max_weight),
        second=tirx.Select(upper < lower, upper, lower),
        second_weight=tirx.Select(
            b_leads,
            tirx.Select(b_has_both, b.second_weight, a.max_weight),
            tirx.Select(b_beats_second, b.max_weight, a.second_weight),
        ),
    )


def no_taps(dtype: Any, *_: Any) -> DualMaxPool:
    zero, lowest = tirx.const(0, dtype), tirx.const(-np.inf, dtype)
    return DualMaxPool(sum=zero, max=lowest, max_weight=zero, second=lowest, second_weight=zero)


def _top_two(tap: DualMaxPool, axes: Sequence[tirx.IterVar]) -> Any:
    return te.comm_reducer(lambda a, b: merge_runs(tirx.GT, a, b), no_taps, "top_two")(
        tap, axis=axes
    )


def pool_with(
    top_two: Callable[..., Any],
    image: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    decoded: Callable[[DualMaxPool], DualMaxPool] = lambda totals: totals,
) -> DualMaxPool:
    """`top_two` reduces the taps to five totals, which are then `decoded`. Any more are parts of the sum."""
    dtype = dtypes.computed_in(str(image.dtype))
    padded_shape, pixel = padded_image(image, padding, dtype)
    # As a stage of its own, the padding and conversion are done once for all the taps.
    pixels = (
        te.compute(padded_shape, pixel, "padded") if any(padding) or image.dtype != dtype else image
    )
    taps = [
        te.reduce_axis((index(0), extent), name)
        for extent, name in zip(kernel.shape, ("ky", "kx"), strict=True)
    ]
    steps = zip(pixels.shape[-2:], kernel.shape, stride, strict=True)
    shape = [*pixels.shape[:-2], *((extent - size) // step + 1 for extent, size, step in steps)]
    empty = no_taps(dtype)

    def weight(ky: Any, kx: Any) -> ir.Expr:
        return kernel(ky, kx).astype(dtype)

    def product(read: Callable[..., ir.Expr], i: Sequence[ir.Expr], ky: Any, kx: Any) -> ir.Expr:
        return read(*i[:-2], i[-2] * stride[0] + ky, i[-1] * stride[1] + kx) * weight(ky, kx)

    def window(*i: Any) -> Any:
        value = product(pixels, i, *taps)
        return top_two(empty._replace(sum=value, max=value, max_weight=weight(*taps)), taps)

    running = te.compute(shape, window, "window")

    def finished(*i: Any) -> list[ir.Expr]:
        found = decoded(DualMaxPool(*(part(*i) for part in running[:5])))
        # A product of -inf never beats the starting value, so its weight is filled in here.
        first, next_ = weight(0, 0), weight(*divmod(1, int(kernel.shape[1])))
        runner_up = tirx.Select(tirx.EQ(product(pixel, i, 0, 0), found.max), next_, first)
        found = found._replace(
            sum=functools.reduce(tirx.Add, [part(*i) for part in running[5:]], found.sum),
            max_weight=tirx.Select(found.max > empty.max, found.max_weight, first),
            second_weight=tirx.Select(found.second > empty.second, found.second_weight, runner_up),
        )
        return [
            tirx.Select(te.isnan(found.sum), found.sum, part).astype(image.dtype) for part in found
        ]

    return DualMaxPool(*te.compute(shape, finished, "pool"))


@operator(
    reference=cases.reference,
    dtypes=dtypes.FLOATS,
    check=check_pool,
    fixed_shapes=["kernel"],
    widens=True,
    samples=cases.samples,
    invalid=cases.invalid,
    tolerance=cases.tolerance,
)
def dual_max_pool(
    image: te.Tensor, kernel: te.Tensor, *, stride: Any = 1, padding: Any = 0
) -> DualMaxPool:
    """Slide `kernel` `[kh, kw]`, unflipped, over `image` `[..., H, W]`.

    Of each window's products `pixel * weight` it returns, as a named tuple, their `sum`, the largest
    (`max`) and the kernel weight behind it (`max_weight`), and the second largest (`second`) and its
    weight (`second_weight`). Ties go to the first tap in row-major order, so `second` may equal
    `max`. Where the sum is NaN, all five are NaN.

    `stride` and `padding` are each one number, or a pair for rows and columns. Padded pixels are
    zeros, and their products compete like any other, as do products of -inf. 16-bit images are
    computed in float32, and the kernel is converted to the dtype of the arithmetic.
    """

    def backward(*upstream: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
        """Finding two taps again is far cheaper than going back through the reducer's steps."""
        dtype = str(upstream[0].dtype)
        return pool_gradients(dtype, image, kernel, *upstream, stride=stride, padding=padding)

    results = pool_with(_top_two, image, kernel, stride, padding)
    return with_backward(results, [image, kernel], backward)
