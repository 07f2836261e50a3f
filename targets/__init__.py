"""The targets, by name. Each is imported on first use, since the simulators do not need TVM."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from compiler_ops.errors import ArgumentError, brief

if TYPE_CHECKING:
    from compiler_ops.targets.base import Target

NPUS = ("ascend:910b3", "ascend:910b1", "ascend:910b4", "mlu:370", "mlu:590")
"""Each compiles and exports as it is, and runs with the suffix `+sim`."""

GPUS = ("cuda", *(f"cuda:sm_{n}" for n in (75, 80, 86, 87, 89, 90, 100, 120)))
"""Plain "cuda" takes the architecture of the device that it runs on."""

NAMES = ("cpu", "cuda", *NPUS)

VENDORS = tuple(dict.fromkeys(name.partition(":")[0] for name in NPUS))
"""Each has a package here. Its bare name means its first chip."""

_ALIASES = {v: next(name for name in NPUS if name.startswith(f"{v}:")) for v in VENDORS}


def get_target(name: str | Target) -> Target:
    from compiler_ops.targets.base import Target

    if isinstance(name, Target):
        return name
    if isinstance(name, str):
        plain = name.removesuffix("+sim")
        if name == "cpu" or _ALIASES.get(plain, plain) in (*GPUS, *NPUS):
            return _create(_ALIASES.get(plain, plain), plain != name)
    raise ArgumentError(
        f"target is {brief(name)}; expected one of cpu, {', '.join((*GPUS, *_ALIASES, *NPUS))}, "
        "with +sim after any but cpu to simulate it"
    )


@functools.cache
def _create(name: str, simulated: bool) -> Target:
    if name == "cpu":
        from compiler_ops.targets.cpu import CpuTarget

        return CpuTarget()
    if name in GPUS:
        from compiler_ops.targets.cuda.target import CudaTarget

        return CudaTarget(name.partition(":")[2] or None, simulated)
    from compiler_ops.targets.npu.target import NpuTarget
    from compiler_ops.targets.sim.vendor import find_chip

    return NpuTarget(find_chip(name), simulated)
