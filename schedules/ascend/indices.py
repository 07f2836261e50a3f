"""How the loads and stores of a formula move along its axes, for any value of the open extents."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from compiler_ops._tvm import find_all, identity, index, ir, tirx, tvm_ffi
from compiler_ops.schedules.loops import stand_ins_for
from compiler_ops.schedules.products import Dimension, offset_in
from compiler_ops.targets.linear import Linear, linear_form, symbol_of, variable

_MOST_PACKED = 32
_ACCESSES = (ir.TensorLoad, tirx.BufferStore)


class Indices:
    def __init__(self, function: tirx.PrimFunc) -> None:
        usual = stand_ins_for(function)
        self._extents = {key: variable("extent", is_open=True) for key in usual}
        self._usual = {symbol_of(self._extents[key]).key: n.constant for key, n in usual.items()}
        self.known = dict(self._extents)

    def add(self, axes: Iterable[Dimension]) -> None:
        for axis in axes:
            last = axis.extent - 1 if isinstance(axis.extent, int) else math.inf
            self.known[axis.key] = Linear.variable(axis.var, 0, last, math.isinf(last))

    def usual(self, form: Linear) -> int:
        """With stand-ins for the open extents."""
        return int(form.evaluate(self._usual))

    def stride(self, access: Any, axis: Dimension, others: Sequence[Dimension]) -> Linear | None:
        """None unless it is the same all along this axis and the `others`."""
        if isinstance(axis.extent, int) and axis.extent == 1:
            return Linear(1)  # It never takes a step, so the most convenient one will do.
        offset = offset_in(access, self.known)
        found = None if offset is None else offset.slope(symbol_of(self.known[axis.key]))
        moving = {symbol for own in (axis, *others) for symbol in self.known[own.key].symbols}
        return None if found is None or found.symbols & moving else found

    def typical_stride(self, access: Any, axis: Dimension) -> float:
        """An axis that is divided by a power of two, as that of packed weights is, has a fraction."""
        found, steps = self.stride(access, axis, ()), 1
        if found is None and (offset := offset_in(access, self.known)) is not None:
            place, steps = self.known[axis.key], _MOST_PACKED
            found = offset.substitute({symbol_of(place): place + steps}) - offset
        is_fixed = found is not None and all(symbol.key in self._usual for symbol in found.symbols)
        return abs(self.usual(found)) / steps if found is not None and is_fixed else math.inf

    def is_steady(self, root: Any, axis: Dimension) -> bool:
        return all(self.stride(x, axis, ()) is not None for x in find_all(root, _ACCESSES))

    def runs_on(self, root: Any, outer: Dimension, inner: Dimension) -> bool:
        """Whether everything in `root` walks the two axes as it would a single one."""
        length = linear_form(index(inner.extent), self.known)
        if length is None or {outer.key, inner.key} & _used_as_values(root):
            return False
        for access in find_all(root, _ACCESSES):
            long, short = (self.stride(access, axis, (outer, inner)) for axis in (outer, inner))
            if long is None or short is None or long != short * length:
                return False
        return True


def _used_as_values(root: Any) -> set[int]:
    found: list[ir.Var] = []
    for value in (x.value if isinstance(x, tirx.BufferStore) else x for x in root):
        skip = (ir.TensorLoad, lambda _: tvm_ffi.WalkResult.SKIP)
        tvm_ffi.structural_walk(value, [skip, (ir.Var, found.append)], order="pre")
    return set(map(identity, found))
