"""Finds the axes along which several stages are independent: each row needs only that same row."""

from collections.abc import Iterator, Sequence

from compiler_ops._tvm import s_tir, tirx
from compiler_ops.targets.stages import Link, links

RowAxes = dict[str, list[int]]
"""For each block of a run, by name, the positions of the row axes among its own, in one order."""

_Axis = tuple[int, int]
"""The position of a block, and that of one of its axes."""

_LONGEST_RUN = 32


def runs_sharing_rows(blocks: Sequence[s_tir.SBlock]) -> Iterator[RowAxes]:
    """The longest runs of consecutive blocks that hold a reduction and have a row axis."""
    found = list(links(blocks))
    start = 0
    while start < len(blocks):
        for stop in range(min(len(blocks), start + _LONGEST_RUN), start + 1, -1):
            run = range(start, stop)
            reduces = any(blocks[n].init is not None for n in run)
            if reduces and (rows := _row_axes(blocks, found, run)):
                yield {str(blocks[n].name_hint): [row[n] for row in rows] for n in run}
                start = stop - 1
                break
        start += 1


def _row_axes(
    blocks: Sequence[s_tir.SBlock], found: Sequence[Link], run: range
) -> list[dict[int, int]]:
    """The sets of linked axes that have one in each block, and that no block reads across."""
    groups: dict[_Axis, frozenset[_Axis]] = {}
    crossed = set()
    for writer, own, reader, axis in found:
        if own is None or writer not in run or reader not in run:
            continue
        written = writer, own
        if axis is None or blocks[reader].iter_vars[axis].iter_type != tirx.IterVar.DataPar:
            crossed.add(written)
            continue
        ends = (written, (reader, axis))
        joined = frozenset(ends).union(*(groups.get(end, ()) for end in ends))
        groups |= dict.fromkeys(joined, joined)
    return [
        dict(group)
        for group in sorted(map(sorted, set(groups.values())))
        if crossed.isdisjoint(group) and [n for n, _ in group] == list(run)
    ]
