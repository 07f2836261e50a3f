"""Annotations that the CUDA lowering reads. Scheduled TIR means the same without them."""

from compiler_ops.targets.stages import IN_TILES_OF

SHARED_TILES = "cuda.shared_tiles"
"""On a loop around one block: each iteration first copies operands to shared memory.

An operand is copied if the threads reuse it, or would read it across its rows. The value is the
number of slots: with 2, the next iteration's tiles are fetched while this one's are used.
"""

REDUCE_IN_LANES = "cuda.reduce_in_lanes"
"""Vectorize the loads of a reducing loop, which `Schedule.vectorize` refuses to do."""

EPILOGUE = SAME_LAUNCH = IN_TILES_OF
"""Its two uses here.

With a reduction's name, on an unscheduled map that reads that element for element: the thread that
finishes a total computes the map from its registers. With 1: the block's loops join the launch
before it, in which no thread block may read another's results.
"""

WARP = 32
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
VECTOR_BYTES = 16
