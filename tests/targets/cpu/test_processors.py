"""No schedule may assume this machine's vector width."""

import numpy as np
import pytest
import tvm

import compiler_ops as co
from compiler_ops.declaration.samples import Maker, as_tuple
from compiler_ops.targets import get_target
from compiler_ops.targets.cpu.hardware import Processor, host_processor
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.testing.suite import assert_agrees

MAKE = Maker("float32")
CALLS = [
    (co.flip, co.Sample(MAKE((37, 101, 3), 0, 255, "uint8"), 1)),
    (co.transpose, co.Sample(MAKE((67, 131)), (1, 0))),
    (co.reduce_max, co.Sample(MAKE((67, 1031)), 0)),
    (co.focal_loss_sigmoid, co.Sample(MAKE((301, 3)), MAKE((301,), 0, 3, "int64"))),
    (
        co.focal_loss_sigmoid,
        co.Sample(MAKE((301, 91)), MAKE((301,), 0, 91, "int32"), reduction="sum"),
    ),
    (co.dual_max_pool, co.Sample(MAKE((23, 77)), MAKE((3, 3)), padding=1)),
]


@pytest.mark.parametrize("width", [16, 32, 64])
@pytest.mark.parametrize(("operator", "sample"), CALLS, ids=[call[0].name for call in CALLS])
def test_schedules_for_each_width_give_the_same_results(operator, sample, width):
    """LLVM splits or joins the vectors, so the schedule of any width runs on any machine."""

    class Pretending(Processor):
        vector_bytes = width
        vector_registers = 16 if width == 32 else 32
        has_fma = width > 16

    host = get_target("cpu").processor
    target = CpuTarget(Pretending(host.triple, host.model, host.features))
    results = as_tuple(operator(*sample.args, **sample.kwargs, target=target))
    with np.errstate(all="ignore"):
        expected = as_tuple(operator.definition.reference(*sample.args, **sample.kwargs))
    assert_agrees(operator, sample, results, expected)


def test_a_limit_on_the_instruction_set_reaches_every_kernel(python):
    script = """
        import re
        import numpy as np
        import compiler_ops as co

        x = np.linspace(-9, 9, 4096, dtype=np.float32).reshape(64, 64)
        try:
            for operator, *inputs in [(co.sigmoid, x), (co.matmul, x, x)]:
                executable = operator.compile(*inputs)
                expected = operator.definition.reference(*inputs)
                np.testing.assert_allclose(executable(*inputs)[0], expected, 1e-5, 1e-3)
                print(*sorted(set(re.findall(r"%([yz]mm|k)\\d", executable.source("asm")))))
        except co.UnsupportedError as error:
            print(error)
    """
    printed = python(script, COMPILER_OPS_MAX_ISA="avx2")
    if "+avx2" in host_processor().features:
        assert printed.split() == ["ymm", "ymm"]
    else:
        assert "COMPILER_OPS_MAX_ISA is avx2, and this processor lacks" in printed


def test_a_limit_never_adds_an_instruction():
    old = Processor("x86_64-linux-gnu", "core2", ("+sse2", "-avx2"))
    with pytest.raises(co.UnsupportedError, match=r"is avx2, and this processor lacks .*avx2"):
        old.limited_to("avx2")
    with pytest.raises(co.ArgumentError, match="MAX_ISA is 'avx3'; expected sse4 or avx2"):
        old.limited_to("avx3")


def test_the_host_has_the_features_that_tvm_reports(monkeypatch):
    monkeypatch.delenv("COMPILER_OPS_MAX_ISA", raising=False)
    reported = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    assert {f[1:]: f[0] == "+" for f in host_processor().features} == {
        str(name): bool(on.value) for name, on in reported.items()
    }
