"""Large calls of the elementwise operators, and their peers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Peer, Race, Workloads
from compiler_ops.operators.peers import F, torch

Range = tuple[float, float]

_ANY, _POSITIVE, _UNIT = (-4, 4), (0.01, 100), (-0.99, 0.99)
_WHOLE = ("int32", "int64", "uint8")


def _floats(draw: Draw) -> None:
    draw.floats()


def _numbers(draw: Draw) -> None:
    draw.floats(*_WHOLE)


def _only(*names: str) -> Callable[[Draw], None]:
    def choose(draw: Draw) -> None:
        draw.dtype = draw.among(*names)

    return choose


def _peers(names: str) -> dict[str, Any]:
    """The first function that PyTorch has under one of the names, and the first that NumPy has."""
    return {
        key: [getattr(m, name) for m in modules for name in names.split() if hasattr(m, name)][:1]
        for key, modules in (("torch", [torch, F]), ("numpy", [np]))
    }


def _unary(name: str, values: Range = _ANY, choose: Callable[[Draw], None] = _floats) -> Workloads:
    def workload(draw: Draw) -> Race:
        choose(draw)
        return Race(Sample(draw(draw.shape(), *values)), **_peers(name))

    return workload


def _other_shape(draw: Draw, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The same, a row, a column, one number for each channel, or a single one."""
    channels = shape[1:2] + (1,) * (len(shape) - 2)
    return draw.among(shape, shape, shape, shape[-1:], (*shape[:-1], 1), channels, ())


def _binary(
    name: str,
    choose: Callable[[Draw], None] = _numbers,
    first: Range = (-100, 100),
    second: Range = (-100, 100),
) -> Workloads:
    def workload(draw: Draw) -> Race:
        choose(draw)
        shape = draw.shape()
        x, y = draw(shape, *first), draw(_other_shape(draw, shape), *second)
        if name == "divide" and draw.dtype in dtypes.INTEGERS:
            return Race(Sample(x, y), partial(torch.div, rounding_mode="trunc"))
        if name == "logical_right_shift":
            bits = "u" + draw.dtype.removeprefix("u")
            return Race(Sample(x, y), numpy=lambda x, y: x.view(bits) >> y.view(bits))
        return Race(Sample(x, y), **_peers(name))

    return workload


def _pow(draw: Draw) -> Race:
    draw.floats("int32")
    x = draw(draw.shape(), 0.1, 4)
    exponents = [2, 2, 3] if draw.dtype == "int32" else [2, 2, 3, 0.5, -1, 1.7]
    y = draw.among(*exponents, draw(x.shape, 0, 3))
    return Race(Sample(x, y), torch.pow, np.power)


def _bits(draw: Draw, peer: Peer) -> Race:
    draw.dtype = draw.among("int32", "uint32", "uint8")
    return Race(Sample(draw(draw.shape(), 0, 2**31)), numpy=peer)


def _clz(draw: Draw) -> Race:
    return _bits(draw, lambda x: 8 * x.itemsize - np.frexp(x)[1])


def _map(draw: Draw, peers: dict[str, Any], **attributes: Any) -> Race:
    draw.floats()
    return Race(Sample(draw(draw.shape(), -8, 8), **attributes), **peers)


def _gelu(draw: Draw) -> Race:
    form = draw.among("none", "none", "tanh")
    return _map(draw, {"torch": partial(F.gelu, approximate=form)}, approximate=form == "tanh")


def _clip(draw: Draw) -> Race:
    low, high = draw.among((-1.0, 1.0), (0.0, None), (-2.5, 6.0))
    peers = {"torch": lambda x: x.clamp(low, high), "numpy": lambda x: x.clip(low, high)}
    return _map(draw, peers, min=low, max=high)


def _scale(draw: Draw) -> Race:
    bias = draw.among(0.0, 1.5)
    offset = torch.tensor(bias)
    peer = (lambda x: torch.add(offset, x, alpha=0.25)) if bias else lambda x: x * 0.25
    return _map(draw, {"torch": peer, "numpy": () if bias else peer}, scale=0.25, bias=bias)


def _dropout(draw: Draw) -> Race:
    return _map(draw, dict.fromkeys(("torch", "numpy"), lambda x: x * 0.75), dropout_prob=0.25)


def _cast(draw: Draw) -> Race:
    other = draw.among("float16", "bfloat16", "float64", "int32", "int64", "uint8", "bool")
    draw.dtype, dtype = draw.among(("float32", other), (other, "float32"), ("int64", "int32"))
    x = draw(draw.shape(), 0, 200)
    theirs, ours = getattr(torch, dtype), dtypes.NUMPY[dtype]
    return Race(Sample(x, dtype=dtype), lambda x: x.to(theirs), lambda x: x.astype(ours))


def _bitcast(draw: Draw) -> Race:
    dtype = draw.among("int32", "int32", "int16", "uint8")
    kind, x = getattr(torch, dtype), draw(draw.shape())
    return Race(
        Sample(x, dtype=dtype), lambda x: x.view(kind).clone(), lambda x: x.view(dtype).copy()
    )


def _select(draw: Draw) -> Race:
    draw.floats("int32")
    shape = draw.shape()
    condition = draw(draw.among(shape, shape, shape[-1:]), dtype="bool")
    sample = Sample(condition, draw(shape), draw(draw.among(shape, ())))
    return Race(sample, torch.where, np.where)


def _isclose(draw: Draw) -> Race:
    x = draw(draw.shape(), 1, 4)
    return Race(Sample(x, x + (draw(x.shape) > 0)), torch.isclose, np.isclose)


def _relu_grad(draw: Draw) -> Race:
    draw.floats()
    shape, backward = draw.shape(), torch.ops.aten.threshold_backward.default
    return Race(Sample(draw(shape), draw(shape)), lambda dy, x: backward(dy, x, 0))


def _add_grad(draw: Draw) -> Race:
    draw.floats()
    shape = draw.shape(2, 3, 4)
    other = draw.among(shape[-1:], shape[1:2] + (1,) * (len(shape) - 2), (*shape[:-1], 1))
    sample = Sample(draw(shape, -0.05, 0.1), draw(shape), draw(other))
    return Race(sample, lambda dy, x, y: (dy.clone(), dy.sum_to_size(other)))


_flags = _only("bool", "bool", "float32")
_integers = _only(*_WHOLE)
_words = _only(*_WHOLE, "bool")
# In 16 bits, the libraries round a quotient before they take its floor.
_wide = _only("float32", "float32", "float64", "int32", "int64")
_COMPARISONS = {
    "equal": "eq equal",
    "not_equal": "not_equal",
    "less_than": "less",
    "less_equal": "less_equal",
    "greater_than": "greater",
    "greater_equal": "greater_equal",
}

WORKLOADS: dict[str, Workloads] = {
    **{n: _unary(n) for n in ("exp", "expm1", "cbrt", "erf", "sigmoid", "silu", "relu6")},
    **{n: _unary(n) for n in ("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh")},
    **{n: _unary(n) for n in ("floor", "ceil", "trunc", "hardswish", "hardsigmoid")},
    **{n: _unary(n, _POSITIVE) for n in ("log", "log1p", "log2", "log10")},
    **{n: _unary(n, _POSITIVE) for n in ("sqrt", "rsqrt", "reciprocal")},
    **{n: _unary(n, _UNIT) for n in ("asin", "acos", "atanh")},
    **{n: _unary(n, choose=_numbers) for n in ("abs", "negative", "sign", "relu")},
    **{f"is_{n}": _unary(f"is{n}") for n in ("nan", "inf", "finite")},
    "acosh": _unary("acosh", (1, 100)),
    "identity": _unary("clone copy", choose=_numbers),
    "logical_not": _unary("logical_not", choose=_flags),
    "bitwise_not": _unary("bitwise_not", choose=_words),
    "popc": partial(_bits, peer=np.bitwise_count),
    "clz": _clz,
    "round": lambda draw: _map(draw, _peers("round"), to_even=True),
    "gelu": _gelu,
    "clip": _clip,
    "scale": _scale,
    "dropout_infer": _dropout,
    "cast": _cast,
    "bitcast_convert": _bitcast,
    **{n: _binary(n) for n in ("add", "subtract", "multiply")},
    **{n: _binary(f"{n}imum") for n in ("max", "min")},
    **{n: _binary(theirs) for n, theirs in _COMPARISONS.items()},
    **{f"logical_{n}": _binary(f"logical_{n}", _flags) for n in ("and", "or", "xor")},
    **{f"bitwise_{n}": _binary(f"bitwise_{n}", _words) for n in ("and", "or", "xor")},
    **{n: _binary(f"bitwise_{n}", _integers, second=(0, 7)) for n in ("left_shift", "right_shift")},
    "logical_right_shift": _binary("logical_right_shift", _integers, second=(0, 7)),
    "divide": _binary("divide", second=(1, 20)),
    "floor_divide": _binary("floor_divide", _wide, second=(1, 20)),
    "mod": _binary("remainder", _wide, second=(1, 20)),
    "atan2": _binary("atan2", _floats),
    "pow": _pow,
    "select": _select,
    "isclose": _isclose,
    "relu_grad": _relu_grad,
    "elementwise_add_grad": _add_grad,
}
