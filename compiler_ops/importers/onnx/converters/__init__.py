"""A converter for each operator that has no function body, or that we run better whole."""

from compiler_ops.importers.onnx.converters import (
    control,
    images,
    indexing,
    layers,
    movement,
    pointwise,
    quantized,
    recurrent,
    reductions,
    selections,
    signals,
    sources,
)
from compiler_ops.importers.onnx.converters.registry import CONVERTERS

__all__ = [
    "CONVERTERS",
    "control",
    "images",
    "indexing",
    "layers",
    "movement",
    "pointwise",
    "quantized",
    "recurrent",
    "reductions",
    "selections",
    "signals",
    "sources",
]
