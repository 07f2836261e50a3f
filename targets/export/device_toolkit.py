"""What the projects of all devices share: kernels that are launches on a stream, from C++."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops.targets.base import Binary
from compiler_ops.targets.export.interface import Interface, expression, signature
from compiler_ops.targets.export.launcher import function
from compiler_ops.targets.export.toolkit import Call, Project, Toolkit
from compiler_ops.targets.extents import TensorType, bind_extents, extent_names, renamed
from compiler_ops.targets.launches import Launch, Module
from compiler_ops.targets.middle.c_printer import CPrinter

_QUEUES = "Queues its work on `stream`, and does not wait."
_QUEUES_AND_CHECKS = (
    "Queues its work on `stream`, and waits to learn whether the conditions on values hold. If "
    "`bad_value` is null it does not wait: a broken condition is then not reported, its kernel "
    "writes nothing, and later kernels' results are undefined."
)
_CHECKS_FIRST = "Queues its work on `stream`, and waits only until the conditions on values hold."

_READ_STATUS = """\
// A check leaves a row of words for each condition. Their least is the first bad position.
template <typename Word, int kConditions, int kWords>
co_status read_status(void* words, Word none, int64_t first, Stream stream, co_bad_value* bad_value) {
  Word rows[kConditions][kWords];
  if (!download(rows, words, sizeof rows, stream)) return CO_DEVICE_ERROR;
  for (int n = 0; n < kConditions; ++n) {
    int64_t position = none;
    for (Word word : rows[n]) position = host_min(position, word);
    if (position == none) continue;
    if (bad_value) *bad_value = {first + n, position};
    return CO_BAD_VALUE;
  }
  return CO_SUCCESS;
}
"""


class DeviceToolkit(Toolkit):
    """After a launch with a status, those of the same kernel must do nothing unless it holds."""

    support: str
    """Definitions for the launches, with `download(to, from, bytes, stream)`, which waits."""

    launch_headers: str = ""
    """Lines that a file with launches needs."""

    @abstractmethod
    def kernels(self, binaries: Mapping[str, Binary]) -> str:
        """One file with every launch's function under its `symbol`. The keys are the prefixes."""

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
    def build_files(self, project: Project) -> dict[str, str]: ...

    def module(self, binary: Binary) -> Module:
        assert binary.module is not None
        return binary.module

    def derived_scalars(self, binary: Binary, printer: CPrinter) -> list[str]:
        """Statements that define the scalars which launches take and the caller does not give."""
        return []

    def max_extent(self, binary: Binary) -> int:
        return min(self.module(binary).max_extent, super().max_extent(binary))

    def running(self, interface: Interface) -> str:
        if not interface.value_conditions:
            return _QUEUES
        return _CHECKS_FIRST if interface.plan.checks_first else _QUEUES_AND_CHECKS

    def workspaces(self, binary: Binary, tensors: Sequence[TensorType]) -> list[TensorType]:
        module = self.module(binary)
        extents = bind_extents(module.parameters, (tensor.shape for tensor in tensors))
        return [
            replace(tensor, shape=[renamed(("Max", e, 0), extents) for e in tensor.shape])
            for tensor in module.workspaces
        ]

    def includes(self) -> str:
        return f'{self.launch_headers}#include "kernels{self.suffix}"\n'

    def files(self, project: Project) -> dict[str, str]:
        return {f"kernels{self.suffix}": self.kernels(project.kernels), **self.build_files(project)}

    def definitions(self, project: Project) -> str:
        interface, printer = project.interface, CPrinter()
        functions = [
            self._launches(prefix, binary, printer, interface.plan.checks_first)
            for prefix, binary in project.kernels.items()
        ]
        parts = [
            "namespace {\nnamespace host {\n",
            *printer.helpers("[[maybe_unused]] inline"),
            self.support,
            *[_READ_STATUS] * bool(interface.value_conditions),
            *functions,
            "}  // namespace host\n}  // namespace\n",
            "static co_status host_start(void) { return CO_SUCCESS; }\n",
        ]
        return "\n".join(parts)

    def call(self, interface: Interface, call: Call) -> str:
        shapes = (tensor.shape for tensor in call.tensors)
        extents = bind_extents(self.module(call.binary).parameters, shapes)
        arguments = [
            *call.pointers,
            *call.workspaces,
            *map(interface.text, extents.values()),
            *call.scalars,
            f"{call.conditions.start}, Stream(stream), bad_value",
        ]
        return f"host::run_{call.kernel}({', '.join(arguments)})"

    def _launches(self, prefix: str, binary: Binary, printer: CPrinter, waits: bool) -> str:
        """A function that launches one kernel, whose conditions are numbered from `first_condition`."""
        module, lines, passed = self.module(binary), self.derived_scalars(binary, printer), 0
        for launch in module.launches:
            extents = (printer.cast(name, module.extent_dtype) for name in launch.extents)
            arguments = [*launch.arrays, *extents, *launch.scalars]
            grid = list(map(expression, launch.grid))
            lines += self.launch(prefix, module, launch, grid, arguments).splitlines()
            if launch.status is not None:
                status = module.workspace(launch.status)
                rows, words = status.shape_for({})
                none = printer.constant(dtypes.extremes(status.dtype)[1], status.dtype)
                read = f"read_status<{printer.type(status.dtype)}, {rows}, {words}>"
                read += f"({status.name}, {none}, first_condition + {passed}, stream, bad_value)"
                lines.append(f"{'if (bad_value) ' * (not waits)}HOST_TRY(({read}));")
                passed += rows
        parameters = [
            *(f"void* {tensor.name}" for tensor in (*module.parameters, *module.workspaces)),
            *(f"int64_t {name}" for name in extent_names(module.parameters)),
            *(f"double {name}" for name in module.scalars),
            "int64_t first_condition",
            "Stream stream",
            "co_bad_value* bad_value",
        ]
        head = signature(f"co_status run_{prefix}", parameters)
        return function(head, [*lines, "return CO_SUCCESS;"])


def symbol(prefix: str, module: Module, name: str) -> str:
    """For a launch: a name that no other kernel has, in this project or in one linked beside it."""
    return f"{prefix}_{name.removeprefix(module.name).lstrip('_')}"
