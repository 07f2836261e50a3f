"""Checks an operator's derived gradient, on one sample, against finite differences of its reference."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Sample, as_tuple, with_padding
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.gradient import grad
from compiler_ops.interface.operator import Operator
from compiler_ops.targets.base import Target
from compiler_ops.testing import resizing
from compiler_ops.testing.differences import Arrays, Probe, probe

_LARGEST = 8


def float_inputs(operator: Operator, sample: Sample) -> dict[str, np.ndarray]:
    inputs, _ = operator.definition.bind(sample.args, sample.kwargs)
    arrays = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray)}
    return {name: x for name, x in arrays.items() if x.dtype.name in dtypes.FLOATS}


def can_vary(operator: Operator, sample: Sample) -> bool:
    """Whether the call takes a float and gives one, and so has a gradient to check."""
    if operator.definition.mutates or not any(
        x.size for x in float_inputs(operator, sample).values()
    ):
        return False
    results = as_tuple(operator.infer(*sample.args, **sample.kwargs))
    return any(x.dtype in dtypes.FLOATS and 0 not in x.shape for x in results)


def check_gradient(operator: Operator, sample: Sample, target: str | Target, seed: int = 0) -> bool:
    """Raise `AssertionError` if it is wrong. False if the sample gives nothing to compare."""
    if not can_vary(operator, sample):
        return False
    definition, random = operator.definition, np.random.default_rng(seed)
    inputs, floats = definition.bind(sample.args, sample.kwargs)[0], float_inputs(operator, sample)
    results = as_tuple(operator.infer(*sample.args, **sample.kwargs))

    def call_with(changed: Arrays) -> Sample:
        return resizing.with_inputs(definition, sample, inputs | dict(changed))

    def reference(changed: Arrays) -> Sequence[np.ndarray]:
        call = call_with({name: x.copy() for name, x in changed.items()})
        with warnings.catch_warnings(action="ignore"):
            found = as_tuple(definition.reference(*call.args, **call.kwargs))
        return [with_padding(x, spec.shape) for x, spec in zip(found, results, strict=True)]

    def probed_at(point: Arrays) -> Probe | None:
        with suppress(TypeError, ValueError, IndexError):  # The reference need not take float64.
            return probe(reference, point, [x.dtype for x in results], random)
        return None

    def runs(point: Arrays) -> bool:
        """The operator may have conditions on values."""
        with suppress(ArgumentError):
            call = call_with(point)
            if operator.compile(*call.args, **call.kwargs).kernels[0].checks:
                operator(*call.args, **call.kwargs)
            return True
        return False

    found = _best(
        (point, probed_at(point)) for point in _ordinary_points(floats, random) if runs(point)
    )
    if found is None:
        return False
    point, probed = found
    call, backward = call_with(point), grad(operator)
    given, attributes = definition.bind(call.args, call.kwargs)
    options: dict[str, Any] = {backward.backward.wrt: [*point], "target": target}
    gradients = backward(probed.upstream, **definition.grouped(given), **attributes, **options)
    for name, gradient in zip(point, gradients, strict=True):
        if gradient.dtype != point[name].dtype:
            raise AssertionError(f"the gradient of {name} has dtype {gradient.dtype}")
        if fault := probed.disagreement(name, gradient):
            raise AssertionError(fault)
    return True


def _best(tries: Iterator[tuple[Arrays, Probe | None]]) -> tuple[Arrays, Probe] | None:
    """The first at which every result is finite, or else the first that tells anything."""
    first = None
    for point, probed in tries:
        if probed is not None and probed.is_finite:
            return point, probed
        if probed is not None and first is None:
            first = point, probed
    return first


def _ordinary_points(inputs: Arrays, random: np.random.Generator) -> Iterator[Arrays]:
    """The sample's inputs with no ties, zeros or special values; then moved into smaller domains."""

    def ordinary(x: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            wide = x.astype(np.float64)
        is_usual = (np.abs(wide) <= _LARGEST) & (np.abs(wide) > 1e-3)
        spare = random.uniform(0.01, 0.1, x.shape)
        return np.where(is_usual, wide * random.uniform(0.95, 0.99, x.shape), spare)

    usual = {name: ordinary(x) for name, x in inputs.items()}
    domains: list[Callable[[np.ndarray], np.ndarray]] = [
        lambda x: x,
        lambda x: np.abs(x) / (_LARGEST + 1) + 0.05,
        lambda x: np.abs(x) + 1.05,
    ]
    for moved in domains:
        yield {name: np.asarray(moved(x)).astype(inputs[name].dtype) for name, x in usual.items()}
