"""How a schedule cuts up work for the Cube, and the annotations that tell the lowering."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass

PRODUCT = "ascend.product"
"""A `Tiling`, on a block whose axes are the batch, the rows and the columns, in that order.

Its body binds a sum of products, whose factors follow the rows and the columns, and then stores.
"""

ATTENTION = "ascend.attention"
"""An `AttentionTiling`, on an attention's block whose q, k and v are each one load."""


@dataclass(frozen=True)
class Side:
    """The rows or the columns of a tile, and the operand that follows them."""

    sizes: Sequence[int]
    """For each axis. Only the outermost that is longer than 1 may be a part of its axis."""
    pitches: Sequence[int]
    room: int
    joined: int
    """How many of the last axes the epilogue walks as one."""
    is_transposed: bool
    """Whether the side, and not the terms, runs along the operand's memory."""
    is_streamed: bool
    """Whether the vector cores compute the operand, chunk by chunk. Otherwise it is one load."""
    group: int
    """If not 0, a piece of a streamed operand must lie within this many terms."""
    in_strips: bool = False
    """Whether the vector cores first store the operand, a plain matrix, in the order of L1."""


@dataclass(frozen=True)
class Tiling:
    rows: Side
    columns: Side
    chunk: int
    """The terms that L1 takes at a time."""
    slots: int
    band: int
    """Tiles are dealt out down bands of this many rows of them, so that L2 holds what they share."""
    piece: int
    """The most elements that a vector core takes at a time."""
    is_hf32: bool

    @staticmethod
    def from_text(text: str) -> "Tiling":
        fields = json.loads(text)
        return Tiling(**fields | {side: Side(**fields[side]) for side in ("rows", "columns")})


@dataclass(frozen=True)
class AttentionTiling:
    rows: int
    """The queries in a tile, of which each vector core takes half."""
    keys: int
    """Those that pass through the softmax at a time."""
    columns: int
    """The values in a tile."""
    pieces: Sequence[int]
    """The most scores, and the most totals, that a vector core takes at a time."""
    is_transposed: Sequence[bool]
    """For q, k and v: whether the side runs along memory, and not the terms."""
    is_hf32: bool


def to_text(tiling: Tiling | AttentionTiling) -> str:
    return json.dumps(dataclasses.asdict(tiling))
