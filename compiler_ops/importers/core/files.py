"""Reading a model's files."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError
from compiler_ops.runtime.arrays import allocator

watcher: ContextVar[Callable[[Path], None]] = ContextVar("watcher", default=lambda path: None)
"""It is told of each file before that is read."""


def opened(path: Path) -> BinaryIO:
    watcher.get()(path)
    try:
        if path.is_file():  # Opening a pipe would wait for ever.
            return path.open("rb")
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None
    raise ArgumentError(f"there is no file {path}")


def read_array(file: BinaryIO, shape: Sequence[int], dtype: str) -> np.ndarray:
    """The next bytes, read straight into an aligned array. The caller has seen that they are there."""
    array = allocator(tuple(shape), dtypes.NUMPY[dtype])()
    data = array.reshape(-1).view(np.uint8)
    if file.readinto(data.data) != data.size:  # type: ignore[attr-defined]
        raise ArgumentError("the file shrank while it was read")
    if dtype == "bool":
        np.minimum(data, 1, out=data)
    array.flags.writeable = False
    return array
