"""The modules of upper layers that register themselves with lower ones.

A registry loads its own by name when it is first asked, and so imports nothing from above.
Each target names its schedules and passes in its `targets.Backend`.
"""

import importlib
from types import ModuleType

OPERATORS = "compiler_ops.operators"
PASSES = "compiler_ops.rewrites.passes"
PROGRAM_METHODS = "compiler_ops.cinn.methods"

strangers: set[str] = set()
"""The modules outside this package that have changed what a registry holds."""


def load(name: str) -> ModuleType:
    return importlib.import_module(name)


def note_extension(function: object) -> None:
    """A function has joined a registry. Unless it is ours, another process may compile otherwise."""
    module = getattr(function, "__module__", None) or ""
    if not module.startswith("compiler_ops."):
        strangers.add(module)
