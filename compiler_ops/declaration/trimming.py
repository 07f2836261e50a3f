"""`co.trimmed`: a result whose number of rows depends on data.

Kernels and graphs know only a padded tensor and a count. The rows are cut as a call returns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, literal, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.targets.execution_plan import Trims, cut_rows


@dataclass(frozen=True)
class Trimmed:
    padded: te.Tensor
    count: te.Tensor


def trimmed(tensor: te.Tensor, count: Any) -> Any:
    """For a declaration to return: the first `count` rows of `tensor`, which may be data.

    `count` is an integer expression or a 0-d tensor, and is kept between 0 and the number of rows.
    """
    if not isinstance(tensor, te.Tensor) or not tensor.ndim:
        raise arguments.refuse("co.trimmed: tensor", tensor, "a tensor with an axis")
    value = count() if isinstance(count, te.Tensor) and not count.ndim else count
    value = index(value) if isinstance(value, int) else value
    if not isinstance(value, ir.Expr) or dtype_of(value) not in dtypes.INTEGERS:
        raise arguments.refuse("co.trimmed: count", count, "an integer, or a 0-d tensor of one")
    rows = te.compute(
        (), lambda: te.max(te.min(value.astype("int64"), tensor.shape[0]), 0), "count"
    )

    def element(*i: ir.Expr) -> ir.Expr:
        return tirx.Select(i[0] < rows(), tensor(*i), literal(0, str(tensor.dtype)))

    return Trimmed(te.compute(tensor.shape, element, "trimmed"), rows)


@dataclass(frozen=True)
class Trimming:
    """Packs results that are followed by the counts of some."""

    pack: Callable[[Sequence[Any]], Any]
    trims: Trims

    def __call__(self, results: Sequence[Any]) -> Any:
        return self.pack(cut_rows(results, self.trims))


def with_counts_last(results: Sequence[Any]) -> tuple[list[te.Tensor], Trims]:
    cut = {n: x.count for n, x in enumerate(results) if isinstance(x, Trimmed)}
    tensors = [x.padded if isinstance(x, Trimmed) else x for x in results]
    return [*tensors, *cut.values()], tuple(cut)
