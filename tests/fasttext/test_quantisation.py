"""Our quantised models, against the official tool's and in its hands."""

import pickle
import shutil

import numpy as np
import pytest
from sklearn.cluster import KMeans

from compiler_ops import fasttext
from compiler_ops.fasttext import kernels


def precision(printed):
    return float(printed.split()[3])


@pytest.mark.parametrize("width", [1, 3])
def test_k_means_takes_lloyds_steps(width):
    matrix = np.random.default_rng(width).normal(size=(3001, 5)).astype(np.float32)
    rows, divisors = np.arange(3000, 0, -1), np.linspace(1, 2, 3000, dtype=np.float32)
    points = matrix[rows, 1 : 1 + width] / divisors[:, None]
    centroids, codes = points[:256].copy(), np.zeros(3000, np.uint8)
    expected = KMeans(256, init=centroids.astype(float), max_iter=3, tol=0).fit(
        points.astype(float)
    )
    state = (
        np.zeros((47 * width, 64), np.float32),
        centroids.reshape(-1),
        np.empty(256 * width),
        codes,
    )
    inputs = matrix, rows, divisors, *state
    assert kernels.run("clustering.k_means", *inputs, scalars=[1, width, 3], any_width=[0]) == 3
    np.testing.assert_allclose(centroids, expected.cluster_centers_, atol=1e-5)
    np.testing.assert_array_equal(codes, expected.labels_)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("softmax", ""),
        ("softmax", "-dsub 50"),
        ("softmax", "-cutoff 280 -retrain"),
        ("hs", "-qnorm -cutoff 500 -dsub 4"),
    ],
)
def test_the_official_tool_reads_ours_as_it_does_its_own(
    name, flags, trained, official, ours, corpus, queries, tmp_path
):
    shutil.copy(trained(name), tmp_path / "m.bin")
    results = []
    for tool in (official, ours):
        tool("quantize", "-input", corpus, "-output", tmp_path / "m", "-thread", 1, *flags.split())
        path = tmp_path / "m.ftz"
        entries = official("dump", path, "dict"), official("dump", path, "args")
        results.append((path.stat().st_size, entries, precision(official("test", path, queries))))
    assert results[1][:2] == results[0][:2]
    assert results[1][2] == pytest.approx(results[0][2], abs=0.03)


def test_the_error_is_no_larger_than_the_originals(trained):
    model, theirs = fasttext.load_model(trained("hs")), fasttext.load_model(trained("hs.ftz"))
    matrix = model.get_input_matrix()
    model.quantize()
    errors = [np.square(m.get_input_matrix(decode=True) - matrix).mean() for m in (model, theirs)]
    assert errors[0] < 1.1 * errors[1]
    with pytest.raises(ValueError, match="pass decode=True"):
        model.get_input_matrix()
    with pytest.raises(ValueError, match="already quantised"):
        model.quantize()


def test_rows_of_zeros_stay_zeros_and_the_output_is_quantised(official, tmp_path):
    (text := tmp_path / "many.txt").write_text("".join(f"__label__{n} w{n}\n" for n in range(300)))
    options = {"wordNgrams": 2, "bucket": 5000, "dim": 21, "epoch": 100, "lr": 1, "verbose": 0}
    model = fasttext.train_supervised(text, thread=1, **options)
    is_zero, before = ~model.get_input_matrix().any(axis=1), model.test(text)[1]
    model.quantize(qout=True, qnorm=True)
    model.save_model(tmp_path / "m.ftz")
    assert is_zero.sum() > 4000 and not model.get_input_matrix(decode=True)[is_zero].any()
    assert precision(official("test", tmp_path / "m.ftz", text)) > before - 0.02 > 0.9


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("skipgram", {}, "needs a supervised model"),
        ("hs", {"cutoff": 100}, "cutoff is 100; expected 256"),
        ("hs", {"qout": True}, "qout needs 256 labels"),
        ("hs", {"dsub": 0}, "dsub is 0"),
        ("hs", {"cutoff": 300, "retrain": True}, "give it as input"),
        ("hs", {"cutoff": 300, "retrain": True, "input": "absent"}, "cannot be read"),
        ("hs", {"cutoff": 300, "retrain": True, "input": "plain"}, "none of the model's labels"),
        ("hs", {"cutoff": 300, "retrain": True, "input": "train", "lr": 1e30}, "lower lr"),
    ],
)
def test_a_refusal_leaves_the_model_whole(
    name, options, message, trained, corpus, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus, "train")
    (tmp_path / "plain").write_text("w1 w2\n")
    model = fasttext.load_model(trained(name))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.quantize(**options)
    assert pickle.dumps(model) == before


def test_too_few_rows_leave_an_earlier_file_whole(ours, tmp_path):
    (text := tmp_path / "few.txt").write_text("__label__a b\n")
    fasttext.train_supervised(text, dim=21, verbose=0).save_model(tmp_path / "m.bin")
    (earlier := tmp_path / "m.ftz").write_bytes(b"earlier")
    assert b"has 2 rows, and quantize needs 256" in ours(
        "quantize", "-output", tmp_path / "m", status=2
    )
    assert earlier.read_bytes() == b"earlier"
