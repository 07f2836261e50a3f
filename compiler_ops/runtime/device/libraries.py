"""The library whose tensors a call was given. It has the stream, and allocates the results."""

import functools
import math
import sys
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.runtime import arrays
from compiler_ops.runtime.device import dlpack
from compiler_ops.targets.device import Device, View, unless_contiguous

_BYTE = np.dtype(np.uint8)
_ALIGNMENT = 256  # That of a separate allocation.


def padded(size: int) -> int:
    """The bytes that a tensor takes in a shared block. An empty one has room for a guarded load."""
    return -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT


class Library:
    """Any library that has DLPack. Nothing is known of when it reuses memory, so calls wait."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.stream = self._current_stream() or device.default_stream

    @staticmethod
    def owns(value: Any) -> bool:
        """Whether the library keeps this tensor's memory until `stream` has finished with it."""
        return False

    def borrow(self, name: str, value: Any) -> View:
        return dlpack.borrow(value, self.stream)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        memory = self.device.allocate(math.prod(shape) * dtype.itemsize)
        return View(memory.address, shape, dtype, None, memory)

    def scratch(self, size: int) -> View:
        """Bytes that may be dropped as soon as the work on them is queued."""
        # An empty array has the one element that a guarded load may touch.
        return self.empty((size or 8,), _BYTE)

    def result(self, view: View) -> Any:
        """What the caller gets for a view that `empty` made."""
        return dlpack.GpuArray(view, self.device)

    def _current_stream(self) -> int:
        """A program can have set one for any library only through `tvm_ffi`."""
        ffi = sys.modules.get("tvm_ffi")
        return ffi.get_raw_stream(ffi.device(self.device.kind, self.device.ordinal)) if ffi else 0


class Reserved(Library):
    """Cuts what it is asked for from one allocation, which has room for tensors of these `sizes`."""

    def __init__(self, device: Device, sizes: Iterable[int]) -> None:
        super().__init__(device)
        self._used, self._size = 0, sum(map(padded, sizes))
        self._memory = device.allocate(self._size)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        start, end = self._used, self._used + padded(math.prod(shape) * dtype.itemsize)
        assert end <= self._size, "too little was reserved"
        self._used = end
        return View(self._memory.address + start, shape, dtype, None, self._memory)


class _Torch(Library):
    owns = staticmethod(arrays.is_torch)

    def borrow(self, name: str, value: Any) -> View:
        """PyTorch's own `__dlpack__` refuses every device but the current one."""
        if not self.owns(value):
            return super().borrow(name, value)
        arrays.refuse_gradient(name, value)
        is_lazy = value.is_conj() or value.is_neg()
        tensor = value.resolve_conj().resolve_neg() if is_lazy else value
        shape = tuple(tensor.shape)
        strides = unless_contiguous(shape, tensor.stride())
        dtype = _numpy_dtype(tensor.dtype)
        return View(tensor.data_ptr(), shape, dtype, strides, tensor, is_writable=not is_lazy)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        torch = sys.modules["torch"]
        place = torch.device(self.device.kind, self.device.ordinal)
        tensor = torch.empty(shape, dtype=_torch_dtype(dtype), device=place)
        return View(tensor.data_ptr(), shape, dtype, None, tensor)

    def result(self, view: View) -> Any:
        return view.owner

    def _current_stream(self) -> int:
        return sys.modules["torch"].cuda.current_stream(self.device.ordinal).cuda_stream


class _CuPy(Library):
    """It takes its device from the current context, which the call has set."""

    @staticmethod
    def owns(value: Any) -> bool:
        return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        array = sys.modules["cupy"].empty(shape, dtype)
        return View(array.data.ptr, shape, dtype, None, array)

    def result(self, view: View) -> Any:
        return view.owner

    def _current_stream(self) -> int:
        return sys.modules["cupy"].cuda.get_current_stream().ptr


def library_of(tensors: Collection[Any], device: Device) -> Library:
    for kind in (_Torch, _CuPy):
        if any(map(kind.owns, tensors)):
            return kind(device)
    return Library(device)


@functools.cache
def _numpy_dtype(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(dtypes.NUMPY.get(name, name))


@functools.cache
def _torch_dtype(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtype.name)
