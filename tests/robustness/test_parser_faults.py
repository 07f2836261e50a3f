"""Each kind of fault that fuzzing or review found in a parser, and each stated limit."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from fasttext_files import model_fields, packed
from hypothesis import given, settings
from hypothesis import strategies as st
from isolation import refusal
from mutations import encode_protobuf

import compiler_ops as co
from compiler_ops import documents, fasttext
from compiler_ops.compiler import records, traces
from compiler_ops.runtime import saved
from compiler_ops.targets import get_target
from compiler_ops.tuning.measurer import Measurer
from compiler_ops.tuning.tasks import task_of_call

DATA = Path(__file__).parents[1] / "data"
X = np.ones((8, 12), np.float32)


@settings(max_examples=50)
@given(st.text('[]{}"\\,é'), st.integers(98, 102))
def test_nesting_is_counted_outside_strings_only(text, depth):
    value = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    if depth <= documents.MAX_DEPTH:
        assert documents.parse_json(json.dumps(value, ensure_ascii=False).encode()) == value
    else:
        with pytest.raises(co.ArgumentError, match="nested more than 100 deep"):
            documents.parse_json(json.dumps(value).encode())


def test_a_long_string_of_brackets_is_no_nesting():
    assert documents.parse_json(json.dumps(["[" * 3_000_000])) == ["[" * 3_000_000]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.json", lambda: b"[" + b"[]," * 2**24, "more than 16,777,216 values"),
        ("model.pdmodel", lambda: b"\x0a\x00" * 2**23, "a message has more than 1,048,576 fields"),
    ],
    ids=["json", "protobuf"],
)
@pytest.mark.wide
def test_a_graph_of_tiny_values_is_refused_before_it_fills_memory(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content())
    assert message in refusal(co.load_paddle_model, tmp_path / name)


def test_packed_numbers_count_as_fields(tmp_path):
    attribute = [[1, 2, b"axis"], [2, 0, 3], [6, 2, b"\1" * 2**25]]
    block = [[4, 2, [[3, 2, b"flip"], [4, 2, attribute]]]]
    (tmp_path / "__model__").write_bytes(encode_protobuf([[1, 2, block]]))
    assert "more than 16,777,216 fields" in refusal(co.load_paddle_model, tmp_path)


def pir_model(folder, *operators):
    """Each operator is a name, its operands' numbers and its attributes. The last is fetched."""
    fetch = "1.fetch", [len(operators)], {"name": "out", "col": 0}
    ops = [
        {
            "#": name,
            "I": [{"%": operand} for operand in operands],
            "A": [{"N": key, "AT": {"#": "", "D": value}} for key, value in attributes.items()],
            "O": [{"%": number}],
        }
        for number, (name, operands, attributes) in enumerate([*operators, fetch], start=1)
    ]
    program = {"regions": [{"blocks": [{"ops": ops}]}]}
    document = {"base_code": {"magic": "pir"}, "program": program}
    (folder / "model.json").write_text(json.dumps(document))
    return folder


def ones(*shape):
    return "1.full", [], {"shape": shape, "value": 1, "dtype": "float32"}


def test_a_model_that_needs_more_memory_than_there_is(tmp_path):
    executable = co.load_paddle_model(pir_model(tmp_path, ones(2**20, 2**20))).compile()
    assert "model: Unable to allocate 4.00 TiB" in refusal(executable)


def test_a_window_over_constants_is_not_padded_while_loading(tmp_path):
    options = {"paddings": [2**16] * 2, "strides": [2**16] * 2}
    pir_model(tmp_path, ones(1, 1, 1, 1), ("1.conv2d", [1, 1], options))
    assert refusal(co.load_paddle_model, tmp_path) == "it was accepted"


def test_an_empty_tensor_with_a_huge_extent_is_not_computed_while_loading(tmp_path):
    pir_model(
        tmp_path, ones(0), ("1.cast", [1], {"dtype": "int64"}), ("1.one_hot", [2], {"depth": 2**30})
    )
    assert refusal(co.load_paddle_model, tmp_path) == "it was accepted"


def test_a_long_list_is_refused_before_each_item_is_traced(tmp_path):
    pir_model(tmp_path, ones(200), ("0.combine", [1] * 200_000, {}), ("1.stack", [2], {}))
    assert "200000 tensors; the limit is 1024" in refusal(co.load_paddle_model, tmp_path)


def test_a_label_that_is_not_utf_8_raises_both_our_error_and_the_official_one(tmp_path):
    (tmp_path / "model.bin").write_bytes(packed(model_fields() | {"entry 5": ("", b"caf\xe9\0")}))
    model = fasttext.load_model(tmp_path / "model.bin")
    with pytest.raises(co.ArgumentError, match=r"caf.*on_unicode_error") as caught:
        model.predict("one")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), UnicodeDecodeError)
    assert model.get_labels(on_unicode_error="replace")[0] == "caf\ufffd"


def test_a_line_of_vectors_past_the_limit_is_not_read_as_two(tmp_path):
    (tmp_path / "words.vec").write_bytes(b"2 1\na 1" + b" " * 2**20 + b"b 2\n")
    with pytest.raises(co.ArgumentError, match="line 2 is longer than the limit"):
        fasttext.load_vectors(tmp_path / "words.vec")


def test_vectors_that_need_more_memory_than_there_is(tmp_path):
    with (tmp_path / "words.vec").open("wb") as file:
        file.write(b"2000000 300\n" + (b"a" + b" 0" * 300 + b"\n") * 200)
        file.truncate(2**31)
    assert "Unable to allocate 2.24 GiB" in refusal(fasttext.load_vectors, tmp_path / "words.vec")


LOOPS = [["GetSBlock", [], ["relu", "main"], ["b0"]], ["GetLoops", ["b0"], [], ["l1", "l2"]]]
TILE = ["SamplePerfectTile", ["l2"], [2, 64], ["v3", "v4"]]


@pytest.mark.parametrize(
    ("instructions", "decisions", "message"),
    [
        ([TILE], [[64, [3, 4]]], "the decision [64, "),
        ([TILE], [[2, [3, 0]]], "the decision [3, 0]"),
        ([TILE], [[2, [3, None]]], "the decision [3, None]"),
        ([[*TILE[:2], [None, 64], TILE[3]]], [], "[None, 64]"),
        ([["Split", ["l2", 2**16, 2**16], [1, 0], ["l3", "l4"]]], [], "'Split'"),
        ([["Parallel", ["None"], [], []]], [], "'Parallel'"),
        ([["EnterPostproc", [], [], []]] * 4096, [], "limit of 4096 instructions"),
    ],
    ids=["no such instruction", "zero", "null", "null count", "huge split", "no loop", "too long"],
)
def test_a_trace_is_checked_before_tvm_sees_it(instructions, decisions, message):
    measurer = Measurer(task_of_call(co.relu.definition, co.Sample(X), get_target("cpu"), None))
    choice = records.Choice(traces.NAME, trace=json.dumps([LOOPS + instructions, decisions]))
    assert message in refusal(measurer.digest, choice)


def test_a_huge_file_that_holds_no_records_is_given_up(tmp_path):
    (tmp_path / "corpus.txt").write_bytes(b"x\n" * 2**24)
    with pytest.warns(co.TuningWarning) as warned:
        assert records.read(tmp_path / "corpus.txt") == []
    assert "is not read past line 10001" in str(warned[0].message)


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "program"
    co.gather.compile(X, np.zeros(3, np.int64)).save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def with_listing(members, path, place, value):
    manifest = json.loads(members["manifest.json"])
    owner = manifest["listing"]
    for key in place[:-1]:
        owner = owner[key]
    owner[place[-1]] = value
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("input_count",), "2", "manifest.listing.input_count is '2'"),
        (("results", 0), 0, "results is"),
        (("launches", 0, "reads", 0), 2, "launch 0 is"),
        (("tensors", 2, "dtype"), "float8", "a tensor is"),
        (("tensors", 2, "shape", 0), "unbound", "a tensor is"),
        (("tensors", 2, "shape", 0), ["Pow", 2, 3], "a tensor is"),
    ],
)
def test_an_unsound_manifest_is_refused_on_loading(members, tmp_path, place, value, message):
    with pytest.raises(co.ArgumentError, match=f"it is damaged: {message}"):
        co.load(with_listing(members, tmp_path / "program", place, value))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("tensors", 2, "shape", 0), 2, "does not match its kernels: .*shape"),
        (("tensors", 2, "shape", 0), 2**62, "past the limit of 2"),
        (("launches", 0, "guards"), [], "a condition that is not listed"),
    ],
)
def test_a_manifest_that_belies_its_kernel_is_refused_on_calling(
    members, tmp_path, place, value, message
):
    program = co.load(with_listing(members, tmp_path / "program", place, value))
    with pytest.raises(co.ArgumentError, match=message):
        program(X, [0, 1, 99])


def test_a_manifest_past_the_limit_is_not_read(members, tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "MAX_MANIFEST_BYTES", 100)
    with pytest.raises(co.UnsupportedError, match="its manifest is past the limit"):
        co.load(with_listing(members, tmp_path / "program", ["name"], "net"))
