"""Reads parameter files. A record has a type and data but no name, so order alone identifies it."""

import math
import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.importers.core.files import opened, read_array
from compiler_ops.importers.core.problems import reading
from compiler_ops.importers.core.wire import Message
from compiler_ops.importers.paddle import files
from compiler_ops.importers.paddle.legacy import tensor_type
from compiler_ops.importers.paddle.model import TensorType, Value

# The record's version, its levels of sequence offsets, the tensor's version, its type's length.
_HEADER = struct.Struct("<IQII")
_MAX_TYPE_BYTES = 1024


def read(parameters: Sequence[tuple[str, Value]], graph: Path) -> dict[str, np.ndarray]:
    """Each parameter, read straight into an aligned array: in the file they are not aligned."""
    types = {name: value.type for name, value in parameters}
    if not types:
        return {}
    if combined := files.combined_parameters(graph):
        return _read_file(combined, types)
    paths = {name: files.separate_parameter(graph, name) for name in types}
    if not any(map(os.path.exists, paths.values())):
        raise ArgumentError(
            f"its parameters are missing; expected {graph.with_suffix('.pdiparams')}, or beside it "
            f"params or a file for each, such as {brief(min(types))}"
        )
    return {name: _read_file(path, {name: types[name]})[name] for name, path in paths.items()}


def _read_file(path: Path, types: Mapping[str, TensorType | None]) -> dict[str, np.ndarray]:
    arrays = {}
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        for name in sorted(types):
            with reading(f"the parameter {brief(name)} in {path}"):
                arrays[name] = _read_record(file, size, types[name])
        if file.tell() < size:
            raise ArgumentError(
                f"{path} has {size - file.tell()} bytes after the last parameter, "
                f"{brief(max(types))}; expected none, so it may be another model's"
            )
    return arrays


def _read_record(file: BinaryIO, size: int, expected: TensorType | None) -> np.ndarray:
    def need(count: int) -> int:
        if count > size - file.tell():
            raise ArgumentError(
                f"the file is truncated: it has {size} bytes; expected at least {file.tell() + count}"
            )
        return count

    version, levels, tensor_version, length = _HEADER.unpack(file.read(need(_HEADER.size)))
    if version or levels or tensor_version or length > _MAX_TYPE_BYTES:
        raise ArgumentError(
            f"there is no plain tensor at byte {file.tell() - _HEADER.size}; "
            "expected a parameter file that paddle.jit.save wrote"
        )
    found = tensor_type(Message(file.read(need(length))))
    if (
        expected is None
        or found.dtype != expected.dtype
        or min(found.shape, default=0) < 0
        or not expected.admits(found.shape)
    ):
        raise ArgumentError(f"it is {found}; expected {expected}, so it may be another model's")
    if found.dtype not in dtypes.ALL:
        raise UnsupportedError(f"it is {found}; expected one of {', '.join(dtypes.ALL)}")
    need(math.prod(found.shape) * dtypes.itemsize(found.dtype))
    return read_array(file, found.shape, found.dtype)
