"""Ascend C's masks, compound calls, sorting, transposes, pools and helpers, against NumPy."""
# The cases are tables, one to a line where they fit.
# ruff: noqa: E501

import numpy as np
import pytest
from ascend_snippets import Cases, numbers, untouched

CASES = Cases()
case = CASES.case
F, H = numbers("float32", 2048), numbers("float16", 2048)
F2, H2 = numbers("float32", 2048, seed=1), numbers("float16", 2048, seed=1)
S, S2 = numbers("int16", 512) // 256, numbers("int16", 512, seed=1) // 256
INTS = np.arange(4096)
DENSE, DENSE2 = "{1, 1, 8, 8}", "{1, 1, 1, 8, 8, 8}"
COUNTER = "SetMaskCount(); SetVectorMask<T, MaskMode::COUNTER>"


def placed(dtype, *parts):
    """An untouched buffer, with values at some places."""
    whole = untouched(dtype)
    for places, values in parts:
        whole[places] = values
    return whole


def relu(x):
    return np.maximum(x, 0)


def records(scores, indices):
    """Sorted from the highest score down, as the bits of (score, index) pairs."""
    order = np.argsort(-scores, kind="stable")
    bits = scores.view(f"u{scores.itemsize}")
    return np.stack([bits[order], np.asarray(indices)[order]], 1).astype("u4")


def nibbles(values):
    values = values.astype("i1").view("u1") & 15
    return values[::2] | values[1::2] << 4


# fmt: off
# ---- The mask register
case(f"SetVectorMask<T>(5); Abs<T, false>(out, a, MASK_PLACEHOLDER, 2, {DENSE})", placed("float32", (np.r_[:5, 64:69], abs(F[np.r_[:5, 64:69]]))), F)
case(f"SetVectorMask<T>(2, 1); Abs<T, false>(out, a, MASK_PLACEHOLDER, 1, {DENSE})", placed("float16", ([0, 65], abs(H[[0, 65]]))), H)
case(f"SetVectorMask<T>(5); ResetMask(); Add<T, false>(out, a, b, 0, 1, {DENSE2})", (F + F2)[:64], F, F2)
case(f"Abs(work, a, 3, 1, {DENSE}); Muls<T, false>(out, a, 2.f, 0, 1, {DENSE})", F[:3] * 2, F)
case(f"SetVectorMask<T>(5); Abs(work, a, 3); Muls<T, T, false>(out, a, 2.f, 0, 1, {DENSE})", F[:64] * 2, F)
case(f"{COUNTER}(301); Adds<T, false>(out, a, 2.f, 1)", F[:301] + 2, F)
case(f"{COUNTER}(0, 75); Abs<T, false>(out, a, 0, 1, {{1, 2, 8, 16}})", abs(F.reshape(-1, 16)[:, :8].ravel()[:75]), F)
case(f"SetMaskCount(); uint64_t n[] = {{130, 0}}; Abs(out, a, n, 1, {DENSE})", abs(H[:130]), H)
case(f"{COUNTER}(70); WholeReduceMax<T, false>(out, a, 0, 1, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE)", [F[:64].max(), F[64:70].max()], F)
case(f"{COUNTER}(0); Duplicate<T, false>(out, 1.f, 0, 1, 1, 8); SetMaskNorm()", [], F)
case("Copy(out, a, 64, 3, {1, 0, 8, 1})", np.repeat(F[:24].reshape(3, 1, 8), 8, 1), F)
case(f"{COUNTER}(80); Copy<T, false>(out, a, 0, 2, {{1, 1, 10, 20}})", F[:320].reshape(2, 160)[:, :80], F)

# ---- Compound calls
for x, y in (F, F2), (H, H2), (S, S2):
    case("AddRelu(out, a, b, 301)", relu(x + y)[:301], x, y)
    case("SubRelu(out, a, b, 301)", relu(x - y)[:301], x, y)
for x, y in (F, F2), (H, H2):
    case("LeakyRelu(out, a, T(0.25), 301)", np.where(x < 0, x / 4, x)[:301], x)
    case("Abs(out, b, 301); FusedMulAdd(out, a, b, 301)", (x * abs(y) + y)[:301], x, y)
    case("Abs(out, b, 301); MulAddRelu(out, a, b, 301)", relu(x * abs(y) + y)[:301], x, y)
case("AddReluCast(out, a, b, 301)", relu(F + F2)[:301], F, F2, to="float16")
case("SubReluCast(out, a, b, 301)", relu(S - S2).clip(0, 127)[:301], S, S2, to="int8")
case("MulCast(out, a, b, 301)", np.rint(H * 16 * H2).clip(-128, 127)[:301], H * 16, H2, to="int8")
case("SetDeqScale(half(0.5)); AddDeqRelu(out, a, b, 301)", relu(S + S2)[:301] / 2, S.astype("i4"), S2.astype("i4"), to="float16")
case(f"ShiftRight(out, a, T(2), 128, 1, {DENSE}, true)", np.floor(S[:128] / 4 + 0.5), S)
case("out.SetSize(70); out = a * b", (F * F2)[:70], F, F2)

# ---- Conversions
case("Cast(out.ReinterpretCast<int4b_t>(), a, RoundMode::CAST_FLOOR, 302)", nibbles(np.floor(H[:302] * 3).clip(-8, 7)), H * 3, to="uint8")
case("Cast(out, a.ReinterpretCast<int4b_t>(), RoundMode::CAST_NONE, 302)", S[:302] // 16, nibbles(S // 16), to="float16")
case("uint64_t m[] = {12, 3}; Cast(out, a.ReinterpretCast<int4b_t>(), RoundMode::CAST_NONE, m, 1, {1, 1, 8, 2})", placed("float16", ([2, 3, 64, 65], S[[2, 3, 64, 65]] // 16)), nibbles(S // 16), to="float16")
case("SetDeqScale(half(0.5)); CastDequant(out, a, 70)", S[:70] / 2, S.astype("i4"), to="float16")
case("SetDeqScale(2.f, -3, true); CastDequant<int8_t, T, false, false>(out, a, 20)", placed("int8", (np.r_[:16, 32:36], (S[:20] * 2 - 3).clip(-128, 127))), S, to="int8")
case("""VdeqInfo v; for (int i = 0; i < 16; ++i) v.vdeqScale[i] = 1, v.vdeqOffset[i] = i;
     SetDeqScale(work.ReinterpretCast<uint64_t>(), v); CastDeq(out, a, 16)""", placed("uint8", (np.r_[16:32], (S[:16] + INTS[:16]).clip(0, 255))), S, to="uint8")
case("SetSaturationFlag<SaturationMode::CAST>(false); Cast(out, a, RoundMode::CAST_NONE, 2)", [4464, -1], np.int32([70000, -1]), to="int16")
case("SetCtrlSpr<48, 48>(0); Mul(out, a, a, 3)", [65504, 0, 4], np.float16([300, np.nan, 2]))
case("out(0) = Cast<float, int32_t, RoundMode::CAST_ROUND>(a(0)); out(1) = ScalarCast<float, int32_t, RoundMode::CAST_FLOOR>(a(1))", [3, -2], np.float32([2.5, -1.5]), to="int32")
case("out(0) = ToFloat(ToBfloat16(a(0))); out(1) = Cast<float, half, RoundMode::CAST_ODD>(a(1))", [256, 2050], np.float32([257, 2048.5]))

# ---- The compare register
LESS = f"Compare(a, b, CMPMODE::LT, 64, {DENSE2})"
BITS = "auto bits = work.ReinterpretCast<uint8_t>(); Compare(bits, a, b, CMPMODE::LT, 128);"
case(f"{LESS}; GetCmpMask(out)", np.r_[np.packbits(F[:64] < F2[:64], bitorder="little"), [0] * 8], F, F2, to="uint8")
case(f"{LESS}; Select<T, SELMODE::VSEL_CMPMASK_SPR>(out, a, b, 1, {{}})", np.minimum(F, F2)[:64], F, F2)
case(f"{BITS} Duplicate(work[64], 7.f, 8); SetCmpMask(work[64]); Select(out, bits, a, 2, {{}})", np.where(F < F2, F, 7)[:128], F, F2)
case(f"""{BITS} auto at = work[64].ReinterpretCast<uint32_t>(); Duplicate(at, uint32_t(bits.GetPhyAddr()), 8);
     SetCmpMask(at); Select<T, SELMODE::VSEL_TENSOR_TENSOR_MODE>(out, a, b, 2, {{}})""", np.minimum(F, F2)[:128], F, F2)
case("a.SetSize(64); out = a >= b", np.packbits(F[:64] >= F2[:64], bitorder="little"), F, F2, to="uint8")

# ---- Reductions
WHOLE = S.astype("f4")
case("PairReduceSum(out, a, 2, 128, 1, 1, 8)", H[:256:2] + H[1:256:2], H)
case("ReducePairElem<ReduceType::SUM>(out, a, 5, 1, 1, 1, 8)", [F[0] + F[1], F[2] + F[3], F[4]], F)
case("RepeatReduceSum(out, a, 3, 10, 0, 1, 1, 2)", WHOLE[:48].reshape(3, 16)[:, :10].sum(1), WHOLE)
case("ReduceSum(out, a, work, 5, 300, 1)", [(INTS[:2400].reshape(300, 8)[:, :5]).sum()], INTS.astype("f4"))
case("ReduceMax(out, a, work, 8, 4, 2, true)", np.r_[np.float32([55]), np.uint32([55]).view("f4")], INTS.astype("f4"))
case("ReduceSum(work, a, work, 301); out(0) = GetAccVal<T>()", [WHOLE[:301].sum()], WHOLE)
case("WholeReduceMin(work, a, 64, 4, 1, 1, 8); T v, i; GetReduceRepeatMaxMinSpr(v, i); out(0) = v, out(1) = i", np.r_[F[:256].min(), np.uint32([F[:256].argmin()]).view("f4")], F)

# ---- Gathers and indices
ORDER = np.random.default_rng(0).permutation(128).astype("u4")
case("Gatherb(out, a, b, 2, {1, 8})", INTS.reshape(-1, 16)[ORDER[:16]], INTS.astype("u2"), ORDER * 32)
case("Gather(out, a, b, 4, 3, 2, 1)", placed("float32", (np.r_[:3, 8:11], F[1 + ORDER[np.r_[:3, 64:67]]])), F, ORDER * 4)
case("CreateVecIndex(out, T(5), 10, 2, 2, 4)", placed("int32", (np.r_[:8, 16, 17, 32:40, 48, 49], 5 + np.r_[:10, 64:74])), np.int32([0]))
for by_block, weights in (0, INTS[:4].repeat(8)), (1, INTS[:32]):
    terms = S.reshape(-1, 16)[ORDER[:32] % 32] // 8 * weights[:, None]
    case(f"""auto w = work[4096]; CreateVecIndex(w, T(0), 32);
         BilinearInterpolation(out, a, b, w, 128, 2, {by_block}, 1, 128, 2, work.ReinterpretCast<uint8_t>())""",
         terms.reshape(2, 2, 128).sum(1), (S // 8).astype("f2"), ORDER % 32 * 32)

# ---- Sorting. The scores have many ties.
SCORES = np.rint(F * 4) + 0
IDS = INTS.astype("u4") + 7
AS = "out.ReinterpretCast<T>()"
for scores in SCORES, SCORES.astype("f2"):
    case(f"Sort32({AS}, a, b, 2)", [records(scores[i:i + 32], IDS[i:i + 32]) for i in (0, 32)], scores, IDS, to="uint32")
    case(f"LocalTensor<T> c; Concat(c, a, work, 21); Sort<T, true>({AS}, c, b, work, 21)", records(scores[:672], IDS), scores, IDS, to="uint32")
    case("auto r = work[GetSortOffset<T>(64)]; Sort<T, true>(r, a, b, work, 2); Extract(out, b, r, 2)", -np.sort(-scores[:64]), scores, IDS)
case("Sort32(work, a, b, 1); Extract(a, out, work, 1)", records(SCORES[:32], IDS)[:, 1], SCORES, IDS, to="uint32")
LISTS = "Sort32(work, a, b, 8); MrgSortSrcList<T> lists(work, work[64], work[128], work[192]); uint16_t n[] = {32, 32, 32, 32};"
case(f"{LISTS} MrgSort({AS}, lists, {{n, false, 15, 2}})", [records(SCORES[i:i + 128], IDS[i:]) for i in (0, 128)], SCORES, IDS, to="uint32")
case(f"{LISTS} MrgSort({AS}, lists, {{n, false, 7, 1}})", records(SCORES[:96], IDS), SCORES, IDS, to="uint32")
case(f"{LISTS} uint32_t got[4]; MrgSort<T, true>(a, lists, n, got, 3, 1); out(0) = got[0], out(1) = got[1]",
     [(F[i:i + 32] >= max(F[:32].min(), F[32:64].min())).sum() for i in (0, 32)], F, IDS, to="uint32")

# ---- Transposes
case("Transpose(out, a)", H[:256].reshape(16, 16).T, H)
case("Transpose(a, a); Abs(out, a, 256)", abs(H[:256].reshape(16, 16).T), H)
WORK = "work.ReinterpretCast<uint8_t>()"
case(f"Transpose(out, a, {WORK}, {{2, 3, 2, 4, TransposeType::TRANSPOSE_NCHW2NHWC}})", F[:48].reshape(2, 3, 8).transpose(0, 2, 1), F)
case(f"Transpose(out, a, {WORK}, {{2, 3, 4, 4, TransposeType::TRANSPOSE_NHWC2NCHW}})", H[:96].reshape(2, 16, 3).transpose(0, 2, 1), H)
EACH = "for (int i = 0; i < 16; ++i)"
case(f"LocalTensor<T> to[16], from[16]; {EACH} to[i] = out[16 * i], from[i] = a[32 * i]; TransDataTo5HD(to, from, {{0, 0, 2, 16, 1}})", H[:512].reshape(16, 32).T, H)
case(f"uint64_t to[16], from[16]; {EACH} to[i] = out.GetPhyAddr(8 * i), from[i] = a.GetPhyAddr(8 * i); TransDataTo5HD<T>(to, from, {{}})", F[:128].reshape(16, 8).T, F)
case(f"""auto at = work.ReinterpretCast<uint64_t>(); {EACH} at(i) = out.GetPhyAddr(32 * i), at(16 + i) = a.GetPhyAddr(32 * i);
     TransDataTo5HD<T>(at, at[16], {{false, true, 1, 0, 1}})""",
     placed("int8", (INTS[:512].reshape(16, 32)[:, :16], np.r_[S, S][32:544].reshape(16, 32)[:, 16:].T)), np.r_[S, S].astype("i1"))

# ---- Copies
SLICES = "SliceInfo wide[] = {{3, 23, 5, 1, 30}, {0, 2, 1, 1, 3}}, packed[] = {{0, 15, 0, 1, 16}, {0, 1, 0, 1, 2}};"
PICKED = INTS[:90].reshape(3, 30)[::2, np.r_[3:11, 16:24]].ravel()
case(f"{SLICES} DataCopy(out, xGm, packed, wide, 2)", F[PICKED], F)
case(f"{SLICES} DataCopy(zGm, a, wide, packed, 2)", placed("float32", (PICKED, F[:32])), F, stores=False)
case("DataCopy(zGm, a, Nz2NdParamsFull{2, 4, 32, 1, 4, 32, 128})", F[:512].reshape(2, 256)[:, :128].reshape(2, 2, 4, 16).transpose(0, 2, 1, 3), F, stores=False)
case("InitOutput(zGm, 3001, 2.5f)", [2.5] * 3001, F, stores=False)
for name, reference in ("Max", np.maximum), ("Min", np.minimum):
    for x, y in (H, H2), (S, S2):
        case(f"DataCopy(zGm, a, 64); PipeBarrier<PIPE_MTE3>(); SetAtomic{name}<T>(); DataCopy(zGm, b, 64)", reference(x, y)[:64], x, y, stores=False)
case("s.pipe.InitSpmBuffer(zGm, 512); s.pipe.WriteSpmBuffer(a, 64, 8); s.pipe.ReadSpmBuffer(out, 64, 8)", F[:64], F)
# What a DataCopy drops is no fault when it is made good, is there already, or is not used.
case("DataCopy(work, xGm, 23); PipeBarrier<PIPE_ALL>(); Abs(work, work, 23); Abs(out, work, 16)", abs(F[:16]), F)
case("DataCopy(a, xGm, 23); PipeBarrier<PIPE_ALL>(); Abs(out, a, 23)", abs(F[:23]), F)
case("DataCopy(zGm, a, 19); for (int i = 16; i < 19; ++i) zGm(i) = a(i)", F[:19], F, stores=False)
case("DataCopyPad(zGm[16], a[16], DataCopyExtParams{1, 12, 0, 0, 0}); DataCopy(zGm, a, 19)", F[:19], F, stores=False)

# ---- Queues, pools and tensors
case("""TQue<TPosition::VECIN, 0> q; s.pipe.InitBuffer(q, 1, 256); LocalTensor<T> t; q.AllocTensor(t);
     DataCopy(t, xGm, 64); q.EnQue(t); q.DeQue(t); Abs(out, t, 64); q.FreeTensor(t); q.FreeAllEvent()""", abs(F[:64]), F)
case("""TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> q; s.pipe.InitBuffer(q, 1, 256); auto t = q.AllocTensor<T>(); DataCopy(t, xGm, 64);
     q.EnQue<TPosition::GM, TPosition::VECIN>(t); t = q.DeQue<TPosition::GM, TPosition::VECIN, T>(); Abs(t, t, 64);
     q.EnQue<TPosition::VECOUT, TPosition::GM>(t); t = q.DeQue<TPosition::VECOUT, TPosition::GM, T>(); DataCopy(zGm, t, 64)""", abs(F[:64]), F, stores=False)
case("""TQue<TPosition::VECIN, 1> q; s.pipe.InitBuffer(q, 2, 32); auto t = q.AllocTensor<T>(); t.SetUserTag(9); q.EnQue(t);
     out(0) = q.HasTensorInQue(), out(1) = q.VacantInQue(), out(2) = q.GetTensorCountInQue(), out(3) = q.HasIdleBuffer();
     out(4) = q.DeQue<T>().GetUserTag(), out(5) = q.VacantInQue(), q.AllocTensor<T>(), out(6) = q.HasIdleBuffer()""", [1, 0, 1, 1, 9, 1, 0], INTS.astype("i4"))
case("""TBufPool<TPosition::VECCALC> whole, one, other; TBuf<> first, second; s.pipe.InitBufPool(whole, 1024); whole.InitBufPool(one, 512);
     whole.InitBufPool(other, 512, one); one.InitBuffer(first, 256); other.InitBuffer(second, 256);
     Abs(first.Get<T>(), a, 64); Muls(out, second.Get<T>(), 2.f, 64)""", 2 * abs(F[:64]), F)
case("TBuf<> part; s.pipe.InitBuffer(part, Std::make_tuple(32, 64)); Add(out, part.Get<T>(), s.pipe.GetAbsAddr<TPosition::VECIN, T>(64, 8), 8)", F[8:16] + F[16:24], F)
case("LocalTensor<T> t; PopStackBuffer<T, TPosition::LCM>(t); out(0) = int(t.GetSize())", [(184 - 64) * 256], F)
case("""auto form = MakeLayout(MakeShape(4, 16), MakeStride(16, 1)); using Trait = TensorTrait<T, TPosition::VECIN, decltype(form)>;
     LocalTensor<Trait> t(0, form); Adds(out.ReinterpretCast<Trait>(), t, t(form(MakeCoord(2, 3))), t.GetSize())""", F[:64] + F[35], F)
case("out(0) = Crd2Idx(MakeCoord(11, 12), MakeShape(MakeShape(2, 8), MakeShape(3, 5)), MakeStride(MakeStride(3, 6), MakeStride(1, 24)))", [3 + 5 * 6 + 4 * 24], INTS.astype("i4"))
case("""ListTensorDesc list(x); TensorDesc<uint64_t> second; uint64_t shape[2]; second.SetShapeAddr(shape); list.GetDesc(second, 1);
     out(0) = list.GetSize(), out(1) = second.GetDim(), out(2) = second.GetShape(1), out(3) = uint64_t(second.GetDataPtr())""",
     [2, 2, 6, 222], np.uint64([56, 2, 3, 4, 2 + 2**32, 5, 6, 111, 222]))

# ---- Scalars and built-ins
case("""out(0) = GetBitCount<1>(0xF1), out(1) = GetBitCount<0>(0xF1), out(2) = GetSFFValue<1>(0x100), out(3) = GetSFFValue<1>(0);
     out(4) = CountLeadingZero(0xF1), out(5) = CountBitsCntSameAsSignBit(-5), out(6) = Std::min(3, 4u), out(7) = max(3, 4L)""", [5, 59, 8, -1, 56, 60, 3, 4], INTS.astype("i4"))
case("NumericLimits<T>::Lowest(out, 2); out(2) = NumericLimits<T>::Min(), out(3) = NumericLimits<T>::NegativeInfinity()", [-65504, -65504, 2**-14, -np.inf], H)
POINTERS = "auto *o = (T*)out.GetPhyAddr(), *p = (T*)a.GetPhyAddr(), *q = (T*)b.GetPhyAddr(), *w = (T*)work.GetPhyAddr();"
case(f"""{POINTERS} set_mask_count(); set_vector_mask(0, 70); vsub(w, p, q, 1, 1, 1, 1, 8, 8, 8); vabs(w, w, 1, 1, 1, 8, 8);
     vmuls(w, w, 3, 1, 1, 1, 8, 8); vconv_f322s32f((int32_t*)o, w, 1, 1, 1, 8, 8)""", np.floor(abs(F - F2) * 3)[:70], F, F2, to="int32")
case(f"{POINTERS} vcmax(o, p, 2, 1, 1, 8, ONLY_VALUE); vcgadd(o + 8, p, 1, 1, 1, 8); vcadd(o + 2, p, 6, 1, 1, 8, false)",
     np.r_[WHOLE[:128].reshape(2, 64).max(1), WHOLE[:384].reshape(6, 64).sum(1), WHOLE[:64].reshape(8, 8).sum(1)], WHOLE)
case(f"""{POINTERS} copy_gm_to_ubuf(w, x, 0, 2, 1, 1, 0); pipe_barrier(PIPE_ALL); copy_ubuf_to_ubuf(get_imm(0) + (T*)0, w, 0, 1, 2, 0, 0);
     pipe_barrier(PIPE_ALL); copy_ubuf_to_gm_align_b32(z, p, 0, 1, 44, 0, 0, 0, 0)""", F[np.r_[:8, 16:19]], F, stores=False)
# fmt: on


@pytest.mark.parametrize("check", CASES.checks)
def test_a_call(check):
    check()


PRINTS = CASES.call(
    """uint32_t shape[] = {2, 2}; work.SetValue(0, a(1)); DumpTensor(xGm, 5, 3, ShapeInfo(2, shape));
    DumpTensor(work, 6, 2); printf("%.1f %d", a.GetValue(2), 7)""",
    "float16",
)


def test_printing_shows_halves_shapes_and_what_is_uninitialised():
    PRINTS([1, 2, 3])
    assert PRINTS.profile.output.splitlines() == [
        "DumpTensor: desc=5, addr=0, data_type=float16, position=GM, dump_size=3",
        "[[1.000000, 2.000000],",
        "[3.000000, -]]",
        "DumpTensor: desc=6, addr=c000, data_type=float16, position=UB, dump_size=2",
        "[2.000000, ?]",
        "3.0 7",
    ]


ESTIMATED = CASES.call(
    """auto floats = work.ReinterpretCast<float>(); Duplicate(floats, -3.f, 64);
    Abs(floats, floats, 64); Adds(floats, floats, 1.f, 64); Cast(b, floats, RoundMode::CAST_RINT, 64);
    Gather(out, a, b.ReinterpretCast<uint32_t>(), 0, 64);
    Adds(b, a, 3, 64); printf("%d %g", b.GetValue(2), floats.GetValue(0))""",
    "int32",
)


def test_an_estimate_skips_floats_and_keeps_integers_and_cycles():
    ESTIMATED(INTS[:64])
    full = ESTIMATED.profile
    ESTIMATED(INTS[:64], estimate_only=True)
    assert (full.output, ESTIMATED.profile.output) == ("5 4", "5 -3")
    assert (ESTIMATED.profile.cycles, ESTIMATED.profile.calls) == (full.cycles, full.calls)
