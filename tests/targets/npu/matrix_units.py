"""Compiles products for an NPU's matrix unit, and checks them against NumPy."""

import ml_dtypes
import numpy as np
from tvm import te

import compiler_ops as co

SCHEDULES = {"ascend": "cube_tiles", "mlu": "filters_in_wram"}


def numbers(shape, dtype, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    dtype = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def compiled(vendor, operator, *args, knobs=None, **kwargs):
    """A knob that only the other vendor has is left out."""
    theirs = ("depth", "share") if vendor == "ascend" else ("terms", "splits")
    knobs = {name: value for name, value in (knobs or {}).items() if name not in theirs}
    forced = {"schedule": SCHEDULES[vendor], "knobs": knobs} if knobs else {}
    chip = "mlu:590" if vendor == "mlu" and args[0].dtype == "bfloat16" else vendor
    executable = operator.compile(*args, **kwargs, target=f"{chip}+sim", **forced)
    assert "the matrix unit is used" in executable.explain()
    assert "scalar unit" not in executable.explain()
    return executable


def check(vendor, operator, *args, knobs=None, **kwargs):
    executable = compiled(vendor, operator, *args, knobs=knobs, **kwargs)
    expected = operator.definition.reference(*args, **kwargs)
    np.testing.assert_array_equal(executable(*args)[0], expected)
    return executable


def _dequantised_layer(x, weights, scales, bias):
    wide = weights.astype("f") * np.repeat(scales, 32, axis=0)
    return np.maximum(x.astype("f") @ wide + bias, 0).astype(np.float16)


@co.operator(reference=_dequantised_layer)
def dequantised_layer(x, weights, scales, bias):
    wide = te.compute(
        weights.shape, lambda k, n: weights[k, n].astype("float16") * scales[k // 32, n]
    )
    k = te.reduce_axis((0, x.shape[1]))
    total = te.compute(
        (x.shape[0], weights.shape[1]),
        lambda m, n: te.sum(x[m, k].astype("float32") * wide[k, n].astype("float32"), axis=k),
    )
    return te.compute(total.shape, lambda m, n: te.max(total[m, n] + bias[n], 0).astype("float16"))


def layer_arguments(rows, depth=96, columns=150):
    shapes = (rows, depth), (depth, columns), (depth // 32, columns), (columns,)
    return list(map(numbers, shapes, ("float16", "int8", "float16", "float32"), range(4)))
