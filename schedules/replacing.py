"""Puts loops that a schedule has written in the place of a kernel's blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler_ops._tvm import find_all, identity, s_tir, sequence, tirx


@dataclass(frozen=True)
class Replacement:
    blocks: tuple[str, ...]
    """By name. The launches stand where the last of them did, after all that they read."""
    launches: Sequence[tirx.Stmt]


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
