"""The backward of dual max pool, as an operator."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.declaration.samples import Invalid, Maker, Sample, Tolerance, usual_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.pooling.dual_max_pool import DualMaxPool, check_pool
from compiler_ops.operators.pooling.dual_max_pool_gradients import pool_gradients, pooled_shape

_UPSTREAM = tuple(f"grad_{name}" for name in DualMaxPool._fields)


def _check(image: Spec, kernel: Spec, stride: Any, padding: Any, **upstream: Any) -> dict[str, Any]:
    options = check_pool(image, kernel, stride, padding)
    shape = pooled_shape(image.shape, kernel.shape, **options)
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
    for place in np.ndindex(*pooled_shape(image.shape, kernel.shape, steps, pads)):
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
