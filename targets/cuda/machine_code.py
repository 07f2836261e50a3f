"""What nvcc makes of some source: its registers, its spills and its instructions. It needs no GPU."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.cuda.nvcc import find_nvcc, find_nvdisasm

_RESOURCES = re.compile(
    r"properties for (\w+)\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers"
)
_LINE = re.compile(r"^(\.L\w+):|/\*[0-9a-f]+\*/\s+(?:@\S+ )?([A-Z0-9]+)(?:.*`\((\.L\w+)\))?", re.M)


@dataclass(frozen=True)
class Function:
    registers: int
    spilled_bytes: int
    main_loop: Counter[str]
    """The instructions, by name, of the shortest loop with the most multiplies. All its branches count."""


def compiled_functions(source: str, capability: int) -> dict[str, Function]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.cu").write_text(source)
        flags = ["-std=c++17", "-cubin", f"-arch=sm_{capability}", "-Xptxas=-v"]
        report = _run([find_nvcc(), *flags, "unit.cu"], folder).stderr
        listing = _run([find_nvdisasm(), "--print-code", "unit.cubin"], folder).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", listing, flags=re.M)
    code = dict(zip(parts[::2], parts[1::2], strict=True))
    return {
        name: Function(int(registers), int(spilled), _main_loop(code[name]))
        for name, spilled, registers in _RESOURCES.findall(report)
    }


def _run(command: list[str | Path], folder: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UnsupportedError(f"{Path(command[0]).name} failed:\n{done.stderr[:2000]}")
    return done


def _main_loop(listing: str) -> Counter[str]:
    names: list[str] = []
    labels: dict[str, int] = {}
    loops: list[Counter[str]] = [Counter()]
    for label, name, destination in _LINE.findall(listing):
        if label:
            labels[label] = len(names)
            continue
        names.append(name)
        if name == "BRA" and destination in labels:
            loops.append(Counter(names[labels[destination] :]))
    return max(loops, key=lambda loop: (loop["HMMA"] + loop["IMMA"], loop["FFMA"], -loop.total()))
