"""The operators on boxes, which PyTorch lacks, against torchvision's own kernels."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.errors import UnsupportedError
from compiler_ops.testing.workloads import assert_agrees

_random = np.random.default_rng(0)


def _boxes(count: int, side: int) -> np.ndarray:
    starts, sides = _random.uniform(0, 0.7, (count, 2)), _random.uniform(0.03, 0.3, (count, 2))
    return (side * np.hstack([starts, starts + sides])).astype(np.float32)


def _calls() -> Iterator[tuple[co.Operator, co.Sample]]:
    for shape, count, options in (
        ((2, 256, 50, 50), 256, {"output_size": 7, "sampling_ratio": 2, "aligned": True}),
        ((1, 256, 100, 100), 100, {"output_size": 14}),
    ):
        images = _random.integers(0, shape[0], (count, 1)).astype(np.float32)
        boxes = np.hstack([images, _boxes(count, shape[-1])])
        yield co.roi_align, co.Sample(_random.standard_normal(shape, np.float32), boxes, **options)
    for count, threshold in ((1000, 0.5), (6000, 0.7)):
        scores = _random.permutation(count).astype(np.float32)
        yield co.nms, co.Sample(_boxes(count, 800), scores, iou_threshold=threshold)


def speed(rounds: int) -> Iterator[Row]:
    if importlib.util.find_spec("torchvision") is None:
        raise UnsupportedError("the group boxes needs torchvision; pip install torchvision")
    peers = importlib.import_module("torchvision.ops")
    for operator, sample in _calls():
        ours = partial(operator.compile(*sample.args, **sample.kwargs), *sample.args)
        tensors = map(torch.from_numpy, sample.args)
        theirs = partial(getattr(peers, operator.name), *tensors, **sample.kwargs)
        assert_agrees(operator, ours(), theirs())
        own, other = race([ours, theirs], rounds)
        work = f"{operator.name}{sample}: speed over torchvision"
        yield Row(work, other / own, at_least=1, detail=milliseconds(ours=own, torchvision=other))
