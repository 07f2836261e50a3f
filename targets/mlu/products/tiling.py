"""How a schedule cuts a product up, and the annotation that tells the lowering."""

import dataclasses
import json
import math
from dataclasses import dataclass
from functools import cached_property

from compiler_ops import dtypes
from compiler_ops.targets.mlu.products.layouts import Layout
from compiler_ops.targets.mlu.products.staging import STEP_BYTES
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.operands import Axes
from compiler_ops.targets.npu.products.reading import Product

TILING = "mlu.product"
"""On the block of a sum of products: a `Tiling`, as JSON."""


@dataclass(frozen=True)
class Tiling:
    """A core keeps a panel of columns in WRAM, and streams a block of rows through it, tile by tile.

    A sum that is deeper than WRAM holds is taken in chunks, and the block's totals wait in NRAM.
    """

    swapped: bool
    """Whether the first factor is the one in WRAM."""
    rows: int
    """The most in a tile."""
    columns: int
    inner: int
    """Which of the sum's axes is cut into chunks, and lies innermost."""
    chunk: int
    whole_taps: bool
    """Whether a chunk has all of the sum's other axes. Otherwise it has one place of each."""
    piece: int
    """The part of a chunk that passes through NRAM at one time on its way to WRAM."""
    block: int
    """The most tiles in a block, if there are several chunks."""
    splits: int
    """The fewest blocks that the rows are cut into. With 0, as many as give every core one."""
    shared: bool
    """Whether a cluster's cores take neighbouring panels, and get their rows through SRAM."""
    parts: int = 1
    """How many cores the chunks of one sum are dealt to. A second launch adds their totals up."""
    in_runs: bool = False
    """Whether, in place of blocks, the tiles of one panel after another are cut into equal runs."""

    def to_text(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def from_text(text: str) -> "Tiling":
        return Tiling(**json.loads(text))


@dataclass(frozen=True)
class Tiled:
    """A product, already swapped, with the sizes of its tiles along each axis."""

    chip: Chip
    product: Product
    tiling: Tiling

    @cached_property
    def row_sizes(self) -> dict[NestAxis, int]:
        """Inner axes whole, as far as they fit. A formula's tile has room for only one axis."""
        run = self.product.run[-1:] if self.product.left.source is None else self.product.run
        sizes, room = dict.fromkeys(self.product.rows, 1), self.tiling.rows
        for axis in reversed(run):
            sizes[axis] = even_size(axis, room)
            room = room // sizes[axis] if sizes[axis] == axis.extent.value else 1
        return sizes

    @cached_property
    def column_sizes(self) -> dict[NestAxis, int]:
        columns = self.product.columns
        return dict.fromkeys(columns, 1) | dict.fromkeys(columns[-1:], self.tiling.columns)

    def panel_sizes(self, lanes: int = 1) -> dict[NestAxis, int]:
        """Along the batch and the columns, for `lanes` cores side by side."""
        last = dict.fromkeys(self.product.columns[-1:], self.tiling.columns * lanes)
        return dict.fromkeys(self.product.batch, 1) | self.column_sizes | last

    @cached_property
    def depth_sizes(self) -> dict[NestAxis, int]:
        """With the inner axis last."""
        is_whole = self.tiling.whole_taps
        taps = {axis: axis.extent.constant if is_whole else 1 for axis in self.taps}
        return taps | {self.inner: self.tiling.chunk}

    @property
    def inner(self) -> NestAxis:
        return self.product.depth[self.tiling.inner]

    @property
    def taps(self) -> Axes:
        return tuple(axis for axis in self.product.depth if axis != self.inner)

    @property
    def rows(self) -> int:
        return math.prod(self.row_sizes.values())

    @property
    def depth(self) -> int:
        return math.prod(self.depth_sizes.values())

    @property
    def padding(self) -> int:
        """The guide leaves open what the unit reads in a part of a step, so steps are whole."""
        return -self.depth % (STEP_BYTES // dtypes.itemsize(self.product.dtype))

    @cached_property
    def left(self) -> Layout:
        return Layout(
            self.chip, self.product.left, self.row_sizes | self.depth_sizes, False, self.padding
        )

    @cached_property
    def right(self) -> Layout:
        sizes = self.column_sizes | self.depth_sizes | {self.inner: self.tiling.piece}
        return Layout(self.chip, self.product.right, sizes, True, self.padding)


def even_size(axis: NestAxis, most: int) -> int:
    """The size that cuts an axis into the fewest tiles, as equal as they can be."""
    extent = axis.extent.value
    return most if extent is None else math.ceil(extent / math.ceil(extent / most))
