"""Max and average pooling of images with CINN's arguments, and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import plain
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.gradients.reverse import gradients
from compiler_ops.interface.operator import operator
from compiler_ops.operators.normalization.norms import LAYOUTS
from compiler_ops.operators.pooling import cases as cases
from compiler_ops.operators.pooling.pooling import Pooling
from compiler_ops.operators.pooling.windows import (
    Sliding,
    Windows,
    both_sides,
    per_axis,
    same_padding,
    shared_out,
)


def _pooling(
    shape: Sequence[Any],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    data_format: str,
    adaptive: bool,
) -> Pooling:
    axes = (1, 2) if data_format == "NHWC" else (2, 3)

    def along(k: int) -> Windows:
        extent, size = plain(shape[axes[k]]), kernel_size[k]
        if adaptive:
            return shared_out(extent, size)
        return Sliding(extent, size, stride[k], padding[2 * k : 2 * k + 2], ceil_mode)

    return Pooling(axes, (along(0), along(1)))


def _check(x: Spec, **given: Any) -> dict[str, Any]:
    if x.ndim != 4:
        raise ArgumentError(f"x is {x}; expected four axes")
    arguments.one_of("pooling_type", given["pooling_type"], ("max", "avg"))
    layout = arguments.one_of("data_format", given["data_format"], LAYOUTS)
    algorithm = arguments.one_of(
        "padding_algorithm", given["padding_algorithm"], ("EXPLICIT", "SAME", "VALID")
    )
    flags = ("ceil_mode", "exclusive", "global_pooling", "adaptive")
    ceil_mode, exclusive, is_global, adaptive = (arguments.flag(n, given[n]) for n in flags)
    pixels = x.shape[1:3] if layout == "NHWC" else x.shape[2:]
    if not all(pixels) or math.prod(pixels) >= 2**31:
        raise ArgumentError(f"x is {x}; expected from 1 to 2**31 - 1 pixels in each {layout} image")
    kernel_size = (1, 1) if is_global else per_axis("kernel_size", given["kernel_size"], 2)
    stride = per_axis("stride", given["stride"], 2)
    padding = both_sides("padding", given["padding"], 2)
    adaptive |= is_global
    if algorithm == "VALID" or adaptive:
        padding = (0, 0, 0, 0)
    elif algorithm == "SAME":
        padding = sum(map(same_padding, pixels, kernel_size, stride), ())
    pooling = _pooling(x.shape, kernel_size, stride, padding, ceil_mode, layout, adaptive)
    if any(windows.count < 1 for windows in pooling.windows):
        raise ArgumentError(
            f"x is {x} and kernel_size is {list(kernel_size)}; "
            f"expected windows that fit the {layout} image, with padding {list(padding)}"
        )
    return {
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": padding,
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "global_pooling": is_global,
        "adaptive": adaptive,
        "padding_algorithm": "EXPLICIT",
    }


@operator(
    reference=cases.reference,
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=cases.samples,
    invalid=cases.invalid,
)
def pool2d(
    x: te.Tensor,
    pooling_type: str,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> te.Tensor:
    """The "max" or the "avg" of each window of "NCHW" or "NHWC" images. A NaN in one gives NaN.

    `padding` is `[rows, columns]` or `[top, bottom, left, right]`. The `padding_algorithm` "VALID"
    drops it, and "SAME" makes it such that there are `ceil(extent / stride)` windows. `ceil_mode`
    adds a last window that is cut short. Padding never wins a maximum, and counts in an average
    only if `exclusive` is false. A window with nothing to count gives -inf or NaN.

    With `adaptive`, `kernel_size` is the result's height and width. `global_pooling` makes each
    image one window. Both ignore `stride` and `padding`.
    """
    pooling = _pooling(x.shape, kernel_size, stride, padding, ceil_mode, data_format, adaptive)
    return pooling.maxima(x) if pooling_type == "max" else pooling.means(x, exclusive)


def _check_grad(x: Spec, y: Spec, dy: Spec, **given: Any) -> dict[str, Any]:
    normal = given | _check(x, **given)
    names = ("kernel_size", "stride", "padding", "ceil_mode", "data_format", "adaptive")
    pooling = _pooling(x.shape, *(normal[name] for name in names))
    result = Spec(tuple(pooling.result_shape(x.shape)), x.dtype)
    if y != result or dy != result:
        raise ArgumentError(f"y is {y} and dy is {dy}; expected both to be {result}, as x is {x}")
    return normal


@operator(
    reference=cases.gradient_reference,
    dtypes=dtypes.FLOATS,
    check=_check_grad,
    samples=cases.gradient_samples,
    invalid=cases.gradient_invalid,
)
def pool2d_grad(
    x: te.Tensor,
    y: te.Tensor,
    dy: te.Tensor,
    pooling_type: str,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> te.Tensor:
    """The gradient of `y = pool2d(x, ...)` with respect to `x`, given that of `y`.

    A maximum's gradient goes to the first pixel of its window that equals it, in row-major order,
    or to the first NaN. It is `co.grad(pool2d)`, which finds the maxima again, so that
    only the shape of `y` matters.
    """
    options = (
        kernel_size,
        stride,
        padding,
        ceil_mode,
        exclusive,
        global_pooling,
        data_format,
        adaptive,
    )
    return gradients(lambda: pool2d.definition.declaration(x, pooling_type, *options), [x], [dy])[0]
