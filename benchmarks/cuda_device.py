"""Flip, focal loss and the pool on an NVIDIA GPU, against a copy and against PyTorch.

Run it with `make test-gpu`, or `python -m compiler_ops.benchmarks.cuda_device`.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops.benchmarks import formulas
from compiler_ops.benchmarks.report import Row, milliseconds, table
from compiler_ops.targets.cuda.driver import get_device
from compiler_ops.testing import assert_matches, measures

Call = Callable[[], Any]

FLIP_SHAPE = (256, 3, 224, 224)
FOCAL_ROWS = (151200, 604800)
POOL_SIDES = (512, 2048)
_ROUNDS = 30
_CACHE_BYTES = 2**28
_HEAD_START_CYCLES = 2_000_000
_CHECKED_ROWS = 4000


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


def flip() -> Iterator[Row]:
    values = _random(*FLIP_SHAPE)
    x = _on_gpu(values)
    for axes in ((0,), (2,), (3,), (2, 3)):
        call = partial(co.flip, x, axes, target="cuda")
        assert_matches(call().cpu().numpy(), np.flip(values, axes))
        ours, copy, theirs = race([call, _copy_of(2 * x.nbytes), partial(torch.flip, x, axes)])
        work = f"flip float32 {list(x.shape)} along {list(axes)}: bandwidth over a copy's"
        detail = milliseconds(ours=ours, copy=copy, torch=theirs)
        yield Row(work, copy / ours, at_least=0.85, detail=detail)


def focal_loss() -> Iterator[Row]:
    for rows in FOCAL_ROWS:
        values = 3 * _random(rows, 80), np.random.default_rng(0).integers(0, 81, rows)
        logits, labels = map(_on_gpu, values)
        torch.compiler.reset()
        call = partial(co.focal_loss_sigmoid, logits, labels, target="cuda")
        peer = partial(torch.compile(formulas.focal_loss, dynamic=False), logits, labels)
        some = np.linspace(0, rows - 1, _CHECKED_ROWS).astype(int)
        expected = co.focal_loss_sigmoid.definition.reference(*(array[some] for array in values))
        assert_matches(call().cpu().numpy()[some], expected, co.Tolerance(1e-5, 1e-30))
        if measures(peer().cpu().numpy()[some], expected).diff1 > 1e-5:
            raise AssertionError("focal loss: PyTorch's result differs from the reference")
        ours, copy, theirs = race([call, _copy_of(2 * logits.nbytes + labels.nbytes), peer])
        work, detail = (
            f"focal forward [{rows}, 80]",
            milliseconds(ours=ours, copy=copy, torch=theirs),
        )
        yield Row(f"{work}: bandwidth over a copy's", copy / ours, at_least=0.85, detail=detail)
        yield Row(f"{work}: speed over torch.compile", theirs / ours, at_least=1, detail=detail)


def dual_max_pool() -> Iterator[Row]:
    for side in POOL_SIDES:
        values = _random(side, side), _random(7, 7)
        image, kernel = map(_on_gpu, values)
        calls: list[Call] = [
            partial(co.dual_max_pool, image, kernel, target="cuda"),
            partial(_unfold_and_topk, image, kernel),
        ]
        expected = co.dual_max_pool.definition.reference(values[0][:64], values[1])
        for call in calls:
            for found, wanted, allowed in zip(call(), expected, (1e-4, 0, 0, 0, 0), strict=True):
                top = found[: len(wanted)].cpu().numpy()
                assert_matches(top, wanted, co.Tolerance(absolute=allowed))
        ours, theirs = race(calls)
        work = f"dual_max_pool {side}x{side} by 7x7: speed over unfold and topk"
        yield Row(work, theirs / ours, at_least=10, detail=milliseconds(ours=ours, torch=theirs))


def host_time() -> Iterator[Row]:
    """What `race` leaves out."""
    x, seconds = _on_gpu(_random(8, 8)), []
    for call in (partial(co.flip, x, 1, target="cuda"), partial(torch.flip, x, (1,))):
        assert_matches(call().cpu().numpy(), x.cpu().numpy()[:, ::-1])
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
    rows = [row for group in (flip, focal_loss, dual_max_pool, host_time) for row in group()]
    print(f"{device}; torch {torch.__version__}\n\n{table(rows)}")


if __name__ == "__main__":
    main()
