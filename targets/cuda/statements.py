"""Prints the loops of one launch: vectors, totals in registers, shared tiles and barriers.

A guard stands only around a block, and no loop's extent depends on the thread. So every thread
reaches every barrier and shuffle.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, ir, s_tir, static, tirx
from compiler_ops.errors import ArgumentError
from compiler_ops.targets.cuda.annotations import MAX_SHARED_BYTES, SHARED_TILES, VECTOR_BYTES
from compiler_ops.targets.cuda.bodies import print_body
from compiler_ops.targets.cuda.expressions import Frame, Storage, Vector
from compiler_ops.targets.cuda.nests import (
    BLOCK_AXES,
    THREAD_AXES,
    Geometry,
    Leaf,
    Loop,
    Node,
    leaves,
)
from compiler_ops.targets.cuda.shuffles import combine_threads
from compiler_ops.targets.cuda.tiles import Tile, plan_tiles
from compiler_ops.targets.cuda.writer import Writer, stored_type
from compiler_ops.targets.limits import WORTH_A_TEST, conditions_of
from compiler_ops.targets.linear import Linear, flat_offset

_BARRIER = "__syncthreads();"
_MAX_TOTALS = 4096
_MAX_PREFETCHED = 16
"""The most elements of a tile that a thread holds in registers."""


class LaunchPrinter:
    def __init__(
        self,
        writer: Writer,
        geometry: Geometry,
        epilogues: Mapping[str, Sequence[s_tir.SBlock]],
        unstored: Collection[int],
    ) -> None:
        self.shared_bytes = 0
        self.notes: list[str] = []
        self._writer, self._geometry = writer, geometry
        self._epilogues, self._unstored = epilogues, unstored
        self._exchanged: set[int] = set()
        self._open: set[Leaf] = set()
        self._unguarded: set[Leaf] = set()

    def print(self, nodes: Sequence[Node], frame: Frame) -> None:
        written = set().union(*(leaf.written for leaf in leaves(nodes)))
        read = set().union(*(leaf.read for leaf in leaves(nodes)))
        self._exchanged = {key for key in written & read if frame.storages[key].scope != "local"}
        self._sequence(nodes, frame, repeats=False)

    def declare(self, hint: str, dtype: str, size: int, scope: str) -> str:
        """An array that lasts for the whole launch, or a scalar if `size` is 0."""
        name, prefix = self._writer.names.new(hint), ""
        if scope == "shared":
            prefix = f"__shared__ __align__({VECTOR_BYTES}) "
            self.shared_bytes += -(-size * dtypes.itemsize(dtype) // VECTOR_BYTES) * VECTOR_BYTES
        with self._writer.back_at(1):
            self._writer.line(f"{prefix}{stored_type(dtype)} {name}{f'[{size}]' if size else ''};")
        return name

    def _sequence(self, nodes: Sequence[Node], frame: Frame, repeats: bool) -> None:
        """Print statements, with a barrier wherever threads hand data to each other."""
        written: set[int] = set()
        read: set[int] = set()
        for node in nodes:
            writes = self._exchanged & set().union(*(leaf.written for leaf in leaves([node])))
            reads = self._exchanged & set().union(*(leaf.read for leaf in leaves([node])))
            if written & (reads | writes) or read & writes:
                self._writer.line(_BARRIER)
                written, read = set(), set()
            written, read = written | writes, read | reads
            self._node(node, frame)
        if repeats and len(nodes) > 1 and (written or read):
            self._writer.line(_BARRIER)

    def _node(self, node: Node, frame: Frame) -> None:
        for leaf in leaves([node]):
            starts = leaf is node or (isinstance(node, Loop) and node.symbol in leaf.reducing)
            if starts and not leaf.action and leaf not in self._open and _has_totals(leaf):
                self._reduction(node, leaf, frame)
                return
        if isinstance(node, Leaf):
            with self._writer.when(*self._conditions(node, node.slacks, frame)):
                self._run(node, frame)
        elif SHARED_TILES in node.annotations:
            self._tiled(node, frame)
        elif node.axis:
            self._sequence(node.body, frame, repeats=False)
        elif _is_vector(node):
            self._vector(node, frame)
        else:
            unrolled = node.kind in (tirx.ForKind.UNROLLED, tirx.ForKind.VECTORIZED)
            with self._writer.loop(node.at, node.extent, "unroll" if unrolled else ""):
                self._stop_at_a_limit(node, frame)
                self._sequence(node.body, frame, repeats=True)

    def _stop_at_a_limit(self, loop: Loop, frame: Frame) -> None:
        """Leave a reduction's loop at the first step that its `where=step < data` rules out."""
        leaf, *others = leaves([loop])
        inside = leaf.around[_depth(loop, leaf) :]
        is_plain = not others and not any(x.axis or x.annotations for x in inside)
        if not is_plain or leaf.action or loop.extent.bounds[1] < WORTH_A_TEST:
            return
        moving, frame = {x.symbol for x in inside}, replace(frame, indices=leaf.indices)
        for test in conditions_of(leaf.block.body, {}):
            if not isinstance(test, tirx.LT) or not find_all(test.b, ir.TensorLoad):
                continue
            step, known = frame.form(test.a), map(identity, find_all(test.b, ir.Var))
            is_fixed = all(
                moving.isdisjoint(leaf.indices[k].symbols) for k in known if k in leaf.indices
            )
            if is_fixed and step == loop.at:
                slacks = [slack for slack in leaf.slacks if moving.isdisjoint(slack.symbols)]
                if all(x in slacks or x.symbols <= moving for x in leaf.slacks):
                    with self._writer.when(*self._conditions(leaf, slacks, frame)):
                        self._writer.line(f"if ({(~frame.value(test)).text}) break;")

    def _conditions(self, leaf: Leaf, slacks: Sequence[Linear], frame: Frame) -> list[str]:
        """The tests of `slacks`. Threads that would all store the same value leave it to the first."""
        if leaf in self._unguarded:
            slacks = [slack for slack in slacks if slack.symbols & leaf.reducing]
        tests = [self._writer.positive(slack) for slack in slacks if slack.bounds[0] <= 0]
        if not leaf.action and any(frame.storages[key].scope != "local" for key in leaf.written):
            tests += map(self._writer.positive, self._first_thread(leaf, frame))
        return tests

    def _first_thread(self, leaf: Leaf, frame: Frame) -> list[Linear]:
        own = {loop.axis for loop in leaf.around if loop.symbol not in leaf.reducing}
        everywhere = any(frame.storages[key].scope == "global" for key in leaf.written)
        return [
            Linear(1) - at
            for axis, at in self._geometry.at.items()
            if axis not in own and at.symbols and (everywhere or axis in THREAD_AXES)
        ]

    def _run(self, leaf: Leaf, frame: Frame) -> None:
        frame = replace(frame, indices=leaf.indices)
        if leaf.action:
            leaf.action(frame)
        else:
            print_body(leaf.block.body, frame)

    def _vector(self, loop: Loop, frame: Frame) -> None:
        (leaf,), writer, width = leaves([loop]), self._writer, loop.extent.constant
        assert loop.symbol is not None
        strides = [slack.stride(loop.symbol) for slack in leaf.slacks]
        if any(stride is None or stride > 0 for stride in strides):
            self._node(replace(loop, kind=tirx.ForKind.UNROLLED), frame)
            return
        whole = [slack.substitute({loop.symbol: Linear(width - 1)}) for slack in leaf.slacks]
        with writer.when(*(tests := self._conditions(leaf, whole, frame))):
            vector = Vector(loop.at, width, len(writer.scopes))
            with writer.loop(loop.at, loop.extent, "unroll"):
                self._run(leaf, replace(frame, vector=vector))
            for line in vector.stored:
                writer.line(line)
        cut = [
            slack
            for slack in leaf.slacks
            if loop.symbol in ((slack - 1) // width).symbols
            and (leaf not in self._unguarded or slack.symbols & leaf.reducing)
        ]
        if tests and cut:
            with writer.block("else"):
                self._node(replace(loop, kind=tirx.ForKind.UNROLLED), frame)

    def _reduction(self, node: Node, leaf: Leaf, frame: Frame) -> None:
        """Keep a block's totals in registers while `node`, its outermost reducing loop, runs."""
        inside = leaf.around[_depth(node, leaf) :]
        spatial = [loop for loop in inside if loop.symbol not in leaf.reducing]
        held = [replace(loop, annotations={}) for loop in spatial if not loop.axis]
        across = [loop for loop in inside if loop.axis and loop.symbol in leaf.reducing]
        count = math.prod(loop.extent.bounds[1] for loop in held)
        if count > _MAX_TOTALS or any(loop.axis in BLOCK_AXES for loop in across):
            raise ArgumentError(
                f"the schedule of {leaf.block.name_hint} reduces across thread blocks, or gives a "
                f"thread over {_MAX_TOTALS:,} totals; use rfactor, or move the reducing loops inward"
            )
        place = flat_offset((Linear(int(x.extent.bounds[1])) for x in held), (x.at for x in held))
        totals = {}
        for store in leaf.stores:
            dtype = str(store.buffer.ty.dtype)
            size = int(count) if count > 1 else 0
            name = self.declare(f"partial_{store.buffer.name}", dtype, size, "local")
            totals[identity(store.buffer)] = Storage(
                name, dtype, "local", (), place=place, is_scalar=not size
            )
        in_registers = frame.with_storages(totals)

        def for_each_total(
            action: Callable[[Frame], object], slacks: Sequence[Linear] = ()
        ) -> None:
            body: Node = replace(leaf, action=action, slacks=tuple(slacks))
            for loop in reversed(held):
                plain = loop.kind != tirx.ForKind.VECTORIZED or action is not finish
                body = replace(
                    loop, kind=tirx.ForKind.UNROLLED if plain else loop.kind, body=(body,)
                )
            self._node(body, frame)

        def finish(at: Frame) -> None:
            self._finish(leaf, at, totals)

        def combine(at: Frame) -> None:
            for loop in across:
                combine_threads(leaf, loop, at.with_storages(totals), self._geometry, self.declare)

        for_each_total(lambda at: print_body(leaf.block.init, at.with_storages(totals)))
        self._open.add(leaf)
        self._node(node, in_registers)
        if across:
            for_each_total(combine)
        slacks = [slack for slack in leaf.slacks if not slack.symbols & leaf.reducing]
        if any(frame.storages[key].scope != "local" for key in leaf.written):
            slacks += self._first_thread(leaf, frame)
        for_each_total(finish, slacks)
        self._open.remove(leaf)

    def _finish(self, leaf: Leaf, frame: Frame, totals: Mapping[int, Storage]) -> None:
        """Store finished totals, and what the epilogue makes of them."""
        results = dict(totals)
        for store in leaf.stores:
            if (key := identity(store.buffer)) not in self._unstored:
                total = frame.with_storages(totals).stored_form(
                    tirx.BufferLoad(store.buffer, store.indices)
                )
                frame.store(frame.storages[key], store.indices, total)
        store = leaf.stores[0]
        places = zip(store.indices, store.buffer.ty.shape, strict=True)
        place = [frame.form(index) or Linear() for index, size in places if static(size) != 1]
        for block in self._epilogues.get(str(leaf.block.name_hint), ()):
            moving = iter(place)
            indices = {
                identity(axis.var): Linear() if static(axis.dom.extent) == 1 else next(moving)
                for axis in block.iter_vars
            }
            at = replace(frame, indices={**frame.indices, **indices})
            store, dtype = block.body, dtype_of(block.body.value)
            value, key = at.with_storages(results).stored_form(store.value), identity(store.buffer)
            value = frame.defined(str(store.buffer.name), value)
            results[key] = Storage(value.text, dtype, "local", (), place=Linear(), is_scalar=True)
            if key not in self._unstored:
                at.store(frame.storages[key], store.indices, value)

    def _tiled(self, loop: Loop, frame: Frame) -> None:
        plain = replace(loop, annotations={})
        leaf, *others = leaves([loop])
        if others or loop.axis in THREAD_AXES:
            raise ArgumentError(
                f"{SHARED_TILES} needs a loop around one block, not bound to threads"
            )
        writer, geometry = self._writer, self._geometry
        tiles = self._tiles_that_fit(plan_tiles(leaf, _depth(loop, leaf), frame))
        if not tiles:
            self._node(plain, frame)
            return
        repeats = not loop.axis and loop.symbol is not None
        doubled = (
            repeats
            and int(loop.annotations[SHARED_TILES]) > 1
            and self.shared_bytes + 2 * sum(tile.bytes for tile in tiles) <= MAX_SHARED_BYTES
            and all(tile.steps(geometry) <= _MAX_PREFETCHED for tile in tiles)
        )
        names = [self.declare("tile", t.dtype, t.size * (1 + doubled), "shared") for t in tiles]
        source = replace(frame, indices=leaf.indices, moved={})
        slot = loop.at % 2 if doubled else Linear()
        staged = {
            identity(operand): tile.storage(name, slot)
            for tile, name in zip(tiles, names, strict=True)
            for operand in tile.operands
        }
        copied = find_all([tile.operands for tile in tiles], ir.TensorLoad)
        others_loads = set(map(identity, leaf.loads)) - set(map(identity, copied))
        if leaf in self._open and all(
            identity(x.source) in leaf.written for x in leaf.loads if identity(x) in others_loads
        ):
            self._unguarded.add(leaf)  # A total past the edge is harmless, and is never stored.

        def each(at: Frame, line: Callable[[Tile, str, Linear, Linear, Frame], str]) -> None:
            for tile, name in zip(tiles, names, strict=True):

                def copy(*where: Linear | Frame, tile: Tile = tile, name: str = name) -> None:
                    writer.line(line(tile, name, *where))  # type: ignore[arg-type]

                tile.share_out(at, geometry, copy)

        def fill(at: Frame) -> None:
            each(at, lambda t, name, _, to, f: f"{name}[{writer.index(to)}] = {t.fetch(f)};")
            writer.line(_BARRIER)

        def use() -> None:
            self._sequence(loop.body, replace(frame, staged=staged), repeats=False)

        if not doubled:
            with writer.loop(loop.at, loop.extent) if repeats else writer.when():
                fill(source)
                use()
                if any(not x.axis and x.symbol for x in leaf.around[: _depth(loop, leaf) + 1]):
                    writer.line(_BARRIER)
            return
        assert loop.symbol is not None
        held = {
            name: self.declare("ahead", tile.dtype, tile.steps(geometry), "local")
            for tile, name in zip(tiles, names, strict=True)
        }
        fill(replace(source, moved={loop.symbol: Linear()}))
        with writer.loop(loop.at, loop.extent, "unroll 1"):
            has_next = writer.positive(loop.extent - loop.at - 1)
            with writer.when(has_next):
                each(
                    replace(source, moved={loop.symbol: loop.at + 1}),
                    lambda t, name, step, _, f: (
                        f"{held[name]}[{writer.index(step)}] = {t.fetch(f)};"
                    ),
                )
            use()
            with writer.when(has_next):
                each(
                    source,
                    lambda t, name, step, to, _: (
                        f"{name}[{writer.index(to + (Linear(1) - slot) * t.size)}]"
                        f" = {held[name]}[{writer.index(step)}];"
                    ),
                )
            writer.line(_BARRIER)

    def _tiles_that_fit(self, tiles: Sequence[Tile]) -> list[Tile]:
        kept: list[Tile] = []
        for tile in tiles:
            if self.shared_bytes + sum(t.bytes for t in (*kept, tile)) <= MAX_SHARED_BYTES:
                kept.append(tile)
            else:
                self.notes.append(f"a tile of {tile.bytes:,} bytes stays in global memory")
        return kept


def _has_totals(leaf: Leaf) -> bool:
    return leaf.block.init is not None


def _depth(node: Node, leaf: Leaf) -> int:
    """How many of a leaf's loops are outside `node`."""
    if isinstance(node, Leaf):
        return len(leaf.around)
    return _depth(next(part for part in node.body if leaf in leaves([part])), leaf) - 1


def _is_vector(loop: Loop) -> bool:
    return (
        loop.kind == tirx.ForKind.VECTORIZED
        and loop.extent.value in (2, 4, 8, 16)
        and len(loop.body) == 1
        and isinstance(leaf := loop.body[0], Leaf)
        and bool(leaf.action or leaf.reducing or not _has_totals(leaf))
    )
