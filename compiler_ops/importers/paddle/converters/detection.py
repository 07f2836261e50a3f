"""Boxes, and the other results whose length depends on the data."""

import math
from collections.abc import Sequence

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.extents import smaller
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net


def _places_of(net: Net, flags: Variable) -> tuple[Variable, Variable]:
    """Where in a flat tensor the flags are set, padded, and their count."""
    size = math.prod(flags.shape())
    places, count = net.nonzero(net.shaped(flags, [size])).untrimmed()
    return net.shaped(places, [size]), count


@converts("nonzero")
def nonzero(net: Net, x: Variable) -> Variable:
    return net.nonzero(x)


@converts("masked_select")
def masked_select(net: Net, x: Variable, mask: Variable) -> Variable:
    x, mask = arrays.broadcast(net, x, mask)
    places, count = _places_of(net, mask)
    return net.trim(net.gather(net.shaped(x, places.shape()), places, 0), count)


@converts("nms")
def nms(net: Net, boxes: Variable, threshold: float = 1) -> Variable:
    """The boxes come in the order of their scores."""
    ranks = net.negative(net.arange(0, boxes.shape()[0], 1, dtypes.computed_in(boxes.type())))
    return net.nms(net.typed(boxes, ranks.type()), ranks, threshold)


@converts("multiclass_nms3")
def multiclass_nms(
    net: Net,
    boxes: Variable,
    scores: Variable,
    counts: Variable | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1,
    background_label: int = 0,
) -> tuple[Variable, Variable, Variable]:
    """Rows of a label, a score and a box, by image, label and score; their indices; each image's count."""
    if scores.spec.ndim != 3 or boxes.shape()[2:] != [4]:
        raise UnsupportedError("only scores [images, classes, boxes] with boxes of 4 numbers are")
    batch, classes, each = scores.shape()
    found, _ = net.padded_nms(
        arrays.unsqueezed(net, boxes, 1),
        scores,
        nms_threshold,
        score_threshold=score_threshold,
        max_count=keep_top_k if keep_top_k >= 0 else None,
        top_k=nms_top_k if nms_top_k >= 0 else None,
        offset=0.0 if normalized else 1.0,
        eta=min(nms_eta, 1.0),
    )
    labels = arrays.expanded(net, arrays.positions(net, found.shape(), 1), found.shape())
    is_kept = net.logical_and(net.greater_equal(found, 0), net.not_equal(labels, background_label))
    found, width = net.max(found, 0), classes * found.shape()[2]
    fields = [is_kept, net.gather(scores, found, 2), labels, found]
    fields = [net.shaped(field, [batch, width]) for field in fields]
    if keep_top_k >= 0:
        candidates = net.select(fields[0], fields[1], -math.inf)
        best = net.sort(net.top_k(candidates, smaller(keep_top_k, width), 1, True)[1], 1, True)
        fields = [net.gather(field, best, 1) for field in fields]
    kept = arrays.reduced(net, "sum", net.cast(fields[0], "int32"), [1], keep=False)
    firsts = net.multiply(arrays.positions(net, fields[3].shape(), 0), net.literal(each, "int64"))
    places, count = _places_of(net, fields[0])
    chances, labels, indices = (
        net.gather(net.shaped(field, [*places.shape(), 1]), places, 0)
        for field in (fields[1], fields[2], net.add(fields[3], firsts))
    )
    corners = net.gather(
        net.shaped(boxes, [batch * each, 4]), net.shaped(indices, places.shape()), 0
    )
    rows = net.concat([net.cast(labels, scores.type()), chances, corners], 1)
    return (
        net.trim(rows, count),
        net.trim(net.cast(indices, "int32"), count),
        net.typed(kept, "int32"),
    )


@converts("roi_align")
def roi_align(
    net: Net,
    x: Variable,
    boxes: Variable,
    counts: Variable | None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Variable:
    """`counts` says how many of the boxes, in order, are on each image."""
    if counts is None:
        raise UnsupportedError("its boxes have sequence offsets; expected boxes_num")
    is_past = net.greater_equal(arrays.positions(net, boxes.shape(), 0), net.cumsum(counts))
    image = arrays.reduced(net, "sum", net.cast(is_past, "int32"), [1], keep=True)
    numbered = net.concat([net.cast(image, boxes.type()), boxes], 1)
    size = [pooled_height, pooled_width]
    return net.roi_align(x, numbered, size, spatial_scale, sampling_ratio, aligned)


@converts("yolo_box")
def yolo_box(
    net: Net,
    x: Variable,
    image_sizes: Variable,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Variable, Variable]:
    (batch, channels, height, width), count, dtype = x.shape(), len(anchors) // 2, x.type()
    cells = [batch, count, height, width]
    own = arrays.sliced(net, x, 1, count if iou_aware else 0, channels)
    own = arrays.moved(net, net.shaped(own, [batch, count, 5 + class_num, height, width]), 2, -1)
    offsets, logs, certainty, chances = net.split(own, [2, 2, 1, class_num], 4)
    certainty = net.sigmoid(certainty)
    if iou_aware:
        overlaps = net.sigmoid(arrays.unsqueezed(net, arrays.sliced(net, x, 1, 0, count), 4))
        certainty = net.multiply(
            net.pow(certainty, 1 - iou_aware_factor), net.pow(overlaps, iou_aware_factor)
        )
    # The last axis of these holds x and y.
    image = net.shaped(net.cast(net.flip(image_sizes, [1]), dtype), [batch, 1, 1, 1, 2])
    unit = net.divide(image, net.literal([width, height], dtype))
    grid = arrays.broadcast(net, *(arrays.positions(net, cells[2:], k, dtype) for k in (1, 0)))
    moves = net.scale(net.sigmoid(offsets), scale_x_y, (1 - scale_x_y) / 2)
    centres = net.multiply(net.add(arrays.stacked(net, grid, -1), moves), unit)
    halves = np.reshape(anchors, (count, 1, 1, 2)) / (2 * downsample_ratio)
    reach = net.multiply(net.multiply(net.exp(logs), net.literal(halves, dtype)), unit)
    low, high = net.subtract(centres, reach), net.add(centres, reach)
    if clip_bbox:
        low, high = net.max(low, 0.0), net.min(high, net.scale(image, 1, -1))
    is_dropped = net.less_than(certainty, conf_thresh)
    boxes, scores = (
        net.shaped(net.select(is_dropped, 0.0, y), [batch, math.prod(cells[1:]), y.shape()[-1]])
        for y in (net.concat([low, high], 4), net.multiply(certainty, net.sigmoid(chances)))
    )
    return boxes, scores
