"""Whole programs, and Ascend C as operator projects write it."""

import argparse
import functools
from pathlib import Path

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.cli import simulate
from compiler_ops.targets.sim import Kernel, KernelFault, Program

KERNELS = """#include "kernel_operator.h"
#define KERNEL(T) __global__ __vector__ void scale_##T(__gm__ T* x) { x[16 * block_idx] *= FACTOR; }
#define LAUNCH(T, blocks, x) \\
  scale_##T<<<blocks, nullptr, stream>>>((T*)x)
KERNEL(float)
KERNEL(int)
"""
MAIN = """#include <stdlib.h>
#include "acl/acl.h"
#include "kernels.h"
int main(int, char** words) {
  aclrtStream stream;
  void *host, *device;
  aclrtSetDevice(0), aclrtCreateStream(&stream);
  aclrtMallocHost(&host, 128), aclrtMalloc(&device, 128, ACL_MEM_MALLOC_HUGE_FIRST);
  fread(host, 1, 128, fopen("x.bin", "rb"));
  aclrtMemcpy(device, 128, host, 128, ACL_MEMCPY_HOST_TO_DEVICE);
  LAUNCH(int, atoi(words[1]), device);
  aclrtMemcpyAsync(host, 128, device, 128, ACL_MEMCPY_DEVICE_TO_HOST, stream);
  aclrtSynchronizeStream(stream);
  printf("%d %d %s\\n", ((int*)host)[0], ((int*)host)[16], greeting());
  return atoi(words[2]);
}"""
FILES = ["other.cpp", "main.asc"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kernels.h").write_text(KERNELS)
    Path("main.asc").write_text(MAIN)
    Path("other.cpp").write_text('const char* greeting() { return "done"; }')
    np.arange(1, 33, dtype="int32").tofile("x.bin")


def command(*words):
    parser = argparse.ArgumentParser()
    simulate.add_arguments(parser)
    return simulate.run(parser.parse_args(words))


@pytest.mark.usefixtures("project")
def test_a_program_of_several_files_launches_from_a_macro(capsys):
    profile = co.simulate(FILES, target="ascend", args=["2", "0"], defines={"FACTOR": 3})
    assert (profile.output, profile.status, profile.cores) == ("3 51 done\n", 0, 2)
    assert command(*FILES, "-DFACTOR=3", "--args", "1", "5") == 5
    assert capsys.readouterr().out.startswith("3 17 done\nascend:910b3, 1 of 40 cores")
    assert command(*FILES, "-DFACTOR=3", "--estimate-only", "--args", "3", "0") == 1
    error = capsys.readouterr().err
    assert "kernels.h:6: out-of-bounds" in error and "the array from line 8" in error


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    "options, message",
    [
        ({"blocks": 2}, "name the kernel function as the entry"),
        ({"args": [np.zeros(4)]}, "takes only strings"),
        ({"defines": {"2X": 1}}, "expected the name of a macro"),
        ({"defines": {"X": "1\n#error"}}, "expected one line"),
        ({"defines": ["X"]}, "expected a dict"),
    ],
)
def test_bad_requests_for_a_program_are_refused(options, message):
    with pytest.raises(co.ArgumentError, match=message):
        co.simulate(FILES, target="ascend", **options)


@pytest.mark.parametrize(
    "source, expected",
    [
        (
            "void k() {\nAscendC::Mystery(1);\nAscendC::Mystery(2); Riddle r; r.go(); }",
            [
                "kernel.cpp:2: Mystery is missing: neither",
                "kernel.cpp:3: Riddle is missing: neither",
            ],
        ),
        (
            "void k() {\nAscendC::Matmul<half, half, float> product;\nproduct.IterateAll(); }",
            ["kernel.cpp:2: Matmul is missing: the Matmul class and its tiling are not simulated"],
        ),
        (
            '#include "lib/matmul_intf.h"',
            ["kernel.cpp:1: lib/matmul_intf.h is missing: the Matmul class"],
        ),
    ],
)
def test_each_missing_name_gets_one_line(source, expected):
    with pytest.raises(co.SimulationError) as caught:
        Kernel(source, entry="k", chip="ascend")
    lines = str(caught.value).splitlines()[1:]
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


def test_code_for_one_kind_of_core_does_not_vanish():
    source, z = (
        "void k(int* z) {\n#ifdef __DAV_C220_VEC__\n*z = 1;\n#endif\n}",
        np.zeros(1, "int32"),
    )
    with pytest.raises(co.SimulationError, match="2: __DAV_C220_VEC__ is missing: a kernel is"):
        Kernel(source, entry="k", chip="ascend")
    Kernel(source, entry="k", chip="ascend", defines={"__DAV_C220_VEC__": 1}).run([z])
    assert z[0] == 1


OPERATOR = """#include "kernel_operator.h"
#include "kernel_tiling/kernel_tiling.h"
struct Tiling { int32_t length, step; };
extern "C" __global__ __aicore__ void op(GM_ADDR extra, GM_ADDR z, GM_ADDR workspace, GM_ADDR tiling) {
  REGISTER_TILING_DEFAULT(Tiling);
  GET_TILING_DATA(t, tiling);
  GET_TILING_DATA_MEMBER(Tiling, step, step, tiling);
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  KERNEL_TASK_TYPE(2, KERNEL_TYPE_AIC_ONLY);
  auto out = (__gm__ int32_t*)z;
  out[0] = t.length + step, out[1] = TILING_KEY_IS(1), out[2] = ASCEND_IS_AIC;
  out[3] = extra ? *extra : -1;
  if (TILING_KEY_IS(3)) out[3] = *extra;
  if (workspace) *AscendC::GetUserWorkspace(workspace) = 9;
}"""


@functools.cache
def operator():
    return Kernel(OPERATOR, entry="op", chip="ascend")


def run_operator(key=0, extra=None, workspace=None, **options):
    z, tiling = np.zeros(4, "int32"), np.int32([40, 2]).tobytes()
    operator().run([extra, z, workspace, tiling], options={"tiling_key": key}, **options)
    return z.tolist()


def test_a_tiling_key_picks_the_branch_and_the_kind_of_core():
    assert [run_operator(key)[:3] for key in range(3)] == [[42, 0, 0], [42, 1, 0], [42, 0, 1]]


def test_none_is_a_null_pointer():
    assert (run_operator()[3], run_operator(extra=np.uint8([7]))[3]) == (-1, 7)
    with pytest.raises(KernelFault, match=r"kernel\.cpp:13: crash"):
        run_operator(key=3)


def test_the_users_workspace_follows_the_systems():
    workspace = np.zeros(2**24 + 1, "uint8")
    run_operator(workspace=workspace)
    assert workspace.nonzero()[0].tolist() == [2**24]
    with pytest.raises(KernelFault, match=r"out-of-bounds.* of workspace"):
        run_operator(workspace=workspace[:-1])


def test_an_estimate_changes_no_array():
    assert run_operator(estimate_only=True) == [0] * 4


HOST = """#include <string>
#include "acl/acl.h"
#include "tiling/platform/platform_ascendc.h"
#define CHECK(holds) if (!(holds)) return printf("line %d: %s", __LINE__, #holds), 1
__global__ __vector__ void k(float* x) { x[1] = x[0]; }
int main() {
  aclrtContext context, current;
  aclrtStream stream;
  aclrtEvent start, end;
  aclrtEventRecordedStatus status;
  float *x, copy[2], milliseconds;
  int64_t cores;
  CHECK(aclrtCreateStream(&stream) && aclrtPeekAtLastError(ACL_RT_THREAD_LEVEL));
  CHECK(aclGetRecentErrMsg() && aclrtGetLastError(ACL_RT_THREAD_LEVEL));
  CHECK(!aclrtPeekAtLastError(ACL_RT_THREAD_LEVEL) && aclrtSetDevice(1));
  CHECK(!aclrtCreateContext(&context, 0) && !aclrtGetCurrentContext(&current) && current == context);
  CHECK(!aclrtGetDeviceInfo(0, ACL_DEV_ATTR_CUBE_CORE_NUM, &cores) && cores == 24);
  CHECK(platform_ascendc::PlatformAscendCManager::GetInstance()->GetCoreNumAiv() == 48);
  CHECK(std::string(aclrtGetSocName()) == "Ascend910B2");
  CHECK(!aclrtCreateStream(&stream) && !aclrtCreateEvent(&start) && !aclrtCreateEvent(&end));
  CHECK(!aclrtMalloc((void**)&x, 8, ACL_MEM_MALLOC_HUGE_FIRST) && !aclrtRecordEvent(start, stream));
  CHECK(!aclrtQueryEventStatus(end, &status) && status == ACL_EVENT_RECORDED_STATUS_NOT_READY);
  CHECK(aclrtEventElapsedTime(&milliseconds, start, end));
  k<<<1, nullptr, stream>>>(x);
  CHECK(!aclrtRecordEvent(end, stream) && !aclrtEventElapsedTime(&milliseconds, start, end));
  CHECK(!aclrtMemcpy(copy, 8, x, 8, ACL_MEMCPY_DEVICE_TO_HOST));
  CHECK(aclrtFreeHost(copy) && aclrtFree(copy) && !aclrtFree(x) && aclrtFree(x));
  CHECK(!aclrtDestroyEvent(end) && aclrtDestroyEvent(end));
  CHECK(!aclrtDestroyStream(stream) && aclrtDestroyStream(stream));
  CHECK(!aclrtDestroyContext(context) && aclrtSetCurrentContext(context));
  printf("%g %g", 1000 * milliseconds, copy[1]);
}"""


def test_the_host_runtime_times_launches_and_refuses_misuse():
    program = Program({"main.asc": HOST}, chip="ascend:910b2")
    profile = program.run()
    assert profile.status == 0, profile.output
    assert list(map(float, profile.output.split())) == [
        pytest.approx(profile.microseconds, 0.01),
        0,
    ]
    assert program.run(options={"poison": 1}).output.endswith("nan")
