"""Builds CPU kernels, through the caches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from compiler_ops import dtypes
from compiler_ops.documents import require, typed
from compiler_ops.errors import DeviceUnavailableError, UnsupportedError
from compiler_ops.lru import Lru
from compiler_ops.targets import disk_cache
from compiler_ops.targets.base import (
    Binary,
    Linker,
    ScheduledKernel,
    Store,
    Target,
)
from compiler_ops.targets.cpu import threads
from compiler_ops.targets.cpu.hardware import (
    FAMILIES,
    Processor,
    cache_sizes,
    host_processor,
    processor_of,
    usable_cores,
)
from compiler_ops.targets.cpu.machine_code import Assembled, CpuBinary, MachineCode
from compiler_ops.targets.cpu.sequence import KernelSequence

if TYPE_CHECKING:
    from compiler_ops.targets.cpu.workers import Workers

MAX_LOADED_KERNELS = 256

_workers: ContextVar["Workers | None"] = ContextVar("workers", default=None)


class CpuTarget(Target):
    kind = "cpu"
    languages = ("llvm", "asm")
    is_host = True
    takes_views = maps_to_views = True
    short_rows = (16, 4096)

    def __init__(self, processor: Processor | None = None, name: str = "cpu") -> None:
        self.name, self.processor = name, processor or host_processor()
        self._lacking = host_processor().lacks(self.processor) if name != self.kind else []
        self._loaded: Lru[Binary] = Lru(MAX_LOADED_KERNELS)

    @classmethod
    def names(cls) -> Sequence[str]:
        return cls.kind, *(f"{cls.kind}:{name}" for name in FAMILIES)

    @classmethod
    def named(cls, name: str, simulated: bool) -> Target:
        return cls() if name == cls.kind else cls(processor_of(name.partition(":")[2]), name)

    def describe(self) -> str:
        how = "compiles, saves and exports" if self._lacking else "runs on this machine"
        return f"{self.hardware()}; {how}"

    def hardware(self) -> str:
        bits = 8 * self.processor.vector_bytes
        return f"{self.processor.model}, {bits}-bit vectors, {threads.get_num_threads()} threads"

    def fingerprint(self) -> str:
        return f"{self.processor} {usable_cores()} {cache_sizes()}"

    def lanes(self, dtype: str) -> int:
        """How many elements one vector register computes at a time."""
        return self.processor.vector_bytes // dtypes.itemsize(dtypes.computed_in(dtype))

    def linker(self) -> Linker | None:
        return None if self._lacking else KernelSequence

    def tvm_target(self) -> Any:
        return self.processor.llvm_target(threads.get_num_threads())

    def store(self) -> Store:
        return _CpuStore(self.processor)

    def toolkit(self) -> Any:
        from compiler_ops.targets.cpu.toolkit import CpuToolkit

        return CpuToolkit(self.name, self.processor)

    @contextmanager
    def building(self, operators: int) -> Iterator[None]:
        from compiler_ops.targets.cpu.workers import Workers, count_for

        token = _workers.set(workers := Workers(count) if (count := count_for(operators)) else None)
        try:
            yield
        finally:
            _workers.reset(token)
            if workers:
                workers.close()

    def announce(self, kernel: ScheduledKernel) -> None:
        if workers := _workers.get():
            key = self._key_of(kernel)
            if self._loaded.get(key) is None and not disk_cache.has(key):
                workers.offer(key, kernel, self.processor)

    def build(self, kernel: ScheduledKernel) -> Binary:
        key = self._key_of(kernel)
        return self._loaded.get(key) or self._loaded.put(key, self._load(kernel, key))

    def _key_of(self, kernel: ScheduledKernel) -> str:
        return disk_cache.key_of(repr(self.processor), kernel.digest())

    def _load(self, kernel: ScheduledKernel, key: str) -> Binary:
        from compiler_ops.targets.cpu.lower import assemble, generate_code, lower

        if (entry := disk_cache.read(key)) is None:
            workers = _workers.get()
            entry = (workers.collect(key) if workers else None) or assemble(kernel, self.processor)
            disk_cache.write(key, entry)
        kernel = replace(kernel)  # `source` keeps it, and needs none of the text behind its digest.
        assembly, notes = entry["assembly"], tuple(entry["notes"])

        def source(language: str) -> str:
            if language == "asm":
                return assembly
            module = generate_code(lower(kernel, self.processor).function, self.processor)
            return module.inspect_source("ll")

        if self._lacking:
            return Assembled(self._refuse, source, notes, temporaries=entry["temporaries"])
        code = MachineCode(assembly, self.processor)
        run = code.quick_caller()
        return CpuBinary(run, source, notes, temporaries=entry["temporaries"], code=code)

    def _refuse(self, *_: Any) -> int:
        raise DeviceUnavailableError(
            f"this processor lacks {', '.join(self._lacking)}, so it cannot run code for {self.name}; "
            "use exe.export(folder) or exe.save(path), and run that on the other machine"
        )


class _CpuStore(Store):
    suffix = ".s"

    def __init__(self, processor: Processor) -> None:
        self._processor = processor

    def processor(self) -> Any:
        return asdict(self._processor)

    def text_of(self, binary: Binary) -> str:
        return binary.source("asm")

    def loader(self, processor: Any, is_quick: bool = False) -> Callable[[str], Binary]:
        built_for, host = typed("manifest.processor", processor, Processor), host_processor()
        require("-" in built_for.triple and all(built_for.features), "the processor", built_for)
        if missing := host.lacks(built_for):
            raise UnsupportedError(
                f"it was compiled for {built_for.model}, and this processor, {host.model}, lacks "
                f"{', '.join(missing)}; compile the program again on this machine"
            )

        def load(assembly: str) -> Binary:
            code = MachineCode(assembly, host)
            return CpuBinary(
                code.quick_caller() if is_quick else code.run, lambda language: assembly, code=code
            )

        return load
