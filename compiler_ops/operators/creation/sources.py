"""Operators that make a tensor from numbers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, index, ir, literal, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import larger
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator


def _is_unset(dtype: Any) -> bool:
    return dtype is None or (isinstance(dtype, str) and not dtype)


def _check_constant(value: Spec, name: Any, dtype: Any) -> dict[str, Any]:
    return {"dtype": value.dtype if _is_unset(dtype) else dtypes.type_of(dtype)}


@operator(
    reference=lambda value, name="", dtype="": np.array(value, dtypes.NUMPY.get(dtype)),
    dtypes=dtypes.ALL,
    check=_check_constant,
    samples=lambda make: [
        Sample(make.anything((5, 13))),
        Sample([[1, 0, 3], [4, 5, 6]], "table", make.dtype),
        *[Sample(v, dtype="uint64") for v in (2**63 + 1, [2**63 + 1, 1]) if make.dtype == "uint64"],
    ],
    invalid=lambda make: [
        Invalid(Sample([[1], [2, 3]]), "value is"),
        Invalid(Sample(1, dtype="complex64"), "dtype is"),
        Invalid(Sample(1, 2), "name is 2"),
    ],
    tolerance=exact,
    widens=True,
    named_by="name",
)
def constant(value: te.Tensor, name: str = "", dtype: str = "") -> te.Tensor:
    """A number, nested lists or an array as a tensor, cast to `dtype` if that is given.

    Python's numbers are bool, int64 or float64, or uint64 where they need it. In a graph, `name` is
    the result's id.
    """
    return te.compute(value.shape, lambda *i: value(*i).astype(dtype), "constant")


def _parsed(value: Any) -> Any:
    """CINN also takes a value as text."""
    if isinstance(value, str):
        for parse in (int, float):
            with suppress(ValueError):
                return parse(value)
        return {"true": True, "false": False}.get(value.lower(), value)
    return value


def _check_fill_constant(
    shape: Any, value: Any, name: Any, dtype: Any, force_cpu: Any
) -> dict[str, Any]:
    value = _parsed(value)
    if _is_unset(dtype) or isinstance(dtype, bool):  # CINN's other form has force_cpu in its place.
        own = getattr(value, "dtype", type(value))
        dtype = own if np.dtype(own).name in dtypes.ALL else "float64"
        dtype = "uint64" if own is int and value >= 2**63 else dtype
    dtype = dtypes.type_of(dtype)
    return {
        "shape": arguments.shape("shape", shape),
        "value": arguments.element("value", value, dtype),
        "dtype": dtype,
        "force_cpu": False,
    }


def _fill_constant_reference(
    shape: Sequence[int], value: Any, name: str = "", dtype: str = "", force_cpu: bool = False
) -> np.ndarray:
    return np.full(shape, value, dtypes.NUMPY.get(dtype))


@operator(
    reference=_fill_constant_reference,
    dtypes=dtypes.ALL,
    check=_check_fill_constant,
    samples=lambda make: [
        Sample((), 1.7, dtype=make.dtype),
        Sample((3, 0), 0, dtype=make.dtype),
        Sample((7, 37), dtypes.extremes(make.dtype)[1], "highest", make.dtype),
    ],
    invalid=lambda make: [
        Invalid(Sample((-1,), 0), "shape is"),
        Invalid(Sample((2,), 300, dtype="uint8"), "value is 300"),
        Invalid(Sample((2,), math.nan, dtype="int32"), "value is nan"),
        Invalid(Sample((2,), "many"), "value is 'many'"),
    ],
    tolerance=exact,
    named_by="name",
)
def fill_constant(
    shape: Sequence[int], value: float, name: str = "", dtype: str = "", force_cpu: bool = False
) -> te.Tensor:
    """A tensor with `value`, a number or its text, in every element.

    Without `dtype`, a Python number has the one that it has in `constant`. A value outside an integer
    dtype is an error. In a graph, `name` is the result's id. `force_cpu` has no effect.
    """
    return te.compute(list(map(index, shape)), lambda *i: literal(value, dtype), "fill_constant")


def _count(start: float, stop: float, step: float) -> int:
    if isinstance(start, int) and isinstance(step, int):
        return max(0, math.ceil((Fraction(stop) - start) / step))
    return math.ceil(min(max((stop - start) / step, 0), 2**62))


def _exact_number(name: str, value: Any) -> float:
    """An int if it is whole and 64 bits can hold it, however it was written."""
    real = arguments.finite_number(name, value)
    return int(value) if real.is_integer() and -(2**63) <= int(value) < 2**64 else real


def _check_arange(dtype: Any, **given: Any) -> dict[str, Any]:
    if is_open(given["start"]) or is_open(given["stop"]):
        ends = arguments.extents("start and stop", [given["start"], given["stop"]], "whole numbers")
        stride, dtype = arguments.whole_number("step", given["step"], 1), dtypes.type_of(dtype)
        arguments.dtype_among("the result", dtype, dtypes.NUMBERS)
        if dtype in dtypes.INTEGERS and not all(
            dtypes.extremes(dtype)[0] <= end <= dtypes.extremes(dtype)[1] for end in ends
        ):
            raise ArgumentError(
                f"start and stop are {list(ends)}; expected numbers that fit {dtype}"
            )
        return {"start": ends[0], "stop": ends[1], "step": stride, "dtype": dtype}
    numbers = {name: _exact_number(name, number) for name, number in given.items()}
    start, step, dtype = numbers["start"], numbers["step"], dtypes.type_of(dtype)
    arguments.dtype_among("the result", dtype, dtypes.NUMBERS)
    if step == 0:
        raise arguments.refuse("step", step, "a number other than 0")
    count = _count(**numbers)
    if count > 2**56:
        raise ArgumentError(f"step is {step}, which gives more than 2**56 elements; expected fewer")
    if count:
        arguments.element("start", start, dtype)
        arguments.element("the last element", start + (count - 1) * step, dtype)
    return {**numbers, "dtype": dtype}


def _arange_reference(
    start: float, stop: float, step: float = 1, dtype: str = "float32"
) -> np.ndarray:
    if dtype in dtypes.INTEGERS and start % 1 == step % 1 == 0:
        ends = int(start), math.ceil(stop) if step > 0 else math.floor(stop)
        return np.array(range(*ends, int(step)), dtype)
    return np.arange(start, stop, step, dtype=float).astype(
        float if dtype in dtypes.FLOATS else dtype
    )


def _arange_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(3, 1, 1, make.dtype)
    yield Sample(113, 1, -3, make.dtype)
    yield Sample(0.5, 17.0, 0.25, make.dtype)
    if make.dtype in dtypes.FLOATS:
        yield Sample(-0.3, 2, 0.1, make.dtype)
        yield Sample(-1e19, 1e19, 3e18, make.dtype)
    elif (highest := dtypes.extremes(make.dtype)[1]) > 2**24:
        yield Sample(highest - 6, highest, 2.0, make.dtype)


@operator(
    reference=_arange_reference,
    dtypes=dtypes.NUMBERS,
    check=_check_arange,
    samples=_arange_samples,
    invalid=lambda make: [
        Invalid(Sample(0, 1, 0, make.dtype), "step is 0"),
        Invalid(Sample(0, math.inf, 1, make.dtype), "stop is inf"),
        Invalid(Sample(0, 300, 1, "uint8"), "the last element is 299"),
    ],
)
def arange(start: float, stop: float, step: float = 1, dtype: str = "float32") -> te.Tensor:
    """`start + i * step` for each `i` that keeps it short of `stop`, cast to `dtype`.

    It is exact if `start` and `step` are whole numbers, and otherwise as accurate as in float64. In a graph,
    `start` and `stop` may be open extents, with a whole `step` above 0.
    """
    if isinstance(start, ir.Expr) or isinstance(stop, ir.Expr):
        length = larger((stop - start + step - 1) // step, 0)
        return te.compute([index(length)], lambda i: (start + i * step).astype(dtype), "arange")
    count = _count(start, stop, step)
    # Short decimals are counted in units of their last digit, since float64 is slow on an NPU.
    decimals = Fraction(str(start)), Fraction(str(step))
    unit = math.lcm(*(decimal.denominator for decimal in decimals))
    first, stride = (int(decimal * unit) for decimal in decimals)
    largest = max(abs(first), abs(first + (count - 1) * stride))

    def counted(i: ir.Expr, wide: str) -> ir.Expr:
        if largest + abs(stride) < 2**62:
            return index(first) + i * index(stride)
        first_bits, stride_bits = (literal(n % 2**64, "uint64") for n in (first, stride))
        return tirx.Add(first_bits, tirx.Mul(i.astype("uint64"), stride_bits)).astype(wide)

    def element(i: ir.Expr) -> ir.Expr:
        if unit == 1 and (dtype in dtypes.INTEGERS or largest < 2**63):
            return counted(i, "uint64" if dtype == "uint64" else INDEX)
        if dtypes.computed_in(dtype) == "float32" and max(largest, unit) <= 2**24:
            return counted(i, INDEX).astype("float32") / tirx.const(unit, "float32")
        wide_start, wide_step = (tirx.FloatImm("float64", float(n)) for n in (start, step))
        return wide_start + i.astype("float64") * wide_step

    return te.compute([index(count)], lambda i: element(i).astype(dtype), "arange")
