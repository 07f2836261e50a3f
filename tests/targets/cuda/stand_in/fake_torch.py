"""Gives the CPU build of PyTorch tensors and streams on the fake driver's devices."""

import contextlib
import itertools
import math
import threading

import torch
from fake_driver import DRIVER, LEGACY_STREAM

_current = threading.local()
_handles = itertools.count(0x1000, 0x10)
_empty = torch.empty


class Stream:
    def __init__(self, handle=None):
        self.cuda_stream = next(_handles) if handle is None else handle


def current_stream(device=None):
    return getattr(_current, "stream", None) or Stream(0)


@contextlib.contextmanager
def use_stream(stream):
    _current.stream = stream
    try:
        yield
    finally:
        _current.stream = None


class GpuTensor(torch.Tensor):
    """Its views are GPU tensors too. Only `copy_` and `cpu` may touch its elements."""

    is_cuda = True

    @property
    def device(self):
        return torch.device("cuda", DRIVER.find(self.untyped_storage().data_ptr())[0].device)

    def copy_(self, source):
        to, source = self.as_subclass(torch.Tensor), source.as_subclass(torch.Tensor)
        DRIVER.queue(self.device.index, current_stream().cuda_stream, lambda: to.copy_(source))
        return self

    def cpu(self):
        DRIVER.drain(self.device.index, current_stream().cuda_stream or LEGACY_STREAM)
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self):
        raise TypeError("can't convert a CUDA tensor to NumPy")

    def __repr__(self):
        return f"GpuTensor{list(self.shape)}"


def empty(*args, device=None, **options):
    if device is None or torch.device(device).type != "cuda":
        return _empty(*args, device=device, **options)
    shape, dtype = args[0], options["dtype"]
    count = math.prod(shape)
    memory = DRIVER.allocate(torch.device(device).index or 0, max(count, 1) * dtype.itemsize)
    return torch.from_numpy(memory).view(dtype)[:count].view(shape).as_subclass(GpuTensor)


def to_gpu(tensor, device=0):
    result = empty(tensor.shape, dtype=tensor.dtype, device=f"cuda:{device}")
    result.as_subclass(torch.Tensor).copy_(tensor)
    return result


def install():
    torch.empty, torch.Tensor.cuda = empty, to_gpu
    torch.cuda.Stream, torch.cuda.stream = Stream, use_stream
    torch.cuda.current_stream, torch.cuda._sleep = current_stream, lambda cycles: None
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 2
