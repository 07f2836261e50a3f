"""Streaming stores, which write a large result to memory without reading it into the cache first.

Only x86 needs to be told: Arm's cores notice a stream of whole lines. Its streaming stores are
weakly ordered. Each worker of a pool ends a task with a locked instruction, which drains them, and
the calling thread has a `fence` after the loop.
"""

import math
from collections.abc import Callable

from compiler_ops import dtypes
from compiler_ops._tvm import sequence, tirx
from compiler_ops.targets.cpu import memory
from compiler_ops.targets.cpu.lanes import Lanes
from compiler_ops.targets.cpu.memory import Storage
from compiler_ops.targets.cpu.registers import Code, Register
from compiler_ops.targets.linear import Linear

# An array from `malloc` is aligned to no more, and wider stores are no faster.
_PIECE = 16
_LONG_ROW_BYTES = 4096

# As it is volatile, LLVM does not merge it with the plain store of the other arm.
_STREAM = """
    define linkonce_odr void @stream(ptr %place, <4 x i32> %bits) alwaysinline {
      store volatile <4 x i32> %bits, ptr %place, align 16, !nontemporal !{i32 1}
      ret void
    }
"""


def suits(lanes: Lanes, storage: Storage, least_bytes: int, row_axes: int) -> Register | None:
    """Whether a result is streamed, or None if it never is.

    The ragged end of a row takes plain stores, and a line that gets both kinds is slow.
    """
    itemsize = dtypes.itemsize(storage.dtype)
    row = math.prod(storage.shape[len(storage.shape) - row_axes :], start=Linear(itemsize))
    unit = lanes.code.vector_bytes if row.value is None else _PIECE
    is_even = (Linear(1) - row % unit).maximum(row - _LONG_ROW_BYTES)
    slack = is_even.minimum(storage.size * itemsize - least_bytes + 1)
    return None if slack.bounds[1] <= 0 or storage.strides else lanes.value(slack) > 0


def store(
    lanes: Lanes,
    storage: Storage,
    position: Linear | Register,
    value: Register,
    streams: Register,
    prefetch: Callable[[], None],
) -> None:
    """Stream a vector of whole pieces if it is aligned. Only a plain store gains by `prefetch`."""
    code, piece = lanes.code, _PIECE // dtypes.itemsize(storage.dtype)
    spread = lanes.spread(position) if isinstance(position, Linear) else None
    is_run = spread is not None and spread.offsets.tolist() == list(
        range(spread.offsets[0], spread.offsets[0] + lanes.count)
    )
    if spread is None or not is_run or lanes.slacks or lanes.count % piece:
        prefetch()
        memory.store(lanes, storage, position, value)
        return
    first, width = spread.base + int(spread.offsets[0]), piece * code.vector_bytes // _PIECE
    address = memory.address_of(storage, lanes.value(first))
    bits = code.bind(
        None, lambda: tirx.call_intrin("uint64", "tirx.reinterpret", address), "uint64"
    )
    is_streamed = streams & (bits & _PIECE - 1).equals(0)
    runs = [range(at, min(at + width, lanes.count)) for at in range(0, lanes.count, width)]
    # LLVM would otherwise carry the whole vector across the branch, and lane by lane.
    parts = [(run, value.pick(run).spread_over(len(run)).hidden()) for run in runs]
    code.import_llvm(_STREAM)
    with code.scope() as streamed:
        for run, part in parts:
            for at in range(0, len(run), piece):
                place = memory.address_of(storage, lanes.value(first + run.start + at))
                words = part.pick(range(at, at + piece)).recast("int32").expr
                code.emit(tirx.Evaluate(tirx.call_extern("void", "stream", place, words)))
    with code.scope() as plain:
        prefetch()
        for run, part in parts:
            memory.store_run(code, storage, lanes.value(first + run.start), part, len(run))
    code.emit(tirx.IfThenElse(is_streamed.expr, sequence(streamed), sequence(plain)))


def fence(code: Code) -> None:
    code.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.x86.sse.sfence")))
