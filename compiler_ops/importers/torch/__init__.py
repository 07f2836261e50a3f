"""PyTorch's models. `torch.export` traces one into ATen's operators, and a table converts those."""

from typing import Any

from compiler_ops import extras
from compiler_ops.importers.core import problems
from compiler_ops.interface.program import Program


def load_torch_model(model: Any, example_inputs: Any = None, dynamic_shapes: Any = None) -> Program:
    """Convert a `torch.nn.Module`, a function of tensors or a `torch.export.ExportedProgram`.

    The program takes the tensors among the inputs, and gives those among the results, in order. It
    holds a copy of the weights. One `UnsupportedError` lists all that cannot be converted.

    Args:
        example_inputs: The arguments of one call: a tuple, a dict of keywords, or one tensor.
        dynamic_shapes: As for `torch.export.export`. Those extents stay open.
    """
    extras.require("load_torch_model", "torch", "torch")
    from compiler_ops.importers.torch import exported

    with problems.loading("load_torch_model"):
        return exported.load(model, example_inputs, dynamic_shapes)
