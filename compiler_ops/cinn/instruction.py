"""A node of a program, as CINN shows one."""

from dataclasses import dataclass
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.graph import Node, Variable

_OP_TYPES = {
    "add": "elementwise_add",
    "multiply": "elementwise_mul",
    "flip": "reverse",
    "batchnorm": "batch_norm",
    "conv": "conv2d",
    "is_nan": "isnan",
    "is_inf": "isinf",
    "is_finite": "isfinite",
}


@dataclass(frozen=True)
class Instruction:
    """What it lacks itself, it takes from its node."""

    node: Node

    def get_op_type(self) -> str:
        name = self.node.definition.name
        is_training = name == "batchnorm" and not self.node.attributes["is_test"]
        return "batch_norm_train" if is_training else _OP_TYPES.get(name, name)

    def get_inputs(self) -> list[Variable]:
        return list(self.node.inputs.values())

    def get_outputs(self) -> list[Variable]:
        return list(self.node.outputs)

    def get_attr(self, key: str) -> Any:
        """Under the name of the builder's argument."""
        attributes = self.node.attributes
        name = self.node.definition.aliases.get(key, key)
        value = attributes[arguments.one_of(f"{self.get_op_type()}: key", name, list(attributes))]
        return list(value) if isinstance(value, tuple) else value

    get_attr_int32 = get_attr_fp32 = get_attr_str = get_attr
    get_attr_int32s = get_attr_fp32s = get_attr_strs = get_attr

    def __getattr__(self, name: str) -> Any:
        if name == "node":  # While it is being copied.
            raise AttributeError(name)
        return getattr(self.node, name)

    def __str__(self) -> str:
        return str(self.node)
