"""Generated products and attention: what nvcc makes of them, and their bank conflicts on the simulator.

Run it from a checkout: python -m compiler_ops.benchmarks.cuda_matrices
The machine code is that of the full sizes. The simulator runs the same tiles on smaller arrays.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, table
from compiler_ops.targets import get_target
from compiler_ops.targets.cuda.machine_code import compiled_functions

Work = Callable[[co.NetBuilder, int], Any]
"""Builds a graph whose long axes have that length."""

FULL_SIZE, _SIMULATED_SIZE = 4096, 256
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5}


def _inputs(builder: co.NetBuilder, dtype: str, *shapes: tuple[int, ...]) -> list[Any]:
    return [builder.create_input(dtype, shape, f"{dtype}_{n}") for n, shape in enumerate(shapes)]


def _square(dtype: str, transposed: bool = False, more: int = 0) -> Work:
    return lambda net, n: net.matmul(
        *_inputs(net, dtype, *[(n + more,) * 2] * 2), False, transposed
    )


def _dequantised(rows: int | None) -> Work:
    def work(net: co.NetBuilder, n: int) -> Any:
        x, scale = _inputs(net, "float16", (rows or n, n), (n,))
        (weights,) = _inputs(net, "int8", (n, n))
        return net.relu(net.matmul(x, net.multiply(net.cast(weights, "float16"), scale)))

    return work


def _convolution(layout: str) -> Work:
    def work(net: co.NetBuilder, n: int) -> Any:
        image = (n // 128, 128, 28, 28) if layout == "NCHW" else (n // 128, 28, 28, 128)
        return net.conv2d(
            *_inputs(net, "float16", image, (128, 128, 3, 3)), paddings=(1, 1), data_format=layout
        )

    return work


def _attention(dtype: str, width: int, queries: int | None = None) -> Work:
    def work(net: co.NetBuilder, n: int) -> Any:
        cache = (n // 256, 2, n, width)
        inputs = _inputs(net, dtype, (n // 256, 8, queries or n, width), cache, cache)
        return net.attention(*inputs, causal=queries is None)

    return work


WORKS: dict[str, Work] = {
    "float16 square": _square("float16"),
    "float16 square, odd": _square("float16", more=1),
    "bfloat16 square, transposed": _square("bfloat16", True),
    "int8 square": _square("int8"),
    "TF32 square": _square("float32"),
    "float16 by dequantised int8, relu": _dequantised(None),
    "8 rows by dequantised int8, relu": _dequantised(8),
    "float16 3x3 convolution, NCHW": _convolution("NCHW"),
    "float16 3x3 convolution, NHWC": _convolution("NHWC"),
    "float16 causal attention, width 64": _attention("float16", 64),
    "bfloat16 causal attention, width 128": _attention("bfloat16", 128),
    "float16 decoding, width 128": _attention("float16", 128, 1),
    "float32 causal attention, width 64": _attention("float32", 64),
}


def compiled(name: str, size: int, target: str, **options: Any) -> Any:
    builder = co.NetBuilder("net")
    WORKS[name](builder, size)
    prefer = "fast" if name.startswith("TF32") and target != "cpu" else "high_precision"
    return builder.build().compile(target, prefer=prefer, **options)


def check_data(name: str, size: int) -> tuple[list[np.ndarray], np.ndarray, float]:
    """Inputs, the CPU's result and a tolerance. The inputs are small whole numbers, so a product is exact."""
    on_cpu, random = compiled(name, size, "cpu"), np.random.default_rng(0)
    specs = [x.spec for x in on_cpu.inputs]
    arrays = [random.integers(-2, 3, x.shape).astype(co.dtypes.NUMPY[x.dtype]) for x in specs]
    is_exact = "attention" not in name and "decoding" not in name
    return arrays, on_cpu(*arrays)[0], 0 if is_exact else _TOLERANCES[name.split()[0]]


def conflicts_of(name: str) -> int:
    """Of a call whose results agree with the CPU's."""
    exe = compiled(name, _SIMULATED_SIZE, "cuda+sim", knobs={"blocks": 1})
    (arrays, expected, tolerance), results = check_data(name, _SIMULATED_SIZE), list[np.ndarray]()
    counters = get_target("cuda+sim").profile(lambda: results.extend(exe(*arrays)))
    np.testing.assert_allclose(
        results[0].astype(float), expected.astype(float), tolerance, tolerance
    )
    return int(counters.bank_conflicts)


def rows() -> Iterator[Row]:
    for name in WORKS:
        source = compiled(name, FULL_SIZE, "cuda").source()
        by_arch = [compiled_functions(source, capability) for capability in (80, 90)]
        main = max(by_arch[0].values(), key=lambda function: function.registers)
        loop = main.main_loop
        detail = (
            f"{main.registers} registers; {loop['HMMA'] + loop['IMMA']} HMMA or IMMA and "
            f"{loop['FFMA']} FFMA among the main loop's {loop.total()} instructions"
        )
        spilled = sum(function.spilled_bytes for each in by_arch for function in each.values())
        yield Row(f"{name}: spills", spilled, at_most=0, unit="bytes", detail=detail)
        yield Row(f"{name}: bank conflicts", conflicts_of(name), at_most=0, unit="passes")


if __name__ == "__main__":
    print(table(list(rows())))
