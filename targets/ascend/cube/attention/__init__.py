"""The launch of an attention. Each Cube core takes tiles of queries, and their keys tile by tile.

    Cube:          scores 0   scores 1    values 0    scores 2    values 1
    vector cores:             softmax 0   softmax 1   totals 0    softmax 2

Each side works one tile of keys ahead, from one tile of queries into the next, so neither waits.
"""

import json

from compiler_ops.targets.ascend.cube.attention.on_cube import on_cube
from compiler_ops.targets.ascend.cube.attention.on_vectors import on_vectors
from compiler_ops.targets.ascend.cube.attention.steps import Plan
from compiler_ops.targets.ascend.cube.tiling import ATTENTION, AttentionTiling
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.nests import Nest
from compiler_ops.targets.npu.products.attention import read_attention_block
from compiler_ops.targets.npu.products.tiles import Launch


def attention_launch(nest: Nest, lowering: Lowering) -> tir.Function:
    tiling = AttentionTiling(**json.loads(str(nest.block.annotations[ATTENTION])))
    plan = Plan(read_attention_block(nest), Launch(lowering), tiling)
    return plan.cube.function(nest.name, on_cube(plan), on_vectors(plan))
