"""Draws a stage that reads a given tensor: a map, a move, a reduction, a product or irregular work."""

import functools
from collections.abc import Sequence

from compiler_ops import dtypes
from compiler_ops.testing.differential.draft import Draft, Extent, Named, listed
from compiler_ops.testing.differential.expressions import Expressions, Index, Term, bracketed
from compiler_ops.testing.differential.program import RUN_TIME_EXTENT, Meaningless


def add_stage(draft: Draft, source: Named) -> Named:
    kinds = (_map, _move, _reshape, _border, _reduction, _window, _contraction, _normalisation)
    irregular = (_look_up, _scatter, _scan, _order)
    (kind,) = draft.random.choices((*kinds, *irregular), (5, 4, 1, 2, 5, 3, 1.5, 1, 2, 2, 1.5, 0.7))
    return kind(draft, source)


def _map(draft: Draft, source: Named) -> Named:
    axes = _axes(source.shape)
    return _compute(draft, axes, Term(source.at(axes), source.dtype), (1, 2, 3, 4, 6))


def _move(draft: Draft, source: Named) -> Named:
    axes, indices = [], []
    for axis in _axes(source.shape):
        whole, step = bracketed(axis.extent), draft.random.choice((2, 3, 4))
        forms = [(axis.extent.text, "{}")] * 5 + [(axis.extent.text, f"{whole} - 1 - {{}}")] * 2
        if RUN_TIME_EXTENT not in whole and axis.extent.value:
            forms += [
                (f"({whole} + {step - 1}) // {step}", f"{{}} * {step}"),
                (f"{whole} - {whole} // {step}", f"{{}} + {whole} // {step}"),
                (f"{whole} * {step}", f"{{}} // {step}"),
                (f"{whole} * {step}", f"{{}} % {whole}"),
                (whole, f"({{}} + {step}) % {whole}"),
                ("", f"{whole} - 1"),
            ]
        extent, index = draft.random.choice(forms)
        axes += [Index(axis.name, draft.extent(extent))] if extent else []
        indices.append(index.format(axis))
    if draft.chance(0.2):
        spread = Index(f"i{len(indices)}", draft.size([axis.extent for axis in axes]))
        axes.insert(draft.random.randint(0, len(axes)), spread)
    if draft.chance(0.4):
        draft.random.shuffle(axes)
    return _compute(draft, axes, Term(source.at(indices), source.dtype), (0, 0, 1, 2))


def _reshape(draft: Draft, source: Named) -> Named:
    """Joins two axes, or cuts one in two."""
    axes, at = _axes(source.shape), draft.axis_of(source)
    indices, first = list(map(str, axes)), axes[at]
    if at and first.extent.value and draft.chance(0.6):
        inner = bracketed(first.extent)
        joined = draft.extent(f"{bracketed(axes[at - 1].extent)} * {inner}")
        axes[at - 1 : at + 1] = [Index(first.name, joined)]
        indices[at - 1 : at + 1] = [f"{first} // {inner}", f"{first} % {inner}"]
    else:
        step = draft.random.choice((2, 3, 4, 8))
        outer = Index(first.name, draft.extent(f"{bracketed(first.extent)} // {step}"))
        axes[at : at + 1] = [outer, Index("j", draft.extent(str(step)))]
        indices[at] = f"{first} * {step} + j"
    return _compute(draft, axes, Term(source.at(indices), source.dtype), (0, 1, 2))


def _border(draft: Draft, source: Named) -> Named:
    """A padding, or a concatenation."""
    axes, at = _axes(source.shape), draft.axis_of(source)
    own, indices = axes[at], list(map(str, axes))
    before, after = draft.random.choice((0, 1, 2, 16)), draft.size(source.shape, most=33)
    axes[at] = Index(own.name, draft.extent(f"{own.extent} + {before} + {after}"))
    outside = Expressions(draft, axes).constant(source.dtype)
    inside = f"all_of({own} >= {before}, {own} < {own.extent} + {before})"
    if not before:
        other = draft.given(source.dtype, [*source.shape[:at], after, *source.shape[at + 1 :]])
        outside = other.at([*indices[:at], f"{own} - {bracketed(own.extent)}", *indices[at + 1 :]])
        inside = f"{own} < {own.extent}"
    indices[at] = f"{own} - {before}"
    read = f"branch({inside}, lambda: {source.at(indices)}, lambda: {outside})"
    return _compute(draft, axes, Term(read, source.dtype), (0, 0, 1, 2))


def _look_up(draft: Draft, source: Named) -> Named:
    """A read at an index from data, under a guard that may prove too little."""
    axes, at, pick = _axes(source.shape), draft.axis_of(source), draft.random.choice
    if source.dtype in dtypes.INTEGERS and draft.chance(0.4):
        return _unpacked(draft, source, at)
    extent, indices = axes[at].extent, list(map(str, axes))
    axes[at] = Index(axes[at].name, draft.size(source.shape[:at] + source.shape[at + 1 :]))
    dtype = pick(("int32", "int32", "int64", "int64", "int8", "uint8", "uint32"))
    own = axes if draft.chance(0.3) and RUN_TIME_EXTENT not in draft.steps else [axes[at]]
    ids = draft.given(dtype, [axis.extent for axis in own], pick(("small", "normal", "special")))
    index = ids.at(own) if draft.chance(0.7) else f"python('add', {ids.at(own)}, {pick((1, 4))})"
    if draft.chance(0.25):  # Each index starts a run.
        axes.insert(at + 1, along := Index("j", draft.size([axis.extent for axis in axes])))
        index = f"add({index}, cast({along}, {dtype!r}))"
    above, below = f"python('ge', {index}, 0)", f"python('lt', {index}, {extent})"
    indices[at] = index
    read, outside = source.at(indices), Expressions(draft, axes).constant(source.dtype)
    for guard in pick(
        (
            *[[f"both({above}, {below})"], [above, below]] * 3,
            [f"invert(either(invert({above}), invert({below})))"],
            [above, f"python('le', {index}, {extent})"],
            *([above], [below], []),
        )
    ):
        read = f"branch({guard}, lambda: {read}, lambda: {outside})"
    return _compute(draft, axes, Term(read, source.dtype), (0,))


def _scatter(draft: Draft, source: Named) -> Named:
    """Each coordinate is an axis, a function of one, or data, which a guard may leave outside."""
    axes, pick = _axes(source.shape), draft.random.choice
    surely, place, shape, guards = draft.axis_of(source), list[str](), list[object](), []
    for number, axis in enumerate(axes):
        whole = bracketed(axis.extent)
        if number != surely and draft.chance(0.8):
            forms = [(whole, "{}")] * 6 + [(f"{whole} + 3", "{} + 2"), (f"{whole} * 2", "{} * 2")]
            forms += [(whole, f"{whole} - 1 - {{}}"), (f"{whole} // 2 + 1", "{} // 2"), ("", "")]
            extent, index = pick(forms)
            shape, place = (
                shape + [extent] * bool(extent),
                place + [index.format(axis)] * bool(index),
            )
            continue
        own = [other for other in axes if other is axis or draft.chance(0.25)]
        ids = draft.given(
            pick(("int32", "int64")), [x.extent for x in own], pick(("small", "normal"))
        )
        shape.append(size := draft.size(source.shape[:number] + source.shape[number + 1 :], 129))
        if draft.chance(0.5):
            place.append(f"clamp({ids.at(own)}, {size})")
            continue
        place.append(ids.at(own))
        tests = [f"python('ge', {place[-1]}, 0)", f"python('lt', {place[-1]}, {size})"]
        guards += tests[: 2 if draft.chance(0.85) else 1]
    expressions = Expressions(draft, axes)
    value = expressions.around(Term(source.at(axes), source.dtype), pick((0, 0, 1, 2)))
    guards += [expressions.condition()] if draft.chance(0.2) else []
    wanted = functools.reduce("both({}, {})".format, guards) if guards else ""
    where = f", where={_function(axes, wanted)}" if guards else ""
    start = draft.given(value.dtype, shape)
    formulas = f"{_function(axes, listed(place))}, {_function(axes, value.text)}{where}"
    kind = pick(("assign", "assign", "add", "add", "add", "max", "min"))
    return draft.step(
        f"scatter({kind!r}, {start}, {listed(source.shape)}, {formulas})", start.shape
    )


def _scan(draft: Draft, source: Named) -> Named:
    kinds = ["sum", "sum", "sum", "max", "min"] + ["horner"] * 3 * (source.dtype in dtypes.INTEGERS)
    how = f"{draft.axis_of(source)}, {draft.chance(0.3)}"
    return draft.step(f"scan({draft.random.choice(kinds)!r}, {source}, {how})", source.shape)


def _order(draft: Draft, source: Named) -> Named:
    """The positions of the first few keys, or those keys."""
    at, axes = draft.axis_of(source), _axes(source.shape)
    count = f"{bracketed(axes[at].extent)} // {draft.random.choice((1, 1, 2, 3, 11))}"
    axes[at] = Index(axes[at].name, draft.extent(count))
    shape = [axis.extent for axis in axes]
    order = draft.step(f"order({source}, {at}, {count}, {draft.chance(0.5)})", shape)
    if draft.chance(0.5):
        return order
    indices = [order.at(axes) if number == at else axis for number, axis in enumerate(axes)]
    return _compute(draft, axes, Term(source.at(indices), source.dtype), (0, 1))


def _unpacked(draft: Draft, source: Named, at: int) -> Named:
    """The fields of a few bits that each integer holds."""
    axes, dtype, bits = _axes(source.shape), source.dtype, draft.random.choice((1, 2, 3, 4, 4))
    own, indices, count = axes[at], list(map(str, axes)), 8 * dtypes.itemsize(dtype) // bits
    axes[at] = Index(own.name, draft.extent(f"{bracketed(own.extent)} * {count}"))
    indices[at] = f"{own} // {count}"
    shifted = f"shr({source.at(indices)}, cast({own} % {count} * {bits}, {dtype!r}))"
    field = f"both({shifted}, const({2**bits - 1}, {dtype!r}))"
    return _compute(draft, axes, Term(field, dtype), (0, 0, 1))


def _reduction(draft: Draft, source: Named) -> Named:
    axes, surely = _axes(source.shape), draft.axis_of(source)
    reduced = [axis for at, axis in enumerate(axes) if at == surely or draft.chance(0.3)]
    kept = [axis for axis in axes if axis not in reduced]
    for order in (kept, reduced):
        if draft.chance(0.15):
            draft.random.shuffle(order)
    return _reduce(draft, kept, reduced, Term(source.at(axes), source.dtype), (0, 0, 1, 2, 3))


def _window(draft: Draft, source: Named) -> Named:
    axes, surely = _axes(source.shape), draft.axis_of(source)
    indices, taps, guards = list(map(str, axes)), [], []
    for at in {surely, *[len(axes) - 1] * draft.chance(0.6)}:
        own, pick = axes[at], draft.random.choice
        size, stride, gap = pick((1, 2, 3, 3, 5, 7)), pick((1, 1, 1, 2, 3)), pick((1, 1, 1, 2))
        border = pick((0, 0, 1, size // 2))
        count = f"({own.extent} + {2 * border - (size - 1) * gap - 1}) // {stride} + 1"
        if RUN_TIME_EXTENT in own.extent.text:
            raise Meaningless("a run-time extent may be shorter than the window")
        axes[at] = Index(own.name, draft.extent(count))
        taps.append(Index(f"k{at}", draft.extent(str(size))))
        indices[at] = f"{own} * {stride} + k{at} * {gap} - {border}"
        guards += [f"{indices[at]} >= 0", f"{indices[at]} < {own.extent}"] * bool(border)
    read = source.at(indices)
    if guards:
        outside = Expressions(draft, axes).constant(source.dtype)
        read = f"branch(all_of({', '.join(guards)}), lambda: {read}, lambda: {outside})"
    if source.dtype != "bool" and draft.chance(0.5):
        weights = draft.given(source.dtype, [tap.extent for tap in taps])
        read = f"mul({read}, {weights.at(taps)})"
    return _reduce(draft, axes, taps, Term(read, source.dtype), (0, 0, 0, 1, 2))


def _contraction(draft: Draft, source: Named) -> Named:
    axes, at = _axes(source.shape), draft.axis_of(source)
    if source.dtype == "bool":
        raise Meaningless("bools have no product")
    column = Index("j", draft.size(source.shape[:at] + source.shape[at + 1 :], most=129))
    own = [axes[at], column][:: draft.random.choice((1, -1))]
    weights = draft.given(source.dtype, [axis.extent for axis in own], constant=0.5)
    kept = [*axes[:at], *axes[at + 1 :]]
    kept.insert(len(kept) if draft.chance(0.8) else 0, column)
    product = Term(f"mul({source.at(axes)}, {weights.at(own)})", source.dtype)
    return _reduce(draft, kept, [axes[at]], product, (0, 0, 0, 1), "sum" * draft.chance(0.85))


def _normalisation(draft: Draft, source: Named) -> Named:
    """A reduction whose result is broadcast over what it reduced."""
    axes, at = _axes(source.shape), draft.axis_of(source)
    kept, element = [*axes[:at], *axes[at + 1 :]], Term(source.at(axes), source.dtype)
    summary = _reduce(draft, kept, [axes[at]], element, (0, 0, 1))
    name = "xor" if source.dtype == "bool" else draft.random.choice(("sub", "div", "mul"))
    joined = f"{name}({element.text}, cast({summary.at(kept)}, {source.dtype!r}))"
    return _compute(draft, axes, Term(joined, source.dtype), (0, 1, 2))


def _compute(draft: Draft, axes: Sequence[Index], read: Term, depths: Sequence[int]) -> Named:
    body = Expressions(draft, axes).around(read, draft.random.choice(depths))
    shape = [axis.extent for axis in axes]
    return draft.step(f"compute({listed(shape)}, {_function(axes, body.text)})", shape)


def _reduce(
    draft: Draft,
    kept: Sequence[Index],
    reduced: Sequence[Index],
    read: Term,
    depths: Sequence[int],
    kind: str = "",
) -> Named:
    axes = [*kept, *reduced]
    expressions = Expressions(draft, axes)
    body = expressions.around(read, draft.random.choice(depths))
    kinds = ["sum"] * 5 + ["max", "max", "min", "prod", "argmax"]
    kinds += ["xor", "horner"] * (body.dtype in dtypes.INTEGERS)
    if body.dtype == "bool":
        kind, kinds = "", ["xor", "max", "min"]
    kind = kind or draft.random.choice(kinds)
    where = f", where={_function(axes, expressions.condition())}" if draft.chance(0.12) else ""
    shape, extents = [axis.extent for axis in kept], [axis.extent for axis in reduced]
    return draft.step(
        f"reduce({kind!r}, {listed(shape)}, {listed(extents)}, {_function(axes, body.text)}{where})",
        shape,
    )


def _axes(shape: Sequence[Extent]) -> list[Index]:
    return [Index(f"i{number}", extent) for number, extent in enumerate(shape)]


def _function(axes: Sequence[Index], body: str) -> str:
    return f"lambda {', '.join(map(str, axes))}: {body}"
