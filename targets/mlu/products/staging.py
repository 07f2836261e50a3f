"""Brings a tile of an operand on chip, in the layout that the matrix unit needs."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from compiler_ops._tvm import identity
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.boxes import Side, copy_box
from compiler_ops.targets.mlu.calls import Address, Statements, bang
from compiler_ops.targets.mlu.products.layouts import Key, Layout, dense_strides
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.operands import Dimension
from compiler_ops.targets.npu.products.tiles import Cuts, Launch, Scope, Tile, at_starts

FILTERS_AT_ONCE = 64
"""The matrix unit's lanes. Under `#pragma bang walign(64)` each has a bank of WRAM."""

STEP_BYTES = 64
"""What a lane takes from its filter at one time, and so what filters are padded to."""


@dataclass
class Staged:
    """After `loads`, a wait and `compute`, the tile is in `view`. Past the end of a sum it is zero."""

    view: tir.View
    strides: Mapping[NestAxis, int] = field(default_factory=dict)
    loads: Statements = field(default_factory=list)
    compute: Statements = field(default_factory=list)


def stage(
    launch: Launch, scope: Scope, layout: Layout, cuts: Cuts, bindings: Mapping[int, Linear]
) -> Staged:
    """`cuts` has every axis that the operand follows."""
    windows = {}
    if layout.operand.source is None:
        staged = _computed(launch, scope, layout, cuts, bindings)
    else:
        windows = {d: _window(scope, d, size, cuts) for d, size in layout.box.items()}
        staged = _loaded(launch, layout, cuts, windows)
    for height, width in layout.transposes(layout.turns):
        staged.view = transposed(launch, staged.view, height, width, staged.compute)
    box = layout.turned(layout.turns)
    for dimension, window in windows.items():
        if dimension.is_padded:
            _clear(launch, staged, box, dense_strides(box), dimension, window.first, window.end)
    staged.strides = layout.strides(layout.turns)
    if layout.is_gathered:
        _gather(launch, staged, layout)
    for axis in layout.sizes:
        if axis.reduces:
            end = cuts[axis].length.maximum(0)
            _clear(launch, staged, layout.sizes, staged.strides, axis, Linear(), end)
    return staged


def transposed(
    launch: Launch, view: tir.View, height: int, width: int, into: Statements
) -> tir.View:
    if min(height, width) == 1:
        return view
    result = launch.buffer("turned", view.dtype, height * width)
    into.append(bang("transpose", calls.movable(result), calls.movable(view), height, width))
    return result


def whole_wram(chip: Chip, dtype: str) -> tir.View:
    """The address of any bank but the first lies outside a smaller array."""
    return tir.View(tir.Buffer("filters", int(chip["wram_bytes"]), "kept", space="wram"), dtype)


def to_banks(
    filters: tir.View, source: tir.View, count: int, stride: int, pitch: int, depth: list[Side]
) -> Statements:
    """Deal `count` filters, `stride` apart in NRAM, to the banks. Each 64 lie behind the 64 before."""
    bank = Linear(filters.buffer.size // FILTERS_AT_ONCE // calls.width_of(filters.dtype))
    statements: Statements = []
    whole, rest = divmod(count, FILTERS_AT_ONCE)
    for first, groups, lanes in ((0, whole, FILTERS_AT_ONCE), (whole, 1, rest)):
        if groups and lanes:
            sides = [
                Side(Linear(groups), Linear(pitch), Linear(FILTERS_AT_ONCE * stride)),
                Side(Linear(lanes), bank, Linear(stride)),
            ]
            places = filters.at(first * pitch), source.at(first * FILTERS_AT_ONCE * stride)
            statements += copy_box(*places, [*sides, *depth])
    return statements


def multiply(
    result: tir.View, left: tir.View, filters: tir.View, rows: Linear, depth: int, columns: int
) -> Statements:
    """`result[rows, columns]`, as a convolution of one tap. int8 sums must be below 2**24."""
    shape = depth, rows, 1, 1, 1, 1, 1, columns
    if left.dtype != "int8":
        return [bang("conv", result, left, filters, *shape)]
    sums = calls.viewed_as(result, "float32")  # It has no int32 result.
    return [
        bang("conv", sums, left, filters, *shape, 0),
        bang("float2int32_tz", result, sums, rows * columns, 0),
    ]


@dataclass(frozen=True)
class _Window:
    """Along one dimension: the array's index at the start of the box, and the part to load."""

    origin: Linear
    first: Linear
    end: Linear


def _window(scope: Scope, dimension: Dimension, size: int, cuts: Cuts) -> _Window:
    origin, first, end = at_starts(dimension.index, cuts), Linear(), Linear(size)
    for axis, step in dimension.steps.items():
        _, length, room = cuts[axis]
        missing = (Linear(room) - length) * abs(step)
        if step < 0:
            origin, first = origin + step * (room - 1), first + missing
        else:
            end -= missing
    if not dimension.is_padded:
        return _Window(origin, first, end)
    starts, stops = (
        [at_starts(limit, cuts) - origin for limit in limits]
        for limits in (dimension.starts, dimension.stops)
    )
    first = scope.name("first", functools.reduce(Linear.maximum, starts, first).minimum(size), 0)
    end = functools.reduce(Linear.minimum, stops, end).maximum(first)
    return _Window(origin, first, scope.name("end", end, 0, size))


def _loaded(
    launch: Launch, layout: Layout, cuts: Cuts, windows: Mapping[Dimension, _Window]
) -> Staged:
    operand, strides = layout.operand, dense_strides(layout.box)
    tensor = launch.lowering.tensors[identity(operand.source)]
    name = tensor.name.removesuffix("_gm") + "_in"
    view = result = launch.buffer(name, tensor.dtype, layout.box_elements, "in")
    source, sides = Address(tensor, at_starts(operand.base, cuts)), []
    for dimension, window in windows.items():
        result = result.at(window.first * strides[dimension])
        source = source.at((window.origin + window.first) * dimension.stride)
        length = (window.end - window.first).minimum(layout.box[dimension])
        sides.append(Side(length, Linear(strides[dimension]), dimension.stride))
    lengths = [*(cuts[axis].length for axis in layout.sizes), *(side.length for side in sides)]
    return Staged(view, loads=tir.when(lengths, copy_box(result, source, sides)))


def _computed(
    launch: Launch, scope: Scope, layout: Layout, cuts: Cuts, bindings: Mapping[int, Linear]
) -> Staged:
    """A prologue runs on a tile whose axes are in the order of its largest array."""
    long = [axis for dimension, size in layout.box.items() for axis in dimension.steps if size > 1]
    lengths = [cuts[axis].length for axis in layout.sizes]
    present = {**cuts, **{axis: scope.present(cuts[axis]) for axis in long}}
    tile = Tile(launch, present, [[axis] for axis in long])
    value = tile.frame(bindings).value(layout.operand.value).convert(layout.operand.dtype)
    view, section = tile.view(value), tile.section
    if not value.varies:  # It was worked out once, and must not be changed.
        view = launch.buffer("operand", view.dtype, layout.box_elements)
        tile.emitter.compute_into(view, value, tile.axes, section)
    return Staged(
        view, loads=tir.when(lengths, section.loads), compute=tir.when(lengths, section.compute)
    )


def _gather(launch: Launch, staged: Staged, layout: Layout) -> None:
    dense, source = layout.matrix_strides, staged.view
    sides = []
    for axis, size in layout.sizes.items():
        sides.append(Side(Linear(size), Linear(dense[axis]), Linear(staged.strides[axis])))
    for dimension, stride in dense_strides(layout.turned(layout.turns)).items():
        backward = (-s * (layout.sizes.get(a, 1) - 1) for a, s in dimension.steps.items() if s < 0)
        source = source.at(sum(backward) * stride)
    staged.view, staged.strides = launch.buffer("matrix", source.dtype, layout.elements), dense
    staged.compute += copy_box(staged.view, source, sides)
    pitch = layout.depth + layout.padding
    shape = {"row": layout.elements // pitch, "term": pitch}
    _clear(launch, staged, shape, dense_strides(shape), "term", Linear(), Linear(layout.depth))


def _clear(
    launch: Launch,
    staged: Staged,
    sizes: Mapping[Key, int],
    strides: Mapping[Key, int],
    along: Key,
    first: Linear,
    end: Linear,
) -> None:
    """Write zeros where the place along one axis is below `first`, or is `end` or more."""
    order = sorted(sizes, key=lambda key: (sizes[key] > 1, -strides[key]))
    for start, length in ((Linear(), first), (end, Linear(sizes[along]) - end)):
        if length.bounds[1] <= 0:
            continue
        lengths = {key: length if key == along else Linear(sizes[key]) for key in order}
        sides = [
            Side(lengths[key], Linear(strides[key]), Linear(int(key == order[-1]))) for key in order
        ]
        zeros = launch.zeros(staged.view.dtype, sizes[order[-1]])
        slab = staged.view.at(start * strides[along])
        staged.compute += tir.when([length], copy_box(slab, zeros, sides))
