"""Operators that take or give a list of tensors."""

import builtins
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_fixed_at
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.declaration.outline import MAX_LIST_LENGTH
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator


def _require_alike(name: str, specs: Sequence[Spec], but_along: int | None = None) -> None:
    def essentials(spec: Spec) -> tuple[Any, ...]:
        return spec.dtype, *(None if k == but_along else e for k, e in enumerate(spec.shape))

    for number, spec in enumerate(specs):
        if essentials(spec) != essentials(specs[0]):
            raise ArgumentError(
                f"{name}[{number}] is {spec} and {name}[0] is {specs[0]}; expected one dtype and "
                f"one shape{'' if but_along is None else f', except along axis {but_along}'}"
            )


def _check_concat(xs: Sequence[Spec], axis: Any) -> dict[str, Any]:
    axis = arguments.axis("axis", axis, xs[0].ndim)
    _require_alike("xs", xs, axis)
    return {"axis": axis}


def _concat_samples(make: Maker) -> Iterator[Sample]:
    yield Sample([make.anything((0, 3)), make.anything((0, 2))], 1)
    yield Sample([make.anything((rows, 37)) for rows in (3, 0, 1, 7)])
    yield Sample([make.anything((5, columns)) for columns in (67, 1, 2, 3, 13, 31)], axis=-1)


def _concat_invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample([]), "xs is []")
    yield Invalid(Sample(make((2, 3))), "expected a list")
    yield Invalid(Sample([make((2, 3)), make((2, 4))]), "xs[1] is")
    yield Invalid(Sample([make((2, 3)), make((2,))], 1), "xs[1] is")
    yield Invalid(Sample([make((2,), dtype="int8"), make((2,), dtype="uint8")]), "xs[1] is")
    yield Invalid(Sample([make((2,)), None]), "xs[1] is None")
    yield Invalid(Sample([make((2,))], 1), "axis is 1")


@operator(
    reference=lambda xs, axis=0: np.concatenate(xs, axis),
    dtypes=dtypes.ALL,
    check=_check_concat,
    samples=_concat_samples,
    invalid=_concat_invalid,
    tolerance=exact,
)
def concat(xs: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    """Join up to 1024 tensors along `axis`. Their dtypes and their other extents must be equal."""
    parts = [x for x in xs if not is_fixed_at(x.shape[axis], 0)] or xs[:1]
    starts = [0, *itertools.accumulate(extents_of(x)[axis] for x in parts)]

    def among(first: int, last: int, i: Sequence[ir.Expr]) -> ir.Expr:
        if first == last:
            return parts[first](*i[:axis], i[axis] - starts[first], *i[axis + 1 :])
        middle = (first + last + 1) // 2
        return te.if_then_else(
            i[axis] < starts[middle], among(first, middle - 1, i), among(middle, last, i)
        )

    shape = [index(starts[-1]) if k == axis else e for k, e in enumerate(xs[0].shape)]
    return te.compute(shape, lambda *i: among(0, len(parts) - 1, i), "concat")


def _check_split(x: Spec, num_or_sections: Any, axis: Any) -> dict[str, Any]:
    axis = arguments.axis("axis", axis, x.ndim)
    extent = x.shape[axis]
    expected = (
        f"a count that divides {extent}, or sizes that add up to it with at most one -1, "
        f"for at most {MAX_LIST_LENGTH} parts"
    )
    sizes = arguments.extents("num_or_sections", num_or_sections, expected, MAX_LIST_LENGTH)
    if len(sizes) == 1:
        count = sizes[0]
        sizes = (
            (extent // count,) * count
            if not is_open(count) and 0 < count <= MAX_LIST_LENGTH
            else ()
        )
    elif sizes.count(-1) == 1:
        sizes = tuple(extent - builtins.sum(sizes) - 1 if size == -1 else size for size in sizes)
    if not sizes or any(size < 0 for size in sizes) or builtins.sum(sizes) != extent:
        raise arguments.refuse("num_or_sections", num_or_sections, expected)
    return {"num_or_sections": sizes if len(sizes) > 1 else (1,), "axis": axis}


def _split_reference(x: np.ndarray, num_or_sections: Any, axis: int = 0) -> list[np.ndarray]:
    sizes = np.array(num_or_sections, ndmin=1)
    if sizes.size == 1:
        return np.split(x, sizes.item(), axis)
    sizes[sizes < 0] = x.shape[axis] - sizes[sizes >= 0].sum()
    return np.split(x, np.cumsum(sizes)[:-1], axis)


@operator(
    reference=_split_reference,
    dtypes=dtypes.ALL,
    check=_check_split,
    samples=lambda make: [
        Sample(make.anything((0, 2)), [1]),
        Sample(make.anything((6, 37)), 3),
        Sample(make.anything((5, 67)), [13, 0, -1, 1], axis=-1),
    ],
    invalid=lambda make: [
        Invalid(Sample(make((6,)), sections), "num_or_sections is")
        for sections in (0, 4, [], [2, 3], [-1, -1], [7, -1], 1.5)
    ],
    tolerance=exact,
)
def split(x: te.Tensor, num_or_sections: Sequence[int], axis: int = 0) -> list[te.Tensor]:
    """Cut `x` along `axis` into a list of tensors.

    One number, alone or in a list, is a count of equal parts. Several are the parts' sizes, of which
    one may be -1 and is then inferred.
    """
    sizes = num_or_sections if len(num_or_sections) > 1 else [extents_of(x)[axis]]

    def part(start: int, size: int) -> te.Tensor:
        shape = [index(size) if k == axis else extent for k, extent in enumerate(x.shape)]
        return te.compute(shape, lambda *i: x(*i[:axis], i[axis] + start, *i[axis + 1 :]), "split")

    return list(map(part, [0, *itertools.accumulate(sizes)], sizes))


def _sum_reference(inputs: Sequence[np.ndarray]) -> np.ndarray:
    is_float = inputs[0].dtype.name in dtypes.FLOATS
    return np.stack(inputs).sum(axis=0, dtype=np.float64 if is_float else inputs[0].dtype)


@operator(
    reference=_sum_reference,
    dtypes=dtypes.NUMBERS,
    check=lambda inputs: _require_alike("inputs", inputs),
    samples=lambda make: [
        Sample([make.anything(())]),
        Sample([make((3, 0)), make((3, 0))]),
        Sample([make((7, 37), -100, 100) for _ in range(2)]),
        Sample([make((67,)) for _ in range(5)]),
    ],
    invalid=lambda make: [Invalid(Sample([make((2,)), make((1,))]), "inputs[1] is")],
)
def sum(inputs: Sequence[te.Tensor]) -> te.Tensor:
    """Add up to 1024 tensors of one shape and dtype, element by element and in pairs."""
    dtype = str(inputs[0].dtype)

    def total(terms: Sequence[te.Tensor], i: Sequence[ir.Expr]) -> ir.Expr:
        half = len(terms) // 2
        if not half:
            return terms[0](*i).astype(dtypes.computed_in(dtype))
        return tirx.Add(total(terms[:half], i), total(terms[half:], i))

    return te.compute(inputs[0].shape, lambda *i: total(inputs, i).astype(dtype), "sum")
