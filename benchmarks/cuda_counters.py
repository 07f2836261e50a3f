"""Generated CUDA kernels against their targets, in the simulator's counts of memory traffic.

Run it from a checkout: python -m compiler_ops.benchmarks.cuda_counters
"""

from collections.abc import Iterator
from typing import Any

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, table
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.targets import get_target
from compiler_ops.targets.cuda.counters import Counters
from compiler_ops.testing.suite import assert_agrees

_TARGET = "cuda+sim"


def counted(operator: Any, sample: co.Sample) -> Counters:
    """The counters of a call whose results agree with the reference."""

    def call() -> None:
        results = as_tuple(operator(*sample.args, **sample.kwargs, target=_TARGET))
        expected = as_tuple(operator.definition.reference(*sample.args, **sample.kwargs))
        assert_agrees(operator, sample, results, expected)

    return get_target(_TARGET).profile(call)


def _sectors(operator: Any, sample: co.Sample) -> Row:
    counters = counted(operator, sample)
    work = f"{operator.name}{sample}: sectors moved over held"
    return Row(work, counters.sectors / counters.sectors_held, at_most=1.1, detail=counters.summary)


def rows() -> Iterator[Row]:
    make = co.Maker("float32")
    for axis in (0, 2, 3, None):
        yield _sectors(co.flip, co.Sample(make((32, 3, 224, 224)), axis=axis))
    for axis in (2, 3):
        yield _sectors(co.flip, co.Sample(co.Maker("uint8")((8, 224, 224, 3)), axis=axis))
    labels = make((34200,), 0, 80, "int64")
    for dtype in ("float32", "float16"):
        logits = co.Maker(dtype)((len(labels), 80))
        yield _sectors(co.focal_loss_sigmoid, co.Sample(logits, labels))
        yield _sectors(co.focal_loss_sigmoid, co.Sample(logits, labels, reduction="mean"))
        yield _sectors(co.focal_loss_sigmoid_backward, co.Sample(logits, labels))
    image = make((512, 512))
    counters = counted(co.dual_max_pool, co.Sample(image, make((7, 7))))
    reads = counters.arrays["image_0"].load_bytes / image.nbytes
    work = "dual_max_pool 512 x 512 by 7 x 7: loads of each pixel"
    yield Row(work, reads, at_most=2, detail=counters.summary)


if __name__ == "__main__":
    print(table(list(rows())))
