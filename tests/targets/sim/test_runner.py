"""The Python side: arguments, the cache, launches from host code, timelines and dumps."""

import ctypes
import dataclasses
import functools
import json
import pickle
import shutil
import subprocess
from itertools import pairwise

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.benchmarks.cost_model import KERNELS
from compiler_ops.simulation import simulate
from compiler_ops.targets import disk_cache
from compiler_ops.targets.sim import (
    Dump,
    Kernel,
    KernelFault,
    Program,
    find_chip,
    process,
    toolchain,
)
from compiler_ops.targets.sim.sources import rewrite_launches
from compiler_ops.targets.sim.vendor import launch_through

SCALE = """#include "kernel_operator.h"
struct Tiling { uint8_t count; float factor; };
void scale(float* x, float* z, Tiling tiling) {
  for (int i = 0; i < tiling.count; ++i) z[i] = x[i] * tiling.factor;
}
void through_memory(float* x, float* z, GM_ADDR address) {
  GET_TILING_DATA_WITH_STRUCT(Tiling, tiling, address);
  scale(x, z, tiling);
}
"""
TILING = np.array((4, 2), np.dtype([("count", "u1"), ("factor", "f4")], align=True))[()]


class Tiling(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint8), ("factor", ctypes.c_float))


@functools.cache
def scale(entry="scale"):
    return Kernel(SCALE, entry=entry, chip="ascend")


def floats(count=4):
    return np.arange(count, dtype="f4")


def add(length=1000, **options):
    x, z = floats(length), np.zeros(length, "f4")
    args = [x, x, z, np.uint32(length), np.uint32(128)]
    options = {"target": "ascend", "entry": "add<float, 2>", "args": args, "blocks": 2, **options}
    return simulate(KERNELS / "add.cpp", **options), z


@pytest.mark.parametrize("entry", ["scale", "through_memory"])
@pytest.mark.parametrize("tiling", [TILING, Tiling(4, 2), TILING.tobytes()])
def test_a_struct_is_passed_by_value_or_through_memory(entry, tiling):
    z = np.zeros(4, "f4")
    scale(entry).run([floats(), z, tiling])
    assert z.tolist() == [0, 2, 4, 6]


def test_strided_and_broadcast_arrays_are_ordinary_input():
    z = np.full(8, -1, "f4")
    scale().run([np.broadcast_to(np.float32(3), (2, 2)), z[::-2], TILING])
    assert z.tolist() == [-1, 6] * 4


def test_an_array_passed_twice_is_one_array():
    x = floats()
    scale().run([x, x, TILING])
    assert x.tolist() == [0, 2, 4, 6]


def test_arrays_with_dlpack_are_updated_in_place(tmp_path):
    class Foreign:
        array = np.zeros(4, "f4")
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    (path := tmp_path / "scale.asc").write_text(SCALE)
    simulate(path, target="ascend+sim", entry="scale", args=[floats(), Foreign(), TILING])
    assert Foreign.array.tolist() == [0, 2, 4, 6]


SHARED = floats(8)


@pytest.mark.parametrize(
    "args, message",
    [
        ([floats(), floats()], "takes 3 arguments, and args has 2"),
        ([floats(), np.zeros(4), TILING], "z is an array of float64; .* an array of float32"),
        ([np.float32(1), floats(), TILING], "x is a scalar of float32; .* an array"),
        ([floats(), floats(), b"abc"], "struct of 3 bytes; the kernel takes a struct of 8"),
        ([floats(), floats(), np.int64(1)], "tiling is a scalar of int64"),
        ([floats(), floats(), 4], r"tiling is 4; .* np.uint32\(8\)"),
        ([floats().astype(">f4"), floats(), TILING], "byte order"),
        ([np.array([None]), floats(), TILING], "dtype object"),
        ([SHARED[:4], SHARED[2:6], TILING], "x and z overlap in part"),
        (floats(), "expected a list"),
    ],
)
def test_bad_arguments_are_refused(args, message):
    with pytest.raises(co.ArgumentError, match=message):
        scale().run(args)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"target": "cpu"}, "expected cuda or ascend or mlu"),
        ({"target": "ascend:910"}, "ascend:910b1"),
        ({"entry": "add>(); int x"}, "expected a function's name"),
        ({"blocks": 0}, "1 to 65535"),
        ({"blocks": 2.0}, "1 to 65535"),
        ({"blocks": 65536}, "1 to 65535"),
        ({"include": ["no such folder"]}, "not a folder"),
        ({"include": "."}, "list of folders"),
        ({"timeout": float("nan")}, "timeout is nan"),
        ({"timeline": "no such folder/t.json"}, "folder that exists"),
        ({"options": {"fast": 1}}, "no option 'fast'"),
        ({"dumps": ["xQueue"]}, "list of Dump"),
        ({"dumps": [Dump("x")]}, "has xQueue, yQueue, zQueue"),
        ({"dumps": [Dump("xQueue", 1, 4)]}, "core 1 has no tile 4"),
        ({"args": [floats(), floats(), floats(), np.int32(4), np.uint32(8)]}, "scalar of uint32"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(co.ArgumentError, match=message):
        add(**options)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(co.ArgumentError, match="is not a file"):
        simulate(tmp_path / "none.cpp", target="ascend", entry="k")


@pytest.mark.parametrize("arguments", [(3,), ("a", -1), ("a", 0, 0.5), ("a", 0, 0, "nonsense")])
def test_a_bad_dump_is_refused(arguments):
    with pytest.raises(co.ArgumentError, match="a dump's"):
        Dump(*arguments)


def test_a_chip_is_scaled_in_a_copy():
    chip = find_chip("ascend:910b1")
    assert chip.scaled("row_cycles", 2)["row_cycles"] == 2 * chip["row_cycles"]
    for figure, factor in (("rows", 2), ("row_cycles", 0)):
        with pytest.raises(co.ArgumentError):
            chip.scaled(figure, factor)
    with pytest.raises(co.ArgumentError, match="lacks the figures"):
        dataclasses.replace(chip, figures={})
    with pytest.raises(co.ArgumentError, match="is for ascend:910b3"):
        scale().run([], chip=chip)


@pytest.mark.parametrize(
    "source, message",
    [
        ("void k() {\n  nonsense();\n}", r"kernel.cpp:2:.*nonsense"),
        ("void k() { AscendC::LocalTensor<float> t; Adds(t, t, 1, 8); }", "no matching function"),
        ("void k(int n) { AscendC::DataCopyExtParams p{1, n * sizeof(n), 0, 0, 0}; }", "narrowing"),
    ],
)
def test_a_kernel_that_does_not_compile(source, message):
    with pytest.raises(co.SimulationError, match=message):
        Kernel(source, entry="k", chip="ascend")


@pytest.mark.parametrize(
    "source", ["void other() {}", "int k() { return 0; }", "template <int> void k() {}"]
)
def test_an_entry_that_cannot_be_launched(source):
    with pytest.raises(co.ArgumentError, match="entry is 'k'; expected a function"):
        Kernel(source, entry="k", chip="ascend")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "true"])
def test_a_missing_compiler_says_what_to_install(compiler, monkeypatch):
    monkeypatch.setenv(toolchain.COMPILER_VARIABLE, compiler)
    with pytest.raises(co.SimulationError, match=r"apt install g\+\+"):
        Kernel(SCALE, entry="scale", chip="ascend")


def test_a_kernel_that_exits_changes_nothing():
    source = 'extern "C" void exit(int); void k(float* z) { z[0] = 9; printf("bye"); exit(0); }'
    z = floats()
    with pytest.raises(KernelFault, match=r"(?s)crash: .* status 0.*bye") as caught:
        Kernel(source, entry="k", chip="ascend").run([z])
    assert z[0] == 0
    assert pickle.loads(pickle.dumps(caught.value)).findings == caught.value.findings


def test_a_kernel_that_sleeps_is_stopped(monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0)
    kernel = Kernel('extern "C" int pause(); void k() { pause(); }', entry="k", chip="ascend")
    with pytest.raises(KernelFault, match="timeout"):
        kernel.run([], timeout=0.05)


def test_only_the_end_of_a_flood_of_output_is_kept():
    source = 'void k() { for (int i = 0; i < 5000; ++i) AscendC::printf("%999d\\n", i); }'
    output = Kernel(source, entry="k", chip="ascend").run([]).output
    assert len(output) == 2**20 and output.endswith(" 4999\n")


def test_awkward_names_stay_text(tmp_path):
    folder = tmp_path / "a b'$(x)#\\é"
    folder.mkdir()
    (folder / "n.h").write_text("constexpr int n = 4;")
    path = folder / '-k"\t.cpp'
    path.write_bytes(b'\xef\xbb\xbf#include "n.h"  // \xd6\xd0\r\nvoid k(float* z) { z[n] = 1; }')
    with pytest.raises(KernelFault) as caught:
        simulate(path, target="ascend", entry="k", args=[floats()])
    assert (caught.value.findings[0].file, caught.value.findings[0].line) == (str(path), 2)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The compiler's runs, with an empty cache but the simulator itself already built."""
    scale().run([floats(), floats(), TILING])
    Kernel(f"void k() {{}} // {tmp_path}", entry="k", chip="ascend")
    monkeypatch.setenv(disk_cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    commands, start = [], subprocess.Popen

    def counted(command, **options):
        commands.extend([command] * ("-o" in command and "-E" not in command))
        return start(command, **options)

    monkeypatch.setattr(subprocess, "Popen", counted)
    return commands


def run_with_header(folder):
    z = floats()
    source = '#include "n.h"\nvoid k(float* z) { z[0] = n; }'
    Kernel(source, entry="k", chip="ascend", include=[folder]).run([z])
    return z[0]


def test_a_kernel_is_compiled_again_only_when_it_must_be(compilations, tmp_path):
    (folder := tmp_path / "my $ #headers").mkdir()
    (folder / "n.h").write_text("int n = 1;")
    assert [run_with_header(folder), run_with_header(folder), len(compilations)] == [1, 1, 1]
    (folder / "n.h").write_text("int n = 2;")
    assert [run_with_header(folder), len(compilations)] == [2, 2]
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [run_with_header(folder), len(compilations)] == [2, 3]


def test_a_new_header_that_hides_a_cached_one_is_seen(compilations, tmp_path):
    source, found = '#include "n.h"\nvoid k(float* z) { z[0] = n; }', []
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
    for number, folder in enumerate(reversed(folders), start=1):
        (folder / "n.h").write_text(f"int n = {number};")
        Kernel(source, entry="k", chip="ascend", include=folders).run([z := floats()])
        found.append(z[0])
    assert found == [1, 2]


@pytest.mark.parametrize("setting", ["off", "/dev/null/cache"])
def test_the_cache_is_not_needed(setting, compilations, monkeypatch, tmp_path):
    monkeypatch.setenv(disk_cache.FOLDER_VARIABLE, setting)
    (tmp_path / "n.h").write_text("int n = 5;")
    assert [run_with_header(tmp_path), len(compilations)] == [5, 1]


def test_the_temporary_folder_may_be_cleaned():
    kernel, z = scale(), floats()
    kernel.run([z, z, TILING])
    shutil.rmtree(toolchain.scratch())
    kernel.run([z, z, TILING])
    assert z.tolist() == [0, 4, 8, 12]


@pytest.mark.parametrize(
    "source, expected",
    [
        ("k<<<n, 0, s>>>(a, f(b));", "L(n, 0, s)([&] { k(a, f(b)); });"),
        ('if (a < b) n::k<T<2>> <<<1>>>(")");', 'if (a < b) L(1)([&] { n::k<T<2>>(")"); });'),
        ("k<<<1>>>(\n  a);\nk<<<2>>>();", "L(1)([&] { k(\n  a); });\nL(2)([&] { k(); });"),
        ('// k<<<1>>>(a)\nputs("k<<<1>>>(a)"); /* k<<<1>>>() */', None),
        ("k<<<1>>>(a", None),
    ],
)
def test_only_launches_are_rewritten(source, expected):
    assert rewrite_launches(source, launch_through("L")) == (expected or source)


HOST = """#include <stdlib.h>
#include <vector>
int main(int, char** arguments) {
  uint32_t length = atoi(arguments[1]);
  std::vector<float> host(300, 1.5f);
  sim::register_global("host", host.data(), 1200, false);
  static float* sums = (float*)sim::allocate_global("sums", 1200);
  add<float, 2><<<2, nullptr, nullptr>>>(host.data(), host.data(), sums, length, 64);
  add<float, 1><<<atoi(arguments[2])>>>(host.data(), sums, sums, length, 32);
  printf("%g", sums[299]);
  return sim::release_global(sums) ? 7 : 0;
}"""


@functools.cache
def program():
    return Program({"add.cpp": (KERNELS / "add.cpp").read_text(), "main.cpp": HOST}, chip="ascend")


def test_host_code_launches_kernels():
    profile = program().run(["300", "3"])
    assert (profile.output, profile.status, profile.bytes_written) == ("4.5", 7, 2400)


@pytest.mark.parametrize(
    "command_line, message",
    [
        (["301", "3"], r"add.cpp:\d+: out-of-bounds.* of host"),
        (["300", "0"], "main.cpp:9: bad-arg"),
    ],
)
def test_launches_from_host_code_are_checked(command_line, message):
    with pytest.raises(KernelFault, match=message):
        program().run(command_line)


@pytest.mark.parametrize(
    "source, message",
    [
        ("int main() { AscendC::TPipe pipe; }", "inside the kernel"),
        ("int main() { AscendC::GlobalTensor<float>().GetValue(0); }", "outside a kernel"),
        ("int main() { AscendC::PipeBarrier<PIPE_ALL>(); }", "outside a kernel"),
        ("void k() { k<<<1>>>(); } int main() { k<<<1>>>(); }", "cannot launch"),
        ("void k() {}", "no main"),
    ],
)
def test_host_and_device_code_keep_to_their_sides(source, message):
    with pytest.raises(co.Error, match=message):
        Program({"main.cpp": source}, chip="ascend").run()


def test_blocks_have_one_dimension_on_ascend():
    with pytest.raises(co.SimulationError, match="one dimension"):
        add(blocks=(2, 2))


def test_a_queue_is_dumped_for_a_core_and_tile():
    profile, _ = add(dumps=[Dump("xQueue", core=0, tile=1), Dump("zQueue", core=1, tile=3)])
    loaded, summed = profile.dumps
    assert loaded.tolist() == list(range(256, 384))
    assert summed.tolist() == [*range(2 * 896, 2 * 1000, 2), *[None] * 24]


def test_a_plain_buffer_is_dumped_at_a_store():
    x = np.arange(64, dtype="f2")
    args = [x, x, x.copy(), np.uint32(64), np.uint32(16)]
    dumps = [Dump("tiles", tile=2, dtype="f2")]
    profile = simulate(
        KERNELS / "add_scalar.cpp", target="ascend", entry="add_scalar", args=args, dumps=dumps
    )
    np.testing.assert_array_equal(profile.dumps[0], [*x[32:48], *x[32:48], *2 * x[32:48]])


def test_the_timeline_holds_each_instruction_in_order(tmp_path):
    profile, _ = add(timeline=tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = {"MTE2": [], "V": [], "MTE3": []}
    for event in events:
        if event["ph"] == "X" and event["pid"] == 1:
            tracks[names[event["tid"]]].append((event["ts"], round(event["ts"] + event["dur"], 3)))
    assert [len(track) for track in tracks.values()] == [8, 4, 4]
    assert all(a[1] <= b[0] for track in tracks.values() for a, b in pairwise(track))
    for load, compute, store in zip(tracks["MTE2"][1::2], tracks["V"], tracks["MTE3"], strict=True):
        assert load[1] < compute[0] < compute[1] < store[0] < profile.microseconds
    assert {call.name: call.executed for call in profile.calls if call.pipe == "V"} == {"Add": 8}


def test_a_timeline_must_be_asked_for(tmp_path):
    profile, _ = add()
    assert "cycles (estimated)" in str(profile)
    with pytest.raises(co.ArgumentError, match="timeline=True"):
        profile.write_timeline(tmp_path / "timeline.json")
