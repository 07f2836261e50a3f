"""The calls that take a tile from global memory to L1, on to L0, and out of L0C again.

The Cube works on fractals: 16 rows of one 32-byte block. An operand has a side, along which the
results differ, and terms, which are summed. In L1 it keeps the order that memory has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compiler_ops import dtypes
from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import BLOCK_BYTES, Statements, Struct
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.rounding import ceil_divide, round_up

ROWS = 16
NARROWINGS = {"float16": "F322F16", "bfloat16": "F322BF16"}
"""What Fixpipe can round a float32 total to on its way out."""

_MAX_SHORT, _MAX_LONG = 2**16 - 1, 2**32 - 1
_MAX_MATRIX_PITCH = 2**14
_ONE = Linear(1)


class Run(NamedTuple):
    """`length` places of a tile that lie `stride` apart in memory, and `pitch` apart on chip."""

    length: Linear
    stride: Linear
    pitch: int


Runs = Sequence[Run]
"""A side of a tile, outermost first. The last has a pitch of 1."""


def places_in(runs: Runs) -> Linear:
    """From the first to the last, with any gaps."""
    return sum(((run.length - 1) * run.pitch for run in runs), _ONE)


def square_of(dtype: str) -> int:
    """The side of the smallest square that is whole fractals, which is what can be transposed."""
    return max(ROWS, BLOCK_BYTES // dtypes.itemsize(dtype))


@dataclass(frozen=True)
class Tile:
    """An operand in L1, with `places` of its side in use and room for `chunk` terms."""

    view: tir.View
    places: Linear
    chunk: int
    is_transposed: bool
    """Whether its side, and not its terms, runs along memory."""

    @property
    def span(self) -> Linear:
        unit = square_of(self.view.dtype) if self.is_transposed else ROWS
        return round_up(self.places, unit)

    @property
    def is_in_panels(self) -> bool:
        """The two fractals of a square of 32 bits must be neighbours, so each 16 terms lie apart."""
        return self.is_transposed and calls.size_of(self.view) == 4


def to_l1(
    tile: Tile, tensor: tir.GlobalArray, offset: Linear, side: Runs, terms: Run
) -> Statements:
    block = calls.per_block(tile.view)
    if not tile.is_transposed:
        return _nd2nz(
            tile.view, tensor, offset, side[:-1], side[-1], terms.length, tile.span, block
        )
    height = ROWS if tile.is_in_panels else tile.chunk

    def panel(first: Linear, count: Linear) -> Statements:
        rows, start = terms._replace(length=count), offset + first * terms.stride
        view = tile.view.at(first * tile.span)
        return _nd2nz(view, tensor, start, side[:-1], rows, side[-1].length, Linear(height), height)

    return calls.in_parts("panel", terms.length, height, panel)


def _nd2nz(
    view: tir.View,
    tensor: tir.GlobalArray,
    offset: Linear,
    outer: Runs,
    rows: Run,
    columns: Linear,
    height: Linear,
    scale: int,
) -> Statements:
    """Rows, cut into strips that are one block wide and `height` high. A place of `outer` takes
    `scale` elements in L1. What a call's 16-bit strides cannot reach becomes a loop."""

    def copy(place: Linear, start: Linear, matrices: Run, own: Run) -> Statements:
        sizes = matrices.length, own.length, columns, matrices.stride, own.stride
        fields = (*sizes, height, 1, matrices.pitch * scale)
        layout = Struct("Nd2NzParams", tuple((field, "uint16_t") for field in fields))
        into = view.at(place)
        return [tir.Native("DataCopy", (into, (tensor, start), layout), (into,), "MTE2")]

    def matrices_at(place: Linear, start: Linear, matrices: Run) -> Statements:
        def one_row(row: Linear) -> Statements:
            at = place + row * calls.per_block(view)
            return copy(at, start + row * rows.stride, matrices, Run(_ONE, _ONE, 1))

        return _if_it_fits(rows, _MAX_SHORT, copy(place, start, matrices, rows), "line", one_row)

    def from_place(place: Linear, start: Linear) -> Statements:
        alone = Run(_ONE, Linear(), 0)
        if not outer:
            return matrices_at(place * scale, start, alone)
        run = outer[-1]

        def one_matrix(n: Linear) -> Statements:
            return matrices_at((place + n * run.pitch) * scale, start + n * run.stride, alone)

        limit = _MAX_SHORT if run.pitch * scale <= _MAX_MATRIX_PITCH else -1
        return _if_it_fits(run, limit, matrices_at(place * scale, start, run), "matrix", one_matrix)

    return _each_place("part", outer[:-1], Linear(), offset, from_place)


def to_l0(view: tir.View, tile: Tile, first: Linear, terms: Linear) -> Statements:
    """L0A has a row of fractals for each 16 places, and L0B one for each block of terms."""
    block, square = calls.per_block(view), square_of(view.dtype)
    fractal, strips = ROWS * block, tile.span // ROWS
    blocks = (
        ceil_divide(terms, square) * (square // block)
        if tile.is_transposed
        else ceil_divide(terms, block)
    )
    across, along = (blocks, _ONE) if view.buffer.space == "l0a" else (_ONE, strips)

    def load(name: str, into: Linear, start: Linear, layout: Struct) -> Statements:
        result = view.at(into * fractal)
        return [tir.Native(name, (result, tile.view.at(start), layout), (result,), "MTE1")]

    def plain(into: Linear, start: Linear, count: Linear, stride: int) -> Statements:
        turns = "true" if tile.is_transposed else "false"
        fields = 0, (count, "uint8_t"), stride, 0, (across - 1, "uint16_t"), turns, 0
        return load("LoadData", into, start, Struct.of("LoadData2DParams", *fields))

    def squares(n: Linear) -> Statements:
        term, each = first + n * square, square // ROWS
        start = term * (tile.span if tile.is_in_panels else block)
        stride, into = (
            1 if tile.is_in_panels else tile.chunk // square,
            n * (square // block) * along,
        )
        if calls.size_of(view) == 2:
            return plain(into, start, strips, stride)
        gaps = across * each - 1, (along if tile.is_in_panels else across) - 1
        fields = 0, (strips // each, "uint8_t"), stride, *((gap, "uint16_t") for gap in gaps)
        layout = Struct.of("LoadData2dTransposeParams", *fields)
        return load("LoadDataWithTranspose", into, start, layout)

    if tile.is_transposed:
        return calls.loop("square", ceil_divide(terms, square), squares)
    if view.buffer.space == "l0b":
        return plain(Linear(), first * tile.span, blocks * strips, 1)
    return calls.loop(
        "block", blocks, lambda n: plain(n, (first + n * block) * tile.span, strips, 1)
    )


def from_l0c(
    tensor: tir.GlobalArray, offset: Linear, totals: tir.View, rows: Runs, columns: Runs
) -> Statements:
    """Each run of `columns` is contiguous in memory, and starts a fractal."""
    height, down, width = ceil_divide(places_in(rows), ROWS) * ROWS, rows[-1], columns[-1].length
    mode = NARROWINGS.get(tensor.dtype, "NoQuant")

    def store(place: Linear, start: Linear, own: Run) -> Statements:
        sizes = ((size, "uint16_t") for size in (width, own.length, height))
        rest = (own.stride, "uint32_t"), "false", f"QuantMode_t::{mode}", 0, 1, 0, 0, 0
        layout = Struct.of("FixpipeParamsV220", *sizes, *rest)
        return [tir.Native("Fixpipe", ((tensor, start), totals.at(place), layout), (), "FIX")]

    def from_column(column: Linear, start: Linear) -> Statements:
        def from_row(row: Linear, start: Linear) -> Statements:
            place = column * height + row * ROWS

            def one_row(n: Linear) -> Statements:
                return store(place + n * ROWS, start + n * down.stride, Run(_ONE, width, 1))

            return _if_it_fits(down, _MAX_LONG, store(place, start, down), "line", one_row)

        return _each_place("rows", rows[:-1], Linear(), start, from_row)

    return _each_place("columns", columns[:-1], Linear(), offset, from_column)


def _if_it_fits(
    run: Run, limit: int, together: Statements, name: str, singly: Callable[[Linear], Statements]
) -> Statements:
    if run.length.value == 1:
        return singly(Linear())
    excess = run.stride - limit
    return [
        *tir.when([_ONE - excess], together),
        *tir.when([excess], calls.loop(name, run.length, singly)),
    ]


def _each_place(
    name: str, runs: Runs, place: Linear, start: Linear, make: Callable[..., Statements]
) -> Statements:
    if not runs:
        return make(place, start)
    run, *rest = runs
    return calls.loop(
        f"{name}{len(rest)}",
        run.length,
        lambda n: _each_place(name, rest, place + n * run.pitch, start + n * run.stride, make),
    )
