"""Draws the first steps of the graphs that chance alone would never build."""

import math

from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.testing import support
from compiler_ops.testing.differential.draft import Draft, Named
from compiler_ops.testing.differential.nodes import add_convolution
from compiler_ops.testing.differential.program import Meaningless
from compiler_ops.testing.differential.sampled import sample_of
from compiler_ops.testing.sampling import map_arrays


def chain_of_moves(draft: Draft, most_elements: int) -> Named:
    """Many fused moves of a large tensor, in which each element holds its own position."""
    pick, factors = draft.random.choice, [draft.random.choice((1, 7, 101, 166_667))]
    while math.prod(factors) * 5 <= most_elements:
        factors.append(pick((2, 2, 3, 3, 5)))
    if math.prod(factors) > most_elements:
        raise Meaningless("it is too large")
    x = draft.given("int32", [math.prod(factors)], "counting", constant=0)
    for _ in range(pick((3, 4, 5, 6, 8, 12))):
        draft.random.shuffle(factors)
        cuts = sorted(draft.random.choices(range(1, len(factors) + 1), k=pick((1, 1, 2))))
        shape = [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        x = draft.step(f"op.reshape({x}, {shape})", [])
        order = draft.random.sample(range(len(shape)), len(shape))
        turned = f"transpose({x}, {sorted(order)[::-1]})"
        move = pick((turned, turned, f"transpose({x}, {order})", f"flip({x}, {order[0]})"))
        x = draft.step(f"op.{move}", [])
    return x


def wide_convolution(draft: Draft) -> Named:
    """Wide enough for packed panels and for Winograd's algorithm."""
    pick = draft.random.choice
    channels, filters = (draft.extent(str(pick((32, 33, 40)))) for _ in range(2))
    shape = [pick((1, 2)), channels, pick((43, 44, 48)), pick((44, 47))]
    x = draft.given("float32", shape, pick(("normal", "outliers", "outliers")), constant=0)
    return add_convolution(
        draft, x, [filters, channels, 3, 3], f"[1, 1], {[pick((0, 1))] * 2}, groups=1"
    )


def built_in_operator(draft: Draft, turn: int, target: str) -> Named:
    """The operators take turns, so that a short campaign reaches all that the target has."""
    operators = [op for op in built_in_operators().values() if support.is_supported(op, target)]
    operator = operators[turn % len(operators)]
    dtype = draft.dtype(operator.definition.dtypes or ["float32"])
    which = operator.name, dtype, draft.random.randrange(100), draft.random.randrange(100)
    used: set[str] = set()
    map_arrays(sample_of(*which), lambda array: used.add(array.dtype.name))
    result = draft.step(f"sampled{which!r}", [], is_telling=True)
    if not {*used, result.dtype} <= set(draft.allowed):
        raise Meaningless("the chip lacks a dtype")
    return result
