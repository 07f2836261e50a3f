"""Every check catches a planted fault at its line, and lets the mended kernel pass.

In a snippet, `<<wrong|right>>` holds both versions, and `// !` marks the line to be reported.
"""
# The faults are a table, one to a line where they fit.
# ruff: noqa: E501

import re

import numpy as np
import pytest
from ascend_snippets import Snippets

from compiler_ops.targets.sim import Kernel, KernelFault

PRELUDE = """
#include <string.h>
#define SYNC(event) SetFlag<HardEvent::event>(0); WaitFlag<HardEvent::event>(0)
using Rows = DataCopyExtParams;
using Pad = DataCopyPadExtParams<float>;
constexpr auto TENSORS = SELMODE::VSEL_TENSOR_TENSOR_MODE;
struct Stage {
  TPipe pipe;
  TBuf<> aBuf, bBuf, rawBuf, extra;
  TQue<TPosition::VECIN, 1> in;
  TQue<TPosition::VECOUT, 1> out;
  GlobalTensor<float> xGm, zGm;
  LocalTensor<float> a, b, raw;  // `raw` is left uninitialised.
  Stage(float* x, float* z) {
    xGm.SetGlobalBuffer(x), zGm.SetGlobalBuffer(z);
    pipe.InitBuffer(aBuf, 1024);
    pipe.InitBuffer(bBuf, 1024);
    pipe.InitBuffer(rawBuf, 1024);
    pipe.InitBuffer(in, 2, 256);
    pipe.InitBuffer(out, 1, 256);
    a = aBuf.Get<float>(), b = bBuf.Get<float>(), raw = rawBuf.Get<float>();
    Duplicate(a, 1.f, 256), Duplicate(b, 0.f, 256);
    PipeBarrier<PIPE_ALL>();
  }
  void store(LocalTensor<float> t, int n) { PipeBarrier<PIPE_ALL>(); DataCopy(zGm, t, n); } // store
};
"""
STAGE = (
    "Stage s(x, z); auto a = s.a, b = s.b, raw = s.raw; auto xGm = s.xGm, zGm = s.zGm;"
    "auto bits = raw[128].ReinterpretCast<uint8_t>(); auto offsets = b.ReinterpretCast<uint32_t>();"
    "auto ints = b.ReinterpretCast<int32_t>(); auto halves = b.ReinterpretCast<half>();"
    "auto local = (float*)a.GetPhyAddr(); int core = block_idx; uint64_t kept;\n"
)
SNIPPETS = Snippets("float* x, float* z", "x, z", PRELUDE)
FAULTS = []


def plant(kind, message, code, buffer=None, core=0, **options):
    wrong, right = (
        SNIPPETS.add(STAGE + re.sub(r"<<(.*?)\|(.*?)>>", side, code) + "\n;")
        for side in (r"\1", r"\2")
    )
    case = (wrong, right, kind, message, buffer, core, "// !" in code, options)
    FAULTS.append(pytest.param(*case, id=f"{kind}-{len(FAULTS)}"))


def arrays():
    x = np.arange(256, dtype="f4")
    x.flags.writeable = False
    return [x, np.zeros(256, "f4")]


# fmt: off
plant("overflow", "needs 192800 bytes", "s.pipe.InitBuffer(s.extra, <<192769|192768>>); // !", "s.extra")
plant("overflow", "top 8192", """s.pipe.InitBuffer(s.extra, <<184608|184576>>);
      Select(a, offsets, a, a, TENSORS, 64); // !""", "s.extra")
plant("overflow", "from byte 196608", "LocalTensor<float> t(TPosition::VECIN, <<196608|196576>>, 8); // !", "t")
plant("overflow", "from byte 64", """LocalMemAllocator<> memory; memory.Alloc<float, 9>();
      auto big = memory.Alloc<TPosition::VECIN, half>(<<98273|98272>>); // !""", "big")

plant("out-of-bounds", "writes bytes 0 to 1027 of aBuf", "Duplicate(a, 0.f, <<257|256>>); // !", "aBuf")
plant("out-of-bounds", "reads bytes 896 to 1151 of bBuf",
      "Compare(bits, a, b[<<224|192>>], CMPMODE::LT, 64); // !", "bBuf")
plant("out-of-bounds", "of aBuf", "Abs(b, a, 64, 2, {1, 1, 8, <<25|24>>}); // !", "aBuf")
plant("out-of-bounds", "of aBuf", "Abs(b, a[<<256|248>>], 8); // !", "aBuf")
plant("out-of-bounds", "of x, which has 1024", "DataCopy(a, xGm[<<249|248>>], 8); // !", "x")
plant("out-of-bounds", "bytes -4 to 27 of z", "DataCopy(zGm[<<-1|0>>], a, 8); // !", "z")
plant("out-of-bounds", "GetValue reads", "a.GetValue(<<256|255>>); // !", "aBuf")
plant("out-of-bounds", "SetValue writes", "zGm.SetValue(<<256|255>>, 0); // !", "z")
plant("out-of-bounds", "load through a pointer", "z[0] = x[<<256|255>>]; // !", "x")
plant("out-of-bounds", "store through a pointer", "z[<<-1000|0>>] = 1; // !", "z")
plant("out-of-bounds", "of x", "float f = ((half*)x)[<<512|511>>]; z[0] = f; // !", "x")
plant("out-of-bounds", "bytes 0 to 1027", "memcpy(z, x, <<1028|1024>>); // !", "x")
plant("out-of-bounds", "bytes 0 to 1027", "memset(z, 0, <<1028|1024>>); // !", "z")
plant("out-of-bounds", "no buffer", "local[<<2000|200>>] = 1; // !")
plant("out-of-bounds", "in no array", "<<xGm = {};|>> DataCopy(a, xGm, 8); // !")
plant("out-of-bounds", "Get takes", "s.aBuf.GetWithOffset<float>(<<249|248>>, 32); // !", "aBuf")
plant("out-of-bounds", "Gather reads", "Gather(raw, a, offsets, <<1024|1020>>, 8); // !", "aBuf")
plant("out-of-bounds", "ReduceMax writes", "ReduceMax(b, a, raw[<<256|240>>], 256, true); // !", "rawBuf")
plant("out-of-bounds", "which has 0", "<<s.pipe.Reset();|>> Abs(a, a, 8); // !", "aBuf")
plant("read-only", "to x", "DataCopy(<<xGm|zGm>>, a, 8); // !", "x")
plant("read-only", "to x", "<<x|z>>[3] = 1; // !", "x")

plant("misaligned", "src0 starts at byte 4", "Add(b, a[<<1|8>>], a, 8); // !", "aBuf")
plant("misaligned", "dst starts at byte 16", "DataCopy(a[<<4|8>>], xGm, 8); // !", "aBuf")
plant("misaligned", "multiple of 8", "WholeReduceMax(b[<<1|2>>], a, 64, 1, 1, 1, 8); // !", "bBuf")
plant("misaligned", "multiple of 32", "BlockReduceSum(b[<<4|8>>], a, 1, 64, 1, 1, 8); // !", "bBuf")
plant("misaligned", "byte 16", "s.aBuf.GetWithOffset<float>(8, <<16|32>>); // !", "aBuf")
plant("misaligned", "counts bytes", "Gather(raw, a, offsets, <<2|4>>, 8); // !", "bBuf")
plant("misaligned", "global address",
      "xGm.SetGlobalBuffer((float*)((char*)x + <<2|4>>)); DataCopy(a, xGm, 8); // !", "x")
plant("misaligned", "pointer", "z[0] = *(float*)((char*)x + <<2|4>>); // !", "x")
plant("misaligned", "GetValue",
      "xGm.SetGlobalBuffer((float*)((char*)x + <<2|4>>)); xGm.GetValue(0); // !", "x")

plant("bad-argument", "repeatTime is 256", "Abs(b, a, 8, <<256|255>>, {1, 1, 0, 0}); // !")
plant("bad-argument", "repeatTime is 300", "WholeReduceSum(b, a, 8, <<300|255>>, 1, 1, 0); // !")
plant("bad-argument", "mask is 65", "Abs(b, a, <<65|64>>, 1, {}); // !")
plant("bad-argument", r"mask\[1\]", "uint64_t m[] = {1, <<1|0>>}; Abs(b, a, m, 1, {}); // !")
plant("bad-argument", "count is -1", "Abs(b, a, <<-1|0>>); // !")
plant("bad-argument", "stride is 65536", "WholeReduceSum(b, a, 8, 1, 1, 1, <<65536|65535>>); // !")
plant("bad-argument", "dstRepeatStride", "Duplicate(b, 0.f, 8, 1, 1, <<256|255>>); // !")
plant("bad-argument", "dstBlkStride is 0", "Abs(b, a, 64, 1, {<<0|1>>, 1, 8, 8}); // !", "bBuf")
plant("bad-argument", "blockCount is 4096", "DataCopyPad(a, xGm, Rows{<<4096|4095>>, 0, 0, 0, 0}, Pad{}); // !")
plant("bad-argument", "blockCount is 4096", "DataCopy(a, xGm, {<<4096|4095>>, 0, 0, 0}); // !")
plant("bad-argument", "blockLen is 2097152", "DataCopyPad(zGm, a, Rows{0, <<2097152|2097148>>, 0, 0, 0}); // !")
plant("bad-argument", "counts bytes", "DataCopyPad(zGm, a, Rows{1, <<7|28>>, 0, 0, 0}); // !")
plant("bad-argument", "rightPadding is 9", "DataCopyPad(a, xGm, Rows{1, 4, 0, 0, 0}, Pad{true, 0, <<9|8>>, 0}); // !")
plant("bad-argument", "leftPadding is 9", "DataCopyPad(a, xGm, Rows{1, 4, 0, 0, 0}, Pad{true, <<9|8>>, 0, 0}); // !")
plant("bad-argument", "only with 0", """GlobalTensor<int64_t> g; g.SetGlobalBuffer((int64_t*)x);
      DataCopyPad(a.ReinterpretCast<int64_t>(), g, Rows{1, 8, 0, 0, 0}, {true, 0, 1, <<1|0>>}); // !""", "aBuf")
plant("bad-argument", "tail is skipped", "Compare(bits, a, b, CMPMODE::LT, <<100|128>>); // !", "aBuf")
plant("bad-argument", "src1 is a scalar",
      "Select(a, offsets, a, 0.f, SELMODE::VSEL_TENSOR_<<TENSOR|SCALAR>>_MODE, 8); // !")
LONG = """s.pipe.InitBuffer(s.extra, 160000); auto t = s.extra.Get<float>(); auto h = s.extra.Get<half>();
      auto places = t[20000].ReinterpretCast<uint32_t>(); Duplicate(t, 0.f, 40000); PipeBarrier<PIPE_V>();"""
plant("bad-argument", "at most 16383, since its 260 whole repeats wrap to 4",
      LONG + "Gather(t, a, places, 0, <<16640|16383>>); // !", "s.extra")
plant("bad-argument", "at most 32767", LONG + "Gather(h, halves, places, 0, <<32768|20000>>); // !", "s.extra")
plant("bad-argument", "index of 16 bits", LONG + "ReduceMax(halves, h, h[70000], <<65537|65536>>, true); // !")
plant("bad-argument", "srcBaseAddr", "Duplicate(ints, 8, 8); Gather(raw, a, offsets, <<-4|4>>, 8); // !")
plant("bad-argument", "mask is 0", "GatherMask(b, a, 7, true, <<0|1>>, {1, 1, 8, 0}, kept); // !")
plant("bad-argument", "shift is 33", "ShiftLeft(ints, ints, <<33|32>>, 8); // !")
plant("bad-argument", "pattern is 8", "GatherMask(b, a, <<8|7>>, false, 0, {1, 1, 8, 0}, kept); // !")
plant("bad-argument", "never given memory", "LocalTensor<float> t<<|= b>>; Abs(t, a, 8); // !")
plant("bad-argument", "event id is 6",
      "SetFlag<HardEvent::V_S>(<<6|5>>); // !\nWaitFlag<HardEvent::V_S>(5);")
plant("bad-argument", "PIPE_S", "PipeBarrier<PIPE_<<S|V>>>(); // !")
plant("bad-argument", "buffers is 0", "s.pipe.InitBuffer(s.in, <<0|1>>, 32); // !")

plant("overlap", "without being identical", "Abs(a[<<8|64>>], a, 64); // !", "aBuf")
plant("overlap", "earlier repeat", "Abs(a[<<64|128>>], a, 128); // !", "aBuf")
plant("overlap", "earlier repeat", "Add(b, <<b, a|a, b>>, 64, 2, {1, 1, 1, 0, 0, 0}); // !", "bBuf")
plant("overlap", "Cast", "Cast(<<b, halves|halves, b>>, RoundMode::CAST_NONE, 256); // !", "bBuf")
plant("overlap", "Brcb", "Brcb(a, a[<<0|64>>], 1, {1, 8}); // !", "aBuf")
plant("overlap", "Gather", "Gather(a, a[<<0|8>>], offsets, 0, 8); // !", "aBuf")

plant("unsupported", "no Add for bfloat16",
      "auto t = b.ReinterpretCast< <<bfloat16_t|half>> >(); Add(t, t, t, 8); // !")
plant("unsupported", "has no Subs", "<<Subs|Adds>>(a, a, 1.f, 8); // !")
plant("unsupported", "has no Scatter", "<<Scatter|Gather>>(raw, a, offsets, 0, 8); // !")
plant("unsupported", "CAST_NONE for float32>int32", "Cast(ints, a, RoundMode::CAST_<<NONE|RINT>>, 8); // !")
plant("unsupported", "int32>float16",
      "<<|SetDeqScale(1);>> Cast(raw.ReinterpretCast<half>(), ints, RoundMode::CAST_NONE, 8); // !")
plant("unsupported", "only with CMPMODE::EQ", "Compare(bits, ints, ints, CMPMODE::<<LT|EQ>>, 64); // !")
plant("unsupported", "no Select for int32", "auto t = <<ints|b>>; Select(t, offsets, t, t, TENSORS, 8); // !")
plant("unsupported", "SetAtomicAdd for int64", "SetAtomicAdd<int<<64|32>>_t>(); // !")

# These have no mark: they are reported at the store.
plant("uninitialised", "byte 28 of bBuf to byte 28 of z",
      "Duplicate(raw, 1.f, <<7|8>>); Add(b, a, raw, 64); Exp(b, b, 64); s.store(b, 8)", "bBuf")
plant("uninitialised", "byte 12 of aBuf",
      "Duplicate(offsets, <<8u|0u>>, 8); Select(a, offsets, raw, a, TENSORS, 64); s.store(a, 64)", "aBuf")
plant("uninitialised", "byte 28 of aBuf", """Duplicate(raw, 1.f, <<7|8>>); Compare(bits, a, raw, CMPMODE::LT, 64);
      Select(a, bits, a, b, TENSORS, 64); s.store(a, 8)""", "aBuf")
plant("uninitialised", "byte 0 of aBuf", """auto mask = raw.ReinterpretCast<uint16_t>();
      <<Or|And>>(mask, mask, b.ReinterpretCast<uint16_t>(), 16);
      Select(a, mask, a, a, TENSORS, 64); s.store(a, 8)""", "aBuf")
plant("uninitialised", "bBuf", "Duplicate(raw, 1.f, 63); ReduceSum(b, raw, a, <<64|63>>); s.store(b, 8)", "bBuf")
plant("uninitialised", "byte 4 of bBuf",
      "Duplicate(raw, 1.f, 15); BlockReduceMax(b, raw, 1, <<16|15>>, 1, 1, 8); s.store(b, 8)", "bBuf")
plant("uninitialised", "bBuf", "Cast(halves, <<raw|a>>, RoundMode::CAST_NONE, 16); s.store(b, 8)", "bBuf")
plant("uninitialised", "rawBuf", "<<|Duplicate(raw, 0.f, 8);>> Axpy(raw, a, 2.f, 8); s.store(raw, 8)", "rawBuf")
plant("uninitialised", "aBuf", "Gather(a, <<raw|b>>, offsets, 0, 8); s.store(a, 8)", "aBuf")
plant("uninitialised", "aBuf", "Brcb(a, <<raw|b>>, 1, {}); s.store(a, 8)", "aBuf")
plant("uninitialised", "aBuf", "DataCopy(a, <<raw|b>>, 8); s.store(a, 8)", "aBuf")
plant("uninitialised", "byte 28 of aBuf",
      "DataCopyPad(a, xGm, Rows{1, 28, 0, 0, 0}, Pad{<<false|true>>, 0, 1, 0}); s.store(a, 8)", "aBuf")
plant("uninitialised", "aBuf", "Muls(a, a, 2 * raw.GetValue(0), <<8|0>>); s.store(a, 8)", "aBuf")
plant("uninitialised", "byte 28 of aBuf", "a.SetValue(<<7|8>>, raw.GetValue(0) + 1); s.store(a, 8)", "aBuf")
plant("uninitialised", "byte 28 of aBuf", "local[<<7|8>>] = raw.GetValue(0); s.store(a, 8)", "aBuf")
plant("uninitialised", "of out", """auto t = s.out.AllocTensor<float>(); Abs(t, a, 8); s.out.FreeTensor(t);
      t = s.out.AllocTensor<float>(); <<|Abs(t, a, 8);>> s.store(t, 8)""", "out")
plant("uninitialised", "comparison", """float value = <<raw|a>>.GetValue(0) * 2;
      if (value > 0) z[0] = 1; // !""", "rawBuf")
plant("uninitialised", "comparison", """half value = <<raw|a>>.ReinterpretCast<half>().GetValue(0);
      if (value > 0) z[0] = 1; // !""", "rawBuf")
plant("uninitialised", "global memory", "zGm.SetValue(0, <<raw|a>>.GetValue(0)); // !", "rawBuf")
plant("uninitialised", "global memory", "z[0] = <<raw|a>>.GetValue(0); // !", "rawBuf")
plant("uninitialised", "scalar unit", "if (<<bits|ints>>.GetValue(0)) z[0] = 1; // !", "rawBuf")
plant("uninitialised", "scalar unit", "z[0] = local[<<512|0>>]; // !", "rawBuf")
plant("uninitialised", "an address", "Gather(a, b, <<raw|b>>.ReinterpretCast<uint32_t>(), 0, 8); // !", "rawBuf")
plant("uninitialised", "pattern",
      "GatherMask(a, a, <<raw|b>>.ReinterpretCast<uint32_t>(), false, 0, {1, 1, 8, 0}, kept); // !", "rawBuf")
plant("uninitialised", "stores", "SetAtomicAdd<float>(); DataCopy(zGm, <<raw|a>>, 8); // !", "rawBuf")

WORK = {  # For each pipe, something that reads `a` and something that writes it.
    "V": ("Abs(b, a, 8)", "Duplicate(a, 2.f, 8)"),
    "S": ("a.GetValue(7)", "a.SetValue(7, 2)"),
    "MTE2": (None, "DataCopy(a, xGm, 8)"),
    "MTE3": ("DataCopy(zGm, a, 8)", None),
}
AUTOMATIC = []
for first, (first_read, first_write) in WORK.items():
    for second, (read, write) in WORK.items():
        for earlier, later in ((first_write, read), (first_write, write), (first_read, write)):
            if not earlier or not later or first == second == "S":
                continue
            mend = f"PipeBarrier<PIPE_{first}>()" if first == second else f"SYNC({first}_{second})"
            is_automatic = "S" in (first, second) or first == second == "V"
            plant("missing-sync", f"pipe {second} wait for " + ("its own" if first == second else f"pipe {first}"),
                  f"{earlier}; <<|{mend};>>\n{later}; // !", "aBuf", auto_sync=not is_automatic)
            if is_automatic:
                AUTOMATIC.append(FAULTS[-1].values[0])
plant("missing-sync", "pipe S wait for pipe V", """WholeReduceSum(a, b, 64, 1, 1, 1, 8);
      <<PipeBarrier<PIPE_V>()|SYNC(V_S)>>; a.GetValue(0); // !""", "aBuf", auto_sync=False)
plant("missing-sync", "CreateVecIndex writes .* pipe S wait for pipe V", """Abs(b, a, 8);
      <<PipeBarrier<PIPE_V>()|SYNC(V_S)>>; CreateVecIndex(a, 0.f, 64); // !""", "aBuf", auto_sync=False)
plant("missing-sync", "pipe S wait for pipe MTE3", """DataCopy(zGm, a, 8);
      SYNC(<<MTE3_V|MTE3_S>>); CreateVecIndex(a, 0.f, 64); // !""", "aBuf", auto_sync=False)
plant("missing-sync", "pipe MTE3 wait for pipe S", """CreateVecIndex(a, 0.f, 8);
      <<|SYNC(V_MTE3);>> DataCopy(zGm, a, 8); // !""", "aBuf", auto_sync=False)
plant("missing-sync", "pipe MTE3 wait for pipe V",
      "ReduceMax(b, a, raw, <<64|65>>, true); DataCopy(zGm, b, 8); // !", "bBuf")
plant("missing-sync", "through a pointer", "Abs(a, b, 8); <<|SYNC(V_S);>> z[0] = local[0]; // !", "aBuf")
plant("missing-sync", "byte 28 of aBuf", """for (int i = 0; i < 8; ++i) { local[i] = 0; if (i == 6) { SYNC(S_V); } }
      Abs(b, a, <<8|7>>); // !""", "aBuf")
plant("missing-sync", "byte 0 of z", "DataCopy(zGm, a, 8); <<|SYNC(MTE3_MTE2);>> DataCopy(b, zGm, 8); // !", "z")
plant("missing-sync", "its own", "DataCopy(zGm, a, 8); DataCopy(zGm[<<7|8>>], a, 8); // !", "z")
plant("missing-sync", "pipe MTE2", """SetFlag<HardEvent::MTE2_V>(0); DataCopy(a, xGm, 8);
      WaitFlag<HardEvent::MTE2_V>(0); <<|SYNC(MTE2_V);>> Abs(b, a, 8); // !""", "aBuf")
plant("missing-sync", "pipe MTE3 wait for pipe MTE2",
      "DataCopy(a, xGm, 8); <<|SYNC(MTE2_V);>> SYNC(V_MTE3); DataCopy(zGm, a, 8); // !", "aBuf")
plant("missing-sync", "byte 32 of aBuf",
      "DataCopy(a[<<8|16>>], xGm, 8); Abs(b, a, 8, 3, {1, 1, 1, <<1|3>>}); // !", "aBuf")
plant("missing-sync", "pipe V wait for pipe MTE2", """auto t = s.in.AllocTensor<float>(); DataCopy(t, xGm, 8);
      <<|s.in.EnQue(t); s.in.DeQue<float>();>> Abs(a, t, 8); // !""", "in")
plant("missing-sync", "pipe V wait for pipe MTE3", """auto t = s.out.AllocTensor<float>(); Abs(t, a, 8);
      s.out.EnQue(t); s.out.DeQue<float>(); DataCopy(zGm, t, 8);
      <<|s.out.FreeTensor(t); t = s.out.AllocTensor<float>();>> Abs(t, a, 8); // !""", "out")
plant("missing-sync", "pipe MTE3 wait for pipe MTE2", """
      <<TQue<TPosition::VECIN, 1>|TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> >> q;
      s.pipe.InitBuffer(q, 1, 32); auto t = q.AllocTensor<float>(); DataCopy(t, xGm, 8);
      q.EnQue(t); q.DeQue<float>(); DataCopy(zGm, t, 8); // !""", "q")

TAKE = "auto t = s.in.AllocTensor<float>();"
plant("queue-misuse", "in is empty", f"{TAKE} <<|s.in.EnQue(t);>> s.in.DeQue<float>(); // !", "in")
plant("queue-misuse", "depth is 1", f"""{TAKE} s.in.EnQue(t); <<|s.in.DeQue<float>();>>
      s.in.EnQue(s.in.AllocTensor<float>()); // !\ns.in.DeQue<float>()""", "in")
plant("queue-misuse", "none of the 2", f"""{TAKE} s.in.AllocTensor<float>(); <<|s.in.FreeTensor(t);>>
      s.in.AllocTensor<float>(); // !""", "in")
plant("queue-misuse", "already freed", f"{TAKE} <<s.in.FreeTensor(t);|>> s.in.FreeTensor(t); // !", "in")
plant("queue-misuse", "already enqueued", f"{TAKE} <<s.in.EnQue(t);|>> s.in.FreeTensor(t); // !", "in")
plant("queue-misuse", "does not belong", f"{TAKE} s.<<out|in>>.FreeTensor(t); // !", "out")
plant("queue-misuse", "never dequeued", f"{TAKE} s.in.EnQue(t); // !\n<<|s.in.DeQue<float>()>>", "in")
plant("queue-misuse", "no InitBuffer", "<<|s.pipe.InitBuffer(s.extra, 32);>> s.extra.Get<float>(); // !")
plant("queue-misuse", "9 queue buffers",
      "TQue<TPosition::VECIN, 1> q; s.pipe.InitBuffer(q, <<7|6>>, 32); // !", "q")
plant("queue-misuse", "65 buffers",
      "TBuf<> t[59]; for (int i = 0; i < <<59|58>>; ++i) s.pipe.InitBuffer(t[i], 32); // !", "t[i]")
plant("queue-misuse", "second TPipe", "<<|s.pipe.Destroy();>> TPipe other; // !")
plant("queue-misuse", "sets V_S 0 again", "<<SetFlag<HardEvent::V_S>(0);|>>\nSYNC(V_S); // !")
plant("queue-misuse", "leak", "SetFlag<HardEvent::V_S>(1); // !\n<<|WaitFlag<HardEvent::V_S>(1)>>")
plant("queue-misuse", "all 6 ids",
      "for (int i = 0; i < <<7|6>>; ++i) GetTPipePtr()->AllocEventID<HardEvent::V_S>(); // !")
plant("queue-misuse", "not allocated",
      "s.pipe.ReleaseEventID<HardEvent::V_S>(s.pipe.<<Fetch|Alloc>>EventID<HardEvent::V_S>()); // !")
plant("deadlock", "MTE2_V 1", "SetFlag<HardEvent::MTE2_V>(0); WaitFlag<HardEvent::MTE2_V>(<<1|0>>); // !")

TWO = {"core": 1, "blocks": 2}
plant("core-race", "byte 24 of z, which core 0 writes",
      "DataCopyPad(zGm[core * <<6|7>>], a, Rows{1, 28, 0, 0, 0}); // !", "z", **TWO)
plant("core-race", "core 0 writes", "if (core) DataCopy(a, zGm[<<0|8>>], 8); else DataCopy(zGm, a, 8); // !", "z", **TWO)
plant("core-race", "core 0 reads", """DataCopy(a, zGm, 8); SYNC(MTE2_MTE3);
      if (core) DataCopy(zGm[<<0|8>>], a, 8); // !""", "z", **TWO)
plant("core-race", "core 0 adds to",
      "if (<<!core|true>>) SetAtomicAdd<float>(); DataCopy(zGm, a, 8); // !", "z", **TWO)
plant("core-race", "64-byte line", "zGm.SetValue(core * <<15|16>>, 1); // !", "z", **TWO)
plant("core-race", "64-byte line", "z[core * <<1|16>>] = 1; // !", "z", **TWO)
plant("core-race", "64-byte line", "if (core) z[<<8|16>>] = 1; else DataCopy(zGm, a, 8); // !", "z", **TWO)
plant("core-race", "64-byte line", "if (core) DataCopy(zGm[<<8|16>>], a, 8); else z[0] = 1; // !", "z", **TWO)

plant("crash", "Segmentation", "float* p = <<nullptr|z>>; p[0] = 1; // !")
plant("crash", "crashed", "struct R { static int go(int n) { return n ? go(n - 1) + 1 : 0; } }; R::go(<<-1|9>>); // !")
plant("timeout", "endless", "for (int i = 0; i < 8; i += <<0|1>>) a.GetValue(i); // !", timeout=0.2)

# A DataCopy that rounds its count down, over data that is stale but initialised.
ALL = "PipeBarrier<PIPE_ALL>();"
DROPS = "DataCopy at line \\d+ moves 16 of its 23 elements"
plant("uninitialised", f"byte 64 of aBuf.*{DROPS}", f"DataCopy(a, xGm, <<23|24>>); {ALL} Abs(a, a, 23); s.store(a, 24);", "aBuf")
plant("uninitialised", f"byte 64 of bBuf.*{DROPS}", "DataCopy(b, a, 23); s.store(b, <<24|16>>);", "bBuf")
plant("uninitialised", f"the caller gets byte 64 of z.*{DROPS}", f"""DataCopy(zGm, a, 23); {ALL} // !
      <<|DataCopy(zGm[15], a, 8);>>""", "z", core=None)
plant("uninitialised", f"byte 64 of bBuf.*{DROPS}", f"DataCopy(zGm, a, 23); {ALL} DataCopy(b, zGm, 24); <<|{ALL} Abs(b, a, 24);>> s.store(b, 24);", "bBuf")

DENSE = "{1, 1, 8, 8}"
LISTS = "MrgSortSrcList<float> l(a, a[16], a[32], a[48]); uint16_t n[] = {8, 8, 8, 8};"
BLOCKS = "LocalTensor<float> to[16], from[16]; for (int i = 0; i < 16; ++i) to[i] = b[8 * i], from[i] = a[8 * i];"
WORK = "raw.ReinterpretCast<uint8_t>()"
plant("bad-argument", "SetMaskCount at line", f"SetMaskCount(); <<|SetMaskNorm();>> Abs(b, a, 64, 1, {DENSE}); // !")
plant("bad-argument", "len is 65", "SetVectorMask<float>(<<65|64>>); // !")
plant("bad-argument", "half of a byte", "Cast(a.ReinterpretCast<int4b_t>(), halves, RoundMode::CAST_RINT, <<7|8>>); // !", "aBuf")
plant("bad-argument", "validBit is 5", f"{LISTS} MrgSort(b, l, {{n, false, <<5|7>>, 1}}); // !")
plant("bad-argument", "repeats only on four", f"{LISTS} MrgSort(b, l, {{n, <<true|false>>, 15, 2}}); // !", "bBuf")
plant("bad-argument", "whole burst", "SliceInfo to[] = {{0, 7, 0, 1, 8}}, from[] = {{1, <<9|8>>, 0, 1, 20}}; DataCopy(a, xGm, to, from); // !")
plant("bad-argument", "multiple of 16", "DataCopy(zGm, a, Nz2NdParamsFull{1, 2, <<8|16>>, 1, 2, 16, 1}); // !")
plant("bad-argument", "4 elements in src and 5", "uint32_t to[] = {5, 8}, from[] = {<<4|5>>, 1}; Broadcast<float, 2, 1>(b, a, to, from); // !")
plant("overflow", "its pool has 32 left", "TBufPool<TPosition::VECIN> pool; s.pipe.InitBufPool(pool, 32); pool.InitBuffer(s.extra, <<33|32>>); // !")
plant("queue-misuse", "declared for 4", """TBufPool<TPosition::VECIN> pool; s.pipe.InitBufPool(pool, 256);
      pool.InitBuffer(s.in, <<5|4>>, 32); // !""", "s.in")
plant("out-of-bounds", "Abs reads", f"SetMaskCount(); SetVectorMask<float>(0, <<257|256>>); Abs<float, false>(b, a, 0, 1, {DENSE}); // !", "aBuf")
plant("out-of-bounds", "Sort32 writes", "Sort32(raw, a, offsets, <<5|4>>); // !", "rawBuf")
plant("out-of-bounds", "DataCopy writes", "Sort<float, true>(raw, a, offsets, b[<<136|128>>], 2); // !", "bBuf")
plant("out-of-bounds", "TransDataTo5HD reads", f"{BLOCKS} TransDataTo5HD(to, from, {{0, 0, 2, 16, <<17|16>>}}); // !", "aBuf")
plant("out-of-bounds", "Transpose writes", f"Transpose(b, a, {WORK}, {{1, 1, 1, 8, TransposeType::TRANSPOSE_<<NCHW2NHWC|TYPE_NONE>>}}); // !", "rawBuf")
plant("out-of-bounds", "Gatherb reads", "Duplicate(offsets, <<1024u|992u>>, 8); Gatherb(raw, a, offsets, 1, {}); // !", "aBuf")
plant("out-of-bounds", "operator", "a(<<256|255>>) = 2; // !", "aBuf")
plant("out-of-bounds", "SPM buffer", "s.pipe.InitSpmBuffer(zGm, 64); s.pipe.WriteSpmBuffer(a, <<24|16>>); // !", "aBuf")
plant("out-of-bounds", "Sum reads", "Sum(b, a, {<<33|32>>, 8, 8}); // !", "aBuf")
plant("out-of-bounds", "DumpTensor reads", "DumpTensor(a, 0, <<257|256>>); // !", "aBuf")
plant("misaligned", "Gatherb: offset 0 is 4", "Duplicate(offsets, <<4u|32u>>, 8); Gatherb(raw, a, offsets, 1, {}); // !", "bBuf")
plant("misaligned", "PairReduceSum: dst", "PairReduceSum(b[<<4|8>>], a, 1, 64, 1, 1, 8); // !", "bBuf")
plant("misaligned", "MrgSort: src2", f"{LISTS} l.src2 = a[<<17|18>>]; MrgSort(b, l, {{n, false, 3, 1}}); // !", "aBuf")
plant("misaligned", "28 bytes apart", "uint32_t n[] = {2, 7}; ReduceMax<float, Pattern::Reduce::AR>(b, a, n, <<false|true>>); // !")
plant("overlap", "MrgSort: dst overlaps", f"{LISTS} MrgSort(a[<<56|64>>], l, {{n, false, 15, 1}}); // !", "aBuf")
plant("overlap", "Copy: in repeat 0", "Copy(a[<<8|64>>], a, 64, 1, {1, 1, 8, 8}); // !", "aBuf")
plant("overlap", "Transpose", "Transpose(halves[<<16|256>>], halves); // !", "bBuf")
plant("overlap", "work tensor overlaps", "Tanh(b, a, <<a|raw>>.ReinterpretCast<uint8_t>(), 8); // !", "aBuf")
plant("unsupported", "scalar Cast", "Cast<float, int32_t, RoundMode::CAST_<<TRUNC|RINT>> >(1.5f); // !")
plant("uninitialised", "compare register", "<<|Compare(a, b, CMPMODE::LT, 64, {});>> GetCmpMask(bits); // !")
plant("uninitialised", "SetDeqScale first", "<<|SetDeqScale(half(1));>> AddDeqRelu(a.ReinterpretCast<half>(), ints, ints, 8); // !")
plant("uninitialised", "has not been made", "<<|ReduceSum(b, a, raw, 8);>> GetAccVal<float>(); // !")
plant("uninitialised", "byte 0 of bBuf", "Abs(raw, a, <<31|32>>); Sort32(b[64], raw, offsets, 1); Abs(b, b[64], 8); s.store(b, 8);", "bBuf")
plant("uninitialised", "byte 60 of bBuf", f"{BLOCKS} from[15] = <<raw|a>>; TransDataTo5HD(to, from, {{}}); s.store(b, 16);", "bBuf")
plant("uninitialised", "byte 4 of bBuf", "Abs(raw, a, <<15|16>>); Sum(b, raw, {2, 8, 8}); s.store(b, 8);", "bBuf")
plant("uninitialised", "byte 0 of bBuf", "Erf(raw, a, b.ReinterpretCast<uint8_t>(), 8); s.store(<<b|raw>>, 8);", "bBuf")
plant("missing-sync", "Sort32 reads", "DataCopy(a, xGm, 32); <<|SYNC(MTE2_V);>> Sort32(raw, a, offsets, 1); // !", "aBuf")
plant("missing-sync", "SoftMax reads", "DataCopy(a, xGm, 32); <<|SYNC(MTE2_V);>> SoftMax(b, a, {4, 8}); // !", "aBuf")
plant("missing-sync", "InitOutput at", f"InitOutput(zGm, 8); <<|{ALL}>> DataCopy(zGm, a, 8); // !", "z")
plant("core-race", "InitOutput writes", "InitOutput(zGm, 8, <<core|1>>); // !", "z", core=1, blocks=2)
plant("crash", "`core == 1` failed: it is 0", 'ascendc_assert(core == <<1|0>>, "it is %d", core); // !')
plant("bad-argument", "TopK: k is 21", "TopK(raw, ints, a, ints, {}, <<21|20>>, {}, {1, 32, 20}); // !")
plant("unsupported", "to L1 is not simulated", "DataCopy(b, a, <<Nd2NzParams()|8>>); // !")
plant("crash", "called Trap", "if (<<1|0>>) Trap(); // !")
# fmt: on


@pytest.mark.parametrize("wrong, right, kind, message, buffer, core, is_marked, options", FAULTS)
def test_a_planted_fault(wrong, right, kind, message, buffer, core, is_marked, options):
    args = arrays()
    with pytest.raises(KernelFault) as caught:
        SNIPPETS.run(wrong, args, **options)
    (finding,) = caught.value.findings
    line = SNIPPETS.line_in(wrong, "// !") if is_marked else STORE_LINE
    assert (finding.kind, finding.file, finding.line) == (kind, "snippets.cpp", line), finding
    assert (finding.core, finding.buffer) == (core, buffer)
    assert re.search(message, finding.message), finding
    assert f"snippets.cpp:{line}: {kind}" in str(caught.value)
    assert not args[1].any()
    assert SNIPPETS.run(right, args, **options).findings == ()


STORE_LINE = next(i for i, line in enumerate(SNIPPETS.lines, 1) if line.endswith("// store"))


@pytest.mark.parametrize(
    "wrong, kind, options", [(f.values[0], f.values[2], f.values[7]) for f in FAULTS]
)
def test_carrying_on_reports_the_same_fault_and_no_crash(wrong, kind, options):
    try:
        findings = SNIPPETS.run(wrong, arrays(), carry_on=True, **options).findings
    except KernelFault as fault:
        findings = fault.findings
    assert findings[0].kind == kind
    assert "crash" not in [finding.kind for finding in findings[1:]]


@pytest.mark.parametrize("snippet", AUTOMATIC)
def test_the_compiler_supplies_some_synchronisation(snippet):
    assert SNIPPETS.run(snippet, arrays(), auto_sync=True).findings == ()


WRAPS = SNIPPETS.add(
    STAGE + "for (int i = 0; i < 3; ++i) Abs(b, a, 8, 257, {1, 1, 1, 1});\ns.store(b, 16);"
)


def test_carrying_on_shows_that_257_repeats_are_one():
    x, z = arrays()
    (finding,) = SNIPPETS.run(WRAPS, [x, z], blocks=1, carry_on=True).findings
    assert finding.kind == "bad-argument"
    assert z[:16].tolist() == [1] * 8 + [0] * 8


CONVERSIONS = """#include "kernel_operator.h"
using Count = uint32_t;
typedef Count Length;
struct Tiling {
  uint16_t rows;
  float share;
  __aicore__ Tiling(uint64_t n) : rows(n), share(n) {}  // !
};
template <class T> __aicore__ inline T whole(float x) { return x; }  // !
template <class T> __aicore__ inline float real(T n) { return n; }
float on_the_host(size_t n) { return n; }
extern "C" __global__ __aicore__ void k(float* z, Length n, uint8_t byte, bool flag, int count) {
  z[0] = 1.f / n;  // !
  z[1] = static_cast<float>(byte);  // !
  z[2] = float(flag);  // !
  z[3] = half(n);  // !
  z[4] = [&] { return float(Tiling(n).rows); }();  // !
  n = z[5];  // !
  n = whole<uint32_t>(z[6]) + whole<int>(z[7]);
  z[8] = float(int64_t(n)) + float(int(byte)) + (flag ? 1.f : 0.f) + half(count) + real(count);
  n = uint32_t(int64_t(z[9])), flag = z[10] != 0;
}"""


def test_scalar_conversions_between_floats_and_unsigned_integers_do_not_compile():
    with pytest.raises(KernelFault, match="go through a signed integer") as caught:
        Kernel(CONVERSIONS, entry="k", chip="ascend", name="a b.cpp")
    lines = [n for n, line in enumerate(CONVERSIONS.splitlines(), 1) if line.endswith("// !")]
    found = [(finding.kind, finding.file, finding.line) for finding in caught.value.findings]
    assert found == [("unsupported", "a b.cpp", line) for line in lines]
