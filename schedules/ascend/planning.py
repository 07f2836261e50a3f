"""Chooses a product's tiles, by a rough form of the cost model."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiler_ops import dtypes
from compiler_ops.schedules.ascend.indices import Indices
from compiler_ops.schedules.ascend.matrices import Factor, Matrices, group_of
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.products import Dimension, size
from compiler_ops.targets.ascend.calls import BLOCK_BYTES, REPEAT_BYTES, VECTOR_CORES
from compiler_ops.targets.ascend.cube import fractals
from compiler_ops.targets.ascend.cube.cores import step_of
from compiler_ops.targets.ascend.cube.fractals import ROWS
from compiler_ops.targets.ascend.cube.strips import MOST_ROWS
from compiler_ops.targets.ascend.cube.tiling import Side, Tiling
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.rounding import ceil_divide, round_up

PIECE = 4096

_OPEN = 4096
"""What an open extent is planned for. A shorter one only leaves a part of each tile unused."""
_CHUNKS = (64, 128, 192, 256, 320, 384, 512, 768, 1024, 2048)
_MOST_SLOTS = 4
_BAND = 16
_LARGE = 768
"""With a shorter side, an operand is used too seldom to be worth storing in strips."""
_VECTOR_RATE = 12
"""The elements of a usual prologue or epilogue that a vector core does in a cycle."""
_JOINING = 3000
"""The cycles of a barrier, and of starting to add up the parts of a split sum."""


@dataclass(frozen=True)
class Wishes:
    """A schedule's knobs. 0 leaves the choice to the planner."""

    rows: int = 0
    columns: int = 0
    terms: int = 0
    splits: int = 0


@dataclass(frozen=True)
class _Cut:
    """A way to cut one side into tiles."""

    side: Side
    tiles: int
    run: int
    """The places that follow each other in the operand's memory, or in the result's."""
    stored_run: int
    is_aligned: bool

    @property
    def places(self) -> int:
        return math.prod(self.side.sizes)


class Planner:
    def __init__(self, chip: Chip, matrices: Matrices, indices: Indices, is_direct: bool) -> None:
        """`is_direct` if the Cube stores the results itself."""
        self._chip, self._matrices, self._indices = chip, matrices, indices
        self._is_direct, self._size = is_direct, dtypes.itemsize(matrices.dtype)
        self._stored = dtypes.itemsize(str(matrices.finish.buffer.ty.dtype)) if is_direct else 4
        *outer, self._inner = map(_planned, matrices.depth)
        self._outer, self._batch = math.prod(outer), math.prod(map(_planned, matrices.batch))
        self._cores, self._granule = int(chip["cube_cores"]), int(chip["memory_granule"])

    def best(self, wishes: Wishes, is_hf32: bool) -> tuple[Tiling, int]:
        """With the number of parts that each sum is split into."""
        left, right = self._matrices.factors
        rows = list(self._cuts(left, wishes.rows, is_stored=False))
        columns = list(self._cuts(right, wishes.columns, is_stored=True))
        ways = [
            (self._cycles(down, across, chunk, splits, is_hf32), down, across, chunk, splits)
            for down, across in itertools.product(rows, columns)
            if down.side.room * across.side.room * 4 <= self._chip["l0c_bytes"]
            for chunk in self._chunks(down, across, wishes.terms)
            for splits in self._splits(down.tiles * across.tiles, chunk, wishes.splits)
            if splits == 1 or not (down.side.in_strips or across.side.in_strips)
        ]
        if not ways:
            raise Decline("the Cube's memories do not hold such tiles")
        _, down, across, chunk, splits = min(ways, key=lambda way: way[0])
        slots = self._slots(down, across, chunk)
        return Tiling(down.side, across.side, chunk, slots, _BAND, PIECE, is_hf32), splits

    def _cuts(self, factor: Factor, wish: int, is_stored: bool) -> Iterator[_Cut]:
        matrices, axes = self._matrices, factor.side
        pairs = list(itertools.pairwise(axes))
        in_operand = [self._indices.runs_on([factor.value], *pair) for pair in pairs]
        in_result = [self._indices.runs_on([matrices.finish], *pair) for pair in pairs]
        unit = fractals.square_of(matrices.dtype) if factor.is_transposed else ROWS
        # A run that one call moves along its side must start a fractal.
        aligns = [
            unit
            if (factor.is_transposed and not loads)
            or (is_stored and self._is_direct and not stores)
            else 1
            for loads, stores in zip(in_operand, in_result, strict=True)
        ]
        group, seen = group_of(factor, matrices.depth[-1]), set()
        joined = min(len(axes), 1 + len(list(itertools.takewhile(bool, in_result[::-1]))))
        rooms = itertools.takewhile(
            lambda n: step_of(self._chip, matrices.dtype, n), itertools.count(unit, unit)
        )
        for limit in [round_up(wish, unit)] if wish else rooms:
            sizes, pitches = _nested(axes, [*aligns, 1][: len(axes)], limit)
            if sizes in seen:
                continue
            seen.add(sizes)
            room = round_up(1 + sum((n - 1) * p for n, p in zip(sizes, pitches, strict=True)), unit)
            side = Side(
                sizes, pitches, room, joined, factor.is_transposed, factor.is_streamed, group
            )
            tiles = math.prod(
                ceil_divide(_planned(axis), n) for axis, n in zip(axes, sizes, strict=True)
            )
            run, stored = (_run(sizes, joins) for joins in (in_operand, in_result))
            yield (cut := _Cut(side, tiles, run, stored, self._is_aligned(factor, run)))
            if self._suits_strips(factor):
                yield replace(cut, side=replace(side, in_strips=True))

    def _suits_strips(self, factor: Factor) -> bool:
        matrices = self._matrices
        axes = (*matrices.spatial, *matrices.depth)
        is_large = all(isinstance(x.extent, int) and _LARGE <= x.extent <= MOST_ROWS for x in axes)
        is_plain = not matrices.batch and [len(x.side) for x in matrices.factors] == [1, 1]
        return (
            is_plain and len(axes) == 3 and is_large and self._size < 4 and not factor.is_streamed
        )

    def _is_aligned(self, factor: Factor, run: int) -> bool:
        """Whether the rows that are loaded start on granules, given chunks that do."""
        if factor.is_streamed:
            return True
        axes = (*self._matrices.batch, *factor.side, *self._matrices.depth)
        strides = [self._indices.typical_stride(factor.value, axis) for axis in axes]
        lengths = [*(x for x in strides if x > 1), *[run] * factor.is_transposed]
        return all(x * self._size % self._granule == 0 for x in lengths)

    def _chunks(self, down: _Cut, across: _Cut, wish: int) -> list[int]:
        whole, groups = round_up(self._inner, ROWS * 2), (down.side.group, across.side.group)
        wanted = {min(chunk, whole) for chunk in ([wish] if wish else _CHUNKS)}
        fitting = [chunk for chunk in sorted(wanted) if self._slots(down, across, chunk) >= 2]
        in_groups = [n for n in fitting if all(n % g == 0 or g % n == 0 for g in groups if g)]
        return (in_groups or fitting)[-4:]

    def _slots(self, down: _Cut, across: _Cut, chunk: int) -> int:
        size = (down.side.room + across.side.room) * chunk * self._size
        return min(_MOST_SLOTS, int(self._chip["l1_bytes"]) // size)

    def _splits(self, tiles: int, chunk: int, wish: int) -> set[int]:
        """Only where there are too few tiles for the cores, whatever the open extents are."""
        if not isinstance(size(self._matrices.spatial), int):
            return {1}
        first = _planned(self._matrices.depth[0])
        most = first if len(self._matrices.depth) > 1 else ceil_divide(first, chunk)
        return {
            min(most, n)
            for n in ([wish] if wish else (1, max(1, self._cores // (tiles * self._batch))))
        }

    def _cycles(self, down: _Cut, across: _Cut, chunk: int, splits: int, is_hf32: bool) -> float:
        chip, size, cuts = self._chip, self._size, (down, across)
        chunks = ceil_divide(self._inner, chunk)
        terms, steps = self._inner / chunks, math.ceil(self._outer * chunks / splits)
        loads = [self._load(cut, terms, chunk) for cut in cuts]
        loading, loaded = map(sum, zip(*loads, strict=True))
        rows, columns = down.side.room, across.side.room
        blocks = terms * size / BLOCK_BYTES
        calls = math.ceil(terms / step_of(chip, self._matrices.dtype, max(rows, columns)))
        multiplying = rows * columns / ROWS**2 * blocks * (2 if size == 4 and not is_hf32 else 1)
        staging = (
            terms * size * (rows / chip["l0a_bytes_a_cycle"] + columns / chip["l0b_bytes_a_cycle"])
        )
        computing = max(
            multiplying, staging, (multiplying + staging) / 2 + calls * chip["Mmad.latency"]
        )
        streamed = sum(cut.places for cut in cuts if cut.side.is_streamed) * terms
        storing, stored = self._store(down, across)
        finishing = 0 if self._is_direct else down.places * across.places
        vectors = (streamed * steps + finishing) / _VECTOR_RATE / VECTOR_CORES
        waits = 2 * rows * columns * 4 > chip["l0c_bytes"]
        each = max(loading * steps, computing * steps + waits * storing, storing, vectors)

        items = self._batch * down.tiles * across.tiles * splits
        in_cache = items * (loaded * steps + stored * (1 if self._is_direct else 2))
        busy = max(
            ceil_divide(items, self._cores) * each,
            in_cache / chip["cache_gbps"] * chip["clock_mhz"] / 1000,
        )
        ends = min(loading, computing) + storing + finishing / _VECTOR_RATE / VECTOR_CORES
        return busy + ends + _JOINING * (splits > 1) + sum(map(self._storing_in_strips, cuts))

    def _storing_in_strips(self, cut: _Cut) -> float:
        """Its loads would have come from device memory anyway, but behind the products."""
        size = cut.tiles * cut.places * self._inner * self._size
        return (_JOINING + size / self._chip.memory_bytes_per_cycle) * cut.side.in_strips

    def _load(self, cut: _Cut, terms: float, chunk: int) -> tuple[float, float]:
        """The cycles and the bytes of one chunk."""
        runs = cut.places / cut.run
        if cut.side.in_strips:
            strips = (cut.places if cut.side.is_transposed else terms) * self._size / BLOCK_BYTES
            return self._copy("load", 1, strips, cut.places * terms * self._size / strips, False)
        if cut.side.is_transposed:
            return self._copy("load", runs, runs * terms, cut.run * self._size, cut.is_aligned)
        is_aligned = cut.is_aligned and chunk * self._size % self._granule == 0
        return self._copy("load", 1, cut.places, terms * self._size, is_aligned)

    def _store(self, down: _Cut, across: _Cut) -> tuple[float, float]:
        run = across.stored_run if self._is_direct else across.places
        runs, length = across.places / run, run * self._stored
        return self._copy("store", runs, runs * down.places, length, length % self._granule == 0)

    def _copy(
        self, way: str, calls: float, rows: float, length: float, is_aligned: bool
    ) -> tuple[float, float]:
        chip = self._chip
        moved = rows * (max(length, self._granule) if is_aligned else length + self._granule)
        starting = calls * chip["copy_cycles"] + rows * chip["cube_row_cycles"]
        return starting + moved * chip[f"{way}.repeat"] / REPEAT_BYTES, moved


def _planned(axis: Dimension) -> int:
    return axis.extent if isinstance(axis.extent, int) else max(_OPEN, axis.span)


def _nested(
    axes: tuple[Dimension, ...], aligns: list[int], room: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sizes and the pitches of a tile that takes inner axes whole, as far as they fit."""
    sizes, pitches, taken, is_whole = list[int](), list[int](), 1, True
    for axis, align in zip(axes[::-1], aligns[::-1], strict=True):
        pitch = round_up(taken, align)
        size = max(1, min(_planned(axis), room // pitch)) if is_whole else 1
        sizes, pitches, taken = [size, *sizes], [pitch, *pitches], size * pitch
        is_whole = isinstance(axis.extent, int) and size == axis.extent
    return tuple(sizes), tuple(pitches)


def _run(sizes: tuple[int, ...], joins: list[bool]) -> int:
    return math.prod(sizes[len(sizes) - 1 - len(list(itertools.takewhile(bool, joins[::-1]))) :])
