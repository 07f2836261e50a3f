"""Tensor operators declared once, then scheduled and compiled with Apache TVM.

Names are imported on first use, because importing TVM takes seconds.
"""

import importlib
import importlib.util
import sys
import time
from typing import Any

from compiler_ops.errors import (
    ArgumentError,
    DeviceUnavailableError,
    Error,
    SimulationError,
    UnsupportedError,
)

if sys.platform == "win32":  # File locks, the thread pool and the simulators are POSIX's.
    raise ImportError("compiler-ops needs Linux or macOS; on Windows, install it under WSL")

__version__ = "0.1.0"
_IMPORT_TIME = time.time()

_HOMES = {
    "interface.operator": ("Operator", "operator"),
    "cinn.common": (
        "DefaultHostTarget",
        "DefaultNVGPUTarget",
        "DefaultTarget",
        "Target",
        "is_compiled_with_cuda",
        "is_compiled_with_cudnn",
    ),
    "cinn.frontend": (
        "CinnBuilder",
        "ComparisonKind",
        "Computation",
        "Interpreter",
        "PaddleModelConvertor",
        "ReduceKind",
    ),
    "interface.gradient": ("grad",),
    "declaration.backward": ("with_backward", "with_derivative"),
    "declaration.conditions": ("require",),
    "declaration.irregular": ("scan", "scatter", "sort_order"),
    "declaration.samples": ("Invalid", "Maker", "Sample", "Tolerance"),
    "declaration.sequential": ("prefetch", "sequential"),
    "declaration.spec": ("Spec",),
    "declaration.trimming": ("trimmed",),
    "declaration.workloads": ("Draw", "Race"),
    "dtypes": ("BFloat16", "Bool", "Float", "Float16", "Int", "UInt", "type_of"),
    "errors": ("FallbackWarning", "OutOfMemoryError", "TuningWarning"),
    "interface.builder": ("NetBuilder",),
    "graph": ("Variable",),
    "interface.program": ("Program",),
    "importers.onnx": ("load_onnx_model",),
    "importers.paddle": ("load_paddle_model",),
    "importers.torch": ("load_torch_model",),
    "compiler.executable": ("Executable",),
    "rewrites.precision": ("cast_model",),
    "runtime.device.deferred": ("deferred_checks",),
    "runtime.saved": ("SavedProgram", "load"),
    "runtime.seeds": ("seed",),
    "schedules.candidate": ("Decline", "Knob", "Workload", "schedule"),
    "schedules.pattern": ("Pattern",),
    "simulation": ("simulate",),
    "targets.cpu.threads": ("get_num_threads", "set_num_threads"),
    "compiler.records": ("use_records",),
    "tuning.report": ("TuningReport",),
    "tuning.tuner": ("tune",),
}
_ERRORS = (ArgumentError, DeviceUnavailableError, Error, SimulationError, UnsupportedError)


def _public_names() -> list[str]:
    operators = importlib.import_module("compiler_ops.operators").__all__
    others = [name for names in _HOMES.values() for name in names]
    return [*(error.__name__ for error in _ERRORS), *others, *operators]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return _public_names()
    home = next((module for module, names in _HOMES.items() if name in names), None)
    # `from compiler_ops import dtypes` asks here before it looks for a submodule.
    if home is None and not name.startswith("_"):
        if importlib.util.find_spec(f"{__name__}.{name}") is not None:
            return importlib.import_module(f"{__name__}.{name}")
        recalled = importlib.import_module(f"{__name__}.interface.recalled_calls")
        if (stand_in := recalled.operator_named(name)) is not None:
            return globals().setdefault(name, stand_in)
        home = "operators" if name in _public_names() else None
    if home is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{home}"), name)
    return value


def __dir__() -> list[str]:
    return [*_public_names(), "__version__"]
