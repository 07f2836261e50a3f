"""The device path with no GPU: NVIDIA's bindings and NVRTC, on a stand-in for the driver."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.targets.cuda import driver, nvcc, nvrtc
from compiler_ops.testing.suite import samples_of

HERE = Path(__file__).parent


@pytest.mark.wide
def test_on_a_stand_in_driver():
    """In a process of its own, which can load only one libcuda."""
    files = [HERE / "test_gpu.py", HERE / "stand_in/driver_cases.py"]
    paths = [HERE, HERE / "stand_in", *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "plugin", *files],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def test_without_the_bindings_the_error_names_each_way_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(driver, "_started_in", None)
    with pytest.raises(co.DeviceUnavailableError, match=r"flip: .*\[cuda\].*cuda\+sim.*export"):
        co.flip(np.zeros(3), target="cuda")


def test_without_a_device_the_error_names_the_simulator(python):
    script = """
    import compiler_ops as co
    from compiler_ops.targets.cuda.driver import get_device
    try:
        get_device()
    except co.DeviceUnavailableError as error:
        print(error)
    """
    assert "cuda+sim" in python(script, CUDA_VISIBLE_DEVICES="")


@pytest.mark.wide
def test_importing_leaves_the_driver_alone_for_a_later_fork(python):
    """In a CUDA build of PyTorch, each of these calls cuInit."""
    script = """
    import os, torch
    asked = []
    torch.cuda.is_available = torch.cuda._lazy_init = lambda: asked.append(1)
    before = dict(os.environ)
    import compiler_ops.torch
    print(asked, [name for name in os.environ if "DLPACK" in name and name not in before])
    """
    assert python(script) == "[] []"


def test_nvrtc_finds_the_header_of_16_bit_floats():
    source = co.exp.compile(co.Spec((7,), "float16"), target="cuda").source()
    assert nvrtc.cubin_of(source, 90).startswith(b"\x7fELF")


def test_nvrtc_says_what_is_wrong():
    with pytest.raises(co.UnsupportedError, match='"nothing" is undefined'):
        nvrtc.cubin_of("__global__ void f() { nothing(); }", 80)


@pytest.mark.slow
@pytest.mark.parametrize("case", testing.cases(*built_in_operators().values()), ids=str)
def test_nvrtc_compiles_every_operator(case):
    """It has none of the host's headers, which nvcc and the simulator both have."""
    sample = samples_of(case.operator, co.Maker(case.dtype))[0][-1]
    for kernel in case.operator.compile(*sample.args, **sample.kwargs, target="cuda").kernels:
        assert nvrtc.cubin_of(kernel.source(), 80).startswith(b"\x7fELF")


def test_nvcc_is_found_on_the_path_then_in_cuda_home_then_in_the_wheel(tmp_path, monkeypatch):
    places = [tmp_path / name / "bin/nvcc" for name in ("path", "home", "site/nvidia/cu13")]
    for place in places:
        place.parent.mkdir(parents=True)
        place.touch(0o755)
    wheel = tmp_path / "site/nvidia_cuda_nvcc-13.0.dist-info"
    wheel.mkdir()
    (wheel / "RECORD").write_text("nvidia/cu13/bin/nvcc,,\n")
    monkeypatch.setattr(sys, "path", [str(wheel.parent)])
    monkeypatch.setenv("PATH", str(places[0].parent))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CUDA_PATH", raising=False)
    for place in places:
        assert nvcc.find_nvcc() == place
        place.unlink()
    with pytest.raises(co.UnsupportedError, match=r"pip install .*\[nvcc\]"):
        nvcc.find_nvcc()
