"""What values weighted by a softmax may come to, whether or not a kernel fuses the two."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from compiler_ops import dtypes
from compiler_ops.testing.differential import ranges
from compiler_ops.testing.differential.program import Meaningless
from compiler_ops.testing.differential.ranges import Range


def weighted_mean(scores: Range, values: Range, exp: Callable[[Range], Range]) -> Range:
    """`softmax(scores) @ values`, before it is stored.

    A fused kernel takes each power from the largest score so far, rescales its sums as that grows,
    rounds the weights to 16 bits before it divides, and may skip the values of hidden keys.
    """
    ranges.same_dtype(scores, values)
    keys, dtype = scores.shape[-1], scores.dtype
    if not scores.is_float or not keys or keys != values.shape[-2]:
        raise Meaningless("there is no float value for each score")
    stored, computed = ml_dtypes.finfo(dtypes.NUMPY[dtype]), ranges.limits(dtype)
    rounding = float(stored.eps) / 2 + (keys / 2 + 8) * float(computed.eps)
    lost = float(stored.smallest_subnormal) + 2 * float(computed.tiny)

    peak = ranges.outermost(np.maximum, scores).moved(lambda part: part[..., None])
    gaps = ranges.subtract(scores, peak).widened(float(stored.eps) / 2 + 4 * float(computed.eps))
    powers = exp(_within(gaps, -np.inf, 0)).widened(rounding, lost)
    norm = _within(ranges.total(powers), 1, np.inf).moved(lambda part: part[..., None])
    weights = ranges.divide(powers, norm).widened(3 * rounding, lost)
    mean = ranges.matrix_product(weights, values.moved(lambda part: part.mT))

    # A total that is divided last may not fit.
    sizes = np.nan_to_num(powers.high) @ np.nan_to_num(ranges.magnitude(values).high)
    mean = mean.widened(0, lost).anything_where(~(sizes < float(stored.max) / 2))
    is_nan = np.broadcast_to(gaps.is_nan, gaps.shape).any(-1, keepdims=True)
    nan = Range(dtype, *Range.of(np.array(np.nan)).parts)
    return ranges.select(Range.of(is_nan), nan, mean).moved(np.asarray)


def _within(x: Range, low: float, high: float) -> Range:
    return Range(x.dtype, np.clip(x.low, low, high), np.clip(x.high, low, high), x.may_be_nan)
