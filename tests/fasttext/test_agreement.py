"""Our results against the official tool's."""

import re
import struct

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.models.fasttext import load_facebook_vectors
from gensim.test.utils import datapath
from sklearn.metrics import precision_recall_fscore_support

from compiler_ops import fasttext
from compiler_ops.benchmarks import corpora
from compiler_ops.benchmarks.fasttext import word_similarity
from compiler_ops.fasttext.args import training_args
from compiler_ops.fasttext.training import train

QUANTISED = [("softmax.ftz",), ("hs.ftz", "-qnorm", "-cutoff", "500", "-dsub", "4")]


def by_label(output):
    rows = (line.split() for line in output.splitlines())
    return [dict(zip(row[::2], map(float, row[1::2]), strict=True)) for row in rows]


def assert_same_predictions(found, expected, is_stepped=False):
    pairs = list(zip(found, expected, strict=True))
    # The tree search cuts at 1e-5, and rounding decides about a label that ties with that.
    unshared = [(a | b)[label] for a, b in pairs for label in a.keys() ^ b.keys()]
    assert unshared == pytest.approx([1e-5] * len(unshared), rel=1e-4)
    gaps = np.array([abs(a[label] - b[label]) for a, b in pairs for label in a.keys() & b.keys()])
    assert np.mean(gaps > 1e-5) <= 1e-3 * is_stepped and gaps.max() < 0.008
    assert all(list(row.values()) == sorted(row.values(), reverse=True) for row in found)


def assert_same_text(found, expected):
    """The layout is the same, and so are the numbers but for their last digit."""
    rows = [[line.split(b" ") for line in text.split(b"\n")] for text in (found, expected)]
    assert list(map(len, rows[0])) == list(map(len, rows[1]))
    for ours, theirs in zip(
        *([item for row in text for item in row] for text in rows), strict=True
    ):
        assert ours == theirs or float(ours) == pytest.approx(float(theirs), rel=2e-4, abs=1e-6)


@pytest.mark.parametrize("model", [("softmax",), ("hs",), ("ova",), ("ns",), *QUANTISED], ids=str)
@pytest.mark.wide
def test_predictions_with_an_official_model(model, trained, official, ours, queries):
    is_stepped = model[0] in ("ova", "ns")
    for limits in [(-1,)] + [(2, 0.05)] * (not is_stepped):
        words = "predict-prob", trained(*model), queries, *limits
        assert_same_predictions(by_label(ours(*words)), by_label(official(*words)), is_stepped)


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova", "ns"])
def test_the_official_tool_predicts_with_our_model(loss, official, ours, corpus, queries, tmp_path):
    flags = "-loss", loss, "-dim", 21, "-epoch", 20, "-lr", 0.2, "-thread", 2
    ours("supervised", "-input", corpus, "-output", tmp_path / "model", *flags)
    words = "predict-prob", tmp_path / "model.bin", queries, -1
    assert_same_predictions(
        by_label(ours(*words)), by_label(official(*words)), loss in ("ova", "ns")
    )
    assert float(official("test", *words[1:3]).split()[3]) > 0.6


@pytest.mark.parametrize(
    ("model", "words", "given"),
    [
        ("hs", ["predict", None, "-", 3], None),
        ("hs", ["print-sentence-vectors", None], None),
        ("hs", ["dump", None, "args"], b""),
        ("hs", ["dump", None, "dict"], b""),
        ("hs", ["dump", None, "input"], b""),
        ("hs", ["dump", None, "output"], b""),
        ("skipgram", ["print-word-vectors", None], "w1 中国 unknown </s> é\n".encode()),
        ("skipgram", ["print-sentence-vectors", None], "w1 中国 unknown\n\n😀x\n".encode()),
        ("skipgram", ["print-ngrams", None, "中国"], b""),
        ("skipgram", ["nn", None, 3], b"w1\nunknown\n"),
        ("skipgram", ["analogies", None, 3], b"w1 w2 w3\n"),
    ],
    ids=lambda value: " ".join(map(str, filter(None, value))) if isinstance(value, list) else "",
)
def test_each_command_prints_what_the_original_does(
    model, words, given, trained, official, ours, queries
):
    words = [trained(model) if word is None else word for word in words]
    given = queries.read_bytes() if given is None else given
    if words[0] == "analogies":  # At the end of its input, the original asks again for ever.
        best = load_facebook_vectors(words[1]).most_similar(["w1", "w3"], ["w2"], topn=3)
        pairs = "".join(f"{word} {score:.6g}\n" for word, score in best)
        prompt = "Query triplet (A - B + C)? "
        expected = f"Loading model {words[1]}\n{prompt}{pairs}{prompt}".encode()
    else:
        expected = official(*words, given=given)
    assert_same_text(ours(*words, given=given), expected)


def test_precision_and_recall(trained, official, ours, queries):
    words = trained("hs"), queries, 2, 0.1
    assert ours("test", *words) == official("test", *words)

    # Debian's test-label prints no recall, so the expected line comes from its predictions.
    label, lines = b"__label__4", queries.read_bytes().split(b"\n")[:-1]
    pairs = zip(lines, official("predict", *words).splitlines(), strict=True)
    counted = [(label in x, label in y) for x, y in pairs if re.search(rb"__label__\d", x)]
    *measures, _ = precision_recall_fscore_support(*zip(*counted, strict=True), average="binary")
    line = "F1-Score : {2:.6f}  Precision : {0:.6f}  Recall : {1:.6f}   __label__4".format(
        *measures
    )
    assert line.encode() in ours("test-label", *words).splitlines()


@pytest.mark.parametrize("model", [("hs",), ("skipgram",), *QUANTISED], ids=str)
def test_a_model_is_saved_byte_for_byte(model, trained, tmp_path):
    fasttext.load_model(trained(*model)).save_model(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == trained(*model).read_bytes()


def test_a_quantised_output_matrix(official, ours, tmp_path):
    (text := tmp_path / "many.txt").write_text("".join(f"__label__{n} w{n}\n" for n in range(300)))
    files = "-input", text, "-output", tmp_path / "many", "-thread", 1
    official("supervised", *files, "-dim", 21, "-epoch", 100, "-lr", 1)
    official("quantize", *files, "-qout", "-qnorm")
    words = "predict-prob", tmp_path / "many.ftz", text, -1
    assert_same_predictions(by_label(ours(*words)), by_label(official(*words)))


def test_version_11_has_no_subwords_in_a_classifier(trained, official, ours, queries, tmp_path):
    data = trained("hs").read_bytes()
    (old := tmp_path / "old.bin").write_bytes(data[:4] + struct.pack("<i", 11) + data[8:])
    words = "predict-prob", old, queries, 2
    assert_same_predictions(by_label(ours(*words)), by_label(official(*words)))


def test_the_dictionary_has_the_same_counts(trained, official, corpus):
    model = fasttext.train_supervised(corpus, dim=21, epoch=1, verbose=0)
    entries = (
        line.split(b" ") for line in official("dump", trained("softmax"), "dict").splitlines()[1:]
    )
    counted = [
        pair for get in (model.get_words, model.get_labels) for pair in zip(*get(True), strict=True)
    ]
    assert dict(counted) == {word.decode(): int(count) for word, count, _ in entries}


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_one_thread_follows_the_official_weights(loss, official, corpus, tmp_path):
    (text := tmp_path / "small.txt").write_text("".join(corpus.read_text().splitlines(True)[:60]))
    options = {"input": text, "loss": loss, "dim": 21, "epoch": 20, "thread": 1, "verbose": 0}
    flags = [part for name, value in options.items() for part in (f"-{name}", value)]
    models = []
    for lr in (0, 0.25):
        official("supervised", *flags, "-lr", lr, "-output", tmp_path / str(lr))
        models.append(fasttext.load_model(tmp_path / f"{lr}.bin"))
    followed = train(training_args({**options, "lr": 0.25}, True), start=models[0].contents)
    assert np.abs(models[1].get_output_matrix()).max() > 0.1
    for found, expected in zip(followed[1:], models[1].contents[1:], strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "loss", ["softmax", "hs", *(pytest.param(x, marks=pytest.mark.slow) for x in ("ova", "ns"))]
)
@pytest.mark.wide
def test_precision_on_wordnet(loss, official, wnlex, tmp_path):
    official(
        "supervised",
        "-input",
        wnlex[0],
        "-output",
        tmp_path / "m",
        "-loss",
        loss,
        "-dim",
        21,
        "-thread",
        1,
    )
    expected = float(official("test", tmp_path / "m.bin", wnlex[1]).split()[3])
    for thread in (1, 2):
        model = fasttext.train_supervised(wnlex[0], loss=loss, dim=21, thread=thread, verbose=0)
        assert model.test(wnlex[1])[1] == pytest.approx(expected, abs=0.01)


@pytest.fixture(scope="module")
def wnlex(tmp_path_factory):
    return corpora.wnlex(tmp_path_factory.mktemp("wnlex"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["skipgram", "cbow"])
def test_word_similarity_on_a_dictionary(kind, official, tmp_path):
    text, pairs = corpora.gcide(tmp_path), datapath("wordsim353.tsv")
    official(kind, "-input", text, "-output", tmp_path / "m", "-thread", 2)
    models = (
        fasttext.train_unsupervised(text, kind, thread=2),
        fasttext.load_model(tmp_path / "m.bin"),
    )
    assert word_similarity(models[0], pairs) == pytest.approx(
        word_similarity(models[1], pairs), abs=0.03
    )


def test_gensim_loads_our_files(corpus, tmp_path):
    model = fasttext.train_unsupervised(
        corpus, label="none", minCount=1, minn=1, maxn=4, bucket=1000, dim=21, verbose=0
    )
    model.save_model(tmp_path / "m.bin")
    model.save_vectors(tmp_path / "m.vec")
    whole, words = (
        load_facebook_vectors(tmp_path / "m.bin"),
        KeyedVectors.load_word2vec_format(tmp_path / "m.vec"),
    )
    for word in ("w1", "中国", "no\u00a0break"):
        np.testing.assert_allclose(
            [whole[word], words[word]], [model[word]] * 2, rtol=1e-4, atol=1e-7
        )
    np.testing.assert_allclose(whole["unseen"], model["unseen"], rtol=1e-4, atol=1e-7)
