"""Operators on each element of one input that take attributes: scaling, clipping and casts."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import with_derivative
from compiler_ops.declaration.samples import (
    SHAPES,
    Invalid,
    Maker,
    Sample,
    equal_in_value,
    exact,
    relative_tolerance,
)
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import (
    as_unsigned,
    assorted,
    each,
    in_float64,
    number,
)


def _check_scale(x: Spec, scale: Any, bias: Any, bias_after_scale: Any) -> dict[str, Any]:
    if x.dtype in dtypes.INTEGERS:
        for name, value in (("scale", scale), ("bias", bias)):
            real = arguments.real_number(name, value)
            if not (real.is_integer() and abs(real) < 2**53):
                raise arguments.refuse(
                    name, value, f"a whole number below 2**53, as x is {x.dtype}"
                )
    return {"bias_after_scale": arguments.flag("bias_after_scale", bias_after_scale)}


def _scale_reference(
    x: np.ndarray, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> np.ndarray:
    wide = x.astype(np.float64 if x.dtype.name in dtypes.FLOATS else np.int64)
    factor, offset = np.array([scale, bias]).astype(wide.dtype)
    return (wide * factor + offset if bias_after_scale else (wide + offset) * factor).astype(
        x.dtype
    )


def _scale_samples(make: Maker) -> Iterator[Sample]:
    for shape in SHAPES:
        yield Sample(make.anything(shape), 3, -2)
    yield Sample(make.anything((67,)), scale=0, bias=1)
    yield Sample(make.anything((67,)), scale=-2, bias=5, bias_after_scale=False)
    if make.dtype in dtypes.FLOATS:
        yield Sample(make.anything((67,)), scale=0.1, bias=0.7)


def _scale_invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((3,)), scale="2"), "scale is")
    yield Invalid(Sample(make((3,), dtype="int32"), bias=0.5), "whole number")


@operator(
    reference=_scale_reference,
    dtypes=dtypes.NUMBERS,
    check=_check_scale,
    runtime_scalars=("scale", "bias"),
    samples=_scale_samples,
    invalid=_scale_invalid,
)
def scale(
    x: te.Tensor, scale: Any = 1.0, bias: Any = 0.0, bias_after_scale: bool = True
) -> te.Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`. Integers need whole numbers, and wrap."""
    dtype = dtypes.computed_in(str(x.dtype))
    through = "int64" if dtype in dtypes.INTEGERS else dtype
    factor, offset = (given.astype(through).astype(dtype) for given in (scale, bias))
    return each(
        x, lambda v: v * factor + offset if bias_after_scale else (v + offset) * factor, "scale"
    )


def _cast_reference(x: np.ndarray, dtype: str) -> np.ndarray:
    if x.dtype.name not in dtypes.FLOATS or dtype not in dtypes.INTEGERS:
        return (x.astype(np.float32) if x.dtype.name in dtypes.HALVES else x).astype(
            dtypes.NUMPY[dtype]
        )
    lowest, highest = dtypes.extremes(dtype)
    values = np.nan_to_num(x.astype(np.float64)).ravel().tolist()
    return np.array([min(max(int(v), lowest), highest) for v in values], dtype).reshape(x.shape)


def _cast_samples(make: Maker) -> Iterator[Sample]:
    for dtype in dtypes.ALL:
        yield Sample(make.anything((3, 67)), dtype)
    for shape in ((), (3, 0, 2), (331, 257)):
        yield Sample(make.anything(shape), dtype="float32")


@operator(
    reference=_cast_reference,
    dtypes=dtypes.ALL,
    check=lambda x, dtype: {"dtype": dtypes.type_of(dtype)},
    widens=True,
    samples=_cast_samples,
    invalid=lambda make: [
        Invalid(Sample(make((3,)), d), "dtype is") for d in ("complex64", "x", None)
    ],
    tolerance=exact,
)
def cast(x: te.Tensor, dtype: str) -> te.Tensor:
    """Convert to `dtype`.

    Floats round to the nearest float and toward zero to integers. A float beyond an integer type's
    range gives its nearest end, and NaN gives 0. Integers wrap.
    """
    return te.compute(x.shape, lambda *i: x(*i).astype(dtype), "cast")


def _check_bitcast(x: Spec, dtype: Any) -> dict[str, Any]:
    dtype = arguments.one_of("dtype", dtypes.type_of(dtype), dtypes.NUMBERS)
    parts = dtypes.itemsize(dtype) // dtypes.itemsize(x.dtype)
    if parts > 1 and x.shape[-1:] != (parts,):
        raise ArgumentError(f"x is {x}; expected a last axis of {parts}, to make one {dtype}")
    return {"dtype": dtype}


def _bitcast_reference(x: np.ndarray, dtype: str) -> np.ndarray:
    viewed = x.reshape(-1).view(dtype)
    if viewed.itemsize < x.itemsize:
        return viewed.reshape(*x.shape, x.itemsize // viewed.itemsize)
    return viewed.reshape(x.shape if viewed.itemsize == x.itemsize else x.shape[:-1])


def _bitcast_samples(make: Maker) -> Iterator[Sample]:
    size = dtypes.itemsize(make.dtype)
    twin = f"int{8 * size}" if make.dtype in dtypes.FLOATS or size == 1 else f"float{8 * size}"
    yield Sample(assorted(make), twin)
    yield Sample(make.anything((3, 7)), "uint8")
    yield Sample(make.anything((13, 8 // size)), "int64")


@operator(
    reference=_bitcast_reference,
    dtypes=dtypes.NUMBERS,
    check=_check_bitcast,
    widens=True,
    samples=_bitcast_samples,
    invalid=lambda make: [
        Invalid(Sample(make((3,)), "bool"), "dtype is"),
        Invalid(Sample(make((3,), dtype="int8"), "int32"), "a last axis of 4"),
    ],
    tolerance=exact,
)
def bitcast_convert(x: te.Tensor, dtype: str) -> te.Tensor:
    """The same bits as another `dtype`.

    A narrower one adds a last axis, with the least significant part first. A wider one takes such
    an axis away.
    """
    old, new = (8 * dtypes.itemsize(name) for name in (str(x.dtype), dtype))

    def bits(*i: ir.Expr) -> ir.Expr:
        return (
            as_unsigned(x(*i))
            if x.dtype in dtypes.INTEGERS
            else tirx.reinterpret(f"uint{old}", x(*i))
        )

    def part(*i: ir.Expr) -> ir.Expr:
        return (bits(*i[:-1]) >> (i[-1] * new).astype(f"uint{old}")).astype(f"uint{new}")

    def joined(*i: ir.Expr) -> ir.Expr:
        parts = [bits(*i, index(k)).astype(f"uint{new}") for k in range(new // old)]
        shifted = [tirx.LShift(p, number(k * old, p)) for k, p in enumerate(parts)]
        return functools.reduce(tirx.BitwiseOr, shifted)

    shape, word = list(x.shape), bits
    if new != old:
        shape, word = ([*shape, index(old // new)], part) if new < old else (shape[:-1], joined)
    return te.compute(shape, lambda *i: tirx.reinterpret(dtype, word(*i)), "bitcast_convert")


def bound_of(name: str, value: Any, dtype: str) -> float:
    """A limit for elements of `dtype`. Integers need a whole one, which is moved into their range."""
    real = arguments.real_number(name, value)
    if math.isnan(real) or (dtype in dtypes.INTEGERS and math.isfinite(real) and real % 1):
        kind = "a whole number" if dtype in dtypes.INTEGERS else "a number other than NaN"
        raise arguments.refuse(name, value, f"{kind}, as the input is {dtype}")
    if dtype in dtypes.FLOATS:
        return real
    lowest, highest = dtypes.extremes(dtype)
    return min(max(int(value) if math.isfinite(real) else real, lowest), highest)


def clipped(value: ir.Expr, low: float | None, high: float | None, strict: bool = True) -> ir.Expr:
    """At a bound the slope is 0, as in PyTorch's activations, or unless `strict` 1, as in `clamp`."""

    def within(v: ir.Expr) -> ir.Expr:
        v = v if low is None else tirx.Max(v, number(low, v))
        return v if high is None else tirx.Min(v, number(high, v))

    def slope(v: ir.Expr) -> ir.Expr:
        sides = ((low, tirx.GT if strict else tirx.GE), (high, tirx.LT if strict else tirx.LE))
        tests = (test(v, number(bound, v)) for bound, test in sides if bound is not None)
        return tirx.Select(te.all(*tests), number(1, v), number(0, v))

    return with_derivative(within, slope)(value)


def _check_clip(x: Spec, min: Any, max: Any) -> dict[str, Any]:
    given = {name: value for name, value in (("min", min), ("max", max)) if value is not None}
    bounds = {name: bound_of(name, value, x.dtype) for name, value in given.items()}
    if len(given) == 2 and min > max:
        raise ArgumentError(f"min is {min} and max is {max}; expected min to be at most max")
    return bounds


def _clip_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(assorted(make), *((-0.3, 1.7) if make.dtype in dtypes.FLOATS else (-3, 1000)))
    yield Sample(make.anything((3, 7)), max=2)
    if make.dtype in ("int64", "uint64"):
        highest = dtypes.extremes(make.dtype)[1]
        yield Sample(assorted(make), 2**53 + 1, highest - 1)


@operator(
    reference=in_float64(np.clip),
    dtypes=dtypes.NUMBERS,
    check=_check_clip,
    samples=_clip_samples,
    invalid=lambda make: [
        Invalid(Sample(make((3,)), 2, 1), "min is 2 and max is 1"),
        Invalid(Sample(make((3,)), math.nan), "min is nan"),
        Invalid(Sample(make((3,), dtype="int32"), max=0.5), "whole number"),
    ],
    tolerance=equal_in_value,
)
def clip(x: te.Tensor, min: float | None = None, max: float | None = None) -> te.Tensor:
    """Limit `x` to the numbers `min` and `max`, of which either may be None. NaN stays NaN."""
    return each(x, lambda v: clipped(v, min, max, strict=False), "clip")


_DROPOUTS = ("downgrade_in_infer", "upscale_in_train")


def _check_dropout(x: Spec, dropout_prob: Any, dropout_implementation: Any) -> dict[str, Any]:
    arguments.one_of("dropout_implementation", dropout_implementation, _DROPOUTS)
    probability = arguments.real_number("dropout_prob", dropout_prob)
    if not 0 <= probability <= 1:
        raise arguments.refuse("dropout_prob", dropout_prob, "a number from 0 to 1")
    return {"dropout_prob": probability}


def _dropout_reference(
    x: np.ndarray, dropout_prob: float = 0.5, dropout_implementation: str = _DROPOUTS[0]
) -> np.ndarray:
    return x if dropout_implementation == "upscale_in_train" else x * (1 - dropout_prob)


@operator(
    reference=in_float64(_dropout_reference),
    dtypes=dtypes.FLOATS,
    check=_check_dropout,
    samples=lambda make: [
        Sample(assorted(make), 0.3),
        Sample(make.anything((37,)), 1),
        Sample(make.anything((3, 7)), 0.3, "upscale_in_train"),
    ],
    invalid=lambda make: [
        Invalid(Sample(make((3,)), 1.5), "dropout_prob is 1.5"),
        Invalid(Sample(make((3,)), 0.5, "train"), "dropout_implementation is"),
    ],
    tolerance=relative_tolerance,
)
def dropout_infer(
    x: te.Tensor, dropout_prob: float = 0.5, dropout_implementation: str = "downgrade_in_infer"
) -> te.Tensor:
    """Dropout at inference: `x * (1 - dropout_prob)`, or a copy for "upscale_in_train"."""
    if dropout_implementation == "upscale_in_train":
        return te.compute(x.shape, lambda *i: x(*i), "dropout_infer")
    return each(x, lambda v: tirx.Mul(v, number(1 - dropout_prob, v)), "dropout_infer")
