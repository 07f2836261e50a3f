"""Folds batch norm, and any other scaling of each channel, into a convolution's constant filters."""

import itertools
from typing import NamedTuple

import numpy as np

from compiler_ops.compiler.passes import graph_pass
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.operators.convolutions.geometry import in_format
from compiler_ops.rewrites.convolutions import (
    built_in_name,
    has_constant_weights,
    has_products,
    is_convolution,
    repeated,
)
from compiler_ops.rewrites.passes.folding import values_of
from compiler_ops.rewrites.rewriter import Rewriter, rewrite

# In 16 bits, rounding the scaled filters would change the results.
_DTYPES = ("float32", "float64")


class _Fold(NamedTuple):
    """A scaling's place in the program, and the constants that folding it combines."""

    position: int
    filters: Variable
    slopes: Variable
    bias: Variable


@graph_pass(30, when=has_products)
def fold_scalings(program: Graph) -> Graph:
    """`f(conv(x, w) + b)` becomes `conv(x, w * slope) + f(b)`, for an affine `f` of each channel.

    A fold is undone if its constants show that a weight would overflow or vanish.
    """
    unsafe: set[int] = set()
    while True:
        folded, folds, nodes = _with_folds(program, unsafe)
        values = values_of([variable for fold in folds for variable in fold[1:]], nodes)
        triples = zip(folds, values[::3], values[1::3], values[2::3], strict=True)
        found = {fold.position for fold, *constants in triples if not _is_safe(*constants)}
        if not found:
            return folded
        unsafe |= found


def _with_folds(program: Graph, unsafe: set[int]) -> tuple[Graph, list[_Fold], list[Node]]:
    """It also gives the folds, and the nodes that make their constants."""
    folds: list[_Fold] = []
    nodes: list[Node] = []
    positions = itertools.count()

    def rule(rewriter: Rewriter, node: Node) -> Variable | None:
        position = next(positions)
        if position in unsafe or (fold := _folded(rewriter, node)) is None:
            return None
        folds.append(_Fold(position, *fold[1:]))
        nodes[:] = rewriter.build().nodes
        return fold[0]

    return rewrite(program, rule), folds, nodes


def _is_safe(filters: np.ndarray, slopes: np.ndarray, bias: np.ndarray) -> bool:
    """Whether each weight that is not zero keeps all its digits, and stays finite, when scaled."""
    limits = np.finfo(filters.dtype)
    sizes, factors = np.abs(filters.reshape(len(filters), -1)), np.abs(slopes.ravel())
    with np.errstate(all="ignore"):
        largest = sizes.max(1) * factors
        least = sizes.min(1, initial=np.inf, where=sizes > 0) * factors
    return bool(np.isfinite([largest, bias.ravel()]).all() and (least >= limits.tiny).all())


def _folded(rewriter: Rewriter, node: Node) -> tuple[Variable, ...] | None:
    """The node's new result, and the filters, the slopes and the bias behind it."""
    is_norm = built_in_name(node) == "batchnorm" and node.attributes["is_test"]
    if not (is_norm or built_in_name(node) in ("scale", "multiply")):
        return None
    conv, shift = _sole_source(rewriter, node), None
    if conv is not None and built_in_name(conv) == "add":
        conv, shift = _sole_source(rewriter, conv), conv
    if conv is None or not is_convolution(conv) or not has_constant_weights(rewriter, conv):
        return None
    data_format, filters = conv.attributes["data_format"], conv.inputs["w"]
    if filters.type() not in _DTYPES or (is_norm and node.attributes["data_layout"] != data_format):
        return None

    def filled(value: float, shape: list[int], dtype: str = filters.type()) -> Variable:
        return rewriter.add_constant(np.full(shape, value, dtype))

    def applied(mapping: Node, pixel: Variable, **changes: object) -> Variable:
        (name,) = _varying(rewriter, mapping)
        return repeated(rewriter, mapping, {name: pixel, **changes})[0]

    # Applied to one pixel, an operator that only tells channels apart gives one pixel.
    pixel = in_format([1, conv.outputs[0].shape()[data_format.index("C")], 1, 1], data_format)
    offsets: dict[str, object] = {"bias": 0.0} if built_in_name(node) == "scale" else {}
    for name in ("bias", "mean") if is_norm else ():
        offsets[name] = filled(0, node.inputs[name].shape(), node.inputs[name].type())
    slopes = applied(node, filled(1, pixel), **offsets)
    bias = filled(0, pixel) if shift is None else applied(shift, filled(0, pixel))
    if not slopes.shape() == bias.shape() == pixel:
        return None
    scaled = rewriter.multiply(filters, rewriter.reshape(slopes, [filters.shape()[0], -1, 1, 1]))
    with rewriter.layer(conv.layer):
        (result,) = repeated(rewriter, conv, {"w": scaled})
    if shift is None and built_in_name(node) == "multiply":
        return result, filters, slopes, bias
    bias = applied(node, bias)
    return rewriter.add(result, bias), filters, slopes, bias


def _varying(rewriter: Rewriter, node: Node) -> list[str]:
    return [name for name, variable in node.inputs.items() if not rewriter.is_constant(variable)]


def _sole_source(rewriter: Rewriter, node: Node) -> Node | None:
    """What makes a node's one varying input, if that is like its result and nothing else reads it."""
    names = _varying(rewriter, node)
    if len(names) != 1:
        return None
    source = node.inputs[names[0]]
    is_private = rewriter.uses(source) <= 1 and source.spec == node.outputs[0].spec
    return rewriter.producer(source) if is_private else None
