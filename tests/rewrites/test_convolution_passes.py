"""The passes that rewrite convolution networks, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import te

import compiler_ops as co
from compiler_ops.compiler.passes import optimise
from compiler_ops.targets import get_target
from compiler_ops.testing import assert_matches

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def wide(*arrays):
    return [torch.from_numpy(array).double() for array in arrays]


def start(x):
    builder = co.NetBuilder()
    return builder, builder.create_input("float32", x.shape, "x")


def checked_steps(builder, x, outputs, **options):
    """Compare each output with its tensor, and name the operators that the passes leave."""
    program = builder.build(outputs=list(outputs))
    for result, expected in zip(program.compile(**options)(x), outputs.values(), strict=True):
        allowed = co.Tolerance(absolute=2e-5 * float(expected.abs().max()))
        assert_matches(result, expected.float().numpy(), allowed)
    return [node.definition.name for node in optimise(program, get_target("cpu"), **options).nodes]


@pytest.mark.parametrize("is_shared", [False, True])
def test_batch_norm_folds_into_filters_that_nothing_else_needs(is_shared):
    x, w, b = normal(1, 3, 9, 7), normal(16, 3, 3, 3), normal(16, 1, 1)
    scale, bias, mean, variance = *normal(3, 16), np.abs(normal(16))
    builder, image = start(x)
    biased = builder.add(builder.conv2d(image, w, paddings=[1, 1]), b)
    normed = builder.batchnorm(biased, scale, bias, mean, variance)[0]

    expected = F.conv2d(*wide(x, w, b.ravel()), padding=1)
    outputs = {normed: F.batch_norm(expected, *wide(mean, variance, scale, bias))}
    steps = checked_steps(builder, x, outputs | ({biased: expected} if is_shared else {}))
    assert ("batchnorm" in steps) == is_shared


def test_a_scaling_of_each_pixel_is_not_folded():
    x, w, mask = normal(1, 3, 4, 4), normal(4, 3, 1, 1), normal(4, 1)
    builder, image = start(x)
    masked = builder.multiply(builder.conv2d(image, w), mask)
    assert "multiply" in checked_steps(builder, x, {masked: F.conv2d(*wide(x, w)) * wide(mask)[0]})


def test_a_network_stays_in_nhwc_between_its_ends():
    x, first, second = normal(2, 3, 11, 10), normal(16, 3, 3, 3), normal(32, 1, 3, 3)
    builder, image = start(x)
    a = builder.pool2d(builder.relu(builder.conv2d(image, first)), "max", [2, 2], [2, 2])
    b = builder.concat([a, builder.sigmoid(a)], axis=1)
    c = builder.add(builder.depthwise_conv2d(b, second, paddings=[1, 1], groups=32), b)

    p = F.max_pool2d(F.conv2d(*wide(x, first)).relu(), 2)
    q = torch.cat([p, p.sigmoid()], 1)
    steps = checked_steps(builder, x, {c: F.conv2d(q, *wide(second), padding=1, groups=32) + q})
    assert (steps.count("transpose"), steps.count("_packed_conv2d")) == (1, 2)


def test_a_map_that_reads_its_own_position_keeps_its_layout():
    @co.operator(reference=lambda x: x + np.arange(x.shape[1])[:, None, None])
    def plus_channel(x):
        return te.compute(x.shape, lambda n, c, h, w: x[n, c, h, w] + c.astype("float32"))

    x, w = normal(1, 4, 4, 4), normal(4, 4, 1, 1)
    builder, image = start(x)
    shifted = builder.apply(plus_channel, builder.conv2d(image, w))
    expected = F.conv2d(*wide(x, w)) + torch.arange(4)[:, None, None]
    assert checked_steps(builder, x, {shifted: expected})[-2:] == ["transpose", "plus_channel"]


@pytest.mark.parametrize(
    ("pixels", "taps", "padding", "side"),
    [
        ((30, 27), 3, 1, 4),
        ((26, 33), 3, 0, 4),
        pytest.param((6, 6), 3, 1, 2, marks=pytest.mark.wide),
        pytest.param((13, 10), 5, 2, 2, marks=pytest.mark.wide),
    ],
)
def test_winograd_with_tiles_that_overhang(pixels, taps, padding, side):
    x, w = normal(3, 131, *pixels), normal(120, 131, taps, taps)
    builder, image = start(x)
    result = builder.relu(builder.conv2d(image, w, paddings=[padding] * 2))
    outputs = {result: F.conv2d(*wide(x, w), padding=padding).relu()}
    assert "_packed_matmul" in checked_steps(builder, x, outputs, prefer="fast")
    nodes = optimise(builder.build(outputs=result), get_target("cpu"), "fast").nodes
    assert {node.attributes["side"] for node in nodes if "side" in node.attributes} == {side}


@pytest.mark.parametrize("outlier", [1e7, np.inf])
def test_by_default_a_pixel_reaches_only_the_windows_that_hold_it(outlier):
    x, w = normal(3, 35, 28, 28), normal(40, 35, 3, 3)
    builder, image = start(x)
    executable = builder.build(outputs=builder.conv2d(image, w, paddings=[1, 1])).compile()
    (before,) = executable(x)
    x[0, 0, 5, 5] = outlier
    changed = executable(x)[0] != before
    assert changed[0, :, 4:7, 4:7].all() and changed.sum() == 40 * 9


@pytest.mark.parametrize(
    ("pixel", "weight", "slope", "folds"),
    [
        (1e-30, 1e20, 1e20, False),
        (1e30, 1e-25, 1e-25, False),
        (1, 1, 0, False),
        (1, 1e20, 1e9, True),
    ],
)
def test_a_scaling_is_folded_only_if_no_weight_overflows_or_vanishes(pixel, weight, slope, folds):
    x, w = normal(1, 3, 4, 4) * np.float32(pixel), normal(4, 3, 1, 1) * np.float32(weight)
    slopes = np.array([1, slope, 1, 1], np.float32).reshape(4, 1, 1)
    builder, image = start(x)
    program = builder.build(outputs=builder.multiply(builder.conv2d(image, w), slopes))
    executable = program.compile()
    expected = (F.conv2d(*wide(x, w)) * wide(slopes)[0]).numpy()
    np.testing.assert_allclose(executable(x)[0], expected, rtol=1e-4)
    assert folds != ("multiply" in [node.definition.name for node in executable.program.nodes])


def test_pytorchs_layers_stay_in_nhwc_with_packed_filters():
    random = np.random.default_rng(0)
    x, w, bias, back = (
        random.standard_normal(shape, np.float32)
        for shape in ((1, 3, 8, 8), (16, 3, 3, 3), 16, (16, 8, 2, 2))
    )
    layers = [
        (co.convolution, (w, bias, 1, 1)),
        (co.max_pool, (2,)),
        (co.resize, ([5, 6],)),
        (co.group_norm, (None, None, 4)),
        (co.convolution, (back, None, 2, 0, 1, True)),
    ]
    builder, expected = co.NetBuilder(), x
    y = builder.create_input("float32", x.shape)
    for operator, arguments in layers:
        y = builder.apply(operator, y, *arguments)
        expected = operator.definition.reference(expected, *arguments)
    executable = builder.build().compile()
    names = [node.definition.name for node in executable.program.nodes]
    assert "_packed_conv2d" in names
    assert names.count("transpose") == 1
    np.testing.assert_allclose(executable(x)[0], expected, 1e-4, 1e-4)


@pytest.mark.parametrize("batch", [2, pytest.param("n", marks=pytest.mark.wide)])
def test_groups_shuffles_and_splits_stay_in_nhwc(batch):
    x, first, second = normal(2, 3, 7, 6), normal(38, 3, 3, 3), normal(70, 19, 1, 1)
    builder = co.NetBuilder()
    a = builder.conv2d(builder.create_input("float32", (batch, 3, 7, 6)), first, paddings=[1, 1])
    a = builder.transpose(builder.reshape(a, [-1, 2, 19, 7, 6]), [0, 2, 1, 3, 4])
    b = builder.conv2d(builder.reshape(a, [-1, 38, 7, 6]), second, groups=2)
    left, right = builder.split(b, [33, 37], 1)
    right = builder.pad(builder.slice(right, [1, 3], [4, 1], [37, 6]), [0, 0, 0, 0, 0, 0, 1, 0])
    mean = builder.reduce_mean(builder.multiply(left, right), [2, 3])

    p = F.channel_shuffle(F.conv2d(*wide(x, first), padding=1), 2)
    q = F.conv2d(p, *wide(second), groups=2)
    expected = (q[:, :33] * F.pad(q[:, 37:, :, 1:], [1, 0])).mean((2, 3))
    steps = checked_steps(builder, x, {mean: expected})
    assert steps.count("_packed_conv2d") == 2
    assert steps.count("transpose") == 1  # The shuffle's own.


@pytest.mark.wide
def test_pools_take_the_parts_of_a_concat_and_keep_nan():
    x, w, gate = normal(1, 16, 9, 8), normal(43, 16, 1, 1), normal(24, 86, 1, 1)
    x[0, 3, 0, 0] = np.nan
    builder, image = start(x)
    a = builder.conv2d(image, w)
    largest = builder.max_pool(builder.concat([a, builder.relu(a)], 1), 3, 2, 1, ceil_mode=True)
    means = builder.avg_pool(largest, 3, 1, 1, count_include_pad=False)
    corner = builder.conv2d(builder.slice(means, [2, 3], [-1, -1], [9, 9]), gate)
    executable = builder.build(outputs=[means, corner]).compile()

    p = F.conv2d(*wide(x, w))
    q = F.max_pool2d(torch.cat([p, p.relu()], 1), 3, 2, 1, ceil_mode=True)
    q = F.avg_pool2d(q, 3, 1, 1, count_include_pad=False)
    expected = q, F.conv2d(q[..., -1:, -1:], *wide(gate))
    for result, tensor in zip(executable(x), expected, strict=True):
        np.testing.assert_allclose(result, tensor, 1e-4, 1e-3)
    steps = [node.definition.name for node in executable.program.nodes]
    assert steps.count("max_pool") == 2 and "matmul" in steps


def test_a_dense_layer_and_its_transition():
    x, first, second = normal(1, 16, 12, 11), normal(35, 16, 1, 1), normal(24, 35, 1, 1)
    statistics = *normal(3, 16), np.abs(normal(16)) + 1
    builder, image = start(x)
    pixels = builder.transpose(builder.reshape(image, [1, 12, 11, 16]), [0, 3, 1, 2])
    a = builder.conv2d(builder.relu(builder.batchnorm(pixels, *statistics)[0]), first)
    pooled = builder.avg_pool(builder.conv2d(builder.relu(a), second), 2, 2, ceil_mode=True)

    p = wide(x)[0].reshape(1, 12, 11, 16).permute(0, 3, 1, 2)
    p = F.batch_norm(p, *wide(*statistics[2:], *statistics[:2])).relu()
    q = F.conv2d(F.conv2d(p, *wide(first)).relu(), *wide(second))
    steps = checked_steps(builder, x, {pooled: F.avg_pool2d(q, 2, 2, ceil_mode=True)})
    assert steps[-3:] == ["avg_pool", "_packed_conv2d", "transpose"]
