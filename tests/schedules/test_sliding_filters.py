"""Convolutions with a lane for each pixel. Small whole numbers make every sum exact."""

import functools

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from tvm import te

import compiler_ops as co

RANDOM = np.random.default_rng(0)
IN_PATCHES = {"packing": "patches"}
PIXELS, TAPS = "each lane is a pixel", "each tap has a vector of totals"
SWEEPS = pytest.mark.parametrize(
    "examples", [pytest.param(6, marks=pytest.mark.wide), pytest.param(90, marks=pytest.mark.slow)]
)


def whole(*shape, dtype="float32"):
    return RANDOM.integers(-2, 3, shape).astype(dtype)


def sweep(examples):
    return settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def spec_of(array, is_open, name=""):
    shape = [f"{name}{k}" if is_open and k != 1 else n for k, n in enumerate(array.shape)]
    return co.Spec(shape, array.dtype.name)


@st.composite
def layers(draw, ranks=(1, 2, 2, 2, 3)):
    """Drawn from one seed, as hypothesis would favour the smallest of each."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rank = random.choice(ranks)
    groups, inputs, outputs = [(3, 1, 1), (2, 1, 1), (2, 1, 2), (2, 3, 4), (1, 5, 11)][
        random.integers(5)
    ]
    taps = random.choice([1, 2, 3, 3, 4, 5, 9, 13] if rank < 3 else [2, 3], rank)
    stride, dilation = (
        random.choice([1, 1, 1, 2, 2, 3, 9], rank),
        random.choice([1, 1, 1, 2, 3, 17], rank),
    )
    pixels = (taps - 1) * dilation + random.integers(1, [1200, 70, 12][rank - 1], rank)
    dtype = random.choice(["float32", "float32", "float32", "float16", "float64"])
    options = {"stride": stride.tolist(), "dilation": dilation.tolist(), "groups": groups}
    options["padding"] = random.integers(0, 5, 2 * rank).tolist()
    x = whole(random.integers(1, 4), groups * inputs, *pixels, dtype=dtype)
    return x, whole(groups * outputs, inputs, *taps, dtype=dtype), options, random


@SWEEPS
def test_convolutions_of_any_shape(examples):
    @sweep(examples)
    @given(layers())
    def check(layer):
        x, w, options, random = layer
        bias = whole(len(w), dtype=w.dtype)
        expected = co.convolution.definition.reference(x, w, bias, **options)
        if random.random() < 0.35:
            x, bias = whole(*expected.shape, dtype=x.dtype), whole(x.shape[1], dtype=x.dtype)
            options["transposed"] = True
            expected = co.convolution.definition.reference(x, w, bias, **options)
        assume(expected.size)
        knobs = IN_PATCHES | {"depth": int(random.choice([16, 256]))}
        image = spec_of(x, random.random() < 0.3, "x")
        try:
            executable = co.convolution.compile(image, w, bias, knobs=knobs, **options)
        except co.ArgumentError as error:
            assume("knobs has" not in str(error))  # With one tap for each result, it is no sum.
            raise
        np.testing.assert_array_equal(executable(x, w, bias)[0], expected)

    check()


@SWEEPS
def test_both_gradients_of_any_shape(examples):
    @sweep(examples // 2)
    @given(layers(ranks=[2]))
    def check(layer):
        x, w, options, random = layer
        x, w = x.astype(np.float32), w.astype(np.float32)
        options = {name.removesuffix("s") + "s": value for name, value in options.items()}
        reference = functools.partial(co.conv.definition.reference, **options)
        upstream = whole(*reference(x, w).shape)
        expected = (
            reference(w, upstream, conv_type="backward_data", output_shape=x.shape),
            reference(x, upstream, conv_type="backward_filter", output_shape=w.shape),
        )
        is_open = random.random() < 0.3 and max(options["strides"]) == 1
        specs = spec_of(x, is_open, "x"), w, spec_of(upstream, is_open, "y")
        found = co.grad(co.conv2d).compile(*specs, **options)(x, w, upstream)
        np.testing.assert_equal(tuple(found), expected)

    check()


def test_filters_in_several_passes_over_rows_that_share_vectors():
    x, w, bias = whole(2, 7, 23, 21), whole(11, 7, 3, 3), whole(11)
    options = {"stride": 2, "padding": [1, 2, 2, 1]}
    executable = co.convolution.compile(x, w, bias, knobs=IN_PATCHES | {"depth": 32}, **options)
    assert PIXELS in executable.explain()
    assert "padded" not in executable.source("tir")
    expected = co.convolution.definition.reference(x, w, bias, **options)
    np.testing.assert_array_equal(executable(x, w, bias)[0], expected)


def test_a_depthwise_filter_on_images_of_every_size():
    w, options = whole(2, 1, 9, 3), {"strides": [1, 2], "paddings": [4, 1]}
    executable = co.depthwise_conv2d.compile(co.Spec(("n", 2, "h", "w"), "float32"), w, **options)
    assert PIXELS in executable.explain()
    for side in [*range(1, 36), 383, 385, 900]:
        x = whole(side % 3, 2, side % 41 + 1, side)
        expected = co.depthwise_conv2d.definition.reference(x, w, **options) if len(x) else 0
        np.testing.assert_array_equal(executable(x, w)[0], expected)


def test_a_filters_gradient_takes_no_infinity_from_beside_its_window():
    x, upstream = whole(2, 2, 6, 13), np.ones((2, 2, 4, 11), np.float32)
    x[1, 0, 2, -1] = np.inf
    options = {"groups": 2, "conv_type": "backward_filter", "output_shape": (2, 1, 3, 3)}
    executable = co.conv.compile(x, upstream, **options)
    assert TAPS in executable.explain()
    expected = co.conv.definition.reference(x, upstream, **options)
    assert np.isinf(expected).sum() == 3
    np.testing.assert_array_equal(executable(x, upstream)[0], expected)


@pytest.mark.parametrize(
    ("filters", "groups"),
    [((2, 1, 5, 3), 2), pytest.param((6, 2, 3, 3), 3, marks=pytest.mark.wide)],
)
def test_too_few_channels_for_a_vector_may_come_last(filters, groups):
    x, w = whole(2, 19, 37, groups * filters[1]), whole(*filters)
    options = {"paddings": 1, "groups": groups, "data_format": "NHWC"}
    executable = co.conv2d.compile(x, w, knobs=IN_PATCHES, **options)
    assert PIXELS in executable.explain()
    np.testing.assert_array_equal(
        executable(x, w)[0], co.conv2d.definition.reference(x, w, **options)
    )


@pytest.mark.wide
def test_taps_in_the_padding_are_skipped_unless_a_weight_is_infinite():
    x, w = whole(2, 3, 3, 4, 13), whole(8, 3, 3, 5, 3)
    executable = co.convolution.compile(x, w, padding=[2, 4, 1], knobs=IN_PATCHES)
    assert "it skips the rows of taps" in executable.explain()
    for last in (1, np.inf):
        w[-1, -1, -1, -1, -1] = last
        with np.errstate(invalid="ignore"):
            expected = co.convolution.definition.reference(x, w, padding=[2, 4, 1])
        np.testing.assert_array_equal(executable(x, w)[0], expected)


def test_a_users_true_convolution_with_its_own_border():
    def reference(x, w):
        padded = np.pad(np.maximum(x, 0), [(0, 0), (4, 0)], constant_values=7)
        return np.stack(
            [np.convolve(row, own, "valid") for row, own in zip(padded, w, strict=True)]
        )

    @co.operator(reference=reference)
    def causal(x, w):
        rows, length = x.shape
        padded = te.compute(
            (rows, length + 4), lambda c, i: te.if_then_else(i > 3, te.max(x[c, i - 4], 0), 7.0)
        )
        k = te.reduce_axis((0, 5))
        return te.compute(x.shape, lambda c, i: te.sum(w[c, k] * padded[c, i + 4 - k], k))

    x, w = whole(3, 601), whole(3, 5)
    executable = causal.compile(x, w)
    assert PIXELS in executable.explain()
    np.testing.assert_array_equal(executable(x, w)[0], reference(x, w))


@pytest.mark.wide
@pytest.mark.parametrize("family", ["avx512", "aarch64", "sse4"])
def test_other_processors_get_patches_too(family):
    x, w, upstream = whole(2, 4, 20, 21), whole(4, 1, 5, 5), whole(2, 4, 16, 17)
    target = f"cpu:{family}"
    text = co.grad(co.conv2d).compile(x, w, upstream, groups=4, target=target).explain()
    assert PIXELS in text
    assert TAPS in text
