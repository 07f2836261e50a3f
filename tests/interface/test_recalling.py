"""A new process takes built-in operators and model files from the cache, and only when they are current."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import compiler_ops as co
from compiler_ops.targets import disk_cache

X = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
_START = "x = np.arange(12, dtype=np.float32).reshape(3, 4) - 5\n"


def run(folder, *scripts):
    """The answer of each script, from a process of its own that works in `folder`."""
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("fresh.py")],
        input=json.dumps(scripts).encode(),
        capture_output=True,
        cwd=folder,
        env=os.environ | {"COMPILER_OPS_CACHE": str(folder / "cache")},
        timeout=300,
    )
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()
    return pickle.loads(done.stdout)


def whole(*parts):
    return _START + "\n".join(map(textwrap.dedent, parts))


def lean(*parts):
    return "# lean\n" + whole(*parts)


def setting(name, value):
    return f"os.environ['COMPILER_OPS_{name}'] = {value!r}"


CHANGED_SURROUNDINGS = [
    setting("RECORDS", "records.jsonl"),
    setting("NUM_THREADS", "5"),
    setting("CACHE", "off"),
    "from compiler_ops.targets import versions; versions._VERSION_FILES['tvm'] = 'base.py'",
    "from compiler_ops.targets import versions; versions._SOURCES = ('.py',)",
    "from compiler_ops.targets.cpu import target; target.usable_cores = lambda: 77",
    "from compiler_ops.targets.cpu import target; target.cache_sizes = lambda: ['1K']",
    """
    import dataclasses
    from compiler_ops.targets.cpu import target
    other = dataclasses.replace(target.host_processor(), model="another")
    target.host_processor = lambda: other
    """,
]


def test_an_operator_runs_without_the_compiler(tmp_path):
    call = "answer = co.relu(x), sorted({'torch', 'ml_dtypes'} & set(sys.modules))"
    for result, imported in run(tmp_path, whole(call), lean(call)):
        np.testing.assert_array_equal(result, np.maximum(X, 0))
        assert imported == []


CALLS = """
    labels = np.array([0, 1, 4])
    pooled = co.dual_max_pool(x, x[:2, :2].copy())
    answer = [
        co.flip(x, axis=1),
        co.flip(x, 0, out=np.empty_like(x)),
        co.add(x, 2),
        co.add(x, 3),
        co.cast(x, np.int32),
        co.concat([x, x], axis=1),
        co.split(x, 2, 1),
        co.einsum("ij,kj->ik", x, x),
        co.nonzero(x > 4),
        *(co.reduce_sum(np.arange(n, dtype=np.float32)) for n in (5, 6, 7)),
        *(co.focal_loss_sigmoid(x, labels, gamma=gamma) for gamma in (2.5, 3.5)),
        [type(pooled).__name__, pooled.max.tolist()],
        error_of(co.focal_loss_sigmoid, x, labels + 1, gamma=2.5),
        error_of(co.flip, x, axis=1, out=np.empty(3)),
        error_of(co.concat, [], axis=1),
    ]
    co.seed(7)
    answer.append(co.uniform_random([4]))
"""


@pytest.fixture(scope="module")
def called(tmp_path_factory):
    """A folder whose cache holds `CALLS`, and their answer."""
    folder = tmp_path_factory.mktemp("called")
    return folder, run(folder, whole(CALLS))[0]


@pytest.mark.wide
def test_recalled_calls_give_the_results_and_errors_of_cold_ones(called):
    folder, cold = called
    often = "for _ in range(300): answer = co.add(x, 1)"
    warm, last = run(folder, lean(CALLS), lean(often))
    assert list(map(repr, warm)) == list(map(repr, cold))
    np.testing.assert_array_equal(warm[0], X[:, ::-1])
    np.testing.assert_array_equal(warm[3], X + 3)
    np.testing.assert_array_equal(last, X + 1)


@pytest.mark.wide
def test_another_call_or_other_surroundings_miss(called):
    call = "answer = co.flip(x, axis=1).tolist()"
    others = [
        "co.flip(x, axis=0)",
        "co.flip(x, axis=True)",
        "co.flip(x, axis=1.0)",
        "co.flip(x, axis=5)",
        "co.flip(x[:2], axis=1)",
        "co.flip(x.view(np.int32), axis=1)",
        "co.flip(np.asfortranarray(x), axis=1)",
        "co.flip(x, axis=1, target='cpu:avx2')",
        "co.flip(x, axis=1, schedule='serial')",
        "co.flip(x, axis=1, knobs={'vectors': 1})",
        "co.flip(x, x, axis=1)",
        "co.add(x, 2.5 + x[0])",
        "co.cast(x, np.uint32)",
        "co.concat([x, x, x], axis=1)",
        "co.focal_loss_sigmoid(x, np.array([0, 1, 4]), gamma=4.5)",
    ]
    changes = [lean(change, call) for change in CHANGED_SURROUNDINGS]
    hit, *answers = run(called[0], lean(call), *map(lean, others), *changes)
    assert hit == X[:, ::-1].tolist()
    assert answers == ["miss"] * len(answers)


@pytest.mark.wide
def test_a_stand_in_becomes_the_operator_and_takes_later_schedules(called):
    script = """
        import inspect, pickle
        flip, used = co.flip, []
        flip(x, axis=1)
        sums = [co.reduce_sum(np.arange(n, dtype=np.float32)) for n in (5, 6)]
        assert "tvm" not in sys.modules

        from compiler_ops.interface import eager
        assert co.reduce_sum(np.arange(9, dtype=np.float32)) == 36
        assert len(eager._executables) == 2, "the kernel that was learned serves it"

        @co.schedule("cpu", patterns="injective")
        def mine(sch):
            used.append(1)

        result = flip(x, axis=1), flip(x, axis=(0, 1))
        from compiler_ops import operators
        assert flip is operators.flip is co.flip is pickle.loads(pickle.dumps(flip))
        assert type(flip) is co.Operator and "axis" in inspect.signature(flip).parameters
        answer = len(used), error_of(flip, x, axis=5)
    """
    every = """
        from compiler_ops.interface import recalled_calls
        names = list(recalled_calls._stored_index())
        stand_ins = [getattr(co, name) for name in names]
        assert "tvm" not in sys.modules and isinstance(stand_ins[0], co.Operator)
        from compiler_ops import operators
        assert all(x is getattr(operators, name) for x, name in zip(stand_ins, names))
        answer = sorted(names) == operators.__all__
    """
    scheduled, after, are_all = run(
        called[0], whole(script), lean("co.flip(x, axis=(0, 1))"), whole(every)
    )
    with pytest.raises(co.ArgumentError) as raised:
        co.flip(X, axis=5)
    assert scheduled == (2, f"ArgumentError: {raised.value}")
    assert after == "miss" and are_all


def save_model(path, factor, location="weights.bin"):
    """It looks rows up, and scales them. Its table is external data."""
    nodes = [helper.make_node("Gather", ["table", "x"], ["t"]), helper.make_node("Relu", "t", "y")]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.INT64, ["n"])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 4])
    table = numpy_helper.from_array(X * factor, "table")
    model = helper.make_model(
        helper.make_graph(nodes, "rows", [x], [y], [table]),
        opset_imports=[helper.make_opsetid("", 17)],
    )
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)


def rows_of(path="a/model.onnx", shapes="None", options=""):
    return f"""
        program = co.load_onnx_model({path!r}, {shapes})
        exe = program.compile({options})
        answer = exe(np.array([2, 1]))[0].tolist()
    """


def rows(factor):
    return np.maximum(X * factor, 0)[[2, 1]].tolist()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A folder with two models that differ only in external data. Its cache holds the first."""
    folder = tmp_path_factory.mktemp("compiled")
    save_model(folder / "a/model.onnx", 1)
    save_model(folder / "b/model.onnx", 2)
    assert run(folder, whole(rows_of())) == [rows(1)]
    return folder


@pytest.fixture
def folder(compiled, tmp_path):
    return Path(shutil.copytree(compiled, tmp_path / "copy"))


@pytest.mark.wide
def test_a_model_is_recalled_only_as_it_was_compiled(folder):
    assert (folder / "a/model.onnx").read_bytes() == (folder / "b/model.onnx").read_bytes()
    overwrite = """
        info = os.stat("a/weights.bin")
        (x * 2).tofile("a/weights.bin")
        os.utime("a/weights.bin", ns=(info.st_atime_ns, info.st_mtime_ns))
    """
    link = (
        "x.tofile('outside'); os.remove('a/weights.bin'); os.symlink('../outside', 'a/weights.bin')"
    )
    command = """
        from compiler_ops.cli import main
        np.save("x.npy", np.array([2, 1]))
        sys.stdout = open(os.devnull, "w")
        assert main(["compile", "a/model.onnx", "-o", "saved", "-q"]) == 0
        assert main(["run", "saved", "x.npy", "-o", "y.npy"]) == 0
        answer = np.load("y.npy").tolist()
    """
    hits = [lean(rows_of()), lean(rows_of(options="'cpu', fuse=True")), lean(command)]
    options = ["prefer='fast'", "fuse=False", "optimize=False", "'cpu:avx2'", "outputs='t'"]
    misses = [
        lean(rows_of("b/model.onnx")),
        lean(rows_of(shapes="[[2]]")),
        *(lean(rows_of(options=x)) for x in [*options, "schedule='serial'", "progress=1", "no=1"]),
        *(lean(change, rows_of()) for change in CHANGED_SURROUNDINGS),
        lean(overwrite, rows_of()),
        lean(link, rows_of()),
        lean("os.remove('a/weights.bin')", rows_of()),
        lean("x.tofile('a/weights.bin'); open('a/model.onnx', 'ab').write(b'2\\0')", rows_of()),
    ]
    assert run(folder, *hits, *misses) == [rows(1)] * len(hits) + ["miss"] * len(misses)


@pytest.mark.wide
def test_a_damaged_entry_is_a_miss_and_is_written_again(folder):
    entries = list((folder / "cache").iterdir())
    largest = max(entries, key=lambda path: path.read_bytes()[-8:] == b"\0" * 8)
    data = largest.read_bytes()
    assert X.tobytes() in data and largest.stat().st_mode & 0o077 == 0
    damages = [data[:-30] + bytes([data[-30] ^ 1]) + data[-29:], data[:-8], data[:90], data + b"0"]
    scripts = [lean(f"open({str(largest)!r}, 'wb').write({x!r})", rows_of()) for x in damages]
    answers = run(folder, *scripts, whole(rows_of()), lean(rows_of()))
    assert answers == ["miss"] * len(damages) + [rows(1)] * 2


@pytest.mark.wide
def test_a_recalled_model_does_all_that_a_compiled_one_does(folder):
    asked = """
        answer = [answer, repr(exe), exe.explain(), str(list(exe.input_types)), error_of(exe, x)]
    """
    more = """
        import pickle, shutil
        shutil.move("a", "gone")
        answer += [
            error_of(exe, np.array([3])),
            exe.source("asm"),
            isinstance(exe, co.Executable),
            pickle.loads(pickle.dumps(exe))(np.array([2, 1]))[0].tolist(),
            str(program),
            type(program) is co.Program,
            co.cast_model(program, "float16").compile()(np.array([2, 1]))[0].tolist(),
        ]
        shutil.move("gone", "a")
    """
    is_lean = "assert 'tvm' not in sys.modules"
    warm, cold = run(
        folder,
        whole(rows_of(), asked, is_lean, more),
        whole(setting("CACHE", "off"), rows_of(), asked, more),
    )
    assert warm == cold and warm[0] == warm[-1] == rows(1)


@pytest.mark.wide
def test_a_users_pass_is_neither_skipped_nor_kept(folder):
    own_pass = """
        from compiler_ops.compiler.passes import graph_pass
        seen = []
        graph_pass(1)(lambda program: seen.append(1) or program)
    """
    both = whole(
        "early = co.load_onnx_model('a/model.onnx')",
        own_pass,
        "early.compile()",
        rows_of("b/model.onnx"),
        "answer = len(seen)",
    )
    assert run(folder, both, lean(rows_of("b/model.onnx"))) == [2, "miss"]


@pytest.mark.wide
def test_a_paddle_model_follows_its_parameters(tmp_path):
    shutil.copytree(Path(__file__).parent.parent / "data/paddle/pir/flip_mlp", tmp_path / "model")
    script = """
        exe = co.load_paddle_model("model").compile()
        shapes = [[2 if isinstance(e, str) else e for e in t.shape] for t in exe.input_types]
        answer = exe(*(np.ones(shape, np.float32) for shape in shapes))[0].tolist()
    """
    change = """
        import pathlib
        (path,) = pathlib.Path("model").glob("*.pdiparams")
        path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    """
    cold, warm, changed = run(tmp_path, whole(script), lean(script), lean(change, script))
    assert warm == cold and changed == "miss"


def test_the_size_limit_counts_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILER_OPS_CACHE", str(tmp_path))
    monkeypatch.setenv("COMPILER_OPS_CACHE_MIB", "1")
    keys = [disk_cache.key_of(str(number)) for number in range(6)]
    arrays = [np.arange(70_001, dtype=np.float32), np.empty((0, 3)), np.array(True)]
    for key in keys[:5]:
        disk_cache.write(key, {}, arrays)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 2**20
    disk_cache.write(keys[5], {}, arrays * 3)
    assert [disk_cache.has(key) for key in keys[::5]] == [False, False]
    for found, array in zip(disk_cache.read(keys[4])["arrays"], arrays, strict=True):
        assert found.tobytes() == array.tobytes() and (
            not found.size or found.ctypes.data % 64 == 0
        )
    monkeypatch.setenv("COMPILER_OPS_CACHE_MIB", "1G")
    with pytest.raises(co.ArgumentError, match="CACHE_MIB is '1G'"):
        disk_cache.read(keys[4])
