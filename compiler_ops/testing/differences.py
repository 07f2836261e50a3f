"""Checks gradients against finite differences of a function that knows nothing of the compiler."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from compiler_ops import dtypes

Arrays = Mapping[str, np.ndarray]
Function = Callable[[Arrays], Sequence[np.ndarray]]
"""From some float64 inputs, by name, to all the results."""

# The second step is for a function that rounds to float32 on the way.
_STEPS = {2.0**-22: 1e-5, 2.0**-10: 4e-3}
_ROUNDING = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 8e-2}
_ENOUGH = 0.75


@dataclass(frozen=True)
class Probe:
    """A random direction for each input, and how a random weighting of the results changes along it."""

    upstream: Sequence[np.ndarray | None]
    """The weights. They are zero where a result has a kink or a jump, or is not finite."""
    directions: Arrays
    terms: Arrays
    """For each input, what each element of the results adds to the change."""
    errors: Mapping[str, float]
    is_finite: bool

    def disagreement(self, name: str, gradient: np.ndarray) -> str:
        """What is wrong with an input's gradient for those weights, if anything is."""
        direction, terms = self.directions[name], self.terms[name]
        if gradient.shape != direction.shape:
            return f"the gradient of {name} has shape {list(gradient.shape)}"
        with np.errstate(all="ignore"):
            own = gradient.astype(np.float64) * direction
        if not self.is_finite and not np.isfinite(own).all():
            return ""  # As in PyTorch, a weight of zero may have met an infinite slope.
        size = float(np.linalg.norm(terms) + np.linalg.norm(np.nan_to_num(own, posinf=0, neginf=0)))
        allowed = _ROUNDING[gradient.dtype.name] * (size + 1e-2) + self.errors[name]
        if abs(own.sum() - terms.sum()) <= allowed:
            return ""
        return (
            f"along a random direction, the gradient of {name} gives a slope of {own.sum():.9g}, and "
            f"finite differences give {terms.sum():.9g} within {allowed:.2g}"
        )


def probe(
    function: Function, inputs: Arrays, result_dtypes: Sequence[str], random: np.random.Generator
) -> Probe | None:
    """None if the function is too rough at these inputs for differences to tell anything."""
    point = {name: x.astype(np.float64) for name, x in inputs.items()}
    floats = [number for number, dtype in enumerate(result_dtypes) if dtype in dtypes.FLOATS]

    def flat(changes: Arrays) -> np.ndarray:
        results = function({name: np.asarray(x) for name, x in {**point, **changes}.items()})
        return np.concatenate([[], *(np.ravel(results[n]).astype(np.float64) for n in floats)])

    directions = {
        name: random.uniform(0.5, 1, x.shape) * random.choice([-1, 1], x.shape)
        for name, x in point.items()
    }
    with np.errstate(all="ignore"):
        middle, results = flat({}), list(map(np.asarray, function(point)))
        held = (results[n].dtype for n in floats if results[n].dtype.name in dtypes.FLOATS)
        epsilon = max((float(ml_dtypes.finfo(dtype).eps) for dtype in held), default=0)
        for step, roughness in _STEPS.items():
            slopes, doubts, is_smooth = {}, {}, np.isfinite(middle)
            for name, direction in directions.items():
                above, below = (flat({name: point[name] + s * direction}) for s in (step, -step))
                slopes[name] = (above - below) / (2 * step)
                doubts[name] = (
                    np.abs(above - 2 * middle + below) + epsilon * np.abs(middle)
                ) / step
                is_smooth &= doubts[name] <= roughness * (np.abs(slopes[name]) + 1)
            if is_smooth.sum() >= _ENOUGH * np.isfinite(middle).sum() > 0:
                break
        else:
            return None

    shapes = [result.shape for result in results]
    upstream: list[np.ndarray | None] = [None] * len(shapes)
    drawn = np.where(is_smooth, random.uniform(-1, 1, middle.size), 0)
    ends = np.cumsum([np.prod(shapes[number], dtype=int) for number in floats])
    parts = [
        part.reshape(shapes[number]).astype(dtypes.NUMPY[result_dtypes[number]])
        for number, part in zip(floats, np.split(drawn, ends[:-1]), strict=True)
    ]
    for number, part in zip(floats, parts, strict=True):
        upstream[number] = part
    weights = np.concatenate([part.ravel().astype(np.float64) for part in parts])[is_smooth]
    return Probe(
        upstream,
        directions,
        {name: weights * slope[is_smooth] for name, slope in slopes.items()},
        {
            name: 3 * float(np.linalg.norm(weights * doubt[is_smooth]))
            for name, doubt in doubts.items()
        },
        bool(np.isfinite(middle).all()),
    )
