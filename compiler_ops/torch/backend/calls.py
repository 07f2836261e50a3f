"""Runs a compiled segment on PyTorch's tensors and threads. This is the hot path of a call."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from compiler_ops.compiler.executable import Executable
from compiler_ops.importers.torch.tensors import inverse
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays
from compiler_ops.runtime.linked import LinkedPlan
from compiler_ops.torch.library import on_pytorch_threads

_CPU = torch.device("cpu")


class Argument(NamedTuple):
    kind: str
    """A "tensor", a "number" that becomes a 0-d one, or a "size" that an empty one carries."""

    dtype: torch.dtype = torch.bool
    order: tuple[int, ...] | None = None
    """Of a tensor's axes in memory, unless that is row-major. The program takes them so."""

    def as_tensor(self, value: Any) -> torch.Tensor:
        if self.kind == "tensor":
            return value.permute(self.order)
        if self.kind == "number":
            return torch.scalar_tensor(value, dtype=self.dtype, device=_CPU)
        return torch.empty((value, 0), dtype=self.dtype, device=_CPU)


class Result(NamedTuple):
    dtype: torch.dtype
    order: tuple[int, ...]
    strides: tuple[int, ...] | None
    """PyTorch's own, if they are fixed. They may differ from ours along an axis of 1."""

    def layout(self, stored: Sequence[int]) -> tuple[list[int], Sequence[int]]:
        """The shape and the strides, given the shape in the order of memory."""
        back = inverse(self.order)
        steps = [math.prod(max(n, 1) for n in stored[axis + 1 :]) for axis in back]
        return [stored[axis] for axis in back], self.strides or steps


class _Plan(NamedTuple):
    linked: LinkedPlan | None
    layouts: list[tuple[list[int], Sequence[int], torch.dtype]]


class SegmentCall:
    def __init__(
        self,
        executable: Executable,
        arguments: Sequence[Argument],
        results: Sequence[Result],
        device: torch.device,
        updated: Sequence[int] = (),
    ) -> None:
        """`updated` are the positions of the arguments that the executable changes."""
        self._updated = updated
        self.executable, self._results, self._device = executable, results, device
        self._arguments, self._dtypes = arguments, [argument.dtype for argument in arguments]
        self._changed = [(n, a) for n, a in enumerate(arguments) if a.kind != "tensor" or a.order]
        self._plans: Lru[_Plan] = Lru(64)

    def run(self, *values: Any) -> list[torch.Tensor]:
        given = list(values)
        for number, argument in self._changed:
            given[number] = argument.as_tensor(given[number])
        given = [x.contiguous() for x in given]
        if not self._updated:
            return self._run(given)
        for number in _overlapping(given).intersection(self._updated):
            given[number] = given[number].clone()
        results = self._run(given)
        for number in self._updated:
            if given[number] is not values[number]:
                values[number].detach().copy_(given[number])
        return results

    def _run(self, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        # An operator that PyTorch ran may not have given what it was traced to give.
        shapes = tuple([x.shape for x in given])
        linked, layouts = self._plans.get(shapes) or self._plans.put(shapes, self._plan(shapes))
        with on_pytorch_threads():
            if linked is not None and [x.dtype for x in given if x.is_cpu] == self._dtypes:
                results = [
                    torch.empty_strided(shape, strides, dtype=dtype, device=_CPU)
                    for shape, strides, dtype in layouts
                ]
                if linked.run_at([x.data_ptr() for x in (*given, *results)]) is None:
                    return results
            return self._run_checked(given)

    def _plan(self, shapes: Sequence[torch.Size]) -> _Plan:
        linked = self.executable.linked([tuple(shape) for shape in shapes])
        if linked is None:
            return _Plan(None, [])
        pairs = zip(shapes, self._arguments, strict=True)
        read = [shape for shape, argument in pairs if argument.kind == "tensor"]
        stored = [shape for shape, _ in linked.layouts]
        if any(0 in shape for shape in (*read, *stored)):  # An empty tensor has no address.
            return _Plan(None, [])
        results = zip(self._results, stored, strict=True)
        return _Plan(linked, [(*result.layout(shape), result.dtype) for result, shape in results])

    def _run_checked(self, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """For the other targets, and to say which value was bad."""
        made = self.executable.run([x.detach() for x in given])
        results = []
        for x, result in zip(made, self._results, strict=True):
            stored = arrays.to_torch(x) if isinstance(x, np.ndarray) else x
            if stored.is_cpu:  # PyTorch could not resize NumPy's memory.
                stored = stored.to(self._device, copy=True)
            results.append(stored.as_strided(*result.layout(stored.shape)).detach())
        return results


def _overlapping(tensors: Sequence[torch.Tensor]) -> set[int]:
    """The positions of those that share memory. PyTorch does not test for that at each call."""
    found, reach, furthest = set(), 0, 0
    for start, size, number in sorted([(x.data_ptr(), x.nbytes, n) for n, x in enumerate(tensors)]):
        if start < reach:
            found |= {number, furthest}
        if start + size > reach:
            reach, furthest = start + size, number
    return found
