"""Regroups a product of narrow numbers into words, for a dot-product instruction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, find_all, identity, index, ir, static, tirx
from compiler_ops.schedules.products import Contraction, Dimension, Operand, at
from compiler_ops.targets.cpu.dots import Dot, dots_of
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.operations import members_of, word
from compiler_ops.targets.rounding import ceil_divide

WORD = "int32"


class _Words(Operand):
    @cached_property
    def loads(self) -> list[ir.TensorLoad]:
        """Those of a word's first member."""
        members = members_of(self.value)
        assert members is not None
        return find_all(at(members.body, {identity(members.var): index(0)}), ir.TensorLoad)


@dataclass(frozen=True)
class InWords(Contraction):
    """Each operand gives a word, which holds neighbours along one of the reduced axes."""

    dot: Dot
    words: Dimension

    def stride(self, accesses: Sequence[Any], walked: Sequence[Dimension]) -> int | None:
        """Words that lie end to end count as neighbours."""
        step = super().stride(accesses, walked)
        return 1 if self.words in walked[-1:] and step == _count(self.dot) else step


def in_words(found: Contraction, processor: Processor, may_be_inexact: bool) -> InWords | None:
    narrow = [_before_widening(operand.value) for operand in found.operands]
    for dot in dots_of(processor):
        takes = dot.total == found.dtype and all(dtype_of(x) in dot.takes for x in narrow)
        if not takes or not (dot.is_exact or may_be_inexact):
            continue
        count = _count(dot)
        axis = min(found.reduced[::-1], key=lambda axis: -axis.span % count / axis.span)
        if axis.span < count:
            continue
        words = Dimension(
            tirx.Var("word", INDEX), ceil_divide(axis.extent, count), ceil_divide(axis.span, count)
        )
        left, right = (_Words(_word(value, axis, words, dot)) for value in narrow)
        reduced = tuple(words if other is axis else other for other in found.reduced)
        regrouped = replace(found, reduced=reduced, operands=(left, right))
        return InWords(**vars(regrouped), dot=dot, words=words)
    return None


def _count(dot: Dot) -> int:
    return dtypes.itemsize(WORD) // dtypes.itemsize(dot.element)


def _before_widening(value: ir.Expr) -> ir.Expr:
    """Arithmetic on 16-bit floats is not rounded to them, so its result stays as wide as it is."""
    if not isinstance(value, tirx.Cast):
        return value
    is_exact = isinstance(value.value, ir.TensorLoad | tirx.Cast)
    return value.value if is_exact or dtype_of(value.value) in dtypes.INTEGERS else value


def _word(value: ir.Expr, axis: Dimension, words: Dimension, dot: Dot) -> ir.Expr:
    """The last one is filled up with zeros."""
    member = tirx.Var("member", INDEX)
    position = words.var * _count(dot) + member
    element = at(value, {axis.key: position}).astype(dot.element)
    if static(axis.extent % _count(dot)) != 0:
        element = tirx.if_then_else(position < axis.extent, element, tirx.const(0, dot.element))
    return word(member, element)
