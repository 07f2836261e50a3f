"""Arithmetic, comparisons and activations."""

import functools
import math
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import activations, arithmetic, arrays
from compiler_ops.importers.core.table import Function
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net
from compiler_ops.importers.onnx.tensors import dtype_of

_SAME_NAME = (
    *(
        "Abs",
        "Acos",
        "Acosh",
        "Asin",
        "Asinh",
        "Atan",
        "Atanh",
        "Ceil",
        "Cos",
        "Cosh",
        "Erf",
        "Exp",
    ),
    *("Expm1", "Floor", "Log", "Log1p", "Reciprocal", "Relu", "Sigmoid", "Sign", "Sin", "Sinh"),
    *("Sqrt", "Tan", "Tanh", "HardSwish", "Add", "Equal"),
)
_OURS = {
    **{name: name.lower() for name in _SAME_NAME},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    "Neg": "negative",
    "IsNaN": "is_nan",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Less": "less_than",
    "LessOrEqual": "less_equal",
    "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal",
    "Where": "select",
}


def _direct(ours: str) -> Function:
    return lambda net, *xs: getattr(net, ours)(*xs)


def _of_many(ours: str) -> Function:
    return lambda net, *xs: functools.reduce(getattr(net, ours), xs)


for _name, _ours in _OURS.items():
    converts(_name)(_direct(_ours))
for _name, _ours in {"Max": "max", "Min": "min", "Sum": "add"}.items():
    converts(_name)(_of_many(_ours))
converts("Mish")(lambda net, x: activations.mish(net, x))
converts("Softplus")(lambda net, x: activations.softplus(net, x))
converts("Softsign")(activations.softsign)
converts("PRelu")(activations.leaky_relu)


@converts("Mean")
def mean(net: Net, *xs: Variable) -> Variable:
    wide = [net.typed(x, dtypes.computed_in(x.type())) for x in xs]
    return net.typed(net.divide(functools.reduce(net.add, wide), len(xs)), xs[0].type())


@converts("Identity", "OptionalGetElement")
def identity(net: Net, x: Variable) -> Variable:
    return x


@converts("OptionalHasElement")
def has_element(net: Net, x: Variable | None = None) -> Variable:
    return net.literal(x is not None, "bool")


@converts("Cast", inert=["saturate", "round_mode"])  # Both are for 8-bit floats.
def cast(net: Net, x: Variable, to: int) -> Variable:
    return net.typed(x, dtype_of(to))


@converts("CastLike", inert=["saturate", "round_mode"])
def cast_like(net: Net, x: Variable, like: Variable) -> Variable:
    return net.typed(x, like.type())


@converts("BitCast")
def bit_cast(net: Net, x: Variable, to: int) -> Variable:
    dtype = dtype_of(to)
    if dtypes.itemsize(dtype) != dtypes.itemsize(x.type()):
        raise ArgumentError(f"it casts {x.type()} to {dtype}; expected types of one width")
    return net.cast(x, dtype) if "bool" in (dtype, x.type()) else net.bitcast_convert(x, dtype)


@converts("BitShift")
def bit_shift(net: Net, x: Variable, y: Variable, direction: str) -> Variable:
    is_left = arguments.one_of("direction", direction, ("LEFT", "RIGHT")) == "LEFT"
    return net.left_shift(x, y) if is_left else net.right_shift(x, y)


@converts("Mod")
def mod(net: Net, x: Variable, y: Variable, fmod: int = 0) -> Variable:
    return arithmetic.fmod(net, x, y) if fmod else net.mod(x, y)


@converts("Pow")
def power(net: Net, x: Variable, y: Variable) -> Variable:
    is_number = net.is_known(y) and math.prod(y.shape()) == 1 and y.spec.ndim <= x.spec.ndim
    if is_number and net.number("Y", y) in (1, 2, 3):
        wide = net.typed(x, dtypes.computed_in(x.type()))
        return net.typed(functools.reduce(net.multiply, [wide] * net.integer("Y", y)), x.type())
    return net.typed(net.pow(*arrays.promoted(net, x, y)), x.type())


@converts("Round")
def round_(net: Net, x: Variable) -> Variable:
    return net.round(x, to_even=True)


@converts("IsInf")
def is_inf(net: Net, x: Variable, detect_negative: int = 1, detect_positive: int = 1) -> Variable:
    ends = [end for end, on in ((-math.inf, detect_negative), (math.inf, detect_positive)) if on]
    if len(ends) == 1:
        return net.equal(x, net.literal(ends[0], x.type()))
    return net.is_inf(x) if ends else arrays.full(net, x.shape(), False, "bool")


@converts("Clip")
def clip(net: Net, x: Variable, min: Any = None, max: Any = None) -> Variable:
    """Where the bounds cross, the upper one wins."""
    for bound, limit in ((min, net.max), (max, net.min)):
        if bound is not None:
            x = limit(x, net.shaped(arrays.tensor(net, bound, x.type()), []))
    return x


@converts("LeakyRelu")
def leaky_relu(net: Net, x: Variable, alpha: float = 0.01) -> Variable:
    return activations.leaky_relu(net, x, alpha)


@converts("Elu")
def elu(net: Net, x: Variable, alpha: float = 1) -> Variable:
    return activations.elu(net, x, alpha)


@converts("Celu")
def celu(net: Net, x: Variable, alpha: float = 1) -> Variable:
    return activations.elu(net, x, alpha, input_scale=1 / alpha)


@converts("Selu")
def selu(net: Net, x: Variable, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Variable:
    return activations.elu(net, x, alpha, gamma)


@converts("HardSigmoid")
def hard_sigmoid(net: Net, x: Variable, alpha: float = 0.2, beta: float = 0.5) -> Variable:
    return net.hardsigmoid(x, alpha, beta)


@converts("ThresholdedRelu")
def thresholded_relu(net: Net, x: Variable, alpha: float = 1) -> Variable:
    return net.select(net.greater_than(x, float(alpha)), x, 0.0)


@converts("Swish")
def swish(net: Net, x: Variable, alpha: float = 1) -> Any:
    return net.silu(x) if alpha == 1 else NotImplemented


@converts("Gelu", "com.microsoft.Gelu")
def gelu(net: Net, x: Variable, approximate: str = "none") -> Variable:
    return net.gelu(x, arguments.one_of("approximate", approximate, ("none", "tanh")) == "tanh")


@converts("Dropout", inert=["seed"])
def dropout(net: Net, x: Variable, ratio: Any = None, training_mode: Any = None) -> list[Variable]:
    trains = training_mode is not None and net.number("training_mode", training_mode)
    if trains and (ratio is None or net.number("ratio", ratio)):
        raise UnsupportedError("it is in training mode, and would draw random numbers")
    return [x, arrays.full(net, x.shape(), 1, "bool" if net.opset >= 10 else x.type())]
