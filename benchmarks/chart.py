"""Draws the rows that have a rival: python -m compiler_ops.benchmarks.chart CHART TABLE ...

Each table is what `compiler-ops bench -o` writes.
"""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiler_ops.files import write_atomically
from compiler_ops.tuning.report import new_figure

LINES = {
    "Every operator, by family · PyTorch or NumPy": r"^(?!all|under)\w+: the geometric mean of \d+$",
    "Ten networks · ONNX Runtime": r"speed over ONNX Runtime",
    "ViT, DistilBERT, GPT-2 · torch.compile": r"speed over Inductor",
    "KernelBench level 2 · torch.compile": r"^level2/",
    "Training steps · PyTorch eager": r"training step .*speed over eager",
    "Attention · PyTorch": r"(attention|decoding), .*speed over PyTorch",
    "matmul · OpenBLAS": r"^matmul .*speed over OpenBLAS",
    "Focal loss, forward · torch.compile": r"focal forward \[.*speed over torch",
    "Dual max pool · Halide": r"speed over Halide",
    "flip · a plain copy": r"flip float32 .*time over a copy",
}
"""A line of the chart, and the rows that are its dots."""


def speeds(tables: str, pattern: str) -> Iterator[float]:
    for work, figure in re.findall(r"^\| (.*?) +\| ([\d.]+)x ", tables, re.MULTILINE):
        if re.search(pattern, work):
            yield 1 / float(figure) if "time over" in work else float(figure)


def draw(chart: Path, tables: Sequence[Path]) -> None:
    text = "\n".join(table.read_text() for table in tables)
    lines = {name: found for name, rows in LINES.items() if (found := list(speeds(text, rows)))}
    figure = new_figure(chart)
    figure.set_size_inches(8, 1 + 0.3 * len(lines))
    axes = figure.subplots()
    for place, found in enumerate(lines.values()):
        axes.plot(found, [place] * len(found), "o", color="tab:blue", alpha=0.55)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(lines)), list(lines))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_xlabel("Our speed over the rival's; a dot for each family, shape or model")
    figure.savefig(picture := io.BytesIO(), format=chart.suffix[1:], metadata={"Date": None})
    write_atomically(chart, picture.getvalue())


if __name__ == "__main__":
    draw(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
