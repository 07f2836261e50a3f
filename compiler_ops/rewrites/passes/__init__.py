"""The graph passes for every target. Importing this registers them."""

from compiler_ops.rewrites.passes import (
    common_subexpressions,
    folding,
    identities,
    idioms,
    masks,
    plain_convolutions,
    scaling,
)

__all__ = [
    "common_subexpressions",
    "folding",
    "identities",
    "idioms",
    "masks",
    "plain_convolutions",
    "scaling",
]
