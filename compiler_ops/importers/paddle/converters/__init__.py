"""A converter for each supported operator, under PIR's name."""

from compiler_ops.importers.paddle.converters import (  # noqa: F401
    activations,
    convolutions,
    detection,
    movement,
    norms,
    pointwise,
    pools,
    products,
    recurrent,
    reductions,
    sampling,
    slices,
    sources,
    subscripts,
)
from compiler_ops.importers.paddle.converters.registry import CONVERTERS

__all__ = ["CONVERTERS"]
