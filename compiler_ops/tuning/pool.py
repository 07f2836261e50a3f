"""The workers of one tuning run, of which some may be lost on the way."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from compiler_ops.errors import DeviceUnavailableError, TuningWarning
from compiler_ops.tuning.workers import Worker, WorkerLost

Item = TypeVar("Item")
Ask = Callable[..., Any]
"""Calls one worker's measurer: a method's name, and its arguments."""


class WorkerPool:
    def __init__(self, workers: Sequence[Worker], timeout: float) -> None:
        self._workers, self._timeout = list(workers), timeout
        self._threads = ThreadPoolExecutor(len(workers))

    def __len__(self) -> int:
        return len(self._workers)

    def load(self, task: bytes) -> None:
        for worker in self._workers:
            worker.load(task)

    def ask(self, method: str, *args: Any, patience: float = 1) -> Any:
        """Any one worker, with `patience` times a candidate's time."""
        return self.share(lambda ask, _: ask(method, *args), [None], patience)[0]

    def share(
        self, job: Callable[[Ask, Item], Any], items: Sequence[Item], patience: float = 1
    ) -> list[Any]:
        """Do a job for each item, side by side. A lost worker's item goes to another."""
        results: dict[int, Any] = {}

        def run(worker: Worker, number: int) -> None:
            results[number] = job(
                lambda *a: worker.ask(patience * self._timeout, *a), items[number]
            )

        while waiting := [number for number in range(len(items)) if number not in results]:
            pairs = zip(self._workers, waiting, strict=False)
            for worker, future in [(w, self._threads.submit(run, w, n)) for w, n in pairs]:
                try:
                    future.result()
                except WorkerLost as error:
                    self._dismiss(worker, f"it was lost ({error})")
        return [results[number] for number in range(len(items))]

    def keep_those_with(self, hardware: str) -> None:
        """Times from different processors cannot be compared."""
        asked = [(w, self._threads.submit(w.ask, self._timeout, "hardware")) for w in self._workers]
        for worker, answer in asked:
            try:
                if (own := answer.result()) != hardware:
                    self._dismiss(worker, f"it has {own}, and the first has {hardware}")
            except WorkerLost as error:
                self._dismiss(worker, f"it was lost ({error})")

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _dismiss(self, worker: Worker, reason: str) -> None:
        self._workers.remove(worker)
        worker.close()
        if not self._workers:
            raise DeviceUnavailableError(f"no server is left: {reason}; run again to resume")
        warnings.warn(f"a server is no longer used: {reason}", TuningWarning, stacklevel=2)
