"""Matrix products."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_same
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.broadcasting import at_broadcast, broadcast_shape
from compiler_ops.operators.linear_algebra.products import (
    mismatch,
    result_dtype,
    sum_of_products,
    tolerance_from,
    widened,
)
from compiler_ops.operators.movement.shapes import unravelled

_DTYPES = (*dtypes.FLOATS, "int8", "int32", "int64")


def _depth(shape: Sequence[Any], is_last: bool) -> Any:
    """The extent that a product sums over."""
    return shape[-1 if is_last or len(shape) == 1 else -2]


def _check_matmul(
    x: Spec, y: Spec, transpose_x: Any, transpose_y: Any, alpha: Any
) -> dict[str, Any]:
    transpose_x = arguments.flag("transpose_x", transpose_x)
    transpose_y = arguments.flag("transpose_y", transpose_y)
    factor = arguments.finite_number("alpha", alpha)
    if x.dtype != y.dtype:
        raise mismatch("one dtype", x=x, y=y)
    if not (x.ndim and y.ndim):
        raise mismatch("at least one axis in each", x=x, y=y)
    columns, rows = _depth(x.shape, not transpose_x), _depth(y.shape, transpose_y)
    if columns != rows:
        raise mismatch(
            f"as many columns in x as rows in y after any transposes, not {columns} and {rows}",
            x=x,
            y=y,
        )
    if broadcast_shape([x.shape[:-2], y.shape[:-2]]) is None:
        raise mismatch("leading axes that broadcast", x=x, y=y)
    low, high = dtypes.extremes(dtype := result_dtype(x.dtype))
    if x.dtype in dtypes.INTEGERS:
        if not (factor.is_integer() and low <= int(alpha) <= high):
            raise arguments.refuse("alpha", alpha, f"a whole number that fits {dtype}")
        factor = int(alpha)
    return {"transpose_x": transpose_x, "transpose_y": transpose_y, "alpha": factor}


def _matmul_reference(
    x: np.ndarray,
    y: np.ndarray,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
) -> np.ndarray:
    left = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    right = y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    product = np.atleast_1d(widened(left) @ widened(right))
    return (product * product.dtype.type(alpha)).astype(result_dtype(x.dtype.name))


def _matmul_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((67, 131)), make((131, 53)))
    yield Sample(make((2, 1, 19, 7)), make((3, 21, 19)), True, True, alpha=-2)
    yield Sample(make((37,)), make((2, 37, 11)))
    yield Sample(make((9,)), make((9,)))
    yield Sample(make((1, 8209), -1, 1), make((8209, 5), -1, 1))
    yield Sample(make((19, 1031), -1, 1), make((1031, 21), -1, 1))
    yield Sample(make((3, 0)), make((0, 5)))
    if make.dtype == "int8":
        yield Sample(make.anything((35, 300)), make.anything((70, 300)), transpose_y=True)
        yield Sample(make((19, 67), -128, -127), make((67, 33), -128, -127), alpha=1000)
    if make.dtype == "int64":
        yield Sample(make((3, 2)), make((2, 5)), alpha=2**53 + 1)


def _matmul_invalid(make: Maker) -> Iterator[Invalid]:
    x = make((2, 3))
    yield Invalid(Sample(x, x), f"x is {make.dtype}[2, 3] and y is {make.dtype}[2, 3]")
    yield Invalid(Sample(x, make((3, 4)), transpose_x=True), "not 2 and 3")
    yield Invalid(Sample(x, make((3, 2), dtype="int16")), "one dtype")
    yield Invalid(Sample(x, make(())), "at least one axis")
    yield Invalid(Sample(make((2, 2, 2)), make((3, 2, 2))), "broadcast")
    yield Invalid(Sample(x, x, transpose_y="yes"), "transpose_y is")
    yield Invalid(Sample(x, x, transpose_y=True, alpha=math.nan), "alpha is")


@operator(
    reference=_matmul_reference,
    dtypes=_DTYPES,
    check=_check_matmul,
    samples=_matmul_samples,
    invalid=_matmul_invalid,
    tolerance=tolerance_from(_matmul_reference),
)
def matmul(
    x: te.Tensor,
    y: te.Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
) -> te.Tensor:
    """`alpha * x @ y`, after swapping the last two axes of each operand that is to be transposed.

    Leading axes broadcast. A 1-d `x` is a row and a 1-d `y` a column, whatever its transpose flag,
    and the result lacks that axis; two 1-d operands give shape `[1]`. 16-bit floats are summed in
    float32. int8 operands give an int32 result. Integers wrap, and need a whole `alpha`.
    """
    rows = [x.shape[-1 if transpose_x else -2]] if x.ndim > 1 else []
    columns = [y.shape[-2 if transpose_y else -1]] if y.ndim > 1 else []
    batch = broadcast_shape([extents_of(t)[:-2] for t in (x, y)]) or ()

    def element(operand: te.Tensor, i: Sequence[Any], k: Any, at: int, k_last: bool) -> ir.Expr:
        if operand.ndim == 1:
            return operand(k)
        place = at_broadcast(operand.shape, i[len(batch) + 2 - operand.ndim : len(batch)])
        return operand(*place, *((i[at], k) if k_last else (k, i[at])))

    return sum_of_products(
        "matmul",
        [*map(index, batch), *rows, *columns] or [index(1)],
        [_depth(x.shape, not transpose_x)],
        lambda i, k: (
            element(x, i, k[0], len(batch), not transpose_x),
            element(y, i, k[0], -1, transpose_y),
        ),
        alpha,
    )


def _check_mul(
    x: Spec, y: Spec, x_num_col_dims: Any, y_num_col_dims: Any, is_infer: Any
) -> dict[str, Any]:
    if x.dtype != y.dtype:
        raise mismatch("one dtype", x=x, y=y)
    if not (x.ndim and y.ndim):
        raise mismatch("at least one axis in each", x=x, y=y)
    x_cut = arguments.whole_number("x_num_col_dims", x_num_col_dims, 1, x.ndim)
    y_cut = arguments.whole_number("y_num_col_dims", y_num_col_dims, 1, y.ndim)
    is_infer = arguments.flag("is_infer", is_infer)
    columns = math.prod(x.shape[x_cut:])
    rows = math.prod(y.shape[y_cut:] if is_infer else y.shape[:y_cut])
    if columns != rows:
        raise mismatch(
            f"as many columns in x as rows in y once flattened, not {columns} and {rows}", x=x, y=y
        )
    return {"x_num_col_dims": x_cut, "y_num_col_dims": y_cut, "is_infer": is_infer}


def _mul_reference(
    x: np.ndarray,
    y: np.ndarray,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    is_infer: bool = False,
) -> np.ndarray:
    def matrix(array: np.ndarray, cut: int) -> np.ndarray:
        return array.reshape(math.prod(array.shape[:cut]), math.prod(array.shape[cut:]))

    product = _matmul_reference(
        matrix(x, x_num_col_dims), matrix(y, y_num_col_dims), False, is_infer
    )
    columns = y.shape[:y_num_col_dims] if is_infer else y.shape[y_num_col_dims:]
    return product.reshape(x.shape[:x_num_col_dims] + columns)


def _mul_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 7, 4, 5)), make((2, 10, 3, 7)), 2, 2)
    yield Sample(make((5, 3, 11)), make((19, 33)), is_infer=True)


def _mul_invalid(make: Maker) -> Iterator[Invalid]:
    x = make((2, 3, 4))
    yield Invalid(Sample(x, make((4, 5))), "not 12 and 4")
    yield Invalid(Sample(x, make((12, 5)), x_num_col_dims=4), "x_num_col_dims is 4")
    yield Invalid(Sample(x, make((12, 5), dtype="int16")), "one dtype")


@operator(
    reference=_mul_reference,
    dtypes=_DTYPES,
    check=_check_mul,
    samples=_mul_samples,
    invalid=_mul_invalid,
    tolerance=tolerance_from(_mul_reference),
)
def mul(
    x: te.Tensor,
    y: te.Tensor,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    is_infer: bool = False,
) -> te.Tensor:
    """The product of `x` and `y`, each flattened to a matrix. For elements, see `multiply`.

    The first `x_num_col_dims` axes of `x` make its rows and the rest its columns, and likewise for
    `y`, which `is_infer` then transposes. The result has the axes of the rows of `x`, followed by
    those of the columns of `y`.
    """
    rows, x_depth = list(x.shape)[:x_num_col_dims], list(x.shape)[x_num_col_dims:]
    y_depth, columns = list(y.shape)[:y_num_col_dims], list(y.shape)[y_num_col_dims:]
    if is_infer:
        y_depth, columns = columns, y_depth
    is_whole = is_same(math.prod(x_depth), math.prod(y_depth))

    def factors(i: Sequence[Any], k: Sequence[Any]) -> tuple[ir.Expr, ir.Expr]:
        row, column, inner = i[: len(rows)], i[len(rows) :], unravelled(k[0], y_depth, is_whole)
        right = y(*column, *inner) if is_infer else y(*inner, *column)
        return x(*row, *unravelled(k[0], x_depth)), right

    return sum_of_products("mul", rows + columns, [index(math.prod(x_depth))], factors)
