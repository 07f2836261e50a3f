"""TVM's native libraries, through the stable C interface of `tvm/ffi/c_api.h`.

That is enough to load and call a kernel that is compiled already. The Python packages take a second
to import.
"""

import builtins
import ctypes
import functools
import importlib.util
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

# The type indices of TVMFFIAny.
NONE, INT, BOOL, FLOAT, TENSOR_POINTER, RAW_STRING, SMALL_STRING = 0, 1, 2, 3, 7, 8, 11
_FIRST_OBJECT, _STRING = 64, 65
_OBJECT_HEADER_BYTES = 24

TENSOR = struct.Struct("PiiiBBHPPQ")  # DLTensor
CPU = 1
_TYPE_CODES = {"i": 0, "u": 1, "f": 2}
_SPARE = ctypes.c_uint64()
"""Stands for the memory of an empty array, as a guarded load may touch one element."""

PackedFunction = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p
)
"""It takes a handle, the arguments, their count and the place for its result. Calls release the GIL."""


class _Any(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("size", ctypes.c_int32), ("value", ctypes.c_int64))


class _Text(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class Object:
    """One reference to a native object. A function can be called with ints, strings and objects."""

    def __init__(self, handle: int, type_index: int = _FIRST_OBJECT) -> None:
        self._handle, self._type = ctypes.c_void_p(handle), type_index
        self._release = _library().TVMFFIObjectDecRef

    def __del__(self) -> None:
        self._release(self._handle)

    def __call__(self, *arguments: Any) -> Any:
        held = [ctypes.create_string_buffer(x.encode()) if type(x) is str else x for x in arguments]
        packed, result = (_Any * len(held))(*map(Object._packed, held)), _Any()
        if _library().TVMFFIFunctionCall(self._handle, packed, len(held), ctypes.byref(result)):
            raise last_error()
        if result.type == SMALL_STRING:
            return bytes(result)[8 : 8 + result.size].decode()
        if result.type < _FIRST_OBJECT:
            return None if result.type == NONE else result.value
        found = Object(result.value, result.type)
        return found._texts(1)[0] if result.type == _STRING else found

    def __reduce__(self) -> Any:
        raise TypeError("an address in this process cannot be copied")

    @staticmethod
    def _packed(value: Any) -> _Any:
        if isinstance(value, Object):
            return _Any(value._type, 0, value._handle.value)
        if isinstance(value, int):
            return _Any(BOOL if isinstance(value, bool) else INT, 0, value)
        return _Any(RAW_STRING, 0, ctypes.addressof(value))

    def _texts(self, count: int) -> list[str]:
        """A string holds one after its header, and an error starts with its kind and its message."""
        words = (ctypes.c_size_t * 2 * count).from_address(
            (self._handle.value or 0) + _OBJECT_HEADER_BYTES
        )
        return [ctypes.string_at(data, size).decode(errors="replace") for data, size in words]


def call(name: str, *arguments: Any) -> Any:
    """Call one of TVM's global functions."""
    handle, text = ctypes.c_void_p(), _Text(name.encode(), len(name))
    if _library().TVMFFIFunctionGetGlobal(ctypes.byref(text), ctypes.byref(handle)):
        raise last_error()
    assert handle.value, f"TVM has no function {name}"
    return Object(handle.value)(*arguments)


def last_error() -> Exception:
    """What a packed function that returned an error code left on this thread."""
    handle = ctypes.c_void_p()
    _library().TVMFFIErrorMoveFromRaised(ctypes.byref(handle))
    kind, message = Object(handle.value or 0)._texts(2)
    return getattr(builtins, kind, RuntimeError)(message)


def element_of(dtype: np.dtype) -> tuple[int, int, int]:
    """A DLDataType. Kernels take bfloat16 and bool as unsigned integers."""
    return _TYPE_CODES.get(dtype.kind, _TYPE_CODES["u"]), 8 * dtype.itemsize, 1


def _tensor_of(array: np.ndarray) -> Any:
    """A DLTensor, followed by its shape and its strides."""
    rank, words = array.ndim, TENSOR.size // 8
    tensor: Any = (ctypes.c_int64 * (words + 2 * rank))()
    extents = ctypes.addressof(tensor) + TENSOR.size
    address = array.ctypes.data if array.size else ctypes.addressof(_SPARE)
    strides = 0 if array.flags.c_contiguous else extents + 8 * rank
    TENSOR.pack_into(
        tensor, 0, address, CPU, 0, rank, *element_of(array.dtype), extents, strides, 0
    )
    tensor[words:] = *array.shape, *(step // array.itemsize for step in array.strides)
    return tensor


class BoundCall:
    """A packed function on some arrays, for one thread at a time.

    Call it with the floats that follow those, of which there are `most_scalars` or fewer. It
    returns the function's integer.
    """

    def __init__(self, function: Any, arrays: Sequence[np.ndarray], most_scalars: int) -> None:
        self._function, self._arrays, self._tensors = function, arrays, []
        words: list[Any] = []
        for array in arrays:
            self._tensors.append(tensor := _tensor_of(array))
            words += TENSOR_POINTER, ctypes.addressof(tensor)
        self._first_scalar = len(words) + 1
        words += [FLOAT, 0] * most_scalars
        self._arguments = (ctypes.c_int64 * len(words))()
        self._arguments[:] = words
        self._floats: Any = (ctypes.c_double * len(words)).from_buffer(self._arguments)
        self._result = (ctypes.c_int64 * 2)()

    def __call__(self, *scalars: float) -> int:
        if scalars:
            self._floats[self._first_scalar : self._first_scalar + 2 * len(scalars) : 2] = scalars
        if self._function(None, self._arguments, len(self._arrays) + len(scalars), self._result):
            raise last_error()
        return self._result[1]


def keep_forever(thing: Any) -> Any:
    """Never free an object, not even at exit, because native code outlives the interpreter."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def folder_of(package: str) -> Path:
    """Where a package is installed, without importing it."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent


@functools.cache
def _library() -> ctypes.CDLL:
    """Loads the files that the packages would, in their order and modes."""
    libraries = [
        ctypes.CDLL(str(min(folder_of(package).glob(f"lib/lib{name}.*"))), mode)
        for package, name, mode in (
            ("tvm_ffi", "tvm_ffi", ctypes.RTLD_GLOBAL),
            ("tvm", "tvm_runtime", ctypes.RTLD_GLOBAL),
            ("tvm", "tvm_compiler", ctypes.RTLD_LOCAL),
        )
    ]
    return libraries[0]
