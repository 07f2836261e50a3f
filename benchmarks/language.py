"""The operators of language models on the CPU, against PyTorch, and writes to a cache."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.runtime.arrays import to_torch
from compiler_ops.testing import assert_matches

_TOKEN = (8, 1, 128)
"""The heads of a cache, one position, and their width."""


class Race(NamedTuple):
    work: str
    ours: Callable[[], Any]
    peers: Sequence[Callable[[], Any]]
    """The first is exact enough to check ours against, and the fastest counts."""
    error: float = 1e-5
    """Allowed, as a share of the largest result."""


def _random(*shape: int, dtype: Any = torch.float32) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def _integers(high: int, *shape: int) -> torch.Tensor:
    return to_torch(np.random.default_rng(0).integers(0, high, shape))


def _compiled(operator: Any, *inputs: Any, **attributes: Any) -> Callable[[], Any]:
    """A call on tensors that allocates its result, as the peers do, with a kernel for these shapes."""
    tensors = inputs[0] if isinstance(inputs[0], list) else inputs
    return partial(operator.compile(*inputs, **attributes), *tensors)


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _error(dtype: Any) -> float:
    return 1e-5 if dtype == torch.float32 else 2e-2


def rms_norms() -> Iterator[Race]:
    for rows, width, dtype in (
        (512, 4096, torch.float32),
        (8192, 128, torch.float32),
        (512, 4096, torch.bfloat16),
    ):
        x, scale = _random(rows, width, dtype=dtype), _random(width, dtype=dtype)
        peer = partial(F.rms_norm, x, [width], scale, 1e-6)
        work = f"rms_norm, {rows} x {width} {_name(dtype)}"
        yield Race(work, _compiled(co.rms_norm, x, scale), [peer], _error(dtype))


def _rotated_halves(x: Any, cos: Any, sin: Any, positions: Any) -> Any:
    """As in Hugging Face's Llama, whose tables hold each number twice."""
    first, second = x.chunk(2, -1)
    return x * cos[positions] + torch.cat([-second, first], -1) * sin[positions]


def _rotated_pairs(x: Any, turns: Any, positions: Any) -> Any:
    """As in Meta's Llama: one product of complex numbers."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns[positions]).flatten(-2).type_as(x)


def ropes() -> Iterator[Race]:
    angles, positions = _random(2048, 64), _integers(2048, 512)
    for dtype in (torch.float32, torch.bfloat16):
        x, cos, sin = _random(32, 512, 128, dtype=dtype), angles.cos(), angles.sin()
        doubled = cos.repeat(1, 2).to(dtype), sin.repeat(1, 2).to(dtype)
        for interleaved, peer in (
            (False, partial(_rotated_halves, x, *doubled, positions)),
            (True, partial(_rotated_pairs, x, torch.complex(cos, sin), positions)),
        ):
            ours = _compiled(co.rope, x, cos, sin, positions, interleaved=interleaved)
            work = f"{'interleaved ' * interleaved}rope, 32 x 512 x 128 {_name(dtype)}"
            yield Race(work, ours, [peer], _error(dtype))


def cross_entropies() -> Iterator[Race]:
    for shape, smoothing in (
        ((128, 32000), 0.0),
        ((1024, 1000), 0.1),
        ((65536, 10), 0.0),
        ((4, 21, 128, 128), 0.0),
    ):
        given = _random(*shape), _integers(shape[1], shape[0], *shape[2:])
        ours = _compiled(co.cross_entropy, *given, label_smoothing=smoothing)
        work = f"cross_entropy, {' x '.join(map(str, shape))}{', smoothed' * (smoothing > 0)}"
        yield Race(work, ours, [partial(F.cross_entropy, *given, label_smoothing=smoothing)])


def einsums() -> Iterator[Race]:
    for equation, *shapes in (
        ("bqhd,bkhd->bhqk", (4, 256, 8, 64), (4, 256, 8, 64)),
        ("bhqk,bkhd->bqhd", (4, 8, 256, 256), (4, 256, 8, 64)),
        ("bn,anm,bm->ba", (128, 64), (32, 64, 64), (128, 64)),
        ("bij,bij->b", (64, 128, 256), (64, 128, 256)),
    ):
        operands = [_random(*shape) for shape in shapes]
        ours = _compiled(co.einsum, operands, equation=equation)
        yield Race(f"einsum {equation}", ours, [partial(torch.einsum, equation, *operands)])


def quantized_products() -> Iterator[Race]:
    """PyTorch's kernels get each dtype that they take. Ours gets their best one, bfloat16."""
    aten, kinds = torch.ops.aten, (torch.float32, torch.bfloat16, torch.float16)
    for columns, depth, bits, group in (
        (4096, 4096, 8, 4096),
        (1024, 1024, 8, 1024),
        (4096, 4096, 4, 128),
        (11008, 4096, 4, 32),
        (1024, 1024, 4, 64),
    ):
        x, numbers = _random(1, depth, dtype=torch.bfloat16), _integers(2**bits, columns, depth)
        scales = _random(columns, depth // group, dtype=torch.bfloat16)
        if bits == 8:
            weight = (numbers - 128).to(torch.int8)
            given = [(x.to(kind), weight, scales[:, 0].to(kind)) for kind in kinds]
            peers = [partial(aten._weight_int8pack_mm, *each) for each in given]
        else:
            weight = (numbers[:, ::2] | numbers[:, 1::2] << 4).to(torch.uint8)
            packed = aten._convert_weight_to_int4pack_for_cpu(numbers.int(), 1)
            pairs = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
            product = aten._weight_int4pack_mm_for_cpu
            peers = [partial(product, x.to(k), packed, group, pairs.to(k)) for k in kinds]
        ours = _compiled(co.quantized_matmul, x, weight, scales, bits=bits)
        work = f"quantized_matmul, one row, {columns} x {depth} int{bits} in groups of {group}"
        yield Race(work, ours, peers, 5e-3)


def speed(rounds: int) -> Iterator[Row]:
    ratios = []
    for races in (rms_norms, ropes, cross_entropies, einsums, quantized_products):
        for work, ours, peers, error in races():
            expected = peers[0]().float().numpy()
            close = co.Tolerance(absolute=error * float(np.abs(expected).max()))
            assert_matches(ours()[0].float().numpy(), expected, close)
            times = race(peers, 1) if peers[1:] else [0.0]
            own, other = race([ours, peers[times.index(min(times))]], rounds)
            ratios.append(other / own)
            detail = milliseconds(ours=own, PyTorch=other)
            yield Row(f"{work}: speed over PyTorch", other / own, at_least=1, detail=detail)
    yield Row("their geometric mean", statistics.geometric_mean(ratios), at_least=1.5)


def cache_writes(rounds: int) -> Iterator[Row]:
    token, position = _random(*_TOKEN).numpy(), np.array([37])
    small, large = (np.zeros((_TOKEN[0], n, _TOKEN[2]), np.float32) for n in (64, 32768))

    builder = co.NetBuilder("write")
    cache = builder.create_input("float32", (_TOKEN[0], "length", _TOKEN[2]))
    given = (builder.create_input(x.dtype, x.shape) for x in (token, position))
    builder.scatter_assign(cache, *given, axis=1, out=cache)
    graph = builder.build().compile()

    for name, write in (
        ("scatter_assign", lambda x: co.scatter_assign(x, token, position, 1, out=x)),
        ("slice_assign", lambda x: co.slice_assign(x, token, [1], [37], [38], out=x)),
        ("a graph", lambda x: graph(x, token, position)),
    ):
        for x in (small, large):
            x[:, 37] = 0
            write(x)
            assert_matches(x[:, 36:39], np.pad(token, [(0, 0), (1, 1), (0, 0)]), co.Tolerance())
        slow, quick = race([partial(write, large), partial(write, small)], rounds)
        work = f"a token into a cache of 134 MB, over one of 262 kB, by {name}"
        yield Row(work, slow / quick, at_most=1.5, detail=milliseconds(large=slow, small=quick))
