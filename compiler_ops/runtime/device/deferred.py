"""Putting off the wait that tells whether a GPU call's conditions on values held."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

MAX_PENDING = 1024


@dataclass
class Block:
    """One `with deferred_checks()`."""

    pending: list[Callable[[], None]] = field(default_factory=list)
    is_open: bool = True  # A task that was started in the block may outlive it.
    lock: threading.Lock = field(default_factory=threading.Lock)  # Autograd has a thread a device.

    def add(self, check: Callable[[], None]) -> None:
        with self.lock:
            self.pending.append(check)
        if len(self.pending) >= MAX_PENDING:
            self.settle()

    def settle(self) -> None:
        with self.lock:
            checks, self.pending = self.pending, []
        for check in checks:
            check()


_block: ContextVar[Block | None] = ContextVar("deferred_checks", default=None)


@contextmanager
def deferred_checks() -> Iterator[None]:
    """Let calls on PyTorch's and CuPy's GPU tensors return before their labels have been checked.

    The end of the block waits for the GPU, and raises `ArgumentError` for the first call that had a
    bad value. That call's results are undefined. Calls that wait in any case raise at once.
    """
    block = Block()
    token = _block.set(block)
    try:
        yield
    finally:
        block.is_open = False
        _block.reset(token)
    block.settle()


def current_block() -> Block | None:
    """The `deferred_checks` around this call, or around the `backward()` that it is a part of."""
    block, torch = _block.get(), sys.modules.get("torch")
    # A GPU's backward runs on autograd's thread, to which PyTorch hands a copy of the caller's context.
    if block is None and torch is not None and torch._C._is_key_in_tls("context"):
        block = torch._C._get_obj_in_tls("context").get(_block)
    return block if block is not None and block.is_open else None
