"""What a vendor adds to the shared export."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler_ops.targets.base import Binary
from compiler_ops.targets.export.check import CheckData
from compiler_ops.targets.export.interface import Interface
from compiler_ops.targets.launches import Launch, Module
from compiler_ops.targets.middle.c_printer import CPrinter


@dataclass(frozen=True)
class Sources:
    """The names of a project's files."""

    library: str
    """The entry point, whose header is this name with ".h"."""
    kernels: str
    launcher: str
    """For the vendor's compiler. It includes `kernels`, which is not compiled apart."""
    self_check: str = "self_check.cpp"
    device_header: str = "device.h"

    @property
    def header(self) -> str:
        return f"{self.library}.h"


class Toolkit(ABC):
    target: str
    suffix: str
    """Of the files for the vendor's compiler, with the dot."""

    device_header: str
    """Defines the pointer type `Stream`, and these inline functions; a bool means success.

        bool device_open(Stream*);             void device_close(Stream);
        bool device_allocate(void**, size_t);  void device_free(void*);
        bool copy_to_device(void*, const void*, size_t);
        bool copy_to_host(void*, const void*, size_t);
        bool device_wait(Stream);
    """

    support: str
    """More definitions for the launcher: `download(to, from, bytes, stream)`, which waits, and
    `DeviceArray(bytes, stream)` with `data`, `is_ready` and `fill`."""

    waits: bool
    """Whether the entry point always waits. If not, the kernels test their own status."""

    launch_headers: str = ""
    """Lines that a file with launches needs."""

    descriptions: Mapping[str, str] = {}
    """For those of its `files` that the README lists."""

    @abstractmethod
    def kernels(self, binaries: Mapping[str, Binary]) -> str:
        """One file with every launch's function under its `symbol`. The keys are the prefixes."""

    def derived_scalars(self, binary: Binary, printer: CPrinter) -> list[str]:
        """Statements that define the scalars which launches take and the caller does not give."""
        return []

    @abstractmethod
    def launch(
        self,
        prefix: str,
        module: Module,
        launch: Launch,
        grid: Sequence[str],
        arguments: Sequence[str],
    ) -> str:
        """Statements that launch on `stream`, and may return a `co_status`. Arrays come as `void*`."""

    @abstractmethod
    def introduction(self, sources: Sources, interface: Interface) -> str:
        """Markdown on what has run this code, and on how to build it."""

    @abstractmethod
    def files(self, sources: Sources, interface: Interface, data: CheckData) -> dict[str, str]:
        """The texts of the build files, and of any others."""


def symbol(prefix: str, module: Module, name: str) -> str:
    """For a launch: a name that no other kernel has, in this project or in one linked beside it."""
    return f"{prefix}_{name.removeprefix(module.name).lstrip('_')}"
