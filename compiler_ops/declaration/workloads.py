"""The large calls that an operator is timed on, and what a user would call in its place."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Maker, Sample

Peer = Callable[..., Any]


@dataclass(frozen=True)
class Race:
    """A call, and its peers. Each peer takes the sample's positional arguments."""

    sample: Sample
    torch: Peer | Sequence[Peer] = ()
    """On tensors. Where there are several ways to write it, the fastest counts."""
    numpy: Peer | Sequence[Peer] = ()


class Draw(Maker):
    """A `Maker` that also draws sizes. If `is_small`, they are small enough for a reference."""

    def __init__(self, seed: Any, is_small: bool = False) -> None:
        super().__init__("float32", seed)
        self.is_small = is_small

    def among(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def floats(self, *others: str) -> str:
        """Choose the dtype of the arrays to come: mostly float32, else another float or of `others`."""
        self.dtype = self.among(*["float32"] * (3 + len(others)), *dtypes.FLOATS, *others)
        return self.dtype

    def extent(self, low: float, high: float, multiple: int = 1) -> int:
        """Evenly on a logarithmic scale. Half are round numbers, as 96 and 512 are."""
        value = round(math.exp(self.random.uniform(math.log(low), math.log(high))))
        if self.among(False, True):
            step = 2 ** max(value.bit_length() - 2, 0)
            value = round(value / step) * step
        if self.is_small:
            value = min(value, 5 + value % 7)
        return max(round(value / multiple), 1) * multiple

    def rest(self, beside: Sequence[int], megabytes: tuple[float, float] = (1, 12)) -> int:
        """The extent that gives an array such a size, together with the extents `beside` it."""
        size = math.prod(beside) * dtypes.itemsize(self.dtype) / 2**20
        low, high = (max(bound / size, 1) for bound in megabytes)
        return self.extent(low, high)

    def shape(self, *ranks: int, megabytes: tuple[float, float] = (1, 12)) -> tuple[int, ...]:
        """Of one of `ranks`: a vector, a matrix, a batch of sequences, or a batch of images."""
        inner: Sequence[int] = ()
        match self.among(*ranks or (1, 2, 3, 4)):
            case 2:
                inner = [self.extent(8, 8192)]
            case 3:
                inner = [self.extent(16, 256), self.extent(32, 1024)]
            case 4:
                inner = self.among(
                    [self.extent(16, 256), *[self.extent(7, 64)] * 2],
                    [3, self.extent(64, 400), self.extent(64, 400)],
                    [*[self.extent(7, 64)] * 2, self.extent(16, 256)],
                    [self.extent(64, 400), self.extent(64, 400), 3],
                )
        return self.rest(inner, megabytes), *inner

    def axis(self, shape: Sequence[int]) -> int:
        """One that is longer than 1 if any is, and most often the last."""
        axes = [k for k, extent in enumerate(shape) if extent > 1] or [0]
        return self.among(*axes, axes[-1])


Workloads = Callable[[Draw], Race]
