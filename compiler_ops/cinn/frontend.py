"""`cinn.frontend`: building programs, running them, and loading Paddle models."""

from collections.abc import Sequence
from typing import Any

from compiler_ops.cinn.builder import CinnBuilder, ComparisonKind, NetBuilder, ReduceKind
from compiler_ops.cinn.computation import Computation
from compiler_ops.cinn.convertor import PaddleModelConvertor
from compiler_ops.cinn.framework import Scope, Tensor
from compiler_ops.cinn.instruction import Instruction
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Variable
from compiler_ops.interface.program import Program

__all__ = [
    "CinnBuilder",
    "ComparisonKind",
    "Computation",
    "Instruction",
    "Interpreter",
    "NetBuilder",
    "PaddleModelConvertor",
    "Program",
    "ReduceKind",
    "Variable",
    "get_default_graph_pass",
    "get_default_opfusion_pass",
    "get_default_program_pass",
]


def get_default_program_pass() -> list[str]:
    """CINN's names for the like of our passes. Scripts edit such a list, and give it as `passes`."""
    return [
        *("ExpandZeroDim", "AutoCast", "Decomposer", "RemoveIdentity", "CastCollapsing"),
        *("TransposeCollapsing", "AutoBroadcast", "FillConstantRewriter", "DeadCodeEliminate"),
    ]


def get_default_graph_pass() -> list[str]:
    return ["ConstantFolding", "CommonSubexpressionEliminationPass", *get_default_opfusion_pass()]


def get_default_opfusion_pass() -> list[str]:
    return ["OpFusionPass", "FusionMergePass"]


class Interpreter:
    """Runs a Paddle model. Its tensors go by the model's own names."""

    def __init__(self, input_names: Sequence[str], input_shapes: Sequence[Sequence[int]]) -> None:
        self._inputs = input_names, input_shapes
        self._computation: Computation | None = None

    def load_paddle_model(
        self, model_dir: str, target: Any, params_combined: bool = False, model_name: str = ""
    ) -> None:
        self._computation = Computation.compile_paddle_model(target, model_dir, *self._inputs)

    def get_tensor(self, name: str) -> Tensor:
        return self._loaded().get_tensor(name)

    def get_program(self) -> Program:
        return self._loaded().program

    def get_scope(self) -> Scope:
        return self._loaded().get_scope()

    def run(self) -> None:
        self._loaded().execute()

    def _loaded(self) -> Computation:
        if self._computation is None:
            raise ArgumentError("Interpreter: there is no model; call load_paddle_model first")
        return self._computation
