"""Max, average and adaptive pooling over one to three axes, with PyTorch's arguments."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import plain
from compiler_ops.declaration.samples import equal_in_value
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.pooling import max_and_average_cases as cases
from compiler_ops.operators.pooling.pooling import Pooling
from compiler_ops.operators.pooling.windows import (
    Sliding,
    padding_from,
    per_axis,
    pixel_axes,
    same_padding,
    shared_out,
    span_of,
)

_COMPARABLE = (*dtypes.FLOATS, "int8", "uint8", "int32", "int64")
_FLAGS = ("ceil_mode", "return_indices", "count_include_pad", "channels_last")


def _sliding(
    x: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    channels_last: bool,
    **_: Any,
) -> Pooling:
    axes = pixel_axes(x, channels_last)
    sides = zip(padding[::2], padding[1::2], strict=True)
    along = zip(axes, kernel_size, stride, sides, dilation, strict=True)
    return Pooling(
        axes,
        [
            Sliding(plain(x.shape[k]), taps, step, pads, ceil_mode, gap, starts_inside=True)
            for k, taps, step, pads, gap in along
        ],
    )


def _adaptive(x: te.Tensor, output_size: Any, channels_last: bool) -> Pooling:
    axes = pixel_axes(x, channels_last)
    counts = zip(axes, output_size, strict=True)
    return Pooling(axes, [shared_out(plain(x.shape[k]), count) for k, count in counts])


def _check_image(x: Spec, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The extents of its pixels, and the flags."""
    flags = {name: arguments.flag(name, given[name]) for name in _FLAGS if name in given}
    pixels = [x.shape[k] for k in pixel_axes(x, flags["channels_last"])]
    if not all(pixels) or math.prod(pixels) >= 2**31:
        raise ArgumentError(f"x is {x}; expected from 1 to 2**31 - 1 pixels in each image")
    return pixels, flags


def _check_sliding(x: Spec, **given: Any) -> dict[str, Any]:
    pixels, normal = _check_image(x, given)
    if given["stride"] is None or (
        isinstance(given["stride"], list | tuple) and not given["stride"]
    ):
        given["stride"] = given["kernel_size"]
    for name in ("kernel_size", "stride", "dilation"):
        normal[name] = per_axis(name, given[name], len(pixels))
    spans = map(span_of, normal["kernel_size"], normal["dilation"])
    same = list(map(same_padding, pixels, spans, normal["stride"]))
    normal["padding"] = padding_from(given["padding"], same)
    if any(windows.count < 1 for windows in _sliding(x, **normal).windows):
        raise ArgumentError(
            f"x is {x} and kernel_size is {list(normal['kernel_size'])}; expected windows that fit "
            f"the image, with padding {list(normal['padding'])} and dilation {list(normal['dilation'])}"
        )
    if (divisor := given.get("divisor_override")) is not None:
        normal["divisor_override"] = arguments.whole_number("divisor_override", divisor)
        if not divisor:
            raise arguments.refuse("divisor_override", divisor, "None, or a whole number but 0")
    return normal


def _check_adaptive(x: Spec, output_size: Any, **given: Any) -> dict[str, Any]:
    pixels, flags = _check_image(x, given)
    return flags | {"output_size": per_axis("output_size", output_size, len(pixels))}


def _maxima(x: te.Tensor, pooling: Pooling, return_indices: bool) -> Any:
    maxima = pooling.maxima(x)
    return (maxima, pooling.positions(x, maxima)) if return_indices else maxima


@operator(
    reference=cases.max_pool,
    dtypes=_COMPARABLE,
    check=_check_sliding,
    samples=cases.max_samples,
    invalid=cases.sliding_invalid,
    tolerance=equal_in_value,
)
def max_pool(
    x: te.Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    channels_last: bool = False,
) -> Any:
    """The largest pixel in each window, as PyTorch's `max_pool1d` to `max_pool3d`. NaN wins.

    The layouts and `padding` are those of `convolution`, and padding never wins. `stride` is
    `kernel_size` by default. `ceil_mode` adds a last window that is cut short, unless it would start
    past the image. `return_indices` adds the int64 row-major number, among its image's pixels, of
    each window's first maximum or last NaN.
    """
    pooling = _sliding(x, kernel_size, stride, padding, dilation, ceil_mode, channels_last)
    return _maxima(x, pooling, return_indices)


@operator(
    reference=cases.avg_pool,
    dtypes=dtypes.FLOATS,
    check=_check_sliding,
    samples=cases.avg_samples,
    invalid=cases.avg_invalid,
)
def avg_pool(
    x: te.Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] | str = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: int | Sequence[int] = 1,
    channels_last: bool = False,
) -> te.Tensor:
    """The mean of each of `max_pool`'s windows, as PyTorch's `avg_pool1d` to `avg_pool3d`.

    With `count_include_pad` the padding counts as zeros, but never what `ceil_mode` adds beyond it.
    """
    pooling = _sliding(x, kernel_size, stride, padding, dilation, ceil_mode, channels_last)
    return pooling.means(x, not count_include_pad, divisor_override)


@operator(
    reference=cases.adaptive_max_pool,
    dtypes=_COMPARABLE,
    check=_check_adaptive,
    samples=cases.adaptive_max_samples,
    invalid=cases.adaptive_invalid,
    tolerance=equal_in_value,
)
def adaptive_max_pool(
    x: te.Tensor,
    output_size: int | Sequence[int],
    return_indices: bool = False,
    *,
    channels_last: bool = False,
) -> Any:
    """`max_pool` over the windows of `adaptive_avg_pool`."""
    return _maxima(x, _adaptive(x, output_size, channels_last), return_indices)


@operator(
    reference=cases.adaptive_avg_pool,
    dtypes=dtypes.FLOATS,
    check=_check_adaptive,
    samples=cases.adaptive_samples,
    invalid=cases.adaptive_invalid,
)
def adaptive_avg_pool(
    x: te.Tensor, output_size: int | Sequence[int], *, channels_last: bool = False
) -> te.Tensor:
    """The means of `output_size` windows that share out each axis of pixels, and may overlap.

    Of `m` windows over `n` pixels, number `i` runs from `floor(i * n / m)` to before
    `ceil((i + 1) * n / m)`. The layouts are those of `convolution`.
    """
    return _adaptive(x, output_size, channels_last).means(x)
