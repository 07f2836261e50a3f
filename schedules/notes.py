"""Lets a schedule tell the user, in `explain()`, something that its name and knobs do not."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_notes: ContextVar[dict[str, None] | None] = ContextVar("notes", default=None)


def note(text: str) -> None:
    """It is shown once, and only if the schedule that is running wins."""
    if (notes := _notes.get()) is not None:
        notes[text] = None


@contextmanager
def taking_notes() -> Iterator[dict[str, None]]:
    notes: dict[str, None] = {}
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)
