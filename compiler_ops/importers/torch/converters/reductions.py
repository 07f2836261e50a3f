"""Reductions, scans and sorts."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.torch.net import TorchNet
from compiler_ops.importers.torch.table import converts


def _axes(x: Variable, dim: Any) -> Sequence[int]:
    """No axis at all means every one."""
    axes = [dim] if isinstance(dim, int) else dim or range(x.spec.ndim)
    return [axis % x.spec.ndim for axis in axes] if x.spec.ndim else []


def _reduce(
    kind: str, net: TorchNet, x: Variable, dim: Any = None, keepdim: bool = False
) -> Variable:
    # A sum of 16-bit floats is rounded once, but they are narrowed first if `dtype` asks for that.
    return arrays.reduced(net, kind, net.operand(x), _axes(x, dim), keepdim)


def _reduce_bools(
    kind: str, net: TorchNet, x: Variable, dim: Any = None, keepdim: bool = False
) -> Any:
    axes = [] if isinstance(dim, list | tuple) and not dim else _axes(x, dim)
    return arrays.reduced(net, kind, net.typed(x, "bool"), axes, keepdim)


for _kind in ("sum", "mean", "prod"):
    converts(_kind)(functools.partial(_reduce, _kind))
for _kind in ("any", "all"):
    converts(_kind)(functools.partial(_reduce_bools, _kind))
converts("prims::sum", inert=["output_dtype"])(functools.partial(_reduce, "sum"))


def _position(kind: str, net: TorchNet, x: Variable, dim: int | None, keepdim: bool) -> Variable:
    x = net.typed(x, "uint8") if x.type() == "bool" else x
    return getattr(net, f"arg{kind}")(x, dim if x.spec.ndim else None, keepdim)


def _with_position(kind: str, net: TorchNet, x: Variable, dim: int, keepdim: bool) -> list[Any]:
    position = _position(kind, net, x, dim, keepdim) if net.is_read(1) else None
    return [_reduce(kind, net, x, dim, keepdim), position]


for _kind in ("max", "min"):
    converts(f"a{_kind}", f"{_kind}.default")(functools.partial(_reduce, _kind))
    converts(f"arg{_kind}")(functools.partial(_position, _kind))
    converts(f"{_kind}.dim")(functools.partial(_with_position, _kind))


def variance_and_mean(
    net: TorchNet, x: Variable, axes: Sequence[int], correction: float = 0
) -> tuple[Variable, Variable]:
    """In two passes, so that a large mean costs no accuracy. The reduced axes are kept."""
    mean = arrays.reduced(net, "mean", x, axes, True)
    deviation = net.subtract(x, mean)
    total = arrays.reduced(net, "sum", net.multiply(deviation, deviation), axes, True)
    count = math.prod(x.shape()[axis] for axis in axes)
    if isinstance(count, int):
        return net.divide(total, net.literal(max(count - correction, 0), x.type())), mean
    freedom = net.subtract(net.literal(count, x.type()), net.literal(correction, x.type()))
    return net.divide(total, net.relu(freedom)), mean


@converts("var_mean.correction")
def var_mean(net: TorchNet, x: Variable, dim: Any, correction: Any, keepdim: bool) -> Any:
    correction = 1 if correction is None else net.number("correction", correction)
    return variance_and_mean(net, net.operand(x), _axes(x, dim), correction)


@converts("var.correction", "prims::var")
def var(net: TorchNet, x: Variable, dim: Any, correction: Any, keepdim: bool = False) -> Variable:
    return var_mean(net, x, dim, correction, keepdim)[0]


def _scan(name: str, net: TorchNet, x: Variable, dim: int) -> Variable:
    return getattr(net, name)(net.operand(x), dim) if x.spec.ndim else x


def _scan_with_positions(name: str, net: TorchNet, x: Variable, dim: int) -> Any:
    return getattr(net, name)(net.shaped(net.operand(x), x.shape() or [1]), dim)


for _name in ("cumsum", "cumprod", "logcumsumexp"):
    converts(_name)(functools.partial(_scan, _name))
for _name in ("cummax", "cummin"):
    converts(_name)(functools.partial(_scan_with_positions, _name))


@converts("topk")
def topk(net: TorchNet, x: Variable, k: Any, dim: int, largest: bool, sorted_: bool) -> Any:
    return net.top_k(net.shaped(x, x.shape() or [1]), k, dim, largest)


@converts("sort.default", "sort.stable", inert=["stable"])
def sort(net: TorchNet, x: Variable, dim: int, descending: bool) -> list[Variable | None]:
    if not x.spec.ndim or is_fixed_at(x.shape()[dim], 1):
        return [x, arrays.full(net, x.shape(), 0, "int64")]
    if not net.is_read(1):
        return [net.sort(x, dim, not descending), None]
    (order,) = net.argsort(x, dim, not descending)
    return [net.gather(x, order, dim), order]
