"""Flip, focal loss and the pool on an NVIDIA GPU, against a copy and against PyTorch.

Run it with `make test-gpu`, or `python -m compiler_ops.benchmarks.cuda_device`. Given a folder of
the `PROGRAMS` as a bundle saves them, it needs no TVM. Results are checked against PyTorch's.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import compiler_ops as co
from compiler_ops.benchmarks import formulas
from compiler_ops.benchmarks.report import Row, milliseconds, table
from compiler_ops.targets.cuda.driver import get_device

Call = Callable[[], Any]
Programs = Callable[[str], Any]

FLIP_SHAPE = (256, 3, 224, 224)
FOCAL_ROWS = (151200, 604800)
POOL_SIDES = (512, 2048)
_ROUNDS = 30
_CACHE_BYTES = 2**28
_HEAD_START_CYCLES = 2_000_000
_CHECKED_ROWS = 4000
_FLIP_AXES = {"flip_0": (0,), "flip_2": (2,), "flip_3": (3,), "flip_2_3": (2, 3)}

PROGRAMS: dict[str, tuple[Any, ...]] = {
    **{name: ("flip", co.Spec(FLIP_SHAPE, "float32"), axes) for name, axes in _FLIP_AXES.items()},
    "small_flip": ("flip", co.Spec((8, 8), "float32"), 1),
    "focal_loss": ("focal_loss_sigmoid", co.Spec((1, 80), "float32"), co.Spec((1,), "int64")),
    **{
        f"pool_{side}": (
            "dual_max_pool",
            co.Spec((side, side), "float32"),
            co.Spec((7, 7), "float32"),
        )
        for side in POOL_SIDES
    },
}
"""Each is an operator's name and its arguments."""


def compiled(name: str, target: str = "cuda") -> Any:
    operator, *arguments = PROGRAMS[name]
    return getattr(co, operator).compile(*arguments, target=target)


def race(calls: Sequence[Call]) -> list[float]:
    """The median seconds that the GPU spends on each call, from a cold cache, in turns.

    The GPU is kept busy while Python queues a call, so the host's time is not counted.
    """
    cache = torch.empty(_CACHE_BYTES, dtype=torch.uint8, device="cuda")
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, seconds in zip(calls, times, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            with co.deferred_checks():
                cache.zero_()
                torch.cuda._sleep(_HEAD_START_CYCLES)
                start.record()
                call()
                end.record()
            end.synchronize()
            seconds.append(start.elapsed_time(end) / 1e3)
    return list(map(statistics.median, times))


def flip(programs: Programs) -> Iterator[Row]:
    x = _on_gpu(_random(*FLIP_SHAPE))
    for name, axes in _FLIP_AXES.items():
        call = partial(programs(name), x)
        assert_close(call()[0], torch.flip(x, axes), rtol=0, atol=0)
        ours, copy, theirs = race([call, _copy_of(2 * x.nbytes), partial(torch.flip, x, axes)])
        work = f"flip float32 {list(x.shape)} along {list(axes)}: bandwidth over a copy's"
        detail = milliseconds(ours=ours, copy=copy, torch=theirs)
        yield Row(work, copy / ours, at_least=0.85, detail=detail)


def focal_loss(programs: Programs) -> Iterator[Row]:
    for rows in FOCAL_ROWS:
        values = 3 * _random(rows, 80), np.random.default_rng(0).integers(0, 81, rows)
        logits, labels = map(_on_gpu, values)
        torch.compiler.reset()
        call = partial(programs("focal_loss"), logits, labels)
        peer = partial(torch.compile(formulas.focal_loss, dynamic=False), logits, labels)
        some = np.linspace(0, rows - 1, _CHECKED_ROWS).astype(int)
        expected = formulas.focal_loss(logits[some].double(), labels[some]).float()
        assert_close(call()[0][some], expected, rtol=1e-5, atol=1e-20)
        assert_close(peer()[some], expected, rtol=1e-4, atol=1e-6)
        ours, copy, theirs = race([call, _copy_of(2 * logits.nbytes + labels.nbytes), peer])
        work, detail = (
            f"focal forward [{rows}, 80]",
            milliseconds(ours=ours, copy=copy, torch=theirs),
        )
        yield Row(f"{work}: bandwidth over a copy's", copy / ours, at_least=0.85, detail=detail)
        yield Row(f"{work}: speed over torch.compile", theirs / ours, at_least=1, detail=detail)


def dual_max_pool(programs: Programs) -> Iterator[Row]:
    for side in POOL_SIDES:
        values = _random(side, side), _random(7, 7)
        image, kernel = map(_on_gpu, values)
        calls: list[Call] = [
            partial(programs(f"pool_{side}"), image, kernel),
            partial(_unfold_and_topk, image, kernel),
        ]
        (total, top, _, second, _), theirs_found = calls[0](), calls[1]()
        assert_close(total, theirs_found[0], rtol=0, atol=1e-4)
        # Which weight a tie gives is not defined for topk.
        assert_close([top, second], theirs_found[1::2], rtol=0, atol=0)
        ours, theirs = race(calls)
        work = f"dual_max_pool {side}x{side} by 7x7: speed over unfold and topk"
        yield Row(work, theirs / ours, at_least=10, detail=milliseconds(ours=ours, torch=theirs))


def host_time(programs: Programs) -> Iterator[Row]:
    """What `race` leaves out."""
    x, seconds = _on_gpu(_random(8, 8)), []
    calls: list[Call] = [partial(programs("small_flip"), x), partial(torch.flip, x, (1,))]
    assert_close(calls[0]()[0], calls[1](), rtol=0, atol=0)
    for call in calls:
        start = time.perf_counter()
        for _ in range(500):
            call()
        seconds.append((time.perf_counter() - start) / 500)
    detail = milliseconds(ours=seconds[0], torch=seconds[1])
    yield Row(
        "flip [8, 8]: the host's time to queue a call", 1e6 * seconds[0], unit="us", detail=detail
    )


def _unfold_and_topk(image: Any, kernel: Any) -> list[Any]:
    shape = [side - taps + 1 for side, taps in zip(image.shape, kernel.shape, strict=True)]
    weights = kernel.reshape(-1)
    products = F.unfold(image[None, None], tuple(kernel.shape))[0] * weights[:, None]
    best, taps = products.topk(2, dim=0)
    parts = products.sum(0), best[0], weights[taps[0]], best[1], weights[taps[1]]
    return [part.reshape(shape) for part in parts]


def _copy_of(traffic: int) -> Call:
    """A device-to-device copy that reads and writes this many bytes in all."""
    source, to = (torch.empty(traffic // 2, dtype=torch.uint8, device="cuda") for _ in range(2))
    return partial(to.copy_, source)


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _on_gpu(array: np.ndarray) -> Any:
    return torch.from_numpy(array).cuda()


def main() -> None:
    try:
        device = get_device()
    except co.DeviceUnavailableError as error:
        sys.exit(f"compiler-ops: {error}")
    if not torch.cuda.is_available():
        sys.exit(f"compiler-ops: torch {torch.__version__} has no CUDA; install a build that has")

    def programs(name: str) -> Any:
        return co.load(Path(sys.argv[1], f"{name}.program")) if sys.argv[1:] else compiled(name)

    groups = flip, focal_loss, dual_max_pool, host_time
    rows = [row for group in groups for row in group(programs)]
    print(f"{device}; torch {torch.__version__}\n\n{table(rows)}")


if __name__ == "__main__":
    main()
