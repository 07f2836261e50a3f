"""Each Ascend C call computes what the vendor documents, with NumPy as the reference."""

import numpy as np
import pytest
from ascend_snippets import Calls, assert_starts_with, numbers, numpy_type, untouched

from compiler_ops.targets.ascend.chips import ASCEND_910B3 as CHIP

CALLS = Calls()
call = CALLS.call
COUNT = 301
INF, NAN = np.inf, np.nan


def each_dtype(table, code):
    return [
        pytest.param(call(code.format(name), dtype), dtype, reference, id=f"{name}-{dtype}")
        for name, reference in table.items()
        for dtype in CHIP.instructions[name].rates
    ]


BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "And": np.bitwise_and,
    "Or": np.bitwise_or,
}
WITH_SCALAR = {
    "Adds": np.add,
    "Muls": np.multiply,
    "Maxs": np.maximum,
    "Mins": np.minimum,
    "ShiftLeft": np.left_shift,
    "ShiftRight": np.right_shift,
}
UNARY = {"Abs": np.abs, "Relu": lambda x: np.maximum(x, 0), "Not": np.invert}
ROUNDED = {"Exp": np.exp, "Ln": np.log, "Sqrt": np.sqrt}
COARSE = {"Rsqrt": lambda x: x**-0.5, "Reciprocal": lambda x: 1 / x}


@pytest.mark.parametrize("run, dtype, reference", each_dtype(BINARY, "{}(out, a, b, 301)"))
def test_binary(run, dtype, reference):
    a, b = numbers(dtype), numbers(dtype, seed=1)
    if "float" in dtype:
        a[:3], b[1:4] = (NAN, 1, -INF), (NAN, 2, INF)
    assert_starts_with(run(a, b), reference(a, b))


@pytest.mark.parametrize("run, dtype, reference", each_dtype(WITH_SCALAR, "{}(out, a, T(3), 301)"))
def test_with_a_scalar(run, dtype, reference):
    a = numbers(dtype)
    assert_starts_with(run(a), reference(a, a.dtype.type(3)))


@pytest.mark.parametrize("run, dtype, reference", each_dtype(UNARY, "{}(out, a, 301)"))
def test_unary(run, dtype, reference):
    assert_starts_with(run(numbers(dtype)), reference(numbers(dtype)))


@pytest.mark.parametrize("run, dtype, reference", each_dtype(ROUNDED, "{}(out, a, 301)"))
def test_transcendentals(run, dtype, reference):
    a = np.abs(numbers(dtype))
    np.testing.assert_allclose(run(a)[:COUNT], reference(a.astype(float)), np.finfo(dtype).eps)


@pytest.mark.parametrize("run, dtype, reference", each_dtype(COARSE, "{}(out, a, 301)"))
def test_approximate_calls_are_not_exact(run, dtype, reference):
    a = np.abs(numbers(dtype))
    assert 1e-3 < np.abs(run(a)[:COUNT] / reference(a.astype(float)) - 1).max() < 3e-3


@pytest.mark.parametrize("run", [call("Max(out, a, b, 2); Min(out[8], a, b, 2)")])
def test_zero_is_above_minus_zero(run):
    out = run([0.0, -0.0], [-0.0, 0.0])
    assert np.signbit(out[[0, 1, 8, 9]]).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    "run, dtype, to",
    [
        (call("Axpy(out, a, T(3), 301); MulAddDst(out, a, b, 301)", dtype, to), dtype, to)
        for dtype, to in (("float32", "float32"), ("float16", "float16"), ("float16", "float32"))
    ],
)
def test_multiply_and_add(run, dtype, to):
    a, b = numbers(dtype) * 50, numbers(dtype, seed=1)
    a, b = (a * 1e14, b) if dtype == "float32" else (a, b)  # To show beside what `out` holds.
    start = untouched(to)[:COUNT]
    assert_starts_with(run(a, b), start + a.astype(to) * 3 + a.astype(to) * b.astype(to))


@pytest.mark.parametrize(
    "run", [call("Duplicate(out, 1.f, 301); Axpy(out, a, T(3), 301)", "float16", "float32")]
)
def test_half_accumulates_into_float(run):
    a = numbers("float16")
    assert_starts_with(run(a), 1 + a.astype("f4") * 3)


def lanes(mask, repeats, block, repeat, width=8):
    """The elements that a mask form addresses."""
    lane = np.flatnonzero(mask)
    return (np.arange(repeats)[:, None] * repeat + lane // width * block) * width + lane % width


@pytest.mark.parametrize(
    "run, mask, repeats, strides",
    [
        (call(f"{prepare}; Sub(out, a, b, m, {n}, {{{str(strides)[1:-1]}}})"), mask, n, strides)
        for prepare, mask, n, strides in (
            ("uint64_t m = 56", np.arange(64) < 56, 9, (1, 1, 1, 7, 7, 0)),
            ("int m = 61", np.arange(64) < 61, 5, (2, 3, 0, 16, 1, 1)),
            (
                "uint64_t m[] = {0x7F7F7F7F7F7F7F7F, 0}",
                np.arange(64) % 8 < 7,
                3,
                (1, 1, 2, 8, 9, 4),
            ),
            ("int m = 1", np.arange(64) < 1, 255, (1, 1, 1, 1, 2, 1)),
            ("int m = 64", np.arange(64) < 64, 0, (1, 1, 1, 8, 8, 8)),
        )
    ],
)
def test_masks_and_strides(run, mask, repeats, strides):
    a, b = numbers("float32", 4096), numbers("float32", 4096, 1)
    to, first, second = (lanes(mask, repeats, strides[i], strides[i + 3]) for i in range(3))
    expected = untouched("float32")
    expected[to] = a[first] - b[second]
    assert_starts_with(run(a, b), expected)


@pytest.mark.parametrize(
    "run", [call("uint64_t m[] = {1, 1ul << 63}; Duplicate(out, T(2), m, 2, 1, 9)", "float16")]
)
def test_a_mask_of_128_bits(run):
    assert np.flatnonzero(run() == 2).tolist() == [0, 127, 144, 271]


@pytest.mark.parametrize(
    "run", [call("Duplicate(out, 0.f, 64); Add(out, a, out, 64, 5, {1, 1, 1, 0, 8, 0})")]
)
def test_repeats_accumulate_through_src1(run):
    a = np.arange(320.0)
    assert_starts_with(run(a), a.reshape(5, 64).sum(axis=0))


@pytest.mark.parametrize(
    "run, dtype", [(call("CreateVecIndex(out, T(-3), 301)", t), t) for t in ("float16", "int32")]
)
def test_index(run, dtype):
    assert_starts_with(run(), np.arange(-3, 298).astype(dtype))


def to_odd(x):
    return np.where(
        (np.trunc(x) != x) & (np.trunc(x) % 2 == 0), np.trunc(x) + np.sign(x), np.trunc(x)
    )


ROUNDINGS = {
    "NONE": np.rint,
    "RINT": np.rint,
    "ROUND": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "TRUNC": np.trunc,
    "ODD": to_odd,
}
FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23}


@pytest.mark.parametrize(
    "run, source, to, rounding",
    [
        pytest.param(
            call(f"Cast(out, a, RoundMode::CAST_{mode}, 301)", *pair.split(">")),
            *pair.split(">"),
            rounding,
            id=f"{pair}-{mode}",
        )
        for mode, rounding in ROUNDINGS.items()
        for pair in CHIP.instructions[f"Cast.CAST_{mode}"].rates
        if "int4" not in pair
    ],
)
def test_casts(run, source, to, rounding):
    if "int" in source:
        a = numbers(source) // (2**20 if source == "int64" else 1)
        a[:3] = (0, 1, 127)
    else:
        a = (numbers("float32") * 100).astype(numpy_type(source))
        a[:9] = (0.5, 1.5, 2.5, -0.5, -2.5, 2049, -2051, 257, 259)
    exact = a.astype(float)
    if "int" in to:
        expected = np.clip(rounding(exact), np.iinfo(to).min, np.iinfo(to).max)
    elif source == to:
        expected = rounding(exact)
    else:
        step = 2.0 ** (np.frexp(exact)[1] - 1 - FRACTION_BITS[to])
        expected = rounding(exact / step) * step
    assert_starts_with(run(a), expected.astype(numpy_type(to)))


@pytest.mark.parametrize("run", [call("Cast(out, a, RoundMode::CAST_RINT, 4)", to="int32")])
def test_a_cast_to_integer_saturates_and_zeroes_nan(run):
    assert_starts_with(run([NAN, INF, -INF, 3e9]), [0, 2**31 - 1, -(2**31), 2**31 - 1])


@pytest.mark.parametrize("run", [call("Cast(out, a, RoundMode::CAST_NONE, 4096)", to="float16")])
def test_a_cast_to_half_over_its_whole_range(run):
    a = (numbers("float32", 4096) * 2.0 ** np.linspace(-28, 18, 4096)).astype("f4")
    a[:6] = (NAN, INF, 65519, 65520, 2.0**-25, 1e-45)
    with np.errstate(over="ignore"):
        assert_starts_with(run(a), a.astype("f2"))


@pytest.mark.parametrize(
    "run", [call("Cast(out, a, RoundMode::CAST_NONE, 4096)", "float16", "float32")]
)
def test_a_cast_from_half_over_its_whole_range(run):
    a = (np.arange(4096, dtype="u2") * 16 + np.arange(4096, dtype="u2") % 2).view("f2")
    with np.errstate(invalid="ignore"):
        assert_starts_with(run(a), a.astype("f4"))


@pytest.mark.parametrize(
    "run", [call("SetDeqScale(0.5f); Cast(out, a, RoundMode::CAST_NONE, 9)", "int32", "float16")]
)
def test_dequantising(run):
    assert_starts_with(run(np.arange(9)), np.arange(9) / 2)


COMPARISONS = {
    "LT": np.less,
    "GT": np.greater,
    "LE": np.less_equal,
    "GE": np.greater_equal,
    "EQ": np.equal,
    "NE": lambda a, b: (a < b) | (a > b),
}


@pytest.mark.parametrize(
    "run, dtype, reference",
    [
        (
            call(
                f"Compare(out, a, b, CMPMODE::{mode}, 256);"
                f"CompareScalar(out[32], a, T(1), CMPMODE::{mode}, 1, 256 * sizeof(T) / 256, {{}})",
                dtype,
                "uint8",
            ),
            dtype,
            reference,
        )
        for mode, reference in COMPARISONS.items()
        for dtype in ("float32", "float16", "int32")[: 3 if mode == "EQ" else 2]
    ],
)
def test_compare(run, dtype, reference):
    a, b = (np.rint(numbers("float32", 256, seed)).astype(dtype) for seed in (0, 1))
    if dtype != "int32":
        a[5] = b[9] = NAN
    expected = np.packbits([reference(a, b), reference(a, 1)], bitorder="little")
    assert_starts_with(run(a, b), expected)


@pytest.mark.parametrize(
    "run, dtype, mode",
    [
        (call(f"Select(out, b, a, {other}, SELMODE::VSEL_{mode}, 301)", t, b_type="uint8"), t, mode)
        for t in ("float32", "float16")
        for mode, other in (
            ("TENSOR_TENSOR_MODE", "a[512]"),
            ("TENSOR_SCALAR_MODE", "T(7)"),
            ("CMPMASK_SPR", "a[512]"),
        )
    ],
)
def test_select(run, dtype, mode):
    a, bits = numbers(dtype, 1024), numbers("uint8", 64)
    a[::3] = NAN  # In the arm that is not taken, too.
    takes = np.unpackbits(bits, bitorder="little")
    takes = np.resize(takes[: 256 // a.itemsize] if "SPR" in mode else takes, COUNT)
    other = 7 if "SCALAR" in mode else a[512 : 512 + COUNT]
    assert_starts_with(run(a, bits), np.where(takes, a[:COUNT], other))


@pytest.mark.parametrize(
    "run, dtype", [(call("Brcb(out, a, 3, {1, 8})", t), t) for t in ("float32", "bfloat16")]
)
def test_broadcast_to_blocks(run, dtype):
    a = numbers(dtype, 24)
    assert_starts_with(run(a), np.repeat(a, 32 // a.itemsize))


@pytest.mark.parametrize(
    "run, dtype",
    [(call("Gather(out, a, b, 8, 301)", t, b_type="uint32"), t) for t in ("float32", "int16")],
)
def test_gather(run, dtype):
    a, picks = numbers(dtype, 4096), numbers("uint32") % 4000
    assert_starts_with(run(a, picks * a.itemsize), a[picks + 8 // a.itemsize])


KEEP = "uint64_t kept; GatherMask(out, a, {}, kept); out.SetValue(kept, T(int64_t(kept)))"


@pytest.mark.parametrize(
    "run, chosen",
    [
        (call(KEEP.format(f"{pattern}, false, 0, {{1, 2, 8, 0}}")), np.arange(128)[start::step])
        for pattern, start, step in ((1, 0, 2), (2, 1, 2), (3, 0, 4), (6, 3, 4), (7, 0, 1))
    ]
    + [(call(KEEP.format("b, true, 70, {1, 2, 10, 0}"), b_type="uint32"), [0, 2, 65, 80, 82, 145])],
)
def test_gather_mask(run, chosen):
    a = numbers("float32")
    assert_starts_with(run(a, [0b101, 0, 0b1000010]), [*a[chosen], len(chosen)])


def tree_sum(rows):
    while rows.shape[-1] > 1:
        rows = rows[..., ::2] + rows[..., 1::2]
    return rows[..., 0]


@pytest.mark.parametrize(
    "run, dtype",
    [(call("WholeReduceSum(out, a, 56, 9, 1, 1, 7)", t), t) for t in ("float32", "float16")],
)
def test_a_repeat_is_summed_as_a_tree(run, dtype):
    a = numbers(dtype, 2048)
    rows = a[lanes(np.ones(56), 9, 1, 7, 32 // a.itemsize)]
    assert_starts_with(run(a), tree_sum(np.pad(rows, ((0, 0), (0, 8)))))


@pytest.mark.parametrize(
    "run, dtype, find, order",
    [
        (
            call(f"WholeReduce{name}(out, a, 60, 4, 1, 1, 8, ReduceOrder::ORDER_{order})", t),
            t,
            f,
            order,
        )
        for name, f in (("Max", np.argmax), ("Min", np.argmin))
        for t in ("float32", "float16")
        for order in ("VALUE_INDEX", "INDEX_VALUE", "ONLY_VALUE", "ONLY_INDEX")
    ],
)
def test_extremes_of_repeats_take_the_first_of_a_tie(run, dtype, find, order):
    a = np.rint(numbers(dtype, 512)).reshape(-1, 256 // np.dtype(dtype).itemsize)
    a[1], a[2, 17] = -INF, NAN
    index = find(a[:4, :60], axis=1)
    bits = f"uint{8 * a.itemsize}"
    value, lane = a[np.arange(4), index].view(bits), index.astype(bits)
    expected = {
        "VALUE_INDEX": np.stack([value, lane], 1),
        "INDEX_VALUE": np.stack([lane, value], 1),
        "ONLY_VALUE": value,
        "ONLY_INDEX": index.astype("u4").view(bits),
    }
    assert_starts_with(run(a).view(bits), expected[order])


@pytest.mark.parametrize(
    "run, reference",
    [
        (call("BlockReduceSum(out, a, 3, 40, 1, 1, 8)"), tree_sum),
        (call("BlockReduceMax(out, a, 3, 40, 1, 1, 8)"), lambda x: x.max(-1)),
        (call("BlockReduceMin(out, a, 3, 40, 1, 1, 8)"), lambda x: x.min(-1)),
        (call("ReduceDataBlock<ReduceType::MIN>(out, a, 40, 3, 1, 1, 8)"), lambda x: x.min(-1)),
    ],
)
def test_a_masked_block_is_not_reduced(run, reference):
    a = numbers("float32", 192).reshape(3, 8, 8)
    expected = untouched("float32")[:24].reshape(3, 8)
    expected[:, :5] = reference(a[:, :5])
    assert_starts_with(run(a), expected)


@pytest.mark.parametrize(
    "run",
    [
        call(
            "ReduceMax(out, a, work, 301, true); ReduceMin(out[2], a, work, 301, true);"
            "ReduceSum(out[4], a, work, 301);"
            "ReduceRepeat<ReduceType::SUM>(out[5], a, 64, 1, 1, 1, 8)"
        )
    ],
)
def test_reductions_of_a_tensor(run):
    a = numbers("float32")
    a[[70, 200]], a[[130, 300]] = 9, -9
    repeats = tree_sum(np.pad(a, (0, 19)).reshape(5, 64))
    first_max, first_min = np.array([70, 130], "u4").view("f4")
    expected = [9, first_max, -9, first_min, np.cumsum(repeats)[-1], repeats[0]]
    assert_starts_with(run(a), expected)


@pytest.mark.parametrize(
    "run",
    [
        call("DataCopy(out, xGm, 23)"),
        call("DataCopy(out, a, 23)"),
        call("DataCopy(zGm, a, 23)", stores=False),
    ],
)
def test_a_copy_is_rounded_down_to_blocks(run):
    assert_starts_with(run(np.arange(32), carry_on=True), np.arange(16))


@pytest.mark.parametrize("run", [call("DataCopy(out, xGm[1], {3, 2, 1, 4})")])
def test_a_copy_has_gaps_in_blocks(run):
    expected = untouched("float32")[:144].reshape(3, 48)
    expected[:, :16] = np.arange(1, 73).reshape(3, 24)[:, :16]
    assert_starts_with(run(np.arange(128)), expected)


@pytest.mark.parametrize(
    "run, dtype, length, left, right",
    [
        (
            call(
                f"DataCopyExtParams rows{{3, {n} * sizeof(T), 5 * sizeof(T), 1, 0}};"
                f"DataCopyPad(out, xGm, rows, DataCopyPadExtParams<T>{{true, {left}, {right}, 9}})",
                dtype,
            ),
            dtype,
            n,
            left,
            right,
        )
        for dtype in ("float32", "float16", "uint8")
        for n, left, right in ((1, 0, 0), (7, 0, 1), (126, 2, 3), (127, 0, 0), (32, 0, 0))
    ],
)
def test_a_padded_load(run, dtype, length, left, right):
    a = numbers(dtype, 3 * (length + 5)).reshape(3, -1)
    block = 32 // a.itemsize
    width = -(-(left + length + right) // block) * block
    expected = untouched(dtype)[: 3 * (width + block)].reshape(3, -1)
    expected[:, :width] = 9 if left or right else a[:, :1]
    expected[:, left : left + length] = a[:, :length]
    assert_starts_with(run(a), expected)


@pytest.mark.parametrize(
    "run, length",
    [
        (call(f"DataCopyPad(zGm, a, {params}{{3, {2 * n}, 1, 6{tail}}})", "int16", stores=False), n)
        for n in (1, 7, 126, 127)
        for params, tail in (("DataCopyExtParams", ", 0"), ("DataCopyParams", ""))
    ],
)
def test_a_padded_store_writes_only_its_rows(run, length):
    a = numbers("int16", 3 * (-(-length // 16) * 16 + 16)).reshape(3, -1)
    expected = untouched("int16")[: 3 * (length + 3)].reshape(3, -1)
    expected[:, :length] = a[:, :length]
    assert_starts_with(run(a), expected)


@pytest.mark.parametrize(
    "run", [call("SetPadValue(T(5)); DataCopyPad(out, xGm, {1, 8, 0, 0, 0}, {false, 1, 0, 9})")]
)
def test_padding_with_a_value_set_before(run):
    assert_starts_with(run([1, 2]), [5, 1, 2, 5, 5, 5, 5, 5])


ADD_THEN_STORE = (
    "SetAtomicAdd<T>(); DataCopy(zGm, a, 32); DataCopy(zGm, b, 32); SetAtomicNone();"
    "DataCopy(zGm[32], a, 32)"
)


@pytest.mark.parametrize(
    "run, dtype", [(call(ADD_THEN_STORE, t, stores=False), t) for t in ("float16", "int32", "int8")]
)
def test_atomic_stores_add_to_what_is_there(run, dtype):
    a, b = numbers(dtype, 32), numbers(dtype, 32, 1)
    assert_starts_with(run(a, b), [untouched(dtype)[:32] + a + b, a])


@pytest.mark.parametrize(
    "run",
    [
        call(
            "out.SetValue(0, a[8].GetValue(1) + xGm[2].GetValue(1));"
            "out.SetValue(1, int32_t(a[8].GetSize()));"
            "out.SetValue(2, s.a.GetWithOffset<T>(8, 64).GetValue(2));"
            "out.ReinterpretCast<int32_t>().SetValue(3, 0x40400000);"
            "out.SetValue(4, LocalTensor<T>(TPosition::VECCALC, 32, 8).GetValue(7))"
        )
    ],
)
def test_views_and_scalar_access(run):
    assert_starts_with(run(np.arange(32)), [9 + 3, 4096 - 8, 18, 3, 15])
