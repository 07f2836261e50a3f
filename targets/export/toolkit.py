"""What a target adds to the shared export."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from compiler_ops.dtypes import MAX_BYTES
from compiler_ops.targets.base import Binary
from compiler_ops.targets.export.check import CheckData
from compiler_ops.targets.export.interface import Interface
from compiler_ops.targets.extents import TensorType

BACKWARD = "backward"
"""The folder, inside an operator's project, with the project of its gradient."""


@dataclass(frozen=True)
class Project:
    """What a toolkit writes its files for."""

    interface: Interface
    kernels: Mapping[str, Binary]
    """Each distinct one, under a name that no other has, in this project or in one linked beside it."""
    data: CheckData
    has_backward: bool

    @property
    def name(self) -> str:
        return self.interface.name

    @property
    def headers(self) -> str:
        """For a Makefile."""
        return f"{self.name}.h device.h runtime.h test_data.h"

    def make_backward(self, goal: str) -> str:
        """A line of a Makefile's recipe, if there is a backward."""
        return f"\t$(MAKE) -C {BACKWARD} {goal}\n" * self.has_backward


@dataclass(frozen=True)
class Call:
    """One use of a kernel. Its pointers and scalars are C expressions."""

    kernel: str
    binary: Binary
    tensors: Sequence[TensorType]
    pointers: Sequence[str]
    workspaces: Sequence[str]
    scalars: Sequence[str]
    conditions: range
    """The numbers of its conditions on values, among those of the program."""


class Toolkit(ABC):
    target: str
    suffix: str
    """Of the launcher, with the dot."""
    host_suffix: str = ".cpp"
    """Of the self-check."""

    alignment: int
    """Of each array in the weights and the workspace, in bytes."""

    device_header: str
    """Defines the pointer type `Stream`, and these inline functions; a bool means success.

        bool device_open(Stream*);             void device_close(Stream);
        bool device_allocate(void**, size_t);  void device_free(void*);
        bool copy_to_device(void*, const void*, size_t);
        bool copy_to_host(void*, const void*, size_t);
        bool device_wait(Stream);

    An allocation has the `alignment`. One that fails leaves its pointer null.
    """

    torch_device: str
    torch_package: str = "torch"
    """What PyTorch calls the device, and the package that teaches it that."""

    machine_extents: Mapping[str, int] = {}
    """C expressions that may stand in the shapes of `workspaces`, each with a usual value."""

    descriptions: Mapping[str, str] = {}
    """For those of its `files` that the README lists."""

    def max_extent(self, binary: Binary) -> int:
        """For a run-time extent, and for the elements of an input that has a condition."""
        return MAX_BYTES

    def library_folders(self, folder: str) -> list[str]:
        """Where a build may leave the library, from the `folder` of a project or of its backward."""
        return ["."]

    @abstractmethod
    def running(self, interface: Interface) -> str:
        """For the header: how a run uses its stream, and when it waits."""

    @abstractmethod
    def workspaces(self, binary: Binary, tensors: Sequence[TensorType]) -> list[TensorType]:
        """The temporary arrays of a kernel that takes these tensors, in terms of their extents."""

    def includes(self) -> str:
        """The launcher's first lines."""
        return ""

    @abstractmethod
    def definitions(self, project: Project) -> str:
        """What the launcher needs for each `call`. It has `co_status host_start(void)`, which
        precedes the first use of a `machine_extents` and any run."""

    @abstractmethod
    def call(self, interface: Interface, call: Call) -> str:
        """An expression that runs a kernel with `stream` and `bad_value`, and gives a `co_status`."""

    @abstractmethod
    def introduction(self, project: Project) -> str:
        """Markdown on what has run this code, and on how to build it."""

    @abstractmethod
    def files(self, project: Project) -> dict[str, str]:
        """The texts of the kernels, of the build files, and of any others."""


def runtime_file(name: str, package: str = __package__) -> str:
    """The text of a file that projects get as it is."""
    return resources.files(package).joinpath("runtime", name).read_text()
