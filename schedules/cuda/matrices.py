"""The schedules for products that gain from more than `register_tiles` gives."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast

from compiler_ops._tvm import dtype_of, find_all, s_tir, tirx
from compiler_ops.schedules.candidate import (
    DEFAULT_PRIORITY,
    Decline,
    Knob,
    Workload,
    default_schedule,
)
from compiler_ops.schedules.cuda.defaults import schedule_the_rest
from compiler_ops.schedules.cuda.products.engines import MultiplyAdds
from compiler_ops.schedules.cuda.products.one_row import streamed_product
from compiler_ops.schedules.cuda.products.pipeline import tiled_product
from compiler_ops.schedules.cuda.products.plan import Settings, open_side_of
from compiler_ops.schedules.cuda.products.primitive import replace_products
from compiler_ops.schedules.cuda.products.reading import Product, tensor_cores_for
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.pattern import STAGE_PATTERN, TOTAL_DTYPE, Pattern
from compiler_ops.schedules.products import factors_of, span
from compiler_ops.schedules.stages import inline_maps
from compiler_ops.targets.cuda.chips import find_gpu
from compiler_ops.targets.cuda.target import CudaTarget

TENSOR_CORES = "the tensor cores"
MATRICES = (Pattern.CONTRACTION, Pattern.WINDOW)
_ROWS = (Pattern.REDUCTION, Pattern.CONTRACTION)
_LONG_SUM = 1024
_FEW_RESULTS = 128 * 64 * 64
_TILE_KNOBS = {
    "rows": Knob(128, (16, 32, 64, 128, 256)),
    "columns": Knob(128, (16, 32, 64, 128, 256)),
    "depth_bytes": Knob(128, (64, 128)),
    "stages": Knob(4, (2, 3, 4, 5)),
    "blocks": Knob(108, (1, 54, 108, 216, 432)),
}
_RESERVED_BYTES = 512
_SHARED_ON_SM_86 = 99 * 1024
"""Code for sm_80 also runs on sm_86, which has no more than this."""


def shared_limit(workload: Workload) -> int:
    target = cast(CudaTarget, workload.target)
    return _SHARED_ON_SM_86 if target.arch == "sm_80" else target.max_shared_bytes


def _settings(workload: Workload, knobs: Mapping[str, int]) -> Settings:
    values = {name: knobs.get(name, knob.default) for name, knob in _TILE_KNOBS.items()}
    limit, chip = shared_limit(workload), find_gpu(workload.target.name)
    for_two = min(limit, chip.max_shared_bytes // 2 - _RESERVED_BYTES)
    return Settings(**values, shared_bytes=limit, shared_for_two=for_two)


def on_tensor_cores(
    workload: Workload, knobs: Mapping[str, int], product: Product
) -> list[tirx.Stmt]:
    _require_matrices(product)
    engine = tensor_cores_for(product.operands, dtype_of(product.total), workload)
    if engine.dtypes[0] == "float32":
        note("its factors are rounded to TF32")
    return tiled_product(product, engine, _settings(workload, knobs))


def _has_products(kinds: Collection[Pattern], workload: Workload) -> bool | str:
    blocks = find_all(workload.function.body, s_tir.SBlock)
    return (
        any(
            x.annotations.get(STAGE_PATTERN) in kinds and factors_of(x, is_wide=True)
            for x in blocks
        )
        or "it has no sum of products"
    )


def _for_products(kinds: Collection[Pattern], rank: int, **options: Any) -> Callable[..., object]:
    when = functools.partial(_has_products, kinds)
    # Among other stages, a row's sum is better left in the one launch of `fused_rows`.
    patterns = tuple(kinds) if Pattern.REDUCTION in kinds else (*kinds, Pattern.OPAQUE)
    return default_schedule(
        "cuda", patterns=patterns, priority=DEFAULT_PRIORITY + rank, when=when, **options
    )


def _schedule(
    sch: s_tir.Schedule, kinds: Collection[Pattern], write: Callable[[Product], list[tirx.Stmt]]
) -> None:
    inline_maps(sch)
    schedule_the_rest(sch, replace_products(sch, kinds, write))


def _was_widened(workload: Workload, product: Product) -> bool:
    """Whether the wide total is the compiler's own, which short runs of terms can do without."""
    blocks = find_all(workload.declared().function.body, s_tir.SBlock) if workload.declared else []
    return any(x.name_hint == product.name and TOTAL_DTYPE in x.annotations for x in blocks)


def _require_matrices(product: Product) -> None:
    if not product.rows or not product.columns:
        raise Decline("its operands are not both matrices")


@_for_products(MATRICES, 4, knobs=_TILE_KNOBS, matrix_unit=TENSOR_CORES)
def tensor_core_tiles(sch: s_tir.Schedule, workload: Workload, **knobs: int) -> None:
    """Warps multiply swizzled shared tiles on the tensor cores, as asynchronous copies bring the next."""
    _schedule(sch, MATRICES, functools.partial(on_tensor_cores, workload, knobs))


@_for_products(
    _ROWS, 3, knobs={"threads": (256, 128), "blocks": Knob(864, (1, 108, 216, 432, 864))}
)
def streamed_rows(sch: s_tir.Schedule, workload: Workload, threads: int, blocks: int) -> None:
    """A matrix by one row or a few, at the speed of memory."""

    def write(product: Product) -> list[tirx.Stmt]:
        if dtype_of(product.total) != dtype_of(product.operands[0]) and not _was_widened(
            workload, product
        ):
            raise Decline("it asks for each product to be added in float64")
        launches = streamed_product(product, threads, blocks)
        if not product.rows or not product.columns:
            note("the matrix unit is not used: with one row, reading the matrix takes all the time")
        return launches

    _schedule(sch, _ROWS, write)


@_for_products(MATRICES, 2, knobs=_TILE_KNOBS)
def split_tiles(sch: s_tir.Schedule, workload: Workload, **knobs: int) -> None:
    """Few results of a long sum: blocks share the terms, and multiply with no tensor core."""

    def write(product: Product) -> list[tirx.Stmt]:
        _require_matrices(product)
        dtype = dtype_of(product.total)
        if dtype not in ("float32", "float64", "int32") or dtype != dtype_of(product.operands[0]):
            raise Decline(f"it adds products of {dtype_of(product.operands[0])} in {dtype}")
        results = span((*product.batch, *product.rows, *product.columns))
        if open_side_of(product) is None and (
            span(product.terms) < _LONG_SUM or results > _FEW_RESULTS
        ):
            raise Decline("its sums are short, or are enough to fill a GPU")
        return tiled_product(product, MultiplyAdds((dtype, dtype)), _settings(workload, knobs))

    _schedule(sch, MATRICES, write)
