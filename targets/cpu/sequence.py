"""Writes the table of calls that `sequence.ll` runs."""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from compiler_ops import _ffi
from compiler_ops.targets.base import ALL_HOLD, LinkedCall
from compiler_ops.targets.cpu.jit import routine
from compiler_ops.targets.cpu.machine_code import CpuBinary

_TENSOR = np.dtype(",".join(_ffi.TENSOR.format))
"""Its first field is the address."""
_ANY = np.dtype([("type", "u8"), ("value", "u8")])


class KernelSequence:
    """A `Linked`, for CPU kernels."""

    def __init__(self, types: Sequence[tuple[int, np.dtype]], calls: Sequence[LinkedCall]) -> None:
        self._calls = calls  # It keeps the code loaded.
        self.extents = np.zeros(sum(rank for rank, _ in types), np.int64)
        tensors, place = [], address_of(self.extents)
        for rank, dtype in types:
            tensors.append((0, _ffi.CPU, 0, rank, *_ffi.element_of(dtype), place, 0, 0))
            place += 8 * rank
        self._tensors = np.array(tensors, _TENSOR)
        self.addresses = self._tensors["f0"]

        arguments, first = [], address_of(self._tensors)
        self._scalar_places: list[int] = []
        for call in calls:
            arguments += [(_ffi.TENSOR_POINTER, first + n * _TENSOR.itemsize) for n in call.tensors]
            self._scalar_places += range(len(arguments), len(arguments) + call.scalar_count)
            arguments += [(_ffi.FLOAT, 0)] * call.scalar_count
        self._arguments = np.array(arguments, _ANY)

        words, place = [ALL_HOLD], address_of(self._arguments)
        for call in calls:
            count = len(call.tensors) + call.scalar_count
            assert isinstance(call.binary, CpuBinary)
            words += call.binary.code.entry.address, place, count
            place += count * _ANY.itemsize
        self._words = np.array(words, np.uint64)
        self._run = functools.partial(_runner(), address_of(self._words[1:]), len(calls))

    def set_scalars(self, values: Sequence[float]) -> None:
        self._arguments["value"].view(np.float64)[self._scalar_places] = values

    def run(self) -> tuple[int, int] | None:
        if (finished := self._run()) < 0:
            raise _ffi.last_error()
        return None if finished == len(self._calls) else (finished, int(self._words[0]))


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


@functools.cache
def _runner() -> Callable[[int, int], int]:
    address = routine("sequence.ll")
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(address)
