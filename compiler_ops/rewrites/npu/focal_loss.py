"""Focal loss in the fewest vector calls, for chips whose exp and log are single instructions.

The usual declaration works from exp(-|u|), and then needs selects to tell the two signs of u apart.
These forms take the exponential of u itself, and clamp it. u and q are as in `focal_loss`.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import ir, te, tirx
from compiler_ops.operators.losses.focal_loss import (
    SOFTPLUS_AT_INFINITY,
    FocalLoss,
    Terms,
    focal_loss_sigmoid,
    focal_loss_sigmoid_backward,
)
from compiler_ops.schedules.candidate import Knob, Workload
from compiler_ops.schedules.npu.defaults import KNOBS, tile_stages

# From this u on, float32 has 1 for q and u for softplus(u). Its exponential has an exact reciprocal.
_SATURATED = 32 * math.log(2)
# Below this q, rounding 1 + e costs the logarithm 6e-6. softplus(u) is q + q**2 / 2 + q**3 / 3 + ...,
# and two terms are as close there if the second stands in for the third too.
_SMALL_Q = 0.0095
_SECOND_TERM = 0.5 + 0.276 * _SMALL_Q
# Below -6.5, softplus(u) is q within 8e-4. Above it, u + log(1 + exp(-u)) keeps as many digits.
_CANCELLING = 6.5
# The power multiplies the rounding error of q by gamma.
_LARGEST_GAMMA = 5
_KNOBS = {**KNOBS, "tile": Knob(16384, KNOBS["tile"].choices)}


@dataclass(frozen=True)
class _Costs:
    """What a chip's vector calls cost, where that decides between two spellings."""

    division_is_slow: bool
    """Whether a product and an exponential take less time."""
    max_is_one_call: bool
    """Whether a maximum that keeps NaN is. If not, a select is."""


_COSTS = {
    "ascend": _Costs(division_is_slow=True, max_is_one_call=True),
    "mlu": _Costs(division_is_slow=False, max_is_one_call=False),
}


@dataclass(frozen=True)
class _FewestCalls(FocalLoss):
    costs: _Costs
    is_gradient: bool

    def _terms(self, i: ir.Expr, j: ir.Expr) -> Terms:
        x, positive = self.logits(i, j).astype(self.dtype), self._is_positive(i, j)
        if self.prefer != "fast":
            return self._accurate(positive, tirx.Select(positive, -x, x))
        if self.costs.division_is_slow:
            return self._fast_without_division(positive, tirx.Select(positive, x, -x))
        return self._fast(positive, tirx.Select(positive, -x, x))

    def _accurate(self, positive: ir.Expr, u: ir.Expr) -> Terms:
        one = self._number(1)
        u, finite = self._with_finite(u, sign=1)
        odds = te.exp(te.min(u, self._number(_SATURATED)))
        total = odds + one
        one_minus_q = one / total
        is_shared = self.is_gradient or not self.costs.division_is_slow
        q = odds * one_minus_q if is_shared else odds / total
        if is_shared:  # Take back what the sum's rounding added to its logarithm.
            softplus = te.log(total) - ((total - one) - odds) * one_minus_q
        else:
            series = q * q * self._number(_SECOND_TERM) + q
            softplus = tirx.Select(q < self._number(_SMALL_Q), series, te.log(total))
        # Where the clamp acts, a gradient's softplus is multiplied by next to nothing.
        softplus = softplus if self.is_gradient else self._larger(softplus, finite)
        return Terms(positive, q, one_minus_q, softplus, self._to_gamma(q, te.log(q), 1))

    def _fast(self, positive: ir.Expr, u: ir.Expr) -> Terms:
        one = self._number(1)
        u, finite = self._with_finite(u, sign=1)
        total = te.exp(-u) + one
        q = one / total
        capped = te.log(te.min(total, self._number(math.exp(_CANCELLING))))
        softplus = self._larger(capped + finite, q)
        return Terms(positive, q, one - q, softplus, self._to_gamma(q, te.log(q), 1))

    def _fast_without_division(self, positive: ir.Expr, minus_u: ir.Expr) -> Terms:
        one = self._number(1)
        minus_u, finite = self._with_finite(minus_u, sign=-1)
        minus_log_q = te.log(te.exp(minus_u) + one)
        q = te.exp(-minus_log_q)
        softplus = self._larger(te.min(minus_log_q, self._number(_CANCELLING)) - finite, q)
        return Terms(positive, q, one - q, softplus, self._to_gamma(q, minus_log_q, -1))

    def _with_finite(self, value: ir.Expr, sign: int) -> tuple[ir.Expr, ir.Expr]:
        """`value`, which is `sign * u`, as q needs it and as the softplus does."""
        if self.is_gradient:
            clamp = te.min if sign > 0 else te.max
            return value, clamp(value, self._number(sign * _SATURATED))
        infinity = self._number(sign * math.inf)
        stand_in = self._number(sign * SOFTPLUS_AT_INFINITY)
        if self.gamma:
            return value, tirx.Select(tirx.EQ(value, infinity), stand_in, value)
        # With no power of q to carry it, NaN counts as infinite.
        finite = tirx.Select(value < infinity if sign > 0 else value > infinity, value, stand_in)
        return finite, finite

    def _larger(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """Both are NaN or neither is, so either spelling is right."""
        return te.max(a, b) if self.costs.max_is_one_call else tirx.Select(a > b, a, b)


def _declaration(
    costs: _Costs,
    is_gradient: bool,
    logits: te.Tensor,
    labels: te.Tensor,
    weight: te.Tensor | None = None,
    grad_output: te.Tensor | None = None,
    *,
    reduction: str,
    **options: Any,
) -> te.Tensor:
    focal = _FewestCalls(logits, labels, weight, costs=costs, is_gradient=is_gradient, **options)
    return focal.gradients(reduction, grad_output) if is_gradient else focal.losses(reduction)


def _suits(workload: Workload) -> bool | str:
    return workload.attributes["gamma"] <= _LARGEST_GAMMA or f"gamma is above {_LARGEST_GAMMA}"


for _kind, _costs in _COSTS.items():
    for _operator in (focal_loss_sigmoid, focal_loss_sigmoid_backward):
        _operator.schedule(
            _kind,
            built_in=True,
            name="fewest_calls",
            when=_suits,
            knobs=_KNOBS,
            declaration=functools.partial(
                _declaration, _costs, _operator is focal_loss_sigmoid_backward
            ),
        )(tile_stages)
