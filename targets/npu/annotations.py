"""The annotations that the NPU lowering reads, beside `bind` and `vectorize`."""

CORE_AXIS = "blockIdx.x"
"""What a spatial loop is bound to, so that each core takes one of its iterations."""

PARTIALS = "npu.partials"
"""The same for a reduction loop. Each core keeps partial results, which a second launch joins."""

REDUCE_IN_TILE = "npu.reduce_in_tile"
"""Make a reduction loop an axis of the tile, which `Schedule.vectorize` refuses to do."""

PIPELINE = "software_pipeline_stage"
"""On a loop over tiles: overlap its loads, compute and stores, over buffers of two slots."""

FINISHED = "npu.finished"
"""On a block that a vendor's schedule has written for its own lowering, and that needs no tiles."""

MAX_PARTIAL_RESULTS = 320
"""The most results that a reduction with `PARTIALS` may have: the second launch takes one tile."""
