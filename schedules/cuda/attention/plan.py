"""Chooses an attention's engines and tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops._tvm import dtype_of, find_all, index, ir, tvm_ffi
from compiler_ops.schedules.attention import Attention
from compiler_ops.schedules.attention.formulas import follows
from compiler_ops.schedules.candidate import Decline, Workload
from compiler_ops.schedules.cuda.matrices import TENSOR_CORES
from compiler_ops.schedules.cuda.products.engines import Engine, MultiplyAdds
from compiler_ops.schedules.cuda.products.factors import Factor, read_factor
from compiler_ops.schedules.cuda.products.feeds import shared_bytes
from compiler_ops.schedules.cuda.products.plan import at_most
from compiler_ops.schedules.cuda.products.reading import tensor_cores_for
from compiler_ops.schedules.cuda.products.totals import PATCH, Order, staged_bytes
from compiler_ops.schedules.cuda.threads import fitted
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.products import Dimension, size
from compiler_ops.schedules.writer import least, most
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES, WARP
from compiler_ops.targets.rounding import ceil_divide

_MOST_WIDTH = 256
_DEPTH_PIECE = 64
_MOST_SPLITS = 128
_LEAST_SPLIT_KEYS = 256
_WARPS_FOR_A_MULTIPROCESSOR = 4
_MOST_COPIES = 16


@dataclass(frozen=True)
class Settings:
    rows: int
    keys: int
    blocks: int
    shared_bytes: int


@dataclass(frozen=True)
class Plan:
    engines: tuple[Engine, Engine]
    """For the scores, and for the weighted values."""
    queries: tuple[Dimension, ...]
    """In the order of a tile's rows."""
    q: Factor
    k: Factor
    v: Factor
    rows: int
    warp_rows: int
    keys: int
    depth: int
    """Of a tile. If the whole depth fits, the queries stay in shared memory."""
    width: int
    """The values of a key that one block takes."""
    splits: Any = 1
    gate: Any = 1

    @property
    def threads(self) -> int:
        return self.rows // self.warp_rows * WARP

    @property
    def keeps_weights(self) -> bool:
        """Whether the scores' registers are already laid out as the second product wants them."""
        return self.engines[1].size == 2

    @property
    def shared_bytes(self) -> int:
        tiles = (
            (self.q, self.rows * self.depth),
            (self.k, self.keys * self.depth),
            (self.v, self.keys * self.width),
        )
        weights = 0 if self.keeps_weights else self.engines[1].size * self.rows * self.keys
        walking = weights + sum(shared_bytes(factor, count, 1) for factor, count in tiles)
        return max(walking, staged_bytes(self.threads) + 16 * self.rows)


def engines_for(found: Attention, workload: Workload) -> tuple[Engine, Engine]:
    product = dtype_of(found.product)
    first: Engine = MultiplyAdds((product, product))
    second: Engine = MultiplyAdds((found.dtype, found.dtype))
    try:
        first = tensor_cores_for([found.q.value, found.k.value], product, workload)
    except Decline as reason:
        note(f"the matrix unit is not used: {reason}")
        return first, second
    keys = read_factor(found.k.value, [found.key], [found.depth], found.batch, first.dtypes[1])
    is_in_order = first.order(keys.is_transposed) is Order.PLAIN
    weight = found.power.astype(found.rounding) if found.rounding and is_in_order else found.power
    try:
        second = tensor_cores_for([weight, found.v.value], found.dtype, workload)
        note(f"the matrix unit is used: {TENSOR_CORES}")
    except Decline as reason:
        note(f"the matrix unit is used for the scores, but not for the values: {reason}")
    return first, second


def plans_for(
    found: Attention, engines: tuple[Engine, Engine], settings: Settings
) -> Iterator[Plan]:
    """Open queries against a cache of another length get a second plan, for the calls that decode."""
    rows = size(found.queries)
    if isinstance(rows, int):
        yield _plan(found, engines, settings, rows)
        return
    is_few: Any = 0
    fixed = math.prod(axis.extent for axis in found.queries if isinstance(axis.extent, int))
    length = index(found.key.extent)
    if fixed <= PATCH and not any(
        tvm_ffi.structural_equal(index(x.extent), length) for x in found.queries
    ):
        is_few = at_most(rows, PATCH)
        yield replace(_plan(found, engines, settings, PATCH), gate=is_few)
    yield replace(_plan(found, engines, settings, math.inf), gate=1 - is_few)


def _plan(
    found: Attention, engines: tuple[Engine, Engine], settings: Settings, queries: float
) -> Plan:
    first, second = engines
    # With the masked axis outermost, the rows of a tile see nearly the same keys.
    limits = [limit.key for limit in (*found.mask.starts, *found.mask.stops)]
    axes = tuple(sorted(found.queries, key=lambda axis: not follows(limits, [axis])))
    q = read_factor(found.q.value, axes, [found.depth], found.batch, first.dtypes[0])
    k = read_factor(found.k.value, [found.key], [found.depth], found.batch, first.dtypes[1])
    v = read_factor(found.v.value, found.values, [found.key], found.batch, second.dtypes[1])

    values, length = size(found.values), found.key.extent
    depth = _covering(found.depth.extent, max(8, first.step)) or _DEPTH_PIECE
    width = _covering(values, second.least_side(v.is_transposed)) or _MOST_WIDTH // 2
    width = min(width, 2 * _MOST_WIDTH // second.size)
    least_rows, least_keys = (first.least_side(factor.is_transposed) for factor in (q, k))
    keys = max(least_keys, fitted(length if isinstance(length, int) else math.inf, settings.keys))
    rows = max(least_rows, fitted(queries, settings.rows))

    def blocks(rows: int) -> Any:
        count = size(found.queries) if queries == math.inf else int(queries)
        return size(found.batch) * ceil_divide(count, rows) * ceil_divide(values, width)

    if rows > 64 and isinstance(blocks(rows), int) and blocks(rows) < settings.blocks:
        rows //= 2
    plan = _within(Plan(engines, axes, q, k, v, rows, PATCH, keys, depth, width), settings)
    # With twice the rows, a warp makes twice the use of each key that it reads from shared memory.
    if plan.rows == 128 and plan.width + plan.keys <= _MOST_WIDTH // 2 and _is_light(found, plan):
        plan = replace(plan, warp_rows=2 * PATCH)

    count = blocks(plan.rows)
    wanted = settings.blocks * max(1, _WARPS_FOR_A_MULTIPROCESSOR * WARP // plan.threads)
    if settings.blocks == 1 or (queries > PATCH and not isinstance(count, int)):
        return plan
    shares = least(least(wanted // most(count, 1), length // _LEAST_SPLIT_KEYS), _MOST_SPLITS)
    has_enough = isinstance(count, int) and wanted < 2 * count
    is_short = isinstance(length, int) and length < 2 * _LEAST_SPLIT_KEYS
    return plan if has_enough or is_short else replace(plan, splits=most(shares, 1))


def _within(plan: Plan, settings: Settings) -> Plan:
    """Shrink the tiles until they fit a thread's registers and a block's shared memory."""
    first, second = plan.engines
    least_rows, least_keys = (first.least_side(x.is_transposed) for x in (plan.q, plan.k))
    size = max(first.size, second.size)
    most_keys = 2 * PATCH if size == 8 or plan.width > _MOST_WIDTH // 2 else plan.keys
    if size > 2:  # Beside fragments of floats, there is room for the addresses of few copies.
        key_bytes = max(plan.depth, plan.width) * size
        most_keys = min(most_keys, _MOST_COPIES * VECTOR_BYTES * plan.threads // key_bytes)
    while plan.keys > max(most_keys, least_keys):
        plan = replace(plan, keys=plan.keys // 2)
    while plan.shared_bytes > settings.shared_bytes:
        if plan.keys > 2 * PATCH or (plan.keys > least_keys and plan.rows <= 4 * PATCH):
            plan = replace(plan, keys=plan.keys // 2)
        elif plan.rows > max(2 * PATCH, least_rows):
            plan = replace(plan, rows=plan.rows // 2)
        elif plan.depth > _DEPTH_PIECE:
            plan = replace(plan, depth=_DEPTH_PIECE)
        else:
            plan = replace(plan, width=2 * PATCH, depth=min(plan.depth, 2 * PATCH))
    return plan


def _is_light(found: Attention, plan: Plan) -> bool:
    """Whether little but the totals needs registers."""
    parts = find_all([found.mask.clear_score, found.weight], (ir.Call, ir.TensorLoad))
    return plan.keeps_weights and not parts and all(x.is_direct for x in (plan.q, plan.k, plan.v))


def _covering(extent: Any, multiple: int) -> int | None:
    """The side of one tile that holds all of an axis, if there is one."""
    fits = isinstance(extent, int) and extent <= _MOST_WIDTH
    return max(1, ceil_divide(extent, multiple)) * multiple if fits else None
