"""Combines the totals of the threads along one axis, in an order that never changes."""

from collections.abc import Callable

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity
from compiler_ops.errors import ArgumentError
from compiler_ops.targets.cuda.annotations import WARP
from compiler_ops.targets.cuda.expressions import Frame
from compiler_ops.targets.cuda.nests import Geometry, Leaf, Loop
from compiler_ops.targets.cuda.writer import TYPES
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.middle import casts
from compiler_ops.targets.middle.arithmetic import operate
from compiler_ops.targets.middle.legaliser import BINARY
from compiler_ops.targets.stages import combiner_of


def combine_threads(
    leaf: Leaf,
    loop: Loop,
    frame: Frame,
    geometry: Geometry,
    declare: Callable[[str, str, int, str], str],
) -> None:
    """Leave the whole total with every thread: by shuffles in a warp, then through shared memory."""
    node = combiner_of(leaf.block)
    if node is None:
        raise ArgumentError(
            f"the schedule of {leaf.block.name_hint} reduces across threads; "
            "expected a plain sum, product, minimum or maximum for that"
        )
    assert loop.axis is not None and loop.symbol is not None
    writer, update = frame.writer, leaf.block.body
    dtype = dtypes.computed_in(dtype_of(update.value))
    total = writer.names.new("total")
    so_far = frame.of_text(total, dtype)
    writer.line(f"{TYPES[dtype]} {total} = {frame.value(update.value.a).text};")

    def absorb(other: str) -> None:
        term = frame.defined("other", frame.of_text(other, dtype))  # A shuffle must run just once.
        writer.line(f"{total} = {operate(BINARY[node], so_far, term).text};")

    stride, count = geometry.thread.terms[loop.symbol], geometry.extents[loop.axis].constant
    in_warps = geometry.threads % WARP == 0 and (stride * count).bit_count() == 1
    shuffled = max(1, min(count, WARP // stride)) if in_warps else 1
    for bit in range(shuffled.bit_length() - 1):
        moved = total if dtypes.itemsize(dtype) >= 4 else f"(int){total}"
        absorb(f"__shfl_xor_sync(0xffffffff, {moved}, {stride << bit})")
    if (parts := count // shuffled) > 1:
        partials = declare("partials", dtype, geometry.threads // shuffled, "shared")
        outer, inner = geometry.thread // (stride * count), geometry.thread % stride

        def partial(part: Linear) -> str:
            return f"{partials}[{writer.index((outer * parts + part) * stride + inner)}]"

        leads = [writer.positive(Linear(1) - loop.at % shuffled)] if shuffled > 1 else []
        with writer.when(*leads):
            writer.line(f"{partial(loop.at // shuffled)} = {total};")
        writer.line("__syncthreads();")
        writer.line(f"{total} = {partial(Linear())};")
        part = writer.names.variable("part", parts - 1)
        with writer.loop(part, Linear(parts - 1), "unroll"):
            absorb(partial(part + 1))
        if any(not x.axis and x.symbol and x.symbol not in leaf.reducing for x in leaf.around):
            writer.line("__syncthreads();")  # The next total reuses the partials.
    storage = frame.storages[identity(update.buffer)]
    frame.store(storage, update.indices, casts.to_memory(so_far, storage.dtype))
