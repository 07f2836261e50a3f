"""Writes the table of calls that `sequence.ll` runs."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources

import numpy as np

from compiler_ops import _ffi
from compiler_ops.targets.base import ALL_HOLD
from compiler_ops.targets.cpu.jit import call_in, load_ir
from compiler_ops.targets.cpu.machine_code import MachineCode

_TENSOR = np.dtype(",".join(_ffi.TENSOR.format))
"""Its first field is the address."""
_ANY = np.dtype([("type", "u8"), ("value", "u8")])


@dataclass(frozen=True)
class Call:
    code: MachineCode
    tensors: Sequence[int]
    """Positions in the sequence's list of tensors."""
    scalars: Sequence[float | None]
    """None for one that is set before each run."""


class KernelSequence:
    """Calls over a list of tensors. One thread at a time sets their `addresses` and runs it."""

    def __init__(
        self, layouts: Sequence[tuple[tuple[int, ...], np.dtype]], calls: Sequence[Call]
    ) -> None:
        self._calls = calls  # It keeps the code loaded.
        self._extents = np.array([extent for shape, _ in layouts for extent in shape], np.int64)
        tensors, place = [], address_of(self._extents)
        for shape, dtype in layouts:
            tensors.append((0, _ffi.CPU, 0, len(shape), *_ffi.element_of(dtype), place, 0, 0))
            place += 8 * len(shape)
        self._tensors = np.array(tensors, _TENSOR)
        self.addresses = self._tensors["f0"]

        arguments, first = [], address_of(self._tensors)
        self.unset: list[int] = []
        """The places in `scalars` that the caller must set."""
        for call in calls:
            arguments += [(_ffi.TENSOR_POINTER, first + n * _TENSOR.itemsize) for n in call.tensors]
            self.unset += [len(arguments) + n for n, x in enumerate(call.scalars) if x is None]
            arguments += [(_ffi.FLOAT, int(np.float64(x).view(np.uint64))) for x in call.scalars]
        self._arguments = np.array(arguments, _ANY)
        self.scalars = self._arguments["value"].view(np.float64)

        words, place = [ALL_HOLD], address_of(self._arguments)
        for call in calls:
            count = len(call.tensors) + len(call.scalars)
            words += call.code.entry.address, place, count
            place += count * _ANY.itemsize
        self._words = np.array(words, np.uint64)
        self._run = functools.partial(_runner(), address_of(self._words[1:]), len(calls))

    def run(self) -> tuple[int, int] | None:
        """Returns the position and status word of the call that found a bad value, if one did."""
        if (finished := self._run()) < 0:
            raise _ffi.last_error()
        return None if finished == len(self._calls) else (finished, int(self._words[0]))


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


@functools.cache
def _runner() -> Callable[[int, int], int]:
    text = resources.files(__package__).joinpath("sequence.ll").read_text()
    address = call_in(_ffi.keep_forever(load_ir(text)), "locate")
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(address)
