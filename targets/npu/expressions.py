"""From TIR expressions to the graph of values.

A 16-bit float is held in a float32, and is rounded by a cast to its dtype and by a store. An
integer of 8 or 16 bits is held in an int32, and is wrapped after each operation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir, sym, tirx
from compiler_ops.errors import MissingDtypeError, UnsupportedError
from compiler_ops.targets import floor_division
from compiler_ops.targets.linear import Linear, flat_offset, linear_form
from compiler_ops.targets.npu import float64
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.functions import FUNCTIONS, of_float64
from compiler_ops.targets.npu.values import Access, Graph, Value
from compiler_ops.targets.npu.windows import as_windows

MAX_TABLE = 4096
"""The most elements of an operand that is loaded once and then indexed on chip."""

_SHORT = ("int8", "uint8", "int16", "uint16")
_TABLE_DTYPES = ("float32", "int32", *dtypes.HALVES)
_WRAPPING = ("add", "sub", "mul", "div", "shl")
_BINARY = {
    **{tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Div: "div", tirx.Mod: "mod"},
    **{tirx.Min: "min", tirx.Max: "max", tirx.LShift: "shl", tirx.RShift: "shr"},
    **{tirx.EQ: "eq", tirx.LT: "lt", tirx.LE: "le", tirx.GT: "gt", tirx.GE: "ge"},
    **{tirx.And: "and", tirx.Or: "or", tirx.BitwiseAnd: "and", tirx.BitwiseOr: "or"},
    tirx.BitwiseXor: "xor",
}


def held_in(dtype: str) -> str:
    """The dtype of the value that stands for data of `dtype`."""
    return "int32" if dtype in _SHORT else dtypes.computed_in(dtype)


def storage_dtype(dtype: str, dialect: Dialect) -> str:
    """What memory is declared as. A dtype that the chip lacks can still be moved, as integers."""
    if dtype == "bfloat16" and not dialect.supports("cast", "bfloat16>float32"):
        return "int16"
    return {"bool": "uint8", "float64": "int64"}.get(dtype, dtype)


@dataclass(frozen=True)
class Frame:
    """What each variable and buffer means at one place in a block, by `identity`."""

    graph: Graph
    dialect: Dialect
    tensors: Mapping[int, tir.Tensor]
    indices: Mapping[int, Linear]
    values: Mapping[int, Value]
    is_vector: Callable[[Value], bool]
    results: Mapping[int, tuple[Linear, Value]] = field(default_factory=dict)
    """The buffers that this tile computes: the offset of its element of each, and the value."""
    guarded: bool = False
    leaves_holes: bool = True
    """Whether a guarded load may leave the lanes outside its tensor uninitialised."""
    axes: Sequence[tirx.IterVar] = ()

    def with_binding(self, var: ir.Var, expr: ir.Expr) -> "Frame":
        if (index := linear_form(expr, self.indices)) is not None:
            return replace(self, indices={**self.indices, identity(var): index})
        return replace(self, values={**self.values, identity(var): self.value(expr)})

    def offset(self, buffer: ir.Var, indices: Any) -> Linear | None:
        forms = [linear_form(expr, self.indices) for expr in (*buffer.ty.shape, *indices)]
        present = [form for form in forms if form is not None]
        rank = len(indices)
        return flat_offset(present[:rank], present[rank:]) if len(present) == len(forms) else None

    def value(self, expr: ir.Expr) -> Value:
        dtype = dtype_of(expr)
        if dtype not in dtypes.NUMPY:
            raise UnsupportedError(f"dtype {dtype} is not one of {', '.join(dtypes.ALL)}")
        if dtype == INDEX and (index := linear_form(expr, self.indices)) is not None:
            return self.graph.index(index, INDEX)
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            number = self.graph.constant(expr.value, dtype).number
            return self.graph.constant(number, held_in(dtype))
        if floor_division.is_of_floats(expr):
            return self.value(floor_division.expanded(expr))
        if type(expr) in _BINARY or isinstance(expr, tirx.NE):
            return self._binary(expr)
        if type(expr) not in _OTHERS:
            raise UnsupportedError(f"{type(expr).__name__} expressions cannot be lowered")
        return _OTHERS[type(expr)](self, expr)

    def _binary(self, expr: Any) -> Value:
        op = _BINARY.get(type(expr), "ne")
        if op in ("lt", "le", "gt", "ge") and dtype_of(expr.a) == INDEX:
            left, right = linear_form(expr.a, self.indices), linear_form(expr.b, self.indices)
            if left is not None and right is not None:
                slack = right - left if op in ("lt", "le") else left - right
                return self.graph.positive(slack + int(op in ("le", "ge")))
        a, b = self.value(expr.a), self.value(expr.b)
        if op in ("eq", "ne"):
            differ = a.apply("xor", b) if a.dtype == "bool" else ~a.apply("eq", b)
            return differ if op == "ne" else ~differ
        if a.dtype == "bool" and op in ("min", "max"):
            op = "and" if op == "min" else "or"
        elif a.dtype == "bool" and op not in ("and", "or", "xor"):
            return a.to("int32").apply(op, b.to("int32")).to(dtype_of(expr))
        if op == "mod" and a.dtype in dtypes.FLOATS:
            return self.function("fmod", a, b)
        result = a.apply(op, b)
        return wrapped(result, dtype_of(expr)) if op in _WRAPPING else result

    def function(self, name: str, *arguments: Value) -> Value:
        if arguments[0].dtype != "float64":
            return FUNCTIONS[name](*arguments)
        if (result := of_float64(name, *arguments)) is None:
            raise UnsupportedError(
                f"{self.dialect.chip.name} has no float64, and cannot compute {name} in it; cast "
                'the operands, as in alpha.astype("float32") for a run-time scalar, or ask for '
                'prefer="high_precision" in place of "ultrahigh_precision"'
            )
        return result

    def converted(self, value: Value, dtype: str) -> Value:
        """Convert as NumPy does. Where it leaves the result open, floats saturate and NaN gives 0."""
        if dtype in dtypes.HALVES:
            self._require(dtype)
            if value.op == "cast" and value.operands[0].dtype == dtype:
                return value
            single = float64.rounded_to_odd(value) if value.dtype == "float64" else value
            return single.to("float32").to(dtype).to("float32")
        if dtype not in _SHORT:
            return value.to(dtype)
        if value.dtype not in dtypes.FLOATS:
            return wrapped(value.to("int32"), dtype)
        lowest, highest = dtypes.extremes(dtype)
        return value.apply("max", lowest).apply("min", highest).to("int32")

    def reinterpreted(self, value: Value, old: str, new: str) -> Value:
        for dtype in {old, new}.intersection(dtypes.HALVES):
            self._require(dtype)
        if old in dtypes.HALVES:
            is_as_loaded = value.op == "cast" and value.operands[0].dtype == old
            half = value.operands[0] if is_as_loaded else value.to(old)
            value = self.graph.reinterpret(half, "int16").to("int32")
        if new in dtypes.HALVES:
            return self.graph.reinterpret(wrapped(value, "int16").to("int16"), new).to("float32")
        return wrapped(value, new) if new in _SHORT else self.graph.reinterpret(value, new)

    def stored(self, expr: ir.Expr, tensor: tir.Tensor) -> Value:
        """`expr` as `tensor` holds it. A plain copy keeps its bits, and works in any dtype."""
        while isinstance(expr, tirx.Cast) and dtype_of(expr.value) == dtype_of(expr):
            expr = expr.value
        if isinstance(expr, ir.TensorLoad) and identity(expr.source) not in self.results:
            raw = self._read(expr, may_widen=False)
            if raw.dtype == tensor.dtype:
                return raw
        return self.to_memory(self.value(expr), tensor)

    def to_memory(self, value: Value, tensor: tir.Tensor) -> Value:
        dtype = tensor.declared
        if _is_float64_workspace(tensor):
            return self.graph.reinterpret(value, tensor.dtype)
        self._require(dtype)
        if value.op == "cast" and value.operands[0].dtype == dtype and dtype in dtypes.HALVES:
            return value.operands[0]
        if dtype == "uint16":
            return self.graph.reinterpret(wrapped(value, "int16").to("int16"), dtype)
        return value.to(held_in(tensor.dtype)).to(tensor.dtype)

    def load(self, load: ir.TensorLoad) -> Value:
        if identity(load.source) in self.results:
            offset, value = self.results[identity(load.source)]
            if offset != self.offset(load.source, load.indices):
                raise UnsupportedError(f"{load} is not the element that its tile computes")
            return value
        dtype = self._tensor(load).declared
        if _is_float64_workspace(self._tensor(load)):
            return self.graph.reinterpret(self._read(load, may_widen=True), dtype)
        self._require(dtype)
        raw = self._read(load, may_widen=True)
        if dtype == "uint16":
            return wrapped(self.graph.reinterpret(raw, "int16").to("int32"), dtype)
        return raw.to(held_in(raw.dtype)).to(held_in(dtype))

    def _tensor(self, load: ir.TensorLoad) -> tir.Tensor:
        if identity(load.source) not in self.tensors:
            raise UnsupportedError(f"{load.source.name} is read before it is computed")
        return self.tensors[identity(load.source)]

    def _require(self, dtype: str) -> None:
        if dtype in dtypes.FLOATS and storage_dtype(dtype, self.dialect) != dtype:
            raise MissingDtypeError(
                f"{self.dialect.chip.name} has no {dtype}; it can only move such elements, so "
                "cast the array, or have the result in float32"
            )

    def _read(self, load: ir.TensorLoad, may_widen: bool) -> Value:
        graph, tensor = self.graph, self._tensor(load)
        offset = self.offset(load.source, load.indices)
        is_small = 0 < (tensor.size.value or 0) <= MAX_TABLE and tensor.dtype in _TABLE_DTYPES
        if offset is not None and graph.is_affine(offset):
            limits = self._limits(load, tensor) if self.guarded else ()
            # Single elements of a small operand, such as a filter's taps, share one copy of it.
            is_one_of_many = tensor.size.value != 1 and not graph.split(offset)[1].terms
            limits = None if limits and not self.leaves_holes else limits
            if limits is not None and not (is_small and is_one_of_many):
                return graph.load(Access(tensor, offset, limits))
        if offset is not None and (access := self._window(load, tensor, offset)) is not None:
            return graph.load(access)
        dtype = "int32" if is_small else INDEX
        if offset is not None:
            inside = offset.minimum(tensor.size - 1).maximum(0) if self.guarded else offset
            index = graph.position(inside, dtype)
        else:
            index = self._index_from_data(load, tensor)
        if is_small and (may_widen or tensor.dtype not in dtypes.HALVES):
            return graph.gather("table", tensor, index.to("int32"), held_in(tensor.dtype))
        # An empty tensor has no element for a guarded index to be clamped to.
        only_if = [graph.positive(tensor.size)] * (self.guarded and tensor.size.bounds[0] <= 0)
        return graph.gather("gather", tensor, index, tensor.dtype, *only_if)

    def _window(self, load: ir.TensorLoad, tensor: tir.Tensor, offset: Linear) -> Access | None:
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

    def _bounds(self, expr: ir.Expr) -> tuple[int, int]:
        """Over the blocks' own axes, which are tighter than the loops that a split leaves."""
        analyzer = sym.Analyzer()
        for axis in self.axes:
            analyzer.bind(axis.var, axis.dom)
        bound = analyzer.const_int_bound(expr)
        return bound.min_value, bound.max_value

    def _index_from_data(self, load: ir.TensorLoad, tensor: tir.Tensor) -> Value:
        dtype = "int32" if tensor.size.bounds[1] < 2**31 else INDEX
        places = [self.value(expr).to(dtype) for expr in load.indices]
        index = places[0]
        for extent, place in zip(tensor.shape[1:], places[1:], strict=True):
            index = index * self.graph.index(extent, dtype) + place
        if not self.guarded:
            return index
        # Both arms of a guard are computed, so the read must be harmless where it is not wanted.
        return index.apply("min", self.graph.index(tensor.size - 1, dtype)).apply("max", 0)

    def _limits(self, load: ir.TensorLoad, tensor: tir.Tensor) -> tuple[Linear, ...] | None:
        """What keeps a guarded load inside its tensor, if that is a box within the tile."""
        limits = []
        for expr, extent in zip(load.indices, tensor.shape, strict=True):
            index = linear_form(expr, self.indices)
            assert index is not None
            limits += [slack for slack in (index + 1, extent - index) if slack.bounds[0] <= 0]
        for slack in limits:
            moving = [axis.stride(slack) for axis in self.graph.tile if axis.moves(slack)]
            # Lanes outside the box stay uninitialised, which an index or a divisor must not be.
            if len(moving) > 1 or None in moving or tensor.dtype not in dtypes.FLOATS:
                return None
            # Nor must an element that the scalar unit may spread along a row.
            offset = self.offset(load.source, load.indices)
            if moving and offset is not None and not self.graph.tile[-1].moves(offset):
                return None
        return tuple(limits)


def wrapped(value: Value, dtype: str) -> Value:
    """An int32 brought into the range of a narrower integer. Other dtypes wrap by themselves."""
    if dtype not in _SHORT:
        return value
    bits = 8 * dtypes.itemsize(dtype)
    if dtype in dtypes.SIGNED:
        return value.apply("shl", 32 - bits).apply("shr", 32 - bits)
    return value - value.apply("shr", bits).apply("shl", bits)


def _is_float64_workspace(tensor: tir.Tensor) -> bool:
    return (tensor.role, tensor.declared) == ("workspace", "float64")


def _cast(frame: Frame, cast: tirx.Cast) -> Value:
    value, dtype = frame.value(cast.value), dtype_of(cast)
    is_exact_in_float32 = dtype == "float64" and dtype_of(cast.value) in _SHORT
    return frame.converted(value.to("float32") if is_exact_in_float32 else value, dtype)


def _variable(frame: Frame, var: ir.Var) -> Value:
    if identity(var) in frame.indices:
        return frame.graph.index(frame.indices[identity(var)], dtype_of(var))
    return frame.values[identity(var)]


def _select(frame: Frame, expr: tirx.Select) -> Value:
    condition = frame.value(expr.condition)
    return _either(condition, frame.value(expr.true_value), frame.value(expr.false_value))


def _either(condition: Value, yes: Value, no: Value) -> Value:
    if yes.dtype == "bool":
        return condition.apply("and", yes).apply("or", (~condition).apply("and", no))
    return condition.where(yes, no)


def _arm(frame: Frame, expr: ir.Expr) -> Value:
    """Vectors may compute on lanes that were never loaded. The scalar unit must not see them."""
    frame = replace(frame, guarded=True)
    value = frame.value(expr)
    if any(
        not (part.axes and frame.is_vector(part)) or part.op == "table" or value.dtype == "bool"
        for part in _with_holes(value)
    ):
        return replace(frame, leaves_holes=False).value(expr)
    return value


def _with_holes(root: Value) -> list[Value]:
    """The parts of `root` that come from a load which its tensor's edge cuts short."""
    found: dict[Value, bool] = {}

    def has_holes(value: Value) -> bool:
        if value not in found:
            inherited = list(map(has_holes, value.operands))
            found[value] = any(inherited) or (value.op == "load" and bool(value.detail.limits))
        return found[value]

    has_holes(root)
    return [value for value, has in found.items() if has]


def _call(frame: Frame, call: ir.Call) -> Value:
    name, dtype = call.op.name.rpartition(".")[2], dtype_of(call)
    if name == "if_then_else":
        return _either(frame.value(call.args[0]), *(_arm(frame, arm) for arm in call.args[1:]))
    if name == "reinterpret":
        return frame.reinterpreted(frame.value(call.args[0]), dtype_of(call.args[0]), dtype)
    if name not in FUNCTIONS:
        raise UnsupportedError(f"{frame.dialect.chip.name} has no {name} on {dtype}")
    arguments = list(map(frame.value, call.args))
    if name == "popcount" and dtype in _SHORT:  # The int32 that holds it has more bits of sign.
        arguments = [wrapped(arguments[0], "u" + dtype.removeprefix("u"))]
    return frame.function(name, *arguments)


def _floor_division(frame: Frame, expr: tirx.FloorDiv | tirx.FloorMod) -> Value:
    a, b = frame.value(expr.a), frame.value(expr.b)
    rest = a.apply("mod", b)
    above = (~rest.apply("eq", 0)).apply("and", rest.apply("lt", 0).apply("xor", b.apply("lt", 0)))
    if isinstance(expr, tirx.FloorMod):
        return above.where(rest + b, rest)
    return wrapped(above.where(a / b - 1, a / b), dtype_of(expr))


_OTHERS: dict[type, Callable[[Frame, Any], Value]] = {
    ir.Var: _variable,
    ir.Call: _call,
    ir.TensorLoad: Frame.load,
    tirx.Cast: _cast,
    tirx.Select: _select,
    tirx.Let: lambda frame, let: frame.with_binding(let.var, let.value).value(let.body),
    tirx.Not: lambda frame, expr: ~frame.value(expr.a),
    tirx.BitwiseNot: lambda frame, expr: wrapped(~frame.value(expr.a), dtype_of(expr)),
    tirx.FloorDiv: _floor_division,
    tirx.FloorMod: _floor_division,
}
