"""What the processor offers."""

import functools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compiler_ops import _ffi
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.targets.cpu import cgroups

VARIABLE = "COMPILER_OPS_MAX_ISA"

# The instruction sets that it can name: an early model with each, and that model's features.
_SSE4 = "64bit cmov crc32 cx16 cx8 mmx popcnt sahf sse sse2 sse3 sse4.1 sse4.2 ssse3"
_INSTRUCTION_SETS = {
    "sse4": ("nehalem", _SSE4),
    "avx2": ("haswell", f"{_SSE4} avx avx2 bmi bmi2 f16c fma lzcnt movbe"),
}
_AVX512 = f"{_INSTRUCTION_SETS['avx2'][1]} avx512f avx512bw avx512cd avx512dq avx512vl"
FAMILIES = {
    **_INSTRUCTION_SETS,
    "avx512": ("skylake-avx512", _AVX512),
    "aarch64": ("generic", "neon"),
}
"""What a target's name may ask for, in place of this machine's processor."""

# x86 features for the system, security and cryptography, which no kernel's code can contain.
_NEVER_GENERATED = re.compile(
    r"aes|vaes|v?pclmul\w*|sha\w*|sm[34]|(wide)?kl|amx-.*|cl(demote|flushopt|wb|zero)|enqcmd|fsgsbase"
    r"|fxsr|hreset|invpcid|lwp|movdir\w+|mwaitx|pconfig|pku|ptwrite|rd(pid|pru|rnd|seed)|rtm|serialize"
    r"|sgx|shstk|tsxldtrk|uintr|usermsr|waitpkg|wbnoinvd|xsave\w*"
)


@dataclass(frozen=True)
class Processor:
    """A processor in LLVM's terms. `features` are spelled "+avx2" or "-avx512f"."""

    triple: str
    model: str
    features: tuple[str, ...]

    @property
    def vector_bytes(self) -> int:
        # TVM's llvm_get_vector_width answers 512 bits on AVX2 machines.
        if "+avx512f" in self.features:
            return 64
        return 32 if "+avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "+avx512f" in self.features or self.is_arm else 16

    @property
    def has_fma(self) -> bool:
        return "+fma" in self.features or self.is_arm

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def lacks(self, other: "Processor") -> list[str]:
        """What code generated for `other` may need, and this processor does not have."""
        if self._platform != other._platform:
            return [f"the platform {other.triple}"]
        missing = [
            feature[1:]
            for feature in other.features
            if feature[0] == "+"
            and feature not in self.features
            and not _NEVER_GENERATED.fullmatch(feature[1:])
        ]
        # Arm processors report only some features, and LLVM takes the rest from the model.
        implied = self.is_arm and other.model not in (self.model, "generic")
        return missing + [f"the features of {other.model}"] * implied

    def limited_to(self, instruction_set: str) -> "Processor":
        """An earlier x86 processor, whose code runs on this one too."""
        if instruction_set not in _INSTRUCTION_SETS:
            raise ArgumentError(
                f"{VARIABLE} is {brief(instruction_set)}; expected {' or '.join(_INSTRUCTION_SETS)}"
            )
        model, names = _INSTRUCTION_SETS[instruction_set]
        earlier = replace(self, model=model, features=tuple(f"+{name}" for name in names.split()))
        if missing := self.lacks(earlier):
            raise UnsupportedError(
                f"{VARIABLE} is {instruction_set}, and this processor lacks {', '.join(missing)}"
            )
        return earlier

    @property
    def _platform(self) -> list[str]:
        """Without the system's version, as in "darwin24.1.0": an update leaves the ABI as it was."""
        architecture, _vendor, *system = self.triple.split("-")
        return [architecture, *(name.rstrip("0123456789.") for name in system[:1]), *system[1:]]

    def llvm_config(self) -> dict[str, Any]:
        return {
            "kind": "llvm",
            "mtriple": self.triple,
            "mcpu": self.model,
            "mattr": list(self.features),
        }

    def llvm_target(self, cores: int | None = None, optimises: bool = True) -> Any:
        from compiler_ops._tvm import tvm

        config = self.llvm_config() | ({} if optimises else {"opt-level": 0})
        return tvm.target.Target(config | ({"num-cores": cores} if cores else {}), host=config)


def host_processor() -> Processor:
    """This processor, with the features it reports: a virtual machine may hide its model's."""
    limit = os.environ.get(VARIABLE, "").strip().lower()
    return _whole_host().limited_to(limit) if limit else _whole_host()


def processor_of(family: str) -> Processor:
    """An early one of the `FAMILIES`: with this machine's system if it is of that kind, else Linux."""
    (model, names), host, is_arm = FAMILIES[family], _whole_host(), family == "aarch64"
    foreign = f"{'aarch64' if is_arm else 'x86_64'}-unknown-linux-gnu"
    features = tuple(f"+{name}" for name in names.split())
    return Processor(host.triple if host.is_arm == is_arm else foreign, model, features)


@functools.cache
def _whole_host() -> Processor:
    reported = _ffi.call("ffi.ReprPrint", _ffi.call("tvm.codegen.llvm.GetHostCPUFeatures"))
    features = re.findall(r'"([^"]+)": T\.bool\((True|False)\)', reported)
    return Processor(
        triple=_ffi.call("target.llvm_get_system_triple"),
        model=_ffi.call("target.llvm_get_system_cpu"),
        features=tuple(sorted(f"{'+' if on == 'True' else '-'}{name}" for name, on in features)),
    )


def usable_cores() -> int:
    """The cores this process may use, given its affinity mask and its control groups' quotas."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *cgroups.quotas()])


@functools.cache
def second_level_cache_bytes(caches: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> int:
    """What Linux reports for the first core, or else a common size."""
    return _cache_bytes(caches / "index2", 2**19)


@functools.cache
def last_level_cache_bytes(caches: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> int:
    """No more than 64 MB, as a larger one is shared by many cores, or by other machines."""
    return min(_cache_bytes(caches / "index3", 2**25), 2**26)


def _cache_bytes(cache: Path, usual: int) -> int:
    try:
        return 1024 * int((cache / "size").read_text().strip().removesuffix("K")) or usual
    except (OSError, ValueError):
        return usual


@functools.cache
def cache_sizes(caches: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> list[str]:
    """Those of every level, as Linux writes them."""
    try:
        return [path.read_text().strip() for path in sorted(caches.glob("index*/size"))]
    except OSError:
        return []
