"""The weights with which a point between pixels blends its neighbours along one axis."""

from compiler_ops._tvm import ir, tirx
from compiler_ops.operators.elementwise.common import number

SHARPNESS = -0.75
"""The cubic kernel's usual coefficient, as in CINN, OpenCV and PyTorch."""

RADII = {"linear": 1, "cubic": 2}
KINDS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
"""Other names for those."""


def neighbours(past: ir.Expr, kind: str, sharpness: float = SHARPNESS) -> dict[int, ir.Expr]:
    """The weights of the pixels around a point that is `past` pixel 0."""
    rest = number(1, past) - past
    if kind == "linear":
        return {0: rest, 1: past}
    outer = _outer(past, sharpness), _outer(rest, sharpness)
    return {-1: outer[0], 0: _inner(past, sharpness), 1: _inner(rest, sharpness), 2: outer[1]}


def weight_at(distance: ir.Expr, kind: str, sharpness: float) -> ir.Expr:
    zero, one = number(0, distance), number(1, distance)
    if kind == "linear":
        return tirx.Max(one - distance, zero)
    outer = _outer(tirx.Min(distance - one, one), sharpness)
    return tirx.Select(distance < one, _inner(distance, sharpness), outer)


def _inner(d: ir.Expr, a: float) -> ir.Expr:
    return (number(a + 2, d) * d - number(a + 3, d)) * d * d + number(1, d)


def _outer(d: ir.Expr, a: float) -> ir.Expr:
    """At a distance of `1 + d`."""
    rest = number(1, d) - d
    return number(a, d) * d * rest * rest
