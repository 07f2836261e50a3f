"""Runs compiled code in a process of its own, so that nothing it does can harm the caller."""

import contextlib
import json
import os
import selectors
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from compiler_ops.errors import ArgumentError, SimulationError, brief
from compiler_ops.targets.sim import toolchain
from compiler_ops.targets.sim.arguments import Argument, receive, send
from compiler_ops.targets.sim.reports import Finding, KernelFault
from compiler_ops.targets.sim.vendor import Vendor

DEFAULT_TIMEOUT = 60.0
_MAX_OUTPUT_BYTES = 2**20
_MAX_TIMEOUT = 10**5
_GRACE_SECONDS = 10.0

Row = Sequence[object]  # A line of the job file: a key, then its fields.
Record = dict[str, Any]  # A line of the results file.
T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    vendor: Vendor
    library: bytes
    sources: Mapping[str, str]  # By file name.
    rows: Sequence[Row]  # The chip, the options and the launches.
    timeout: float
    arguments: Sequence[Argument] = ()
    command_line: Sequence[str] = ()
    folder: str | os.PathLike[str] | None = None  # To run in.
    encoded_rows: bytes = b""  # More of them, which many jobs share.
    updates_arrays: bool = True


@dataclass(frozen=True)
class Results:
    """What a run that reached its end left behind."""

    records: Sequence[Record]
    findings: tuple[Finding, ...]
    status: int
    output: str

    def having(self, key: str) -> list[Record]:
        return [record for record in self.records if key in record]


@contextlib.contextmanager
def host_errors() -> Iterator[None]:
    """A full disk, say, is no fault of the kernel's, but is still one of our errors."""
    try:
        yield
    except OSError as error:
        raise SimulationError(f"the simulator cannot run here: {error}") from None


def execute(job: Job, interpret: Callable[[Results], T]) -> T:
    """Run the job. Its arrays change only if it returns."""
    if not isinstance(job.timeout, int | float) or not 0 < job.timeout <= _MAX_TIMEOUT:
        raise ArgumentError(
            f"timeout is {brief(job.timeout)}; expected 0 to {_MAX_TIMEOUT} seconds"
        )
    with host_errors(), tempfile.TemporaryDirectory(dir=toolchain.scratch()) as name:
        folder = Path(name)
        _write_job(job, folder)
        status, output = _spawn(job, folder)
        profile = interpret(_results(job, _read_records(folder / "results"), status, output))
        if job.updates_arrays:
            receive(job.arguments, folder / "data")
    return profile


def encode(rows: Iterable[Row]) -> bytes:
    escapes = {ord(character): "\\" + character for character in "\\\t\n"}
    lines = ("\t".join(str(field).translate(escapes) for field in row) + "\n" for row in rows)
    return "".join(lines).encode(errors="surrogateescape")


def _write_job(job: Job, folder: Path) -> None:
    (folder / "library").write_bytes(job.library)
    send(job.arguments, folder / "data")
    rows: list[Row] = [
        ("folder", folder),
        ("library", folder / "library"),
        ("headers", toolchain.INCLUDE),
        ("headers", job.vendor.include.resolve()),
        ("timeout", job.timeout),
        *job.rows,
        *(argument.row() for argument in job.arguments),
    ]
    for number, (name, text) in enumerate(job.sources.items()):
        (folder / f"source{number}").write_bytes(text.encode(errors="surrogateescape"))
        rows.append(("source", name, folder / f"source{number}"))
    (folder / "job").write_bytes(job.encoded_rows + encode(rows))


def _spawn(job: Job, folder: Path) -> tuple[int, str]:
    simulator = toolchain.simulator_path(job.vendor)
    # The process times itself, and can say where it was. This limit is for one that sleeps.
    patience = 10 * job.timeout + _GRACE_SECONDS
    deadline, output = time.monotonic() + patience, b""
    command = [str(simulator), str(folder / "job"), *job.command_line]
    with (
        subprocess.Popen(
            command,
            cwd=job.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process,
        selectors.DefaultSelector() as selector,
    ):
        assert process.stdout is not None
        selector.register(process.stdout, selectors.EVENT_READ)
        try:
            while selector.select(deadline - time.monotonic()):
                if not (piece := os.read(process.stdout.fileno(), _MAX_OUTPUT_BYTES)):
                    return process.wait(), output.decode(errors="replace")
                output = (output + piece)[-_MAX_OUTPUT_BYTES:]  # An endless loop may print.
        finally:
            process.kill()
    message = f"still waiting after {patience:g} s"
    raise KernelFault([Finding("timeout", message, next(iter(job.sources)), 0)])


def _read_records(path: Path) -> list[Record]:
    records = []
    with contextlib.suppress(FileNotFoundError, ValueError):  # A process that died stops short.
        for line in path.read_bytes().splitlines():
            records.append(json.loads(line.decode(errors="replace")))
    return records


def _results(job: Job, records: list[Record], status: int, output: str) -> Results:
    findings = tuple(_finding(**record) for record in records if "finding" in record)
    results = Results(records, findings, status, output)
    for record in results.having("refusal"):
        raise ArgumentError(record["refusal"])
    if not results.having("totals"):
        if not results.having("stopped"):
            message = f"the process ended with status {status} before the kernel did"
            findings += (Finding("crash", message, next(iter(job.sources)), 0),)
        raise KernelFault(findings, output)
    return results


def _finding(finding: str, **fields: Any) -> Finding:
    fields |= {name: tuple(fields[name]) for name in ("block", "thread") if name in fields}
    return Finding(kind=finding, **fields)
