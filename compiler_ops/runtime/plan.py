"""Runs compiled kernels on arrays whose shapes are all known. This is the hot path of a call."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.runtime.arrays import allocator, is_direct, is_torch, view_of
from compiler_ops.runtime.overwriting import Overwriting
from compiler_ops.targets.base import ALL_HOLD, Layout


@dataclass(frozen=True, slots=True)
class Step:
    """One kernel. Its arguments are slots: positions in the list of a call's values."""

    run: Callable[..., int]
    arguments: Callable[[list[Any]], Sequence[Any]]
    writes: tuple[tuple[int, Callable[[], np.ndarray]], ...]
    frees: tuple[int, ...]
    fail: Callable[[int, Sequence[np.ndarray]], NoReturn]
    views: tuple[tuple[int, int, Callable[[np.ndarray], np.ndarray]], ...] = ()
    """For each that it takes, its slot, that of its home, and what makes it out of that."""


@dataclass(slots=True)
class BoundPlan:
    """An execution plan for one set of shapes.

    The slots of a call hold its inputs and then `rest`: constants, scalars and None for results.
    """

    name: str
    steps: tuple[Step, ...]
    rest: tuple[Any, ...]
    results: tuple[int, ...]
    layouts: tuple[Layout, ...]
    writes_directly: bool
    """False if a result may be written before a later kernel finds a bad value."""
    overwriting: Overwriting | None = None
    linked: Callable[[], Any] = lambda: None
    """Gives the same plan as one that can run on bare addresses, if the target has such plans."""
    direct: tuple[Callable[[], np.ndarray], ...] | None = field(init=False, default=None)
    """The results' allocators, if one kernel takes every slot in order, as in most eager calls."""

    def __post_init__(self) -> None:
        if len(self.steps) == 1 and self.results and not self.steps[0].views:
            slots, allocators = zip(*self.steps[0].writes, strict=True)
            every_slot = list(range(slots[0] + len(self.rest)))
            has_constants = self.rest[0] is not None
            if (
                not has_constants
                and slots == self.results
                and [*self.steps[0].arguments(every_slot)] == every_slot
            ):
                self.direct = allocators

    def run(
        self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        """Compute the results; `outs`, if given, are their memory."""
        if self.direct is not None:
            step = self.steps[0]
            results = [*outs] if outs else [*map(operator.call, self.direct)]
            status = step.run(*inputs, *results, *self.rest[len(results) :])
            return results if status == ALL_HOLD else step.fail(status, inputs)
        values = [*inputs, *self.rest]
        for number, out in enumerate(outs):
            values[self.results[number]] = out
        for step in self.steps:
            for slot, allocate in step.writes:
                if values[slot] is None:
                    values[slot] = allocate()
            for slot, home, view in step.views:
                values[slot] = view(values[home])
            status = step.run(*step.arguments(values))
            if status != ALL_HOLD:
                step.fail(status, inputs)
            for slot in step.frees:
                values[slot] = None
        return list(map(values.__getitem__, self.results))

    def repeater(self, inputs: Sequence[np.ndarray]) -> Callable[[int], None]:
        """For timing: a function that runs so many times, with all memory set up before."""
        outs = [allocator(*layout)() for layout in self.layouts]

        def repeat(runs: int) -> None:
            for _ in range(runs):
                self.run(inputs, outs)

        return repeat

    def run_into(self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray]) -> None:
        """Compute the results into arrays of the right layouts, which may overlap the inputs."""
        if self.overwriting and (own := self.overwriting.instead(inputs, outs, is_same, apart)):
            own[0].run_into(*own[1:])
            return
        if self.writes_directly and _are_free(outs, inputs):
            self.run(inputs, outs)
            return
        for result, out in zip(self.run(inputs), outs, strict=True):
            np.copyto(out, result)


def view_at(layout: Layout, offset: int, strides: Sequence[int], home: np.ndarray) -> np.ndarray:
    """The `offset` and the `strides` are in bytes. With no strides it is contiguous."""
    memory = home.reshape(-1).view(np.uint8)
    return (
        np.ndarray(*layout, memory, offset, strides or None)
        if all(layout[0])
        else allocator(*layout)()
    )


def destinations(name: str, out: Any, layouts: Sequence[Layout]) -> list[np.ndarray]:
    """Check a call's `out`: one array for each result, or just the array if there is one."""
    given = items_of(name, out, len(layouts))
    views: list[np.ndarray] = []
    for number, view in enumerate(given):
        if (
            type(view) is not np.ndarray
            or (view.shape, view.dtype) != layouts[number]
            or not view.flags.writeable
        ):
            view = _checked_view(
                f"{name}: out" + f"[{number}]" * (len(given) > 1), view, layouts[number]
            )
        for earlier in views:
            if _may_overlap(view, earlier) and np.shares_memory(view, earlier):
                raise ArgumentError(
                    f"{name}: out[{number}] shares memory with another; expected separate arrays"
                )
        views.append(view)
    return views


def items_of(name: str, out: Any, count: int) -> Sequence[Any]:
    given = out if isinstance(out, (tuple, list)) else (out,)
    if len(given) != count:
        raise ArgumentError(
            f"{name}: out has {len(given)} items; expected {count}, one for each result"
        )
    return given


def require_layout(label: str, found: Layout, expected: Layout) -> None:
    if found != expected:
        texts = [f"{dtype.name}{list(shape)}" for shape, dtype in (found, expected)]
        raise ArgumentError(f"{label} is {texts[0]}; expected {texts[1]}")


def place_of(name: str, position: int, shape: tuple[int, ...]) -> str:
    """An element of an input, for a message."""
    place = ", ".join(map(str, np.unravel_index(position, shape)))
    return f"row {place} of {name}" if len(shape) == 1 else f"{name}[{place}]" if place else name


def is_same(out: np.ndarray, array: np.ndarray) -> bool:
    """Whether `out` is just the memory of this input, which has its shape."""
    is_whole = out is array or (is_direct(out) and out.ctypes.data == array.ctypes.data)
    return is_whole and is_direct(array)


def apart(array: np.ndarray, target: np.ndarray) -> np.ndarray:
    return array.copy() if _may_overlap(array, target) else array


def _checked_view(label: str, item: Any, layout: Layout) -> np.ndarray:
    view = view_of(label, item)
    if view is None:
        raise ArgumentError(f"{label} is {brief(item)}; expected an array")
    require_layout(label, (view.shape, view.dtype.newbyteorder("=")), layout)
    if is_torch(item) and (item.is_neg() or item.is_conj()):  # The view is of a copy.
        raise ArgumentError(f"{label} is lazily negated or conjugated; expected a plain tensor")
    if not view.flags.writeable:
        raise ArgumentError(f"{label} is read-only; expected a writable array")
    return view


def _are_free(outs: Sequence[np.ndarray], inputs: Sequence[np.ndarray]) -> bool:
    """Whether a kernel can write straight into `outs`."""
    for out in outs:
        if not is_direct(out):
            return False
        for array in inputs:
            if _may_overlap(out, array):
                return False
    return True


def _may_overlap(a: np.ndarray, b: np.ndarray) -> bool:
    if a.base is None and b.base is None:  # Each owns its memory.
        return a is b
    return np.may_share_memory(a, b)
