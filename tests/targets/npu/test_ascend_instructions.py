"""Each instruction of the tile IR, printed as Ascend C and run on the simulator against NumPy."""

import hand_built
import numpy as np
import pytest

from compiler_ops import dtypes
from compiler_ops.targets.ascend import casts
from compiler_ops.targets.ascend.chips import ASCEND_910B3
from compiler_ops.targets.ascend.dialect import AscendDialect
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.memory import allocate
from compiler_ops.targets.npu.passes import finish
from compiler_ops.targets.rounding import round_up
from compiler_ops.targets.sim import Kernel

DIALECT = AscendDialect(ASCEND_910B3)
ZERO, ONE = Linear(), Linear(1)


def random_bits(dtype, count):
    size = count * dtypes.itemsize(dtype)
    return np.random.default_rng(size).integers(0, 256, size, np.uint8).view(dtypes.NUMPY[dtype])


def awkward(dtype, count=203, seed=0):
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return random.random(count) < 0.5
    if dtype in dtypes.INTEGERS:
        special = np.array([*dtypes.extremes(dtype), 0, 1], dtype)
        usual = random.permutation(random_bits(dtype, count))
    else:
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.9999, -2.5, 127.99, 6e4, -6e4]
        usual = random.uniform(-300, 300, count)
    mixed = np.where(random.random(count) < 0.4, random.choice(special, count), usual)
    return mixed.astype(dtypes.NUMPY[dtype])


def build(tensors, body, extents=()):
    launch = tir.Function(
        "kernel", 1, tir.variable("core"), tuple(tensors), extents, (), tuple(body)
    )
    source = DIALECT.source([finish(launch, DIALECT)])
    return Kernel(source, entry="kernel", chip=DIALECT.chip), source


def tensor(name, dtype, size, role):
    return tir.GlobalArray(name, dtype, (Linear(size),), role)


def run(inputs, outputs, compute):
    """`outputs` are a dtype and a size each. `compute` takes the views of the inputs and outputs."""
    tensors, views, loads, stores = [], [], [], []
    for number, array in enumerate(inputs):
        tensors.append(tensor(f"x{number}_gm", array.dtype.name, array.size, "input"))
        views.append(allocate(DIALECT, f"x{number}", array.dtype.name, array.size, "in"))
        loads.append(tir.Load(views[-1], tensors[-1], ZERO, ONE, Linear(array.size), ZERO, 0))
    for number, (dtype, size) in enumerate(outputs):
        tensors.append(tensor(f"y{number}_gm", dtype, size, "output"))
        views.append(allocate(DIALECT, f"y{number}", dtype, size, "out"))
        stores.append(tir.Store(tensors[-1], views[-1], ZERO, ONE, Linear(size), ZERO, 0))
    stages = (tuple(loads), tuple(compute(*views)), tuple(stores))
    kernel, _ = build(tensors, [tir.Pipeline(tir.variable("step"), ONE, 1, *stages)])
    results = [np.zeros(size, dtypes.NUMPY[dtype]) for dtype, size in outputs]
    kernel.run([*inputs, *results], auto_sync=False)
    return results


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("auto_sync", [False, True])
def test_a_pipeline_of_any_length(slots, auto_sync):
    source = DIALECT.source(hand_built.module(DIALECT, slots))
    kernel = Kernel(source, entry="example_kernel", chip=DIALECT.chip)
    assert f"InitBuffer(x_in_queue, {slots}," in source
    for rows in (1, 17, 64, 129, 333):
        x, bias = np.random.default_rng(rows).normal(size=(2, rows, 37)).astype("float32")
        bias, y = bias[:, 0].copy(), np.zeros_like(x)
        kernel.run([x, bias, y, np.int32(rows), np.float32(1.5)], 4, auto_sync=auto_sync)
        np.testing.assert_array_equal(y, hand_built.reference(x, bias, 1.5))


# dtype, rows, columns, row stride, column stride
REARRANGEMENTS = [
    ("float32", 37, 80, 1, 0),
    ("float32", 2100, 3, 1, 0),
    ("float32", 300, 70, 2, 0),
    ("float32", 3, 2500, -1, 0),
    ("float16", 9, 300, 0, 0),
    ("float32", 300, 19, 0, 1),
    ("float32", 20, 19, -24, 1),
    ("float32", 20, 19, 32, 1),
    ("float16", 7, 50, 112, 2),
    ("float32", 1, 333, 0, 2),
    ("int32", 1, 3000, 0, -1),
    ("float32", 70, 37, 40, -1),
    ("float16", 70, 37, -48, -1),
    ("float32", 33, 50, 1, 40),
    ("int64", 50, 13, -16, -1),
    ("int64", 2, 700, 1, 0),
    ("int8", 20, 37, 64, -1),
    ("uint8", 20, 37, 1, 0),
]


@pytest.mark.parametrize(("dtype", "rows", "columns", "row_stride", "step"), REARRANGEMENTS)
@pytest.mark.parametrize("shift", [0, 3])
def test_rearrange_whole_and_partial_tiles(dtype, rows, columns, row_stride, step, shift):
    pitch = round_up(columns, 32 // dtypes.itemsize(dtype))
    size = shift + (rows - 1) * abs(row_stride) + (columns - 1) * abs(step) + 1
    x_gm, y_gm = tensor("x_gm", dtype, size, "input"), tensor("y_gm", dtype, 1, "output")
    x, y = (
        allocate(DIALECT, "x", dtype, size, "in"),
        allocate(DIALECT, "y", dtype, rows * pitch, "out"),
    )
    # With a shift the sizes are known only at run time.
    extents = (tir.variable("rows", 1, rows), tir.variable("columns", 1, columns))
    height, width = extents if shift else (Linear(rows), Linear(columns))
    height = height if rows > 1 else ONE

    def first(height, width):
        return (height - 1) * max(-row_stride, 0) + (width - 1) * max(-step, 0) + shift

    stages = (
        (tir.Load(x, x_gm, ZERO, ONE, Linear(size), ZERO, 0),),
        (tir.Rearrange(y, x, first(height, width), height, width, row_stride, step, pitch),),
        (tir.Store(y_gm, y, ZERO, height, width, width, pitch),),
    )
    kernel, _ = build((x_gm, y_gm), [tir.Pipeline(tir.variable("step"), ONE, 1, *stages)], extents)
    source = random_bits(dtype, size)
    for shape in [(rows, columns), *[(1, 1), (rows // 2 + 1, columns // 2 + 1)] * bool(shift)]:
        result = np.zeros(shape, source.dtype)
        kernel.run([source, result, *map(np.int32, shape)], auto_sync=False)
        r, c = np.indices(shape)
        assert result.tobytes() == source[first(*shape) + r * row_stride + c * step].tobytes()


@pytest.mark.parametrize(
    ("rows", "columns", "stride"), [(4200, 3, 5), (9, 7, -7), (9, 127, 2), (9, 8, 8), (9, 1, 0)]
)
def test_copies_of_any_stride_write_nothing_else(rows, columns, stride):
    start, pitch = (rows - 1) * max(-stride, 0), round_up(columns, 8)
    x = np.arange(rows * abs(stride) + columns, dtype="int32")
    y = np.full((rows, columns + 1), -1, "int32")
    x_gm, y_gm = tensor("x_gm", "int32", x.size, "input"), tensor("y_gm", "int32", y.size, "output")
    tile, shape = (
        allocate(DIALECT, "tile", "int32", rows * pitch, "kept"),
        map(Linear, (rows, columns)),
    )
    height, width = shape
    body = [
        tir.Load(tile, x_gm, Linear(start), height, width, Linear(stride), pitch),
        tir.Store(y_gm, tile, ZERO, height, width, width + 1, pitch),
    ]
    build((x_gm, y_gm), body)[0].run([x, y], auto_sync=False)
    r, c = np.indices((rows, columns))
    np.testing.assert_array_equal(y[:, :-1], start + r * stride + c)
    assert (y[:, -1] == -1).all()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (2061, 7), (67, 43), (40, 127), (3, 3001)])
def test_reductions_leave_the_filler_out(dtype, rows, columns):
    pitch = round_up(columns + 1, 8)
    x = np.random.default_rng(0).integers(-999, 999, (rows, pitch)).astype(dtype)
    x[::2, columns:], x[1::2, columns:] = 10**6, -(10**6)
    if dtype == "float32" and rows > 1:
        x[1, columns // 2] = np.nan

    def compute(source, *results):
        work = allocate(DIALECT, "work", dtype, x.size, "temporary")
        for op, result in zip(("add", "min", "max"), results, strict=True):
            yield tir.Vector("copy", work, (source,), Linear(x.size))
            yield tir.Reduce(op, result, work, rows, columns, pitch)

    results = run([x.ravel()], [(dtype, rows)] * 3, compute)
    for result, function in zip(results, (np.sum, np.min, np.max), strict=True):
        np.testing.assert_array_equal(result, function(x[:, :columns], axis=1))


@pytest.mark.parametrize("source", [dtype for dtype in dtypes.ALL if dtype != "float64"])
def test_casts_round_saturate_and_wrap(source):
    targets = [dtype for dtype in dtypes.ALL if casts.supports(f"{source}>{dtype}")]
    x = awkward(source)

    def compute(view, *results):
        return [tir.Vector("cast", result, (view,), Linear(x.size)) for result in results]

    assert targets
    for dtype, result in zip(
        targets, run([x], [(t, x.size) for t in targets], compute), strict=True
    ):
        if source in dtypes.FLOATS and dtype in dtypes.INTEGERS:
            low, high = dtypes.extremes(dtype)
            expected = [
                min(max(int(v), low), high) for v in np.nan_to_num(x.astype(float)).tolist()
            ]
        else:
            expected = x.astype(dtypes.NUMPY[dtype])
        wide = np.float64 if dtype in dtypes.FLOATS else dtype
        np.testing.assert_array_equal(result.astype(wide), np.array(expected, wide), dtype)


def test_comparisons_and_selects_with_nan_and_infinity():
    a, b = awkward("float32"), awkward("float32", seed=1)
    words, count = awkward("int32"), Linear(a.size)
    with np.errstate(invalid="ignore"):
        truths = {"eq": a == b, "lt": a < b, "le": a <= b, "gt": a > b, "ge": a >= b}
        below, small = a < b, b <= 0
        truths |= {"and": below & small, "or": below | small, "xor": below ^ small, "not": ~below}

    def compute(a, b, words, chosen_words, *results):
        below, small, mask = (allocate(DIALECT, n, tir.MASK, 203, "temporary") for n in "pqr")
        yield tir.Vector("lt", below, (a, b), count)
        yield tir.Vector("le", small, (b, tir.Constant(0, "float32")), count)
        yield tir.Vector("select", chosen_words, (below, words, tir.Constant(-7, "int32")), count)
        for op, result in zip(truths, results, strict=True):
            masks = {"not": (below,), **dict.fromkeys(("and", "or", "xor"), (below, small))}
            yield tir.Vector(op, mask, masks.get(op, (a, b)), count)
            yield tir.Vector("select", result, (mask, a, b), count)

    outputs = [("int32", a.size), *[("float32", a.size)] * len(truths)]
    chosen_words, *results = run([a, b, words], outputs, compute)
    np.testing.assert_array_equal(chosen_words, np.where(below, words, -7))
    for (op, truth), result in zip(truths.items(), results, strict=True):
        assert result.tobytes() == np.where(truth, a, b).tobytes(), op


def test_arithmetic_that_the_chip_has_no_call_for():
    x, indices = awkward("float32"), np.arange(203, dtype="int32") * 7 % 203
    count = Linear(x.size)
    cases = [("sub", 2.5), ("sub", 0.0), ("div", 3.0), ("div", -0.25), ("div", 0.0)]

    def compute(x, indices, looked_up, *results):
        yield tir.Lookup(looked_up, x, indices, count, 203)
        for (op, number), result in zip(cases, results, strict=True):
            yield tir.Vector(op, result, (x, tir.Constant(number, "float32")), count)

    looked_up, *results = run([x, indices], [("float32", x.size)] * 6, compute)
    np.testing.assert_array_equal(looked_up, x[indices])
    for (op, number), result in zip(cases, results, strict=True):
        with np.errstate(all="ignore"):
            expected = {"sub": np.subtract, "div": np.divide}[op](x, np.float32(number))
        np.testing.assert_array_equal(result, expected)
        assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", ["int8", "float16", "int64"])
def test_a_copy_into_the_middle_of_a_buffer_is_exact(dtype):
    old, new = random_bits(dtype, 128), random_bits(dtype, 37)

    def compute(old, new, result):
        yield tir.Vector("copy", result, (old,), Linear(128))
        yield tir.Vector("copy", result.at(32), (new,), Linear(37))

    (result,) = run([old, new], [(dtype, 128)], compute)
    assert result.tobytes() == np.concatenate([old[:32], new, old[69:]]).tobytes()


@pytest.mark.parametrize("seed", range(2))
def test_regrouping_keeps_the_meaning_of_a_random_program(seed):
    random, count = np.random.default_rng(seed), Linear(203)
    x = awkward("int32")
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}
    expected = [x, x.copy()]

    def compute(source, result):
        views = [source, allocate(DIALECT, "total", "int32", 203, "kept")]
        yield tir.Vector("copy", views[1], (source,), count)
        for _ in range(120):
            op, (a, b) = random.choice(list(functions)), random.integers(0, len(views), 2)
            a = max(a, len(views) - 1 - random.integers(4)) if random.random() < 0.7 else a
            if op == "add" and b != 1:  # An update in place must keep its order among the reads.
                yield tir.Vector(op, views[1], (views[1], views[b]), count)
                expected[1] = expected[1] + expected[b]
                continue
            views.append(allocate(DIALECT, "value", "int32", 203, "temporary"))
            expected.append(functions[op](expected[a], expected[b]))
            yield tir.Vector(op, views[-1], (views[a], views[b]), count)
        yield tir.Vector("add", result, (views[1], views[-1]), count)

    (result,) = run([x], [("int32", 203)], compute)
    np.testing.assert_array_equal(result, expected[1] + expected[-1])


@pytest.mark.parametrize("size", [203, 256])
def test_totals_that_read_each_other_are_updated_together(size):
    x, count = awkward("int32", size), Linear(size)

    def compute(source, *results):
        a, b = (allocate(DIALECT, name, "int32", size, "kept") for name in "ab")
        yield tir.Vector("copy", a, (source,), count)
        yield tir.Vector("mul", b, (source, source), count)
        for second in ((a, b), (b, source)):  # First each needs the other, then only one does.
            new_a, new_b = (allocate(DIALECT, name, "int32", size, "temporary") for name in "cd")
            yield tir.Vector("add", new_b, second, count)
            yield tir.Vector("sub", new_a, (a, b), count)
            yield tir.Vector("copy", b, (new_b,), count)
            yield tir.Vector("copy", a, (new_a,), count)
        for result, total in zip(results, (a, b), strict=True):
            yield tir.Vector("copy", result, (total,), count)

    a, b = x - x * x, x + x * x
    np.testing.assert_array_equal(run([x], [("int32", size)] * 2, compute), [a - b, b + x])
