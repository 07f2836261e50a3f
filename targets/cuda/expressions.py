"""Prints TIR expressions and stores, for one thread."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir
from compiler_ops.targets.cuda.intrinsics import INTRINSICS
from compiler_ops.targets.cuda.values import ThreadValue
from compiler_ops.targets.cuda.writer import TYPES, Writer, index_type, stored_type
from compiler_ops.targets.linear import Linear, Symbol, flat_offset, linear_form, strided_offset
from compiler_ops.targets.middle import casts
from compiler_ops.targets.middle.arithmetic import operate
from compiler_ops.targets.middle.legaliser import Legaliser
from compiler_ops.targets.middle.operands import Constant, Named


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
    is_aligned: bool = False
    """Whether every vector of it is known to start on a multiple of its size."""

    strides: tuple[Linear, ...] = ()
    """Those of a view."""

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


@dataclass(frozen=True, kw_only=True)
class Frame(Legaliser[ThreadValue]):
    """It also knows each buffer's storage, and which expressions lie ready in a shared tile."""

    machine = "cuda"

    writer: Writer
    storages: Mapping[int, Storage]
    staged: Mapping[int, Storage] = field(default_factory=dict)
    vector: Vector | None = None
    moved: Mapping[Symbol, Linear] | None = None
    """While a tile is filled: what stands for each loop. Its loads may then miss their arrays."""

    shared_taken: int = 0
    """The bytes of dynamic shared memory that are in use here."""

    def with_storages(self, storages: Mapping[int, Storage]) -> Frame:
        return replace(self, storages={**self.storages, **storages})

    def of_text(self, text: str, dtype: str) -> ThreadValue:
        """`text` needs no brackets to be an operand."""
        return ThreadValue(Named(text, dtype), self.writer)

    def defined(self, hint: str, value: ThreadValue) -> ThreadValue:
        return self.of_text(self.writer.define(TYPES[value.dtype], hint, value.text), value.dtype)

    def named(self, var: ir.Var, expr: ir.Expr) -> ThreadValue:
        hint = str(var.name).rstrip("0123456789").replace("shared", "term")
        return (
            self.value(expr) if isinstance(expr, ir.Var) else self.defined(hint, self.value(expr))
        )

    def form(self, expr: ir.Expr) -> Linear | None:
        """The normal form of an index. An int64 that may wrap has none."""
        form = linear_form(expr, self.indices) if dtype_of(expr) == INDEX else None
        if form is None or any(2**63 <= abs(end) < math.inf for end in form.bounds):
            return None
        return form.substitute(self.moved) if self.moved else form

    def constant(self, number: float, dtype: str) -> ThreadValue:
        return ThreadValue(Constant(number, dtype), self.writer)

    def index(self, form: Linear, dtype: str) -> ThreadValue:
        text = self.writer.factor(form)
        is_plain = dtype == "int32" and index_type(form) == "int"
        return self.of_text(text if is_plain else self.writer.cast(text, dtype), dtype)

    def compare_indices(self, op: str, a: Linear, b: Linear) -> ThreadValue:
        return operate(op, *(self.of_text(self.writer.index(side), INDEX) for side in (a, b)))

    def value(self, expr: ir.Expr) -> ThreadValue:
        if is_intrinsic(expr):
            held = self.of_text(self.intrinsic(expr), dtype_of(expr))
            return held.convert(self.held_in(held.dtype))
        tile = self.staged.get(identity(expr))
        if tile is None:
            return super().value(expr)
        return casts.from_memory(self._stored(tile, ()), tile.dtype)

    def stored_form(self, expr: ir.Expr) -> ThreadValue:
        if is_intrinsic(expr):
            return self.of_text(self.intrinsic(expr), self.stored_in(dtype_of(expr)))
        return super().stored_form(expr)

    def intrinsic(self, call: ir.Call) -> str:
        name, *arguments = call.args
        intrinsic = INTRINSICS[name.value]
        for helper in intrinsic.helpers.items():
            self.writer.helper(*helper)

        def text(argument: ir.Expr) -> str:
            if isinstance(argument, ir.TensorLoad):
                return self.load(argument).text
            form = self.form(argument)
            return self.value(argument).text if form is None else self.writer.index(form)

        return intrinsic.spelling.format(*map(text, arguments))

    def load(self, load: ir.TensorLoad) -> ThreadValue:
        if tile := self.staged.get(identity(load)):
            return self._stored(tile, ())
        return self._stored(self.storages[identity(load.source)], load.indices)

    def only_rounds(self, expr: ir.Expr, half: str) -> bool:
        return identity(expr) not in self.staged and super().only_rounds(expr, half)

    def choose(self, condition: ThreadValue, then: ir.Expr, otherwise: ir.Expr) -> ThreadValue:
        """Only the chosen arm may run, so nothing moves out of either."""
        writer, arms = self.writer, []
        for arm in (then, otherwise):
            with writer.aside() as lines:
                arms.append((lines, replace(self, vector=None).value(arm)))
        if not any(lines for lines, _ in arms):
            return condition.where(arms[0][1], arms[1][1])
        name, dtype = writer.names.new("chosen"), arms[0][1].dtype
        writer.line(f"{TYPES[dtype]} {name};")
        for head, (lines, value) in zip((f"if ({condition.text})", "else"), arms, strict=True):
            writer.place(head, [*lines, f"{name} = {value.text};"])
        return self.of_text(name, dtype)

    def store(self, storage: Storage, indices: Sequence[ir.Expr], stored: ThreadValue) -> None:
        writer, position = self.writer, self._position(storage, indices)
        if self.vector and (run := self._run(storage, position)):
            start, lane = run
            with writer.back_at(self.vector.depth):
                lanes = self._declare_lanes(storage)
                address = f"{storage.name} + {writer.factor(start)}"
            move = "store_word" if storage.is_aligned else "store_lanes"
            self.vector.stored.append(writer.move_lanes(move, address, lanes))
            writer.line(f"{lanes}[{writer.index(lane)}] = {stored.text};")
        else:
            writer.line(f"{storage.at(self._text(position))} = {stored.text};")

    def _stored(self, storage: Storage, indices: Sequence[ir.Expr]) -> ThreadValue:
        return self.of_text(self._element(storage, indices), self.stored_in(storage.dtype))

    def _element(self, storage: Storage, indices: Sequence[ir.Expr]) -> str:
        writer, position = self.writer, self._position(storage, indices)
        if self.vector and (run := self._run(storage, position)):
            start, lane = run
            if (key := (storage.name, start)) not in self.vector.loaded:
                with writer.back_at(self.vector.depth):
                    lanes = self.vector.loaded[key] = self._declare_lanes(storage)
                    address = f"{storage.name} + {writer.factor(start)}"
                    move = "load_word" if storage.is_aligned else "load_lanes"
                    writer.line(writer.move_lanes(move, lanes, address))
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
        zero = casts.to_memory(self.constant(0, dtypes.computed_in(storage.dtype)), storage.dtype)
        return f"({inside} ? {storage.name}[{at}] : {zero.text})"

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
        if storage.strides:  # It is stored to, or copied, so no index comes from data.
            return strided_offset(storage.strides, [form for form in forms if form is not None])
        known = flat_offset(storage.shape, [form or Linear() for form in forms]) - storage.first
        parts = []
        for axis, (form, expr) in enumerate(zip(forms, indices, strict=True)):
            if form is None:
                pitch = math.prod(storage.shape[axis + 1 :], start=Linear(1))
                scale = "" if pitch.value == 1 else f" * {self.writer.factor(pitch)}"
                value = self.writer.scalar(casts.cast(self.value(expr), INDEX).scalar)
                parts.append(value + scale)
        if parts and known.value != 0:
            parts.append(self.writer.factor(known))
        return " + ".join(parts) or known

    def _text(self, position: Linear | str) -> str:
        return position if isinstance(position, str) else self.writer.index(position)


def is_intrinsic(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Call) and expr.op.name.endswith(".call_extern")
