"""Whole runs of the tuner, with real worker processes."""

import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.cli import main
from compiler_ops.schedules.npu.defaults import tile_stages
from compiler_ops.targets import get_target
from compiler_ops.targets.npu.target import NpuTarget
from compiler_ops.targets.sim import KernelFault
from compiler_ops.tuning import tuner
from compiler_ops.tuning.measurer import Measurer
from compiler_ops.tuning.tasks import task_of_call
from compiler_ops.tuning.workers import Machine

EXAMPLES = Path(__file__).parents[2] / "examples/tuning"
X = np.random.default_rng(0).standard_normal((64, 200), np.float32)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def declare_doubling():
    @co.operator(reference=lambda x: 2 * x)
    def doubled(x):
        return te.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled")

    return doubled


@pytest.mark.wide
def test_candidates_that_crash_hang_or_are_wrong_are_recorded_and_skipped(register, tmp_path):
    doubled, records = declare_doubling(), tmp_path / "records.jsonl"

    def tripled(x):
        return te.compute(x.shape, lambda i, j: x[i, j] * 3)

    def never_fits(workload, **knobs):
        return False

    # A schedule with its default knobs is always tried, those of highest priority first.
    register("cpu", operator=doubled, name="wrong", declaration=tripled)(lambda sch: None)
    register("cpu", operator=doubled, name="crashes")(
        lambda sch: os.kill(os.getpid(), signal.SIGKILL)
    )
    register("cpu", operator=doubled, name="hangs")(lambda sch: time.sleep(600))
    register("cpu", operator=doubled, name="raises")(lambda sch: 1 / 0)
    register(
        "cpu", operator=doubled, name="large", priority=1, knobs={"n": (1, 2)}, fits=never_fits
    )(lambda sch, n: None)
    (kernel,) = co.tune(doubled, X, trials=6, timeout=10, records=records).kernels

    outcomes = {line["schedule"]: line["outcome"] for line in lines_of(records)[:-1]}
    assert list(outcomes.items())[:5] == [
        ("wrong", "wrong"),
        ("crashes", "crashed"),
        ("hangs", "hung"),
        ("raises", "failed"),
        ("vector_map", "measured"),
    ]
    assert kernel.pruned == 2 and "the reference gives" in str(kernel)
    np.testing.assert_array_equal(doubled(X), 2 * X)

    before = len(lines_of(records))
    co.tune(doubled, X, trials=6, records=records)  # Would wait for ever if it tried them again.
    assert [line["outcome"] for line in lines_of(records)[before:]] == ["best"]


@pytest.mark.usefixtures("torchless")
@pytest.mark.wide
def test_an_interrupted_run_resumes_and_a_fresh_process_uses_the_result(tmp_path, python):
    records, plot = tmp_path / "records.jsonl", tmp_path / "search.svg"
    arguments = ["tune", "softmax", "float32:64x200", "--records", str(records), "--trials"]
    process = subprocess.Popen(
        [sys.executable, "-m", "compiler_ops", *arguments, "500"], stderr=subprocess.PIPE
    )
    while process.poll() is None and (not records.exists() or records.read_text().count("\n") < 3):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"compiler-ops: interrupted\n", 130)
    first = lines_of(records)
    co.use_records(records)
    assert "the default's speed" not in co.softmax.compile(X).explain()

    co.set_num_threads(None)
    try:
        assert main([*arguments, str(len(first) + 2), "--plot", str(plot)]) == 0
    finally:
        co.set_num_threads(3)
    *trials, best = lines_of(records)
    assert trials[:-2] == first and len({line["digest"] for line in trials}) == len(first) + 2
    assert best["outcome"] == "best" and best["ratio"] <= 1 and "<svg" in plot.read_text()
    explained = python(
        "import compiler_ops as co; print(co.softmax.compile(co.Spec((64, 200), 'float32')).explain())",
        COMPILER_OPS_RECORDS=str(records),
    )
    assert f"schedule {best['schedule']}(" in explained
    assert f"the tuning record from {records}, line {len(trials) + 1}" in explained


@pytest.mark.wide
def test_an_npu_is_tuned_on_estimates_and_the_record_serves_any_number_of_rows():
    labels, loss = np.arange(64), co.focal_loss_sigmoid
    default = loss.compile(X, labels, target="mlu+sim").profile(X, labels).cycles
    report = co.tune(loss, X, labels, target="mlu", trials=3)
    tuned = loss.compile(X, labels, target="mlu+sim").profile(X, labels).cycles
    assert tuned < default and report.kernels[0].speedup == pytest.approx(default / tuned)
    assert "us (estimated)" in str(report)
    assert "speed, estimated" in loss.compile(X[:9], labels[:9], alpha=0.5, target="mlu").explain()
    for other in ({"gamma": 1, "target": "mlu"}, {"target": "mlu:590"}, {}):
        assert "the default's speed" not in loss.compile(X, labels, **other).explain()


def declare_growth():
    @co.operator(reference=lambda x: np.exp(x) * x)
    def growth(x):
        return te.compute(x.shape, lambda i, j: te.exp(x[i, j]) * x[i, j], "growth")

    return growth


def register_a_quick_wrong_one(register, operator, priority):
    def squared(x):
        return te.compute(x.shape, lambda i, j: x[i, j] * x[i, j], "growth")

    register("mlu", operator=operator, name="wrong", priority=priority, declaration=squared)(
        lambda sch, workload: tile_stages(sch, workload, 8192, True)
    )


@pytest.mark.wide
def test_a_wrong_winner_on_estimates_gives_way_to_the_next(register, tmp_path):
    growth, records = declare_growth(), tmp_path / "records.jsonl"
    register("mlu", operator=growth, name="slow", priority=30)(
        lambda sch, workload: tile_stages(sch, workload, 256, False)
    )
    register_a_quick_wrong_one(register, growth, priority=20)
    (kernel,) = co.tune(growth, X, target="mlu", trials=3, records=records).kernels
    lines = lines_of(records)
    assert [(line["schedule"], line["outcome"]) for line in lines] == [
        ("slow", "measured"),
        ("wrong", "measured"),
        ("tiled_map", "measured"),
        ("wrong", "wrong"),
        ("tiled_map", "best"),
    ]
    assert lines[1]["ratio"] < lines[2]["ratio"] < 1 and "1 wrong" in str(kernel)
    np.testing.assert_allclose(growth(X, target="mlu+sim"), np.exp(X) * X, rtol=1e-4)

    co.tune(growth, X, target="mlu", trials=3, records=records)
    assert [line["outcome"] for line in lines_of(records)[5:]] == ["best"]


@pytest.mark.wide
def test_an_npus_default_is_checked_in_full(register):
    growth = declare_growth()
    register_a_quick_wrong_one(register, growth, priority=20)
    (kernel,) = co.tune(growth, X, target="mlu", trials=1).kernels
    assert kernel.trials[0].result.outcome == "wrong" and kernel.schedule == "tiled_map"


def test_a_kernel_that_faults_only_in_an_estimate_is_ranked_by_a_full_run(monkeypatch):
    target, profile = get_target("mlu+sim"), NpuTarget.profile

    def needing_its_numbers(self, run, estimate_only=False):
        if estimate_only:
            raise KernelFault([])
        return profile(self, run)

    measurer = Measurer(task_of_call(co.relu.definition, co.Sample(X), target, None))
    default = measurer.survey(0).space.defaults[0]
    other = replace(default, knobs=tuple((dict(default.knobs) | {"tile": 256}).items()))
    monkeypatch.setattr(NpuTarget, "profile", needing_its_numbers)
    result = measurer.measure(other, default)
    assert result.seconds == measurer.verify(other) and result.ratio > 1


def test_each_distinct_kernel_of_a_program_is_tuned_once():
    builder = co.NetBuilder()
    x, weight = builder.create_input("float32", X.shape, "A"), X.T @ X / 64
    # Side by side, since a product that follows a softmax would make an attention.
    outputs = [builder.softmax(builder.relu(builder.matmul(x, w))) for w in (weight, -weight)]
    powers = np.exp(np.maximum(X.astype(np.float64) @ weight, 0))
    expected = powers / powers.sum(1, keepdims=True)
    program = builder.build(outputs=outputs)
    assert [len(kernel.trials) for kernel in co.tune(program, A=X, trials=2).kernels] == [2, 2]
    executable = program.compile()
    assert executable.explain().count("the tuning record from") == 4
    np.testing.assert_allclose(executable(X)[0], expected, rtol=1e-4)


@pytest.mark.wide
def test_a_budget_of_no_time_measures_only_the_default():
    (kernel,) = co.tune(declare_doubling(), X, seconds=0).kernels
    assert (len(kernel.trials), kernel.schedule, kernel.speedup) == (1, "vector_map", 1)
    assert (kernel.roofline.operations, kernel.roofline.bytes) == (X.size, 2 * X.nbytes)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.flip, X), {}, "expected an operator or a program"),
        ((co.flip, X), {"trials": 0}, "trials is 0"),
        ((co.flip, X), {"engine": "best"}, "engine is 'best'"),
        ((co.flip, X), {"target": "cuda+sim"}, "estimates no time"),
        ((co.flip, X), {"tracker": "nowhere"}, "expected HOST:PORT"),
        ((co.flip, X), {"schedule": "serial"}, "the tuner chooses"),
        ((co.flip, X, 2), {}, "axis"),
        ((co.flip, co.Spec((2,), "int8")), {}, "expected arrays to measure on"),
        ((co.focal_loss_sigmoid, X[:1], [201]), {}, "row 0 of labels is 201"),
    ],
)
def test_mistakes(arguments, options, message):
    with pytest.raises(co.Error, match=message):
        co.tune(*arguments, **options)


@pytest.mark.slow
def test_metaschedules_winner_is_stored_as_data_and_replayed(register, tmp_path):
    register("cpu", operator=co.matmul, name="naive")(lambda sch: None)
    records = tmp_path / "records.jsonl"
    (kernel,) = co.tune(
        co.matmul, X.T, X, engine="metaschedule", trials=24, records=records
    ).kernels
    assert (
        sum(bool(line["trace"]) and line["outcome"] == "measured" for line in lines_of(records))
        > 10
    )
    co.use_records(records)
    assert co.matmul.compile(X.T, X).kernels[0].schedule == kernel.schedule
    np.testing.assert_allclose(co.matmul(X.T, X), X.T.astype(np.float64) @ X, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example(example, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert "the tuning record from" in capsys.readouterr().out


def test_workers_build_together_and_time_alone():
    machine, both_build, events = Machine(), threading.Barrier(2, timeout=60), []

    def work(seconds):
        with machine.used(for_timing=False):
            both_build.wait()
            time.sleep(seconds)
            events.append("built")
        with machine.used(for_timing=True):
            events.append("timing")
            time.sleep(0.02)
            events.append("timed")

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, (0, 0.05)))
    assert events == ["built", "built", "timing", "timed", "timing", "timed"]


@pytest.mark.wide
def test_several_workers_spend_the_budget_on_distinct_kernels(monkeypatch):
    monkeypatch.setattr(tuner, "usable_cores", lambda: 2)
    monkeypatch.setattr(tuner, "_TRIALS_EACH", 1)
    (kernel,) = co.tune(co.relu, X, trials=6).kernels
    assert len({entry.result.digest for entry in kernel.trials}) == len(kernel.trials) == 6


def test_one_kernel_is_tuned_for_typical_sizes(tmp_path):
    x = np.ones((40, 300), np.float32)
    path = tmp_path / "records.jsonl"
    co.tune(co.relu, x, typical=[co.Sample(x[:7])], trials=2, records=path, target="mlu")
    assert "[40, 300] [7, 300]" in path.read_text()
    explanation = co.relu.compile(co.Spec(("rows", 300), "float32"), target="mlu").explain()
    assert "the tuning record from" in explanation
    with pytest.raises(co.ArgumentError, match="a typical call has"):
        co.tune(co.relu, x, typical=[co.Sample(x[0])])
