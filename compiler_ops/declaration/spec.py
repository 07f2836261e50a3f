"""What is known about a tensor before it has values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MAX_RANK = 64


@dataclass(frozen=True)
class Spec:
    """The shape and dtype of an input, as an operator's `check` sees it.

    A caller may give a name, -1 or None for an extent that is open. A check then sees an `OpenExtent`.
    """

    shape: tuple[Any, ...]
    dtype: str

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return describe(self.shape, self.dtype)


def describe(shape: Sequence[Any], dtype: str) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def identifier(text: str) -> str:
    """A name made from a user's text that is safe in any generated source."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text[:64]).strip("_")
    return name if name[:1].isalpha() else f"t{name}"
