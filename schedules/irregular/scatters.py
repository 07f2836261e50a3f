"""A scatter: which of its axes never meet at one place, and its plain loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, find_all, identity, index, ir, literal, static, tirx
from compiler_ops.schedules.products import Dimension, Place, at, dimension
from compiler_ops.schedules.writer import Writer, load
from compiler_ops.targets.forms import neutral_element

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
            next((axis for axis in self.axes if self._step(coordinate, axis) == 1), None)
            for coordinate in self.place
        ]

    @cached_property
    def independent(self) -> list[Dimension]:
        """Updates that differ along one of these never share a place, so they may run in any order."""
        return [axis for axis in self.axes if any(self._step(x, axis) for x in self.place)]

    @property
    def ordered(self) -> list[Dimension]:
        return [axis for axis in self.axes if axis not in self.independent]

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

    @property
    def target_axes(self) -> list[Dimension]:
        return [dimension(tirx.Var("i", INDEX), extent, {}) for extent in self.target.ty.shape]

    @property
    def may_regroup(self) -> bool:
        """Whether runs of updates may be reduced apart, each from `neutral`. A product of floats may
        not: a part of it may overflow after a zero, and so give NaN.
        """
        is_product = self.reducer == "mul" and self.dtype in dtypes.FLOATS
        return self.reducer != "assign" and not is_product

    @property
    def neutral(self) -> ir.Expr:
        """Only -0.0 leaves both zeros as they are."""
        is_sum = self.reducer == "add" and self.dtype in dtypes.FLOATS
        node = REDUCERS[self.reducer]
        assert node is not None
        return literal(-0.0 if is_sum else neutral_element(node, self.dtype), self.dtype)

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

    @property
    def written(self) -> list[ir.Var]:
        return [self.target]

    def changed(self, change: Callable[[Any], Any]) -> "Scatter":
        """With each of its formulas changed."""
        where, value, *place = map(change, self.formulas)
        return replace(self, where=where, value=value, place=tuple(place))

    def flattened(self, place: Sequence[ir.Expr]) -> ir.Expr:
        position = index(0)
        for coordinate, extent in zip(place, self.target.ty.shape, strict=True):
            position = position * extent + coordinate
        return position

    def into(self, copies: ir.Var, number: ir.Expr) -> "Scatter":
        """The same updates, made to a row of `copies` that stands for the flattened target."""
        return replace(self, target=copies, place=(number, self.flattened(self.place)))

    def write_plainly(self, code: Writer, outer: Place) -> None:
        """The updates for one index of the independent axes."""
        with code.nest(self.ordered) as inner:
            self.write_update(code, {**outer, **inner})

    def write_update(self, code: Writer, indices: Place) -> None:
        with code.when([code.let("wanted", at(self.where, indices))]):
            place = [code.let("at", at(coordinate, indices)) for coordinate in self.place]
            value = code.let("value", at(self.value, indices))
            with code.when(self.inside(place)):
                code.store(self.target, place, self.combined(load(self.target, place), value))

    @staticmethod
    def of_plain(body: tirx.Stmt, axes: Sequence[Dimension], reducer: str) -> "Scatter":
        where, *place, value = (binding.value for binding in find_all(body, tirx.Bind))
        (store,) = find_all(body, tirx.BufferStore)
        moving = tuple(axis for axis in axes if static(axis.extent) != 1)
        return Scatter(store.buffer, reducer, moving, where, tuple(place), value)

    def _step(self, coordinate: ir.Expr, axis: Dimension) -> int:
        """How far it moves with each step of an axis, or 0 unless that alone moves it, and evenly."""
        if not isinstance(coordinate, tirx.Add | tirx.Sub | tirx.Mul):
            return int(coordinate.same_as(axis.var))
        for moving, rest in ((coordinate.a, coordinate.b), (coordinate.b, coordinate.a)):
            if _variables(rest).isdisjoint(other.key for other in self.axes):
                step = self._step(moving, axis)
                if isinstance(coordinate, tirx.Mul):  # A huge product may wrap back to its start.
                    return step * factor if abs(step * (factor := static(rest) or 0)) < 2**24 else 0
                is_negated = isinstance(coordinate, tirx.Sub) and rest.same_as(coordinate.a)
                return -step if is_negated else step
        return 0


def _variables(root: Any) -> set[int]:
    return set(map(identity, find_all(root, ir.Var)))
