"""Exported projects, built and run against the stand-in for Cambricon's runtime."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.targets.export.folder import write_project
from compiler_ops.targets.sim import Program

LOGITS, LABELS = co.Spec((5, 13), "float32"), co.Spec((5,), "int64")


def run_project(folder, main=None):
    """Build the launcher as it was exported, with the self-check or another main()."""
    sources = {
        "launcher.mlu": (folder / "launcher.mlu").read_text(),
        "main.cpp": main or (folder / "self_check.cpp").read_text(),
    }
    chip = json.loads((folder / "export.json").read_text())["target"]
    return Program(sources, chip=chip, include=[folder]).run(folder=folder)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def focal_loss(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "focal loss"
    co.focal_loss_sigmoid.compile(LOGITS, LABELS, target="mlu").export(folder, gradient=False)
    return folder


def test_the_self_check_passes(focal_loss):
    result = run_project(focal_loss)
    assert result.output.splitlines() == [
        *["out_0: 3341 of 3341 elements agree"] * 2,
        "self-check passed",
    ]
    assert result.status == 0
    assert "No vendor compiler or device has run" in (focal_loss / "README.md").read_text()


def test_the_self_check_finds_one_wrong_number(focal_loss, tmp_path):
    folder = shutil.copytree(focal_loss, tmp_path / "copy")
    expected = np.fromfile(folder / "data/out_0.bin", np.float32)
    expected[77] *= 1.01
    expected.tofile(folder / "data/out_0.bin")
    result = run_project(folder)
    assert result.status == 1
    assert "out_0[77] is" in result.output and "3340 of 3341" in result.output


def test_the_entry_point_takes_extents_and_scalars_and_returns_statuses(focal_loss):
    main = r"""
    #include "co_focal_loss_sigmoid.h"
    int main() {
      Stream stream;
      void *logits, *labels, *loss;
      float host[39] = {};
      int64_t classes[3] = {0, 13, 14};
      co_bad_value bad = {-1, -1};
      device_open(&stream);
      size_t bytes;
      void* workspace;
      co_focal_loss_sigmoid_workspace_bytes(3, &bytes), device_allocate(&workspace, bytes);
      device_allocate(&logits, sizeof host), device_allocate(&loss, sizeof host);
      device_allocate(&labels, sizeof classes);
      copy_to_device(logits, host, sizeof host), copy_to_device(labels, classes, sizeof classes);
      auto call = [&](void* x, void* y, void* z, int64_t n) {
        printf("%d ", co_focal_loss_sigmoid(x, y, z, n, 0.6, workspace, bytes, stream, &bad));
      };
      call(nullptr, nullptr, nullptr, 0);
      call(logits, nullptr, loss, 2);
      call(logits, labels, loss, -1);
      call(logits, labels, loss, INT64_MAX);
      call(logits, labels, loss, 2);
      copy_to_host(host, loss, 8);
      call(logits, labels, loss, 3);
      printf("%ld %ld %.7f %.7f", bad.condition, bad.position, host[0], host[1]);
      return 0;
    }"""
    *statuses, condition, position, positive, negative = run_project(
        focal_loss, main
    ).output.split()
    assert statuses == ["0", "1", "2", "2", "0", "3"]
    assert (condition, position) == ("0", "2")
    at_zero = 0.5**2 * np.log(2)
    assert [float(positive), float(negative)] == pytest.approx([0.6 * at_zero, 0.4 * at_zero], 1e-5)


def test_the_header_is_c_and_the_build_file_names_the_chip(focal_loss):
    header = focal_loss / "co_focal_loss_sigmoid.h"
    subprocess.run(["g++", "-x", "c", "-std=c99", "-fsyntax-only", header], check=True)
    if shutil.which("make"):
        plan = subprocess.check_output(["make", "--dry-run", "check"], cwd=focal_loss, text=True)
        assert "--bang-mlu-arch=mtp_372 -c launcher.mlu" in plan


def test_a_graph_with_constants_and_awkward_names(tmp_path):
    builder = co.NetBuilder('status */ "\n')
    x = builder.create_input(co.Float(32), (19, 37), "int")
    y = builder.create_input("float16", (19, 37), "int!")
    shifted = builder.add(builder.flip(x, 1), np.arange(37, dtype=np.float32))
    outputs = [builder.reduce_sum(shifted, 0), builder.reduce_sum(shifted, 1), builder.exp(y), x]
    executable = builder.build().compile("mlu:590", outputs)
    assert len(executable.kernels) > 3
    executable.export(tmp_path)
    result = run_project(tmp_path)
    assert result.status == 0, result.output
    assert result.output.count("elements agree") == 8


def test_a_window_with_five_results_in_float16(tmp_path):
    image, kernel = co.Spec((11, 13), "float16"), co.Spec((2, 3), "float16")
    co.dual_max_pool.compile(image, kernel, stride=2, padding=1, target="mlu").export(
        tmp_path, gradient=False
    )
    assert run_project(tmp_path).output.count("42 of 42 elements agree") == 10


def test_a_reduction_on_given_inputs(tmp_path):
    logits, labels = np.zeros((6, 4), np.float16), np.arange(6, dtype=np.int32) % 5
    executable = co.focal_loss_sigmoid.compile(logits, labels, reduction="mean", target="mlu")
    executable.export(tmp_path, [logits, labels], gradient=False)
    assert (tmp_path / "data/in_labels.bin").read_bytes() == labels.tobytes()
    assert run_project(tmp_path).status == 0
    for inputs, message in (
        ([logits], "expected a list of arrays"),
        ([logits, labels[:2]], "has shape"),
        ([logits, labels + 1], "row 4 of labels is 5"),
    ):
        with pytest.raises(co.ArgumentError, match=message):
            executable.export(tmp_path / "new", inputs)
    assert not (tmp_path / "new").exists()


def test_a_second_export_replaces_only_its_own_files(tmp_path):
    write_project(tmp_path, {"a": b"1", "data/old": b"1", "data/edited": b"1"}, "mlu")
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "data/edited").write_text("mine")
    write_project(tmp_path, {"a": b"2"}, "mlu")
    found = contents(tmp_path)
    assert json.loads(found.pop("export.json"))["format"] == 2
    assert found == {"a": b"2", "notes": b"mine", "data/edited": b"mine"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a", "edited", "would be lost"),
        ("b", "mine", "would be lost"),
        ("data", "a file where a folder goes", "would be lost"),
        ("export.json", "[]", "not an export's manifest"),
        ("export.json", '{"format": 3, "files": {}}', "format 3"),
    ],
)
def test_an_export_that_would_destroy_something_changes_nothing(tmp_path, name, text, message):
    write_project(tmp_path, {"a": b"1"}, "mlu")
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(co.ArgumentError, match=message):
        write_project(tmp_path, {"a": b"2", "b": b"2", "data/c": b"2"}, "mlu")
    assert contents(tmp_path) == before


def test_a_manifest_cannot_name_files_outside_its_folder(tmp_path):
    write_project(tmp_path / "project", {"a": b"1"}, "mlu")
    (tmp_path / "a").write_bytes(b"1")
    manifest = tmp_path / "project/export.json"
    manifest.write_text(manifest.read_text().replace('"a"', '"../a"'))
    write_project(tmp_path / "project", {"b": b"2"}, "mlu")
    assert (tmp_path / "a").exists()


def test_a_failed_export_leaves_no_folder(tmp_path):
    with pytest.raises(co.ArgumentError, match="cannot write"):
        write_project(tmp_path / "new", {"a": b"1", "x" * 300: b"2"}, "mlu")
    assert not list(tmp_path.iterdir())


def test_an_unseeded_export_draws_fresh_numbers_and_a_seed_repeats(tmp_path):
    co.uniform_random.compile(shape=[64], target="mlu").export(tmp_path / "noise")
    assert run_project(tmp_path / "noise").status == 0
    main = r"""
    #include <cnrt.h>
    #include <cstdio>
    #include "co_uniform_random.h"
    int main() {
      float *device, first;
      cnrtQueue_t queue;
      cnrtQueueCreate(&queue);
      cnrtMalloc((void**)&device, 64 * sizeof(float));
      for (double seed : {0, 0, 7, 7}) {
        if (co_uniform_random(device, seed, nullptr, 0, queue, nullptr)) return 1;
        cnrtMemcpy(&first, device, sizeof first, cnrtMemcpyDevToHost);
        printf("%.9g\n", first);
      }
    }
    """
    fresh, again, seeded, repeated = run_project(tmp_path / "noise", main).output.split()
    assert fresh != again and seeded == repeated


@pytest.mark.wide
def test_a_product_that_clusters_share_and_an_attention(tmp_path):
    x, y = co.Spec((400, 512), "float16"), co.Spec((512, 2000), "float16")
    forced = {"schedule": "filters_in_wram", "knobs": {"rows": 32, "columns": 64}}
    co.matmul.compile(x, y, target="mlu", **forced).export(tmp_path / "product", gradient=False)
    assert "Union1" in (tmp_path / "product/launcher.mlu").read_text()
    q, k = co.Spec((4, 1, 32), "float16"), co.Spec((2, "keys", 32), "float16")
    co.attention.compile(q, k, k, target="mlu").export(tmp_path / "attention", gradient=False)
    for folder in tmp_path.iterdir():
        result = run_project(folder)
        assert result.status == 0, result.output
