"""The tile IR: what the shared lowering hands to a vendor's dialect.

A kernel is a few `Function`s, launched in order. Each is a prologue and one `Pipeline`, whose
steps each load, compute and store a tile. A tile is `rows` x `columns` elements whose rows lie
`pitch` elements apart on chip. `Vector` instructions ignore the rows, and run over the filler
between them too. Filler may be uninitialised, and is never stored or reduced.

The shared code promises that:

- names are distinct C identifiers, and every count, `rows` and `columns` is at least 1;
- a `View` in anything but a `Read` or a `Write` starts on `Chip.alignment`, and so does each row;
- a result overlaps no operand, except that of add, mul, min or max, which may be the first;
- only what `Dialect.supports` is emitted. The rest becomes loops of `Write` on the scalar unit.

Offsets, strides and counts are in elements of the view or tensor that they apply to.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops.targets.launches import Launch
from compiler_ops.targets.linear import Linear, Symbol, name_of, symbol_of, variable  # noqa: F401
from compiler_ops.targets.middle.operands import (  # noqa: F401
    LOCAL,
    Buffer,
    Constant,
    GlobalArray,
    Named,
    Operation,
    Position,
    Read,
    Scalar,
    View,
)

MASK = "mask"
"""The dtype of a comparison's result. Its layout is the dialect's, and its views have offset 0."""

NO_BAD_POSITION = 2**31 - 1
"""In a status tensor: this core found no element that breaks the condition."""

PASSED = Named("check_passed", "bool")

MAX_EXTENT = 2**31 - 2
"""The largest run-time extent, and the most elements that a condition can be checked on."""


# Instructions


@dataclass(frozen=True)
class Load:
    """`result[r * pitch + c] = source[offset + r * row_stride + c]`.

    `row_stride` may be negative, zero or below `columns`, and `rows` may pass what one copy takes.
    A row's filler may be overwritten up to the next multiple of `Chip.alignment`.
    """

    result: View
    source: GlobalArray
    offset: Linear
    rows: Linear
    columns: Linear
    row_stride: Linear
    pitch: int


@dataclass(frozen=True)
class Store:
    """`result[offset + r * row_stride + c] = source[r * pitch + c]`, and not a byte more.

    `row_stride` is at least `columns` when there are several rows.
    """

    result: GlobalArray
    source: View
    offset: Linear
    rows: Linear
    columns: Linear
    row_stride: Linear
    pitch: int


@dataclass(frozen=True)
class Vector:
    """`result[i] = op(operands[i])` for `i < count`. A scalar operand is the same in each lane.

    | op | operands | `supports` is asked with |
    |---|---|---|
    | fill | a scalar | the dtype |
    | copy | a view | the dtype, which may be any |
    | iota | none: `result[i] = i`. Only in a prologue | float32, int32 |
    | cast | a view. Floats round to nearest even, and toward zero to integers, where they
    |      | saturate and NaN gives 0. Integers wrap | "float16>float32" and so on |
    | add sub mul div min max | a view, then a view or a scalar. Float min and max give NaN if
    |      | either is. Integers wrap | float32, int32 |
    | larger | two views: max, but either of them if one is NaN. Optional | float32 |
    | recip | a view: 1 over it, as exact as div. Optional | float32 |
    | shl shr | a view, and a scalar from 0 to 31; shr keeps the sign | int32 |
    | abs exp log sqrt floor ceil trunc round | a view. exp and log are base e | float32 |
    | eq lt le gt ge | a view, then a view or a scalar; gives a mask, false for NaN | the operands' |
    | and or xor not | masks, or the bits of a view and of a view or a scalar | "mask", int32 |
    | select | a mask, a view, then a view or a scalar. Nothing of the other arm shows | the result's |
    |      | Both arms are scalars only if "select_scalars" is supported |

    An instruction may run on to the next multiple of 64 elements if its result has offset 0 and
    is not an operand: such buffers have that room. Any other must write exactly `count`.
    """

    op: str
    result: View
    operands: tuple[View | Scalar, ...]
    count: Linear


@dataclass(frozen=True)
class Rearrange:
    """`result[r * pitch + c] = source[offset + r * row_stride + c * column_stride]`, on chip.

    This is a broadcast (a stride of 0), a reversal (-1), a transpose, a shift or a subsampling.
    `offset` needs no alignment. `rows` and `columns` have finite bounds, which `result` has room
    for, and its filler may be overwritten. `supports` is asked with "rearrange".
    """

    result: View
    source: View
    offset: Linear
    rows: Linear
    columns: Linear
    row_stride: int
    column_stride: int
    pitch: int
    is_exact: bool = False
    """Leave the filler alone. The column stride is then 1, and all else is in whole alignments."""


@dataclass(frozen=True)
class Reduce:
    """`result[r] = op over c < columns of source[r * pitch + c]`, where op is add, min or max.

    min and max give NaN if there is one. `source` may be destroyed, and `result` has room for a
    multiple of 64 elements. `supports` is asked with "reduce_add" and so on.
    """

    op: str
    result: View
    source: View
    rows: int
    columns: int
    pitch: int


@dataclass(frozen=True)
class Period:
    """`indices[i + lanes] = indices[i] + step`, and the first `lanes` indices are below `reach`."""

    lanes: int
    step: int
    reach: int


@dataclass(frozen=True)
class Lookup:
    """`result[i] = table[indices[i]]` for `i < count`; the int32 indices are all below `length`.

    It is done for each of `rows`, which lie `pitches` apart in the result, the table and the indices.
    Each table has room for a multiple of 64 elements, and for 64 more if there is a `period`.
    `supports` is asked with "lookup".
    """

    result: View
    table: View
    indices: View
    count: Linear
    length: int
    rows: Linear = Linear(1)  # noqa: RUF009
    pitches: tuple[int, int, int] = (0, 0, 0)
    period: Period | None = None

    def views_at(self, row: Linear) -> list[View]:
        views = self.result, self.table, self.indices
        return [view.at(row * pitch) for view, pitch in zip(views, self.pitches, strict=True)]


@dataclass(frozen=True)
class Write:
    """`result[0] = value`, on the scalar unit."""

    result: View
    value: Scalar


@dataclass(frozen=True)
class Native:
    """A call in a dialect's own terms, made by its `legalise`.

    `arguments` may hold anything. Each view in it, in tuples too, counts as read, and is replaced
    when buffers are merged, as are those in `writes`.
    """

    name: str
    arguments: tuple[Any, ...]
    writes: tuple[View, ...]
    pipe: str
    starts_on: str = ""
    """Another pipe that does a first part of it, and that `pipe` waits for by itself."""


@dataclass(frozen=True)
class Special:
    """One of those in `irregular/instructions.py`."""


Instruction = Load | Store | Vector | Rearrange | Reduce | Lookup | Write | Native | Special


# Control


@dataclass(frozen=True)
class Let:
    """Names an index for the rest of the enclosing body. It may be an integer or a bool from data."""

    variable: Linear
    value: Linear | Scalar


@dataclass(frozen=True)
class Define:
    """Names a scalar for the rest of the enclosing body."""

    name: Named
    value: Scalar


@dataclass(frozen=True)
class Declare:
    """Names a scalar that `Assign` sets, for the rest of the enclosing body."""

    name: Named


@dataclass(frozen=True)
class Assign:
    name: Named
    value: Scalar


@dataclass(frozen=True)
class Fetch:
    """`Define(name, source[index])`, for an array that the scalar unit may also `Put` into.

    If it `is_shared`, other cores store beside this element in the same launch. A chip with
    `has_scalar_cache` then goes around its cache, and moves the element as an integer.
    """

    name: Named
    source: GlobalArray
    index: Linear
    is_shared: bool


@dataclass(frozen=True)
class Put:
    """`target[index] = value`, on the scalar unit. See `Fetch`. No copy may touch the same array."""

    target: GlobalArray
    index: Linear
    value: Scalar
    is_shared: bool


@dataclass(frozen=True)
class While:
    """Runs `body` as long as a declared bool is true."""

    condition: Named
    body: Body


@dataclass(frozen=True)
class For:
    """`variable` runs from 0 up to `count`, which may be 0 or less."""

    variable: Linear
    count: Linear
    body: Body
    independent: bool = False
    """Whether no turn touches bytes that another writes, and nothing within a turn needs a `Sync`."""


@dataclass(frozen=True)
class If:
    """Runs `body` if each of `positive` is above zero."""

    positive: tuple[Linear, ...]
    body: Body


@dataclass(frozen=True)
class Sync:
    """For each `(source, target)` of pipes: later work on target waits for earlier work on source."""

    pairs: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Pipeline:
    """For `step` from 0 up to `count`, which may be 0 or less: `load`, `compute`, then `store`.

    Each stage is a scope of its own. `load` holds only loads into the "in" buffers, and `store`
    only stores from the "out" buffers, perhaps under an `If` or in a `For`. Either may be empty.
    With two `slots`, the stages of neighbouring steps overlap. The pipeline orders the copies
    against `Dialect.vector_pipe`, which is what a queue does; `Sync`s order everything else.
    """

    step: Linear
    count: Linear
    slots: int
    load: Body
    compute: Body
    store: Body


@dataclass(frozen=True)
class Phase:
    """What might have been a launch of its own, on the first `function.cores` cores. It has its `Sync`s."""

    function: Function


@dataclass(frozen=True)
class Barrier:
    """Every core of the launch waits until all have finished their earlier work, and its stores."""


Statement = (
    Phase
    | Barrier
    | Instruction
    | Let
    | Define
    | Declare
    | Assign
    | Fetch
    | Put
    | For
    | While
    | If
    | Sync
    | Pipeline
)
Body = tuple[Statement, ...]


@dataclass(frozen=True)
class Function:
    """One kernel function, run on `cores` cores; `core` is the variable for each one's number.

    Its parameters are `tensors`, then `extents` as int32, then `scalars`.

    A check has a `status`, with an int32 for each of its cores. After a bad value no result is written.
    """

    name: str
    cores: int
    core: Linear
    tensors: tuple[GlobalArray, ...]
    extents: tuple[Linear, ...]
    scalars: tuple[Named, ...]
    body: Body
    status: GlobalArray | None = None
    check: Function | None = None
    """Each core runs this first, and stops unless that has set `PASSED`."""
    group: int = 1
    """How many consecutive cores run together and share memory. They are the grid's first axis."""
    partners: int = 0
    """If `cores` counts matrix units that are cores of their own: the vector cores beside each."""
    needs_its_numbers: bool = False
    """Whether vector arithmetic steers its loops, so that an estimate of its cycles cannot skip that."""
    reuses_memory: bool = False
    """Whether each `Phase` has the on-chip memory to itself."""

    @property
    def phases(self) -> list[Function]:
        return [phase.function for phase in find(self.body, Phase)]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(view.buffer for view in find(self.body, View)))

    def bytes_in(self, space: str) -> int:
        if self.reuses_memory:
            return max(phase.bytes_in(space) for phase in self.phases)
        own = sum(buffer.size * buffer.slots for buffer in self.buffers if buffer.space == space)
        return own + (self.check.bytes_in(space) if self.check else 0)

    @property
    def on_chip_bytes(self) -> int:
        return self.bytes_in(LOCAL)

    @property
    def launch(self) -> Launch:
        return Launch(
            self.name,
            (self.cores,) if self.group == 1 else (self.group, self.cores // self.group),
            (self.partners,) * bool(self.partners),
            tuple(tensor.name for tensor in self.tensors),
            tuple(map(name_of, self.extents)),
            tuple(scalar.name for scalar in self.scalars),
            self.status.name if self.status else None,
        )


def when(conditions: Sequence[Linear], body: Sequence[Statement]) -> list[Statement]:
    """`body`, where all the conditions are positive. Only what the bounds leave open is tested."""
    if not body or any(condition.bounds[1] <= 0 for condition in conditions):
        return []
    tested = tuple(dict.fromkeys(c for c in conditions if c.bounds[0] <= 0))
    return [If(tested, tuple(body))] if tested else list(body)


def find(node: Any, kind: Any) -> Sequence[Any]:
    """Each part of `node` that is a `kind`, in order, outermost first."""
    if isinstance(node, (tuple, list)):
        return [found for part in node for found in find(part, kind)]
    if not _has_parts(node.__class__):
        return (node,) if isinstance(node, kind) else ()
    # Nodes are frozen, and the passes ask the same of each many times, so it keeps the answers.
    answers = vars(node).setdefault("_found", {})
    if kind not in answers:
        answers[kind] = tuple(find(_parts(node), kind))
    return (node, *answers[kind]) if isinstance(node, kind) else answers[kind]


def buffers_in(node: Any) -> frozenset[Buffer]:
    return frozenset(view.buffer for view in find(node, View))


def map_views(node: Any, change: Callable[[View], View]) -> Any:
    """A copy of `node` with each view changed."""
    if isinstance(node, View):
        return change(node)
    if isinstance(node, tuple):
        return tuple([map_views(part, change) for part in node])
    if not _has_parts(node.__class__):
        return node
    return type(node)(*[map_views(part, change) for part in _parts(node)])


def _parts(node: Any) -> list[Any]:
    return [getattr(node, name) for name in node.__dataclass_fields__]


@functools.cache
def _has_parts(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) and kind not in (GlobalArray, Buffer, Symbol)


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    """A copy of a statement with each body directly inside it changed."""
    if isinstance(statement, For | While | If):
        return dataclasses.replace(statement, body=change(statement.body))
    if isinstance(statement, Pipeline):
        stages = map(change, (statement.load, statement.compute, statement.store))
        return Pipeline(statement.step, statement.count, statement.slots, *stages)
    return statement


def written_by(statement: Statement) -> tuple[View, ...]:
    if isinstance(statement, Native):
        return statement.writes
    if isinstance(statement, Reduce):
        return statement.result, statement.source
    result = getattr(statement, "result", None)
    return (result,) if isinstance(result, View) else ()
