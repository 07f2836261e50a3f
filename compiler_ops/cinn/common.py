"""`cinn.common`: types and targets."""

import functools
import platform
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from compiler_ops.dtypes import BFloat16, Bool, Float, Float16, Int, UInt, type_of
from compiler_ops.errors import ArgumentError, Error

__all__ = [
    "BFloat16",
    "Bool",
    "DefaultHostTarget",
    "DefaultNVGPUTarget",
    "DefaultTarget",
    "Float",
    "Float16",
    "Int",
    "Target",
    "UInt",
    "is_compiled_with_cuda",
    "is_compiled_with_cudnn",
    "type_of",
]


@dataclass
class Target:
    """Only `arch` has an effect: NVGPU is "cuda", and X86 and ARM both mean this machine's CPU."""

    class OS(Enum):
        Unk, Linux, Windows = range(3)

    class Arch(Enum):
        Unk, X86, ARM, NVGPU = range(4)

    class Bit(Enum):
        Unk, k32, k64 = range(3)

    class Feature(Enum):
        JIT, Debug = range(2)

    os: OS = OS.Unk
    arch: Arch = Arch.Unk
    bits: Bit = Bit.Unk
    features: list[Feature] = field(default_factory=list)

    def defined(self) -> bool:
        return "Unk" not in (self.os.name, self.arch.name, self.bits.name)


def DefaultHostTarget() -> Target:
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return Target(Target.OS.Linux, Target.Arch.ARM if is_arm else Target.Arch.X86, Target.Bit.k64)


def DefaultNVGPUTarget() -> Target:
    return Target(Target.OS.Linux, Target.Arch.NVGPU, Target.Bit.k64)


def DefaultTarget() -> Target:
    return DefaultNVGPUTarget() if is_compiled_with_cuda() else DefaultHostTarget()


@functools.cache
def is_compiled_with_cuda() -> bool:
    """Whether a kernel runs on a GPU here, since scripts choose their target by it."""
    from compiler_ops.operators.movement.flip import flip

    try:
        flip(np.zeros(1, np.float32), target="cuda")
    except Error:
        return False
    return True


def is_compiled_with_cudnn() -> bool:
    """Every kernel is generated, and none calls a library."""
    return False


def our_target(target: Any) -> Any:
    """Our name for a CINN target. One of our own, such as "ascend+sim", stays as it is."""
    if not isinstance(target, Target):
        return target
    if target.arch not in (Target.Arch.X86, Target.Arch.ARM, Target.Arch.NVGPU):
        raise ArgumentError(f"target.arch is {target.arch}; expected Target.Arch.X86, ARM or NVGPU")
    return "cuda" if target.arch is Target.Arch.NVGPU else "cpu"
