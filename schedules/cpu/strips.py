"""Runs a chain of products one strip at a time, so that no large temporary is ever whole."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack

from compiler_ops._tvm import find_all, identity, index, ir, s_tir, sequence, static, tirx, tvm_ffi
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Knob, Workload, default_schedule
from compiler_ops.schedules.cpu.parts import scheduled_apart
from compiler_ops.schedules.cpu.tiling import in_one_task
from compiler_ops.schedules.cpu.writer import VectorWriter, opaque_block
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.strips import Cut, Strips, Window, in_strips
from compiler_ops.schedules.versions import in_one_version
from compiler_ops.schedules.writer import least, load
from compiler_ops.targets.cpu.annotations import GRAIN
from compiler_ops.targets.cpu.hardware import usable_cores
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.rounding import ceil_divide, round_up

# The cores' time over the work's, when the last round of tasks leaves some of them idle.
_MOST_IDLE = 1.25


@default_schedule(
    "cpu",
    patterns=Pattern.OPAQUE,
    priority=DEFAULT_PRIORITY + 3,
    knobs={"strip": Knob(2**18, tuple(2**n for n in range(8, 23, 2)))},
)
def strip_by_strip(sch: s_tir.Schedule, workload: Workload, strip: int) -> None:
    """Products with large temporaries between them, as in an attention's backward, a few rows at a time."""
    assert isinstance(workload.target, CpuTarget)
    strips, lanes = in_strips(workload.function, strip), workload.target.lanes("float32")
    note("its large temporaries hold one strip of rows at a time")
    if any(cut.visible for cut in strips.cuts.values()):
        note("it skips the keys that a mask of indices hides")
    parts = [window.part for window in (*strips.inputs, *strips.outputs, *strips.totals)]
    outside = [*strips.before, *strips.after]
    used = {
        identity(r.source) for x in find_all(outside, s_tir.SBlock) for r in (*x.reads, *x.writes)
    }
    wholes = [x for x in workload.function.body.block.alloc_buffers if identity(x) in used]
    shared_axes = _axes_for_threads(strips)
    with in_one_version(), in_one_task(bool(shared_axes)):
        starts = [cut.start for cut in strips.cuts.values() if isinstance(cut.start, ir.Var)]
        shared = [*wholes, *parts, *starts]
        inner = scheduled_apart(strips.nests, shared, strips.temporaries, workload)

    nests, temporaries = [_loops(strips, shared_axes, inner, parts, lanes)], list(wholes)
    for position, own in ((0, strips.before), (2, strips.after)):
        if own:
            block = scheduled_apart(own, wholes, [], workload)
            nests.insert(position, block.body)
            temporaries += block.alloc_buffers
    handle = sch.get_sblock("root")
    root = s_tir.SBlock([], [], [], "root", sequence(nests), alloc_buffers=temporaries)
    sch.state.replace(sch.get_sref(handle), root, {sch.get(handle): root})


def _axes_for_threads(strips: Strips) -> list[int]:
    """Those that no sum runs over, such as the heads, if they keep every core busy.

    A strip then stays in one core's cache, and its products are not cut into thin tasks.
    """
    cuts = {axis: cut for axis, cut in strips.cuts.items() if not cut.visible}
    free = [axis for axis in cuts if all(axis in x.dimensions for x in strips.totals)]
    count = math.prod(static(ceil_divide(cuts[k].extent, cuts[k].step)) or 1 for k in free)
    cores = usable_cores()
    return free if round_up(count, cores) <= _MOST_IDLE * count else []


def _serial(loop: tirx.For) -> tirx.For:
    if loop.kind != tirx.ForKind.PARALLEL:
        return loop
    notes = {name: value for name, value in loop.annotations.items() if name != GRAIN}
    return tirx.For(
        loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body, annotations=notes
    )


def _each_strip(write: VectorWriter, strips: Strips, shared_axes: Sequence[int]) -> Iterator[None]:
    """Binds the start and the length of each cut."""
    cuts = strips.cuts
    counts = {k: ceil_divide(cut.extent, cut.step) for k, cut in cuts.items() if not cut.visible}
    with ExitStack() as loops:
        tasks = math.prod(counts[axis] for axis in shared_axes)
        task = loops.enter_context(write.loop("task", tasks, tirx.ForKind.PARALLEL))
        for axis, cut in cuts.items():
            if cut.visible:
                start, stop = cut.visible
                if isinstance(cut.start, ir.Var):
                    write.emit(tirx.Bind(cut.start, start))
                write.emit(tirx.Bind(cut.length, stop - cut.start))
                continue
            if axis in shared_axes:
                number, task = task % counts[axis], task // counts[axis]
            else:
                number = loops.enter_context(write.loop("strip", counts[axis]))
            write.emit(tirx.Bind(cut.start, number * cut.step))
            if static(cut.length) is None:
                write.emit(tirx.Bind(cut.length, least(cut.step, cut.extent - cut.start)))
        yield


def _loops(
    strips: Strips,
    shared_axes: Sequence[int],
    inner: s_tir.SBlock,
    parts: Sequence[ir.Var],
    lanes: int,
) -> tirx.Stmt:
    def each(windows: Sequence[Window], step: Callable[[ir.Expr, ir.Expr], None]) -> None:
        for window in windows:
            for whole, part in _elements(write, window, strips.cuts, lanes):
                step(whole, part)

    write = VectorWriter()
    each(
        [Window(window.whole, window.whole, {}) for window in strips.totals],
        lambda whole, _: write.set(whole, tirx.const(0, whole.ty.dtype)),
    )
    for _ in _each_strip(write, strips, shared_axes):
        for buffer in (*parts, *inner.alloc_buffers):
            write.emit(tirx.AllocBuffer(buffer))
        each(strips.inputs, lambda whole, part: write.set(part, whole))
        write.emit(
            tvm_ffi.structural_map(inner.body, (tirx.For, _serial)) if shared_axes else inner.body
        )
        each(strips.outputs, write.set)
        each(strips.totals, lambda whole, part: write.set(whole, tirx.Add(whole, part)))
    body = sequence(write.statements)
    own = set(map(identity, (x.buffer for x in find_all(body, tirx.AllocBuffer))))
    read = [x for x in find_all(body, ir.TensorLoad) if identity(x.source) not in own]
    return opaque_block("strips", body, read, [x.whole for x in (*strips.outputs, *strips.totals)])


def _elements(
    write: VectorWriter, window: Window, cuts: Mapping[int, Cut], lanes: int
) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    """Each element of a window, in the whole and in the part, inside the loops that visit it."""
    *rows, width = [*window.part.ty.shape] or [index(1)]
    starts = {dimension: cuts[axis].start for axis, dimension in window.dimensions.items()}
    with ExitStack() as loops:
        row = [loops.enter_context(write.loop("row", extent)) for extent in rows]
        for column in write.vectors(width, lanes):
            place = [*row, column][: len(window.part.ty.shape)]
            moved = [at + starts[k] if k in starts else at for k, at in enumerate(place)]
            yield load(window.whole, moved), load(window.part, place)
