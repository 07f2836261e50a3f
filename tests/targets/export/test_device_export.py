"""What the projects of all devices promise, on the stand-ins for the vendors' runtimes."""

import contextlib
import ctypes
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import compiler_ops as co
from compiler_ops.targets.cuda.simulator import Program as CudaProgram
from compiler_ops.targets.sim import Program as NpuProgram

# It comes before the launcher, so that its calls of device.h are counted, and can fail.
COUNTERS = r"""
#include "device.h"
static int allocations = 0, alive = 0, copies = 0, waits = 0, failing = -1;
#define device_allocate(...) (allocations++ != failing && device_allocate(__VA_ARGS__) && ++alive)
#define device_free(address) (--alive, device_free(address))
#define copy_to_device(...) (++copies, copy_to_device(__VA_ARGS__))
#define device_wait(stream) (++waits, device_wait(stream))
"""
MAIN = r"""
#define SHOW(value) printf("%d ", int(value))
int main() {
  Stream stream;
  size_t bytes;
  co_net_handle *first, *second;
  device_open(&stream), co_net_workspace_bytes(3, &bytes);
  for (failing = 0; failing < 2; ++failing)
    allocations = 0, SHOW(co_net_create("weights.bin", bytes, &first)), SHOW(alive);
  failing = -1;
  SHOW(co_net_create("short.bin", bytes, &first)), SHOW(alive);
  co_net_create("weights.bin", bytes, &first), co_net_create("weights.bin", bytes, &second);

  float x[3][8] = {{1}, {2}, {3}}, found[2][2][8] = {};
  int64_t indices[2][2] = {{2, 0}, {1, 1 << 20}};
  void *rows, *index[2], *out[2];
  device_allocate(&rows, sizeof x), copy_to_device(rows, x, sizeof x);
  for (int n = 0; n < 2; ++n) {
    device_allocate(&index[n], 16), copy_to_device(index[n], indices[n], 16);
    device_allocate(&out[n], 64), copy_to_device(out[n], found[n], 64);
  }
  puts("");
  allocations = copies = waits = 0;
  SHOW(co_net_run(first, rows, index[0], out[0], 3, nullptr, 0, stream, nullptr));
  SHOW(co_net_run(second, rows, index[1], out[1], 3, nullptr, 0, stream, nullptr));
  SHOW(allocations), SHOW(copies), SHOW(waits), puts("");
  co_bad_value bad;
  SHOW(co_net_run(second, rows, index[1], out[1], 3, nullptr, 0, stream, &bad));
  SHOW(bad.position), SHOW(waits), puts("");
  for (int n = 0; n < 2; ++n) copy_to_host(found[n], out[n], 64), SHOW(found[n][0][0]);
  co_net_destroy(first), co_net_destroy(second), SHOW(alive);
  return 0;
}
"""


def network(target):
    builder = co.NetBuilder("net")
    x = builder.create_input("float32", ("n", 8), "found")
    index = builder.create_input("int64", (2,), "first_condition")
    y = builder.add(builder.add(x, np.arange(8, dtype=np.float32)), builder.reduce_sum(x, 0))
    return builder.build(outputs=[builder.gather(y, index)]).compile(target)


@pytest.mark.wide
@pytest.mark.parametrize("target", ["cuda", "ascend", "mlu"])
def test_a_run_only_queues_work_and_a_failure_leaks_nothing(target, tmp_path):
    folder = network(target).export(tmp_path / "net")
    (folder / "short.bin").write_bytes((folder / "weights.bin").read_bytes()[:-8])
    (launcher,) = folder.glob("launcher.*")
    sources = {"counters.h": COUNTERS, launcher.name: launcher.read_text(), "main.cpp": MAIN}
    kind = CudaProgram if target == "cuda" else NpuProgram
    printed = kind(sources, chip=target, include=[folder]).run(folder=folder).output
    failures, queued, asked, results = (line.split() for line in printed.splitlines())
    assert failures == ["6", "0", "6", "0", "8", "0"]
    assert queued == ["0"] * 5
    assert asked == ["3", "1", "1"]
    assert results == ["9", "0", "5"]  # The bad index wrote nothing, and only main's arrays remain.


@pytest.mark.parametrize(
    ("target", "device"), [("cuda", "cuda"), ("ascend", "npu"), ("mlu", "mlu")]
)
def test_a_binding_passes_the_current_stream_of_the_tensors_device(
    target, device, tmp_path, monkeypatch
):
    """PyTorch's module for the device is a mock, with the names that the vendor's source has."""
    folder = co.relu.compile(co.Spec(("n",), "float32"), target=target).export(
        tmp_path / "relu", gradient=False
    )
    registered = {}

    def custom_op(name, function, **options):
        registered.update(options, library=function.__self__)
        return SimpleNamespace(register_fake=id, register_autograd=lambda *a, **k: None)

    monkeypatch.setattr(torch.library, "custom_op", custom_op)
    monkeypatch.setitem(sys.modules, f"torch_{device}", SimpleNamespace(get_npu_format=lambda x: 2))
    runpy.run_path(str(folder / "co_relu_torch.py"))
    assert registered["device_types"] == device

    calls, library, x = [], registered["library"], torch.zeros(5, device="meta")
    library._module = SimpleNamespace(
        device=lambda own: calls.append(own) or contextlib.nullcontext(),
        current_stream=lambda own: SimpleNamespace(**{f"{device}_stream": 77}),
    )
    library._call = lambda *arguments: calls.append(arguments)
    assert library.run(x).shape == (5,)
    assert calls[0] == x.device and [c[0] for c in calls[1:]] == [
        "workspace_bytes",
        "create",
        "run",
    ]
    assert isinstance(calls[-1][-2], ctypes.c_void_p) and calls[-1][-2].value == 77
