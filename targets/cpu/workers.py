"""Processes that build a network's kernels beside the one that schedules them.

A worker is a new interpreter that gets only scheduled TIR. So nothing is forked, and no code of the
user's runs there. Whatever goes wrong with one, the caller builds that kernel itself, and meets any
error as it would have alone.
"""

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.targets import versions
from compiler_ops.targets.base import ScheduledKernel
from compiler_ops.targets.cpu import threads
from compiler_ops.targets.cpu.hardware import Processor, usable_cores
from compiler_ops.targets.cpu.lower import assemble

VARIABLE = "COMPILER_OPS_COMPILE_JOBS"

_OPERATORS_PER_WORKER = 32  # Fewer are built in about the time that one takes to start.
_MOST_WORKERS = 7  # The caller cannot schedule for more.

# TVM would import its graph compiler and its GPU back ends, which is half of its time to start.
_MAIN = f"""\
import sys
sys.path[:] = sys.argv[1:]
sys.modules.update({{"tvm.relax": type(sys)("relax"), "cuda": None}})
from {__name__} import serve
serve()
"""
_ENVIRONMENT = {"TVM_DEVICE_BACKEND_AUTOLOAD": "0", "OPENBLAS_NUM_THREADS": "1"}

Work = tuple[ScheduledKernel, Processor]
Entry = dict[str, Any]


def count_for(operators: int) -> int:
    """How many workers a program of so many operators is worth."""
    setting = os.environ.get(VARIABLE, "").strip()
    if setting and not (setting.isdecimal() and len(setting) < 10 and int(setting)):
        raise ArgumentError(f"{VARIABLE} is {brief(setting)}; expected a whole number above 0")
    # In an application that embeds Python, `sys.executable` would start the application again.
    name = os.path.basename(sys.executable or "").lower()
    if operators < _OPERATORS_PER_WORKER or hasattr(sys, "frozen") or not name.startswith("python"):
        return 0
    jobs = int(setting) if setting else min(threads.get_num_threads(), usable_cores())
    return min(jobs - 1, operators // _OPERATORS_PER_WORKER, _MOST_WORKERS)


class Workers:
    """One starts with each of the first kernels that are offered."""

    def __init__(self, count: int) -> None:
        self._unstarted, self._is_closed = count, False
        self._processes: list[subprocess.Popen[bytes]] = []
        self._waiting: dict[str, Work] = {}
        self._taken: dict[str, Future[Entry | None]] = {}
        self._changed = threading.Condition()

    def offer(self, key: str, kernel: ScheduledKernel, processor: Processor) -> None:
        with self._changed:
            if key not in self._taken:
                self._waiting[key] = kernel, processor
                self._changed.notify()
        if self._unstarted:
            self._unstarted -= 1
            with contextlib.suppress(OSError, RuntimeError):  # No process or thread is to be had.
                self._start()

    def collect(self, key: str) -> Entry | None:
        """With None, the kernel is left to the caller. While a worker is at it, this builds others."""
        with self._changed:
            self._waiting.pop(key, None)
            future = self._taken.pop(key, None)
        while future is not None and not future.done() and (job := self._take()):
            _attempt(*job, lambda work: assemble(*work))
        return None if future is None else future.result()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()

    def _take(self) -> "tuple[Work, Future[Entry | None]] | None":
        with self._changed:
            if (key := next(iter(self._waiting), None)) is None:
                return None
            return self._waiting.pop(key), self._taken.setdefault(key, Future())

    def _start(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT,
            process_group=0,  # Ctrl-C is the caller's to handle.
        )
        self._processes.append(process)
        threading.Thread(
            target=self._feed, args=(process.stdin, process.stdout), daemon=True
        ).start()

    def _feed(self, requests: Any, answers: Any) -> None:
        def exchange(work: Work) -> Entry:
            _send(requests, work)
            return pickle.load(answers)

        with contextlib.suppress(OSError), requests, answers:
            is_sound = answers.readline() == _greeting()  # Or it runs other sources, or has died.
            while is_sound and not self._is_closed:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if job := self._take():
                    is_sound = _attempt(*job, exchange)


def _attempt(work: Work, future: "Future[Entry | None]", build: Callable[[Work], Entry]) -> bool:
    entry = None
    try:
        with contextlib.suppress(Exception):  # The caller meets it again when it builds the kernel.
            entry = build(work)
    finally:
        future.set_result(entry)
    return entry is not None


def serve() -> None:
    """A worker's main function. It ends when its caller does, since its input then closes."""
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        gc.freeze()  # Each full collection would visit all of TVM's modules again.
        answers.write(_greeting())
        answers.flush()
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            _send(answers, assemble(*pickle.load(sys.stdin.buffer)))


def _send(file: Any, message: object) -> None:
    file.write(pickle.dumps(message))
    file.flush()


def _greeting() -> bytes:
    return f"{versions.compiler_version()!r}\n".encode()
