"""Carries a kernel's arguments to the simulator's process and back, through one file."""

import ctypes
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from compiler_ops.errors import ArgumentError, brief

GPU_ALIGNMENT = 256  # Of what cudaMalloc returns.


@dataclass
class Argument:
    name: str
    value: np.ndarray
    form: Literal["array", "value", "null"]
    offset: int
    writable: bool

    def row(self) -> tuple[object, ...]:
        dtype = "struct" if self.value.dtype.names else self.value.dtype.name
        size = self.value.nbytes
        return ("argument", self.name, self.form, dtype, self.offset, size, +self.writable)


def named(args: Sequence[object], names: Sequence[str] | None) -> list[tuple[str, object]]:
    if not isinstance(args, list | tuple):
        raise ArgumentError(f"args is {brief(args)}; expected a list")
    if names is None or len(names) != len(args):
        names = [f"args[{i}]" for i in range(len(args))]
    return list(zip(names, args, strict=True))


def lay_out(args: Sequence[tuple[str, object]], *, for_gpu: bool = False) -> list[Argument]:
    """Give each argument pages of its own. An array that is passed twice gets them once.

    None is a null pointer. For a GPU, a view stays as far off a boundary as it is.
    """
    arguments: list[Argument] = []
    end = 0
    for name, given in args:
        if given is None:
            arguments.append(Argument(name, np.empty(0, "V1"), "null", end, False))
            continue
        value = _as_array(name, given)
        twins = []
        if isinstance(given, np.ndarray):
            lead = _misalignment(given) if for_gpu else 0
            argument = Argument(name, value, "array", end + lead, value.flags.writeable)
            twins = [other for other in arguments if _same_memory(other, argument)]
        else:
            argument = Argument(name, value, "value", end, False)
        for twin in twins:
            argument.offset = twin.offset
            argument.writable = twin.writable = argument.writable or twin.writable
        if not twins:
            end = ((argument.offset + value.nbytes) // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        arguments.append(argument)
    return arguments


def send(arguments: Sequence[Argument], path: Path) -> None:
    values = {argument.offset: argument.value for argument in arguments if argument.value.size}
    with path.open("wb") as file:
        for offset, value in values.items():
            file.seek(offset)
            file.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)


def receive(arguments: Sequence[Argument], path: Path) -> None:
    changed = {a.offset: a.value for a in arguments if a.writable and a.value.flags.writeable}
    for offset, array in changed.items():
        if array.size:
            data = np.fromfile(path, np.uint8, array.nbytes, offset=offset)
            array[...] = data.view(array.dtype).reshape(array.shape)


def _misalignment(array: np.ndarray) -> int:
    """Where NumPy's allocator happens to put a whole array says nothing about a GPU's."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    is_whole = owner.flags.owndata and owner.ctypes.data == array.ctypes.data
    return 0 if is_whole or not array.flags.c_contiguous else array.ctypes.data % GPU_ALIGNMENT


def _as_array(name: str, given: object) -> np.ndarray:
    if isinstance(given, np.ndarray | np.generic):
        array = np.asarray(given)
        if array.dtype.hasobject or array.dtype.kind in "SUT" or not array.dtype.isnative:
            raise ArgumentError(
                f"{name} has dtype {array.dtype}; expected numbers in this machine's byte order"
            )
        return array
    if isinstance(given, bytes | bytearray | ctypes.Structure) and (data := bytes(given)):
        return np.frombuffer(data, [("bytes", np.uint8, len(data))])
    raise ArgumentError(
        f"{name} is {brief(given)}; expected a NumPy array, a NumPy scalar such as np.uint32(8), "
        "a struct (a NumPy record, a ctypes.Structure or bytes), or None for a null pointer"
    )


def _same_memory(earlier: Argument, later: Argument) -> bool:
    a, b = earlier.value, later.value
    if earlier.form != "array" or not np.may_share_memory(a, b):
        return False
    if (a.ctypes.data, a.nbytes) == (b.ctypes.data, b.nbytes) and (
        (a.flags.c_contiguous and b.flags.c_contiguous)
        or (a.shape, a.strides) == (b.shape, b.strides)
    ):
        return True
    if (earlier.writable or later.writable) and np.shares_memory(a, b):
        raise ArgumentError(
            f"{earlier.name} and {later.name} overlap in part; "
            "pass the same array twice, separate arrays, or read-only ones"
        )
    return False


def refuse_options(needed: str, **given: object) -> None:
    for name, value in given.items():
        if value:
            raise ArgumentError(f"simulate: {name} is only for {needed} target")
