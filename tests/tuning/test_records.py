"""The file of records, and how the registry treats what it finds there."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.compiler import records, traces
from compiler_ops.compiler.records import BEST, Choice, Entry, Result
from compiler_ops.targets import get_target
from compiler_ops.tuning.measurer import Measurer
from compiler_ops.tuning.tasks import task_of_call

X = np.arange(-300, 300, dtype=np.float32).reshape(3, 200)
ONE_VECTOR = Choice("vector_map", (("vectors", 1), ("grain", 4096)))
SPLIT = [
    ["GetSBlock", [], ["relu", "main"], ["b0"]],
    ["GetLoops", ["b0"], [], ["l1", "l2"]],
    ["Split", ["l2", 25, 8], [True, False], ["l3", "l4"]],
    ["Vectorize", ["l4"], [], []],
]


@pytest.fixture(scope="module")
def best_of():
    measurer = Measurer(task_of_call(co.relu.definition, co.Sample(X), get_target("cpu"), None))
    subject = measurer.survey(0).subject
    return lambda choice: Entry(subject, choice, Result(BEST, measurer.digest(choice), 1e-6, 0.5))


@pytest.fixture
def path(tmp_path, best_of):
    records.append(tmp_path / "records.jsonl", best_of(ONE_VECTOR))
    return tmp_path / "records.jsonl"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes) + "\n")


def test_the_registry_uses_a_record_unless_the_caller_chooses(path):
    co.relu(X)
    co.use_records(path)
    assert co.relu.compile(X).kernels[0].knobs == dict(ONE_VECTOR.knobs)
    assert "line 1, at 2.00x the default's speed" in co.relu.compile(X).explain()
    for other in (co.relu.compile(X[:2]), co.relu.compile(X, schedule="vector_map")):
        assert "the default's speed" not in other.explain()


def test_a_record_from_other_hardware_is_passed_over_in_silence(path, recwarn):
    edit(path, hardware="another processor")
    co.use_records(path)
    assert "the default's speed" not in co.relu.compile(X).explain() and not recwarn


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"fingerprint": "0"}, "the declaration has changed"),
        ({"trace": json.dumps([SPLIT, []]), "knobs": {}}, "the schedule has changed"),
        ({"cost_model": 1}, "the cost model that it was estimated with has changed"),
        ({"knobs": {"gone": 1}}, "vector_map no longer has the knob 'gone'"),
        ({"schedule": "serial", "knobs": {}, "rivals": ["serial"]}, "vector_map outranks serial"),
        ({"schedule": "__import__('os')"}, "no schedule called"),
        ({"knobs": {"vectors": 77}}, "the knob vectors of vector_map is 77"),
        ({"trace": "[["}, "its trace is damaged"),
        ({"trace": json.dumps([[["Tensorize", [], [], []]], []])}, "its trace has 'Tensorize'"),
        (
            {"trace": json.dumps([[["Annotate", [], ["pragma_import_llvm"], []]], []])},
            "pragma_import_llvm",
        ),
    ],
)
def test_a_stale_record_is_skipped_with_a_warning(path, changes, reason):
    edit(path, **changes)
    co.use_records(path)
    with pytest.warns(co.TuningWarning, match=f"records.jsonl, line 1 is stale: .*{reason}"):
        np.testing.assert_array_equal(co.relu(X), np.maximum(X, 0))
        assert reason in co.relu.compile(X).explain()


def test_a_record_outlives_a_change_to_its_schedule_or_to_the_compiler(path, recwarn):
    edit(path, digest="0", fingerprint="0", compiler="another")
    co.use_records(path)
    assert co.relu.compile(X).kernels[0].knobs == dict(ONE_VECTOR.knobs) and not recwarn


def test_a_schedule_that_lost_the_race_does_not_outrank_the_record(path, recwarn):
    edit(path, schedule="serial", knobs={})
    co.use_records(path)
    assert co.relu.compile(X).kernels[0].schedule == "serial" and not recwarn


def test_a_trace_is_replayed(path, best_of):
    records.append(path, best_of(Choice(traces.NAME, trace=json.dumps([SPLIT, []]))))
    co.use_records(path)
    assert "T.vectorized(T.int64(8))" in co.relu.compile(X).source("tir")
    np.testing.assert_array_equal(co.relu(X), np.maximum(X, 0))


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:-30],
        lambda line: b"\xff\xfe",
        lambda line: b"[" * 100_000,
        lambda line: b" " * 2**21 + line,
        lambda line: line.replace(b'"version": 2', b'"version": 3'),
        lambda line: line.replace(b"0.5", b"NaN"),
        lambda line: line.replace(b"4096", b"[]"),
    ],
)
def test_a_damaged_line_is_named_and_the_others_load(path, best_of, damage):
    line = path.read_bytes().strip()
    path.write_bytes(line + b"\r\n\n" + damage(line))  # With no end, as a killed writer leaves it.
    records.append(path, best_of(ONE_VECTOR))
    with pytest.warns(co.TuningWarning, match="records.jsonl, line 3 is skipped"):
        assert [entry.place[-6:] for entry in records.read(path)] == ["line 1", "line 4"]


@given(st.text(), st.dictionaries(st.text(), st.integers() | st.booleans() | st.text()))
def test_any_text_comes_back(tmp_path_factory, best_of, text, knobs):
    path = tmp_path_factory.mktemp("records") / "records.jsonl"
    entry = replace(best_of(ONE_VECTOR), choice=Choice(text, tuple(knobs.items())))
    records.append(path, entry)
    assert records.read(path) == [replace(entry, place=f"{path}, line 1")]


def test_writers_may_share_a_file(path, best_of):
    long = replace(best_of(ONE_VECTOR), result=Result("failed", message="x" * 100_000))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: records.append(path, long), range(64)))
    assert len(records.read(path)) == 65


def test_another_kind_of_file_is_left_alone(tmp_path):
    (tmp_path / "train.py").write_text("print(1)\n")
    with pytest.raises(co.ArgumentError, match="holds no tuning records"):
        co.tune(co.relu, X, records=tmp_path / "train.py")
    assert (tmp_path / "train.py").read_text() == "print(1)\n"


def test_a_file_of_version_1_still_chooses_its_schedule():
    path = Path(__file__).parents[1] / "data/records/version-1.jsonl"
    assert len(records.read(path)) == path.read_text().count("\n")
    co.use_records(path)
    assert "the tuning record from" in co.relu.compile(X, target="mlu").explain()


def test_version_1_is_stale_where_the_mlus_cost_model_changed(tmp_path):
    text = (Path(__file__).parents[1] / "data/records/version-1.jsonl").read_text()
    (tmp_path / "halves.jsonl").write_text(text.replace("float32", "float16"))
    co.use_records(tmp_path / "halves.jsonl")
    with pytest.warns(co.TuningWarning, match="cost model"):
        co.relu.compile(X.astype(np.float16), target="mlu")
