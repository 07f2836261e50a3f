"""Large calls of the products and solvers, and their peers."""

from functools import partial
from typing import Any

import numpy as np

from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Peer, Race, Workloads
from compiler_ops.operators.peers import tensor, torch


def _sides(draw: Draw) -> tuple[tuple[int, ...], int, int, int]:
    """The batch, rows, depth and columns of a square, a batched or a thin product."""
    draw.dtype = draw.among("float32", "float32", "float32", "float64")
    match draw.among("square", "square", "batched", "thin"):
        case "square":
            return (), draw.extent(100, 640), draw.extent(100, 640), draw.extent(100, 640)
        case "batched":
            batch = (draw.extent(8, 64),)
            return batch, draw.extent(32, 160), draw.extent(32, 128), draw.extent(32, 160)
    return (), draw.among(1, draw.extent(2, 16)), draw.extent(512, 2048), draw.extent(512, 2048)


def _matmul(draw: Draw) -> Race:
    batch, rows, depth, columns = _sides(draw)
    transposed = draw.among(False, True)
    x = draw((*batch, rows, depth))
    y = draw((*batch, columns, depth) if transposed else (*batch, depth, columns))
    peer = (lambda x, y: x @ y.mT) if transposed else lambda x, y: x @ y
    return Race(Sample(x, y, transpose_y=transposed), peer, peer)


def _mul(draw: Draw) -> Race:
    batch, rows, depth, columns = _sides(draw)
    x, y = draw((*batch, rows, depth)), draw((depth, columns))
    sample = Sample(x, y, x_num_col_dims=x.ndim - 1)
    return Race(sample, torch.matmul, lambda x, y: x.reshape(-1, depth) @ y)


def _einsum(draw: Draw) -> Race:
    equation = draw.among(
        "bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "bqk,bqk->b", "qd,hdk,qk->qh", "hqd,hkd->qk", "bq,bk->bqk"
    )  # fmt: skip
    bounds = {"b": (2, 6), "h": (4, 12), "q": (96, 256), "k": (96, 256), "d": (32, 96)}
    sizes = {letter: draw.extent(*bound) for letter, bound in bounds.items()}
    sizes["b"] *= 1 if "h" in equation else 8
    terms = equation.partition("->")[0].split(",")
    operands = [draw([sizes[letter] for letter in term], -1, 2) for term in terms]
    return Race(
        Sample(operands, equation=equation),
        lambda operands: torch.einsum(equation, *operands),
        lambda operands: np.einsum(equation, *operands, optimize=True),
    )


def _quantized(draw: Draw) -> Race:
    """PyTorch's kernels get each dtype that they take. Ours gets their best one, bfloat16.

    They get copies, as with AVX-512 they crash on memory that is aligned only as NumPy's is.
    """
    draw.dtype, bits, aten = "bfloat16", draw.among(4, 8), torch.ops.aten
    columns, depth = draw.extent(512, 4096, 64), draw.extent(512, 4096, 128)
    group = depth if bits == 8 else draw.among(32, 64, 128)
    x, scales = draw((draw.among(1, 1, 4), depth)), draw((columns, depth // group), 0.01, 0.02)
    numbers = draw.random.integers(2**bits, size=(columns, depth), dtype=np.uint8)
    if bits == 8:
        weight = numbers.view(np.int8)
        product, factors = aten._weight_int8pack_mm, tensor(scales)[:, 0].clone()
        fixed = [tensor(weight).clone()]
    else:
        weight = numbers[:, ::2] | numbers[:, 1::2] << 4
        product = aten._weight_int4pack_mm_for_cpu
        fixed = [aten._convert_weight_to_int4pack_for_cpu(tensor(numbers).int(), 1), group]
        factors = torch.stack([tensor(scales).T, torch.zeros_like(tensor(scales).T)], -1)

    def peer(kind: Any) -> Peer:
        given = tensor(x).to(kind, copy=True), *fixed, factors.to(kind).contiguous()
        return lambda *_: product(*given)

    kinds = torch.float32, torch.bfloat16, torch.float16
    return Race(Sample(x, weight, scales, bits=bits), list(map(peer, kinds)))


def _definite(draw: Draw) -> np.ndarray:
    """One matrix, or a batch of small ones."""
    draw.dtype = draw.among("float32", "float64")
    batch, side = draw.among(
        ((), draw.extent(128, 640)), ((draw.extent(32, 256),), draw.extent(8, 64))
    )
    root = draw((*batch, side, side), -1, 1)
    return root @ root.mT / side + np.eye(side, dtype=root.dtype)


def _cholesky(draw: Draw) -> Race:
    return Race(Sample(_definite(draw)), torch.linalg.cholesky, np.linalg.cholesky)


def _triangular_solve(draw: Draw) -> Race:
    a, upper = _definite(draw), draw.among(False, True)
    b = draw((*a.shape[:-1], draw.extent(1, a.shape[-1])))
    return Race(Sample(a, b, upper=upper), partial(torch.linalg.solve_triangular, upper=upper))


WORKLOADS: dict[str, Workloads] = {
    "matmul": _matmul,
    "mul": _mul,
    "einsum": _einsum,
    "quantized_matmul": _quantized,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
}
