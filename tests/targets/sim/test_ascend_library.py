"""Ascend C's high-level library, against NumPy."""
# The cases are tables, one to a line where they fit.
# ruff: noqa: E501

import math

import numpy as np
import pytest
from ascend_snippets import Cases, numbers

import compiler_ops as co
from compiler_ops.targets.sim import Kernel, KernelFault, Program

CASES = Cases()
case = CASES.case
F, F2 = numbers("float32", 512), numbers("float32", 512, seed=1)
X, Y = F.astype(float), F2.astype(float)
WORK = "work.ReinterpretCast<uint8_t>()"
CLOSE = {"tolerance": 1e-6}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


# fmt: off
ANYWHERE = {
    "Asinh": np.arcsinh, "Atan": np.arctan, "Ceil": np.ceil, "Cos": np.cos, "Cosh": np.cosh, "Erf": np.vectorize(math.erf),
    "Erfc": np.vectorize(math.erfc), "Floor": np.floor, "Frac": lambda x: np.modf(x)[0], "Round": np.rint, "Sigmoid": sigmoid,
    "Sign": np.sign, "Sin": np.sin, "Sinh": np.sinh, "Tan": np.tan, "Tanh": np.tanh, "Trunc": np.trunc, "Gelu": gelu,
    "FasterGelu": lambda x: x * sigmoid(1.702 * x), "Silu": lambda x: x * sigmoid(x),
}
WITHIN_ONE = {"Acos": np.arccos, "Asin": np.arcsin, "Atanh": np.arctanh}
ABOVE_ONE = {"Acosh": np.arccosh, "Lgamma": np.vectorize(math.lgamma), "Log": np.log, "Log2": np.log2, "Log10": np.log10}
for table, x in (ANYWHERE, np.r_[np.float32([2.5, 0]), F]), (WITHIN_ONE, F / 4), (ABOVE_ONE, F + 5):
    for name, reference in table.items():
        case(f"{name}(out, a, 301)", reference(x[:301].astype(float)), x, **CLOSE)
H = F.astype("f2")
case(f"Tanh<T, false>(out, a, {WORK}, 70)", np.tanh(H[:70].astype(float)), H, tolerance=1e-3)
case(f"a.SetSize(9); Floor(out, a, {WORK})", np.floor(H[:9]), H)
case("Exp<T, 10>(out, a, 70)", np.exp(X[:70]), F, **CLOSE)
case("Swish(out, a, 70, 2.f)", (X * sigmoid(2 * X))[:70], F, **CLOSE)
case("SwiGLU(out, a, b, 2.f, 70)", (X * Y * sigmoid(2 * Y))[:70], F, F2, **CLOSE)
case("GeGLU(out, a, b, 70)", (X * gelu(Y))[:70], F, F2, **CLOSE)
case("ReGlu(out, a, b, 70)", (F * F2.clip(0))[:70], F, F2)
case("Fmod(out, a, b, 70)", np.fmod(F, F2)[:70], F, F2)
case("Power(out, a, b, 70)", (abs(X) ** Y)[:70], abs(F), F2, **CLOSE)
case("Power(out, a, 3.f, 70)", X[:70] ** 3, F, **CLOSE)
case("Power(out, 3, a, 30)", np.int32(3) ** np.arange(30, dtype="i4"), np.arange(30, dtype="i4"))
case("Xor(out, a, b, 70)", (numbers("int16") ^ numbers("int16", seed=1))[:70], numbers("int16"), numbers("int16", seed=1))
case(f"ClampMax(a, a, 1.f, 70); ClampMin(out, a, {WORK}, -2.f, 70)", F[:70].clip(-2, 1), F)
case("Arange<T>(out, 5, -3, 301)", 5 - 3 * np.arange(301), np.int32([0]))
case("Arange<T>(out, 1, 0.5, 3)", [1, 1.5, 2], F)
case("Fill(zGm, 11, 2.f)", [2] * 11, F, stores=False)

ROWS = X[:80].reshape(5, 16)[:, :13]
for name, reference in {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min, "Prod": np.prod}.items():
    case(f"uint32_t n[] = {{5, 13}}; Reduce{name}<T, Pattern::Reduce::AR>(out, a, n, true)", reference(ROWS, 1), F, **CLOSE)
case(f"uint32_t n[] = {{5, 13}}; ReduceSum<T, Pattern::Reduce::RA, true>(out, a, {WORK}, n, true)", ROWS.sum(0), F, **CLOSE)
TRUTHS = (F[:64] > 0).astype("u1")
for name, reference in ("Any", np.any), ("All", np.all):
    case(f"uint32_t n[] = {{2, 32}}; Reduce{name}<T, Pattern::Reduce::RA>(out, a, n, true)", reference(TRUTHS.reshape(2, 32), 0), TRUTHS)
case("Sum(out, a, {5, 16, 13})", ROWS.sum(1), F, **CLOSE)
case(f"Mean(out, a, {WORK}, {{5, 16, 13}})", ROWS.mean(1), F, **CLOSE)
GRID = X[:80].reshape(5, 16)
case("CumSum(out, out[80], a, {5, 16})", np.r_[GRID.cumsum(1).ravel(), GRID[-1].cumsum()], F, **CLOSE)
case("static constexpr CumSumConfig down{false}; CumSum<T, down>(out, b, a, {5, 16})", GRID.cumsum(0), F, **CLOSE)
case("uint32_t to[] = {5, 7}, from[] = {5, 1}; Broadcast<T, 2, 1>(out, a, to, from)", F[:5].repeat(7), F)
case(f"uint32_t to[] = {{3, 16}}, from[] = {{1, 16}}; BroadCast<T, 2, 0>(out, a, to, from, {WORK})", [H[:16]] * 3, H)
case("uint32_t to[] = {9}, from[] = {1}; Broadcast<T, 1, 0>(out, a, to, from)", [H[0]] * 9, H)
CHOICES = TRUTHS.reshape(2, 32)[:, :16]
case(f"Select(out, a, 9.f, b, {WORK}, {{2, 16, 32}})", np.where(CHOICES, 9, GRID[:2]), F, TRUTHS)
case(f"Select(out, 9.f, a, b, {WORK}, {{2, 16, 32}})", np.where(CHOICES, GRID[:2], 9), F, TRUTHS)
case("RmsNorm(out, a, b, 0.5f, {1, 5, 16, 16})", GRID / np.sqrt((GRID**2).mean(1, keepdims=True) + 0.5) * Y[:16], F, F2, **CLOSE)

SHAPE = "SoftMaxTiling{}, {5, 16, 5, 16}"
TOP = GRID.max(1, keepdims=True)
SUMS = np.exp(GRID - TOP).sum(1, keepdims=True)
SOFT = np.exp(GRID - TOP) / SUMS
case(f"SoftMax(out, a, {SHAPE})", SOFT, F, **CLOSE)
case(f"SoftMax<T>(out, out[80], out[120], a, {SHAPE})", np.r_[SOFT.ravel(), SUMS.repeat(8), TOP.repeat(8)], F, **CLOSE)
case(f"SoftMax(work, b, b[40], a, {SHAPE}); SimpleSoftMax(out, b, b[40], a, {SHAPE})", SOFT, F, **CLOSE)
BOTH = np.c_[GRID, X[80:160].reshape(5, 16)]
NEW = BOTH.max(1, keepdims=True)
case(f"""SoftmaxFlashV2(work, b, b[40], a, b, b, b, {SHAPE});
     SoftmaxFlashV2<T, true>(out, out[80], b[40], a[80], out[120], b, b[40], {SHAPE})""",
     np.r_[np.exp(BOTH - NEW)[:, 16:].ravel(), np.exp(BOTH - NEW).sum(1).repeat(8), np.exp(TOP - NEW).repeat(8)], F, **CLOSE)
case(f"SoftMax(out, b, b[40], a, {SHAPE}); AdjustSoftMaxRes(out, b[40], {F[16:32].max().view('u4')}u, 7.f, {{5, 16}})", np.where(TOP[1] == TOP, 7, SOFT), F, **CLOSE)
case(f"LogSoftMax(out, b, b[40], a, {WORK}, {SHAPE})", np.log10(SOFT), F, **CLOSE)
DY = Y[:80].reshape(5, 16)
DOTS = (DY * GRID).sum(1, keepdims=True)
case("SoftmaxGrad(out, b, a, {5, 16})", (DY - DOTS) * GRID, F, F2, **CLOSE)
case(f"SoftmaxGradFront(out, b, a, {WORK}, {SHAPE})", DOTS.repeat(8), F, F2, **CLOSE)
EIGHT = X[:128].reshape(8, 16)
NORMAL = (EIGHT - EIGHT.mean(1, keepdims=True)) / np.sqrt(EIGHT.var(1, keepdims=True) + 0.5)
case("LayerNorm(out, out[128], out[136], a, b, b[16], 0.5f, {2, 4, 16, 16})", np.r_[(NORMAL * Y[:16] + Y[16:32]).ravel(), EIGHT.mean(1), EIGHT.var(1)], F, F2, **CLOSE)
TIED = np.rint(F[:96]).reshape(3, 32)[:, :20]
case("TopK(out, b, a, b, {}, 8, {}, {3, 32, 20})", -np.sort(-TIED)[:, :8], np.rint(F), np.int32([0]))
case("TopK(a, out, a, b, {}, 8, {}, {3, 32, 20})", np.argsort(-TIED, kind="stable")[:, :8], np.rint(F), np.int32([0]), to="int32")
case("TopK<T, true, false, false, TopKMode::TOPK_NSMALL>(a, out, a, b, {}, 3, {}, {3, 32, 20}, false)",
     np.argsort(TIED, kind="stable")[:, :3] + [[0], [32], [64]], np.rint(F), np.arange(96, dtype="i4"), to="int32")
# fmt: on


@pytest.mark.parametrize("check", CASES.checks)
def test_a_call(check):
    check()


PROGRAM = """
#include "acl/acl.h"
#include "tikicpulib.h"
#include "tiling/tiling_api.h"
using namespace AscendC;
BEGIN_TILING_DATA_DEF(Sizes)
TILING_DATA_FIELD_DEF(uint32_t, work);
TILING_DATA_FIELD_DEF(uint32_t, stored);
END_TILING_DATA_DEF;

__global__ __vector__ void total(float* z, Sizes sizes) {
  LocalMemAllocator<> memory;
  auto x = memory.Alloc<float>(16), sum = memory.Alloc<float>(8);
  Arange(x, 1.f, 1.f, 16);
  Sum(sum, x, memory.Alloc<uint8_t>(sizes.work), {1, 16, 16});
  PipeBarrier<PIPE_ALL>();
  GlobalTensor<float> out;
  out.SetGlobalBuffer(z);
  DataCopy(out, sum, sizes.stored);
}
__global__ __vector__ void look(float* z, int i) {
  GlobalTensor<float> out;
  out.SetGlobalBuffer(z);
  printf("%g", out.GetValue(i));
}
int main(int, char** words) {
  uint32_t most, least;
  GetSumMaxMinTmpSize(16, 4, false, most, least);
  Sizes sizes;
  sizes.set_work(least), sizes.set_stored(words[1][0] - '0');
  float *z = (float*)GmAlloc(32), fetched[8];
  ICPU_RUN_KF(total, 1, z, sizes);
  aclrtSetDevice(0);
  aclrtMemcpy(fetched, 32, z, 32, ACL_MEMCPY_DEVICE_TO_HOST);
  look<<<1>>>(z, words[1][1] - '0');
}"""


def test_a_program_may_fill_a_block_with_garbage_that_no_kernel_uses():
    program = Program({"total.asc": PROGRAM}, chip="ascend")
    assert program.run(["80"]).output == "136"
    with pytest.raises(KernelFault, match=r"GetValue reads byte 4 .* last block with garbage"):
        program.run(["81"])
    with pytest.raises(KernelFault, match=r"aclrtMemcpy reads byte 0 .* moves 0 of its 1 elements"):
        program.run(["10"])


def test_a_call_that_is_left_out_says_so():
    source = "__global__ __vector__ void k(int x) {\n AscendC::AscendQuant(x); }"
    with pytest.raises(co.SimulationError, match=r"k.asc:2: AscendQuant is .* not simulated"):
        Kernel(source, entry="k", chip="ascend", name="k.asc")
