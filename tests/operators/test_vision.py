"""The operators on images, against PyTorch and ONNX.

Kernels take long to compile, so it is their references that meet hundreds of drawn calls. The generic
suite holds the kernels to those.
"""

import random

import numpy as np
import onnx
import onnx.reference
import pytest
import torch
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops.declaration.samples import as_tuple

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def normal(draw, *shape):
    return np.random.default_rng(draw.randrange(2**32)).standard_normal(shape, np.float32)


def some(draw, axes, low, high):
    return [draw.randint(low, high) for _ in range(axes)]


def tensors(*arrays):
    return [torch.from_numpy(array) for array in arrays]


def a_convolution(draw, axes):
    groups, inputs, outputs = some(draw, 3, 1, 3)
    is_transposed, stride = draw.random() < 0.6, some(draw, axes, 1, 4)
    sides = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    x = normal(draw, 2, groups * inputs, *some(draw, axes, 7, 9))
    w, bias = normal(draw, *sides, *some(draw, axes, 1, 3)), normal(draw, groups * outputs)
    extra = [draw.randrange(step) * is_transposed for step in stride]
    options = stride, some(draw, axes, 0, 2), some(draw, axes, 1, 3), is_transposed, extra, groups
    wanted = torch.convolution(*(t.double() for t in tensors(x, w, bias)), *options)
    return co.convolution, (x, w, bias, *options), {}, wanted


def a_pool(draw, axes):
    x, taps = normal(draw, 2, 2, *some(draw, axes, 5, 8)).round(), some(draw, axes, 1, 3)
    x[0][x[0] > 1] = np.nan
    options = taps, some(draw, axes, 1, 4), [draw.randint(0, k // 2) for k in taps]
    counts, ceil_mode = some(draw, axes, 1, 6), draw.random() < 0.6
    name, args = draw.choice(
        [
            ("max_pool", (*options, some(draw, axes, 1, 2), ceil_mode, True)),
            ("avg_pool", (*options, ceil_mode, draw.random() < 0.5)),
            ("adaptive_max_pool", (counts, True)),
            ("adaptive_avg_pool", (counts,)),
        ]
    )
    return getattr(co, name), (x, *args), {}, getattr(F, f"{name}{axes}d")(*tensors(x), *args)


def a_resize(draw, axes):
    x = normal(draw, 1, 2, *some(draw, axes, 3, 60 // axes**2))
    mode = draw.choice(
        ["nearest", "nearest-exact", "area", LINEAR[axes], *["bicubic"] * (axes == 2)]
    )
    options = {}
    if "linear" in mode or "cubic" in mode:
        options = {
            "align_corners": draw.random() < 0.4,
            "antialias": axes == 2 and draw.random() < 0.5,
        }
    size = some(draw, axes, 2, 90 // axes**2) if draw.random() < 0.5 else None
    if size is None:
        options["scale_factor"] = [draw.choice([0.7, 1.05, 1.3, 2.0, 2.9]) for _ in range(axes)]
    return (
        co.resize,
        (x, size, mode),
        options,
        F.interpolate(*tensors(x), size, mode=mode, **options),
    )


def a_grid_sample(draw, axes):
    axes = max(axes, 2)
    x, grid = normal(draw, 2, 3, *some(draw, axes, 1, 6)), normal(draw, 2, *[4] * axes, axes) * 2
    mode = draw.choice(["nearest", "bilinear", *["bicubic"] * (axes == 2)])
    options = mode, draw.choice(["zeros", "border", "reflection"]), draw.random() < 0.5
    return co.grid_sample, (x, grid, *options), {}, F.grid_sample(*tensors(x, grid), *options)


def a_group_norm(draw, axes):
    arrays = normal(draw, 2, 6, *some(draw, axes, 3, 5)), normal(draw, 6), normal(draw, 6)
    groups, (x, scale, bias) = draw.choice([1, 2, 3, None]), tensors(*arrays)
    wanted = (
        F.group_norm(x, groups, scale, bias)
        if groups
        else F.instance_norm(x, None, None, scale, bias)
    )
    return co.group_norm, (*arrays, groups), {}, wanted


def by_onnx(name, inputs, **attributes):
    node = onnx.helper.make_node(name, list(inputs), ["y"], **attributes)
    given = {name: array for name, array in inputs.items() if array is not None}
    node.input[:] = [name if name in given else "" for name in inputs]
    return onnx.reference.ReferenceEvaluator(node).run(None, given)[0]


def an_onnx_resize(draw, axes):
    """No place is whole by chance, where the rounding errors of ONNX's reference would show."""
    x = normal(draw, *(2 * half for half in some(draw, min(axes, 2), 3, 5)))
    scales = np.float32([draw.choice([0.61, 0.43, 1.73, 2.19]) for _ in x.shape])
    mode, rounding = draw.choice(["nearest", "linear", "cubic"]), draw.choice(["floor", "ceil"])
    names = "half_pixel half_pixel_symmetric pytorch_half_pixel asymmetric align_corners"
    coordinates, blends = draw.choice(names.split()), mode != "nearest"
    flags = {name: int(blends and draw.random() < 0.5) for name in ("antialias", "exclude_outside")}
    theirs = {"mode": mode, "cubic_coeff_a": -0.5, "nearest_mode": rounding, **flags}
    inputs = {"x": x, "roi": None, "scales": scales}
    wanted = by_onnx("Resize", inputs, coordinate_transformation_mode=coordinates, **theirs)
    ours = {"scale_factor": scales, "axes": range(x.ndim), "cubic_coefficient": -0.5, **flags}
    return (
        co.resize,
        (x, None, mode),
        ours | {"coordinates": coordinates, "rounding": rounding},
        wanted,
    )


def a_roi_align(draw, _):
    x, corners = (
        normal(draw, 2, 2, 6, 7),
        np.sort(normal(draw, 3, 2, 2) * 7 + 5, axis=1).reshape(3, 4),
    )
    images, ratio, aligned = np.array([1, 0, 1]), draw.randint(0, 2), draw.random() < 0.5
    mode = draw.choice(["avg", "max"])
    theirs = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
    theirs["coordinate_transformation_mode"] = "half_pixel" if aligned else "output_half_pixel"
    wanted = by_onnx("RoiAlign", {"x": x, "rois": corners, "images": images}, mode=mode, **theirs)
    boxes = np.column_stack([images, corners]).astype(np.float32)
    return co.roi_align, (x, boxes, [2, 3], 0.5, ratio, aligned), {"mode": mode}, wanted


KINDS = [a_convolution, a_pool, a_resize, a_grid_sample, a_group_norm, an_onnx_resize, a_roi_align]


def compare(kind, seeds, function_of):
    for seed in seeds:
        operator, args, kwargs, wanted = kind(random.Random(seed), 1 + seed % 3)
        results = function_of(operator)(*args, **kwargs)
        for result, other in zip(as_tuple(results), as_tuple(wanted), strict=True):
            np.testing.assert_allclose(result, other, 1e-4, 1e-4, err_msg=f"seed {seed}")


@pytest.mark.parametrize("kind", KINDS)
def test_references_agree_with_the_frameworks(kind):
    compare(kind, range(60), lambda operator: operator.definition.reference)


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(1, 4), marks=pytest.mark.wide, id="few"),
        pytest.param(range(4, 60), marks=pytest.mark.slow, id="many"),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_kernels_agree_with_the_frameworks(kind, seeds):
    compare(kind, seeds, lambda operator: operator)


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((1, 9, 9, 10), (8, 9, 3, 2), {"stride": (2, 1), "padding": (1, 0)}),
        pytest.param(
            (2, 8, 29, 37), (9, 8, 3, 3), {"stride": 2, "padding": 1}, marks=pytest.mark.wide
        ),
        pytest.param(
            (2, 8, 1100),
            (18, 4, 5),
            {"stride": 3, "dilation": 2, "groups": 2},
            marks=pytest.mark.wide,
        ),
    ],
)
def test_a_convolutions_gradient_is_products_in_register_tiles(shape, filters, options):
    draw = random.Random(0)
    arrays = normal(draw, *shape).round(), normal(draw, *filters).round()
    x, w = (tensor.requires_grad_() for tensor in tensors(*arrays))
    y = getattr(F, f"conv{len(shape) - 2}d")(x, w, **options)
    upstream = normal(draw, *y.shape).round()
    executable = co.grad(co.convolution).compile(*arrays, upstream, **options)
    assert executable.source("tir").count("totals = ") > 2
    for found, wanted in zip(
        executable(*arrays, upstream),
        torch.autograd.grad(y, (x, w), *tensors(upstream)),
        strict=True,
    ):
        np.testing.assert_array_equal(found, wanted)


def test_a_transposed_convolution_multiplies_no_zero():
    """A zero between the taps would make NaN of a neighbour of this pixel."""
    x, w = np.ones((1, 1, 5), np.float32), np.ones((1, 1, 3), np.float32)
    x[..., 2] = np.inf
    found = co.convolution(x, w, stride=2, transposed=True)
    np.testing.assert_array_equal(found, F.conv_transpose1d(*tensors(x, w), stride=2))
