"""The modules of upper layers that register themselves with lower ones.

A registry loads its own by name when it is first asked, and so imports nothing from above.
Each target names its schedules and passes in its `targets.Backend`.
"""

import importlib
from types import ModuleType

OPERATORS = "compiler_ops.operators"
PASSES = "compiler_ops.rewrites.passes"
PROGRAM_METHODS = "compiler_ops.cinn.methods"


def load(name: str) -> ModuleType:
    return importlib.import_module(name)
