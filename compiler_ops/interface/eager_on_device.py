"""An eager call on tensors in GPU memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.definition import RESERVED, Definition
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface import eager
from compiler_ops.interface.calls import Call
from compiler_ops.runtime import arrays
from compiler_ops.runtime.device import calls
from compiler_ops.targets import get_target
from compiler_ops.targets.device import View

_KERNEL_DTYPES = frozenset(dtypes.NUMPY[name] for name in dtypes.ALL)


def call_on_gpu(
    definition: Definition,
    given: Mapping[str, Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    out: Any,
) -> Any:
    """`given` has a value or None for each of the operator's inputs."""
    pack: Any = None

    def prepare(values: dict[str, Any]) -> Any:
        nonlocal pack
        inputs = _converted(definition, values)
        first = next(iter(inputs.values()))
        if definition.any_dtype and first.dtype not in _KERNEL_DTYPES:
            plan, pack = _plan_on_words(definition, args, kwargs, first)
            return plan, [first], [(plan.layouts[0][0][:-1], first.dtype)]
        plan, pack = eager.plan_call(definition, args, kwargs, inputs)
        return plan, inputs.values(), plan.layouts

    try:
        target = get_target(kwargs.get("target", "cpu"))
    except ArgumentError as error:
        raise ArgumentError(f"{definition.name}: {error}") from None
    present = definition.flattened(
        {name: value for name, value in given.items() if value is not None}
    )
    results = calls.run(definition.name, target, present, out, prepare)
    return pack(results)


def _converted(definition: Definition, values: dict[str, Any]) -> dict[str, Any]:
    """With numbers and lists as NumPy arrays."""
    others = {name: value for name, value in values.items() if type(value) is not View}
    if not others:
        return values
    beside = [value.dtype.name for value in values.values() if type(value) is View]
    with definition.blamed():
        return values | arrays.as_arrays(others, beside, definition.unrounded)


def _plan_on_words(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any], view: View
) -> Any:
    """Move elements of a dtype that kernels lack as rows of unsigned words."""
    word = np.dtype(f"u{math.gcd(view.dtype.itemsize, 8)}")
    attributes = Call.of(definition, args, kwargs, [Spec(view.shape, word.name)]).attributes
    options = {name: value for name, value in kwargs.items() if name in RESERVED}
    shape = (*view.shape, view.dtype.itemsize // word.itemsize)
    words = replace(view, shape=shape, dtype=word, strides=None)
    return eager.plan_call(
        definition, (words,), {**attributes, **options}, {definition.inputs[0]: words}
    )
