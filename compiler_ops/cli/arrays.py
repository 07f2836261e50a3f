"""Reads and writes .npy files. Nothing is unpickled."""

import io
import math
import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError, brief, cause_of
from compiler_ops.files import replacing
from compiler_ops.targets.extents import TensorType

_FORMAT = np.lib.format


def read_array(path: str | Path) -> np.ndarray:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ArgumentError("it is not a file; expected a .npy file")
        with open(path, "rb") as file:
            _check_header(file)
            file.seek(0)
            return _FORMAT.read_array(file, allow_pickle=False)
    except ArgumentError as error:
        raise ArgumentError(f"{path}: {error}") from None
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except MemoryError:
        raise
    except Exception as error:  # NumPy lets out whatever its parsing of the header raises.
        raise ArgumentError(f"{path} is damaged: {cause_of(error)}") from None


def _check_header(file: BinaryIO) -> None:
    """Before any memory is set aside for the shape that it states."""
    start = file.read(len(_FORMAT.MAGIC_PREFIX))
    if start != _FORMAT.MAGIC_PREFIX:
        kind = "an archive, such as .npz or .pt" if start.startswith(b"PK") else "no .npy file"
        raise ArgumentError(f"it is {kind}; expected one array, as numpy.save writes it")
    file.seek(0)
    is_first = _FORMAT.read_magic(file) == (1, 0)
    read = _FORMAT.read_array_header_1_0 if is_first else _FORMAT.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise ArgumentError("it holds pickled objects, which are never loaded; expected numbers")
    found, needed = os.fstat(file.fileno()).st_size - file.tell(), math.prod(shape) * dtype.itemsize
    if found != needed:
        cause = "is truncated" if found < needed else "was changed, or holds several arrays"
        raise ArgumentError(
            f"it {cause}: it has {found} bytes of data; expected {needed} for {dtype}{list(shape)}"
        )


def as_input(array: np.ndarray, wanted: TensorType, source: str | Path) -> np.ndarray:
    """In the input's dtype. Floats may be rounded; no other value may change."""
    dtype = dtypes.NUMPY[wanted.dtype]
    if wanted.dtype == "bfloat16" and array.dtype == np.dtype("V2"):  # As NumPy saves bfloat16.
        return array.view(dtype)
    is_float = wanted.dtype in dtypes.FLOATS
    # Pixels from 0 to 255 in place of floats are nearly always a mistake.
    if array.dtype.kind not in ("f" if is_float else "biu"):
        raise ArgumentError(
            f"{source} holds {array.dtype}; expected {wanted.dtype} for {brief(wanted.name)}"
        )
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        lost = np.isinf(converted) & np.isfinite(array) if is_float else converted != array
    if lost.any():
        raise ArgumentError(
            f"{source} holds {array[lost].flat[0]}; expected what fits the {wanted.dtype} "
            f"of {brief(wanted.name)}"
        )
    return converted


def write_arrays(paths: Sequence[str | Path], arrays: Sequence[np.ndarray]) -> None:
    """No file is replaced until all are written."""
    try:
        with ExitStack() as stack:
            for path, array in zip(paths, arrays, strict=True):
                # The format has no bfloat16, and float32 holds every such value.
                plain = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
                data = io.BytesIO()
                np.save(data, plain)
                stack.enter_context(replacing(Path(path))).write_bytes(data.getbuffer())
    except OSError as error:
        raise ArgumentError(f"cannot write {brief(str(path))}: {error.strerror}") from None
