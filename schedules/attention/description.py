"""What a schedule needs to know of an attention, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import dtype_of, ir, tirx
from compiler_ops.schedules.attention.masks import Mask
from compiler_ops.schedules.products import Dimension, Operand, stride
from compiler_ops.targets.linear import Linear


@dataclass(frozen=True)
class Attention:
    """For each place in `batch` and `queries`, a kernel computes:

        product[key] = sum over depth of  q * k
        peak         = max over key of    score
        power[key]   = exp(score - peak), or 0 where the score is -inf
        norm         = sum over key of    power
        total[value] = sum over key of    weight * v
        finish, for each place in `values`

    So it may take the keys in tiles, and rescale `norm` and `total` whenever `peak` grows. A row
    with no score above -inf has a `peak` of -inf and a `norm` and `total` of 0, from which `finish`
    makes what the declaration would. A score of NaN or +inf must make `norm` and `total` NaN.
    """

    batch: tuple[Dimension, ...]
    queries: tuple[Dimension, ...]
    """The axes that neither `k` nor `v` follows, such as the heads of a group and the sequence."""
    key: Dimension
    depth: Dimension
    values: tuple[Dimension, ...]
    """The axes that only `v` and `finish` follow. Spatial axes of extent 1 are in no list."""

    q: Operand
    k: Operand
    v: Operand
    """With their prologues, in the dtypes of `product` and `total`."""

    product: ir.Var
    score: ir.Expr
    """Of `product` and the indices, with every rounding that was declared."""
    mask: Mask

    power: ir.Var
    weight: ir.Expr
    """Of `power` and the indices. It is just `power`, unless something like dropout follows."""
    rounding: str | None
    """The 16-bit dtype that `weight` may be rounded to, for a matrix unit."""

    peak: ir.Var
    norm: ir.Var
    total: ir.Var
    finish: tirx.BufferStore
    statistics: tuple[tirx.BufferStore, ...]
    """Stores of `peak` and `norm`, once for each row, if something else reads them."""

    blocks: tuple[str, ...]
    """The names of those that it stands for. The last one is that of `finish`."""
    others: tuple[str, ...]
    """The kernel's other blocks, which still need their own schedules."""

    stand_ins: Mapping[int, Linear]

    @property
    def dtype(self) -> str:
        """Of the score and of all that follows it."""
        return dtype_of(self.total)

    @property
    def is_whole_kernel(self) -> bool:
        return not self.others and not self.statistics

    @property
    def axes(self) -> tuple[Dimension, ...]:
        return (*self.batch, *self.queries, self.key, self.depth, *self.values)

    def stride(self, accesses: Sequence[Any], walked: Sequence[Dimension]) -> int | None:
        return stride(accesses, walked, self.axes, self.stand_ins)

    def runs_along_keys(self, operand: Operand) -> bool:
        """Whether `k` or `v` is stored transposed, going by the largest array that it reads."""
        main = operand.largest_load
        return main is not None and self.stride([main], [self.key]) == 1
