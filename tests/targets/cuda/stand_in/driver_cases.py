"""What only a stand-in can see: the calls that reach the driver, and its failures."""

import ctypes
import gc
import os
import sys
import threading
import types

import ml_dtypes
import numpy as np
import pytest
import torch
import tvm_ffi
from fake_driver import DRIVER, ILLEGAL_ADDRESS, LEGACY_STREAM, NO_DEVICE, OUT_OF_MEMORY
from test_gpu import BAD_LABELS, LABELS, X, flip, gpu, host, loss

import compiler_ops as co
from compiler_ops.runtime.device import deferred
from compiler_ops.targets.cuda import driver as our_driver
from compiler_ops.targets.cuda import nvrtc
from compiler_ops.targets.device import View, unless_contiguous

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def on_device(values, device=0):
    """A NumPy view of new device memory."""
    array = DRIVER.allocate(device, values.nbytes).view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


class Foreign:
    """Another library's tensor: NumPy's capsule, with the device changed."""

    def __init__(self, array, device=0):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream, max_version=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=max_version)
        name, offset = (b"dltensor_versioned", 40) if max_version else (b"dltensor", 8)
        address = _capsule_pointer(capsule, name) + offset
        (ctypes.c_int32 * 2).from_address(address)[:] = self.__dlpack_device__()
        return capsule


class Legacy(Foreign):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream=stream)


def read(result, device=0):
    """Through another implementation of DLPack, with no wait."""
    tensor = tvm_ffi.from_dlpack(result)
    assert tensor.__dlpack_device__() == (2, device) and tensor.is_contiguous()
    dtype = np.dtype(str(tensor.dtype))
    memory = DRIVER.bytes_at(device, tensor.data_ptr(), tensor.numel() * dtype.itemsize)
    return memory.view(dtype).reshape(tensor.shape).copy()


def waits(driver):
    return sum(count for name, count in driver.calls.items() if name.endswith("Synchronize"))


def test_a_cached_call_is_one_launch_on_the_tensors_own_memory(driver):
    x, out, stream = gpu(X), gpu(X), torch.cuda.Stream()
    flip(x)
    driver.calls.clear()
    with torch.cuda.stream(stream):
        result = flip(x)
    flip(x, out=out)
    assert [launch[1:] for launch in driver.launches[1:]] == [
        (stream.cuda_stream, [x.data_ptr(), result.data_ptr()]),
        (LEGACY_STREAM, [x.data_ptr(), out.data_ptr()]),
    ]
    assert driver.calls == {"cuCtxPushCurrent": 2, "cuLaunchKernel": 2, "cuCtxPopCurrent": 2}


def test_a_check_waits_once_unless_it_is_deferred(driver, monkeypatch):
    loss(gpu(X), gpu(LABELS))
    assert waits(driver) == 1
    with co.deferred_checks():
        loss(gpu(X), gpu(LABELS))
        assert waits(driver) == 1
    monkeypatch.setattr(deferred, "MAX_PENDING", 2)
    with co.deferred_checks():
        loss(gpu(X), gpu(BAD_LABELS))
        with pytest.raises(co.ArgumentError, match="row 4"):
            loss(gpu(X), gpu(LABELS))
        with pytest.raises(co.ArgumentError, match="row 4 of labels is 11"):
            loss(X, BAD_LABELS)


def test_a_graph_copies_only_its_inputs_and_results_and_a_constant_once(driver):
    builder = co.NetBuilder()
    flipped = builder.flip(builder.add(builder.create_input("float32", X.shape), X[0]), 1)
    executable = builder.build().compile("cuda", [flipped], fuse=False)
    for _ in range(2):
        assert np.array_equal(executable(X)[0], (X + X[0])[:, ::-1])
    assert (driver.calls["cuMemcpyHtoDAsync"], driver.calls["cuMemcpyDtoHAsync"]) == (3, 2)


@pytest.mark.parametrize("kind", [Foreign, Legacy])
def test_dlpack_in_and_out(driver, kind):
    x = kind(on_device(X, 1), 1)
    references = sys.getrefcount(x.array)
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 1), 0x77):
        result = flip(x)
    assert np.array_equal(read(result, 1), X[:, ::-1])
    assert x.streams == [0x77] == [stream for _, stream, _ in driver.launches]
    assert driver.launches[0][2][0] == x.array.ctypes.data
    references -= sys.getrefcount(x.array)  # Inside an assert, pytest would hold one more.
    assert references == 0
    assert np.array_equal(read(flip(result), 1), X)
    consumer = tvm_ffi.from_dlpack(result.__dlpack__(max_version=(1, 0)))
    freed = driver.calls["cuMemFree"]
    del result
    assert driver.calls["cuMemFree"] == freed
    del consumer
    assert driver.calls["cuMemFree"] == freed + 1


def test_bfloat16_through_dlpack():
    values = X.astype(ml_dtypes.bfloat16)
    tensor = gpu(values.view(np.int16)).view(torch.bfloat16)
    assert flip(tensor).dtype == torch.bfloat16
    with our_driver.get_device(0) as device:
        from compiler_ops.runtime.device.libraries import Library

        library = Library(device)
        x = library.result(View(tensor.data_ptr(), X.shape, values.dtype, None, tensor))
    assert np.array_equal(read(flip(x)), values[:, ::-1])


def test_a_read_only_tensor_is_no_out():
    x = Foreign(on_device(X))
    x.array.flags.writeable = False
    assert np.array_equal(read(flip(x)), X[:, ::-1])
    with pytest.raises(co.ArgumentError, match="out is read-only"):
        flip(gpu(X), out=x)


def test_a_tensor_that_cannot_be_exported_is_named():
    with pytest.raises(
        co.ArgumentError, match="flip: x cannot be read as a dense array on the GPU"
    ):
        flip(Foreign(np.zeros(3, "datetime64[s]")))


def test_strided_copies_match_numpy(driver):
    random = np.random.default_rng(0)
    with our_driver.get_device(0) as device:
        for dtype in ("uint8", "int16", "float32", "complex128") * 3:
            size, offset = np.dtype(dtype).itemsize, int(random.choice([0, 0, 1, 2]))
            memory = on_device(random.integers(0, 256, 360 * size + offset, np.uint8))
            steps = tuple(slice(None, None, random.choice([1, 1, 1, -1, 2, -3])) for _ in range(4))
            array = memory[offset:].view(dtype).reshape(3, 4, 5, 6)[steps]
            array = array.transpose(*random.permutation(3), 3)
            strides = unless_contiguous(array.shape, tuple(s // size for s in array.strides))
            view = View(array.ctypes.data, array.shape, array.dtype, strides, None)
            dense = driver.allocate(0, array.nbytes)
            device.copy(view, dense.ctypes.data, LEGACY_STREAM)
            device.wait(LEGACY_STREAM)
            assert dense.tobytes() == array.tobytes()
            dense ^= 0xFF
            before = memory.copy()
            device.copy(view, dense.ctypes.data, LEGACY_STREAM, scatters=True)
            device.wait(LEGACY_STREAM)
            assert dense.tobytes() == array.tobytes() and (memory != before).sum() == dense.size


def test_outs_may_interleave_and_may_not_overlap():
    builder = co.NetBuilder("net")
    x = builder.create_input("float32", X.shape)
    results = [builder.flip(x, 1), builder.flip(x, 1)]
    executable = builder.build().compile("cuda", results)
    wide = gpu(np.zeros((6, 20), np.float32))
    executable.run([gpu(X)], out=[wide[:, ::2], wide[:, 1::2]])
    assert np.array_equal(host(wide), X[:, ::-1].repeat(2, 1))
    with pytest.raises(co.ArgumentError, match=r"out\[1\] shares memory"):
        executable.run([gpu(X)], out=[wide[:, ::2], wide[:, :10]])


def test_cupy_gives_its_stream_and_allocates(driver, monkeypatch):
    class Array(Foreign):
        data = property(lambda self: types.SimpleNamespace(ptr=self.array.ctypes.data))

    cupy = types.SimpleNamespace(
        ndarray=Array,
        empty=lambda shape, dtype: Array(on_device(np.zeros(shape, dtype), driver.device), 1),
        cuda=types.SimpleNamespace(get_current_stream=lambda: types.SimpleNamespace(ptr=0x99)),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    x = Array(on_device(X, 1), 1)
    result = flip(x)
    assert (type(result), x.streams, waits(driver)) == (Array, [0x99], 0)
    driver.drain(1, 0x99)
    assert np.array_equal(result.array, X[:, ::-1])


def test_numpy_arrays_go_to_the_current_device_and_the_context_stays(driver):
    driver.contexts.append(101)
    flip(X), flip(gpu(X))
    assert driver.contexts == [101]
    assert [len(driver.queues[device, LEGACY_STREAM]) for device in (0, 1)] == [1, 0]
    assert (1, 90) in [module[:2] for module in driver.modules]
    driver.contexts.clear()


def test_the_architecture_is_the_devices_or_the_targets(driver):
    flip(gpu(X))
    assert (0, 86) in [module[:2] for module in driver.modules]
    assert np.array_equal(host(co.flip(gpu(X), 1, target="cuda:sm_80")), X[:, ::-1])
    assert driver.modules[-1][:2] == (0, 80)
    with pytest.raises(co.DeviceUnavailableError, match=r"sm_80 does not run on cuda:1 \(Stand-in"):
        co.flip(gpu(X, 1), 1, target="cuda:sm_80")


def test_cubins_come_from_the_disk_cache(monkeypatch):
    source = co.flip.compile(X, 1, target="cuda").source()
    cubin = nvrtc.cubin_of(source, 86)
    monkeypatch.setattr(nvrtc, "_compile", lambda *_: b"compiled again")
    assert nvrtc.cubin_of(source, 86) == cubin
    assert nvrtc.cubin_of(source + "// another", 86) == b"compiled again"


def test_a_graph_capture_takes_only_calls_that_need_no_wait(driver):
    stream = torch.cuda.Stream()
    with driver.capture(stream.cuda_stream), torch.cuda.stream(stream):
        flip(gpu(X))
        with pytest.raises(co.UnsupportedError, match="a CUDA graph cannot capture"):
            loss(gpu(X), gpu(LABELS))
        with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 0), stream.cuda_stream):
            for x in (X, Foreign(on_device(X))):
                with pytest.raises(co.UnsupportedError, match="a CUDA graph cannot capture"):
                    flip(x)
    assert len(driver.launches) == 1


def adding_rows(count):
    """So many kernels, each with a constant. The first result is read again by the last."""
    builder = co.NetBuilder()
    first = x = builder.flip(builder.create_input("float32", X.shape), 1)
    for row in range(count):
        x = builder.add(x, X[row % len(X)])
    results = [builder.add(x, first), x]
    return builder.build().compile("cuda", results, fuse=False)


def test_a_graph_on_numpy_arrays_allocates_once_and_waits_once(driver):
    executable, expected = adding_rows(6), X[:, ::-1] + X.sum(0)
    executable(X)
    assert driver.calls["cuMemAlloc"] == 2  # One is for all the constants.
    driver.calls.clear()
    results = executable(X)
    np.testing.assert_allclose(results, [expected + X[:, ::-1], expected], atol=1e-5)
    assert driver.calls["cuLaunchKernel"] > 3
    assert (driver.calls["cuMemAlloc"], waits(driver), driver.calls["cuMemFree"]) == (1, 1, 1)


def test_a_captured_graph_keeps_its_constants_until_it_is_destroyed(driver):
    executable, x, stream = adding_rows(1), gpu(X), torch.cuda.Stream()
    executable(x)
    with driver.capture(stream.cuda_stream) as graph, torch.cuda.stream(stream):
        _, result = executable(x)
    del executable
    gc.collect()
    flip(X)
    graph.replay()
    assert np.array_equal(host(result), X[:, ::-1] + X[0])
    graph.destroy()
    flip(X)
    assert not any(allocation.is_ours for allocation in driver.allocations.values())


def test_other_calls_and_finalisers_leave_a_capture_whole(driver):
    result = flip(Foreign(on_device(X)))
    with driver.capture(torch.cuda.Stream().cuda_stream):
        del result
        assert driver.calls["cuMemFree"] == 1
        assert np.array_equal(flip(X), X[:, ::-1])
        with co.deferred_checks():
            loss(gpu(X), gpu(LABELS))
    assert not driver.faults


def test_deferred_checks_reach_a_backward_on_autograds_thread(driver):
    threads = []

    class Nested(torch.autograd.Function):
        """With no GPU, autograd changes thread only for a backward that is nested over 60 deep."""

        forward = staticmethod(lambda ctx, x: x.clone())

        @staticmethod
        def backward(ctx, upstream):
            if threading.current_thread() is threading.main_thread():
                descend()
            else:
                co.focal_loss_sigmoid_backward(gpu(X), gpu(BAD_LABELS), target="cuda")
                threads.append(waits(driver))
            return upstream

    def descend():
        with torch.enable_grad():
            Nested.apply(torch.zeros((), requires_grad=True)).backward()

    with pytest.raises(co.ArgumentError, match=r"row 4 .* was deferred"), co.deferred_checks():
        descend()
    assert threads == [0]


@pytest.mark.parametrize(
    ("function", "status", "error", "message"),
    [
        ("cuMemAlloc", OUT_OF_MEMORY, MemoryError, "no memory left"),
        (
            "cuLaunchKernel",
            ILLEGAL_ADDRESS,
            co.Error,
            "flip: cuLaunchKernel .*ILLEGAL_ADDRESS: the",
        ),
    ],
)
def test_a_failure_leaks_nothing(driver, function, status, error, message):
    driver.failures[function] = status
    with pytest.raises(error, match=message):
        flip(X)
    driver.failures.clear()
    assert np.array_equal(flip(X), X[:, ::-1])


def test_a_driver_with_no_device(driver, monkeypatch):
    monkeypatch.setattr(our_driver, "_started_in", None)
    driver.failures["cuInit"] = NO_DEVICE
    with pytest.raises(co.DeviceUnavailableError, match=r"flip: .*NO_DEVICE.*cuda\+sim.*export"):
        flip(X)


def test_a_driver_that_is_older_than_the_compiler(monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: (14, 0))
    with pytest.raises(co.DeviceUnavailableError, match="driver is for CUDA 13"):
        flip(X[:5])


def test_a_forked_child_is_told_and_leaves_the_parents_memory(driver):
    result = flip(Foreign(on_device(X)))
    if (child := os.fork()) == 0:
        try:
            driver.calls.clear()
            del result
            with pytest.raises(co.DeviceUnavailableError, match=r"forked.*spawn"):
                flip(X)
            os._exit(len(driver.calls))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_tuner_checks_a_candidate_and_times_it_with_no_copies():
    from compiler_ops.targets import get_target
    from compiler_ops.tuning.measurer import Measurer
    from compiler_ops.tuning.tasks import task_of_call

    measurer = Measurer(task_of_call(co.flip.definition, co.Sample(X), get_target("cuda"), None))
    survey = measurer.survey(seed=0)
    default = survey.space.defaults[0]
    assert survey.subject.hardware == our_driver.get_device().name
    assert measurer.measure(default, default).seconds > 0
    DRIVER.calls.clear()
    measurer.race([default], 1)
    assert "cuLaunchKernel" in DRIVER.calls
    assert not [call for call in DRIVER.calls if "Mem" in call]


def test_a_bundles_tests_run_with_no_nvrtc_and_can_fail(tmp_path, monkeypatch, capsys):
    from compiler_ops.bundle import build, check

    build.write_tests(tmp_path, "cuda:sm_80", [co.reduce_sum, co.randint])
    build.write_products(tmp_path, "cuda:sm_80", ["bfloat16 square, transposed"])
    monkeypatch.setattr(nvrtc, "_api", None)
    assert check.run_tests(tmp_path) == 0 and "9 passed" in capsys.readouterr().out
    with np.load(tmp_path / "operators/reduce_sum.npz") as file:
        x, expected = file.values()
    np.savez(tmp_path / "operators/reduce_sum.npz", x, expected + 1)
    assert check.run_tests(tmp_path) == 1


def test_a_kernel_with_more_shared_memory_than_the_device_has_is_refused(monkeypatch):
    monkeypatch.setattr("fake_driver.SHARED_LIMITS", (50 * 1024,) * 2)
    x = np.zeros((128, 256), np.float16)
    with pytest.raises(
        co.DeviceUnavailableError, match=r"needs 65,536 bytes of shared .* has 51,200"
    ):
        co.matmul(x, x.T, target="cuda", knobs={"blocks": 1})
