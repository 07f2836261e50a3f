"""Each instruction of the tile IR as BANG C, run on the simulator and compared with NumPy."""

import itertools

import numpy as np
import pytest

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu.dialect import BangDialect
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.memory import allocate
from compiler_ops.targets.npu.passes import finish
from compiler_ops.targets.sim import Kernel, find_chip

ONE = Linear(1)
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1.5, 2.5, 3.5, -7, 3e38]
WHOLE = [-(2**31), -(2**24) - 1, -129, -1, 0, 1, 255, 40000, 2**24 + 3, 2**31 - 1]


class Bench:
    """Collects instructions into one kernel, with the result that each should give."""

    def __init__(self, chip):
        self.dialect = BangDialect(find_chip(chip))
        self.body, self.tensors, self.arrays, self.checks = [], [], [], []
        self.numbers = itertools.count()

    def buffer(self, dtype, size, role="kept"):
        return allocate(self.dialect, f"tile{next(self.numbers)}", dtype, size, role)

    def tensor(self, array, role):
        name = f"array{len(self.tensors)}"
        self.tensors.append(tir.GlobalArray(name, array.dtype.name, (Linear(array.size),), role))
        self.arrays.append(array)
        return self.tensors[-1]

    def given(self, array):
        view, size = self.buffer(array.dtype.name, array.size), Linear(array.size)
        source = self.tensor(array.ravel(), "input")
        self.body.append(tir.Load(view, source, Linear(), ONE, size, size, array.size))
        return view

    def at_run_time(self, value, dtype):
        source = self.tensor(np.array([value], dtype), "input")
        return tir.Read(source, tir.Constant(0, "int32"))

    def vector(self, op, dtype, count, *operands, role="kept"):
        result = self.buffer(dtype, count, role)
        self.body.append(tir.Vector(op, result, operands, Linear(count)))
        return result

    def expect(self, label, view, expected, pitch=None, rtol=0.0):
        expected = np.atleast_2d(expected)
        found = np.zeros(expected.shape, dtypes.NUMPY[view.dtype])
        rows, columns = map(Linear, expected.shape)
        result = self.tensor(found, "output")
        pitch = pitch or expected.shape[1]
        self.body.append(tir.Store(result, view, Linear(), rows, columns, columns, pitch))
        self.checks.append((str(label), found, expected, rtol))

    def run(self):
        core, tensors = tir.variable("core"), tuple(self.tensors)
        launch = finish(
            tir.Function("bench", 1, core, tensors, (), (), tuple(self.body)), self.dialect
        )
        source = self.dialect.source([launch])
        Kernel(source, entry="bench", chip=self.dialect.chip).run(self.arrays)
        assert self.checks
        for label, found, expected, rtol in self.checks:
            if found.dtype.name in dtypes.FLOATS:
                found, expected = found.astype(np.float64), expected.astype(np.float64)
                np.testing.assert_allclose(found, expected, rtol, rtol * 1e-30, err_msg=label)
            else:
                np.testing.assert_array_equal(found, expected, err_msg=label)
        return source


@pytest.fixture(params=["mlu:370", "mlu:590"])
def bench(request):
    with np.errstate(all="ignore"):
        yield Bench(request.param)


def every_pair(dtype):
    values = np.array(SPECIAL if dtype == "float32" else WHOLE, dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def second_operands(bench, b):
    """A vector, and each of some values as a constant and as a run-time scalar."""
    yield bench.given(b), b
    for value in b[[0, 4, 5, 9]]:
        yield tir.Constant(value.item(), b.dtype.name), value
        yield bench.at_run_time(value, b.dtype), value


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_arithmetic_keeps_nan_and_wraps(bench, dtype):
    a, b = every_pair(dtype)
    first = bench.given(a)
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    for second, values in second_operands(bench, b):
        for op, function in (functions | {"min": np.minimum, "max": np.maximum}).items():
            result = bench.vector(op, dtype, a.size, first, second)
            bench.expect((op, second), result, function(a, values))
    bench.run()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_select_shows_nothing_of_the_other_arm(bench, dtype):
    a, b = every_pair(dtype)
    first = bench.given(a)
    for second, values in second_operands(bench, b):
        for op in ("eq", "lt", "le", "gt", "ge"):
            mask = bench.vector(op, tir.MASK, a.size, first, second)
            result = bench.vector("select", dtype, a.size, mask, first, second)
            expected = np.where(getattr(a, f"__{op}__")(values), a, values)
            bits = tir.View(result.buffer, "int32")
            bench.expect((op, second), bits, expected.view(np.int32))
    bench.run()


def test_masks_combine_and_hide_uninitialised_lanes(bench):
    a, b = every_pair("float32")
    first, second, zero = bench.given(a), bench.given(b), tir.Constant(0, "float32")
    p, q = (bench.vector("gt", tir.MASK, a.size, view, zero) for view in (first, second))
    for op, operands, holds in (
        ("and", (p, q), (a > 0) & (b > 0)),
        ("or", (p, q), (a > 0) | (b > 0)),
        ("xor", (p, q), (a > 0) ^ (b > 0)),
        ("not", (p,), ~(a > 0)),
    ):
        mask = bench.vector(op, tir.MASK, a.size, *operands)
        result = bench.vector("select", "float32", a.size, mask, first, second)
        bench.expect(op, result, np.where(holds, a, b))
    never = bench.vector("lt", tir.MASK, a.size, first, first)
    unwritten = bench.buffer("float32", a.size)
    bench.expect("filler", bench.vector("select", "float32", a.size, never, unwritten, second), b)
    bench.run()


def test_functions_of_floats(bench):
    x = np.array([*SPECIAL, *np.linspace(-87, 88, 301)], np.float32)
    view, wide = bench.given(x), x.astype(np.float64)
    for op in ("abs", "floor", "ceil", "trunc", "round", "sqrt", "log", "exp"):
        rtol = {"sqrt": 1e-7, "log": 3e-7, "exp": 5e-6}.get(op, 0)
        expected = getattr(np, op)(wide).astype(np.float32)
        bench.expect(op, bench.vector(op, "float32", x.size, view), expected, rtol=rtol)
    y = np.resize(np.array([3, -0.0, np.inf, np.nan, -1e-3, 7e20, 0.0], np.float32), x.size)
    for second, values in ((bench.given(y), y), (tir.Constant(3, "float32"), np.float32(3))):
        quotient = bench.vector("div", "float32", x.size, view, second)
        bench.expect("div", quotient, x / values, rtol=3e-7)
    bench.run()


def test_casts_saturate_from_floats_and_wrap_from_integers(bench):
    floats = np.array([*SPECIAL, 65519, 65520, 1.00048828125, -200.9, 300.9, 5e9], np.float32)
    whole = np.array(WHOLE, np.int32)

    def expect(array, dtype, expected):
        pair = f"{array.dtype.name}>{dtype}"
        assert bench.dialect.supports("cast", pair)
        bench.expect(pair, bench.vector("cast", dtype, array.size, bench.given(array)), expected)

    for dtype in ("int8", "int16", "uint8", "uint16", "uint32", "int64", "uint64"):
        expect(whole, dtype, whole.astype(dtype))
        expect(whole.astype(dtype), "int32", whole.astype(dtype).astype(np.int32))
    for dtype in ("int8", "int16", "int32", "uint8", "uint16", "uint32"):
        clipped = np.nan_to_num(floats.astype(np.float64)).clip(*dtypes.extremes(dtype))
        expect(floats, dtype, clipped.astype(dtype))
        expect(whole.astype(dtype), "float32", whole.astype(dtype).astype(np.float32))
    has_bfloat16 = bench.dialect.chip.name == "mlu:590"
    assert bench.dialect.supports("cast", "float32>bfloat16") == has_bfloat16
    for dtype in dtypes.HALVES[: 1 + has_bfloat16]:
        narrow = floats.astype(dtypes.NUMPY[dtype])
        expect(floats, dtype, narrow)
        expect(narrow, "float32", narrow.astype(np.float32))
    bench.run()


def test_fills_positions_and_lookups(bench):
    for dtype in ("float32", "float16", "int8", "uint16", "bool"):
        filled = bench.vector("fill", dtype, 67, tir.Constant(1, dtype))
        bench.expect(dtype, filled, np.ones(67, dtype))
    for dtype, count in itertools.product(("float32", "int32"), (1, 2, 64, 67)):
        bench.expect("iota", bench.vector("iota", dtype, count), np.arange(count))
    table = np.array(SPECIAL * 7, np.float32)
    places = np.arange(200, dtype=np.int32) * 5 % table.size
    found = bench.buffer("float32", 200)
    operands = bench.given(table), bench.given(places)
    bench.body.append(tir.Lookup(found, *operands, Linear(200), table.size))
    bench.expect("lookup", found, table[places])
    bench.run()


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_rearranging_with_any_strides(bench, dtype):
    x = np.random.default_rng(0).integers(-128, 127, 4000).astype(dtype)
    source = bench.given(x)
    shapes = ((1, 301, 301), (5, 1, 1), (5, 1, 3), (5, 7, 7), (40, 7, 9))
    pixels = (((301, 3, 3), -3, 1), ((301, 3, 3), 3, -1))
    others = itertools.product(shapes, (0, 1, 7, -7, 11), (1, -1, 0, 2, 5))
    for (rows, columns, pitch), row_stride, column_stride in (*pixels, *others):
        # The sizes are variables, as in the last tile of a core.
        height, result = (
            tir.variable("height", 1, rows + 1),
            bench.buffer(dtype, (rows + 1) * pitch),
        )
        strides = row_stride, column_stride
        size = (height if rows > 1 else ONE), Linear(columns)
        move = tir.Rearrange(result, source, Linear(2000), *size, *strides, pitch)
        bench.body.append(tir.If((), (tir.Let(height, Linear(rows)), move)))
        places = 2000 + np.arange(rows)[:, None] * row_stride + np.arange(columns) * column_stride
        bench.expect((rows, columns, pitch, strides), result, x[places], pitch)
    bench.run()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_reductions_keep_nan_and_leave_out_filler(bench, dtype):
    random = np.random.default_rng(0)
    for (rows, columns, pitch), op in itertools.product(
        ((1, 1, 1), (1, 257, 257), (3, 1, 4), (67, 7, 8), (3, 1001, 1024)), ("add", "min", "max")
    ):
        x = random.integers(-99, 99, (rows, pitch)).astype(dtype)
        x[:, columns:] = 1000
        if dtype == "float32" and rows > 1:
            x[0, 0], x[1, columns - 1], x[2, :columns] = np.nan, np.nan, -np.inf
        result, source = bench.buffer(dtype, rows), bench.given(x)
        bench.body.append(tir.Reduce(op, result, source, rows, columns, pitch))
        expected = getattr(np, op.replace("add", "sum"))(x[:, :columns], axis=1)
        bench.expect((op, rows, columns), result, expected)
    bench.run()


def test_a_copy_of_more_rows_than_one_call_takes(bench):
    rows = 70001
    x = np.random.default_rng(0).integers(0, 255, (rows, 3)).astype(np.uint8)
    tile, last_row = bench.buffer("uint8", rows * 2), Linear((rows - 1) * 3)
    source = bench.tensor(x, "input")
    bench.body.append(tir.Load(tile, source, last_row, Linear(rows), Linear(2), Linear(-3), 2))
    bench.expect("rows", tile, x[::-1, :1], pitch=2)
    assert bench.run().count("__memcpy_async") == 2


def test_neighbouring_calls_are_joined_only_where_no_value_changes(bench):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 67)).astype(np.float32)
    x, y = bench.given(a), bench.given(b)
    minus_one, three = tir.Constant(-1, "float32"), tir.Constant(3, "float32")

    def work(op, *operands):
        return bench.vector(op, "float32", 67, *operands, role="temporary")

    def expect(label, op, operands, expected, rtol=0.0):
        bench.expect(label, bench.vector(op, "float32", 67, *operands), expected, rtol=rtol)

    expect("fused", "add", (y, work("mul", x, three)), b + a * 3)
    expect("sign", "mul", (work("mul", x, minus_one), three), a * -3)
    expect("the second of a difference", "sub", (y, work("mul", x, y)), b - a * b)
    twice = work("mul", x, y)
    expect("read twice", "add", (twice, x), a * b + a)
    expect("read again", "add", (twice, y), a * b + b)
    changing = bench.vector("copy", "float32", 67, x)
    product = work("mul", changing, y)
    bench.body.append(tir.Vector("fill", changing, (three,), Linear(67)))
    expect("an operand changes", "add", (product, y), a * b + b)
    expect("quotient", "div", (x, y), a / b, rtol=3e-7)
    expect("same divisor", "div", (changing, y), 3 / b, rtol=3e-7)
    source = bench.run()
    assert source.count("__bang_fusion") == 1
    assert "-3.0f" in source
    assert source.count("__bang_recip") == (bench.dialect.chip.name == "mlu:370")


def test_simplified_selects_and_totals_keep_their_values(bench):
    a, b = every_pair("float32")
    x, y, size = bench.given(a), bench.given(b), a.size
    two = tir.Constant(2, "float32")

    def work(op, dtype, *operands):
        return bench.vector(op, dtype, size, *operands, role="temporary")

    def expect(label, mask, yes, no, expected):
        bench.expect(label, bench.vector("select", "float32", size, mask, yes, no), expected)

    for op in ("gt", "lt"):
        holds = getattr(a, f"__{op}__")(b)
        expect(op, work(op, tir.MASK, x, y), x, y, np.where(holds, a, b))
        expect(op, work(op, tir.MASK, x, y), y, x, np.where(holds, b, a))
    expect("floor", work("not", tir.MASK, work("lt", tir.MASK, x, two)), x, two, np.maximum(a, 2))
    fails = work("not", tir.MASK, work("ge", tir.MASK, x, y))
    expect("negated", fails, x, two, np.where(a >= b, 2, a))
    # Each total's new value is made from the old value of the other.
    p, q = (bench.vector("copy", "float32", size, view) for view in (x, y))
    new = work("add", "float32", p, q), work("sub", "float32", p, q)
    bench.body += [
        tir.Vector("copy", t, (v,), Linear(size)) for t, v in zip((p, q), new, strict=True)
    ]
    bench.expect("first total", p, a + b)
    bench.expect("second total", q, a - b)
    source = bench.run()
    assert [source.count(f"__bang_{name}") for name in ("max", "min", "not", "gt", "move")] == [
        3,
        2,
        0,
        0,
        3,
    ]
