"""Importing this fills the table."""

from compiler_ops.importers.torch.converters import (
    gradients,
    images,
    indexing,
    layers,
    movement,
    pointwise,
    products,
    reductions,
    sources,
)

__all__ = [
    "gradients",
    "images",
    "indexing",
    "layers",
    "movement",
    "pointwise",
    "products",
    "reductions",
    "sources",
]
