"""Dual max pool, flip and a user's operator, against their peers."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

import compiler_ops as co
from compiler_ops._tvm import te
from compiler_ops.benchmarks import peers
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(len(shape) + shape[0]).standard_normal(shape, np.float32)


def dual_max_pool(rounds: int) -> Iterator[Row]:
    image, kernel = _random(512, 512), _random(7, 7)
    expected = co.dual_max_pool.definition.reference(image, kernel)
    outs = [np.empty_like(part) for part in expected]
    calls: list[peers.Call] = [
        partial(co.dual_max_pool, image, kernel, out=outs),
        peers.halide_pool(image, kernel, outs, co.get_num_threads()),
    ]
    for call in calls:
        for out in outs:
            out.fill(np.nan)
        call()
        for out, wanted, allowed in zip(outs, expected, (1e-4, 0, 0, 0, 0), strict=True):
            assert_matches(out, wanted, co.Tolerance(absolute=allowed))
    ours, theirs = race(calls, rounds)
    work = "dual_max_pool 512x512 by 7x7: speed over Halide"
    yield Row(work, theirs / ours, at_least=1.2, detail=milliseconds(ours=ours, Halide=theirs))


def flip(rounds: int) -> Iterator[Row]:
    x = _random(32, 3, 224, 224)
    out = np.empty_like(x)
    copy = peers.threaded_copy(x, out, co.get_num_threads())
    for axes in (c for count in range(1, 5) for c in itertools.combinations(range(4), count)):
        call = partial(co.flip, x, axes, out=out)
        assert_matches(call(), np.flip(x, axes))
        ours, theirs = race([call, copy], rounds)
        work = f"flip float32 [32, 3, 224, 224] along {list(axes)}: time over a copy"
        yield Row(work, ours / theirs, at_most=1.1, detail=milliseconds(ours=ours, copy=theirs))


def flip_images(rounds: int) -> Iterator[Row]:
    images = np.random.default_rng(0).integers(0, 256, (32, 224, 224, 3), np.uint8)
    for axis, name in ((2, "W"), (3, "the channels")):
        calls: list[peers.Call] = [partial(co.flip, images, axis), peers.flip(images, axis)]
        for call in calls:
            assert_matches(np.asarray(call()), np.flip(images, axis))
        ours, theirs = race(calls, rounds)
        work = f"flip uint8 [32, 224, 224, 3] along {name}: speed over torch.flip"
        yield Row(work, theirs / ours, at_least=3, detail=milliseconds(ours=ours, torch=theirs))


def swish(rounds: int) -> Iterator[Row]:
    @co.operator(reference=lambda x, *, beta=1.0: x / (1 + np.exp(-beta * x)))
    def swish(x: te.Tensor, *, beta: float = 1.0) -> te.Tensor:
        return te.compute(x.shape, lambda *i: x[i] / (1 + te.exp(-beta * x[i])))

    for rows in (256, 4096):
        x = _random(rows, 1024)
        calls: list[peers.Call] = [partial(swish, x), peers.compiled(peers.swish, x)]
        for call in calls:
            assert_matches(np.asarray(call()), swish.definition.reference(x), co.Tolerance(1e-5))
        ours, theirs = race(calls, rounds)
        work = f"a user's swish [{rows}, 1024]: speed over torch.compile"
        yield Row(work, theirs / ours, at_least=1, detail=milliseconds(ours=ours, torch=theirs))
