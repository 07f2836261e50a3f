"""The dot-product instructions: run here, under QEMU or from their definition, or else compiled."""

import re

import numpy as np
import pytest
from foreign import AVX2, IS_ARM, Neon, Unloaded

import compiler_ops as co
from compiler_ops.declaration.samples import Maker
from compiler_ops.targets import get_target
from compiler_ops.targets.cpu.dots import dots_of
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.machine_code import MachineCode
from compiler_ops.testing import assert_matches

WIDE = pytest.mark.wide
HOST = get_target("cpu")
ARM_V1 = Processor("aarch64-linux-gnu", "neoverse-v1", ("+neon", "-sve"))
AVX_VNNI = Processor(AVX2.triple, AVX2.model, (*AVX2.features, "+avxvnni"))
AVX512_BW = Processor(AVX2.triple, "skylake-avx512", ("+avx512f", "+avx512bw", "+fma"))
AVX512_DOTS = Processor(AVX2.triple, "znver4", (*AVX512_BW.features, "+avx512vnni", "+avx512bf16"))


class EmulatedVnni(Unloaded):
    """Runs AVX-VNNI code on AVX2, with each `vpdpbusd` written out from its definition."""

    def _caller(self, assembly, key):
        instruction = r"\{vex\}\s+vpdpbusd\s+(.+), (%ymm\d+), (%ymm\d+).*"
        return MachineCode(re.sub(instruction, self._written_out, assembly), HOST.processor).run

    @staticmethod
    def _written_out(found):
        signed, unsigned, total = found.groups()
        signed = re.sub(r"^(-?\d*)\(%rsp", lambda old: f"{int(old[1] or 0) + 320}(%rsp", signed)
        steps = [
            "leaq -320(%rsp), %rsp",
            *(
                f"vmovdqu {x}, {32 * n}(%rsp)"
                for n, x in enumerate(("%ymm0", "%ymm1", total, unsigned))
            ),
            f"vmovdqu {signed}, %ymm0",
            "vmovdqu %ymm0, 128(%rsp)",
        ]
        for shift in (8, 0):  # The even bytes, and then the odd ones.
            steps += [
                *(
                    "vmovdqu 96(%rsp), %ymm0",
                    f"vpsllw ${shift}, %ymm0, %ymm0",
                    "vpsrlw $8, %ymm0, %ymm0",
                ),
                *(
                    "vmovdqu 128(%rsp), %ymm1",
                    f"vpsllw ${shift}, %ymm1, %ymm1",
                    "vpsraw $8, %ymm1, %ymm1",
                ),
                *(
                    "vpmaddwd %ymm0, %ymm1, %ymm0",
                    "vpaddd 64(%rsp), %ymm0, %ymm0",
                    "vmovdqu %ymm0, 64(%rsp)",
                ),
            ]
        restored = (f"vmovdqu {32 * n}(%rsp), {x}" for n, x in enumerate(("%ymm0", "%ymm1", total)))
        return "\n".join([*steps, *restored, "leaq 320(%rsp), %rsp"])


@pytest.fixture
def target(request, tmp_path):
    if request.param == "arm":
        if IS_ARM and dots_of(HOST.processor) != dots_of(ARM_V1):
            pytest.skip("this processor lacks the instructions")
        yield (arm := Neon(tmp_path, ARM_V1))
        arm.close()
    elif request.param == "vnni":
        if "+avx2" not in HOST.processor.features:
            pytest.skip("this processor lacks AVX2")
        yield EmulatedVnni(AVX_VNNI)
    else:
        yield HOST


def compiled(name, shapes, dtype, target, prefer="high_precision", **options):
    builder = co.NetBuilder(name)
    getattr(builder, name)(*(builder.create_input(dtype, shape) for shape in shapes), **options)
    return builder.build().compile(target, prefer=prefer)


def assert_uses(executable, target, dtype):
    for dot in [dot for dot in dots_of(target.processor) if dtype in dot.takes][:1]:
        assert dot.name in executable.explain()
        assert re.search(rf"{dot.name}|vpdpwssd", executable.source("asm"))


PRODUCTS = [
    pytest.param("matmul", [(37, 1103), (1103, 43)], {}, id="tails"),
    pytest.param(
        "matmul",
        [(64, 30), (32, 64)],
        {"transpose_x": True, "transpose_y": True},
        marks=pytest.mark.slow,
        id="turned",
    ),
    pytest.param("conv2d", [(1, 7, 9, 19), (21, 7, 3, 3)], {"paddings": 1}, marks=WIDE, id="conv"),
]


@pytest.mark.parametrize(("name", "shapes", "options"), PRODUCTS)
@pytest.mark.parametrize("target", ["host", "vnni", pytest.param("arm", marks=WIDE)], indirect=True)
def test_int8_is_exact(target, name, shapes, options):
    executable, make = compiled(name, shapes, "int8", target, **options), Maker("int8")
    assert_uses(executable, target, "int8")
    for given in (map(make.anything, shapes), (np.full(shape, -128, "int8") for shape in shapes)):
        given = list(given)
        expected = getattr(co, name).definition.reference(*given, **options)
        assert_matches(executable(*given)[0], expected, co.Tolerance())


@WIDE
@pytest.mark.parametrize("target", ["host", "vnni"], indirect=True)
def test_open_extents(target):
    executable, make = compiled("matmul", [("m", "k"), ("k", "n")], "int8", target), Maker("int8")
    for m, k, n in ((37, 1103, 43), (13, 1, 1), (20, 0, 5), (19, 6, 17), (2, 9, 33)):
        x, y = make.anything((m, k)), make.anything((k, n))
        assert_matches(executable(x, y)[0], x.astype("int32") @ y, co.Tolerance())


@pytest.mark.parametrize("target", ["host", pytest.param("arm", marks=WIDE)], indirect=True)
def test_bfloat16_flushes_subnormals_only_when_asked_to_be_fast(target):
    shapes, make = [(37, 131), (131, 43)], Maker("bfloat16")
    x, y = map(make, shapes)
    fast = compiled("matmul", shapes, "bfloat16", target, "fast")
    assert_uses(fast, target, "bfloat16")
    assert_matches(fast(x, y)[0], co.matmul.definition.reference(x, y), co.Tolerance(1e-2, 1e-3))
    x[:], y[:] = 2.0**-130, 2.0**100
    assert (compiled("matmul", shapes, "bfloat16", target)(x, y)[0] == 131 * 2.0**-30).all()


@pytest.mark.parametrize(
    ("processor", "dtype", "instruction"),
    [
        (AVX512_BW, "int8", "vpmaddwd"),
        (AVX512_DOTS, "int8", "vpdpbusd"),
        (AVX512_DOTS, "bfloat16", "vdpbf16ps"),
    ],
)
@WIDE
def test_avx512_compiles(processor, dtype, instruction):
    executable = compiled("matmul", [(48, 256), (256, 128)], dtype, Unloaded(processor), "fast")
    assert len(re.findall(rf"{instruction}.*%zmm", executable.source("asm"))) >= 16
