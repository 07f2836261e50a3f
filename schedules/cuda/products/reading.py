"""Reads a contraction as a batch of matrix products, and picks the engine for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, index, ir, new_buffer, tirx
from compiler_ops.schedules.attention.formulas import follows
from compiler_ops.schedules.candidate import Decline, Workload
from compiler_ops.schedules.cuda.products.code import Code, digits, for_each
from compiler_ops.schedules.cuda.products.engines import TensorCores
from compiler_ops.schedules.cuda.products.factors import (
    Factor,
    alignments,
    is_exact_in,
    peeled,
    read_factor,
)
from compiler_ops.schedules.cuda.products.totals import LANES
from compiler_ops.schedules.loops import size_of
from compiler_ops.schedules.products import Contraction, Dimension, at, size, span, unravel
from compiler_ops.schedules.writer import load
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES
from compiler_ops.targets.cuda.chips import find_gpu

Finish = Callable[[Code, Any, Any, Any, Any, ir.Expr], None]
"""Writes what is done with a total, given its split of the terms, its batch, its row and its column."""

_WORTH_PACKING = 1024
"""The rows or columns that must reuse an operand, for a launch that reorders it to pay."""


@dataclass(frozen=True)
class Product:
    """The first operand follows the rows, and the second the columns, along which the result runs."""

    name: str
    batch: tuple[Dimension, ...]
    rows: tuple[Dimension, ...]
    columns: tuple[Dimension, ...]
    terms: tuple[Dimension, ...]
    operands: tuple[ir.Expr, ir.Expr]
    total: ir.Var
    finish: tirx.BufferStore

    @classmethod
    def of(cls, name: str, found: Contraction) -> "Product":
        first, second = found.operands
        rows = tuple(x for x in found.spatial if first.follows(x) and not second.follows(x))
        columns = tuple(x for x in found.spatial if second.follows(x) and not first.follows(x))
        batch = tuple(x for x in found.spatial if x not in (*rows, *columns))
        if not found.reduced:
            raise Decline("each sum has one term")
        operands = first.value, second.value
        product = cls(
            name, batch, rows, columns, found.reduced, operands, found.total, found.finish
        )
        last = next((x for x in reversed(found.spatial) if x not in batch), None)
        return product.transposed() if last in rows else product

    def transposed(self) -> "Product":
        return replace(self, rows=self.columns, columns=self.rows, operands=self.operands[::-1])

    def factors(self, types: Sequence[str]) -> tuple[Factor, Factor]:
        first, second = (
            read_factor(value, side, self.terms, self.batch, dtype)
            for value, side, dtype in zip(
                self.operands, (self.rows, self.columns), types, strict=True
            )
        )
        return first, second

    def store(
        self, code: Code, split: Any, batch: Any, row: Any, column: Any, total: ir.Expr
    ) -> None:
        """The `Finish` of whole sums."""
        place = {identity(self.total): total}
        for position, axes in ((batch, self.batch), (row, self.rows), (column, self.columns)):
            place |= unravel(index(position), axes)
        code.emit(at(self.finish, place))

    def launches(
        self, splits: Any, gate: Any, write: Callable[[Finish], tirx.Stmt]
    ) -> list[tirx.Stmt]:
        """Where the terms are split among blocks, a second launch adds their totals, in a fixed order."""
        if isinstance(splits, int) and splits == 1:
            return [write(self.store)]
        shape, dtype = (
            [size(self.batch) * gate, size(self.rows), size(self.columns)],
            dtype_of(self.total),
        )
        partials = new_buffer(f"{self.name}_partials", [splits, *shape], dtype)
        launches = [write(lambda code, *place: code.store(partials, place[:-1], place[-1]))]
        with for_each(launches, f"{self.name}_join", shape[0] * shape[1] * shape[2]) as (
            code,
            number,
        ):
            place, total = digits(number, *shape[1:]), load(code.filled("total", [1], dtype), [0])
            with code.rolled("split", splits, unroll=8) as split:
                code.set(total, tirx.Add(total, load(partials, [split, *place])))
            self.store(code, 0, *place, total)  # type: ignore[call-arg]
        return launches


def lanes_for(
    store: tirx.BufferStore, columns: Sequence[Dimension], axes: Sequence[Dimension]
) -> int:
    """A lane finishes several totals only if they can be stored as a word."""
    if not isinstance(size(columns[1:]), int):
        return 1
    fixed = (need.value for need in alignments(store, columns, axes))
    return LANES if all(value is None or value % LANES == 0 for value in fixed) else 1


def tensor_cores_for(operands: Sequence[ir.Expr], total: str, workload: Workload) -> TensorCores:
    """Declines unless they can take the operands with no loss that was not asked for."""
    cores = [peeled(operand)[0] for operand in operands]
    is_old = find_gpu(workload.target.name).capability < 80
    if total == "int32":
        first, second = map(dtype_of, cores)
        if {first, second} <= {"int8", "uint8"}:
            return TensorCores((first, second))
        raise Decline(f"its factors are {first} and {second}; the tensor cores take 8-bit integers")
    if total != "float32":
        raise Decline(f"it adds in {total}; the tensor cores add in float32 or int32")
    exact = [half for half in ("float16", "bfloat16") if all(is_exact_in(x, half) for x in cores)]
    if not exact and workload.prefer != "fast":
        raise Decline(
            "its factors are not both float16 or both bfloat16, and TF32, which would round them, "
            'needs compile(prefer="fast")'
        )
    dtype = exact[0] if exact else "float32"
    if is_old and dtype != "float16":
        raise Decline("sm_75 has no tensor cores for bfloat16 or TF32")
    return TensorCores((dtype, dtype))


def with_channels_last(product: Product, types: Sequence[str]) -> Product:
    """Take a convolution's terms tap by tap, so that a tile has one padding test and one stride."""
    if len(product.terms) < 2 or all(factor.run for factor in product.factors(types)):
        return product
    positions = [
        x for load_ in find_all(list(product.operands), ir.TensorLoad) for x in load_.indices
    ]
    sliding = [x for x in positions if follows(x, (*product.rows, *product.columns))]
    guards = [guard for operand in product.operands for guard in peeled(operand)[1]]
    word = VECTOR_BYTES // dtypes.itemsize(types[0])
    for axis in reversed(product.terms):
        if axis.span % word == 0 and not follows([sliding, guards], [axis]):
            others = tuple(x for x in product.terms if x is not axis)
            return replace(product, terms=(*others, axis))
    return product


def with_filters_packed(
    product: Product, types: Sequence[str], launches: list[tirx.Stmt]
) -> Product:
    """If a small, plain operand has its terms in another order, add a launch that reorders it."""
    sides, operands = (product.rows, product.columns), list(product.operands)
    for number, factor in enumerate(product.factors(types)):
        axes = (*product.batch, *factor.side, *factor.terms)
        is_plain = (
            factor.converted is None
            and isinstance(factor.fetched, ir.TensorLoad)
            and not factor.guards
        )
        if (
            factor.run
            or not is_plain
            or len(factor.terms) < 2
            or span(sides[1 - number]) < _WORTH_PACKING
        ):
            continue
        used = [axis for axis in axes if follows(factor.fetched, [axis])]
        count = size(used)
        if not isinstance(count, int) or count > size_of(factor.fetched.source):  # It has windows.
            continue
        packed = new_buffer(
            f"{factor.fetched.source.name}_packed", [x.extent for x in used], factor.dtype
        )
        element = load(packed, [axis.var for axis in used])
        if read_factor(element, factor.side, factor.terms, product.batch, factor.dtype).run:
            with for_each(launches, str(packed.name), count) as (code, position):
                place = unravel(position, used)
                code.set(at(element, place), at(factor.fetched, place))
            operands[number] = element
    return replace(product, operands=(operands[0], operands[1]))
