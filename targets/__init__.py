"""The targets, by name. Nothing of one is imported until it is asked for.

A target is registered here, or by another package with an entry point in the group
`compiler_ops.targets`, whose name is the target's kind and whose value is a `Backend`.
"""

import functools
import pkgutil
from dataclasses import dataclass

from compiler_ops.errors import ArgumentError, UnsupportedError, brief, cause_of
from compiler_ops.targets.base import Target

ENTRY_POINTS = "compiler_ops.targets"


@dataclass(frozen=True)
class Backend:
    """Where the parts of a kind of target are, each as "module" or "module:name"."""

    label: str
    """Its name in a table."""
    target: str
    """Its subclass of `Target`."""
    extensions: tuple[str, ...]
    """The modules that register its schedules and graph passes."""
    simulator: str | None = None
    """Its `sim.Vendor`, if its names take the suffix `+sim`."""


BUILT_IN = {
    "cpu": Backend(
        "CPU",
        "compiler_ops.targets.cpu.target:CpuTarget",
        ("compiler_ops.schedules.cpu", "compiler_ops.rewrites.cpu"),
    ),
    "cuda": Backend(
        "CUDA",
        "compiler_ops.targets.cuda.target:CudaTarget",
        ("compiler_ops.schedules.cuda",),
        "compiler_ops.targets.cuda.simulator:VENDOR",
    ),
    "ascend": Backend(
        "Ascend",
        "compiler_ops.targets.ascend.target:AscendTarget",
        (
            "compiler_ops.schedules.npu",
            "compiler_ops.schedules.ascend",
            "compiler_ops.rewrites.npu",
        ),
        "compiler_ops.targets.ascend.simulator:VENDOR",
    ),
    "mlu": Backend(
        "MLU",
        "compiler_ops.targets.mlu.target:MluTarget",
        ("compiler_ops.schedules.npu", "compiler_ops.schedules.mlu", "compiler_ops.rewrites.npu"),
        "compiler_ops.targets.mlu.simulator:VENDOR",
    ),
}

HOST = "cpu"
"""The target that runs in this process, on which the compiler works out constants and answers."""


def get_target(name: str | Target) -> Target:
    if isinstance(name, Target):
        return name
    if isinstance(name, str) and (found := _named(name)):
        return found
    listed = dict.fromkeys(n for kind in kinds() for n in (kind, *class_of(kind).names()))
    plain = " or ".join(kind for kind in kinds() if not backend_of(kind).simulator)
    raise ArgumentError(
        f"target is {brief(name)}; expected one of {', '.join(listed)}, "
        f"with +sim after any but {plain} to simulate it"
    )


def kinds() -> list[str]:
    return [*BUILT_IN, *_installed()]


def kind_of(name: str) -> str:
    """As "mlu" of "mlu:590+sim"."""
    return name.removesuffix("+sim").partition(":")[0]


def backend_of(kind: str) -> Backend:
    return BUILT_IN.get(kind) or _loaded(kind, _installed()[kind])


def class_of(kind: str) -> type[Target]:
    return pkgutil.resolve_name(backend_of(kind).target)


@functools.lru_cache(256)
def _named(name: str) -> Target | None:
    kind, plain = kind_of(name), name.removesuffix("+sim")
    if kind not in BUILT_IN and kind not in _installed():
        return None
    names = class_of(kind).names()
    chip, simulated = names[0] if plain == kind else plain, plain != name
    is_known = chip in names and (backend_of(kind).simulator or not simulated)
    return _create(kind, chip, simulated) if is_known else None


@functools.cache
def _create(kind: str, name: str, simulated: bool) -> Target:
    return class_of(kind).named(name, simulated)


@functools.cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points  # It is slow to import, and to search.

    return {e.name: e.value for e in entry_points(group=ENTRY_POINTS) if e.name not in BUILT_IN}


def _loaded(kind: str, place: str) -> Backend:
    try:
        return pkgutil.resolve_name(place)
    except Exception as error:
        raise UnsupportedError(f"the target {kind} does not load: {cause_of(error)}") from error
