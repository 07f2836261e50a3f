"""Loop annotations and hints that the CPU lowering reads."""

from compiler_ops._tvm import tirx
from compiler_ops.targets.forms import REORDERABLE, neutral_element, prefetch, prefetched_by  # noqa: F401

REDUCE_IN_LANES = "cpu.reduce_in_lanes"
"""Vectorize a reduction loop, which `Schedule.vectorize` refuses to do."""

LANE_PARTIALS = "cpu.lane_partials"
"""On the outermost loop of such a reduction: how many partial results to keep, one for each lane.

The loop must hold one statement, `total = total op value`, where op is `REORDERABLE`.
"""

PREFETCH = "cpu.prefetch"
"""Prefetch what the vector loads and stores of large buffers will touch this many iterations later.

A `prefetch` statement in such a vector counts as a load.
"""

STREAM = "cpu.stream"
"""On a parallel loop that writes whole cache lines and does not read them: they may bypass the cache.

It holds the bytes of a result from which they do, and how many of its last axes one run of vectors covers.
"""

GRAIN = "cpu.grain"
"""On a parallel loop: it runs on one thread if open extents leave its arrays with no more elements."""

MASKED = "cpu.masked"
"""On a vectorized loop that is seldom full: emit only the masked form."""


def is_vector_loop(loop: tirx.For) -> bool:
    return loop.kind == tirx.ForKind.VECTORIZED or REDUCE_IN_LANES in loop.annotations
