"""Tuning records: JSON Lines that are appended as they are measured, and are only ever data."""

import contextlib
import fcntl
import functools
import hashlib
import json
import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, BinaryIO

from compiler_ops import files
from compiler_ops.documents import parse_json, typed
from compiler_ops.errors import ArgumentError, TuningWarning, brief
from compiler_ops.schedules.candidate import Candidate, on_change
from compiler_ops.targets.versions import compiler_version

FORMAT = "compiler-ops tuning"
VERSION = 2
VARIABLE = "COMPILER_OPS_RECORDS"
MAX_LINE_BYTES = 2**20
MAX_DAMAGED_LINES = 10_000
BEST, MEASURED = "best", "measured"

_MOST_WARNINGS = 20
# Version 1 did not list a record's rivals. These were the built-in schedules of its day.
_SCHEDULES_OF_VERSION_1 = frozenset(
    (
        *("serial", "vector_map", "vector_reduce", "window_tiles", "stage_by_stage"),
        *("parallel_bodies", "register_tiles", "rows_in_cache", "winograd_tiles"),
        *("integer_compares", "mask_compares", "coalesced_map", "shuffle_reduce", "halo_tiles"),
        *("fused_rows", "tiled_map", "tiled_reduce", "across_pixels", "im2col", "fewest_calls"),
        "totals_in_lanes",
    )
)
_OPEN_EXTENT = re.compile(r"\b[A-Za-z_]\w*(?=[,\]])")
_START = json.dumps({"format": FORMAT}).removesuffix("}").encode()


@dataclass(frozen=True)
class Choice:
    """A registered schedule with a value for each knob, or MetaSchedule's `trace` as JSON."""

    schedule: str
    knobs: tuple[tuple[str, Any], ...] = ()
    trace: str = ""

    def __str__(self) -> str:
        return f"{self.schedule}({', '.join(f'{name}={value!r}' for name, value in self.knobs)})"


@dataclass(frozen=True)
class Subject:
    """What was tuned. The `fingerprint` is a hash of the unscheduled function."""

    workload: str
    target: str
    hardware: str
    fingerprint: str
    shapes: str
    """Those that it was measured on. The workload leaves run-time extents open."""
    tolerance: str = ""
    """The caller's, if it replaced the operator's."""
    cost_model: int = 0
    """As `Target.cost_model`."""
    compiler: str = field(default="", compare=False)
    rivals: tuple[str, ...] = field(default=(), compare=False)
    """The schedules that accepted the kernel, if those are known."""

    def has_raced(self, candidate: Candidate) -> bool:
        if self.rivals:
            return candidate.name in self.rivals
        return not candidate.built_in or candidate.name in _SCHEDULES_OF_VERSION_1


@dataclass(frozen=True)
class Result:
    """`outcome` is "best", "measured", or for a failure "wrong", "crashed", "hung" or "failed"."""

    outcome: str
    digest: str = ""
    """A hash of the scheduled function."""
    seconds: float = 0.0
    ratio: float = 0.0
    """Its time over the default's, from the same spell of the machine."""
    estimated: bool = False
    message: str = ""


@dataclass(frozen=True)
class Entry:
    subject: Subject
    choice: Choice
    result: Result
    place: str = "this process"


_Index = dict[tuple[str, str], list[Entry]]


@functools.cache
def compiler() -> str:
    """Tells the source that made a record from any other."""
    return hashlib.sha256(compiler_version().encode()).hexdigest()[:16]


def use_records(*paths: str | os.PathLike[str]) -> None:
    """Compile with the best records in these files from now on, and with no others."""
    entries = [entry for path in paths for entry in read(as_path(path))]
    _in_use().clear()
    adopt(*entries)


def adopt(*entries: Entry) -> None:
    _add(_in_use(), entries)
    for forget in on_change:
        forget()


def best_for(workload: str, target: str) -> list[Entry]:
    """For any hardware, the latest first."""
    return _in_use().get((_nameless(workload), target), [])


def any_starts_with(start: str, target: str) -> bool:
    return any(kind == target and workload.startswith(start) for workload, kind in _in_use())


def any_in_use() -> bool:
    return bool(_in_use())


def as_path(path: Any) -> Path:
    return files.as_path("records", path).expanduser()


def read(path: Path) -> list[Entry]:
    """Every line that can be read. A warning names the others."""
    entries: list[Entry] = []
    problems: list[str] = []
    try:
        if path.exists() and not path.is_file():
            raise ArgumentError(f"the records {path} are not a file")
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            for number, line in enumerate(_lines(file), start=1):
                try:
                    if line.strip() or len(line) > MAX_LINE_BYTES:
                        entries.append(_parse(line, f"{path}, line {number}"))
                except ValueError as error:
                    problems.append(f"{path}, line {number} is skipped: {error}")
                if len(problems) > MAX_DAMAGED_LINES:
                    problems.insert(
                        0, f"{path} is not read past line {number}: too much is damaged"
                    )
                    break
    except OSError as error:
        raise ArgumentError(f"cannot read the records {path}: {error.strerror}") from None
    if len(problems) > _MOST_WARNINGS:
        problems[_MOST_WARNINGS:] = [f"{path}: {len(problems) - _MOST_WARNINGS} more are skipped"]
    for problem in problems:
        warnings.warn(problem, TuningWarning, stacklevel=3)
    return entries


def open_for_tuning(path: Path) -> list[Entry]:
    """Create the file or read it, and refuse to add lines to one that is something else."""
    start = b""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), path.open("rb") as file:  # `_append` reports it.
            start = file.read(MAX_LINE_BYTES)
    if FORMAT.encode() not in start and not _START.startswith(start.strip()):
        raise ArgumentError(
            f"{path} holds no tuning records; expected a file of them, or a new one"
        )
    if os.path.isfile(path) or not os.path.exists(path):
        _append(path, b"")
    return read(path)


def append(path: Path, entry: Entry) -> None:
    choice = {**asdict(entry.choice), "knobs": dict(entry.choice.knobs)}
    line = {"format": FORMAT, "version": VERSION, **asdict(entry.subject), **choice}
    _append(path, json.dumps(line | asdict(entry.result)).encode() + b"\n")


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab+", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            is_torn = data and size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            rest = b"\n" + data if is_torn else data
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(size)  # Half a line would be warned of for ever after.
                raise
    except OSError as error:
        raise ArgumentError(f"cannot write the records {path}: {error.strerror}") from None


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Of a line that is too long, only the start."""
    while line := file.readline(MAX_LINE_BYTES + 1):
        yield line
        while line and not line.endswith(b"\n"):
            line = file.readline(MAX_LINE_BYTES)


def _parse(line: bytes, place: str) -> Entry:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    found = parse_json(line.decode("utf-8-sig"))
    if not isinstance(found, dict) or found.get("format") != FORMAT:
        raise ValueError(f'it has no "format": "{FORMAT}"')
    if (version := found.get("version")) not in range(1, VERSION + 1):
        raise ValueError(f"its version is {brief(version)}; this release reads 1 to {VERSION}")
    if version == 1:
        found |= {"cost_model": _cost_model_of_version_1(found), "compiler": "", "rivals": []}

    def value(name: str, kind: Any) -> Any:
        given: Any = found.get(name)
        if kind == tuple[str, ...]:
            return typed(f"its {name}", given, kind)
        if kind is float and type(given) in (int, float) and 0 <= given < math.inf:
            return float(min(given, 1e300))
        if kind is float or type(given) is not kind:
            raise ValueError(f"its {name} is {brief(given)}; expected a {kind.__name__}")
        return given

    knobs = value("knobs", dict)
    if not all(isinstance(setting, int | float | str) for setting in knobs.values()):
        raise ValueError(f"its knobs are {brief(knobs)}; expected numbers, bools or strings")
    subject, result = (
        kind(*(value(part.name, part.type) for part in fields(kind))) for kind in (Subject, Result)
    )
    choice = Choice(value("schedule", str), tuple(knobs.items()), value("trace", str))
    return Entry(subject, choice, result, place)  # type: ignore[arg-type]


def _cost_model_of_version_1(line: dict[str, Any]) -> int:
    """The MLU's second model differs from its first only for 16-bit floats."""
    is_unchanged = line.get("target") == "mlu" and "float16" not in str(line.get("workload"))
    return 2 if is_unchanged else int(line.get("estimated") is True)


@functools.cache
def _in_use() -> _Index:
    index: _Index = {}
    for name in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
        try:
            _add(index, read(as_path(name)))
        except ArgumentError as error:  # The tuner that is about to write it may be this process.
            warnings.warn(f"{VARIABLE}: {error}", TuningWarning, stacklevel=2)
    return index


def _add(index: _Index, entries: Sequence[Entry]) -> None:
    for entry in entries:
        if entry.result.outcome == BEST and entry.result.ratio:
            key = _nameless(entry.subject.workload), entry.subject.target
            index.setdefault(key, []).insert(0, entry)


def _nameless(workload: str) -> str:
    """With its open extents numbered, so that a record serves whatever they are called."""
    types, end, calls = workload.partition(") ")
    numbers: dict[str, int] = {}
    return (
        _OPEN_EXTENT.sub(lambda name: f"?{numbers.setdefault(name[0], len(numbers))}", types)
        + end
        + calls
    )
