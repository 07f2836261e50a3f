"""The operators of language models mean what PyTorch's do.

The generic suite holds each kernel to its NumPy reference. Here the references meet PyTorch.
"""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import compiler_ops as co
from compiler_ops._tvm import find_all, tirx
from compiler_ops.operators.linear_algebra.equations import read_equation


def tensors(values):
    return [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in values]


def samples_of(operator):
    return operator.definition.samples(co.Maker("float64"))


def assert_means(operator, sample, expected, tolerance=1e-9):
    with np.errstate(all="ignore"):
        found = operator.definition.reference(*sample.args, **sample.kwargs)
    np.testing.assert_allclose(found, expected.numpy(), tolerance, tolerance, strict=True)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_rms_norm():
    for sample in samples_of(co.rms_norm):
        inputs, named = co.rms_norm.definition.bind(sample.args, sample.kwargs)
        x, *scale = tensors(inputs.values())
        shape = x.shape[named["begin_norm_axis"] :]
        expected = functional.rms_norm(x, shape, *scale, eps=named["epsilon"])
        assert_means(co.rms_norm, sample, expected)


def test_cross_entropy():
    for sample in samples_of(co.cross_entropy):
        logits, labels, *weight = tensors(sample.args)
        labels = labels if labels.is_floating_point() else labels.long()
        expected = functional.cross_entropy(logits, labels, *weight, **sample.kwargs)
        assert_means(co.cross_entropy, sample, expected)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("half", [8, 3])
def test_rope(interleaved, half):
    make = co.Maker("float64")
    arrays = make((2, 3, 5, 16)), make((9, half)), make((9, half)), make((2, 5), 0, 8, "int64")
    expected = torch.onnx.ops.rotary_embedding(
        *tensors(arrays), interleaved=interleaved, rotary_embedding_dim=2 * half
    )
    sample = co.Sample(*arrays[:3], arrays[3][:, None], interleaved=interleaved)
    assert_means(co.rope, sample, expected)


def test_quantized_matmul():
    make, aten = co.Maker("float32"), torch.ops.aten
    x, weight, scales = make((3, 128)), make((32, 128), -128, 127, "int8"), make((32,), 0, 0.01)
    # PyTorch's vector kernel takes only bfloat16, so the operands are made exact in that.
    x, scales = (torch.from_numpy(t).bfloat16().float().numpy() for t in (x, scales))
    expected = aten._weight_int8pack_mm(*tensors([x, weight, scales]))
    assert_means(co.quantized_matmul, co.Sample(x, weight, scales), expected, 1e-4)

    numbers, scales, zeros = make((32, 128), 0, 15, "uint8"), make((32, 4), 0, 0.1), make((32, 4))
    packed = aten._convert_weight_to_int4pack_for_cpu(torch.from_numpy(numbers).int(), 1)
    pairs = torch.from_numpy(np.stack([scales.T, (scales * (8 - zeros)).T], -1)).contiguous()
    expected = aten._weight_int4pack_mm_for_cpu(torch.from_numpy(x), packed, 32, pairs)
    sample = co.Sample(x, numbers[:, ::2] | numbers[:, 1::2] << 4, scales, zeros, bits=4)
    assert_means(co.quantized_matmul, sample, expected, 1e-4)


def test_einsum():
    for sample in samples_of(co.einsum):
        operands, equation = sample.args
        assert_means(co.einsum, sample, torch.einsum(equation, *tensors(operands)))


TERMS = st.lists(st.sampled_from(["a", "b", "C", "..."]), max_size=3).map("".join)


@given(st.lists(TERMS, min_size=1, max_size=3), st.none() | TERMS, st.randoms())
def test_an_equation_is_read_as_pytorch_reads_it(terms, result, random):
    equation = ",".join(terms) + ("" if result is None else f"->{result}")
    shapes = []
    for term in terms:
        sizes = {x: [random.choice([n, n, 1])] for x, n in zip("abC", (2, 3, 4), strict=True)}
        sizes["."] = [6, 5][random.randint(0, 2) :]
        shapes.append([n for letter in term.replace("...", ".") for n in sizes[letter]])
    try:
        expected = torch.einsum(equation, *map(torch.zeros, shapes)).shape
    except (RuntimeError, ValueError):  # The second is opt_einsum's, if that is installed.
        with pytest.raises(co.ArgumentError):
            read_equation(equation, shapes)
    else:
        read = read_equation(equation, shapes)
        assert tuple(read.extents[label] for label in read.result) == expected


def test_the_equation_may_come_first():
    a, b = np.arange(6).reshape(2, 3), np.arange(3)
    for found in (co.einsum("ij,j", a, b), co.einsum("ij,j", [a, b]), co.einsum([a, b], "ij,j")):
        np.testing.assert_array_equal(found, a @ b)
    assert co.einsum.infer("ij->ji", a) == co.Spec((3, 2), "int64")


@pytest.mark.parametrize("target", ["cpu", "cuda", "ascend", "mlu"])
def test_cross_entropy_never_stores_the_softmax(target):
    specs = co.Spec((300, 7001), "float32"), co.Spec((300,), "int64")
    (kernel,) = co.cross_entropy.compile(*specs, label_smoothing=0.1, target=target).kernels
    written = (store.buffer for store in find_all(kernel.decision.function.body, tirx.BufferStore))
    assert max(math.prod(map(int, buffer.ty.shape)) for buffer in written) < 300 * 100
