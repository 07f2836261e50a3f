"""A process that holds an `Measurer`, and is replaced when a candidate kills it or hangs."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, Protocol

from compiler_ops.compiler.records import VARIABLE
from compiler_ops.errors import Error, cause_of

_SETUP_SECONDS = 600
_TIMED = ("measure", "race", "roofline")
# TVM would import PyTorch if it could, which doubles a worker's time to start and its memory.
_MAIN = """
import sys
sys.path[:], sys.modules["torch"] = sys.argv[2:], None
from {} import serve
del sys.modules["torch"]
serve(int(sys.argv[1]))
"""


class Failure(Exception):
    """`args` are the outcome, as a record spells it or "declined", and a message."""


class WorkerLost(Exception):
    """The machine has gone, through no fault of the candidate."""


class Worker(Protocol):
    def load(self, task: bytes) -> None: ...

    def ask(self, timeout: float, method: str, *args: Any) -> Any:
        """Call a method of the task's measurer."""

    def close(self) -> None: ...


class Machine:
    """Its workers build side by side, and one that times a kernel has it to itself."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._building = 0
        self._is_timing = False

    @contextlib.contextmanager
    def used(self, for_timing: bool) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not (self._is_timing or (for_timing and self._building)))
            self._is_timing = for_timing
            self._building += not for_timing
        try:
            yield
        finally:
            with self._changed:
                self._is_timing = False
                self._building -= not for_timing
                self._changed.notify_all()


class LocalWorker:
    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine or Machine()
        self._task = b""
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._is_loaded = False

    def load(self, task: bytes) -> None:
        self._task, self._is_loaded = task, False

    def ask(self, timeout: float, method: str, *args: Any) -> Any:
        with self._machine.used(for_timing=method in _TIMED):
            return self._ask(timeout, method, *args)

    def _ask(self, timeout: float, method: str, *args: Any) -> Any:
        if not self._is_loaded:
            try:
                self._exchange(_SETUP_SECONDS, "load", self._task)
            except Failure as failure:
                raise Error(f"the worker cannot load the kernel: {failure.args[1]}") from None
            self._is_loaded = True
        return self._exchange(timeout, method, *args)

    def close(self) -> None:
        child, self._child, self._is_loaded = self._child, None, False
        if child is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child[0].pid, signal.SIGKILL)  # With any compiler or simulator under it.
            child[0].communicate()

    def _exchange(self, timeout: float, *request: Any) -> Any:
        process, connection = self._child = self._child or _start()
        try:
            connection.send(request)
            hung = Failure("hung", f"it gave no answer in {timeout:g} s")
            answer = connection.recv() if connection.poll(timeout) else hung
        except (EOFError, OSError):
            status = process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            answer = Failure("crashed", f"it ended the worker: {cause}")
        if not isinstance(answer, Failure):
            return answer
        # A kernel that is wrong may also have written over the inputs.
        if answer.args[0] in ("hung", "crashed", "wrong"):
            self.close()
        raise answer


def _start() -> tuple["subprocess.Popen[bytes]", Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", _MAIN.format(__name__), str(theirs.fileno()), *sys.path],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            env={**os.environ, VARIABLE: ""},
            start_new_session=True,
        )
    return process, ours


def serve(descriptor: int) -> None:
    """The worker's main function."""
    from compiler_ops.compiler.strategy import AllDeclined
    from compiler_ops.tuning.measurer import Measurer, WrongResult

    threading.Thread(target=_end_with_the_tuner, daemon=True).start()
    connection, measurer = Connection(descriptor), None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, *args = connection.recv()
            try:
                if method == "load":
                    measurer, answer = Measurer.unpickled(*args), None
                else:
                    answer = getattr(measurer, method)(*args)
            except Exception as error:
                outcome = {AllDeclined: "declined", WrongResult: "wrong"}.get(type(error), "failed")
                is_ours = isinstance(error, Error | WrongResult)
                answer = Failure(outcome, str(error) if is_ours else cause_of(error))
            connection.send(answer)


def _end_with_the_tuner() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
