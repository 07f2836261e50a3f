"""The official package's `fasttext.util`."""

import gzip
import re
import shutil
import zlib
from collections.abc import Collection, Container, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, Error, brief, cause_of
from compiler_ops.fasttext import files
from compiler_ops.fasttext.args import whole_number
from compiler_ops.fasttext.model import Model

MODELS_URL = "https://dl.fbaipublicfiles.com/fasttext/vectors-crawl"

_SAMPLED_ROWS = 100_000
_TIMEOUT_SECONDS = 60


def test(
    predictions: Iterable[Iterable[Any]], labels: Iterable[Collection[Any]], k: int = 1
) -> tuple[float, float]:
    """The precision at `k` and the recall, from each example's predicted and true labels."""
    pairs = list(zip(predictions, labels, strict=False))
    if not (gold := sum(len(true) for _, true in pairs)):
        raise ArgumentError("util.test: no example has a true label; expected at least one")
    hits = sum(label in true for made, true in pairs for label in made)
    return hits / (whole_number("k", k, 1, 2**31 - 1) * len(pairs)), hits / gold


def find_nearest_neighbor(
    query: np.ndarray,
    vectors: np.ndarray,
    ban_set: Container[int],
    cossims: np.ndarray | None = None,
) -> int:
    """The row of `vectors`, outside `ban_set`, with the largest product. `cossims` gets them all."""
    import compiler_ops as co

    products = co.matmul(np.asarray(vectors), np.asarray(query, np.asarray(vectors).dtype))
    if cossims is not None:
        cossims[:] = products
    for _ in range(len(products)):
        if (row := int(products.argmax())) not in ban_set:
            return row
        products[row] = -np.inf
    raise ArgumentError("find_nearest_neighbor: every row is in ban_set; expected one that is not")


def reduce_model(ft_model: Model, target_dim: int) -> Model:
    """Project a model, in place, on the principal components of its first input rows."""
    import compiler_ops as co

    target_dim = whole_number("target_dim", target_dim, 1, ft_model.get_dimension())
    matrix, output = ft_model.get_input_matrix(), ft_model.get_output_matrix()
    _, directions = np.linalg.eigh(np.atleast_2d(np.cov(matrix[:_SAMPLED_ROWS], rowvar=False)))
    basis = directions[:, ::-1][:, :target_dim].astype(np.float32)
    ft_model.set_matrices(co.matmul(matrix, basis), co.matmul(output, basis))
    return ft_model


def download_model(lang_id: str, if_exists: str = "strict", dimension: Any = None) -> str:
    """Fetch a language's Common Crawl vectors into this folder, and return the file's name.

    If the file is there, "ignore" keeps it, "overwrite" replaces it, and "strict" is an error.
    As in the original, `dimension` has no effect; see `reduce_model`.
    """
    import urllib.request

    if not isinstance(lang_id, str) or not re.fullmatch("[a-z]{2,3}", lang_id):
        raise ArgumentError(f"lang_id is {brief(lang_id)}; expected a code such as 'en'")
    if if_exists not in ("strict", "ignore", "overwrite"):
        raise ArgumentError(
            f"if_exists is {brief(if_exists)}; expected strict, ignore or overwrite"
        )
    name = f"cc.{lang_id}.300.bin"
    if Path(name).exists() and if_exists != "overwrite":
        if if_exists == "strict":
            raise ArgumentError(f'{name} exists; pass if_exists="ignore" or "overwrite"')
        return name
    url = f"{MODELS_URL}/{name}.gz"
    with files.writing(name) as file:
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(gzip.GzipFile(fileobj=response), file)
        except (OSError, EOFError, zlib.error) as error:
            raise Error(f"cannot download {url}: {cause_of(error)}") from None
    return name
