"""What `append_op` takes beyond a model's operators: training's results, gradients and random numbers.

A mapper's parameters are the attributes and the input slots, with `Out@GRAD` as `out_grad`. It returns
a variable for each output slot.
"""

from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.core.table import Table
from compiler_ops.importers.paddle.converters.registry import INERT, NEUTRAL
from compiler_ops.importers.paddle.net import Net, dtype_of, is_channels_last

Results = dict[str, Variable]

MAPPERS = Table(INERT, NEUTRAL)
maps = MAPPERS.converts


def _layout(data_format: str) -> str:
    return "NHWC" if is_channels_last(data_format) else "NCHW"


@maps("batch_norm", inert=["reservespace"])
def batch_norm(
    net: Net,
    x: Variable,
    scale: Variable,
    bias: Variable,
    mean: Variable,
    variance: Variable,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    data_layout: str = "NCHW",
    is_test: bool = False,
    trainable_statistics: bool = False,
    use_global_stats: bool = False,
) -> Results:
    """As in CINN, `SavedVariance` is the variance itself."""
    is_fixed = use_global_stats or (is_test and not trainable_statistics)
    options = epsilon, momentum, _layout(data_layout), bool(is_fixed)
    results = [*net.batchnorm(x, scale, bias, mean, variance, *options), *[mean, variance] * 2]
    slots = ("Y", "SavedMean", "SavedVariance", "MeanOut", "VarianceOut")
    return dict(zip(slots, results, strict=False))


@maps(
    "batch_norm_grad",
    inert=["bias", "mean", "variance", "reservespace", "momentum", "trainable_statistics"],
    neutral={"use_global_stats": (False,)},
)
def batch_norm_grad(
    net: Net,
    x: Variable,
    y_grad: Variable,
    scale: Variable,
    savedmean: Variable,
    savedvariance: Variable,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> Results:
    saved = savedmean, savedvariance, epsilon, _layout(data_layout)
    gradients = net.batch_norm_grad(y_grad, x, scale, *saved)
    return dict(zip(("X@GRAD", "Scale@GRAD", "Bias@GRAD"), gradients, strict=True))


@maps("layer_norm")
def layer_norm(
    net: Net,
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Results:
    rows, wide = x.shape()[:begin_norm_axis], net.typed(x, dtypes.computed_in(x.type()))
    axes = range(len(rows), x.spec.ndim)
    mean = arrays.reduced(net, "mean", wide, axes, keep=True)
    deviation = net.subtract(wide, mean)
    variance = arrays.reduced(net, "mean", net.multiply(deviation, deviation), axes, keep=True)
    return {
        "Y": net.layer_norm(x, scale, bias, epsilon, begin_norm_axis),
        "Mean": net.reshape(mean, [-1]),
        "Variance": net.reshape(variance, [-1]),
    }


@maps("relu_grad", inert=["x"])
def relu_grad(net: Net, out: Variable, out_grad: Variable) -> Results:
    return {"X@GRAD": net.relu_grad(out_grad, out)}


@maps("elementwise_add_grad")
def add_grad(net: Net, x: Variable, y: Variable, out_grad: Variable, axis: int = -1) -> Results:
    gradients = net.elementwise_add_grad(out_grad, x, y, axis)
    return dict(zip(("X@GRAD", "Y@GRAD"), gradients, strict=True))


@maps("reshape_grad", "reshape2_grad", inert=["shape"])
def reshape_grad(net: Net, out_grad: Variable, x: Any = None, xshape: Any = None) -> Results:
    return {"X@GRAD": net.reshape(out_grad, (xshape or x).shape())}


@maps("conv2d_grad", "depthwise_conv2d_grad")
def conv2d_grad(
    net: Net,
    input: Variable,
    filter: Variable,
    output_grad: Variable,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Results:
    def gradient(kind: str, other: Variable, of: Variable) -> Variable:
        options = kind, _layout(data_format), padding_algorithm, of.shape()
        return net.conv(other, output_grad, strides, paddings, dilations, groups, *options)

    return {
        "Input@GRAD": gradient("backward_data", filter, input),
        "Filter@GRAD": gradient("backward_filter", input, filter),
    }


@maps("pool2d_grad")
def pool2d_grad(
    net: Net,
    x: Variable,
    out: Variable,
    out_grad: Variable,
    pooling_type: str,
    ksize: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Results:
    window = pooling_type, ksize, strides, paddings, ceil_mode, exclusive, global_pooling
    options = _layout(data_format), adaptive, padding_algorithm
    return {"X@GRAD": net.pool2d_grad(x, out, out_grad, *window, *options)}


@maps("gaussian_random")
def gaussian_random(
    net: Net,
    shape: Sequence[int],
    mean: float = 0,
    std: float = 1,
    seed: int = 0,
    dtype: Any = None,
) -> Results:
    return {"Out": net.gaussian_random(shape, mean, std, seed, dtype_of(dtype, "float32"))}


@maps("uniform_random")
def uniform_random(
    net: Net,
    shape: Sequence[int],
    min: float = -1,
    max: float = 1,
    seed: int = 0,
    dtype: Any = None,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1,
) -> Results:
    diagonal = diag_num, diag_step, diag_val
    return {"Out": net.uniform_random(shape, min, max, seed, dtype_of(dtype, "float32"), *diagonal)}


@maps("randint")
def randint(
    net: Net, shape: Sequence[int], low: int = 0, high: int = 0, seed: int = 0, dtype: Any = None
) -> Results:
    return {"Out": net.randint(shape, low, high, seed, dtype_of(dtype, "int64"))}
