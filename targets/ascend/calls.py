"""Ascend C calls as nodes of the tile IR, and the loops that keep them within their limits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.rounding import ceil_divide

BLOCK_BYTES, REPEAT_BYTES = 32, 256
MAX_REPEATS = MAX_REPEAT_STRIDE = 255
VECTOR_CORES = 2
"""Beside each Cube core."""

INDEPENDENT = "independent"
"""A `Native` whose arguments are statements that need no barrier between them."""

KEPT_COUNT = "kept_count"
"""The variable in which GatherMask says how many lanes it kept."""

ON_CUBE, ON_VECTORS = "on the Cube", "on the vector cores"
"""A `Native` with what only that kind of core runs."""

BARRIER = "SyncAll<false>"
"""At which all the cores of a launch meet, of both kinds."""

COUNTER, COUNT = "counter", "count"
"""A `Native` that starts a variable at 0, and one that adds 1 to it."""

MMAD_IN_SQUARES = "mmad_in_squares"
"""Mmad for a left operand of 32 bits whose terms were loaded 16 at a time."""

Statements = list[tir.Statement]


@dataclass(frozen=True)
class Struct:
    """A parameter struct, perhaps a template over `dtype`. A field is a value and its C type."""

    name: str
    fields: tuple[tuple[Linear | int | str, str], ...]
    dtype: str = ""

    @staticmethod
    def of(name: str, *fields: Any, dtype: str = "") -> "Struct":
        """A constant needs no type."""
        return Struct(name, tuple(x if isinstance(x, tuple) else (x, "") for x in fields), dtype)


@dataclass(frozen=True)
class BlockMask:
    """The mask that takes the first `count` 32-bit lanes of each block."""

    count: int

    @property
    def name(self) -> str:
        return f"first_{self.count}_of_each_block"

    @property
    def bits(self) -> int:
        return (2**self.count - 1) * 0x0101010101010101


@dataclass(frozen=True)
class Rows:
    """An operand whose rows lie `pitch` elements apart. A `spread` row is one block, repeated."""

    view: tir.View
    pitch: int
    spread: bool = False


def call(name: str, result: tir.View, *arguments: Any) -> tir.Native:
    """A call on the vector pipe. A `str` argument is printed as it is."""
    return tir.Native(name, (result, *arguments), (result,), "V")


def independent(statements: Statements) -> Statements:
    """Calls on one pipe that write different bytes, and read none of each other's results."""
    if len(statements) == 1 and isinstance(statements[0], tir.Native):
        return statements
    calls = list(tir.find(statements, tir.Native))
    writes = tuple(view for inner in calls for view in inner.writes)
    return [tir.Native(INDEPENDENT, tuple(statements), writes, calls[0].pipe)] if calls else []


def size_of(view: tir.View) -> int:
    return dtypes.itemsize(view.dtype)


def per_block(view: tir.View) -> int:
    return BLOCK_BYTES // size_of(view)


def per_repeat(view: tir.View) -> int:
    return REPEAT_BYTES // size_of(view)


def capacity(view: tir.View) -> int:
    """The elements in the view's whole buffer."""
    return view.buffer.size // size_of(view)


def viewed(view: tir.View, dtype: str) -> tir.View:
    """The same bytes as another dtype."""
    if view.dtype == tir.MASK:
        return tir.View(view.buffer, dtype)
    return tir.View(view.buffer, dtype, view.offset * size_of(view) // dtypes.itemsize(dtype))


def as_integers(view: tir.View) -> tir.View:
    return viewed(view, f"int{8 * size_of(view)}")


def most(count: Linear, limit: float = math.inf) -> int:
    return int(min(count.bounds[1], limit))


def is_multiple(number: Linear, factor: int) -> bool:
    return (number % factor).value == 0


def loop(name: str, count: Linear, make: Callable[[Linear], Statements]) -> Statements:
    if count.bounds[1] <= 1:
        return make(Linear())
    variable = tir.variable(f"{name}_at", 0, count.bounds[1] - 1)
    return [tir.For(variable, count, tuple(make(variable)))]


def in_parts(
    name: str, total: Linear, size: int, make: Callable[[Linear, Linear], Statements]
) -> Statements:
    """`make(start, count)` for consecutive parts of at most `size`. `total` is at least 1."""
    if total.bounds[1] <= size:
        return make(Linear(), total)

    def part(number: Linear) -> Statements:
        count = (total - number * size).minimum(size)
        if count.value is not None:
            return make(number * size, count)
        named = tir.variable(f"{name}_count", 1, size)
        return [tir.Let(named, count), *make(number * size, named)]

    return loop(f"{name}_part", ceil_divide(total, size), part)


def row_by_row(
    name: str, operands: Sequence[Rows], rows: Linear, columns: Linear, *scalar: tir.Scalar
) -> Statements:
    """An elementwise call on exactly `rows` x `columns` elements; the first operand is its result.

    A repeat takes a piece of a row, and the next repeat the same piece of the next row. If that
    needs more calls than there are rows, or a stride does not fit, each row gets a call.
    """
    lanes, block = per_repeat(operands[0].view), per_block(operands[0].view)

    def masked(
        row: Linear, column: Linear, mask: Any, repeats: Any, steps: list[int]
    ) -> Statements:
        views = [o.view.at(row * o.pitch + (0 if o.spread else column)) for o in operands]
        strides = [*(0 if o.spread else 1 for o in operands), *steps]
        kind = "BinaryRepeatParams" if len(operands) == 3 else "UnaryRepeatParams"
        parameters = Struct(kind, tuple((stride, "uint8_t") for stride in strides))
        return [call(name, views[0], *views[1:], *scalar, mask, repeats, parameters)]

    def down_the_rows(column: Linear, mask: Linear) -> Statements:
        return in_parts(
            "row", rows, MAX_REPEATS, lambda row, count: masked(row, column, mask, count, pitches)
        )

    def along_a_row(row: Linear) -> Statements:
        if not any(o.spread for o in operands):
            views = [o.view.at(row * o.pitch) for o in operands]
            return [call(name, views[0], *views[1:], *scalar, columns)]
        steps = [0 if o.spread else 8 for o in operands]
        whole, tail = columns // lanes, columns % lanes
        repeated = in_parts(
            "repeat", whole, MAX_REPEATS, lambda at, n: masked(row, at * lanes, lanes, n, steps)
        )
        return [
            *tir.when([whole], repeated),
            *tir.when([tail], masked(row, whole * lanes, tail, 1, steps)),
        ]

    pitches = [o.pitch // block for o in operands]
    fits = all(0 <= pitch <= MAX_REPEAT_STRIDE for pitch in pitches)
    if fits and ceil_divide(most(columns), lanes) < most(rows):
        return independent(in_parts("lane", columns, lanes, down_the_rows))
    return independent(loop("row", rows, along_a_row))
