"""A check, the work and a second stage in one launch, with barriers between them."""

import re

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.targets import get_target
from compiler_ops.targets.sim import Kernel, KernelFault

make = co.Maker("float32")
BARRIER = re.compile(r"SyncAll\(|__sync_all_ipu_within_cluster\(")
# Several cores check the labels, and on the MLU they are those of one cluster.
ROWS = {"ascend+sim": 70_000, "mlu+sim": 3000}


@co.operator(reference=lambda x, labels: np.sum(x * labels, dtype=np.float64).astype(x.dtype))
def weighted_sum(x, labels):
    co.require(labels, lambda label: label < 5, expected="less than 5")
    k = te.reduce_axis((0, x.shape[0]), "k")
    return te.compute((), lambda: te.sum(x[k] * labels[k].astype(x.dtype), axis=k), "total")


def sum_for(target):
    x, labels = make((ROWS[target],), 0, 1), make((ROWS[target],), 0, 4, "int32")
    return weighted_sum.compile(x, labels, target=target), x, labels


@pytest.mark.parametrize("target", ROWS)
def test_a_checked_sum_is_one_launch_that_writes_nothing_after_a_bad_label(target):
    executable, x, labels = sum_for(target)
    (function,) = executable.kernels[0].binary.lowered.functions
    assert function.phases[0].cores > 1
    expected = weighted_sum.definition.reference(x, labels)
    np.testing.assert_allclose(executable(x, labels)[0], expected, rtol=1e-4)
    for row in (len(labels) - 1, 0):  # The last core's, and then the first's too.
        labels[row], out = 9, np.full((), -7, np.float32)
        with pytest.raises(co.ArgumentError, match=f"row {row} of labels is 9"):
            executable.run([x, labels], out=[out])
        assert out == -7


def test_the_focal_loss_with_a_sum_is_one_launch_that_asks_for_what_ascends_barrier_needs():
    specs = co.Spec((1000, 80), "float32"), co.Spec((1000,), "int64")
    executable = co.focal_loss_sigmoid.compile(*specs, reduction="sum", target="ascend")
    assert len(executable.kernels[0].binary.module.launches) == 1
    assert "__schedmode__(1) __global__ __mix__(0, 1) void" in executable.source()


def test_the_mlus_clusters_do_not_meet():
    executable = co.reduce_sum.compile(co.Spec((2**20,), "float32"), target="mlu")
    assert len(executable.kernels[0].binary.module.launches) == 2
    assert not BARRIER.search(executable.source())


@pytest.mark.wide
@pytest.mark.parametrize("target", ROWS)
def test_an_estimate_runs_the_work_behind_a_check_of_labels_that_it_has_skipped(target):
    builder, values = co.NetBuilder(), make((ROWS[target],), 0, 1)
    x = builder.create_input("float32", values.shape)
    labels = builder.cast(x, "int32")
    outputs = [labels, builder.apply(weighted_sum, x, labels)]
    executable = builder.build(outputs=outputs).compile(target, fuse=False)
    estimate = executable.profile(values, estimate_only=True)
    assert estimate.cycles == pytest.approx(executable.profile(values).cycles, rel=0.02)


@pytest.mark.wide
@pytest.mark.parametrize("target", ROWS)
def test_deleting_any_barrier_is_caught(target, monkeypatch):
    executable, *inputs = sum_for(target)
    seen, run = [], Kernel.run
    with monkeypatch.context() as patch:
        patch.setattr(Kernel, "run", lambda k, *a, **o: seen.append((a, o)) or run(k, *a, **o))
        executable(*inputs)
    ((arguments, options),), lines = seen, executable.source().splitlines()
    (launch,) = executable.kernels[0].binary.module.launches
    places = [number for number, line in enumerate(lines) if BARRIER.search(line)]
    assert places
    for number in places:
        source = "\n".join(lines[:number] + lines[number + 1 :])
        with pytest.raises(KernelFault, match="race"):
            Kernel(source, entry=launch.name, chip=get_target(target).chip).run(
                *arguments, **options
            )
