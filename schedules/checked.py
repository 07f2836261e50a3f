"""The schedule that a candidate is given."""

from typing import Any

from compiler_ops._tvm import find_all, ir, s_tir, tirx
from compiler_ops.targets.stages import IN_TILES_OF

_SPELLINGS = {"npu.follows": IN_TILES_OF}


class CheckedSchedule(s_tir.Schedule):
    """Refuses the uses of a primitive at which TVM crashes, or silently changes the results."""

    # These only look, and are called thousands of times; TVM's check of their arguments' types
    # costs twenty times what they do.
    get = s_tir.Schedule.get.__wrapped__
    get_loops = s_tir.Schedule.get_loops.__wrapped__
    get_consumers = s_tir.Schedule.get_consumers.__wrapped__

    def annotate(self, block_or_loop: Any, ann_key: str, ann_val: Any) -> None:
        super().annotate(block_or_loop, _SPELLINGS.get(ann_key, ann_key), ann_val)

    def loop_partition(self, loop: Any, *args: Any, **kwargs: Any) -> Any:
        statement = self.get(loop)
        body = statement.body
        while isinstance(body, tirx.For):
            body = body.body
        if not isinstance(body, s_tir.SBlockRealize):
            raise ValueError("loop_partition needs a loop around one block; partition it earlier")
        reducing = [
            value
            for axis, value in zip(body.block.iter_vars, body.iter_values, strict=True)
            if axis.iter_type == tirx.IterVar.CommReduce
        ]
        if body.block.init is not None and any(
            map(statement.loop_var.same_as, find_all(reducing, ir.Var))
        ):
            raise ValueError(
                "loop_partition would restart the total in each part; call decompose_reduction first"
            )
        return super().loop_partition(loop, *args, **kwargs)
