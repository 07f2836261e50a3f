"""Einstein summation, as a chain of products of two operands."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te
from compiler_ops.declaration.extents import extents_of, is_fixed_at
from compiler_ops.declaration.samples import (
    EXACT,
    Invalid,
    Maker,
    Sample,
    Tolerance,
    usual_tolerance,
)
from compiler_ops.declaration.spec import MAX_RANK, Spec
from compiler_ops.declaration.spellings import equation_last
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import widened
from compiler_ops.operators.linear_algebra import products
from compiler_ops.operators.linear_algebra.equations import Labels, read_equation

_MOST_OPERANDS = 32
_USUAL_EXTENT = 128
"""What an open extent counts as, in choosing the order of the products."""


def _check(operands: Sequence[Spec], equation: Any) -> None:
    if len(operands) > _MOST_OPERANDS:
        raise ArgumentError(f"there are {len(operands)} operands; expected up to {_MOST_OPERANDS}")
    read = read_equation(equation, [x.shape for x in operands])
    if len(read.result) > MAX_RANK:
        raise ArgumentError(f"the result has {len(read.result)} axes; expected up to {MAX_RANK}")
    for number, (x, labels) in enumerate(zip(operands, read.operands, strict=True)):
        if x.dtype != operands[0].dtype:
            raise ArgumentError(f"operand {number} is {x}; expected one dtype, {operands[0].dtype}")
        for label, extent in zip(labels, x.shape, strict=True):
            if extent != x.shape[labels.index(label)]:
                raise ArgumentError(f"operand {number} is {x}; expected one extent for {label}")


def _reference(operands: Sequence[np.ndarray], equation: str) -> np.ndarray:
    wide, (left, arrow, right) = [*map(products.widened, operands)], equation.partition("->")
    if arrow and "..." in left and "..." not in right:  # NumPy does not sum over an ellipsis.
        kept = np.einsum(f"{left}->{right}...", *wide)
        return kept.sum(tuple(range(len(right.strip()), kept.ndim))).astype(operands[0].dtype)
    return np.asarray(np.einsum(equation, *wide)).astype(operands[0].dtype)


def _tolerance(dtype: str, sample: Sample) -> Tolerance:
    """A sum may cancel, so its error follows the size of its terms."""
    if dtype not in dtypes.FLOATS:
        return EXACT
    operands, equation = (*sample.args, *sample.kwargs.values())
    terms = _reference([np.abs(np.nan_to_num(x.astype(float))) for x in operands], equation)
    rounding = len(operands) * float(np.finfo(dtypes.computed_in(dtype)).eps)
    return Tolerance(usual_tolerance(dtype, sample).relative, 2 * rounding * terms.max(initial=0))


def _samples(make: Maker) -> Iterator[Sample]:
    for equation, *shapes in (
        ("bhqd,bkhd->bhqk", (2, 3, 19, 23), (2, 37, 3, 23)),
        ("...ij,...jk", (2, 1, 5, 7), (3, 7, 11)),
        ("ab,cd,bc->da", (5, 17), (13, 3), (17, 13)),
        ("iij,kl->jk", (5, 5, 7), (3, 11)),
        ("i,j", (7,), (19,)),
        ("a...b->b", (3, 2, 4, 5)),
        ("ij,ij,->", (5, 1), (5, 13), ()),
        ("bA", (3, 5)),
        ("ij,jk", (3, 0), (0, 5)),
    ):
        yield Sample([make(shape, -2, 2) for shape in shapes], equation)


def _invalid(make: Maker) -> Iterator[Invalid]:
    x = make((2, 3))
    yield Invalid(Sample([x], "i1"), "letters and at most one")
    yield Invalid(Sample([x], "ij,jk"), "each of the 1 operands")
    yield Invalid(Sample([x], "i"), "2 axes for operand 0")
    yield Invalid(Sample([x], "ij->k"), "distinct letters in the result")
    yield Invalid(Sample([x, x], "ij,jk"), "expected 3 or 1 for j")
    yield Invalid(Sample([x[:1]], "ii"), "one extent for i")
    yield Invalid(Sample([x, x.astype("int8")], "ij,ij"), "one dtype")


class _Factor(NamedTuple):
    tensor: te.Tensor
    labels: Labels

    @property
    def followed(self) -> list[str]:
        """The labels of the axes that do not broadcast."""
        pairs = zip(self.labels, self.tensor.shape, strict=True)
        return [*dict.fromkeys(label for label, extent in pairs if not is_fixed_at(extent, 1))]

    def at(self, place: Mapping[str, ir.Expr]) -> ir.Expr:
        own = self.followed
        return widened(self.tensor(*(place[x] if x in own else index(0) for x in self.labels)))


def _contracted(factors: Sequence[_Factor], kept: Labels, extents: Mapping[str, Any]) -> _Factor:
    """The product of one factor or two, summed over every label that is not `kept`."""
    summed = {
        label: te.reduce_axis((index(0), index(extents[label])), f"k{number}")
        for number, label in enumerate(_labels_in(factors))
        if label not in kept
    }

    def element(*i: ir.Expr) -> ir.Expr:
        place = dict(zip(kept, i, strict=True)) | {x: axis.var for x, axis in summed.items()}
        first, *second = (factor.at(place) for factor in factors)
        term = math.prod(second, start=first)
        return te.sum(term, axis=list(summed.values())) if summed else term

    return _Factor(te.compute([index(extents[x]) for x in kept], element, "product"), kept)


def _labels_in(factors: Sequence[_Factor]) -> Labels:
    return tuple(dict.fromkeys(label for factor in factors for label in factor.followed))


def _cheapest_pair(
    count: int, kept_of: Callable[..., Labels], extents: Mapping[str, Any]
) -> tuple[int, int]:
    """The greedy choice: the pair whose product shrinks the data most, or grows it least."""

    def size(*chosen: int) -> int:
        own = (extents[label] for label in kept_of(*chosen))
        return math.prod(x if isinstance(x, int) else _USUAL_EXTENT for x in own)

    pairs = itertools.combinations(range(count), 2)
    return min(pairs, key=lambda pair: size(*pair) - size(pair[0]) - size(pair[1]))


@operator(
    reference=_reference,
    dtypes=(*dtypes.FLOATS, "int32", "int64"),
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=_tolerance,
    arrange=equation_last,
)
def einsum(operands: Sequence[te.Tensor], equation: str) -> te.Tensor:
    """Sums of products that an `equation` such as `"bij,bjk->bik"` describes, as PyTorch's `einsum`.

    A letter that the result lacks is summed over, and one that an operand repeats takes its diagonal.
    `...` stands for any other axes. Those broadcast, and so does an extent of 1. Without `->`, the result
    has the axes of the ellipsis, and then the letters that stand once, in alphabetical order.

    Operands are multiplied two at a time, the pair with the smallest product first. 16-bit floats are
    computed in float32, and only the result is rounded. Integers wrap. A call may also put the equation
    first, as in `einsum("ij,jk->ik", a, b)`.
    """
    read = read_equation(equation, [extents_of(x) for x in operands])
    factors = list(map(_Factor, operands, read.operands))

    def kept_of(*chosen: int) -> Labels:
        others = _labels_in([factor for n, factor in enumerate(factors) if n not in chosen])
        own = _labels_in([factors[n] for n in chosen])
        return tuple(label for label in own if label in others or label in read.result)

    for number, factor in enumerate(factors if len(factors) > 1 else ()):
        if len(kept := kept_of(number)) < len(factor.followed):
            factors[number] = _contracted([factor], kept, read.extents)
    while len(factors) > 2:
        a, b = _cheapest_pair(len(factors), kept_of, read.extents)
        factors[a] = _contracted([factors[a], factors[b]], kept_of(a, b), read.extents)
        del factors[b]
    totals, dtype = _contracted(factors, read.result, read.extents).tensor, operands[0].dtype
    if totals.dtype == dtype:
        return totals
    return te.compute(totals.shape, lambda *i: totals(*i).astype(dtype), "einsum")
