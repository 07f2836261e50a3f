"""Finds the keys that a strip of queries may skip, in any chain of stages after a mask of indices.

Under a hidden key the scores are -inf. This follows that value through the later stages, and the keys
may be skipped if every reduction then gets neutral terms. As in the forward pass, a hidden key's NaN is
taken to change nothing.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from compiler_ops._tvm import choice_of, identity, index, ir, s_tir, static, tirx, without_names
from compiler_ops.schedules.attention.formulas import Formulas, is_float_cast
from compiler_ops.schedules.attention.masks import Mask, mask_of
from compiler_ops.schedules.products import Dimension
from compiler_ops.targets.stages import combiner_of

_UNKNOWN = math.nan
_NEUTRAL: dict[Any, float] = {tirx.Add: 0.0, tirx.Max: -math.inf}


def mask_in(function: tirx.PrimFunc, block: s_tir.SBlock, key: ir.Var) -> Mask | None:
    """That of a map whose value is -inf for some keys, going by the indices alone."""
    if block.init is not None:
        return None
    formulas, axes = Formulas(function), {}
    for axis in block.iter_vars:
        extent = static(axis.dom.extent)
        own = Dimension(axis.var, axis.dom.extent if extent is None else extent)
        axes[identity(axis.var)] = formulas.add(own)
    along = axes.pop(identity(key))
    if along.span == 1:
        return None
    queries = [axis for axis in axes.values() if axis.span != 1]
    mask = mask_of(without_names(block.body.value), along, queries, formulas.known)
    return mask if mask.hides_keys else None


def visible_keys(
    mask: Mask, block: s_tir.SBlock, spans: Mapping[int, tuple[ir.Expr, ir.Expr]]
) -> tuple[ir.Expr, ir.Expr]:
    """For a box with a start and a length along some of the block's variables, and whole otherwise."""
    whole = {identity(axis.var): (index(0), axis.dom.extent) for axis in block.iter_vars}
    box = whole | dict(spans)
    first = {axis: start for axis, (start, _) in box.items()}
    return mask.visible_keys(first, {axis: a + length - 1 for axis, (a, length) in box.items()})


def may_skip(
    masked: s_tir.SBlock, squares: Sequence[s_tir.SBlock], reductions: Sequence[s_tir.SBlock]
) -> bool:
    """The `squares` have a result for each query and key, and the `reductions` run over either."""
    hidden = {identity(masked.body.buffer): -math.inf}
    for block in squares:
        if block.init is None:
            value = _when_hidden(without_names(block.body.value), hidden)
            hidden.setdefault(identity(block.body.buffer), value)
        elif _has_neutral_terms(block, hidden):
            hidden[identity(block.body.buffer)] = _NEUTRAL[combiner_of(block)]
    return all(_has_neutral_terms(block, hidden) for block in reductions)


def _has_neutral_terms(block: s_tir.SBlock, hidden: Mapping[int, float]) -> bool:
    if (combiner := combiner_of(block)) not in _NEUTRAL:
        return False
    return _when_hidden(without_names(block.body.value.b), hidden) == _NEUTRAL[combiner]


def _when_hidden(value: ir.Expr, hidden: Mapping[int, float]) -> float:
    """What an expression comes to under a hidden key, where the unknown values in it are finite."""
    if isinstance(value, tirx.FloatImm):
        return float(value.value)
    if isinstance(value, ir.TensorLoad):
        return hidden.get(identity(value.source), _UNKNOWN)
    if is_float_cast(value):
        inner = _when_hidden(value.value, hidden)
        return inner if inner in _NEUTRAL.values() else _UNKNOWN
    if choice := choice_of(value):
        a, b = (_when_hidden(arm, hidden) for arm in choice[1:])
        return a if a == b else _UNKNOWN
    if isinstance(value, ir.Call) and value.op.name.endswith(".exp"):
        return 0.0 if _when_hidden(value.args[0], hidden) == -math.inf else _UNKNOWN
    if not isinstance(value, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div | tirx.Min):
        return _UNKNOWN
    a, b = (_when_hidden(side, hidden) for side in (value.a, value.b))
    if isinstance(value, tirx.Mul | tirx.Div):
        if a == 0 or (b == 0 and isinstance(value, tirx.Mul)):
            return 0.0
        return a if a == -math.inf and 0 < b < math.inf else _UNKNOWN
    if isinstance(value, tirx.Sub):
        return a if b == 0 or (a == -math.inf and b != a) else _UNKNOWN
    return -math.inf if -math.inf in (a, b) else a if a == b == 0 else _UNKNOWN
