"""How many of PyTorch's OpInfo entries `load_torch_model` compiles whole, and whether any is wrong.

    python -m compiler_ops.benchmarks.opinfo [--samples N] [--share N] [--target T] [ENTRY ...]

It needs the `expecttest` package, which PyTorch's test database imports.
"""

import argparse
import random
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import compiler_ops as co
from compiler_ops.errors import cause_of
from compiler_ops.runtime.arrays import to_torch

RIGHT, UNCHECKED, REFUSED, WRONG, UNEXPORTED = VERDICTS = (
    "right",
    "random or unset, so only shapes and dtypes checked",
    "refused",
    "WRONG",
    "not exported by PyTorch",
)
_TARGET_SHARE = 0.75
_TOLERANCE = 1e-4


class Outcome(NamedTuple):
    entry: str
    verdict: str
    detail: str = ""


class _Calls(torch.nn.Module):
    """Several samples in one graph, since decomposing a graph has a large fixed cost."""

    def __init__(self, entry: Any, samples: Sequence[Any]) -> None:
        super().__init__()
        self._entry = entry
        leaves, self._tree = tree_flatten([(s.input, s.args, s.kwargs) for s in samples])
        self._leaves = [torch.Tensor if isinstance(x, torch.Tensor) else x for x in leaves]
        given = [x.detach() for x in leaves if isinstance(x, torch.Tensor)]
        # Some entries write to their inputs, and some read their storage.
        self.inputs = lambda: tuple(map(_own_copy, given))

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        given = iter(tensors)
        leaves = [next(given) if leaf is torch.Tensor else leaf for leaf in self._leaves]
        calls = tree_unflatten(leaves, self._tree)
        return tree_leaves([self._entry(x, *args, **kwargs) for x, args, kwargs in calls])


def _own_copy(x: torch.Tensor) -> torch.Tensor:
    if x.layout != torch.strided:
        return x.clone()
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def entries(names: Sequence[str] = (), share: int | None = None, seed: int = 0) -> list[Any]:
    """Those for float32 on the CPU: the ones named, a seeded share, or all."""
    from torch.testing._internal.common_methods_invocations import op_db

    known = {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}
    if unknown := [name for name in names if name not in known]:
        raise co.ArgumentError(f"the entry is {unknown[0]!r}; expected a name such as 'add'")
    chosen = [known[name] for name in names or known]
    return random.Random(seed).sample(chosen, min(share, len(chosen))) if share else chosen


def outcome_of(entry: Any, count: int, target: str = "cpu", seed: int = 0) -> Outcome:
    """Of so many of its samples. One that PyTorch cannot export is left out."""
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            samples = list(entry.sample_inputs("cpu", torch.float32))
        except (AssertionError, RuntimeError) as error:  # It needs a GPU.
            return Outcome(entry.full_name, UNEXPORTED, cause_of(error))
        samples = random.Random(seed).sample(samples, min(count, len(samples)))
        exported = _exported(entry, samples)
        if exported is None and len(samples) > 1:
            samples = [sample for sample in samples if _exported(entry, [sample])]
            exported = _exported(entry, samples) if samples else None
        if exported is None:
            return Outcome(entry.full_name, UNEXPORTED)
        try:
            return Outcome(entry.full_name, _compared(entry.name, *exported, target))
        except co.UnsupportedError as error:
            return Outcome(entry.full_name, REFUSED, " ".join(str(error).split()[1:]))
        except (AssertionError, co.Error) as error:
            return Outcome(entry.full_name, WRONG, " ".join(str(error).split()))


def _exported(entry: Any, samples: Sequence[Any]) -> tuple[_Calls, Any] | None:
    calls = _Calls(entry, samples)
    try:
        return calls, torch.export.export(calls, calls.inputs())
    except Exception:
        return None


def _compared(name: str, calls: _Calls, exported: Any, target: str) -> str:
    program = co.load_torch_model(exported)
    found = program.compile(target)(*calls.inputs())
    expected = [x for x in calls(*calls.inputs()) if x is not None]
    has_values = "empty" not in name and not any(node.draws for node in program.nodes)
    for ours, theirs in zip(found[: len(expected)], expected, strict=True):
        ours = to_torch(ours) if isinstance(ours, np.ndarray) else ours
        theirs = torch.as_tensor(theirs, dtype=None if torch.is_tensor(theirs) else ours.dtype)
        if not has_values:
            ours, theirs = torch.zeros_like(ours), torch.zeros_like(theirs)
        limit = _TOLERANCE if theirs.is_floating_point() else 0
        torch.testing.assert_close(ours, theirs, rtol=limit, atol=limit, equal_nan=True)
    return RIGHT if has_values else UNCHECKED


def _summary(outcomes: Sequence[Outcome]) -> Iterator[str]:
    counts = Counter(outcome.verdict for outcome in outcomes)
    yield from (f"{counts[verdict]:4}  {verdict}" for verdict in VERDICTS)
    exported = max(len(outcomes) - counts[UNEXPORTED], 1)
    yield (
        f"Of those that export, {(counts[RIGHT] + counts[UNCHECKED]) / exported:.1%} compile whole, and "
        f"{counts[RIGHT] / exported:.1%} with their values checked; the target is {_TARGET_SHARE:.0%}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="such as nn.functional.conv2d")
    parser.add_argument("--samples", type=int, default=3, help="of each entry (default: 3)")
    parser.add_argument("--share", type=int, help="run only so many entries")
    parser.add_argument("--seed", type=int, default=0, help="picks the entries and their samples")
    parser.add_argument("--target", default="cpu")
    given, outcomes = parser.parse_args(), []
    for entry in entries(given.entries, given.share, given.seed):
        outcomes.append(outcome := outcome_of(entry, given.samples, given.target, given.seed))
        if outcome.verdict != RIGHT:
            print(f"{outcome.entry}: {outcome.verdict}  {outcome.detail[:200]}", flush=True)
    print("\n".join(_summary(outcomes)))
    return any(outcome.verdict == WRONG for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
