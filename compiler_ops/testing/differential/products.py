"""Draws products that are large enough for a matrix unit, and attentions."""

from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops.testing.differential.draft import Draft, Extent, Named, listed
from compiler_ops.testing.differential.expressions import Expressions, Index, Term
from compiler_ops.testing.differential.nodes import add_convolution

# Whole tiles of every target, one more and one less, and primes.
_SIDES = (1, 3, 8, 16, 17, 31, 32, 33, 48, 64, 65, 67, 96, 97, 127, 128, 129, 131, 160)
_LONG_SIDES = (255, 256, 257, 384, 521, 1031)
_WIDTHS = (1, 5, 16, 16, 24, 32, 32, 40, 64, 64, 128)


def large_product(draft: Draft) -> Named:
    """A matmul, a convolution or a user's own sum, perhaps of weights that are dequantised."""
    pick = draft.random.choice
    dtype = pick([x for x in (*dtypes.HALVES, "float16", "float32", "int8") if x in draft.allowed])
    if draft.as_graph and draft.chance(0.35):
        return _convolution(draft, dtype)
    sides = [pick(_SIDES), pick(_SIDES), pick(_SIDES + _LONG_SIDES)]
    draft.random.shuffle(sides)
    rows, columns, depth = map(draft.size_of, sides)
    batch = [draft.size_of(pick((2, 3)))] if draft.chance(0.25) else []
    turns_x, turns_y = draft.chance(0.25), draft.chance(0.4)
    x = _operand(draft, dtype, [*batch, *_turned([rows, depth], turns_x)], constant=0)
    own_batch = batch * draft.chance(0.5)
    shape = [*own_batch, *_turned([depth, columns], turns_y)]
    if dtype != "int8" and draft.chance(0.2):
        y = _dequantised(draft, dtype, shape)
    else:
        y = _operand(draft, dtype, shape, constant=0.3)
    result = [*batch, rows, columns]
    if draft.as_graph:
        return draft.step(f"op.matmul({x}, {y}, {turns_x}, {turns_y})", result, is_telling=True)
    left = x.at(["b"] * len(batch) + _turned(["i", "k"], turns_x))
    right = y.at(["b"] * len(own_batch) + _turned(["k", "j"], turns_y))
    return _sum_of_products(
        draft, dtype, result, depth, f"{'b, ' * len(batch)}i, j, k", left, right
    )


def attention(draft: Draft) -> Named:
    """A product, some maps of its scores, a softmax and a product."""
    pick = draft.random.choice
    dtype = pick([x for x in (*dtypes.FLOATS, "float16", "float32") if x in draft.allowed])
    sizes = pick((1, 2, 3)), pick((1, 1, 2, *_SIDES)), pick(_SIDES[1:] + _LONG_SIDES), pick(_WIDTHS)
    heads, length, keys, depth = map(draft.size_of, sizes)
    width, square = draft.size_of(pick(_WIDTHS)), [heads, length, keys]
    turns = draft.chance(0.25)
    q = _operand(draft, dtype, [heads, length, depth], constant=0)
    k = _operand(draft, dtype, [heads, *_turned([keys, depth], turns)], constant=0)
    v = _operand(draft, dtype, [heads, keys, width], constant=0)
    seen = _causal_mask(draft, length, keys) if draft.as_graph and draft.chance(0.4) else None
    if draft.as_graph:
        scores = draft.step(f"op.matmul({q}, {k}, False, {not turns})", square, is_telling=True)
    else:
        key = k.at(["h", *_turned(["j", "d"], turns)])
        scores = _sum_of_products(draft, dtype, square, depth, "h, i, j, d", q.at("hid"), key)
    score = _score(draft, scores, f"python('mul', {scores.at('hij')}, {depth.value**-0.5 / 2:.3})")
    scores = draft.step(f"compute({listed(square)}, lambda h, i, j: {score})", square, True)
    if seen is not None:
        hidden = draft.step(f"op.fill_constant([1], '-inf', dtype={dtype!r})", [], is_telling=True)
        scores = draft.step(f"op.select({seen}, {scores}, {hidden})", square, is_telling=True)
    result = [heads, length, width]
    if draft.as_graph and draft.chance(0.5):
        weights = draft.step(f"op.softmax({scores}, [2])", square, is_telling=True)
        return draft.step(f"op.matmul({weights}, {v}, False, False)", result, is_telling=True)
    return draft.step(f"attend({scores}, {v}, {draft.chance(0.5)})", result, is_telling=True)


def _causal_mask(draft: Draft, length: Extent, keys: Extent) -> Named:
    """As a graph's operators make one."""
    i, j = (draft.step(f"op.arange(0, {n}, dtype='int64')", [n], True) for n in (length, keys))
    column = draft.step(f"op.reshape({i}, [{length}, 1])", [length], is_telling=True)
    return draft.step(f"op.greater_equal({column}, {j})", [length, keys], is_telling=True)


def _score(draft: Draft, scores: Named, text: str) -> str:
    """With a cap or any other map, a bias, and masks from data and from the indices."""
    pick, dtype, (_, length, keys) = draft.random.choice, scores.dtype, scores.shape
    axes = list(map(Index, "hij", scores.shape))
    text = f"cast({text}, {dtype!r})"
    if draft.chance(0.2):
        text = f"mul(tanh({text}), const(4, {dtype!r}))"
    elif draft.chance(0.2):
        text = f"cast({Expressions(draft, axes).around(Term(text, dtype), 1).text}, {dtype!r})"

    def table(kind: str) -> str:
        own = pick((axes, axes[1:], axes[2:], axes[::2]))
        return _operand(draft, kind, [axis.extent for axis in own], constant=0.2).at(own)

    if draft.chance(0.3):
        text = f"add({text}, {table(dtype)})"
    limits = (
        *["j <= i", f"j <= i + {keys} - {length}"] * 2,
        *(f"all_of(j <= i + 9, j > i - {pick((5, 70))})", "j // 16 <= i // 16", "j >= 2 * i"),
    )
    for test in [table("bool")] * draft.chance(0.25) + [pick(limits)] * draft.chance(0.6):
        text = f"branch({test}, lambda: {text}, lambda: const(-inf, {dtype!r}))"
    return text


def _operand(draft: Draft, dtype: str, shape: Sequence[Extent], constant: float) -> Named:
    flavour = draft.random.choices(("small", "normal", "special", "wide"), (8, 8, 2, 1))[0]
    return draft.given(dtype, shape, flavour, constant)


def _dequantised(draft: Draft, dtype: str, shape: Sequence[Extent]) -> Named:
    stored, scales = draft.given("int8", shape, "normal"), draft.given(dtype, shape[-1:], "small")
    axes = [f"i{number}" for number in range(len(shape))]
    element = f"mul(cast({stored.at(axes)}, {dtype!r}), {scales.at(axes[-1:])})"
    return draft.step(f"compute({listed(shape)}, lambda {', '.join(axes)}: {element})", shape, True)


def _sum_of_products(
    draft: Draft, dtype: str, shape: Sequence[Extent], depth: Extent, axes: str, *factors: str
) -> Named:
    wide = "int32" if dtype == "int8" else dtypes.computed_in(dtype)
    left, right = (f"cast({factor}, {wide!r})" for factor in factors)
    text = f"reduce('sum', {listed(shape)}, [{depth}], lambda {axes}: mul({left}, {right}))"
    totals = draft.step(text, shape, is_telling=True)
    if dtype not in dtypes.HALVES:
        return totals
    own = axes.rpartition(", ")[0]
    rounded = f"cast({totals}[{own}], {dtype!r})"
    return draft.step(f"compute({listed(shape)}, lambda {own}: {rounded})", shape, is_telling=True)


def _convolution(draft: Draft, dtype: str) -> Named:
    pick = draft.random.choice
    channels, filters = (draft.size_of(pick((3, 16, 17, 32, 40, 64))) for _ in range(2))
    batch, height, width = map(draft.size_of, (pick((1, 2)), pick((7, 8, 14)), pick((7, 13, 16))))
    x = _operand(draft, dtype, [batch, channels, height, width], constant=0)
    size = pick(([1, 1], [3, 3], [3, 3], [1, 3], [5, 2]))
    geometry = f"{pick(([1, 1], [1, 1], [2, 2]))}, {[pick((0, n // 2)) for n in size]}, groups=1"
    return add_convolution(draft, x, [filters, channels, *size], geometry)


def _turned(pair: list[Any], is_turned: bool) -> list[Any]:
    return pair[::-1] if is_turned else pair
