"""The simulator's tensor cores: wmma and inline PTX against NumPy, and a planted fault for each check."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from compiler_ops.targets.cuda.simulator import Call, Library, Program
from compiler_ops.targets.sim import KernelFault

SOURCE = (Path(__file__).parent / "kernels/matrices.cu").read_text()
RANDOM = np.random.default_rng(0)
BF16 = ml_dtypes.bfloat16
TYPES = {
    **{np.float16: "half", BF16: "nv_bfloat16", np.int8: "signed char", np.uint8: "unsigned char"},
    **{np.float32: "float", np.float64: "double", np.int32: "int"},
}
PRODUCTS = [
    ((16, 16, 16), np.float16, np.float32, "CC"),
    ((16, 16, 16), np.float16, np.float16, "FF"),
    ((32, 8, 16), BF16, np.float32, "CF"),
    ((8, 32, 16), np.float16, np.float32, "FC"),
    ((16, 16, 16), np.int8, np.int32, "CF"),
    ((32, 8, 16), np.uint8, np.int32, "FC"),
    ((16, 16, 8), np.float32, np.float32, "CC"),
    ((8, 8, 4), np.float64, np.float64, "CF"),
]
FAULTS = {
    "tile_past_the_end": "out-of-bounds",
    "tile_off_a_boundary": "misaligned",
    "odd_stride": "misaligned",
    "pointer_for_each_lane": "bad-argument",
    "half_a_warp": "bad-mask",
    "two_calls_in_a_warp": "bad-mask",
    "totals_never_filled": "uninitialised",
    "totals_never_computed": "uninitialised",
    "tile_partly_stored": "uninitialised",
    "totals_read_too_soon": "shared-race",
    "warps_store_one_tile": "global-race",
    "stage_not_awaited": "shared-race",
    "row_past_the_end": "out-of-bounds",
    "row_off_a_boundary": "misaligned",
    "row_refilled_too_soon": "shared-race",
    "unknown_instruction": "unsupported",
}
# Rows, terms, the factors' dtypes, and how many terms lie side by side in a register.
INSTRUCTIONS = {
    "mma_f16": (16, 16, np.float16, np.float16, 2),
    "mma_bf16": (16, 8, BF16, BF16, 2),
    "mma_tf32": (16, 8, np.float32, np.float32, 1),
    "mma_s8_u8": (16, 32, np.int8, np.uint8, 4),
    "mma_s8": (8, 16, np.int8, np.int8, 4),
}


def entry_of(shape, dtype, total, orders):
    layouts = [f"wmma::{'row' if order == 'C' else 'col'}_major" for order in orders]
    factor = "wmma::precision::tf32" if dtype is np.float32 else TYPES[dtype]
    return f"product<{', '.join([*map(str, shape), factor, TYPES[total], *layouts, TYPES[dtype]])}>"


@pytest.fixture(scope="module")
def run():
    entries = [
        *(entry_of(*x) for x in PRODUCTS),
        *FAULTS,
        *INSTRUCTIONS,
        "rows",
        "scalars",
        "skewed",
    ]
    module = Library(SOURCE, entries=entries, name="matrices.cu")
    return lambda entry, *args, block=32, **shape: module.run(
        [Call(entry, args, 1, block, **shape)]
    )


def small(shape, dtype):
    """Every product and sum of these is exact."""
    return RANDOM.integers(0 if dtype is np.uint8 else -9, 10, shape).astype(dtype)


def multiplied(run, case, a, b, c, by_columns=False, saturates=False):
    order, d = "F" if by_columns else "C", np.zeros(c.size, c.dtype)
    flat = [x.flatten(layout) for x, layout in zip((a, b, c), case[3] + order, strict=True)]
    run(entry_of(*case), *flat, d, np.bool_(by_columns), np.bool_(saturates))
    return d.reshape(c.shape, order=order)


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("case", PRODUCTS, ids=lambda case: entry_of(*case))
def test_wmma_multiplies_as_numpy_does(case, by_columns, run):
    (m, n, k), dtype, total, _ = case
    a, b, c = small((m, k), dtype), small((k, n), dtype), small((m, n), total)
    expected = a.astype(float) @ b.astype(float) + c
    np.testing.assert_array_equal(multiplied(run, case, a, b, c, by_columns), expected)


def test_an_integer_total_wraps_or_saturates(run):
    a, c = np.ones((16, 16), np.int8), np.full((16, 16), 2**31 - 6, np.int32)
    assert (multiplied(run, PRODUCTS[4], a, a, c) == 10 - 2**31).all()
    assert (multiplied(run, PRODUCTS[4], a, a, c, saturates=True) == 2**31 - 1).all()


def test_tf32_keeps_ten_bits_of_a_factor(run):
    x, one, zeros = (
        np.float32(1 + 3 * 2**-12),
        np.eye(16, dtype=np.float32),
        np.zeros((16, 16), np.float32),
    )
    rounded = multiplied(run, PRODUCTS[6], one[:, :8] * x, one[:8], zeros)
    cut_short = multiplied(run, PRODUCTS[6], one[:, :8], one[:8] * x, zeros)
    assert (rounded[0, 0], cut_short[0, 0]) == (1 + 2**-10, 1)


def registers(matrix, run):
    """Each lane's share: patches of 8 rows go down and then across, with four lanes to a row."""
    rows, columns = matrix.shape
    patches = matrix.reshape(rows // 8, 8, columns // run // 4, 4, run)
    return patches.transpose(1, 3, 2, 0, 4).reshape(32, -1)


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_mma_multiplies_as_numpy_does(name, run):
    m, k, first, second, side = INSTRUCTIONS[name]
    a, b = small((m, k), first), small((k, 8), second) * second(20 if second is np.uint8 else 1)
    c = small((m, 8), np.int32 if side == 4 else np.float32)

    def padded(held, words):
        held = np.ascontiguousarray(held).view(np.uint8)
        return np.pad(held, ((0, 0), (0, 4 * words - held.shape[1])))

    totals = padded(registers(c, 2), 4).view(c.dtype)
    run(name, padded(registers(a, side), 4), padded(registers(b.T, side), 2), totals)
    expected = registers(a.astype(float) @ b.astype(float) + c, 2)
    np.testing.assert_array_equal(totals[:, : m // 4], expected)


@pytest.mark.parametrize(("pitch", "conflicts"), [(8, 0), (64, 7 * 10), (72, 0), (32, 3 * 10)])
def test_copied_rows_are_loaded_as_matrices(pitch, conflicts, run):
    """The copy and the two loads make 4, 4 and 2 passes of 8 rows."""
    x, y = np.arange(1, 257, dtype=np.uint16).reshape(4, 8, 8), np.zeros((2, 32, 4, 2), np.uint16)
    counters = run("rows", x, y, np.int32(pitch), np.int32(4), shared_bytes=64 * pitch)
    x[3, 7, 2:] = 0
    np.testing.assert_array_equal(y[0], x.reshape(4, 32, 2).swapaxes(0, 1))
    np.testing.assert_array_equal(
        y[1, :, :2], x[:2].swapaxes(1, 2).reshape(2, 32, 2).swapaxes(0, 1)
    )
    assert counters.bank_conflicts == conflicts


def test_a_skew_spares_wmma_its_bank_conflicts(run):
    x = np.zeros(1, np.float16)
    assert [run("skewed", x, np.int32(pitch)).bank_conflicts for pitch in (64, 72)] == [4 * 7, 0]


def test_scalar_instructions(run):
    x, y = (
        np.float32([1 + 2**-11, -1 - 2**-11, -130, *RANDOM.normal(0, 9, 29)]),
        np.zeros((2, 32), np.float32),
    )
    run("scalars", x, y)
    assert list(y[0, :2]) == [1 + 2**-10, -1 - 2**-10] and y[1, 2] == 0
    np.testing.assert_array_equal(y[0, 3:], x[3:].astype(np.float16))  # It too has ten bits.
    np.testing.assert_allclose(y[1, 3:], np.exp2(x[3:]), rtol=1e-6)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault(name, run):
    x, y = np.ones(512, np.float16), np.zeros(512, np.float32)
    assert not run(name, x, y, np.bool_(True), block=64).findings
    with pytest.raises(KernelFault) as caught:
        run(name, x, y, np.bool_(False), block=64)
    (finding,) = caught.value.findings
    assert (finding.kind, finding.file) == (FAULTS[name], "matrices.cu")
    assert SOURCE.splitlines()[finding.line - 1].endswith(f"// {name}")
    assert name != "unknown_instruction" or "wgmma.fence.sync.aligned" in finding.message


HOST = """
#include <mma.h>
#include "copy.cuh"
__global__ void fills(float* y) {
  extern __shared__ float tile[];
  y[0] = tile[15000] = 7;
}
int main(int, char** words) {
  float* y;
  cudaMallocManaged(&y, 16);
  cudaFuncSetAttribute(fills, cudaFuncAttributePreferredSharedMemoryCarveout, 100);
  if (int bytes = atoi(words[1])) {
    if (cudaFuncSetAttribute(fills, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes)) return 1;
    if (bytes == 16) copies<<<1, 1>>>(y);
  }
  fills<<<1, 1, 60004>>>(y);
  return y[0];
}"""
HEADER = """#pragma once
__global__ void copies(float* y) {
  __shared__ float4 to;
  asm("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(&to)), "l"(y));
}"""


def test_a_program_must_ask_for_more_than_48_kib_and_for_no_more_than_its_chip_has(tmp_path):
    (tmp_path / "copy.cuh").write_text(HEADER)
    program = Program({"main.cu": HOST}, chip="cuda:sm_75", include=[tmp_path])
    assert (program.run(["60004"]).status, program.run(["65537"]).status) == (7, 1)
    for asked, message in {
        "0": "main.cu:16: launch-limit: .* until cudaFuncSetAttribute raises it is 49152",
        "60000": "launch-limit: .* allowed this kernel 60000",
        "16": "copy.cuh:4: unsupported: this form of cp.async needs sm_80",
    }.items():
        with pytest.raises(KernelFault, match=message):
            program.run([asked])
