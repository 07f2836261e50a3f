"""A sort: its keys as unsigned numbers in the wanted order, and its plain loops, a heap sort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, find_all, index, ir, literal, static, tirx
from compiler_ops.schedules.products import Dimension, Place, at
from compiler_ops.schedules.writer import Writer, load


@dataclass(frozen=True, eq=False)
class Sort:
    """Along `axes[axis]`, `order` gets the int32 positions of the first `count` keys.

    Equal keys keep their order in either direction. NaN is the largest, and the zeros are equal.
    """

    axes: tuple[Dimension, ...]
    """Those of the keys."""
    axis: int
    descending: bool
    key: ir.Expr
    order: ir.Var
    keys: ir.Var | None = None
    """If there is one, it gets the sorted keys, and `order` is not written."""

    @property
    def along(self) -> Dimension:
        return self.axes[self.axis]

    @property
    def rows(self) -> list[Dimension]:
        return [axis for axis in self.axes if axis is not self.along]

    @property
    def count(self) -> Any:
        """No more than there are keys in a row."""
        extent = self.order.ty.shape[self.axis]
        return extent if static(extent) is None else int(extent)

    @property
    def key_bytes(self) -> int:
        return dtypes.itemsize(dtype_of(self.key))

    @property
    def rank_dtype(self) -> str:
        return "uint64" if self.key_bytes == 8 else "uint32"

    def rank(self, code: Writer, row: Place, position: Any) -> ir.Var:
        return self.rank_of(code, code.let("key", self.key_at(row, position)))

    def key_at(self, row: Place, position: Any) -> ir.Expr:
        return at(self.key, {**row, self.along.key: index(position)})

    def rank_of(self, code: Writer, key: ir.Var) -> ir.Var:
        """An unsigned number of `key_bytes` that is smaller for a key that comes earlier."""
        dtype, bits, wide = dtype_of(key), 8 * self.key_bytes, self.rank_dtype
        sign, ones = literal(2 ** (bits - 1), wide), literal(2**bits - 1, wide)
        if dtype in dtypes.FLOATS:
            raw = code.let("bits", tirx.reinterpret(f"uint{bits}", key).astype(wide))
            size = code.let("size", tirx.BitwiseAnd(raw, literal(2 ** (bits - 1) - 1, wide)))
            infinity = int(np.array(np.inf, dtypes.NUMPY[dtype]).view(f"uint{bits}"))
            signed = tirx.Select(tirx.EQ(raw, size), tirx.Add(sign, size), tirx.Sub(sign, size))
            rising = tirx.Select(tirx.GT(size, literal(infinity, wide)), ones, signed)
        elif dtype in dtypes.SIGNED:
            rising = tirx.BitwiseXor(key.astype(f"uint{bits}").astype(wide), sign)
        else:
            rising = key.astype(wide)
        return code.let("rank", tirx.BitwiseXor(rising, ones) if self.descending else rising)

    def key_of(self, code: Writer, rank: ir.Expr) -> ir.Expr:
        """A key that has this rank."""
        dtype, bits, wide = dtype_of(self.key), 8 * self.key_bytes, self.rank_dtype
        sign, ones = literal(2 ** (bits - 1), wide), literal(2**bits - 1, wide)
        rising = code.let("rising", tirx.BitwiseXor(rank, ones) if self.descending else rank)
        plain = tirx.BitwiseXor(rising, sign)
        if dtype in dtypes.FLOATS:
            raw = tirx.Select(tirx.LT(rising, sign), tirx.Sub(literal(0, wide), rising), plain)
            return tirx.reinterpret(dtype, raw.astype(f"uint{bits}"))
        return (plain if dtype in dtypes.SIGNED else rising).astype(dtype)

    def slot(self, row: Place, number: Any) -> ir.TensorLoad:
        """An element of the result."""
        place = {**row, self.along.key: number}
        return load(self.written[0], [place[axis.key] for axis in self.axes])

    @property
    def formulas(self) -> list[ir.Expr]:
        return [self.key]

    @property
    def written(self) -> list[ir.Var]:
        return [self.order if self.keys is None else self.keys]

    def changed(self, change: Callable[[Any], Any]) -> "Sort":
        """With the formula of the keys changed."""
        return replace(self, key=change(self.key))

    def write_plainly(self, code: Writer, row: Place) -> None:
        """`order` is a heap with the latest key on top. Each step sinks one position into it.

        The steps build it, offer it each further key, and then take it apart from the top.
        """
        count, length = index(self.count), index(self.along.extent)
        with code.nest([replace(self.along, extent=length + count)]) as steps:
            step = steps[self.along.key]
            size = code.let("size", tirx.min(count, count + length - 1 - step))
            first = tirx.Select(step < count, count - 1 - step, step)
            last = self.slot(row, tirx.min(size, count - 1))
            position = code.let(
                "position", tirx.if_then_else(step < length, first, last.astype(INDEX))
            )
            item = self.rank(code, row, position), position
            hole = code.variable("hole", tirx.max(count - 1 - step, index(0)))
            enters = code.variable("enters", tirx.GT(size, index(0)))
            with code.when([step >= length]):
                code.set(last, self.slot(row, 0))
            with code.when([step >= count, step < length]):
                code.set(enters, comes_before(item, self._entry(code, row, 0)))
            with code.when([enters]):
                self._sink(code, row, item, hole, size)

    def _sink(self, code: Writer, row: Place, item: Any, hole: Any, size: ir.Var) -> None:
        sinks = code.variable("sinks", tirx.const(True))
        with code.repeat_while(tirx.And(sinks, hole * 2 + 1 < size)):
            children = [code.let("child", tirx.min(hole * 2 + n, size - 1)) for n in (1, 2)]
            a, b = (self._entry(code, row, child) for child in children)
            is_b = code.let("is_second", comes_before(a, b))
            later = [code.let("later", tirx.Select(is_b, y, x)) for x, y in zip(a, b, strict=True)]
            code.set(sinks, comes_before(item, later))
            with code.when([sinks]):
                code.set(self.slot(row, hole), later[1].astype("int32"))
                code.set(hole, tirx.Select(is_b, children[1], children[0]))
        code.set(self.slot(row, hole), item[1].astype("int32"))

    def _entry(self, code: Writer, row: Place, number: Any) -> tuple[ir.Var, ir.Var]:
        position = code.let("held", self.slot(row, number).astype(INDEX))
        return self.rank(code, row, position), position

    @staticmethod
    def of_plain(body: tirx.Stmt, axes: Sequence[Dimension], axis: int, descending: bool) -> "Sort":
        _, position, key, *_ = find_all(body, tirx.Bind)
        rows, order = list(axes[:-1]), find_all(body, tirx.BufferStore)[-1].buffer
        length = position.value.args[0].b
        along = length if static(length) is None else int(length)
        rows.insert(axis, replace(axes[-1], var=position.var, extent=along))
        return Sort(tuple(rows), axis, descending, key.value, order)


def comes_before(a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> ir.Expr:
    """Each is a rank and a position."""
    return tirx.Or(tirx.LT(a[0], b[0]), tirx.And(tirx.EQ(a[0], b[0]), tirx.LT(a[1], b[1])))
