"""Turns a sample into one with open extents, and into smaller calls for the same kernel."""

import random
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.spec import Spec

Arrays = Mapping[str, np.ndarray]


def arrays_of(definition: Definition, sample: Sample) -> dict[str, np.ndarray]:
    """Its inputs, or none unless each is an array of a dtype that kernels have."""
    inputs, _ = definition.bind(sample.args, sample.kwargs)
    is_plain = all(type(x) is np.ndarray and x.dtype.name in dtypes.ALL for x in inputs.values())
    return inputs if is_plain else {}


def sizes_in(definition: Definition, inputs: Arrays) -> list[int]:
    """Those that may be open. Axes of one size share a name, and 1 stays, since it may broadcast."""
    free = (x for name, x in inputs.items() if name not in definition.fixed_shapes)
    return [*dict.fromkeys(size for x in free for size in x.shape if size != 1)]


def with_open_extents(definition: Definition, sample: Sample, sizes: Sequence[int]) -> Sample:
    def spec(name: str, x: np.ndarray) -> Spec:
        opened = () if name in definition.fixed_shapes else sizes
        return Spec(tuple(f"n{size}" if size in opened else size for size in x.shape), x.dtype.name)

    inputs = arrays_of(definition, sample)
    return with_inputs(definition, sample, {name: spec(name, x) for name, x in inputs.items()})


def cropped(
    definition: Definition, sample: Sample, sizes: Sequence[int], chooser: random.Random
) -> Iterator[Sample]:
    """With one extent cut to 0, to 1 or by one, and then with all cut at random. Not all are valid."""
    cuts = [{size: new} for size in sizes for new in (0, 1, size - 1) if 0 <= new < size]
    cuts += [{size: chooser.randint(min(2, size), size) for size in sizes} for _ in range(4)]
    for cut in chooser.sample(cuts, len(cuts)):
        inputs = {
            name: x
            if name in definition.fixed_shapes
            else x[*(slice(cut.get(n)) for n in x.shape), ...].copy()
            for name, x in arrays_of(definition, sample).items()
        }
        yield with_inputs(definition, sample, inputs)


def with_inputs(definition: Definition, sample: Sample, inputs: Mapping[str, object]) -> Sample:
    grouped = definition.grouped(inputs)
    args = [grouped.get(name) for name in definition.inputs[: len(sample.args)]]
    kwargs = {name: grouped.get(name, value) for name, value in sample.kwargs.items()}
    return Sample(*args, *sample.args[len(args) :], **kwargs)
