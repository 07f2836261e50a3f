"""One `te.compute` of a declaration, over buffers and with int64 indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from compiler_ops._tvm import INDEX, find_all, identity, ir, static, substitute, tirx, tvm_ffi
from compiler_ops.declaration.partitions import Partition, partitions_of
from compiler_ops.schedules.pattern import BODIES, MAPS, Pattern

# A reader that is fused with a map of partitions computes all of them for each element.
_MOST_FUSED_PIECES = 5


@dataclass(frozen=True)
class Axis:
    var: ir.Var
    extent: ir.Expr


@dataclass(frozen=True)
class Reducer:
    """`results` combine the totals so far, `left`, with the next values, `right`."""

    left: tuple[ir.Var, ...]
    right: tuple[ir.Var, ...]
    results: tuple[ir.Expr, ...]
    identities: tuple[ir.Expr, ...]

    @property
    def builtin(self) -> type | None:
        """The node type, if this is just +, *, min or max."""
        result = self.results[0]
        if len(self.results) > 1 or not isinstance(
            result, tirx.Add | tirx.Mul | tirx.Min | tirx.Max
        ):
            return None
        plain = result.a.same_as(self.left[0]) and result.b.same_as(self.right[0])
        return type(result) if plain else None


@dataclass(frozen=True)
class Stage:
    """`outputs[spatial] = values`, or their reduction over `reduced` in row-major order."""

    name: str
    outputs: tuple[ir.Var, ...]
    spatial: tuple[Axis, ...]
    values: tuple[ir.Expr, ...]
    reduced: tuple[Axis, ...] = ()
    reducer: Reducer | None = None

    @cached_property
    def loads(self) -> list[ir.TensorLoad]:
        return find_all(list(self.values), ir.TensorLoad)

    def reading(self, buffers: Mapping[int, ir.Var]) -> "Stage":
        """The same stage after some buffers that it reads, given by `identity`, are replaced."""
        return replace(self, values=tuple(substitute(value, buffers) for value in self.values))

    def with_variables(self, values: Mapping[int, ir.Expr]) -> "Stage":
        """The same stage after any of its buffers and extents, given by `identity`, are replaced."""

        def each(exprs: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
            return tuple(substitute(expr, values) for expr in exprs)

        def axes(old: Sequence[Axis]) -> tuple[Axis, ...]:
            return tuple(Axis(*each((axis.var, axis.extent))) for axis in old)

        return replace(
            self.reading(values),
            outputs=each(self.outputs),
            spatial=axes(self.spatial),
            reduced=axes(self.reduced),
            reducer=self.reducer and Reducer(*map(each, vars(self.reducer).values())),
        )

    @property
    def calls_functions(self) -> bool:
        return bool(find_all(list(self.values), ir.Call))

    @cached_property
    def partitions(self) -> list[Partition]:
        return partitions_of(self)

    @cached_property
    def pattern(self) -> Pattern:
        if self.reducer is None:
            kinds = [self._map_pattern(load) for load in self.loads]
            return max(kinds, key=lambda kind: kind.rank, default=Pattern.ELEMENTWISE)
        spatial, reduced = _moving(self.spatial), _moving(self.reduced)
        swept = [_uses(load.indices) for load in self.loads if _uses(load.indices) & reduced]
        # Like a matmul: two operands, each reused along an output axis that the other follows.
        if any((a - b) & spatial and (b - a) & spatial for a in swept for b in swept):
            return Pattern.CONTRACTION
        positions = [_uses(position) for load in self.loads for position in load.indices]
        slides = any(used & spatial and used & reduced for used in positions)
        # A group's channels are a window too, as in the gradient of grouped filters of one tap.
        divided = (i for load in self.loads for i in load.indices if find_all(i, tirx.FloorDiv))
        is_grouped = len(swept) > 1 and any(len(_uses(i) & spatial) > 1 for i in divided)
        return Pattern.WINDOW if slides or is_grouped else Pattern.REDUCTION

    def _map_pattern(self, load: ir.TensorLoad) -> Pattern:
        extents = zip(load.indices, load.source.ty.shape, strict=True)
        read = [identity(position) for position, extent in extents if static(extent) != 1]
        written = [identity(axis.var) for axis in self.spatial if static(axis.extent) != 1]
        if read == written:
            return Pattern.ELEMENTWISE
        in_order = read == [axis for axis in written if axis in read]
        return Pattern.BROADCAST if in_order else Pattern.INJECTIVE


@dataclass(frozen=True)
class SequentialStage(Stage):
    """`body` runs once for each index of `spatial`, and changes `outputs` in place.

    Earlier stages have filled those. `statements.py` says what a body may hold.
    """

    body: tirx.Stmt = None
    annotations: Mapping[str, str] = field(default_factory=dict)
    """For its block."""

    @cached_property
    def loads(self) -> list[ir.TensorLoad]:
        loads = find_all(self.body, ir.TensorLoad)
        return [load for load in loads if load.source.ty.storage_scope != "local"]

    def reading(self, buffers: Mapping[int, ir.Var]) -> "Stage":
        return replace(self, body=substitute(self.body, buffers))

    @property
    def calls_functions(self) -> bool:
        return bool(find_all(self.body, ir.Call))

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.SEQUENTIAL


@dataclass(frozen=True)
class ScatterStage(Stage):
    """An update of the output for each index of `spatial`. An earlier stage has filled the output.

    `values` are the update's value, whether it is wanted, and the coordinates of its place.
    """

    operation: str = "assign"

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.SCATTER


@dataclass(frozen=True)
class ScanStage(Stage):
    """`outputs[spatial]` are the running totals of `values` along one of those axes."""

    axis: int = 0
    reverse: bool = False

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.SCAN


@dataclass(frozen=True)
class SortStage(Stage):
    """The output holds the first positions along one of the axes, in the order of the one value."""

    axis: int = 0
    descending: bool = False

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.SORT


def copy_of(source: ir.Var, output: ir.Var) -> Stage:
    """Fills an output that a later stage then changes."""
    axes = tuple(Axis(tirx.Var("i", INDEX), extent) for extent in output.ty.shape)
    value = tirx.BufferLoad(source, [axis.var for axis in axes]).astype(str(output.ty.dtype))
    return Stage(f"{output.name}_start", (output,), axes, (value,))


def pattern_of(stages: Sequence[Stage]) -> Pattern:
    """The kind of a whole declaration: one reduction with maps around it keeps its own kind."""
    anchors = [stage for stage in stages if stage.pattern not in MAPS]
    if bodies := [stage.pattern for stage in anchors if stage.pattern in BODIES]:
        return max(bodies, key=lambda kind: kind.rank)
    if not anchors and any(len(stage.partitions) > _MOST_FUSED_PIECES for stage in stages):
        return Pattern.OPAQUE
    if not anchors:
        kinds = [stage.pattern for stage in stages]
        return max(kinds, key=lambda kind: kind.rank, default=Pattern.ELEMENTWISE)
    one_anchor = len(anchors) == 1 and has_plain_epilogue(stages, anchors[0].outputs)
    return anchors[0].pattern if one_anchor else Pattern.OPAQUE


def has_plain_epilogue(stages: Sequence[Stage], results: Sequence[ir.Var]) -> bool:
    """Whether everything computed from `results` reads them element for element."""
    derived = {identity(buffer) for buffer in results}
    for stage in stages:
        reads = [load for load in stage.loads if identity(load.source) in derived]
        if not reads or identity(stage.outputs[0]) in derived:
            continue
        same_shape = all(
            tvm_ffi.structural_equal(load.source.ty.shape, stage.outputs[0].ty.shape)
            for load in reads
        )
        if stage.reducer or not same_shape:
            return False
        if any(stage._map_pattern(load) != Pattern.ELEMENTWISE for load in reads):
            return False
        derived.update(map(identity, stage.outputs))
    return True


def needed_for(stages: Sequence[Stage], buffers: Sequence[ir.Var]) -> list[Stage]:
    """The stages that `buffers` depend on, in their order."""
    wanted, kept = set(map(identity, buffers)), []
    for stage in reversed(stages):
        if wanted.intersection(map(identity, stage.outputs)):
            kept.append(stage)
            wanted.update(map(identity, stage.outputs))  # A sequential stage's are filled first.
            wanted.update(identity(load.source) for load in stage.loads)
    return kept[::-1]


def _moving(axes: Sequence[Axis]) -> set[int]:
    return {identity(axis.var) for axis in axes if static(axis.extent) != 1}


def _uses(root: object) -> set[int]:
    return set(map(identity, find_all(root, ir.Var)))
