"""Lowers a scheduled loop nest to flat buffers and explicit vector operations.

TVM's own vectorizer takes one loop at a time, and makes a whole loop scalar when it has a tail.
This one takes nested loops as one vector, and gives a tail its own narrower vector, or a masked one
if its length is known only at the call.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    sequence,
    static,
    substitute,
    tirx,
)
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.cpu import memory, streaming
from compiler_ops.targets.cpu.annotations import (
    GRAIN,
    LANE_PARTIALS,
    MASKED,
    PREFETCH,
    STREAM,
    is_vector_loop,
)
from compiler_ops.targets.cpu.expressions import Frame
from compiler_ops.targets.cpu.footprint import footprint
from compiler_ops.targets.cpu.guards import (
    guards_within,
    steps_while_positive,
    tail_of,
)
from compiler_ops.targets.cpu.lanes import Lanes
from compiler_ops.targets.cpu.memory import Storage
from compiler_ops.targets.cpu.partials import Partials, fold, partials_for
from compiler_ops.targets.cpu.registers import Code, Register
from compiler_ops.targets.cpu.sequential import (
    is_in_body,
    is_sequential,
    is_shared_total,
    lower_sequential,
)
from compiler_ops.targets.forms import (
    REORDERABLE,
    Guarded,
    peel_guard,
    prefetched_by,
)
from compiler_ops.targets.limits import limit_of
from compiler_ops.targets.linear import Apply, Linear, Symbol, symbol_of, variable
from compiler_ops.targets.middle import casts

MAX_LANES = 1024
MAX_UNROLL = 128
_MAX_STACK_BYTES = 64 * 1024
_SMALL_BYTES = 8 * 1024
_MOST_TOTALS = 512
_WIDEST_PIECE = 16

VectorLoops = Sequence[tuple[Symbol, int]]


class _NotVectorizable(Exception):
    """The lanes of a vectorized loop would take different paths."""


class StatementLowering:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._in_parallel = False
        self._partials: Partials | None = None

    def lower(self, statement: tirx.Stmt, frame: Frame) -> Frame:
        """Emit a statement, and return the frame for those after it."""
        if isinstance(statement, tirx.SeqStmt):
            parts = list(statement.seq)
            for number, part in enumerate(parts):
                if isinstance(part, tirx.AllocBuffer):
                    frame = self._allocate(part.buffer, parts[number + 1 :], frame)
                else:
                    frame = self.lower(part, frame)
        elif isinstance(statement, tirx.Bind):
            return self._bind(statement, frame)
        elif isinstance(statement, tirx.BufferStore):
            self._store(statement, frame)
        elif isinstance(statement, tirx.IfThenElse):
            self._branch(statement, frame)
        elif isinstance(statement, tirx.For):
            self._loop(statement, frame)
        elif is_sequential(statement):
            lower_sequential(statement, frame, self.lower)
        elif (element := prefetched_by(statement)) is not None:
            storage = frame.storages[identity(element.source)]
            position = frame.position(storage, element.indices)
            if frame.lookahead and frame.lanes.count > 1:
                frame.prefetch(storage, position)
            elif isinstance(position, Linear):
                memory.prefetch_line(storage, frame.lanes.value(position).pick([0]))
        elif isinstance(statement, tirx.AttrStmt) and statement.attr_key.startswith("pragma_"):
            self._code.note(f"the annotation {statement.attr_key} has no effect on this target")
            self.lower(statement.body, frame)
        elif not isinstance(statement, tirx.Evaluate | tirx.DeclBuffer | tirx.AllocBuffer):
            raise UnsupportedError(f"cpu: {type(statement).__name__} statements cannot be lowered")
        return frame

    def _bind(self, binding: tirx.Bind, frame: Frame) -> Frame:
        """A size that is worked out from open extents becomes a variable, or each use would repeat that."""
        form = frame.form(binding.value) if dtype_of(binding.var) == INDEX else None
        is_costly = form is not None and any(isinstance(atom, Apply) for atom in form.terms)
        if form is None or not is_costly or frame.lanes.count > 1 or is_in_body(frame):
            return frame.with_binding(binding.var, binding.value)
        # LLVM's strength reduction would repeat a division that it can see, inside the inner loops.
        value = memory.opaque(frame.lanes.value(form)).expr
        var = self._code.bind(None, lambda: value, INDEX, is_index=True).expr
        named = self._code.sizes.bound(Linear.variable(var, *form.bounds), form, form)
        return frame.with_index(binding.var, named)

    def _allocate(self, buffer: ir.Var, scope: Sequence[tirx.Stmt], frame: Frame) -> Frame:
        if frame.lanes.count > 1:
            raise _NotVectorizable("it allocates a buffer")
        # A tile that is cut short at an edge keeps the full tile's layout.
        extents = [frame.extent(extent) for extent in buffer.ty.shape]
        shape = [e if math.isinf(e.bounds[1]) else Linear(int(e.bounds[1])) for e in extents]
        origins, shape = footprint(buffer, shape, scope, frame.indices)
        size, dtype = math.prod(shape, start=Linear(1)), str(buffer.ty.dtype)
        on_stack = size.bounds[1] * dtypes.itemsize(dtype) <= _MAX_STACK_BYTES

        def declared(count: Linear, scope: str) -> ir.Var:
            extent, kind = frame.lanes.value(count).expr, memory.memory_dtype(dtype)
            made = tirx.decl_buffer((extent,), kind, buffer.name, scope=scope, layout=None)
            if scope == "global":
                self._code.sizes.of_buffers[identity(made)] = count * dtypes.itemsize(dtype)
            return made

        flat = declared(size.maximum(1), "local" if on_stack else "global")
        if math.isinf(size.bounds[1]):
            # The heap would cost a short row as much as its arithmetic. No bytes cost nothing there.
            room = _SMALL_BYTES // dtypes.itemsize(dtype)
            is_large = (size - room).maximum(0).minimum(1)
            small, large = declared(Linear(room), "local"), declared(size * is_large, "global")
            memory.allocate_in_lines(self._code, small)
            self._code.allocate(large)
            words = (tirx.call_intrin("uint64", "tirx.reinterpret", b.data) for b in (large, small))
            word = tirx.Select((frame.lanes.value(is_large) > 0).expr, *words)
            self._code.emit(tirx.DeclBuffer(flat, data=tirx.reinterpret(large.data.ty, word)))
        elif on_stack and (size.value or 0) > _MOST_TOTALS:
            memory.allocate_in_lines(self._code, flat)
        else:
            self._code.allocate(flat)
        return frame.with_storage(
            buffer,
            Storage(flat, dtype, tuple(shape), size, unchanging=False, origins=tuple(origins)),
        )

    def _store(self, store: tirx.BufferStore, frame: Frame) -> None:
        if self._partials is not None:
            self._partials.take(store.value.b, frame)
            return
        storage = frame.storages[identity(store.buffer)]
        position = frame.position(storage, store.indices)
        prefetch = functools.partial(frame.prefetch, storage, position)
        if (streams := frame.streamed.get(identity(store.buffer))) is not None:
            value = frame.stored_form(store.value)
            streaming.store(frame.lanes, storage, position, value, streams, prefetch)
            return
        prefetch()
        if frame.lanes.count > 1 and is_shared_total(store, frame):
            self._add_to_total(store, [_in_every_lane(store.value.b, frame)], frame)
            return
        memory.store(frame.lanes, storage, position, frame.stored_form(store.value))

    def _add_to_total(self, store: tirx.BufferStore, terms: list[Register], frame: Frame) -> None:
        """Vectors of one width are added first, which takes no shuffle."""
        total, storage = frame.value(store.value.a), frame.storages[identity(store.buffer)]
        for width in sorted({term.lanes for term in terms}):
            alike = [term for term in terms if term.lanes == width]
            while len(alike) > 1:
                alike = [*alike[2:], alike[0] + alike[1]]
            total += fold(alike[0], operator.add)
        place = frame.position(storage, store.indices)
        memory.store(frame.lanes, storage, place, casts.to_memory(total, storage.dtype))

    def _in_registers(self, symbol: Symbol, count: int, body: tirx.Stmt, frame: Frame) -> None:
        """A serial body's vectors last across its branches, where LLVM takes wide ones apart."""
        statements = list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]
        terms: dict[int, list[Register]] = {}
        widths = [_WIDEST_PIECE] * (count // _WIDEST_PIECE) + [b for b in (8, 4, 2, 1) if count & b]
        for number, width in enumerate(widths):
            first = sum(widths[:number])
            piece = replace(frame, lanes=Lanes(self._code, [(symbol, width)], first=first))
            for place, statement in enumerate(statements):
                if isinstance(statement, tirx.BufferStore) and is_shared_total(statement, frame):
                    terms.setdefault(place, []).append(_in_every_lane(statement.value.b, piece))
                else:
                    piece = self.lower(statement, piece)
        for place, found in terms.items():
            self._add_to_total(statements[place], found, frame)

    def _branch(self, branch: tirx.IfThenElse, frame: Frame) -> None:
        condition = frame.value(branch.condition)
        if condition.lanes > 1:
            raise _NotVectorizable("its lanes take different branches")
        self._if(
            condition,
            lambda: self.lower(branch.then_case, frame),
            None if branch.else_case is None else lambda: self.lower(branch.else_case, frame),
        )

    def _if(
        self,
        condition: Register,
        then: Callable[[], Any],
        otherwise: Callable[[], Any] | None = None,
    ) -> None:
        arms = []
        for arm in filter(None, (then, otherwise)):
            with self._code.scope() as body:
                arm()
            arms.append(sequence(body))
        self._code.emit(tirx.IfThenElse(condition.expr, arms[0], arms[1] if otherwise else None))

    def _if_positive(
        self,
        slack: Linear,
        frame: Frame,
        then: Callable[[], Any],
        otherwise: Callable[[], Any] | None = None,
    ) -> None:
        if frame.is_positive(slack):
            then()
        elif not frame.is_positive(Linear(1) - slack):
            self._if(frame.lanes.value(slack) > 0, then, otherwise)
        elif otherwise:
            otherwise()

    def _loop(self, loop: tirx.For, frame: Frame) -> None:
        if loop.kind == tirx.ForKind.THREAD_BINDING:
            raise UnsupportedError("cpu: a loop is bound to a GPU thread axis; use parallel()")
        if (extent := frame.form(loop.extent)) is not None and extent.bounds[1] <= 0:
            return
        if LANE_PARTIALS in loop.annotations and self._partials is None:
            self._reduce_in_lanes(loop, frame)
            return
        if is_vector_loop(loop):
            try:
                with self._code.scope() as body:
                    self._vector_nest(loop, frame)
            except _NotVectorizable as reason:
                self._code.note(f"loop {loop.loop_var.name} is not vectorized: {reason}")
            else:
                self._code.emit(sequence(body))
                return
        if STREAM in loop.annotations and (streamed := _streamed_in(loop, frame)):
            self._scalar_loop(loop, replace(frame, streamed=streamed))
            streaming.fence(self._code)
        else:
            self._scalar_loop(loop, frame)

    def _scalar_loop(self, loop: tirx.For, frame: Frame) -> None:
        extent = frame.extent(loop.extent)
        if not extent.symbols.isdisjoint(frame.lanes.symbols):
            raise _NotVectorizable("its lanes run inner loops of different lengths")
        # A tail runs once, so unrolling it would only cost compile time.
        unrolled = loop.kind == tirx.ForKind.UNROLLED and not frame.in_tail
        if unrolled and (extent.value or math.inf) <= MAX_UNROLL:
            for step in range(extent.constant):
                self.lower(loop.body, frame.with_index(loop.loop_var, Linear(step)))
            return
        var = tirx.Var(loop.loop_var.name, INDEX)
        position = Linear.variable(var, 0, max(0, extent.bounds[1] - 1))
        self._code.sizes.bound(position, Linear(), extent - 1)
        inner = frame.with_index(loop.loop_var, position)
        for symbol in position.symbols if PREFETCH in loop.annotations else ():
            inner = replace(inner, lookahead=(symbol, int(loop.annotations[PREFETCH])))
        parallel = loop.kind == tirx.ForKind.PARALLEL and not self._in_parallel
        guards = [
            guard
            for guard in guards_within(loop.body, inner.indices)
            if guard.anything.symbols.isdisjoint(frame.lanes.symbols)
        ]
        for guard in guards:
            if (steps := steps_while_positive(guard.anything, position)) is not None:
                extent, inner = extent.minimum(steps), inner.knowing(guard.anything)
        if not parallel and frame.lanes.count == 1 and (limit := limit_of(loop, True)) is not None:
            self._code.note(f"loop {loop.loop_var.name} runs for as long as its data says")
            steps_from_data = replace(frame, guarded=True).value(limit).expr
            named = self._code.bind(None, lambda: steps_from_data, INDEX, is_index=True).expr
            extent = extent.minimum(Linear.variable(named, -math.inf).maximum(0))
        tail = (
            None if parallel else next(filter(None, (tail_of(g, position) for g in guards)), None)
        )
        if tail is None:
            shares = _worth_sharing(loop, extent, frame) if parallel else None
            with self._for(var, frame.lanes.value(extent), parallel, shares):
                self.lower(loop.body, inner)
            return
        # The loop runs over whole vectors, with no test in it, and the last step comes after it.
        whole = extent.minimum(tail.step)
        if whole.bounds[1] > 0:
            with self._for(var, frame.lanes.value(whole)):
                self.lower(loop.body, inner.knowing(tail.guard.full_vector))
        last = (
            replace(frame, in_tail=True)
            .with_index(loop.loop_var, tail.step)
            .knowing(tail.shortfall)
        )
        self._if_positive(
            (extent - tail.step).minimum(tail.step + 1), frame, lambda: self.lower(loop.body, last)
        )

    @contextmanager
    def _for(
        self, var: ir.Var, extent: Register, parallel: bool = False, shares: Register | None = None
    ) -> Iterator[None]:
        """`shares` is the most threads' worth of work that it has, if that is less than its `extent`."""
        trips = extent.expr
        if parallel:
            # As the first variable it is the first field of the task's closure, where the pool reads it.
            first = self._code.bind(
                None, lambda: (extent if shares is None else shares).expr, INDEX, is_index=True
            ).expr
            trips = first if shares is None else tirx.Max(first, trips)
        outer, self._in_parallel = self._in_parallel, self._in_parallel or parallel
        code = self._code
        branches, divisions = code.branches, code.divisions
        try:
            with code.scope() as body:
                yield
                if code.branches > branches and code.divisions > divisions:
                    # LLVM 22 would vectorize the loop, and skip a division that all lanes share if
                    # the first lane skips the branch. A volatile access makes it leave the loop alone.
                    memory.opaque(code.constant(0, "int32"))
        finally:
            self._in_parallel = outer
        kind = tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
        self._code.emit(tirx.For(var, index(0), trips, kind, sequence(body)))

    def _vector_nest(self, loop: tirx.Stmt, frame: Frame) -> None:
        if frame.lanes.count > 1:
            raise _NotVectorizable("it is inside another vectorized loop")
        loops: list[tuple[Symbol, int]] = []
        cut_short, is_seldom_full = [], MASKED in loop.annotations
        while isinstance(loop, tirx.For) and is_vector_loop(loop):
            extent = frame.extent(loop.extent)
            if extent.bounds[1] * math.prod(width for _, width in loops) > MAX_LANES:
                raise _NotVectorizable(f"it may have more than {MAX_LANES} lanes; split it")
            width = int(extent.bounds[1])
            position = Linear.variable(tirx.Var(loop.loop_var.name, INDEX), 0, width - 1)
            loops += [(symbol, width) for symbol in position.symbols]
            cut_short += [extent - position] if extent.value is None else []
            frame, loop = frame.with_index(loop.loop_var, position), loop.body
        guarded = peel_guard(loop, frame.indices)
        guarded = replace(guarded, slacks=(*cut_short, *guarded.slacks))
        if is_seldom_full and loops and self._can_mask(loops, guarded, frame):
            self._masked(Lanes(self._code, loops), guarded, frame)
        else:
            self._vector_body(loops, guarded, frame)

    def _vector_body(self, loops: VectorLoops, guarded: Guarded, frame: Frame) -> None:
        """Emit a full vector where every lane passes the guards, and the tails elsewhere."""
        is_plain = len(loops) == 1 and not find_all(guarded.body, tirx.AllocBuffer)
        if not guarded.slacks and is_plain and is_in_body(frame):
            self._in_registers(*loops[0], guarded.body, frame)
            return
        if not guarded.slacks:
            self._full_vector(loops, guarded.body, frame)
            return
        if sum(math.isinf(s.reach) for s in guarded.slacks) > 1 and self._can_mask(
            loops, guarded, frame
        ):
            spreads = Lanes(self._code, loops).masked(guarded.slacks).slacks
            self._if_positive(
                functools.reduce(Linear.minimum, (s.base + int(s.offsets.min()) for s in spreads)),
                frame,
                lambda: self._vector_body(loops, Guarded((), guarded.body), frame),
                lambda: self._open_tail(loops, guarded, frame),
            )
            return

        slack, rest = guarded.slacks[0], replace(guarded, slacks=guarded.slacks[1:])
        cut = [(symbol, width) for symbol, width in loops if symbol in slack.symbols]
        spread = Lanes(self._code, loops).spread(slack)

        def full() -> None:
            self._vector_body(loops, rest, frame)

        def one_by_one() -> None:
            symbol, width = cut[0]
            # Several guards may each need this loop, and TVM lets a variable be defined only once.
            var = tirx.Var(symbol.var.name, INDEX)
            with self._for(var, self._code.constant(width, INDEX)):
                with self._code.scope() as body:
                    self._vector_body([loop for loop in loops if loop[0] != symbol], guarded, frame)
                self._code.emit(substitute(sequence(body), {symbol.key: var}))

        def tail() -> None:
            assert spread is not None
            (symbol, width), *others = cut
            is_fixed = (
                not others
                and slack.stride(symbol) == -1
                and (spread.base % width).value is not None
            )
            if not is_fixed and math.isinf(slack.reach) and self._can_mask(loops, guarded, frame):
                self._open_tail(loops, guarded, frame)
            elif not is_fixed:
                self._if_positive(spread.base + int(spread.offsets.max()), frame, one_by_one)
            elif left_over := (spread.base % width).constant:
                narrow = [(s, left_over if s == symbol else w) for s, w in loops]
                self._if_positive(
                    spread.base, frame, lambda: self._vector_body(narrow, rest, frame)
                )

        if spread is None:
            one_by_one()
        else:
            self._if_positive(
                spread.base + int(spread.offsets.min()), frame, full, tail if cut else None
            )

    def _can_mask(self, loops: VectorLoops, guarded: Guarded, frame: Frame) -> bool:
        lanes = Lanes(self._code, loops)
        is_plain = not is_in_body(frame) and not find_all(
            guarded.body, (tirx.AllocBuffer, tirx.For)
        )
        # Slacks that cut the same loop both ways might leave no lane.
        strides = [[slack.stride(symbol) for slack in guarded.slacks] for symbol, _ in loops]
        return (
            is_plain
            and all(map(lanes.spread, guarded.slacks))
            and all(step is not None and step <= 0 for row in strides for step in row)
        )

    def _open_tail(self, loops: VectorLoops, guarded: Guarded, frame: Frame) -> None:
        """A register at a time, so that a short tail costs little."""
        if not loops:
            return  # The one lane is outside.
        (symbol, width), piece = loops[0], self._code.vector_bytes // 4
        steps = [slack.stride(symbol) for slack in guarded.slacks]
        if len(loops) > 1 or width <= piece or not {-1} <= set(steps) <= {-1, 0}:
            self._masked(Lanes(self._code, loops), guarded, frame)
        elif self._partials is None and _touches_totals(guarded.body, frame):
            for first in range(0, width, piece):  # Totals stay in registers only at fixed places.
                lanes = Lanes(self._code, [(symbol, min(piece, width - first))], first)
                self._masked(lanes, guarded, frame)
        else:
            # A slack that no lane changes allows all of them or none.
            at_start = (
                slack.substitute({symbol: Linear()})
                if step
                else slack.maximum(0).minimum(1) * width
                for slack, step in zip(guarded.slacks, steps, strict=True)
            )
            count = functools.reduce(Linear.minimum, at_start, Linear(width)).maximum(0)
            step, lane = variable("piece", 0, width // piece), variable("lane", 0, piece - 1)
            lanes = Lanes(self._code, [(symbol_of(lane), piece)])

            def at(start: Linear) -> Frame:
                moved = {symbol: start + lane}
                return replace(
                    frame, indices={k: v.substitute(moved) for k, v in frame.indices.items()}
                )

            with self._for(symbol_of(step).var, frame.lanes.value(count // piece)):
                self.lower(guarded.body, replace(at(step * piece), lanes=lanes))
            rest = Guarded((count % piece - lane,), guarded.body)
            self._masked(lanes, rest, at(count // piece * piece))

    def _masked(self, lanes: Lanes, guarded: Guarded, frame: Frame) -> None:
        masked = lanes.masked(guarded.slacks)
        firsts = (slack.base + int(slack.offsets.max()) for slack in masked.slacks)
        self._if_positive(
            functools.reduce(Linear.minimum, firsts, Linear(1)),
            frame,
            lambda: self.lower(guarded.body, replace(frame, lanes=masked)),
        )

    def _full_vector(self, loops: VectorLoops, body: tirx.Stmt, frame: Frame) -> None:
        """LLVM carries an odd-sized vector round a loop or across a branch lane by lane.

        So a body that has totals, or turns out to branch, goes in powers of two.
        """
        code, lanes = self._code, Lanes(self._code, loops)
        runs, carried = lanes.in_powers_of_two(), code.carried
        fills_registers = lanes.count % (code.vector_bytes // 4) == 0
        has_totals = (len(loops) == 1 or fills_registers) and _touches_totals(body, frame)
        if self._partials is not None:
            runs = [lanes]  # They keep their own totals in such runs.
        elif not (has_totals or (fills_registers and _is_update(body))):
            with code.scope() as whole:
                self.lower(body, replace(frame, lanes=lanes))
            if len(runs) == 1 or code.carried == carried:
                code.statements += whole
                return
        for run in runs:
            self.lower(body, replace(frame, lanes=run))

    def _reduce_in_lanes(self, loop: tirx.For, frame: Frame) -> None:
        stores = find_all(loop, tirx.BufferStore)
        if len(stores) != 1 or not isinstance(stores[0].value, REORDERABLE):
            raise UnsupportedError(
                f"cpu: a loop with {LANE_PARTIALS} must hold one +, *, min or max"
            )
        update, count = stores[0].value, int(loop.annotations[LANE_PARTIALS])
        steps = math.prod(static(x.extent) or math.inf for x in find_all(loop, tirx.For)) / count

        def reduce() -> None:
            self._partials = partials = partials_for(self._code, update, count, steps)
            try:
                self._loop(loop, frame)
            finally:
                self._partials = None
            storage = frame.storages[identity(stores[0].buffer)]
            total = partials.combine(frame.value(update.a), partials.total())
            place = frame.position(storage, stores[0].indices)
            memory.store(frame.lanes, storage, place, casts.to_memory(total, dtype_of(update)))

        # Where a guard fails for the whole loop, its total may not exist at all.
        least = Linear(1)
        for guard in guards_within(loop, frame.indices):
            least = least.minimum(guard.anything)
        self._if_positive(least, frame, reduce)


def _worth_sharing(loop: tirx.For, trips: Linear, frame: Frame) -> Register | None:
    """The trips of a parallel loop, or at most 1 if it has too little work."""
    work = _elements(loop, frame) if GRAIN in loop.annotations else Linear()
    if work.value is not None:
        return None
    is_large = frame.lanes.value(work) > int(loop.annotations[GRAIN])
    return is_large.where(frame.lanes.value(trips), frame.lanes.value(trips.minimum(1)))


def _streamed_in(loop: tirx.For, frame: Frame) -> dict[int, Register]:
    written = dict.fromkeys(identity(store.buffer) for store in find_all(loop, tirx.BufferStore))
    limits = list(map(int, loop.annotations[STREAM]))
    outside = {key: frame.storages[key] for key in written if key in frame.storages}
    found = {key: streaming.suits(frame.lanes, each, *limits) for key, each in outside.items()}
    return {key: streams for key, streams in found.items() if streams is not None}


def _elements(loop: tirx.For, frame: Frame) -> Linear:
    """The size of the largest whole array that it touches."""
    buffers = [load.source for load in find_all(loop, ir.TensorLoad)]
    buffers += [store.buffer for store in find_all(loop, tirx.BufferStore)]
    storages = filter(None, map(frame.storages.get, map(identity, buffers)))
    sizes = dict.fromkeys(math.prod(storage.shape, start=Linear(1)) for storage in storages)
    return functools.reduce(Linear.maximum, sizes, Linear())


def _touches_totals(body: tirx.Stmt, frame: Frame) -> bool:
    """Whether it uses a temporary that is small enough for LLVM to keep in registers."""
    buffers = [load.source for load in find_all(body, ir.TensorLoad)]
    buffers += [store.buffer for store in find_all(body, tirx.BufferStore)]
    storages = filter(None, map(frame.storages.get, map(identity, buffers)))
    return any(s.flat.scope() == "local" and s.size.bounds[1] <= _MOST_TOTALS for s in storages)


def _is_update(body: tirx.Stmt) -> bool:
    loads = find_all(body.value, ir.TensorLoad) if isinstance(body, tirx.BufferStore) else ()
    return any(load.source.same_as(body.buffer) for load in loads)


def _in_every_lane(expr: ir.Expr, frame: Frame) -> Register:
    value = frame.value(expr)
    return value.pick([0] * frame.lanes.count) if value.lanes < frame.lanes.count else value
