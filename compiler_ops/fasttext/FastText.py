"""The official package's module of this name, from which other libraries import."""

import sys
from collections.abc import Mapping
from typing import Any

from compiler_ops.fasttext import training
from compiler_ops.fasttext.args import (
    NAMES,
    UnknownArgumentError,
    checked_values,
    loss_name,
    model_name,
    training_args,
)
from compiler_ops.fasttext.autotune import autotune
from compiler_ops.fasttext.dictionary import BOW, EOS, EOW, tokenize
from compiler_ops.fasttext.meter import Meter
from compiler_ops.fasttext.model import Model, load_model
from compiler_ops.targets.cpu import threads

__all__ = [
    "BOW",
    "EOS",
    "EOW",
    "load_model",
    "loss_name",
    "model_name",
    "tokenize",
    "train_supervised",
    "train_unsupervised",
]

_FastText, _Meter = Model, Meter


def train_supervised(*args: Any, **kwargs: Any) -> Model:
    """Train a classifier on the file `input`, with a line for each example and its `__label__`s.

    The parameters, in order, are input, lr, dim, ws, epoch, minCount, minCountLabel, minn, maxn, neg,
    wordNgrams, loss, bucket, thread, lrUpdateRate, t, label, verbose, pretrainedVectors and seed.
    With autotuneValidationFile, it searches for those that are not given; then come autotuneMetric,
    autotunePredictions, autotuneDuration and autotuneModelSize.
    """
    return trained(_named([name for name in NAMES if name != "model"], args, kwargs), True)


def train_unsupervised(*args: Any, **kwargs: Any) -> Model:
    """Train word vectors. After `input` comes `model`, "skipgram" or "cbow"; see `train_supervised`."""
    return trained(_named(list(NAMES), args, kwargs), False)


def trained(given: Mapping[str, Any], is_supervised: bool) -> Model:
    args = training_args(given, is_supervised)
    if args.autotuneValidationFile:
        return Model.of(autotune(args, checked_values(given)))
    return Model.of(training.train(args))


def eprint(*args: Any, **kwargs: Any) -> None:
    """Programs replace it to silence a warning of the original's, which is not given here."""
    print(*args, file=sys.stderr, **kwargs)


def _named(names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    given = dict(zip(names, args, strict=False))
    if len(args) > len(names) or given.keys() & kwargs.keys():
        raise UnknownArgumentError(
            f"an argument is given twice, or too many are; expected {', '.join(names)}"
        )
    return {"thread": threads.get_num_threads(), **given, **kwargs}
