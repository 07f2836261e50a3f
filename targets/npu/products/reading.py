"""Reads a loop nest as a product of two matrices, each of whose sides may be several axes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, ir, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.linear import Linear, linear_form, offset_of
from compiler_ops.targets.npu.nests import Nest, NestAxis, combine_of
from compiler_ops.targets.npu.products.operands import Axes, Operand, read_operand, unwidened

_TOTALS = {"float32": (*dtypes.HALVES, "float32"), "int32": ("int8",)}
"""The operands that the matrix unit takes for each dtype of total."""


@dataclass(frozen=True)
class Product:
    """For each place in `batch`: `[rows, depth]` times `[columns, depth]`, then the attached maps."""

    nest: Nest
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes
    factors: tuple[ir.Expr, ir.Expr]
    dtype: str
    """Of both operands, as the matrix unit takes them."""

    @property
    def total_dtype(self) -> str:
        return "int32" if self.dtype == "int8" else "float32"

    def swapped(self) -> "Product":
        return replace(self, rows=self.columns, columns=self.rows, factors=self.factors[::-1])

    @cached_property
    def left(self) -> Operand:
        return read_operand(
            self.factors[0], self.dtype, self.nest.bindings, (*self.run, *self.depth)
        )

    @cached_property
    def right(self) -> Operand:
        tiled = (*self.columns[-1:], *self.depth)
        return read_operand(self.factors[1], self.dtype, self.nest.bindings, tiled)

    @cached_property
    def run(self) -> Axes:
        """The last rows that the epilogue's arrays all walk as one axis, so a tile may span them."""
        run = self.rows[-1:]
        for outer in self.rows[-2::-1]:
            inner = run[0]
            slopes = [(outer.slope(at), inner.slope(at)) for at in self._offsets]
            if inner.extent.value is None or any(
                long is None or short is None or long != short * inner.extent
                for long, short in slopes
            ):
                break
            run = (outer, *run)
        return run

    @cached_property
    def stores_along_rows(self) -> bool:
        """Whether neighbouring rows, and not columns, are neighbours in the result."""
        return bool(self.rows) and self.rows[-1].stride(self.stored_at) == 1

    @cached_property
    def stored_at(self) -> Linear:
        store = self.nest.block.body
        offset = offset_of(store.buffer, store.indices, self.nest.bindings)
        assert offset is not None
        return offset

    @cached_property
    def _offsets(self) -> list[Linear]:
        found = [
            offset_of(load.source, load.indices, self.nest.bindings_of(block))
            for block in self.nest.blocks[1:]
            for load in find_all(block.body, ir.TensorLoad)
        ]
        return [self.stored_at, *(offset for offset in found if offset is not None)]


def read_product(nest: Nest) -> Product:
    """Raises `UnsupportedError` with the reason why the matrix unit cannot do the nest."""
    block = nest.block
    term = unwidened(block.body.value.b) if combine_of(block) == "add" else None
    if not isinstance(term, tirx.Mul) or getattr(block.init.value, "value", None) != 0:
        raise UnsupportedError("it is not a sum of products of two operands")
    dtype = operand_dtype(term.a, term.b, str(block.body.buffer.ty.dtype))
    spatial = [axis for axis in nest.steps if not axis.reduces]
    left, right = (set(_followed(factor, spatial, nest.bindings)) for factor in (term.a, term.b))
    rows, columns = (tuple(a for a in spatial if a in own) for own in (left - right, right - left))
    batch = tuple(axis for axis in spatial if axis not in (*rows, *columns))
    depth = tuple(axis for axis in nest.steps if axis.reduces)
    product = Product(nest, batch, rows, columns, depth, (term.a, term.b), dtype)
    if not depth:
        raise UnsupportedError("its sums have one term")
    if not (rows or columns):
        raise UnsupportedError("no element of an operand is used twice")
    if all(axis.stride(product.stored_at) != 1 for axis in (*rows[-1:], *columns[-1:])):
        raise UnsupportedError("neighbouring results share neither operand")
    return product


def operand_dtype(a: ir.Expr, b: ir.Expr, total: str) -> str:
    """The narrowest dtype that holds both factors, of those that a matrix unit takes."""
    kinds = {dtype_of(unwidened(factor)) for factor in (a, b)}
    dtype = kinds.pop() if len(kinds) == 1 and kinds <= set(_TOTALS.get(total, ())) else total
    if dtype not in _TOTALS.get(total, ()):
        raise UnsupportedError(
            f"it multiplies {total}, and the unit takes float32, 16-bit floats and int8"
        )
    return dtype


def _followed(factor: ir.Expr, axes: Sequence[NestAxis], known: Mapping[int, Linear]) -> Axes:
    """Indices count in their normal form, in which a group's number does not follow its members."""
    indices = [index for load in find_all(factor, ir.TensorLoad) for index in load.indices]
    forms = [(index, form) for index in indices if (form := linear_form(index, known)) is not None]
    in_forms = find_all([index for index, _ in forms], ir.Var)
    others = Counter(map(identity, find_all(factor, ir.Var))) - Counter(map(identity, in_forms))
    used = [*(form for _, form in forms), *(known[key] for key in others if key in known)]
    return tuple(axis for axis in axes if any(map(axis.moves, used)))
