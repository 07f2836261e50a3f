"""What every target provides to the compiler."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compiler_ops.errors import UnsupportedError

if TYPE_CHECKING:  # A saved program runs without the compiler.
    from compiler_ops._tvm import tirx

PREFERENCES = ("fast", "high_precision", "ultrahigh_precision")
"""The accuracies that an operator's `prefer` may ask for, least accurate first."""

Destination = str | os.PathLike[str]

ALL_HOLD = 2**63 - 1
"""The status word of a kernel whose conditions on values all hold."""

SEQUENTIAL_BODY = "compiler_ops.sequential"
"""The attribute around a serial body; `declaration/statements.py` says what that may hold."""


@dataclass(frozen=True)
class ScheduledKernel:
    """A kernel as a target receives it.

    `main` takes the input buffers, the output buffers and then the run-time scalars. Each of the
    `checks` takes the same inputs, a one-element int64 output and the same scalars. It writes the
    first position that breaks its condition, or `ALL_HOLD`.
    """

    name: str
    main: tirx.PrimFunc
    checks: tuple[tirx.PrimFunc, ...]
    input_count: int
    prefer: str


@dataclass(frozen=True)
class Binary:
    """A kernel that a target has built.

    `run` takes the arguments of `ScheduledKernel.main`, with contiguous NumPy arrays for buffers.
    It returns `ALL_HOLD`, or `position * len(checks) + check` for the first check that failed, in
    which case the outputs are untouched.
    """

    run: Callable[..., int]
    source: Callable[[str], str]
    notes: tuple[str, ...]


class Target(ABC):
    """A hardware description, a lowering and a way to run. It knows no operator by name."""

    name: str
    """The spelling that `target=` accepts."""

    kind: str
    """The name that schedules are registered under."""

    languages: tuple[str, ...]
    """What `Binary.source` can print; the first is the default."""

    schedule_package: str | None = None
    """The folder of `schedules/` that registers its defaults, if that is not named `kind`."""

    on_device = False
    """Whether the runtime launches its kernels on a device, and never calls `Binary.run`."""

    hoists_starts = True
    """Whether a total must be started outside loops that may not run at all."""

    cuts_pieces = True
    """Whether a concatenation or a padding is better written as a block for each piece."""

    estimates_time = False
    """Whether the time of its kernels comes from its simulator's `profile`, and not from a clock."""

    @abstractmethod
    def describe(self) -> str:
        """One line on the hardware and on how kernels run."""

    def hardware(self) -> str:
        """What a tuning record must have been measured on."""
        return self.name.removesuffix("+sim")

    @abstractmethod
    def sum_dtype(self, dtype: str, terms: int | None) -> str:
        """The dtype that adds up `terms` floats (None: not known yet) without losing accuracy."""

    @abstractmethod
    def build(self, kernel: ScheduledKernel) -> Binary:
        """Lower and compile a kernel."""

    def profile(self, run: Callable[[], object], timeline: Destination | None = None) -> Any:
        """Call `run`, and return what the simulator saw of the kernels that it ran."""
        raise UnsupportedError(
            f"profile needs a simulated target, such as ascend+sim or cuda+sim, and not {self.name}"
        )

    def export(self, executable: Any, folder: Destination, inputs: Sequence[Any] | None) -> Path:
        """Write an `Executable` as a project for the vendor's toolchain."""
        raise UnsupportedError(
            f"export needs a target with a toolchain, such as ascend or cuda, and not {self.name}"
        )
