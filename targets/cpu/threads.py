"""The thread pool in `pool.ll`, and the setting for how many threads it uses."""

import ctypes
import functools
import operator
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources

from compiler_ops._ffi import keep_forever
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.targets.cpu.hardware import usable_cores
from compiler_ops.targets.cpu.jit import call_in, load_ir

MAX_THREADS = 1024  # `pool.ll` has room for the tasks of this many.
VARIABLE = "COMPILER_OPS_NUM_THREADS"

# The fields of `_Table` that stand in for functions of TVM's runtime.
_REPLACES = {
    "launch": "__TVMBackendParallelLaunch",
    "allocate": "__TVMBackendAllocWorkspace",
    "deallocate": "__TVMBackendFreeWorkspace",
}
_loading = threading.Lock()
_libc = ctypes.PyDLL(None)


class _Table(ctypes.Structure):
    _fields_ = (
        ("launch", ctypes.c_void_p),
        ("reset", ctypes.CFUNCTYPE(None)),
        ("threads", ctypes.POINTER(ctypes.c_int32)),
        ("allocate", ctypes.c_void_p),
        ("deallocate", ctypes.c_void_p),
        ("host_key", ctypes.POINTER(ctypes.c_uint64)),
    )


class _Host(ctypes.Structure):
    _fields_ = (("parallel", ctypes.c_void_p), ("threads", ctypes.c_int32))


def get_num_threads() -> int:
    """How many threads a CPU kernel may use."""
    return _pool().threads[0]


def set_num_threads(count: int | None) -> None:
    """Set how many threads a CPU kernel may use. None means every core this process may use."""
    _pool().threads[0] = (
        usable_cores() if count is None else _checked(count, "set_num_threads: count")
    )


@contextmanager
def hosted(parallel: int | None, count: int) -> Iterator[None]:
    """Run this thread's kernels on `count` workers of the OpenMP runtime with that `GOMP_parallel`.

    With no such address they run on the pool, unless `count` is 1.
    """
    host, key = _Host(parallel, min(count, MAX_THREADS)), _pool().host_key.contents
    _libc.pthread_setspecific(key, ctypes.byref(host))
    try:
        yield
    finally:
        _libc.pthread_setspecific(key, None)


def runtime_functions() -> dict[str, int]:
    """The addresses that point a kernel's parallel loops and allocations at this pool."""
    return {symbol: getattr(_pool(), field) for field, symbol in _REPLACES.items()}


def _checked(count: object, source: str) -> int:
    try:
        number = None if isinstance(count, bool) else operator.index(count)  # type: ignore[arg-type]
    except TypeError:
        number = None
    if number is None or not 1 <= number <= MAX_THREADS:
        raise ArgumentError(
            f"{source} is {brief(count)}; expected a whole number from 1 to {MAX_THREADS}"
        )
    return number


def _pool() -> _Table:
    with _loading:
        return _load_pool()


@functools.cache
def _load_pool() -> _Table:
    setting = os.environ.get(VARIABLE, "").strip()
    count = (
        _checked(int(setting) if setting.isdecimal() else setting, VARIABLE)
        if setting
        else usable_cores()
    )

    module = load_ir(resources.files(__package__).joinpath("pool.ll").read_text())
    table = _Table.from_address(call_in(module, "table"))
    keep_forever(module)  # The workers run its code until the process ends.
    if _libc.pthread_key_create(table.host_key, None):
        raise MemoryError("the process has no thread-specific key left")
    table.reset()
    table.threads[0] = count
    os.register_at_fork(after_in_child=table.reset)
    return table


os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)
