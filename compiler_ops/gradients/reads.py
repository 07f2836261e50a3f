"""Turns the gradient of a read into that of the tensor: a gather if it can be, else a scatter."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compiler_ops._tvm import dtype_of, find_all, identity, index, ir, static, sym, te, tirx
from compiler_ops.declaration.bounds import COMPARISONS, Prover
from compiler_ops.declaration.extents import is_same
from compiler_ops.declaration.formulas import is_load, tensors_read
from compiler_ops.declaration.irregular import scatter
from compiler_ops.declaration.stage import Axis
from compiler_ops.gradients.chain_rule import Adjoint
from compiler_ops.gradients.inversion import Inverse, invert
from compiler_ops.gradients.rewriting import (
    Rewriter,
    Values,
    all_of,
    as_index,
    at,
    converted,
    extents,
    is_index,
    position_dtype,
    tensor_of,
    uses,
    variables,
    where,
)
from compiler_ops.schedules.loops import typical_size

_MOST_WASTE = 16


@dataclass(frozen=True)
class Read:
    """At each step of `nest`, the element at `positions` gets this gradient."""

    nest: Sequence[Axis]
    positions: Sequence[ir.Expr]
    adjoint: Adjoint


def gathered(rewriter: Rewriter, read: Read, element: Sequence[Axis], name: str) -> ir.Expr | None:
    """What one element gets from all the steps, or None if they cannot be found from it."""
    is_product = len([*_factors(read.adjoint.value)]) == 2
    inverses = invert(read.nest, read.positions, element, read.adjoint.conditions, is_product)
    parts = [_gathered_by(inverse, rewriter, read, element, name) for inverse in inverses or ()]
    is_found = parts and all(part is not None for part in parts)
    return functools.reduce(tirx.Add, parts) if is_found else None


def _gathered_by(
    inverse: Inverse, rewriter: Rewriter, read: Read, element: Sequence[Axis], name: str
) -> ir.Expr | None:
    if _is_wasteful(inverse, read, element):
        return None
    kept, free, steps = inverse.kept, inverse.free, at(read.nest, inverse.solution)
    unsolved = {k: rewriter.substitute(read.positions[k], steps) for k in inverse.unsolved}
    inner = _Doubts([*kept, *free])
    edges = [
        (axis, tests)
        for axis, value in zip(read.nest, inverse.solution, strict=True)
        if (tests := inner.among(_inside(value, axis.extent)))
    ]
    given = (rewriter.substitute(condition, steps) for condition in read.adjoint.conditions)
    others = inner.among([*inverse.is_step, *given])
    conditions = [*(test for _, tests in edges for test in tests), *others]
    if unsolved and any(uses(expr, free) for expr in (*unsolved.values(), *conditions)):
        return None

    value = read.adjoint.value
    padded = None
    if free and edges and (not others or _can_follow(others, free, read)):
        padded = _padded(value, [axis for axis, _ in edges], steps, [*kept, *free])
    value = rewriter.substitute(value if padded is None else padded, steps)
    if padded is not None:
        value, conditions = _summed(rewriter, inverse, value, [], name)[0], others
    elif free:
        value, conditions = _summed(rewriter, inverse, value, conditions, name)
    is_renaming = all(isinstance(position, ir.Var) for position in inverse.place)
    if not (is_renaming or unsolved or (is_load(value) and not conditions)):
        # Bounds are simplest to prove on plain axes, and the schedule inlines this anyway.
        value = rewriter.compute(kept, where(conditions, value), name)(*variables(kept))
        conditions = []

    # The tests leave an axis of one element no other position, and a constant one loads faster.
    place = [
        index(0) if static(a.extent) == 1 else p for a, p in zip(kept, inverse.place, strict=True)
    ]
    back, outer = at(kept, place), _Doubts(element)
    inside = (
        test for a, p in zip(kept, inverse.place, strict=True) for test in _inside(p, a.extent)
    )
    tests = outer.among([*inverse.is_read, *inside])
    tests += [rewriter.substitute(condition, back) for condition in conditions]
    for k, position in unsolved.items():
        sides = rewriter.substitute(position, back), element[k].var
        tests.append(tirx.EQ(*(converted(side, position_dtype([element[k]])) for side in sides)))
    return where(tests, rewriter.substitute(value, back))


def _can_follow(tests: Sequence[ir.Expr], free: Sequence[Axis], read: Read) -> bool:
    """Whether these can come after the sum: its steps do not change them, and no load needs them."""
    loads = [x.value if isinstance(x, tirx.Cast) else x for x in _factors(read.adjoint.value)]
    if any(uses(test, free) or tensors_read(test) for test in tests) or not all(
        map(is_load, loads)
    ):
        return False
    sides = (pair for x in loads for pair in zip([*x.args][1:], x.args[0].shape, strict=True))
    return not _Doubts(read.nest).among([t for i, n in sides for t in _inside(i, as_index(n))])


def scattered(rewriter: Rewriter, read: Read, start: te.Tensor, name: str) -> te.Tensor:
    """`start`, plus what each element gets."""
    nest, value, conditions = read.nest, read.adjoint.value, list(read.adjoint.conditions)
    moving, still = list[Axis](), list[Axis]()
    for axis in nest:
        (moving if any(uses(p, [axis]) for p in read.positions) else still).append(axis)
    if still and not any(uses(condition, still) for condition in conditions):
        total = rewriter.reduce(te.sum, moving, still, value, conditions, f"{name}_sum")
        nest, value = moving, total(*variables(moving))

    def update(*i: ir.Var) -> tuple[object, ...]:
        parts = value, all_of(conditions), *read.positions
        term, counts, *place = (rewriter.substitute(part, at(nest, i)) for part in parts)
        return place, term, counts

    return scatter(start, extents(nest), update, "add", name)


def _is_wasteful(inverse: Inverse, read: Read, element: Sequence[Axis]) -> bool:
    """Whether nearly all the steps that a gather would try are none."""
    tried, steps, elements = (
        typical_size(extents(axes)) for axes in ([*inverse.kept, *inverse.free], read.nest, element)
    )
    is_fixed = all(static(axis.extent) is not None for axis in (*read.nest, *element))
    return is_fixed and tried > _MOST_WASTE * max(steps, elements)


class _Doubts:
    def __init__(self, axes: Sequence[Axis]) -> None:
        self._prover = Prover({})
        for var in {identity(v): v for v in find_all(extents(axes), ir.Var)}.values():
            self._prover.bind_extent(var, 0)
        for axis in axes:
            if static(axis.extent) != 0:
                self._prover.bind_axis(axis.var, axis.extent)

    def among(self, conditions: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Those that may not hold."""
        return [condition for condition in conditions if not self._is_sure(condition)]

    def _is_sure(self, condition: ir.Expr) -> bool:
        test = condition.a if isinstance(condition, tirx.Not) else condition
        if isinstance(test, COMPARISONS) and is_index(test.a) and is_index(test.b):
            return self._prover.proves(condition)
        return static(condition) == 1


def _inside(position: ir.Expr, extent: ir.Expr) -> list[ir.Expr]:
    return [tirx.GE(position, index(0)), tirx.LT(position, extent)]


def _factors(value: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(value, tirx.Mul):
        yield from (*_factors(value.a), *_factors(value.b))
    else:
        yield value


def _product(factors: Sequence[ir.Expr]) -> ir.Expr:
    return functools.reduce(tirx.Mul, factors)


def _summed(
    rewriter: Rewriter, inverse: Inverse, value: ir.Expr, conditions: Sequence[ir.Expr], name: str
) -> tuple[ir.Expr, list[ir.Expr]]:
    """Over the free axes. Factors that they do not change stay outside, so a product stays one."""
    kept, free = inverse.kept, inverse.free
    outside: list[ir.Expr] = []
    if not conditions and (varying := [x for x in _factors(value) if uses(x, free)]):
        outside = [factor for factor in _factors(value) if not uses(factor, free)]
        value = _product(varying) if outside else value
    total = rewriter.reduce(te.sum, kept, free, value, conditions, f"{name}_sum")
    guards = [] if any(uses(condition, free) for condition in conditions) else [*conditions]
    return _product([total(*variables(kept)), *outside]), guards


def _padded(
    value: ir.Expr,
    edges: Sequence[Axis],
    steps: Values,
    axes: Sequence[Axis],
) -> ir.Expr | None:
    """A product of elements, on tensors with zeros where a step is outside its nest.

    That takes the tests out of a window's sum, so that it is scheduled as a convolution is.
    """
    factors = [*_factors(value)]
    loads = [factor.value if isinstance(factor, tirx.Cast) else factor for factor in factors]
    if len(loads) > 2 or not all(map(is_load, loads)):
        return None
    ranges = {axis.var: sym.IntervalSet(index(0), axis.extent - 1) for axis in axes}
    analyzer, known = sym.Analyzer(), {identity(v) for v in find_all(extents(axes), ir.Var)}
    reaches: list[dict[int, tuple[ir.Expr, ir.Expr]]] = [{} for _ in loads]
    for axis in edges:
        readers = [
            (n, k, position.same_as(axis.var) and is_same(load.args[0].shape[k], axis.extent))
            for n, load in enumerate(loads)
            for k, position in enumerate([*load.args][1:])
            if uses(position, [axis])
        ]
        reach = analyzer.int_set(steps[identity(axis.var)], ranges)
        ends = analyzer.simplify(reach.min_value), analyzer.simplify(reach.max_value)
        is_bounded = all(identity(var) in known for var in find_all([*ends], ir.Var))
        is_bounded &= all(map(is_index, ends))  # TVM may spell a remainder's bounds with uint64.
        if not (is_bounded and readers and all(is_whole for *_, is_whole in readers)):
            return None
        for n, k, _ in readers:
            reaches[n][k] = ends
    reads = map(_read_padded, loads, reaches)
    return _product([converted(x, dtype_of(f)) for x, f in zip(reads, factors, strict=True)])


def _read_padded(load: ir.Expr, reaches: dict[int, tuple[ir.Expr, ir.Expr]]) -> ir.Expr:
    """`reaches` has the first and the last position that is read along some axes."""
    source, *positions = load.args
    if not reaches:
        return load

    def element(*i: ir.Var) -> ir.Expr:
        place = [own + reaches[k][0] if k in reaches else own for k, own in enumerate(i)]
        tests = [test for k in reaches for test in _inside(place[k], as_index(source.shape[k]))]
        return where(tests, source(*place))

    shape = [*source.shape]
    for k, (first, last) in reaches.items():
        shape[k], positions[k] = te.max(last - first + 1, 0), positions[k] - first
    return tensor_of(shape, element, f"{source.op.name}_padded")(*positions)
