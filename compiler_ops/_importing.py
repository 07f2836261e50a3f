"""Imports TVM's packages, and leaves the process as it was."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

# tvm_ffi's add-on for older PyTorch asks whether there is a GPU. That starts NVIDIA's driver, and no
# child that is forked afterwards could use CUDA.
_NO_ADDON = "TVM_FFI_DISABLE_TORCH_C_DLPACK"


_NEEDLESS = ("torch", "ml_dtypes")
"""TVM imports these if it can, which takes seconds. It needs them only for their own objects."""


class _Hiding:
    """An import hook for one thread."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: Any) -> None:
        if name in _NEEDLESS and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"TVM does not need {name}", name=name)


@contextlib.contextmanager
def without_side_effects() -> Iterator[None]:
    # Importing TVM installs a hook that kills every multiprocessing child on an uncaught exception.
    excepthook, was_set, collects = sys.excepthook, _NO_ADDON in os.environ, gc.isenabled()
    os.environ.setdefault(_NO_ADDON, "1")
    # The list is replaced, since another thread may be walking it.
    sys.meta_path = [hook := _Hiding(), *sys.meta_path]
    gc.disable()  # It would walk the new classes over and over, and find no garbage.
    try:
        yield
    finally:
        sys.excepthook = excepthook
        sys.meta_path = [finder for finder in sys.meta_path if finder is not hook]
        if collects:
            gc.enable()
        if not was_set:
            os.environ.pop(_NO_ADDON, None)


def extension() -> Any:
    """`tvm_ffi`, without the compiler."""
    with contextlib.nullcontext() if "tvm_ffi" in sys.modules else without_side_effects():
        import tvm_ffi

    return tvm_ffi
