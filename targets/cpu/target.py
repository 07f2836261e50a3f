"""Builds CPU kernels, through the caches."""

import re
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops._tvm import tvm
from compiler_ops.lru import Lru
from compiler_ops.targets import disk_cache
from compiler_ops.targets.base import Binary, ScheduledKernel, Target
from compiler_ops.targets.cpu import threads
from compiler_ops.targets.cpu.hardware import Processor, host_processor
from compiler_ops.targets.cpu.lower import generate_code, lower
from compiler_ops.targets.cpu.machine_code import MachineCode

MAX_LOADED_KERNELS = 256

# A float32 sum of this many terms is within about 1e-6 of the exact one.
_SHORT_SUM = 128

# It names no source that exists, and is half of what has to be assembled.
_DEBUG_INFORMATION = re.compile(
    r"^\t\.section\t\.debug_.*\n(?:(?!\t\.section).*\n)*|^\t(?:\.loc|\.file|#DEBUG_VALUE:)\s.*\n",
    re.MULTILINE,
)


@dataclass(frozen=True)
class CpuBinary(Binary):
    code: MachineCode


class CpuTarget(Target):
    name = "cpu"
    kind = "cpu"
    languages = ("llvm", "asm")

    def __init__(self, processor: Processor | None = None) -> None:
        self.processor = processor or host_processor()
        self._loaded: Lru[Binary] = Lru(MAX_LOADED_KERNELS)

    def describe(self) -> str:
        return f"{self.hardware()}; runs on this machine"

    def hardware(self) -> str:
        bits = 8 * self.processor.vector_bytes
        return f"{self.processor.model}, {bits}-bit vectors, {threads.get_num_threads()} threads"

    def lanes(self, dtype: str) -> int:
        """How many elements one vector register computes at a time."""
        return self.processor.vector_bytes // dtypes.itemsize(dtypes.computed_in(dtype))

    def sum_dtype(self, dtype: str, terms: int | None) -> str:
        return dtypes.computed_in(dtype) if terms is not None and terms <= _SHORT_SUM else "float64"

    def build(self, kernel: ScheduledKernel) -> Binary:
        functions = map(tvm.ir.save_json, (kernel.main, *kernel.checks))
        key = disk_cache.key_of(
            repr(self.processor),
            kernel.prefer,
            str(kernel.input_count),
            *functions,
        )
        return self._loaded.get(key) or self._loaded.put(key, self._load(kernel, key))

    def _load(self, kernel: ScheduledKernel, key: str) -> Binary:
        entry = disk_cache.read(key)
        if entry is None:
            lowered = lower(kernel, self.processor)
            text = generate_code(lowered.function, self.processor).inspect_source("asm")
            entry = {"assembly": _DEBUG_INFORMATION.sub("", text), "notes": lowered.notes}
            disk_cache.write(key, entry)
        code = MachineCode(entry["assembly"], self.processor)

        def source(language: str) -> str:
            if language == "asm":
                return code.assembly
            module = generate_code(lower(kernel, self.processor).function, self.processor)
            return module.inspect_source("ll")

        return CpuBinary(code.quick_caller(), source, tuple(entry["notes"]), code)
