"""Brings callers' arrays to contiguous NumPy arrays, copying only those that are not."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.arguments import dtype_among
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.runtime import pages

# From this size an output starts on a cache line, so that no vector store straddles two.
_ALIGN_FROM_BYTES = 16384
_first_byte = ctypes.c_char.from_buffer
_CACHE_LINE = 64
_GPU_MEMORY = (2, 13)  # DLPack's device types for CUDA and for its managed memory.
_DIRECT = 0x001 | 0x100  # NumPy's flags for C-contiguous and aligned.


def as_arrays(
    given: Mapping[str, Any], beside: Iterable[str] = (), unrounded: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """Convert the inputs of one call.

    As in NumPy, a Python number takes the dtype of an array: a float that of the first array of
    floats, and an int that of the first array of numbers. `beside` holds the dtypes of inputs that are
    not among `given`. The inputs in `unrounded` adopt no dtype.
    """
    arrays = {name: as_array(name, value) for name, value in given.items() if not _is_number(value)}
    present = [*beside, *(dtypes.name_of(array.dtype) for array in arrays.values())]
    return {
        name: arrays[name]
        if name in arrays
        else _number(name, given[name], () if name in unrounded else present)
        for name in given
    }


def as_array(name: str, value: Any) -> np.ndarray:
    """A contiguous, aligned array in this machine's byte order."""
    array = view_of(name, value)
    if array is None:
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            array = np.asarray(None)
        if array.dtype == np.float64 and isinstance(value, list | tuple):
            array = _with_whole_numbers_kept(name, value, array)
    if array.dtype.hasobject or (
        array.dtype.kind in "SU" and not isinstance(value, np.ndarray | list | tuple)
    ):
        raise ArgumentError(f"{name} is {brief(value)}; expected an array of numbers")
    if array.size == 0:
        return allocator(array.shape, array.dtype.newbyteorder("="))()
    if is_direct(array):
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def view_of(name: str, value: Any) -> np.ndarray | None:
    """A NumPy array on the same memory, or None if `value` is no array."""
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask"):
            raise ArgumentError(
                f"{name} is a masked array; expected a plain one, such as .filled() gives"
            )
        return np.asarray(value)
    try:
        if is_torch(value):
            return _view_of_torch(name, value)
        return np.from_dlpack(value) if hasattr(value, "__dlpack__") else None
    except (BufferError, RuntimeError, TypeError) as error:
        if is_on_gpu(value):
            raise ArgumentError(
                f"{name} is on a GPU; expected it on the host, unless the inputs are on that GPU too"
            ) from None
        raise ArgumentError(
            f"{name} cannot be read as a dense array in CPU memory: {error}"
        ) from None


def readable_view(value: Any) -> np.ndarray | None:
    """For the hot path: None unless it is a plain array or a CPU tensor that needs no converting.

    A kernel can read its elements as they are, if it follows the strides.
    """
    if type(value) is not np.ndarray:
        if not is_torch(value) or value.is_cuda:
            return None
        try:
            value = _view_of_torch("", value)
        except (ArgumentError, RuntimeError, TypeError):  # `view_of` says what is wrong.
            return None
    return value if value.size and value.flags.aligned and value.dtype.isnative else None


def spec_of(name: str, array: np.ndarray) -> Spec:
    dtype_among(name, array.dtype.name, dtypes.ALL)
    return Spec(array.shape, array.dtype.name)


def is_direct(array: np.ndarray) -> bool:
    """Whether a kernel can use the array's own memory."""
    return array.flags.num & _DIRECT == _DIRECT and array.dtype.isnative


def require_changeable(name: str, position: int, inputs: Sequence[Any]) -> None:
    """For the input that a kernel changes in place, which must therefore not be copied."""
    value = inputs[position]
    if is_on_gpu(value):  # It is checked once it has been borrowed.
        return
    array = value if type(value) is np.ndarray else view_of(name, value)
    is_fit = array is not None and is_direct(array) and array.flags.writeable
    if array is None or not is_fit or (is_torch(value) and value.is_neg()):
        raise not_changeable(name)
    for number, other in enumerate(inputs):
        if type(other) is not np.ndarray:
            other = None if is_on_gpu(other) else view_of(name, _without_gradient(other))
        if number != position and other is not None and np.may_share_memory(array, other):
            raise not_changeable(name)


def not_changeable(name: str) -> ArgumentError:
    return ArgumentError(
        f"{name} is changed in place; expected a writable, contiguous array that overlaps no "
        "other input"
    )


def _without_gradient(value: Any) -> Any:
    return value.detach() if is_torch(value) else value


def allocator(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
    size = size_in_bytes(shape, dtype)
    if 0 < size < _ALIGN_FROM_BYTES or dtype.itemsize == 0:
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(_on_a_cache_line, shape, dtype, size)


def on_a_cache_line(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return _on_a_cache_line(shape, dtype, size_in_bytes(shape, dtype))


def _on_a_cache_line(shape: tuple[int, ...], dtype: np.dtype, size: int) -> np.ndarray:
    # The spare bytes also give an empty array the one element that a guarded load may touch.
    memory = pages.take(size + 2 * _CACHE_LINE)
    return np.ndarray(
        shape, dtype, memory, -ctypes.addressof(_first_byte(memory.data)) % _CACHE_LINE
    )


def aligned(array: np.ndarray) -> np.ndarray:
    """The array, or a copy of a large one that does not start on a cache line."""
    if array.nbytes < _ALIGN_FROM_BYTES or array.ctypes.data % _CACHE_LINE == 0:
        return array if array.flags.aligned else array.copy()
    np.copyto(copy := on_a_cache_line(array.shape, array.dtype), array)
    return copy


def size_in_bytes(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return math.prod(shape) * dtype.itemsize


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_on_gpu(value: Any) -> bool:
    if type(value) is np.ndarray:
        return False
    if is_torch(value):
        return bool(value.is_cuda)
    try:
        return value.__dlpack_device__()[0] in _GPU_MEMORY
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return False


def to_torch(array: np.ndarray) -> Any:
    torch = sys.modules["torch"]
    if dtypes.name_of(array.dtype) == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def written(out: Any) -> tuple[Any, ...]:
    """The items of `out`, after telling autograd that any tensor among them has changed."""
    items = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    for item in items:
        if type(item) is not np.ndarray and is_torch(item):
            sys.modules["torch"].autograd.graph.increment_version(item)
    return items


def adopt_dtype(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Give Python numbers a declared dtype, unless that would change a whole number."""
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    return converted if dtype.name in dtypes.FLOATS or np.array_equal(converted, array) else array


def refuse_gradient(name: str, tensor: Any) -> None:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ArgumentError(
            f"{name} requires a gradient, which this call would lose; pass {name}.detach(), "
            "or use compiler_ops.torch, whose differentiable() takes any operator"
        )


def _view_of_torch(name: str, tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    is_bfloat = tensor.dtype is torch.bfloat16
    if not is_bfloat:
        try:
            return tensor.numpy()
        except RuntimeError:  # It needs a gradient, or holds a lazy negation or conjugate.
            pass
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        refuse_gradient(name, tensor)
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if is_bfloat:
        return tensor.view(torch.int16).numpy().view(dtypes.NUMPY["bfloat16"])
    return tensor.numpy()


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _with_whole_numbers_kept(name: str, listed: Any, rounded: np.ndarray) -> np.ndarray:
    """NumPy makes floats of a list that holds an int past int64, or an int beside a float."""
    if not (np.abs(rounded) >= 2**53).any():
        return rounded
    items = [np.asarray(item).item() for item in np.array(listed, object).flat]
    if all(isinstance(item, int) and item >= 0 for item in items):
        return np.array(items, np.uint64).reshape(rounded.shape)
    for item in items:
        if isinstance(item, int) and float(item) != item:
            raise ArgumentError(
                f"{name} holds {item} among numbers that together fit only float64, which would "
                "round it; expected an array of the dtype that is meant"
            )
    return rounded


def stored_number(number: float, beside: tuple[np.dtype, ...]) -> tuple[np.ndarray, int] | None:
    """For the hot path: the 0-d array that `as_arrays` would make, and its address, unless it would raise.

    Calls share the array, so nothing may write to it.
    """
    return _stored_number(number, not number and math.copysign(1, number), beside)


@functools.lru_cache(256, typed=True)
def _stored_number(
    number: float, sign_of_zero: float, beside: tuple[np.dtype, ...]
) -> tuple[np.ndarray, int] | None:
    try:
        array = _number("", number, list(map(dtypes.name_of, beside)))
    except ArgumentError:
        return None
    return array, array.ctypes.data


def _number(name: str, number: float, beside: Sequence[str]) -> np.ndarray:
    kind: Sequence[str]
    if isinstance(number, float):
        kind, own = dtypes.FLOATS, "float64"
    else:
        kind, own = dtypes.NUMBERS, "int64" if number < 2**63 else "uint64"
    dtype = next((dtype for dtype in beside if dtype in kind), own)
    try:
        with np.errstate(over="ignore"):
            return np.array(
                float(number) if dtype in dtypes.FLOATS else number, dtypes.NUMPY[dtype]
            )
    except OverflowError:
        raise ArgumentError(
            f"{name} is {brief(number)}; expected a number that fits {dtype}"
        ) from None
