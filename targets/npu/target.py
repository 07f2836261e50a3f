"""Builds NPU kernels, and runs them on the simulator."""

import hashlib
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import tirx, tvm
from compiler_ops.lru import Lru
from compiler_ops.targets.base import Binary, Destination, ScheduledKernel, Target
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.lower import lower, on_chip_bytes
from compiler_ops.targets.npu.runner import Runner, in_sequence, recording
from compiler_ops.targets.npu.tile_ir import Module
from compiler_ops.targets.sim.profile import Profile

MAX_BUILT_KERNELS = 256


@dataclass(frozen=True)
class NpuBinary(Binary):
    module: Module


class NpuTarget(Target):
    schedule_package = "npu"
    hoists_starts = False
    cuts_pieces = False
    estimates_time = True

    def __init__(self, chip: Chip, simulated: bool) -> None:
        self.chip, self.simulated = chip, simulated
        self.kind = chip.vendor
        self.name = chip.name + "+sim" * simulated
        vendor = importlib.import_module(f"compiler_ops.targets.{chip.vendor}.dialect")
        self.dialect: Dialect = vendor.DIALECT(chip)
        self.languages = (self.dialect.language,)
        self._built: Lru[Binary] = Lru(MAX_BUILT_KERNELS)
        self._measured: Lru[int] = Lru(MAX_BUILT_KERNELS)

    def describe(self) -> str:
        how = "runs on the simulator" if self.simulated else "compiles and exports; add +sim to run"
        return f"{self.chip.cores} cores, {self.chip.on_chip_bytes:,} bytes on each; {how}"

    def sum_dtype(self, dtype: str, terms: int | None) -> str:
        """Each lane of each core's tile keeps a total of its own, so float32 is enough."""
        return dtypes.computed_in(dtype)

    def on_chip_bytes(self, function: tirx.PrimFunc, block: str, is_check: bool) -> int:
        """What one block's tiles take, for a schedule that is choosing their size."""
        key = _digest(f"{block} {is_check}", function)
        return self._measured.get(key) or self._measured.put(
            key, on_chip_bytes(function, block, is_check, self.dialect)
        )

    def build(self, kernel: ScheduledKernel) -> Binary:
        key = _digest(f"{kernel.name} {kernel.input_count}", kernel.main, *kernel.checks)
        return self._built.get(key) or self._built.put(key, self._build(kernel))

    def profile(self, run: Callable[[], object], timeline: Destination | None = None) -> Profile:
        with recording(timeline=timeline is not None) as launches:
            run()
        profile = in_sequence(self.chip, launches, timeline=timeline is not None)
        if timeline is not None:
            profile.write_timeline(timeline)
        return profile

    def export(self, executable: Any, folder: Destination, inputs: Sequence[Any] | None) -> Path:
        from compiler_ops.targets.npu.export import export

        modules = [kernel.binary.module for kernel in executable.kernels]
        return export(executable, modules, self.dialect, folder, inputs)

    def _build(self, kernel: ScheduledKernel) -> Binary:
        module = lower(kernel, self.dialect)
        source = self.dialect.source(module)
        runner = Runner(module, source, self.dialect, self.simulated)
        return NpuBinary(runner, lambda language: source, module.notes, module)


def _digest(text: str, *functions: tirx.PrimFunc) -> bytes:
    return hashlib.sha256("\0".join((text, *map(tvm.ir.save_json, functions))).encode()).digest()
