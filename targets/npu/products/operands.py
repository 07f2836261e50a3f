"""How an operand of a product lies in memory: as boxes that copies can fetch, or as a formula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from compiler_ops import dtypes
from compiler_ops._tvm import choice_of, conjuncts, dtype_of, find_all, ir, tirx
from compiler_ops.targets.linear import Apply, Linear, linear_form, offset_of, symbol_of, variable
from compiler_ops.targets.npu.nests import NestAxis

Axes = tuple[NestAxis, ...]

# Up to this step along a row, copying the gaps too beats a copy for each element.
_DENSE_STEP = 8
_SMALLEST_GROUP = 16
_WIDENINGS = {("int8", "int32"), *((half, "float32") for half in dtypes.HALVES)}
_SLACKS = {tirx.LT: (1, 0), tirx.LE: (1, 1), tirx.GT: (-1, 0), tirx.GE: (-1, 1)}


@dataclass(frozen=True, eq=False)
class Dimension:
    """An axis of the array. Several axes of the product move along it where a window slides."""

    index: Linear
    stride: Linear
    steps: Mapping[NestAxis, int]
    starts: tuple[Linear, ...] = ()
    stops: tuple[Linear, ...] = ()
    """The operand is zero unless `index` is at least each of `starts`, and below each of these."""

    @property
    def is_padded(self) -> bool:
        return bool(self.starts or self.stops)


@dataclass(frozen=True, eq=False)
class Operand:
    value: ir.Expr
    dtype: str
    dimensions: tuple[Dimension, ...]
    """Outermost first. For a formula they are its axes, with the strides of its largest load."""
    source: ir.Var | None = None
    """The array, if it is only read, and perhaps padded with zeros."""
    base: Linear = Linear()  # noqa: RUF009
    is_strided: bool = True
    """Whether copies can follow all its loads, within a tile that lies in one of the `groups`."""
    is_packed: bool = False
    """Whether a few terms share each element of a load, as int4 do. A look-up spreads those on chip."""
    groups: Mapping[NestAxis, int] = field(default_factory=dict)
    """For an axis that a load divides by a constant, as for the scale of a group of weights."""


def unwidened(value: ir.Expr) -> ir.Expr:
    """Without the casts to a total's dtype, which lose nothing."""
    while isinstance(value, tirx.Cast):
        pair = dtype_of(value.value), dtype_of(value)
        if pair not in _WIDENINGS and pair[0] != pair[1]:
            break
        value = value.value
    return value


def read_operand(factor: ir.Expr, dtype: str, known: Mapping[int, Linear], tiled: Axes) -> Operand:
    """`tiled` are the axes that a tile may extend along."""
    value = unwidened(factor)
    if dtype_of(value) != dtype:
        return _formula(factor, dtype, known, tiled)
    load, tests = value, list[ir.Expr]()
    while (choice := choice_of(load)) and getattr(choice[2], "value", None) == 0:
        load, tests = choice[1], [*tests, *conjuncts(choice[0])]
    if isinstance(load, ir.TensorLoad):
        boxed = _by_indices(load, tests, known, tiled)
        boxed = boxed or (None if tests else _by_offset(load, known, tiled))
        if boxed:
            return Operand(value, dtype, boxed[0], load.source, boxed[1])
    return _formula(value, dtype, known, tiled)


_Boxed = tuple[tuple[Dimension, ...], Linear]


def _by_indices(
    load: ir.TensorLoad, tests: Sequence[ir.Expr], known: Mapping[int, Linear], tiled: Axes
) -> _Boxed | None:
    slacks = [_slack(test, known) for test in tests]
    open_slacks = [slack for slack in slacks if slack is not None and slack.bounds[0] <= 0]
    dimensions, base, stride = list[Dimension](), Linear(), Linear(1)
    for expr, extent in reversed(list(zip(load.indices, load.source.ty.shape, strict=True))):
        index, length = linear_form(expr, known), linear_form(extent, known)
        if index is None or length is None or any(axis.stride(index) is None for axis in tiled):
            return None
        steps = {axis: step for axis in tiled if (step := axis.stride(index))}
        below = [s for s in open_slacks if index.terms and _is_fixed(s - index, index, tiled)]
        above = [s for s in open_slacks if index.terms and _is_fixed(s + index, index, tiled)]
        open_slacks = [slack for slack in open_slacks if slack not in (*below, *above)]
        limits = tuple(index + 1 - s for s in below), tuple(s + index for s in above)
        dimension = Dimension(index, stride, steps, *limits)
        if len(steps) == 1 and not dimension.is_padded:
            ((axis, step),) = steps.items()
            if step > (_DENSE_STEP if stride.value == 1 else 1):
                base += (index - axis.variable * step) * stride
                dimension = Dimension(axis.variable, stride * step, {axis: 1})
        if steps or dimension.is_padded:
            dimensions.insert(0, dimension)
        else:
            base += index * stride
        stride = stride * length
    return None if open_slacks or None in slacks else (tuple(dimensions), base)


def _is_fixed(limit: Linear, index: Linear, tiled: Axes) -> bool:
    """Whether it stays put while the index moves."""
    moving = {symbol for symbol in index.symbols if not symbol.is_open or len(index.symbols) == 1}
    return not (limit.symbols & moving) and not any(axis.moves(limit) for axis in tiled)


def _slack(test: ir.Expr, known: Mapping[int, Linear]) -> Linear | None:
    """What is positive just where a comparison of indices holds."""
    if type(test) not in _SLACKS:
        return None
    a, b = linear_form(test.a, known), linear_form(test.b, known)
    sign, inclusive = _SLACKS[type(test)]
    return None if a is None or b is None else (b - a) * sign + inclusive


def _by_offset(load: ir.TensorLoad, known: Mapping[int, Linear], tiled: Axes) -> _Boxed | None:
    """For indices that are affine only together, as after a reshape."""
    offset = offset_of(load.source, load.indices, known)
    slopes = _slopes(offset, tiled)
    if offset is None or slopes is None or any(slope.bounds[0] < 0 for slope in slopes.values()):
        return None
    for axis in tiled:
        offset = axis.at(offset, Linear())
    return _one_for_each(slopes), offset


def _formula(value: ir.Expr, dtype: str, known: Mapping[int, Linear], tiled: Axes) -> Operand:
    offsets = [offset_of(x.source, x.indices, known) for x in find_all(value, ir.TensorLoad)]
    as_declared, offsets = offsets, [offset and _unpacked(offset, tiled) for offset in offsets]
    quotients = {
        (axis, atom.right.constant)
        for offset in filter(None, offsets)
        for atom in offset.terms
        for axis in tiled
        if axis.reduces
        and isinstance(atom, Apply)
        and (atom.op, atom.left) == ("floordiv", axis.variable)
        and (atom.right.value or 1) % _SMALLEST_GROUP == 0
    }
    groups = {axis: math.gcd(*(n for own, n in quotients if own == axis)) for axis, _ in quotients}
    within = {
        symbol_of(axis.variable): variable("member", 0, size - 1) for axis, size in groups.items()
    }
    in_group = [offset and offset.substitute(within) for offset in offsets]
    members = tuple(NestAxis(member, Linear(), True) for member in within.values())
    is_strided = all(_slopes(offset, (*tiled, *members)) is not None for offset in in_group)
    largest = max(filter(None, (_slopes(offset, tiled) for offset in offsets)), key=len, default={})
    strides = {axis: largest.get(axis, Linear(2**31)) for axis in tiled}
    operand = Operand(value, dtype, _one_for_each(strides), is_strided=is_strided, groups=groups)
    return replace(operand, is_packed=offsets != as_declared)


def _unpacked(offset: Linear, tiled: Axes) -> Linear:
    """With each term in an element of its own."""
    terms = [axis.variable for axis in tiled if axis.reduces]
    for atom, weight in offset.terms.items():
        is_quotient = isinstance(atom, Apply) and atom.op == "floordiv" and atom.left in terms
        if (
            isinstance(atom, Apply)
            and is_quotient
            and 1 < (atom.right.value or 0) < _SMALLEST_GROUP
        ):
            offset += (atom.left - Linear(0, [(atom, 1)])) * weight
    return offset


def _slopes(offset: Linear | None, tiled: Axes) -> dict[NestAxis, Linear] | None:
    if offset is None:
        return None
    slopes = {axis: axis.slope(offset) for axis in tiled if axis.moves(offset)}
    steady = {
        a: s for a, s in slopes.items() if s is not None and not any(t.moves(s) for t in tiled)
    }
    return steady if len(steady) == len(slopes) else None


def _one_for_each(strides: Mapping[NestAxis, Linear]) -> tuple[Dimension, ...]:
    order = sorted(strides, key=lambda axis: -max(map(abs, strides[axis].bounds)))
    return tuple(Dimension(axis.variable, strides[axis], {axis: 1}) for axis in order)
