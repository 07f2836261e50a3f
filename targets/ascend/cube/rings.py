"""Slots that one side fills and another drains in turn, and the flags that keep them in step."""

from collections.abc import Iterator

from compiler_ops.targets.ascend.calls import COUNT, COUNTER, Statements
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir


class Ring:
    """Between two pipes of one core. The producer acquires a slot and publishes it, and the
    consumer takes it and releases it. Every slot starts as released, and must end so.
    """

    def __init__(self, name: str, slots: int, producer: str, consumer: str, ids: Iterator[int]):
        self.slots, self._producer, self._consumer = slots, producer, consumer
        self._filled = tir.variable(f"{name}_filled", is_open=True)
        self._drained = tir.variable(f"{name}_drained", is_open=True)
        self._full = self._empty = self._reserve(ids)

    @property
    def filling(self) -> Linear:
        return self._filled % self.slots

    @property
    def draining(self) -> Linear:
        return self._drained % self.slots

    def acquire(self) -> Statements:
        return [self._wait(self._consumer, self._producer, self.filling + self._empty)]

    def publish(self) -> Statements:
        flag = self._set(self._producer, self._consumer, self.filling + self._full)
        return [flag, *self._counting(COUNT, self._filled)]

    def take(self) -> Statements:
        return [self._wait(self._producer, self._consumer, self.draining + self._full)]

    def release(self) -> Statements:
        flag = self._set(self._consumer, self._producer, self.draining + self._empty)
        return [flag, *self._counting(COUNT, self._drained)]

    def produced(self, body: Statements) -> Statements:
        """Around all that the producer does."""
        ids = range(self._empty, self._empty + self.slots)
        ending = [self._wait(self._consumer, self._producer, Linear(n)) for n in ids]
        return [*self._counting(COUNTER, self._filled), *body, *ending]

    def consumed(self, body: Statements) -> Statements:
        """Around all that the consumer does."""
        ids = range(self._empty, self._empty + self.slots)
        start = [self._set(self._consumer, self._producer, Linear(n)) for n in ids]
        return [*self._counting(COUNTER, self._drained), *start, *body]

    def _reserve(self, ids: Iterator[int]) -> int:
        return min(next(ids) for _ in range(self.slots))

    def _counting(self, call: str, counter: Linear) -> Statements:
        return [tir.Native(call, (counter,), (), "S")] * (self.slots > 1)

    def _set(self, source: str, target: str, number: Linear) -> tir.Native:
        return tir.Native(f"SetFlag<HardEvent::{source}_{target}>", (number,), (), "S")

    def _wait(self, source: str, target: str, number: Linear) -> tir.Native:
        return tir.Native(f"WaitFlag<HardEvent::{source}_{target}>", (number,), (), "S")


class CrossCoreRing(Ring):
    """In global memory, between a Cube core and its two vector cores, which act as one side."""

    def __init__(self, name: str, slots: int, producer: str, consumer: str, ids: Iterator[int]):
        super().__init__(name, slots, producer, consumer, ids)
        self._empty = self._reserve(ids)

    def _set(self, source: str, target: str, number: Linear) -> tir.Native:
        return tir.Native(f"CrossCoreSetFlag<2, PIPE_{source}>", (number,), (), "S")

    def _wait(self, source: str, target: str, number: Linear) -> tir.Native:
        return tir.Native("CrossCoreWaitFlag", (number,), (), "S")
