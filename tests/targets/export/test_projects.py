"""The plan of a workspace, and folders that an earlier release wrote."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.targets import arena
from compiler_ops.targets.export.workspace import Temporary, stacked
from compiler_ops.targets.extents import TensorType

FORMAT_1 = Path(__file__).parents[2] / "data/export_format_1"
SIZES = st.integers(1, 9).map(lambda lines: 64 * lines)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(SIZES, SIZES, st.integers(0, 6), st.integers(0, 3)), max_size=12))
def test_a_workspace_is_the_arenas_at_the_planned_sizes_and_sound_at_others(drawn):
    lives = [(first, first + span) for _, _, first, span in drawn]
    temporaries = [Temporary(TensorType("", "uint8", [f"s{n}"]), *x) for n, x in enumerate(lives)]
    planned, other = ([row[k] for row in drawn] for k in (0, 1))
    below, on_top = stacked(temporaries, {f"s{n}": size for n, size in enumerate(planned)})
    for sizes in (other, planned):
        ends = {}
        for number, others in below.items():
            ends[number] = max((ends[n] for n in others), default=0) + sizes[number]
        for a, b in itertools.combinations(ends, 2):
            if lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]:
                assert ends[a] <= ends[b] - sizes[b] or ends[b] <= ends[a] - sizes[a]
        total = max(ends.values(), default=0)
        assert total == max((ends[n] for n in on_top), default=0)
    assert (
        total
        <= arena.place([arena.Lifetime(s, *x) for s, x in zip(planned, lives, strict=True)])[1]
    )


def test_a_project_of_format_1_is_replaced_and_its_edits_are_spared(tmp_path):
    executable = co.relu.compile(co.Spec((4,), "float32"), target="mlu")
    folder = shutil.copytree(FORMAT_1, tmp_path / "relu")
    assert json.loads((folder / "export.json").read_text())["format"] == 1
    launcher = (folder / "launcher.mlu").read_text()
    (folder / "launcher.mlu").write_text(launcher + "// Mine.\n")
    with pytest.raises(co.ArgumentError, match=r"launcher\.mlu is not as an export left it"):
        executable.export(folder, gradient=False)
    (folder / "launcher.mlu").write_text(launcher)
    (folder / "notes").write_text("mine")
    executable.export(folder, gradient=False)
    assert json.loads((folder / "export.json").read_text())["format"] == 2
    assert "co_relu_create" in (folder / "co_relu.h").read_text()
    assert (folder / "notes").read_text() == "mine"


def test_residual_connections_do_not_multiply_a_self_checks_tolerance():
    builder = co.NetBuilder("deep")
    x = builder.create_input("float32", (4,), "x")
    for _ in range(20):
        x = builder.add(x, builder.tanh(x))
    executable = builder.build().compile("cuda", fuse=False)
    ((relative, absolute),) = executable.check_data().tolerances
    assert 0 < relative < 2e-3 and absolute < 2e-3
