"""fastText against the official tool: whole commands, with equal threads and a warm kernel cache.

COMPILER_OPS_FASTTEXT names the official binary, which should be built with `-march=native`.
COMPILER_OPS_LID names `lid.176.ftz`, and COMPILER_OPS_WORDSIM `wordsim353.tsv`; without those, their
rows are left out. So are those against the official Python package, if that is not installed.
"""

import atexit
import functools
import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import compiler_ops as co
from compiler_ops import fasttext
from compiler_ops.benchmarks import corpora
from compiler_ops.benchmarks.report import Row
from compiler_ops.benchmarks.timing import race
from compiler_ops.errors import UnsupportedError

_OURS = (sys.executable, "-m", "compiler_ops", "fasttext")
_LINES = 1_000_000
_SHORT_TEXT = "a small bird of the northern forests"
# The peak of a child of this process would start from this process's own.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "wb"), check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
print(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
"""
_AFTER_IMPORT = """
import sys, time
from compiler_ops import fasttext
lines = open(sys.argv[2]).read().splitlines()
start = time.perf_counter()
labels, _ = fasttext.load_model(sys.argv[1], mmap=True).predict(lines)
print(time.perf_counter() - start, *(found[0] for found in labels), sep="\\n")
"""
_FROM_AN_EMPTY_CACHE = """
import os, sys, time
os.environ["COMPILER_OPS_CACHE"] = "off"
import compiler_ops.interface.operator, compiler_ops.schedules.cpu, compiler_ops.targets.cpu.lower
from compiler_ops import fasttext
start = time.perf_counter()
if sys.argv[1].endswith((".bin", ".ftz")):
    assert fasttext.load_model(sys.argv[1]).predict("a small bird")[0]
else:
    assert fasttext.train_supervised(sys.argv[1], epoch=1, verbose=0).contents.output.any()
print(time.perf_counter() - start)
"""
_AUTOTUNE_SECONDS = 60


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float
    output: str


def training(rounds: int) -> Iterator[Row]:
    train, text = _wnlex()[0], corpora.gcide(_folder())
    for model, corpus, epochs in (
        ("supervised", train, 25),
        ("skipgram", text, 5),
        ("cbow", text, 5),
    ):
        (small := _folder() / "small").write_bytes(corpus.read_bytes()[:200_000])
        _train(_OURS, model, small, "-epoch", 1)
        costs, scores = [], []
        for tool in (_OURS, _official()):
            costs.append(_train(tool, model, corpus, "-epoch", epochs))
            scores.append(_quality(fasttext.load_model(_folder() / "model.bin")))
        (ours, theirs), work = costs, f"{model} on {corpus.name}, {epochs} epochs"
        detail = f"ours {ours.seconds:.1f} s, {_official()[0]} {theirs.seconds:.1f} s"
        yield Row(f"{work}: speed", theirs.seconds / ours.seconds, 3, detail=detail)
        yield _memory(work, ours, theirs)
        if None not in scores:
            measure, allowed = ("P@1", 1) if model == "supervised" else ("wordsim353", 3)
            detail = "ours {:.3f}, official {:.3f}".format(*scores)
            gap = 100 * abs(scores[0] - scores[1])
            yield Row(
                f"{work}: gap in {measure}", gap, at_most=allowed, unit="points", detail=detail
            )


def scaling(rounds: int) -> Iterator[Row]:
    peaks = []
    for copies in (1, 10, 100):
        (corpus := _folder() / "large").write_bytes(_wnlex()[0].read_bytes() * copies)
        peaks.append(_train(_OURS, "supervised", corpus, "-epoch", 1).megabytes)
    detail = "{1:.0f} MB, then {2:.0f} MB".format(*peaks)
    yield Row(
        "peak memory, from 10 to 100 copies of wnlex",
        peaks[2] / peaks[1],
        at_most=1.05,
        detail=detail,
    )


def prediction(rounds: int) -> Iterator[Row]:
    train, lines, one = _wnlex()[0], _folder() / "lines", _folder() / "one"
    cycled = itertools.cycle(train.read_text().splitlines(keepends=True))
    lines.write_text("".join(itertools.islice(cycled, _LINES)))
    one.write_text(_SHORT_TEXT)
    _train(_OURS, "supervised", train, "-wordNgrams", 2, "-epoch", 1)
    _, seconds = (_in_python(_folder() / "model.bin", one, 1)[0] for _ in range(2))
    work = f"mapping a model of {(_folder() / 'model.bin').stat().st_size >> 20} MB and predicting a line"
    yield Row(work, seconds, at_most=0.2, unit="s")

    _train(_official(), "supervised", train)
    models = {"wnlex": _folder() / "model.bin", "lid.176.ftz": os.environ.get("COMPILER_OPS_LID")}
    for name, model in models.items():
        if model is None:
            continue
        _run(*_OURS, "predict", model, one)
        ours, theirs = (
            _run(*tool, "predict", model, lines, threads=1) for tool in (_OURS, _official())
        )
        (seconds, labels), expected = _in_python(model, lines, 1), theirs.output.split()
        for found in (labels, ours.output.split()):
            assert np.mean(np.array(found) != np.array(expected)) < 1e-4, (
                "more differ than ties explain"
            )
        work = f"predicting a million lines with {name}"
        detail = f"ours {seconds:.1f} s, official {theirs.seconds:.1f} s"
        yield Row(
            f"{work}, one thread, after import: speed",
            theirs.seconds / seconds,
            3 if name == "wnlex" else 4,
            detail=detail,
        )
        yield Row(f"{work}, one thread, whole command: speed", theirs.seconds / ours.seconds)
        threaded = _run(*_OURS, "predict", model, lines)
        yield Row(f"{work}, all threads, whole command: speed", theirs.seconds / threaded.seconds)
        yield _memory(work, ours, theirs)
        yield from _one_string(name, str(model), rounds)


def quantising(rounds: int) -> Iterator[Row]:
    """On one thread, which is all that the original's k-means uses."""
    (train, test), prefix = _wnlex(), _folder() / "model"
    _train(_official(), "supervised", train)
    flags = "quantize", "-input", train, "-output", prefix, "-thread", 1
    _run(*_OURS, *flags, "-cutoff", 256)
    costs, sizes, scores = [], [], []
    for tool in (_OURS, _official()):
        costs.append(_run(*tool, *flags, threads=1).cpu_seconds)
        sizes.append(os.path.getsize(f"{prefix}.ftz"))
        scores.append(float(_run(*_official(), "test", f"{prefix}.ftz", test).output.split()[3]))
    work = "quantising the wnlex classifier"
    detail = "ours {:.1f} s, official {:.1f} s".format(*costs)
    yield Row(f"{work}: speed, by CPU time", costs[1] / costs[0], 3, detail=detail)
    gap, detail = 100 * abs(scores[0] - scores[1]), "ours {}, official {}".format(*scores)
    yield Row(f"{work}: gap in P@1", gap, at_most=1, unit="points", detail=detail)
    gap, detail = 100 * abs(sizes[0] / sizes[1] - 1), "ours {:,}, official {:,}".format(*sizes)
    yield Row(f"{work}: gap in size", gap, at_most=2, unit="%", detail=detail)


def autotuning(rounds: int) -> Iterator[Row]:
    """Both tools' models are scored by the official one. Only trials that finished are counted."""
    (train, test), scores, trials = _wnlex(), [], []
    flags = "-autotune-validation", test, "-verbose", 3, "-autotune-duration"
    _train(_OURS, "supervised", train, *flags, 10)
    for tool, finished in ((_OURS, r": score \d"), (_official(), r"currentScore = \d")):
        # The shell sends the log of either to the standard output.
        logged = "sh", "-c", '"$@" 2>&1', "sh", *tool
        log = _train(logged, "supervised", train, *flags, _AUTOTUNE_SECONDS).output
        trials.append(len(re.findall(finished, log)))
        scores.append(
            float(_run(*_official(), "test", _folder() / "model.bin", test).output.split()[3])
        )
    work = f"autotune on wnlex for {_AUTOTUNE_SECONDS} s"
    detail = "ours {}, official {}"
    yield Row(f"{work}: trials", trials[0] / trials[1], 3, detail=detail.format(*trials))
    yield Row(f"{work}: validation score", scores[0] / scores[1], 1, detail=detail.format(*scores))


def starting(rounds: int) -> Iterator[Row]:
    """With no kernel cache, after the import of the compiler."""
    (small := _folder() / "small").write_bytes(_wnlex()[0].read_bytes()[:50_000])
    _train(_official(), "supervised", small)
    for work, path, limit in (
        ("prediction with a softmax model", _folder() / "model.bin", 2),
        ("prediction with lid.176.ftz", os.environ.get("COMPILER_OPS_LID"), 2),
        ("training, on 50 kB", small, 4),
    ):
        if path is not None:
            seconds = float(_run(sys.executable, "-c", _FROM_AN_EMPTY_CACHE, path).output)
            yield Row(f"from an empty cache, the first {work}", seconds, at_most=limit, unit="s")


def _one_string(name: str, model: str, rounds: int) -> Iterator[Row]:
    """The official `predict` fails on a string under NumPy 2, so its last line is mended here."""
    if importlib.util.find_spec("fasttext_pybind") is None:
        return
    official, ours = (
        importlib.import_module("fasttext").load_model(model),
        fasttext.load_model(model),
    )

    def theirs() -> Any:
        probabilities, labels = zip(
            *official.f.predict(_SHORT_TEXT + "\n", 1, 0.0, "strict"), strict=True
        )
        return labels, np.asarray(probabilities)

    assert ours.predict(_SHORT_TEXT)[0] == theirs()[0]
    times = race([functools.partial(ours.predict, _SHORT_TEXT), theirs], rounds)
    detail = "ours {:.1f} us, official {:.1f} us".format(*(1e6 * seconds for seconds in times))
    yield Row(
        f"predict of one string with {name}: time", times[0] / times[1], at_most=2, detail=detail
    )


def _memory(work: str, ours: Cost, theirs: Cost) -> Row:
    """The import includes TVM's native libraries, which the first call for the threads loads."""
    importing = "import compiler_ops as co, compiler_ops.fasttext; co.get_num_threads()"
    imported = _run(sys.executable, "-c", importing).megabytes
    detail = (
        f"ours {ours.megabytes:.0f} MB less {imported:.0f} MB, official {theirs.megabytes:.0f} MB"
    )
    share = (ours.megabytes - imported) / theirs.megabytes
    return Row(f"{work}: peak memory, import aside", share, at_most=1, detail=detail)


def _quality(model: fasttext.Model) -> Any:
    if model.contents.dictionary.args.is_supervised:
        return model.test(_wnlex()[1])[1]
    path = os.environ.get("COMPILER_OPS_WORDSIM")
    return path and word_similarity(model, path)


def word_similarity(model: fasttext.Model, path: str) -> float:
    """Spearman's correlation with people's judgements of pairs of words."""
    pairs = [
        line.split("\t") for line in Path(path).read_text().lower().splitlines() if line[0] != "#"
    ]
    a, b = (np.stack([model[pair[side]] for pair in pairs]) for side in (0, 1))
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    columns = cosines, np.array([float(pair[2]) for pair in pairs])
    ordered = np.sort(columns)
    twice_the_ranks = [
        np.searchsorted(row, x, "left") + np.searchsorted(row, x, "right")
        for row, x in zip(ordered, columns, strict=True)
    ]
    return float(np.corrcoef(np.array(twice_the_ranks))[0, 1])


def _train(tool: Sequence[str], model: str, corpus: Path, *flags: Any) -> Cost:
    shared = "-output", _folder() / "model", "-thread", co.get_num_threads(), "-verbose", 0
    (_folder() / "model.bin").unlink(missing_ok=True)
    return _run(*tool, model, "-input", corpus, *shared, *flags)


def _in_python(model: Any, lines: Path, threads: int) -> tuple[float, list[str]]:
    seconds, *labels = _run(
        sys.executable, "-c", _AFTER_IMPORT, model, lines, threads=threads
    ).output.split()
    return float(seconds), labels


def _run(*command: Any, threads: int | None = None) -> Cost:
    output = _folder() / "output"
    environment = {**os.environ, "COMPILER_OPS_NUM_THREADS": str(threads or co.get_num_threads())}
    measure = [sys.executable, "-S", "-c", _MEASURE, str(output), *map(str, command)]
    seconds, megabytes, cpu = map(float, subprocess.check_output(measure, env=environment).split())
    return Cost(seconds, megabytes, cpu, output.read_text())


def _official() -> list[str]:
    if not (found := shutil.which(os.environ.get("COMPILER_OPS_FASTTEXT", "fasttext"))):
        raise UnsupportedError("the official fasttext is missing; name it in COMPILER_OPS_FASTTEXT")
    return [found]


@functools.cache
def _wnlex() -> tuple[Path, Path]:
    return corpora.wnlex(_folder())


@functools.cache
def _folder() -> Path:
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return Path(folder)
