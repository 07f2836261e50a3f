"""Puts thread programs in the place of a kernel's blocks."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from compiler_ops._tvm import find_all, identity, ir, s_tir, sequence, tirx
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.cuda.products.reading import Product
from compiler_ops.schedules.loops import Block
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.products import read_contraction, span
from compiler_ops.schedules.stages import blocks_of, cost_of, is_output, pattern_of

_MOST_PROLOGUE_COST = 24
_ONE_TILE = 128


@dataclass(frozen=True)
class Replacement:
    blocks: tuple[str, ...]
    """By name. The launches stand where the last of them did, after all that they read."""
    launches: Sequence[tirx.Stmt]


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


def put_in_place(sch: s_tir.Schedule, replacements: Sequence[Replacement]) -> None:
    """As `tensorize` would, this leaves opaque blocks, so it must be a schedule's last step."""
    handle = sch.get_sblock("root")
    root = sch.get(handle)
    launches: dict[str, list[tirx.Stmt]] = {
        name: [] for each in replacements for name in each.blocks
    }
    launches |= {each.blocks[-1]: list(each.launches) for each in replacements}
    nests: list[tirx.Stmt] = []
    for nest in root.body.seq if isinstance(root.body, tirx.SeqStmt) else [root.body]:
        new = launches.get(str(find_all(nest, s_tir.SBlock)[0].name_hint))
        nests = [*nests, nest] if new is None else _with_readers_after(nests, new)
    body, given = sequence(nests), set(map(identity, sch.mod["main"].params))
    blocks = find_all(body, s_tir.SBlock)
    used = {identity(x.source): x.source for block in blocks for x in (*block.reads, *block.writes)}
    temporaries = [buffer for key, buffer in used.items() if key not in given]
    whole = s_tir.SBlock([], [], [], "root", body, alloc_buffers=temporaries)
    sch.state.replace(sch.get_sref(handle), whole, {root: whole})


def _with_readers_after(nests: Sequence[tirx.Stmt], new: Sequence[tirx.Stmt]) -> list[tirx.Stmt]:
    """One launch may stand for several stages, and so write what an earlier stage reads."""
    before: list[tirx.Stmt] = []
    after = list(new)
    for nest in nests:
        written = {
            identity(x.source) for block in find_all(after, s_tir.SBlock) for x in block.writes
        }
        read = {identity(x.source) for block in find_all(nest, s_tir.SBlock) for x in block.reads}
        (after if written & read else before).append(nest)
    return [*before, *after]
