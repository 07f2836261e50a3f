"""`model.f`: the methods of the official package's C++ object, which other libraries call."""

from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.fasttext import files
from compiler_ops.fasttext.args import Args, file_name, loss_name, model_name
from compiler_ops.fasttext.dictionary import decoded, encoded, tokenize

_RENAMED = {
    "getAnalogies": "get_analogies",
    "getInputMatrix": "get_input_matrix",
    "getLabelId": "get_label_id",
    "getNN": "get_nearest_neighbors",
    "getOutputMatrix": "get_output_matrix",
    "getSubwordId": "get_subword_id",
    "getWordId": "get_word_id",
    "isQuant": "is_quantized",
    "quantize": "quantize",
    "saveModel": "save_model",
    "setMatrices": "set_matrices",
    "test": "test",
    "testLabel": "test_label",
}
"""Those that are a method of the model under another name."""


class Binding:
    """A text here is read up to its first newline, and has no `</s>` unless it has one."""

    tokenize = staticmethod(tokenize)

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name not in _RENAMED:
            raise AttributeError(f"model.f has no {name}")
        return getattr(self._model, _RENAMED[name])

    def loadModel(self, path: Any) -> None:
        self._model.hold(files.load(file_name("path", path)))

    def getArgs(self) -> Args:
        args = self._model.contents.dictionary.args
        return replace(args, loss=loss_name(args.loss), model=model_name(args.model))

    def predict(self, text: Any, k: int, threshold: float, errors: str) -> list[tuple[float, str]]:
        classifier, limits = self._model.classifier, self._model.checked_limits(k, threshold)
        if not (line := _first_line(text)).strip(b" \t\v\f\r\0"):
            return []
        labels, probabilities = classifier.one(line, *limits)
        dictionary = classifier.dictionary
        names = (decoded(dictionary.entry(dictionary.word_count + n), errors) for n in labels)
        return list(zip(probabilities.tolist(), names, strict=True))

    def multilinePredict(
        self, lines: list[Any], k: int, threshold: float, errors: str
    ) -> tuple[list[list[str]], list[np.ndarray]]:
        firsts = list(map(_first_line, lines))
        if all(line.endswith(b"\n") for line in firsts):
            return self._model.predict([line[:-1] for line in firsts], k, threshold, errors)
        found = [self.predict(line, k, threshold, errors) for line in firsts]
        labels = [[label for _, label in pairs] for pairs in found]
        return labels, [np.array([chance for chance, _ in pairs], np.float32) for pairs in found]

    def getLine(self, text: Any, errors: str) -> tuple[list[str], list[str]]:
        line = _first_line(text)
        words, labels = self._model.get_line(line.removesuffix(b"\n"), errors)
        return words if line.endswith(b"\n") else words[:-1], labels

    def multilineGetLine(self, lines: list[Any], errors: str) -> tuple[list[Any], list[Any]]:
        found = [self.getLine(line, errors) for line in lines]
        return [words for words, _ in found], [labels for _, labels in found]

    def getVocab(self, errors: str) -> tuple[list[str], list[int]]:
        return _listed(*self._model.get_words(True, errors))

    def getLabels(self, errors: str) -> tuple[list[str], list[int]]:
        is_supervised = self._model.contents.dictionary.args.is_supervised
        return _listed(*self._model.get_labels(True, errors)) if is_supervised else ([], [])

    def getSubwords(self, word: Any, errors: str) -> tuple[list[str], list[int]]:
        return _listed(*self._model.get_subwords(word, errors))

    def getWordVector(self, vector: Any, word: Any) -> None:
        _fill(vector, self._model.get_word_vector(word))

    def getInputVector(self, vector: Any, ind: int) -> None:
        _fill(vector, self._model.get_input_vector(ind))

    def getSentenceVector(self, vector: Any, text: Any) -> None:
        _fill(vector, self._model.embeddings.of_line(_first_line(text)))


def _first_line(text: Any) -> bytes:
    return b"".join(encoded(text).partition(b"\n")[:2])


def _listed(texts: list[str], numbers: np.ndarray) -> tuple[list[str], list[int]]:
    return texts, numbers.tolist()


def _fill(vector: Any, values: np.ndarray) -> None:
    if not isinstance(vector, np.ndarray) or vector.shape != values.shape:
        raise ArgumentError(
            f"the vector is {brief(vector)}; expected an array of {len(values)} floats"
        )
    vector[:] = values
