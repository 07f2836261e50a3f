"""Calls that change their inputs, made so that the changes can be compared as results are."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops.compiler.executable import Executable
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.samples import Sample, as_tuple
from compiler_ops.testing.layouts import GuardedOutput
from compiler_ops.testing.sampling import map_arrays


def results_and_changes(
    function: Callable[..., Any], definition: Definition, sample: Sample
) -> tuple[np.ndarray, ...]:
    """What a call on copies returns, and then the inputs that the operator `mutates`."""
    copied = map_arrays(sample, np.copy)
    results = function(*copied.args, **copied.kwargs)
    inputs, _ = definition.bind(copied.args, copied.kwargs)
    changed = (inputs[name] for name in definition.mutates if name in inputs)
    return *as_tuple(results), *changed


def run_overwriting(
    executable: Executable, inputs: Sequence[np.ndarray]
) -> tuple[tuple[np.ndarray, ...], list[GuardedOutput]]:
    """Run with each `out` in a copy of the input that it starts as. Returns the results and the outs."""
    given = list(inputs)
    layouts = executable.plan([x.shape for x in inputs]).layouts
    outs = [GuardedOutput(np.empty(*layout)) for layout in layouts]
    for number, position in executable.overwritable.items():
        outs[number].array[...] = inputs[position]
        given[position] = outs[number].array
    return executable.run(given, out=[out.array for out in outs]), outs
