"""Putting off the wait that tells whether a GPU call's conditions on values held."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

MAX_PENDING = 1024


@dataclass
class _Block:
    pending: list[Callable[[], None]] = field(default_factory=list)
    is_open: bool = True  # A task that was started in the block may outlive it.

    def settle(self) -> None:
        checks, self.pending = self.pending, []
        for check in checks:
            check()


_block: ContextVar[_Block | None] = ContextVar("deferred_checks", default=None)


@contextmanager
def deferred_checks() -> Iterator[None]:
    """Let calls on PyTorch's and CuPy's GPU tensors return before their labels have been checked.

    The end of the block waits for the GPU, and raises `ArgumentError` for the first call that had a
    bad value. That call's results are undefined. Calls that wait in any case raise at once.
    """
    block = _Block()
    token = _block.set(block)
    try:
        yield
    finally:
        block.is_open = False
        _block.reset(token)
    block.settle()


def defer(check: Callable[[], None]) -> bool:
    """Leave `check` to the end of the enclosing `deferred_checks`; False if there is none."""
    block = _block.get()
    if block is None or not block.is_open:
        return False
    block.pending.append(check)
    if len(block.pending) >= MAX_PENDING:
        block.settle()
    return True
