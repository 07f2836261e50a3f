"""Test data for an exported program. The expected values come from the operators' references."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Maker, Sample, Tolerance, usual_tolerance
from compiler_ops.errors import ArgumentError, brief, cause_of
from compiler_ops.targets.export.check import CheckData
from compiler_ops.targets.export.interface import Interface

if TYPE_CHECKING:
    from compiler_ops.graph.program import Node, Variable
    from compiler_ops.runtime.executable import Executable

_EXTENT = 257  # For a run-time extent: prime, and several rows for every core.
# Ranges to try for inputs that have conditions on their values, widest first.
_RANGES = ((-4, 4), (0, 63), (0, 7), (1, 4), (0, 2), (0, 1), (0, 0))


def check_data(
    executable: Executable, interface: Interface, inputs: Sequence[Any] | None
) -> CheckData:
    """Data for the self-check, from the given `inputs` or else from seeded ones."""
    arrays = _guessed(executable, interface) if inputs is None else _given(executable, inputs)
    extents = {
        symbol.key: extent
        for declared, array in zip(interface.inputs, arrays, strict=True)
        for form, extent in zip(declared.shape, array.shape, strict=True)
        for symbol in form.symbols
    }
    values: dict[Variable, np.ndarray] = dict(zip(executable.inputs, arrays, strict=True))
    values |= {v: v.constant for v in executable.program.constants if v.constant is not None}
    nodes = [node.seeded() for kernel in executable.kernels for node in kernel.nodes]
    allowed: dict[Variable, Tolerance] = {}
    for node in nodes:
        sample = _call_of(node, values)
        inherited = [allowed[v] for v in node.inputs.values() if v in allowed]
        for number, (variable, result) in enumerate(
            zip(node.outputs, _reference(node, sample), strict=True)
        ):
            shape = interface.shape_of(variable, extents)
            with np.errstate(all="ignore"):
                values[variable] = result.astype(dtypes.NUMPY[variable.type()]).reshape(shape)
            allowed[variable] = _tolerance(node, number, sample, inherited)
    results = executable.results
    return CheckData(extents, arrays, [values[v] for v in results], [allowed[v] for v in results])


def _given(executable: Executable, inputs: Sequence[Any]) -> list[np.ndarray]:
    wanted = [variable.type() for variable in executable.inputs]
    arrays = [np.asarray(x) for x in inputs] if isinstance(inputs, list | tuple) else None
    if arrays is None or [array.dtype.name for array in arrays] != wanted:
        raise ArgumentError(
            f"export: inputs is {brief(inputs)}; expected a list of arrays of dtypes {wanted}"
        )
    arrays = [array.astype(dtypes.NUMPY[array.dtype.name]) for array in arrays]
    executable.plan([array.shape for array in arrays])  # It refuses the wrong shapes.
    _require_conditions(executable, arrays)
    return arrays


def _guessed(executable: Executable, interface: Interface) -> list[np.ndarray]:
    extents = dict.fromkeys(interface.extents, _EXTENT)
    checks = [check for kernel in executable.kernels for check in kernel.checks]
    subjects = {check.subject for check in checks}
    # A condition on a computed value may depend on any input.
    narrowed = subjects if subjects <= set(executable.inputs) else set(executable.inputs)
    for low, high in _RANGES:
        make = Maker("float32")
        arrays = [
            make(
                interface.shape_of(variable, extents),
                *((low, high) if variable in narrowed else _RANGES[0]),
                dtype=variable.type(),
            )
            for variable in executable.inputs
        ]
        try:
            _require_conditions(executable, arrays)
        except ArgumentError as error:
            problem = error
        else:
            return arrays
    raise ArgumentError(f"export: pass inputs= for the self-check, as guessed ones fail: {problem}")


def _require_conditions(executable: Executable, arrays: Sequence[np.ndarray]) -> None:
    if any(kernel.checks for kernel in executable.kernels):
        executable.program.compile("cpu", executable.outputs).run(arrays)


def _call_of(node: Node, values: dict[Variable, np.ndarray]) -> Sample:
    """The node as a call, without the arguments that are left at their defaults."""
    record = node.record
    given = record.grouped({name: values[v].copy() for name, v in node.inputs.items()})
    args = [given.get(name) for name in record.inputs]
    while args and args[-1] is None:
        args.pop()
    changed = {
        name: value
        for name, value in node.attributes.items()
        if brief(value, 10**6) != brief(record.signature.parameters[name].default, 10**6)
    }
    return Sample(*args, **changed)


def _reference(node: Node, sample: Sample) -> list[np.ndarray]:
    try:
        with np.errstate(all="ignore"):
            results = node.record.reference(*sample.args, **sample.kwargs)
    except Exception as error:
        raise ArgumentError(
            f"export: the reference of {node.record.name} failed with {cause_of(error)}"
        ) from error
    return [np.asarray(r) for r in (results if isinstance(results, tuple | list) else [results])]


def _tolerance(node: Node, number: int, sample: Sample, inherited: list[Tolerance]) -> Tolerance:
    """The operator's own, widened by the errors of the operators before it."""
    dtype = node.outputs[number].type()
    own = (node.record.tolerance or usual_tolerance)(dtype, sample)
    parts = [own if isinstance(own, Tolerance) else own[number]]
    if inherited and dtype in dtypes.FLOATS:
        parts += [*inherited, usual_tolerance(dtype, sample)]
    return Tolerance(sum(p.relative for p in parts), sum(p.absolute for p in parts))
