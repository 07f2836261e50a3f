"""Rewrites a program into a cheaper one with the same results, before it is fused."""

from compiler_ops.graph.passes.channels_last import put_channels_last
from compiler_ops.graph.passes.convolutions import built_in_name, is_convolution
from compiler_ops.graph.passes.folding import fold_constants
from compiler_ops.graph.passes.identities import remove_identities
from compiler_ops.graph.passes.packing import pack_weights
from compiler_ops.graph.passes.repeats import merge_repeats
from compiler_ops.graph.passes.rewriting import without_dead_code
from compiler_ops.graph.passes.scaling import fold_scalings
from compiler_ops.graph.passes.winograd import use_winograd
from compiler_ops.graph.program import Program
from compiler_ops.targets.base import Target
from compiler_ops.targets.cpu import CpuTarget


def optimise(program: Program, target: Target, prefer: str = "high_precision") -> Program:
    """The new program has the same inputs, and an output for each of `program.outputs`."""
    program = merge_repeats(remove_identities(without_dead_code(program)))
    if any(is_convolution(node) or built_in_name(node) == "matmul" for node in program.nodes):
        program = fold_scalings(program)
        if isinstance(target, CpuTarget):
            program = put_channels_last(program)
            if prefer == "fast":  # A pixel's rounding error reaches the whole of its tiles.
                program = use_winograd(program, target)
            program = pack_weights(program, target)
    return fold_constants(program)
