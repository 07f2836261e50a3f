import dataclasses
import json
import random
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.runtime import saved
from compiler_ops.targets import arena
from compiler_ops.targets.cpu.hardware import Processor, host_processor

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((300, 1000), np.float32)
X = RANDOM.standard_normal((300, 1000), np.float32)


def softmax_of(x):
    powers = np.exp(x * WEIGHT[::-1].astype(np.float64))
    return powers / powers.sum(1, keepdims=True)


@pytest.fixture(scope="module")
def executable():
    builder = co.NetBuilder("net")
    scores = builder.multiply(
        builder.create_input("float32", X.shape, "A"), builder.flip(WEIGHT, 0)
    )
    # Doubled in two ways, or a pass would make one kernel of the softmax.
    powers = builder.exp(builder.subtract(scores, builder.reduce_max(scores, 1, True)))
    builder.divide(
        builder.scale(powers, 2.0), builder.reduce_sum(builder.add(powers, powers), 1, True)
    )
    return builder.build().compile()


@pytest.fixture
def path(executable, tmp_path):
    executable.save(tmp_path / "net.program")
    return tmp_path / "net.program"


def with_manifest(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_graph_is_one_call_that_many_threads_can_make(executable, monkeypatch):
    assert len(executable.kernels) > 3
    plan = executable.plan([X.shape])
    plan.steps = ()  # The loop in Python would now compute nothing.
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: plan.run([X * n])[0], range(8)))
    for n, result in enumerate(results):
        np.testing.assert_allclose(result, softmax_of(X * n), rtol=1e-4, atol=1e-30)


def test_a_long_graph_reuses_its_memory():
    builder = co.NetBuilder()
    variable = builder.create_input("int32", [1024])
    for _ in range(12):
        variable = builder.add(variable, 1)
    executable = builder.build().compile(fuse=False)
    assert executable(np.zeros(1024, np.int32))[0].tolist() == [12] * 1024
    assert executable.plan([(1024,)]).workspace_bytes == 2 * 4096


@given(
    st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 20), st.integers(0, 6)), max_size=40)
)
def test_tensors_that_are_live_together_never_overlap(drawn):
    tensors = [arena.Lifetime(size, first, first + span) for size, first, span in drawn]
    offsets, total = arena.place(tensors)
    most = 0
    for step in range(27):
        taken = np.zeros(total, int)
        for tensor, offset in zip(tensors, offsets, strict=True):
            assert offset % 64 == 0 and offset + tensor.bytes <= total
            taken[offset : offset + tensor.bytes] += tensor.first <= step <= tensor.last
        assert taken.max(initial=0) <= 1
        most = max(most, taken.sum())
    assert total <= 2 * most + 64 * len(tensors)


def test_a_fresh_process_runs_it_without_compiling(path, python, tmp_path):
    np.save(tmp_path / "x.npy", X)
    script = f"""
        import numpy as np, compiler_ops as co
        from compiler_ops.targets.cpu import target
        target.CpuTarget.build = None
        program = co.load({str(path)!r})
        np.save({str(tmp_path / "y.npy")!r}, program(A=np.load({str(tmp_path / "x.npy")!r}))[0])
        print(program.explain())
        """
    assert "kernel add_reduce_sum" in python(script, COMPILER_OPS_CACHE="off", PATH="")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), softmax_of(X), rtol=1e-4, atol=1e-30)


def test_run_time_extents_scalars_and_conditions_are_saved(tmp_path):
    logits, labels = X[:, :7].copy(), np.arange(300) % 8
    co.focal_loss_sigmoid.compile(logits, labels, alpha=0.4).save(tmp_path / "loss")
    program = co.load(tmp_path / "loss")
    expected = co.focal_loss_sigmoid.definition.reference(logits[:9], labels[:9], alpha=0.4)
    np.testing.assert_allclose(program(logits[:9], labels[:9])[0], expected, rtol=1e-5)
    with pytest.raises(co.ArgumentError, match="row 1 of labels is 99"):
        program(logits[:2], [0, 99])
    with pytest.raises(co.ArgumentError, match=r"labels has shape \[3\]; expected \[N=2\]"):
        program(logits[:2], [0, 0, 0])


def test_empty_scalar_bool_and_bfloat16_tensors_cross_kernels_and_files(tmp_path):
    builder = co.NetBuilder()
    empty, flags = builder.create_input("float32", [0, 3]), builder.create_input("bool", [2])
    half = builder.cast(builder.flip(flags), "bfloat16")
    outputs = [
        builder.reduce_sum(builder.add(empty, np.zeros((0, 1), np.float32)), 0),
        builder.add(builder.multiply(half, np.array([3, 5], ml_dtypes.bfloat16)), 1),
    ]
    builder.build(outputs=outputs).compile(fuse=False).save(tmp_path / "odd")
    total, picked = co.load(tmp_path / "odd")(np.zeros((0, 3), np.float32), [True, False])
    assert (total.tolist(), picked.tolist()) == ([0, 0, 0], [1, 6])


def test_a_processor_that_lacks_its_instructions_is_refused(path):
    host = host_processor()
    newer = dataclasses.replace(host, features=(*host.features, "+avx9000"))
    with pytest.raises(co.UnsupportedError, match="lacks avx9000; compile the program again"):
        co.load(with_manifest(path, processor=dataclasses.asdict(newer)))
    other = Processor("riscv64-unknown-linux-gnu", "generic", ())
    with pytest.raises(co.UnsupportedError, match="lacks the platform riscv64"):
        co.load(with_manifest(path, processor=dataclasses.asdict(other)))


def test_only_features_that_kernels_can_use_are_needed():
    intel = Processor("x86_64-conda-linux-gnu", "skylake", ("+avx2", "-avx512f", "-sha"))
    assert (
        intel.lacks(Processor("x86_64-pc-linux-gnu", "znver1", ("+avx2", "+sha", "+clzero"))) == []
    )
    assert intel.lacks(Processor(intel.triple, "znver4", ("+avx2", "+avx512f"))) == ["avx512f"]


def test_a_later_version_is_refused(path):
    with pytest.raises(co.UnsupportedError, match=f"format version is {saved.VERSION + 1}"):
        co.load(with_manifest(path, version=saved.VERSION + 1))


def test_damage_is_an_error_or_changes_nothing(path):
    data, choose = path.read_bytes(), random.Random(0)
    places = [*choose.sample(range(len(data)), 10), *choose.sample(range(-600, 3000), 30)]
    refused = 0
    for place in places:
        changed = bytearray(data)
        changed[place] ^= 1 << choose.randrange(8)
        path.write_bytes(changed if place % 5 else data[:place])
        try:
            program = co.load(path)
        except co.ArgumentError as error:
            refused += str(path) in str(error)
        else:
            np.testing.assert_allclose(program(X)[0], softmax_of(X), rtol=1e-4, atol=1e-30)
    assert refused > 30


def test_mistakes(executable, path):
    for mistake, message in [
        (lambda: co.load(path.with_name("absent")), "cannot read .*absent"),
        (lambda: co.load(path.parent), "not a file"),
        (lambda: co.load(__file__), "not a saved program"),
        (lambda: co.load(3), "path is 3"),
        (lambda: executable.save(path / "inside"), "cannot write"),
        (lambda: executable.save(path.parent), "cannot write"),
    ]:
        with pytest.raises(co.ArgumentError, match=message):
            mistake()
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(co.UnsupportedError, match="ascend:910b3 cannot be saved; use export"):
        co.relu.compile(X[0], target="ascend").save(path)


def test_a_file_of_version_1_still_runs():
    """It was compiled for plain x86-64. Never write it again: it stands for what users have stored."""
    file = Path(__file__).parents[1] / "data/programs/version-1.program"
    if not host_processor().triple.startswith("x86_64") or sys.platform != "linux":
        with pytest.raises(co.UnsupportedError, match="lacks the platform x86_64"):
            co.load(file)
        return
    x, labels = X.reshape(3000, 100), np.arange(3000, dtype=np.int32) % 101
    logits = x * np.linspace(-1, 1, 100) - x.max(1, keepdims=True)
    expected = co.focal_loss_sigmoid.definition.reference(
        logits, labels, alpha=0.5, reduction="sum"
    )
    np.testing.assert_allclose(co.load(file)(x=x, labels=labels)[0], expected, rtol=1e-5)
