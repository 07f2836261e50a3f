"""ONNX files that are damaged, that point elsewhere, or that pass the limits."""

import os
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx_graphs import floats, model_of

import compiler_ops as co
from compiler_ops.importers.core import problems

ADD = "net (float[200] x) => (float[200] y) { y = Add(x, w) }"


def saved(folder, model):
    folder.mkdir(exist_ok=True)
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def external(name="w", count=200, **entries):
    tensor = onnx.TensorProto(name=name, data_type=1, dims=[count], data_location="EXTERNAL")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def test_every_truncation_is_named(tmp_path):
    path = saved(tmp_path, model_of(ADD, w=floats(200)))
    data = path.read_bytes()
    for length in [*range(1, 60), *range(60, len(data) - 50, 37)]:
        path.write_bytes(data[:length])
        with pytest.raises(co.ArgumentError, match=r"model.onnx: .*truncated"):
            co.load_onnx_model(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"PK\3\4" + bytes(30), "a zip archive"),
        (pickle.dumps({}, 4), "a pickle"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\x0a\x02\x08\x00", "not an ONNX model"),
        (bytes(64), "not protobuf"),
    ],
)
def test_another_format_is_named(tmp_path, data, cause):
    (path := tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(co.ArgumentError, match=cause):
        co.load_onnx_model(path)


def test_external_data_is_read_from_the_models_folder(tmp_path):
    w = floats(200)
    path = saved(tmp_path / "blobs", model_of(ADD, w=external(location="sub/w.bin", offset=3)))
    (path.parent / "sub").mkdir()
    (path.parent / "sub/w.bin").write_bytes(b"pad" + w.tobytes())
    (links := tmp_path / "snapshot").mkdir()  # As Hugging Face's cache lays it out.
    for name in ("model.onnx", "sub"):
        (links / name).symlink_to(path.parent / name)
    for place in (path, links / "model.onnx"):
        np.testing.assert_array_equal(co.load_onnx_model(place).constants[0].constant, w)
    with pytest.raises(co.ArgumentError, match="expected the model's path"):
        co.load_onnx_model(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../beside.bin"}, "outside the model's folder"),
        ({"location": "{root}/beside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "up/beside.bin"}, "outside the model's folder"),
        ({"location": "absent.bin"}, "initializer 'w': its external data is missing"),
        ({"location": "pipe"}, "there is no file"),
        ({"location": "a\0b"}, "a file's name"),
        ({}, "a file's name"),
        ({"location": "w.bin", "offset": 1}, "w.bin is truncated"),
        ({"location": "w.bin", "offset": -1}, "the offset of its external data"),
        ({"location": "w.bin", "length": 8}, "it has 8 bytes"),
    ],
)
def test_bad_external_data_is_named(tmp_path, entries, cause):
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    path = saved(folder := tmp_path / "model", model_of(ADD, w=external(**entries)))
    for place in (tmp_path / "beside.bin", folder / "w.bin"):
        place.write_bytes(bytes(800))
    (folder / "link.bin").symlink_to(tmp_path / "beside.bin")
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    with pytest.raises(co.ArgumentError, match=cause):
        co.load_onnx_model(path)


def test_tensors_may_share_their_data_but_not_overlap(tmp_path):
    (tmp_path / "w.bin").write_bytes(bytes(804))
    text, w = "net () => (float[] y) { y = Add(v, w) }", external(location="w.bin")
    path = saved(tmp_path, model_of(text, w=w, v=external("v", location="w.bin")))
    assert np.shares_memory(*(x.constant for x in co.load_onnx_model(path).constants))
    saved(tmp_path, model_of(text, w=w, v=external("v", location="w.bin", offset=4)))
    with pytest.raises(co.ArgumentError, match="overlap"):
        co.load_onnx_model(path)


def test_a_weight_is_held_once_and_never_larger_than_its_data(tmp_path):
    model = model_of("net () => (float[] y) { y = Identity(w) }", w=np.ones(2**21, np.float32))
    path = saved(tmp_path, model)
    co.load_onnx_model(path)
    tracemalloc.start()
    co.load_onnx_model(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2**23 < peak < 1.1 * 2**23
    model.graph.initializer[0].dims[0] = 2**40
    with pytest.raises(co.ArgumentError, match="it has 8388608 bytes"):
        co.load_onnx_model(saved(tmp_path, model))


def test_names_stay_text():
    model, odd = model_of(ADD, w=floats(200)), '*/ "; int evil; /* \\'
    graph = model.graph
    graph.name = graph.node[0].name = f"{odd}\n#error"
    graph.input[0].name = graph.node[0].input[0] = odd
    graph.initializer[0].name = graph.node[0].input[1] = f"w\n{odd}"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = odd
    program = co.load_onnx_model(model)
    assert program.inputs[0].id() == odd
    for target in ("cuda", "ascend", "mlu"):
        source = program.compile(target).source()
        assert "int evil;" not in source and "\n#error" not in source


def test_functions_that_call_themselves_or_multiply_end_at_a_limit(monkeypatch):
    def calling(*bodies):
        functions = (
            f'<domain: "local", opset_import: ["": 21, "local": 1]> F{n} (x) => (y) {{ {body} }}'
            for n, body in enumerate(bodies)
        )
        return model_of(
            f"net (float[1] x) => (float[1] y) {{ y = local.F0(x) }} {' '.join(functions)}"
        )

    with pytest.raises(co.UnsupportedError, match="nest over 32 deep"):
        co.load_onnx_model(calling("y = local.F0(x)"))
    monkeypatch.setattr(problems, "MAX_OPERATORS", 500)
    doubling = [f"t = local.F{n}(x) y = local.F{n}(t)" for n in range(1, 30)]
    with pytest.raises(co.UnsupportedError, match="over 500 operators"):
        co.load_onnx_model(calling(*doubling, "y = Identity(x)"))


def test_a_shape_that_squares_itself_ends_soon():
    steps = " ".join(f"t{n} = Add(s{n}, one) s{n + 1} = Mul(t{n}, t{n})" for n in range(60))
    text = f"net (float[n] x) => (float[] y) {{ s0 = Shape(x) {steps} y = Expand(x, s60) }}"
    with pytest.raises(co.UnsupportedError, match="the shape depends"):
        co.load_onnx_model(model_of(text, one=np.int64(1)))
