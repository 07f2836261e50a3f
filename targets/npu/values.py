"""The values of a tile's computation, as a graph in which equal expressions are one node.

Arithmetic is in float32, int32 and bool wherever it can be, since vectors hold little else.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear, Symbol
from compiler_ops.targets.middle.values import COMPARISONS, UNBOUNDED, Value
from compiler_ops.targets.npu import float64, indices, integers, scalars
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.integers import FROM_MEMORY, narrow
from compiler_ops.targets.npu.nests import NestAxis

Axes = tuple[NestAxis, ...]

NEEDS_VECTORS = ("exp", "log", "sqrt", "floor", "ceil", "trunc", "round", "word")

_INSTRUCTIONS = frozenset(
    (*NEEDS_VECTORS, "abs", "min", "max", "div", "mod", "shl", "shr", "cast", "bfloat16")
)
_COMMUTATIVE = ("add", "mul", "min", "max", "eq", "and", "or", "xor")


@dataclass(frozen=True, eq=False)
class TileValue(Value):
    """`op` is an operation of `tile_ir.Vector`, or one of these, with its `detail`:

    constant (the number), parameter and named (the `Named`), index (a `Linear`), iota, load (an
    `Access`), gather (the tensor; the operands are the flat index, and perhaps a condition), table
    (the same, from a copy on chip), runs, pieces and lookup (the `Runs` and a pattern; see
    `gathers.py`), held (a view), word (0 or 1: that half of an int64), joined (the int64 of two
    words), reinterpret, mod, and in float64 those of `scalars.HOST_FUNCTIONS`.
    """

    graph: Graph = field(repr=False)
    op: str
    operands: tuple[TileValue, ...]
    dtype: str
    detail: Any
    axes: Axes = field(repr=False)
    """The tile's axes that it changes along."""
    varies: bool
    """Whether it changes from step to step."""
    on_host: bool
    depth: int
    """The length of the longest chain of operations behind it."""

    def has(self, op: str) -> bool:
        """What the vector unit lacks of these, the emitter gives to the scalar unit."""
        return op in _INSTRUCTIONS or (self.dtype == "float64" and op in scalars.HOST_FUNCTIONS)

    def apply(self, op: str, *others: Value | float) -> TileValue:
        return self.graph.apply(op, self, *map(self.like, others))

    def constant(self, number: float, dtype: str) -> TileValue:
        return self.graph.constant(number, dtype)

    def convert(self, dtype: str) -> TileValue:
        return self.graph.cast(self, dtype)

    def bits_as(self, dtype: str) -> TileValue:
        return self.graph.reinterpret(self, dtype)

    def expanded(self, name: str, rule: Callable[..., Any], *others: TileValue) -> TileValue:
        is_division = name in ("floordiv", "floormod")
        return (is_division and integers.divided(name, self, *others)) or rule(self, *others)

    @cached_property
    def range(self) -> integers.Range:
        return integers.range_of(self)

    @property
    def bounds(self) -> tuple[float, float]:
        """Only enough to see that `exp(-abs(x))` is at most 1."""
        if self.op == "abs":
            return 0, math.inf
        if self.op == "mul" and (self.operands[1].number or 0) < 0:
            return (-math.inf, 0) if self.operands[0].bounds[0] >= 0 else UNBOUNDED
        return (0, 1) if self.op == "exp" and self.operands[0].bounds[1] <= 0 else UNBOUNDED

    @property
    def number(self) -> Any:
        return self.detail if self.op == "constant" else None

    @property
    def needs_vectors(self) -> bool:
        """Whether the scalar unit cannot do it."""
        kinds = (self.dtype, *(operand.dtype for operand in self.operands))
        converts_half = self.op == "cast" and any(kind in dtypes.HALVES for kind in kinds)
        return _is_vector_only(self.op, self.dtype) or converts_half


@dataclass(frozen=True)
class Access:
    tensor: tir.GlobalArray
    offset: Linear
    limits: tuple[Linear, ...] = ()
    """Only where these are all positive is the element inside the tensor, and wanted."""
    window: tuple[NestAxis, NestAxis] | None = None
    """If each row of the tile is a patch of short runs: the axes that its columns split into."""


@dataclass(frozen=True)
class Runs:
    """A run of a tensor from `start`, for each index of the tile's `row`, or one for all."""

    tensor: tir.GlobalArray
    start: Linear
    length: Linear | None
    """None for that of the tile's rows."""
    pitch: int
    row: NestAxis | None
    data: tuple[tuple[Symbol, TileValue], ...]
    """What the symbols that are no loop's stand for."""
    is_guarded: bool
    slacks: tuple[Linear, ...] = ()
    exact: Linear | None = None
    """Where each element is, in a row at either end of which a slack is not positive."""


class Piece(NamedTuple):
    """`length` elements of each row from `column` on, which are those of its run from `first` on."""

    column: int
    first: int
    length: int


class Graph:
    def __init__(
        self,
        tile: Sequence[NestAxis],
        steps: Sequence[NestAxis],
        cores: NestAxis,
        shortened: Sequence[NestAxis],
    ) -> None:
        """`shortened` are the axes of the tile that some steps use only a part of."""
        self.tile, self.shortened = tuple(tile), shortened
        self.notes: dict[str, None] = {}
        self.follows_exp = False
        """Whether what it holds comes from `exp` in another graph."""
        self._steps, self._cores = steps, cores
        self._values: dict[Hashable, TileValue] = {}
        self._variables: dict[TileValue, Linear] = {}
        self._reserved: dict[Runs, int] = {}

    @property
    def is_exact(self) -> bool:
        """Whether it uses no function whose last bits differ from chip to chip."""
        inexact = (x.op in ("exp", "log") and not x.on_host for x in self._values.values())
        return not (self.follows_exp or any(inexact))

    def constant(self, number: float, dtype: str) -> TileValue:
        exact = scalars.evaluate(tir.Constant(number, dtype), {}).item()
        return self._make("constant", (), dtype, exact, key=repr(exact), on_host=True)

    def parameter(self, name: tir.Named) -> TileValue:
        return self._make("parameter", (), name.dtype, name, on_host=True)

    def named(self, name: tir.Named) -> TileValue:
        """A scalar that the kernel has worked out, and will not change."""
        return self._make("named", (), name.dtype, name, varies=True)

    def held(self, view: tir.View, axes: Axes) -> TileValue:
        return self._make("held", (), view.dtype, view, axes, varies=True)

    def load(self, access: Access) -> TileValue:
        forms = (access.offset, *access.limits)
        axes = tuple(axis for axis in self.tile if any(map(axis.moves, forms)))
        axes += self.tile[-1:] if access.window else ()
        # With a single step, nothing is gained by loading before it.
        varies = any(map(self.varies, forms)) or not self._steps
        # Only a step knows how much of a short tile exists.
        varies |= any(axis in self.shortened for axis in axes) or _may_be_empty(access.tensor)
        return self._make("load", (), access.tensor.dtype, access, axes, varies)

    def gather(
        self, op: str, tensor: tir.GlobalArray, index: TileValue, dtype: str, *only_if: TileValue
    ) -> TileValue:
        return self._make(op, (index, *only_if), dtype, tensor, varies=_may_be_empty(tensor))

    def from_runs(
        self,
        op: str,
        runs: Runs,
        axes: Axes,
        dtype: str,
        pattern: tuple[Piece, ...] | tir.Period | None = None,
        *position: TileValue,
    ) -> TileValue:
        """A lookup has the `position` of each element in its run."""
        operands = (*position, *(value for _, value in runs.data))
        varies = self.changes(runs) or any(axis in self.shortened for axis in axes)
        return self._make(op, operands, dtype, (runs, pattern), axes, varies)

    def joined(self, low: TileValue, high: TileValue) -> TileValue:
        return self._make("joined", (low, high), "int64")

    def changes(self, runs: Runs) -> bool:
        """Whether they must be loaded in each step."""
        return (
            any(map(self.varies, (runs.start, runs.exact or Linear(), runs.length or Linear())))
            or any(value.varies for _, value in runs.data)
            or runs.row in self.shortened
            or not self._steps
            or _may_be_empty(runs.tensor)
        )

    def reserve(self, runs: Runs, size: int, budget: int) -> bool:
        """Count bytes that no tile is small enough to save, unless they would pass the budget."""
        if runs not in self._reserved and sum(self._reserved.values()) + size <= budget:
            self._reserved[runs] = size
        return runs in self._reserved

    def variable_for(self, value: TileValue) -> Linear:
        """Stands for an integer from data in an index, the same one each time."""
        if value not in self._variables:
            name, (low, high) = f"picked{len(self._variables)}", value.range
            # Indices are int64, and an open variable is trusted to stay within that.
            is_short = max(-low, high) <= 2**32
            first, last = (low, high) if is_short else (-math.inf, math.inf)
            self._variables[value] = tir.variable(name, first, last, is_open=True)
        return self._variables[value]

    def varies(self, index: Linear) -> bool:
        # What follows the core counts too: it may be out of range on a core that has no tile.
        return any(axis.moves(index) for axis in (*self._steps, self._cores))

    def is_affine(self, index: Linear) -> bool:
        return all(axis.stride(index) is not None for axis in self.tile)

    def is_strided(self, index: Linear) -> bool:
        """Whether a copy can follow it: it is affine, except that a forward stride may be open."""
        slopes = (axis.slope(index) for axis in self.tile if axis.stride(index) is None)
        return all(
            slope is not None and slope.is_forward and not any(a.moves(slope) for a in self.tile)
            for slope in slopes
        )

    def split(self, index: Linear) -> tuple[Linear, Linear]:
        """An affine index at the tile's first element, and what the tile's axes add to that."""
        inside = sum((axis.variable * (axis.stride(index) or 0) for axis in self.tile), Linear())
        return index - inside, inside

    def index(self, index: Linear, dtype: str) -> TileValue:
        """`index` as an int32, which wraps, or as an int64."""
        if index.value is not None:
            return self.position(index, dtype)
        axes = tuple(axis for axis in self.tile if axis.moves(index))
        if dtype == "int64" and -(2**31) < index.bounds[0] <= index.bounds[1] < 2**31 - 1:
            return self.index(index, "int32").convert(dtype)
        if dtype == "int64" or not axes:
            return self.position(index, dtype)
        if not self.is_strided(index):
            if (parts := indices.separated(self, index)) is None:
                return self.position(index, dtype)
            return (
                parts.inner
                if parts.outer.value == 0
                else parts.inner + self.index(parts.outer, dtype)
            )
        start = index.substitute({tir.symbol_of(axis.variable): Linear() for axis in axes})
        ramp = self._ramp(index, dtype)
        return ramp if start.value == 0 else ramp + self.index(start, dtype)

    def position(self, index: Linear, dtype: str) -> TileValue:
        """`index` as the scalar unit works it out."""
        if index.value is not None:
            return self.constant(index.constant, "int64").convert(dtype)
        axes = tuple(axis for axis in self.tile if axis.moves(index))
        varies = self.varies(index)
        return self._make("index", (), dtype, index, axes, varies, on_host=not (axes or varies))

    def positive(self, index: Linear) -> TileValue:
        """`index > 0`. Within a tile float32 is exact, and every chip compares it."""
        low, high = index.bounds
        if low > 0 or high <= 0:
            return self.constant(low > 0, "bool")
        start, inside = self.split(index)
        if self.is_affine(index) and inside.terms and max(map(abs, inside.bounds)) < 2**24:
            return self._ramp(inside, "float32") > self.position(start * -1, "float32")
        parts = None if self.is_affine(index) else indices.separated(self, index)
        if parts is not None and max(-parts.low, parts.high) < 2**24:
            return parts.inner.convert("float32") > self.position(parts.outer * -1, "float32")
        return self.position(index, "float32") > 0

    def iota(self, axis: NestAxis, dtype: str) -> TileValue:
        return self._make("iota", (), dtype, axis, (axis,))

    def _ramp(self, inside: Linear, dtype: str) -> TileValue:
        parts = [
            self.iota(axis, dtype) * self.index(step, "int64").convert(dtype)
            for axis in self.tile
            if (step := axis.slope(inside)) is not None and step.value != 0
        ]
        return sum(parts[1:], parts[0])

    def cast(self, value: TileValue, dtype: str) -> TileValue:
        if value.dtype == dtype:
            return value
        if value.op == "cast" and value.operands[0].dtype == dtype and dtype in dtypes.HALVES:
            return value.operands[0]
        is_emulated = value.dtype == "float64" and not value.on_host
        if is_emulated and (direct := float64.converted(value, dtype)) is not None:
            return direct
        if dtype == "bool":
            return ~value.equals(0)
        if value.dtype == "bool":
            return value.where(self.constant(1, dtype), 0)
        if (word := narrow(value)) is not None and value.op == "cast":
            return word.convert(dtype)
        if value.dtype == "uint32" and value.op == "reinterpret":
            (bits,) = value.operands
            if bits.dtype == "int32" and (dtype == "int32" or bits.range[0] >= 0):
                return bits.convert(dtype)
        if value.op == "index" and (value.dtype, dtype) == ("int64", "int32"):
            return self.index(value.detail, dtype)
        if (
            value.dtype in ("int64", "uint64")
            and dtype == "int32"
            and (words := self._words(value))
        ):
            return words[0]
        return self._operation("cast", (value,), dtype)

    def reinterpret(self, value: TileValue, dtype: str) -> TileValue:
        return value if value.dtype == dtype else self._operation("reinterpret", (value,), dtype)

    def apply(self, op: str, *operands: TileValue) -> TileValue:
        first, last = operands[0], operands[-1]
        if op == "select" and last.dtype == "bool":  # No instruction selects between masks.
            return (first & operands[1]) | (~first & last)
        is_emulated = last.dtype == "float64" and not all(v.on_host for v in operands)
        if is_emulated and (narrowed := float64.in_float32(op, operands)) is not None:
            return narrowed
        if last.dtype == "int64" and (narrowed := self._in_int32(op, operands)) is not None:
            return narrowed
        is_on_integers = last.dtype in dtypes.INTEGERS and any(v.axes for v in operands)
        if is_on_integers and (rewritten := integers.in_vectors(op, operands)) is not None:
            return rewritten
        if op == "not" and first.op == "not":
            return first.operands[0]
        if op == "mul" and 1 in (first.number, last.number):
            return last if first.number == 1 else first
        if op == "select" and first.op == "not" and (last.axes or not operands[1].axes):
            return self.apply(op, ~first, last, operands[1])
        if op == "select" and first.number is not None:
            return operands[1] if first.number else last
        if op == "select" and operands[1] is last:
            return last
        if (op, last.number) in (("lt", -math.inf), ("gt", math.inf)):
            return self.constant(False, "bool")
        if op in ("and", "or") and first.dtype == "bool":
            for known, other in (operands, operands[::-1]):
                if known.number is not None:
                    return other if known.number == (op == "and") else known
        # Instructions take a scalar only as their last operand.
        if op == "select" and first.axes and last.axes and not operands[1].axes:
            return self.apply(op, ~first, last, operands[1])
        if len(operands) == 2 and last.axes and not first.axes:
            if op in _COMMUTATIVE or op in scalars.MIRRORED:
                return self.apply(scalars.MIRRORED.get(op, op), last, first)
            if op == "sub" and last.dtype in ("float32", "int32"):
                return last * -1 + first
        return self._operation(op, operands, "bool" if op in COMPARISONS else last.dtype)

    def _in_int32(self, op: str, operands: Sequence[TileValue]) -> TileValue | None:
        """Comparisons and clamps of int64 values, such as labels, that need only 32 bits."""
        if len(operands) != 2 or all(operand.on_host for operand in operands):
            return None
        a, b = operands
        left, right = narrow(a), narrow(b)
        if left is not None and right is not None and op in ("min", "max"):
            return left.apply(op, right).convert("int64")
        if op == "max" and a.op == "min" and b.number is not None and right is not None:
            inner, high = self._saturated(a.operands[0]), narrow(a.operands[1])
            if inner is not None and high is not None:
                return inner.apply("min", high).apply("max", right).convert("int64")
        if op in COMPARISONS:
            left = self._saturated(a) if _is_inside_int32(b) else left
            right = self._saturated(b) if _is_inside_int32(a) else right
            if left is not None and right is not None:
                return left.apply(op, right)
        return None

    def _saturated(self, value: TileValue) -> TileValue | None:
        if value.op == "cast" and value.operands[0].dtype == "float32":
            return value.operands[0].convert("int32")
        if not (words := self._words(value)):
            return narrow(value)
        low, high = words
        nearest_end = -(high >> 31) + (2**31 - 1)
        return high.equals(low >> 31).where(low, nearest_end)

    def _words(self, value: TileValue) -> Sequence[TileValue]:
        """The halves of 64 bits, low first, if vectors can reach them."""
        if value.op in FROM_MEMORY:
            return [self._make("word", (value,), "int32", half) for half in (0, 1)]
        return value.operands if value.op == "joined" else ()

    def _operation(self, op: str, operands: Sequence[TileValue], dtype: str) -> TileValue:
        value = self._make(op, tuple(operands), dtype)
        if value.needs_vectors or any(operand.number is None for operand in operands):
            return value
        numbers = [tir.Constant(operand.number, operand.dtype) for operand in operands]
        return self.constant(scalars.evaluate(scalars.operate(op, numbers, dtype), {}), dtype)

    def _make(
        self,
        op: str,
        operands: tuple[TileValue, ...],
        dtype: str,
        detail: Any = None,
        axes: Axes = (),
        varies: bool = False,
        on_host: bool = False,
        key: Hashable = None,
    ) -> TileValue:
        key = (op, operands, dtype, detail if key is None else key, axes)
        if key not in self._values:
            if operands:
                axes = tuple(
                    a for a in self.tile if a in axes or any(a in x.axes for x in operands)
                )
                varies |= any(operand.varies for operand in operands)
                on_host = (
                    all(operand.on_host for operand in operands)
                    and op not in ("gather", "table")
                    and not axes
                    and not _is_vector_only(op, dtype)
                    and dtype not in dtypes.HALVES
                )
            depth = max((operand.depth + 1 for operand in operands), default=0)
            self._values[key] = TileValue(
                self, op, operands, dtype, detail, axes, varies, on_host, depth
            )
        return self._values[key]


def _is_inside_int32(value: TileValue) -> bool:
    """At neither end, so that it compares with a saturated value as it would with the real one."""
    return value.range[0] > -(2**31) and value.range[1] < 2**31 - 1


def _may_be_empty(tensor: tir.GlobalArray) -> bool:
    """A core then has no step, and must not read it before the first."""
    return tensor.size.bounds[0] <= 0


def _is_vector_only(op: str, dtype: str) -> bool:
    return op in NEEDS_VECTORS and dtype != "float64"
