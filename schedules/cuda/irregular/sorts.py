"""Sorts: a bitonic network orders tiles in shared memory, and then several runs at a time are merged.

In a merge each key finds its place by binary searches in the other runs. A run keeps only as many
keys as are wanted in the end, so a top-k's merges are small.
"""

from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, index, ir, literal, new_buffer, static, tirx
from compiler_ops.schedules.cuda.products.code import Code, digits, for_each
from compiler_ops.schedules.cuda.threads import fitted
from compiler_ops.schedules.irregular import Sort
from compiler_ops.schedules.irregular.sorts import comes_before
from compiler_ops.schedules.products import size, unravel
from compiler_ops.schedules.writer import is_positive, least, load
from compiler_ops.targets.rounding import ceil_divide

_THREADS, _LONGEST_TILE = 256, 2048
LONGEST_ROW = 2**31 - 1

# An open length needs a launch for each merge that it may come to, so it takes fewer.
_MERGED, _MERGED_IF_OPEN = 8, 16


def sort_launches(sort: Sort, name: str) -> list[tirx.Stmt]:
    length, rows, known = sort.along.extent, size(sort.rows), static(sort.along.extent)
    tile = fitted(known or LONGEST_ROW, _LONGEST_TILE)
    if known is not None and known <= tile:
        return [_sort_tiles(sort, name, tile, ())]
    sides = [
        new_buffer(*x)
        for x in (
            ("ranks", [2, rows, length], sort.rank_dtype),
            ("positions", [2, rows, length], "int32"),
        )
    ]
    launches, run, merges = [_sort_tiles(sort, f"{name}_tiles", tile, sides)], tile, 0
    ways = _MERGED if known else _MERGED_IF_OPEN
    while run < (known or LONGEST_ROW):
        _merge(launches, f"{name}_merge{len(launches)}", sort, sides, run, ways)
        run, merges = run * ways, merges + is_positive(length - run)
    with for_each(launches, name, rows * sort.count) as (code, number):
        row, slot = digits(number, sort.count)
        code.set(sort.slot(unravel(row, sort.rows), slot), load(sides[1], [merges % 2, row, slot]))
    return launches


def _sort_tiles(sort: Sort, name: str, tile: int, sides: Any) -> tirx.Stmt:
    """Into the first of the `sides`, or with none of those into the result. Short rows share a block."""
    code, length, held = Code(_THREADS), sort.along.extent, max(tile, 2 * _THREADS)
    tiles = ceil_divide(length, tile)
    count, kinds = size(sort.rows) * tiles, (sort.rank_dtype, "int32")
    shared = [
        code.shared(*x) for x in (("ranks", [held], kinds[0]), ("positions", [held], kinds[1]))
    ]

    def element(turn: Any) -> tuple[Any, Any, Any, list[ir.Expr]]:
        slot = turn * _THREADS + code.thread
        number = code.block * (held // tile) + slot // tile
        position = number % tiles * tile + slot % tile
        return (
            slot,
            number // tiles,
            position,
            [number < count, tirx.LT(index(position), index(length))],
        )

    with code.rolled("turn", held // _THREADS) as turn:
        slot, row, position, exists = element(turn)
        for array, kind in zip(shared, kinds, strict=True):
            code.store(array, [slot], literal(dtypes.extremes(kind)[1], kind))
        with code.when(exists):
            code.store(shared[0], [slot], sort.rank(code, unravel(row, sort.rows), position))
            code.store(shared[1], [slot], index(position).astype("int32"))
    code.do("sync_block")
    _network(
        code, shared, tile, sum(is_positive(length - 2**n) for n in range(tile.bit_length() - 1))
    )
    with code.rolled("turn", held // _THREADS) as turn:
        slot, row, position, exists = element(turn)
        with code.when([*exists, tirx.LT(index(slot % tile), index(sort.count))]):
            for side, array in zip(sides, shared, strict=False):
                code.store(side, [0, row, position], load(array, [slot]))
            if not sides:
                code.set(sort.slot(unravel(row, sort.rows), position), load(shared[1], [slot]))
    return code.launch(name, ceil_divide(count, held // tile))


def _network(code: Code, shared: list[ir.Var], tile: int, levels: Any) -> None:
    """Sort the first `2 ** levels` pairs of each tile."""
    one, pairs = literal(1, "int32"), int(shared[0].ty.shape[0]) // 2
    with code.rolled("level", levels) as level, code.rolled("stage", level + 1) as stage:
        distance = code.let("distance", one << (level - stage).astype("int32"))
        with code.unrolled(turn=pairs // _THREADS) as (turn,):
            pair = code.let("pair", (turn * _THREADS + code.thread).astype("int32"))
            low = code.let("low", 2 * pair - (pair & distance - 1))
            places = [code.let("place", x.astype(INDEX)) for x in (low, low + distance)]
            a, b = ([code.let("held", load(x, [place])) for x in shared] for place in places)
            falls = tirx.NE(low & (tile - 1) & (2 * one << level.astype("int32")), 0 * one)
            with code.when([tirx.NE(comes_before(b, a), falls)]):
                for array, first, second in zip(shared, a, b, strict=True):
                    code.store(array, places[:1], second)
                    code.store(array, places[1:], first)
        code.do("sync_block")


def _merge(
    launches: list[tirx.Stmt], name: str, sort: Sort, sides: list[ir.Var], run: int, ways: int
) -> None:
    """Of equal keys, those of earlier runs come first."""
    length, old = sort.along.extent, (len(launches) - 1) % 2
    runs, kept = ceil_divide(length, run), least(run, sort.count)
    count = size(sort.rows) * runs * kept * is_positive(length - run)
    with for_each(launches, name, count) as (code, number):
        row, own, slot = digits(number, runs, kept)
        with code.when([own * run + slot < length]):
            entry = [code.let("own", load(side, [old, row, own * run + slot])) for side in sides]
            place, first = code.variable("place", index(slot)), own // ways * ways
            with (
                code.rolled("way", least(ways, runs - first)) as way,
                code.when([tirx.NE(index(first + way), index(own))]),
            ):
                start = (first + way) * run
                low, high = (
                    code.variable("bound", index(x)) for x in (0, least(kept, length - start))
                )
                with code.repeat_while(low < high):
                    middle = code.let("middle", (low + high) >> index(1))
                    other = code.let("other", load(sides[0], [old, row, start + middle]))
                    is_before = code.let(
                        "is_before",
                        comes_before((other, index(first + way)), (entry[0], index(own))),
                    )
                    code.set(low, tirx.Select(is_before, middle + 1, low))
                    code.set(high, tirx.Select(is_before, high, middle))
                code.set(place, place + low)
            with code.when([place < sort.count]):
                for side, value in zip(sides, entry, strict=True):
                    code.store(side, [1 - old, row, first * run + place], value)
