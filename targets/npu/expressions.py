"""From TIR expressions to the graph of values.

An integer of 8 or 16 bits is held in an int32, which is all that most vector instructions take.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir, sym, tirx
from compiler_ops.errors import MissingDtypeError, UnsupportedError
from compiler_ops.targets.linear import Linear, linear_form, offset_of
from compiler_ops.targets.middle.arithmetic import clamped, wrapped
from compiler_ops.targets.middle.legaliser import Legaliser
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.gathers import Gather
from compiler_ops.targets.npu.values import Access, Graph, TileValue
from compiler_ops.targets.npu.windows import as_windows

MAX_TABLE = 4096
"""The most elements of an operand that is loaded once and then indexed on chip."""

_SHORT = ("int8", "uint8", "int16", "uint16")
_MAY_HAVE_HOLES = (*dtypes.FLOATS, "int8")
_TABLE_DTYPES = ("float32", "int32", *dtypes.HALVES)
# These need only what the scalar unit can do in float64.
_EMULATED = ("sqrt", "rsqrt", "floor", "ceil", "trunc", "round", "abs", "isnan")


def held_in(dtype: str) -> str:
    """The dtype of the value that stands for data of `dtype`."""
    return "int32" if dtype in _SHORT else dtypes.computed_in(dtype)


def storage_dtype(dtype: str, dialect: Dialect) -> str:
    """What memory is declared as. A dtype that the chip lacks can still be moved, as integers."""
    if dtype == "bfloat16" and not dialect.supports("cast", "bfloat16>float32"):
        return "int16"
    return {"bool": "uint8", "float64": "int64"}.get(dtype, dtype)


@dataclass(frozen=True, kw_only=True)
class Frame(Legaliser[TileValue]):
    """It also knows each buffer's array in global memory, or its value in this tile."""

    graph: Graph
    dialect: Dialect
    tensors: Mapping[int, tir.GlobalArray]
    is_vector: Callable[[TileValue], bool]
    results: Mapping[int, tuple[Linear, TileValue]] = field(default_factory=dict)
    """The buffers that this tile computes: the offset of its element of each, and the value."""
    leaves_holes: bool = True
    """Whether a guarded load may leave the lanes outside its tensor uninitialised."""
    axes: Sequence[tirx.IterVar] = ()

    @property
    def machine(self) -> str:
        return self.dialect.chip.name

    def held_in(self, dtype: str) -> str:
        return held_in(dtype)

    def offset(self, buffer: ir.Var, indices: Any) -> Linear | None:
        return offset_of(buffer, indices, self.indices)

    def constant(self, number: float, dtype: str) -> TileValue:
        return self.graph.constant(number, dtype)

    def index(self, form: Linear, dtype: str) -> TileValue:
        return self.graph.index(form, dtype)

    def compare_indices(self, op: str, a: Linear, b: Linear) -> TileValue:
        if op in ("eq", "ne"):
            return super().compare_indices(op, a, b)
        return self.graph.positive((b - a if op in ("lt", "le") else a - b) + (op in ("le", "ge")))

    def choose(self, condition: TileValue, then: ir.Expr, otherwise: ir.Expr) -> TileValue:
        return condition.where(self._arm(then), self._arm(otherwise))

    def function(self, name: str, *operands: TileValue) -> TileValue:
        is_on_data = not all(operand.on_host for operand in operands)
        if operands[0].dtype == "float64" and is_on_data and name not in _EMULATED:
            raise UnsupportedError(
                f"{self.machine} has no float64, and cannot compute {name} in it; cast "
                'the operands, as in alpha.astype("float32") for a run-time scalar, or ask for '
                'prefer="high_precision" in place of "ultrahigh_precision"'
            )
        return super().function(name, *operands)

    def cast(self, value: TileValue, source: str, dtype: str) -> TileValue:
        if dtype in dtypes.HALVES:
            self._require(dtype)
        is_exact_in_float32 = dtype == "float64" and source in _SHORT
        return super().cast(
            value.convert("float32") if is_exact_in_float32 else value, source, dtype
        )

    def reinterpret(self, expr: ir.Expr, dtype: str) -> TileValue:
        value, source = self.value(expr), dtype_of(expr)
        for half in {source, dtype}.intersection(dtypes.HALVES):
            self._require(half)
        if source in dtypes.HALVES:
            value = value.convert(source).bits_as("int16").convert("int32")
        if dtype in dtypes.HALVES:
            return wrapped(value, "int16").convert("int16").bits_as(dtype).convert("float32")
        return wrapped(value, dtype) if dtype in _SHORT else value.bits_as(dtype)

    def stored(self, expr: ir.Expr, tensor: tir.GlobalArray) -> TileValue:
        """`expr` as `tensor` holds it. A plain copy keeps its bits, and works in any dtype."""
        while isinstance(expr, tirx.Cast) and dtype_of(expr.value) == dtype_of(expr):
            expr = expr.value
        if isinstance(expr, ir.TensorLoad) and identity(expr.source) not in self.results:
            raw = self.load(expr)
            if raw.dtype == tensor.dtype:
                return raw
        return self.to_memory(self.value(expr), tensor)

    def to_memory(self, value: TileValue, tensor: tir.GlobalArray) -> TileValue:
        dtype = tensor.declared
        if _is_float64_workspace(tensor):
            return value.bits_as(tensor.dtype)
        self._require(dtype)
        if dtype == "uint16":
            return wrapped(value, "int16").convert("int16").bits_as(dtype)
        return value.convert(held_in(tensor.dtype)).convert(tensor.dtype)

    def load(self, load: ir.TensorLoad) -> TileValue:
        return self._read(load, may_widen=False)

    def loaded(self, load: ir.TensorLoad) -> TileValue:
        if identity(load.source) in self.results:
            offset, value = self.results[identity(load.source)]
            if offset != self.offset(load.source, load.indices):
                raise UnsupportedError(f"{load} is not the element that its tile computes")
            return value
        dtype = self._tensor(load).declared
        if _is_float64_workspace(self._tensor(load)):
            return self._read(load, may_widen=True).bits_as(dtype)
        self._require(dtype)
        raw = self._read(load, may_widen=True)
        if dtype == "uint16":
            return wrapped(raw.bits_as("int16").convert("int32"), dtype)
        return raw.convert(held_in(raw.dtype)).convert(held_in(dtype))

    def _tensor(self, load: ir.TensorLoad) -> tir.GlobalArray:
        if identity(load.source) not in self.tensors:
            raise UnsupportedError(f"{load.source.name} is read before it is computed")
        return self.tensors[identity(load.source)]

    def _require(self, dtype: str) -> None:
        if dtype in dtypes.FLOATS and storage_dtype(dtype, self.dialect) != dtype:
            raise MissingDtypeError(
                f"{self.dialect.chip.name} has no {dtype}; it can only move such elements, so "
                "cast the array, or ask for a result in a dtype that it has"
            )

    def _read(self, load: ir.TensorLoad, may_widen: bool) -> TileValue:
        graph, tensor = self.graph, self._tensor(load)
        offset = self.offset(load.source, load.indices)
        is_small = 0 < (tensor.size.value or 0) <= MAX_TABLE and tensor.dtype in _TABLE_DTYPES
        if offset is not None and graph.is_strided(offset):
            limits = self._limits(load, tensor) if self.guarded else ()
            # Single elements of a small operand, such as a filter's taps, share one copy of it.
            is_one_of_many = tensor.size.value != 1 and not any(a.moves(offset) for a in graph.tile)
            limits = None if limits and not self.leaves_holes else limits
            if limits is not None and not (is_small and is_one_of_many):
                return graph.load(Access(tensor, offset, limits))
        if offset is not None and (access := self._window(load, tensor, offset)) is not None:
            return graph.load(access)
        is_table = is_small and (may_widen or tensor.dtype not in dtypes.HALVES)
        is_quick = is_table and tensor.size.constant <= self.dialect.longest_quick_table
        if (gathered := Gather(self, load, tensor).value(may_widen, is_quick)) is not None:
            return gathered
        if offset is not None:
            inside = offset.minimum(tensor.size - 1).maximum(0) if self.guarded else offset
            index = graph.index(inside, "int32") if is_table else graph.position(inside, INDEX)
        else:
            index = self._index_from_data(load, tensor)
        if is_table:
            return graph.gather("table", tensor, index.convert("int32"), held_in(tensor.dtype))
        # An empty tensor has no element for a guarded index to be clamped to.
        only_if = [graph.positive(tensor.size)] * (self.guarded and tensor.size.bounds[0] <= 0)
        return graph.gather("gather", tensor, index, tensor.dtype, *only_if)

    def _window(
        self, load: ir.TensorLoad, tensor: tir.GlobalArray, offset: Linear
    ) -> Access | None:
        if self.graph.is_affine(offset):
            return None
        limits = []
        for expr, extent in zip(load.indices, tensor.shape, strict=True) if self.guarded else ():
            index, (low, high) = linear_form(expr, self.indices), self._bounds(expr)
            assert index is not None
            limits += [index + 1] * (low < 0) + [extent - index] * (high >= extent.bounds[0])
        if limits and not (self.leaves_holes and tensor.dtype in dtypes.FLOATS):
            return None
        granule = max(1, self.dialect.chip.alignment // dtypes.itemsize(tensor.dtype))
        tile = self.graph.tile
        is_whole = tile[-1] not in self.graph.shortened
        return as_windows(Access(tensor, offset, tuple(limits)), tile, granule, is_whole)

    def is_inside(self, expr: ir.Expr, extent: Linear) -> bool:
        """Whether an index is sure to be from 0 up to `extent`, under no guard."""
        own = next((axis for axis in self.axes if axis.var.same_as(expr)), None)
        if own is not None and self.form(own.dom.extent) == extent:
            return True
        if (form := self.form(expr)) is None:
            return False
        return any(
            low >= 0 and high < extent.bounds[0] for low, high in (form.bounds, self._bounds(expr))
        )

    def _bounds(self, expr: ir.Expr) -> tuple[int, int]:
        """Over the blocks' own axes, which are tighter than the loops that a split leaves."""
        analyzer = sym.Analyzer()
        for axis in self.axes:
            analyzer.bind(axis.var, axis.dom)
        bound = analyzer.const_int_bound(expr)
        return bound.min_value, bound.max_value

    def _index_from_data(self, load: ir.TensorLoad, tensor: tir.GlobalArray) -> TileValue:
        dtype = "int32" if tensor.size.bounds[1] < 2**31 else INDEX
        position = self.position_from_data(tensor.shape, load.indices, dtype)
        return clamped(position, self.index(tensor.size - 1, dtype)) if self.guarded else position

    def _arm(self, expr: ir.Expr) -> TileValue:
        """Vectors may compute on lanes that were never loaded. The scalar unit must not see them."""
        frame = replace(self, guarded=True)
        value = frame.value(expr)
        if any(
            not (part.axes and self.is_vector(part))
            or _takes_an_integer(part)
            or value.dtype == "bool"
            for part in _with_holes(value)
        ):
            return replace(frame, leaves_holes=False).value(expr)
        return value

    def _limits(self, load: ir.TensorLoad, tensor: tir.GlobalArray) -> tuple[Linear, ...] | None:
        """What keeps a guarded load inside its tensor, if that is a box within the tile."""
        limits = [
            slack
            for index, extent in self._axes_of(load, tensor)
            for slack in (index + 1, extent - index)
            if slack.bounds[0] <= 0
        ]
        for slack in limits:
            moving = [axis.stride(slack) for axis in self.graph.tile if axis.moves(slack)]
            # Lanes outside the box stay uninitialised, which an index or a divisor must not be.
            if len(moving) > 1 or None in moving or tensor.dtype not in _MAY_HAVE_HOLES:
                return None
            # Nor must an element that the scalar unit may spread along a row.
            offset = self.offset(load.source, load.indices)
            if moving and offset is not None and not self.graph.tile[-1].moves(offset):
                return None
        return tuple(limits)

    def _axes_of(self, load: ir.TensorLoad, tensor: tir.GlobalArray) -> list[tuple[Linear, Linear]]:
        """Each one's index and extent. Those that the tile walks as one count as one."""
        axes: list[tuple[Linear, Linear]] = []
        for expr, extent in zip(load.indices, tensor.shape, strict=True):
            index = linear_form(expr, self.indices)
            assert index is not None
            if axes and not self.graph.is_affine(axes[-1][0]):
                outer, count = axes.pop()
                index, extent = outer * extent + index, count * extent
            axes.append((index, extent))
        return axes


def _is_float64_workspace(tensor: tir.GlobalArray) -> bool:
    return (tensor.role, tensor.declared) == ("workspace", "float64")


def _takes_an_integer(value: TileValue) -> bool:
    """As an index or a divisor, which must be defined in every lane."""
    is_index = value.op in ("table", "runs", "pieces", "lookup")
    return is_index or (value.op in ("div", "mod") and value.dtype not in dtypes.FLOATS)


def _with_holes(root: TileValue) -> list[TileValue]:
    """The parts of `root` that come from a load which its tensor's edge cuts short."""
    found: dict[TileValue, bool] = {}

    def has_holes(value: TileValue) -> bool:
        if value not in found:
            inherited = list(map(has_holes, value.operands))
            found[value] = any(inherited) or (value.op == "load" and bool(value.detail.limits))
        return found[value]

    has_holes(root)
    return [value for value, has in found.items() if has]
