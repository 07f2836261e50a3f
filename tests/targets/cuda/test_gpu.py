"""Calls on a GPU. `test_device_path.py` also runs the quick ones on a stand-in for the driver.

Most share one shape, since the stand-in compiles each kernel for the host as well.
"""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.benchmarks import cuda_matrices
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.targets.cuda.driver import get_device
from compiler_ops.targets.cuda.nvcc import find_nvcc

try:
    get_device()
except co.DeviceUnavailableError as error:
    pytest.skip(str(error), allow_module_level=True)

import torch

X = np.random.default_rng(0).standard_normal((6, 10), np.float32)
LABELS = np.array([0, 10, 3, 9, 1, 4])
BAD_LABELS = np.array([0, 10, 3, 9, 11, -5])


def gpu(array, device=0):
    assert torch.cuda.is_available(), "these tests need a CUDA build of PyTorch"
    return torch.from_numpy(np.array(array)).cuda(device)


def host(tensor):
    return tensor.cpu().numpy()


def flip(x, **options):
    return co.flip(x, 1, target="cuda", **options)


def loss(logits, labels, **options):
    return co.focal_loss_sigmoid(logits, labels, target="cuda", **options)


def assert_is_loss(found, logits, labels, **options):
    expected = co.focal_loss_sigmoid.definition.reference(logits, labels, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_numpy_arrays_are_copied_both_ways():
    result = flip(X)
    assert type(result) is np.ndarray and np.array_equal(result, X[:, ::-1])
    wide = np.zeros((6, 20), np.float32)
    flip(X[::-1], out=wide[:, ::2])
    assert np.array_equal(wide[:, ::2], X[::-1, ::-1]) and not wide[:, 1::2].any()
    assert np.array_equal(flip(torch.from_numpy(X)).numpy(), X[:, ::-1])


def test_a_tensor_gives_a_tensor_on_its_device():
    result = flip(gpu(X))
    assert isinstance(result, torch.Tensor) and result.device == torch.device("cuda", 0)
    assert np.array_equal(host(result), X[:, ::-1])


def test_run_time_extents_and_scalars():
    for rows, alpha in ((6, 0.25), (1, -3.5), (0, 0.5)):
        result = loss(gpu(X[:rows]), gpu(LABELS[:rows]), alpha=alpha)
        assert_is_loss(host(result), X[:rows], LABELS[:rows], alpha=alpha)


def test_a_list_may_stand_beside_tensors():
    assert_is_loss(host(loss(gpu(X), LABELS.tolist())), X, LABELS)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:60].reshape(10, 6).T,
        lambda x: x[1:61].reshape(6, 10),
        lambda x: x[:240].reshape(12, 20)[::2, 3:13],
        lambda x: x[:240].reshape(6, 40)[:, 4:14],
        lambda x: x[:180].reshape(6, 30)[:, ::3],
    ],
)
def test_any_layout_is_read_and_written(view):
    values = np.arange(240, dtype=np.float32)
    memory, expected = gpu(-values), -values
    view(expected)[...] = view(values)[:, ::-1]
    out = view(memory)
    assert flip(view(gpu(values)), out=out) is out
    assert np.array_equal(host(memory), expected)


def test_a_broadcast_tensor_is_read_and_never_written():
    rows = gpu(X[0]).expand(6, 10)
    assert np.array_equal(host(flip(rows)), np.broadcast_to(X[0, ::-1], (6, 10)))
    with pytest.raises(co.ArgumentError, match="flip: out is read-only or broadcast"):
        flip(gpu(X), out=rows)


@pytest.mark.parametrize("shift", [0, 7])
def test_out_may_overlap_the_input(shift):
    values = np.arange(70, dtype=np.float32)
    memory = gpu(values)
    flip(memory[:60].view(6, 10), out=memory[shift : shift + 60].view(6, 10))
    assert np.array_equal(host(memory)[shift:][:60], values[:60].reshape(6, 10)[:, ::-1].ravel())


def test_complex_numbers_are_flipped():
    values = (X + 1j * X[::-1]).astype(np.complex64)
    assert np.array_equal(host(flip(gpu(values))), values[:, ::-1])


def test_a_call_follows_the_work_on_the_current_stream():
    x, values = gpu(np.zeros_like(X)), gpu(X)
    host(flip(x))  # Loading a kernel may wait for the device.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.copy_(values)
        assert np.array_equal(host(flip(x)), X[:, ::-1])


def test_threads_share_a_plan():
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            return np.array_equal(host(flip(gpu(X + number))), X[:, ::-1] + number)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_a_bad_label_is_reported_by_row_and_out_is_untouched():
    out = gpu(X)
    for call in (lambda: loss(gpu(X), gpu(BAD_LABELS), out=out), lambda: loss(X, BAD_LABELS)):
        with pytest.raises(co.ArgumentError, match="focal_loss_sigmoid: row 4 of labels is 11"):
            call()
    assert np.array_equal(host(out), X)


def test_deferred_checks_report_the_first_bad_call_at_the_end():
    results = []
    message = "row 4 of labels had a bad value"
    with pytest.raises(co.ArgumentError, match=message), co.deferred_checks():
        results += [loss(gpu(X), gpu(labels)) for labels in (BAD_LABELS, -LABELS, LABELS)]
    assert_is_loss(host(results[2]), X, LABELS)


def test_a_tensor_is_updated_in_place_or_not_at_all():
    cache, expected = gpu(X), X.copy()
    co.scatter_assign(cache, cache[:2], gpu([1, 4]), target="cuda", out=cache)
    expected[[1, 4]] = X[:2]
    np.testing.assert_array_equal(host(cache), expected)

    builder = co.NetBuilder()
    x, first, second = map(builder.create_input, ["float32", *["int64"] * 2], [X.shape, [2], [2]])
    builder.scatter_assign(x, X[2:4], first, out=x)
    builder.scatter_assign(x, X[4:], second, out=x)
    write, version = builder.build().compile("cuda"), cache._version
    with pytest.raises(co.ArgumentError, match="index is 6"), co.deferred_checks():
        write(cache, gpu([0, 1]), gpu([2, 6]))
    with pytest.raises(co.ArgumentError, match="is changed in place"):
        write(gpu(X.T.copy()).T, gpu([0, 1]), gpu([2, 3]))
    np.testing.assert_array_equal(host(cache), expected)
    write(cache, gpu([0, 1]), gpu([2, 3]))
    write(on_host := expected.copy(), [0, 1], [2, 3])
    expected[:4] = X[2:]
    np.testing.assert_array_equal([host(cache), on_host], [expected] * 2)
    assert cache._version > version


def test_a_graph_with_a_constant_an_intermediate_and_a_condition():
    builder = co.NetBuilder("net")
    x, labels = (
        builder.create_input("float32", X.shape, "x"),
        builder.create_input("int64", [6], "y"),
    )
    losses = builder.focal_loss_sigmoid(builder.add(x, X[0]), labels)
    flipped = builder.flip(losses, 1)
    executable = builder.build().compile("cuda", [flipped], fuse=False)
    assert_is_loss(host(executable(gpu(X), y=gpu(LABELS))[0])[:, ::-1], X + X[0], LABELS)
    assert_is_loss(executable(X, LABELS)[0][:, ::-1], X + X[0], LABELS)
    out = gpu(X)
    with pytest.raises(co.ArgumentError, match="row 4 of labels is 11"):
        executable.run([gpu(X), gpu(BAD_LABELS)], out=[out])
    assert np.array_equal(host(out), X)
    with pytest.raises(co.ArgumentError, match="net: y has dtype float32; expected int64"):
        executable(gpu(X), gpu(X[:, 0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: co.flip(gpu(X)), 'x is on cuda:0, and the target is cpu; pass target="cuda"'),
        (lambda: co.flip(gpu(X), target="cuda+sim"), "x is on cuda:0, and the target is cuda"),
        (lambda: co.flip(gpu(X), target="gpu"), "flip: target is 'gpu'"),
        (lambda: loss(gpu(X), LABELS), "labels is on the host and logits is on cuda:0"),
        (lambda: loss(torch.from_numpy(X), gpu(LABELS)), "logits is on the host and labels is on"),
        (lambda: loss(gpu(X), None), "labels is None"),
        (lambda: loss(gpu(X), gpu(LABELS[:2])), "focal_loss_sigmoid: labels"),
        (lambda: flip(gpu(X), out=X.copy()), "out is on the host and x is on cuda:0"),
        (lambda: flip(X, out=gpu(X)), "out is on a GPU"),
        (lambda: flip(gpu(X), out=gpu(X.T)), r"out is float32\[10, 6\]; expected float32\[6, 10\]"),
        (lambda: flip(gpu(X), out=3), "out is 3; expected an array"),
        (lambda: flip(gpu(X), out=[]), "out has 0 items"),
        (lambda: flip(gpu(X).requires_grad_()), "requires a gradient"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(co.ArgumentError, match=message):
        call()


def test_a_tensor_serves_as_a_spec():
    assert co.flip.infer(gpu(X)) == co.Spec((6, 10), "float32")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is only one GPU")
def test_a_second_device():
    result = flip(gpu(X, 1))
    assert result.device.index == 1 and np.array_equal(host(result), X[:, ::-1])
    with pytest.raises(co.ArgumentError, match="labels is on cuda:1 and logits is on cuda:0"):
        loss(gpu(X), gpu(LABELS, 1))


def test_a_product_gets_more_than_48_kib_of_shared_memory():
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 256, 256)).astype(np.float16)
    executable = co.matmul.compile(a, b, target="cuda", knobs={"blocks": 1})
    assert executable.kernels[0].binary.module.launches[0].shared_bytes > 48 * 1024
    assert np.array_equal(host(executable(gpu(a), gpu(b))[0]), a.astype(float) @ b)


@pytest.mark.slow
@pytest.mark.parametrize("knobs", [None, {"blocks": 1}], ids=["default", "large tiles"])
@pytest.mark.parametrize("name", cuda_matrices.WORKS)
def test_products_and_attention_agree_with_the_cpu(name, knobs):
    executable = cuda_matrices.compiled(name, 1024, "cuda", knobs=knobs)
    arrays, expected, tolerance = cuda_matrices.check_data(name, 1024)
    (found,) = executable(*arrays)
    np.testing.assert_allclose(found.astype(float), expected.astype(float), tolerance, tolerance)


@pytest.mark.slow
def test_another_librarys_tensors_go_through_dlpack():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    for x in (gpu(X), gpu(X).bfloat16().T):
        assert torch.equal(torch.from_dlpack(flip(Foreign(x))), x.flip(1))


@pytest.mark.slow
def test_a_cuda_graph_captures_a_call():
    x, graph = gpu(X), torch.cuda.CUDAGraph()
    flip(x)
    with torch.cuda.graph(graph):
        result = flip(x)
    x += 1
    graph.replay()
    assert np.array_equal(host(result), X[:, ::-1] + 1)


@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    x = torch.randint(0, 256, (2**16 + 1, 2**15 + 1), dtype=torch.uint8, device="cuda")
    result = flip(x)
    for rows in (slice(0, 64), slice(-64, None)):
        assert torch.equal(result[rows], x[rows].flip(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", testing.cases(*built_in_operators().values(), targets=["cuda"]), ids=str
)
def test_the_generic_suite(case):
    assert case.run(share=1 if case.dtype == "float32" else 0.2).compared


@pytest.mark.slow
def test_an_exported_project_passes_its_self_check(tmp_path):
    co.focal_loss_sigmoid.compile(X, LABELS, target="cuda").export(tmp_path)
    subprocess.run(["make", "bench", f"NVCC={find_nvcc()}"], cwd=tmp_path, check=True)
