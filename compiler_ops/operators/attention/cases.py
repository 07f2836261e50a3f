"""The NumPy reference for attention, and the calls that test it."""

from collections.abc import Iterator

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Invalid, Maker, Sample, Tolerance, usual_tolerance


def reference(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> np.ndarray:
    def for_each_head(x: np.ndarray) -> np.ndarray:
        is_grouped = min(q.ndim, x.ndim) > 2 and q.shape[-3] != 1 and x.shape[-3] != q.shape[-3]
        return (np.repeat(x, q.shape[-3] // x.shape[-3], -3) if is_grouped else x).astype(float)

    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = q.astype(float) @ for_each_head(k).swapaxes(-1, -2) * scale
    if mask is not None:
        is_bool = mask.dtype == bool
        scores = np.where(mask, scores, -np.inf) if is_bool else scores + mask.astype(float)
    if causal:
        scores = np.where(np.tri(scores.shape[-2], scores.shape[-1]) > 0, scores, -np.inf)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    mean = powers / np.maximum(powers.sum(-1, keepdims=True), 1) @ for_each_head(v)
    return np.where(peak == -np.inf, 0, mean).astype(q.dtype)


def tolerance(dtype: str, sample: Sample) -> Tolerance:
    """An error in a score is a relative one in its weight, and the weighted values may cancel."""
    given = dict(zip("qkv", sample.args, strict=False)) | sample.kwargs
    q, k, v = (np.abs(np.nan_to_num(given[x].astype(float), posinf=0, neginf=0)) for x in "qkv")
    scale = given.get("scale") or max(q.shape[-1], 1) ** -0.5
    score = abs(scale) * np.linalg.norm(q, axis=-1).max(initial=0)
    score *= np.linalg.norm(k, axis=-1).max(initial=0)
    usual = usual_tolerance(dtype, sample).relative
    rounding = float(np.finfo(dtypes.computed_in(dtype)).eps)
    return Tolerance(usual, (usual / 4 + 2 * rounding * score) * float(v.max(initial=0)))


def samples(make: Maker) -> Iterator[Sample]:
    def operands(q: tuple[int, ...], k: tuple[int, ...], width: int) -> list[np.ndarray]:
        return [make(q, -2, 2), make(k, -2, 2), make((*k[:-1], width))]

    yield Sample(*operands((2, 2, 37, 16), (2, 2, 67, 16), 24))
    yield Sample(*operands((1, 4, 131, 32), (1, 2, 131, 32), 32), causal=True)
    yield Sample(*operands((2, 6, 1, 64), (2, 2, 301, 64), 64), scale=0.2)

    # One row sees nothing, and another nothing until the last key.
    mask = make.random.random((19, 150)) < 0.7
    mask[3], mask[5, :-1], mask[5, -1] = False, False, True
    yield Sample(*operands((3, 19, 7), (150, 7), 5), mask)

    bias = make((2, 1, 41))
    bias[0, :, :9] = -np.inf
    q, k, v = operands((2, 23, 13), (2, 41, 13), 17)
    q[1, 4, 2] = k[1, 20, 0] = np.nan
    yield Sample(q, k, v, bias, causal=True)
    yield Sample(*operands((5, 3), (0, 3), 4))
    yield Sample(*operands((2, 0, 3), (2, 4, 3), 4))


def invalid(make: Maker) -> Iterator[Invalid]:
    q, k = make((4, 5, 8)), make((2, 7, 8))
    yield Invalid(Sample(q, k, k.astype("int8")), "one dtype")
    yield Invalid(Sample(q[0, 0], k, k), "at least two axes")
    yield Invalid(Sample(q, k[..., :6], k), "one width")
    yield Invalid(Sample(q, k, k[:, :6]), "a value for each key")
    yield Invalid(Sample(q[:3], k, k), "a multiple of those of k")
    yield Invalid(Sample(make((2, 4, 5, 8)), *[make((3, 4, 7, 8))] * 2), "broadcast")
    yield Invalid(Sample(q, k, k, make((5, 6))), "the scores, [4, 5, 7]")
    yield Invalid(Sample(q, k, k, make((5, 7), dtype="int32")), "a mask of bools")
    yield Invalid(Sample(q, k, k, causal="yes"), "causal is")
    yield Invalid(Sample(q, k, k, scale=np.inf), "scale is")
