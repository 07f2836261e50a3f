"""Training files in every form that people save them in, and runs that go wrong."""

import gzip
import os
import signal
import threading

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import fasttext
from compiler_ops.fasttext import counting, descent

SUBWORDS = {"minCount": 1, "minn": 1, "maxn": 4, "bucket": 1000}


def supervised(path, **options):
    return fasttext.train_supervised(path, **{"dim": 21, "thread": 1, "verbose": 0, **options})


def written(folder, data):
    (folder / "input.txt").write_bytes(data)
    return folder / "input.txt"


def assert_equal_models(a, b):
    assert (a.words, a.labels) == (b.words, b.labels)
    np.testing.assert_array_equal(a.get_input_matrix(), b.get_input_matrix())


@pytest.mark.parametrize(
    "form",
    [
        lambda data: data,
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data[:-1],
    ],
    ids=["the same", "byte-order mark", "CRLF", "CR", "blank lines", "no last newline"],
)
def test_each_form_trains_like_the_clean_file(form, corpus, tmp_path):
    other = written(tmp_path, form(corpus.read_bytes()))
    assert_equal_models(supervised(other, seed=3), supervised(corpus, seed=3))
    options = {"dim": 21, "thread": 1, "verbose": 0, **SUBWORDS}
    assert_equal_models(*(fasttext.train_unsupervised(path, **options) for path in (other, corpus)))


def test_a_seed_matters(corpus):
    assert not np.array_equal(*(supervised(corpus, seed=seed)["w1"] for seed in (0, 1)))


def test_a_corpus_that_is_not_kept_in_memory_gives_the_same_model(corpus, monkeypatch):
    kept = supervised(corpus)
    monkeypatch.setattr(descent, "KEPT_BYTES", 0)
    assert_equal_models(supervised(corpus), kept)


def test_rare_words_are_dropped_when_the_dictionary_grows_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "MAX_ENTRIES", 500)
    model = supervised(
        written(tmp_path, b"".join(b"__label__%d common r%d\n" % (n % 2, n) for n in range(3000)))
    )
    words, counts = model.get_words(include_freq=True)
    assert len(words) <= 500 and counts[words.index("common")] == 3000


@pytest.mark.parametrize(
    ("kind", "loss"),
    [
        ("skipgram", "ns"),
        ("cbow", "ns"),
        ("cbow", "hs"),
        *(
            pytest.param("skipgram", loss, marks=pytest.mark.slow)
            for loss in ("hs", "softmax", "ova")
        ),
    ],
)
def test_words_that_occur_together_become_neighbours(kind, loss, tmp_path):
    """One line with no end, as in text8."""
    random = np.random.default_rng(0)
    words = [
        f"{'abcd'[topic]}{n}"
        for topic in random.integers(4, size=400)
        for n in random.integers(9, size=50)
    ]
    path = written(tmp_path, " ".join(words).encode())
    model = fasttext.train_unsupervised(
        path, kind, loss=loss, dim=21, maxn=0, t=1, thread=2, verbose=0
    )
    assert sum(model.get_words(include_freq=True)[1]) == len(words)
    assert {word[0] for _, word in model.get_nearest_neighbors("b3", 8)} == {"b"}


def test_odd_words_survive_a_round_trip_and_start_a_model(corpus, tmp_path):
    path = written(tmp_path, corpus.read_bytes() + b"__label__0 \xff\x80\n")
    model = supervised(path)
    model.save_vectors(tmp_path / "m.vec")
    words, vectors = fasttext.load_vectors(tmp_path / "m.vec")
    assert words == model.get_words(on_unicode_error="surrogateescape")
    assert {"no\u00a0break", "thin\u2009space", "\udcff\udc80"} <= set(words)
    started = supervised(corpus, lr=0, minCount=5, pretrainedVectors=tmp_path / "m.vec")
    np.testing.assert_array_equal([started[word] for word in words], vectors)
    with pytest.raises(co.ArgumentError, match="set dim=21"):
        supervised(corpus, dim=5, pretrainedVectors=tmp_path / "m.vec")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("__label__a b\n".encode("utf-16"), {}, "UTF-16"),
        ("__label__a b\n".encode("utf-16-le"), {}, "UTF-16"),
        (gzip.compress(b"__label__a b\n", mtime=0), {}, "unpack it first"),
        (b"\n\n", {}, "has no words"),
        (b"#a b\n", {}, "no token starts with '__label__', and the first is '#a'"),
        (b"__label__a b\n", {"minCount": 2}, "lower minCount"),
        (b"__label__a b\n", {"minCountLabel": 2}, "lower minCountLabel"),
        (b"__label__a b\n", {"loss": "ns"}, "has one class"),
        (b"__label__a b\n", {"bucket": 0, "maxn": 3}, "bucket is 0"),
        (b"__label__a b\n", {"dims": 3}, "'dims' is unknown"),
        (b"__label__a b\n", {"epoch": 0}, "epoch is 0"),
        (b"__label__a b\n", {"autotuneValidationFile": "v"}, "validation file v cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_says_what_to_change(data, options, message, tmp_path):
    with pytest.raises(co.Error, match=message):
        supervised(written(tmp_path, data), **options)


def test_a_folder_is_named_as_one(tmp_path):
    with pytest.raises(co.ArgumentError, match="is a folder"):
        supervised(tmp_path)


def test_divergence_leaves_an_earlier_model_whole(ours, corpus, tmp_path):
    (tmp_path / "out").mkdir()
    (earlier := tmp_path / "out/m.bin").write_bytes(b"earlier")
    words = "supervised", "-input", corpus, "-dim", 21, "-output", tmp_path / "out/m"
    assert b"lower lr" in ours(*words, "-lr", 1e4, status=2)
    assert list(earlier.parent.iterdir()) == [earlier] and earlier.read_bytes() == b"earlier"


def test_an_unwritable_output_is_reported_before_the_input_is_read(ours, tmp_path):
    printed = ours("cbow", "-input", tmp_path / "absent", "-output", tmp_path / "no/m", status=2)
    assert b"cannot write" in printed


def test_ctrl_c_stops_every_thread(corpus):
    supervised(corpus, epoch=1)  # Compiles.
    before = set(threading.enumerate())
    (timer := threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        supervised(corpus, epoch=2**31 - 1, thread=2, lr=0.01)
    timer.join()
    assert set(threading.enumerate()) <= before
