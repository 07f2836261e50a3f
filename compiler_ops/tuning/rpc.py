"""Workers on other machines, through TVM's RPC tracker. Whoever can connect can run any code."""

import importlib
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from compiler_ops import extras
from compiler_ops._tvm import tvm_ffi
from compiler_ops.errors import (
    ArgumentError,
    DeviceUnavailableError,
    Error,
    brief,
    cause_of,
)
from compiler_ops.tuning.workers import Failure, LocalWorker, WorkerLost

_FUNCTION = "compiler_ops.tuning.call"
_CONNECT_SECONDS = 30
_SLACK_SECONDS = 120
"""For the network, and for a server to start a session or a worker."""


class RemoteWorker:
    """A session on a server, which keeps a `LocalWorker` of its own."""

    def __init__(self, session: Any) -> None:
        self._function = session.get_function(_FUNCTION)
        self._task: bytes | None = None

    def load(self, task: bytes) -> None:
        self._task = task

    def ask(self, timeout: float, method: str, *args: Any) -> Any:
        request = bytearray(pickle.dumps((self._task, timeout, method, args)))
        self._task = None
        try:
            data = _within(timeout + _SLACK_SECONDS, lambda: self._function(request))
        except Exception as error:
            raise WorkerLost(cause_of(error)) from None
        if isinstance(answer := pickle.loads(data), Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._function = None  # The session ends with its last reference.


def connect(tracker: str, key: str) -> list[RemoteWorker]:
    """A session on each server that is free."""
    rpc, address = _import_rpc(), _address(tracker)

    try:
        client = _within(_CONNECT_SECONDS, lambda: rpc.connect_tracker(*address))
        queues = _within(_CONNECT_SECONDS, client.summary)["queue_info"]
        workers = [
            _within(_SLACK_SECONDS, lambda: RemoteWorker(client.request(key)))
            for _ in range(queues.get(key, {}).get("free", 0))
        ]
    except Exception as error:
        raise DeviceUnavailableError(
            f"the tracker {tracker} or one of its servers cannot be used: {cause_of(error)}"
        ) from None
    if not workers:
        raise DeviceUnavailableError(
            f"the tracker {tracker} has no free server with the key {brief(key)}; "
            "start one with `compiler-ops tune --serve`"
        )
    return workers


def start_server(tracker: str, key: str, host: str) -> Any:
    """Offer this machine to the tracker, until the result is terminated."""
    rpc, address = _import_rpc(), _address(tracker)
    try:
        return rpc.Server(
            host,
            tracker_addr=address,
            key=key,
            silent=True,
            no_fork=True,
            server_init_callback=_own_sessions,
        )
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot listen on {brief(host)}: {cause_of(error)}") from None


def _own_sessions() -> None:
    """Each session is a new process, on every system, so it inherits nothing that is registered here."""
    _import_rpc().server._serve_loop = _serve_session


def _serve_session(*arguments: Any) -> None:
    worker = LocalWorker()

    def call(request: bytes) -> bytearray:
        task, timeout, method, args = pickle.loads(request)
        if task is not None:
            worker.load(task)
        try:
            answer = worker.ask(timeout, method, *args)
        except (Failure, Error) as error:
            answer = error
        return bytearray(pickle.dumps(answer))

    tvm_ffi.register_global_func(_FUNCTION, call, override=True)
    _import_rpc().server._serve_loop(*arguments)


def _address(tracker: Any) -> tuple[str, int]:
    host, _, port = tracker.rpartition(":") if isinstance(tracker, str) else ("", "", "")
    if not (host and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16):
        raise ArgumentError(f"tracker is {brief(tracker)}; expected HOST:PORT")
    return host.strip("[]"), int(port)


def _import_rpc() -> Any:
    extras.require("RPC", "rpc", "tornado", "psutil")
    return importlib.import_module("tvm.rpc")


def _within(seconds: float, function: Callable[[], Any]) -> Any:
    """TVM's sockets have no timeout, and a machine may vanish without closing them."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result(seconds)
