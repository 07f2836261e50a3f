"""Keeps whole executables in the cache on disk, under keys that can be made without the compiler.

A kernel's own key is its scheduled TIR. These are made of what a user asked for, so they must also
cover all that decides the TIR. What they cannot cover, such as a user's schedule, turns them off.
"""

import collections
import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes, plugins
from compiler_ops.documents import typed
from compiler_ops.interface.stand_ins import class_if_imported, compiler_is_imported
from compiler_ops.runtime.runnable import Runnable, compiling
from compiler_ops.targets import HOST, disk_cache, get_target
from compiler_ops.targets.base import Destination
from compiler_ops.targets.execution_plan import ExecutionPlan

_RECORDS = "COMPILER_OPS_RECORDS"
_OF_NO_EFFECT = (disk_cache.FOLDER_VARIABLE, disk_cache.SIZE_VARIABLE, "COMPILER_OPS_COMPILE_JOBS")
_DEEPEST = 8
_MOST_THREADS = 4


class NotPlain(Exception):
    """A value has no text that means the same in every process."""


def plain(value: Any, depth: int = 0) -> str:
    """Equal only for values that behave alike: 1, 1.0 and True all differ."""
    kind = type(value)
    if value is None or kind in (bool, float, str) or (kind is int and value.bit_length() < 128):
        return repr(value)
    if kind in (list, tuple, dict) and depth < _DEEPEST:
        items = value.items() if kind is dict else value
        return f"{kind.__name__}({', '.join(plain(item, depth + 1) for item in items)})"
    is_array = kind is np.ndarray and value.size <= 64
    if (is_array or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
        return f"{kind.__name__}({value.dtype.str}, {value.shape}, {value.tobytes().hex()})"
    if isinstance(value, np.dtype) or (kind is type and issubclass(value, np.generic)):
        with contextlib.suppress(TypeError):  # An abstract type, such as np.floating.
            if (dtype := np.dtype(value)).isnative and dtype.name in dtypes.ALL:
                return f"{kind.__name__}({dtype.name})"
    raise NotPlain


def is_on() -> bool:
    return disk_cache.folder() is not None and not os.environ.get(_RECORDS)


def may_serve() -> bool:
    return is_on() and not compiler_is_imported()


def may_keep(executable: Any) -> bool:
    """Whether a process that has changed nothing would compile the same."""
    from compiler_ops.compiler.strategy import is_customised

    return executable._target.name == HOST and not (plugins.strangers or is_customised())


def key_of(*parts: str) -> str:
    """Beside the sources and the libraries, it covers the machine and every setting of ours."""
    settings = [
        f"{name}={os.environ[name]}"
        for name in sorted(os.environ)
        if name.startswith("COMPILER_OPS_") and name not in _OF_NO_EFFECT
    ]
    return disk_cache.key_of(get_target(HOST).fingerprint(), repr(settings), *parts)


def keep(key: str, executable: Any, **more: Any) -> None:
    store = executable._target.store()
    texts = list(map(store.text_of, executable._binaries))
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    entry = {
        "listing": dataclasses.asdict(executable._listing),
        "processor": store.processor(),
        "codes": list(numbers),
        "kernels": [numbers[text] for text in texts],
        "overwritable": list(executable.overwritable.items()),
        "explanation": executable.explain(),
    }
    disk_cache.write(key, entry | more, executable._constants)


def side_by_side(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """The result of each job, for jobs that release the GIL. One that fails is done again here."""
    waiting, results = collections.deque(enumerate(jobs)), {}

    def work() -> None:
        with contextlib.suppress(Exception):  # That of an empty deque, too.
            while True:
                number, job = waiting.popleft()
                results[number] = job()

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # No thread is to be had.
            for _ in range(min(len(jobs), os.cpu_count() or 1, _MOST_THREADS) - 1):
                (helper := threading.Thread(target=work)).start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return [results[n] if n in results else job() for n, job in enumerate(jobs)]


class RecalledExecutable(Runnable):
    """It runs without the compiler. For anything else it compiles the real one, and asks that."""

    def __init__(self, entry: Mapping[str, Any], compile_again: Callable[[], Any]) -> None:
        target, listing = get_target(HOST), typed("listing", entry["listing"], ExecutionPlan)
        load = target.store().loader(entry["processor"], True)
        jobs = [functools.partial(load, code) for code in entry["codes"]]
        with compiling:  # The first also loads what all share.
            binaries = side_by_side(jobs[:1]) + side_by_side(jobs[1:])
        held = zip(entry.get("arrays", ()), listing.tensors[listing.input_count :], strict=False)
        constants = [data.view(dtypes.NUMPY[x.dtype]).reshape(x.shape) for data, x in held]
        super().__init__(target, listing, constants, [binaries[n] for n in entry["kernels"]])
        self.overwritable, self._explanation = dict(entry["overwritable"]), entry["explanation"]
        self._real = functools.cache(compile_again)

    def explain(self) -> str:
        return self._explanation

    def save(self, path: Destination) -> None:
        from compiler_ops.runtime import saved

        if self.overwritable:
            return self._real().save(path)
        parts = self._target, self._listing, self._constants, self._binaries
        return saved.save(path, *parts, self._explanation)

    def _overwriting(self, numbers: Sequence[int]) -> Runnable:
        return self._real()._overwriting(numbers)

    def _subject(self, launch: int, guard: int, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        found = super()._subject(launch, guard, inputs)
        return self._real()._subject(launch, guard, inputs) if found is None else found

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return class_if_imported("compiler_ops.compiler.executable:Executable", type(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_real":
            raise AttributeError(name)
        return getattr(self._real(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._real().__reduce__()

    def __repr__(self) -> str:
        return f"<Executable {self._name}: {', '.join(x.name for x in self._listing.launches)}>"
