"""What every target provides to the compiler."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.device import Device
from compiler_ops.targets.execution_plan import KernelCall
from compiler_ops.targets.launches import Launch, Module
from compiler_ops.targets.rates import Rates

if TYPE_CHECKING:  # A saved program runs without the compiler.
    from compiler_ops._tvm import tirx

PREFERENCES = ("fast", "high_precision", "ultrahigh_precision")
"""The accuracies that an operator's `prefer` may ask for, least accurate first."""

Destination = str | os.PathLike[str]
Layout = tuple[tuple[int, ...], np.dtype]

# A float32 sum of this many terms is within about 1e-6 of the exact one.
_SHORT_SUM = 128

ALL_HOLD = 2**63 - 1
"""The status word of a kernel whose conditions on values all hold."""

FREE_STRIDE = "free stride"
"""The name of the variable for a stride of a view that is known only at the call."""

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
    is_brief: bool = False
    """It runs once, and for less time than optimising its code would take."""

    def digest(self) -> str:
        """Equal for two kernels that build alike, in any process."""
        text = f"{self.prefer} {self.input_count} {self.is_brief} {self._document}"
        return hashlib.sha256(text.encode()).hexdigest()

    @functools.cached_property
    def _document(self) -> str:
        """One for all the functions, since they share their parameters."""
        from compiler_ops._tvm import tvm, tvm_ffi

        return tvm.ir.save_json(tvm_ffi.convert([self.main, *self.checks]))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "main": None, "checks": None, "_document": self._document}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from compiler_ops._tvm import tvm_ffi

        # `tvm.ir.load_json` would first rewrite it in Python, for the sake of older versions.
        main, *checks = tvm_ffi.serialization.from_json_graph_str(
            document := state.pop("_document")
        )
        vars(self).update(state, main=main, checks=tuple(checks))
        if self._document != document:
            raise UnsupportedError(f"{self.name}: TVM does not read its TIR back as it wrote it")


@dataclass(frozen=True)
class Binary:
    """A kernel that a target has built.

    `run` takes the arguments of `ScheduledKernel.main`, with contiguous NumPy arrays for buffers.
    It returns `ALL_HOLD`, or `position * len(checks) + check` for the first check that failed, in
    which case the outputs are untouched.
    """

    run: Callable[..., int]
    source: Callable[[str], str]
    notes: tuple[str, ...] = ()
    module: Module | None = None
    """Its launches, on a target that has them."""


@dataclass(frozen=True)
class LinkedCall:
    binary: Binary
    tensors: Sequence[int]
    """Positions in the list of tensors."""
    scalar_count: int


class Linked(Protocol):
    """Several kernels as one call into compiled code. One thread at a time sets it up and runs it."""

    addresses: np.ndarray
    """Of each tensor."""
    extents: np.ndarray
    """The shape of each tensor, end to end."""

    def set_scalars(self, values: Sequence[float]) -> None:
        """Those of every call, in order."""

    def run(self) -> tuple[int, int] | None:
        """Returns the position and status word of the call that found a bad value, if one did."""


Linker = Callable[[Sequence[tuple[int, np.dtype]], Sequence[LinkedCall]], Linked]
"""Takes the rank and the dtype of each tensor."""


class Target(ABC):
    """A hardware description, a lowering and a way to run. It knows no operator by name.

    A subclass sets `kind`, `name` and `languages`, and defines `describe` and `build`. If its programs
    can be saved, importing it must not import TVM.
    """

    kind: ClassVar[str]
    """Its name in `targets.BUILT_IN` or in its entry point, which schedules are registered under."""

    family: ClassVar[str | None] = None
    """A name that it shares with other kinds, whose schedules serve them all."""

    name: str
    """The spelling that `target=` accepts."""

    languages: tuple[str, ...]
    """What `Binary.source` can print; the first is the default."""

    dtypes: Sequence[str] = dtypes.ALL
    """Those that it computes in. It can move the others."""

    function_ulps = 8
    division_ulps = 0
    """How far a function such as `exp`, and a quotient, may be from the exact result."""

    fast_factor_error = 0.0
    """The relative error with which `prefer="fast"` may round the float32 factors of a product."""

    is_host = False
    """Whether its kernels run in this process, on the caller's own arrays."""

    takes_views = False
    """Whether a kernel's tensors may have strides of their own."""

    maps_to_views = False
    """Whether at least a map's result may, and a copy's input."""

    rates = Rates()

    short_rows = (1024, 64)
    """Rows shorter than the first number share a tile only if their length is fixed. With more of them
    than the second, an eager call does not leave that length open."""

    on_device = False
    """Whether the runtime launches each `Binary.module` on a `device`, and never calls `Binary.run`."""

    hoists_starts = True
    """Whether a total must be started outside loops that may not run at all."""

    partitions_loops = True
    """Whether a concatenation or a padding is better written as a block for each of its boxes."""

    cost_model = 0
    """The version of the estimate from which its kernels' times come, or 0 for a clock."""

    @classmethod
    def names(cls) -> Sequence[str]:
        """One for each chip. The first is what the bare `kind` means."""
        return (cls.kind,)

    @classmethod
    def named(cls, name: str, simulated: bool) -> Target:
        """`name` is one of `names`."""
        return cls()

    @abstractmethod
    def describe(self) -> str:
        """One line on the hardware and on how kernels run."""

    @abstractmethod
    def build(self, kernel: ScheduledKernel) -> Binary:
        """Lower and compile a kernel."""

    def building(self, operators: int) -> contextlib.AbstractContextManager[object]:
        """Around the compile of a program of so many operators, which may be worth other cores."""
        return contextlib.nullcontext()

    def announce(self, kernel: ScheduledKernel) -> None:  # noqa: B027
        """`build` will be asked for this kernel, so it may be begun on those cores."""

    def fingerprint(self) -> str:
        """All that its schedules and its lowering may know of this machine."""
        return self.name

    def sum_dtype(self, dtype: str, terms: int | None) -> str:
        """The dtype that adds up `terms` floats (None: not known yet) without losing accuracy."""
        is_short = terms is not None and terms <= _SHORT_SUM
        return dtypes.computed_in(dtype) if is_short or "float64" not in self.dtypes else "float64"

    def cores_for(self, launch: Launch) -> tuple[int, str] | None:
        """How many units could run a launch's blocks at once, and their name, for `explain()`."""
        return None

    # Running

    def device(self, ordinal: int | None = None) -> Device:
        """For a target that is `on_device`. By default, this thread's current one."""
        raise NotImplementedError

    def linker(self) -> Linker | None:
        """What joins a program's kernels into one call, if it has that."""
        return None

    def profile(
        self,
        run: Callable[[], object],
        timeline: Destination | None = None,
        estimate_only: bool = False,
        calls: Sequence[KernelCall] = (),
    ) -> Any:
        """Call `run`, and return what the simulator saw of the kernels that it ran.

        With `estimate_only` they skip their arithmetic, and their results mean nothing. The
        `calls` name those kernels in order, for a list of their costs.
        """
        raise UnsupportedError(
            f"profile needs the CPU or a simulated target, with +sim, and not {self.name}"
        )

    # Tuning

    def hardware(self) -> str:
        """What a tuning record must have been measured on."""
        return self.name.removesuffix("+sim")

    def peak_rates(self, factors: str | None = None) -> tuple[float, float] | None:
        """Its operations and bytes in a second, unless those have to be measured.

        The operations are those of float32 vectors, or of a product with `factors` of that dtype.
        """
        return None

    def tvm_target(self) -> Any:
        """For MetaSchedule, if TVM generates its code."""
        return None

    # Saving and exporting

    def store(self) -> Store:
        raise UnsupportedError(f"a program for {self.name} cannot be saved; use export(folder)")

    def toolkit(self) -> Any:
        """The `export.toolkit.Toolkit` that writes its projects."""
        raise UnsupportedError(
            f"export needs a target with a vendor's toolchain, and not {self.name}"
        )


class Store(ABC):
    """Turns a target's binaries into the text of a saved program, and back, without the compiler."""

    suffix: str

    @abstractmethod
    def processor(self) -> Any:
        """What its code needs of a machine, as JSON."""

    @abstractmethod
    def text_of(self, binary: Binary) -> str: ...

    @abstractmethod
    def loader(self, processor: Any, is_quick: bool = False) -> Callable[[str], Binary]:
        """It refuses a `processor`, or a text, that is damaged or that this machine cannot run.

        With `is_quick`, a binary that is called often may import what makes its calls cheaper.
        """
