"""CINN's Python API, as a thin layer over ours. Its modules have the names of CINN's."""

import importlib
from types import ModuleType
from typing import Any

from compiler_ops.cinn import common, runtime
from compiler_ops.cinn.common import *  # noqa: F403

__all__ = [*common.__all__, "common", "framework", "frontend", "runtime"]  # noqa: F405

_OF_KERNELS = ("ir", "lang", "pe", "poly", "optim", "backends")


class _Absent(ModuleType):
    """Many scripts import these modules and never use them."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{self.__name__}.{name}: CINN's language for kernels is not here; "
            "declare an operator with @compiler_ops.operator"
        )


def __getattr__(name: str) -> ModuleType:
    if name in ("framework", "frontend"):  # The second takes seconds to import.
        return importlib.import_module(f"{__name__}.{name}")
    if name in _OF_KERNELS:
        return _Absent(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
