"""Operators whose number of rows depends on data, so that their results can only be outputs."""

import math

from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net


@converts("Compress")
def compress(net: Net, x: Variable, condition: Variable, axis: int | None = None) -> Variable:
    if axis is None:
        x = net.shaped(x, [math.prod(x.shape())])
    elif net.axis(axis, x.spec.ndim):
        raise UnsupportedError(f"its axis is {axis}; only the first can have a length from data")
    rows, count = net.nonzero(condition).untrimmed()
    return net.trim(net.gather(x, net.shaped(rows, rows.shape()[:1])), count)


@converts("NonMaxSuppression")
def non_max_suppression(
    net: Net,
    boxes: Variable,
    scores: Variable,
    most: Variable | None = None,
    iou_threshold: Variable | None = None,
    score_threshold: Variable | None = None,
    center_point_box: int = 0,
) -> Variable:
    """A row of image, class and box for each survivor."""
    if most is None or (limit := net.integer("max_output_boxes_per_class", most)) <= 0:
        return arrays.full(net, [0, 3], 0, "int64")
    first, second = net.split(boxes, 2, -1)
    if center_point_box:
        half = net.scale(second, 0.5)
        first, second = net.subtract(first, half), net.add(first, half)
    corners = net.concat([net.min(first, second), net.max(first, second)], -1)
    kept, _ = net.padded_nms(
        arrays.unsqueezed(net, corners, 1),
        scores,
        net.number("iou_threshold", iou_threshold or 0),
        score_threshold=score_threshold and net.number("score_threshold", score_threshold),
        max_count=min(limit, 2**31 - 1),
    )
    places, count = net.nonzero(net.greater_equal(kept, 0)).untrimmed()
    found = arrays.unsqueezed(net, net.gather_nd(kept, places), 1)
    return net.trim(net.concat([arrays.sliced(net, places, 1, 0, 2), found], 1), count)
