"""Generated kernels on an NVIDIA GPU, against a copy, and against PyTorch with its cuBLAS and cuDNN.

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
from compiler_ops.benchmarks.inputs import floats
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

_PRODUCTS = [
    *(("float16", side, side, side) for side in (1024, 4096, 4097, 8192)),
    *((dtype, 4096, 4096, 4096) for dtype in ("bfloat16", "int8")),
    *(("float16", rows, 4096, 11008) for rows in (1, 8)),
    *((dtype, 64, 65536, 64) for dtype in ("float16", "float32")),
]
"""A dtype, and the rows, terms and columns."""
_IMAGES, _FILTERS = (32, 128, 28, 28), (128, 128, 3, 3)
_ATTENTIONS = [
    ("float16", 32, 4096, 4096, 64),
    ("float16", 32, 4096, 4096, 128),
    ("float32", 32, 1024, 1024, 64),
    ("float16", 8, 1, 32768, 128),
]
"""A dtype, the heads of the keys, the two lengths and the width. The queries have 32 heads."""


def _name(kind: str, case: Sequence[Any]) -> str:
    return "_".join(map(str, (kind, *case)))


def _product_specs(dtype: str, rows: int, terms: int, columns: int) -> list[co.Spec]:
    return [co.Spec((rows, terms), dtype), co.Spec((terms, columns), dtype)]


def _attention_specs(dtype: str, heads: int, queries: int, keys: int, width: int) -> list[co.Spec]:
    return [co.Spec((1, 32, queries, width), dtype), *[co.Spec((1, heads, keys, width), dtype)] * 2]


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
    **{_name("product", case): ("matmul", *_product_specs(*case)) for case in _PRODUCTS},
    "convolution": (
        "conv2d",
        co.Spec(_IMAGES, "float16"),
        co.Spec(_FILTERS, "float16"),
        (1, 1),
        (1, 1),
    ),
    **{_name("attention", case): ("attention", *_attention_specs(*case)) for case in _ATTENTIONS},
}
"""Each is an operator's name and its arguments."""


def compiled(name: str, target: str = "cuda") -> Any:
    operator, *arguments = PROGRAMS[name]
    is_causal = operator == "attention" and arguments[0].shape[-2] > 1
    return getattr(co, operator).compile(
        *arguments, target=target, **{"causal": True} if is_causal else {}
    )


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
    x = _on_gpu(floats(*FLIP_SHAPE))
    for name, axes in _FLIP_AXES.items():
        call = partial(programs(name), x)
        assert_close(call()[0], torch.flip(x, axes), rtol=0, atol=0)
        ours, copy, theirs = race([call, _copy_of(2 * x.nbytes), partial(torch.flip, x, axes)])
        work = f"flip float32 {list(x.shape)} along {list(axes)}: bandwidth over a copy's"
        detail = milliseconds(ours=ours, copy=copy, torch=theirs)
        yield Row(work, copy / ours, at_least=0.85, detail=detail)


def focal_loss(programs: Programs) -> Iterator[Row]:
    for rows in FOCAL_ROWS:
        values = 3 * floats(rows, 80), np.random.default_rng(0).integers(0, 81, rows)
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
        values = floats(side, side), floats(7, 7)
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


def products(programs: Programs) -> Iterator[Row]:
    for case in _PRODUCTS:
        a, b = map(_whole_numbers, _product_specs(*case))
        call = partial(programs(_name("product", case)), a, b)
        # cuBLAS's fast kernels for int8 want the second operand by columns.
        peer = (
            partial(torch._int_mm, a, b.T.contiguous().T)
            if case[0] == "int8"
            else partial(torch.mm, a, b)
        )
        (found,) = call()
        assert_close(found, (a.double() @ b.double()).to(found.dtype), rtol=0, atol=0)
        yield _speed(f"{case[0]} {list(a.shape)} by {list(b.shape)}", "cuBLAS", call, peer)
    x, w = (_whole_numbers(co.Spec(shape, "float16")) for shape in (_IMAGES, _FILTERS))
    call = partial(programs("convolution"), x, w)
    assert_close(call()[0], F.conv2d(x.double(), w.double(), padding=1).half(), rtol=0, atol=1e-6)
    yield _speed(
        f"float16 3x3 convolution of {list(x.shape)}",
        "cuDNN",
        call,
        partial(F.conv2d, x, w, padding=1),
    )


def attention(programs: Programs) -> Iterator[Row]:
    for case in _ATTENTIONS:
        random, dtype = np.random.default_rng(0), getattr(torch, case[0])
        values = (random.standard_normal(x.shape, np.float32) for x in _attention_specs(*case))
        q, k, v = (_on_gpu(x).to(dtype) for x in values)
        call = partial(programs(_name("attention", case)), q, k, v)
        peer = partial(
            F.scaled_dot_product_attention, q, k, v, is_causal=case[2] > 1, enable_gqa=case[1] < 32
        )
        tolerance = 1e-5 if case[0] == "float32" else 2e-3
        assert_close(call()[0], peer(), rtol=tolerance, atol=tolerance)
        work = f"{case[0]} attention of {list(q.shape)} on {list(k.shape)}"
        yield _speed(work, "scaled_dot_product_attention", call, peer)


def _speed(work: str, rival: str, call: Call, peer: Call) -> Row:
    peer()  # Its first call picks an algorithm.
    ours, theirs = race([call, peer])
    detail = milliseconds(ours=ours, torch=theirs)
    return Row(f"{work}: speed over {rival}", theirs / ours, at_least=0.6, detail=detail)


def _whole_numbers(spec: co.Spec) -> Any:
    """Their products and sums are exact."""
    values = np.random.default_rng(spec.shape).integers(-2, 3, spec.shape, np.int8)
    return _on_gpu(values).to(getattr(torch, spec.dtype))


def host_time(programs: Programs) -> Iterator[Row]:
    """What `race` leaves out."""
    x, seconds = _on_gpu(floats(8, 8)), []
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

    groups = flip, focal_loss, dual_max_pool, products, attention, host_time
    rows = [row for group in groups for row in group(programs)]
    print(f"{device}; torch {torch.__version__}\n\n{table(rows)}")


if __name__ == "__main__":
    main()
