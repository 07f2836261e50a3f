"""Other systems, and installing the optional dependencies."""

import re
import runpy
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

import compiler_ops as co
from compiler_ops import extras
from compiler_ops.targets.cpu import cgroups
from compiler_ops.targets.cpu.hardware import Processor, usable_cores

ROOT = Path(__file__).parent.parent
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def test_windows_is_told_at_the_import(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(ImportError, match=r"needs Linux or macOS.*WSL"):
        runpy.run_path(co.__file__)


@pytest.mark.parametrize(
    ("saved", "host", "loads"),
    [
        ("arm64-apple-darwin23.6.0", "arm64-apple-darwin25.1.0", True),
        ("arm64-apple-darwin23.6.0", "x86_64-apple-darwin23.6.0", False),
        ("x86_64-apple-darwin23.6.0", "x86_64-unknown-linux-gnu", False),
        ("x86_64-pc-linux-gnu", "x86_64-unknown-linux-gnu", True),
        ("x86_64-pc-linux-gnux32", "x86_64-pc-linux-gnux", False),
    ],
)
def test_a_systems_version_is_no_part_of_its_platform(saved, host, loads):
    missing = Processor(host, "generic", ()).lacks(Processor(saved, "generic", ()))
    assert missing == ([] if loads else [f"the platform {saved}"])


V2 = "30 24 0:26 {} {} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "37 36 0:33 {} {} rw - cgroup cgroup rw,cpu,cpuacct"


@pytest.mark.parametrize(
    ("group", "mount", "root", "limits", "expected"),
    [
        ("0::/a/b", V2, "/", {"a/b": "250000", "a": "max", "c": "100000"}, [3]),
        ("0::/a/b", V2, "/", {"a/b": "800000", "a": "50000"}, [8, 1]),
        ("0::/", V2, "/", {".": "200000"}, [2]),
        ("0::/../elsewhere", V2, "/", {".": "200000", "../elsewhere": "100000"}, [2]),
        ("3:cpuset:/c\n2:cpu,cpuacct:/a/b", V1, "/", {"a/b": "-1", "a": "400000", "c": "1"}, [4]),
        ("2:cpu,cpuacct:/docker/7/job", V1, "/docker/7", {"job": "100000", ".": "600000"}, [1, 6]),
        ("2:memory:/a", V1, "/", {"a": "100000"}, []),
    ],
)
def test_quotas_come_from_the_group_and_its_ancestors(
    tmp_path, group, mount, root, limits, expected
):
    place = tmp_path / "control groups"
    (tmp_path / "cgroup").write_text(group + "\n")
    (tmp_path / "mountinfo").write_text(mount.format(root, str(place).replace(" ", r"\040")) + "\n")
    for name, quota in limits.items():
        (folder := place / name).mkdir(parents=True, exist_ok=True)
        if mount == V2:
            (folder / "cpu.max").write_text(f"{quota} 100000\n")
        else:
            (folder / "cpu.cfs_quota_us").write_text(f"{quota}\n")
            (folder / "cpu.cfs_period_us").write_text("100000\n")
    assert list(cgroups.quotas(tmp_path)) == expected


def test_the_least_quota_limits_the_cores(tmp_path, monkeypatch):
    assert not list(cgroups.quotas(tmp_path))
    monkeypatch.setattr(cgroups, "quotas", lambda: [8, 1])
    assert usable_cores() == 1


def test_the_install_command_names_a_source(tmp_path, monkeypatch):
    with pytest.raises(co.UnsupportedError, match="a plot needs absent_module") as raised:
        extras.require("a plot", "plot", "os", "absent_module")
    source = shlex.split(str(raised.value).partition("pip install")[2])[-1]
    assert Path(source.removesuffix("[plot]"), "compiler_ops").samefile(Path(co.__file__).parent)
    monkeypatch.setattr(extras, "_CLONE", tmp_path)
    assert extras.how_to_install("plot").endswith(
        "clone of compiler-ops, with: pip install '.[plot]'"
    )


def test_no_text_installs_from_an_index_or_names_a_missing_extra():
    folders = "compiler_ops", "targets", "benchmarks", "examples", "docs"
    files = [
        ROOT / "README.md",
        *(p for name in folders for p in (ROOT / name).rglob("*.[pm][yd]")),
    ]
    for path in files:
        text = path.read_text()
        assert not re.search(r"pip install \W?compiler.ops", text), path
        named = re.findall(r"(?:pip install '\.\[|how_to_install\(['\"])([\w,]+)", text)
        assert {name for names in named for name in names.split(",")} <= set(EXTRAS), path


@pytest.mark.parametrize(("bindings", "toolkit"), [("12.9.4", "12.6.3"), ("13.0.3", "13.0.2")])
def test_the_cuda_extra_allows_what_pytorchs_wheels_pin(bindings, toolkit):
    from packaging.requirements import Requirement

    allowed = {each.name: each.specifier for each in map(Requirement, EXTRAS["cuda"])}
    assert bindings in allowed["cuda-bindings"] and toolkit in allowed["cuda-toolkit"]
