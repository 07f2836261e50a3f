"""What every CUDA schedule does with loops: cuts them, and shares them out among threads."""

import math
from collections.abc import Sequence
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import find_all, identity, ir, s_tir
from compiler_ops.schedules.loops import Block, Loop, fuse, size_of
from compiler_ops.targets.cuda.annotations import REDUCE_IN_LANES, VECTOR_BYTES

ENOUGH_BLOCKS = 512
"""A few for each multiprocessor of the largest GPUs."""


def fitted(trips: float, most: int) -> int:
    """The least power of two that covers `trips`, or `most` if that is less."""
    return most if trips >= most else 1 << max(0, math.ceil(trips) - 1).bit_length()


def cut(sch: s_tir.Schedule, loop: Loop, *extents: int) -> list[Loop]:
    """An outer loop, and one for each of `extents`."""
    handles = sch.split(loop.handle, [None, *extents])
    outer = None if loop.extent is None else -(-loop.extent // math.prod(extents))
    pairs = zip(handles, (outer, *extents), strict=True)
    steps = -(-loop.span // math.prod(extents))
    return [
        replace(loop, handle=handle, extent=extent, span=extent or steps)
        for handle, extent in pairs
    ]


def bind(sch: s_tir.Schedule, loops: Sequence[Loop], axis: str) -> Loop:
    """Blocks all lie along x, since the other two axes of a grid end at 65,535."""
    loop = fuse(sch, loops)
    if loop.extent != 1:
        sch.bind(loop.handle, axis)
    return loop


def unroll(sch: s_tir.Schedule, *loops: Loop) -> None:
    for loop in loops:
        sch.unroll(loop.handle)


def vectorize(sch: s_tir.Schedule, loop: Loop) -> None:
    if loop.extent != 1 and loop.reduces:
        sch.annotate(loop.handle, REDUCE_IN_LANES, 1)
    elif loop.extent != 1:
        sch.vectorize(loop.handle)


def main_step(loop: Loop) -> float:
    """How far the largest input moves. A loop that it does not follow counts as far."""
    stride = loop.strides[1] if len(loop.strides) > 1 else 1
    return 2**20 if stride is None else abs(stride) or math.inf


def lanes_for(sch: s_tir.Schedule, block: Block, loops: Sequence[Loop], most_bytes: int) -> int:
    """How many elements a thread takes at once, if `loops`, the innermost, are fused.

    It is 1 unless the largest input can be read in words too: lanes that were loaded one by one
    would leave gaps between the threads of a warp.
    """
    body = sch.get(block)
    own = {identity(region.source) for region in body.writes}
    loads = [x for x in find_all(body.body, ir.TensorLoad) if identity(x.source) not in own]
    largest = max((size_of(load.source) for load in loads), default=0)
    main = [load for load in loads if size_of(load.source) == largest]
    guards = [c for c in find_all(body.body, ir.Call) if c.op.name.endswith("if_then_else")]
    guarded = set(map(identity, find_all(guards, ir.TensorLoad)))
    if any(identity(x) in guarded or find_all(x.indices, ir.TensorLoad) for x in main):
        return 1
    moved = [load.source for load in main] + [
        r.source for r in body.writes if not loops[-1].reduces
    ]
    widest = max((dtypes.itemsize(str(buffer.ty.dtype)) for buffer in moved), default=VECTOR_BYTES)
    lanes = max(1, most_bytes // widest)
    if not main or main_step(loops[-1]) == math.inf:
        return lanes
    if main_step(loops[-1]) != 1:
        return 1
    run, direction = 1, loops[-1].strides[1]
    for loop in reversed(loops):
        if loop.strides[1] != run * (direction or 1):
            return math.gcd(lanes, run)
        if loop.extent is None:
            break
        run *= loop.extent
    return lanes
