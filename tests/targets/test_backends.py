"""Targets plug in, and none loads another's code."""

import os
from pathlib import Path

import numpy as np
import pytest

import compiler_ops as co

PLUGIN = Path(__file__).with_name("plugin")


@pytest.mark.wide
def test_a_target_from_another_package_passes_the_generic_suite(python, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN), prepend=os.pathsep)
    script = """
    import numpy as np
    import compiler_ops as co
    from compiler_ops.cli import main

    def is_small(sample):
        return all(a.size < 150 for a in sample.args if isinstance(a, np.ndarray))

    for operator, dtype in [
        (co.tanh, "float32"), (co.sin, "float32"), (co.floor_divide, "int32"),
        (co.reduce_max, "float32"), (co.flip, "float32"),
    ]:
        (case,) = [c for c in co.testing.cases(operator, targets=["toy"]) if c.dtype == dtype]
        outcome = case.run(only=is_small)
        assert outcome.compared and outcome.schedules == {"as_declared"}, outcome
    main(["targets"])
    """
    assert "toy: an interpreter" in python(script)


def test_a_cpu_call_loads_no_other_target(python):
    script = """
    import sys
    import numpy as np
    import compiler_ops as co

    builder = co.NetBuilder()
    builder.matmul(co.softmax(np.ones((3, 4))), builder.create_input("float64", [4, 5]))
    builder.build().compile()(np.ones((4, 5)))
    others = {"cuda", "npu", "ascend", "mlu", "sim"}
    print([m for m in sys.modules if m.startswith("compiler_ops.") and others & {*m.split(".")}])
    """
    assert python(script) == "[]"


def test_a_saved_cuda_program_needs_no_compiler(python, tmp_path):
    x, labels = np.zeros((3, 4), np.float32), np.arange(3)
    for name, target in (("simulated", "cuda+sim"), ("device", "cuda:sm_90")):
        co.focal_loss_sigmoid.compile(x, labels, target=target).save(tmp_path / name)
    script = f"""
    import sys
    sys.modules["tvm"] = sys.modules["tvm_ffi"] = None
    import numpy as np
    import compiler_ops as co
    import compiler_ops.bundle.check

    co.load({str(tmp_path / "device")!r}).plan([(5, 4), (5,)])
    (loss,) = co.load({str(tmp_path / "simulated")!r})(np.zeros((5, 4), "f"), np.arange(5))
    print(loss.sum())
    """
    # At a logit of 0 each term is its weight times ln 2 / 4, and four of them are positives.
    assert float(python(script)) == pytest.approx((4 * 0.25 + 16 * 0.75) * np.log(2) / 4)


def test_an_npu_program_is_exported_and_not_saved(tmp_path):
    with pytest.raises(co.UnsupportedError, match=r"cannot be saved; use export"):
        co.relu.compile(np.ones(3, "f"), target="mlu").save(tmp_path / "relu")
