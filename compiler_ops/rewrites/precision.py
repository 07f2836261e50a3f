"""Casts a float32 program to 16 bits, but for what would not survive that.

Products, convolutions and look-ups take 16-bit operands. An operator that cannot make a number much
larger stays in 16 bits if its inputs come so. Every other one computes in float32.
"""

import fnmatch
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

import ml_dtypes
import numpy as np

from compiler_ops import dtypes
from compiler_ops.compiler.passes import optimise
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.graph import Node, Variable
from compiler_ops.interface.program import Program
from compiler_ops.rewrites.rewriter import Rewriter, rewrite, without_dead_code
from compiler_ops.runtime.arrays import aligned
from compiler_ops.schedules.pattern import Pattern

_WIDE = "float32"

_PRODUCTS = (
    *("matmul", "mul", "einsum", "attention", "quantized_matmul"),
    *("conv", "conv2d", "depthwise_conv2d", "convolution"),
)
_LOOK_UPS = ("gather", "gather_nd", "lookup_table")
_BOUNDED = (
    *("softmax", "layer_norm", "rms_norm", "group_norm", "sigmoid", "tanh", "hardsigmoid"),
    *("relu6", "erf", "sin", "cos", "sign"),
)
"""Their results are small whatever their inputs are."""

_FOLLOWERS = (
    *_BOUNDED,
    *_LOOK_UPS,
    *("reshape", "transpose", "squeeze", "expand_dims", "flip", "reverse", "slice", "split"),
    *("concat", "pad", "repeat", "broadcast_to", "identity", "slice_assign", "select", "resize"),
    *("add", "subtract", "multiply", "scale", "sum", "negative", "abs", "max", "min", "clip"),
    *("relu", "gelu", "silu", "hardswish", "batchnorm", "dropout_infer", "rope", "pool2d"),
    *("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"),
    *("reduce_max", "reduce_min", "reduce_mean"),
)
_GROWING = ("exp", "expm1", "sinh", "cosh", "tan", "pow", "reduce_prod", "cumprod", "reduce_sum")
_SHRINKING = (*_BOUNDED, "sqrt", "rsqrt", "cbrt", "log", "log1p", "log2", "log10")
_EXACT_IN_16_BITS = ("bool", "int8", "uint8")


def cast_model(program: Program, dtype: Any, *, keep: Collection[str] = ()) -> Program:
    """The program with its float32 weights and most of its tensors in float16 or bfloat16.

    Its inputs and outputs keep their dtypes. So do masks, positions and sizes, constants that do not
    fit, what follows from those or from a power, and the layers whose names match a pattern in `keep`.
    """
    if not isinstance(program, Program):
        raise arguments.refuse("cast_model: program", program, "a co.Program")
    half = arguments.one_of("cast_model: dtype", dtypes.type_of(dtype), dtypes.HALVES)
    if isinstance(keep, str) or not isinstance(keep, Collection) or set(map(type, keep)) - {str}:
        raise arguments.refuse("cast_model: keep", keep, "a list of patterns of layers' names")
    layers = list(dict.fromkeys(node.layer for node in program.nodes if node.layer))
    kept = set()
    for pattern in keep:
        if not (found := [n for n in layers if n == pattern or fnmatch.fnmatchcase(n, pattern)]):
            example = f", such as {layers[0]!r}" if layers else ""
            raise arguments.refuse("cast_model: keep", pattern, f"a layer's name{example}")
        kept.update(found)
    # Batch norms are folded before the weights are rounded, and casts would hide a spelled-out norm.
    original = program.returning(None)
    folded = optimise(without_dead_code(original.without_updates()), None)
    return cast(Program, rewrite(folded, _Caster(half, kept)).with_updates_of(original))


class _Caster:
    """A rule. A 16-bit result is cast back at once; readers look through that, and leave it dead."""

    def __init__(self, half: str, kept: Collection[str]) -> None:
        self._half, self._kept = half, kept
        self._limits = ml_dtypes.finfo(dtypes.NUMPY[half])
        self._halves: dict[Variable, Variable] = {}
        """For a float32 variable, the 16-bit one that it was cast from."""
        self._rounded: dict[Variable, Variable] = {}
        self._large: dict[Variable, bool] = {}

    def __call__(self, rewriter: Rewriter, node: Node) -> list[Variable] | None:
        floats = {name: x for name, x in node.inputs.items() if x.type() == _WIDE}
        for operands in self._choices(node, floats):
            if (narrow := self._narrowed(rewriter, node, operands)) is not None:
                return [
                    self._widened(rewriter, *pair)
                    for pair in zip(node.outputs, narrow, strict=True)
                ]
        self._large |= dict.fromkeys(node.outputs, self._gives_large(node, floats.values()))
        return None

    def _choices(self, node: Node, floats: Mapping[str, Variable]) -> Iterator[Collection[str]]:
        """The inputs to take in 16 bits, best first."""
        name = node.definition.name
        if node.layer in self._kept or not floats:
            return
        operands = [key for key in floats if key != "mask"]
        varying = [x for x in floats.values() if x.constant is None]
        if _is_product(node) or (name in _LOOK_UPS and not varying):
            if not any(self._is_large(floats[key]) for key in operands):
                yield operands
        elif name in _FOLLOWERS and not _is_square(node) and self._fit(node):
            is_narrow = bool(varying) and all(x in self._halves for x in varying)
            if is_narrow and not any(map(self._is_large, floats.values())):
                if name in ("batchnorm", "layer_norm", "rms_norm", "group_norm"):
                    yield ["x"]  # Their statistics and scales are few.
                yield operands

    def _narrowed(
        self, rewriter: Rewriter, node: Node, operands: Collection[str]
    ) -> tuple[Variable, ...] | None:
        """None if the operator does not take these dtypes."""
        inputs = {
            name: self._in_16_bits(rewriter, x) if name in operands else x
            for name, x in node.inputs.items()
        }
        try:
            rewriter.validated(node.definition, inputs, node.attributes)
        except (ArgumentError, UnsupportedError):
            return None
        return rewriter.add_node(node.definition, inputs, node.attributes).outputs

    def _in_16_bits(self, rewriter: Rewriter, x: Variable) -> Variable:
        if x in self._halves:
            return self._halves[x]
        if x not in self._rounded and x.constant is not None:
            rounded = aligned(x.constant.astype(dtypes.NUMPY[self._half]))
            self._rounded[x] = rewriter.add_constant(rounded)
        elif x not in self._rounded:
            self._rounded[x] = rewriter.cast(x, self._half)
        return self._rounded[x]

    def _widened(self, rewriter: Rewriter, old: Variable, new: Variable) -> Variable:
        if new.type() == old.type():
            return new
        wide = rewriter.cast(new, old.type())
        self._halves[wide] = new
        return wide

    def _is_large(self, x: Variable) -> bool:
        """Whether it may hold what 16 bits would overflow, flush to zero or miscount."""
        if x not in self._large and x.constant is not None:
            self._large[x] = not self._holds(x.constant)
        return self._large.get(x, False)

    def _holds(self, values: np.ndarray) -> bool:
        sizes = np.abs(values)
        largest = float(sizes.max(initial=0, where=np.isfinite(sizes)))
        if largest > float(self._limits.max) or 0 < largest < float(self._limits.tiny):
            return False
        # Whole numbers are positions or sizes, which are of no use unless they are exact.
        could_round = largest > 2 ** (self._limits.nmant + 1)
        if could_round and np.array_equal(values, np.round(values)):
            return np.array_equal(values, values.astype(dtypes.NUMPY[self._half]).astype(_WIDE))
        return True

    def _fit(self, node: Node) -> bool:
        """Whether a factor, an offset or a filling leaves a result of ordinary size."""
        limit = math.sqrt(float(self._limits.max))
        numbers = (node.attributes.get(key) for key in ("scale", "bias", "value"))
        return not any(isinstance(n, int | float) and limit < abs(n) < math.inf for n in numbers)

    def _gives_large(self, node: Node, floats: Collection[Variable]) -> bool:
        name = node.definition.name
        is_logged = (
            node.attributes.get("mode") == "log"
        )  # The logarithm of a softmax keeps its mask.
        if (name in _SHRINKING and not is_logged) or _is_product(node):
            return False
        if (
            name == "divide"
            and self._is_large(node.inputs["y"])
            and node.inputs["y"].constant is None
        ):
            return False  # As in a softmax or a norm that is spelled out.
        if name in _GROWING or _is_square(node) or not self._fit(node):
            return True
        if not floats:  # It is made from integers, extents or attributes.
            counted = [
                x.type() not in (*_EXACT_IN_16_BITS, *dtypes.HALVES) for x in node.inputs.values()
            ]
            return any(counted) or not counted
        return any(map(self._is_large, floats))


def _is_product(node: Node) -> bool:
    return node.definition.name in _PRODUCTS or node.pattern == Pattern.CONTRACTION


def _is_square(node: Node) -> bool:
    return node.definition.name == "multiply" and len(set(node.inputs.values())) == 1
