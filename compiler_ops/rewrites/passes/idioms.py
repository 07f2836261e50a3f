"""Makes one node of each norm, softmax and GELU that an exporter wrote out in plain operators.

The pass leaves 16-bit floats as written, since each of those operators rounds.
"""

import itertools
import math
from collections.abc import Collection

from compiler_ops.compiler.passes import graph_pass
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.convolutions import built_in_name
from compiler_ops.rewrites.rewriter import Rewriter, rewrite

_NORMS = ("layer_norm", "rms_norm")
_SIGNS = ("erf", "reduce_mean", "reduce_max", *_NORMS)
_ROUNDING = {"float32": 2**-23, "float64": 2**-52, "float16": 2**-10, "bfloat16": 2**-7}


def _may_hold_one(program: Graph) -> bool:
    return any(built_in_name(node) in _SIGNS for node in program.nodes)


@graph_pass(25, when=_may_hold_one)
def join_idioms(program: Graph, dtypes: Collection[str] = ("float32", "float64")) -> Graph:
    def rule(rewriter: Rewriter, node: Node) -> Variable | None:
        is_arithmetic = built_in_name(node) in ("add", "subtract", "multiply", "divide")
        if not (is_arithmetic and node.outputs[0].type() in dtypes and _is_plain(node)):
            return None
        match = _Match(rewriter)
        return match.norm(node) or match.affine(node) or match.gelu(node) or match.softmax(node)

    return rewrite(program, rule)


def _is_plain(node: Node) -> bool:
    """Whether it keeps one dtype, and any operands line up as in NumPy."""
    types = {x.type() for x in (*node.inputs.values(), *node.outputs)}
    return len(types) == 1 and (len(node.inputs) != 2 or node.attributes.get("axis", -1) == -1)


def _is_number(x: Variable, value: float) -> bool:
    found = _number(x)
    return found is not None and math.isclose(found, value, rel_tol=_ROUNDING[x.type()])


def _number(x: Variable) -> float | None:
    return None if x.constant is None or x.constant.size != 1 else float(x.constant.item())


class _Match:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter

    def norm(self, node: Node) -> Variable | None:
        """`x / sqrt(mean(x * x) + epsilon)`, where `x` may be what is left after its own mean."""
        for x, factor in self._pairs(node) if built_in_name(node) in ("multiply", "divide") else ():
            if built_in_name(node) == "divide":
                total = self._operand(factor, "sqrt")
            else:
                root = self._operand(factor, "reciprocal")
                total = self._operand(root, "sqrt") if root else self._operand(factor, "rsqrt")
            for mean, term in self._pairs(self._made(total, "add")):
                squares, first = self._mean(mean)
                epsilon = _number(term)
                if epsilon is None or not 0 <= epsilon < math.inf or not self._squares(squares, x):
                    continue
                if x.spec != node.outputs[0].spec:
                    continue
                for whole, centre in self._pairs(self._made(x, "subtract")):
                    if self._mean(centre) == (whole, first):
                        return self._rewriter.layer_norm(whole, None, None, epsilon, first)
                return self._rewriter.rms_norm(x, None, epsilon, first)
        return None

    def affine(self, node: Node) -> Variable | None:
        """A norm takes in the scale and then the bias that follow it."""
        name = {"multiply": "scale", "add": "bias"}.get(node.definition.name)
        for normed, row in self._pairs(node):
            norm = self._made(normed, *_NORMS)
            if (
                norm is None
                or name not in norm.definition.inputs
                or norm.inputs.keys() & {name, "bias"}
            ):
                continue
            fits = row.shape() == normed.shape()[norm.attributes["begin_norm_axis"] :]
            if fits and self._rewriter.uses(normed) <= 1:
                operator = getattr(self._rewriter, norm.definition.name)
                return operator(**norm.inputs, **{name: row}, **norm.attributes)
        return None

    def gelu(self, node: Node) -> Variable | None:
        """The product of `x`, 0.5 and `1 + erf(x / sqrt(2))`, in any order."""
        if built_in_name(node) != "multiply":
            return None
        for last, rest in self._pairs(node):
            for pair in self._pairs(self._made(rest, "multiply")):
                for x, half, step in itertools.permutations((last, *pair)):
                    if (
                        x.spec == node.outputs[0].spec
                        and _is_number(half, 0.5)
                        and self._steps(step, x)
                    ):
                        return self._rewriter.gelu(x)
        return None

    def softmax(self, node: Node) -> Variable | None:
        """`exp(s) / sum(exp(s))` or `s - log(sum(exp(s)))`, where `s` is `x - max(x)`."""
        ((left, right), *_), is_log = self._pairs(node), built_in_name(node) == "subtract"
        if not (is_log or built_in_name(node) == "divide"):
            return None
        total = self._made(self._operand(right, "log") if is_log else right, "reduce_sum")
        shifted = self._operand(total.inputs["x"], "exp") if total else None
        if total is None or left is not (shifted if is_log else total.inputs["x"]):
            return None
        for x, largest in self._pairs(self._made(shifted, "subtract")):
            peak = self._made(largest, "reduce_max")
            if peak is None or peak.inputs["x"] is not x or peak.attributes != total.attributes:
                continue
            if peak.attributes["keepdim"] and x.spec.ndim:
                axes = peak.attributes["axis"] or range(x.spec.ndim)
                return self._rewriter.softmax(x, axes, "log" if is_log else "fast")
        return None

    def _steps(self, step: Variable, x: Variable) -> bool:
        return any(
            _is_number(one, 1) and own is x and _is_number(factor, ratio)
            for one, curve in self._pairs(self._made(step, "add"))
            for name, ratio in (("divide", 2**0.5), ("multiply", 2**-0.5))
            for own, factor in self._pairs(self._made(self._operand(curve, "erf"), name))
        )

    def _squares(self, squares: Variable | None, x: Variable) -> bool:
        if squares is None or squares.spec != x.spec:
            return False
        powers = self._pairs(self._made(squares, "pow"))
        is_power = any(base is x and _number(power) == 2 for base, power in powers)
        return is_power or (x, x) in self._pairs(self._made(squares, "multiply"))

    def _mean(self, mean: Variable) -> tuple[Variable | None, int]:
        """What it is the mean of over the last axes, and the first of those."""
        node = self._made(mean, "reduce_mean")
        if node is None or not node.attributes["keepdim"]:
            return None, 0
        rank = mean.spec.ndim
        axes = sorted(node.attributes["axis"] or range(rank))
        is_trailing = rank and axes == list(range(axes[0], rank))
        return (node.inputs["x"], axes[0]) if is_trailing else (None, 0)

    def _made(self, x: Variable | None, *names: str) -> Node | None:
        node = x and self._rewriter.producer(x)
        return node if node and built_in_name(node) in names and _is_plain(node) else None

    def _operand(self, x: Variable | None, name: str) -> Variable | None:
        node = self._made(x, name)
        return node.inputs["x"] if node else None

    def _pairs(self, node: Node | None) -> list[tuple[Variable, Variable]]:
        """Its two operands, and the reverse too if it commutes."""
        if node is None:
            return []
        x, y = node.inputs.values()
        return [(x, y), (y, x)] if node.definition.name in ("add", "multiply") else [(x, y)]
