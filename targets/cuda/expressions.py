"""Prints TIR expressions and stores, for one thread."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets import floor_division
from compiler_ops.targets.cuda import arithmetic
from compiler_ops.targets.cuda.arithmetic import bare, held_type
from compiler_ops.targets.cuda.writer import TYPES, Writer, index_type, stored_type
from compiler_ops.targets.linear import Linear, Symbol, flat_offset, linear_form


@dataclass(frozen=True)
class Storage:
    """A flat array in "global", "shared" or "local" memory."""

    name: str
    dtype: str
    scope: str
    shape: tuple[Linear, ...]
    first: Linear = field(default_factory=Linear)
    """The flat position that the array's own first element has in `shape`."""
    place: Linear | None = None
    """If set, the element that every access means, whatever its indices."""

    is_scalar: bool = False

    def at(self, position: str) -> str:
        return self.name if self.is_scalar else f"{self.name}[{position}]"

    @property
    def size(self) -> Linear:
        return math.prod(self.shape, start=Linear(1))


@dataclass
class Vector:
    """The loop over a thread's lanes. Accesses that run along it move out, as whole words."""

    lane: Linear
    width: int
    depth: int
    """How many of the writer's scopes are outside the loop."""
    loaded: dict[tuple[str, Linear], str] = field(default_factory=dict)
    stored: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Frame:
    """What each variable, buffer and staged expression means at one place, by `identity`."""

    writer: Writer
    prefer: str
    storages: Mapping[int, Storage]
    values: Mapping[int, str]
    indices: Mapping[int, Linear] = field(default_factory=dict)
    staged: Mapping[int, Storage] = field(default_factory=dict)
    vector: Vector | None = None
    moved: Mapping[Symbol, Linear] | None = None
    """While a tile is filled: what stands for each loop. Its loads may then miss their arrays."""

    def with_storages(self, storages: Mapping[int, Storage]) -> Frame:
        return replace(self, storages={**self.storages, **storages})

    def with_binding(self, var: ir.Var, expr: ir.Expr) -> Frame:
        if (form := linear_form(expr, self.indices)) is not None and dtype_of(var) == INDEX:
            return replace(self, indices={**self.indices, identity(var): form})
        text = self.value(expr)
        if not isinstance(expr, ir.Var):
            hint = str(var.name).rstrip("0123456789").replace("shared", "term")
            text = self.writer.define(held_type(dtype_of(var)), hint, bare(text))
        return replace(self, values={**self.values, identity(var): text})

    def form(self, expr: ir.Expr) -> Linear | None:
        """The normal form of an index. An int64 that may wrap has none."""
        form = linear_form(expr, self.indices) if dtype_of(expr) == INDEX else None
        if form is None or any(2**63 <= abs(end) < math.inf for end in form.bounds):
            return None
        return form.substitute(self.moved) if self.moved else form

    def value(self, expr: ir.Expr) -> str:
        """The text of `expr`, in `dtypes.computed_in` of its dtype."""
        writer, dtype = self.writer, dtype_of(expr)
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return arithmetic.constant(expr.value, dtype)
        if isinstance(expr, ir.TensorLoad):
            return arithmetic.from_memory(self.stored_form(expr), dtype)
        if tile := self.staged.get(identity(expr)):
            return arithmetic.from_memory(self._element(tile, ()), tile.dtype)
        if (form := self.form(expr)) is not None:
            return f"(long long){writer.factor(form)}"
        if isinstance(expr, ir.Var):
            return self.values[identity(expr)]
        if floor_division.is_of_floats(expr):
            return self.value(floor_division.expanded(expr))
        if isinstance(expr, arithmetic.BINARY):
            return self._binary(expr)
        if isinstance(expr, tirx.Cast):
            form = self.form(expr.value)
            value = self.value(expr.value) if form is None else writer.factor(form)
            return arithmetic.cast(writer, value, dtype_of(expr.value), dtype)
        if isinstance(expr, tirx.Let):
            return self.with_binding(expr.var, expr.value).value(expr.body)
        if isinstance(expr, tirx.Select):
            parts = map(self.value, (expr.condition, expr.true_value, expr.false_value))
            return _choice(*parts)
        if isinstance(expr, tirx.Not | tirx.BitwiseNot):
            return ("!" if dtype == "bool" else f"({TYPES[dtype]})~") + self.value(expr.a)
        if isinstance(expr, ir.Call):
            return self._call(expr)
        raise UnsupportedError(f"cuda: {type(expr).__name__} expressions cannot be lowered")

    def stored_form(self, expr: ir.Expr) -> str:
        """`expr` as memory holds it. A plain copy keeps its bits, signalling NaNs too."""
        dtype = dtype_of(expr)
        if isinstance(expr, ir.TensorLoad):
            if tile := self.staged.get(identity(expr)):
                return self._element(tile, ())
            return self._element(self.storages[identity(expr.source)], expr.indices)
        # The store itself rounds to 16 bits.
        while (
            dtype in dtypes.HALVES
            and isinstance(expr, tirx.Cast)
            and dtype_of(expr) == dtype
            and dtypes.computed_in(dtype_of(expr.value)) == "float32"
            and identity(expr) not in self.staged
        ):
            expr = expr.value
        return arithmetic.to_memory(self.value(expr), dtype)

    def store(self, storage: Storage, indices: Sequence[ir.Expr], stored: str) -> None:
        writer, position = self.writer, self._position(storage, indices)
        if self.vector and (run := self._run(storage, position)):
            start, lane = run
            with writer.back_at(self.vector.depth):
                lanes = self._declare_lanes(storage)
                address = f"{storage.name} + {writer.factor(start)}"
            self.vector.stored.append(f"{writer.call('store_lanes', address, lanes)};")
            writer.line(f"{lanes}[{writer.index(lane)}] = {bare(stored)};")
        else:
            writer.line(f"{storage.at(self._text(position))} = {bare(stored)};")

    def _element(self, storage: Storage, indices: Sequence[ir.Expr]) -> str:
        writer, position = self.writer, self._position(storage, indices)
        if self.vector and (run := self._run(storage, position)):
            start, lane = run
            if (key := (storage.name, start)) not in self.vector.loaded:
                with writer.back_at(self.vector.depth):
                    lanes = self.vector.loaded[key] = self._declare_lanes(storage)
                    address = f"{storage.name} + {writer.factor(start)}"
                    writer.line(f"{writer.call('load_lanes', lanes, address)};")
            return f"{self.vector.loaded[key]}[{writer.index(lane)}]"
        if self.moved is None or (
            isinstance(position, Linear)
            and position.bounds[0] >= 0
            and (storage.size - position).bounds[0] > 0
        ):
            return self._invariant(storage, position) or storage.at(self._text(position))
        type_ = index_type(position) if isinstance(position, Linear) else "long long"
        at = writer.define(type_, "at", self._text(position))
        inside = f"0 <= {at} && {at} < {writer.index(storage.size)}"
        zero = arithmetic.to_memory(arithmetic.constant(0, storage.dtype), storage.dtype)
        return _choice(inside, f"{storage.name}[{at}]", zero)

    def _invariant(self, storage: Storage, position: Linear | str) -> str | None:
        """Load an element that every lane shares just once."""
        vector = self.vector
        if not vector or storage.scope == "local" or isinstance(position, str):
            return None
        if position.symbols & vector.lane.symbols:
            return None
        if (key := (f"{storage.name}[]", position)) not in vector.loaded:
            with self.writer.back_at(vector.depth):
                text = f"{storage.name}[{self.writer.index(position)}]"
                hint = f"{storage.name}_once"
                vector.loaded[key] = self.writer.define(stored_type(storage.dtype), hint, text)
        return vector.loaded[key]

    def _run(self, storage: Storage, position: Linear | str) -> tuple[Linear, Linear] | None:
        """If the lanes touch adjacent elements: the lowest, and each lane's distance from it."""
        assert self.vector is not None
        (symbol,), lane = self.vector.lane.symbols, self.vector.lane
        if storage.scope == "local" or isinstance(position, str):
            return None
        if (stride := position.stride(symbol)) not in (1, -1):
            return None
        distance = lane if stride == 1 else Linear(self.vector.width - 1) - lane
        return position - distance, distance

    def _declare_lanes(self, storage: Storage) -> str:
        assert self.vector is not None
        lanes = self.writer.names.new(f"{storage.name}_lanes")
        self.writer.line(f"{stored_type(storage.dtype)} {lanes}[{self.vector.width}];")
        return lanes

    def _position(self, storage: Storage, indices: Sequence[ir.Expr]) -> Linear | str:
        """The flat position of an element; text if it depends on data."""
        if storage.place is not None:
            return storage.place
        forms = [self.form(expr) for expr in indices]
        known = flat_offset(storage.shape, [form or Linear() for form in forms]) - storage.first
        parts = []
        for axis, (form, expr) in enumerate(zip(forms, indices, strict=True)):
            if form is None:
                pitch = math.prod(storage.shape[axis + 1 :], start=Linear(1))
                scale = "" if pitch.value == 1 else f" * {self.writer.factor(pitch)}"
                value = arithmetic.cast(self.writer, self.value(expr), dtype_of(expr), INDEX)
                parts.append(value + scale)
        if parts and known.value != 0:
            parts.append(self.writer.factor(known))
        return " + ".join(parts) or known

    def _text(self, position: Linear | str) -> str:
        return position if isinstance(position, str) else self.writer.index(position)

    def _binary(self, expr: ir.Expr) -> str:
        if sign := arithmetic.COMPARISONS.get(type(expr)):
            a, b = self.form(expr.a), self.form(expr.b)
            if a is not None and b is not None:
                return f"({self.writer.index(a)} {sign} {self.writer.index(b)})"
        operands = self.value(expr.a), self.value(expr.b)
        return arithmetic.binary(self.writer, type(expr), *operands, dtype_of(expr.a))

    def _call(self, call: ir.Call) -> str:
        name, dtype = call.op.name.rpartition(".")[2], dtype_of(call)
        if name == "if_then_else":
            return self._guarded(*call.args)
        if name == "likely":
            return self.value(call.args[0])
        if name == "reinterpret":
            bits = self.writer.call(
                "bits_as", self.stored_form(call.args[0]), of=stored_type(dtype)
            )
            return arithmetic.from_memory(bits, dtype)
        operands = list(map(self.value, call.args))
        if name == "pow" and getattr(call.args[1], "value", None) == 2 and dtype in dtypes.FLOATS:
            base = self.writer.define(held_type(dtype), "base", bare(operands[0]))
            return arithmetic.binary(self.writer, tirx.Mul, base, base, dtype)
        text = arithmetic.function(self.writer, name, operands, dtype_of(call.args[0]), self.prefer)
        return f"({TYPES[dtype]}){text}" if dtype in dtypes.INTEGERS else text

    def _guarded(self, condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> str:
        """Only the chosen arm may run, so nothing moves out of either."""
        writer, test, arms = self.writer, self.value(condition), []
        for arm in (then, otherwise):
            with writer.aside() as lines:
                arms.append((lines, replace(self, vector=None).value(arm)))
        if not any(lines for lines, _ in arms):
            return _choice(test, *(text for _, text in arms))
        name = writer.names.new("chosen")
        writer.line(f"{held_type(dtype_of(then))} {name};")
        for head, (lines, text) in zip((f"if ({bare(test)})", "else"), arms, strict=True):
            writer.place(head, [*lines, f"{name} = {bare(text)};"])
        return name


def _choice(condition: str, then: str, otherwise: str) -> str:
    return f"({condition} ? {then} : {otherwise})"
