"""A Cube core with its memories and pipes, and the two vector cores that work beside it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import VECTOR_CORES, Statements, Struct
from compiler_ops.targets.ascend.cube import fractals
from compiler_ops.targets.ascend.cube.fractals import ROWS, Runs
from compiler_ops.targets.ascend.cube.rings import CrossCoreRing, Ring
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.products.tiles import Launch

# With fewer fractals of results, a product could read one before the last product has written it.
_SELF_ORDERING = 10
_ONE = Linear(1)


def total_dtype(dtype: str) -> str:
    return "int32" if dtype == "int8" else "float32"


def step_of(chip: Chip, dtype: str, room: int) -> int:
    """The most terms of a side of `room` places that half of L0A or L0B holds."""
    square, half = fractals.square_of(dtype), int(min(chip["l0a_bytes"], chip["l0b_bytes"])) // 2
    return half // dtypes.itemsize(dtype) // room // square * square


@dataclass(frozen=True)
class Slots:
    """On-chip memory for each slot of a ring."""

    ring: Ring
    buffer: tir.Buffer

    def filling(self, dtype: str) -> tir.View:
        return self._view(self.ring.filling, dtype)

    def draining(self, dtype: str) -> tir.View:
        return self._view(self.ring.draining, dtype)

    def _view(self, slot: Linear, dtype: str) -> tir.View:
        return tir.View(self.buffer, dtype, slot * (self.buffer.size // dtypes.itemsize(dtype)))


def slots_of(name: str, ring: Ring, space: str, size: int) -> Slots:
    return Slots(ring, tir.Buffer(name, size, "kept", ring.slots, space))


@dataclass(frozen=True)
class Mailbox:
    """Global memory for each slot of each Cube core's ring. It is small enough to stay in L2."""

    ring: CrossCoreRing
    tensor: tir.GlobalArray

    def start(self, worker: Linear, slot: Linear) -> Linear:
        return (worker * self.ring.slots + slot) * self.tensor.shape[-1]


class Cube:
    """Writes one launch, in which the Cube cores share `items` of at most `results` totals each."""

    def __init__(self, launch: Launch, items: Linear, results: int, is_hf32: bool) -> None:
        self.launch, self._is_hf32, chip = launch, is_hf32, launch.chip
        self.count = int(max(1, min(chip["cube_cores"], items.bounds[1])))
        self.worker, self.partner = launch.core, launch.core // VECTOR_CORES
        """The number of the Cube core, on itself and on a vector core beside it."""
        self._ids: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._rings: list[Ring] = []
        self._to_cube: list[Ring] = []
        self._from_cube: list[Ring] = []
        operands = self.ring("l0", 2, "MTE1", "M")
        self._left, self._right = (
            slots_of(name, operands, space, int(chip[f"{space}_bytes"]) // 2)
            for name, space in (("left_l0", "l0a"), ("right_l0", "l0b"))
        )
        sums = self.ring("totals", min(2, int(chip["l0c_bytes"]) // (results * 4)), "M", "FIX")
        self.totals = slots_of("totals", sums, "l0c", results * 4)

    def ring(self, name: str, slots: int, producer: str, consumer: str) -> Ring:
        self._rings.append(Ring(name, slots, producer, consumer, self._ids[producer]))
        return self._rings[-1]

    def mailbox(self, name: str, dtype: str, elements: int, to_cube: bool) -> Mailbox:
        """For operands on their way to the Cube, or for its totals."""
        ring = CrossCoreRing(name, 2, "MTE3" if to_cube else "FIX", "MTE2", self._ids["cores"])
        (self._to_cube if to_cube else self._from_cube).append(ring)
        shape = Linear(self.count), Linear(ring.slots), Linear(elements)
        return Mailbox(ring, self.launch.lowering.new_tensor(name, dtype, shape, "workspace"))

    def multiply(
        self, left: fractals.Tile, right: fractals.Tile, terms: Linear, earlier: Linear
    ) -> Statements:
        """Add to the totals that are being filled, which start here if `earlier` is 0."""
        room, dtype = max(calls.most(tile.span) for tile in (left, right)), left.view.dtype
        step = min(left.chunk, step_of(self.launch.chip, dtype, room))

        def part(first: Linear, count: Linear) -> Statements:
            loads = [
                *fractals.to_l0(self._left.filling(dtype), left, first, count),
                *fractals.to_l0(self._right.filling(dtype), right, first, count),
            ]
            return self._product(loads, left, right, count, earlier + first)

        return calls.in_parts("terms", terms, step, part)

    def clear(self, left: fractals.Tile, right: fractals.Tile) -> Statements:
        """The totals of no terms, as a product of zeros: nothing else can write to L0C."""
        fills: Statements = []
        for slots, tile in ((self._left, left), (self._right, right)):
            view = slots.filling("uint16")
            count = tile.span // ROWS * (1 + tile.is_in_panels), "uint16_t"
            zeros = Struct.of("InitConstValueParams", 1, count, 0, 0, dtype="uint16")
            fills.append(tir.Native("Fill", (view, zeros), (view,), "MTE1"))
        return self._product(fills, left, right, _ONE, Linear())

    def store(
        self, tensor: tir.GlobalArray, offset: Linear, rows: Runs, columns: Runs
    ) -> Statements:
        ring = self.totals.ring
        totals = self.totals.draining("int32" if tensor.dtype == "int32" else "float32")
        stores = fractals.from_l0c(tensor, offset, totals, rows, columns)
        return [*ring.publish(), *ring.take(), *stores, *ring.release()]

    def send(self, mailbox: Mailbox, offset: Linear | int, rows: Runs, columns: Runs) -> Statements:
        start = mailbox.start(self.worker, mailbox.ring.filling) + offset
        return self.store(mailbox.tensor, start, rows, columns)

    def function(self, name: str, on_cube: Statements, on_vectors: Statements) -> tir.Function:
        for ring in self._rings:
            on_cube = ring.consumed(ring.produced(on_cube))
        for ring in self._to_cube:
            on_cube, on_vectors = ring.consumed(on_cube), ring.produced(on_vectors)
        for ring in self._from_cube:
            on_cube, on_vectors = ring.produced(on_cube), ring.consumed(on_vectors)
        if self._is_hf32:
            modes = "HF32Mode::ENABLE", "HF32Mode::DISABLE"
            on, off = (tir.Native("SetHF32Mode", (mode,), (), "S") for mode in modes)
            on_cube = [on, *on_cube, off]
        first = tir.Native(calls.ON_CUBE, tuple(on_cube), (), "S")
        return self.launch.function(name, self.count * VECTOR_CORES, tuple(on_vectors), (first,))

    def _product(
        self,
        loads: Statements,
        left: fractals.Tile,
        right: fractals.Tile,
        terms: Linear,
        earlier: Linear,
    ) -> Statements:
        # With one row, L0A would have another layout. L0B's follows the number of columns.
        rows, dtype = left.places.maximum(2), left.view.dtype
        columns = right.span if fractals.square_of(dtype) > ROWS else right.places
        sizes = ((size, "uint16_t") for size in (rows, columns, terms))
        starts = _ONE - earlier.minimum(1), "bool"
        layout = Struct.of("MmadParams", *sizes, 0, "false", starts)
        totals, ring = self.totals.filling(total_dtype(dtype)), self._left.ring
        operands = self._left.draining(dtype), self._right.draining(dtype)
        name = calls.MMAD_IN_SQUARES if left.is_in_panels else "Mmad"
        product = tir.Native(name, (totals, *operands, layout), (totals,), "M")
        is_small = Linear(_SELF_ORDERING) - rows // ROWS * (columns // ROWS)
        # A product that starts its totals has waited for Fixpipe, and so for those before it.
        barrier = tir.when([is_small, earlier], [tir.Sync((("M", "M"),))])
        staging = [*ring.acquire(), *loads, *ring.publish(), *ring.take()]
        return [*staging, *barrier, product, *ring.release()]
