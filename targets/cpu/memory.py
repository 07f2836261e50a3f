"""Vector loads and stores for any pattern of lanes: contiguous, reversed, repeated or strided."""

import functools
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, identity, index, sequence, tirx
from compiler_ops.targets.cpu.lanes import Lanes, Spread
from compiler_ops.targets.cpu.registers import Code, Register, vector_dtype
from compiler_ops.targets.linear import Linear, Symbol
from compiler_ops.targets.middle.arithmetic import clamped, minimum

# One load takes in gaps up to this many elements, and a shuffle drops them.
_LARGEST_GAP = 4
_CACHE_LINE = 64
_WIDEST_BYTES = 64
_FEWEST_SPILLED = 4
_STAYS_IN_CACHE_BYTES = 2**20


@dataclass(frozen=True)
class Storage:
    """A buffer, seen as one flat array. Loads from an unchanging one are shared."""

    flat: Any
    dtype: str
    shape: tuple[Linear, ...]
    size: Linear
    unchanging: bool
    origins: tuple[Linear, ...] = ()
    """The index of its first element along each axis, if it holds only a tile."""

    strides: tuple[Linear, ...] = ()
    """Those of a view. Its positions are `size` in all, from `lowest`, with gaps."""

    lowest: Linear = field(default_factory=Linear)

    def holds(self, position: Linear) -> bool:
        """Whether that is sure to be inside it."""
        return (position - self.lowest).bounds[0] >= 0 > (position - self.beyond).bounds[1]

    @property
    def beyond(self) -> Linear:
        return self.lowest + self.size


def memory_dtype(dtype: str) -> str:
    return {"bfloat16": "uint16", "bool": "uint8"}.get(dtype, dtype)


def stack_vector(code: Code, name: str, dtype: str, count: int, volatile: bool = False) -> Storage:
    """A few elements that outlive a branch or a loop; LLVM keeps them in registers unless `volatile`."""
    flat = tirx.decl_buffer((index(count),), memory_dtype(dtype), name, scope="local", layout=None)
    code.allocate(flat, volatile)
    return Storage(flat, dtype, (Linear(count),), Linear(count), unchanging=False)


def allocate_in_lines(code: Code, flat: Any) -> None:
    """Put a buffer on the stack, at the start of a cache line.

    TVM aligns the stack to 16 bytes, which would leave half of the vectors across two lines.
    """
    dtype, (count,) = str(flat.ty.dtype), flat.ty.shape
    spare = _CACHE_LINE // dtypes.itemsize(dtype)
    room = tirx.decl_buffer((count + spare,), dtype, flat.name, scope="local", layout=None)
    code.allocate(room)
    address = code.bind(
        None, lambda: tirx.call_intrin("uint64", "tirx.reinterpret", room.data), "uint64"
    )
    skipped = ((~address & _CACHE_LINE - 1) + 1) / dtypes.itemsize(dtype)
    start = tirx.address_of(tirx.BufferLoad(room, [skipped.convert(INDEX).expr]))
    code.emit(tirx.DeclBuffer(flat, data=start))


def load(lanes: Lanes, storage: Storage, position: Linear | Register, guarded: bool) -> Register:
    """Load each lane's element.

    A `guarded` load stands in an arm of a condition, and the lanes that do not take that arm may
    point outside the buffer. They get some element of the buffer instead. So does a position from
    data, since the proof of its bounds does not know that integers wrap.
    """
    if not isinstance(position, Linear):
        return _gather(lanes, storage, position, clamps=True)
    is_inside = storage.holds(position)
    groups = lanes.groups(position)
    if groups is None or (lanes.slacks and not is_inside and not _can_mask(lanes, groups)):
        return _gather(
            lanes, storage, lanes.value(position), not is_inside and (guarded or bool(lanes.slacks))
        )
    parts = []
    for members, spread in groups:
        if is_inside or not guarded:
            margins = None if is_inside or not lanes.slacks else _margins(lanes, members)
            parts.append(_load_spread(lanes, storage, spread, margins))
        elif spread.offsets.any():
            parts.append(_load_near_edge(lanes, storage, spread))
        else:
            parts.append(_gather(lanes, storage, lanes.value(spread.base), clamps=True))
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(part.lanes for part in parts)])
    sources = np.zeros(lanes.count, np.int64)
    for (members, _), part, start in zip(groups, parts, starts, strict=False):
        sources[members] = start + np.arange(len(members)) % part.lanes
    return lanes.code.shuffle(parts, sources.tolist())


def store(lanes: Lanes, storage: Storage, position: Linear | Register, value: Register) -> None:
    code = lanes.code
    groups = lanes.groups(position) if isinstance(position, Linear) else None
    if groups is None or (lanes.slacks and not all(map(_is_one_to_one, groups))):
        places = lanes.value(position) if isinstance(position, Linear) else position
        for lane in range(lanes.count):
            with code.only_if(lanes.mask().pick([lane])) if lanes.slacks else nullcontext():
                store_run(code, storage, places.pick([lane]), value.pick([lane]), 1)
        return
    for members, spread in groups:
        # Where lanes share an element the last one wins, as it would in a loop.
        last_lane = dict(zip(spread.offsets.tolist(), members.tolist(), strict=True))
        for run in _runs(np.array(sorted(last_lane)), largest_gap=1):
            start, own = lanes.value(spread.base + run.start), [last_lane[at] for at in run]
            if not lanes.slacks:
                store_run(code, storage, start, value.pick(own), len(run))
                continue
            mask = lanes.mask(_margins(lanes, np.array(own)))
            if storage.flat.scope() == "local" and storage.holds(cast(Linear, position)):
                # LLVM keeps totals in registers only if their stores are plain.
                old = _load_run(code, storage, start, len(run))
                store_run(code, storage, start, mask.where(value.pick(own), old), len(run))
            else:
                _store_masked(storage, start, value.pick(own), mask)


def outgrows_cache(storage: Storage) -> bool:
    return storage.size.bounds[1] * dtypes.itemsize(storage.dtype) > _STAYS_IN_CACHE_BYTES


def prefetch(lanes: Lanes, storage: Storage, position: Linear, loop: Symbol, steps: int) -> None:
    """Ask for the cache lines of a later iteration. An address outside the buffer is harmless."""
    stride, spread = position.stride(loop), lanes.spread(position)
    if not (outgrows_cache(storage) and stride and spread and spread.offsets.any()):
        return
    # Inner loops that run against this one are turned round, so that the hardware sees one stream.
    ahead = spread.base + stride * steps
    for atom, weight in spread.base.terms.items():
        if -1 < weight / stride < 0 and math.isfinite(atom.bounds[1]):
            ahead += Linear(int(atom.bounds[1]) * weight, [(atom, -2 * weight)])
    prefetch_lines(lanes, storage, Spread(ahead, spread.offsets), 1 if stride > 0 else -1)


def prefetch_lines(lanes: Lanes, storage: Storage, spread: Spread, direction: int = 0) -> None:
    """With no `direction`, no later step asks for the line in which a run ends."""
    line = _CACHE_LINE // dtypes.itemsize(storage.dtype)
    for run in _runs(np.unique(spread.offsets), _LARGEST_GAP):
        for offset in run[::line][::direction] if direction else [*run[:-1:line], run[-1]]:
            prefetch_line(storage, lanes.value(spread.base + offset))


def prefetch_line(storage: Storage, place: Register) -> None:
    address = address_of(storage, place)
    # To read, into every level of the data cache.
    place.code.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", address, 0, 3, 1)))


def load_prefix(code: Code, storage: Storage, count: int) -> Register:
    return _load_run(code, storage, code.constant(0, INDEX), count)


def store_prefix(storage: Storage, value: Register, count: int) -> None:
    store_run(value.code, storage, value.code.constant(0, INDEX), value, count)


def _margins(lanes: Lanes, members: np.ndarray) -> np.ndarray:
    """The offsets of each slack in some lanes."""
    return np.array([slack.offsets[members] for slack in lanes.slacks])


def _can_mask(lanes: Lanes, groups: Sequence[tuple[np.ndarray, Spread]]) -> bool:
    """Whether one of the lanes that share an element counts whenever any of them does."""
    for members, spread in groups if len(lanes.slacks) > 1 else ():
        for offset in np.unique(spread.offsets):
            margins = _margins(lanes, members[spread.offsets == offset])
            if not (margins.max(axis=1) == margins.T).all(axis=1).any():
                return False
    return True


def _is_one_to_one(group: tuple[np.ndarray, Spread]) -> bool:
    return len(np.unique(group[1].offsets)) == len(group[0])


def _load_spread(
    lanes: Lanes, storage: Storage, spread: Spread, margins: np.ndarray | None = None
) -> Register:
    """With the `margins` of its lanes, it touches no element that only idle lanes want."""
    runs, parts = _runs(np.unique(spread.offsets), _LARGEST_GAP), []
    if margins is None and len(runs) == 1 and len(runs[0]) > len(spread.offsets):
        runs = _in_whole_registers(
            runs[0], lanes.code.vector_bytes // dtypes.itemsize(storage.dtype)
        )
    for run in runs:
        start = lanes.value(spread.base + run.start)
        needed = None
        if margins is not None:
            wanted = spread.offsets[:, None] == np.array(run)
            needed = np.where(wanted, margins[:, :, None], -(2**40)).max(axis=1)
            surest = [[slack.offsets.max()] for slack in lanes.slacks]
            needed = None if (needed[:, [0, -1]] == surest).all() else needed
        if needed is None:
            parts.append(_load_run(lanes.code, storage, start, len(run)))
        else:
            parts.append(_load_masked(storage, start, lanes.mask(needed)))
    if len(parts) == 1 and parts[0].lanes == 1:
        return parts[0]
    loaded = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    value = lanes.code.shuffle(parts, (spread.offsets[:, None] == loaded).argmax(axis=1).tolist())
    repeats_many = _WIDEST_BYTES < len(loaded) < value.lanes
    # LLVM may never finish moving arithmetic across a wide shuffle of bytes.
    return opaque(value) if repeats_many and dtypes.itemsize(value.dtype) == 1 else value


def _in_whole_registers(run: range, width: int) -> list[range]:
    """The last overlaps the one before it. LLVM would load an odd rest in ever smaller pieces."""
    width = min(width, 1 << len(run).bit_length() - 1)
    return [range(first, first + width) for first in (*run[:-width:width], run.stop - width)]


def opaque(value: Register) -> Register:
    """The same value through memory, so that LLVM cannot see how it was computed."""
    slot = stack_vector(value.code, "opaque", value.dtype, value.lanes, volatile=True)
    store_prefix(slot, value, value.lanes)
    return load_prefix(value.code, slot, value.lanes)


def _load_near_edge(lanes: Lanes, storage: Storage, spread: Spread) -> Register:
    """One vector load while every lane is inside the buffer, else lane by lane."""
    code = lanes.code
    first = lanes.value(spread.base + int(spread.offsets.min()) - storage.lowest)
    beyond = lanes.value(spread.base + int(spread.offsets.max()) - storage.beyond)
    inside, count = (first >= 0) & (beyond < 0), len(spread.offsets)

    result = stack_vector(code, "edge", storage.dtype, count)
    with code.scope() as whole:
        store_prefix(result, _load_spread(lanes, storage, spread), count)
    with code.scope() as piecewise:
        store_prefix(result, _load_clamped(lanes, storage, spread), count)
    code.emit(tirx.IfThenElse(inside.expr, sequence(whole), sequence(piecewise)))
    code.carried += 1
    return load_prefix(code, result, count)


def _load_clamped(lanes: Lanes, storage: Storage, spread: Spread) -> Register:
    """In a loop. Had it seen each lane's load, LLVM would take the usual vector apart too."""
    code, (run, *others) = lanes.code, _runs(np.unique(spread.offsets), _LARGEST_GAP)
    if others:
        places = lanes.value(spread.base) + code.constants(spread.offsets.tolist(), INDEX)
        return opaque(_gather(lanes, storage, places, True))
    slot, step = stack_vector(code, "near", storage.dtype, len(run), True), tirx.Var("lane", INDEX)
    start = lanes.value(spread.base + run.start)
    with code.scope() as body:
        lane = Register(code, step, INDEX)
        store_run(code, slot, lane, _gather(lanes, storage, start + lane, True), 1)
    code.emit(tirx.For(step, index(0), index(len(run)), tirx.ForKind.SERIAL, sequence(body)))
    return code.shuffle([load_prefix(code, slot, len(run))], (spread.offsets - run.start).tolist())


def _gather(lanes: Lanes, storage: Storage, places: Register, clamps: bool) -> Register:
    code = lanes.code
    if places.lanes >= _FEWEST_SPILLED and storage.lowest.value == 0:
        key = ("gather", id(storage), identity(places.expr), clamps) if storage.unchanging else None
        gathered = functools.partial(_gather_through_stack, lanes, storage, places, clamps)
        return code.bind(key, lambda: gathered().expr, memory_dtype(storage.dtype), places.lanes)
    if clamps and storage.lowest.value != 0:
        lowest = lanes.value(storage.lowest)
        places = clamped(places - lowest, lanes.value(storage.size - 1)) + lowest
    elif clamps:
        # An empty array is passed with one readable element, so position 0 is always safe.
        places = clamped(places, lanes.value(storage.size - 1))
    return code.lane_by_lane(lambda place: _load_run(code, storage, place, 1), places)


def _gather_through_stack(
    lanes: Lanes, storage: Storage, places: Register, clamps: bool
) -> Register:
    """Reading the places back from memory beats taking them from lanes, and x86's own gather."""
    code, is_narrow = lanes.code, storage.size.bounds[1] < 2**31
    dtype = "uint32" if is_narrow else "uint64"
    places, last = places.convert(dtype), lanes.value((storage.size - 1).maximum(0)).convert(dtype)
    slot = stack_vector(code, "places", dtype, places.lanes)
    # A zero that LLVM cannot see keeps it from taking them from the vector after all.
    zero = code.bind("unseen zero", lambda: opaque(code.constant(0, INDEX)).expr, INDEX)
    store_prefix(slot, minimum(places, last) if clamps and is_narrow else places, places.lanes)
    elements = []
    for lane in range(places.lanes):
        place = _load_run(code, slot, code.index_operation(tirx.Add, zero, zero.like(lane)), 1)
        place = minimum(place, last) if clamps and not is_narrow else place
        elements.append(_load_run(code, storage, place.convert(INDEX), 1))
    return code.shuffle(elements, range(places.lanes))


def _runs(offsets: np.ndarray, largest_gap: int) -> list[range]:
    """Cover sorted offsets with ranges."""
    runs: list[range] = []
    for offset in offsets.tolist():
        is_near = bool(runs) and offset - runs[-1][-1] <= largest_gap
        runs.append(range(runs.pop().start if is_near else offset, offset + 1))
    return runs


def _span(start: Register, count: int) -> list[Any]:
    return [start.expr if count == 1 else tirx.Ramp(start.expr, index(1), count)]


def _load_run(code: Code, storage: Storage, start: Register, count: int) -> Register:
    key = ("load", id(storage), identity(start.expr), count) if storage.unchanging else None
    dtype = memory_dtype(storage.dtype)
    run = code.bind(key, lambda: tirx.BufferLoad(storage.flat, _span(start, count)), dtype, count)
    # LLVM may take it from the vector that was stored there.
    return run if storage.unchanging or storage.size.bounds[1] <= 2 * count else run.as_a_part()


def _load_masked(storage: Storage, start: Register, mask: Register) -> Register:
    """Idle lanes get 0."""
    code, dtype, count = start.code, memory_dtype(storage.dtype), mask.lanes
    if count == 1:
        slot = stack_vector(code, "masked", storage.dtype, 1)
        store_prefix(slot, code.constant(0, dtype), 1)
        with code.only_if(mask):
            store_prefix(slot, _load_run(code, storage, start, 1), 1)
        return load_prefix(code, slot, 1)
    given = address_of(storage, start), mask.expr, code.constant(0, dtype).widened(count)
    key = ("masked", id(storage), identity(start.expr), identity(mask.expr))
    return code.bind(
        key if storage.unchanging else None,
        lambda: tirx.call_llvm_intrin(vector_dtype(dtype, count), "llvm.masked.load", *given),
        dtype,
        count,
    )


def _store_masked(storage: Storage, start: Register, value: Register, mask: Register) -> None:
    code = start.code
    if mask.lanes == 1:
        with code.only_if(mask):
            store_run(code, storage, start, value, 1)
        return
    given = value.widened(mask.lanes), address_of(storage, start), mask.expr
    code.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.masked.store", *given)))


def address_of(storage: Storage, place: Register) -> Any:
    return tirx.address_of(tirx.BufferLoad(storage.flat, [place.expr]))


def store_run(code: Code, storage: Storage, start: Register, value: Register, count: int) -> None:
    if count == 3 and dtypes.itemsize(storage.dtype) == 1:
        # On Arm, LLVM 22 stores the wrong bytes if the three were narrowed from 64 bits.
        store_run(code, storage, start, value.pick([0, 1]), 2)
        last = code.index_operation(tirx.Add, start, code.constant(2, INDEX))
        store_run(code, storage, last, value.pick([2]), 1)
        return
    code.emit(tirx.BufferStore(storage.flat, value.widened(count), _span(start, count)))
