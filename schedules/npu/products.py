"""Prepares a kernel's products for a matrix unit. Its other stages get the usual tiles."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from compiler_ops._tvm import find_all, s_tir, static, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.schedules.candidate import Decline, Knob, Workload
from compiler_ops.schedules.loops import Block, stand_ins_for
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.npu.attaching import attach_blocks
from compiler_ops.schedules.npu.defaults import KNOBS
from compiler_ops.schedules.npu.tiling import Tiling, schedule_block
from compiler_ops.schedules.pattern import MAPS
from compiler_ops.schedules.products import Dimension, Operand, factors_of
from compiler_ops.schedules.stages import blocks_of, inline_maps, is_output, pattern_of
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import read_nests
from compiler_ops.targets.npu.products.reading import Product, read_product

Usual = Mapping[int, int]
"""A stand-in for each open extent, for `Linear.evaluate`."""

_NO_PRODUCT = "it has no sum of products of two operands"


def size_knob(*choices: int) -> Knob:
    """0 leaves it to the schedule."""
    return Knob(0, (0, *choices))


def has_a_product(workload: Workload) -> bool | str:
    return any(map(factors_of, find_all(workload.function.body, s_tir.SBlock))) or _NO_PRODUCT


def schedule_products(
    sch: s_tir.Schedule,
    workload: Workload,
    objection: Callable[[Product], str],
    tile: Callable[[Product, Usual], None],
) -> None:
    """Call `tile` for each product that meets no `objection`, with its epilogue attached."""
    kept = _maps_to_keep(sch)
    inline_maps(sch, but=kept)
    _split_groups(sch)
    reasons = {
        name: found if isinstance(found, str) else objection(found)
        for name, found, _ in _products(sch)
    }
    products = [name for name, reason in reasons.items() if not reason]
    if not products:
        raise Decline(next(iter(reasons.values()), _NO_PRODUCT))
    tiling = Tiling(workload, KNOBS["tile"].default, double_buffer=True)
    anchors = attach_blocks(sch, resident=_rows_stay_on_chip(sch.copy(), tiling, products))
    for name, is_resident in anchors.items():
        if name in products:
            product, usual = next(found[1:] for found in _products(sch) if found[0] == name)
            assert isinstance(product, Product)
            tile(product, usual)
        else:
            schedule_block(sch, name, replace(tiling, is_resident=is_resident))
    for name in kept:
        note(f"{name} is stored by a launch of its own, since a product's copies cannot follow it")


def _rows_stay_on_chip(trial: s_tir.Schedule, tiling: Tiling, products: Collection[str]) -> bool:
    """Whether the other stages can keep whole rows in their tiles, with no product among them."""
    anchors = attach_blocks(trial, resident=True)
    resident = replace(tiling, is_resident=True)
    return all(anchors.get(name) is False for name in products) and all(
        schedule_block(trial, name, resident) for name, needs in anchors.items() if needs
    )


def open_extents(function: tirx.PrimFunc) -> tuple[dict[int, Linear], Usual]:
    """A variable for each, as `read_nests` takes them, and their usual values."""
    usual = stand_ins_for(function)
    extents = {key: tir.variable("extent", 0, tir.MAX_EXTENT, is_open=True) for key in usual}
    return extents, {tir.symbol_of(extents[key]).key: form.constant for key, form in usual.items()}


def _products(sch: s_tir.Schedule) -> Iterator[tuple[str, Product | str, Usual]]:
    """Each sum of products as the lowering reads it, or why it cannot; and usual open extents."""
    extents, numbers = open_extents(sch.mod["main"])
    for nest in read_nests(sch.mod["main"], extents):
        if factors_of(nest.block):
            try:
                yield nest.name, read_product(nest), numbers
            except UnsupportedError as error:
                yield nest.name, str(error), numbers


def _maps_to_keep(sch: s_tir.Schedule) -> list[str]:
    """The maps that would make an operand slow to fetch if they were inlined.

    A padding stays fused where it can, with only the maps before it stored.
    """
    blocks = [block for block in blocks_of(sch) if factors_of(sch.get(block))]
    direct = {str(sch.get(p).name_hint): p for block in blocks for p in _maps_before(sch, block)}
    earlier = [str(sch.get(p).name_hint) for own in direct.values() for p in _maps_before(sch, own)]
    for kept in ([], earlier) if direct else ():
        inline_maps(trial := sch.copy(), but=kept)
        _split_groups(trial)
        if all(isinstance(found, str) or _is_quick(found) for _, found, _ in _products(trial)):
            return kept
    return list(direct)


def _maps_before(sch: s_tir.Schedule, block: Block) -> list[Block]:
    producers = sch.get_producers(block)
    return [p for p in producers if pattern_of(sch, p) in MAPS and not is_output(sch, p)]


def _is_quick(product: Product) -> bool:
    """A formula is computed on tiles of two axes, so it cannot take a window's taps together."""
    return all(
        operand.source is not None or (operand.is_strided and len(product.depth) == 1)
        for operand in (product.left, product.right)
    )


def _split_groups(sch: s_tir.Schedule) -> None:
    """Split a result's axis of which one operand sees only the group, as grouped filters do."""
    for block in blocks_of(sch):
        body, loops = sch.get(block), sch.get_loops(block)
        factors = factors_of(body)
        if factors is None or len(loops) != len(body.iter_vars):
            continue
        for axis, loop in zip(body.iter_vars, loops, strict=True):
            extent, variable = static(axis.dom.extent), Dimension(axis.var, axis.dom.extent)
            operands = [Operand(factor) for factor in factors]
            members = min(set().union(*(x.divisors_of(variable) for x in operands)), default=0)
            is_shared = all(operand.follows(variable) for operand in operands)
            is_spatial = axis.iter_type == tirx.IterVar.DataPar
            if (
                is_shared
                and is_spatial
                and extent
                and 1 < members < extent
                and extent % members == 0
            ):
                sch.split(loop, [None, members])
