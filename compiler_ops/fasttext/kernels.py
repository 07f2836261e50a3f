"""Calls fastText's kernels. One that was compiled before runs without the compiler's import.

The kernel cache is keyed by scheduled TIR, which takes the compiler to make. So a second entry
holds the same assembly under the operator's name and its arguments' types.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import _ffi
from compiler_ops.targets import disk_cache
from compiler_ops.targets.cpu.hardware import host_processor
from compiler_ops.targets.cpu.machine_code import MachineCode

_RECORDS = "COMPILER_OPS_RECORDS"
_MOST_SCALARS = 8

_loaded: dict[tuple[Any, ...], tuple[Callable[..., int], Sequence[int]]] = {}
"""Each kernel, and the positions of the inputs that it updates, which it takes again as outputs."""

_load_seconds: list[float] = []


def bind(
    name: str,
    inputs: Sequence[np.ndarray],
    result: np.ndarray,
    fixed: int | None = None,
    any_width: Sequence[int] = (),
    **attributes: Any,
) -> Callable[..., Any]:
    """The operator `name`, as "module.function", on these arrays. Call it with its run-time scalars.

    Only the input at position `fixed` has its first extent compiled in. The inputs at the positions
    `any_width` share a second extent, which is not compiled in either.
    """
    types = tuple(
        (x.dtype.char, ("width",) if n in any_width else x.shape[n != fixed :])
        for n, x in enumerate(inputs)
    )
    key = name, types, *attributes.items(), _is_customised()
    if (found := _loaded.get(key)) is None:
        start = time.monotonic()
        shapes = [x.shape for x in inputs]
        if any_width:  # Extents that are named replace those that the operator declares open.
            shapes = [(f"count{n}", *rest) for n, (_, rest) in enumerate(types)]
        found = _loaded.setdefault(key, _load(key, shapes, attributes))
        _load_seconds.append(time.monotonic() - start)
    function, updated = found
    return _ffi.BoundCall(function, (*inputs, result, *(inputs[n] for n in updated)), _MOST_SCALARS)


def run(name: str, *inputs: np.ndarray, scalars: Sequence[float] = (), **options: Any) -> int:
    """Call an operator whose result is one whole number."""
    result = np.empty(1, np.int64)
    bind(name, inputs, result, **options)(*map(float, scalars))
    return int(result[0])


def loading_seconds() -> float:
    """How long this process has waited for kernels to compile or load."""
    return sum(_load_seconds)


def _load(key: tuple[Any, ...], shapes: Sequence[Any], attributes: dict[str, Any]) -> Any:
    place = None if key[-1] else disk_cache.key_of(repr(host_processor()), repr(key))
    if place and (entry := disk_cache.read(place)):
        return MachineCode(entry["assembly"], host_processor()).entry.function, entry["updated"]

    from compiler_ops.declaration.spec import Spec
    from compiler_ops.schedules.candidate import on_change

    if _loaded.clear not in on_change:
        on_change.append(_loaded.clear)
    module, function = key[0].split(".")
    operator = getattr(importlib.import_module(f"{__package__}.operators.{module}"), function)
    specs = [
        Spec(shape, np.dtype(kind).name) for shape, (kind, _) in zip(shapes, key[1], strict=True)
    ]
    scalars = dict.fromkeys(operator.definition.runtime_scalars, 0)
    (kernel,) = operator.compile(*specs, **attributes, **scalars).kernels
    updated = [kernel.inputs.index(old) for old, _ in kernel.overwrites]
    if place:
        disk_cache.write(place, {"assembly": kernel.binary.code.assembly, "updated": updated})
    return kernel.binary.code.entry.function, updated


def _is_customised() -> bool:
    """Whether a user's schedule or a tuning record might have the registry choose otherwise."""
    strategy = sys.modules.get("compiler_ops.compiler.strategy")
    is_ready = hasattr(strategy, "is_customised")  # Another thread may be importing it.
    return strategy.is_customised() if strategy and is_ready else bool(os.environ.get(_RECORDS))
