"""A kernel's code, loaded and ready to call."""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops._ffi import BoundCall
from compiler_ops._importing import extension
from compiler_ops.targets.base import Binary
from compiler_ops.targets.cpu import threads
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.jit import CHECKER, load_assembly, routine
from compiler_ops.targets.extents import Extent

_MOST_UNHURRIED_CALLS = 128
_unhurried_calls = itertools.count()


class MachineCode:
    """`entry` is the packed function, which takes contiguous NumPy arrays and then floats."""

    def __init__(self, assembly: str, processor: Processor) -> None:
        self.assembly = assembly
        self.processor = processor
        pointers = {**threads.runtime_functions(), CHECKER: routine("arguments.ll")}
        self.entry = load_assembly(assembly, processor, pointers)

    def run(self, *arguments: Any) -> int:
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        scalars = arguments[len(arrays) :]
        return BoundCall(self.entry.function, arrays, len(scalars))(*scalars)

    def quick_caller(self) -> Callable[..., int]:
        """`run` through TVM's extension module, which takes some microseconds less.

        That takes a tenth of a second to import, so a process's first calls go without it.
        """

        function: Callable[..., int]

        def unhurried(*arguments: Any) -> int:
            nonlocal function
            if next(_unhurried_calls) >= _MOST_UNHURRIED_CALLS:
                function = self._wrapped()
            return self.run(*arguments)

        function = self._wrapped() if "tvm_ffi" in sys.modules else unhurried
        as_words: dict[int, np.dtype] = {}
        """The arguments whose dtype kernels take as unsigned integers, once a call has shown them."""

        def run(*arguments: Any) -> int:
            nonlocal as_words
            given: Any = arguments
            if as_words:
                given = list(arguments)
                for number, dtype in as_words.items():
                    given[number] = given[number].view(dtype)
            try:
                return function(*given)
            except (BufferError, TypeError, ValueError):  # Refused before the kernel started.
                status = self.run(*arguments)
            arrays = enumerate(x for x in arguments if isinstance(x, np.ndarray))
            as_words = {n: np.dtype(f"u{x.itemsize}") for n, x in arrays if x.dtype.kind in "bV"}
            return status

        return run

    def _wrapped(self) -> Callable[..., int]:
        return extension().Function.__from_extern_c__(self.entry.address)


@dataclass(frozen=True, kw_only=True)
class Assembled(Binary):
    """A kernel for any processor."""

    temporaries: Sequence[Extent] | None = None
    """What `temporaries_of` says of it."""


@dataclass(frozen=True, kw_only=True)
class CpuBinary(Assembled):
    code: MachineCode
