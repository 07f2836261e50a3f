"""`cast_model` narrows what is safe to narrow, and nothing else."""

import numpy as np
import pytest

import compiler_ops as co

RANDOM = np.random.default_rng(0)
W = (RANDOM.standard_normal((3, 8, 8)) / 3).astype(np.float32)


def dtypes_of_products(program):
    products = (node for node in program.nodes if node.definition.name == "matmul")
    return {node.layer: node.outputs[0].type() for node in products}


@pytest.mark.parametrize("half", ["float16", pytest.param("bfloat16", marks=pytest.mark.wide)])
def test_masks_positions_and_powers_stay_in_float32(half):
    builder = co.NetBuilder()
    x = builder.create_input("float32", (4, 8), "x")
    mask = builder.create_input("bool", (4, 8), "mask")
    places = builder.create_input("int64", (4, 1), "places")

    def product(layer, a, b):
        with builder.layer(layer):
            return builder.matmul(a, b)

    hidden = builder.gelu(product("first", x, W[0]))
    lowest = float(np.finfo(np.float32).min)
    chances = builder.softmax(
        builder.add(hidden, builder.scale(builder.cast(mask, "float32"), lowest))
    )
    loud = builder.scale(hidden, 200.0)
    outputs = [
        product("masked", chances, W[1]),
        product("kept", hidden, W[2]),
        builder.sin(product("angles", builder.cast(places, "float32"), np.float32([[1, 0.5]]))),
        product("squares", builder.multiply(loud, loud), np.full((8, 1), 1e-4, np.float32)),
    ]
    program = co.cast_model(builder.build(outputs=outputs), half, keep=["ke*"])
    wide = dict.fromkeys(("kept", "angles", "squares"), "float32")
    assert dtypes_of_products(program) == {"first": half, "masked": half, **wide}
    assert [output.spec for output in program.outputs] == [output.spec for output in outputs]

    data, counts = (
        3 * RANDOM.standard_normal((4, 8), np.float32),
        np.int64([[1], [2049], [70001], [9]]),
    )
    hides = np.arange(8) < np.array([[0], [3], [7], [8]])  # The last row is all masked.
    h = co.gelu.definition.reference(data @ W[0])
    scores = np.where(hides, np.float32(lowest), h)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    expected = [
        weights / weights.sum(1, keepdims=True) @ W[1],
        h @ W[2],
        np.sin(counts * [[1, 0.5]]),
        ((200 * h) ** 2).sum(1, keepdims=True) * 1e-4,
    ]
    assert (200 * h).max() ** 2 > 65504
    for found, wanted in zip(program.compile()(data, hides, counts), expected, strict=True):
        error = 3e-3 if half == "float16" else 3e-2
        np.testing.assert_allclose(found, wanted, atol=error * abs(wanted).max())


def test_weights_are_halved_unless_they_do_not_fit():
    builder = co.NetBuilder()
    ids = builder.create_input("int64", ("n",), "ids")
    rows = builder.lookup_table(W[0], ids)
    with builder.layer("fits"):
        fits = builder.matmul(builder.layer_norm(rows, W[1, 0], W[1, 1]), W[1])
    for layer, factor in (("huge", 1e6), ("tiny", 1e-8)):
        with builder.layer(layer):
            builder.matmul(fits, W[2] * np.float32(factor))
    program = co.cast_model(builder.build(), "float16")
    assert dtypes_of_products(program) == {"fits": "float16", "huge": "float32", "tiny": "float32"}
    assert [x.type() for x in program.constants if x.shape() == [8, 8]].count("float16") == 2
    with pytest.raises(co.ArgumentError, match="dtype is 'int8'"):
        co.cast_model(program, "int8")
