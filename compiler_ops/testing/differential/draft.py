"""A random program while it is being written. Each step is evaluated as it is added."""

import ast
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from compiler_ops import dtypes
from compiler_ops.testing.differential.evaluator import MAX_ELEMENTS, Evaluator
from compiler_ops.testing.differential.functions import Accuracy
from compiler_ops.testing.differential.inputs import FLAVOURS
from compiler_ops.testing.differential.program import RUN_TIME_EXTENT, Meaningless

_SIZES = (
    *(1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65),
    *(80, 100, 127, 128, 129, 255, 256, 257, 511, 1000, 1025, 4099, 8192, 20011, 70001),
)


@dataclass(frozen=True)
class Extent:
    """As text too, in terms of the program's sizes, so that the shrinker can change those."""

    text: str
    value: int

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Named:
    """A tensor of the draft."""

    name: str
    dtype: str
    shape: tuple[Extent, ...]

    def __str__(self) -> str:
        return self.name

    def at(self, indices: Sequence[object]) -> str:
        return f"{self.name}[{', '.join(map(str, indices)) or '()'}]"


class Draft:
    def __init__(self, seed: int, allowed: Sequence[str], accuracy: Accuracy) -> None:
        self.random = random.Random(seed)
        self.as_graph = self.chance(0.45)
        self.allowed = allowed
        self.budget = self.random.choices((300, 5000, 60_000, 400_000), (8, 8, 3, 1))[0]
        """About how many elements a stage may have."""
        self.steps: dict[str, str] = {}
        self.tensors: list[Named] = []
        self._evaluator = Evaluator(accuracy)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def dtype(self, among: Sequence[str] = dtypes.ALL) -> str:
        choices = [dtype for dtype in self.allowed if dtype in among]
        weights = [{"float32": 9, "int32": 3, "float16": 2}.get(dtype, 1) for dtype in choices]
        return self.random.choices(choices, weights)[0]

    def size(self, beside: Sequence[Extent] = (), most: float = math.inf) -> Extent:
        room = self.budget / math.prod(max(extent.value, 1) for extent in beside)
        fitting = [size for size in _SIZES if size <= min(most, max(room, 3))]
        fitting = fitting[-6:] if self.chance(0.3) else fitting
        return self.size_of(0 if self.chance(0.012) else self.random.choice(fitting))

    def size_of(self, value: int) -> Extent:
        name = f"d{len(self.steps)}"
        self.define(name, str(value))
        return Extent(name, value)

    def shape(self, rank: int) -> list[Extent]:
        shape: list[Extent] = []
        for later in reversed(range(rank)):
            shape.append(self.size([*shape, *[Extent("", 2)] * later]))
        self.random.shuffle(shape)
        return shape

    def axis_of(self, x: Named) -> int:
        if not x.shape:
            raise Meaningless("it has no axis")
        return self.random.randrange(len(x.shape))

    def extent(self, text: str) -> Extent:
        return Extent(text, eval(text, self._evaluator.names))

    def define(self, name: str, text: str) -> None:
        self._evaluator.run(name, ast.parse(text, mode="eval").body)
        self.steps[name] = text

    def given(
        self, dtype: str, shape: Sequence[object], flavour: str = "", constant: float = 0.2
    ) -> Named:
        """A new input, or with the chance `constant` a constant of a graph."""
        extents = [self.extent(str(extent)) for extent in shape]
        if any(RUN_TIME_EXTENT in e.text and e.text != RUN_TIME_EXTENT for e in extents):
            raise Meaningless("an input's extent cannot be computed at run time")
        flavour = flavour or self.random.choices(FLAVOURS, (4, 3, 3, 1, 1))[0]
        call = "constant" if self.as_graph and self.chance(constant) else "given"
        seed = self.random.randrange(100)
        return self._add(f"{call}({dtype!r}, {listed(shape)}, {flavour!r}, {seed})", extents)

    def step(self, text: str, known: Sequence[Extent], is_telling: bool = False) -> Named:
        """A computed tensor, unless a comparison with it would say little.

        Its extents take their text from the `known` ones that have their value.
        """
        tensor = self._add(text, known)
        values = self._evaluator.names[tensor.name].values
        if is_telling or math.prod(values.shape) > MAX_ELEMENTS:
            return tensor
        with np.errstate(all="ignore"):
            telling = np.broadcast_to(values.is_narrow & ~values.is_nan, values.shape)
        is_flat = telling.size > 8 and values.low.min() == values.low.max()
        if telling.size and (telling.mean() < 0.6 or (is_flat and self.chance(0.9))):
            raise Meaningless("its values are mostly vague, NaN or alike")
        return tensor

    @property
    def is_out_of_bounds(self) -> bool:
        """Whether a step reads outside a tensor at an index from data, so that a run must fail."""
        return not self._evaluator.out_of_bounds.isdisjoint(self.steps)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo what was added, if it turns out meaningless."""
        steps, tensors = dict(self.steps), list(self.tensors)
        try:
            yield
        except Meaningless:
            self.steps, self.tensors = steps, tensors

    def _add(self, text: str, known: Sequence[Extent]) -> Named:
        name = f"x{len(self.tensors)}"
        self.define(name, text)
        values = self._evaluator.names[name].values
        if tuple(extent.value for extent in known) != values.shape:
            by_value = {extent.value: extent for extent in known}
            known = [
                by_value.get(value, Extent(f"size({name}, {axis})", value))
                for axis, value in enumerate(values.shape)
            ]
        self.tensors.append(Named(name, values.dtype, tuple(known)))
        return self.tensors[-1]


def listed(items: Sequence[object]) -> str:
    return f"[{', '.join(map(str, items))}]"
