"""Written-out norms and GELUs become one node, and what only resembles them does not."""

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.compiler.passes import optimise
from compiler_ops.targets import get_target

ROW = np.linspace(0.5, 2, 7, dtype=np.float32)


def normed(b, x, axis=-1, centre=-1, keepdim=True):
    d = x if centre is None else b.subtract(x, b.reduce_mean(x, centre, True))
    return b.multiply(b.rsqrt(b.add(1e-3, b.reduce_mean(b.pow(d, 2.0), axis, keepdim))), d)


def gelu(b, x, half=0.5, of=None):
    return b.multiply(b.multiply(half, x), b.add(1.0, b.erf(b.multiply(of or x, 2**-0.5))))


def softmax(b, x, peak_axis=0, log=False):
    shifted = b.subtract(x, b.reduce_max(x, peak_axis, True))
    total = b.reduce_sum(powers := b.exp(shifted), 0, True)
    return b.subtract(shifted, b.log(total)) if log else b.divide(powers, total)


JOINED = {
    "layer_norm": lambda b, x: b.add(ROW, b.multiply(normed(b, x), ROW)),
    "rms_norm": lambda b, x: b.multiply(ROW, normed(b, x, centre=None)),
    "gelu": gelu,
    "softmax": softmax,
    "softmax in logarithms": lambda b, x: softmax(b, x, log=True),
}
LEFT = {
    "the scale comes after the bias": (
        lambda b, x: b.multiply(b.add(normed(b, x), ROW), ROW),
        ["layer_norm", "multiply"],
    ),
    "the scale is a column": (
        lambda b, x: b.multiply(normed(b, x), ROW[:, None]),
        ["layer_norm", "multiply"],
    ),
    "the mean is of columns": (lambda b, x: normed(b, x, centre=0), ["subtract", "rms_norm"]),
    "the variance is of columns": (lambda b, x: normed(b, x, 0, 0), ["rsqrt", "multiply"]),
    "the variance lines up with columns": (
        lambda b, x: normed(b, x, keepdim=False),
        ["rsqrt", "multiply"],
    ),
    "the maximum is of rows": (lambda b, x: softmax(b, x, 1), ["reduce_sum", "divide"]),
    "another factor": (lambda b, x: gelu(b, x, 0.5001), ["add", "multiply"]),
    "another argument": (lambda b, x: gelu(b, x, of=b.exp(x)), ["add", "multiply"]),
}


def operators_of(build, dtype="float32"):
    builder = co.NetBuilder("net")
    program = builder.build(outputs=build(builder, builder.create_input(dtype, (7, 7))))
    return [node.definition.name for node in optimise(program, get_target("cpu")).nodes]


def test_an_idiom_becomes_one_operator_with_the_same_values():
    assert [operators_of(build) for build in JOINED.values()] == [
        name.split()[:1] for name in JOINED
    ]
    builder = co.NetBuilder("net")
    x = builder.create_input("float32", (5, 7))
    program = builder.build(outputs=[build(builder, x) for build in JOINED.values()])
    values = np.random.default_rng(0).standard_normal((5, 7), np.float32)
    joined, written = (program.compile(optimize=each, schedule="serial") for each in (True, False))
    np.testing.assert_allclose(joined(values), written(values), atol=2e-6)


@pytest.mark.parametrize("why", LEFT)
def test_a_near_miss_stays(why):
    build, last = LEFT[why]
    assert operators_of(build)[-2:] == last


def test_16_bit_floats_stay_as_written():
    assert "erf" in operators_of(gelu, "float16")
