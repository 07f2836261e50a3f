"""Draws long chains in which inlining would repeat work, and whose moves may be views."""

from compiler_ops.testing.differential.draft import Draft, Named, listed
from compiler_ops.testing.differential.program import Meaningless


def costly_chain(draft: Draft, most_elements: int) -> Named:
    """One or two kinds of link, many times over, on a matrix."""
    pick = draft.random.choice
    columns = pick((24, 40, 67, 256))
    shape = [draft.size_of(max(24, most_elements // columns)), draft.size_of(columns)]
    x = draft.given(draft.dtype(("float32", "float16")), shape, "normal", constant=0)
    in_graphs = (_shifted, _grown, _grown, _assigned, _padded, _turned, _halves)
    kinds = [pick(in_graphs if draft.as_graph else (_shifted_stage,)) for _ in range(2)]
    for _ in range(pick((2, 3, 5, 8))):
        with draft.attempt():
            x = pick(kinds)(draft, x, draft.random.randrange(2))
    return x


def _mapped(draft: Draft, x: Named) -> Named:
    """Perhaps through a cheap map, a costly one, or an operator that fuses with nothing."""
    call = draft.random.choice(("", "", f"abs({x})", f"tanh({x})", f"softmax({x}, [1])"))
    return draft.step(f"op.{call}", x.shape) if call else x


def _sliced(draft: Draft, x: Named, axis: int, start: int, end: int) -> Named:
    return draft.step(f"op.slice({x}, [{axis}], [{start}], [{end}], strides=[1])", x.shape)


def _shifted(draft: Draft, x: Named, axis: int) -> Named:
    x = _mapped(draft, x)
    first, second = _sliced(draft, x, axis, 0, -1), _sliced(draft, x, axis, 1, 2**40)
    return draft.step(f"op.{draft.random.choice(('add', 'max'))}({first}, {second})", x.shape)


def _shifted_stage(draft: Draft, x: Named, axis: int) -> Named:
    shape = [f"{n} - {int(k == axis)}" for k, n in enumerate(x.shape)]
    terms = [x.at(["i", "j"]), x.at([f"i + {1 - axis}", f"j + {axis}"])]
    formula = draft.random.choice(("{}", "tanh({})")).format(f"maximum({', '.join(terms)})")
    return draft.step(f"compute({listed(shape)}, lambda i, j: {formula})", x.shape)


def _beside(draft: Draft, x: Named, axis: int, length: int) -> Named:
    shape = [length if k == axis else n for k, n in enumerate(x.shape)]
    return _mapped(draft, draft.given(x.dtype, shape, "normal", constant=0.1))


def _grown(draft: Draft, x: Named, axis: int) -> Named:
    count = draft.random.choice((1, 1, 1, 1, 2, 2, 17 * draft.chance(0.3) + 1))
    lengths = (draft.random.choice((1, 3, 8, 16, 21)) for _ in range(count))
    parts = [_mapped(draft, x), *(_beside(draft, x, axis, length) for length in lengths)]
    draft.random.shuffle(parts)
    return draft.step(f"op.concat({listed(parts)}, {axis})", x.shape)


def _assigned(draft: Draft, x: Named, axis: int) -> Named:
    start, step = draft.random.choice((0, 1, 5)), draft.random.choice((1, 1, 2, 3))
    if x.shape[axis].value < start + 5 * step:
        raise Meaningless("the slice does not fit")
    new, bounds = _beside(draft, x, axis, 5), f"[{start}], [{start + 5 * step}], [{step}]"
    return draft.step(f"op.slice_assign({_mapped(draft, x)}, {new}, [{axis}], {bounds})", x.shape)


def _padded(draft: Draft, x: Named, axis: int) -> Named:
    pads = [[1, 2] if k == axis else [0, 0] for k in range(2)]
    return draft.step(f"op.pad({_mapped(draft, x)}, {pads}, 'constant')", x.shape)


def _turned(draft: Draft, x: Named, axis: int) -> Named:
    move = "transpose({}, [1, 0])" if axis else f"reshape({{}}, {listed(x.shape[::-1])})"
    return draft.step(f"op.{move.format(_mapped(draft, x))}", x.shape)


def _halves(draft: Draft, x: Named, axis: int) -> Named:
    """Cut in two and joined the other way round, as a ShuffleNet does."""
    x, middle = _mapped(draft, x), draft.random.choice((8, 11, 16))
    if x.shape[axis].value <= middle:
        raise Meaningless("it has no second half")
    parts = [
        _mapped(draft, _sliced(draft, x, axis, *ends)) for ends in ((middle, 2**40), (0, middle))
    ]
    return draft.step(f"op.concat({listed(parts)}, {axis})", x.shape)
