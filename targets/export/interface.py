"""The C entry point of an exported program: its parameters, its statuses and its header."""

import re
from dataclasses import dataclass, replace

from compiler_ops import dtypes
from compiler_ops.targets.execution_plan import ExecutionPlan, ShapeCondition
from compiler_ops.targets.export.folder import FORMAT
from compiler_ops.targets.extents import Extent, TensorType, extent_names
from compiler_ops.targets.linear import form_of, variable
from compiler_ops.targets.middle.c_printer import CPrinter

STATUSES = {
    "CO_SUCCESS": "The results are written, once the stream has finished.",
    "CO_NULL_POINTER": "An array that has elements is null.",
    "CO_BAD_SHAPE": "An extent is negative, breaks a condition, or makes an array too large.",
    "CO_BAD_VALUE": "An input breaks a condition on its values, such as a label's range.",
    "CO_DEVICE_ERROR": "The vendor's runtime failed.",
}

_WAITS = "Runs on `stream`, and waits for it."
_QUEUES = "Queues its work on `stream`, and does not wait."
_QUEUES_AND_CHECKS = """\
Queues its work on `stream`, and waits to learn whether the conditions on values hold.
 * If `bad_value` is null it does not wait: a broken condition is then not reported, and leaves the
 * results undefined."""
_CHECKS_FIRST = "Queues its work on `stream`, and waits only until the conditions on values hold."


@dataclass(frozen=True)
class Scalar:
    name: str
    value: float  # What the self-check passes.
    is_seed: bool


class Interface:
    """Names everything that the host code handles. Prefixes keep users' names from being keywords."""

    def __init__(self, plan: ExecutionPlan) -> None:
        self.plan, self.printer = plan, CPrinter()
        self._taken: set[str] = set()
        self.name = self._fresh("co", plan.name)
        self.extents = {name: self._fresh("dim", name) for name in extent_names(plan.inputs)}
        self._variables = {name: variable(own) for name, own in self.extents.items()}
        self.scalars = {
            (number, place): Scalar(
                self._fresh("arg", name),
                (value or 1.0) if place in call.seeds else value,
                place in call.seeds,
            )
            for number, call in enumerate(plan.launches)
            for place, (name, value) in enumerate(call.scalars)
        }
        self.arrays: dict[int, TensorType] = {}
        """By their positions in the plan, and under their names in C."""
        self.inputs = [
            self._array(n, "inout" if n in plan.updated else "in", tensor.name)
            for n, tensor in enumerate(plan.inputs)
        ]
        self.updated = [self.inputs[position] for position in plan.updated]
        self.outputs = [self._array(slot, "out", str(n)) for n, slot in enumerate(plan.results)]
        for slot in (slot for call in plan.launches for slot in (*call.reads, *call.writes)):
            if slot not in self.arrays:
                self._array(slot, "tmp", plan.tensors[slot].name)

    def text(self, extent: Extent) -> str:
        """As a C expression of the run-time extents, which may call the `printer`'s helpers."""
        return self.printer.index(form_of(extent, self._variables))

    def condition(self, condition: ShapeCondition) -> str:
        return f"{self.text(condition.left)} {condition.relation} {self.text(condition.right)}"

    def describe(self, array: TensorType) -> str:
        return f"{array.dtype}[{', '.join(map(self.text, array.shape))}]"

    def bytes_of(self, array: TensorType) -> str:
        """A C expression, which is negative for a bad shape."""
        shape = ", ".join(map(self.text, array.shape))
        return f"bytes_of({dtypes.itemsize(array.dtype)}, {{{shape}}})"

    def signature(self) -> str:
        parameters = [
            *(f"{'const ' * (a not in self.updated)}void* {a.name}" for a in self.inputs),
            *(f"void* {array.name}" for array in self.outputs),
            *(f"int64_t {name}" for name in self.extents.values()),
            *(f"double {scalar.name}" for scalar in self.scalars.values()),
            "void* stream",
            "co_bad_value* bad_value",
        ]
        return f"co_status {self.name}(\n    " + ",\n    ".join(parameters) + ")"

    def header(self, waits: bool) -> str:
        guards = (guard for call in self.plan.launches for guard in call.guards)
        conditions = [f"{g.subject} of {g.operator} holds {g.expected_at()}" for g in guards]
        arrays = [f" *   {a.name}: {self.describe(a)}" for a in (*self.inputs, *self.outputs)]
        listed = [f" *   {number}: {comment(text)}" for number, text in enumerate(conditions)]
        statuses = [
            f"  {name} = {number}, /* {meaning} */"
            for number, (name, meaning) in enumerate(STATUSES.items())
        ]
        checks = _CHECKS_FIRST if self.plan.checks_first else _QUEUES_AND_CHECKS
        in_place = [
            f" * {a.name} is updated in place, unless the status is CO_BAD_VALUE."
            for a in self.updated
        ] + [
            f" * But {self.outputs[number].name} may be {self.inputs[position].name} itself, "
            "and then only what changes is written."
            for number, position in self.plan.overwritable.items()
        ]
        lines = [
            "/* Generated by compiler-ops. */",
            "#pragma once",
            "",
            "#include <stdint.h>",
            "",
            "#ifndef CO_EXPORT_FORMAT",
            f"#define CO_EXPORT_FORMAT {FORMAT}",
            "typedef enum {",
            *statuses,
            "} co_status;",
            "",
            "typedef struct {",
            "  int64_t condition; /* Its number in the entry point's list. */",
            "  int64_t position;  /* Of the first bad element, in row-major order. */",
            "} co_bad_value;",
            "#endif",
            "",
            "#ifdef __cplusplus",
            'extern "C" {',
            "#endif",
            "",
            f"/* {_WAITS if waits else checks if conditions else _QUEUES}",
            " * The arrays are in device memory, row-major and contiguous.",
            " * No output may overlap another array. An empty array may be null.",
            *in_place,
            *arrays,
            *(
                f" *   {comment(c.operator)} needs {self.condition(c)}"
                for c in self.plan.conditions
            ),
            *(f" *   {s.name}: 0 draws a fresh seed" for s in self.scalars.values() if s.is_seed),
            " * `bad_value` may be null. With CO_BAD_VALUE it names one of these conditions:"
            if listed
            else " * `bad_value` may be null, and is not written: there is no condition on values.",
            *listed,
            " */",
            f"{self.signature()};",
            "",
            "#ifdef __cplusplus",
            "}",
            "#endif",
        ]
        return "\n".join(lines) + "\n"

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


_RESERVED = ("co_status", "co_bad_value", "co_min", "co_max", "in_addr", "in_addr_t")


def comment(text: str) -> str:
    """A user's text, made unable to end or continue the C comment that holds it."""
    return re.sub(r"[^ -~]|[*\\]|\?(?=\?)", "_", text)
