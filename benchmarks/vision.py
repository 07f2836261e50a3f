"""The operators on images and boxes, against PyTorch's and torchvision's own kernels."""

import importlib.util
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.errors import UnsupportedError
from compiler_ops.testing import assert_matches

Shape = tuple[int, ...]
_random = np.random.default_rng(0)


@dataclass(frozen=True)
class Work:
    """`ours` is an operator, whose `options` follow the arrays. `theirs` takes tensors."""

    name: str
    arrays: Callable[[], Sequence[np.ndarray]]
    ours: Any
    options: dict[str, Any]
    theirs: Callable[..., Any]

    def calls(self) -> list[Callable[[], Any]]:
        """Ours and the peer's, once their results agree."""
        arrays = self.arrays()
        ours = partial(self.ours.compile(*arrays, **self.options), *arrays)
        theirs = partial(self.theirs, *map(torch.from_numpy, arrays))
        for found, wanted in zip(ours(), map(np.asarray, as_tuple(theirs())), strict=True):
            assert_matches(found, wanted, co.Tolerance(absolute=1e-4 * np.abs(wanted).max()))
        return [ours, theirs]


def _normal(*shapes: Shape) -> Callable[[], list[np.ndarray]]:
    return lambda: [_random.standard_normal(shape, np.float32) for shape in shapes]


def _named(name: str, shapes: Sequence[Shape], options: dict[str, Any]) -> str:
    return " ".join(
        [name, *(str(list(s)) for s in shapes), *(f"{k}={v}" for k, v in options.items())]
    )


def _plain(ours: Any, theirs: Callable[..., Any], shape: Shape, **options: Any) -> Work:
    return Work(
        _named(ours.name, [shape], options),
        _normal(shape),
        ours,
        options,
        partial(theirs, **options),
    )


def _convolution(x: Shape, w: Shape, **options: Any) -> Work:
    own = dict(options)
    is_transposed = own.pop("transposed", False)
    theirs = getattr(F, f"conv{'_transpose' * is_transposed}{len(x) - 2}d")
    outputs = w[1] * own.get("groups", 1) if is_transposed else w[0]
    name = _named("convolution", [x, w], options)
    return Work(name, _normal(x, w, (outputs,)), co.convolution, options, partial(theirs, **own))


def _backward(x: Shape, w: Shape, stride: int = 1, padding: int = 0, groups: int = 1) -> Work:
    options = {"stride": stride, "padding": padding, "groups": groups}
    y = co.convolution.infer(co.Spec(x, "float32"), co.Spec(w, "float32"), **options).shape
    geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], groups

    def theirs(x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> Any:
        return torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, [True, True, False])[
            :2
        ]

    name = _named("grad(convolution)", [x, w], options)
    return Work(name, _normal(x, w, y), co.grad(co.convolution), options, theirs)


def _resize(shape: Shape, size: Any, mode: str, **options: Any) -> Work:
    ours = {"out_shape": size, "mode": mode, **options}
    theirs = partial(F.interpolate, size=size, mode=mode, **options)
    return Work(_named("resize", [shape], ours), _normal(shape), co.resize, ours, theirs)


def _grid_sample(shape: Shape, **options: Any) -> Work:
    def arrays() -> list[np.ndarray]:
        """A warp: each point is near its own pixel."""
        lines = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[2:]), indexing="ij")
        noise = _random.normal(0, 0.03, (shape[0], *shape[2:], len(lines)))
        return [*_normal(shape)(), (np.stack(lines[::-1], -1) + noise).astype(np.float32)]

    theirs = partial(F.grid_sample, align_corners=False, **options)
    return Work(_named("grid_sample", [shape], options), arrays, co.grid_sample, options, theirs)


def _group_norm(shape: Shape, groups: int) -> Work:
    options, arrays = {"num_groups": groups}, _normal(shape, shape[1:2], shape[1:2])
    name = _named("group_norm", [shape], options)
    return Work(
        name, arrays, co.group_norm, options, lambda x, *both: F.group_norm(x, groups, *both)
    )


def _boxes(count: int, side: int) -> np.ndarray:
    starts, sides = _random.uniform(0, 0.7, (count, 2)), _random.uniform(0.03, 0.3, (count, 2))
    return (side * np.hstack([starts, starts + sides])).astype(np.float32)


def convolutions() -> list[Work]:
    return [
        _convolution((8, 64, 56, 56), (64, 64, 3, 3), padding=1),
        _convolution((8, 256, 14, 14), (256, 256, 3, 3), padding=1),
        _convolution((8, 128, 28, 28), (256, 128, 3, 3), stride=2, padding=1),
        _convolution((4, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
        _convolution((8, 256, 28, 28), (128, 256, 1, 1)),
        _convolution((8, 96, 56, 56), (96, 1, 7, 7), padding=3, groups=96),
        _convolution((8, 128, 1000), (128, 128, 5), padding=2),
        _convolution((2, 32, 16, 32, 32), (32, 32, 3, 3, 3), padding=1),
        _convolution((8, 128, 32, 32), (128, 64, 4, 4), stride=2, padding=1, transposed=True),
        _convolution(
            (8, 64, 32, 32), (64, 32, 3, 3), stride=2, padding=1, output_padding=1, transposed=True
        ),
        _convolution((4, 192, 14, 14), (192, 3, 16, 16), stride=16, transposed=True),
        _convolution((2, 128, 400), (128, 64, 16), stride=8, padding=4, transposed=True),
    ]


def gradients() -> list[Work]:
    return [
        _backward((8, 64, 56, 56), (64, 64, 3, 3), padding=1),
        _backward((8, 256, 14, 14), (256, 256, 3, 3), padding=1),
        _backward((8, 64, 56, 56), (128, 64, 3, 3), stride=2, padding=1),
        _backward((8, 256, 28, 28), (128, 256, 1, 1)),
        _backward((4, 3, 224, 224), (192, 3, 16, 16), stride=16),
    ]


def layers() -> list[Work]:
    halving = {"kernel_size": 3, "stride": 2, "padding": 1}
    return [
        _plain(co.max_pool, F.max_pool1d, (16, 128, 2000), **halving),
        _plain(co.max_pool, F.max_pool2d, (8, 64, 112, 112), **halving),
        _plain(co.max_pool, F.max_pool2d, (8, 64, 56, 56), kernel_size=2, return_indices=True),
        _plain(co.max_pool, F.max_pool3d, (2, 32, 16, 56, 56), kernel_size=2),
        _plain(co.avg_pool, F.avg_pool2d, (8, 192, 35, 35), kernel_size=3, stride=1, padding=1),
        _plain(co.avg_pool, F.avg_pool3d, (2, 32, 16, 56, 56), **halving),
        _plain(co.adaptive_avg_pool, F.adaptive_avg_pool2d, (4, 256, 50, 50), output_size=7),
        _plain(co.adaptive_max_pool, F.adaptive_max_pool2d, (4, 256, 50, 50), output_size=7),
        _resize((4, 64, 56, 56), 112, "nearest"),
        _resize((4, 64, 56, 56), 112, "bilinear"),
        _resize((4, 21, 65, 65), 257, "bilinear", align_corners=True),
        _resize((8, 3, 480, 640), 224, "bilinear"),
        _resize((8, 3, 480, 640), 224, "bicubic", antialias=True),
        _resize((4, 3, 224, 224), 384, "bicubic"),
        _resize((2, 16, 16, 32, 32), (32, 64, 64), "trilinear"),
        _grid_sample((4, 64, 64, 64)),
        _grid_sample((4, 3, 256, 256), padding_mode="border"),
        _grid_sample((4, 16, 64, 64), mode="bicubic"),
        _grid_sample((2, 8, 32, 32, 32)),
        _group_norm((2, 320, 64, 64), 32),
        _group_norm((16, 256, 14, 14), 32),
    ]


def on_boxes() -> list[Work]:
    from torchvision import ops  # type: ignore[import-not-found]

    def roi_align(shape: Shape, count: int, **options: Any) -> Work:
        def arrays() -> list[np.ndarray]:
            images = _random.integers(0, shape[0], (count, 1)).astype(np.float32)
            return [*_normal(shape)(), np.hstack([images, _boxes(count, shape[-1])])]

        name = _named("roi_align", [shape, (count, 5)], options)
        return Work(name, arrays, co.roi_align, options, partial(ops.roi_align, **options))

    def nms(count: int, threshold: float) -> Work:
        def arrays() -> list[np.ndarray]:
            return [_boxes(count, 800), _random.permutation(count).astype(np.float32)]

        options = {"iou_threshold": threshold}
        return Work(
            _named("nms", [(count, 4)], options),
            arrays,
            co.nms,
            options,
            partial(ops.nms, **options),
        )

    return [
        roi_align((2, 256, 50, 50), 256, output_size=7, sampling_ratio=2, aligned=True),
        roi_align((1, 256, 100, 100), 100, output_size=14),
        nms(1000, 0.5),
        nms(6000, 0.7),
    ]


def _rows(works: Sequence[Work], rounds: int, peer: str = "PyTorch") -> Iterator[Row]:
    for work in works:
        ours, theirs = race(work.calls(), min(rounds, 3))
        times = milliseconds(**{"ours": ours, peer: theirs})
        yield Row(f"{work.name}: speed over {peer}", theirs / ours, 1, detail=times)


def speed(rounds: int) -> Iterator[Row]:
    rows = [*_rows([*convolutions(), *layers()], rounds)]
    yield from rows
    mean = statistics.geometric_mean(row.figure for row in rows)
    yield Row(f"the geometric mean of those {len(rows)}", mean, at_least=1.5)


def boxes(rounds: int) -> Iterator[Row]:
    if importlib.util.find_spec("torchvision") is None:
        raise UnsupportedError("the group boxes needs torchvision; pip install torchvision")
    return _rows(on_boxes(), rounds, "torchvision")


def backward(rounds: int) -> Iterator[Row]:
    return _rows(gradients(), rounds)
