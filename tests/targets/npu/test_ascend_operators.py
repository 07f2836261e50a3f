"""The Ascend C that operators compile to, and its exported project."""

import re

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops.targets.sim import Kernel, Program

TARGET = "ascend+sim"
RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.uniform(-8, 8, (301, 19)).astype("float32")
LABELS = RANDOM.integers(0, 20, 301)
IMAGE = RANDOM.normal(size=(21, 37)).astype("float32")

CALLS = {
    "flip": (co.flip, (RANDOM.normal(size=(3, 5, 127)).astype("float16"),), {}),
    "focal": (co.focal_loss_sigmoid, (LOGITS, LABELS), {}),
    "focal_mean": (co.focal_loss_sigmoid, (LOGITS, LABELS), {"reduction": "mean"}),
    "pool": (co.dual_max_pool, (IMAGE, IMAGE[:3, :3].copy()), {"padding": 1}),
    "gather_nd": (co.gather_nd, (IMAGE, RANDOM.integers(0, 21, (50, 1))), {}),
    "scalar": (co.divide, (LABELS, LABELS[::-1] + 1), {}),
}


def compiled(name):
    operator, arrays, options = CALLS[name]
    return operator.compile(*arrays, **options, target=TARGET)


def project_program(folder):
    sources = {name: (folder / name).read_text() for name in ("launcher.asc", "self_check.cpp")}
    return Program(sources, chip="ascend", include=[folder])


@pytest.fixture
def launches(monkeypatch):
    """Runs every launch without automatic synchronisation, and collects its arguments."""
    seen, run = [], Kernel.run

    def strictly(kernel, args, blocks=1, **options):
        seen.append(([np.copy(a) if isinstance(a, np.ndarray) else a for a in args], blocks))
        return run(kernel, args, blocks, **options | {"auto_sync": False})

    monkeypatch.setattr(Kernel, "run", strictly)
    return seen


@pytest.mark.parametrize("name", CALLS)
def test_no_kernel_relies_on_automatic_synchronisation(name, launches):
    operator, arrays, options = CALLS[name]
    results = compiled(name)(*arrays)
    expected = operator.definition.reference(*arrays, **options)
    assert launches
    for result, wanted in zip(results, expected if name == "pool" else [expected], strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["flip", "focal"])
def test_the_source_uses_queues_and_no_scalar_access(name):
    operator, arrays, _ = CALLS[name]
    large = [np.zeros((20_000, *array.shape[1:]), array.dtype) for array in arrays]
    source = operator.compile(*large, target="ascend").source()
    assert re.search(r"InitBuffer\(\w+_queue, 2,", source)
    assert "DataCopyPad(" in source
    source = source.replace("status_words.GetValue", "")  # A word for each core, after the check.
    assert not re.search(r"[GS]etValue|PIPE_ALL|Reciprocal|Rsqrt", source)


def test_a_look_up_of_more_than_255_repeats():
    table, index = IMAGE.ravel()[:200], RANDOM.integers(0, 200, 665_600, np.int16)
    result = co.gather(table, index, target=TARGET, knobs={"tile": 32768, "double_buffer": False})
    np.testing.assert_array_equal(result, table[index])


def test_casts_between_floats_and_unsigned_integers():
    """The simulator refuses a direct one, as Huawei's compiler does."""
    floats = np.float32([np.nan, -1, 0.9, 65535, 2**31, 2**32 - 256, 2**63, 2**64 - 2**40, 2**64])
    # Past 2**63, the last bit decides a tie.
    whole = np.uint64([0, 2**24 + 1, 2**32 - 1, 2**63 + 2**39, 2**63 + 2**39 + 1, 2**64 - 1])
    builder, expected = co.NetBuilder(), {}
    x, n = (builder.create_input(a.dtype.name, a.shape) for a in (floats, whole))
    for dtype in dtypes.UNSIGNED:
        ends = [min(max(int(v), 0), np.iinfo(dtype).max) for v in np.nan_to_num(floats).tolist()]
        expected[builder.cast(x, dtype)] = np.array(ends, dtype)
        expected[builder.cast(builder.cast(n, dtype), "float32")] = np.float32(whole.astype(dtype))
    results = builder.build().compile(TARGET, list(expected))(floats, whole)
    for result, wanted in zip(results, expected.values(), strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_independent_calls_share_a_barrier():
    body = compiled("focal").source().rpartition("// Compute.")[2].partition("// Store.")[0]
    calls = re.findall(r"^ +(?!Pipe|Local)[A-Z]\w+\(", body, re.M)
    assert 0 < body.count("PipeBarrier") < 0.7 * len(calls)


@pytest.mark.parametrize("name", ["flip", "focal_mean"])
def test_the_exported_project_passes_its_self_check(name, tmp_path):
    folder = compiled(name).export(tmp_path / "project", CALLS[name][1], gradient=False)
    profile = project_program(folder).run(folder=folder, auto_sync=False)
    assert profile.status == 0, profile.output
    assert "elements agree" in profile.output
    assert "launcher.asc" in (folder / "CMakeLists.txt").read_text()


def test_the_export_has_the_header_that_the_cpu_run_mode_needs(tmp_path):
    folder = compiled("flip").export(tmp_path / "project", CALLS["flip"][1], gradient=False)
    launching = [path for path in folder.glob("*.asc") if "<<<" in path.read_text()]
    needed = '#ifdef ASCENDC_CPU_DEBUG\n#include "cpu_debug_launch.h"\n#endif'
    assert launching and all(needed in path.read_text() for path in launching)


def test_the_self_check_fails_on_a_wrong_kernel(tmp_path):
    folder = co.exp.compile(IMAGE, target="ascend").export(
        tmp_path / "project", [IMAGE], gradient=False
    )
    kernels = folder / "kernels.asc"
    kernels.write_text(kernels.read_text().replace("Exp(", "Abs("))
    profile = project_program(folder).run(folder=folder, options={"poison": 1})
    assert profile.status != 0
    assert "expected" in profile.output


def test_the_runtime_stand_in_refuses_misuse():
    source = """
        #include "acl/acl.h"
        int main() {
            char host[16] = {};
            void* device = nullptr;
            const auto up = ACL_MEMCPY_HOST_TO_DEVICE;
            if (aclrtMalloc(&device, 8, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_SUCCESS) return 1;
            if (aclInit(nullptr) || aclrtSetDevice(0)) return 2;
            if (aclrtMalloc(&device, 0, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_SUCCESS) return 3;
            if (aclrtMalloc(&device, 8, ACL_MEM_MALLOC_HUGE_FIRST)) return 4;
            if (aclrtMemcpy(device, 16, host, 16, up) == ACL_SUCCESS) return 5;
            if (aclrtMemcpy(host, 8, device, 8, up) == ACL_SUCCESS) return 6;
            if (aclrtMemcpy(device, 8, host, 8, up) || aclrtFree(device)) return 7;
            return aclrtFree(device) == ACL_SUCCESS ? 8 : 0;
        }"""
    assert Program({"main.cpp": source}, chip="ascend").run().status == 0
