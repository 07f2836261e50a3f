"""Padding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, literal, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_at_least, is_fixed_at, larger
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import MAX_RANK, Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator

_MODES = ("constant", "reflect", "edge", "wrap")

# Along these last axes the borders and the middle are separate copies, so that each is contiguous.
_AXES_IN_PIECES = 2


def _check(x: Spec, paddings: Any, mode: Any, value: Any) -> dict[str, Any]:
    expected = f"a count before and a count after for each of the {x.ndim} axes, none negative"
    flat = paddings.tolist() if isinstance(paddings, np.ndarray) else paddings
    if isinstance(flat, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in flat
    ):
        flat = [count for pair in flat for count in pair]
    counts = arguments.whole_numbers("paddings", flat, expected, 2 * MAX_RANK)
    if len(counts) != 2 * x.ndim or not all(0 <= count < 2**56 for count in counts):
        raise arguments.refuse("paddings", paddings, expected)
    pairs = tuple(zip(counts[::2], counts[1::2], strict=True))
    mode = arguments.one_of("mode", mode, _MODES)
    if mode != "constant" and any(any(p) and not e for p, e in zip(pairs, x.shape, strict=True)):
        raise ArgumentError(f"x is {x}; expected elements along each axis that mode {mode!r} pads")
    return {"paddings": pairs, "mode": mode, "value": arguments.element("value", value, x.dtype)}


def _reference(x: np.ndarray, paddings: Any, mode: Any = "constant", value: Any = 0) -> np.ndarray:
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, np.reshape(paddings, (-1, 2)), mode, **options) if x.ndim else x


def _samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 0)), [0, 1, 2, 1], value=1)
    yield Sample(make.anything((2, 5, 37)), [(0, 0), (1, 2), (3, 0)], value=1)
    yield Sample(make.anything((3, 2, 37)), [(1, 7), (0, 0), (2, 3)], "reflect")
    yield Sample(make.anything((3, 1, 13)), [(2, 1), (0, 2), (1, 17)], "edge")
    yield Sample(make.anything((3, 13)), [(7, 0), (2, 29)], mode="wrap")


def _invalid(make: Maker) -> Iterator[Invalid]:
    for paddings in ([1, 1], [1, 1, 1, -1], [(1, 1), (1,)], None):
        yield Invalid(Sample(make((2, 3)), paddings), "paddings is")
    yield Invalid(Sample(make((2,)), [1, 1], "mirror"), "mode is")
    yield Invalid(Sample(make((2,)), [1, 1], value="0"), "value is")
    yield Invalid(Sample(make((0,)), [1, 0], "edge"), "expected elements")


def _folded(at: ir.Expr, extent: Any, mode: str) -> ir.Expr:
    """Where any position comes from."""
    if mode == "edge" or is_fixed_at(extent, 1):
        return te.max(te.min(at, extent - 1), 0)
    if mode == "wrap":
        return at % extent
    period = larger(2 * extent - 2, 1)
    phase = at % period
    return te.min(te.min(phase, period - phase), extent - 1)


def _border(at: ir.Expr, extent: Any, mode: str, width: int, is_after: bool) -> ir.Expr:
    """`_folded` for one border, which is linear unless it is wider than the tensor."""
    if mode == "edge":
        return index(extent - 1 if is_after else 0)
    if not is_at_least(extent, width + 1):
        return _folded(at, extent, mode)
    if mode == "wrap":
        return at - extent if is_after else at + extent
    return 2 * extent - 2 - at if is_after else 0 - at


@operator(
    reference=_reference,
    dtypes=dtypes.ALL,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=exact,
)
def pad(
    x: te.Tensor, paddings: Sequence[Any], mode: str = "constant", value: float = 0
) -> te.Tensor:
    """Add elements before and after each axis, as `numpy.pad` does.

    `paddings` is `[(before, after), ...]` with a pair for each axis, or the same numbers in one flat
    list. `mode` is "constant", which fills with `value`, "reflect", "edge" or "wrap". A border may be
    wider than `x`.
    """
    extents = extents_of(x)

    def element(i: Sequence[ir.Expr], place: Sequence[ir.Expr]) -> ir.Expr:
        """`place` is the position in `x` along the axes that are settled."""
        axis = len(place)
        if axis == x.ndim:
            return x(*place)
        (before, after), extent = paddings[axis], extents[axis]
        at = i[axis] - before
        if mode != "constant" and axis < x.ndim - _AXES_IN_PIECES and (before or after):
            return element(i, [*place, _folded(at, extent, mode)])

        def border(width: int, is_after: bool) -> ir.Expr:
            if mode == "constant":
                return literal(value, str(x.dtype))
            return element(i, [*place, _border(at, extent, mode, width, is_after)])

        result = element(i, [*place, at])
        if after:
            result = te.if_then_else(i[axis] < before + extent, result, border(after, True))
        return (
            te.if_then_else(i[axis] < before, border(before, False), result) if before else result
        )

    shape = [index(extent + sum(pair)) for extent, pair in zip(extents, paddings, strict=True)]
    if any(is_fixed_at(extent, 0) for extent in extents):
        return te.compute(shape, lambda *i: literal(value, str(x.dtype)), "pad")
    return te.compute(shape, lambda *i: element(i, []), "pad")
