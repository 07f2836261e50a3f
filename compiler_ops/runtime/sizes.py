"""Works out a plan's open extents from the shapes of a call, and says which of them is wrong."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from compiler_ops.declaration.spec import describe
from compiler_ops.errors import ArgumentError
from compiler_ops.targets.execution_plan import ExecutionPlan
from compiler_ops.targets.extents import (
    Extent,
    bind_extents,
    evaluate,
    extent_names,
    names_in,
    text_of,
)

Shapes = Sequence[tuple[int, ...]]

_TRIED_SIZES = 128


def sizes_for(plan: ExecutionPlan, shapes: Shapes) -> dict[str, int]:
    """The value of each open extent, if the inputs agree on them and they meet every condition."""
    for tensor, shape in zip(plan.inputs, shapes, strict=True):
        if len(shape) != len(tensor.shape):
            expected = describe(list(map(text_of, tensor.shape)), "")
            raise ArgumentError(
                f"{plan.name}: {tensor.name} has shape {list(shape)}; expected {expected}"
            )
    sizes = bind_extents(plan.inputs, shapes)
    for tensor, shape in zip(plan.inputs, shapes, strict=True):
        if shape != tensor.shape_for(sizes):
            pairs = list(zip(tensor.shape, shape, tensor.shape_for(sizes), strict=True))
            known = [e if isinstance(e, int) else f"{text_of(e)}={size}" for e, _, size in pairs]
            reasons = _origins(plan, shapes, (e for e, given, size in pairs if given != size))
            raise ArgumentError(
                f"{plan.name}: {tensor.name} has shape {list(shape)}; expected {describe(known, '')}"
                + f", as {reasons}" * bool(reasons)
            )
    for condition in plan.conditions:
        if not condition.holds_at(sizes):
            reasons = _origins(plan, shapes, (condition.left, condition.right))
            raise ArgumentError(f"{plan.name}: {reasons}; {condition}")
    # Fused loops multiply their extents, so two negative ones would run.
    for stage in plan.stages:
        if min(shape := stage.shape_for(sizes), default=0) < 0:
            raise ArgumentError(
                f"{plan.name}: {_origins(plan, shapes, stage.shape)}, and the stage {stage.name} "
                f"would have shape {list(shape)}; expected larger inputs"
            )
    return sizes


def working_sizes(plan: ExecutionPlan, elements: int) -> dict[str, int]:
    """Sizes that meet the conditions if a short search finds any, with about so large a product."""
    names = extent_names(plan.inputs)
    start = max(2, round(elements ** (1 / max(len(names), 1))))
    stated = (side for c in plan.conditions for side in (c.left, c.right) if isinstance(side, int))
    tried = [*range(start, start + _TRIED_SIZES), *stated, *(2**n for n in range(12))]

    def broken(sizes: Mapping[str, int]) -> int:
        shapes = (stage.shape_for(sizes) for stage in plan.stages)
        failed = sum(not condition.holds_at(sizes) for condition in plan.conditions)
        return failed + sum(min(shape, default=0) < 0 for shape in shapes)

    best = dict.fromkeys(names, start)
    for _ in names:
        if broken(best):
            alone = (best | {name: size} for name, size in itertools.product(names, tried))
            together = (dict.fromkeys(names, size) for size in tried)
            choices = (best, *alone, *together)
            best = min(choices, key=lambda sizes: (broken(sizes), math.prod(sizes.values())))
    return best


def _origins(plan: ExecutionPlan, shapes: Shapes, extents: Iterable[Extent]) -> str:
    """Where the names in some extents got their values."""
    sizes, found = bind_extents(plan.inputs, shapes), []
    wanted = [*dict.fromkeys(name for extent in extents for name in names_in(extent))]
    for tensor, shape in zip(plan.inputs, shapes, strict=True):
        if own := [name for name in wanted if name in tensor.shape]:
            values = " and ".join(f"{name} is {evaluate(name, sizes)}" for name in own)
            found.append(f"{tensor.name} has shape {list(shape)}, so {values}")
            wanted = [name for name in wanted if name not in own]
    return ", and ".join(found)
