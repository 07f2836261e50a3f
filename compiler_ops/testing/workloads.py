"""Draws an operator's workloads, and checks what their peers give."""

import functools
import importlib
import importlib.util
import pkgutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes, operators
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Tolerance, as_tuple
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.errors import UnsupportedError
from compiler_ops.interface.operator import Operator
from compiler_ops.operators.peers import tensor
from compiler_ops.runtime.arrays import is_torch
from compiler_ops.testing.compare import assert_matches
from compiler_ops.testing.sampling import map_arrays

_ERRORS = {"float64": 1e-9, "float32": 2e-4, "float16": 1e-2, "bfloat16": 5e-2}
"""Allowed between two libraries, as a share of an element and of the mean element."""


@dataclass(frozen=True)
class Entry:
    family: str
    workloads: Workloads | str
    """Or why there are none."""


@dataclass(frozen=True)
class Rival:
    library: str
    call: Callable[[], Any]


@functools.cache
def _built_in_entries() -> dict[str, Entry]:
    """From each family's `workloads.py`, which a call of an operator never needs to import."""
    entries: dict[str, Entry] = {}
    for family in pkgutil.iter_modules(operators.__path__):
        name = f"{operators.__name__}.{family.name}.workloads"
        if family.ispkg and importlib.util.find_spec(name):
            table = importlib.import_module(name).WORKLOADS
            entries |= {key: Entry(family.name, value) for key, value in table.items()}
    return entries


def entry_of(operator: Operator) -> Entry | None:
    definition = operator.definition
    if definition.workloads:
        module = definition.declaration.__module__.removeprefix(f"{operators.__name__}.")
        return Entry(module.partition(".")[0], definition.workloads)
    is_built_in = getattr(operators, operator.name, None) is operator
    return _built_in_entries().get(operator.name) if is_built_in else None


def draw_race(operator: Operator, seed: int, number: int = 0, is_small: bool = False) -> Race:
    """It depends on the operator's name, the seed and the draw's number, and on nothing else."""
    entry = entry_of(operator)
    if entry is None or isinstance(entry.workloads, str):
        why = entry.workloads if entry else "give it workloads="
        raise UnsupportedError(f"{operator.name} has no workloads: {why}")
    draw = Draw([zlib.crc32(operator.name.encode()), seed, number], is_small)
    with operator.definition.blamed("function workloads=", entry.workloads):
        race = entry.workloads(draw)
        if not isinstance(race, Race) or not (race.torch or race.numpy):
            raise arguments.refuse("what workloads= gives", race, "a co.Race with a peer")
    return race


def rivals_of(race: Race) -> list[Rival]:
    """PyTorch's come first. All read the sample's own memory."""
    tensors = map_arrays(race.sample, tensor).args if race.torch else ()
    return [
        Rival(library, functools.partial(peer, *given))
        for library, peers, given in (
            ("PyTorch", race.torch, tensors),
            ("NumPy", race.numpy, race.sample.args),
        )
        for peer in (peers if isinstance(peers, Sequence) else [peers])
    ]


def assert_agrees(operator: Operator, ours: Any, theirs: Any, slack: float = 1) -> None:
    """A peer may give fewer results than we do, and in other dtypes and shapes of equal size.

    Of random numbers, the mean and the deviation are compared.
    """
    if not as_tuple(theirs):
        raise AssertionError("the peer gives no result")
    for own, other in zip(as_tuple(ours), map(_as_array, as_tuple(theirs)), strict=False):
        own = np.asarray(own)
        error = slack * max(_ERRORS.get(x.dtype.name, 0) for x in (own, other))
        other = other.astype(own.dtype, copy=False)
        other = other.reshape(own.shape) if other.size == own.size else other
        if operator.definition.seeds and own.shape == other.shape:
            moments = np.array([[x.mean(dtype=float), x.std(dtype=float)] for x in (own, other)])
            spread = 8 * moments[:, 1].max() / own.size**0.5
            assert_matches(moments[0], moments[1], Tolerance(absolute=spread))
        elif not np.array_equal(own, other):
            sizes = np.abs(other.reshape(-1)[:: other.size // 9973 + 1].astype(float))
            usual = float(sizes[np.isfinite(sizes)].sum()) / max(sizes.size, 1)
            assert_matches(own, other, Tolerance(error, error * usual))


def _as_array(result: Any) -> np.ndarray:
    if not is_torch(result):
        return np.asarray(result)
    is_brain_float = str(result.dtype) == "torch.bfloat16"
    array = (result.float() if is_brain_float else result).detach().numpy()
    return array.astype(dtypes.NUMPY["bfloat16"]) if is_brain_float else array
