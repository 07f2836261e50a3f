"""Random programs, compiled and compared with an evaluator that shares no code with the compiler."""

from compiler_ops.testing.differential.program import RandomProgram
from compiler_ops.testing.differential.trial import assert_right

__all__ = ["RandomProgram", "assert_right"]
