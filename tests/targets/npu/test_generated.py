"""The NPU targets as a user meets them, and what their generated kernels promise."""

import json
import re

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.cli import main
from compiler_ops.operators.losses.focal_loss_cases import loss_reference
from compiler_ops.schedules.npu.defaults import tile_stages
from compiler_ops.schedules.stages import blocks_of
from compiler_ops.targets import get_target
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.annotations import PIPELINE

VENDORS = ("ascend+sim", "mlu+sim")


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def launches_of(exe):
    return [launch for kernel in exe.kernels for launch in kernel.binary.lowered.functions]


def test_names():
    assert get_target("ascend").name == "ascend:910b3"
    assert get_target("mlu+sim") is get_target("mlu:370+sim")
    for name in ("cpu+sim", "ascend:910", "mlu+sim+sim", None):
        with pytest.raises(co.ArgumentError, match=r"expected one of cpu, .*mlu:590"):
            get_target(name)


@pytest.mark.parametrize("target", ["ascend:910b1", "ascend:910b4", "mlu:590"])
def test_compiling_needs_no_device_and_running_names_both_ways_out(target):
    exe = co.relu.compile(random(100), target=target)
    assert "relu_kernel" in exe.source()
    with pytest.raises(co.DeviceUnavailableError, match=rf"{target}\+sim.*export"):
        exe(random(100))


def test_an_npu_has_a_profile_only_on_its_simulator():
    with pytest.raises(co.DeviceUnavailableError, match=r"\+sim"):
        co.relu.compile(random(100), target="ascend").profile(random(100))


@pytest.mark.parametrize("target", VENDORS)
def test_a_profile_covers_every_launch(target, tmp_path):
    logits, labels = random(4000, 80), np.arange(4000, dtype=np.int32) % 81
    exe = co.focal_loss_sigmoid.compile(logits, labels, target=target)
    profile = exe.profile(logits, labels, timeline=tmp_path / "timeline.json")
    # On Ascend the check is a phase, after which each core reads every core's status.
    launches, statuses = (1, 4 * profile.chip.cores**2) if "ascend" in target else (2, 0)
    assert profile.launch_cycles == launches * profile.chip["launch_cycles"]
    assert profile.bytes_read == logits.nbytes + 2 * labels.nbytes + statuses
    assert profile.bytes_written == logits.nbytes + 4 * profile.chip.cores
    assert "scalar unit" not in exe.explain()
    assert json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]


@pytest.mark.parametrize("target", VENDORS)
def test_focal_loss_takes_any_number_of_rows_with_one_kernel(target):
    sources = set()
    for rows in (0, 1, 7, 127, 3001):
        logits, labels = random(rows, 7), np.arange(rows) % 8
        for reduction in ("none", "mean"):
            found = co.focal_loss_sigmoid(logits, labels, reduction=reduction, target=target)
            expected = loss_reference(logits, labels, reduction=reduction)
            np.testing.assert_allclose(found, expected, rtol=1e-5)
        sources.add(co.focal_loss_sigmoid.compile(logits, labels, target=target).source())
    assert len(sources) == 1


@pytest.mark.parametrize("target", VENDORS)
def test_the_first_bad_label_is_named_whichever_core_finds_it(target):
    logits, labels = random(50_000, 7), np.zeros(50_000, np.int64)
    labels[[45_001, 2_047, 49_999]] = 8, -(2**32), -1
    out = np.full_like(logits, 5)
    with pytest.raises(co.ArgumentError, match="row 2047 of labels is -4294967296"):
        co.focal_loss_sigmoid(logits, labels, out=out, target=target)
    assert (out == 5).all()


@pytest.mark.parametrize("target", VENDORS)
def test_focal_loss_splits_rows_that_do_not_fit(target):
    logits, labels = random(3, 200_000), np.array([0, 199_999, 70_001], np.int32)
    found = co.focal_loss_sigmoid(logits, labels, target=target)
    np.testing.assert_allclose(found, loss_reference(logits, labels), rtol=1e-5)


@pytest.mark.parametrize("target", VENDORS)
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
def test_flip_uses_no_scalar_loop(target, axis):
    x = random(9, 601, 3)
    exe = co.flip.compile(x, axis, target=target)
    np.testing.assert_array_equal(exe(x)[0], np.flip(x, axis))
    assert not tir.find([launch.body for launch in launches_of(exe)], tir.Write)


@pytest.mark.parametrize("target", VENDORS)
def test_explain_reports_scalar_work_and_float64_results_are_refused(target):
    x = np.arange(100, dtype=np.int64)
    assert re.search("add on int64.* scalar unit", co.add.compile(x, x, target=target).explain())
    with pytest.raises(co.UnsupportedError, match="has no float64"):
        co.cast(x, "float64", target=target)


@pytest.mark.parametrize("target", VENDORS)
def test_a_fused_graph_with_names_that_are_not_identifiers(target):
    builder = co.NetBuilder('net */ "; int')
    a = builder.create_input(co.Float(32), (5, 7, 9), "for")
    b = builder.create_input(co.Float(32), (7,), "core\n#error")
    moved = builder.reshape(builder.transpose(builder.add(a, b, axis=1), (2, 0, 1)), (15, 21))
    result = builder.reduce_max(builder.relu(moved), [1])
    exe = builder.build().compile(target, outputs=[result])
    x, y = random(5, 7, 9), random(7)
    expected = np.maximum(x + y[:, None], 0).transpose(2, 0, 1).reshape(15, 21).max(axis=1)
    np.testing.assert_array_equal(exe(x, y)[0], expected)
    assert "#error" not in exe.source()


@pytest.mark.parametrize("target", VENDORS)
def test_removing_the_pipeline_annotation_gives_single_buffers(target, register):
    @register(target, operator=co.add)
    def unpipelined(sch, workload):
        tile_stages(sch, workload, tile=4096, double_buffer=True)
        (loop,) = [x for x in sch.get_loops(*blocks_of(sch)) if PIPELINE in sch.get(x).annotations]
        sch.unannotate(loop, PIPELINE)

    x = random(2**20)
    single = co.add.compile(x, x, target=target)
    double = co.add.compile(x, x, target=target, schedule="tiled_map", knobs={"tile": 4096})
    assert single.kernels[0].schedule == "unpipelined"
    for exe, slots in ((single, 1), (double, 2)):
        assert {buffer.slots for buffer in launches_of(exe)[0].buffers} == {slots}
        np.testing.assert_array_equal(exe(x, x)[0], x + x)
    one, two = single.profile(x, x), double.profile(x, x)
    assert two.on_chip_bytes == 2 * one.on_chip_bytes
    assert two.kernel_cycles < one.kernel_cycles


def test_tiles_that_do_not_fit_are_refused(register):
    @register("ascend", operator=co.relu)
    def one_tile(sch):
        sch.vectorize(*sch.get_loops(*blocks_of(sch)))

    with pytest.raises(co.UnsupportedError, match="ascend:910b3 has 188,160 on each core"):
        co.relu.compile(random(100_000), target="ascend")


def test_a_reduction_parted_from_its_start_is_refused(register):
    @register("mlu", operator=co.reduce_sum)
    def parted(sch):
        (block,) = blocks_of(sch)
        sch.decompose_reduction(block, sch.get_loops(block)[0])

    with pytest.raises(co.UnsupportedError, match="parted from its start"):
        co.reduce_sum.compile(random(5, 7), [1], target="mlu")


@pytest.mark.parametrize("target", VENDORS)
def test_a_scalar_fold_reads_no_filler(target):
    x = np.arange(16 * 7, dtype=np.int64).reshape(16, 7) * 2**33 % 1001
    np.testing.assert_array_equal(co.reduce_max(x, [0], target=target), x.max(axis=0))


def test_emit_writes_source_or_a_project(tmp_path, capsys):
    command = ["emit", "relu", "float32:100", "--target", "mlu"]
    assert main(command) == 0
    assert "__mlu_" in capsys.readouterr().out
    assert main([*command, "--project", str(tmp_path / "relu")]) == 0
    assert "__memcpy_async(relu_gm" in (tmp_path / "relu" / "kernels.mlu").read_text()


@pytest.mark.parametrize("target", ["ascend+sim", "mlu+sim"])
def test_a_tile_of_several_rows_ignores_what_lies_past_their_ends(target):
    x = co.Maker("float32")((3, 70001), -9, -1)
    result = co.reduce_max(x, 1, target=target, knobs={"tile": 32768})
    np.testing.assert_array_equal(result, x.max(1))


def test_a_guarded_element_that_is_spread_along_a_row():
    x, widths = co.Maker("float32")((3, 1, 13)), [(2, 1), (0, 2), (1, 17)]
    result = co.pad(x, widths, "edge", target="mlu:590+sim")
    np.testing.assert_array_equal(result, np.pad(x, widths, "edge"))


def test_a_division_by_a_reciprocal_takes_subnormal_divisors():
    @co.operator(reference=lambda x, y: None)
    def ratios(x, y):
        return [
            te.compute(x.shape, lambda i: te.exp(x[i]) / y[i]),
            te.compute(x.shape, lambda i: te.exp(x[i]) / y[0]),
        ]

    x, y = np.float32([[-80, -60, -70], [1e-40, -1e-44, 3]])
    exe = ratios.compile(x, y, target="mlu+sim")
    assert "__bang_recip" in exe.source()
    np.testing.assert_allclose(exe(x, y), np.exp(np.float64(x)) / [y, y[[0, 0, 0]]], rtol=1e-5)
