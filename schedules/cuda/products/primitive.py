"""Puts thread programs in the place of a kernel's blocks."""

from collections.abc import Callable, Collection

from compiler_ops._tvm import find_all, ir, s_tir, tirx
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.cuda.products.reading import Product
from compiler_ops.schedules.loops import Block
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.products import read_contraction, span
from compiler_ops.schedules.replacing import Replacement
from compiler_ops.schedules.stages import blocks_of, cost_of, is_output, pattern_of

_MOST_PROLOGUE_COST = 24
_ONE_TILE = 128


def replace_products(
    sch: s_tir.Schedule,
    kinds: Collection[Pattern],
    write: Callable[[Product], list[tirx.Stmt]],
    but: Collection[str] = (),
) -> list[Replacement]:
    """For each sum of products that `write` does not decline. Declines if there is none.

    The blocks named in `but` are left as they are.
    """
    done: list[Replacement] = []
    reason = Decline("it has no sum of products")
    for block in [block for block in blocks_of(sch) if pattern_of(sch, block) in kinds]:
        name, taken = (
            str(sch.get(block).name_hint),
            [*but, *(x for each in done for x in each.blocks)],
        )
        if name in but:
            continue
        try:
            found = read_contraction(sch, block, taken, is_wide=True)
            while _inline_prologues(sch, block, Product.of(name, found), taken):
                found = read_contraction(sch, block, taken, is_wide=True)
            names = tuple(str(sch.get(own).name_hint) for own in found.blocks)
            done.append(Replacement(names, write(Product.of(name, found))))
        except Decline as objection:
            reason = objection
    if not done:
        raise reason
    return done


def _inline_prologues(
    sch: s_tir.Schedule, block: Block, product: Product, taken: Collection[str]
) -> bool:
    """A prologue is repeated for each tile that reads it, and not for each product, so more of them pay."""
    for producer in sch.get_producers(block):
        body = sch.get(producer)
        if (
            pattern_of(sch, producer) not in MAPS
            or is_output(sch, producer)
            or body.name_hint in taken
        ):
            continue
        loads = [
            x
            for x in find_all(product.operands[0], ir.TensorLoad)
            if x.source.same_as(body.body.buffer)
        ]
        reuse = span(product.columns if loads else product.rows)
        is_cheap = cost_of(sch, producer) <= _MOST_PROLOGUE_COST * (4 if reuse <= _ONE_TILE else 1)
        if is_cheap and len(sch.get_consumers(producer)) == 1:
            sch.compute_inline(producer)
            return True
    return False
