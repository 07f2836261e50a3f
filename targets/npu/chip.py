"""An NPU as data, read by the schedules, the code generators and the simulators alike."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from compiler_ops.errors import ArgumentError, brief

# What the simulators' shared core reads. A vendor adds figures of its own.
CORE_FIGURES = {
    "cores": "cores that run at once",
    "clock_mhz": "the clock that cycles are counted in",
    "on_chip_bytes": "on-chip memory that a kernel may use, on each core",
    "alignment": "bytes that a vector operand's address is a multiple of",
    "vector_bytes": "bytes that the vector unit takes in one step",
    "memory_gbps": "device memory bandwidth, shared by all cores, reads and writes",
    "memory_granule": "a transfer takes whole pieces of this many bytes",
    "launch_cycles": "the cost of a launch",
    "queue_depth": "instructions that may wait in a pipe before the scalar unit stalls",
    "issue_cycles": "scalar time to issue one instruction to another pipe",
    "branch_cycles": "scalar time for one comparison, and the arithmetic around it",
    "scalar_local_cycles": "one scalar access to on-chip memory",
    "scalar_global_cycles": "one scalar access to global memory",
}
# Read if present: "cache_bytes" and "cache_gbps" (a cache before device memory, shared by all
# cores), "scalar_line_bytes" (scalar stores go through a cache that is not coherent), and
# "scalar_unaligned_on_chip" (1 if a scalar access to on-chip memory needs no alignment).


@dataclass(frozen=True)
class Figure:
    """A number and where it comes from. For an assumed one, `source` is the reasoning."""

    value: float
    basis: Literal["published", "fitted", "assumed"]
    source: str


def published(value: float, source: str) -> Figure:
    return Figure(value, "published", source)


def fitted(value: float, to: str) -> Figure:
    return Figure(value, "fitted", to)


def assumed(value: float, why: str) -> Figure:
    return Figure(value, "assumed", why)


@dataclass(frozen=True)
class Instruction:
    """A call that a chip has.

    `rates` maps each dtype that it accepts to the name of the figure that holds its cycles for one
    step of `vector_bytes`. A conversion's dtype is written "float32>float16". `latency` names the
    figure for the cycles from its last step until the result can be used.
    """

    pipe: str
    rates: Mapping[str, str]
    latency: str


@dataclass(frozen=True, eq=False)
class Chip:
    """`name` is the target's, as in "ascend:910b3". The first of `pipes` is the scalar unit."""

    name: str
    pipes: tuple[str, ...]
    figures: Mapping[str, Figure] = field(repr=False)
    instructions: Mapping[str, Instruction] = field(repr=False)
    calibrated: bool = True
    spaces: Mapping[str, str] = field(
        default_factory=lambda: {"local": "on_chip_bytes"}, repr=False
    )
    """Its on-chip memories, each with the figure for its bytes. Vectors compute in "local"."""

    def __post_init__(self) -> None:
        if not self.pipes:
            raise ArgumentError(f"{self.name} has no pipes; expected the scalar unit at least")
        needed = {*CORE_FIGURES, *self.spaces.values()}
        for call, instruction in self.instructions.items():
            needed |= {instruction.latency, *instruction.rates.values()}
            if instruction.pipe not in self.pipes:
                raise ArgumentError(f"{self.name} has no pipe {instruction.pipe!r} for {call}")
        if missing := sorted(needed - set(self.figures)):
            raise ArgumentError(f"{self.name} lacks the figures {', '.join(missing)}")

    def __getitem__(self, figure: str) -> float:
        return self.figures[figure].value

    @property
    def vendor(self) -> str:
        return self.name.partition(":")[0]

    @property
    def cores(self) -> int:
        return int(self["cores"])

    @property
    def on_chip_bytes(self) -> int:
        return int(self["on_chip_bytes"])

    @property
    def alignment(self) -> int:
        return int(self["alignment"])

    @property
    def vector_bytes(self) -> int:
        return int(self["vector_bytes"])

    @property
    def has_scalar_cache(self) -> bool:
        """Whether scalar accesses to global memory pass through a cache that is not coherent."""
        return "scalar_line_bytes" in self.figures

    @property
    def memory_bytes_per_cycle(self) -> float:
        return self["memory_gbps"] * 1000 / self["clock_mhz"]

    def supports(self, call: str, dtype: str) -> bool:
        return call in self.instructions and dtype in self.instructions[call].rates

    def step_cycles(self, call: str, dtype: str) -> float:
        """The cycles that `call` keeps its pipe busy for each `vector_bytes` of data."""
        return self[self.instructions[call].rates[dtype]]

    def assumed(self) -> tuple[str, ...]:
        """The names of the figures that no source gives."""
        return tuple(name for name, figure in self.figures.items() if figure.basis == "assumed")

    def scaled(self, figure: str, factor: float) -> "Chip":
        """A copy with one figure multiplied, to see how much a result depends on it."""
        if figure not in self.figures:
            raise ArgumentError(
                f"{self.name} has no figure {brief(figure)}; the assumed ones are "
                + ", ".join(self.assumed())
            )
        if not (isinstance(factor, int | float) and 0 < factor < math.inf):
            raise ArgumentError(f"factor is {brief(factor)}; expected a positive number")
        changed = assumed(self[figure] * factor, f"{factor:g} times {self[figure]:g}")
        return dataclasses.replace(self, figures={**self.figures, figure: changed})
