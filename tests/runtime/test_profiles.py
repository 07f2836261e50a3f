"""A profile lists a graph's kernels by cost, under the names of its layers."""

import numpy as np
import pytest

import compiler_ops as co

SIMULATORS = [pytest.param(f"{kind}+sim", marks=pytest.mark.slow) for kind in ("ascend", "cuda")]


@pytest.mark.parametrize("target", ["cpu", *SIMULATORS])
def test_each_kernel_has_its_own_cost_and_layers(target):
    builder = co.NetBuilder("net")
    few, many = (builder.create_input("float32", [n], f"x{n}") for n in (8, 2**16))
    with builder.layer("small\x1b"):
        builder.negative(few)
    with builder.layer("large"):
        raised = builder.exp(many)
        with builder.layer("inner"):
            builder.sin(raised)
    executable = builder.build().compile(target)
    profile = executable.profile(np.ones(8, np.float32), x65536=np.ones(2**16, np.float32))
    rows = {row.layers: row for row in profile.kernels}
    assert {layers: (row.position, row.name) for layers, row in rows.items()} == {
        ("small\x1b",): (0, "negative"),
        ("large", "inner"): (1, "exp_sin"),
    }
    assert profile.kernels[0].cost >= profile.kernels[1].cost > 0
    assert "large, inner" in str(profile) and "\x1b" not in str(profile) + executable.explain()
    if target != "cpu":
        assert profile.kernels[0].name == "exp_sin"
        assert profile.kernels.total == getattr(profile, profile.kernels[0].unit)


def test_a_convolution_keeps_its_name_when_a_scaling_is_folded_into_it():
    builder = co.NetBuilder()
    x = builder.create_input("float32", (1, 2, 4, 4), "x")
    with builder.layer("stem"):
        y = builder.conv2d(x, np.ones((3, 2, 1, 1), np.float32))
    with builder.layer("norm"):
        builder.scale(y, 2.0, 1.0)
    kernels = builder.build().compile().kernels
    assert {layer for kernel in kernels for layer in kernel.layers} == {"stem", "norm"}
