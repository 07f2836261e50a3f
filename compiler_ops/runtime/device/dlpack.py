"""GPU tensors in and out through DLPack. NumPy reads only host memory, and tvm-ffi drops the flags."""

import ctypes
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.device import Device, View, unless_contiguous

_VERSION = (1, 0)
_READ_ONLY = 1
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_BFLOAT = 4


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def borrow(value: Any, stream: int) -> View:
    """The producer makes `stream` wait for the tensor's values; with -1, nothing waits.

    The capsule is held and not consumed, so its own destructor gives the tensor back.
    """
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # It is older than DLPack 1.0.
        capsule = value.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    return View(
        tensor.data + tensor.byte_offset,
        shape,
        _dtype(tensor),
        unless_contiguous(shape, strides) if strides else None,
        capsule,
        is_writable=not flags & _READ_ONLY,
    )


class GpuArray:
    """A result on a GPU, whose values are ready. Any library's `from_dlpack` takes it with no copy."""

    def __init__(self, view: View, device: Device) -> None:
        self.shape, self.dtype = view.shape, view.dtype
        self._view, self._device = view, device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack_type, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"{self!r} can only be shared where it is, with no copy")
        # NumPy's capsule, relabelled: its deleter is C, and so is safe in any thread and at exit.
        is_bfloat = dtypes.name_of(self.dtype) == "bfloat16"
        phantom = self._view.phantom(np.dtype(np.uint16) if is_bfloat else self.dtype)
        capsule = phantom.__dlpack__(max_version=max_version)
        tensor, _ = _open(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        if is_bfloat:
            tensor.code = _BFLOAT
        return capsule

    def __repr__(self) -> str:
        return f"<GpuArray {self.dtype.name}{list(self.shape)} on {self._device.kind}:{self._device.ordinal}>"


def _open(capsule: Any) -> tuple[_DLTensor, int]:
    """The tensor's description, and its flags."""
    if _is_named(capsule, b"dltensor"):
        return _DLTensor.from_address(_contents(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise BufferError("__dlpack__ did not return an unused DLPack capsule")
    managed = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"its DLPack is version {managed.major}; expected {_VERSION[0]}")
    return managed.tensor, managed.flags


def _dtype(tensor: _DLTensor) -> np.dtype:
    kind = _KINDS.get(tensor.code)
    if kind is None or tensor.lanes != 1 or tensor.bits % 8:
        raise BufferError(
            f"its dtype has DLPack's code {tensor.code}, {tensor.bits} bits and {tensor.lanes} lanes"
        )
    name = kind if kind == "bool" else f"{kind}{tensor.bits}"
    return np.dtype(dtypes.NUMPY.get(name, name))
