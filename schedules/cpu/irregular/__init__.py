"""The CPU's schedules for scatters, scans, sorts and substitutions."""

import math
from collections.abc import Sequence

from compiler_ops._tvm import s_tir, sequence, static
from compiler_ops.schedules.candidate import (
    DEFAULT_PRIORITY,
    Decline,
    Knob,
    Workload,
    default_schedule,
)
from compiler_ops.schedules.cpu.contractions.plan import Settings
from compiler_ops.schedules.cpu.contractions.primitive import (
    Planned,
    plan_contractions,
    tile_contractions,
)
from compiler_ops.schedules.cpu.defaults import schedule_other_blocks
from compiler_ops.schedules.cpu.irregular.factorisations import write_factorisation
from compiler_ops.schedules.cpu.irregular.scans import write_scan
from compiler_ops.schedules.cpu.irregular.scatters import write_scatter
from compiler_ops.schedules.cpu.irregular.solves import write_solve
from compiler_ops.schedules.cpu.irregular.sorts import write_sort
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.sequential import schedule_sequential
from compiler_ops.schedules.cpu.tiling import Tiling
from compiler_ops.schedules.cpu.writer import opaque_block
from compiler_ops.schedules.irregular import Found, Scan, Scatter, has_irregular, read_irregulars
from compiler_ops.schedules.irregular.reading import sorted_keys, with_keys
from compiler_ops.schedules.pattern import BODIES
from compiler_ops.schedules.replacing import Replacement, put_in_place
from compiler_ops.schedules.stages import inline_maps
from compiler_ops.schedules.substitution import Substitution, has_substitution, read_substitutions
from compiler_ops.targets.cpu.target import CpuTarget

_VECTORS = 4
_LARGEST_PLAIN = 8
_KNOBS = {"grain": Knob(2**18, tuple(2**n for n in range(12, 24)))}


@default_schedule(
    "cpu",
    patterns=BODIES,
    priority=DEFAULT_PRIORITY + 1,
    when=has_irregular,
    knobs=_KNOBS,
)
def irregular_tasks(sch: s_tir.Schedule, workload: Workload, grain: int) -> None:
    """Scatters, scans and sorts in vectors, and in tasks whose results no thread count changes."""
    _schedule_bodies(sch, workload, grain)


@default_schedule(
    "cpu", patterns=BODIES, priority=DEFAULT_PRIORITY + 2, when=has_substitution, knobs=_KNOBS
)
def substitution_panels(sch: s_tir.Schedule, workload: Workload, grain: int) -> None:
    """Triangular solves and Cholesky factorisations in tiles of registers, over packed panels."""
    _schedule_bodies(sch, workload, grain)


def _schedule_bodies(sch: s_tir.Schedule, workload: Workload, grain: int) -> None:
    target = workload.target
    assert isinstance(target, CpuTarget)
    gathers = sorted_keys(sch)
    inline_maps(sch, keep_for_windows=True, but=gathers.values())
    products = _products(sch, Settings(target, may_be_inexact=workload.prefer == "fast"))
    tiled = [block for product, _ in products for block in product.blocks]
    if products:  # One may have taken a gather's formula, which reads the order.
        gathers = {}
    names = [str(sch.get(block).name_hint) for block in tiled]
    found = read_irregulars(sch, but=[*names, *gathers.values()])
    found = [with_keys(sch, each, gathers) for each in found]
    solves = [each for each in read_substitutions(sch) if not _is_tiny_solve(each)]
    own = [*(name for each in found for name in each.blocks), *(each.block for each in solves)]
    done = schedule_sequential(sch, Tiling(target, _VECTORS, grain), but=own)
    schedule_other_blocks(sch, target, [*done, *tiled, *map(sch.get_sblock, own)])
    if products:
        tile_contractions(sch, products)
    replacements = [_replacement(each, TaskWriter(target, grain)) for each in found]
    replacements += [_substitution(each, TaskWriter(target, grain)) for each in solves]
    if replacements:
        put_in_place(sch, replacements)


def _is_tiny_solve(work: Substitution) -> bool:
    """LLVM unrolls the plain loops of one."""
    return not work.form.factors and (static(work.size) or math.inf) <= _LARGEST_PLAIN


def _products(sch: s_tir.Schedule, settings: Settings) -> Sequence[Planned]:
    try:
        return plan_contractions(sch, settings)
    except Decline:
        return []


def _replacement(found: Found, code: TaskWriter) -> Replacement:
    work = found.work
    if isinstance(work, Scatter):
        write_scatter(code, work)
    elif isinstance(work, Scan):
        write_scan(code, work)
    else:
        write_sort(code, work)
    read = [work.formulas, work.stores if isinstance(work, Scan) else ()]
    block = opaque_block(found.blocks[-1], sequence(code.statements), read, work.written)
    return Replacement(found.blocks, [block])


def _substitution(work: Substitution, code: TaskWriter) -> Replacement:
    (write_factorisation if work.form.factors else write_solve)(code, work)
    read = [] if work.matrix.same_as(work.result) else [work.multiple(work.place(0), 0, 0)]
    block = opaque_block(work.block, sequence(code.statements), read, [work.result])
    return Replacement((work.block,), [block])
