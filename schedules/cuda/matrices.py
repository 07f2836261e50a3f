"""The schedules for products that gain from more than `register_tiles` gives."""

import functools
from collections.abc import Callable, Collection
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
from compiler_ops.schedules.pattern import STAGE_PATTERN, Pattern
from compiler_ops.schedules.products import factors_of, span
from compiler_ops.schedules.stages import inline_maps
from compiler_ops.targets.cuda.target import CudaTarget

TENSOR_CORES = "the tensor cores"
_MATRICES = (Pattern.CONTRACTION, Pattern.WINDOW)
_ROWS = (Pattern.REDUCTION, Pattern.CONTRACTION)
_LONG_SUM = 1024
_FEW_RESULTS = 128 * 64 * 64
_TILE_KNOBS = {
    "rows": Knob(128, (16, 32, 64, 128, 256)),
    "columns": Knob(128, (16, 32, 64, 128, 256)),
    "depth_bytes": (128, 64),
    "stages": Knob(4, (2, 3, 4, 5)),
    "blocks": Knob(108, (1, 54, 108, 216, 432)),
}
_SHARED_ON_MOST_GPUS = 99 * 1024
"""Code for sm_80 also runs on sm_86, which has no more than this."""


def shared_limit(workload: Workload) -> int:
    target = cast(CudaTarget, workload.target)
    is_shared_with_others = target.arch == "sm_80"
    return _SHARED_ON_MOST_GPUS if is_shared_with_others else target.max_shared_bytes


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


def _require_matrices(product: Product) -> None:
    if not product.rows or not product.columns:
        raise Decline("its operands are not both matrices")


@_for_products(_MATRICES, 4, knobs=_TILE_KNOBS, matrix_unit=TENSOR_CORES)
def tensor_core_tiles(sch: s_tir.Schedule, workload: Workload, **knobs: int) -> None:
    """Warps multiply swizzled shared tiles on the tensor cores, as asynchronous copies bring the next."""

    def write(product: Product) -> list[tirx.Stmt]:
        _require_matrices(product)
        engine = tensor_cores_for(product.operands, dtype_of(product.total), workload)
        if engine.dtypes[0] == "float32":
            note("its factors are rounded to TF32")
        return tiled_product(
            product, engine, Settings(**knobs, shared_bytes=shared_limit(workload))
        )

    _schedule(sch, _MATRICES, write)


@_for_products(
    _ROWS, 3, knobs={"threads": (256, 128), "blocks": Knob(864, (1, 108, 216, 432, 864))}
)
def streamed_rows(sch: s_tir.Schedule, threads: int, blocks: int) -> None:
    """A matrix by one row or a few, at the speed of memory."""

    def write(product: Product) -> list[tirx.Stmt]:
        launches = streamed_product(product, threads, blocks)
        if not product.rows or not product.columns:
            note("the matrix unit is not used: with one row, reading the matrix takes all the time")
        return launches

    _schedule(sch, _ROWS, write)


@_for_products(_MATRICES, 2, knobs=_TILE_KNOBS)
def split_tiles(sch: s_tir.Schedule, workload: Workload, **knobs: int) -> None:
    """Few results of a long sum, in 32 bits: blocks share the terms, and multiply with no tensor core."""

    def write(product: Product) -> list[tirx.Stmt]:
        _require_matrices(product)
        if (dtype := dtype_of(product.total)) not in ("float32", "int32"):
            raise Decline(f"it adds in {dtype}")
        results = span((*product.batch, *product.rows, *product.columns))
        if open_side_of(product) is None and (
            span(product.terms) < _LONG_SUM or results > _FEW_RESULTS
        ):
            raise Decline("its sums are short, or are enough to fill a GPU")
        settings = Settings(**knobs, shared_bytes=shared_limit(workload))
        return tiled_product(product, MultiplyAdds((dtype, dtype)), settings)

    _schedule(sch, _MATRICES, write)
