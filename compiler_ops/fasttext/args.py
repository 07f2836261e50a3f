"""A model's settings, under the original's names."""

import dataclasses
import enum
import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from compiler_ops.errors import ArgumentError, brief


class loss_name(str, enum.Enum):  # noqa: UP042  It prints as the original's does.
    hs, ns, softmax, ova = "hs", "ns", "softmax", "ova"


class model_name(str, enum.Enum):  # noqa: UP042
    cbow, skipgram, supervised = "cbow", "skipgram", "supervised"


LOSSES, MODELS = (tuple(member.name for member in names) for names in (loss_name, model_name))
"""Both in the order of their codes in a file, from 1."""

LIMITS = {
    "dim": (1, 4096),
    "ws": (1, 1024),
    "epoch": (1, 2**31 - 1),
    "minCount": (0, 2**31 - 1),
    "minCountLabel": (0, 2**31 - 1),
    "neg": (0, 1024),
    "wordNgrams": (0, 64),
    "bucket": (0, 2**30),
    "minn": (0, 64),
    "maxn": (0, 64),
    "lrUpdateRate": (0, 2**31 - 1),
    "thread": (1, 2**31 - 1),
    "verbose": (0, 2**31 - 1),
    "seed": (-(2**31), 2**31 - 1),
    "autotunePredictions": (-1, 2**31 - 1),
    "cutoff": (0, 2**63 - 1),
    "dsub": (1, 2**31 - 1),
}
REALS = ("lr", "t", "autotuneDuration")
SWITCHES = ("qnorm", "qout", "retrain")
_ALIASES = {
    "min_count": "minCount",
    "word_ngrams": "wordNgrams",
    "lr_update_rate": "lrUpdateRate",
    "label_prefix": "label",
    "pretrained_vectors": "pretrainedVectors",
}
_SUPERVISED: dict[str, Any] = {
    "model": "supervised",
    "lr": 0.1,
    "minCount": 1,
    "minn": 0,
    "maxn": 0,
    "loss": "softmax",
}


@dataclass
class Args:
    """The fields are in the order of the official functions' positional parameters."""

    input: str = ""
    model: str = "skipgram"
    lr: float = 0.05
    dim: int = 100
    ws: int = 5
    epoch: int = 5
    minCount: int = 5
    minCountLabel: int = 0
    minn: int = 3
    maxn: int = 6
    neg: int = 5
    wordNgrams: int = 1
    loss: str = "ns"
    bucket: int = 2_000_000
    thread: int = 12
    lrUpdateRate: int = 100
    t: float = 1e-4
    label: str = "__label__"
    verbose: int = 2
    pretrainedVectors: str = ""
    seed: int = 0
    autotuneValidationFile: str = ""
    autotuneMetric: str = "f1"
    autotunePredictions: int = 1
    autotuneDuration: float = 300
    autotuneModelSize: str = ""
    cutoff: int = 0
    dsub: int = 2
    qnorm: bool = False
    qout: bool = False
    retrain: bool = False

    @property
    def is_supervised(self) -> bool:
        return self.model == "supervised"

    @property
    def hashes_anything(self) -> bool:
        return self.maxn > 0 or self.wordNgrams > 1


NAMES = tuple(field.name for field in dataclasses.fields(Args))


class UnknownArgumentError(ArgumentError, TypeError):
    """The official package raises `TypeError`."""


class TrainingError(ArgumentError, RuntimeError):
    """These settings gave no model. The official package raises `RuntimeError`."""


def checked_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """What a caller gave, under the names of `Args`."""
    values = {}
    for key, value in given.items():
        name = _ALIASES.get(key, key)
        if name not in NAMES or name in values:
            raise UnknownArgumentError(
                f"{brief(key)} is unknown or given twice; expected {', '.join(NAMES)}"
            )
        values[name] = _checked(name, value.name if isinstance(value, enum.Enum) else value)
    return values


def training_args(given: Mapping[str, Any], is_supervised: bool) -> Args:
    """Check what a caller gave, and fill in the defaults."""
    args = Args(**(_SUPERVISED if is_supervised else {}) | checked_values(given))
    if args.autotuneValidationFile and not is_supervised:
        raise ArgumentError(
            "autotune scores labels, which word vectors lack; use it with supervised"
        )
    allowed = MODELS[2:] if is_supervised else MODELS[:2]
    if args.model not in allowed:
        raise ArgumentError(f"model is {brief(args.model)}; expected {' or '.join(allowed)}")
    if not args.input:
        raise ArgumentError("input is missing; expected the name of the training file")
    if not args.hashes_anything:
        args.bucket = 0
    elif not args.bucket:
        raise ArgumentError(
            "bucket is 0, and subwords and word n-grams need buckets; "
            "raise it, or set maxn to 0 and wordNgrams to 1"
        )
    return args


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise ArgumentError(
            f"{name} is {brief(value)}; expected a whole number from {low} to {high}"
        )
    return int(value)


def file_name(name: str, value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike) or "\0" in os.fsdecode(value):
        raise ArgumentError(f"{name} is {brief(value)}; expected the name of a file")
    return os.fsdecode(value)


def _checked(name: str, value: Any) -> Any:
    if name in LIMITS:
        return whole_number(name, value, *LIMITS[name])
    if name in ("input", "pretrainedVectors", "autotuneValidationFile"):
        return file_name(name, value)
    if name in SWITCHES:
        return bool(value)
    if name == "autotuneModelSize":
        return str(value)
    if name in REALS:
        if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
            raise ArgumentError(f"{name} is {brief(value)}; expected a finite number, at least 0")
        return float(value)
    if name == "loss":
        loss = "ova" if value == "one-vs-all" else value
        if not isinstance(loss, str) or loss not in LOSSES:
            raise ArgumentError(f"loss is {brief(value)}; expected one of {', '.join(LOSSES)}")
        return loss
    if not isinstance(value, str) or not value:
        raise ArgumentError(f"{name} is {brief(value)}; expected some text")
    return value
