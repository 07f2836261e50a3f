"""Cores that wait for each other: what they then see, and a planted fault for each check."""
# The faults are a table, one to a line where they fit.
# ruff: noqa: E501

import numpy as np
import pytest
from planted import Faults

from compiler_ops.targets.sim import Kernel, KernelFault

PRELUDE = """
#define ALL PipeBarrier<PIPE_ALL>()
using At = TPosition;
// Each core has a line of 32 words in `data`, and one in `seen`. `flags` starts as zeros.
#define STAGE \\
  GlobalTensor<int32_t> data, flags, seen; \\
  data.SetGlobalBuffer(x), flags.SetGlobalBuffer(w), seen.SetGlobalBuffer(z); \\
  LocalTensor<int32_t> ub(At::VECCALC, 0, 32), spare(At::VECCALC, 128, 64); \\
  int core = GetBlockIdx(), cores = GetBlockNum() * GetSubBlockNum(), next = (core + 1) % cores
#define PUT(to, value) Duplicate(ub, int32_t(value), 32), ALL, DataCopy(to, ub, 32)
#define WRITE PUT(data[32 * core], 10 + core)
#define READ(other) ALL, DataCopy(ub, data[32 * (other)], 32), ALL, DataCopy(seen[32 * core], ub, 32)
"""


def arrays():
    return list(np.zeros((3, 2048), "int32"))


def suite(qualifier):
    return Faults("int32_t* x, int32_t* w, int32_t* z", "x, w, z", PRELUDE, qualifier, arrays)


VECTOR, MIXED = suite("__mix__(0, 1)"), suite("__mix__(1, 2)")


def plant(kind, message, code, blocks=3, into=VECTOR):
    into.plant(kind, message, "STAGE;\n" + code, blocks=blocks)


RAISE = "ALL; PUT(flags[32 * core], 1); ALL;"
WAITS = {
    "SyncAll": "SyncAll();",
    "SyncAll in software": "SyncAll(flags, spare);",
    "flags": "CrossCoreSetFlag<0, PIPE_MTE3>(4); CrossCoreWaitFlag(4);",
    "IBSet": "IBSet(flags, spare, core, 1); IBWait(flags, spare, next, 1);",
    "GroupBarrier": "GroupBarrier<PipeMode::MTE3_MODE> all((GM_ADDR)w, 3, 3); all.Arrive(core); all.Wait(core);",
    "a spin on GetValue": RAISE + "while (!flags.GetValue(32 * next)) {}",
    "a spin on a pointer": "ALL; w[32 * core] = 1; while (!((volatile int32_t*)w)[32 * next]) {}",
    "a spin past the cache": "ALL; WriteGmByPassDCache(w + core, 1); while (!ReadGmByPassDCache(w + next)) {}",
    "a spin on a copy": RAISE
    + "do { DataCopy(spare, flags[32 * next], 8); ALL; } while (!spare.GetValue(0));",
    "a spin that counts": RAISE + "for (int tries = 0; !flags.GetValue(32 * next); ++tries) {}",
    "a spin on a sum": "ALL; SetAtomicAdd<int32_t>(); PUT(flags, 1); SetAtomicNone(); ALL; while (flags.GetValue(0) < 3) {}",
}
EXCHANGES = {
    name: VECTOR.add(f"STAGE; WRITE;\n{wait}\nREAD(next);") for name, wait in WAITS.items()
}


@pytest.mark.parametrize("name", EXCHANGES)
def test_each_core_sees_what_the_next_wrote_before_the_wait(name):
    data, flags, seen = arrays()
    full = VECTOR.run(EXCHANGES[name], [data, flags, seen], 3)
    assert seen[:128:32].tolist() == [11, 12, 10, 0]
    assert VECTOR.run(EXCHANGES[name], arrays(), 3, estimate_only=True).cycles == full.cycles


IN_TURN = VECTOR.add("""STAGE; InitDetermineComputeWorkspace(flags, spare);
    for (int round = 0; round < 2; ++round) {
      WaitPreBlock(flags, spare); z[0] = z[0] * 10 + core + 1; NotifyNextBlock(flags, spare);
    }""")
LATE = VECTOR.add("""STAGE; if (core == 2) for (int i = 0; i < 5000; ++i) {}
    SyncAll(); z[32 * core] = GetSystemCycle();""")


NO_SPIN = VECTOR.add("""STAGE; Duplicate(ub, 0, 32);
    do { ALL; DataCopy(spare, data, 32); ALL; Add(ub, ub, spare, 32); ALL; } while (ub.GetValue(0) < 100);
    DataCopy(seen[32 * core], ub, 32);""")


def test_a_loop_that_makes_its_progress_on_chip_is_no_deadlock():
    data, flags, seen = arrays()
    VECTOR.run(NO_SPIN, [data + 1, flags, seen], 2)
    assert (seen[:64] == 100).all()


def test_cores_take_turns_in_the_order_of_their_indices():
    data, flags, seen = arrays()
    VECTOR.run(IN_TURN, [data, flags, seen], 3)
    assert seen[0] == 123123


def test_a_barrier_holds_every_core_until_the_last_arrives():
    data, flags, seen = arrays()
    profile = VECTOR.run(LATE, [data, flags, seen], 3)
    cycles = seen[:96:32] * profile.chip["clock_mhz"] / 50
    assert (cycles > 5000 * profile.chip["branch_cycles"]).all() and np.ptp(cycles) == 0


# The Cube squares a matrix of twos, and each vector core adds its index to a row of the result.
SQUARE = """if ASCEND_IS_AIC {
        LocalTensor<int8_t> a(At::A2, 0, 512), b(At::B2, 0, 512); LocalTensor<int32_t> c(At::CO1, 0, 256);
        Fill(a.ReinterpretCast<int16_t>(), {1, 1, 0, 0x202}), Fill(b.ReinterpretCast<int16_t>(), {1, 1, 0, 0x202}), ALL;
        Mmad(c, a, b, {16, 16, 32, 0, false, true}), ALL;
        Fixpipe(data[64 * core], c, {16, 4, 16, 16, false});
      }"""
HANDED_OVER = MIXED.add(f"""STAGE; {SQUARE}
    if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(0); else CrossCoreWaitFlag(0);
    DataCopy(ub, data[32 * core], 32), ALL, Adds(ub, ub, core, 32), ALL, DataCopy(seen[32 * core], ub, 32);""")
NAMES = MIXED.add("""int32_t* line = z + 32 * (3 * get_block_idx() + (g_coreType == AIV) + get_subblockid());
    line[0] = GetBlockIdx(), line[1] = GetBlockNum(), line[2] = GetSubBlockIdx(), line[3] = GetSubBlockNum();""")


def test_a_mixed_kernel_hands_a_product_to_its_vector_cores():
    data, flags, seen = arrays()
    profile = MIXED.run(HANDED_OVER, [data, flags, seen], 2)
    np.testing.assert_array_equal(seen[:128], np.repeat(4 * 32 + np.arange(4), 32))
    assert "2 of 20 cores" in str(profile) and "of peak" in str(profile)


def test_a_mixed_kernels_cores_know_their_places():
    data, flags, seen = arrays()
    MIXED.run(NAMES, [data, flags, seen], 2)
    assert seen.reshape(-1, 32)[3:6, :4].tolist() == [[1, 2, 0, 1], [2, 2, 0, 2], [3, 2, 1, 2]]


# fmt: off
plant("core-race", "core 0 reads with DataCopy", "WRITE; // !\n<<|SyncAll();>> READ(next);")
plant("core-race", "core 0 reads with DataCopy", "READ(next); <<|SyncAll();>> ALL;\nWRITE; // !")
# A flag stands for the earlier work of its own pipe, and of no other.
plant("core-race", "writes with DataCopy", "WRITE; CrossCoreSetFlag<0, <<PIPE_V|PIPE_MTE3>> >(0); CrossCoreWaitFlag(0);\nREAD(next); // !")
plant("core-race", "core 1 reads", "WRITE; // !\nSyncAll(flags, spare, <<2|3>>); if (core == 1) READ(2);")
plant("core-race", "core 0 writes", "if (core == 0) { WRITE; ALL; w[0] = 1; }\nif (core == 1) { <<if|while>> (!w[0]) {} // !\nREAD(0); }")
plant("core-race", "core 0 writes", "if (core == 0) { <<|WRITE; ALL;>> w[0] = 1; <<WRITE;|>> }\nif (core == 1) { while (!w[0]) {}\nREAD(0); } // !")
plant("core-race", "whole line", "z[core * <<8|16>>] = 1; // !")

plant("deadlock", "SyncAll can never end: core 2 does not reach it", "if (core < <<2|3>>) SyncAll(); // !")
plant("deadlock", "more blocks than the chip has cores", "if (<<true|false>>) SyncAll(); // !", blocks=41)
plant("deadlock", "only one kind of core", "SyncAll< <<false|true>> >(); // !")
plant("deadlock", "no core is left to set flag 1", "CrossCoreSetFlag<0, PIPE_V>(0); CrossCoreWaitFlag(<<1|0>>); // !")
plant("deadlock", "core 1 does not set its flag", "if (<<core != 1|true>>) CrossCoreSetFlag<0, PIPE_V>(0);\nCrossCoreWaitFlag(0); // !")
plant("deadlock", "IBWait can never end", "IBSet(flags, spare, core, 0); IBWait(flags, spare, next, <<1|0>>); // !")
plant("deadlock", "Wait can never end", "GroupBarrier<PipeMode::MTE3_MODE> all((GM_ADDR)w, <<4|3>>, 3); all.Arrive(core); all.Wait(core); // !")
plant("deadlock", "WaitPreBlock can never end", "WaitPreBlock(flags, spare); // !\n<<|NotifyNextBlock(flags, spare);>>")
plant("deadlock", "spins on byte 0 of w", "if (core == 2) w[<<16|0>>] = 1;\nif (core == 0) while (!w[0]) {} // !")
plant("deadlock", "spins on byte 128 of w", "<<|w[32 * core] = 1;>> while (!flags.GetValue(32 * next)) {} // !")

plant("queue-misuse", "leak into the next kernel", "CrossCoreSetFlag<0, PIPE_V>(3); // !\n<<|CrossCoreWaitFlag(3);>>")
plant("bad-argument", "id is 16", "CrossCoreSetFlag<0, PIPE_V>(<<16|15>>); // !\nCrossCoreWaitFlag(15);")
plant("bad-argument", "a pipe of this core", "CrossCoreSetFlag<0, <<PIPE_FIX|PIPE_V>> >(0); // !\nCrossCoreWaitFlag(0);")
plant("bad-argument", "usedCores is 4", "SyncAll(flags, spare, <<4|3>>); // !")
plant("unsupported", "both kinds of core", "CrossCoreSetFlag< <<2|0>>, PIPE_V>(0); // !\nCrossCoreWaitFlag(0);")
plant("out-of-bounds", "of its global workspace", "SyncAll(flags[<<2032|2024>>], spare); // !")
plant("uninitialised", "workspace of zeros", "if (core == 0) w[0] = <<1|0>>;\nSyncAll(); SyncAll(flags, spare); // !")

plant("core-race", "Cube core 0 writes with Fixpipe", SQUARE + """
      <<|if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(0); else CrossCoreWaitFlag(0);>>
      READ(core); // !""", 2, MIXED)
plant("core-race", "Cube core 0 writes with Fixpipe", SQUARE + """
      if ASCEND_IS_AIC CrossCoreSetFlag<2, <<PIPE_M|PIPE_FIX>> >(0); else CrossCoreWaitFlag(0);
      READ(core); // !""", 2, MIXED)
plant("core-race", "vector core 0 reads", """WRITE; // !
      if ASCEND_IS_AIV { <<|CrossCoreSetFlag<1, PIPE_MTE3>(0); CrossCoreWaitFlag(0);>> READ(core ^ 1); }""", 2, MIXED)
plant("core-race", "Cube core 0 reads", """WRITE; // !
      <<|if ASCEND_IS_AIC CrossCoreWaitFlag(0); else CrossCoreSetFlag<2, PIPE_MTE3>(0);>>
      LocalTensor<int32_t> l1(At::A1, 0, 64); DataCopy(l1, data[64 * core], 64);""", 2, MIXED)
plant("core-race", "Cube core 0 writes", SQUARE + """
      SyncAll< <<true|false>> >();
      if (core == 3) READ(0); // !""", 2, MIXED)
plant("deadlock", "vector core 1 does not set its flag", """if (ASCEND_IS_AIV && core < <<1|2>>) CrossCoreSetFlag<2, PIPE_V>(0);
      if ASCEND_IS_AIC CrossCoreWaitFlag(0); // !""", 1, MIXED)
plant("queue-misuse", "counter holds 15", """for (int i = 0; i < <<16|15>>; ++i) if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(0); // !
      SyncAll<false>(); for (int i = 0; i < <<16|15>>; ++i) if ASCEND_IS_AIV CrossCoreWaitFlag(0);""", 1, MIXED)
# fmt: on


@pytest.mark.parametrize("case", VECTOR.cases)
def test_a_planted_fault_between_vector_cores(case):
    VECTOR.check(case)


@pytest.mark.parametrize("case", MIXED.cases)
def test_a_planted_fault_in_a_mixed_kernel(case):
    MIXED.check(case)


def test_a_lone_core_that_spins_is_stopped():
    kernel = Kernel("void k(int* w) {\nwhile (!w[0]) {} }", entry="k", chip="ascend")
    with pytest.raises(KernelFault, match="2: timeout"):
        kernel.run([np.zeros(8, "int32")], timeout=0.2)
