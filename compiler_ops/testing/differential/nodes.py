"""Draws a built-in operator that reads a given tensor of a graph."""

from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops.testing.differential.built_ins import BINARY, REDUCTIONS, UNARY
from compiler_ops.testing.differential.draft import Draft, Extent, Named, listed
from compiler_ops.testing.differential.program import Meaningless


def add_node(draft: Draft, x: Named, serial_bodies: bool) -> Named:
    kinds = (_unary, _binary, _move, _join, _reduction, _matmul, _layer, _undone, _repeated, _sort)
    (kind,) = draft.random.choices(kinds, (4, 5, 6, 2, 3, 2, 4, 1, 1, 0.3 * serial_bodies))
    return kind(draft, x)


def _unary(draft: Draft, x: Named) -> Named:
    calls = [f"cast({x}, {draft.dtype()!r})"] * 3
    if x.dtype != "bool":
        calls += [f"relu({x})", f"clip({x}, 1, 3)", f"scale({x}, 3, 2)", f"scale({x}, 0, 1)"]
    if x.dtype in dtypes.FLOATS:
        calls += [f"{name}({x})" for name in UNARY]
    return draft.step(f"op.{draft.random.choice(calls)}", x.shape)


def _binary(draft: Draft, x: Named) -> Named:
    def partner(dtype: str) -> Named:
        alike = [t for t in draft.tensors if t.dtype == dtype and _broadcasts(t.shape, x.shape)]
        if alike and draft.chance(0.5):
            return draft.random.choice(alike)
        shape = x.shape[draft.random.randint(0, len(x.shape)) * draft.chance(0.4) :]
        return draft.given(dtype, [1 if draft.chance(0.2) else e for e in shape], constant=0.35)

    operands = [x, partner(x.dtype)][:: draft.random.choice((1, 1, -1))]
    if draft.chance(0.12):
        return draft.step(f"op.select({partner('bool')}, {operands[0]}, {operands[1]})", x.shape)
    name = draft.random.choice([*BINARY, "add", "add", "multiply", "multiply"])
    return draft.step(f"op.{name}({operands[0]}, {operands[1]})", x.shape)


def _move(draft: Draft, x: Named) -> Named:
    if not x.shape:
        spread = draft.size()
        return draft.step(f"op.broadcast_to({x}, [{spread}])", [spread])
    pick, rank = draft.random.choice, len(x.shape)
    axis, order = draft.random.randrange(rank), draft.random.sample(range(rank), rank)
    shuffled = [x.shape[at] for at in order]
    pads = [[pick((0, 0, 1, 2, 5)), pick((0, 0, 1, 3))] for _ in x.shape]
    # A vector that fitted the new axis too would need `broadcast_axes`.
    copies = [count for count in (1, 2, 5) if rank > 1 or count != x.shape[0].value]
    call = pick(
        (
            f"flip({x}, {order[: axis + 1]})",
            f"transpose({x}, {order})",
            f"transpose({x}, {order})",
            f"reshape({x}, {listed(shuffled)})",
            f"reshape({x}, {listed([*x.shape[:axis], -1])})",
            f"reshape({x}, {listed([*x.shape[:axis], 1, *x.shape[axis:]])})",
            f"slice({x}, [{axis}], [{pick((0, 1, 3))}], [{pick((-1, 5, 99999))}], "
            f"strides=[{pick((1, 2))}])",
            f"repeat({x}, {pick((2, 3))}, {axis})",
            f"broadcast_to({x}, {listed([pick(copies), *x.shape])})",
            f"pad({x}, {pads}, {pick(('constant', 'constant', 'edge', 'reflect', 'wrap'))!r})",
            f"identity({x})",
        )
    )
    if not all(extent.value for extent in x.shape) and call.startswith(("reshape", "pad")):
        raise Meaningless("an extent of 0 has a meaning of its own there")
    return draft.step(f"op.{call}", shuffled)


def _undone(draft: Draft, x: Named) -> Named:
    """A move and one that puts every element back, or all but does."""
    order = draft.random.sample(range(len(x.shape)), len(x.shape))
    back = order if draft.chance(0.3) else sorted(range(len(order)), key=order.__getitem__)
    there, again = draft.random.choice(
        (
            (f"transpose({{}}, {order})", f"transpose({{}}, {back})"),
            (f"flip({{}}, {order[:2]})", f"flip({{}}, {back[:2]})"),
            ("reshape({}, [-1])", f"reshape({{}}, {listed(x.shape)})"),
        )
    )
    if not x.shape or not all(extent.value for extent in x.shape):
        raise Meaningless("there is nothing to move")
    return draft.step(f"op.{again.format(draft.step(f'op.{there.format(x)}', x.shape))}", x.shape)


def _repeated(draft: Draft, x: Named) -> Named:
    """One operator twice on one input."""
    first = _unary(draft, x)
    second = draft.step(draft.steps[first.name], x.shape)
    return draft.step(f"op.{draft.random.choice(('add', 'multiply'))}({first}, {second})", x.shape)


def _join(draft: Draft, x: Named) -> Named:
    """A concatenation, or a gather."""
    axis = draft.axis_of(x)
    others = [*x.shape[:axis], *x.shape[axis + 1 :]]
    if draft.chance(0.35):
        count = draft.size(others)
        raw = draft.given(draft.random.choice(("int32", "int64")), [count], "normal")
        index = draft.step(f"op.clip({raw}, 0, {x.shape[axis]} - 1)", [count])
        return draft.step(f"op.gather({x}, {index}, {axis})", [*x.shape, count])
    parts = [x]
    for _ in range(draft.random.choice((1, 1, 2, 6))):
        shape = [*x.shape[:axis], draft.size(others, most=65), *x.shape[axis + 1 :]]
        parts.append(x if draft.chance(0.2) else draft.given(x.dtype, shape))
    draft.random.shuffle(parts)
    return draft.step(f"op.concat({listed(parts)}, {axis})", others)


def _reduction(draft: Draft, x: Named) -> Named:
    surely = draft.axis_of(x)
    axes = [axis for axis in range(len(x.shape)) if axis == surely or draft.chance(0.3)]
    on_floats = ("reduce_mean", "softmax") if x.dtype in dtypes.FLOATS else ()
    name = draft.random.choice([*REDUCTIONS, "reduce_sum", *on_floats])
    rest = f"{axes[:1]}" if name == "softmax" else f"{axes}, {draft.chance(0.5)}"
    return draft.step(f"op.{name}({x}, {rest})", x.shape)


def _matmul(draft: Draft, x: Named) -> Named:
    if len(x.shape) < 2 or x.dtype not in (*dtypes.FLOATS, "int8", "int32", "int64"):
        raise Meaningless("it is no matrix of numbers")
    turns_x, turns_y = draft.chance(0.25), draft.chance(0.3)
    columns = draft.size(x.shape[:-1], most=129)
    matrix = [x.shape[-2 if turns_x else -1], columns][:: -1 if turns_y else 1]
    y = draft.given(x.dtype, [*x.shape[:-2] * draft.chance(0.3), *matrix], constant=0.6)
    return draft.step(f"op.matmul({x}, {y}, {turns_x}, {turns_y})", [*x.shape, columns])


def _layer(draft: Draft, x: Named) -> Named:
    """A pool, or a convolution."""
    if len(x.shape) != 4 or x.dtype not in (*dtypes.FLOATS, "int8"):
        raise Meaningless("it is no batch of images")
    pick, channels = draft.random.choice, x.shape[1]
    size = pick(([1, 1], [3, 3], [3, 3], [2, 2], [1, 3], [5, 2]))
    strides, paddings = pick(([1, 1], [1, 1], [2, 2], [1, 2])), [pick((0, n // 2)) for n in size]
    if draft.chance(0.3) and x.dtype != "int8":
        kind, window = pick(("max", "avg")), f"{size}, {strides}, {paddings}"
        if strides == [1, 1]:
            return draft.step(f"op.pool2d({x}, {kind!r}, {window})", x.shape)
        options = ", count_include_pad=False" * (kind == "avg")
        return draft.step(f"op.{kind}_pool({x}, {window}{options})", x.shape)
    is_depthwise = draft.chance(0.25)
    filters = channels if is_depthwise else draft.size(x.shape[2:], most=31)
    if not filters.value:
        raise Meaningless("there is no filter")
    groups = channels if is_depthwise else 1
    shape = [filters, 1 if is_depthwise else channels, *size]
    return add_convolution(draft, x, shape, f"{strides}, {paddings}, groups={groups}")


def add_convolution(draft: Draft, x: Named, shape: Sequence[Any], geometry: str) -> Named:
    """With filters of that `shape`, and the scalings of its channels that a pass folds into them."""
    pick, filters = draft.random.choice, shape[0]
    w = draft.given(x.dtype, shape, pick(("small", "normal", "normal", "wide")), constant=0.85)
    y = draft.step(f"op.conv2d({x}, {w}, {geometry})", [*x.shape, filters])
    for name in ("multiply", "add")[: pick((0, 1, 2))]:
        flavour = pick(("normal", "normal", "special", "wide"))
        by_channel = draft.given(y.dtype, [filters, 1, 1], flavour, constant=0.9)
        y = draft.step(f"op.{name}({y}, {by_channel})", y.shape)
    if x.dtype in ("float32", "float64") and draft.chance(0.3):
        *others, signed = (
            draft.given(x.dtype, [filters], "normal", constant=0.95) for _ in range(4)
        )
        variance = draft.step(f"op.abs({signed})", [filters])
        y = draft.step(f"op.batchnorm({y}, {', '.join(map(str, others))}, {variance})[0]", y.shape)
    return y


def _sort(draft: Draft, x: Named) -> Named:
    return draft.step(f"op.sort({x}, {draft.axis_of(x)})", x.shape)


def _broadcasts(shape: Sequence[Extent], to: Sequence[Extent]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(own.value in (1, other.value) for own, other in pairs)
