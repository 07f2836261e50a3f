"""Finds NVIDIA's compiler, which builds exported projects and checks generated source."""

import importlib.metadata
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from compiler_ops import extras
from compiler_ops.errors import UnsupportedError


def find_nvcc() -> Path:
    """The first nvcc on PATH, under CUDA_HOME or CUDA_PATH, or in NVIDIA's wheel."""
    return _find("nvcc", extras.how_to_install("nvcc"))


def find_nvdisasm() -> Path:
    return _find("nvdisasm", "install it with: pip install nvidia-cuda-nvdisasm")


def _find(tool: str, remedy: str) -> Path:
    for candidate in _candidates(tool):
        if found := shutil.which(candidate):
            return Path(found).absolute()
    raise UnsupportedError(
        f"{tool} is not on PATH or under CUDA_HOME; it is in the CUDA toolkit, "
        f"and in a wheel of NVIDIA's; {remedy}"
    )


def _candidates(tool: str) -> Iterator[str]:
    yield tool
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(variable):
            yield os.path.join(home, "bin", tool)
    for wheel in importlib.metadata.distributions(name=f"nvidia-cuda-{tool}"):
        yield from (str(file.locate()) for file in wheel.files or () if file.name == tool)
