import dataclasses
import errno
import hashlib
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import te

import compiler_ops as co
from compiler_ops.lru import Lru
from compiler_ops.targets import disk_cache, get_target, versions
from compiler_ops.targets.cpu import lower
from compiler_ops.targets.cpu.target import CpuTarget

X = np.arange(100, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILER_OPS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """An item for each time that LLVM's optimiser runs."""
    calls, generate = [], lower.generate_code
    monkeypatch.setattr(lower, "generate_code", lambda *args: calls.append(1) or generate(*args))
    return calls


def times(factor, processor=None, **options):
    """Compile and run with nothing in memory, as a new process would."""
    operator = co.operator(reference=np.copy, name="times")(
        lambda x: te.compute(x.shape, lambda i: x[i] * factor)
    )
    result = operator(X, target=CpuTarget(processor), **options)
    np.testing.assert_array_equal(result, X * np.float32(factor))


def test_the_pinned_ffi_can_serialise_ir():
    assert "IntImm" in tvm.ir.save_json(tvm.tirx.const(1))


@pytest.mark.wide
def test_a_second_process_reads_the_first_ones_kernel(folder, python):
    script = """
        import numpy as np, compiler_ops as co
        from compiler_ops.targets.cpu import lower
        generate = lower.generate_code
        lower.generate_code = lambda *args: print("compiling") or generate(*args)
        print(co.focal_loss_sigmoid(np.zeros((70000, 2), np.float32), [0] * 70000, reduction="mean").round(4))
        """
    assert python(script).split() == ["compiling", "0.1733"]
    assert python(script).split() == ["0.1733"]


def test_the_key_covers_all_that_changes_the_code(folder, compiles, monkeypatch):
    host = get_target("cpu").processor
    variants = [
        lambda: times(2.0),
        lambda: times(3.0),
        lambda: times(1e-30),
        lambda: times(2e-30),
        lambda: times(2.0, schedule="serial"),
        lambda: times(2.0, knobs={"vectors": 1}),
        lambda: times(2.0, dataclasses.replace(host, features=host.features[1:])),
    ]
    for variant in variants * 2:
        variant()
    assert len(compiles) == len(variants)
    monkeypatch.setattr(versions, "compiler_version", lambda: "another")
    times(2.0)
    assert len(compiles) == len(variants) + 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[: len(data) // 2],
        lambda data, other: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data, other: data.replace(b"kernel 2", b"kernel 3"),
        lambda data, other: other,
    ],
    ids=["empty", "cut", "one bit", "another version", "another kernel"],
)
def test_a_damaged_entry_costs_one_recompile(folder, compiles, damage):
    times(3.0)
    (other,) = folder.iterdir()
    times(2.0)
    (entry,) = set(folder.iterdir()) - {other}
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    times(2.0)
    times(2.0)
    assert len(compiles) == 3


def test_an_entry_of_the_first_format_is_a_miss(folder):
    """A simulator's key does not follow the Python sources, so it outlives a release."""
    key, payload = disk_cache.key_of("a build"), zlib.compress(b'{"a": 1}')
    checksum = hashlib.sha256(key.encode() + payload).hexdigest()
    folder.mkdir()
    (folder / f"{key}.kernel").write_bytes(
        f"compiler-ops kernel 1\n{checksum}\n".encode() + payload
    )
    assert disk_cache.read(key) is None


def test_an_unwritable_cache_only_costs_compiles(folder, compiles):
    folder.write_text("a file is in the way")
    times(2.0)
    times(2.0)
    assert len(compiles) == 2


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    write = Path.write_bytes

    def half_written(path, data):
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half_written)
    times(2.0)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 3), ("MAX_BYTES", 480)])
def test_the_disk_cache_is_bounded_and_removes_only_its_own(folder, monkeypatch, limit, value):
    monkeypatch.setattr(disk_cache, limit, value)
    folder.mkdir()
    (folder / "notes.kernel").write_text("mine")
    for number in range(10):
        disk_cache.write(disk_cache.key_of(str(number)), {"number": number})
    assert len(list(folder.iterdir())) == 4
    assert (folder / "notes.kernel").read_text() == "mine"


def test_the_cache_in_memory_keeps_what_was_used_last():
    cache = Lru(2)
    cache.put("a", 1), cache.put("b", 2), cache.get("a"), cache.put("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_an_edit_to_any_source_changes_every_key(tmp_path, python):
    package = tmp_path / "compiler_ops"
    shutil.copytree(Path(co.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    script = f"""
        import os, sys, time
        sys.path.insert(0, {str(tmp_path)!r})
        import compiler_ops as co
        from compiler_ops.targets import disk_cache, versions

        def key_in_a_new_process():
            versions.compiler_version.cache_clear(), versions.version_of.cache_clear()
            co._IMPORT_TIME = time.time()
            return disk_cache.key_of("a kernel")

        keys = [key_in_a_new_process(), key_in_a_new_process()]
        for name in ("dtypes.py", "targets/linear.py", "operators/flip.py", "targets/cpu/pool.ll"):
            with open(os.path.join(co.__path__[0], name), "a") as file:
                file.write("\\n")
            keys.append(key_in_a_new_process())
        versions._VERSION_FILES["tvm"] = "__init__.py"
        keys.append(key_in_a_new_process())
        disk_cache.write(keys[-1], {{"a": 1}})
        time.sleep(0.02)
        os.utime(co.__file__)  # An upgrade, while this process goes on with the old code.
        disk_cache.write(keys[0], {{"a": 2}})
        print(len(set(keys)), disk_cache.read(keys[-1]), disk_cache.read(keys[0]))
    """
    assert python(script) == "6 {'a': 1} None"
