"""Group and instance normalization, which rescale some channels of each image together."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_fixed_at, larger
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
    members = 1 if num_groups is None else extents_of(x)[axis] // num_groups
    if num_groups is None or is_fixed_at(members, 1):
        mean, variance = moments(x, planes)
    elif channels_last:
        mean, variance = _of_groups(*moments(x, planes), num_groups, members)
    else:
        mean, variance = _by_pixels(*_grouped(x, num_groups, members))
    factor = te.compute(mean.shape, lambda *i: inverse_deviation(variance(*i), epsilon), "factor")

    def normalized(*i: ir.Expr) -> ir.Expr:
        group = i[axis] // larger(members, 1)
        row = i[0], group if isinstance(members, int) else te.min(group, mean.shape[1] - 1)
        slope = factor(*row) if scale is None else factor(*row) * scale(i[axis]).astype(mean.dtype)
        y = (widened(x(*i)) - mean(*row)) * slope
        return (y if bias is None else y + bias(i[axis]).astype(mean.dtype)).astype(x.dtype)

    return te.compute(x.shape, normalized, "group_norm")


def _grouped(x: te.Tensor, groups: int, members: Any) -> tuple[te.Tensor, Sweep]:
    """With its second axis as two, and the rows that its groups are."""
    shape = [x.shape[0], index(groups), index(members), *list(x.shape)[2:]]
    grouped = te.compute(shape, lambda *i: x(i[0], i[1] * members + i[2], *i[3:]), "grouped")
    return grouped, Sweep(shape, range(2, len(shape)))


def _by_pixels(x: te.Tensor, rows: Sweep) -> tuple[te.Tensor, te.Tensor]:
    """`moments`, with each pixel's channels added first: only a long sum needs a wider total."""

    def mean_of(term: Callable[..., ir.Expr], name: str) -> te.Tensor:
        parts = Sweep(x.shape, [2]).mean(term, f"{name}_of_pixel")
        return Sweep(parts.shape, range(2, parts.ndim)).mean(parts, name)

    mean = mean_of(lambda *i: widened(x(*i)), "mean")

    def square(*i: ir.Expr) -> ir.Expr:
        deviation = widened(x(*i)) - mean(*rows.row(i))
        return deviation * deviation

    return mean, mean_of(square, "variance")


def _of_groups(
    mean: te.Tensor, variance: te.Tensor, groups: int, members: Any
) -> tuple[te.Tensor, te.Tensor]:
    """From each channel's moments, which are summed along whole rows of channels.

    A group's variance is that of its channels' means, plus the mean of their own.
    """
    (means, rows), (variances, _) = (_grouped(each, groups, members) for each in (mean, variance))
    centre = rows.mean(means, "group_mean")

    def spread(*i: ir.Expr) -> ir.Expr:
        deviation = means(*i) - centre(*rows.row(i))
        return variances(*i) + deviation * deviation

    return centre, rows.mean(spread, "group_variance")
