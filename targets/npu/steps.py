"""How a core counts its tiles, and how much of each is in use."""

import functools
import math
from collections.abc import Sequence

from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.linear import Apply, Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import Nest, NestAxis
from compiler_ops.targets.npu.tiles import Section


class Steps:
    """A nest's serial loops as one loop, so that one pipeline runs through them all."""

    def __init__(self, nest: Nest) -> None:
        self.step = tir.variable("step")
        self.extents: dict[NestAxis, Linear] = {axis: axis.extent for axis in nest.tile}
        self.lengths: list[NestAxis] = []
        """Stands for the variables that hold a short tile's extents, which each step sets."""
        self._lets: list[tir.Let] = []
        guards = _strongest(self._shorten_tile(nest, list(nest.guards)))
        counts = [axis.extent for axis in nest.steps]
        self.before: list[tir.Statement] = []
        """What the pipeline needs to have been worked out."""
        for number, axis in enumerate(nest.steps):
            others = [other for other in nest.steps if other is not axis]
            own = [
                guard
                for guard in guards
                if (axis.stride(guard) or 0) < 0 and not any(other.moves(guard) for other in others)
            ]
            ends = _strongest([*own, axis.extent - axis.variable])
            if own:
                count = functools.reduce(Linear.minimum, (_trips(end, axis) for end in ends))
                guards = [guard for guard in guards if guard not in own]
            else:
                count = axis.extent
            # A reduction of no terms still takes one step, to start and store its results.
            if axis.reduces and count.bounds[0] < 1:
                guards += ends
                count = count.maximum(1)
            elif number > 0:
                count = count.maximum(0)
            counts[number] = count
            if count.value is None and (axis.reduces or len(nest.steps) > 1):
                counts[number] = tir.variable(f"{tir.name_of(axis.variable)}s", *count.bounds)
                self.before.append(tir.Let(counts[number], count))
        self.count = math.prod(counts, start=Linear(1))
        inner, lets = Linear(1), []
        for axis, count in reversed(list(zip(nest.steps, counts, strict=True))):
            turns = self.step // inner
            lets.append(tir.Let(axis.variable, turns if axis is nest.steps[0] else turns % count))
            inner = inner * count
        self._lets = [*reversed(lets), *self._lets]
        reduced = [pair for pair in zip(nest.steps, counts, strict=True) if pair[0].reduces]
        every = (nest.cores, *nest.steps)
        reducing = [axis for axis in every if axis.reduces]
        self.has_terms = _open(guards)
        has_results = [g for g in guards if not any(axis.moves(g) for axis in reducing)]
        self.is_first = _open([Linear(1) - axis.variable for axis, _ in reduced])
        self.is_last = _open([*has_results, *(a.variable - count + 2 for a, count in reduced)])

    def _shorten_tile(self, nest: Nest, guards: list[Linear]) -> list[Linear]:
        """Turn the guards on the tile's axes into its extents, and return what is left to test."""
        for axis in nest.tile:
            own = [guard for guard in guards if axis.moves(guard)]
            length = axis.extent
            for guard in own:
                if (axis.stride(guard) or 0) >= 0 or sum(a.moves(guard) for a in nest.tile) > 1:
                    raise UnsupportedError(f"a guard of {nest.name} cuts its tile obliquely")
                guards[guards.index(guard)] = guard - axis.variable * (axis.stride(guard) or 0)
                length = _trips(guard, axis).minimum(length)
            if own:
                name = "columns" if axis is nest.tile[-1] else "rows"
                self.extents[axis] = tir.variable(name, 1, axis.size)
                self.lengths.append(NestAxis(self.extents[axis], axis.extent, False))
                self._lets.append(tir.Let(self.extents[axis], length))
        return guards

    def pipeline(
        self, slots: int, parts: Sequence[tuple[Sequence[Linear], Section]]
    ) -> tir.Pipeline:
        """Each section runs in the steps where its conditions are all positive."""

        def stage(name: str) -> tir.Body:
            body: list[tir.Statement] = []
            for conditions, section in parts:
                if statements := tuple(getattr(section, name)):
                    body += [tir.If(tuple(conditions), statements)] if conditions else statements
            for let in reversed(self._lets):
                if uses(body, let.variable):
                    body.insert(0, let)
            return tuple(body)

        return tir.Pipeline(
            self.step, self.count, slots, *map(stage, ("loads", "compute", "stores"))
        )


def uses(body: Sequence[tir.Statement], variable: Linear) -> bool:
    symbol = tir.symbol_of(variable)
    return any(symbol in index.symbols for index in tir.find(body, Linear))


def _trips(guard: Linear, axis: NestAxis) -> Linear:
    """How many values of `axis` keep a falling `guard` positive."""
    slope = axis.stride(guard) or 0
    return (guard - axis.variable * slope - slope - 1) // -slope


def _strongest(guards: Sequence[Linear]) -> list[Linear]:
    """Without those that another implies, as when the last tile's guard covers the cores'."""
    plain = list(dict.fromkeys(map(_without_division, guards)))
    return [
        guard
        for guard in plain
        if not any(other != guard and (guard - other).bounds[0] >= 0 for other in plain)
    ]


def _without_division(guard: Linear) -> Linear:
    """`x + m // d` is positive just when `d * (x - 1) + m + 1` is."""
    for atom, weight in guard.terms.items():
        if isinstance(atom, Apply) and atom.op == "floordiv" and weight == 1 and atom.right.value:
            rest = guard - Linear(0, [(atom, 1)])
            return _without_division((rest - 1) * atom.right + atom.left + 1)
    return guard


def _open(conditions: Sequence[Linear]) -> list[Linear]:
    return list(dict.fromkeys(c for c in conditions if c.bounds[0] <= 0))
