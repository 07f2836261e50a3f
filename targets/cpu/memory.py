"""Vector loads and stores for any pattern of lanes: contiguous, reversed, repeated or strided."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, identity, index, sequence, tirx
from compiler_ops.targets.cpu.lanes import Lanes, Spread
from compiler_ops.targets.cpu.registers import Code, Register
from compiler_ops.targets.linear import Linear, Symbol
from compiler_ops.targets.middle.arithmetic import clamped

# One load takes in gaps up to this many elements, and a shuffle drops them.
_LARGEST_GAP = 4
_CACHE_LINE = 64
_WIDEST_BYTES = 64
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


def memory_dtype(dtype: str) -> str:
    return {"bfloat16": "uint16", "bool": "uint8"}.get(dtype, dtype)


def stack_vector(code: Code, name: str, dtype: str, count: int, volatile: bool = False) -> Storage:
    """A few elements that outlive a branch or a loop; LLVM keeps them in registers unless `volatile`."""
    flat = tirx.decl_buffer((index(count),), memory_dtype(dtype), name, scope="local", layout=None)
    code.allocate(flat, volatile)
    return Storage(flat, dtype, (Linear(count),), Linear(count), unchanging=False)


def load(lanes: Lanes, storage: Storage, position: Linear | Register, guarded: bool) -> Register:
    """Load each lane's element.

    A `guarded` load stands in an arm of a condition, and the lanes that do not take that arm may
    point outside the buffer. They get some element of the buffer instead. So does a position from
    data, since the proof of its bounds does not know that integers wrap.
    """
    spread = lanes.spread(position) if isinstance(position, Linear) else None
    if isinstance(position, Linear):
        guarded = guarded and (position.bounds[0] < 0 or (position - storage.size).bounds[1] >= 0)
    if spread is not None and not guarded:
        return _load_spread(lanes, storage, spread)
    if spread is not None and spread.offsets.any():
        return _load_near_edge(lanes, storage, spread)
    if isinstance(position, Linear):
        return _gather(lanes, storage, lanes.value(position), guarded)
    return _gather(lanes, storage, position, clamps=True)


def store(lanes: Lanes, storage: Storage, position: Linear | Register, value: Register) -> None:
    code = lanes.code
    spread = lanes.spread(position) if isinstance(position, Linear) else None
    if spread is None:
        places = lanes.value(position) if isinstance(position, Linear) else position
        for lane in range(lanes.count):
            _store_run(code, storage, places.pick([lane]), value.pick([lane]), 1)
        return
    # Where lanes share an element the last one wins, as it would in a loop.
    last_lane = {int(offset): lane for lane, offset in enumerate(spread.offsets)}
    for run in _runs(np.array(sorted(last_lane)), largest_gap=1):
        start = lanes.value(spread.base + run.start)
        _store_run(code, storage, start, value.pick([last_lane[at] for at in run]), len(run))


def prefetch(lanes: Lanes, storage: Storage, position: Linear, loop: Symbol, steps: int) -> None:
    """Ask for the cache lines of a later iteration. An address outside the buffer is harmless."""
    stride, spread = position.stride(loop), lanes.spread(position)
    is_large = storage.size.bounds[1] * dtypes.itemsize(storage.dtype) > _STAYS_IN_CACHE_BYTES
    if not (is_large and stride and spread and spread.offsets.any()):
        return
    # Inner loops that run against this one are turned round, so that the hardware sees one stream.
    ahead = spread.base + stride * steps
    for atom, weight in spread.base.terms.items():
        if -1 < weight / stride < 0 and math.isfinite(atom.bounds[1]):
            ahead += Linear(int(atom.bounds[1]) * weight, [(atom, -2 * weight)])
    line = _CACHE_LINE // dtypes.itemsize(storage.dtype)
    for run in _runs(np.unique(spread.offsets), _LARGEST_GAP):
        for offset in run[::line][:: 1 if stride > 0 else -1]:
            prefetch_line(storage, lanes.value(ahead + offset))


def prefetch_line(storage: Storage, place: Register) -> None:
    address = tirx.address_of(tirx.BufferLoad(storage.flat, [place.expr]))
    # To read, into every level of the data cache.
    place.code.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", address, 0, 3, 1)))


def load_prefix(code: Code, storage: Storage, count: int) -> Register:
    return _load_run(code, storage, code.constant(0, INDEX), count)


def store_prefix(storage: Storage, value: Register, count: int) -> None:
    _store_run(value.code, storage, value.code.constant(0, INDEX), value, count)


def _load_spread(lanes: Lanes, storage: Storage, spread: Spread) -> Register:
    runs = _runs(np.unique(spread.offsets), _LARGEST_GAP)
    parts = [
        _load_run(lanes.code, storage, lanes.value(spread.base + run.start), len(run))
        for run in runs
    ]
    if len(parts) == 1 and parts[0].lanes == 1:
        return parts[0]
    loaded = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    value = lanes.code.shuffle(parts, np.searchsorted(loaded, spread.offsets).tolist())
    repeats_many = _WIDEST_BYTES < len(loaded) < value.lanes
    # LLVM may never finish moving arithmetic across a wide shuffle of bytes.
    return opaque(value) if repeats_many and dtypes.itemsize(value.dtype) == 1 else value


def opaque(value: Register) -> Register:
    """The same value through memory, so that LLVM cannot see how it was computed."""
    slot = stack_vector(value.code, "opaque", value.dtype, value.lanes, volatile=True)
    store_prefix(slot, value, value.lanes)
    return load_prefix(value.code, slot, value.lanes)


def _load_near_edge(lanes: Lanes, storage: Storage, spread: Spread) -> Register:
    """One vector load while every lane is inside the buffer, else lane by lane."""
    code = lanes.code
    first = lanes.value(spread.base + int(spread.offsets.min()))
    beyond = lanes.value(spread.base + int(spread.offsets.max()) - storage.size)
    inside = (first >= 0) & (beyond < 0)
    result = stack_vector(code, "edge", storage.dtype, lanes.count)
    with code.scope() as whole:
        store_prefix(result, _load_spread(lanes, storage, spread), lanes.count)
    with code.scope() as piecewise:
        places = lanes.value(spread.base) + code.constants(spread.offsets.tolist(), INDEX)
        store_prefix(result, _gather(lanes, storage, places, True), lanes.count)
    code.emit(tirx.IfThenElse(inside.expr, sequence(whole), sequence(piecewise)))
    return load_prefix(code, result, lanes.count)


def _gather(lanes: Lanes, storage: Storage, places: Register, clamps: bool) -> Register:
    code = lanes.code
    if clamps:
        # An empty array is passed with one readable element, so position 0 is always safe.
        places = clamped(places, lanes.value(storage.size - 1))
    return code.lane_by_lane(lambda place: _load_run(code, storage, place, 1), places)


def _runs(offsets: np.ndarray, largest_gap: int) -> list[range]:
    """Cover sorted offsets with ranges."""
    groups = np.split(offsets, np.flatnonzero(np.diff(offsets) > largest_gap) + 1)
    return [range(int(group[0]), int(group[-1]) + 1) for group in groups]


def _span(start: Register, count: int) -> list[Any]:
    return [start.expr if count == 1 else tirx.Ramp(start.expr, index(1), count)]


def _load_run(code: Code, storage: Storage, start: Register, count: int) -> Register:
    key = ("load", id(storage), identity(start.expr), count) if storage.unchanging else None
    dtype = memory_dtype(storage.dtype)
    return code.bind(key, lambda: tirx.BufferLoad(storage.flat, _span(start, count)), dtype, count)


def _store_run(code: Code, storage: Storage, start: Register, value: Register, count: int) -> None:
    if count == 3 and dtypes.itemsize(storage.dtype) == 1:
        # On Arm, LLVM 22 stores the wrong bytes if the three were narrowed from 64 bits.
        _store_run(code, storage, start, value.pick([0, 1]), 2)
        last = code.index_operation(tirx.Add, start, code.constant(2, INDEX))
        _store_run(code, storage, last, value.pick([2]), 1)
        return
    code.emit(tirx.BufferStore(storage.flat, value.widened(count), _span(start, count)))
