"""A kernel's code, loaded and ready to call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops._ffi import BoundCall
from compiler_ops.targets.base import Binary
from compiler_ops.targets.cpu import threads
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.jit import load_assembly


class MachineCode:
    """`entry` is the packed function, which takes contiguous NumPy arrays and then floats."""

    def __init__(self, assembly: str, processor: Processor) -> None:
        self.assembly = assembly
        self.processor = processor
        self.entry = load_assembly(assembly, processor, threads.runtime_functions())

    def run(self, *arguments: Any) -> int:
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        scalars = arguments[len(arrays) :]
        return BoundCall(self.entry.function, arrays, len(scalars))(*scalars)

    def quick_caller(self) -> Callable[..., int]:
        """`run` through the compiler's extension module, which takes a few microseconds less."""
        from compiler_ops._tvm import tvm_ffi

        function = tvm_ffi.Function.__from_extern_c__(self.entry.address)

        def run(*arguments: Any) -> int:
            try:
                return function(*arguments)
            except (BufferError, TypeError, ValueError):  # Refused before the kernel started.
                return self.run(*arguments)

        return run


@dataclass(frozen=True, kw_only=True)
class CpuBinary(Binary):
    code: MachineCode
