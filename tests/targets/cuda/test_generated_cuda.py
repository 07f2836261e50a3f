"""Generated CUDA: its traffic on the simulator's counters, awkward input, and what nvcc makes of it."""

import re
import subprocess

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.targets.cuda.nvcc import find_nvcc
from compiler_ops.targets.cuda.simulator import Call, Library
from compiler_ops.targets.sim import KernelFault
from compiler_ops.testing.suite import assert_agrees, samples_of

TARGET = "cuda+sim"
make = co.Maker("float32")


def checked(operator, *arrays, options=(), **attributes):
    """The executable and its counters, once its results agree with the reference."""
    exe = operator.compile(*arrays, **attributes, **dict(options), target=TARGET)
    expected = as_tuple(operator.definition.reference(*arrays, **attributes))
    assert_agrees(operator, co.Sample(*arrays, **attributes), exe(*arrays), expected)
    return exe, exe.profile(*arrays)


def launches(exe):
    return [launch for kernel in exe.kernels for launch in kernel.binary.module.launches]


@pytest.mark.parametrize("axis", [0, 2, (1, 2)])
def test_flip_is_coalesced_in_128_bit_words(axis):
    _, counters = checked(co.flip, make((5, 12, 224)), axis=axis)
    assert counters.sectors <= 1.1 * counters.sectors_held
    load, store = counters.arrays.values()
    assert load.load_bytes / load.load_requests == store.store_bytes / store.store_requests == 512


@pytest.mark.parametrize("axis", [2, 3, (1, 3)])
@pytest.mark.parametrize("shape", [(2, 30, 224, 3), (1, 3, 4000, 3)])
def test_pixels_are_flipped_through_shared_memory(shape, axis):
    _, counters = checked(co.flip, make(shape, dtype="uint8"), axis=axis)
    assert counters.sectors <= 1.1 * counters.sectors_held
    assert all(32 * t.sectors / t.requests > 256 for t in counters.arrays.values())


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_focal_loss_moves_each_sector_about_once(reduction):
    logits, labels = make((2520, 80)), make((2520,), 0, 80, "int64")
    exe, counters = checked(co.focal_loss_sigmoid, logits, labels, reduction=reduction)
    assert counters.sectors <= 1.1 * counters.sectors_held
    workspaces = exe.kernels[0].binary.module.workspaces
    assert 32 * counters.sectors_held < (2.1 if reduction == "none" else 1.1) * logits.nbytes
    assert "atomic" not in exe.source() and len(workspaces) <= 3  # One is the status.


def test_the_pool_reads_each_pixel_at_most_twice_through_two_tiles():
    image = make((1030, 70))
    exe, counters = checked(co.dual_max_pool, image, make((7, 7)))
    assert counters.arrays["image_0"].load_bytes <= 2 * image.nbytes
    assert counters.bank_conflicts == 0 and "__shared__" in exe.source()


def test_a_block_that_walks_several_tiles_fetches_the_next_one_early():
    source = co.dual_max_pool.compile(
        co.Spec((2048, 2048), "float32"), make((7, 7)), target="cuda"
    ).source()
    assert re.search(r"ahead_\d+\[.*\] = .*image", source)


def test_a_transpose_is_coalesced_on_both_sides_with_no_conflict():
    _, counters = checked(co.transpose, make((96, 160)), axis=(1, 0))
    assert (counters.sectors, counters.bank_conflicts) == (counters.sectors_held, 0)


def test_a_long_sum_takes_two_stages_and_is_accurate():
    x = make((700_001,), 0.5, 1)
    exe, _ = checked(co.reduce_sum, x, axis=[0])
    assert len(launches(exe)) == 2 and "__shfl_xor_sync" in exe.source()
    assert exe(x)[0] == np.float32(x.sum(dtype=np.float64))


def test_a_sum_of_at_most_a_few_terms_may_have_none():
    builder = co.NetBuilder("head")
    builder.reduce_sum(
        builder.slice(builder.create_input("float32", ["n"], "x"), [0], [3], [9]), [0]
    )
    exe = builder.build().compile(TARGET)
    assert [exe(np.ones(n, np.float32))[0] for n in (2, 5)] == [0, 2]


def test_a_fused_chain_is_one_launch():
    builder = co.NetBuilder("chain")
    a, b = (builder.create_input("float32", (67, 131), name) for name in "ab")
    builder.reduce_sum(builder.relu(builder.add(builder.flip(a, 1), b)), [1])
    exe, (x, y) = builder.build().compile(TARGET), (make((67, 131)), make((67, 131)))
    np.testing.assert_allclose(exe(x, y)[0], np.maximum(x[:, ::-1] + y, 0).sum(1), rtol=1e-5)
    assert len(launches(exe)) == 1


@pytest.mark.parametrize("size", [1, 257, 2049, 4099])
@pytest.mark.parametrize("shift", [1, 2])
def test_a_view_off_a_16_byte_boundary(size, shift):
    memory, out = make((size + 8,)), np.zeros(size + 8, np.float32)
    x = memory[shift:][:size]
    co.flip(x, target=TARGET, out=out[3:][:size])
    np.testing.assert_array_equal(out, np.pad(x[::-1], (3, 5)))


def test_a_first_axis_past_65535():
    x = make((65_537, 1, 3))
    checked(co.flip, x, axis=(0, 2))
    checked(co.reduce_max, x, axis=[2])
    checked(co.dual_max_pool, x, make((1, 2)))


@co.operator(reference=lambda x: x.T)
def turned(x):
    return te.compute(x.shape[::-1], lambda i, j: x[j, i])


@pytest.mark.parametrize(
    ("operator", "shape", "rest"),
    [
        (co.flip, (2**16 + 1, 2**15 + 3), ()),
        (turned, (2**16 + 1, 2**15 + 3), ()),
        (co.reduce_sum, (2**16 + 1, 2**15 + 3), ([1],)),
        (co.reduce_max, (2**31 + 11,), ()),
    ],
    ids=["flip", "transpose", "rows", "whole"],
)
def test_the_last_blocks_of_more_than_2_to_the_31_elements(operator, shape, rest):
    """With a null pointer for the input, a report gives the address that a thread first reads."""
    exe = operator.compile(co.Spec(shape, "int8"), *rest, target="cuda")
    launch = launches(exe)[0]
    grid = tuple(launch.grid)
    assert grid[1:] == (1, 1)
    addresses = []
    for block in (0, grid[0] - 1):
        source = exe.source().replace("blockIdx.x", str(block))
        addresses.append(first_address(source, launch))
    assert min(addresses) >= 0 and 2**31 - 2**22 < max(addresses) < np.prod(shape)


def first_address(source, launch):
    module = Library(source, entries=[launch.name])
    with pytest.raises(KernelFault) as caught:
        module.run([Call(launch.name, [None] * len(launch.arrays), 1, launch.block)])
    return int(re.search(r"a load at (0x[0-9a-f]+|0),", str(caught.value))[1], 16)


@pytest.mark.parametrize("operator", ["pool", "transpose", "sum"])
def test_deleting_any_barrier_is_caught(operator, monkeypatch):
    exe, arrays = {
        "pool": lambda: (co.dual_max_pool, [make((4200, 40)), make((3, 3))]),
        "transpose": lambda: (turned, [make((40, 70))]),
        "sum": lambda: (co.reduce_sum, [make((9000,))]),
    }[operator]()
    exe = exe.compile(*arrays, target=TARGET)
    recorded, run = [], Library.run
    monkeypatch.setattr(Library, "run", lambda *a, **k: recorded.append(a[1]) or run(*a, **k))
    exe(*arrays)
    lines = exe.source().splitlines()
    barriers = [number for number, line in enumerate(lines) if "__syncthreads" in line]
    assert barriers
    for number in barriers:
        with pytest.raises(KernelFault, match=r"shared-race|uninitialised"):
            Library("\n".join(lines[:number] + lines[number + 1 :])).run(recorded[0])


def test_a_schedule_that_no_gpu_takes_is_refused(register):
    @register("cuda", operator=turned)
    def too_wide(sch):
        sch.bind(sch.get_loops(sch.get_child_blocks(sch.get_sblock("root"))[0])[0], "threadIdx.x")

    with pytest.raises(co.ArgumentError, match="at most 1,024"):
        turned.compile(make((3, 2000)), target="cuda")


def test_a_users_schedule_with_a_shared_cache(register):
    @register("cuda", operator=turned)
    def by_hand(sch):
        (block,) = sch.get_child_blocks(sch.get_sblock("root"))
        (i, y), (j, x) = (sch.split(loop, [None, 16]) for loop in sch.get_loops(block))
        sch.reorder(i, j, y, x)
        tile = sch.cache_read(block, 0, "shared")
        sch.compute_at(tile, j)
        axes = ("blockIdx.y", "blockIdx.x", *("threadIdx.y", "threadIdx.x") * 2)
        for loop, axis in zip((i, j, y, x, *sch.get_loops(tile)[-2:]), axes, strict=True):
            sch.bind(loop, axis)

    exe, counters = checked(turned, make((37, 50)))
    assert exe.kernels[0].schedule == "by_hand" and counters.shared_bytes == 16 * 16 * 4


def assert_no_spills(sources, folder, architectures=(80, 90)):
    """One unit with a namespace for each source, since nvcc takes seconds to start."""
    sources = list(dict.fromkeys(sources))
    includes = {line for text in sources for line in re.findall(r"#include .*\n", text)}
    bodies = (re.sub(r'#include .*\n|extern "C" ', "", text) for text in sources)
    text = "".join(includes) + "".join(f"namespace n{n} {{{b}}}\n" for n, b in enumerate(bodies))
    (folder / "unit.cu").write_text(text)
    codes = [f"-gencode=arch=compute_80,code=sm_{number}" for number in architectures]
    command = [find_nvcc(), "-std=c++17", "-fatbin", "-Xptxas=-v", *codes, "unit.cu"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    spills = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", done.stderr)
    assert len(spills) >= len(architectures) * text.count("__global__")
    assert [name for name, count in spills if int(count)] == []


def sources_of(case):
    for sample in samples_of(case.operator, co.Maker(case.dtype))[0]:
        exe = case.operator.compile(*sample.args, **sample.kwargs, target="cuda")
        yield from (kernel.source() for kernel in exe.kernels)


def test_nvcc_spills_nothing_in_the_main_kernels(tmp_path):
    logits, labels = co.Spec((151200, 80), "float16"), co.Spec((151200,), "int64")
    image, window = co.Spec((2048, 2048), "float32"), co.Spec((7, 7), "float32")
    executables = [
        co.flip.compile(co.Spec((32, 3, 224, 224), "float32"), 3, target="cuda"),
        co.focal_loss_sigmoid.compile(logits, labels, reduction="sum", target="cuda"),
        co.focal_loss_sigmoid_backward.compile(logits, labels, gamma=1.5, target="cuda"),
        co.dual_max_pool.compile(image, window, padding=3, target="cuda"),
        co.cummax.compile(co.Spec((10**6,), "float16"), target="cuda"),
        co.scatter_add.compile(image, co.Spec((151200, 2048), "float32"), labels, target="cuda"),
        co.top_k.compile(co.Spec((101, 2), "uint8"), 53, 0, False, target="cuda"),
    ]
    assert_no_spills([exe.source() for exe in executables], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("operator", built_in_operators().values(), ids=lambda op: op.name)
def test_nvcc_compiles_every_sample_and_spills_nothing(operator, tmp_path):
    assert_no_spills([s for case in testing.cases(operator) for s in sources_of(case)], tmp_path)
