"""fastText files, changed at random, are refused or else answer every question."""

import pickle
import struct

import numpy as np
import pytest
from fasttext_files import HS, NS, OVA, SKIPGRAM, SOFTMAX, model_fields, packed
from isolation import assert_survives
from mutations import INTEGERS, REALS, TEXTS, mutated_bytes

from compiler_ops import fasttext

LINES = ["one two été", "", "unknown 中 </s> __label__a three"]
HASHING = ("wordNgrams", "minn", "maxn", "bucket")
"""Each new value of these compiles kernels, for about a second."""


def mutated_model(draw, fields, names):
    fields = dict(fields)
    for name in draw.sample([name for name in fields if names(name)], draw.choice((1, 1, 2, 3))):
        code, old = fields[name]
        if code == "d":
            new = draw.choice(REALS)
        elif code:
            bits = 8 * struct.calcsize(code)
            new = draw.choice((old + 1, old - 1, *draw.choices(INTEGERS, k=3)))
            new = (new + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
        elif name.startswith("entry"):
            new = draw.choice((*map(str.encode, TEXTS), b"\xff\x80", b"</s>", b"one")) + b"\0"
        elif name.endswith("floats"):
            new = np.array(draw.choices(REALS, k=len(old) // 4), "<f4").tobytes()
        else:
            new = draw.randbytes(len(old))
        fields[name] = code, new
    return packed(fields)


def predict(model):
    labels, probabilities = model.predict(LINES[0], k=-1)
    assert len(labels) == len(probabilities) and set(labels) <= set(model.labels)
    assert [len(column) for column in model.predict(LINES, k=2)] == [len(LINES)] * 2


def ask_everything(model):
    if model.model == "supervised":
        predict(model)
    assert model.get_word_vector("été").shape == model.get_sentence_vector(LINES[2]).shape
    assert {word for _, word in model.get_nearest_neighbors("one")} <= set(model.words)
    assert model.get_subwords("two")[1].max(initial=0) < len(model.get_input_matrix())
    assert pickle.loads(pickle.dumps(model)).words == model.words


def model_trial(path, seeds, use, names):
    def trial(draw):
        fields = draw.choice(seeds)
        data = mutated_model(draw, fields, names)
        if draw.random() < 0.2:
            data = data[:56] + mutated_bytes(draw, packed(fields)[56:])
        path.write_bytes(data)
        use(fasttext.load_model(path))
        return "used"

    return trial


def test_models_that_share_their_kernels(tmp_path):
    seeds = [model_fields(quantised=True)]
    keeps_kernels = lambda name: name not in (*HASHING, "loss", "model", "version")  # noqa: E731
    assert_survives(model_trial(tmp_path / "model.ftz", seeds, predict, keeps_kernels), 500)


@pytest.mark.slow
@pytest.mark.parametrize("quantised", [False, True], ids=["bin", "ftz"])
def test_models(tmp_path, quantised):
    seeds = [model_fields(loss, quantised=quantised) for loss in (HS, NS, SOFTMAX, OVA)]
    seeds.append(model_fields(NS, SKIPGRAM, quantised))
    assert_survives(model_trial(tmp_path / "model", seeds, ask_everything, bool), 10_000)


@pytest.mark.parametrize("count", [500, pytest.param(20_000, marks=pytest.mark.slow)])
def test_vectors(tmp_path, count):
    def trial(draw):
        lines = [["3", "2"], ["one", "0.5", "-1"], ["été", "1e-3", "2"], ["</s>", "0", "0"]]
        line = draw.choice([lines[0], *lines])
        new = [str(draw.choice(draw.choice((INTEGERS, REALS, TEXTS))))]
        at = draw.randrange(len(line))
        line[at : at + draw.choice((0, 1, 1))] = new * draw.choice((0, 1, 1, 1, 300))
        data = "".join(" ".join(line) + " \n" for line in lines).encode()
        (tmp_path / "words.vec").write_bytes(
            mutated_bytes(draw, data) if draw.random() < 0.3 else data
        )
        words, matrix = fasttext.load_vectors(tmp_path / "words.vec")
        assert matrix.shape[:1] == (len(words),) and matrix.dtype == np.float32
        return "used"

    assert_survives(trial, count)
