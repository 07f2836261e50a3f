"""What the runtime needs of a device that has memory of its own. A stream or an address is an integer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol, Self

import numpy as np

from compiler_ops.targets.launches import Module


@dataclass(slots=True)
class View:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...] | None
    """In elements; None if the tensor is contiguous."""
    owner: Any
    """What keeps the memory alive."""
    is_writable: bool = True

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_direct(self) -> bool:
        """Whether a kernel can use the tensor's own memory."""
        return self.strides is None and self.address % math.gcd(self.dtype.itemsize, 8) == 0

    @property
    def repeats_elements(self) -> bool:
        """Whether it is broadcast along some axis."""
        return any(e > 1 and s == 0 for e, s in zip(self.shape, self.strides or (), strict=False))

    def span(self) -> tuple[int, int]:
        """Its lowest address, and the one past its highest."""
        if self.strides is None:
            return self.address, self.address + self.nbytes
        size = self.dtype.itemsize
        reaches = [(e - 1) * s * size for e, s in zip(self.shape, self.strides, strict=True)]
        return (
            self.address + sum(reach for reach in reaches if reach < 0),
            self.address + sum(reach for reach in reaches if reach > 0) + size,
        )

    def may_overlap(self, other: "View") -> bool:
        (start, end), (other_start, other_end) = self.span(), other.span()
        return max(start, other_start) < min(end, other_end)

    def overlaps(self, other: "View") -> bool:
        return self.may_overlap(other) and np.shares_memory(self.phantom(), other.phantom())

    def phantom(self, dtype: np.dtype | None = None) -> np.ndarray:
        """A NumPy array with this layout that keeps the memory alive. To read it is to crash."""
        size = self.dtype.itemsize
        interface = {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": self.strides and tuple(stride * size for stride in self.strides),
            "typestr": dtype.str if dtype else f"V{size}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))


def unless_contiguous(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """`strides`, as `View` takes them."""
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != expected:
            return None if 0 in shape else strides
        expected *= extent
    return None


class Allocation(Protocol):
    """It lasts until this object has gone and the device has finished with it."""

    address: int


class Device(ABC):
    """Its methods need `with device:`, which leaves the thread's own device as it found it."""

    kind: str
    """What PyTorch calls such a device."""
    dlpack_type: int
    default_stream: int
    ordinal: int

    @abstractmethod
    def __enter__(self) -> Self: ...

    @abstractmethod
    def __exit__(self, *exception: object) -> None: ...

    @abstractmethod
    def allocate(self, size: int) -> Allocation: ...

    @abstractmethod
    def function(self, module: Module, name: str, target: str) -> Any:
        """One of a module's kernels, ready to `launch`. It was built for the target of that name."""

    @abstractmethod
    def launch(
        self,
        function: Any,
        grid: Sequence[int],
        block: Sequence[int],
        stream: int,
        words: Sequence[int],
    ) -> None:
        """Each parameter is in the low bytes of one 64-bit word; the last may fill several."""

    @abstractmethod
    def upload(self, address: int, values: np.ndarray, stream: int) -> None:
        """`values` is contiguous. Unless it is in pinned memory, it may change once this returns."""

    @abstractmethod
    def download(self, values: np.ndarray, address: int, stream: int) -> None:
        """Queue a copy to a contiguous array, which must last until a `wait`."""

    @abstractmethod
    def copy(self, view: View, dense: int, stream: int, scatters: bool = False) -> None:
        """Copy a tensor's elements, in row-major order, to the address `dense`, or else from it."""

    @abstractmethod
    def wait(self, stream: int) -> None: ...

    @abstractmethod
    def mark(self, stream: int) -> Callable[[], None]:
        """A function that waits for the work queued so far, even once `stream` has gone."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether `stream` is recording a graph, and so runs nothing."""

    @abstractmethod
    def keep_for_capture(self, stream: int, owner: object) -> None:
        """Keep `owner` for as long as the graph that `stream` is recording can run."""
