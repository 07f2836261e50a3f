"""Puts loops that a schedule has written in the place of a kernel's blocks."""

from collections.abc import Mapping, Sequence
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
    owners = {name: each for each in replacements for name in each.blocks}
    nests: list[tirx.Stmt] = []
    replaced: dict[int, Replacement] = {}
    for nest in root.body.seq if isinstance(root.body, tirx.SeqStmt) else [root.body]:
        owner = owners.get(name := str(find_all(nest, s_tir.SBlock)[0].name_hint))
        if owner is not None and name == owner.blocks[-1]:
            nests = _with_readers_after(nests, owner, replaced)
            continue
        nests.append(nest)
        if owner is not None:
            replaced[identity(nest)] = owner
    nests = [nest for nest in nests if identity(nest) not in replaced]
    body, given = sequence(nests), set(map(identity, sch.mod["main"].params))
    blocks = find_all(body, s_tir.SBlock)
    used = {identity(x.source): x.source for block in blocks for x in (*block.reads, *block.writes)}
    temporaries = [buffer for key, buffer in used.items() if key not in given]
    whole = s_tir.SBlock([], [], [], "root", body, alloc_buffers=temporaries)
    sch.state.replace(sch.get_sref(handle), whole, {root: whole})


def _with_readers_after(
    nests: Sequence[tirx.Stmt], new: Replacement, replaced: Mapping[int, Replacement]
) -> list[tirx.Stmt]:
    """One launch may stand for several stages, and so come after a reader of an early one.

    A stage that read a buffer before any of them wrote it stays where it is.
    """
    before: list[tirx.Stmt] = []
    after = list(new.launches)
    late: set[int] = set()
    for nest in nests:
        blocks = find_all(nest, s_tir.SBlock)
        is_own = replaced.get(identity(nest)) is new
        is_moved = any(identity(x.source) in late for block in blocks for x in block.reads)
        if is_own or is_moved:
            late.update(identity(x.source) for block in blocks for x in block.writes)
        if not is_own:
            (after if is_moved else before).append(nest)
    return [*before, *after]
