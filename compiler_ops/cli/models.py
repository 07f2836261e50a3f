"""What `compile` and `run` share: telling a model's format, and compiling it."""

import argparse
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from compiler_ops.cli.console import ProgressBar
from compiler_ops.errors import ArgumentError, UnsupportedError, brief

if TYPE_CHECKING:
    from compiler_ops.compiler.executable import Executable

Item = TypeVar("Item")

FORMATS = "an .onnx file, or a Paddle model's folder, prefix or file"
_PADDLE = (".json", ".pdmodel", ".pdiparams", ".pdparams", ".pdopt")
_TORCH = (".pt2", ".pt", ".pth", ".ckpt", ".pkl", ".safetensors")


def add_compile_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", help="as in ascend:910b1 or mlu+sim (default: cpu)")
    add(
        "--dtype",
        choices=("float16", "bfloat16"),
        help="cast the model, but for what needs float32",
    )
    add(
        "--keep-float32",
        action="append",
        default=[],
        metavar="LAYER",
        help="with --dtype, a layer to leave alone; * matches any text",
    )
    add("--prefer", choices=("fast", "high_precision"), help="fast trades accuracy for speed")
    add("-q", "--quiet", action="store_true", help="show no progress")


def format_of(path: Path) -> str | None:
    """By its name. A path that is no file may be a Paddle model's folder or prefix."""
    suffix = path.suffix.lower()
    if suffix in _TORCH and not path.is_dir():
        return "torch"
    if suffix == ".onnx" and not path.is_dir():
        return "onnx"
    is_prefix = any(os.path.isfile(f"{path}{ending}") for ending in _PADDLE)
    is_paddle = path.is_dir() or suffix in _PADDLE or path.name in ("__model__", "params")
    return "paddle" if is_paddle or (is_prefix and not path.is_file()) else None


def by_name_or_in_order(
    option: str, given: Sequence[tuple[str | None, Item]]
) -> Mapping[str, Item] | list[Item]:
    named = {name: item for name, item in given if name is not None}
    if not named:
        return [item for _, item in given]
    if len(named) < len(given):
        names = brief([name for name, _ in given], 200)
        raise ArgumentError(f"{option} have the names {names}; expected one each, or none at all")
    return named


def compiled(path: Path, shapes: Any, options: argparse.Namespace) -> "Executable":
    import compiler_ops as co
    from compiler_ops.targets import get_target

    kind = format_of(path)
    if not path.exists() and kind != "paddle":
        raise ArgumentError(f"there is no model at {path}; expected {FORMATS}")
    if kind == "torch":
        raise UnsupportedError(
            f"{path}: PyTorch's files are not read, since loading one may run code from it or it "
            "holds no graph. Export the model to ONNX, or for a .pt2 file that you trust call "
            "co.load_torch_model(torch.export.load(path)).compile(target) in Python"
        )
    if kind is None:
        raise ArgumentError(f"the format of {path} is not known; expected {FORMATS}")
    if options.keep_float32 and not options.dtype:
        raise ArgumentError("--keep-float32 is given; expected --dtype with it")
    target = get_target(options.target or "cpu").name
    with ProgressBar(is_shown=not options.quiet) as bar:
        bar.begin(f"Reading {path}")
        program = getattr(co, f"load_{kind}_model")(path, shapes or None)
        if options.dtype:
            bar.begin(f"Casting to {options.dtype}")
            program = co.cast_model(program, options.dtype, keep=options.keep_float32)
        bar.begin(f"Compiling for {target}")
        prefer = options.prefer or "high_precision"
        return program.compile(options.target or "cpu", prefer=prefer, progress=bar.advance)


def check_writable(path: Path, inputs: Sequence[Path]) -> None:
    """Before the long work, and so that a slip costs nobody a model."""
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise ArgumentError(f"cannot write {path}: it is a folder; expected the name of a file")
    if path.is_file() and (format_of(path) or any(x.exists() and path.samefile(x) for x in inputs)):
        raise ArgumentError(f"{path} is a model or an input; expected another name for the output")
