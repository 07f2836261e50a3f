"""Moves that cost nothing: views, and producers that write into a concatenation's result."""

import itertools
import pickle
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch

import compiler_ops as co
from compiler_ops.runtime.runnable import Runnable
from compiler_ops.targets.cuda.simulator import Program as CudaProgram
from compiler_ops.targets.sim import Program as NpuProgram

make = co.Maker("float32")
wide = pytest.mark.wide
SIMULATED = ["cuda+sim", "ascend+sim", "mlu+sim"]
TARGETS = ["cpu", *(pytest.param(name, marks=wide) for name in SIMULATED)]


def softmax(x):
    return torch.from_numpy(x).softmax(-1).numpy()


def names(executable):
    return [kernel.name for kernel in executable.kernels]


def assert_separate(*arrays):
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def moved_softmaxes(rows, target):
    """A slice and a reshape of the input, then two results side by side, reshaped."""
    builder = co.NetBuilder("moves")
    x = builder.create_input("float32", (rows, 32), "x")
    first = builder.softmax(builder.reshape(builder.slice(x, [0], [1], [2**40]), [-1, 16]))
    joined = builder.concat([first, builder.softmax(first)])
    return builder.build(outputs=[builder.reshape(joined, [-1])]).compile(target)


def moved_softmaxes_reference(x):
    first = softmax(x[1:].reshape(-1, 16))
    return np.concatenate([first, softmax(first)]).ravel()


@pytest.mark.parametrize("target", TARGETS)
def test_reshapes_slices_and_concatenations_need_no_kernel(target):
    executable, x = moved_softmaxes(5, target), make((5, 32))
    assert names(executable) == ["softmax", "softmax"]
    assert "= concat(" in executable.explain().partition("views, with no kernel")[2]
    (found,) = executable(x)
    np.testing.assert_allclose(found, moved_softmaxes_reference(x), 1e-5)
    assert_separate(x, found)
    assert len(executable.profile(x).kernels) == 2


@wide
def test_views_follow_open_extents_and_last_in_files_and_exports(tmp_path):
    executable = moved_softmaxes("rows", "cpu")
    assert names(executable) == ["softmax", "softmax"]
    executable.save(tmp_path / "moves")
    for program in (
        executable,
        co.load(tmp_path / "moves"),
        pickle.loads(pickle.dumps(executable)),
    ):
        for rows in (3, 1, 0, 9):
            x = make((rows, 32))
            np.testing.assert_allclose(program(x)[0], moved_softmaxes_reference(x), 1e-5)
    subprocess.run(["make", "-s", "check"], cwd=executable.export(tmp_path / "c"), check=True)


@wide
@pytest.mark.parametrize("target", ["cuda", "ascend", "mlu"])
def test_an_export_for_a_device_has_views(target, tmp_path):
    builder = co.NetBuilder()
    x = builder.create_input("float32", ("n", 9))
    parts = [builder.abs(x), *[builder.slice(x, [0], [0], [2**40])] * 16]
    builder.reshape(builder.concat(parts, 1), [-1])
    executable = builder.build().compile(target, optimize=False)
    assert "= concat(" in executable.explain().partition("views, with no kernel")[2]
    folder = executable.export(tmp_path / "project")
    files = *folder.glob("launcher.*"), folder / "self_check.cpp"
    kind = CudaProgram if target == "cuda" else NpuProgram
    sources = {file.name: file.read_text() for file in files}
    done = kind(sources, chip=target, include=[folder]).run(folder=folder)
    assert done.status == 0 and "elements agree" in done.output, done.output


@wide
@pytest.mark.parametrize("axis", [1, 2, 3])
def test_kernels_over_planes_read_and_write_views_with_gaps(axis):
    builder, x, w = co.NetBuilder(), make((2, 8, 12, 20)), make((8, 8, 3, 3))
    image, filters = (builder.create_input("float32", array.shape) for array in (x, w))
    first = builder.conv2d(image, filters, paddings=[1, 1])
    second = builder.conv2d(first, filters, paddings=[1, 1])
    pooled = builder.pool2d(first, "max", [3, 3], [1, 1], [1, 1])
    builder.concat([first, second, pooled, builder.softmax(first, [1])], axis)
    executable = builder.build().compile()
    assert not any("concat" in name or "copy" in name for name in names(executable))

    a = torch.conv2d(torch.from_numpy(x), torch.from_numpy(w), padding=1)
    others = torch.conv2d(a, torch.from_numpy(w), padding=1), torch.max_pool2d(a, 3, 1, 1)
    expected = torch.cat([a, *others, a.softmax(1)], axis)
    np.testing.assert_allclose(executable(x, w)[0], expected, 1e-3, 1e-2)


def test_a_view_that_would_leave_its_home_is_refused():
    good = moved_softmaxes(5, "cpu")
    views = [replace(view, offset=view.offset + 1000) for view in good._listing.views]
    bad = Runnable(good._target, replace(good._listing, views=views), [], good._binaries)
    with pytest.raises(co.ArgumentError, match="would lie outside"):
        bad(make((5, 32)))


@pytest.mark.parametrize(
    ("side", "repeats_parts"), [(6, False), pytest.param("side", True, marks=wide)]
)
def test_convolutions_write_channels_into_a_dense_block(side, repeats_parts, tmp_path):
    """Each layer reads all before it, as one growing image or as a list of the parts."""
    builder = co.NetBuilder("dense")
    filters = [make((16, channels, 1, 1)) for channels in (8, 16, 32)]
    whole, parts = builder.create_input("float32", (2, 8, side, side)), []
    for w in filters:
        parts.append(builder.relu(builder.conv2d(whole, w)))
        joined = parts if repeats_parts else [whole, parts[-1]]
        whole = builder.concat(joined, 1) if len(parts) > 1 else parts[0]
    executable = builder.build(outputs=[whole]).compile()
    assert not any("concat" in name or "copy" in name for name in names(executable))

    x = make((2, 8, 6, 6))
    expected = torch.conv2d(*map(torch.from_numpy, (x, filters[0]))).relu()
    for w in filters[1:]:
        expected = torch.cat([expected, torch.conv2d(expected, torch.from_numpy(w)).relu()], 1)
    np.testing.assert_allclose(executable(x)[0], expected, 1e-4, 1e-4)
    if repeats_parts:
        subprocess.run(["make", "-s", "check"], cwd=executable.export(tmp_path, [x]), check=True)


@wide
@pytest.mark.parametrize("target", ["cpu", *SIMULATED])
@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_a_chain_of_concatenations_writes_each_element_once(target, dtype):
    builder = co.NetBuilder("chain")
    arrays = [make((6000, 21), -9, 9, dtype=dtype) for _ in range(3)]
    a, b, c = (builder.create_input(dtype, x.shape) for x in arrays)
    grown = builder.concat([builder.concat([builder.abs(a), b], 1), c], 1)
    executable = builder.build(outputs=[builder.concat([a, grown], 1)]).compile(target)
    expected = np.concatenate([arrays[0], abs(arrays[0]), *arrays[1:]], 1)
    np.testing.assert_array_equal(executable(*arrays)[0], expected)
    assert sum(np.prod(x.shape()) for k in executable.kernels for x in k.outputs) == expected.size


@pytest.mark.parametrize("target", TARGETS)
def test_many_parts_share_one_kernel(target):
    parts = [make((3, 1 + n % 7), dtype="int16") for n in range(20)]
    joined = co.concat(parts, 1, target=target)
    np.testing.assert_array_equal(joined, np.concatenate(parts, 1))
    again = co.split(joined, [x.shape[1] for x in parts], 1, target=target)
    for found, expected in zip(again, parts, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert_separate(joined, *again)
    kernels = co.concat.compile(parts, 1, target=target).kernels
    assert len({id(kernel.binary) for kernel in kernels}) == 1


@wide
@pytest.mark.parametrize("axis", [0, 2])
def test_a_stack_of_the_longest_list_compiles_one_kernel(axis):
    builder, parts = co.NetBuilder("stack"), [*make((1024 if axis else 40, 2, 5))]
    given = [builder.create_input("float32", x.shape) for x in parts]
    shape = np.expand_dims(parts[0], axis).shape
    builder.concat([builder.reshape(x, shape) for x in given], axis)
    executable = builder.build().compile(optimize=False)
    np.testing.assert_array_equal(executable(*parts)[0], np.stack(parts, axis))
    assert len({id(kernel.binary) for kernel in executable.kernels}) == 1


@wide
def test_results_are_never_views_and_a_view_never_sees_an_update():
    builder = co.NetBuilder("aliases")
    x, row = builder.create_input("float32", (4, 16)), builder.create_input("float32", (1, 16))
    old = builder.reshape(x, [2, 32])
    part = builder.softmax(x)
    builder.slice_assign(x, row, [0], [1], [2], out=x)
    twice = builder.concat([part, part])
    later = builder.slice_assign(builder.concat([builder.softmax(x), part]), row, [0], [5], [6])
    outputs = [builder.softmax(old), builder.reshape(x, [-1]), part, twice, later]
    given, new = make((4, 16)), make((1, 16))
    before = given.copy()
    found = builder.build(outputs=outputs).compile()(given, new)

    after, weights = np.concatenate([before[:1], new, before[2:]]), softmax(before)
    expected = [softmax(before.reshape(2, 32)), after.ravel(), weights, np.tile(weights, (2, 1))]
    expected.append(np.concatenate([softmax(after), weights[:1], new, weights[2:]]))
    for ours, theirs in zip([given, *found], [after, *expected], strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5)
    assert_separate(given, new, *found)
