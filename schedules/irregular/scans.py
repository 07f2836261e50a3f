"""A scan: its reducer, what becomes of each total, and its plain loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, index, ir, tirx, tvm_ffi
from compiler_ops.schedules.products import Dimension, Place, at
from compiler_ops.schedules.writer import Writer
from compiler_ops.targets.forms import REORDERABLE


@dataclass(frozen=True, eq=False)
class Scan:
    """Along `axes[axis]`, totals start as `identities` and take in the `values` at each position.

    Then the `stores` run for that position.
    """

    axes: tuple[Dimension, ...]
    """Those of the results."""
    axis: int
    reverse: bool
    values: tuple[ir.Expr, ...]
    """In the dtypes of the totals, which may be wider than the results."""
    left: tuple[ir.Var, ...]
    right: tuple[ir.Var, ...]
    results: tuple[ir.Expr, ...]
    """The reducer. Its `left` operands hold what the scan has met earlier."""
    identities: tuple[ir.Expr, ...]
    stores: tuple[tirx.BufferStore, ...]
    """In terms of the axes, and of `left` for the totals."""

    @property
    def along(self) -> Dimension:
        return self.axes[self.axis]

    @property
    def rows(self) -> list[Dimension]:
        return [axis for axis in self.axes if axis is not self.along]

    @property
    def dtypes(self) -> list[str]:
        return list(map(dtype_of, self.left))

    @property
    def builtin(self) -> type | None:
        """The node type, if the reducer is just +, *, min or max."""
        result, *others = self.results
        if others or not isinstance(result, REORDERABLE):
            return None
        is_plain = result.a.same_as(self.left[0]) and result.b.same_as(self.right[0])
        return type(result) if is_plain else None

    @property
    def picks_right(self) -> ir.Expr | None:
        """If the reducer gives the whole of one operand: the test for that being the right one."""
        first = self.results[0]
        picks = all(
            isinstance(result, tirx.Select)
            and result.true_value.same_as(right)
            and result.false_value.same_as(left)
            and tvm_ffi.structural_equal(result.condition, first.condition)
            for result, left, right in zip(self.results, self.left, self.right, strict=True)
        )
        return first.condition if picks else None

    @property
    def may_regroup(self) -> bool:
        """Not a product of floats: a part of it may overflow after a zero, and so give NaN."""
        return self.builtin is not tirx.Mul or self.dtypes[0] not in dtypes.FLOATS

    def place(self, row: Place, step: Any) -> dict[int, Any]:
        """Where the scan of a row is after some steps."""
        position = self.along.extent - 1 - step if self.reverse else step
        return {**row, self.along.key: index(position)}

    def combined(
        self, left: Sequence[ir.Expr], right: Sequence[ir.Expr], row: Place
    ) -> list[ir.Expr]:
        """Each operand may be used many times, so it should be a variable."""
        operands = zip(map(identity, (*self.left, *self.right)), (*left, *right), strict=True)
        known = {**row, **dict(operands)}
        return [at(result, known) for result in self.results]

    def values_at(self, place: Place) -> list[ir.Expr]:
        return [at(value, place) for value in self.values]

    def write_combined(
        self, code: Writer, left: Sequence[ir.Expr], right: Sequence[ir.Expr], row: Place
    ) -> list[ir.Var]:
        """`combined`, with a variable for each operand and each result."""
        left, right = [code.let("left", x) for x in left], [code.let("right", x) for x in right]
        return [code.let("result", result) for result in self.combined(left, right, row)]

    def finish(self, code: Writer, place: Place, totals: Sequence[ir.Expr]) -> None:
        known = {**place, **dict(zip(map(identity, self.left), totals, strict=True))}
        for store in self.stores:
            code.emit(at(store, known))

    @property
    def formulas(self) -> list[ir.Expr]:
        return list(self.values)

    @property
    def written(self) -> list[ir.Var]:
        return [store.buffer for store in self.stores]

    def changed(self, change: Callable[[Any], Any]) -> "Scan":
        """With the formula of each value changed."""
        return replace(self, values=tuple(map(change, self.values)))

    def write_plainly(self, code: Writer, row: Place) -> None:
        totals = [code.variable("total", at(unit, row)) for unit in self.identities]
        with code.nest([self.along]) as steps:
            position = code.let("position", self.place(row, steps[self.along.key])[self.along.key])
            place = {**row, self.along.key: position}
            results = self.write_combined(code, totals, self.values_at(place), row)
            for total, result in zip(totals, results, strict=True):
                code.set(total, result)
            self.finish(code, place, results)

    @staticmethod
    def of_plain(body: tirx.Stmt, axes: Sequence[Dimension], axis: int, reverse: bool) -> "Scan":
        position, *bindings = find_all(body, tirx.Bind)
        count, stores = len(bindings) // 3, find_all(body, tirx.BufferStore)
        left, right, results = (bindings[n * count : (n + 1) * count] for n in range(3))
        *rows, steps = axes
        rows.insert(axis, replace(steps, var=position.var))
        totals = {identity(new.var): old.var for new, old in zip(results, left, strict=True)}
        return Scan(
            tuple(rows),
            axis,
            reverse,
            tuple(binding.value for binding in right),
            tuple(binding.var for binding in left),
            tuple(binding.var for binding in right),
            tuple(binding.value for binding in results),
            tuple(store.value for store in stores[:count]),
            tuple(at(store, totals) for store in stores[2 * count :]),
        )
