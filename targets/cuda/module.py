"""A built CUDA kernel, as whatever launches it needs to know it: a device, the simulator or a project.

Sizes are `Linear` forms of the run-time extents. `form.evaluate(module.bind_extents(shapes))` gives
a number, and `npu.printer.Expressions().index(form)` gives C.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.base import ALL_HOLD
from compiler_ops.targets.linear import Linear, symbol_of
from compiler_ops.targets.operands import Named, Tensor

__all__ = ["Launch", "Module", "Named", "Tensor"]

MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Launch:
    """One `extern "C" __global__` function.

    Its parameters are a pointer for each of `tensors`, then `extents` as int64, then `scalars`.
    A pointer needs only its element's alignment: wide accesses test their addresses.
    """

    name: str
    tensors: tuple[Tensor, ...]
    extents: tuple[Linear, ...]
    scalars: tuple[Named, ...]
    grid: tuple[Linear, Linear, Linear]
    block: tuple[int, int, int]
    shared_bytes: int
    """What the source declares statically. No launch asks for dynamic shared memory."""

    def grid_for(self, extents: Mapping[int, int]) -> tuple[int, int, int] | None:
        """The grid, or None if it is empty and the launch is to be skipped."""
        x, y, z = grid = [int(side.evaluate(extents)) for side in self.grid]
        if min(grid) <= 0:
            return None
        if any(side > most for side, most in zip(grid, MAX_GRID, strict=True)):
            raise UnsupportedError(
                f"{self.name}: its grid would be {grid}; CUDA takes at most {list(MAX_GRID)}"
            )
        return x, y, z


@dataclass(frozen=True)
class Module:
    """A caller gives `tensors`, the inputs and then the outputs, and `scalars`.

    The launcher allocates `workspaces` and `status`, uninitialised, and queues all the launches in
    order on one stream, with no need to wait between them.
    """

    name: str
    source: str
    """A whole .cu file with no host code. It includes at most cuda_fp16.h and cuda_bf16.h."""
    tensors: tuple[Tensor, ...]
    extents: tuple[Linear, ...]
    scalars: tuple[Named, ...]
    workspaces: tuple[Tensor, ...]
    status: Tensor | None
    """An int64 for each condition on values: its first bad position, or `ALL_HOLD`.

    The first launches write it. The others read it, and write nothing unless all hold.
    """
    launches: tuple[Launch, ...]
    notes: tuple[str, ...] = ()

    def bind_extents(self, shapes: Sequence[Sequence[int]]) -> dict[int, int]:
        """The run-time extents, from the shapes of `tensors`, as `Linear.evaluate` takes them."""
        found: dict[int, int] = {}
        for tensor, shape in zip(self.tensors, shapes, strict=True):
            for form, extent in zip(tensor.shape, shape, strict=True):
                if form in self.extents:
                    found.setdefault(symbol_of(form).key, int(extent))
        return found


def status_word(first_bad: Sequence[int]) -> int:
    """What `Binary.run` returns, given the contents of `Module.status`."""
    for check, position in enumerate(first_bad):
        if position != ALL_HOLD:
            return int(position) * len(first_bad) + check
    return ALL_HOLD
