"""A module written directly in the tile IR, to test a dialect apart from the lowering.

`y[i, j] = max(x[i, 36 - j] * scale, bias[i])` for `x` of shape `[n, 37]`.
"""

import numpy as np

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.memory import allocate
from compiler_ops.targets.npu.passes import finish

COLUMNS, PITCH, ROWS, CORES = 37, 40, 16, 4


def reference(x, bias, scale):
    return np.maximum(x[:, ::-1] * np.float32(scale), bias[:, None])


def module(dialect, slots=2):
    """Its one launch takes x, bias, y, n as an int32 and scale as a float32."""
    n, core = tir.variable("n"), tir.variable("core", 0, CORES - 1)
    step, rows = tir.variable("step"), tir.variable("rows", 1, ROWS)
    one, columns = Linear(1), Linear(COLUMNS)
    x = tir.GlobalArray("x_gm", "float32", (n, columns), "input")
    bias = tir.GlobalArray("bias_gm", "float32", (n,), "input")
    y = tir.GlobalArray("y_gm", "float32", (n, columns), "output")
    scale = tir.Named("scalar0", "float32")

    def tile(name, role, dtype="float32", elements=ROWS * PITCH):
        return allocate(dialect, name, dtype, elements, role, 1 if role == "temporary" else slots)

    x_in, bias_in, y_out = (
        tile("x_in", "in"),
        tile("bias_in", "in", elements=ROWS),
        tile("y_out", "out"),
    )
    mirrored, scaled, floor = (tile(name, "temporary") for name in "abc")
    above = tile("above", "temporary", tir.MASK)
    first = (step * CORES + core) * ROWS
    count_rows = tir.Let(rows, (n - first).minimum(ROWS))
    pipeline = tir.Pipeline(
        step,
        (n - core * ROWS + CORES * ROWS - 1) // (CORES * ROWS),
        slots,
        load=(
            count_rows,
            tir.Load(x_in, x, first * COLUMNS, rows, columns, columns, PITCH),
            tir.Load(bias_in, bias, first, one, rows, Linear(), ROWS),
        ),
        compute=(
            count_rows,
            tir.Rearrange(mirrored, x_in, columns - 1, rows, columns, PITCH, -1, PITCH),
            tir.Vector("mul", scaled, (mirrored, scale), rows * PITCH),
            tir.Rearrange(floor, bias_in, Linear(), rows, columns, 1, 0, PITCH),
            tir.Vector("gt", above, (scaled, floor), rows * PITCH),
            tir.Vector("select", y_out, (above, scaled, floor), rows * PITCH),
        ),
        store=(count_rows, tir.Store(y, y_out, first * COLUMNS, rows, columns, columns, PITCH)),
    )
    launch = tir.Function("example_kernel", CORES, core, (x, bias, y), (n,), (scale,), (pipeline,))
    return [finish(launch, dialect)]
