"""Decides by estimated cost which maps are computed where they are read, and which are stored.

It meets readers before their producers. A map that is inlined hands its own reads on to the loops of
the stage that is stored, so each decision sees what a whole chain has made of the indices. Each one
lowers the estimate, which starts as that of storing everything.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, ir, static, tirx, tvm_ffi
from compiler_ops.declaration.stage import SequentialStage, Stage
from compiler_ops.errors import UnsupportedError
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.targets.linear import (
    Apply,
    Linear,
    Symbol,
    flat_offset,
    linear_form,
    symbol_of,
    symbols_of,
    variable,
)
from compiler_ops.targets.rates import Rates

USUAL_EXTENT = 1024
"""What an open extent is taken for."""

# These bound the time to compile. TVM walks expressions as trees, so each copy of a term counts.
_MOST_INLINED_NODES = 600
_MOST_INDEX_NODES = 1000
_NODES_OF_A_FUNCTION = 16

# Loops of open length are planned as if they ran this often, at least.
_LARGE = 2**20
_LANES = 8
# Lanes this close together are loaded as one run.
_NEAR = 4
_SAMPLED_LANES = 64
_QUOTIENTS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
_SIMPLE_CALLS = ("if_then_else", "fabs", "floor", "ceil", "trunc", "isnan", "reinterpret", "sqrt")


class _Load(NamedTuple):
    load: ir.TensorLoad
    is_guarded: bool
    nodes: Sequence[tuple[int, Counter[int]]]
    """For each index, its size as an expression, and how often it names each variable."""


class _Formula:
    """What one element of a stage takes."""

    def __init__(self, stage: Stage, rates: Rates) -> None:
        values, parts = list(stage.values), list[ir.Expr]()
        tvm_ffi.structural_walk(
            values,
            [(ir.TensorLoad, lambda _: tvm_ffi.WalkResult.SKIP), (ir.Expr, parts.append)],
            order="pre",
        )
        calls = [x for x in parts if isinstance(x, ir.Call)]
        functions = sum(not call.op.name.endswith(_SIMPLE_CALLS) for call in calls)
        leaves = ir.Var | tirx.IntImm | tirx.FloatImm | tirx.Let
        simple = [x for x in parts if not isinstance(x, leaves)]
        quotients = [dtype_of(x) in dtypes.FLOATS for x in simple if isinstance(x, _QUOTIENTS)]
        self.work = len(simple) + functions * rates.function
        self.work += sum(2 if is_float else rates.division for is_float in quotients)
        self.nodes = len(simple) + functions * _NODES_OF_A_FUNCTION + len(stage.loads)
        arms = [[*x.args][1:] for x in calls if x.op.name.endswith("if_then_else")]
        guarded = set(map(identity, find_all(arms, ir.TensorLoad)))
        self.loads = [
            _Load(load, identity(load) in guarded, list(map(_nodes_of, load.indices)))
            for load in stage.loads
        ]


@dataclass(eq=False)
class _Nest:
    """The loops of a stage that is stored."""

    lane: Symbol | None
    """The loop that vectors run along."""

    stages_operands: bool
    """Whether its schedules compute each element of an operand once, in an order of their own."""

    scale: float
    """How much smaller its count of elements is than what it is planned for."""

    inlined_nodes: int = 0
    from_data: set[Symbol] = field(default_factory=set)
    """The indices that come from data, and differ between lanes."""


@dataclass(frozen=True)
class _Read:
    """Of a buffer, in the loops of a nest."""

    nest: _Nest
    place: tuple[Linear, ...]
    count: float
    nodes: tuple[int, ...]
    """The size of each index as an expression."""

    is_guarded: bool = False
    copies: int = 1
    """How often it stands in the code. It runs only once."""

    @property
    def is_hoisted(self) -> bool:
        moving = {self.nest.lane, *self.nest.from_data}
        return all(position.symbols.isdisjoint(moving) for position in self.place)


class Inlining:
    """The plan for one kernel. Stages are added from the last to the first."""

    def __init__(self, rates: Rates, sizes: Mapping[int, int] | None = None) -> None:
        """`sizes` has usual values for the variables of open extents, by `identity`."""
        self._rates = rates
        self._known = {key: Linear(size) for key, size in (sizes or {}).items()}
        self._reads: defaultdict[int, dict[Hashable, _Read]] = defaultdict(dict)
        self._formulas: dict[int, tuple[Stage, _Formula]] = {}

    def add(self, stage: Stage, is_stored: bool, is_cut: bool, attends: bool) -> bool:
        """Returns whether it is inlined. If it is stored and `is_cut`, each partition has its loops.

        If it `attends`, it is part of an attention, whose schedule wants its mask as a formula.
        """
        if isinstance(stage, SequentialStage):
            return False
        is_inlined = not is_stored and stage.pattern in MAPS and not self.objection(stage)
        if is_inlined:
            runs = [(stage, read) for read in self._reads_of(stage)]
        else:
            runs = self._own_loops(stage, is_cut, attends)
        for part, run in runs:
            run.nest.inlined_nodes += is_inlined * run.copies * self._formula(part).nodes
            for buffer, read in self._made_by(part, run):
                known, key = self._reads[identity(buffer)], (read.nest, read.place)
                known[key] = _merged(read, known[key]) if key in known else read
        return is_inlined

    def objection(self, stage: Stage, is_cut: bool = False) -> str:
        """Why a map should not be inlined in the stages so far, if it should not."""
        reads, rates = self._reads_of(stage), self._rates
        if not reads:
            return ""
        if self._swells(stage, reads):
            return "its readers' expressions would grow too large to compile quickly"
        scale, size = min(read.nest.scale for read in reads), self._size(stage.outputs[0])
        own = self._own_loops(stage, is_cut)
        apart = scale * rates.launch + max(size, scale * rates.fewest) * rates.trip
        apart += sum(self._work(part, run, scale) for part, run in own)
        # The trip has paid for the first read.
        apart += sum(self._times(r, scale) * self._access(stage.outputs[0], r) for r in reads)
        apart -= min(size, sum(read.count for read in reads)) * rates.load
        together = sum(self._work(stage, read, scale) for read in reads)
        if together <= apart:
            return ""
        repeats = sum(read.count for read in reads) / size
        cause = f"each element would be computed {repeats:.0f} times"
        cause = cause if repeats >= 1.5 else "its reads would be out of order, or under tests"
        return f"fused, {cause}, which is an estimated {together / apart:.1f}x the work"

    def _formula(self, stage: Stage) -> _Formula:
        if id(stage) not in self._formulas:
            self._formulas[id(stage)] = stage, _Formula(stage, self._rates)
        return self._formulas[id(stage)][1]

    def _reads_of(self, stage: Stage) -> list[_Read]:
        return [*self._reads[identity(stage.outputs[0])].values()]

    def _swells(self, stage: Stage, reads: Sequence[_Read]) -> bool:
        added: Counter[_Nest] = Counter()
        for read in reads:
            added[read.nest] += read.copies * self._formula(stage).nodes
        # One copy of a large stage is no more than it would be by itself.
        is_copied = sum(read.copies for read in reads) > 1
        for nest, nodes in added.items():
            if nest.inlined_nodes + nodes > _MOST_INLINED_NODES and (
                is_copied or nest.inlined_nodes > _MOST_INLINED_NODES
            ):
                return True
        loads = self._formula(stage).loads
        return any(
            sum(sum(_index_nodes(stage, load, read)) for load in loads) > _MOST_INDEX_NODES
            for read in reads
        )

    def _own_loops(
        self, whole: Stage, is_cut: bool, attends: bool = False
    ) -> list[tuple[Stage, _Read]]:
        """How a stage runs if it is stored."""
        is_cut = is_cut and len(whole.partitions) > 1
        runs = []
        for stage in [part.as_stage(whole) for part in whole.partitions] if is_cut else [whole]:
            axes = (*stage.spatial, *stage.reduced)
            extents = [self._extent(axis.extent) for axis in axes]
            place = [Linear.variable(x.var, 0, n - 1) for x, n in zip(axes, extents, strict=True)]
            count, is_open = math.prod(extents), any(static(x.extent) is None for x in axes)
            scale = min(1, count / _LARGE) if is_open else 1
            nest = _Nest(_lane_of(stage, place), attends or _stages_operands(stage), scale)
            runs.append((stage, _Read(nest, tuple(place), count, (1,) * len(axes))))
        return runs

    def _made_by(self, stage: Stage, run: _Read) -> Iterator[tuple[ir.Var, _Read]]:
        """The reads that a stage makes when it is computed at a place."""
        axes = (identity(axis.var) for axis in (*stage.spatial, *stage.reduced))
        known = self._known | dict(zip(axes, run.place, strict=True))
        for each in self._formula(stage).loads:
            buffer = each.load.source
            place = tuple(self._position(x, known, run.nest) for x in each.load.indices)
            count = min(run.count, self._size(buffer)) if run.nest.stages_operands else run.count
            nodes, is_guarded = _index_nodes(stage, each, run), run.is_guarded or each.is_guarded
            yield buffer, _Read(run.nest, place, count, nodes, is_guarded, run.copies)

    def _position(self, expr: ir.Expr, known: Mapping[int, Linear], nest: _Nest) -> Linear:
        if (form := linear_form(expr, known)) is not None:
            return form
        position, moving = variable("data", 0, USUAL_EXTENT), {nest.lane, *nest.from_data}
        named = (known.get(identity(x)) for x in find_all(expr, ir.Var) if not _is_buffer(x))
        if any(form is None or not form.symbols.isdisjoint(moving) for form in named):
            nest.from_data.add(symbol_of(position))
        return position

    def _work(self, stage: Stage, run: _Read, scale: float) -> float:
        reads = {(identity(x), read.place): (x, read) for x, read in self._made_by(stage, run)}
        each = self._formula(stage).work + sum(self._access(*pair) for pair in reads.values())
        return self._times(run, scale) * each

    def _times(self, read: _Read, scale: float) -> float:
        """What is the same in every lane is computed once for a row, at the cost of one vector."""
        lane, count = read.nest.lane, read.count
        if lane and read.is_hoisted and not read.nest.stages_operands:
            count *= min(1, _LANES / (lane.bounds[1] + 1))
        return max(count, scale * self._rates.fewest)

    def _access(self, buffer: ir.Var, read: _Read) -> float:
        """The cost of one element. A small buffer stays near at hand."""
        rates, nest = self._rates, read.nest
        plain = max(1, rates.load * min(1, self._size(buffer) / read.count))
        if nest.stages_operands or nest.lane is None:
            return plain
        # In short rows, the test changes within every vector.
        is_short = any(self._extent(n) < _LANES for n in [*buffer.ty.shape][-1:])
        guard = rates.guard * read.is_guarded * (_LANES if is_short else 1)
        try:
            offset = flat_offset([Linear(self._extent(n)) for n in buffer.ty.shape], read.place)
        except UnsupportedError:
            return guard + rates.scattered
        if not offset.symbols.isdisjoint(nest.from_data):
            return guard + rates.gathered
        if (stride := offset.stride(nest.lane)) is not None:
            return guard + (plain if abs(stride) <= _NEAR else rates.crossed)
        lanes = np.arange(min(_SAMPLED_LANES, int(nest.lane.bounds[1]) + 1))
        at = {symbol.key: 0 for symbol in offset.symbols} | {nest.lane.key: lanes}
        is_near = np.median(abs(np.diff(offset.evaluate(at)))) <= _NEAR
        divisions = len(_operations_along(offset, nest.lane))
        return guard + (rates.gathered if is_near else rates.scattered) + rates.division * divisions

    def _extent(self, extent: ir.Expr) -> int:
        if (size := static(extent)) is None:
            for var in find_all(extent, ir.Var):
                self._known.setdefault(identity(var), Linear(USUAL_EXTENT))
            size = (linear_form(extent, self._known) or Linear(USUAL_EXTENT)).constant
        return max(1, size)

    def _size(self, buffer: ir.Var) -> int:
        return math.prod(map(self._extent, buffer.ty.shape))


def _is_buffer(var: ir.Var) -> bool:
    return bool(tirx.is_buffer_var(var))


def _nodes_of(position: ir.Expr) -> tuple[int, Counter[int]]:
    if isinstance(position, ir.Var):
        return 1, Counter([identity(position)])
    parts = find_all(position, ir.Expr)
    return len(parts), Counter(identity(x) for x in parts if isinstance(x, ir.Var))


def _index_nodes(stage: Stage, load: _Load, run: _Read) -> tuple[int, ...]:
    """Each use of an axis becomes a copy of the reader's index, so a chain of moves doubles."""
    more = [(identity(x.var), n - 1) for x, n in zip(stage.spatial, run.nodes, strict=False)]
    return tuple(own + sum(uses[axis] * n for axis, n in more) for own, uses in load.nodes)


def _merged(a: _Read, b: _Read) -> _Read:
    nodes = tuple(map(max, a.nodes, b.nodes))
    return replace(a, nodes=nodes, copies=a.copies + b.copies)


def _lane_of(stage: Stage, place: Sequence[Linear]) -> Symbol | None:
    """The last axis of the result, unless a reduction runs along the rows of what it reads."""
    rank = len(stage.spatial)
    spatial, reduced = (
        [symbol_of(x) for x in part if x.symbols][-1:] for part in (place[:rank], place[rank:])
    )
    lasts = [[*load.indices][-1:] for load in stage.loads] if reduced else []
    is_along = any(identity(var) == reduced[0].key for var in find_all(lasts, ir.Var))
    return next(iter(reduced + spatial if is_along else spatial + reduced), None)


def _stages_operands(stage: Stage) -> bool:
    if stage.pattern != Pattern.REDUCTION:
        return stage.pattern not in MAPS
    # One row by a matrix. Each operand is as long as the sum, but only one follows the results.
    ranks = {len(find_all(list(load.indices), ir.Var)) for load in stage.loads}
    return len(ranks) > 1 and isinstance(stage.values[0], tirx.Mul)


def _operations_along(form: Linear, lane: Symbol) -> set[Apply]:
    atoms = {x for x in form.terms if isinstance(x, Apply) and lane in symbols_of(x)}
    return atoms.union(
        *(_operations_along(side, lane) for x in atoms for side in (x.left, x.right))
    )
