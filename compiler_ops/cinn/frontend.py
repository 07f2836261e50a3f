"""`cinn.frontend`: building programs, running them, and loading Paddle models."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from compiler_ops.cinn.builder import CinnBuilder, ComparisonKind, NetBuilder, ReduceKind
from compiler_ops.cinn.computation import Computation
from compiler_ops.cinn.framework import Tensor
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Variable
from compiler_ops.importers.paddle import import_model
from compiler_ops.importers.paddle.conversion import Imported
from compiler_ops.interface.program import Program

__all__ = [
    "CinnBuilder",
    "ComparisonKind",
    "Computation",
    "Interpreter",
    "NetBuilder",
    "PaddleModelConvertor",
    "Program",
    "ReduceKind",
    "Variable",
]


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

    def run(self) -> None:
        self._loaded().execute()

    def _loaded(self) -> Computation:
        if self._computation is None:
            raise ArgumentError("Interpreter: there is no model; call load_paddle_model first")
        return self._computation


class PaddleModelConvertor:
    """Turns a Paddle model into a program, which holds the weights and suits every target."""

    def __init__(self, target: Any = None, *, scope: Any = None) -> None:
        self._imported: Imported | None = None

    def load_model(
        self,
        model_dir: str,
        is_combined: bool = False,
        feed: Mapping[str, Sequence[int]] | None = None,
    ) -> Program:
        self._imported = import_model(model_dir, feed)
        return self()

    def __call__(self) -> Program:
        return self._loaded().program

    def get_cinn_name(self, paddle_name: str) -> str:
        return self._variable(paddle_name).id()

    def get_fetch_list(self, fetch_list: Iterable[str] = ()) -> dict[str, Variable]:
        """Variables by their names in the model; by default its outputs."""
        return {name: self._variable(name) for name in fetch_list or self._loaded().output_names}

    def _variable(self, name: str) -> Variable:
        if name not in self._loaded().variables:
            raise arguments.refuse("the name", name, "that of one of the model's tensors")
        return self._loaded().variables[name]

    def _loaded(self) -> Imported:
        if self._imported is None:
            raise ArgumentError("PaddleModelConvertor: there is no model; call load_model first")
        return self._imported
