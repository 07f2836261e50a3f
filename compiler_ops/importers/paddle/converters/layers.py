"""Products, convolutions, pools, norms and the other layers of networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import Assumption, is_open
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers import images
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net
from compiler_ops.operators.pooling.windows import Sliding


def _layout(data_format: str) -> str:
    return "NCHW" if data_format == "AnyLayout" else data_format


def _in_training() -> UnsupportedError:
    return UnsupportedError("it is in training mode; export the model after calling its eval()")


@converts("matmul", "bmm")
def matmul(
    net: Net,
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1,
) -> Variable:
    return arrays.product(net, x, y, transpose_x=transpose_x, transpose_y=transpose_y, alpha=alpha)


@converts("mul")
def mul(
    net: Net, x: Variable, y: Variable, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Variable:
    return net.mul(x, y, x_num_col_dims, y_num_col_dims)


@converts("conv2d", "depthwise_conv2d")
def conv2d(
    net: Net,
    x: Variable,
    filters: Variable,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Variable:
    options = strides, paddings, dilations, groups, _layout(data_format), padding_algorithm
    return net.conv2d(x, filters, *options)


@converts("pool2d")
def pool2d(
    net: Net,
    x: Variable,
    ksize: Any,
    pooling_type: str,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Variable:
    if global_pooling and adaptive:  # The window becomes the image, and is then the result's size.
        return x
    options = {
        "pooling_type": pooling_type,
        "kernel_size": net.integers("ksize", ksize),
        "stride": strides,
        "padding": paddings,
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "global_pooling": global_pooling,
        "data_format": _layout(data_format),
        "adaptive": adaptive,
        "padding_algorithm": padding_algorithm,
    }
    pool = images.checked_pool(x, options)
    if pooling_type == "max":  # Paddle's maxima start from the lowest float32, in any dtype.
        return net.clip(net.pool2d(x, **pool), float(np.finfo(np.float32).min))

    def divisors(windows: Sliding, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The leading padding counts at both ends, and past the end a size may be negative."""
        margin = 0 if exclusive else windows.padding[0]
        return np.minimum(ends, windows.extent + margin) - np.maximum(starts, -margin)

    return images.average_pool(net, x, pool, divisors)


@converts("batch_norm", "batch_norm_", inert=["momentum"])
def batch_norm(
    net: Net,
    x: Variable,
    mean: Variable,
    variance: Variable,
    scale: Variable | None,
    bias: Variable | None,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = True,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Variable:
    if not (use_global_stats or (is_test and not trainable_statistics)):
        raise _in_training()
    scale, bias = (
        given or net.broadcast_to(net.literal(absent, mean.type()), mean.shape())
        for given, absent in ((scale, 1), (bias, 0))
    )
    layout = "NHWC" if data_format.endswith("C") else "NCHW"
    return net.batchnorm(x, scale, bias, mean, variance, epsilon, data_layout=layout)[0]


@converts("layer_norm")
def layer_norm(
    net: Net,
    x: Variable,
    scale: Variable | None,
    bias: Variable | None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Variable:
    return net.layer_norm(x, scale, bias, epsilon, begin_norm_axis)


@converts("softmax", inert=["data_format"])
def softmax(net: Net, x: Variable, axis: int = -1) -> Variable:
    return net.softmax(x, [axis])


@converts("log_softmax")
def log_softmax(net: Net, x: Variable, axis: int = -1) -> Variable:
    return net.softmax(x, [axis], "log")


@converts("dropout", inert=["seed", "fix_seed"])
def dropout(
    net: Net, x: Variable, seed: Any, p: Any, mode: str = "downgrade_in_infer", is_test: bool = True
) -> Variable:
    p = net.number("p", p)
    if p and not is_test:
        raise _in_training()
    return x if mode == "upscale_in_train" else net.dropout_infer(x, p, mode)


def _as_paddle_samples(
    net: Net, x: Variable, axis: int, new: Any, method: str, factors: Sequence[float]
) -> Variable:
    """Pick Paddle's rows or columns beforehand, where `resize` would take others."""
    old = x.shape()[axis]
    if method != "nearest" and is_open(new):  # Paddle takes a single pixel from the corner.
        net.assumptions.append(Assumption(new.form - 1, "!=", "bilinear_interp"))
        return x
    if method == "nearest" and (is_open(old) or is_open(new)):
        return images.nearest_at_any_size(
            net, x, axis, new, (*factors, *factors)[axis - 2 : axis - 1]
        )
    if method != "nearest" or new <= 0:
        return net.slice(x, [axis], [0], [1]) if new == 1 else x
    ratio = 1 / np.float32((*factors, *factors)[axis - 2]) if factors else old / np.float32(new)
    return images.nearest_by_ratio(net, x, axis, new, ratio)


@converts("nearest_interp", "bilinear_interp", inert=["out_d"])
def interpolate(
    net: Net,
    x: Variable,
    size: Any,
    sizes: Any,
    factors: Any,
    interp_method: str,
    out_h: int = -1,
    out_w: int = -1,
    scale: Any = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    if align_corners or (interp_method == "bilinear" and align_mode):
        raise UnsupportedError("only align_corners=False with align_mode=0 is supported")
    is_last = arguments.one_of("data_format", _layout(data_format), ("NCHW", "NHWC")) == "NHWC"
    x = net.transpose(x, [0, 3, 1, 2]) if is_last else x
    factors = [factor for factor in net.numbers("scale", factors or scale) if factor > 0]
    if sizes or size or not factors:
        extents, factors = net.integers("size", sizes or size or [out_h, out_w]), []
    else:
        pairs = list(zip(x.shape()[2:], (factors * 2)[:2], strict=True))
        if any(is_open(n) and factor % 1 for n, factor in pairs):
            raise UnsupportedError(f"scale is {factors}; an open extent takes only a whole one")
        scaled = [n * (int(factor) if is_open(n) else factor) for n, factor in pairs]
        extents = [n if is_open(n) else int(n) for n in scaled]
        if extents != scaled:  # Paddle would then sample by the factor, and ours by the sizes.
            raise UnsupportedError(f"scale gives the size {scaled}; only whole ones are supported")
    for axis, new in enumerate(extents[:2], start=2):
        x = _as_paddle_samples(net, x, axis, new, interp_method, factors)
    resized = net.resize(x, extents, interp_method)
    return net.transpose(resized, [0, 2, 3, 1]) if is_last else resized
