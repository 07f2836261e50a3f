"""A kernel that runs as launches on a device, as plain data.

It is all that the simulators, a device's driver and an exported launcher know of the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.extents import Extent, TensorType, bind_extents, evaluate


@dataclass(frozen=True)
class Launch:
    """One function of a module. It takes pointers to the `arrays`, then `extents`, then `scalars`."""

    name: str
    grid: Sequence[Extent]
    """Its blocks or cores. It is skipped if there are none."""
    block: Sequence[int]
    """The threads of each, or the vector cores beside each matrix unit, where there are any."""
    arrays: Sequence[str]
    extents: Sequence[str]
    scalars: Sequence[str]
    status: str | None = None
    """A workspace that tells, after this launch, whether the next conditions on values hold.

    It has a row for each. The least word of a row is the first bad position, or else the highest
    value of its dtype. After a bad value no launch may write a result.
    """
    shared_bytes: int = 0
    """The dynamic shared memory of each block, on a GPU."""


@dataclass(frozen=True)
class Module:
    """A caller gives the `parameters`, which are the inputs and then the outputs, and the `scalars` as float64.

    The launcher allocates the `workspaces`, uninitialised, and queues the launches in order.
    """

    name: str
    source: str
    parameters: Sequence[TensorType]
    input_count: int
    scalars: Sequence[str]
    workspaces: Sequence[TensorType]
    launches: Sequence[Launch]
    extent_dtype: str = "int64"
    """In which launches take extents. Its highest value is kept for a status."""
    max_grid: Sequence[int] = ()

    def workspace(self, name: str) -> TensorType:
        return next(tensor for tensor in self.workspaces if tensor.name == name)

    @property
    def max_extent(self) -> int:
        """For a run-time extent, and for the elements of an input that has a condition."""
        return int(dtypes.extremes(self.extent_dtype)[1]) - 1

    def extents_for(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        extents = bind_extents(self.parameters, shapes)
        checked = {name for launch in self.launches if launch.status for name in launch.arrays}
        sizes = (math.prod(t.shape_for(extents)) for t in self.parameters if t.name in checked)
        if (largest := max([*extents.values(), *sizes], default=0)) > self.max_extent:
            raise UnsupportedError(
                f"{self.name}: a run-time extent or a checked input has {largest:,} elements; "
                f"this target takes at most {self.max_extent:,}"
            )
        return extents

    def grid_for(self, launch: Launch, extents: Mapping[str, int]) -> tuple[int, ...] | None:
        """None if it is empty."""
        grid = tuple(evaluate(side, extents) for side in launch.grid)
        if min(grid) > 0 and any(
            side > most for side, most in zip(grid, self.max_grid, strict=False)
        ):
            raise UnsupportedError(
                f"{launch.name}: its grid would be {list(grid)}; the limit is {list(self.max_grid)}"
            )
        return grid if min(grid) > 0 else None


def bytes_of(tensor: TensorType, extents: Mapping[str, int]) -> int:
    return max(0, math.prod(tensor.shape_for(extents))) * dtypes.itemsize(tensor.dtype)


def first_bad(status: np.ndarray) -> tuple[int, int] | None:
    """The first row of a `Launch.status` that reports a bad value, and that value's position."""
    for row, position in enumerate(status.min(axis=1).tolist()):
        if position != np.iinfo(status.dtype).max:
            return row, position
    return None
