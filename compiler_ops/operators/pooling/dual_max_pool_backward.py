"""The gradients of dual max pool."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.extents import plain
from compiler_ops.declaration.samples import Invalid, Maker, Sample, Tolerance, usual_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.pooling.dual_max_pool import DualMaxPool, check_pool, padded_image

_UPSTREAM = tuple(f"grad_{name}" for name in DualMaxPool._fields)


def _pooled_shape(
    image: Sequence[Any], taps: Sequence[Any], stride: Any, padding: Any
) -> list[Any]:
    sides = zip(image[-2:], taps, stride, padding, strict=True)
    counts = ((plain(n) + 2 * pad - int(k)) // step + 1 for n, k, step, pad in sides)
    return [*map(plain, image[:-2]), *counts]


def _check(image: Spec, kernel: Spec, stride: Any, padding: Any, **upstream: Any) -> dict[str, Any]:
    options = check_pool(image, kernel, stride, padding)
    shape = _pooled_shape(image.shape, kernel.shape, **options)
    for name, gradient in upstream.items():
        if gradient is not None and list(gradient.shape) != shape:
            raise ArgumentError(f"{name} is {gradient}; expected the results' shape, {shape}")
    return options


def _reference(
    image: np.ndarray,
    kernel: np.ndarray,
    *given: Any,
    stride: Any = 1,
    padding: Any = 0,
    **named: Any,
) -> tuple[np.ndarray, np.ndarray]:
    upstream = dict(zip(_UPSTREAM, given, strict=False)) | named
    dtype = dtypes.computed_in(image.dtype.name)
    steps, pads = np.broadcast_to(stride, 2), np.broadcast_to(padding, 2)
    padded = np.pad(image.astype(dtype), [(0, 0)] * (image.ndim - 2) + [(pad, pad) for pad in pads])
    of_image, of_kernel = np.zeros(padded.shape), np.zeros(kernel.size)
    for place in np.ndindex(*_pooled_shape(image.shape, kernel.shape, steps, pads)):
        starts = zip(place[-2:] * steps, kernel.shape, strict=True)
        window = (*place[:-2], *(slice(start, start + size) for start, size in starts))
        top = np.argsort(-(padded[window] * kernel.astype(dtype)).ravel(), kind="stable")[:2]
        g = DualMaxPool(
            *(0 if upstream.get(n) is None else float(upstream[n][place]) for n in _UPSTREAM)
        )
        of_products = np.full(kernel.size, g.sum, np.float64)
        of_products[top] += g.max, g.second
        of_image[window] += of_products.reshape(kernel.shape) * kernel.astype(np.float64)
        of_kernel += of_products * padded[window].ravel()
        of_kernel[top] += g.max_weight, g.second_weight
    rows, columns = (slice(pad, pad + n) for pad, n in zip(pads, image.shape[-2:], strict=True))
    return of_image[..., rows, columns], of_kernel.reshape(kernel.shape)


def _samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((13, 19)), make((3, 2)), *make((5, 11, 18), -1, 1))
    tied = make((2, 9, 11), -2, 2, "int8").astype(dtypes.NUMPY[make.dtype])
    kernel = np.array([[1, -1, 2], [-2, 1, 2]], tied.dtype)
    yield Sample(tied, kernel, grad_second=make((2, 5, 4), -1, 1), stride=(2, 3), padding=1)
    yield Sample(make((0, 3, 3)), make((2, 2)), make((0, 2, 2)))


def _tolerance(dtype: str, sample: Sample) -> Tolerance:
    usual = usual_tolerance(dtype, sample)
    return Tolerance(
        usual.relative, 20 * usual_tolerance(dtypes.computed_in(dtype), sample).absolute
    )


@operator(
    reference=_reference,
    dtypes=dtypes.FLOATS,
    check=_check,
    fixed_shapes=["kernel"],
    widens=True,
    samples=_samples,
    invalid=lambda make: [Invalid(Sample(make((3, 3)), make((2, 2)), make((3, 3))), "[2, 2]")],
    tolerance=_tolerance,
)
def dual_max_pool_backward(
    image: te.Tensor,
    kernel: te.Tensor,
    grad_sum: te.Tensor | None = None,
    grad_max: te.Tensor | None = None,
    grad_max_weight: te.Tensor | None = None,
    grad_second: te.Tensor | None = None,
    grad_second_weight: te.Tensor | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
) -> tuple[te.Tensor, te.Tensor]:
    """The gradients of `image` and `kernel`, from those of `dual_max_pool`'s five results.

    One that is absent counts as zeros. Ties go to the tap that the forward call took.
    """
    upstream = grad_sum, grad_max, grad_max_weight, grad_second, grad_second_weight
    return pool_gradients("float64", image, kernel, *upstream, stride=stride, padding=padding)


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
    shape = list(map(index, _pooled_shape(image.shape, kernel.shape, stride, padding)))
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
