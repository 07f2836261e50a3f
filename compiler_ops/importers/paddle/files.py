"""Finds a model's files from what a user calls it."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.importers.core.files import opened
from compiler_ops.importers.paddle import legacy, pir
from compiler_ops.importers.paddle.model import Model

MAX_GRAPH_BYTES = 256 * 2**20

_GRAPH_SUFFIXES = (".json", ".pdmodel")  # Given both, Paddle 3 also takes the first.
_PARAMETER_SUFFIXES = (".pdiparams", ".pdiparams.info")
_BARE_GRAPH = "__model__"
_BARE_PARAMETERS = ("params", "__params__")


def find_graph(given: Any) -> Path:
    """The file with the operators, from a prefix, any file of the model, or its folder."""
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"load_paddle_model: path is {brief(given)}; expected a path")
    path = Path(os.path.expanduser(name))
    if path.suffix in (".pdparams", ".pdopt"):
        raise ArgumentError(
            f"load_paddle_model: {path} is a training checkpoint, a pickle with no graph; "
            "expected an inference model, which paddle.jit.save writes"
        )
    try:
        found = _graphs_at(path)
    except OSError as error:
        raise ArgumentError(f"load_paddle_model: {path}: {error.strerror}") from None
    if len(found) > 1:
        raise ArgumentError(
            f"load_paddle_model: {path} holds the models {brief([p.name for p in found], 400)}; "
            "expected one, so name the file"
        )
    if not found:
        raise ArgumentError(
            f"load_paddle_model: there is no model at {path}; expected PREFIX.json, PREFIX.pdmodel "
            f"or {_BARE_GRAPH}, named by its prefix, its file or its folder"
        )
    return found[0]


def read_graph(path: Path) -> Model:
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_GRAPH_BYTES:
            raise UnsupportedError(
                f"it has {size} bytes; the limit for a graph is {MAX_GRAPH_BYTES >> 20} MiB"
            )
        data = file.read()
    return pir.read(data) if is_pir(path) else legacy.read(data)


def is_pir(graph: Path) -> bool:
    return graph.suffix.lower() == ".json"


def combined_parameters(graph: Path) -> Path | None:
    """The one file with every parameter, or None if each has its own."""
    beside = graph.with_suffix(".pdiparams")
    if is_pir(graph):
        return beside
    candidates = (beside, *(graph.with_name(name) for name in _BARE_PARAMETERS))
    return next((path for path in candidates if path.is_file()), None)


def separate_parameter(graph: Path, name: str) -> Path:
    # Windows' rules split at both kinds of slash, and know drives.
    parts = PureWindowsPath(name)
    if parts.anchor or ".." in parts.parts:
        raise ArgumentError(
            f"a parameter is named {brief(name)}; expected the name of a file in the model's folder"
        )
    return graph.parent / name


def _graphs_at(path: Path) -> list[Path]:
    if path.name in _BARE_PARAMETERS and path.is_file():
        return _graphs_in(path.parent)
    prefix = str(path)
    for suffix in _PARAMETER_SUFFIXES:
        prefix = prefix.removesuffix(suffix)
    if prefix == str(path) and path.is_file():
        return [path]
    for suffix in _GRAPH_SUFFIXES:
        if (graph := Path(prefix + suffix)).is_file():
            return [graph]
    return _graphs_in(path) if path.is_dir() else []


def _graphs_in(folder: Path) -> list[Path]:
    by_prefix: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith(".") and _looks_like_a_graph(path):
            by_prefix.setdefault(path.stem, path)
    return list(by_prefix.values())


def _looks_like_a_graph(path: Path) -> bool:
    if not is_pir(path):
        return path.suffix == ".pdmodel" or path.name == _BARE_GRAPH
    # Models come with other JSON files, such as config.json.
    with path.open("rb") as file:
        return b'"base_code"' in file.read(256) or path.with_suffix(".pdiparams").exists()
