"""How far each element of a right kernel's results may lie from those of its loops as declared.

Another schedule adds in another order, and may then round the other way. What that does to an element
depends on its own terms, so it is measured: each operator runs again on inputs that are disturbed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import ml_dtypes
import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, ir, tirx
from compiler_ops.compiler.chains import may_be_attention
from compiler_ops.declaration.stage import Stage
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Node, Variable, sizes_of
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.program import Program
from compiler_ops.schedules.pattern import MAPS

_DRAWS = 6
_ARITHMETIC = {"float32": 1e-5, "float64": 1e-13}
"""The relative error of a few operations, by the dtype that they compute in."""
_LONG_SUM = 30
"""How much more a reduction may lose, which also covers an element whose draws were all small."""
_FAST_MODE = 3e-3
_NEAR_ZERO = 1e-6
"""Another target's functions may be this far off in results of size one, however small they are."""

Arrays = Mapping[Variable, np.ndarray]


def slack_of(program: Program, inputs: Sequence[np.ndarray], is_foreign: bool) -> list[np.ndarray]:
    """For each output. `is_foreign` says that the kernel's functions are not the CPU's."""
    values = dict(zip(program.inputs, inputs, strict=True))
    slack: dict[Variable, np.ndarray] = {}
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        for node in program.nodes:
            run = _as_declared(node, values, sizes_of(program.inputs, inputs))
            results = run({})
            own = _own_error(node, values, results, run, random)
            totals = [
                error + _rounding(node, result, is_foreign)
                for error, result in zip(own, results, strict=True)
            ]
            for source in dict.fromkeys(filter(slack.__contains__, node.inputs.values())):
                draws = ({source: each} for each in _within(values[source], slack[source], random))
                totals = list(map(np.add, totals, _largest_changes(run, draws, results)))
            values.update(zip(node.outputs, results, strict=True))
            slack.update(zip(node.outputs, totals, strict=True))
    return [slack[output] for output in program.outputs]


def _as_declared(
    node: Node, values: Arrays, sizes: Mapping[str, int]
) -> Callable[[Arrays], Sequence[np.ndarray]]:
    """The node alone, as a function of the inputs that differ from `values`."""
    builder = NetBuilder(node.definition.name)
    inputs = {
        name: builder.add_input(variable.type(), values[variable].shape, name)
        for name, variable in node.inputs.items()
    }
    outputs = builder.add_node(node.definition, inputs, node.attributes_at(sizes)).outputs
    executable = builder.build(outputs=outputs).compile(schedule="serial", optimize=False)
    return lambda other: executable(*(other.get(v, values[v]) for v in node.inputs.values()))


def _own_error(
    node: Node,
    values: Arrays,
    results: Sequence[np.ndarray],
    run: Callable[[Arrays], Sequence[np.ndarray]],
    random: np.random.Generator,
) -> list[np.ndarray]:
    """What cancellation makes of the errors of its arithmetic."""
    floats = [v for v in dict.fromkeys(node.inputs.values()) if v.type() in dtypes.FLOATS]
    if not floats or not _rounded_in(node):
        return [np.zeros(result.shape) for result in results]
    error = max(_ARITHMETIC[dtypes.computed_in(v.type())] for v in floats)
    error *= 1 if node.pattern in MAPS else _LONG_SUM
    # A 16-bit input moves only by whole steps, so the change is scaled back.
    step = max(error, *(4 * _epsilon(v.type()) for v in floats))
    rounds_inside = len(_rounded_in(node, dtypes.HALVES)) > len(node.outputs)
    rounds_inside |= may_be_attention(node.trace.stages)  # A fused kernel rounds the weights.
    scale = 1 if rounds_inside else error / step

    def shrunk(array: np.ndarray) -> np.ndarray:
        """Towards zero, which stays in the domain of most functions."""
        return np.asarray(array * (1 - step * random.random(array.shape))).astype(array.dtype)

    draws = ({v: shrunk(values[v]) for v in floats} for _ in range(_DRAWS))
    return [
        change * scale if result.dtype.name in dtypes.FLOATS else change * (scale == 1)
        for change, result in zip(_largest_changes(run, draws, results), results, strict=True)
    ]


def _rounding(node: Node, result: np.ndarray, is_foreign: bool) -> np.ndarray | float:
    """What the node may lose with no cancellation."""
    if (dtype := result.dtype.name) not in dtypes.FLOATS or not _rounded_in(node):
        return 0.0
    sizes = np.nan_to_num(np.abs(result.astype(np.float64)), posinf=0)
    calls_functions = any(stage.calls_functions for stage in node.trace.stages)
    relative = _ARITHMETIC[dtypes.computed_in(dtype)]
    relative += _epsilon(dtype) * len(_rounded_in(node, dtypes.HALVES))
    absolute = float(ml_dtypes.finfo(result.dtype).smallest_subnormal)
    if dtype != "float16":  # Subnormal numbers may be flushed.
        absolute = float(ml_dtypes.finfo(result.dtype).smallest_normal)
    if calls_functions and is_foreign:
        is_fast = node.prefer == "fast"
        relative += _FAST_MODE * is_fast
        absolute += (_FAST_MODE if is_fast else _NEAR_ZERO) * min(sizes.max(initial=0), 1)
    return relative * sizes + absolute


def _rounded_in(node: Node, among: Sequence[str] = dtypes.FLOATS) -> list[ir.Var]:
    """The results of its stages that do more than move and choose numbers."""

    def rounds(stage: Stage) -> bool:
        kinds = tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Cast, ir.Call
        found = (part for kind in kinds for part in find_all(list(stage.values), kind))
        return stage.pattern not in MAPS or any(
            dtype_of(part) in dtypes.FLOATS and not _is_choice(part) for part in found
        )

    buffers = (buffer for stage in filter(rounds, node.trace.stages) for buffer in stage.outputs)
    return [buffer for buffer in buffers if str(buffer.ty.dtype) in among]


def _is_choice(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Call) and expr.op.name.endswith("if_then_else")


def _epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtypes.NUMPY[dtype]).eps)


def _within(
    value: np.ndarray, slack: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """The two ends of each element's range, and mixtures of them."""
    if not slack.any():
        return
    ends = [value.astype(np.float64) + sign * slack for sign in (-1, 1)]
    if value.dtype.name not in dtypes.FLOATS:
        ends = [np.clip(end, *dtypes.extremes(value.dtype.name)) for end in ends]
    low, high = (np.where(slack > 0, np.asarray(end).astype(value.dtype), value) for end in ends)
    yield from (low, high)
    for _ in range(_DRAWS):
        yield np.where(random.random(value.shape) < 0.5, low, high)


def _largest_changes(
    run: Callable[[Arrays], Sequence[np.ndarray]],
    draws: Iterator[Arrays],
    results: Sequence[np.ndarray],
) -> list[np.ndarray]:
    largest = [np.zeros(result.shape) for result in results]
    for draw in draws:
        with suppress(ArgumentError):  # The draw broke a condition on values.
            for most, result, other in zip(largest, results, run(draw), strict=True):
                change = np.abs(other.astype(np.float64) - result.astype(np.float64))
                np.maximum(most, change, out=most, where=np.isfinite(change))
    return largest
