"""Imports Paddle inference models, without Paddle.

`pir` and `legacy` each read one format into a `Model`, which has PIR's names for operators and
attributes. `conversion` then builds a program from it, with one converter for each operator.
"""

import os
from typing import TYPE_CHECKING

from compiler_ops.importers.core import recalled_models
from compiler_ops.importers.core.inputs import Shapes
from compiler_ops.importers.core.problems import loading
from compiler_ops.importers.paddle import files, parameters

if TYPE_CHECKING:
    from compiler_ops.importers.paddle.conversion import Imported
    from compiler_ops.interface.builder import NetBuilder
    from compiler_ops.interface.program import Program


def load_paddle_model(
    path: str | os.PathLike[str], input_shapes: Shapes | None = None
) -> "Program":
    """Read what `paddle.jit.save` wrote, given its prefix, one of its files or its folder.

    The dynamic dimensions stay open, unless `input_shapes` fixes or names them: a shape for some inputs
    by name, or for each in order.
    The program has the model's inputs, and its outputs are the model's, in order.
    """
    graph, shapes = files.find_graph(path), recalled_models.snapshot(input_shapes)
    weights = files.combined_parameters(graph)
    return recalled_models.load(
        graph,
        lambda at: import_model(at, shapes).program,
        "paddle",
        weights and weights.name,
        shapes,
    )


def import_model(
    path: str | os.PathLike[str],
    input_shapes: Shapes | None = None,
    builder: "NetBuilder | None" = None,
) -> "Imported":
    """`load_paddle_model`, which also tells the variable behind each of the model's names."""
    from compiler_ops.importers.paddle import conversion

    graph = files.find_graph(path)
    with loading(f"load_paddle_model: {graph}"):
        model = files.read_graph(graph)
        conversion.check_supported(model)
        shapes = conversion.input_shapes_of(model, input_shapes)
        weights = parameters.read(model.parameters, graph)
        return conversion.convert(model, graph.stem, shapes, weights, builder)
