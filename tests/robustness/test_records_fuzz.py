"""Tuning records, changed at random, are skipped or else give a kernel with the right result."""

import copy
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from isolation import assert_survives
from mutations import as_json, mutate_json, mutated_bytes

import compiler_ops as co
from compiler_ops.compiler import records, traces
from compiler_ops.compiler.records import BEST, Choice, Entry, Result
from compiler_ops.targets import get_target
from compiler_ops.tuning.measurer import Measurer
from compiler_ops.tuning.tasks import task_of_call

X = np.arange(-48, 48, dtype=np.float32).reshape(8, 12)
TRACES = json.loads((Path(__file__).parents[1] / "data/records/matmul-traces.json").read_text())
"""What MetaSchedule proposed for `matmul(X, X.T)`."""


def examiner_of(operator, *inputs):
    return Measurer(task_of_call(operator.definition, co.Sample(*inputs), get_target("cpu"), None))


def write_best(path, subject, choice, digest):
    path.unlink(missing_ok=True)
    records.append(path, Entry(subject, choice, Result(BEST, digest, 1e-6, 0.5)))


def outcome_with(path, operator, inputs, expected):
    with warnings.catch_warnings(action="ignore", category=co.TuningWarning):
        co.use_records(path)
        try:
            executable = operator.compile(*inputs)
        except co.Error as error:
            raise AssertionError(f"a record stopped the compile: {error}") from None
    np.testing.assert_array_equal(executable(*inputs)[0], expected)
    return "used" if "the default's speed" in executable.explain() else "refused"


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.slow)])
def test_lines(tmp_path, count):
    measurer, path = examiner_of(co.relu, X), tmp_path / "records.jsonl"
    choice = Choice("vector_map", (("vectors", 1), ("grain", 4096)))
    write_best(path, measurer.survey(0).subject, choice, measurer.digest(choice))
    original = json.loads(path.read_text())

    def trial(draw):
        line = copy.deepcopy(original)
        for _ in range(draw.choice((0, 1, 1, 2))):
            mutate_json(draw, line)
        data = as_json(draw, line) + b"\n"
        path.write_bytes(mutated_bytes(draw, data) if line == original else data)
        return outcome_with(path, co.relu, [X], np.maximum(X, 0))

    assert_survives(trial, count)


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.slow)])
def test_traces(tmp_path, count):
    measurer, path = examiner_of(co.matmul, X, X.T), tmp_path / "records.jsonl"
    subject = measurer.survey(0).subject

    def trial(draw):
        instructions, decisions = trace = copy.deepcopy(draw.choice(TRACES))
        for _ in range(draw.choice((1, 1, 2))):
            parts = trace, decisions, draw.choice(instructions or [trace])
            mutate_json(draw, draw.choice(parts), draw.choice(TRACES))
        choice = Choice(traces.NAME, trace=as_json(draw, trace).decode())
        # With the old digest, no changed kernel would be compiled.
        write_best(path, subject, choice, measurer.digest(choice))
        return outcome_with(path, co.matmul, [X, X.T], X @ X.T)

    assert_survives(trial, count)
