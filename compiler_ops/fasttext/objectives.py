"""What autotune aims for: a metric on a validation file, and perhaps a size."""

import math
import re
from dataclasses import dataclass
from typing import Any

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.fasttext import corpus
from compiler_ops.fasttext.args import Args
from compiler_ops.fasttext.dictionary import Dictionary, decoded, encoded
from compiler_ops.fasttext.examples import Reader, reader_for
from compiler_ops.fasttext.meter import measured
from compiler_ops.fasttext.prediction import Classifier

_METRIC = re.compile(r"(?:f1|(precisionAtRecall|recallAtPrecision):(\d+\.?\d*|\.\d+))(?::(.+))?")
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?)([kmg]?)", re.IGNORECASE)


@dataclass(frozen=True)
class Objective:
    path: str
    predictions: int
    curve: str | None
    """The metric's name, unless that is f1."""
    level: float
    label: str | None
    size: int | None

    @staticmethod
    def of(args: Args) -> "Objective":
        metric, size = (
            _METRIC.fullmatch(args.autotuneMetric),
            _SIZE.fullmatch(args.autotuneModelSize),
        )
        if not metric or float(metric[2] or 0) > 100:
            raise ArgumentError(
                f"autotuneMetric is {brief(args.autotuneMetric)}; expected f1, precisionAtRecall:PERCENT "
                "or recallAtPrecision:PERCENT, and then :LABEL if it is about one label"
            )
        if args.autotuneModelSize and not size:
            raise ArgumentError(
                f"autotuneModelSize is {brief(args.autotuneModelSize)}; expected bytes, as in 500K or 2M"
            )
        if not args.autotunePredictions:
            raise ArgumentError(
                "autotunePredictions is 0; expected 1 or more, or -1 for all labels"
            )
        corpus.opened(args.autotuneValidationFile, "the validation file").close()
        limit = int(float(size[1]) * 1000 ** " kmg".index(size[2].lower() or " ")) if size else None
        return Objective(
            args.autotuneValidationFile,
            args.autotunePredictions,
            metric[1],
            float(metric[2] or 0) / 100,
            metric[3],
            limit,
        )

    def check(self, dictionary: Dictionary) -> None:
        """That there is something to score, before any time is spent on training."""
        if self.label and self._number(dictionary) < 0:
            raise ArgumentError(
                f"autotuneMetric names {brief(self.label)}; expected a label of the training file, "
                f"such as {_first_label(dictionary)}"
            )
        reader: Reader | None = None
        with corpus.opened(self.path, "the validation file") as file:
            for _, block in corpus.Text(file, self.path).blocks():
                reader = reader_for(dictionary, len(block), reader)
                labels = reader.read(block).copied().labels
                if (labels == self._number(dictionary)).any() if self.label else labels.size:
                    return
        wanted = (
            brief(self.label)
            if self.label
            else f"a known label, such as {_first_label(dictionary)}"
        )
        raise ArgumentError(
            f"the validation file {self.path} has no example with {wanted}; add some"
        )

    def score(self, classifier: Classifier) -> float:
        dictionary = classifier.dictionary
        k = (
            min(self.predictions, dictionary.label_count)
            if self.predictions > 0
            else dictionary.label_count
        )

        def id_of(_: Any) -> int:
            return self._number(dictionary)

        with corpus.opened(self.path, "the validation file") as file:
            meter = measured(
                classifier, corpus.Text(file, self.path), k, 0.0, id_of, bool(self.curve)
            )
        if self.curve == "precisionAtRecall":
            return meter.precision_at_recall(self.level, self.label)
        if self.curve:
            return meter.recall_at_precision(self.level, self.label)
        f1 = meter.measures(self._number(dictionary) if self.label else slice(None))["f1score"]
        return 0.0 if math.isnan(f1) else f1

    def _number(self, dictionary: Dictionary) -> int:
        labels = [*map(dictionary.entry, range(dictionary.word_count, len(dictionary.spans)))]
        return labels.index(name) if (name := encoded(self.label)) in labels else -1


def _first_label(dictionary: Dictionary) -> str:
    return brief(decoded(dictionary.entry(dictionary.word_count), "replace"))
