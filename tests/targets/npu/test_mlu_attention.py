"""What the MLU adds to tests/schedules/test_attention.py: its tiles, its launches and its traffic."""

import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.targets.sim import Kernel, KernelFault


def arguments(heads, groups, length, keys, depth, width=None, dtype="float16"):
    shapes = (heads, length, depth), (groups, keys, depth), (groups, keys, width or depth)
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def check(arrays, target="mlu+sim", knobs=None, **options):
    forced = {"schedule": "running_tiles", "knobs": knobs} if knobs else {}
    executable = co.attention.compile(*arrays, **options, target=target, **forced)
    assert "the matrix unit is used" in executable.explain()
    assert "scalar unit" not in executable.explain()
    error = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}[arrays[0].dtype.name]
    expected = co.attention.definition.reference(*arrays, **options)
    found = executable(*arrays)[0]
    np.testing.assert_allclose(found.astype("d"), expected.astype("d"), error, error)
    return executable


def test_hidden_tiles_are_not_read_and_the_scores_are_not_stored():
    q, k, v = arrays = arguments(8, 8, 128, 128, 32)
    profile = check(arrays, knobs={"queries": 32, "keys": 32}, causal=True).profile(*arrays)
    assert profile.bytes_read == q.nbytes + (1 + 2 + 3 + 4) * (k.nbytes + v.nbytes) // 4
    assert profile.bytes_written == q.nbytes


def test_a_long_cache_is_dealt_to_the_cores_and_read_once_for_a_group():
    _, k, v = arrays = arguments(6, 2, 1, 5003, 32)
    executable = check(arrays, knobs={"keys": 128})
    assert "Launch as 32 Block tasks" in executable.source()
    assert executable.profile(*arrays).bytes_read < 1.05 * (k.nbytes + v.nbytes)


@pytest.mark.wide
def test_a_nan_beside_hidden_keys_does_not_look_like_a_hidden_row():
    q, k, v = arguments(1, 1, 3, 40, 16)
    bias = np.full((3, 40), -np.inf, np.float16)
    bias[1, 37] = np.nan
    result = co.attention(q, k, v, bias, target="mlu+sim")[0]
    assert np.isnan(result[1]).all() and not result[::2].any()


@pytest.mark.wide
def test_queries_too_wide_for_wram_are_not_fused():
    q = co.Spec((2, 9, 600), "float16")
    assert "at most 512" in co.attention.compile(q, q, q, target="mlu").explain()


@pytest.mark.wide
def test_the_wait_between_tiles_of_keys_is_needed():
    arrays = arguments(1, 1, 16, 100, 32)
    source = check(arrays, knobs={"keys": 32}).source()
    broken, count = re.subn(r"(\}\s*)__sync\(\);(\s*\})", r"\1\2", source)
    assert count == 1
    with pytest.raises(KernelFault, match="missing-sync"):
        Kernel(broken, entry="attention_kernel", chip="mlu").run([*arrays, arrays[0].copy()], 1)


@pytest.mark.wide
@settings(max_examples=6, phases=[Phase.generate])
@given(st.data(), st.sampled_from(["float16", "float32", "bfloat16"]), st.booleans())
def test_random_attentions(data, dtype, causal):
    def one_of(*values):
        return data.draw(st.sampled_from(values))

    groups, lengths = one_of(1, 3), (one_of(1, 2, 65, 131), one_of(2, 33, 257, 1201))
    widths = one_of(2, 24, 80, 300), one_of(1, 7, 64, 290)
    arrays = arguments(groups * one_of(1, 4), groups, *lengths, *widths, dtype=dtype)
    knobs = {"queries": one_of(0, 16, 192), "keys": one_of(0, 32)}
    check(arrays, "mlu:590+sim" if dtype == "bfloat16" else "mlu+sim", knobs, causal=causal)
