"""The running softmax of a vector core: the peak, the norm and the totals of each of its rows."""

import math

import numpy as np

from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import Rows, Statements, Struct, call
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.products.tiles import Launch
from compiler_ops.targets.rounding import ceil_divide

NOTHING_YET = 2
"""The slot that a row's first tile starts from. Those before it belong to tiles, in turn."""

_BLOCK, _LANES = 8, 64
# A peak that starts here and not at -inf needs no test: -inf less it is -inf, and not NaN.
_LOWEST = float(np.finfo(np.float32).min)


class Softmax:
    """A tile's softmax runs before the totals of the one before are in, so each has its own slot."""

    def __init__(self, launch: Launch, rows: int, pitch: int) -> None:
        self._launch, self._rows, self._pitch = launch, rows, pitch
        self._peaks, self._norms, self._scales = (
            self._kept(name, (NOTHING_YET + 1) * rows) for name in ("peaks", "norms", "scales")
        )
        self._sums, self._totals = self._kept("sums", rows), self._kept("totals", rows * pitch)
        for view, start in ((self._peaks, _LOWEST), (self._norms, 0)):
            fill = view.at(NOTHING_YET * rows), (tir.Constant(start, "float32"),), Linear(rows)
            launch.emitter.prologue.compute.append(tir.Vector("fill", *fill))

    def peaks(self, slot: Linear, row: Linear | int = 0) -> tir.View:
        return self._peaks.at(slot * self._rows + row)

    def norms(self, slot: Linear, row: Linear | int = 0) -> tir.View:
        return self._norms.at(slot * self._rows + row)

    def totals(self, row: Linear) -> tir.View:
        return self._totals.at(row * self._pitch)

    def hide_tail(self, scores: tir.View, rows: int, keys: int, visible: Linear) -> Statements:
        """Whatever lies past the visible keys, even nothing that was loaded, becomes -inf."""
        if visible.bounds[0] >= keys:
            return []
        places, inside = self._kept("places", keys), self._launch.buffer("inside", "bool", keys)
        self._launch.emitter.prologue.compute.append(tir.Vector("iota", places, (), Linear(keys)))
        test = tir.Vector("lt", inside, (places, tir.Position(visible, "float32")), Linear(keys))

        def one_row(row: Linear) -> Statements:
            own, hidden = scores.at(row * keys), tir.Constant(-math.inf, "float32")
            return [
                call("Select", own, inside, own, hidden, "SELMODE::VSEL_TENSOR_SCALAR_MODE", keys)
            ]

        each = calls.independent(calls.loop("row", Linear(rows), one_row))
        return tir.when([Linear(keys) - visible], [test, *each])

    def exponentiate(
        self, scores: tir.View, row: Linear, rows: int, keys: int, old: Linear, new: Linear
    ) -> Statements:
        """A piece of scores becomes its powers, in place. Rows past the last hold anything."""
        highest, peaks = self._launch.buffer("highest", "float32", rows), self.peaks(new, row)
        return [
            *self._along_rows("Max", highest, scores, rows, keys),
            tir.Vector("max", peaks, (highest, self.peaks(old, row)), Linear(rows)),
            *self._with_each_row("Sub", scores, peaks, rows, keys),
            call("Exp", scores, scores, Linear(rows * keys)),
            *self._along_rows("Sum", self._sums.at(row), scores, rows, keys),
        ]

    def renormalise(self, old: Linear, new: Linear) -> Statements:
        """Once for a whole tile, since a call on a few rows costs as much as one on all."""
        scales, norms, count = (
            self._scales.at(new * self._rows),
            self.norms(new),
            Linear(self._rows),
        )
        return [
            call("Sub", scales, self.peaks(old), self.peaks(new), count),
            call("Exp", scales, scales, count),
            call("Mul", norms, self.norms(old), scales, count),
            call("Add", norms, norms, self._sums, count),
        ]

    def accumulate(self, more: tir.View, row: Linear, rows: int, slot: Linear) -> Statements:
        totals, scales = self.totals(row), self._scales.at(slot * self._rows + row)
        return [
            *self._with_each_row("Mul", totals, scales, rows, self._pitch),
            call("Add", totals, totals, more, Linear(rows * self._pitch)),
        ]

    def _kept(self, name: str, count: int) -> tir.View:
        """A comparison reads whole repeats, wherever it starts."""
        return self._launch.buffer(name, "float32", count + _LANES, "kept")

    def _along_rows(
        self, kind: str, result: tir.View, source: tir.View, rows: int, columns: int
    ) -> Statements:
        """Each pass takes a block to one number, at a repeat a cycle, and leaves its source whole."""
        statements: Statements = []
        while columns % _LANES == 0 or columns == _BLOCK:
            repeats, columns = rows * columns // _LANES, columns // _BLOCK
            into = (
                result if columns == 1 else self._launch.buffer("blocks", "float32", rows * columns)
            )
            statements.append(
                call(f"BlockReduce{kind}", into, source, repeats, _LANES, 1, 1, _BLOCK)
            )
            source = into
        op = {"Max": "max", "Sum": "add"}[kind]
        return statements + [tir.Reduce(op, result, source, rows, columns, columns)] * (columns > 1)

    def _with_each_row(
        self, name: str, tile: tir.View, numbers: tir.View, rows: int, pitch: int
    ) -> Statements:
        spread = self._launch.buffer("spread", "float32", rows * _BLOCK)
        layout = Struct.of("BrcbRepeatParams", 1, _BLOCK)
        operands = Rows(tile, pitch), Rows(tile, pitch), Rows(spread, _BLOCK, spread=True)
        return [
            call("Brcb", spread, numbers, ceil_divide(rows, _BLOCK), layout),
            *calls.row_by_row(name, operands, Linear(rows), Linear(pitch)),
        ]
