"""The mathematics of dual max pool's gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.extents import plain


def pooled_shape(image: Sequence[Any], taps: Sequence[Any], stride: Any, padding: Any) -> list[Any]:
    sides = zip(image[-2:], taps, stride, padding, strict=True)
    counts = ((plain(n) + 2 * pad - int(k)) // step + 1 for n, k, step, pad in sides)
    return [*map(plain, image[:-2]), *counts]


def padded_image(
    image: te.Tensor, padding: tuple[int, int], dtype: str
) -> tuple[list[ir.Expr], Callable[..., ir.Expr]]:
    """The shape of the padded image, and a function that reads it in `dtype`."""
    *batch, height, width = image.shape

    def pixel(*i: Any) -> ir.Expr:
        y, x = i[-2] - padding[0], i[-1] - padding[1]
        inside = te.all(y >= 0, y < height, x >= 0, x < width)
        value = image(*i[:-2], y, x).astype(dtype)
        return te.if_then_else(inside, value, tirx.const(0, dtype)) if any(padding) else value

    return [*batch, height + 2 * padding[0], width + 2 * padding[1]], pixel


def pool_gradients(
    total_dtype: str,
    image: te.Tensor,
    kernel: te.Tensor,
    grad_sum: te.Tensor | None = None,
    grad_max: te.Tensor | None = None,
    grad_max_weight: te.Tensor | None = None,
    grad_second: te.Tensor | None = None,
    grad_second_weight: te.Tensor | None = None,
    *,
    stride: Any,
    padding: Any,
) -> tuple[te.Tensor, te.Tensor]:
    """`total_dtype` is that of the sum over the whole image."""
    dtype = dtypes.computed_in(str(image.dtype))
    zero = tirx.const(0, dtype)
    shape = list(map(index, pooled_shape(image.shape, kernel.shape, stride, padding)))
    pixels = te.compute(*padded_image(image, padding, dtype), "padded")
    width, count = kernel.shape[1], math.prod(map(int, kernel.shape))

    def over(extents: Sequence[Any]) -> list[tirx.IterVar]:
        return [te.reduce_axis((index(0), extent)) for extent in extents]

    def pixel(at: Sequence[Any], ky: Any, kx: Any) -> ir.Expr:
        return pixels(*at[:-2], at[-2] * stride[0] + ky, at[-1] * stride[1] + kx)

    def number_of(ky: Any, kx: Any) -> ir.Expr:
        return (ky * width + kx).astype("int32")

    def leader(name: str, passed_over: te.Tensor | None) -> te.Tensor:
        """Each window's first tap with the largest product, among all but one."""

        def among(at: Sequence[Any], ky: Any, kx: Any, value: Any, otherwise: Any) -> ir.Expr:
            if passed_over is None:
                return value
            return tirx.Select(tirx.EQ(passed_over(*at), number_of(ky, kx)), otherwise, value)

        def product(at: Sequence[Any], ky: Any, kx: Any) -> ir.Expr:
            return pixel(at, ky, kx) * kernel(ky, kx).astype(dtype)

        def largest(*at: Any) -> ir.Expr:
            ky, kx = taps = over(kernel.shape)
            lowest = tirx.const(-math.inf, dtype)
            return te.max(among(at, ky.var, kx.var, product(at, ky.var, kx.var), lowest), taps)

        def first(*at: Any) -> ir.Expr:
            taps, none = over(kernel.shape), tirx.const(count, "int32")
            ky, kx = (tap.var for tap in taps)
            found = tirx.Select(tirx.EQ(product(at, ky, kx), peaks(*at)), number_of(ky, kx), none)
            return te.min(among(at, ky, kx, found, none), taps)

        peaks = te.compute(shape, largest, f"{name}_product")
        return te.compute(shape, first, f"{name}_tap")

    best = leader("max", None)
    leaders = best, leader("second", best)

    def routed(gradients: Sequence[Any], at: Sequence[Any], ky: Any, kx: Any) -> ir.Expr:
        """What the largest and the second largest hand to one tap."""
        total = zero
        for gradient, taps in zip(gradients, leaders, strict=True):
            if gradient is not None:
                is_taken = tirx.EQ(taps(*at), number_of(ky, kx))
                total += tirx.Select(is_taken, gradient(*at).astype(dtype), zero)
        return total

    def of_product(at: Sequence[Any], ky: Any, kx: Any) -> ir.Expr:
        of_sum = zero if grad_sum is None else grad_sum(*at).astype(dtype)
        return of_sum + routed((grad_max, grad_second), at, ky, kx)

    def of_image(*i: Any) -> ir.Expr:
        taps = over(kernel.shape)
        ky, kx = (tap.var for tap in taps)
        starts = i[-2] + padding[0] - ky, i[-1] + padding[1] - kx
        at = [*i[:-2], *(start // step for start, step in zip(starts, stride, strict=True))]
        sides = zip(starts, stride, shape[-2:], strict=True)
        is_window = te.all(*(te.all(s >= 0, s % step == 0, s < n * step) for s, step, n in sides))
        term = tirx.Mul(of_product(at, ky, kx), kernel(ky, kx).astype(dtype))
        return te.sum(te.if_then_else(is_window, term, zero), taps)

    def of_kernel(ky: Any, kx: Any) -> ir.Expr:
        axes = over(shape)
        at = [axis.var for axis in axes]
        direct = routed((grad_max_weight, grad_second_weight), at, ky, kx)
        # A window's sum is not widened by itself, and this one runs over the whole image.
        term = tirx.Mul(of_product(at, ky, kx), pixel(at, ky, kx)) + direct
        return te.sum(term.astype(total_dtype), axes)

    for_image = te.compute(image.shape, of_image, "image_total")
    for_kernel = te.compute(kernel.shape, of_kernel, "kernel_total")
    return (
        te.compute(image.shape, lambda *i: for_image(*i).astype(image.dtype), "grad_image"),
        te.compute(kernel.shape, lambda *i: for_kernel(*i).astype(image.dtype), "grad_kernel"),
    )
