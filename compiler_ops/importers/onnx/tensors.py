"""A model's tensors as arrays, each read once."""

import io
import math
import os
from collections import Counter
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.importers.core.files import opened, read_array, watcher
from compiler_ops.importers.core.net import SMALL

DTYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtypes.NUMPY[name]): name for name in dtypes.ALL}


class Narrow(NamedTuple):
    """Integers of less than a byte, which we hold one to a byte."""

    dtype: str
    bits: int

    @property
    def extremes(self) -> tuple[int, int]:
        lowest = -(2 ** (self.bits - 1)) if self.dtype == "int8" else 0
        return lowest, lowest + 2**self.bits - 1


NARROW = {
    onnx.TensorProto.DataType.Value(f"{dtype[:-1].upper()}{bits}"): Narrow(dtype, bits)
    for dtype in ("int8", "uint8")
    for bits in (2, 4)
}


def dtype_of(code: int) -> str:
    if code not in DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code).lower() if known else code
        raise UnsupportedError(f"the type {name} is not supported")
    return DTYPES[code]


class Span(NamedTuple):
    path: Path
    offset: int
    length: int


class Tensors:
    """Those of the model at `path`, which is None for one that came as a message."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        # By `id`, each with its message, whose identity lasts only while it is held.
        self._spans: dict[int, tuple[onnx.TensorProto, Span]] = {}
        self._arrays: dict[int, tuple[onnx.TensorProto, np.ndarray]] = {}
        self._in_files: dict[tuple[Span, str], np.ndarray] = {}
        self._bytes_read: Counter[Path] = Counter()

    def leave_in_file(self, tensor: onnx.TensorProto, span: Span) -> None:
        self._spans[id(tensor)] = tensor, span

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        if id(tensor) in self._arrays:
            return self._arrays[id(tensor)][1]
        array = self._read(tensor)
        if array.size > SMALL:
            self._arrays[id(tensor)] = tensor, array
        return array

    def _read(self, tensor: onnx.TensorProto) -> np.ndarray:
        shape = arguments.shape("its shape", list(tensor.dims))
        count, narrow = math.prod(shape), NARROW.get(tensor.data_type)
        if narrow is None:
            return self._flat(tensor, count, dtype_of(tensor.data_type)).reshape(shape)
        packed = self._flat(tensor, -(-count * narrow.bits // 8), "uint8")
        # Each field goes to the top of its byte and back, which extends its sign.
        raised = packed[:, None] << np.arange(0, 8, narrow.bits, dtype=np.uint8)[::-1]
        return (raised.view(narrow.dtype) >> (8 - narrow.bits)).ravel()[:count].reshape(shape)

    def _flat(self, tensor: onnx.TensorProto, count: int, dtype: str) -> np.ndarray:
        length = count * dtypes.itemsize(dtype)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return self._from_file(self._external(tensor, length), count, dtype)
        if id(tensor) in self._spans:
            return self._from_file(self._spans[id(tensor)][1], count, dtype)
        if tensor.HasField("raw_data"):
            data = tensor.raw_data
            return _checked_array(io.BytesIO(data), len(data), count, dtype)
        numbers = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
        stored = "uint16" if dtype in dtypes.HALVES else dtype  # Those are written as their bits.
        data = np.array(numbers, "uint64" if dtype == "uint64" else None).astype(stored)
        return _checked_array(io.BytesIO(data.tobytes()), data.nbytes, count, dtype)

    def _from_file(self, span: Span, count: int, dtype: str) -> np.ndarray:
        if (span, dtype) in self._in_files and self._in_files[span, dtype].size == count:
            return self._in_files[span, dtype]
        with opened(span.path) as file:
            size = os.fstat(file.fileno()).st_size
            if span.offset + span.length > size:
                raise ArgumentError(
                    f"{span.path} is truncated: it has {size} bytes; "
                    f"expected at least {span.offset + span.length}"
                )
            if self._bytes_read[span.path] + span.length > size:  # Memory would have no bound.
                raise ArgumentError(f"the tensors in {span.path} overlap")
            file.seek(span.offset)
            self._in_files[span, dtype] = _checked_array(file, span.length, count, dtype)
        self._bytes_read[span.path] += span.length
        return self._in_files[span, dtype]

    def _external(self, tensor: onnx.TensorProto, length: int) -> Span:
        entries = {"offset": "0", "length": str(length)}
        entries |= {entry.key: entry.value for entry in tensor.external_data}
        for key in ("offset", "length"):
            if not (entries[key].isascii() and entries[key].isdigit() and len(entries[key]) < 20):
                raise arguments.refuse(f"the {key} of its external data", entries[key], "a count")
        path = self._located(entries.get("location", ""))
        return Span(path, int(entries["offset"]), int(entries["length"]))

    def _located(self, location: str) -> Path:
        """A model that is itself a link, as in Hugging Face's cache, has two folders."""
        if self._path is None:
            raise ArgumentError(
                f"its data is in the file {brief(location)}; expected the model's path, not its message"
            )
        if not isinstance(location, str) or not location or not location.isprintable():
            raise arguments.refuse("the location of its external data", location, "a file's name")
        folders = (
            os.path.realpath(self._path.parent),
            os.path.dirname(os.path.realpath(self._path)),
        )
        path = Path(os.path.realpath(self._path.parent / location))
        stays = not os.path.isabs(location) and ".." not in Path(location).parts
        if not (stays and any(map(path.is_relative_to, folders))):
            raise ArgumentError(
                f"its external data {brief(location)} is outside the model's folder"
            )
        if not os.path.lexists(path):
            raise ArgumentError(f"its external data is missing: there is no file {path}")
        watcher.get()(self._path.parent / location)  # A link may later lead elsewhere.
        return path


def _checked_array(file: BinaryIO, length: int, count: int, dtype: str) -> np.ndarray:
    if length != count * dtypes.itemsize(dtype):
        raise ArgumentError(f"it has {length} bytes; expected those of {count} of {dtype}")
    return read_array(file, [count], dtype)
