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

THREAD_PROGRAM = "cuda.thread_program"
"""On a block with no axes: its body is all that a thread of the launch does.

It may have vectorized loops and shared arrays of its own, and call the `intrinsics`.
"""

UNROLL = "cuda.unroll"
"""On a serial loop inside a block: how many of its steps nvcc is to unroll."""

DYNAMIC_SHARED = "shared.dyn"
"""The scope of an array that a block's own body allocates in dynamic shared memory.

It lasts until the end of the statement around it, after which its bytes are used again. The body
places its own barriers, and each vector of it that the body moves must be aligned.
"""

WARP = 32
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
VECTOR_BYTES = 16
BANK_LINE_BYTES = 128
"""One word in each bank of shared memory."""
