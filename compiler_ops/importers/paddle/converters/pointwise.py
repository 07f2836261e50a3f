"""Arithmetic and comparisons."""

from typing import Any

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.core.table import Function
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, dtype_of

_UNARY = (
    *("abs", "sign", "floor", "ceil", "trunc", "reciprocal", "sqrt", "rsqrt", "exp", "log", "log2"),
    *("log10", "erf", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh"),
    *("acosh", "atanh", "relu", "sigmoid", "silu", "logical_not", "bitwise_not", "expm1", "log1p"),
)
_BINARY = (
    *("add", "subtract", "multiply", "divide", "remainder", "floor_divide", "equal", "not_equal"),
    *("less_than", "less_equal", "greater_than", "greater_equal", "logical_and", "logical_or"),
    *("logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"),
)
_ON_BOOLS = {"add": "logical_or", "multiply": "logical_and"}
_TESTS = {"isnan": "is_nan", "isinf": "is_inf", "isfinite": "is_finite"}


def _unary(ours: str) -> Function:
    return lambda net, x: getattr(net, ours)(x)


def _test(ours: str) -> Function:
    return lambda net, x: getattr(net, ours)(
        x if x.type() in dtypes.FLOATS else net.cast(x, "float32")
    )


def _of_tensor(test: str) -> Function:
    """The legacy tests give one bool: whether any element is NaN or infinite, or all are finite."""
    reduction = "reduce_all" if test == "is_finite" else "reduce_any"
    return lambda net, x: getattr(net, reduction)(getattr(net, test)(x))


def _binary(ours: str) -> Function:
    def convert(net: Net, x: Variable, y: Variable, axis: int = -1) -> Variable:
        name = _ON_BOOLS.get(ours, ours) if x.type() == y.type() == "bool" else ours
        return getattr(net, name)(x, y, -1 if x.spec.ndim == y.spec.ndim else axis)

    return convert


for _name in _UNARY:
    converts(_name)(_unary(_name))
for _name in _BINARY:
    converts(_name)(_binary(_name))
for _name, _ours in _TESTS.items():
    converts(_name)(_test(_ours))
    converts(f"{_name}_of_tensor")(_of_tensor(_ours))
for _name, _ours in {"maximum": "max", "minimum": "min", "elementwise_pow": "pow"}.items():
    converts(_name)(_binary(_ours))


@converts("assign")
def assign(net: Net, x: Variable) -> Variable:
    return x


@converts("cast", inert=["in_dtype"])
def cast(net: Net, x: Variable, dtype: Any) -> Variable:
    dtype = dtype_of(dtype)
    if x.type() in dtypes.FLOATS and dtype in ("int8", "uint8", "int16"):
        x = net.cast(x, "int32")  # Paddle wraps what does not fit, where ours would saturate.
    return net.typed(x, dtype)


@converts("scale")
def scale(
    net: Net, x: Variable, scale: Any, bias: float = 0, bias_after_scale: bool = True
) -> Variable:
    if not net.is_known(scale):
        factor = net.shaped(net.typed(scale, x.type()), [])
        offset = net.literal(bias, x.type())
        if bias_after_scale:
            return net.add(net.multiply(x, factor), offset)
        return net.multiply(net.add(x, offset), factor)
    scale = net.number("scale", scale)
    if x.type() in dtypes.INTEGERS:
        scale, bias = int(scale), int(bias)
    # Paddle puts an identity before each fetch.
    return x if (scale, bias) == (1, 0) else net.scale(x, scale, bias, bias_after_scale)


@converts("add_n")
def add_n(net: Net, xs: list[Variable]) -> Variable:
    return net.sum(xs)


@converts("where")
def where(net: Net, condition: Variable, x: Variable, y: Variable) -> Variable:
    return net.select(condition, x, y)


@converts("square")
def square(net: Net, x: Variable) -> Variable:
    return net.multiply(x, x)


@converts("pow")
def power(net: Net, x: Variable, y: Any) -> Variable:
    return net.pow(x, arrays.full(net, [], y, x.type()))


@converts("atan2")
def atan2(net: Net, x: Variable, y: Variable) -> Variable:
    dtype = x.type() if x.type() in dtypes.FLOATS else "float64"
    return net.atan2(net.typed(x, dtype), net.typed(y, dtype))


@converts("round")
def round_(net: Net, x: Variable, decimals: int = 0) -> Variable:
    if decimals:
        raise UnsupportedError(f"decimals is {decimals}; only 0 is supported")
    return net.round(x, to_even=not net.is_legacy)


@converts("clip")
def clip(net: Net, x: Variable, low: Any, high: Any) -> Variable:
    if not (net.is_known(low) and net.is_known(high)):
        low, high = (
            net.shaped(net.typed(end, x.type()), [])
            if isinstance(end, Variable)
            else net.literal(end, x.type())
            for end in (low, high)
        )
        return net.min(net.max(x, low), high)
    ends = [net.number("min", low), net.number("max", high)]
    if x.type() in dtypes.INTEGERS:  # An open end is a float near the dtype's own.
        lowest, highest = dtypes.extremes(x.type())
        ends = [int(min(max(end, lowest), highest)) for end in ends]
    return net.clip(x, *ends)


@converts("fmax", neutral={"axis": (-1,)})
def fmax(net: Net, x: Variable, y: Variable) -> Variable:
    return net.max(*_without_nans(net, x, y))


@converts("fmin", neutral={"axis": (-1,)})
def fmin(net: Net, x: Variable, y: Variable) -> Variable:
    return net.min(*_without_nans(net, x, y))


def _without_nans(net: Net, x: Variable, y: Variable) -> list[Variable]:
    """Each with the other's value in place of a NaN."""
    return [net.select(net.is_nan(a), b, a) for a, b in ((x, y), (y, x))]


@converts("heaviside", neutral={"axis": (-1,)})
def heaviside(net: Net, x: Variable, y: Variable) -> Variable:
    return net.select(net.equal(x, 0), y, net.cast(net.greater_than(x, 0), x.type()))


@converts("lerp")
def lerp(net: Net, x: Variable, y: Variable, weight: Variable) -> Variable:
    return net.add(x, net.multiply(weight, net.subtract(y, x)))


@converts("masked_fill")
def masked_fill(net: Net, x: Variable, mask: Variable, value: Variable) -> Variable:
    filling = net.shaped(value, []) if value.shape() == [1] else value
    return net.select(mask, net.typed(filling, x.type()), x)


@converts("isclose")
def isclose(
    net: Net, x: Variable, y: Variable, rtol: Any, atol: Any, equal_nan: bool = False
) -> Variable:
    limits = (
        float(n) if isinstance(n, str) else net.number("a tolerance", n) for n in (rtol, atol)
    )
    return net.isclose(x, y, *limits, equal_nan)
