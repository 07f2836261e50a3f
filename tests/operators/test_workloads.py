"""The workloads and peers that `bench set` times."""

import json

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.cli import main
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.testing.workloads import assert_agrees, draw_race, entry_of, rivals_of

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")

ENTRIES = {name: entry_of(operator) for name, operator in built_in_operators().items()}
TIMED = [name for name, entry in ENTRIES.items() if entry and callable(entry.workloads)]
UNTIMED = {"constant", "roi_align", "nms", "padded_nms", "dual_max_pool", "dual_max_pool_backward"}


def test_every_operator_has_workloads_or_says_why_not():
    assert [name for name, entry in ENTRIES.items() if entry is None] == []
    assert set(ENTRIES) - set(TIMED) == UNTIMED
    with pytest.raises(co.UnsupportedError, match="neither PyTorch nor NumPy has it"):
        draw_race(co.nms, 1)


@pytest.mark.parametrize("draws", [1, pytest.param(5, marks=pytest.mark.wide)])
def test_each_peer_agrees_with_the_reference(draws):
    wrong = []
    for operator in (getattr(co, name) for name in TIMED):
        for number in range(draws):
            race = draw_race(operator, 1, number, is_small=True)
            first = race.sample.args[:1]  # A Python number takes its dtype, as in a call.
            args = [
                np.asarray(x, first[0].dtype) if np.isscalar(x) else x for x in race.sample.args
            ]
            expected = operator.definition.reference(*args, **race.sample.kwargs)
            for rival in rivals_of(race):
                try:
                    assert_agrees(operator, expected, rival.call())
                except AssertionError as error:
                    wrong.append(f"{operator.name}{race.sample}, {rival.library}: {error}")
    assert not wrong, "\n".join(wrong)


def test_a_seed_draws_the_same_large_workload_again_and_another_seed_another():
    first, again, other = (draw_race(co.softmax, seed).sample for seed in (1, 1, 2))
    assert np.array_equal(first.args[0], again.args[0]) and first.args[0].nbytes > 2**19
    assert repr(first) == repr(again) != repr(other)


OWN = """
import numpy as np
from tvm import te
import compiler_ops as co

@co.operator(
    reference=lambda x: x + x,
    workloads=lambda draw: co.Race(co.Sample(draw((draw.extent(9, 9), 5))), numpy=lambda x: x * {}),
)
def twice(x):
    return te.compute(x.shape, lambda *i: x[i] + x[i])
"""


@pytest.mark.wide
def test_bench_times_a_users_operator_and_fails_if_its_peer_disagrees(tmp_path, capsys):
    file, figures = tmp_path / "timed_ops.py", tmp_path / "figures.json"
    command = ["bench", "set", "--file", str(file), "--rounds", "1", "--json", str(figures)]
    file.write_text(OWN.format(2))
    assert main(command) == 0
    assert "all: the geometric mean of 1" in capsys.readouterr().out
    (result,) = json.loads(figures.read_text())["results"]
    roofline = result["roofline"]
    assert result["peer"] == "NumPy" and roofline["bytes"] == 8 * roofline["operations"] > 0

    file.write_text(OWN.format("2.01"))
    assert main(command) == 1
    assert "twice(float32[" in json.loads(figures.read_text())["wrong"][0]
    assert main([*command, "--only", "thrice"]) == 2
