"""The built-in operators, in a folder for each family. Each is declared as a user's would be.

Every public operator of every module here is one, so a new one needs only its file.
"""

import importlib
import pkgutil

from compiler_ops.interface.operator import Operator


def _declared_here() -> dict[str, Operator]:
    found = pkgutil.walk_packages(__path__, f"{__name__}.")
    names = (module.name for module in found if not module.name.endswith((".workloads", ".peers")))
    modules = map(importlib.import_module, names)
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, Operator) and not name.startswith("_")
    }


_operators = _declared_here()
__all__ = sorted(_operators)
globals().update(_operators)
