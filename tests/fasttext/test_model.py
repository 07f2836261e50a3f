"""The Python interface, and files that are no good."""

import gzip
import multiprocessing
import pickle
import shutil
import struct
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve

import compiler_ops as co
from compiler_ops import fasttext
from compiler_ops.fasttext import files
from compiler_ops.fasttext.dictionary import joined, tokenize
from compiler_ops.fasttext.examples import Reader


@pytest.fixture(scope="module")
def model(trained):
    return fasttext.load_model(trained("hs"))


@pytest.fixture(scope="module")
def official_label(trained, official):
    return lambda text: (
        official("predict", trained("hs"), "-", given=text.encode() + b"\n").decode().strip()
    )


def fnv(data):
    code = 2166136261
    for byte in np.frombuffer(data, np.int8).tolist():
        code = (code ^ byte % 2**32) * 16777619 % 2**32
    return code


def test_a_string_and_a_list_give_the_official_types(model, official_label):
    labels, probabilities = model.predict("w1 w8 中国", k=2)
    assert (type(labels), probabilities.dtype, len(labels)) == (tuple, np.float64, 2)
    lists, arrays = model.predict(["w2 </s> w3", "w1 w8 中国", "", b"w2"] * 500, k=2)
    assert lists[-3] == list(labels) and lists[0] == lists[3] and len(lists) == len(arrays) == 2000
    np.testing.assert_allclose(arrays[1], probabilities, rtol=1e-6)
    assert model.predict([]) == ([], []) and model.predict(["w1"], threshold=2)[0] == [[]]
    assert model.predict(long := "中国 " * 10**5)[0] == (official_label(long),)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=9))
def test_subwords_are_runs_of_characters_hashed_with_their_sign(model, word):
    wrapped = f"<{word}>"
    runs = [
        wrapped[i : i + n]
        for i in range(len(wrapped))
        for n in range(1, 5)
        if i + n <= len(wrapped)
    ]
    runs = runs[1:-1]  # Each bracket alone.
    known = [model.get_word_id(word)] * (word in model)
    parts, rows = model.get_subwords(word)
    assert parts == [word] * len(known) + runs
    assert rows.tolist() == known + [len(model.words) + fnv(run.encode()) % 1000 for run in runs]


def test_words_labels_and_lines(model):
    assert model.words[0] == fasttext.EOS and (model.get_dimension(), model.maxn) == (21, 4)
    assert model.get_label_id(model.labels[3]) == 3 and model.get_word_id("none") == -1
    assert tokenize("a\u00a0b\tc\0\n") == ["a\u00a0b", "c", "</s>"]
    assert model.get_line("__label__1 x __label__no") == (["x", "</s>"], ["__label__1"])
    assert model.get_subword_id("中") == len(model.words) + 0xEA46DCF4 % 1000
    np.testing.assert_array_equal(model.get_input_vector(5), model.get_input_matrix()[5])
    assert model.contents.dictionary.rows_of(*joined([b""])).rows.size == 1


def test_a_word_has_the_same_rows_when_it_is_remembered(model):
    """Words of every length, that differ only at one end, and more of them than a memo has slots."""
    words = [
        f"{head}{filling * count}{tail}".encode()
        for filling in "aé"
        for count in range(26)
        for head in "xyz中"
        for tail in "123"
    ]
    dictionary = model.contents.dictionary
    reader = Reader(dictionary, 128)
    for word in words:
        expected = dictionary.rows_of(*joined([word])).rows.tolist()
        found = reader.read(word + b" " + word).copied().rows.tolist()
        assert found[:-1] == expected * 2  # The last row is that of the two as a pair.


def test_the_names_that_other_libraries_use(trained, official, monkeypatch):
    for name in ("fasttext", "fasttext.FastText", "fasttext.util"):
        monkeypatch.setitem(sys.modules, name, None)
    fasttext.stand_in()
    from fasttext.FastText import _FastText, load_model, loss_name
    from fasttext.util import find_nearest_neighbor, test

    model = _FastText(str(trained("hs")))
    assert isinstance(load_model(trained("hs")), _FastText) and not model.f.isQuant()
    assert (model.f.getArgs().dim, model.f.getArgs().loss) == (21, loss_name.hs)
    for text in ("w1 中国\n", "w1 中国"):  # Only the first has `</s>`.
        label, chance = official("predict-prob", trained("hs"), "-", given=text.encode()).split()
        expected = [(pytest.approx(float(chance), abs=1e-5), label.decode())]
        assert model.f.predict(text, 1, 0.0, "strict") == expected
        assert model.f.multilinePredict([text], 1, 0.0, "strict")[0] == [[label.decode()]]
    assert model.f.predict("", 1, 0.0, "strict") == []
    assert test([["a", "b"], ["c", "d"]], [["a"], ["c", "d", "e"]], k=2) == (0.75, 0.75)
    assert find_nearest_neighbor(np.ones(2), np.array([[1.0, 0], [3, 3], [2, 2]]), {1}) == 2


def test_the_meters_curve(trained, queries):
    model, label = fasttext.load_model(trained("softmax")), "__label__4"
    meter = model.get_meter(queries)
    scores, truths = meter.score_vs_true(label)
    assert truths.sum() == queries.read_bytes().count(label.encode())
    precision, recall, _ = precision_recall_curve(truths, scores)
    ours = meter.precision_recall_curve(label)
    expected = [column[-2::-1][: len(ours[0]) - 1] for column in (precision, recall)]
    np.testing.assert_allclose([column[:-1] for column in ours], expected)
    assert meter.precision_at_recall(0.5, label) == pytest.approx(precision[recall >= 0.5].max())
    assert meter.recall_at_precision(0.8, label) == pytest.approx(recall[precision >= 0.8].max())


def test_a_model_is_pickled_whole_and_works_in_another_process(model, official_label):
    assert pickle.loads(pickle.dumps(model)).predict("中国")[0] == (official_label("中国"),)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(model.predict, "中国").result()[0] == (official_label("中国"),)


def test_a_loaded_model_outlives_a_copy_over_its_file(trained, tmp_path, official_label):
    shutil.copy(trained("hs"), path := tmp_path / "model.bin")
    read, mapped = fasttext.load_model(path), fasttext.load_model(path, mmap=True)
    np.testing.assert_array_equal(mapped["中国"], read["中国"])
    assert read.contents.input.ctypes.data % 64 == 0
    path.write_bytes(b"")
    assert read.predict("中国")[0] == (official_label("中国"),)


def test_cached_kernels_run_without_the_compiler(trained, python, official_label):
    script = f"""
        import sys
        from compiler_ops import fasttext
        print(*fasttext.load_model({str(trained("hs"))!r}).predict("中国")[0], "tvm_ffi" in sys.modules)
    """
    python(script)
    assert python(script) == f"{official_label('中国')} False"


def test_a_users_schedule_serves_a_fasttext_operator(trained, register):
    from compiler_ops.fasttext.operators.bags import embedding_bag

    expected, used = fasttext.load_model(trained("hs"))["w1"], []
    register("cpu", operator=embedding_bag, name="mine")(used.append)
    for _ in range(2):
        np.testing.assert_array_equal(fasttext.load_model(trained("hs"))["w1"], expected)
    assert len(used) == 1


def test_reducing_a_model_keeps_its_largest_directions(trained):
    model = fasttext.load_model(trained("softmax"))
    spread = np.linalg.eigvalsh(np.cov(model.get_input_matrix(), rowvar=False))[::-1]
    fasttext.util.reduce_model(model, 6)
    np.testing.assert_allclose(model.get_input_matrix().var(0, ddof=1), spread[:6], rtol=1e-3)
    assert model.get_output_matrix().shape == (7, 6)


def test_a_download_is_whole_or_absent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fasttext.util, "MODELS_URL", tmp_path.as_uri())
    (tmp_path / "cc.fy.300.bin.gz").write_bytes(packed := gzip.compress(b"model", mtime=0))
    assert fasttext.util.download_model("fy") == "cc.fy.300.bin"
    (tmp_path / "cc.fy.300.bin.gz").write_bytes(packed[:-9])
    with pytest.raises(co.Error, match="cannot download"):
        fasttext.util.download_model("fy", "overwrite")
    assert (tmp_path / "cc.fy.300.bin").read_bytes() == b"model"


@pytest.mark.parametrize(
    "name", [("hs",), ("hs.ftz", "-qnorm", "-cutoff", "500", "-dsub", "4")], ids=str
)
def test_a_file_that_is_cut_anywhere_is_refused(trained, name):
    data = trained(*name).read_bytes()
    for size in (*range(1, 200), *range(200, len(data), 53), len(data) - 1):
        with pytest.raises(co.ArgumentError, match="cut short"):
            files.parse(data[:size])


@given(st.integers(2, 22), st.sampled_from([-1, 0, 2**31 - 1, -(2**31), 2**29, 3]))
def test_an_absurd_header_is_refused_or_harmless(trained, field, value):
    data = bytearray(trained("hs").read_bytes())
    struct.pack_into("<i", data, 4 * field, value)
    try:
        contents = files.parse(bytes(data))
    except co.Error as error:
        assert len(str(error)) > 20
    else:
        assert contents.input.shape == (contents.dictionary.word_count + 1000, 21)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"2 3\na 1 2 3\n", "a .vec file"),
        (gzip.compress(b"x", mtime=0), "compressed with gzip"),
        (struct.pack("<2i", files.MAGIC, 13), "its version is 13"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(data, cause, tmp_path):
    (tmp_path / "model.bin").write_bytes(data)
    with pytest.raises(ValueError, match=f"model.bin: .*{cause}"):
        fasttext.load_model(tmp_path / "model.bin")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.predict("a\nb"), "one line at a time"),
        (lambda model: model.predict(["a", "b\n"]), "one line at a time"),
        (lambda model: model.predict(["a", None]), "the text is None"),
        (lambda model: model.predict("a", k=0), "k is 0"),
        (lambda model: model.get_input_vector(10**6), "ind is"),
        (lambda model: model.set_matrices([[1]], [[1]]), "the shapes are"),
        (lambda model: model.quantize(retrain=True), "give it as input"),
        (lambda model: model.save_model("/no/such/folder/m.bin"), "cannot write"),
    ],
)
def test_mistakes(model, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(model)
