"""Lowers TIR expressions to operations on registers, for the lanes in force."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.cpu import division, memory, operations
from compiler_ops.targets.cpu.lanes import Lanes
from compiler_ops.targets.cpu.memory import Storage
from compiler_ops.targets.cpu.registers import Register, vector_dtype
from compiler_ops.targets.forms import slack_of
from compiler_ops.targets.linear import (
    Linear,
    Symbol,
    flat_offset,
    strided_offset,
    symbol_of,
    variable,
)
from compiler_ops.targets.middle.arithmetic import clamped
from compiler_ops.targets.middle.legaliser import Legaliser
from compiler_ops.targets.middle.values import COMPARISONS

_INEQUALITIES = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_ORDERINGS = ("min", "max", "ne", *COMPARISONS)
_NEAR = 2**20


@dataclass(frozen=True, kw_only=True)
class Frame(Legaliser[Register]):
    """It also knows each buffer's storage, and what the enclosing loops have shown."""

    machine = "cpu"

    lanes: Lanes
    storages: dict[int, Storage] = field(default_factory=dict)
    in_tail: bool = False
    positive: tuple[Linear, ...] = ()
    """What the enclosing loops and branches have shown to be above zero."""
    lookahead: tuple[Symbol, int] | None = None
    """A loop, and how many of its iterations ahead to prefetch."""
    streamed: dict[int, Register] = field(default_factory=dict)
    """For each result that may be streamed, whether it is."""

    def knowing(self, *slacks: Linear) -> "Frame":
        return replace(self, positive=(*self.positive, *slacks))

    def in_one_lane(self) -> "Frame":
        return replace(self, lanes=Lanes(self.lanes.code))

    def is_positive(self, slack: Linear) -> bool:
        return any((slack - known).bounds[0] >= 0 for known in (Linear(1), *self.positive))

    def with_storage(self, buffer: ir.Var, storage: Storage) -> "Frame":
        return replace(self, storages={**self.storages, identity(buffer): storage})

    def extent(self, expr: ir.Expr) -> Linear:
        position = self.form(expr)
        if position is None:
            raise UnsupportedError(f"cpu: the extent {expr} depends on the data")
        return position

    def constant(self, number: float, dtype: str) -> Register:
        return self.lanes.code.constant(number, dtype)

    def index(self, form: Linear, dtype: str) -> Register:
        value = self.lanes.value(form, dtype)
        # LLVM hoists parts of it out of the loop. That costs less than a run of one register would.
        self.lanes.code.carried += value.lanes % (self.lanes.code.vector_bytes // 2) == 0
        return value.within(*form.bounds) if dtype == INDEX else value

    def value(self, expr: ir.Expr) -> Register:
        if (members := operations.members_of(expr)) is not None:
            return self._word(members.var, members.body)
        if self.lanes.count > 1 and (mask := self._as_mask(expr)) is not None:
            return mask
        if self.lanes.count > 1 and (parts := self._as_parts(expr)) is not None:
            return parts
        rule = operations.rule_of(expr)
        return rule(*map(self.value, operations.operands_of(expr))) if rule else super().value(expr)

    def operate(self, op: str, a: Register, b: Register) -> Register:
        if division.suits(op, a, b):
            return division.by_floats(op, a, b)
        if a.dtype != INDEX or op not in _ORDERINGS or max(a.lanes, b.lanes) == 1:
            return super().operate(op, a, b)
        # Indices from narrower data are clamped and compared in 32 bits.
        if op == "min" and _fits_32_bits(a) and b.is_uniform and not _fits_32_bits(b):
            b = super().operate(op, b, b.like(2**31 - 1)).within(b.bounds[0], 2**31 - 1)
        if not (_fits_32_bits(a) and _fits_32_bits(b)):
            return super().operate(op, a, b)
        result = super().operate(op, a.convert("int32"), b.convert("int32"))
        return result if result.dtype == "bool" else result.convert(INDEX)

    def cast(self, value: Register, source: str, dtype: str) -> Register:
        """AVX2 converts floats to 64-bit integers only lane by lane, so small ones go by 32 bits."""
        general = functools.partial(super().cast, value, source, dtype)
        is_slow = (
            dtype == "int64" and source in dtypes.FLOATS and self.lanes.code.vector_bytes == 32
        )
        if not is_slow or value.is_uniform:
            return general()
        return (~(abs(value) < 2**31)).branch(
            general, lambda: value.convert("int32").convert(dtype)
        )

    def _as_mask(self, expr: ir.Expr) -> Register | None:
        """Indices that differ little between lanes are compared in 32 bits."""
        is_test = isinstance(expr, _INEQUALITIES) and dtype_of(expr.a) == INDEX
        slack = slack_of(expr, self.indices) if is_test else None
        spread = None if slack is None else self.lanes.spread(slack)
        if slack is None or spread is None or not 0 < abs(spread.offsets).max() < _NEAR:
            return None
        is_in_doubt = slack.bounds[0] <= 0 < slack.bounds[1]
        return self.lanes.masked([slack]).mask() if is_in_doubt and not _may_wrap(slack) else None

    def _as_parts(self, expr: ir.Expr) -> Register | None:
        """Where each lane shifts a fixed whole part out of a word, a shuffle picks the parts."""
        shift = expr.value if isinstance(expr, tirx.Cast) else None
        if not isinstance(shift, tirx.RShift) or not isinstance(shift.b, tirx.Cast):
            return None
        narrow, wide = dtype_of(expr), dtype_of(shift)
        is_index = narrow in dtypes.INTEGERS and dtype_of(shift.b.value) == INDEX
        form = self.form(shift.b.value) if is_index else None
        spread = None if form is None else self.lanes.spread(form)
        if spread is None or spread.base.value is None:
            return None
        count = dtypes.itemsize(wide) // dtypes.itemsize(narrow)
        parts, rest = divmod(spread.offsets + spread.base.value, 8 * dtypes.itemsize(narrow))
        if rest.any() or parts.min() < 0 or parts.max() >= count:
            return None
        words = self.value(shift.a).spread_over(self.lanes.count).recast(narrow)
        return words.pick([lane * count + int(part) for lane, part in enumerate(parts)])

    def choose(self, condition: Register, then: ir.Expr, otherwise: ir.Expr) -> Register:
        """Where all lanes agree, a branch spares the loads their guards, and the result its mask."""
        is_open = condition.is_uniform and condition.number is None
        if self.guarded or self.lanes.count == 1 or not is_open:
            return super().choose(condition, then, otherwise)
        return condition.branch(lambda: self.value(then), lambda: self.value(otherwise))

    def _word(self, member: ir.Var, element: ir.Expr) -> Register:
        """The members are lanes too, so that neighbours in memory are loaded together."""
        count = 4 // dtypes.itemsize(dtype_of(element))
        position = variable("member", 0, count - 1)
        lanes = self.lanes.subdivided(symbol_of(position), count)
        narrow = replace(self, lanes=lanes).with_index(member, position).stored_form(element)
        ty = vector_dtype("int32", self.lanes.count)
        bits = tirx.call_intrin(ty, "tirx.reinterpret", narrow.widened(lanes.count))
        return self.lanes.code.bind(None, lambda: bits, "int32", self.lanes.count)

    def load(self, load: ir.TensorLoad) -> Register:
        storage = self.storages[identity(load.source)]
        position = self.position(storage, load.indices)
        is_from_data = isinstance(position, Register) and position.lanes > 1
        if is_from_data and (row := self._in_a_shared_row(storage, load.indices)) is not None:
            position = row
            self._prefetch_row(storage, load.indices)
        self.prefetch(storage, position)
        return memory.load(self.lanes, storage, position, self.guarded)

    def _prefetch_row(self, storage: Storage, indices: Sequence[ir.Expr]) -> None:
        """The row that a later iteration looks up, which the hardware cannot foresee."""
        if self.lookahead is None or not memory.outgrows_cache(storage):
            return
        loop, steps = self.lookahead
        moved = {loop: Linear(steps, [(loop, 1)])}
        forms = {key: form.substitute(moved) for key, form in self.indices.items()}
        later = replace(self, indices=forms, guarded=True, lookahead=None)
        row = later._in_a_shared_row(storage, indices)
        if row is not None and (spread := self.lanes.spread(row)) is not None:
            memory.prefetch_lines(self.lanes, storage, spread)

    def _in_a_shared_row(self, storage: Storage, indices: Sequence[ir.Expr]) -> Linear | None:
        """If all lanes take the same indices from data, as in a look-up of rows, they load as one."""
        if storage.strides:
            return None
        forms, origins = [], storage.origins or [Linear()] * len(indices)
        for expr, extent, origin in zip(indices, storage.shape, origins, strict=True):
            if (form := self.form(expr)) is None:
                if (value := self.value(expr).convert(INDEX)).lanes > 1 or origin.value != 0:
                    return None
                form = self._as_variable(value, extent)
            forms.append(form - origin)
        return flat_offset(storage.shape, forms)

    def _as_variable(self, value: Register, extent: Linear) -> Linear:
        inside = clamped(value, self.lanes.value(extent - 1)).expr
        var = self.lanes.code.bind(("row", identity(inside)), lambda: inside, INDEX, is_index=True)
        return Linear.variable(var.expr, 0, max(0, extent.bounds[1] - 1))

    def stored_in(self, dtype: str) -> str:
        return memory.memory_dtype(dtype)

    def position(self, storage: Storage, indices: Sequence[ir.Expr]) -> Linear | Register:
        """The flat position of an element; a register if it depends on data."""
        forms = [self.form(expr) for expr in indices]
        if storage.strides:
            return self._position_in_view(storage, indices, forms)
        first = flat_offset(storage.shape, storage.origins) if storage.origins else Linear()
        if all(form is not None for form in forms):
            return flat_offset(storage.shape, [form for form in forms if form is not None]) - first
        is_narrow = self.lanes.count > 1 and storage.size.bounds[1] < 2**31
        dtype = "int32" if is_narrow else INDEX
        position = self.position_from_data(storage.shape, indices, dtype)
        return (position - self.lanes.value(first, dtype)).convert(INDEX)

    def _position_in_view(
        self, storage: Storage, indices: Sequence[ir.Expr], forms: Sequence[Linear | None]
    ) -> Linear | Register:
        known = strided_offset(storage.strides, [form or Linear() for form in forms])
        from_data = [
            self.value(expr).convert(INDEX) * self.lanes.value(stride)
            for expr, stride, form in zip(indices, storage.strides, forms, strict=True)
            if form is None
        ]
        return sum(from_data, self.lanes.value(known)) if from_data else known

    def prefetch(self, storage: Storage, position: Linear | Register) -> None:
        if self.lookahead and isinstance(position, Linear):
            memory.prefetch(self.lanes, storage, position, *self.lookahead)


def _fits_32_bits(value: Register) -> bool:
    return value.bounds[0] >= -(2**31) and value.bounds[1] < 2**31


def _may_wrap(slack: Linear) -> bool:
    """The difference of two indices may not fit where both do."""
    return max(map(abs, (slack.constant, *slack.terms.values()))) > 2**31
