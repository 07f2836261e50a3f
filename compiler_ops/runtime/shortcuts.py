"""Repeats a call on the bare addresses of PyTorch's tensors, as NumPy views of them are slow.

A shortcut raises no error about its arguments. It declines, and the general path says what is wrong.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import out_of_memory
from compiler_ops.runtime import arrays
from compiler_ops.runtime.plan import BoundPlan

_INT64 = range(-(2**63), 2**63)


def addresses_of(inputs: Sequence[Any], out: Any, key: list[Any]) -> list[Any] | None:
    """Where plain, contiguous CPU tensors start, with each Python number left in its place.

    It adds the shapes and dtypes to `key`. The answer is None if an input or an `out` is anything else.
    """
    if (torch := sys.modules.get("torch")) is None:
        return None
    values = inputs
    if out is not None:
        values = (*inputs, *out) if type(out) in (tuple, list) else (*inputs, out)
    addresses, plain = [], torch.Tensor
    try:
        for value in values:
            kind = type(value)
            if kind is plain or kind is torch.nn.Parameter:
                if (
                    not (value.is_cpu and value.is_contiguous() and (address := value.data_ptr()))
                    or (value.requires_grad and torch.is_grad_enabled())
                    or value.is_neg()  # Only a complex tensor, which has no shortcut, is conjugated.
                ):
                    return None
                addresses.append(address)
                key += value.shape, value.dtype
            elif value is None:
                key.append(None)
            elif kind is float or (kind is int and value in _INT64):
                addresses.append(value)
                key.append(kind)
            else:
                return None
    except RuntimeError:  # It has no storage of its own, as when it is sparse or under `vmap`.
        return None
    return addresses


class Shortcut:
    """For the calls with one key. Nothing is set up before the first of them."""

    def __init__(
        self, plan: BoundPlan, given: Sequence[Any], inputs: Sequence[np.ndarray], has_out: bool
    ) -> None:
        """`inputs` are the `given` values as the general path has converted them."""
        self._plan, self._has_out, self._count = plan, has_out, len(inputs)
        present = [value for value in given if value is not None]
        self._numbers = [
            (n, inputs[n].dtype) for n, x in enumerate(present) if type(x) in (int, float)
        ]
        layouts = [*((x.shape, x.dtype) for x in inputs), *plan.layouts]
        self._sizes = [arrays.size_in_bytes(*layout) for layout in layouts]
        self._alignment = max(dtype.itemsize for _, dtype in layouts)
        self._allocators = [_allocator(*layout) for layout in plan.layouts if not has_out]
        self._starts = plan.overwriting.starts if plan.overwriting else {}

    def run(self, addresses: list[Any]) -> list[Any] | None:
        """The addresses are those of the inputs, and then of any `out`. Returns the new tensors."""
        held = []
        for position, dtype in self._numbers:
            if (stored := arrays.stored_number(addresses[position], (dtype,))) is None:
                return None
            held.append(stored)
            addresses[position] = stored[1]
        if math.gcd(*addresses) % self._alignment:
            return None
        linked = self._linked_for_out(addresses) if self._has_out else self._plan.linked()
        if linked is None or 0 in self._sizes:  # An empty tensor has no element for a guarded load.
            return None
        results = []
        try:
            for allocate in self._allocators:
                results.append(tensor := allocate())
                addresses.append(tensor.data_ptr())
            return results if linked.run_at(addresses) is None else None
        except MemoryError as error:
            raise out_of_memory(self._plan.name, error) from None

    def _linked_for_out(self, addresses: list[int]) -> Any:
        """It removes the address of each result that is left in the input which it starts as."""
        plan, count, sizes = self._plan, self._count, self._sizes
        kept: tuple[int, ...] = ()
        if self._starts:
            kept = tuple(
                [n for n, k in self._starts.items() if addresses[count + n] == addresses[k]]
            )
        for position in range(count, len(addresses)):
            start, same = addresses[position], -1
            if kept and position - count in kept:
                same = self._starts[position - count]
            end = start + sizes[position]
            for other in range(position):
                if (
                    addresses[other] < end
                    and start < addresses[other] + sizes[other]
                    and other != same
                ):
                    return None
        if kept and plan.overwriting:
            plan = plan.overwriting.plan_for(kept)
            for number in sorted(kept, reverse=True):
                del addresses[count + number]
        return plan.linked() if plan.writes_directly else None


def _allocator(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], Any]:
    torch = sys.modules["torch"]
    if dtypes.name_of(dtype) == "bfloat16":
        words = arrays.allocator(shape, np.dtype(np.int16))
        return lambda: torch.from_numpy(words()).view(torch.bfloat16)
    allocate, from_numpy = arrays.allocator(shape, dtype), torch.from_numpy
    return lambda: from_numpy(allocate())
