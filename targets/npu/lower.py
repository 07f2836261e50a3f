"""From a scheduled kernel to a module of the tile IR, with a launch or a phase for each loop nest."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from compiler_ops import dtypes
from compiler_ops._tvm import find_all, identity, ir, s_tir, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.base import ALL_HOLD, ScheduledKernel
from compiler_ops.targets.launches import Module
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.npu import annotations, passes, phases
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.emitter import Emitter
from compiler_ops.targets.npu.expressions import Frame, held_in, storage_dtype
from compiler_ops.targets.npu.irregular.launches import irregular_launches
from compiler_ops.targets.npu.irregular.reading import SETTINGS
from compiler_ops.targets.npu.nests import (
    Nest,
    NestAxis,
    combine_of,
    is_serial,
    read_nests,
    spatial_variables,
)
from compiler_ops.targets.npu.serial.launch import serial_launch
from compiler_ops.targets.npu.steps import Steps, uses
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.totals import Total, neutral
from compiler_ops.targets.npu.values import Access, Graph, TileValue


@dataclass(frozen=True)
class Lowered:
    module: Module
    functions: tuple[tir.Function, ...]
    derived: Mapping[tir.Named, tir.Scalar]
    """A kernel's scalars are float64, which no NPU has. So the host works these out, in order."""
    notes: tuple[str, ...]


def lower(kernel: ScheduledKernel, dialect: Dialect) -> Lowered:
    lowering, chip = Lowering(kernel.name, kernel.main, kernel.input_count, dialect), dialect.chip
    checks = [list(lowering.launches(check, is_check=True)) for check in kernel.checks]
    planned = list(lowering.launches(kernel.main))
    # A check that every core makes needs no barrier, but its launch can have no other phase.
    has_phases = len(planned) > 1 and phases.can_join(planned[:2], dialect)
    if (
        checks
        and planned
        and not has_phases
        and (both := lowering.checked(planned[0], kernel.checks[-1], checks[-1]))
    ):
        planned[0], checks = both, checks[:-1]
    planned[:0] = itertools.chain.from_iterable(checks)
    for function, (space, figure) in itertools.product(planned, chip.spaces.items()):
        if function.bytes_in(space) > chip[figure]:
            raise UnsupportedError(
                f"the tiles of {function.name} take {function.bytes_in(space):,} bytes of {space} "
                f"memory; {chip.name} has {chip[figure]:,.0f} on each core"
            )
    finished = [passes.synchronised(function, dialect) for function in planned]
    functions = tuple(phases.joined(dialect.joined(finished), dialect))
    used = dict.fromkeys(tensor for function in functions for tensor in function.tensors)
    module = Module(
        kernel.name,
        dialect.source(functions),
        tuple(tensor.type for tensor in lowering.parameters),
        kernel.input_count,
        tuple(scalar.name for scalar in lowering.scalars.values()),
        tuple(tensor.type for tensor in used if tensor not in lowering.parameters),
        tuple(function.launch for function in functions),
        extent_dtype="int32",
    )
    return Lowered(module, functions, lowering.derived, tuple(lowering.notes))


def on_chip_bytes(function: tirx.PrimFunc, block: str, is_check: bool, dialect: Dialect) -> int:
    launches = Lowering("", function, 0, dialect).launches(function, is_check, block)
    return max(launch.on_chip_bytes for launch in launches)


class Lowering:
    def __init__(self, name: str, main: tirx.PrimFunc, input_count: int, dialect: Dialect) -> None:
        self.dialect = dialect
        self.derived: dict[tir.Named, tir.Scalar] = {}
        self.notes: dict[str, None] = {}
        self._name, self._names, self._has_own_launches = name, set[str](), False
        buffers = [parameter for parameter in main.params if tirx.is_buffer_var(parameter)]
        self.extents = {
            identity(var): tir.variable(
                self._unique(var.name, "extent"), 0, tir.MAX_EXTENT, is_open=True
            )
            for var in dict.fromkeys(find_all([buffer.ty.shape for buffer in buffers], ir.Var))
        }
        self.scalars = {
            identity(var): tir.Named(self._unique(var.name, "value"), str(var.ty.dtype))
            for var in main.params
            if not tirx.is_buffer_var(var)
        }
        self.tensors: dict[int, tir.GlobalArray] = {}
        self.parameters = [
            self.declare(buffer, "input" if number < input_count else "output")
            for number, buffer in enumerate(buffers)
        ]

    def declare(self, buffer: ir.Var, role: str) -> tir.GlobalArray:
        dtype = str(buffer.ty.dtype)
        shape = [linear_form(extent, self.extents) or Linear() for extent in buffer.ty.shape]
        self.tensors[identity(buffer)] = self.new_tensor(buffer.name, dtype, shape, role)
        return self.tensors[identity(buffer)]

    def new_tensor(
        self, name: str, dtype: str, shape: Sequence[Linear], role: str
    ) -> tir.GlobalArray:
        stored = storage_dtype(dtype, self.dialect)
        return tir.GlobalArray(self._unique(name, "gm"), stored, tuple(shape), role, dtype)  # type: ignore[arg-type]

    def launches(
        self, function: tirx.PrimFunc, is_check: bool = False, only: str | None = None
    ) -> Iterator[tir.Function]:
        nests = read_nests(function, self.extents)
        for number, nest in enumerate(nests):
            later = [block for n in nests[number + 1 :] for block in n.blocks]
            read_later = {identity(region.source) for block in later for region in block.reads}
            # A serial body also reads what it writes.
            bodies = filter(is_serial, [nest.block, *later])
            read_later |= {identity(region.source) for block in bodies for region in block.writes}
            for block in nest.blocks:
                for buffer in (region.source for region in block.writes):
                    if identity(buffer) in read_later and identity(buffer) not in self.tensors:
                        self.declare(buffer, "workspace")
            if only not in (None, nest.name):
                continue
            if is_check and nest is nests[-1]:
                yield _LaunchBuilder(self, nest).check()
            elif own := self.dialect.own_launches(nest, self):
                self._has_own_launches = True
                yield from own
            elif SETTINGS in nest.block.annotations:
                yield from irregular_launches(nest, self)
            elif is_serial(nest.block):
                yield serial_launch(nest.block, self)
            elif nest.is_resident:
                yield _LaunchBuilder(self, nest).resident()
            elif nest.cores.reduces:
                yield from self._in_two_launches(nest)
            else:
                yield _LaunchBuilder(self, nest).whole()

    def function(
        self, what: str, cores: int, core: Linear, body: tir.Body, group: int = 1
    ) -> tir.Function:
        """A launch of `body`, with the parameters that it uses."""
        named = set(tir.find(body, tir.Named))
        launch = tir.Function(
            self._unique(self._name if what in self._name else f"{self._name}_{what}", "kernel"),
            cores,
            core,
            tuple(dict.fromkeys(tir.find(body, tir.GlobalArray))),
            tuple(extent for extent in self.extents.values() if uses(body, extent)),
            tuple(name for name in self.derived if name in named),
            body,
            group=group,
        )
        return passes.planned(launch, self.dialect)

    def checked(
        self, first: tir.Function, check: tirx.PrimFunc, alone: Sequence[tir.Function]
    ) -> tir.Function | None:
        """`first` with a check that would take one core done by each of its own, to save a launch."""
        if [launch.cores for launch in alone] != [1] or self._has_own_launches:
            return None
        own = _LaunchBuilder(self, read_nests(check, self.extents)[-1]).check(first.cores)
        both = phases.merged(
            [first, own], first, status=own.status, check=own, needs_its_numbers=True
        )
        return both if both.on_chip_bytes <= self.dialect.chip.on_chip_bytes else None

    def _in_two_launches(self, nest: Nest) -> Iterator[tir.Function]:
        result = nest.block.writes[0].source
        shape = [linear_form(extent, {}) for extent in result.ty.shape]
        extents = [extent.constant for extent in shape if extent is not None]
        size = math.prod(extents)
        if len(extents) < len(shape) or size > annotations.MAX_PARTIAL_RESULTS:
            raise UnsupportedError(f"{nest.name} has too many results for {annotations.PARTIALS}")
        dtype, cores = _total_dtype(str(result.ty.dtype)), nest.cores.extent
        partials = self.new_tensor(
            f"{result.name}_partials", dtype, (cores, Linear(size)), "workspace"
        )
        yield _LaunchBuilder(self, nest).partial(partials)

        each_core = NestAxis(tir.variable("r", 0, nest.cores.size - 1), cores, True)
        each_result = NestAxis(tir.variable("c", 0, size - 1), Linear(size), False)
        tile, flat = (
            ([each_core, each_result], each_result.variable)
            if size > 1
            else ([each_core], Linear())
        )
        places = [flat // math.prod(extents[k + 1 :]) % extents[k] for k in range(len(extents))]
        bindings = dict(
            zip(map(identity, spatial_variables(nest.block)), places or [flat], strict=True)
        )
        one_core = NestAxis(tir.variable("core", 0, 0), Linear(1), False)
        second = Nest(
            nest.block, self.extents | bindings, one_core, [], tile, attached=nest.attached
        )
        access = Access(partials, each_core.variable * size + flat)
        yield _LaunchBuilder(self, second).joined(access)

    def _unique(self, name: str, suffix: str) -> str:
        """A suffix keeps a user's name apart from C++'s, the vendor's and our own."""
        stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in name).strip("_")
        stem = stem if stem[:1].isalpha() else f"t{stem}"
        chosen, count = f"{stem}_{suffix}", 1
        while chosen in self._names:
            count += 1
            chosen = f"{stem}_{count}_{suffix}"
        self._names.add(chosen)
        return chosen


class _LaunchBuilder:
    def __init__(self, lowering: Lowering, nest: Nest) -> None:
        self._lowering, self._nest, self._steps = lowering, nest, Steps(nest)
        self._combine = combine_of(nest.block)
        shortened = [axis for axis, used in self._steps.extents.items() if used != axis.extent]
        self._graph = graph = Graph(
            nest.tile, [*nest.steps, *self._steps.lengths], nest.cores, shortened
        )
        self._slots = 2 if nest.pipelined and self._steps.count.bounds[1] > 1 else 1
        self._emitter = Emitter(
            graph, lowering.dialect, self._slots, _narrowest(nest), lowering.derived
        )
        values = {key: graph.parameter(name) for key, name in lowering.scalars.items()}
        axes = [axis for block in nest.blocks for axis in block.iter_vars]
        self._frame = Frame(
            graph=graph,
            dialect=lowering.dialect,
            tensors=lowering.tensors,
            indices=nest.bindings,
            values=values,
            is_vector=self._emitter.is_vector,
            axes=axes,
        )
        self._spatial = tuple(axis for axis in nest.tile if not axis.reduces)
        self._first = Section({axis: axis.extent for axis in nest.tile})
        self._each, self._last = Section(self._steps.extents), Section(self._steps.extents)
        is_split = any(axis.reduces for axis in (nest.cores, *nest.tile))
        if is_split and self._combine is None:
            raise UnsupportedError(f"the terms of {nest.name} must be taken in order")

    def whole(self) -> tir.Function:
        block = self._nest.block
        if block.init is None:
            self._store_maps(self._nest.blocks, self._frame, self._each)
        elif self._combine is None:
            self._finish(self._in_order())
        else:
            self._finish([self._started(self._reduced(self._frame.value(block.body.value.b)))])
        return self._launch(self._nest.name)

    def resident(self) -> tir.Function:
        """Each tile holds all the terms of its results, for one block after another to use."""
        nest, frame, section = self._nest, self._frame, self._each
        if any(axis.reduces for axis in (nest.cores, *nest.steps)) or any(
            axis.reduces and section.extents[axis].value is None for axis in nest.tile
        ):
            raise UnsupportedError(
                f"the blocks in the tiles of {nest.name} need all its terms in one tile"
            )
        for block in nest.blocks:
            frame, store = replace(frame, indices=nest.bindings_of(block)), block.body
            key, at = identity(store.buffer), frame.offset(store.buffer, store.indices)
            assert at is not None
            if (op := combine_of(block)) is None:
                value = frame.value(store.value)
            else:
                term = _as_term(frame.value(store.value.b))
                total = Total.of(self._emitter, term, section).folded(op, section)
                total = _started(total, op, frame.value(block.init.value))
                value = frame.cast(total, total.dtype, str(store.buffer.ty.dtype))
            if (tensor := self._lowering.tensors.get(key)) is not None:
                axes = tuple(axis for axis in nest.tile if not axis.reduces or axis.moves(at))
                self._emitter.store(frame.to_memory(value, tensor), tensor, at, axes, section)
            frame = replace(frame, results={**frame.results, key: (at, value)})
        return self._launch(nest.name)

    def partial(self, partials: tir.GlobalArray) -> tir.Function:
        store = self._nest.block.body
        total = self._reduced(self._frame.value(store.value.b))
        at = self._offset(store) + self._nest.cores.variable * partials.shape[1]
        stored = total.bits_as(partials.dtype)
        self._emitter.store(stored, partials, at, self._spatial, self._last)
        return self._launch(f"{self._nest.name}_partials")

    def joined(self, partials: Access) -> tir.Function:
        term = self._graph.load(partials).bits_as(partials.tensor.declared)
        self._finish([self._started(self._reduced(term))])
        return self._launch(self._nest.name)

    def check(self, copies: int = 0) -> tir.Function:
        """Each core stores the first position that it finds to break the condition, as an int32.

        With `copies`, that many cores each do the one core's work, and set `tir.PASSED`.
        """
        nest, stored = self._nest, self._nest.block.body.value
        if nest.attached:
            raise UnsupportedError(f"a check's last block is in the tiles of {nest.name}")
        found = self._frame.value(stored if nest.block.init is None else stored.b)
        last = max(position.range[1] for position in _positions_in(found))
        # Such a float32 is exact, and the cast back saturates to `NO_BAD_POSITION`.
        dtype = (
            "float32" if last < 2**24 and self._lowering.dialect.folds_floats_sooner else "int32"
        )

        def narrow(position: TileValue) -> TileValue:
            if position.number == ALL_HOLD:
                return self._graph.constant(tir.NO_BAD_POSITION, dtype)
            if position.op == "select":
                return position.operands[0].where(*map(narrow, position.operands[1:]))
            return position.convert("int32").convert(dtype)

        self._combine, cores = "min", Linear(copies) if copies else nest.cores.extent
        status = self._lowering.new_tensor("status", "int32", (Linear(1), cores), "status")
        first_bad = self._reduced(narrow(found)).convert("int32")
        self._emitter.store(first_bad, status, nest.cores.variable, (), self._last)
        if copies:
            passed = self._emitter.scalar(first_bad.equals(tir.NO_BAD_POSITION), self._last)
            self._last.compute.append(tir.Assign(tir.PASSED, passed))
        return replace(self._launch("check"), status=status)

    def _reduced(self, term: TileValue) -> TileValue:
        op = self._combine
        assert op is not None
        term = _as_term(term)
        start = self._graph.constant(neutral(op, term.dtype), term.dtype)
        total = Total.running(self._emitter, "running", start, self._first)
        total.take(op, term, self._each)
        return total.folded(op, self._last)

    def _started(self, total: TileValue) -> TileValue:
        assert self._combine is not None
        return _started(total, self._combine, self._frame.value(self._nest.block.init.value))

    def _in_order(self) -> list[TileValue]:
        """A reducer of the user's own, which takes one term for each result in each step."""
        block, emitter, frame, tile = self._nest.block, self._emitter, self._frame, self._graph.tile
        totals: list[Total] = []
        updates: list[TileValue] = []
        results = {}
        for store in _statements(block.init):
            dtype = str(store.buffer.ty.dtype)
            start = frame.value(store.value).convert(_total_dtype(dtype))
            totals.append(Total.running(emitter, f"result{len(totals)}", start, self._first))
            so_far = totals[-1].value.convert(held_in(dtype))
            results[identity(store.buffer)] = self._offset(store), so_far
        frame = replace(frame, results=results)
        for statement in _statements(block.body):
            if isinstance(statement, tirx.Bind):
                frame = frame.with_binding(statement.var, statement.value)
            else:
                updates.append(
                    frame.value(statement.value).convert(totals[len(updates)].value.dtype)
                )
        layout = emitter.layout(tile, self._each)
        views = [emitter.view(update, tile, self._each) for update in updates]
        held = {total.view.buffer for total in totals}
        for number, view in enumerate(views):
            if view.buffer in held:  # One result takes another's old value.
                views[number] = emitter.buffer("old", view.dtype, layout.capacity)
                emitter.copy(views[number], view, layout, self._each)
        for total, view in zip(totals, views, strict=True):
            emitter.copy(total.view, view, layout, self._each)
        return [total.value for total in totals]

    def _finish(self, totals: Sequence[TileValue]) -> None:
        results = {}
        for store, total in zip(_statements(self._nest.block.init), totals, strict=True):
            value = self._frame.cast(total, total.dtype, str(store.buffer.ty.dtype))
            results[identity(store.buffer)] = self._offset(store), value
            if (tensor := self._lowering.tensors.get(identity(store.buffer))) is not None:
                stored = self._frame.to_memory(value, tensor)
                self._emitter.store(stored, tensor, self._offset(store), self._spatial, self._last)
        self._store_maps(self._nest.blocks[1:], replace(self._frame, results=results), self._last)

    def _store_maps(self, blocks: Sequence[s_tir.SBlock], frame: Frame, section: Section) -> None:
        for number, block in enumerate(blocks):
            frame, store = replace(frame, indices=self._nest.bindings_of(block)), block.body
            key, at = identity(store.buffer), frame.offset(store.buffer, store.indices)
            assert at is not None
            if (tensor := self._lowering.tensors.get(key)) is not None:
                stored = frame.stored(store.value, tensor)
                self._emitter.store(stored, tensor, at, self._spatial, section)
            if any(identity(r.source) == key for later in blocks[number:] for r in later.reads):
                frame = replace(
                    frame, results={**frame.results, key: (at, frame.value(store.value))}
                )

    def _offset(self, store: tirx.BufferStore) -> Linear:
        offset = self._frame.offset(store.buffer, store.indices)
        assert offset is not None
        return offset

    def _launch(self, what: str) -> tir.Function:
        lowering, steps = self._lowering, self._steps
        parts = (
            (steps.is_first, self._first),
            (steps.has_terms, self._each),
            (steps.is_last, self._last),
        )
        body = (*self._emitter.prologue.compute, *steps.before, steps.pipeline(self._slots, parts))
        lowering.notes |= self._graph.notes
        return lowering.function(what, self._nest.cores.size, self._nest.cores.variable, body)


def _positions_in(found: TileValue) -> list[TileValue]:
    """What a check's term may be, other than `ALL_HOLD`."""
    if found.op == "select":
        return [position for arm in found.operands[1:] for position in _positions_in(arm)]
    return [found.like(0) if found.number == ALL_HOLD else found]


def _total_dtype(dtype: str) -> str:
    """A mask cannot be folded or stored, so bools are reduced as 0 and 1."""
    return "int32" if dtype == "bool" else held_in(dtype)


def _as_term(value: TileValue) -> TileValue:
    return value.convert(_total_dtype(value.dtype))


def _started(total: TileValue, op: str, start: TileValue) -> TileValue:
    """With the declaration's own starting value, unless that changes nothing."""
    start = start.convert(total.dtype)
    return total if start is total.like(neutral(op, total.dtype)) else total.apply(op, start)


def _statements(body: tirx.Stmt) -> list[tirx.Stmt]:
    return list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]


def _narrowest(nest: Nest) -> int:
    """The bytes of the smallest element that the nest loads, stores or converts to."""
    bodies = [block.body for block in nest.blocks]
    kinds = [
        *(node.ty.dtype for node in find_all(bodies, (ir.TensorLoad, tirx.Cast))),
        *(store.buffer.ty.dtype for store in find_all(bodies, tirx.BufferStore)),
    ]
    return min(4, *(dtypes.itemsize(str(kind)) for kind in kinds))
