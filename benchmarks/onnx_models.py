"""Ten networks against ONNX Runtime. MiniLM comes from Hugging Face; the others have seeded weights."""

import functools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import compiler_ops as co
from compiler_ops.benchmarks.onnx_networks import NETWORKS, model_of
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.testing import assert_matches

_PEER = f"onnxruntime {onnxruntime.__version__}"
_MINILM = "MiniLM"
_NAMES = (*NETWORKS, _MINILM)
_TARGETS = {"ResNet-50": 1.1, _MINILM: 1.1}
_MEANS = {"by default": 1.15, 'with prefer="fast"': 1.3}
_TOLERANCE = 1e-4
"""As a share of the largest output."""
_PAUSE_SECONDS = 0.06  # ONNX Runtime's workers spin for about 35 ms.
_SENTENCES = ((1, 9), (1, 23), (1, 64), (1, 128), (1, 256), (8, 37), (16, 100))
"""How many, and the tokens in the longest."""
_IMAGES = ((1, 160), (1, 192), (1, 256), (1, 288), (2, 128), (2, 160), (2, 192), (3, 128), (4, 96))
"""How many, and their side."""

Inputs = Mapping[str, np.ndarray]


def speed(rounds: int, seed: int = 1, only: Sequence[str] | None = None) -> Iterator[Row]:
    """Seed 1 gives each image network its usual input. The others draw a batch and a size."""
    ratios = []
    for name in _chosen(only):
        random = np.random.default_rng([seed, _NAMES.index(name)])
        work, model, calls = (_minilm if name == _MINILM else _images)(name, seed, random)
        ours, fast, theirs = _times(model, calls, rounds)
        ratios.append((theirs / ours, theirs / fast))
        detail = milliseconds(ours=ours, **{_PEER: theirs})
        target = _TARGETS.get(name, 1)
        yield Row(f"{work}: speed over ONNX Runtime", theirs / ours, target, detail=detail)
        yield Row(f'{name} with prefer="fast"', theirs / fast, 1, detail=milliseconds(ours=fast))
    for (way, target), own in zip(_MEANS.items(), zip(*ratios, strict=True), strict=True):
        yield Row(f"geometric mean of {len(own)}, {way}", statistics.geometric_mean(own), target)


def onnx_session(model: Path | str | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3  # It warns of each constant that the exporter left unused.
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _chosen(only: Sequence[str] | None) -> list[str]:
    known = {name.lower(): name for name in _NAMES}
    for name in only or ():
        if name.lower() not in known:
            raise ArgumentError(f"--only has {brief(name)}; expected some of {', '.join(_NAMES)}")
    return [known[name.lower()] for name in only or _NAMES]


def _images(name: str, seed: int, random: np.random.Generator) -> tuple[str, Any, list[Inputs]]:
    batch, side = (1, 224) if seed == 1 else _IMAGES[random.integers(len(_IMAGES))]
    x = random.standard_normal((batch, 3, side, side), np.float32)
    return f"{name} {list(x.shape)}", model_of(NETWORKS[name], batch, side), [{"x": x}]


def _minilm(name: str, seed: int, random: np.random.Generator) -> tuple[str, Any, list[Inputs]]:
    from huggingface_hub import hf_hub_download

    calls: list[Inputs] = []
    for sentences, usual in _SENTENCES:
        longest = usual if seed == 1 else round(usual * random.uniform(0.75, 1.25))
        lengths = np.linspace(longest, longest // 2, sentences)[:, None]
        mask = (np.arange(longest) < lengths).astype(np.int64)
        ids = random.integers(1000, 30000, mask.shape) * mask
        calls.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return f"{name}, {len(calls)} sizes from one compile", path, calls


def _times(model: Any, calls: Sequence[Inputs], rounds: int) -> list[float]:
    """Ours by default and when fast, and the peer's: each the geometric mean over the calls."""
    program = co.load_onnx_model(model)
    executables = program.compile("cpu"), program.compile("cpu", prefer="fast")
    stored = model if isinstance(model, str) else model.SerializeToString()
    peer = functools.partial(onnx_session(stored, co.get_num_threads()).run, None)
    times = []
    for inputs in calls:
        sides = [functools.partial(executable, **inputs) for executable in executables]
        expected = peer(inputs)[0]
        allowed = _TOLERANCE * float(np.abs(expected).max())
        other = peer({name: np.roll(array, 1) for name, array in inputs.items()})[0]
        assert np.abs(other - expected).max() > 10 * allowed, "the output hardly follows the input"
        for side in sides:
            assert_matches(side()[0], expected, co.Tolerance(absolute=allowed))
        times.append(race([*sides, functools.partial(peer, inputs)], rounds, _PAUSE_SECONDS))
    return list(map(statistics.geometric_mean, zip(*times, strict=True)))
