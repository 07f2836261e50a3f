"""Group and instance normalization, which rescale some channels of each image together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, larger
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import in_float64, widened
from compiler_ops.operators.normalization.norms import inverse_deviation, moments
from compiler_ops.operators.reductions.sweeps import Sweep


def _check(
    x: Spec,
    scale: Spec | None,
    bias: Spec | None,
    num_groups: Any,
    epsilon: Any,
    channels_last: Any,
) -> dict[str, Any]:
    channels_last = arguments.flag("channels_last", channels_last)
    if x.ndim < 2:
        raise ArgumentError(f"x is {x}; expected a batch and channels, then any other axes")
    channels = x.shape[-1 if channels_last else 1]
    if num_groups is not None:
        num_groups = arguments.whole_number("num_groups", num_groups, 1, 2**31)
        if channels % num_groups:
            raise arguments.refuse(
                "num_groups", num_groups, f"a divisor of the {channels} channels"
            )
    for name, spec in (("scale", scale), ("bias", bias)):
        if spec and (spec.shape != (channels,) or spec.dtype not in dtypes.FLOATS):
            raise ArgumentError(f"x is {x} and {name} is {spec}; expected a float for each channel")
    epsilon = arguments.finite_number("epsilon", epsilon, low=0)
    return {"num_groups": num_groups, "epsilon": epsilon, "channels_last": channels_last}


def _reference(
    x: np.ndarray,
    scale: Any = None,
    bias: Any = None,
    num_groups: int | None = 1,
    epsilon: float = 1e-5,
    channels_last: bool = False,
) -> np.ndarray:
    if not x.size:
        return x
    image = np.moveaxis(x, -1, 1) if channels_last else x
    rows = image.reshape(len(x), num_groups or image.shape[1], -1)
    y = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + epsilon)
    y = np.moveaxis(y.reshape(image.shape), 1, -1)
    y = y if scale is None else y * scale.astype(np.float64)
    y = y if bias is None else y + bias.astype(np.float64)
    return y if channels_last else np.moveaxis(y, -1, 1)


def _samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((3, 12, 7, 11)), make((12,)), make((12,)), 4)
    yield Sample(
        make((2, 5, 3, 18), 5, 13), make((18,), dtype="float32"), None, 2, channels_last=True
    )
    yield Sample(make((2, 3, 131)), bias=make((3,)), num_groups=None, epsilon=0.1)
    yield Sample(make((5, 6)), num_groups=2)
    yield Sample(make((0, 4, 3)), num_groups=2)


@operator(
    reference=in_float64(_reference),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_samples,
    invalid=lambda make: [
        Invalid(Sample(make((4,))), "a batch and channels"),
        Invalid(Sample(make((2, 4, 3)), num_groups=3), "a divisor of the 4 channels"),
        Invalid(Sample(make((2, 4, 3)), make((3,))), "a float for each channel"),
        Invalid(Sample(make((2, 4, 3)), epsilon=-1), "epsilon is -1"),
    ],
    aliases={"weight": "scale", "eps": "epsilon"},
)
def group_norm(
    x: te.Tensor,
    scale: te.Tensor | None = None,
    bias: te.Tensor | None = None,
    num_groups: int | None = 1,
    epsilon: float = 1e-5,
    *,
    channels_last: bool = False,
) -> te.Tensor:
    """`layer_norm` over each image's `num_groups` runs of channels, as PyTorch's `group_norm`.

    `x` is `[N, C, ...]`, or with `channels_last` `[N, ..., C]`. `scale` and `bias` are `[C]`.
    `num_groups=None` makes each channel a group, which is instance normalization.
    """
    axis = x.ndim - 1 if channels_last else 1
    planes = Sweep(x.shape, [k for k in range(1, x.ndim) if k != axis])
    mean, variance = moments(x, planes)
    members = 1
    if num_groups is not None:
        batch, channels = extents_of(mean)
        members = channels // num_groups
        mean, variance = _of_groups(mean, variance, [batch, num_groups, members])

    def of_channel(statistic: te.Tensor, n: ir.Expr, c: ir.Expr) -> ir.Expr:
        group = c // larger(members, 1)
        is_sure = isinstance(members, int)
        return statistic(n, group if is_sure else te.min(group, statistic.shape[1] - 1))

    def slope(n: ir.Expr, c: ir.Expr) -> ir.Expr:
        factor = inverse_deviation(of_channel(variance, n, c), epsilon)
        return factor if scale is None else factor * scale(c).astype(mean.dtype)

    slopes = planes.each_row(slope, "slopes")
    centres = planes.each_row(lambda n, c: of_channel(mean, n, c), "centres")

    def normalized(*i: ir.Expr) -> ir.Expr:
        y = (widened(x(*i)) - centres(*planes.row(i))) * slopes(*planes.row(i))
        return (y if bias is None else y + bias(i[axis]).astype(mean.dtype)).astype(x.dtype)

    return te.compute(x.shape, normalized, "group_norm")


def _of_groups(
    mean: te.Tensor, variance: te.Tensor, shape: list[Any]
) -> tuple[te.Tensor, te.Tensor]:
    """A group's variance is that of its channels' means, plus the mean of their own."""
    groups = Sweep(list(map(index, shape)), [2])

    def grouped(statistic: te.Tensor) -> te.Tensor:
        return te.compute(groups.shape, lambda n, g, k: statistic(n, g * shape[2] + k), "grouped")

    means, variances = grouped(mean), grouped(variance)
    centre = groups.mean(means, "group_mean")

    def spread(n: ir.Expr, g: ir.Expr, k: ir.Expr) -> ir.Expr:
        deviation = means(n, g, k) - centre(n, g)
        return variances(n, g, k) + deviation * deviation

    return centre, groups.mean(spread, "group_variance")
