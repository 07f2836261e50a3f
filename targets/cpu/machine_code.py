"""A kernel's code, loaded and ready to call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops._ffi import BoundCall
from compiler_ops.targets.base import Binary
from compiler_ops.targets.cpu import threads
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.jit import CHECKER, load_assembly, routine
from compiler_ops.targets.extents import Extent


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
        """`run` through the compiler's extension module, which takes a few microseconds less."""
        from compiler_ops._tvm import tvm_ffi

        function = tvm_ffi.Function.__from_extern_c__(self.entry.address)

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


@dataclass(frozen=True, kw_only=True)
class Assembled(Binary):
    """A kernel for any processor."""

    temporaries: Sequence[Extent] | None = None
    """What `temporaries_of` says of it."""


@dataclass(frozen=True, kw_only=True)
class CpuBinary(Assembled):
    code: MachineCode
