"""Any built-in operator as a step of a random program, on one of its own samples.

Its inputs come through a move that fuses into it, and random steps go on from its result.
"""

from typing import Any

import numpy as np

from compiler_ops.declaration.samples import (
    Maker,
    Sample,
    Tolerance,
    as_tuple,
    usual_tolerance,
    with_padding,
)
from compiler_ops.graph import TrimmedVariable
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.testing.differential.program import Meaningless
from compiler_ops.testing.differential.ranges import Range
from compiler_ops.testing.sampling import map_arrays, samples_of


def sample_of(name: str, dtype: str, number: int, seed: int) -> Sample:
    samples, _ = samples_of(built_in_operators()[name], Maker(dtype, seed))
    return samples[number % len(samples)]


def result_of(results: Any, seed: int) -> Any:
    """Of one whose length depends on data, the padded tensor, which later steps can read."""
    chosen = as_tuple(results)[seed % len(as_tuple(results))]
    return chosen.untrimmed()[0] if isinstance(chosen, TrimmedVariable) else chosen


def expected(name: str, dtype: str, number: int, seed: int) -> Range:
    """What the operator's NumPy reference gives, within its own tolerance."""
    operator, sample = built_in_operators()[name], sample_of(name, dtype, number, seed)
    copied = map_arrays(sample, np.copy)
    references = as_tuple(operator.definition.reference(*copied.args, **copied.kwargs))
    spec = result_of(operator.infer(*sample.args, **sample.kwargs), seed)
    reference = Range.of(with_padding(result_of(references, seed), spec.shape))
    if not reference.is_float:
        return reference
    if 0 in spec.shape:
        raise Meaningless("there is nothing to go on from")
    allowed = (operator.definition.tolerance or usual_tolerance)(spec.dtype, sample)
    if not isinstance(allowed, Tolerance):
        allowed = result_of(allowed, seed)
    bounds = Range(spec.dtype, *reference.parts)
    if allowed.relative or allowed.absolute:
        bounds = bounds.widened(allowed.relative, allowed.absolute)
    return bounds.rounded(spec.dtype).with_either_zero(not allowed.signed_zeros)
