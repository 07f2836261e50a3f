"""Chooses the instructions that compute a graph's values over a tile.

A value is computed along only the axes that it changes along, and before the loop if no step
changes it. What the dialect has no vector instruction for runs in a scalar loop, with a note.
"""

import copy
import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.middle.values import COMPARISONS
from compiler_ops.targets.npu import runs, scalars
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.loads import flattened, plan_load
from compiler_ops.targets.npu.memory import allocate
from compiler_ops.targets.npu.tiles import Layout, Section
from compiler_ops.targets.npu.values import Axes, Graph, TileValue
from compiler_ops.targets.npu.windows import load_windows
from compiler_ops.targets.rounding import round_up

# An integer of 8 or 16 bits passes through these unchanged, where no cast takes it directly.
_DETOURS = {1: (("float16",), ("float32",), ("float16", "float32")), 2: (("float32",),)}
_IN_MEMORY = ("load", "held", *runs.OPERATIONS)
_SMALLEST_NORMAL = 2.0**-126


class Emitter:
    def __init__(
        self,
        graph: Graph,
        dialect: Dialect,
        slots: int,
        narrowest: int,
        derived: dict[tir.Named, tir.Scalar],
    ) -> None:
        """`narrowest` is the bytes of the smallest element that any tile holds."""
        self.graph, self.dialect = graph, dialect
        self.prologue = Section({axis: axis.extent for axis in graph.tile})
        self._slots, self._derived = slots, derived
        self._granule = max(1, dialect.chip.alignment // narrowest)
        self._numbers = itertools.count()
        self._names: set[str] = set()

    def beside(self, graph: Graph, slots: int = 0) -> "Emitter":
        """For another tile of the same launch, whose names must differ from this one's."""
        other = copy.copy(self)
        other.graph, other.prologue = graph, Section({axis: axis.extent for axis in graph.tile})
        other._slots = slots or self._slots
        return other

    def layout(self, axes: Axes, section: Section) -> Layout:
        *_, rows, columns = Linear(1), Linear(1), *(section.extents[axis] for axis in axes)
        return Layout(axes, rows, columns, round_up(axes[-1].size if axes else 1, self._granule))

    def buffer(self, name: str, dtype: str, elements: int, role: str = "temporary") -> tir.View:
        while role != "temporary" and name in self._names:
            name += str(next(self._numbers))
        self._names.add(name)
        slots = self._slots if role in ("in", "out") else 1
        kind = tir.MASK if dtype == "bool" else dtype
        return allocate(self.dialect, name, kind, elements, role, slots)

    def note(self, what: str) -> None:
        self.graph.notes[f"{what} runs on the scalar unit"] = None

    def store(
        self, value: TileValue, tensor: tir.GlobalArray, at: Linear, axes: Axes, section: Section
    ) -> None:
        layout = self.layout(axes, section)
        *_, stride, step = Linear(), Linear(), *(axis.slope(at) or Linear() for axis in layout.axes)
        if not self.graph.is_strided(at) or (axes and step.value != 1) or not stride.is_forward:
            raise UnsupportedError(f"a tile's rows are not contiguous in {tensor.name}")
        name = tensor.name.removesuffix("_gm") + "_out"
        view = self.buffer(name, tensor.dtype, layout.capacity, "out")
        self.compute_into(view, value, axes, section)
        start = at.substitute({tir.symbol_of(axis.variable): Linear() for axis in self.graph.tile})
        store = tir.Store(tensor, view, start, layout.rows, layout.columns, stride, layout.pitch)
        section.stores.append(flattened(store))

    def compute_into(
        self, result: tir.View, value: TileValue, axes: Axes, section: Section
    ) -> None:
        runs.start_loads(self, value, section)
        if not value.axes and not self._is_stored(value):
            self.fill(result, self.scalar(value, section), self.layout(axes, section), section)
        elif (value.axes and not value.varies) or (value, axes) in section.done:
            self.copy(result, self.view(value, axes, section), self.layout(axes, section), section)
        elif (found := self._produce(value, axes, section, result)) != result:
            self.copy(result, found, self.layout(axes, section), section)

    def view(self, value: TileValue, axes: Axes, section: Section) -> tir.View:
        """`value` on chip, along `axes`, which include its own."""
        section = section if value.varies else self.prologue
        if (value, axes) not in section.done:
            section.done[value, axes] = self._produce(value, axes, section, None)
        return section.done[value, axes]

    def scalar(self, value: TileValue, section: Section) -> tir.Scalar:
        """A value that is the same all over the tile."""
        if value.number is not None:
            return tir.Constant(value.number, value.dtype)
        if value.on_host:
            return self._from_host(value)
        if value.op == "named":
            return value.detail
        section = section if value.varies else self.prologue
        if value not in section.done:
            if self._is_stored(value):
                found: tir.Scalar = _read(self.view(value, (), section), Linear())
            else:
                operands = [self.scalar(operand, section) for operand in value.operands]
                found = self._scalar_operation(value, operands)
            section.done[value] = self._define(found, section.compute)
        return section.done[value]

    def fill(self, result: tir.View, scalar: tir.Scalar, layout: Layout, section: Section) -> None:
        if self.dialect.supports("fill", result.dtype):
            section.compute.append(tir.Vector("fill", result, (scalar,), layout.count))
        else:
            at = tir.variable("at")
            section.compute.append(tir.For(at, layout.count, (tir.Write(result.at(at), scalar),)))
            if layout.axes:
                self.note(f"filling a tile of {result.dtype}")

    def copy(self, result: tir.View, source: tir.View, layout: Layout, section: Section) -> None:
        if self.dialect.supports("copy", result.dtype):
            section.compute.append(tir.Vector("copy", result, (source,), layout.count))
        else:
            self._rearrange(result, source, Linear(), layout.pitch, 1, layout, section)

    def cast(
        self, result: tir.View, source: tir.View, count: Linear, room: int, section: Section
    ) -> None:
        for dtype in self._route(source.dtype, result.dtype) or ():
            step = result if dtype == result.dtype else self.buffer("cast", dtype, room)
            section.compute.append(tir.Vector("cast", step, (source,), count))
            source = step

    def element(self, value: TileValue, section: Section, body: list[tir.Statement]) -> tir.Scalar:
        """The one at its axes' variables. What that needs in each turn of their loops joins `body`."""
        return self._element(value, None, section, body, {})

    def is_vector(self, value: TileValue) -> bool:
        """Whether the dialect has instructions for this value's own operation."""
        op, supports = value.op, self.dialect.supports
        if op in (*_IN_MEMORY, "word", "reinterpret"):
            return True
        if op in ("index", "gather", "joined") or not (value.operands or op == "iota"):
            return False
        if op == "table":
            return supports("lookup", value.dtype) and self.is_vector(value.operands[0])
        if op == "cast":
            return self._route(value.operands[0].dtype, value.dtype) is not None
        dtype = value.operands[-1].dtype if value.operands else value.dtype
        if dtype not in ("float32", "int32", "bool"):
            return False
        if (op, dtype) == ("div", "float32") and not self.dialect.divides_exactly:
            return not self.graph.is_exact
        if op in ("shl", "shr") and not value.axes and value.operands[1].number not in range(32):
            return False
        if op in COMPARISONS and dtype == "int32" and not supports(op, dtype):
            return supports("eq", dtype) and supports("min", dtype)
        return supports(op, tir.MASK if dtype == "bool" else dtype)

    def _is_stored(self, value: TileValue) -> bool:
        """Whether even a single element of it has to be put in a buffer."""
        kinds = {value.dtype, *(x.dtype for x in value.operands if value.op == "reinterpret")}
        return value.op in _IN_MEMORY or value.needs_vectors or not kinds.isdisjoint(dtypes.HALVES)

    def _produce(
        self, value: TileValue, axes: Axes, section: Section, wanted: tir.View | None
    ) -> tir.View:
        layout = self.layout(axes, section)
        if value.dtype == "bool" and (value.axes != axes or not axes or not self.is_vector(value)):
            return self._mask_from_numbers(value, layout, section)
        result = wanted or self.buffer("value", value.dtype, layout.capacity)
        if not value.axes and not self._is_stored(value):
            self.fill(result, self.scalar(value, section), layout, section)
        elif value.axes != axes:
            *_, across, along = 0, 0, *(int(axis in value.axes) for axis in axes)
            source = self.view(value, value.axes, section)
            self._rearrange(result, source, Linear(), across, along, layout, section)
        elif self.is_vector(value):
            return self._vector(value, result, layout, section)
        elif value.needs_vectors:
            operand = value.operands[0].dtype
            raise UnsupportedError(
                f"{self.dialect.chip.name} has no {value.op} from {operand} to {value.dtype}"
            )
        else:
            self._scalar_loop(value, result, layout, section)
        return result

    def _mask_from_numbers(self, value: TileValue, layout: Layout, section: Section) -> tir.View:
        """Only comparisons make masks, so any other condition passes through ones and zeros."""
        number = value.convert("float32")
        if value.axes == layout.axes and value.axes:
            numbers = self.buffer("value", "float32", layout.capacity)
            self._scalar_loop(number, numbers, layout, section)
        else:
            numbers = self.view(number, layout.axes, section)
        mask = self.buffer("mask", "bool", layout.capacity)
        zero = tir.Constant(0, "float32")
        section.compute.append(tir.Vector("gt", mask, (numbers, zero), layout.count))
        return mask

    def _vector(
        self, value: TileValue, result: tir.View, layout: Layout, section: Section
    ) -> tir.View:
        op, axes, emit = value.op, layout.axes, section.compute.append
        if op == "held":
            return value.detail
        if op == "load":
            return self._load(value, result, layout, section)
        if op in runs.OPERATIONS:
            return runs.emit(self, value, result, layout, section)
        if op in COMPARISONS and not self.dialect.supports(op, value.operands[0].dtype):
            a, b = value.operands
            bounded = a.apply("min" if op in ("le", "gt") else "max", b).equals(a)
            return self.view(bounded if op in ("le", "ge") else ~bounded, axes, section)
        if (
            op == "div"
            and value.operands[0].number == 1
            and self.dialect.supports("recip", value.dtype)
        ):
            divisor = self.view(value.operands[1], axes, section)
            emit(tir.Vector("recip", result, (divisor,), layout.count))
            return result
        if op == "div" and not self.dialect.divides_exactly and _may_be_tiny(value.operands[1]):
            # The chip multiplies by the reciprocal, and that of a subnormal can be infinite.
            a, b = value.operands
            scale = (abs(b) < _SMALLEST_NORMAL).where(b.like(2**24), 1)
            return self.view(a * scale * (b.like(1) / (b * scale)), axes, section)
        # The longest chain goes first, so that no other operand holds a buffer while it runs.
        for operand in sorted(value.operands, key=lambda operand: -operand.depth):
            if operand.axes:
                self.view(operand, axes, section)
        operands: list[Any] = [
            self.scalar(operand, section)
            if number >= self._first_scalar(value) and not operand.axes
            else self.view(operand, axes, section)
            for number, operand in enumerate(value.operands)
        ]
        if op == "reinterpret":
            return replace(operands[0], dtype=value.dtype)
        if op == "word":
            words = replace(operands[0], dtype="int32")
            self._rearrange(
                result, words, Linear(value.detail), 2 * layout.pitch, 2, layout, section
            )
        elif op == "table":
            table, length = self._table(value), value.detail.size.constant
            emit(runs.lookup(result, table, operands[0], length, layout, 0, layout.pitch))
        elif op == "cast":
            self.cast(result, operands[0], layout.count, layout.capacity, section)
        else:
            emit(tir.Vector(op, result, tuple(operands), layout.count))
        return result

    def _first_scalar(self, value: TileValue) -> int:
        """From which operand on the instruction takes scalars."""
        count = len(value.operands)
        if count == 1 or value.operands[-1].dtype == "bool":
            return count
        takes_two = value.op == "select" and self.dialect.supports("select_scalars", value.dtype)
        return 1 if takes_two and not value.operands[2].axes else count - 1

    def _route(self, source: str, result: str) -> Sequence[str] | None:
        """The dtypes that casts take `source` through, ending in `result`."""
        routes: list[tuple[str, ...]] = [()]
        if source in dtypes.INTEGERS and result in dtypes.INTEGERS:
            width = min(dtypes.itemsize(source), dtypes.itemsize(result))
            order = -1 if dtypes.itemsize(result) == width else 1
            routes += [detour[::order] for detour in _DETOURS.get(width, ())]
        for route in routes:
            steps = itertools.pairwise((source, *route, result))
            if all(self.dialect.supports("cast", f"{a}>{b}") for a, b in steps):
                return *route, result
        return None

    def _load(
        self, value: TileValue, result: tir.View, layout: Layout, section: Section
    ) -> tir.View:
        name = value.detail.tensor.name.removesuffix("_gm") + "_in"
        role = "in" if value.varies else "temporary"
        loads = section.loads if value.varies else section.compute
        if value.detail.window:
            view = self.buffer(name, value.dtype, layout.capacity, role)
            loads.extend(load_windows(value.detail, layout, view))
            return view
        granule = max(1, self.dialect.chip.alignment // dtypes.itemsize(value.dtype))
        loaded = plan_load(
            value.detail, layout, granule, lambda size: self.buffer(name, value.dtype, size, role)
        )
        loads.extend(loaded.statements)
        is_in_place = not layout.axes or (
            (loaded.offset.value, loaded.column_stride) == (0, 1)
            and (len(layout.axes) < 2 or loaded.row_stride == layout.pitch)
        )
        if is_in_place:
            return loaded.view
        strides = loaded.row_stride, loaded.column_stride
        self._rearrange(result, loaded.view, loaded.offset, *strides, layout, section)
        return result

    def _table(self, value: TileValue) -> tir.View:
        """A small tensor, loaded once and widened."""
        tensor, prologue = value.detail, self.prologue
        if tensor not in prologue.done:
            size, name = tensor.size, tensor.name.removesuffix("_gm") + "_table"
            table = raw = self.buffer(name, value.dtype, size.constant, "kept")
            if tensor.dtype != value.dtype:
                raw = self.buffer(name, tensor.dtype, size.constant)
            pitch = round_up(size.constant, self._granule)
            prologue.compute.append(tir.Load(raw, tensor, Linear(), Linear(1), size, size, pitch))
            if raw != table:
                prologue.compute.append(tir.Vector("cast", table, (raw,), size))
            prologue.done[tensor] = table
        return prologue.done[tensor]

    def _rearrange(
        self,
        result: tir.View,
        source: tir.View,
        offset: Linear,
        row_stride: int,
        column_stride: int,
        layout: Layout,
        section: Section,
    ) -> None:
        if self.dialect.supports("rearrange", result.dtype):
            shape = layout.rows, layout.columns, row_stride, column_stride, layout.pitch
            section.compute.append(tir.Rearrange(result, source, offset, *shape))
            return
        for axis, stride in zip(layout.axes[::-1], (column_stride, row_stride), strict=False):
            offset += axis.variable * stride
        write = tir.Write(result.at(layout.element), _read(source, offset))
        self._loop(layout, [write], f"rearranging {result.dtype}", section)

    def _scalar_loop(
        self, root: TileValue, result: tir.View, layout: Layout, section: Section
    ) -> None:
        """One loop for `root` and all that it needs which vectors cannot do either."""
        body: list[tir.Statement] = []
        known: dict[TileValue, tir.Scalar] = {}
        element = self._element(root, root, section, body, known)
        write = tir.Write(result.at(layout.element), element)
        culprit = next((v for v in known if v.axes and not self.is_vector(v)), root)
        self._loop(layout, [*body, write], _described(known, culprit), section)

    def _element(
        self,
        value: TileValue,
        root: TileValue | None,
        section: Section,
        body: list[tir.Statement],
        known: dict[TileValue, tir.Scalar],
    ) -> tir.Scalar:
        if value in known:
            return known[value]
        if value is not root and not value.axes:
            found = self.scalar(value, section)
        elif value.op == "iota":
            found = tir.Position(value.detail.variable, value.dtype)
        # A mask has no elements to read, so conditions are worked out again here.
        elif value is not root and value.dtype != "bool" and self._reads_back(value):
            place = self.layout(value.axes, section).element
            found = self._define(_read(self.view(value, value.axes, section), place), body)
        else:
            operands = [self._element(x, root, section, body, known) for x in value.operands]
            found = self._scalar_operation(value, operands)
            found = found if value is root else self._define(found, body)
        known[value] = found
        return found

    def _reads_back(self, value: TileValue) -> bool:
        return value.needs_vectors or self.is_vector(value)

    def _loop(
        self, layout: Layout, body: Sequence[tir.Statement], what: str, section: Section
    ) -> None:
        for axis, count in zip(layout.axes[::-1], (layout.columns, layout.rows), strict=False):
            body = [tir.For(axis.variable, count, tuple(body))]
        section.compute.extend(body)
        if layout.axes:
            each = "element" if layout.axes == self.graph.tile else "row or column"
            self.note(f"{what}, for each {each},")

    def _scalar_operation(self, value: TileValue, operands: Sequence[tir.Scalar]) -> tir.Scalar:
        if value.op == "named":
            return value.detail
        if value.op == "index":
            return tir.Position(value.detail, value.dtype)
        if value.op in ("gather", "table"):
            index, *only_if = operands
            read = tir.Read(self._table(value) if value.op == "table" else value.detail, index)
            arms = read, tir.Constant(0, value.dtype)
            return tir.Operation("select", (*only_if, *arms), value.dtype) if only_if else read
        for dtype in (value.dtype, *(operand.dtype for operand in operands)):
            if dtype not in ("bool", "float64", *self.dialect.scalar_dtypes):
                raise UnsupportedError(
                    f"{self.dialect.chip.name} has no {dtype} arithmetic, which {value.op} needs"
                )
        return scalars.operate(value.op, operands, value.dtype)

    def _define(self, scalar: tir.Scalar, body: list[tir.Statement]) -> tir.Scalar:
        if isinstance(scalar, tir.Position):
            return scalar
        name = tir.Named(f"s{next(self._numbers)}", scalar.dtype)
        body.append(tir.Define(name, scalar))
        return name

    def _from_host(self, value: TileValue) -> tir.Scalar:
        def expand(value: TileValue) -> tir.Scalar:
            if value.number is not None:
                return tir.Constant(value.number, value.dtype)
            if value.op == "parameter":
                return value.detail
            if value.op == "index":
                return tir.Position(value.detail, value.dtype)
            return scalars.operate(value.op, list(map(expand, value.operands)), value.dtype)

        if value.dtype == "bool":
            return tir.Operation("cast", (self._from_host(value.convert("int32")),), "bool")
        if value.dtype == "float64":
            bits = self._from_host(value.bits_as("uint64"))
            return tir.Operation("reinterpret", (bits,), "float64")
        formula = expand(value)
        for name, known in self._derived.items():
            if known == formula:
                return name
        name = tir.Named(f"scalar{len(self._derived)}", value.dtype)
        self._derived[name] = formula
        return name


def _described(values: Collection[TileValue], culprit: TileValue) -> str:
    """Why a loop over `values` is scalar, given the first of them that vectors cannot do."""
    for value in values:
        if value.op in ("gather", "table") and value.axes:
            return f"reading {value.detail.name.removesuffix('_gm')} at a computed index"
    if any(value.dtype == "float64" and value.axes for value in values):
        return "float64 arithmetic, which casting its operands to float32 would avoid"
    if not culprit.operands:
        return "index arithmetic"
    return f"{culprit.op} on {culprit.operands[-1].dtype}"


def _may_be_tiny(divisor: TileValue) -> bool:
    """Not a sum with a normal constant, which is zero or a multiple of half its last place."""
    constants = [divisor] if divisor.op != "add" else divisor.operands
    return not any(abs(part.number or 0) >= _SMALLEST_NORMAL * 2**25 for part in constants)


def _read(view: tir.View, index: Linear) -> tir.Read:
    return tir.Read(view, tir.Position(index, "int64"))
