"""The names and the parameters of an exported program's C interface."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler_ops.targets.execution_plan import ExecutionPlan, ShapeCondition
from compiler_ops.targets.extents import Extent, TensorType, extent_names, renamed, text_of

_SIGNS = {"Add": "+", "Sub": "-"}
_RESERVED = ("co_status", "co_status_text", "co_bad_value", "in_addr", "in_addr_t")


@dataclass(frozen=True)
class Scalar:
    name: str
    value: float  # What the program was compiled with.
    is_seed: bool


class Interface:
    """Names everything that a caller handles. Prefixes keep users' names from being keywords."""

    def __init__(self, plan: ExecutionPlan, constant_count: int) -> None:
        self.plan = plan
        self._taken: set[str] = set()
        self.name = self._fresh("co", plan.name)
        self.extents = {name: self._fresh("dim", name) for name in extent_names(plan.inputs)}
        self.scalars = {
            (number, place): Scalar(self._fresh("arg", name), value, place in call.seeds)
            for number, call in enumerate(plan.launches)
            for place, (name, value) in enumerate(call.scalars)
        }
        self.arrays: dict[int, TensorType] = {}
        """The caller's, by their positions in the plan, and under their names in C."""
        self.inputs = [
            self._array(n, "inout" if n in plan.updated else "in", tensor.name)
            for n, tensor in enumerate(plan.inputs)
        ]
        self.updated = [self.inputs[position] for position in plan.updated]
        self.outputs = [self._array(slot, "out", str(n)) for n, slot in enumerate(plan.results)]
        read = {slot - plan.input_count for slot in plan.lifetimes}
        self.weights = [plan.input_count + n for n in range(constant_count) if n in read]
        """The positions of the constants that kernels read."""
        guards = (guard for call in plan.launches for guard in call.guards)
        self.value_conditions = [
            f"{guard.subject} of {guard.operator} holds {guard.expected_at()}" for guard in guards
        ]

    def text(self, extent: Extent) -> str:
        return expression(renamed(extent, self.extents))

    def condition(self, condition: ShapeCondition) -> str:
        return f"{self.text(condition.left)} {condition.relation} {self.text(condition.right)}"

    def describe(self, extent: Extent) -> str:
        """For a reader."""
        return text_of(renamed(extent, self.extents))

    @property
    def extent_parameters(self) -> list[str]:
        return [f"int64_t {name}" for name in self.extents.values()]

    @property
    def parameters(self) -> list[str]:
        """Those of a run, after its handle."""
        return [
            *(f"{'const ' * (a not in self.updated)}void* {a.name}" for a in self.inputs),
            *(f"void* {array.name}" for array in self.outputs),
            *self.extent_parameters,
            *(f"double {scalar.name}" for scalar in self.scalars.values()),
            "void* workspace",
            "size_t workspace_bytes",
            "void* stream",
            "co_bad_value* bad_value",
        ]

    def signature(self, function: str = "") -> str:
        """With no `function`, that of the plain call, which a program without weights has."""
        handle = f"{self.name}_handle"
        parameters = {
            "workspace_bytes": [*self.extent_parameters, "size_t* bytes"],
            "create": ["const char* weights", "size_t workspace_bytes", f"{handle}** handle"],
            "run": [f"const {handle}* handle", *self.parameters],
            "destroy": [f"{handle}* handle"],
            "": self.parameters,
        }[function]
        return signature(f"co_status {self.name}{'_' * bool(function)}{function}", parameters)

    def _array(self, slot: int, prefix: str, hint: str) -> TensorType:
        self.arrays[slot] = replace(self.plan.tensors[slot], name=self._fresh(prefix, hint))
        return self.arrays[slot]

    def _fresh(self, prefix: str, hint: str) -> str:
        stem = f"{prefix}_{re.sub(r'[^A-Za-z0-9]+', '_', hint[:64]).strip('_') or 'x'}"
        name, number = stem, 1
        while name in self._taken or name in _RESERVED:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def expression(extent: Extent) -> str:
    """In C, with the functions of `runtime/runtime.h`."""
    if isinstance(extent, int | str):
        return str(extent)
    operation, left, right = extent[0], expression(extent[1]), expression(extent[2])
    if operation in _SIGNS:
        return f"({left} {_SIGNS[operation]} {right})"
    return f"host_{operation.replace('Floor', 'floor_').lower()}({left}, {right})"


def signature(head: str, parameters: Sequence[str]) -> str:
    line = f"{head}({', '.join(parameters)})"
    return line if len(line) < 98 else f"{head}(\n    " + ",\n    ".join(parameters) + ")"


def comment(text: str) -> str:
    """A user's text, made unable to end or continue the C comment that holds it."""
    return re.sub(r"[^ -~]|\*(?=/)|(?<=/)\*|\\|\?(?=\?)", "_", text)
