"""What the operators on single elements share: constants, samples and the entries of a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, ir, literal, te, tirx
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.interface.operator import Operator, operator

BITS = (*dtypes.INTEGERS, "bool")


def number(value: Any, like: ir.Expr) -> ir.Expr:
    """A constant or an extent in the dtype of `like`. TVM would read a bare Python float as a float32."""
    dtype = dtype_of(like)
    if isinstance(value, ir.Expr):
        return value.astype(dtype)
    if dtype not in dtypes.FLOATS:
        return literal(value, dtype)
    with np.errstate(over="ignore"):
        return tirx.FloatImm(dtype, float(dtypes.NUMPY[dtype].type(value)))


def widened(element: ir.Expr) -> ir.Expr:
    """An element in the dtype that it is computed in."""
    return element.astype(dtypes.computed_in(dtype_of(element)))


def is_true(element: ir.Expr) -> ir.Expr:
    return element if dtype_of(element) == "bool" else tirx.NE(element, number(0, element))


def as_unsigned(element: ir.Expr) -> ir.Expr:
    return element.astype("u" + dtype_of(element).removeprefix("u"))


def applied(formula: Callable[..., ir.Expr], *elements: ir.Expr) -> ir.Expr:
    """`formula` on widened elements of one dtype, back in that dtype unless it gives a bool."""
    result = formula(*map(widened, elements))
    return result if dtype_of(result) == "bool" else result.astype(dtype_of(elements[0]))


def each(x: te.Tensor, formula: Callable[[ir.Expr], ir.Expr], name: str) -> te.Tensor:
    return te.compute(x.shape, lambda *i: applied(formula, x(*i)), name)


def in_float64(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """A reference that works in float64 on floats, and returns to the dtype of its first input."""

    def reference(x: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
        wide = x.astype(np.float64) if x.dtype.name in dtypes.FLOATS else x
        result = np.asarray(function(wide, *args, **kwargs))
        return result if result.dtype == bool else result.astype(x.dtype)

    return reference


def assorted(make: Maker) -> np.ndarray:
    """A prime number of values: special and large ones, small ones, exact halves and both zeros."""
    halves = np.append(np.arange(-7, 8) / 2, -0.0)
    halves = halves.astype("int8" if make.dtype in BITS else "float64")
    return np.concatenate(
        [make.anything((131,)), make((64,), -1.5, 1.5), halves.astype(make.dtype)]
    )


def unary_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(assorted(make))
    yield Sample(make((), 1, 1))


def wrong_dtype(accepted: Sequence[str], inputs: int = 1) -> Callable[[Maker], list[Invalid]]:
    """The invalid call whose inputs have the first dtype that is not `accepted`."""
    refused = [dtype for dtype in dtypes.ALL if dtype not in accepted][:1]
    return lambda make: [
        Invalid(Sample(*[make((3,), dtype=dtype)] * inputs), f"has dtype {dtype}")
        for dtype in refused
    ]


def unary(
    name: str,
    formula: Callable[[ir.Expr], ir.Expr],
    reference: Callable[[np.ndarray], np.ndarray],
    summary: str,
    accepted: Sequence[str],
    **options: Any,
) -> Operator:
    """An operator that applies `formula` to each element."""

    def declaration(x: te.Tensor) -> te.Tensor:
        return each(x, formula, name)

    options = {
        "samples": unary_samples,
        "invalid": wrong_dtype(accepted),
        "tolerance": exact,
    } | options
    declare = operator(reference=in_float64(reference), dtypes=accepted, **options)
    return declare(named(declaration, name, summary))


def named(declaration: Callable[..., Any], name: str, doc: str) -> Callable[..., Any]:
    """Make a table's entry look like a function of its own, to `help` and to `pickle`."""
    declaration.__name__ = declaration.__qualname__ = name
    declaration.__module__, declaration.__doc__ = "compiler_ops.operators", doc
    return declaration


def clamped(position: ir.Expr, extent: ir.Expr) -> ir.Expr:
    """An index from data that may be outside its axis only where what it reads is not used."""
    return te.max(te.min(position.astype(INDEX), extent - 1), 0)
