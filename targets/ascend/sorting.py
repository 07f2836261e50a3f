"""Sorts rows with Sort32, and then MrgSort on four runs at a time."""

from collections.abc import Sequence

from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import Statements, call, viewed
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.npu.irregular.instructions import SortRows

NAME = "merge_lists"
HELPER = f"""\
// The first `count` lists of 8-byte records become one. Only four that lie end to end can repeat.
__aicore__ inline void {NAME}(const LocalTensor<float>& result, int32_t count, int32_t repeats,
                                   const LocalTensor<float>& a, const LocalTensor<float>& b,
                                   const LocalTensor<float>& c, const LocalTensor<float>& d,
                                   uint16_t in_a, uint16_t in_b, uint16_t in_c, uint16_t in_d) {{
    const uint16_t lengths[4] = {{in_a, in_b, in_c, in_d}};
    MrgSort(result, MrgSortSrcList<float>(a, b, c, d),
            MrgSort4Info(lengths, false, (1 << count) - 1, repeats));
}}"""

_FIRST_RUN, _LISTS = 32, 4
# The words of a record.
_RECORD = 2


def sort_rows(sort: SortRows, scratch: Scratch) -> Statements:
    size = sort.rows * sort.pitch
    runs = [run for n in range(4) if (run := _FIRST_RUN * _LISTS**n) < sort.pitch]
    # The passes take two buffers in turn, and end in the result.
    spare = scratch.temporary("float32", size * _RECORD)
    held, other = (viewed(sort.result, "float32"), spare)[:: -1 if len(runs) % 2 else 1]
    positions = viewed(sort.positions, "uint32")
    statements: Statements = [call("Sort32", held, sort.scores, positions, size // _FIRST_RUN)]
    for run in runs:
        if sort.pitch % (_LISTS * run) == 0:
            statements += _pass(other, held, size, run)
        else:
            row = tir.variable("row_at", 0, sort.rows - 1)
            start = row * (sort.pitch * _RECORD)
            each = _pass(other.at(start), held.at(start), sort.pitch, run)
            statements += calls.independent([tir.For(row, Linear(sort.rows), tuple(each))])
        held, other = other, held
    return statements


def merge(
    result: tir.View, lists: Sequence[tir.View], lengths: Sequence[Linear | int], repeats: int = 1
) -> tir.Native:
    unused = _LISTS - len(lists)
    views = [viewed(view, "float32") for view in (*lists, *[lists[0]] * unused)]
    counts = *lengths, *[0] * unused
    return call(NAME, viewed(result, "float32"), len(lists), repeats, *views, *counts)


def _pass(result: tir.View, source: tir.View, length: int, run: int) -> Statements:
    """From runs of `run` records to runs four times as long."""
    statements: Statements = []
    groups, rest = divmod(length, _LISTS * run)
    for start, count, repeats in ((0, _LISTS * run, groups), (length - rest, rest, int(rest > 0))):
        firsts = range(start, start + count, run)
        lists = [source.at(first * _RECORD) for first in firsts]
        lengths = [min(run, start + count - first) for first in firsts]
        into = result.at(start * _RECORD)
        if repeats and len(lists) == 1:
            statements.append(call("DataCopy", into, lists[0], count * _RECORD))
        elif repeats:
            statements.append(merge(into, lists, lengths, repeats))
    return statements
