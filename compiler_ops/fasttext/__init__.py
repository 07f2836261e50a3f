"""fastText on compiled operators, with the functions and methods of the official package."""

import sys

from compiler_ops.fasttext import FastText, util
from compiler_ops.fasttext.dictionary import BOW, EOS, EOW, tokenize
from compiler_ops.fasttext.FastText import train_supervised, train_unsupervised
from compiler_ops.fasttext.model import Model, load_model
from compiler_ops.fasttext.vectors import load_vectors

__all__ = [
    "BOW",
    "EOS",
    "EOW",
    "FastText",
    "Model",
    "load_model",
    "load_vectors",
    "stand_in",
    "tokenize",
    "train_supervised",
    "train_unsupervised",
    "util",
]


def stand_in() -> None:
    """Make every later `import fasttext` in this process find this package."""
    aliases = {"fasttext.FastText": FastText, "fasttext.util": util}
    sys.modules.update(aliases, fasttext=sys.modules[__name__])
