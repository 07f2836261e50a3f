"""Each of the Cube's calls against NumPy. The layouts are the formulas of the vendor's API reference.

Only a product shows what is in L0A and L0B, so most tests change one step of one.
"""

import numpy as np
import pytest
from ascend_snippets import Snippets, assert_starts_with, c_type, numpy_type, untouched

BYTES = 16384
PRELUDE = f"""
#define ALL PipeBarrier<PIPE_ALL>()
#define REPEAT(i, n) for (uint16_t i = 0; i < n; ++i)
using At = TPosition;
template <class T> GlobalTensor<T> global(GM_ADDR at) {{
  GlobalTensor<T> tensor;
  return tensor.SetGlobalBuffer((T*)at), tensor;
}}
LocalTensor<uint8_t> place(At position, uint32_t address, uint32_t bytes = {BYTES}) {{
  return LocalTensor<uint8_t>(position, address, bytes);
}}
LocalTensor<uint8_t> load(int slot, GM_ADDR from) {{
  auto tensor = place(At::A1, slot * {BYTES});
  return DataCopy(tensor, global<uint8_t>(from), {BYTES}), tensor;
}}
void dump(GM_ADDR z) {{ ALL; DataCopy(global<uint8_t>(z), place(At::A1, 3 * {BYTES}), {BYTES}); }}
#define STAGE(Factor, Total, Result) \\
  using T = Factor; using Sum = Total; using Out = Result; \\
  auto a1 = load(0, x).ReinterpretCast<T>(), b1 = load(1, y).ReinterpretCast<T>(); \\
  auto table = load(2, w); auto out1 = load(3, z).ReinterpretCast<Out>(); \\
  auto a2 = place(At::A2, 0).ReinterpretCast<T>(), b2 = place(At::B2, 0).ReinterpretCast<T>(); \\
  auto c = place(At::CO1, 0).ReinterpretCast<Sum>(); auto out = global<Out>(z); ALL
const LoadData2DParams kWhole(0, {BYTES // 512}, 1, 0, 0, false, 0);
"""
SNIPPETS = Snippets("GM_ADDR x, GM_ADDR y, GM_ADDR w, GM_ADDR z", "x, y, w, z", PRELUDE, "__cube__")
C0 = {"float32": 8, "float16": 16, "bfloat16": 16, "int8": 32, "int4": 64}
FILLER = 7  # In the padding of fractals, where it must not count.


def snippet(code, dtype="float16", to=None):
    """A function from the contents of `a1`, `b1` and `table` to all of `out`."""
    total = "int32" if dtype.startswith("int") else "float32"
    to, factor = to or total, "int4b_t" if dtype == "int4" else c_type(dtype)
    number = SNIPPETS.add(f"STAGE({factor}, {c_type(total)}, {c_type(to)});\n{code};")

    def run(a=(), b=(), table=None, out=None):
        out = untouched(to) if out is None else out
        inputs = [as_bytes(a, dtype), as_bytes(b, dtype), as_bytes(table)]
        SNIPPETS.run(number, [*inputs, out], auto_sync=False)
        return out

    return run


def product(m, n, k, dtype="float16", to=None, **steps):
    """Unless `steps` say otherwise, A comes as Zz, B as Zn, and the result leaves as rows."""
    steps = {
        "a": "LoadData(a2, a1, kWhole)",
        "b": "LoadData(b2, b1, kWhole)",
        "mmad": "Mmad(c, a2, b2, sizes)",
        "store": "Fixpipe(out, c, rows)",
    } | steps
    sizes = f"MmadParams sizes({m}, {n}, {k}, 0, false, true);"
    rows = f"FixpipeParamsV220 rows({n}, {m}, {-(-m // 16) * 16}, {n}, false);"
    return snippet(sizes + rows + "; ALL;\n".join(steps.values()), dtype, to)


def as_bytes(values, dtype=None):
    values = np.ravel(() if values is None else values)
    if dtype == "int4":  # The first of a pair has the low bits.
        values, dtype = (values[::2] & 15 | values[1::2] << 4), "int8"
    data = values.astype(numpy_type(dtype) if dtype else values.dtype).view(np.uint8)
    return np.pad(data, (0, BYTES - data.size))


def fractals(matrix, rows, columns, order, filler=FILLER):
    padding = [(0, -matrix.shape[0] % rows), (0, -matrix.shape[1] % columns)]
    padded = np.pad(matrix, padding, constant_values=filler)
    return padded.reshape(len(padded) // rows, rows, -1, columns).transpose(order)


def zz(a, c0=16):
    return fractals(a, 16, c0, (0, 2, 1, 3))


def zn(b, c0=16):
    return fractals(b, c0, 16, (0, 2, 3, 1))


def nz(matrix, c0=16, filler=FILLER):
    return fractals(matrix, 16, c0, (2, 0, 1, 3), filler)


def whole_numbers(*shape, seed=0):
    """Small enough for int4, and for every sum to be exact."""
    return np.random.default_rng([seed, *shape]).integers(-8, 8, shape)


def factors(m, n, k):
    return whole_numbers(m, k), whole_numbers(k, n, seed=1)


def cases(runs):
    return pytest.mark.parametrize("case, run", runs.items(), ids=map(str, runs))


# ---- Into L1


@cases(
    {
        dtype: snippet(
            "DataCopy(out1, global<T>(x), Nd2NzParams(1, 32, 43, 0, 50, 32, 1, 0)); dump(z)",
            dtype,
            to=dtype,
        )
        for dtype in ("float32", "float16", "int8")
    }
)
def test_rows_become_fractals_with_zeros_in_the_last_block(case, run):
    matrix = whole_numbers(32, 50)
    assert_starts_with(run(matrix), nz(matrix[:, :43], C0[case], filler=0))


SPREAD = snippet(
    "DataCopy(out1, global<T>(x), Nd2NzParams(2, 8, 32, 384, 32, 37, 2, 320)); dump(z)",
    to="float16",
)


def test_several_matrices_become_fractals_with_gaps():
    matrices, expected = whole_numbers(2, 12, 2, 16), untouched("float16").reshape(-1, 16)
    for matrix, row, block in np.ndindex(2, 8, 2):
        expected[matrix * 20 + block * 37 + row * 2] = matrices[matrix, row, block]
    assert_starts_with(SPREAD(matrices), expected)


@cases(
    {
        (6, 4, 2): snippet(
            "LoadData(out1, global<T>(x), LoadData2DParams(6, 3, 2, 0, 1, false, 1)); dump(z)",
            to="float16",
        ),
        (1, 4, 7): snippet(
            "DataCopy(out1, global<T>(x)[256], DataCopyParams(3, 16, 32, 16)); dump(z)",
            to="float16",
        ),
    }
)
def test_whole_fractals_are_picked_and_spaced(case, run):
    source, expected = whole_numbers(8, 256), untouched("float16").reshape(-1, 256)
    expected[0:6:2] = source[list(case)]
    assert_starts_with(run(source), expected)


FILL_L1 = snippet("Fill(out1, InitConstValueParams<Out>{3, 2, 1, 1.5f}); dump(z)")
FILL_L0 = product(
    16,
    16,
    48,
    a="LoadData(a2, a1, kWhole); Fill(a2, InitConstValueParams<T>{2, 1, 1, 3})",
    b="InitConstValue(b2, InitConstValueParams<T>{1, 3, 0, -2})",
)


def test_a_fill_counts_blocks_in_l1_and_fractals_in_l0():
    expected = untouched("float32").reshape(-1, 8)
    expected[[0, 1, 3, 4, 6, 7]] = 1.5
    assert_starts_with(FILL_L1(), expected)
    a = whole_numbers(16, 48)
    filled = np.where(np.arange(48) // 16 == 1, a, 3)
    assert_starts_with(FILL_L0(zz(a)), filled @ np.full((48, 16), -2))


# ---- Into L0

FROM_NZ = product(
    32,
    64,
    48,
    a="REPEAT(k, 3) LoadData(a2[k * 256], a1, LoadData2DParams(2 * k, 2, 1, 0, 2, false, 0))",
    b="REPEAT(k, 3) LoadData(b2[k * 1024], b1, LoadData2DParams(k, 4, 3, 0, 0, true, 0))",
)
FROM_GLOBAL = product(
    32, 64, 48, a="LoadData(a2, global<T>(x), kWhole)", b="LoadData(b2, global<T>(y), kWhole)"
)


def test_fractals_are_reordered_and_transposed_or_come_straight_from_global_memory():
    a, b = factors(32, 64, 48)
    assert_starts_with(FROM_NZ(nz(a), nz(b)), a @ b)
    assert_starts_with(FROM_GLOBAL(zz(a), zn(b)), a @ b)


def transposing(dtype):
    side = max(C0[dtype], 16)
    # A square of 32-bit elements is two fractals side by side, so their source is Zz.
    walk = "3 * k, 3, 1, 0, 2" if dtype == "float32" else f"k, 3, 2, {side // 16 - 1}, 0"
    load = f"LoadDataWithTranspose(b2[k * {3 * side**2}], b1, LoadData2dTransposeParams({walk}))"
    return product(16, 3 * side, 2 * side, dtype, b=f"REPEAT(k, 2) {load}")


@cases({dtype: transposing(dtype) for dtype in C0})
def test_squares_are_transposed(case, run):
    c0, side = C0[case], max(C0[case], 16)
    a, b = factors(16, 3 * side, 2 * side)
    assert_starts_with(run(zz(a, c0), (zz if case == "float32" else nz)(b, c0)), a @ b)


def windows_of(image, filter_shape, strides=(1, 1), dilations=(1, 1), pads=(0,) * 4, value=0):
    """`image` is [C1, H, W, C0], and `pads` are left, right, top and bottom."""
    padded = np.pad(image, [(0, 0), pads[2:], pads[:2], (0, 0)], constant_values=value)
    spans = [(size - 1) * step + 1 for size, step in zip(filter_shape, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    view = view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    return view.transpose(1, 2, 0, 4, 5, 3).reshape(view.shape[1] * view.shape[2], -1)


PADS = "const uint8_t pads[] = {1, 2, 0, 3};"
CONVOLUTION = {"strides": (2, 1), "dilations": (1, 2), "pads": (1, 2, 0, 3), "value": 5}


def convolving(dtype, form):
    """Rows 3 to 34, and all blocks but the first, of a 3 x 2 filter's windows in 9 x 7 pixels."""
    c0 = C0[dtype]
    rest = f"{2 * c0}, {11 * c0}, 32, {c0}, 3, 1, 2, 2, 3, 2, 1, false, false"
    registers = "SetFmatrix(9, 7, pads, FmatrixMode::FMATRIX_LEFT); SetLoadDataPaddingValue(T(5));"
    packed = f"{3 << 48 | c0 << 32 | 32 << 16 | 11 * c0}, 0x010203020201"
    load = {
        "plain": f"LoadData(a2, a1, LoadData3DParamsV2<T>(pads, 9, 7, {rest}, 5))",
        "registers": f"{registers} static constexpr IsResetLoad3dConfig kept{{false, false}};"
        f"LoadData<T, kept>(a2, a1, LoadData3DParamsV2<T>(pads, 1, 1, {rest}, 0))",
        "packed": f"{registers} LoadData(a2, a1, LoadData3DParamsV2Pro({2 * c0}, 0, 0, 0, 0, 0, {packed}))",
    }[form]
    return product(32, 16, 11 * c0, dtype, a=PADS + load)


@cases(
    {
        case: convolving(*case)
        for case in [
            *((dtype, "plain") for dtype in ("float32", "float16", "int8")),
            *(("float16", form) for form in ("registers", "packed")),
        ]
    }
)
def test_a_convolutions_windows_become_rows(case, run):
    c0 = C0[case[0]]
    image, b = whole_numbers(2, 9, 7, c0), whole_numbers(11 * c0, 16)
    assert_starts_with(
        run(image, zn(b, c0)), windows_of(image, (3, 2), **CONVOLUTION)[3:35, c0:] @ b
    )


def windows(into, pixels, channels, **fields):
    """Of one pixel each, unless `fields` say otherwise. The matrix is then the source's Nz."""
    fields = {"l1H": 1, "l1W": pixels, "mExtension": pixels, "kExtension": channels} | fields
    settings = "".join(f"p.{name} = {value};" for name, value in fields.items())
    load = f"LoadData({into}2, {into}1, p)"
    return f"{{ LoadData3DParamsV2<T> p; p.channelSize = {channels}; {settings} {load}; }}"


FOUR_CHANNELS = product(
    20, 16, 36, a=windows("a", 20, 4, l1H=6, l1W=7, filterH=3, filterW=3, kExtension=36)
)


def test_four_channels_are_packed():
    image, b = whole_numbers(1, 6, 7, 4), whole_numbers(36, 16)
    assert_starts_with(FOUR_CHANNELS(image, zn(b)), windows_of(image, (3, 3)) @ b)


@cases(
    {
        dtype: product(
            32, 64, 48, dtype, a=windows("a", 48, 32, enTranspose=1), b=windows("b", 48, 64)
        )
        for dtype in ("float16", "float32")
    }
)
def test_windows_are_transposed_when_asked_and_always_for_l0b(case, run):
    a, b = factors(32, 64, 48)
    assert_starts_with(run(nz(a.T, C0[case]), nz(b, C0[case])), a @ b)


def repeating(m, k, setting, **extents):
    return product(m, 16, k, a=setting + ";" + windows("a", 64, 64, **extents))


DOWN = repeating(32, 64, "SetLoadDataRepeat({3, 2, 0})", mExtension=16)
ACROSS = repeating(64, 32, "SetLoadDataRepeat({2, 2, 1})", kExtension=16)
WRAPPED = repeating(64, 64, "SetLoadDataBoundary(3 * 64 * 32)")


def test_windows_repeat_in_either_direction_and_wrap_at_a_boundary():
    a, b = factors(64, 16, 64)
    assert_starts_with(DOWN(nz(a), zn(b)), a[np.r_[:16, 48:64]] @ b)
    assert_starts_with(ACROSS(nz(a), zn(b[:32])), a[:, np.r_[:16, 32:48]] @ b[:32])
    assert_starts_with(WRAPPED(nz(a), zn(b)), a[:, np.r_[:48, :16]] @ b)


# ---- Products


@cases({dtype: product(30, 40, 70, dtype) for dtype in C0})
def test_a_product_ignores_the_padding_of_its_fractals(case, run):
    a, b = factors(30, 40, 70)
    assert_starts_with(run(zz(a, C0[case]), zn(b, C0[case])), a @ b)


@cases({dtype: product(1, 50, 60, dtype) for dtype in ("float32", "float16", "int8")})
def test_a_single_row_is_not_in_fractals(case, run):
    a, b = factors(1, 50, 60)
    assert_starts_with(run(a, zn(b, C0[case])), a @ b)


ALIGNED = product(32, 16, 36, "float32", mmad="sizes.kDirectionAlign = 1; Mmad(c, a2, b2, sizes)")


def test_float32_rows_may_be_padded_to_sixteen_terms():
    a, b = factors(32, 16, 36)
    assert_starts_with(ALIGNED(zz(np.pad(a, [(0, 0), (0, 12)]), 8), zn(b, 8)), a @ b)


@cases(
    {
        name: product(
            32, 32, 16, mmad=f"Mmad(c, a2, b2, sizes); ALL; {setting}; Mmad(c, a2, b2, sizes)"
        )
        for name, setting in {"now": "sizes.cmatrixInitVal = 0", "old": "sizes.isBias = 1"}.items()
    }
)
def test_a_product_adds_to_the_one_before(case, run):
    a, b = factors(32, 32, 16)
    assert_starts_with(run(zz(a), zn(b)), 2 * a @ b)


def biased(dtype, bias, call):
    count = "DataCopyParams(1, 1, 0, 0)" if bias == "float16" else "32"
    load = (
        "auto bias = place(At::C2, 0, 128).ReinterpretCast<Sum>();"
        f"DataCopy(bias, table.ReinterpretCast<{c_type(bias)}>(), {count}); ALL;"
    )
    return product(20, 32, 32, dtype, mmad=load + call)


@cases(
    {
        ("float16", "float32"): biased("float16", "float32", "Mmad(c, a2, b2, bias, sizes)"),
        ("bfloat16", "float16"): biased("bfloat16", "float16", "Mmad(c, a2, b2, bias, sizes)"),
        ("int8", "int32"): biased("int8", "int32", "Mmad(c, a2, b2, {20, 32, 32, 0, true, false})"),
    }
)
def test_a_product_starts_from_a_bias(case, run):
    (a, b), bias, c0 = factors(20, 32, 32), whole_numbers(32).astype(case[1]), C0[case[0]]
    assert_starts_with(run(zz(a, c0), zn(b, c0), bias), a @ b + bias)


@cases(
    {
        kept: product(16, 16, 8, "float32", mmad=f"{setting}; Mmad(c, a2, b2, sizes)")
        for kept, setting in {
            (0.25, 0.5, 0.75, 1.5): "SetHF32Mode(HF32Mode::DISABLE)",
            (0, 0, 1, 2): "SetHF32Mode(HF32Mode::ENABLE)",
            (0, 1, 1, 2): "SetHF32Mode(true); SetHF32TransMode(HF32TransMode::NEAREST_ZERO)",
        }.items()
    }
)
def test_hf32_rounds_factors_to_eleven_bits(case, run):
    a = np.resize(1 + np.array([0.25, 0.5, 0.75, 1.5]) / 2**11, (16, 8))
    found = run(zz(a, 8), zn(np.eye(8, 16), 8))
    np.testing.assert_array_equal(found[:4], 1 + np.array(case) / 2**11)


SPARSE = product(
    32,
    32,
    128,
    "int8",
    b="LoadDataWithSparse(b2, b1, table, LoadData2DParams(0, 4, 0, 0, 0, false, 0))",
    mmad="MmadWithSparse(c, a2, b2, sizes)",
)


def test_a_sparse_product_keeps_two_terms_of_each_four():
    a, kept, dense = whole_numbers(32, 128), whole_numbers(64, 32), np.zeros((128, 32), int)
    indices, random = np.empty((64, 32), int), np.random.default_rng(0)
    for group, column in np.ndindex(32, 32):
        places = np.sort(random.choice(4, 2, replace=False))
        dense[4 * group + places, column] = kept[2 * group : 2 * group + 2, column]
        indices[2 * group : 2 * group + 2, column] = places - [0, 1]
    packed = (zn(indices, 32).reshape(-1, 4) << [0, 2, 4, 6]).sum(axis=1).astype("uint8")
    assert_starts_with(SPARSE(zz(a, 32), zn(kept, 32), packed), a @ dense)


# ---- Out of L0C


def storing(store, dtype="float16", to=None):
    """Gives the product of 32 x 48 results, and the function that stores it."""
    run, (a, b) = product(32, 48, 32, dtype, to, store=store), factors(32, 48, 32)
    a = a * 13 + 1  # So that 16 bits round.
    return a @ b, lambda **more: run(zz(a, C0[dtype]), zn(b, C0[dtype]), **more)


@cases(
    {
        to: storing(f"rows.quantPre = {mode}; rows.reluEn = true; Fixpipe(out, c, rows)", to=to)
        for to, mode in {"float32": "NoQuant", "float16": "F322F16", "bfloat16": "F322BF16"}.items()
    }
)
def test_results_are_rectified_and_narrowed(case, run):
    totals, store = run
    assert_starts_with(store(), np.maximum(totals, 0).astype("f4").astype(numpy_type(case)))


def as_fractals(destination, settings):
    return f"{settings}; Fixpipe<Out, Sum, CFG_NZ>({destination}, c, rows)"


@cases(
    {
        ("global", 16): storing(as_fractals("out", "rows.dstStride = 64")),
        ("split", 8): storing(as_fractals("out", "rows.dstStride = 32; rows.isChannelSplit = 1")),
        ("L1", 16): storing(
            as_fractals("out1", "rows.dstStride = 32; rows.quantPre = F322F16") + "; dump(z)",
            to="float16",
        ),
    }
)
def test_results_may_stay_in_fractals(case, run):
    totals, store = run
    assert_starts_with(store(), nz(totals, case[1]))


def parameter(scale, offset=0, is_signed=True, shift=0):
    """A quantisation parameter. The hardware drops the scale's last 13 bits."""
    bits = int(np.float32(scale).view("u4")) | 0x1FFF
    return bits | (shift and (shift + 15) << 32) | (offset & 511) << 37 | is_signed << 46


MERGED = storing(
    as_fractals(
        "out", f"rows.dstStride = 32; rows.quantPre = REQ8; rows.deqScalar = {parameter(1)}"
    ),
    "int8",
    "int8",
)


def test_fractals_of_bytes_are_merged_in_pairs():
    totals, store = MERGED
    expected = np.clip(totals, -128, 127)
    assert_starts_with(store(), np.r_[expected[:, :32].ravel(), expected[:, 32:].ravel()])


def quantised(totals, to, scale, offset=0, shift=0):
    scaled = (totals >> shift) * scale
    if to == "float16":
        return scaled.astype(to)
    return np.clip(np.clip(np.rint(scaled), -256, 255) + offset, np.iinfo(to).min, np.iinfo(to).max)


def with_scale(mode, dtype, to, scale, offset=0, shift=0):
    word = parameter(scale, offset, to == "int8", shift)
    code = f"rows.quantPre = {mode}; rows.deqScalar = {word}; Fixpipe(out, c, rows)"
    return (to, scale, offset, shift), storing(code, dtype, to)


@cases(
    dict(
        [
            with_scale("DEQF16", "int8", "float16", 0.375),
            with_scale("REQ8", "int8", "int8", 0.375, offset=-20, shift=3),
            with_scale("REQ8", "int8", "uint8", 0.0625, offset=100),
            with_scale("QF322B8_PRE", "float16", "int8", 0.0625, offset=3),
        ]
    )
)
def test_results_are_quantised_by_one_scale(case, run):
    totals, store = run
    assert_starts_with(store(), quantised(totals, *case))


SCALES = "table.ReinterpretCast<uint64_t>()"
IN_STEPS = "SetFixpipeNz2ndFlag(1, 0, 0); DataCopy(out, c, {{48, 32, 48, 32, {}, 0, false, true}})"


@cases(
    {
        (to, mode): storing(f"rows.quantPre = {mode}; Fixpipe(out, c, {SCALES}, rows)", dtype, to)
        for mode, dtype, to in [
            ("VDEQF16", "int8", "float16"),
            ("VREQ8", "int8", "int8"),
            ("VQF322B8_PRE", "float16", "int8"),
        ]
    }
    | {
        ("int8", "DataCopy"): storing(
            "auto scales = place(At::C2PIPE2GM, 0, 384).ReinterpretCast<uint64_t>();"
            f"DataCopy(scales, {SCALES}, 48); SetFixPipeConfig(scales);" + IN_STEPS.format("VREQ8"),
            "int8",
            "int8",
        )
    }
)
def test_results_are_quantised_by_a_scale_for_each_column(case, run):
    (totals, store), scales = run, np.arange(1, 49) / 256
    table = np.array([parameter(scale) for scale in scales], "uint64")
    assert_starts_with(store(table=table), quantised(totals, case[0], scales))


BY_COPY = storing(
    f"SetFixpipePreQuantFlag({parameter(0.25)});" + IN_STEPS.format("DEQF16"), "int8", "float16"
)
BATCH = storing("Fixpipe(out, c, {16, 30, 32, 20, false, NoQuant, 0, 2, 4, 700})")
ATOMIC = storing("SetAtomicAdd<float>(); Fixpipe(out, c, rows); SetAtomicNone()")


def test_a_copy_takes_its_scale_from_a_register():
    totals, store = BY_COPY
    assert_starts_with(store(), quantised(totals, "float16", 0.25))


def test_several_matrices_leave_in_one_call():
    (totals, store), expected = BATCH, untouched("float32")[:1400].reshape(2, 35, 20)
    expected[:, :30, :16] = totals[:30, :16], totals[:30, 32:]
    assert_starts_with(store(), expected)


def test_results_are_added_to_global_memory():
    totals, store = ATOMIC
    np.testing.assert_array_equal(store(out=np.ones(4096, "f4"))[:1536], totals.ravel() + 1)


QUEUED = SNIPPETS.add("""
    TPipe pipe; TQue<At::A1, 1> l1; TQue<At::A2, 1> l0a; TQue<At::B2, 1> l0b; TQue<At::CO1, 1> l0c;
    pipe.InitBuffer(l1, 2, 1024), pipe.InitBuffer(l0a, 1, 512);
    pipe.InitBuffer(l0b, 1, 512), pipe.InitBuffer(l0c, 1, 1024);
    REPEAT(i, 3) {
      auto both = l1.AllocTensor<half>();
      DataCopy(both, global<half>(x)[256 * i], 256), DataCopy(both[256], global<half>(y), 256);
      l1.EnQue(both), both = l1.DeQue<half>();
      auto a = l0a.AllocTensor<half>(), b = l0b.AllocTensor<half>();
      LoadData(a, both, {0, 1, 0, 0, 0, false, 0}), LoadData(b, both, {1, 1, 0, 0, 0, true, 0});
      l1.FreeTensor(both), l0a.EnQue(a), l0b.EnQue(b);
      a = l0a.DeQue<half>(), b = l0b.DeQue<half>();
      auto c = l0c.AllocTensor<float>();
      Mmad(c, a, b, {16, 16, 16, 0, false, true});
      l0a.FreeTensor(a), l0b.FreeTensor(b), l0c.EnQue(c), c = l0c.DeQue<float>();
      Fixpipe(global<float>(z)[256 * i], c, {16, 16, 16, 16, false});
      l0c.FreeTensor(c);
    }""")


def test_queues_order_the_cubes_pipes():
    (a, b), out = factors(48, 16, 16), untouched("float32")
    SNIPPETS.run(QUEUED, [a.astype("f2"), b.astype("f2"), None, out], auto_sync=False)
    assert_starts_with(out, a @ b)
