"""How an operand of a product is fetched from global memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import (
    choice_of,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    static,
    tirx,
    tvm_ffi,
)
from compiler_ops.schedules.attention.formulas import as_expression, follows
from compiler_ops.schedules.loops import USUAL_EXTENT, size_of
from compiler_ops.schedules.products import Dimension, offset_in
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES
from compiler_ops.targets.linear import Linear, linear_form, symbol_of

_LEAST_COPY_BYTES = 4
_BYTES = ("int8", "uint8", "bool")
_HELD_BY = {
    **dict.fromkeys(dtypes.HALVES, _BYTES),
    "float32": (*_BYTES, "int16", "uint16", *dtypes.HALVES),
    "float64": (*_BYTES, "int16", "uint16", "int32", *dtypes.HALVES, "float32"),
    "int32": (*_BYTES, "int16", "uint16"),
}
"""For some dtypes, the others whose every value they have."""


@dataclass(frozen=True, eq=False)
class Factor:
    """An operand as a matrix of its `side`, the rows or the columns, by the `terms`.

    An element is zero unless the `guards` hold, as in a convolution's padding. Else it is `fetched`,
    which a prologue may then turn into `converted`, an expression of `raw`.
    """

    side: tuple[Dimension, ...]
    terms: tuple[Dimension, ...]
    dtype: str
    """Of its shared tile."""
    guards: tuple[ir.Expr, ...]
    fetched: ir.Expr
    raw: ir.Var
    converted: ir.Expr | None
    along_terms: bool
    """Whether neighbours in memory are terms, and not rows or columns."""
    run: int = 0
    """The elements of one asynchronous copy, or 0 if they are gathered one by one."""
    multiples: tuple[ir.Expr, ...] = ()
    """Open extents that must be multiples of `run`, or the copies would be misaligned."""

    @property
    def is_transposed(self) -> bool:
        """Whether a line of its tile is a term. A thread gathers a word of one line, across memory."""
        return self.along_terms != bool(self.run)

    @property
    def is_direct(self) -> bool:
        return bool(self.run) and self.converted is None

    @property
    def has_cheap_steps(self) -> bool:
        """Whether the addresses of a gathered word take few registers, which leaves some to fetch it early."""
        axes = self.side if self.along_terms else self.terms
        word = VECTOR_BYTES // dtypes.itemsize(self.dtype)
        shapes = [load.source.ty.shape for load in find_all(self.fetched, ir.TensorLoad)]
        if word == VECTOR_BYTES and any(
            static(n) is None for shape in shapes for n in list(shape)[1:]
        ):
            return False
        return len(axes) < 2 or (isinstance(axes[-1].extent, int) and axes[-1].extent % word == 0)

    def gathered(self) -> "Factor":
        return replace(self, run=0, multiples=())


def read_factor(
    value: ir.Expr,
    side: Sequence[Dimension],
    terms: Sequence[Dimension],
    batch: Sequence[Dimension],
    dtype: str,
) -> Factor:
    core, guards = peeled(value)
    main = main_load(core)
    fetched = core.astype(dtype) if main is None else main
    raw, converted = tirx.Var("raw", dtype_of(fetched)), None
    if main is not None and not (main.same_as(core) and dtype_of(main) == dtype):
        named = (ir.TensorLoad, lambda load: raw if tvm_ffi.structural_equal(load, main) else load)
        converted = without_idle_casts(tvm_ffi.structural_map(core, named)).astype(dtype)
    axes = (*batch, *side, *terms)
    loads = [main] if main is not None else find_all(core, ir.TensorLoad)[:1]
    along_terms = all(distance(x, terms, axes) < distance(x, side, axes) for x in loads)
    factor = Factor(
        tuple(side), tuple(terms), dtype, tuple(guards), fetched, raw, converted, along_terms
    )
    if main is None:
        return factor
    size = dtypes.itemsize(dtype_of(main))
    for along_terms in (factor.along_terms, not factor.along_terms):
        needs = alignments(main, terms if along_terms else side, axes, guards)
        run = math.gcd(
            VECTOR_BYTES // max(size, dtypes.itemsize(dtype)),
            *(need.constant for need in needs if need.value is not None),
        )
        if run * size >= _LEAST_COPY_BYTES and needs != [Linear(1)]:
            multiples = tuple(as_expression(need) for need in needs if need.factors[0] % run)
            return replace(factor, along_terms=along_terms, run=run, multiples=multiples)
    return factor


def is_exact_in(value: ir.Expr, dtype: str) -> bool:
    """Whether `dtype` holds it. Arithmetic on 16-bit floats has float32's bits until a cast rounds it."""
    own = dtype_of(value)
    if own in _HELD_BY.get(dtype, ()) or (own == dtype and dtype not in dtypes.HALVES):
        return True
    if isinstance(value, tirx.FloatImm):
        return own == dtype or value.value == 0
    if isinstance(value, tirx.Cast):
        return own == dtype or (is_exact_in(value.value, own) and is_exact_in(value.value, dtype))
    if choice := choice_of(value):
        return all(is_exact_in(arm, dtype) for arm in choice[1:])
    return isinstance(value, ir.TensorLoad) and own == dtype


def peeled(value: ir.Expr) -> tuple[ir.Expr, list[ir.Expr]]:
    """Without the casts that change no number, and the tests of indices without which it is zero."""
    guards: list[ir.Expr] = []
    while True:
        choice = choice_of(value)
        if isinstance(value, tirx.Cast) and is_exact_in(value.value, dtype_of(value)):
            value = value.value
        elif choice and _is_zero(choice[2]) and not find_all(choice[0], ir.TensorLoad):
            guards.append(choice[0])
            value = choice[1]
        else:
            return value, guards


def without_idle_casts(value: ir.Expr) -> ir.Expr:
    """An int8 weight goes straight to float32, say, and not by way of float16."""

    def direct(cast: tirx.Cast) -> ir.Expr:
        inner = cast.value
        is_idle = isinstance(inner, tirx.Cast) and is_exact_in(inner.value, dtype_of(inner))
        is_plain = dtype_of(cast) == "float32" and is_idle and dtype_of(inner) in dtypes.HALVES
        return inner.value.astype("float32") if is_plain else cast

    return tvm_ffi.structural_map(value, (tirx.Cast, direct))


def main_load(value: ir.Expr) -> ir.TensorLoad | None:
    """Of the loads that are always made and can be made early, the one from the largest array."""
    lazy = [x for x in find_all(value, ir.Call) if choice_of(x)]
    loads = find_all(value, ir.TensorLoad)
    inner = set(map(identity, find_all([lazy, [x.indices for x in loads]], ir.TensorLoad)))
    names = [let.var for let in find_all(value, tirx.Let)]
    free = [x for x in loads if identity(x) not in inner and not follows(x, names)]
    largest = max((size_of(x.source) for x in loads), default=0)
    return next((x for x in free if size_of(x.source) == largest), None)


def alignments(
    access: Any,
    walked: Sequence[Dimension],
    axes: Sequence[Dimension],
    guards: Sequence[ir.Expr] = (),
) -> list[Linear]:
    """What a run's length must divide, for each run of a walk to be contiguous and aligned."""
    known = _variables(access, axes)
    offset, length = offset_in(access, known), Linear(1)
    if offset is None:
        return [length]
    for axis in reversed(walked):
        symbol, extent = symbol_of(known[axis.key]), linear_form(index(axis.extent), known)
        if extent is None or offset.slope(symbol) != length or follows(list(guards), [axis]):
            break
        offset, length = offset.substitute({symbol: Linear()}), length * extent
    if length.value == 1:
        return [length]
    moving = {symbol_of(known[axis.key]) for axis in axes}
    needs = [length, Linear(offset.constant)]
    for term in offset.terms.items():
        number, parts = Linear(0, [term]).factors
        fixed = (part for part in parts if moving.isdisjoint(part.symbols))
        needs.append(math.prod(fixed, start=Linear(number)))
    return list(dict.fromkeys(needs))


def distance(access: Any, walked: Sequence[Dimension], axes: Sequence[Dimension]) -> float:
    """Roughly, how far apart the first elements of a walk lie. A short axis counts as further."""
    known = _variables(access, axes)
    offset = offset_in(access, known)
    if not walked or walked[-1].span < 2:
        return math.inf
    if offset is None:  # An index comes from data, as an embedding's row does.
        return 1 if follows(list(access.indices)[-1:], walked[-1:]) else math.inf
    steps = min(walked[-1].span - 1, VECTOR_BYTES)
    origin = defaultdict(lambda: USUAL_EXTENT, {axis.key: 0 for axis in axes})
    start = offset.evaluate(origin)
    origin[walked[-1].key] = steps
    return (
        abs(offset.evaluate(origin) - start) / steps * (1 if steps == VECTOR_BYTES else 4)
        or math.inf
    )


def _variables(access: Any, axes: Sequence[Dimension]) -> dict[int, Linear]:
    buffer = access.source if isinstance(access, ir.TensorLoad) else access.buffer
    indices = [x for x in access.indices if not find_all(x, ir.TensorLoad)]
    found = find_all([buffer.ty.shape, indices, [index(axis.extent) for axis in axes]], ir.Var)
    known = {identity(var): Linear.variable(var) for var in found}
    for axis in axes:
        last = axis.extent - 1 if isinstance(axis.extent, int) else math.inf
        known[axis.key] = Linear.variable(axis.var, 0, max(last, 1))
    return known


def _is_zero(value: ir.Expr) -> bool:
    while isinstance(value, tirx.Cast):
        value = value.value
    return isinstance(value, tirx.FloatImm | tirx.IntImm) and value.value == 0
