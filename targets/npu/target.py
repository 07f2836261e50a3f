"""Builds NPU kernels, and runs them on the simulator."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from compiler_ops import dtypes
from compiler_ops._tvm import tirx, tvm
from compiler_ops.errors import DeviceUnavailableError
from compiler_ops.lru import Lru
from compiler_ops.targets.base import Binary, Destination, ScheduledKernel, Target
from compiler_ops.targets.costs import KernelCosts
from compiler_ops.targets.execution_plan import KernelCall
from compiler_ops.targets.launches import Launch
from compiler_ops.targets.npu import scalars
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.expressions import storage_dtype
from compiler_ops.targets.npu.lower import Lowered, lower, on_chip_bytes
from compiler_ops.targets.rates import ON_AN_NPU
from compiler_ops.targets.sim import Kernel
from compiler_ops.targets.sim.profile import Profile, in_sequence
from compiler_ops.targets.sim.runner import TIMEOUT, Queued, Recording, SimulatedRunner, recording

MAX_BUILT_KERNELS = 256
_MATRIX_DTYPES = ("float32", *dtypes.HALVES, "int8")


@dataclass(frozen=True, kw_only=True)
class NpuBinary(Binary):
    lowered: Lowered


class NpuTarget(Target):
    """A vendor's subclass gives its `kind`, its `chips`, its `dialect_class` and its `toolkit`."""

    chips: ClassVar[Sequence[Chip]]
    dialect_class: ClassVar[type[Dialect]]

    needs_auto_sync = True
    """Whether its kernels leave any waits for the vendor's compiler to add."""

    family = "npu"
    function_ulps = 128
    hoists_starts = False
    partitions_loops = False
    maps_to_views = True
    rates = ON_AN_NPU
    cost_model = 1

    def __init__(self, chip: Chip, simulated: bool) -> None:
        self.chip, self.simulated = chip, simulated
        self.name = chip.name + "+sim" * simulated
        self.dialect = self.dialect_class(chip)
        self.languages = (self.dialect.language,)
        lacking = [d for d in dtypes.FLOATS if storage_dtype(d, self.dialect) != d]
        self.dtypes = tuple(dtype for dtype in dtypes.ALL if dtype not in lacking)
        self.division_ulps = 0 if self.dialect.divides_exactly else 2
        self._built: Lru[Binary] = Lru(MAX_BUILT_KERNELS)
        self._measured: Lru[int] = Lru(MAX_BUILT_KERNELS)

    @classmethod
    def names(cls) -> Sequence[str]:
        return [chip.name for chip in cls.chips]

    @classmethod
    def named(cls, name: str, simulated: bool) -> Target:
        return cls(cls.chips[cls.names().index(name)], simulated)

    def describe(self) -> str:
        how = "runs on the simulator" if self.simulated else "compiles and exports; add +sim to run"
        return f"{self.chip.cores} cores, {self.chip.on_chip_bytes:,} bytes on each; {how}"

    def cores_for(self, launch: Launch) -> tuple[int, str]:
        return self.chip.cores, "cores"

    def simulator_options(self, launch: Launch) -> dict[str, int]:
        return {}

    def on_chip_bytes(self, function: tirx.PrimFunc, block: str, is_check: bool) -> int:
        """What one block's tiles take, for a schedule that is choosing their size."""
        key = block, is_check, hashlib.sha256(tvm.ir.save_json(function).encode()).digest()
        return self._measured.get(key) or self._measured.put(
            key, on_chip_bytes(function, block, is_check, self.dialect)
        )

    def build(self, kernel: ScheduledKernel) -> Binary:
        key = kernel.name, kernel.digest()
        return self._built.get(key) or self._built.put(
            key, self._binary(lower(kernel, self.dialect))
        )

    def profile(
        self,
        run: Callable[[], object],
        timeline: Destination | None = None,
        estimate_only: bool = False,
        calls: Sequence[KernelCall] = (),
    ) -> Profile:
        with recording(timeline=timeline is not None, estimate_only=estimate_only) as seen:
            run()
        profile = in_sequence(self.chip, seen.profiles, timeline=timeline is not None)
        cycles = (sum(launch.cycles for launch in kernel) for kernel in seen.by_kernel())
        profile = replace(profile, kernels=KernelCosts.of(calls, cycles, "cycles"))
        if timeline is not None:
            profile.write_timeline(timeline)
        return profile

    def peak_rates(self, factors: str | None = None) -> tuple[float, float]:
        lanes = self.chip.cores * self.chip.vector_bytes / dtypes.itemsize("float32")
        in_a_cycle = 2 * self.multiply_adds(factors) if factors in _MATRIX_DTYPES else lanes
        return in_a_cycle * self.chip["clock_mhz"] * 1e6, self.chip["memory_gbps"] * 1e9

    def multiply_adds(self, dtype: str) -> float:
        """Of all its matrix units, in a cycle. Without any, those of the vector units."""
        return self.chip.cores * self.chip.vector_bytes / dtypes.itemsize("float32") / 2

    def _binary(self, lowered: Lowered) -> Binary:
        module = lowered.module
        steered = {function.name for function in lowered.functions if function.needs_its_numbers}

        @functools.cache
        def kernel(entry: str) -> Kernel:
            file = module.name + self.dialect.suffix
            return Kernel(module.source, entry=entry, chip=self.chip, name=file)

        def simulate(queue: Sequence[Queued], how: Recording) -> list[Profile]:
            options: dict[str, Any] = {
                "timeline": how.timeline,
                "chip": how.chip,
                "timeout": TIMEOUT,
                "auto_sync": self.needs_auto_sync,
            }
            return [
                kernel(launch.name).run(
                    arguments,
                    grid,
                    options=self.simulator_options(launch),
                    estimate_only=how.estimate_only and launch.name not in steered,
                    **options,
                )
                for launch, grid, arguments in queue
            ]

        def derive(known: dict[str, Any]) -> None:
            sizes = {name: value.item() for name, value in known.items()}
            for named, formula in lowered.derived.items():
                known[named.name] = scalars.evaluate(formula, known | sizes)

        def needs_a_device(*_: Any) -> int:
            raise DeviceUnavailableError(
                f"{module.name}: this process cannot run on an {self.name} device; use the target "
                f'"{self.name}+sim" to simulate it, or exe.export(folder) to build it with the '
                "vendor's toolchain"
            )

        run = SimulatedRunner(module, simulate, derive) if self.simulated else needs_a_device
        return NpuBinary(
            run, lambda language: module.source, lowered.notes, module, lowered=lowered
        )
