"""The gradients of elementwise operators."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, te, tirx
from compiler_ops.declaration.extents import is_same
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.broadcasting import broadcast_shape, check_pair, lined_up
from compiler_ops.operators.elementwise.common import assorted, number
from compiler_ops.operators.reductions.sweeps import Sweep


def check_alike(**specs: Spec) -> None:
    """Two inputs must have one shape and dtype."""
    (first, a), (second, b) = specs.items()
    if a != b:
        raise ArgumentError(f"{first} is {a} and {second} is {b}; expected one shape and dtype")


@operator(
    reference=lambda dout, x: np.where(x > 0, dout, np.zeros_like(dout)),
    dtypes=dtypes.NUMBERS,
    check=check_alike,
    samples=lambda make: [Sample(assorted(make), assorted(make)), Sample(make(()), make(()))],
    invalid=lambda make: [Invalid(Sample(make((3,)), make((2,))), "[3] and x is")],
    tolerance=exact,
)
def relu_grad(dout: te.Tensor, x: te.Tensor) -> te.Tensor:
    """`dout` where `x > 0`, and 0 elsewhere. `x` may be the input of `relu` or its result."""

    def gradient(*i: ir.Expr) -> ir.Expr:
        zero = number(0, x(*i))
        return tirx.Select(x(*i) > zero, dout(*i), zero)

    return te.compute(x.shape, gradient, "relu_grad")


def _check_add_grad(dout: Spec, x: Spec, y: Spec, axis: Any) -> dict[str, Any]:
    normal = check_pair(dtypes.NUMBERS, x, y, axis)
    shape = broadcast_shape([x.shape, y.shape], normal["axis"]) or ()
    if dout.shape != shape:
        raise ArgumentError(
            f"dout is {dout}; expected the shape of the sum of x, {x}, and y, {y}, which is {list(shape)}"
        )
    return normal


def _add_grad_reference(
    dout: np.ndarray, x: np.ndarray, y: np.ndarray, axis: int = -1
) -> tuple[np.ndarray, ...]:
    def gradient(operand: np.ndarray) -> np.ndarray:
        """Send each element of `dout` to the element of the operand that it came from."""
        sources = np.arange(operand.size).reshape(operand.shape)
        if axis != -1 and operand.ndim < dout.ndim:
            sources = sources.reshape(operand.shape + (1,) * (dout.ndim - operand.ndim - axis))
        totals = np.zeros(operand.size, float if dout.dtype.name in dtypes.FLOATS else dout.dtype)
        np.add.at(totals, np.broadcast_to(sources, dout.shape), dout.astype(totals.dtype))
        return totals.reshape(operand.shape).astype(dout.dtype)

    return gradient(x), gradient(y)


def _add_grad_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 3, 19)), make((2, 3, 19)), make((3,)), axis=1)
    yield Sample(make((5, 3, 37)), make((5, 1, 37)), make((3, 1)))
    yield Sample(make((0, 3)), make(()), make((0, 3)))


@operator(
    reference=_add_grad_reference,
    dtypes=dtypes.NUMBERS,
    check=_check_add_grad,
    samples=_add_grad_samples,
    invalid=lambda make: [Invalid(Sample(make((3,)), make((2, 3)), make((3,))), "is [2, 3]")],
)
def elementwise_add_grad(
    dout: te.Tensor, x: te.Tensor, y: te.Tensor, axis: int = -1
) -> tuple[te.Tensor, te.Tensor]:
    """The gradients `(dx, dy)` of `add(x, y, axis)`: `dout`, summed where each was broadcast.

    Only the shapes of `x` and `y` matter.
    """

    def gradient(operand: te.Tensor, name: str) -> te.Tensor:
        extents = lined_up(operand.shape, len(dout.shape), axis)
        axes = [k for k, extent in enumerate(extents) if not is_same(extent, dout.shape[k])]
        return Sweep(dout.shape, axes).total(te.sum, dout, name, operand.shape)

    return gradient(x, "dx"), gradient(y, "dy")
