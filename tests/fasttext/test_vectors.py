import gzip

import numpy as np
import pytest
from gensim.models import KeyedVectors

import compiler_ops as co
from compiler_ops import fasttext

CLEAN = "3 2\none 0.5 -1 \n7 0.001 2 \nété 0 3 \n"
WORDS, MATRIX = ["one", "7", "été"], np.array([[0.5, -1], [0.001, 2], [0, 3]], np.float32)


@pytest.fixture
def load(tmp_path):
    def read(data):
        (tmp_path / "a.vec").write_bytes(data if isinstance(data, bytes) else data.encode())
        return fasttext.load_vectors(tmp_path / "a.vec")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" \n", "\n").strip(),
        CLEAN.replace(" ", "\t"),
        "\n" + CLEAN.replace("\n", "\n\n  "),
        CLEAN.replace("3 2", "1 2"),
        CLEAN.replace("3 2", "0 2"),
        CLEAN.removeprefix("3 2\n"),
    ],
    ids=ascii,
)
def test_vectors_read_the_same_however_they_were_saved(load, text):
    words, matrix = load(text)
    assert words == WORDS
    np.testing.assert_array_equal(matrix, MATRIX)


@pytest.mark.parametrize("header", [True, False])
def test_gensims_keys_may_be_empty_or_hold_spaces(tmp_path, header):
    theirs = KeyedVectors(2)
    theirs.add_vectors(keys := ["w1", "", "new york"], MATRIX)
    theirs.save_word2vec_format(str(path := tmp_path / "a.vec"), write_header=header)
    words, matrix = fasttext.load_vectors(path)
    assert words == keys
    np.testing.assert_array_equal(matrix, MATRIX)


def test_a_word_that_no_text_can_hold_starts_no_row(tmp_path, corpus):
    (path := tmp_path / "a.vec").write_text("3 21\n" + "".join(
        f"{word}{f' {n}' * 21}\n" for n, word in enumerate(["", "new york", "w1"])
    ))  # fmt: skip
    model = fasttext.train_supervised(corpus, dim=21, lr=0, pretrainedVectors=path, verbose=0)
    assert (model["w1"] == 2).all() and not {"", "new", "york"} & set(model.words)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.replace("3 2", "4 2"), "has 3 words and its first line states 4"),
        (CLEAN.replace("3 2", "3 1"), "line 2 has more than 1 numbers"),
        (CLEAN.replace("-1 \n", "-1 "), "line 2 has more than 2 numbers"),
        (CLEAN.replace("0.001 ", ""), "line 3 is cut short"),
        (CLEAN + CLEAN, "line 5 is cut short"),
        (CLEAN.replace(".", ","), "line 2 has a comma"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (gzip.compress(CLEAN.encode(), mtime=0), "gzip"),
        (b"1 2\nlongword " + np.float32([0.1, 1e-3]).tobytes(), "binary format"),
        ("", "expected a .vec file"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_is_wrong_with_vectors_is_named(load, data, cause):
    with pytest.raises(co.ArgumentError, match=cause):
        load(data)
