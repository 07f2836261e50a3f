# mypy: allow-untyped-defs, allow-incomplete-defs
"""One step of each loss: from a hidden vector and a target, to a gradient and new output rows."""

from typing import Any, NamedTuple

from compiler_ops._tvm import T
from compiler_ops.fasttext.operators.bags import dot_row, prefetch_row
from compiler_ops.fasttext.operators.declaring import Width

LOSS, POISON, RATE = range(3)
"""The fields of `Step.numbers`. The second stays 0 while every dot product is finite."""

_LANES = 16
_NEGLIGIBLE = -40
"""A smaller exponent would lead to subnormal numbers, which are slow on some processors."""


class Step(NamedTuple):
    """What a step works on."""

    output: Any
    hidden: Any
    gradient: Any
    numbers: Any
    random: Any
    curves: Any
    """The sigmoid from -8 to 8 in 513 steps with a 0 before and a 1 after, and -log of each."""
    parents: Any
    aliases: Any
    scores: Any
    """Rows of 16, with room for one more than the classes."""
    draws: Any
    loss: str
    negatives: int


@T.inline
def advance(random):
    """Knuth's 64-bit generator. Only its upper half is good."""
    random[0] = random[0] * T.uint64(6364136223846793005) + T.uint64(1442695040888963407)


def below(random: Any, count: Any) -> Any:
    return ((random[0] >> 32) * count.astype("uint64") >> 32).astype("int64")


@T.inline
def _dot(step, row, dot):
    dot_row(dot, step.output, row, step.hidden)
    step.numbers[POISON] += dot[0] - dot[0]


@T.inline
def _descend(step, row, amount):
    width = T.meta_var(Width.of(step.output))
    for piece in range(width.pieces):
        for lane in T.vectorized(width.lanes):
            k = T.meta_var(width.at(piece, lane))
            step.gradient[k] += amount * step.output[row, k]
            step.output[row, k] += amount * step.hidden[k]


@T.inline
def binary_step(step, row, truth):
    dot = T.alloc_buffer((1,), "float32")
    _dot(step, row, dot)
    inside = T.int32((T.min(T.max(dot[0], T.float32(-9)), T.float32(9)) + 8) * 32) + 1
    place = T.Select(dot[0] < -8, 0, T.Select(dot[0] > 8, 514, inside))
    step.numbers[LOSS] += step.curves[place, 2 - truth]
    amount = step.numbers[RATE] * (T.float32(truth) - step.curves[place, 0])
    _descend(step, row, amount)


@T.inline
def _softmax_step(step, target):
    scores = T.meta_var(step.scores)
    classes = step.output.shape[0]
    for k in T.vectorized(_LANES):
        scores[classes >> 4, k] = T.float32(-3e38)
    dot = T.alloc_buffer((1,), "float32")
    peak = T.float32(-3e38)
    for row in range(classes):
        _dot(step, row, dot)
        scores[row >> 4, row & 15] = dot[0]
        peak = T.Select(dot[0] > peak, dot[0], peak)
    total = T.float32(0)
    for chunk in range((classes >> 4) + 1):
        for k in T.vectorized(_LANES):
            power = T.exp(T.max(scores[chunk, k] - peak, T.float32(_NEGLIGIBLE)))
            scores[chunk, k] = power
            total += power
    share = T.float32(1) / total
    step.numbers[LOSS] -= T.log(scores[target >> 4, target & 15] * share + T.float32(1e-5))
    for row in range(classes):
        miss = T.float32(row == target) - scores[row >> 4, row & 15] * share
        _descend(step, row, step.numbers[RATE] * miss)


@T.inline
def draw_negatives(step, target, first):
    """Into `draws`, from `first` on. Their rows are on the way while other work goes on."""
    for n in range(step.negatives):
        drawn = target
        while drawn == target:
            advance(step.random)
            spot = (step.random[0] >> 32) * T.uint64(step.aliases.shape[0])
            row = T.int64(spot >> 32)
            is_own = T.uint32(spot) < step.aliases[row, 0]
            drawn = T.Select(is_own, row, T.int64(step.aliases[row, 1]))
        step.draws[first + n] = T.int32(drawn)
        prefetch_row(step.output, drawn)


@T.inline
def learn(step, target, first_draw):
    """For negative sampling, the negatives have been drawn."""
    if step.loss == "softmax":
        _softmax_step(step, target)
    elif step.loss == "hs":
        link = step.parents[target]
        while link >= 0:
            binary_step(step, T.int64(link >> 1), link & 1)
            link = step.parents[step.output.shape[0] + T.int64(link >> 1)]
    else:
        for n in range(step.negatives + 1):
            row = T.Select(n == 0, target, T.int64(step.draws[first_draw + n - 1]))
            binary_step(step, row, T.int32(n == 0))


@T.inline
def learn_all(step, labels, start, end):
    """One against all."""
    for row in range(step.output.shape[0]):
        truth = T.int32(0)
        for at in range(start, end):
            truth |= T.int32(T.int64(labels[at]) == row)
        binary_step(step, row, truth)
