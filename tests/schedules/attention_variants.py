"""Attentions as a user would declare them, each with its own NumPy reference."""

import numpy as np
from tvm import te, tirx

import compiler_ops as co

HIDDEN = -np.inf


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def products(q, k):
    return q.astype(float) @ k.astype(float).swapaxes(-1, -2)


def positions(q, k):
    return np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])


def stages(q, k, v, score=lambda x, h, i, j: x, shift=lambda peak, h: peak, key=None):
    """The peaks, powers and sums for `[heads, length, width]`, in float32."""
    (heads, length, width), keys = q.shape, v.shape[1]
    d, a, b = te.reduce_axis((0, width)), te.reduce_axis((0, keys)), te.reduce_axis((0, keys))
    wide, key = "int32" if q.dtype == "int8" else "float32", key or k
    square = (heads, length, keys)
    dots = te.compute(
        square, lambda h, i, j: te.sum(q[h, i, d].astype(wide) * key(h, j, d).astype(wide), d)
    )
    scores = te.compute(square, lambda h, i, j: score(dots[h, i, j], h, i, j))
    peak = te.compute(square[:2], lambda h, i: te.max(scores[h, i, a], a))
    powers = te.compute(square, lambda h, i, j: te.exp(scores[h, i, j] - shift(peak[h, i], h)))
    return peak, powers, te.compute(square[:2], lambda h, i: te.sum(powers[h, i, b], b))


def weighted(weight, length, v):
    j = te.reduce_axis((0, v.shape[1]))
    return te.compute(
        (v.shape[0], length, v.shape[2]),
        lambda h, i, e: te.sum(weight(h, i, j) * v[h, j, e].astype("float32"), j),
    )


def attend(q, k, v, **options):
    _, powers, sums = stages(q, k, v, **options)
    return weighted(lambda h, i, j: powers[h, i, j] / sums[h, i], q.shape[1], v)


def _capped(q, k, v):
    i, j = positions(q, k)
    slopes = 0.01 * np.arange(len(q))[:, None, None]
    return softmax(5 * np.tanh(products(q, k) / 5) - slopes * abs(i - j)) @ v


@co.operator(reference=_capped)
def capped(q, k, v):
    """A soft cap, and a bias for each head that grows with the distance."""

    def score(x, h, i, j):
        return 5 * te.tanh(x / 5) - 0.01 * h.astype("float32") * te.abs((i - j).astype("float32"))

    return attend(q, k, v, score=score)


def _windowed(q, k, v):
    i, j = positions(q, k)
    i = i + k.shape[1] - q.shape[1]
    return softmax(np.where((j <= i) & (j > i - 40), products(q, k), HIDDEN)) @ v


@co.operator(reference=_windowed)
def windowed(q, k, v):
    """The queries are the last of the keys. With more queries than keys, the first rows are NaN."""

    def score(x, h, i, j):
        own = i + k.shape[1] - q.shape[1]
        return te.if_then_else(te.any(j > own, j <= own - 40), HIDDEN, x)

    return attend(q, k, v, score=score)


def _dropped(q, k, v, keep):
    return np.where(keep, softmax(products(q, k)) * 2, 0) @ v


@co.operator(reference=_dropped)
def dropped(q, k, v, keep):
    _, powers, sums = stages(q, k, v)
    return weighted(
        lambda h, i, j: tirx.Select(keep[i, j], powers[h, i, j] / sums[h, i] * 2, 0.0),
        q.shape[1],
        v,
    )


def _with_logsumexp(q, k, v):
    scores = products(q, k)
    return (softmax(scores) @ v).swapaxes(0, 1), np.logaddexp.reduce(scores, -1)


@co.operator(reference=_with_logsumexp)
def with_logsumexp(q, k, v):
    """It divides last, stores the heads inside the queries, and keeps what a backward pass needs."""
    peak, powers, sums = stages(q, k, v)
    totals = weighted(powers, q.shape[1], v)
    heads, length, width = totals.shape
    return (
        te.compute((length, heads, width), lambda i, h, e: totals[h, i, e] / sums[h, i]),
        te.compute(peak.shape, lambda h, i: peak[h, i] + te.log(sums[h, i])),
    )


def _with_sinks(q, k, v, sinks):
    scores = products(q, k)
    own = np.broadcast_to(sinks[:, None, None], (*scores.shape[:2], 1))
    return softmax(np.concatenate([scores, own], -1))[..., :-1] @ v


@co.operator(reference=_with_sinks)
def with_sinks(q, k, v, sinks):
    """Each head has one more score, which weighs no value."""
    peak, powers, sums = stages(q, k, v, shift=lambda peak, h: te.max(peak, sinks[h]))

    def weight(h, i, j):
        return powers[h, i, j] / (sums[h, i] + te.exp(sinks[h] - te.max(peak[h, i], sinks[h])))

    return weighted(weight, q.shape[1], v)


@co.operator(reference=lambda q, k, v: softmax(products(q, k) * 1e-4) @ v)
def quantized(q, k, v):
    return attend(q, k, v, score=lambda x, h, i, j: x.astype("float32") * 1e-4)


@co.operator(reference=lambda q, k, v: softmax(q.astype(float) @ k) @ v)
def transposed(q, k, v):
    return attend(q, k, v, key=lambda h, j, d: k[h, d, j])


@co.operator(reference=lambda q, k, v, slots: softmax(products(q, k[:, slots])) @ v)
def paged(q, k, v, slots):
    return attend(q, k, v, key=lambda h, j, d: k[h, slots[j], d])


def _twice(q, k, v):
    normed = k / np.sqrt((k.astype(float) ** 2).mean(-1, keepdims=True))
    return softmax(products(softmax(products(q, normed)) @ k, k)) @ v


@co.operator(reference=_twice)
def twice(q, k, v):
    """Two attentions in one kernel, after a reduction that belongs to neither."""
    d = te.reduce_axis((0, k.shape[2]))
    squares = te.compute(k.shape[:2], lambda h, j: te.sum(k[h, j, d] * k[h, j, d], d))

    def key(h, j, d):
        return k[h, j, d] * te.rsqrt(squares[h, j] / k.shape[2].astype("float32"))

    return attend(attend(q, k, k, key=key), k, v)


def arguments(operator, length, keys, seed=0):
    random = np.random.default_rng(seed)
    shapes = (3, length, 19), (3, keys, 19), (3, keys, 27)
    q, k, v = (random.uniform(-1, 1, shape).astype("float32") for shape in shapes)
    if operator is quantized:
        return [(127 * q).astype("int8"), (127 * k).astype("int8"), v]
    more = {
        dropped: [random.random((length, keys)) < 0.5],
        with_sinks: [np.array([-2, 1, 9], "float32")],
        paged: [random.permutation(keys)],
    }
    k = k.swapaxes(1, 2).copy() if operator is transposed else k
    return [q, k, v, *more.get(operator, [])]


ALL = (
    *(capped, windowed, dropped, with_logsumexp, with_sinks),
    *(quantized, transposed, paged, twice),
)
