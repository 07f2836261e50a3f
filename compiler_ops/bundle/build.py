"""Writes the folder: `python -m compiler_ops.bundle.build FOLDER`."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks import cuda_device, cuda_matrices
from compiler_ops.bundle import check
from compiler_ops.declaration.samples import Maker
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.testing.sampling import samples_of

_NEEDED = ("numpy", "ml_dtypes", "cuda-bindings", "cuda-pathfinder")
_MOST_BYTES = 2**16
_PRODUCT_SIZE = 256
_RUN = """\
#!/bin/sh
# Runs the device tests, and then the benchmarks if this machine's PyTorch has CUDA.
set -eu
cd "$(dirname "$0")"
python=${PYTHON:-python3}
export PYTHONPATH="$PWD:$PWD/packages"
"$python" -c 'import numpy, ml_dtypes, cuda.bindings.driver' 2>/dev/null ||
  "$python" -m pip install --quiet --no-index --target packages wheels/*.whl
"$python" -m compiler_ops.bundle.check .
if "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
  "$python" -m compiler_ops.benchmarks.cuda_device benchmarks
fi
"""


def write_tests(folder: Path, target: str, operators: Iterable[Any]) -> None:
    """Each operator's largest small sample with its reference's results, and the programs of `check`."""
    for name in ("operators", "runtime"):
        (folder / name).mkdir()
    for operator in operators:
        definition = operator.definition
        calls = []
        for sample in samples_of(operator, Maker((definition.dtypes or ["float32"])[0]))[0]:
            inputs = definition.bind(sample.args, sample.kwargs)[0].values()
            if all(isinstance(x, np.ndarray) and x.dtype.name in co.dtypes.ALL for x in inputs):
                calls.append((sum(x.nbytes for x in inputs), sample, list(inputs)))
        _, sample, inputs = max(
            calls, key=lambda call: (call[0] <= _MOST_BYTES, call[0] % _MOST_BYTES)
        )
        given, attributes = definition.bind(sample.args, sample.kwargs)
        seeds = {name: attributes[name] or 1 for name in definition.seeds}
        arguments = {**definition.grouped(given), **attributes, **seeds}
        executable = operator.compile(**arguments, target=target)
        data = executable.check_data(inputs)
        executable.save(folder / f"operators/{operator.name}.program")
        arrays = [*data.inputs, *data.expected]
        np.savez_compressed(folder / f"operators/{operator.name}.npz", *arrays)
        (folder / f"operators/{operator.name}.json").write_text(json.dumps(data.tolerances))
    x, labels = co.Spec(check.X.shape, "float32"), co.Spec(check.LABELS.shape, "int64")
    co.flip.compile(x, 1, target=target).save(folder / "runtime/flip.program")
    co.focal_loss_sigmoid.compile(x, labels, target=target).save(folder / "runtime/loss.program")


def write_products(folder: Path, target: str, names: Iterable[str]) -> None:
    """The tensor cores' kernels, which no operator's float32 sample reaches, with the CPU's results."""
    for name in names:
        arrays, expected, tolerance = cuda_matrices.check_data(name, _PRODUCT_SIZE)
        path = folder / "operators" / re.sub(r"\W+", "_", name)
        executable = cuda_matrices.compiled(name, _PRODUCT_SIZE, target, knobs={"blocks": 1})
        executable.save(path.with_suffix(".program"))
        np.savez_compressed(path.with_suffix(".npz"), *arrays, expected)
        path.with_suffix(".json").write_text(json.dumps([[tolerance, tolerance]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=co.bundle.__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--arch", default="sm_90", help="the GPU's architecture")
    parser.add_argument("--python", default="3.12", help="the version of that machine's Python")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists; expected a new folder")
    target, place = f"cuda:{options.arch}", options.folder.resolve()
    with tempfile.TemporaryDirectory(dir=place.parent) as staging:
        folder = Path(staging, "bundle")
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(co.__file__).parent, folder / "compiler_ops", ignore=unwanted)
        pinned = (f"{name}=={metadata.version(name)}" for name in _NEEDED)
        download = ["download", "--quiet", "--no-deps", "--python-version", options.python]
        subprocess.run(
            [sys.executable, "-m", "pip", *download, "-d", folder / "wheels", *pinned], check=True
        )
        write_tests(folder, target, built_in_operators().values())
        write_products(folder, target, cuda_matrices.WORKS)
        (folder / "benchmarks").mkdir()
        for name in cuda_device.PROGRAMS:
            cuda_device.compiled(name, target).save(folder / f"benchmarks/{name}.program")
        (folder / "run.sh").write_text(_RUN)
        (folder / "run.sh").chmod(0o755)
        size = sum(path.stat().st_size for path in folder.rglob("*"))
        folder.rename(place)
    print(f"{place}: {size / 1e6:.0f} MB. Copy it to the GPU's machine, and run run.sh there.")


if __name__ == "__main__":
    main()
