"""What people would use instead. Each is written as well as we know how."""

import functools
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import halide as hl
import numpy as np
import torch
import torch.nn.functional as F

from compiler_ops.benchmarks.timing import race

Call = Callable[[], Any]


def compiled(function: Callable[..., Any], *arrays: np.ndarray) -> Call:
    """`torch.compile`, specialised to the arrays' shapes."""
    torch.compiler.reset()
    tensors = list(map(torch.from_numpy, arrays))
    return functools.partial(torch.compile(function, dynamic=False), *tensors)


def focal_gradient(
    logits: Any, labels: Any, upstream: Any, alpha: float = 0.25, gamma: float = 2.0
) -> Any:
    positive = labels[:, None] == torch.arange(logits.shape[1])
    z = torch.where(positive, logits, -logits)
    p_t = torch.sigmoid(z)
    q = 1 - p_t
    return (
        torch.where(positive, -alpha, 1 - alpha)
        * q**gamma
        * (q + gamma * p_t * F.softplus(-z))
        * upstream
    )


def swish(x: Any) -> Any:
    return x * torch.sigmoid(x)


def flip(array: np.ndarray, axis: int) -> Call:
    return functools.partial(torch.flip, torch.from_numpy(array), (axis,))


def threaded_copy(source: np.ndarray, destination: np.ndarray, threads: int) -> Call:
    """The faster of PyTorch's `copy_` and the C library's `memcpy` on equal shares."""
    shares = list(
        zip(*(np.array_split(a.reshape(-1), threads) for a in (destination, source)), strict=True)
    )

    def with_memcpy() -> None:
        others = [_workers(threads).submit(np.copyto, *share) for share in shares[1:]]
        np.copyto(*shares[0])
        for other in others:
            other.result()

    with_torch = functools.partial(torch.from_numpy(destination).copy_, torch.from_numpy(source))
    return fastest([with_memcpy, with_torch])


def halide_pool(
    image: np.ndarray, kernel: np.ndarray, outs: list[np.ndarray], threads: int
) -> Call:
    """Dual max pool in Halide, with the fastest of several schedules. It ignores NaN and -inf."""
    os.environ["HL_NUM_THREADS"] = str(threads)
    register = hl.get_jit_target_from_environment().natural_vector_size(hl.Float(32))
    return fastest(
        [
            _halide_pool(image, kernel, outs, register * vectors, unroll)
            for vectors in (1, 2, 4)
            for unroll in (False, True)
        ]
    )


def _halide_pool(
    image: np.ndarray, kernel: np.ndarray, outs: list[np.ndarray], lanes: int, unroll_rows: bool
) -> Call:
    pixels, weights = hl.Buffer(image), hl.Buffer(kernel)
    x, y, inner_x, inner_y = map(hl.Var, ("x", "y", "inner_x", "inner_y"))
    taps = hl.RDom([(0, kernel.shape[1]), (0, kernel.shape[0])])
    window, pool = hl.Func("window"), hl.Func("pool")
    zero, lowest = hl.f32(0), hl.Float(32).min()
    window[x, y] = (zero, lowest, zero, lowest, zero)
    total, first, first_weight, second, second_weight = (window[x, y][n] for n in range(5))
    weight = weights[taps.x, taps.y]
    product = pixels[x + taps.x, y + taps.y] * weight
    window[x, y] = (
        total + product,
        hl.max(first, product),
        hl.select(product > first, weight, first_weight),
        hl.min(first, hl.max(second, product)),
        hl.select(
            product > first, first_weight, hl.select(product > second, weight, second_weight)
        ),
    )
    pool[x, y] = tuple(window[x, y][n] for n in range(5))

    pool.tile(x, y, inner_x, inner_y, lanes, 8).reorder(inner_x, x, inner_y, y).vectorize(
        inner_x
    ).parallel(y)
    window.compute_at(pool, x).vectorize(x)
    update = window.update().reorder(x, taps.x, taps.y).vectorize(x).unroll(taps.x)
    if unroll_rows:
        update.unroll(taps.y)
    target = hl.get_jit_target_from_environment().with_feature(hl.TargetFeature.NoAsserts)
    run = pool.compile_to_callable([], target)
    buffers = list(map(hl.Buffer, outs))
    return functools.partial(run, *buffers)


def fastest(rivals: list[Call]) -> Call:
    rounds = [race(rivals, rounds=1) for _ in range(5)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    return rivals[times.index(min(times))]


@functools.cache
def _workers(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)
