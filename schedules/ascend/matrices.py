"""Arranges a sum of products as the two strided matrices that the Cube can load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, ir, tirx, tvm_ffi
from compiler_ops.schedules.ascend.indices import Indices
from compiler_ops.schedules.ascend.packing import Window, pack, windows_of
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.npu.blocks import new_axis
from compiler_ops.schedules.products import Contraction, Dimension, Operand, at, size, span, unravel
from compiler_ops.targets.npu.products.operands import unwidened

Axes = tuple[Dimension, ...]

_FEWEST_PRODUCTS = 512
_FEWEST_PAIRS = 8
_SMALLEST_GROUP = 16
# An image whose rows are shorter is loaded faster with its channels last.
_LONG_ROW = 128
# An operand that this many results use is worth storing, since each tile would compute it again.
_MUCH_REUSED = 512


@dataclass(frozen=True)
class Factor:
    value: ir.Expr
    side: Axes
    is_transposed: bool = False
    """Whether the side, and not the terms, runs along its memory."""
    is_streamed: bool = False


@dataclass(frozen=True)
class Matrices:
    batch: Axes
    factors: tuple[Factor, ...]
    """That of the rows, then that of the columns, along which the result is stored."""
    depth: Axes
    total: ir.Var
    finish: tirx.BufferStore
    stages: tuple[tirx.Stmt, ...] = ()
    """Those that pack operands."""

    @property
    def dtype(self) -> str:
        return dtype_of(self.factors[0].value)

    @property
    def spatial(self) -> Axes:
        return *self.batch, *self.factors[0].side, *self.factors[1].side

    @property
    def formulas(self) -> list[ir.Expr | tirx.Stmt]:
        return [self.finish, *(factor.value for factor in self.factors)]

    def at(self, place: dict[int, ir.Expr]) -> "Matrices":
        factors = tuple(replace(x, value=at(x.value, place)) for x in self.factors)
        return replace(self, factors=factors, finish=at(self.finish, place))


def arranged(names: Sequence[str], found: Contraction, indices: Indices) -> Matrices:
    """`names` are for the stages that pack the two operands, if they need them."""
    matrices = _with_roles(found)
    indices.add((*matrices.spatial, *matrices.depth))
    flipped = {w.tap for x in _windows(matrices, indices) for w in x if w.dilation < 0}
    matrices = matrices.at({tap.key: tap.extent - 1 - tap.var for tap in flipped})
    windows = _windows(matrices, indices)
    if any(window.dilation < 0 for own in windows for window in own):
        raise Decline("its operands slide past each other in opposite directions")
    for own, other in zip(windows, matrices.factors[::-1], strict=True):
        channels = [axis for axis in matrices.depth if all(axis is not x.tap for x in own)]
        if own and span((*other.side, *channels)) < _FEWEST_PAIRS:
            raise Decline(f"its filters times their channels are fewer than {_FEWEST_PAIRS}")
    taps = [window.tap for own in windows for window in own]
    if taps:
        matrices = replace(
            matrices, depth=tuple(sorted(matrices.depth, key=lambda x: x not in taps))
        )
    else:
        matrices = _fused(_with_contiguous_terms_last(matrices, indices), indices)
    for number, own in enumerate(windows):
        matrices = _loadable(names[number], matrices, number, own, indices)
    return _fused(matrices, indices)


def _with_roles(found: Contraction) -> Matrices:
    left, right = found.operands
    rows, columns = (
        tuple(axis for axis in found.spatial if own.follows(axis) and not other.follows(axis))
        for own, other in ((left, right), (right, left))
    )
    if not found.reduced:
        raise Decline("its sums have one term")
    if not (rows or columns):
        raise Decline("no element of an operand is used twice")
    if found.spatial[-1] not in (*rows, *columns):
        raise Decline("neighbouring results share neither operand")
    if span((*rows, *columns, *found.reduced)) < _FEWEST_PRODUCTS:
        raise Decline(f"its matrices take fewer than {_FEWEST_PRODUCTS} multiplications")
    values = as_the_cube_takes([operand.value for operand in found.operands], found.dtype)
    factors = tuple(map(Factor, values, (rows, columns)))
    batch = tuple(axis for axis in found.spatial if axis not in (*rows, *columns))
    finish = tvm_ffi.structural_map(found.finish, (tirx.Cast, _unless_idle))
    order = 1 if found.spatial[-1] in columns else -1
    return Matrices(batch, factors[::order], found.reduced, found.total, finish)


def _unless_idle(cast: tirx.Cast) -> ir.Expr:
    return cast.value if dtype_of(cast) == dtype_of(cast.value) else cast


def as_the_cube_takes(values: Sequence[ir.Expr], total: str) -> list[ir.Expr]:
    """In the narrowest dtype that holds both exactly."""
    narrow = [_without_cast_from_bytes(unwidened(value)) for value in values]
    kinds = set(map(dtype_of, narrow))
    if total == "int32" and kinds == {"int8"}:
        return narrow
    if total != "float32":
        factors = " by ".join(dtype_of(unwidened(value)) for value in values)
        raise Decline(
            f"it sums {factors} in {total}; the Cube sums floats in float32, and int8 in int32"
        )
    floats = kinds - {"int8", "uint8"} or {"float16"}
    dtype = floats.pop() if len(floats) == 1 and floats <= set(dtypes.HALVES) else total
    return [value.astype(dtype) for value in narrow]


def _without_cast_from_bytes(value: ir.Expr) -> ir.Expr:
    is_exact = isinstance(value, tirx.Cast) and dtype_of(value) in dtypes.FLOATS
    return value.value if is_exact and dtype_of(value.value) in ("int8", "uint8") else value


def _windows(matrices: Matrices, indices: Indices) -> list[list[Window]]:
    return [windows_of(x.value, x.side, matrices.depth, indices) for x in matrices.factors]


def _with_contiguous_terms_last(matrices: Matrices, indices: Indices) -> Matrices:
    main = Operand(max(matrices.factors, key=lambda factor: span(factor.side)).value).largest_load
    if main is None:
        return matrices
    depth = sorted(matrices.depth, key=lambda axis: -indices.typical_stride(main, axis))
    return replace(matrices, depth=tuple(depth))


def _fused(matrices: Matrices, indices: Indices) -> Matrices:
    """With one axis for any two that everything walks as one."""
    groups = [*(factor.side for factor in matrices.factors), matrices.depth]
    for number, axes in enumerate(groups):
        for at_ in range(len(axes) - 1):
            pair = axes[at_ : at_ + 2]
            if not indices.runs_on(matrices.formulas, *pair):
                continue
            both = new_axis(str(pair[0].var.name), size(pair), span(pair))
            indices.add([both])
            joined = matrices.at(unravel(both.var, pair))
            # The divisions that this brings do not always cancel where extents are open.
            if not indices.is_steady(joined.formulas, both):
                continue
            groups[number] = *axes[:at_], both, *axes[at_ + 2 :]
            factors = tuple(
                replace(x, side=own) for x, own in zip(joined.factors, groups, strict=False)
            )
            return _fused(replace(joined, factors=factors, depth=groups[-1]), indices)
    return matrices


def _loadable(
    name: str, matrices: Matrices, number: int, windows: Sequence[Window], indices: Indices
) -> Matrices:
    factor, other, depth = (
        matrices.factors[number],
        matrices.factors[1 - number].side,
        matrices.depth,
    )
    stages = matrices.stages
    found = as_it_lies(factor, depth, indices)
    if found is None or (windows and found.is_transposed and factor.side[-1].span < _LONG_ROW):
        main = Operand(factor.value).largest_load
        strides = (indices.typical_stride(main, axes[-1]) for axes in (factor.side, depth))
        is_transposed = bool(factor.side and not windows and main is not None) and next(
            strides
        ) < next(strides)
        is_reused = span(other) > _MUCH_REUSED or not (
            isinstance(size(other), int) or isinstance(size(factor.side), int)
        )
        if len(depth) == 1 and len(factor.side) <= 1 and not (windows or is_reused):
            found = replace(factor, is_transposed=is_transposed, is_streamed=True)
        else:
            split = max(0, len(factor.side) - 2) if is_transposed else len(factor.side)
            order = *matrices.batch, *factor.side[:split], *depth, *factor.side[split:]
            stage, load = pack(name, factor.value, order, windows)
            found, stages = as_it_lies(Factor(load, factor.side), depth, indices), (*stages, stage)
    if found is None:
        raise Decline("neither its windows nor their positions are contiguous")
    factors = tuple(found if old is factor else old for old in matrices.factors)
    return replace(matrices, factors=factors, stages=stages)


def as_it_lies(factor: Factor, depth: Axes, indices: Indices) -> Factor | None:
    """If it is an array whose rows a copy can follow."""
    if not isinstance(factor.value, ir.TensorLoad):
        return None
    tiled = *factor.side, *depth
    strides = [indices.stride(factor.value, axis, tiled) for axis in tiled]
    steady = [x for x in strides if x is not None and x.bounds[0] >= 0 and x.value != 0]
    if len(steady) < len(tiled):
        return None
    if steady[-1].value == 1:
        return factor
    is_transposed = factor.side and steady[len(factor.side) - 1].value == 1
    return replace(factor, is_transposed=True) if is_transposed else None


def group_of(factor: Factor, axis: Dimension) -> int:
    """The terms that share a scale, say, or 0. Those that share a byte are looked up on chip."""
    sizes = [n for n in Operand(factor.value).divisors_of(axis) if n % _SMALLEST_GROUP == 0]
    return math.gcd(*sizes) if factor.is_streamed else 0
