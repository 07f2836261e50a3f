"""Non-maximum suppression: of boxes that overlap, only the best is kept."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import T, index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_fixed_at, smaller
from compiler_ops.declaration.irregular import sort_order
from compiler_ops.declaration.open_extents import is_one
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.sequential import sequential
from compiler_ops.declaration.spec import Spec
from compiler_ops.declaration.spellings import Survivors
from compiler_ops.declaration.trimming import trimmed
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped, number, widened
from compiler_ops.operators.linear_algebra.products import mismatch

# A box meets the kept ones in runs of this many, and stops at the first run that overlaps it.
_RUN = 16


def _check_padded(boxes: Spec, scores: Spec, **given: Any) -> dict[str, Any]:
    leading = zip(boxes.shape[:-2], scores.shape[:-1], strict=False)
    if (
        not scores.ndim
        or boxes.ndim != scores.ndim + 1
        or boxes.shape[-2:] != (scores.shape[-1], 4)
        or not all(is_one(own) or own == other for own, other in leading)
        or scores.shape[-1] >= 2**31
    ):
        raise mismatch(
            "boxes [..., N, 4] and scores [..., N], with N below 2**31", boxes=boxes, scores=scores
        )
    arguments.dtype_among("scores", scores.dtype, dtypes.FLOATS)
    normal: dict[str, Any] = {}
    for name, value in given.items():
        if name in ("max_count", "top_k"):
            normal[name] = None if value is None else arguments.whole_number(name, value, 0)
        elif name == "score_threshold":
            normal[name] = None if value is None else arguments.real_number(name, value)
        else:
            normal[name] = arguments.finite_number(name, value)
    return normal


def _check(boxes: Spec, scores: Spec, iou_threshold: Any) -> dict[str, Any]:
    if scores.ndim != 1:
        raise mismatch("boxes [N, 4] and scores [N]", boxes=boxes, scores=scores)
    return _check_padded(boxes, scores, iou_threshold=iou_threshold)


def _rounded_down(value: float, dtype: str) -> ir.Expr:
    """A number of `dtype` is above this just if it is above `value`."""
    with np.errstate(over="ignore"):
        near = np.dtype(dtype).type(value)
    return tirx.FloatImm(
        dtype, float(near if float(near) <= value else np.nextafter(near, -np.inf))
    )


def _survivors(
    boxes: te.Tensor,
    scores: te.Tensor,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_count: int | None = None,
    top_k: int | None = None,
    offset: float = 0.0,
    eta: float = 1.0,
) -> Survivors:
    *rows, total = extents_of(scores)
    tried = total if top_k is None else smaller(total, top_k)
    room = tried if max_count is None else smaller(tried, max_count)
    dtype = dtypes.computed_in(str(boxes.dtype))
    first_limit = _rounded_down(iou_threshold, dtype)
    zero, half, extra, decay = (number(x, first_limit) for x in (0, 0.5, offset, eta))
    order = sort_order(scores, len(rows), tried, descending=True)

    def filled(shape: list[Any], value: ir.Expr) -> te.Tensor:
        return te.compute(list(map(index, [*rows, *shape])), lambda *_: value, "start")

    def corner(*i: ir.Expr) -> ir.Expr:
        row = (
            index(0) if is_fixed_at(n, 1) else at
            for at, n in zip(i[:-2], boxes.shape, strict=False)
        )
        return widened(boxes(*row, clamped(order(*i[:-1]), index(total)), i[-1]))

    def is_wanted(*i: ir.Expr) -> ir.Expr:
        if score_threshold is None:
            return tirx.const(True)
        score = widened(scores(*i[:-1], clamped(order(*i), index(total))))
        return score > _rounded_down(score_threshold, str(score.ty.dtype))

    def suppress(
        ranked: Any, wanted: Any, order: Any, kept: Any, indices: Any, counts: Any, i: Any
    ) -> None:
        count, limit = T.int64(0), first_limit
        for rank in range(tried):
            if wanted[*i, rank] and count < room:
                left, top = ranked[*i, rank, 0], ranked[*i, rank, 1]
                right, bottom = ranked[*i, rank, 2], ranked[*i, rank, 3]
                area = (right - left + extra) * (bottom - top + extra)
                overlaps, run = T.int32(0), T.int64(0)
                while overlaps == 0 and run * _RUN < count:
                    used = T.min(count - run * _RUN, _RUN).astype("int32")
                    for k in T.vectorized(_RUN):
                        width = T.min(right, kept[*i, run, 2, k]) - T.max(left, kept[*i, run, 0, k])
                        height = T.min(bottom, kept[*i, run, 3, k]) - T.max(
                            top, kept[*i, run, 1, k]
                        )
                        shared = T.max(width + extra, zero) * T.max(height + extra, zero)
                        ratio = shared / (kept[*i, run, 4, k] + area - shared)
                        overlaps += T.And(ratio > limit, k.astype("int32") < used).astype("int32")
                    run += 1
                if overlaps == 0:
                    for side in range(4):
                        kept[*i, count // _RUN, side, count % _RUN] = ranked[*i, rank, side]
                    kept[*i, count // _RUN, 4, count % _RUN] = area
                    indices[*i, count] = order[*i, rank].astype("int64")
                    count += 1
                    if limit > half:
                        limit *= decay
        counts[i] = count

    ranked = te.compute([*order.shape, index(4)], corner, "ranked")
    _, indices, counts = sequential(
        suppress,
        reads=[ranked, te.compute(order.shape, is_wanted, "wanted"), order],
        updates=[
            filled([room // _RUN + 1, 5, _RUN], zero),
            filled([room], index(-1)),
            filled([], index(0)),
        ],
        over=rows,
    )
    return Survivors(indices, counts)


def _padded_reference(
    boxes: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_count: int | None = None,
    top_k: int | None = None,
    offset: float = 0.0,
    eta: float = 1.0,
) -> Survivors:
    room = len(range(scores.shape[-1])[:top_k][:max_count])
    indices, counts = np.full((*scores.shape[:-1], room), -1), np.zeros(scores.shape[:-1], np.int64)
    boxes = np.broadcast_to(boxes.astype(dtypes.computed_in(boxes.dtype.name)), (*scores.shape, 4))
    for row in np.ndindex(counts.shape):
        values, starts, ends = scores[row].astype(np.float64), boxes[row][:, :2], boxes[row][:, 2:]
        areas, limit, kept = (ends - starts + offset).prod(1), iou_threshold, list[int]()
        for n in (len(values) - 1 - np.argsort(values[::-1], kind="stable"))[::-1][:top_k]:
            sides = np.minimum(ends[kept], ends[n]) - np.maximum(starts[kept], starts[n])
            shared = np.maximum(sides + offset, 0).prod(1)
            ratios = (shared / (areas[kept] + areas[n] - shared)).astype(np.float64)
            is_wanted = score_threshold is None or values[n] > score_threshold
            if is_wanted and len(kept) < room and not (ratios > limit).any():
                kept.append(n)
                limit *= eta if limit > 0.5 else 1
        indices[row][: len(kept)], counts[row] = kept, len(kept)
    return Survivors(indices, counts)


def _reference(boxes: np.ndarray, scores: np.ndarray, iou_threshold: float) -> np.ndarray:
    indices, count = _padded_reference(boxes, scores, iou_threshold)
    return indices[:count]


def _boxes(make: Maker, *shape: int) -> np.ndarray:
    """With whole corners, so that no rounding can tip an overlap."""
    starts, sides = make((*shape, 2), 0, 40, "int32"), make((*shape, 2), 0, 20, "int32")
    return np.concatenate([starts, starts + sides], -1).astype(make.dtype)


def _samples(make: Maker) -> Iterator[Sample]:
    scores = make((101,), -9, 9, "int32").astype(make.dtype)
    scores[7] = np.nan
    yield Sample(_boxes(make, 101), scores, 0.25)
    yield Sample(_boxes(make, 0), scores[:0], 0.5)


def _padded_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(_boxes(make, 2, 1, 53), make((2, 3, 53)), 0.3, score_threshold=-1, max_count=23)
    yield Sample(_boxes(make, 3, 37), make((3, 37)), 0.75, top_k=29, offset=1, eta=0.5)
    yield Sample(_boxes(make, 2, 0), make((2, 0)), 0.5)


def _invalid(make: Maker) -> Iterator[Invalid]:
    boxes, scores = make((3, 4)), make((3,))
    yield Invalid(Sample(boxes[:, :3], scores, 0.5), "N, 4] and scores")
    yield Invalid(Sample(boxes, scores[:2], 0.5), "N, 4] and scores")
    yield Invalid(Sample(boxes, scores.astype(np.int32), 0.5), "scores has dtype int32")
    yield Invalid(Sample(boxes, scores, math.nan), "iou_threshold is nan")


@operator(
    reference=_reference,
    dtypes=dtypes.FLOATS,
    check=_check,
    runtime_extents={"boxes": ["n"], "scores": ["n"]},
    samples=_samples,
    invalid=_invalid,
)
def nms(boxes: te.Tensor, scores: te.Tensor, iou_threshold: float) -> Any:
    """torchvision's `nms`: the int64 numbers of the `boxes` `[N, 4]` that are kept, best first.

    A box is x1, y1, x2 and y2. It is dropped if its intersection over union with a kept one is above
    `iou_threshold`. Of equal `scores` the first is the better, and NaN is the best. The result's length
    [depends on the data](graphs.md#lengths-from-data).
    """
    return trimmed(*_survivors(boxes, scores, iou_threshold))


@operator(
    reference=_padded_reference,
    dtypes=dtypes.FLOATS,
    check=_check_padded,
    samples=_padded_samples,
    invalid=_invalid,
)
def padded_nms(
    boxes: te.Tensor,
    scores: te.Tensor,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_count: int | None = None,
    top_k: int | None = None,
    offset: float = 0.0,
    eta: float = 1.0,
) -> Survivors:
    """`nms` for each row of `scores` `[..., N]`, such as each class of each image, as fixed shapes.

    It gives `indices`, whose rows are padded with -1, and their `counts`. A leading axis of `boxes`
    `[..., N, 4]` may be 1. Only the `top_k` best boxes of a row are tried, if they score above
    `score_threshold`, and at most `max_count` are kept. As in Paddle, `offset` is added to each
    side, and each kept box multiplies a threshold above 0.5 by `eta`.
    """
    return _survivors(boxes, scores, iou_threshold, score_threshold, max_count, top_k, offset, eta)
