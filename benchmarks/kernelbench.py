"""Runs a folder of KernelBench's tasks through `torch.compile`, at reduced sizes.

    python -m compiler_ops.benchmarks.kernelbench FOLDER [--target T] [--share N] [--speed]

A task is a Python file with a `Model`, `get_inputs` and `get_init_inputs`. It is run as code.
"""

import argparse
import ast
import copy
import random
import re
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, milliseconds, table
from compiler_ops.benchmarks.timing import race
from compiler_ops.errors import cause_of
from compiler_ops.torch.backend import backend

# KernelBench's own, for float32.
_TOLERANCE = 1e-4
_TARGET_SPEED = 1.2


class Limits(NamedTuple):
    """The largest size of each kind. A larger one is halved until it fits, so ratios and odd sizes last."""

    rows: int
    features: int
    images: int
    channels: int
    pixels: tuple[int, ...]
    """Along each axis, for images of 1, 2 and 3 axes."""


SIZES = {
    "small": Limits(16, 128, 2, 16, (64, 16, 8)),
    "medium": Limits(256, 1024, 8, 64, (4096, 64, 16)),
}

_PIXELS = re.compile(r"(?<!kernel_)(height|width|depth|length)|^([DHW]|dim[123])$")


def _limit_of(name: str, names: Sequence[str], limits: Limits) -> int:
    axes = sum(bool(_PIXELS.search(other)) for other in names)
    if _PIXELS.search(name):
        return limits.pixels[min(axes, 3) - 1]
    if name == "batch_size":
        return limits.images if axes else limits.rows
    if "groups" in name or "heads" in name:
        return limits.channels // 4
    is_channels = "channels" in name or (axes > 1 and "features" in name)
    return max(limits.channels // (2 if axes > 2 else 1), 16) if is_channels else limits.features


def _shrunk(value: Any, limit: int) -> Any:
    if isinstance(value, tuple):
        return tuple(_shrunk(item, limit) for item in value)
    while type(value) is int and value > limit:
        value = (value + 1) // 2
    return value


def _definitions(path: Path, limits: Limits) -> dict[str, Any]:
    """Run the file one statement at a time, and shrink each size that it states as a number."""
    statements, scope = ast.parse(path.read_text()).body, {"__name__": path.stem}
    stated: dict[ast.stmt, list[str]] = {
        statement: [
            x.id
            for target in statement.targets
            for x in ast.walk(target)
            if isinstance(x, ast.Name)
        ]
        for statement in statements
        if isinstance(statement, ast.Assign)
        and not any(isinstance(x, ast.Name) for x in ast.walk(statement.value))
    }
    names = [name for own in stated.values() for name in own]
    for statement in statements:
        exec(compile(ast.Module([statement], []), path, "exec"), scope)
        for name in stated.get(statement, ()):
            scope[name] = _shrunk(scope[name], _limit_of(name, names, limits))
    return scope


def load_task(path: Path, limits: Limits) -> tuple[torch.nn.Module, list[Any]]:
    """Sizes grow again if PyTorch refuses them: when a window no longer fits, or a matrix must be square."""
    larger = (tuple(n * factor for n in limits.pixels) for factor in (2, 4, 8))
    tried = [limits, *(limits._replace(pixels=own) for own in larger)]
    for own in (*tried, limits._replace(rows=limits.features)):
        scope = _definitions(path, own)
        torch.manual_seed(0)
        model, inputs = scope["Model"](*scope["get_init_inputs"]()), scope["get_inputs"]()
        with suppress(RuntimeError):
            _seeded(copy.deepcopy(model), inputs)
            return model, inputs
    raise co.ArgumentError("PyTorch refuses it at every reduced size")


@torch.no_grad()
def _seeded(model: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """The models are in training mode, as KernelBench runs them, and two have a dropout."""
    torch.manual_seed(1)
    return model(*inputs)


def checked(model: torch.nn.Module, inputs: Sequence[Any], target: str) -> Callable[..., Any]:
    """The model compiled whole, once it has given the eager result and updated its buffers alike."""
    torch.compiler.reset()
    twin = copy.deepcopy(model)
    ours = torch.compile(
        twin, backend=backend, fullgraph=True, dynamic=False, options={"target": target}
    )
    # One task's layer warns, which would end the graph.
    unbroken = torch._dynamo.config.patch(reorderable_logging_functions={warnings.warn})
    with unbroken, warnings.catch_warnings():
        warnings.simplefilter("error", co.FallbackWarning)
        found = _seeded(ours, inputs), list(twin.buffers())
    expected = _seeded(model, inputs), list(model.buffers())
    torch.testing.assert_close(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)
    return ours


def _speed(name: str, model: Any, ours: Any, inputs: Sequence[Any], rounds: int) -> Row:
    theirs = torch.compile(model, dynamic=False)
    with torch.no_grad():
        own, inductor = race([partial(f, *inputs) for f in (ours, theirs)], rounds)
    return Row(name, inductor / own, detail=milliseconds(ours=own, Inductor=inductor))


def tasks_in(folders: Sequence[Path], share: int | None, seed: int) -> list[Path]:
    found = [p for f in folders for p in ([f] if f.is_file() else sorted(f.rglob("*.py")))]
    if not found:
        raise co.ArgumentError(f"there is no task in {', '.join(map(str, folders))}")
    return random.Random(seed).sample(found, min(share, len(found))) if share else found


def _report(paths: Sequence[Path], given: argparse.Namespace) -> Iterator[str]:
    limits, right, rows = SIZES[given.size or ("medium" if given.speed else "small")], 0, []
    for path in paths:
        name = f"{path.parent.name}/{path.stem}"
        try:
            model, inputs = load_task(path, limits)
            ours = checked(model, inputs, given.target)
        except AssertionError as error:
            yield f"{name}: WRONG  {' '.join(str(error).split())[:300]}"
        except Exception as error:
            yield f"{name}: failed  {cause_of(getattr(error, 'inner_exception', error))}"
        else:
            right += 1
            if given.speed:
                rows.append(_speed(name, model, ours, inputs, given.rounds))
    if rows:
        mean = statistics.geometric_mean(row.figure for row in rows)
        yield table([*rows, Row("the geometric mean over torch.compile", mean, _TARGET_SPEED)])
    yield f"{right} of {len(paths)} are right on {given.target}, with nothing left to PyTorch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="or single tasks")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--share", type=int, help="run only so many tasks")
    parser.add_argument("--seed", type=int, default=0, help="picks those")
    parser.add_argument("--speed", action="store_true", help="also race Inductor, on the CPU")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (default: 5)")
    parser.add_argument("--size", choices=SIZES, help="by default small, or medium with --speed")
    given = parser.parse_args()
    for line in _report(tasks_in(given.folders, given.share, given.seed), given):
        print(line, flush=True)


if __name__ == "__main__":
    main()
