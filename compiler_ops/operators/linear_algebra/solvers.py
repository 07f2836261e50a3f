"""Factoring and solving. Each subtracts multiples of whole rows, so that inner loops are contiguous."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops._tvm import T, index, ir, literal, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import with_backward
from compiler_ops.declaration.extents import extents_of, is_fixed_at
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.sequential import annotated_sequential
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.broadcasting import at_broadcast, broadcast_shape
from compiler_ops.operators.linear_algebra.products import sum_of_products
from compiler_ops.schedules.substitution import Form

_DTYPES = ("float32", "float64")

# Each call of the solver's body takes this many right-hand sides.
_COLUMNS = 64


def _require_square(name: str, matrices: Spec) -> None:
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise ArgumentError(f"{name} is {matrices}; expected square matrices, of shape [..., n, n]")


def _check_cholesky(x: Spec, upper: Any) -> dict[str, Any]:
    _require_square("x", x)
    return {"upper": arguments.flag("upper", upper)}


def _cholesky_reference(x: np.ndarray, upper: bool = False) -> np.ndarray:
    factors = np.empty(x.shape)
    for batch in np.ndindex(x.shape[:-2]):
        matrix = x[batch].astype(np.float64)
        try:
            factors[batch] = np.linalg.cholesky(matrix.T).T if upper else np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            factors[batch] = np.nan
    return factors


def _dominant(make: Maker, *shape: int) -> np.ndarray:
    """Not symmetric, so that reading the wrong triangle shows; either is well conditioned."""
    size = shape[-1]
    return (make((*shape, size), -1, 1) / max(size, 1) + 2 * np.eye(size)).astype(make.dtype)


def _cholesky_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 0, 0)))
    yield Sample(_dominant(make, 37))
    matrices = _dominant(make, 3, 5)
    matrices[1, 3, 3] = -1
    matrices[2, :2, :2] = 1
    yield Sample(matrices, upper=True)


@operator(
    reference=_cholesky_reference,
    dtypes=_DTYPES,
    check=_check_cholesky,
    samples=_cholesky_samples,
    invalid=lambda make: [Invalid(Sample(make(shape)), "square") for shape in ((2, 3), (2,))],
)
def cholesky(x: te.Tensor, upper: bool = False) -> te.Tensor:
    """The lower triangular `L` with `L @ L.T == x`, for each matrix of `x`; with `upper`, `L.T`.

    Only that triangle of `x` is read. A matrix that is not positive definite gives NaN in every
    element, and leaves the others in the batch alone.
    """
    size, dtype = extents_of(x)[-1], str(x.dtype)
    zero, nan = literal(0, dtype), literal(math.nan, dtype)

    def turned(i: Any) -> Any:
        return i if upper else (*i[:-2], i[-1], i[-2])

    def factor(u: Any, batch: Any) -> None:
        for row in range(size):
            for above in range(row):
                multiple = u[(*batch, above, row)]
                for column in range(row, size):
                    u[(*batch, row, column)] -= multiple * u[(*batch, above, column)]
            pivot = u[(*batch, row, row)]
            root = T.Select(pivot > zero, T.sqrt(pivot), nan)
            for column in range(row, size):
                u[(*batch, row, column)] /= root

    start = te.compute(x.shape, lambda *i: x(*turned(i)), "start")
    (u,) = annotated_sequential(
        factor, [], [start], [], x.shape[:-2], Form(factors=True).annotations
    )

    def element(*i: Any) -> ir.Expr:
        *batch, row, column = turned(i)
        # A failed pivot's NaN reaches every later one.
        failed = te.isnan(u(*batch, index(size - 1), index(size - 1)))
        # Adding -0.0 changes nothing. With the element read first, a schedule tiles for that read.
        own = tirx.Select(column >= row, u(*batch, row, column), zero)
        return tirx.Add(own, tirx.Select(failed, nan, literal(-0.0, dtype)))

    result = te.compute(x.shape, element, "cholesky")
    return with_backward(result, [x], lambda upstream: _cholesky_backward(result, upstream, upper))


def _cholesky_backward(factor: te.Tensor, upstream: te.Tensor, upper: bool) -> te.Tensor:
    """With `P` the lower triangle of `L.T @ dL` mirrored, it is one triangle of `inv(L).T @ P @ inv(L)`."""
    shape, zero = factor.shape, literal(0, str(factor.dtype))

    def in_lower(x: te.Tensor, batch: Any, row: ir.Expr, column: ir.Expr) -> ir.Expr:
        own = x(*batch, column, row) if upper else x(*batch, row, column)
        return tirx.Select(row >= column, own, zero)

    def factors(i: Any, k: Any) -> tuple[ir.Expr, ir.Expr]:
        return in_lower(factor, i[:-2], k[0], i[-2]), in_lower(upstream, i[:-2], k[0], i[-1])

    def mirrored(*i: Any) -> ir.Expr:
        return tirx.Select(i[-2] >= i[-1], inner(*i), inner(*i[:-2], i[-1], i[-2]))

    def triangle(*i: Any) -> ir.Expr:
        is_read = i[-2] < i[-1] if upper else i[-2] > i[-1]
        return tirx.Select(is_read, whole(*i), tirx.Select(i[-2] == i[-1], whole(*i) / 2, zero))

    inner = sum_of_products("inner", shape, [shape[-1]], factors)
    whole = te.compute(shape, mirrored, "mirrored")
    for left_side in (True, False):
        whole = triangular_solve.definition.declaration(
            factor, whole, left_side, upper, transpose_a=left_side != upper
        )
    return te.compute(shape, triangle, "triangle")


def _check_solve(input1: Spec, input2: Spec, **given: Any) -> dict[str, Any]:
    flags = {name: arguments.flag(name, value) for name, value in given.items()}
    _require_square("input1", input1)
    shared = -2 if flags["left_side"] else -1
    if (
        input2.dtype != input1.dtype
        or input2.ndim < 2
        or input2.shape[shared] != input1.shape[-1]
        or broadcast_shape([input1.shape[:-2], input2.shape[:-2]]) is None
    ):
        raise ArgumentError(
            f"input2 is {input2} and input1 is {input1}; expected one dtype, matrices with "
            f"{input1.shape[-1]} {'rows' if shared == -2 else 'columns'}, and batches that broadcast"
        )
    return flags


def _solve_reference(
    input1: np.ndarray,
    input2: np.ndarray,
    left_side: bool = True,
    upper: bool = False,
    transpose_a: bool = False,
    unit_diagonal: bool = False,
) -> np.ndarray:
    a = (np.triu if upper else np.tril)(input1.astype(np.float64))
    a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if unit_diagonal else a
    inverse = np.linalg.inv(a.swapaxes(-1, -2) if transpose_a else a)
    return inverse @ input2 if left_side else input2 @ inverse


def _solve_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(_dominant(make, 3), make((3, 0)))
    yield Sample(_dominant(make, 13), make((2, 13, 67)))
    yield Sample(_dominant(make, 2, 1, 7), make((3, 7, 1)), upper=True, unit_diagonal=True)
    yield Sample(_dominant(make, 7), make((5, 7)), left_side=False)
    yield Sample(_dominant(make, 5), make((5, 3)), upper=True, transpose_a=True)


def _solve_invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((2, 3)), make((2, 3))), "square")
    yield Invalid(Sample(make((2, 2)), make((2, 3)), left_side=False), "2 columns")
    yield Invalid(Sample(make((2, 2, 2)), make((3, 2, 2))), "input2 is")
    yield Invalid(Sample(make((2, 2)), make((2,))), "input2 is")


@operator(
    reference=_solve_reference,
    dtypes=_DTYPES,
    check=_check_solve,
    samples=_solve_samples,
    invalid=_solve_invalid,
)
def triangular_solve(
    input1: te.Tensor,
    input2: te.Tensor,
    left_side: bool = True,
    upper: bool = False,
    transpose_a: bool = False,
    unit_diagonal: bool = False,
) -> te.Tensor:
    """The `X` with `A @ X == input2`, or `X @ A == input2` if `left_side` is false.

    `A` is the lower triangle of `input1`, or the upper one, transposed if `transpose_a` is set. With
    `unit_diagonal` its diagonal is ones, and is not read. Batches broadcast. A zero on the diagonal
    gives infinities or NaN.
    """
    batch = list(map(index, broadcast_shape([t.shape[:-2] for t in (input1, input2)]) or ()))
    size, sides = extents_of(input1)[-1], extents_of(input2)[-1 if left_side else -2]
    # On the right it is the transposed problem on the left.
    is_transposed = transpose_a == left_side
    columns = min(sides, _COLUMNS) if isinstance(sides, int) else _COLUMNS

    def broadcast(tensor: Any, i: Any) -> list[ir.Expr]:
        extents = list(tensor.shape)[:-2]
        return at_broadcast(extents, i[len(batch) - len(extents) : len(batch)])

    def nth(step: ir.Expr) -> ir.Expr:
        """The row that is solved at a step."""
        return step if upper == is_transposed else size - 1 - step

    def of_a(a: Any, i: Any, row: ir.Expr, column: ir.Expr) -> ir.Expr:
        return a[(*broadcast(a, i), *((column, row) if is_transposed else (row, column)))]

    def substitute(a: Any, x: Any, i: Any) -> None:
        at, first = T.meta_var(i[:-1]), T.meta_var(i[-1] * columns)
        for step in range(size):
            rest = T.alloc_buffer((columns,), x.dtype)
            for lane in T.vectorized(columns):
                if first + lane < sides:
                    rest[lane] = x[(*at, nth(step), first + lane)]
            for earlier in range(step):
                multiple = of_a(a, i, nth(step), nth(earlier))
                for lane in T.vectorized(columns):
                    if first + lane < sides:
                        rest[lane] -= multiple * x[(*at, nth(earlier), first + lane)]
            diagonal = (
                literal(1, str(x.dtype)) if unit_diagonal else of_a(a, i, nth(step), nth(step))
            )
            for lane in T.vectorized(columns):
                if first + lane < sides:
                    x[(*at, nth(step), first + lane)] = rest[lane] / diagonal

    def given(*i: Any) -> ir.Expr:
        return input2(*broadcast(input2, i), *(i[-2:] if left_side else (i[-1], i[-2])))

    def used(*i: Any) -> ir.Expr:
        """The part of the matrix that is read, for its gradient."""
        row, column = (i[-2], i[-1]) if upper == is_transposed else (i[-1], i[-2])
        is_read = row > column if unit_diagonal else row >= column
        own = tirx.convert(of_a(input1, i, i[-2], i[-1]))
        return tirx.Select(is_read, own, literal(0, str(input1.dtype)))

    def backward(upstream: te.Tensor) -> list[te.Tensor]:
        of_sides = triangular_solve.definition.declaration(
            input1, upstream, True, upper, not is_transposed, unit_diagonal
        )

        def factors(i: Any, k: Any) -> tuple[ir.Expr, ir.Expr]:
            return of_sides(*i[:-1], *k), solved(*i[:-2], i[-1], *k)

        return [sum_of_products("of_matrix", matrix.shape, [index(sides)], factors, -1), of_sides]

    start = te.compute([*batch, index(size), index(sides)], given, "start")
    if is_fixed_at(sides, 0):
        solved = start
    else:
        over = [*batch, (sides + columns - 1) // columns]
        form = Form(False, is_transposed, upper != is_transposed, unit_diagonal)
        (solved,) = annotated_sequential(substitute, [input1], [start], [], over, form.annotations)
        matrix = te.compute([*batch, index(size), index(size)], used, "matrix")
        with_backward(solved, [matrix, start], backward)
    if left_side:
        return solved
    shape = [*batch, index(sides), index(size)]
    return te.compute(shape, lambda *i: solved(*i[:-2], i[-1], i[-2]), "triangular_solve")
