"""The instructions that irregular work adds to the tile IR. Their elements have 32 bits."""

from dataclasses import dataclass

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu.tile_ir import Special, View


@dataclass(frozen=True)
class Transpose(Special):
    """`result[c * result_pitch + r] = source[r * source_pitch + c]`.

    The source's rows need no alignment. Nor do the result's, if there is no gap between them.
    """

    result: View
    source: View
    rows: int
    columns: int
    source_pitch: int
    result_pitch: int


@dataclass(frozen=True)
class CopyRows(Special):
    """`result[r * result_pitch + c] = source[r * source_pitch + c]`, in aligned pieces.

    Unlike those of a `Rearrange`, its pitches may be known only at run time.
    """

    result: View
    source: View
    rows: Linear
    columns: Linear
    source_pitch: Linear
    result_pitch: Linear


@dataclass(frozen=True)
class Compress(Special):
    """Packs the lanes of each source that `mask` keeps, and names their number `kept`.

    With no results, it only counts them.
    """

    results: tuple[View, ...]
    sources: tuple[View, ...]
    mask: View
    count: Linear
    kept: Linear


@dataclass(frozen=True)
class Fence(Special):
    """Later copies and scalar reads see what this core has stored to global memory."""


@dataclass(frozen=True)
class SortRows(Special):
    """Makes each row into records, from the highest score down. `supports` is asked with "sort".

    A record is a float32 score and then its int32 position. NaN is the highest score, and equal ones
    keep their order. A row has `pitch` elements, a multiple of 32, and a tile at most 4,096.
    """

    result: View
    scores: View
    positions: View
    rows: int
    pitch: int


@dataclass(frozen=True)
class Merge(Special):
    """Two sorted lists of at most 2,048 records as one. Of equal scores, the first list's lead."""

    result: View
    lists: tuple[View, View]
    lengths: tuple[Linear, Linear]
