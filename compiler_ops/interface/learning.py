"""Learns which extents of an eager call change, so that a stream of sizes takes few compiles.

The first shape gets its own kernel. After that, the extents that have changed are left open, unless
the operator cannot be traced so.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from compiler_ops.compiler import records
from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.fusion import MOST_PIECES
from compiler_ops.compiler.kernel import types_of
from compiler_ops.declaration.keys import frozen
from compiler_ops.declaration.open_extents import (
    OpenExtent,
    known_sizes,
    value_at,
    with_open_extents,
)
from compiler_ops.errors import ArgumentError, Error
from compiler_ops.interface.calls import Call, Shapes
from compiler_ops.interface.program import Program
from compiler_ops.lru import Lru
from compiler_ops.schedules.candidate import registered_for
from compiler_ops.schedules.pattern import Pattern

MAX_FAMILIES = 256
_MOST_KERNELS = 16

Axis = tuple[str, int]
"""An input's name, and one of its axes."""

Build = Callable[[Call, Program], Executable]


@dataclass(eq=False)
class _Kernel:
    call: Call
    """With its extents open."""

    program: Program
    executable: Executable

    def serves(self, call: Call) -> bool:
        """Whether its conditions hold, and the check made the same of the attributes."""
        if any(isinstance(self.call.specs[n].shape[k], OpenExtent) for n, k in _kept_fixed(call)):
            return False
        try:
            sizes = self.executable.sizes([spec.shape for spec in call.specs.values()])
        except ArgumentError:
            return False
        return _fixed_attributes(self.call, sizes) == _fixed_attributes(call, sizes)


@dataclass
class _Family:
    """Calls that differ only in their extents."""

    first: Mapping[Axis, int]
    classes: dict[Axis, Hashable] = field(default_factory=dict)
    """For each axis that has changed. Those that have always been equal have one class."""

    kernels: deque[_Kernel] = field(default_factory=lambda: deque(maxlen=_MOST_KERNELS))

    def note(self, sizes: Mapping[Axis, int]) -> None:
        changed = [
            axis for axis in sizes if axis in self.classes or sizes[axis] != self.first[axis]
        ]
        keys = [
            (self.classes.get(axis, ("was", self.first[axis])), sizes[axis]) for axis in changed
        ]
        self.classes = {axis: keys.index(key) for axis, key in zip(changed, keys, strict=True)}


_families: Lru[_Family] = Lru(MAX_FAMILIES)
forget = _families.clear


def learned(call: Call, build: Build) -> tuple[Program, Executable] | None:
    """A kernel with open extents for this call, or None if it should have its own."""
    # The parts of a long list are copied by a kernel that is open already.
    if has_own_choice(call) or len(call.specs) > MOST_PIECES:
        return None
    key, sizes = _family_key(call), _sizes_of(call)
    family = _families.get(key) or _families.put(key, _Family(sizes))
    for kernel in tuple(family.kernels):
        if kernel.serves(call):
            if kernel.program.nodes[0].trace.is_current:
                return kernel.program, kernel.executable
            with suppress(ValueError):  # Another thread has seen that too.
                family.kernels.remove(kernel)
    family.note(sizes)
    groups: dict[Hashable, list[Axis]] = {}
    kept = {family.classes.get(axis) for axis in _kept_fixed(call)}
    for axis in (axis for axis, own in family.classes.items() if own not in kept):
        if not isinstance(call.shapes[axis[0]][axis[1]], OpenExtent):
            groups.setdefault(family.classes[axis], []).append(axis)
    if traced := _most_open(call, list(groups.values())):
        opened, program = traced
        with suppress(Error):  # The fixed kernel says what is wrong, if it is wrong there too.
            kernel = _Kernel(opened, program, build(opened, program))
            if kernel.serves(call):
                family.kernels.appendleft(kernel)
                return program, kernel.executable
    return None


def has_own_choice(call: Call) -> bool:
    """Whether the user chose how to run this shape: by name, by a schedule or by a tuning record."""
    request, definition = call.request, call.definition
    if request.schedule is not None or request.knobs:
        return True
    for candidate in registered_for(request.target):
        if not candidate.built_in and candidate.operator in (None, definition):
            return True
    if not records.any_in_use():
        return False
    start = f"{types_of([*call.specs.values()])} {definition.name}("
    return records.any_starts_with(start, request.target.kind)


def opened_over(call: Call, others: Sequence[Call]) -> Call:
    """The call with the extents open in which the others differ from it."""
    family = _Family(_sizes_of(call))
    for other in others:
        if _family_key(other) != _family_key(call):
            raise ArgumentError(
                f"{call.definition.name}: a typical call has {types_of([*other.specs.values()])}; "
                "expected the ranks, dtypes, filters and attributes of the first"
            )
        family.note(_sizes_of(other))
    names = {axis: f"n{number}" for axis, number in family.classes.items()}
    return call.opened(_shapes_with(call, names)) if names else call


def _most_open(call: Call, groups: Sequence[Sequence[Axis]]) -> tuple[Call, Program] | None:
    """All the groups open; or else those that can be, since Python uses the others."""
    traced = _traced(call, groups) if groups else None
    if traced or len(groups) < 2:
        return traced
    free = [group for group in groups if _traced(call, [group])]
    return _traced(call, free) if 0 < len(free) < len(groups) else None


def _traced(call: Call, groups: Sequence[Sequence[Axis]]) -> tuple[Call, Program] | None:
    names = {axis: f"n{number}" for number, group in enumerate(groups) for axis in group}
    shapes = _shapes_with(call, names)
    sizes: dict[str, int] = {}
    for name, spec in call.specs.items():
        pairs = zip(shapes[name], spec.shape, strict=True)
        sizes |= {str(extent): size for extent, size in pairs if isinstance(extent, OpenExtent)}
    try:
        with known_sizes(sizes):
            opened = call.opened(shapes)
            program = opened.program()
    except Error:
        return None
    fixed = call.program({name: spec.shape for name, spec in call.specs.items()})
    found = [(x.type(), [value_at(e, sizes) for e in x.shape()]) for x in program.outputs]
    is_alike = found == [(x.type(), x.shape()) for x in fixed.outputs]
    is_met = all(each.holds_at(sizes) for each in program.nodes[0].trace.assumptions)
    return (opened, program) if is_alike and is_met else None


def _shapes_with(call: Call, names: Mapping[Axis, str]) -> Shapes:
    return {
        name: tuple(
            OpenExtent.named(names[name, k]) if (name, k) in names and isinstance(e, int) else e
            for k, e in enumerate(shape)
        )
        for name, shape in call.shapes.items()
    }


def _family_key(call: Call) -> Hashable:
    definition = call.definition
    types = [
        (name, spec.dtype, spec.shape if name in definition.fixed_shapes else spec.ndim)
        for name, spec in call.specs.items()
    ]
    layout = *call.strides.items(), call.order
    return definition, call.request.target, *types, call.fixed_attributes, *layout


def _sizes_of(call: Call) -> dict[Axis, int]:
    return {(name, k): e for name, spec in call.specs.items() for k, e in enumerate(spec.shape)}


def _kept_fixed(call: Call) -> list[Axis]:
    """The last axes of arrays with many short rows, unless the operator never sees rows."""
    length, count = call.request.target.short_rows
    found = [
        (name, spec.ndim - 1)
        for name, spec in call.specs.items()
        if math.prod(spec.shape[:-1]) > count and spec.shape[-1] < length
        if not isinstance(call.shapes[name][-1], OpenExtent)
    ]
    is_alike = len({spec.shape for spec in call.specs.values()}) == 1
    return [] if found and is_alike and call.usual_pattern == Pattern.ELEMENTWISE else found


def _fixed_attributes(call: Call, sizes: Mapping[str, int]) -> Hashable:
    values = [x for name, x in call.attributes.items() if name not in call.scalars]
    return frozen(with_open_extents(values, lambda extent: value_at(extent, sizes)))
