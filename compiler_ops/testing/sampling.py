"""Collects an operator's samples, or guesses some if it has none."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from compiler_ops.declaration import arguments
from compiler_ops.declaration.mistakes import account_of
from compiler_ops.declaration.samples import SHAPES, Maker, Sample
from compiler_ops.errors import Error, UnsupportedError
from compiler_ops.interface.operator import Operator


def samples_of(operator: Operator, make: Maker) -> tuple[list[Sample], str]:
    """An operator's samples, and what to tell its author if there are none."""
    if operator.definition.samples is None:
        return _guessed_samples(operator, make)
    return yielded(operator, "samples", Sample, make), "its samples= yields nothing"


def yielded(operator: Operator, option: str, kind: type, make: Maker) -> list[Any]:
    """What the operator's function `option` gives, each of which must be a `kind`."""
    function = getattr(operator.definition, option)
    with operator.definition.blamed(f"function {option}=", function):
        given = function(make) if function else ()
        found = list(given) if isinstance(given, Iterable) else None
        for item in [given] if found is None else found:
            if found is None or not isinstance(item, kind):
                expected = f"it to yield each co.{kind.__name__}, or to return a list of them"
                raise arguments.refuse(f"what {option}= gives", item, expected)
    return found or []


def _guessed_samples(operator: Operator, make: Maker) -> tuple[list[Sample], str]:
    """Inputs of one shape, for each of the usual shapes that the declaration takes."""
    definition = operator.definition
    required = [
        name
        for name in definition.inputs
        if definition.signature.parameters[name].default is not None
    ]
    samples, problem, in_reference = [], "", ""
    for shape in (*SHAPES, (37, 37), (2, 3, 19, 23)):
        for count in dict.fromkeys((len(required), len(definition.inputs))):
            names = definition.inputs[:count]
            sample = Sample(
                *(
                    [make(shape), make(shape)] if n in definition.lists else make(shape)
                    for n in names
                )
            )
            try:
                operator.infer(*sample.args)
            except UnsupportedError:
                raise
            except Error as error:  # It is not written for this shape.
                problem = f"give it samples=, as guessed ones such as {sample} fail: {error}"
                continue
            try:
                with np.errstate(all="ignore"):
                    definition.reference(*map_arrays(sample, np.copy).args)
            except UnsupportedError:
                raise
            except Exception as error:
                in_reference = (
                    f"mend the reference or give it samples=, as on the guessed {sample} the "
                    f"reference failed with {account_of(error, definition.reference)}"
                )
            else:
                samples.append(sample)
    return samples, in_reference or problem


def map_arrays(sample: Sample, function: Callable[[np.ndarray], Any]) -> Sample:
    def mapped(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(mapped, value))
        return function(value) if isinstance(value, np.ndarray) else value

    return Sample(
        *map(mapped, sample.args), **{name: mapped(v) for name, v in sample.kwargs.items()}
    )
