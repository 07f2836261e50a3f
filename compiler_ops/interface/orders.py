"""How a caller's arrays lie in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Order = tuple[int, ...]
"""An array's axes, from the one with the longest stride to the one with the shortest."""


def can_be_read(array: np.ndarray) -> bool:
    """Whether a kernel could follow its strides."""
    is_whole = not any(step % array.itemsize for step in array.strides)
    return array.dtype.isnative and array.flags.aligned and is_whole and array.size > 0


def shared_order(arrays: Sequence[np.ndarray]) -> Order | None:
    """The order of every array that has one, unless that is row-major."""
    orders = {_order_of(a) for a in arrays if sum(n > 1 and s != 0 for n, s in _axes(a)) > 1}
    order = orders.pop() if len(orders) == 1 else ()
    return None if order == tuple(sorted(order)) else order


def order_asked_by(out: Any) -> Order | None:
    """The order that the results should have, for a caller's own array. It is `()` for row-major."""
    return None if out is None else shared_order([out] * (type(out) is np.ndarray)) or ()


def _axes(array: np.ndarray) -> zip:
    return zip(array.shape, array.strides, strict=True)


def _order_of(array: np.ndarray) -> Order:
    """An axis that never moves stays where it is."""
    moving = [axis for axis, (n, step) in enumerate(_axes(array)) if n > 1 and step]
    ranked = iter(sorted(moving, key=lambda axis: -abs(array.strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(array.ndim))
