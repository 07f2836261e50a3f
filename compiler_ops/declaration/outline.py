"""What an eager call needs to know of an operator before it is traced. It imports no TVM."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from compiler_ops.declaration import arguments
from compiler_ops.declaration.mistakes import account_of
from compiler_ops.declaration.spec import MAX_RANK
from compiler_ops.errors import ArgumentError, Error, UnsupportedError

MAX_LIST_LENGTH = 1024

Arrange = Callable[[Sequence[Any], Mapping[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]]


class Outline:
    """The part of a `Definition` that sorts and converts a call's inputs."""

    name: str
    integers: Sequence[str]
    unrounded: Sequence[str]
    mutates: Sequence[str]
    any_dtype: bool
    arrange: Arrange | None

    if TYPE_CHECKING:  # A subclass may store them, or work them out.

        @property
        def inputs(self) -> tuple[str, ...]: ...

        @property
        def lists(self) -> Collection[str]: ...

    def whole(self) -> Any:
        """The `Definition`, which may have to be imported."""
        return self

    def flattened(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """One entry for each tensor, which is all that graphs and kernels know: `xs[0]`, `xs[1]`."""
        flat = {}
        for name, value in inputs.items():
            if name not in self.lists:
                flat[name] = _as_integers(value) if name in self.integers else value
            elif isinstance(value, list | tuple) and 0 < len(value) <= MAX_LIST_LENGTH:
                flat.update({f"{name}[{number}]": item for number, item in enumerate(value)})
            else:
                with self.blamed():
                    raise arguments.refuse(name, value, f"a list of 1 to {MAX_LIST_LENGTH} tensors")
        return flat

    @contextmanager
    def blamed(self, part: str = "declaration", function: object = None) -> Iterator[None]:
        """Put the operator's name on our errors, and blame everyone else's on its `part`."""
        try:
            yield
        except Error as error:
            raise type(error)(f"{self.name}: {error}") from None
        except RecursionError:
            raise UnsupportedError(
                f"{self.name}: an expression is nested too deeply; split it into several te.compute stages"
            ) from None
        except MemoryError:
            raise
        except Exception as error:
            raise ArgumentError(
                f"{self.name}: the {part} failed with {account_of(error, function)}"
            ) from error


def _as_integers(value: Any) -> Any:
    """Left alone, an int would take the dtype of the first array, and `[]` would be float64."""
    if type(value) is int and abs(value) < 2**63:
        return np.array(value, np.int64)
    first = value
    for _ in range(MAX_RANK):
        if not isinstance(first, list | tuple):
            break
        if not first:
            with suppress(ValueError, TypeError):  # Ragged, which the conversion reports.
                return np.array(value, np.int64)
            break
        first = first[0]
    return value
