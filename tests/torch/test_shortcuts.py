"""A repeated eager call on tensors takes a shorter path, which must keep every check."""

import numpy as np
import pytest
import torch

import compiler_ops as co
from compiler_ops.runtime import arrays


def _pair():
    x, y = torch.rand(2, 3, 3, generator=torch.Generator().manual_seed(0))
    for _ in range(2):
        co.add(x, y), co.add(x, y, out=torch.empty(3, 3))
    return x, y


def test_a_repeated_call_makes_no_numpy_view(monkeypatch):
    x, y = _pair()
    cache, at = torch.zeros(5, 3), torch.tensor([4, 0, 2])
    calls = [
        (lambda: co.add(x, y=y), x + y),
        (lambda: co.add(x, y, out=torch.empty(3, 3)), x + y),
        (lambda: co.concat([x, y], axis=1), torch.cat([x, y], 1)),
        (lambda: co.add(x.bfloat16(), 2), x.bfloat16() + 2),
        (lambda: tuple(co.top_k(x, 2)), tuple(x.topk(2))),
        (lambda: co.scatter_assign(cache, x, at, out=cache), cache.index_copy(0, at, x)),
    ]
    for call, _ in calls:
        call()
    cache.zero_()
    monkeypatch.delattr(arrays, "readable_view")
    for call, expected in calls:
        torch.testing.assert_close(call(), expected, rtol=0, atol=0)
    monkeypatch.undo()

    before = cache.clone()
    with pytest.raises(co.ArgumentError, match="row 2 of index is 5"):
        co.scatter_assign(cache, y, torch.tensor([1, 3, 5]), out=cache)
    assert torch.equal(cache, before)


def test_tensors_of_the_same_shape_and_dtype_are_still_told_apart():
    x, y = _pair()
    unaligned = torch.frombuffer(bytearray(37), dtype=torch.float32, offset=1).view(3, 3).copy_(x)
    for other in (x.T, x[:1].expand(3, 3), x._neg_view(), unaligned):
        assert torch.equal(co.add(other, y), other + y)
    parameter = torch.nn.Parameter(x)
    with torch.no_grad():
        assert torch.equal(co.add(parameter, y), x + y)
    for refused in (parameter, x.to("meta"), x.to_sparse(), x.to_mkldnn()):
        with pytest.raises(co.ArgumentError):
            co.add(refused, y)
    for out in (parameter, torch.empty(3, 3)._neg_view(), torch.empty(9), 1.0, (x, y)):
        with pytest.raises(co.ArgumentError, match="out"):
            co.add(x, y, out=out)


def test_out_may_overlap_an_input_and_autograd_sees_the_write():
    x, y = _pair()
    memory = torch.arange(12.0).view(4, 3)
    expected = memory[:3] + y
    assert torch.equal(co.add(memory[:3], y, out=memory[1:]), expected)
    out = torch.empty(3, 3)
    assert co.add(x, y, out=out) is out and out._version == 1


@pytest.mark.wide
def test_each_python_number_keeps_its_value():
    x = torch.ones(3, 3)
    for number in (2.0, 3.0, 0.0, -0.0, 0.0, 1, 2, np.inf):
        assert co.multiply(x, number).numpy().tobytes() == (x * number).numpy().tobytes()
        assert co.multiply(x.numpy(), number).tobytes() == (x * number).numpy().tobytes()
    small = torch.ones(3, dtype=torch.int8)
    assert [co.add(small, n)[0] for n in (1, 2, 3)] == [2, 3, 4]
    with pytest.raises(co.ArgumentError, match="fits int8"):
        co.add(small, 300)


def test_an_executable_repeats_a_call_too(monkeypatch):
    x, y = _pair()
    add, out = co.add.compile(x, y), torch.empty(3, 3)
    add(x, x), add.run([x, x], out=out)
    with pytest.raises(co.ArgumentError, match="float64"):
        add(x, y.double())
    monkeypatch.delattr(arrays, "view_of")
    assert torch.equal(add(x, y)[0], x + y)
    assert add.run([y, y], out=out)[0] is out and torch.equal(out, y + y)
