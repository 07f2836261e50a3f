"""A slice of the campaign, and the proof that it can fail. `make fuzz` runs the whole of it."""

import contextlib
import functools
from dataclasses import replace

import numpy as np
import pytest
from planted_faults import FAULTS, plant

import compiler_ops as co
from compiler_ops.cli import main
from compiler_ops.compiler import passes
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.targets import get_target
from compiler_ops.testing.differential import RandomProgram, assert_right
from compiler_ops.testing.differential.campaign import run_campaign
from compiler_ops.testing.differential.compiled import compile_program
from compiler_ops.testing.differential.evaluator import evaluate
from compiler_ops.testing.differential.functions import Accuracy
from compiler_ops.testing.differential.generator import Promise, generate
from compiler_ops.testing.differential.inputs import values_of
from compiler_ops.testing.differential.shrinker import shrink

QUICK = "a_tail_is_one_element_too_long"
OF_ONE_KIND = {
    "a_remainder_is_kept_as_a_difference": range(7, 20_000, 40),
    "winograd_is_the_default": range(8, 20_000, 40),
    "a_new_peak_does_not_rescale_the_sums": range(10, 20_000, 40),
    "maps_are_fused_at_any_cost": range(31, 20_000, 40),
}
"""Few seeds start a chain, a wide convolution or an attention."""
SELDOM_DRAWN = (
    "results = [sampled('convolution', 'float32', -2, 0)]",
    "results = [sampled('convolution', 'float32', -1, 0)]",
    """
    x0 = given('float32', [5, 67], 'special', 3)
    x1 = op.exp(op.subtract(x0, op.reduce_max(x0, [1], True)))
    results = [op.divide(x1, op.reduce_sum(x1, [1], True))]
    """,
    """
    x0 = given('float32', [2, 19, 8, 6], 'normal', 0)
    w = constant('float32', [17, 19, 1, 1], 'normal', 1)
    x1 = op.conv2d(x0, w, [1, 1], [0, 0], groups=1)
    x2 = op.concat([x1, op.relu(op.conv2d(op.abs(x0), w, [1, 1], [0, 0], groups=1))], 1)
    results = [op.avg_pool(x2, [3, 3], [2, 2], [1, 1], count_include_pad=False)]
    """,
)
"""Graphs for the passes that few seeds or none reach."""


@pytest.mark.parametrize(
    ("target", "programs"), [("cpu", 24), ("cuda+sim", 6), ("ascend+sim", 6), ("mlu+sim", 6)]
)
@pytest.mark.wide
def test_a_slice(target, programs, capsys):
    options = ["--programs", str(programs), "--seed", "5", "--shrink", "10"]
    status = main(["fuzz", "--target", target, *options])
    printed = capsys.readouterr().out
    assert status == 0 and f"{programs} programs, 0 with a fault, 0 refused" in printed, printed


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != QUICK)) for name in FAULTS]
)
def test_a_planted_fault_is_caught(name, capsys):
    planting = functools.partial(plant, name)
    seeds = OF_ONE_KIND.get(name, range(1000))
    tallies = run_campaign(FAULTS[name], seeds, shrink_seconds=0, prepare=planting)
    tally = next(tally for tally in tallies if tally.faults)
    tallies.close()
    (found,) = tally.faults
    assert_right(found.program, FAULTS[name])  # Here nothing is planted.
    with capsys.disabled():
        print(f"\n| {name} | {FAULTS[name]} | {tally.programs} | {found.verdict.kind} |", end=" ")


@pytest.mark.wide
def test_the_programs_reach_every_operator_and_every_pass(monkeypatch):
    seeds = range(6 * len(built_in_operators()))  # Seven in each 40 start with the next operator.
    texts = "".join(generate(seed, Promise()).text for seed in seeds if seed % 40 < 7)
    assert [name for name in built_in_operators() if f"sampled('{name}'" not in texts] == []

    passes.optimise(co.NetBuilder().build(), get_target("cpu"))  # It loads them.
    idle = {each.rewrite.__name__ for each in passes._passes} - {"without_dead_code"}
    assert len(idle) >= 7

    def watched(function):
        def run(program, *rest):
            result = function(program, *rest)
            if [n.definition for n in result.nodes] != [n.definition for n in program.nodes]:
                idle.discard(function.__name__)
            return result

        return run

    every = [replace(each, rewrite=watched(each.rewrite)) for each in passes._passes]
    monkeypatch.setattr(passes, "_passes", every)
    for text in SELDOM_DRAWN:
        assert_right(RandomProgram(text, as_graph=True))
    programs = (generate(seed, Promise()) for seed in range(400) if idle and seed % 40 > 7)
    for program in filter(lambda program: program.as_graph, programs):
        with contextlib.suppress(co.ArgumentError):  # An index is out of bounds.
            compile_program(replace(program, options={"prefer": "fast"}), "cpu")
    assert not idle


def test_the_bounds_tell_the_zeros_apart():
    text = """
        x0 = given('float32', [1], 'counting', 0)
        results = [compute([1], lambda i: python('mul', x0[i], -2.0))]
    """
    (bounds,) = evaluate(RandomProgram(text), Accuracy())
    assert bounds.holds(np.float32([-0.0])) and not bounds.holds(np.float32([0.0]))


def test_a_seed_gives_one_program_and_its_text_can_be_pasted():
    programs = [generate(seed, Promise()) for seed in (0, 0, 1)]
    assert programs[0] == programs[1] != programs[2]
    assert repr(eval(repr(programs[2]))) == repr(programs[2])


def test_the_bounds_hold_numpys_result_and_little_else():
    program = RandomProgram(
        """
        x0 = given('float32', [5, 7], 'normal', 3)
        x1 = reduce('sum', [5], [7], lambda i, k: exp(x0[i, 6 - k]))
        results = [x1]
        """
    )
    (bounds,) = evaluate(program, Accuracy())
    right = np.exp(values_of("float32", (5, 7), "normal", 3)).sum(1)
    assert bounds.holds(right).all()
    assert not any(bounds.holds(right * np.float32(off)).any() for off in (0.9999, 1.0001, np.nan))


def test_the_bounds_allow_weights_that_are_rounded_before_they_are_normalised():
    text = """
        x0 = given('float16', [9, 300], 'normal', 1)
        x1 = given('float16', [300, 7], 'normal', 2)
        results = [op.matmul(op.softmax(x0, [1]), x1, False, False)]
    """
    (bounds,) = evaluate(RandomProgram(text, as_graph=True), Accuracy())
    scores = values_of("float16", (9, 300), "normal", 1).astype(float)
    values = values_of("float16", (300, 7), "normal", 2).astype(float)
    powers = np.exp(scores - scores.max(1, keepdims=True))
    early = powers.astype("float16") @ values / powers.sum(1, keepdims=True)
    late = (powers / powers.sum(1, keepdims=True)).astype("float16") @ values
    assert all(bounds.holds(result.astype("float16")).all() for result in (early, late))
    assert not bounds.holds((early + 0.03).astype("float16")).any()


def test_a_program_shrinks_to_what_fails():
    program = RandomProgram(
        """
        d0 = 100
        x0 = given('float32', [d0], 'special', 3)
        x1 = compute([d0], lambda i: add(tanh(x0[i]), const(1, 'float32')))
        x2 = compute([d0], lambda i: mul(floor(sin(x1[i])), x0[i]))
        x3 = reduce('sum', [], [d0], lambda k: x2[k])
        results = [x3]
        """
    )
    small = shrink(program, lambda smaller: "floor" in smaller.text, seconds=60)
    assert "d0 = 1\n" in small.text and small.text.count("lambda") == 1
    assert not any(name in small.text for name in ("sin", "mul", "tanh"))
