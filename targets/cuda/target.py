"""Builds CUDA kernels. That needs neither a device nor NVIDIA's compiler."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from compiler_ops.documents import parse_json, typed
from compiler_ops.errors import ArgumentError, DeviceUnavailableError, UnsupportedError
from compiler_ops.lru import Lru
from compiler_ops.targets.base import Binary, Destination, ScheduledKernel, Store, Target
from compiler_ops.targets.costs import KernelCosts
from compiler_ops.targets.cuda import driver, nvrtc, strided
from compiler_ops.targets.cuda.chips import CHIPS, find_gpu
from compiler_ops.targets.execution_plan import KernelCall
from compiler_ops.targets.launches import Launch, Module
from compiler_ops.targets.rates import ON_A_GPU

MAX_BUILT_KERNELS = 256


class CudaTarget(Target):
    kind = "cuda"
    short_rows = (128, 1024)
    languages = ("cuda",)
    hoists_starts = False
    maps_to_views = True
    rates = ON_A_GPU
    fast_factor_error = 2.0**-11

    def __init__(self, name: str, simulated: bool) -> None:
        """Plain "cuda" takes the architecture of the device that it runs on."""
        self.name, self.arch = name + "+sim" * simulated, name.partition(":")[2] or None
        self.on_device = not simulated
        self._built: Lru[Binary] = Lru(MAX_BUILT_KERNELS)

    @classmethod
    def names(cls) -> Sequence[str]:
        return cls.kind, *(chip.name for chip in sorted(CHIPS, key=lambda chip: chip.capability))

    @classmethod
    def named(cls, name: str, simulated: bool) -> Target:
        return cls(name, simulated)

    def describe(self) -> str:
        how = "a device; add +sim to run without one" if self.on_device else "the simulator"
        return f"an NVIDIA GPU, {self.arch or 'sm_75 or later'}; runs on {how}"

    def build(self, kernel: ScheduledKernel) -> Binary:
        from compiler_ops.targets.cuda.lower import lower

        key = kernel.name, kernel.digest()
        return self._built.get(key) or self._built.put(key, self.binary(*lower(kernel)))

    @property
    def max_shared_bytes(self) -> int:
        """What a block may have. With no architecture named, it is what every one has."""
        chips = [find_gpu(self.name)] if self.arch else CHIPS
        return min(chip.max_shared_bytes for chip in chips)

    def cores_for(self, launch: Launch) -> tuple[int, str]:
        chip = find_gpu(self.name)
        return chip.multiprocessors, f"multiprocessors of a large {chip.arch} GPU"

    def binary(self, module: Module, notes: tuple[str, ...] = ()) -> Binary:
        def needs_a_device(*_: Any) -> int:
            raise DeviceUnavailableError(
                f'{module.name}: {self.name} runs on a GPU; use the target "{self.name}+sim" '
                "to simulate one"
            )

        if self.on_device:
            return Binary(needs_a_device, lambda language: module.source, notes, module)
        from compiler_ops.targets.cuda.simulator import runner_of

        return Binary(runner_of(module, self.name), lambda language: module.source, notes, module)

    def device(self, ordinal: int | None = None) -> driver.CudaDevice:
        return driver.get_device(ordinal)

    def hardware(self) -> str:
        return self.device().name

    def profile(
        self,
        run: Callable[[], object],
        timeline: Destination | None = None,
        estimate_only: bool = False,
        calls: Sequence[KernelCall] = (),
    ) -> Any:
        from compiler_ops.targets.cuda.counters import Counters
        from compiler_ops.targets.sim.runner import recording

        if self.on_device:
            return super().profile(run, timeline)
        if timeline is not None or estimate_only:
            raise UnsupportedError(
                f"{self.name} counts accesses and no time, so it has no timeline and no estimate"
            )
        with recording() as seen:
            run()
        sectors = (sum(launch.sectors for launch in kernel) for kernel in seen.by_kernel())
        kernels = KernelCosts.of(calls, sectors, "sectors")
        return replace(Counters.total(find_gpu(self.name), seen.profiles), kernels=kernels)

    def store(self) -> Store:
        return _CudaStore(self)

    def toolkit(self) -> Any:
        from compiler_ops.targets.cuda.toolkit import CudaToolkit

        return CudaToolkit(self.arch)


@dataclass(frozen=True)
class _Compiled:
    """Some source, and its machine code in base64 if the target names an architecture."""

    source: str
    cubin: str


@dataclass(frozen=True)
class _SavedKernel:
    module: Module
    cubin: str


class _CudaStore(Store):
    suffix = ".json"

    def __init__(self, target: CudaTarget) -> None:
        self._target = target
        has_code = target.on_device and target.arch is not None
        self._capability = find_gpu(target.name).capability if has_code else None

    def processor(self) -> Any:
        """The runtime's own kernel comes too, so that a tensor in any layout needs no NVRTC."""
        return asdict(_Compiled(strided.source(), self._cubin(strided.source())))

    def text_of(self, binary: Binary) -> str:
        assert binary.module is not None
        return json.dumps(asdict(_SavedKernel(binary.module, self._cubin(binary.module.source))))

    def loader(self, processor: Any, is_quick: bool = False) -> Callable[[str], Binary]:
        def load(text: str) -> Binary:
            kernel = typed("kernel", parse_json(text), _SavedKernel)
            self._provide(_Compiled(kernel.module.source, kernel.cubin))
            return self._target.binary(kernel.module)

        self._provide(typed("processor", processor, _Compiled))
        return load

    def _cubin(self, source: str) -> str:
        if self._capability is None:
            return ""
        return base64.b64encode(nvrtc.cubin_of(source, self._capability)).decode()

    def _provide(self, code: _Compiled) -> None:
        if self._capability is None:
            return
        if not (cubin := base64.b64decode(code.cubin)).startswith(b"\x7fELF"):
            raise ArgumentError(f"it is damaged: it has no machine code for {self._target.name}")
        nvrtc.saved.setdefault(code.source, {})[self._capability] = cubin
