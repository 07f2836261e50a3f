"""A scatter: which of its axes never meet at one place, and its plain loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from compiler_ops._tvm import find_all, identity, index, ir, static, tirx
from compiler_ops.schedules.products import Dimension, Place, at
from compiler_ops.schedules.writer import Writer, load

REDUCERS = {"assign": None, "add": tirx.Add, "mul": tirx.Mul, "max": tirx.Max, "min": tirx.Min}


@dataclass(frozen=True, eq=False)
class Scatter:
    """For each index of `axes` in row-major order, if `where`: reduce `value` into `target[place]`.

    An earlier block has filled the target. `place` and `value` may be computed only under `where`.
    The kernel's checks have shown that each such place is inside the target.
    """

    target: ir.Var
    reducer: str
    axes: tuple[Dimension, ...]
    """None has an extent of 1."""
    where: ir.Expr
    place: tuple[ir.Expr, ...]
    value: ir.Expr

    @property
    def dtype(self) -> str:
        return str(self.target.ty.dtype)

    @cached_property
    def followed(self) -> list[Dimension | None]:
        """For each coordinate, the axis that it steps with, if it is that plus what no axis changes."""
        return [
            next((axis for axis in self.axes if self._steps_with(coordinate, axis)), None)
            for coordinate in self.place
        ]

    @property
    def independent(self) -> list[Dimension]:
        """Updates that differ along one of these never share a place, so they may run in any order."""
        return [axis for axis in self.axes if axis in self.followed]

    @property
    def ordered(self) -> list[Dimension]:
        return [axis for axis in self.axes if axis not in self.followed]

    @cached_property
    def sharing(self) -> list[Dimension]:
        """The independent axes that change only their own coordinate and the value."""
        computed = [x for x, axis in zip(self.place, self.followed, strict=True) if axis is None]
        used = _variables([self.where, *computed])
        return [axis for axis in self.independent if axis.key not in used]

    @cached_property
    def run(self) -> list[Dimension]:
        """The sharing axes that the last coordinates follow, in their order: an update is a slice.

        The last of them is contiguous in the target.
        """
        found: list[Dimension] = []
        for axis, extent in reversed(list(zip(self.followed, self.target.ty.shape, strict=True))):
            if axis is not None and axis in self.sharing and self.followed.count(axis) == 1:
                found.insert(0, axis)
            elif static(extent) != 1:
                break
        return found

    def combined(self, old: ir.Expr, new: ir.Expr) -> ir.Expr:
        node = REDUCERS[self.reducer]
        return new if node is None else node(old, new)

    def inside(self, place: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Tests of the coordinates that come from data, which another thread may have changed."""
        return [
            test
            for coordinate, formula, extent in zip(
                place, self.place, self.target.ty.shape, strict=True
            )
            if find_all(formula, ir.TensorLoad)
            for test in (tirx.GE(coordinate, index(0)), tirx.LT(coordinate, extent))
        ]

    @property
    def formulas(self) -> list[ir.Expr]:
        return [self.where, self.value, *self.place]

    def changed(self, change: Callable[[Any], Any]) -> "Scatter":
        """With each of its formulas changed."""
        where, value, *place = map(change, self.formulas)
        return replace(self, where=where, value=value, place=tuple(place))

    def write_plainly(self, code: Writer, outer: Place) -> None:
        """The updates for one index of the independent axes."""
        with code.nest(self.ordered) as inner:
            here = self.changed(lambda formula: at(formula, {**outer, **inner}))
            with code.when([code.let("wanted", here.where)]):
                place = [code.let("at", coordinate) for coordinate in here.place]
                value = code.let("value", here.value)
                with code.when(self.inside(place)):
                    code.store(self.target, place, self.combined(load(self.target, place), value))

    @staticmethod
    def of_plain(body: tirx.Stmt, axes: Sequence[Dimension], reducer: str) -> "Scatter":
        where, *place, value = (binding.value for binding in find_all(body, tirx.Bind))
        (store,) = find_all(body, tirx.BufferStore)
        moving = tuple(axis for axis in axes if static(axis.extent) != 1)
        return Scatter(store.buffer, reducer, moving, where, tuple(place), value)

    def _steps_with(self, coordinate: ir.Expr, axis: Dimension) -> bool:
        if not isinstance(coordinate, tirx.Add | tirx.Sub):
            return coordinate.same_as(axis.var)
        pairs = [(coordinate.a, coordinate.b), (coordinate.b, coordinate.a)]
        return any(
            self._steps_with(moving, axis) and _variables(rest).isdisjoint(x.key for x in self.axes)
            for moving, rest in pairs[: 2 if isinstance(coordinate, tirx.Add) else 1]
        )


def _variables(root: Any) -> set[int]:
    return set(map(identity, find_all(root, ir.Var)))
