"""The search runs on a clock that only its trials move, so no test depends on the machine's speed."""

import re
import types

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_curve

from compiler_ops import fasttext
from compiler_ops.fasttext import autotune, kernels, objectives, training
from compiler_ops.fasttext.args import training_args
from compiler_ops.fasttext.prediction import Classifier


@pytest.fixture
def trials(monkeypatch):
    """The settings of each trial so far. Each takes a second."""
    started, train = [], training.Trainer.train

    def counted(self, args, is_open=False, poll=None):
        started.append(args)
        return train(self, args, is_open)

    monkeypatch.setattr(training.Trainer, "train", counted)
    monkeypatch.setattr(autotune, "time", types.SimpleNamespace(monotonic=lambda: len(started)))
    monkeypatch.setattr(kernels, "loading_seconds", lambda: 0)
    return started


@pytest.fixture
def tune(corpus, queries):
    def run(**options):
        usual = {
            "autotuneValidationFile": queries,
            "autotuneDuration": 6,
            "thread": 1,
            "verbose": 0,
        }
        return fasttext.train_supervised(corpus, **{**usual, "bucket": 1000, **options})

    return run


def test_the_best_trial_is_returned_and_what_was_given_stays(tune, trials, queries, capsys):
    model = tune(dim=21, word_ngrams=2, autotuneDuration=12, verbose=3)
    scores = [float(score) for score in re.findall(r": score (\S+)", capsys.readouterr().err)]
    assert len(trials) == 12 and len({(args.lr, args.epoch) for args in trials}) > 3
    assert {(args.dim, args.wordNgrams, args.bucket) for args in trials} == {(21, 2, 1000)}
    _, precision, recall = model.test(queries)
    assert 2 / (1 / precision + 1 / recall) == pytest.approx(max(scores), abs=1e-6)
    assert max(scores) > scores[0]


@pytest.mark.wide
def test_new_settings_compile_nothing(tune, trials, monkeypatch):
    monkeypatch.setattr(autotune, "_SHARE_OF_A_TRIAL", 1)
    tune(minn=2, maxn=3, autotuneDuration=1)
    tune(autotuneDuration=1)
    loaded = set(kernels._loaded)
    tune(autotuneDuration=40)
    assert len({args.dim for args in trials}) > 2 and len({args.maxn for args in trials}) > 2
    assert set(kernels._loaded) == loaded


@pytest.mark.wide
@pytest.mark.parametrize("loss", ["softmax", "hs"])
def test_an_open_dimension_gives_what_a_fixed_one_does(loss, corpus):
    options = {"input": corpus, "dim": 48, "loss": loss, "lr": 0.5, "thread": 1, "verbose": 0}
    with training.trainer_for(args := training_args(options, True)) as trainer:
        fixed, opened = trainer.train(args), trainer.train(args, is_open=True)
    for found, expected in zip(opened[1:], fixed[1:], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    found, expected = (Classifier(fixed, x).one(b"w1 w2\n", 3, 0.0) for x in (True, False))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.wide
def test_a_size_is_filled_and_not_passed(trials, ours, official, corpus, queries, tmp_path):
    flags = "-autotune-validation", queries, "-autotune-modelsize", "30k", "-autotune-duration", 3
    ours(
        "supervised",
        "-input",
        corpus,
        "-output",
        tmp_path / "m",
        "-wordNgrams",
        2,
        "-bucket",
        1000,
        "-epoch",
        40,
        "-lr",
        0.5,
        *flags,
    )
    assert 29_950 < (tmp_path / "m.ftz").stat().st_size <= 30_000
    assert float(official("test", tmp_path / "m.ftz", queries).split()[3]) > 0.5


def test_a_trial_that_diverges_is_skipped(tune, trials, queries):
    with pytest.raises(RuntimeError, match="lower lr"):
        tune(dim=21, lr=1e30)
    assert len(trials) > 1


def test_ctrl_c_gives_the_best_so_far(tune, trials, monkeypatch):
    scores = iter([0.2, 0.9, 0.5])

    def score(*_):
        if (found := next(scores, None)) is None:
            raise KeyboardInterrupt
        return found

    monkeypatch.setattr(objectives.Objective, "score", score)
    assert tune(dim=21, autotuneDuration=100).contents.dictionary.args is trials[1]
    with pytest.raises(KeyboardInterrupt):  # With no model yet.
        tune(dim=21)


def test_the_time_limit_stops_a_trial(tune):
    with pytest.raises(RuntimeError, match="raise autotuneDuration"):
        tune(dim=21, epoch=2**31 - 1, lr=0.01, autotuneDuration=0.2)


@pytest.mark.parametrize("label", ["", ":__label__4"])
def test_each_metric(label, trained, corpus):
    model, lines = fasttext.load_model(trained("softmax")), corpus.read_text().splitlines()[:300]
    (path := corpus.with_name("noisy.txt")).write_text(
        "".join(" ".join([line.split()[0], *line.split()[-4:]]) + "\n" for line in lines)
    )
    gold = np.array([line.split()[0] for line in lines])
    names, chances = map(np.array, model.predict(path.read_text().splitlines(), k=-1))
    chosen = (names == label[1:]) | (not label)
    precision, recall, _ = precision_recall_curve(
        (names == gold[:, None])[chosen], chances[chosen].clip(0, 1)
    )
    for metric, k, expected in (
        (
            "f1",
            1,
            f1_score(gold, names[:, 0], labels=[label[1:]] if label else None, average="micro"),
        ),
        ("precisionAtRecall:70", -1, precision[recall >= 0.7].max()),
        ("recallAtPrecision:72.5", -1, recall[precision >= 0.725].max()),
    ):
        options = {
            "autotuneValidationFile": path,
            "autotuneMetric": metric + label,
            "autotunePredictions": k,
        }
        objective = objectives.Objective.of(training_args({"input": corpus, **options}, True))
        assert objective.score(model.classifier) == pytest.approx(expected)


@pytest.mark.parametrize(
    "form",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        *(lambda data, end=end: data.replace(b"\n", end) for end in (b"\r", b"\r\n")),
    ],
    ids=["byte-order mark", "CR", "CRLF"],
)
def test_each_form_of_a_validation_file_scores_the_same(form, trained, corpus, tmp_path):
    (other := tmp_path / "other.txt").write_bytes(form(corpus.read_bytes()))
    classifier = fasttext.load_model(trained("softmax")).classifier
    found, expected = (
        objectives.Objective.of(
            training_args({"input": corpus, "autotuneValidationFile": path}, True)
        )
        for path in (other, corpus)
    )
    assert found.score(classifier) == expected.score(classifier)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"__label__none w1\n", {}, "no example with a known label, such as '__label__6'"),
        (b"", {}, "no example with a known label"),
        ("__label__1 w1\n".encode("utf-16"), {}, "UTF-16"),
        (b"__label__1 w1\n", {"autotuneMetric": "f1:__label__2"}, "no example with '__label__2'"),
        (b"__label__1 w1\n", {"autotuneMetric": "f1:2"}, "expected a label of the training file"),
        (b"__label__1 w1\n", {"autotuneMetric": "f2"}, "expected f1"),
        (b"__label__1 w1\n", {"autotuneModelSize": "2 MB"}, "as in 500K or 2M"),
        (b"__label__1 w1\n", {"autotuneModelSize": 9000}, r"dim 16 needs [\d,]+; raise it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_before_any_trial(
    data, options, message, tune, trials, tmp_path
):
    (path := tmp_path / "valid.txt").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        tune(autotuneValidationFile=path, **options)
    assert not trials
