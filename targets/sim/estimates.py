"""Tells the simulator's process about an NPU, and reads its estimate of a run."""

import dataclasses
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.sim.process import Job, Results, Row, encode, execute
from compiler_ops.targets.sim.profile import Call, Event, Profile
from compiler_ops.targets.sim.reports import Dump

_descriptions: "weakref.WeakKeyDictionary[Chip, bytes]" = weakref.WeakKeyDictionary()


def estimate(job: Job, chip: Chip, has_timeline: bool, dumps: Sequence[Dump] = ()) -> Profile:
    if len(chip.pipes) > job.vendor.pipes:
        raise ArgumentError(
            f"{chip.name} has more pipes than any chip that its simulator is built for"
        )
    if chip not in _descriptions:
        _descriptions[chip] = encode(_describe_chip(chip))
    rows = [*job.rows, *(("dump", dump.buffer, dump.core, dump.tile) for dump in dumps)]
    job = dataclasses.replace(job, rows=rows, encoded_rows=_descriptions[chip])
    return execute(job, lambda results: _profile(results, chip, has_timeline, dumps))


def _describe_chip(chip: Chip) -> Iterator[Row]:
    yield "chip", chip.name
    yield "pipes", *chip.pipes
    for name, figure in chip.figures.items():
        yield "figure", name, figure.value
    for call, instruction in chip.instructions.items():
        pipe = chip.pipes.index(instruction.pipe)
        for dtype, rate in instruction.rates.items():
            yield "instruction", call, dtype, pipe, chip[rate], chip[instruction.latency]


def _profile(results: Results, chip: Chip, has_timeline: bool, dumps: Sequence[Dump]) -> Profile:
    having = results.having
    (totals,), (timeline,) = having("totals"), having("events")
    pipes = chip.pipes
    calls = tuple(
        Call(r["call"], r["file"], r["line"], pipes[r["pipe"]], r["count"], r["cycles"])
        for r in having("call")
    )
    events = tuple(Event(calls[call], *rest) for call, *rest in timeline["events"])
    names = [record["buffer_name"] for record in having("buffer_name")]
    return Profile(
        chip=chip,
        kernel_cycles=math.ceil(totals["cycles"]),
        launch_cycles=math.ceil(totals["launch_cycles"]),
        busy_cycles=dict(zip(pipes, totals["busy"], strict=False), memory=totals["memory_busy"]),
        bytes_read=totals["bytes_read"],
        bytes_written=totals["bytes_written"],
        on_chip_bytes=totals["on_chip"],
        cores=totals["cores"],
        cores_on_chip=totals["cores_on_chip"] or chip.cores,
        matrix_cycles=totals["matrix_cycles"],
        calls=calls,
        findings=results.findings,
        dumps=tuple(_dumped(dumps, {r["dump"]: r for r in having("dump")}, names)),
        output=results.output,
        status=results.status,
        events=events if has_timeline else None,
        events_dropped=timeline["dropped"],
    )


def _dumped(
    dumps: Sequence[Dump], taken: Mapping[int, Mapping[str, str]], names: Sequence[str]
) -> Iterator[np.ma.MaskedArray]:
    for number, dump in enumerate(dumps):
        if dump.buffer not in names:
            raise ArgumentError(
                f"there is no buffer {brief(dump.buffer)} to dump; "
                f"the kernel has {', '.join(names) or 'none'}"
            )
        if number not in taken:
            raise ArgumentError(
                f"core {dump.core} has no tile {dump.tile} of {dump.buffer} to dump"
            )
        yield dump.decode(*(bytes.fromhex(taken[number][key]) for key in ("data", "undefined")))
