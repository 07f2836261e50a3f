"""Every check on the Cube catches a planted fault at its line, and lets the mended kernel pass."""
# The faults are a table, one to a line where they fit.
# ruff: noqa: E501

import numpy as np
import pytest
from planted import Faults

PRELUDE = """
#define ALL PipeBarrier<PIPE_ALL>()
#define SYNC(event) SetFlag<HardEvent::event>(0); WaitFlag<HardEvent::event>(0)
using At = TPosition;
const LoadData2DParams one(0, 1, 1, 0, 0, false, 0), four(0, 4, 1, 0, 0, false, 0);
const MmadParams sizes(32, 32, 32, 0, false, true), more(32, 32, 32, 0, false, false);
const FixpipeParamsV220 rows(32, 32, 32, 32, false);
template <class Params> Params flagged(Params p, int flag) { return p.unitFlag = flag, p; }
struct Stage {  // Each tensor has a neighbour that is left uninitialised.
  GlobalTensor<half> xGm;
  GlobalTensor<float> zGm;
  LocalTensor<half> l1, raw1, a, rawA, b, rawB;
  LocalTensor<float> c, rawC, bias;
  Stage(half* x, float* z) {
    xGm.SetGlobalBuffer(x), zGm.SetGlobalBuffer(z);
    l1 = LocalTensor<half>(At::A1, 0, 1024);
    raw1 = LocalTensor<half>(At::A1, 2048, 1024);
    a = LocalTensor<half>(At::A2, 0, 1024);
    rawA = LocalTensor<half>(At::A2, 2048, 1024);
    b = LocalTensor<half>(At::B2, 0, 1024);
    rawB = LocalTensor<half>(At::B2, 2048, 1024);
    c = LocalTensor<float>(At::CO1, 0, 1024);
    rawC = LocalTensor<float>(At::CO1, 4096, 1024);
    bias = LocalTensor<float>(At::C2, 0, 32);
    DataCopy(l1, xGm, 1024), ALL;
    LoadData(a, l1, four), LoadData(b, l1, four), ALL;
    Mmad(c, a, b, sizes), ALL;
  }
};
#define STAGE auto [xGm, zGm, l1, raw1, a, rawA, b, rawB, c, rawC, bias] = Stage(x, z)
"""
FAULTS = Faults(
    "half* x, float* z",
    "x, z",
    PRELUDE,
    "__cube__",
    lambda: [np.ones(1024, "f2"), np.zeros(1024, "f4")],
)


def plant(kind, message, code, **options):
    FAULTS.plant(kind, message, "STAGE;\n" + code, **options)


def windows(settings, into="a"):
    return f"LoadData3DParamsV2<half> p; p.l1H = 1; p.l1W = p.mExtension = p.kExtension = p.channelSize = 32; {settings}; LoadData({into}, l1, p);"


STORE = "\nALL; Fixpipe(zGm, c, rows); // !"

# fmt: off
for position, memory, size in [("B1", "L1", 512), ("A2", "L0A", 64), ("B2", "L0B", 64), ("CO1", "L0C", 128), ("C2", "the bias table", 1), ("C2PIPE2GM", "the Fixpipe buffer", 2)]:
    plant("overflow", f"{memory} has {size * 1024}", f"LocalTensor<uint8_t> t(At::{position}, {size * 1024 - 512}, <<513|512>>); // !")
plant("overflow", "L0A has", "TPipe pipe; TQue<At::A2, 1> queue; pipe.InitBuffer(queue, 2, <<32769|32768>>); // !")

plant("out-of-bounds", "reads .* of x", "DataCopy(l1, xGm, Nd2NzParams(1, 32, 32, 0, <<33|32>>, 32, 1, 0)); // !")
plant("out-of-bounds", "writes .* of l1", "DataCopy(l1, xGm, Nd2NzParams(1, 32, 32, 0, 32, <<33|32>>, 1, 0)); // !")
plant("out-of-bounds", "reads .* of l1", "LoadData(a, l1[<<256|0>>], four); // !")
plant("out-of-bounds", "reads bytes -512", "LoadData(l1, xGm, LoadData2DParams(<<0|1>>, 2, 1, 0, 0, false, 1)); // !")
plant("out-of-bounds", "writes .* of b", "LoadDataWithTranspose(b, l1, LoadData2dTransposeParams(0, 2, 1, <<3|2>>, 0)); // !")
plant("out-of-bounds", "reads .* of l1", windows("p.l1W = <<48|32>>") + " // !")
plant("out-of-bounds", "writes .* of a", "Fill(a, InitConstValueParams<half>{1, <<5|4>>, 0, 0}); // !")
plant("out-of-bounds", "reads .* of a", "Mmad(c, a, b, MmadParams(32, 16, <<33|32>>, 0, false, true)); // !")
plant("out-of-bounds", "writes .* of c", "Mmad(c, a, b, MmadParams(32, <<33|32>>, 16, 0, false, true)); // !")
plant("out-of-bounds", "reads .* of c", "Fixpipe(zGm, c, {32, 32, <<48|32>>, 32, false}); // !")
plant("out-of-bounds", "writes .* of z", "Fixpipe(zGm[<<1|0>>], c, rows); // !")
# A tensor may run on into memory that no other has, but not past the memory's end.
plant("out-of-bounds", "of last", "LocalTensor<half> last(At::A2, <<64000|63488>>, 16); LoadData(last, l1, four); // !")

plant("misaligned", "multiple of 512", "LoadData(a[<<16|256>>], l1, one); // !")
plant("misaligned", "multiple of 32", "LoadData(a, l1[<<8|16>>], one); // !")
plant("misaligned", "multiple of 1024", "Mmad(c[<<128|256>>], a, b, MmadParams(16, 16, 16, 0, false, true)); // !")
plant("misaligned", "multiple of 64", "Fixpipe(zGm, c[<<8|16>>], {16, 16, 32, 16, false}); // !")

plant("bad-argument", "fm is in L0B; expected it in L0A", "Mmad(c, <<b|a>>, b, sizes); // !")
plant("bad-argument", "dst is in L1", "LoadData(<<raw1|b>>, l1, one); // !")
plant("bad-argument", "in L1", "<<l1|xGm>>.GetValue(0); // !")
plant("bad-argument", "a size is 4096", "Mmad(c, a, b, MmadParams(16, 16, <<4096|16>>, 0, false, true)); // !")
plant("bad-argument", "unitFlag", "Mmad(c, a, b, flagged(sizes, <<1|2>>)); // !")
plant("bad-argument", "srcDValue is 0", "DataCopy(l1, xGm, Nd2NzParams(1, 1, 16, 0, <<0|16>>, 16, 1, 0)); // !")
plant("bad-argument", "channelSize is 18", windows("p.channelSize = p.kExtension = <<18|20>>") + " // !")
plant("bad-argument", "kStartPt is 8", windows("p.kExtension = 16; p.kStartPt = <<8|16>>") + " // !")
plant("bad-argument", "nSize is 24", "Fixpipe<float, float, <<CFG_NZ|CFG_ROW_MAJOR>> >(zGm, c, {24, 16, 32, 32, false}); // !")
plant("bad-argument", "tensor of scales", "GlobalTensor<int8_t> bytes; bytes.SetGlobalBuffer((int8_t*)z); Fixpipe(bytes, c, {32, 32, 32, 32, false, <<VQF322B8_PRE|QF322B8_PRE>>}); // !")

plant("overlap", "32 rows overlap", "DataCopy(l1, xGm, Nd2NzParams(1, 32, 32, 0, 32, <<16|32>>, 1, 0)); // !")
plant("overlap", "only 31 apart", "Fixpipe(zGm, c, {32, 32, 32, <<31|32>>, false}); // !")
plant("overlap", "strips of 64 blocks", "Fixpipe<float, float, CFG_NZ>(zGm, c, {32, 32, 32, <<32|64>>, false}); // !")

plant("unsupported", "Mmad", "Mmad(c.ReinterpretCast< <<half|float>> >(), a, b, sizes); // !")
plant("unsupported", "NoQuant", "Fixpipe(xGm, c, {32, 32, 32, 32, false, <<NoQuant|F322F16>>}); // !")
plant("unsupported", "only 16-bit", "using T = <<float|half>>; LoadData(a.ReinterpretCast<T>(), l1.ReinterpretCast<T>(), {0, 1, 1, 0, 0, true, 0}); // !")
plant("unsupported", "no way from L1 to L0A", "<<DataCopy(a, l1, 256)|LoadData(a, l1, one)>>; // !")
plant("unsupported", "needs a vector core", "LocalTensor<half> ub(At::VECCALC, 0, 16); <<Duplicate(ub, half(0), 16)|>>; // !")

plant("uninitialised", "of c to", "LoadData(a, <<raw1|l1>>, four); ALL; Mmad(c, a, b, sizes);" + STORE)
plant("uninitialised", "of c to", "LoadDataWithTranspose(b, <<raw1|l1>>, {0, 1, 1, 0, 0}); ALL; Mmad(c, a, b, sizes);" + STORE)
plant("uninitialised", "of c to", windows("<<l1 = raw1|>>") + "ALL; Mmad(c, a, b, sizes);" + STORE)
plant("uninitialised", "of c to", "Mmad(c, a, <<rawB|b>>, sizes);" + STORE)
plant("uninitialised", "of c to", "<<|DataCopy(bias, l1.ReinterpretCast<float>(), 32);>> ALL; Mmad(c, a, b, bias, sizes);" + STORE)
plant("uninitialised", "of rawC to", "Mmad(c = rawC, a, b, <<more|sizes>>);" + STORE)
# Rows that were never loaded spoil only their own results.
plant("uninitialised", "byte 1280 of c", """DataCopy(raw1, xGm, Nd2NzParams(1, 20, 16, 0, 16, 32, 1, 0)); ALL; LoadData(a, raw1, four); ALL;
      Mmad(c, a, b, MmadParams(32, 16, 16, 0, false, true)); ALL;
      Fixpipe(zGm, c, {16, <<21|20>>, 32, 16, false}); // !""")
plant("uninitialised", "of raw1 to", """Fixpipe<half, float, CFG_NZ>(raw1, <<rawC|c>>, {32, 32, 32, 32, false, F322F16}); ALL;
      DataCopy(xGm, raw1, 1024); // !""")
plant("uninitialised", "scales", "GlobalTensor<int8_t> bytes; bytes.SetGlobalBuffer((int8_t*)z); Fixpipe(bytes, c, <<raw1|l1>>.ReinterpretCast<uint64_t>(), {32, 32, 32, 32, false, VQF322B8_PRE}); // !")
plant("uninitialised", "indices", """auto bytes = b.ReinterpretCast<int8_t>(); <<|LoadDataWithSparse(bytes, l1.ReinterpretCast<int8_t>(), l1.ReinterpretCast<uint8_t>(), one);>> ALL;
      MmadWithSparse(c.ReinterpretCast<int32_t>(), a.ReinterpretCast<int8_t>(), bytes, MmadParams(16, 16, 64, 0, false, true)); // !""")

TO_L1 = "Fixpipe<half, float, CFG_NZ>(l1, c, {32, 32, 32, 32, false, F322F16})"
for first, event, second in [
    ("DataCopy(l1, xGm, 1024)", "MTE2_MTE1", "LoadData(a, l1, four)"),
    ("LoadData(a, l1, four)", "MTE1_MTE2", "DataCopy(l1, xGm, Nd2NzParams(1, 32, 32, 0, 32, 32, 1, 0))"),
    (windows(""), "MTE1_M", "Mmad(c, a, b, sizes)"),
    ("DataCopy(bias, l1.ReinterpretCast<float>(), 32)", "MTE1_M", "Mmad(c, a, b, bias, sizes)"),
    ("Mmad(c, a, b, sizes)", "M_MTE1", "LoadData(b, l1, four)"),
    ("LoadData(a, xGm, four)", "MTE2_M", "Mmad(c, a, b, sizes)"),
    ("Mmad(c, a, b, sizes)", "M_MTE2", "LoadData(a, xGm, four)"),
    ("Mmad(c, a, b, sizes)", "M_FIX", "Fixpipe(zGm, c, rows)"),
    ("Fixpipe(zGm, c, rows)", "FIX_M", "Mmad(c, a, b, sizes)"),
    ("Fixpipe(zGm, c, rows)", "FIX_MTE2", "DataCopy(l1.ReinterpretCast<float>(), zGm, 8)"),
    (TO_L1, "FIX_MTE1", "LoadData(a, l1, four)"),
    ("LoadData(a, l1, four)", "MTE1_FIX", TO_L1),
    ("Fill(l1, InitConstValueParams<half>{1, 1, 0, 0})", "MTE2_MTE3", "DataCopy(xGm, l1, 16)"),
]:
    source, waiter = event.split("_")
    plant("missing-sync", f"pipe {waiter} wait for pipe {source}$", f"{first}; <<|SYNC({event});>>\n{second}; // !")
plant("missing-sync", "its own earlier work", "Mmad(c, a, b, sizes); <<|PipeBarrier<PIPE_M>();>>\nMmad(c, a, b, more); // !", auto_sync=False)
plant("missing-sync", "its own earlier work", "Fixpipe(zGm, c, rows); <<|PipeBarrier<PIPE_FIX>();>>\nFixpipe(zGm, c, rows); // !")

plant("missing-sync", "FIX wait for pipe M", "Mmad(c, a, b, flagged(sizes, 3));\nFixpipe(zGm, c, flagged(rows, <<0|3>>)); // !")
plant("deadlock", "no earlier Mmad", "Mmad(c, a, b, flagged(sizes, <<2|3>>));\nFixpipe(zGm, c, flagged(rows, 3)); // !")
plant("deadlock", "no earlier Fixpipe", """Mmad(c, a, b, flagged(sizes, 3)); Fixpipe(zGm, c, flagged(rows, <<2|3>>));
      Mmad(c, a, b, flagged(sizes, 2)); // !""")
plant("deadlock", "no earlier Fixpipe", """Mmad(c, a, b, flagged(sizes, 3)); Fixpipe(zGm, c, flagged(FixpipeParamsV220(16, 32, 32, 16, false), 3));
      ALL; <<|SetFixPipeConfig(bias, true);>>
      Mmad(c, a, b, flagged(sizes, 2)); // !""")
plant("deadlock", "M_FIX 1", "SetFlag<HardEvent::M_FIX>(0); WaitFlag<HardEvent::M_FIX>(<<1|0>>); // !")
plant("queue-misuse", "FIX_M 0", "SetFlag<HardEvent::FIX_M>(0); // !\n<<|WaitFlag<HardEvent::FIX_M>(0);>>")
plant("core-race", "Cube core 0 writes with Fixpipe", "Fixpipe(zGm[block_idx * <<8|16>>], c, {16, 32, 32, 32, false}); // !", blocks=2)
plant("core-race", "Cube core 0", "<<|SetAtomicAdd<float>();>> Fixpipe(zGm, c, rows); // !", blocks=2)
# fmt: on


@pytest.mark.parametrize("case", FAULTS.cases)
def test_a_planted_fault(case):
    FAULTS.check(case)


SMALL = FAULTS.add("STAGE; Mmad(c, a, b, sizes); Mmad(c, a, b, more); ALL; Fixpipe(zGm, c, rows);")


def test_small_products_need_no_barrier_with_the_compilers_synchronisation():
    x, z = FAULTS.arrays()
    profile = FAULTS.run(SMALL, [x, z])
    assert (z == 64).all() and profile.matrix_cycles == pytest.approx(3 * 8 / 20)
