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
        self.slots, self._forth, self._back = slots, (producer, consumer), (consumer, producer)
        self._filled = tir.variable(f"{name}_filled", is_open=True)
        self._drained = tir.variable(f"{name}_drained", is_open=True)
        self._first_id = min(next(ids) for _ in range(self._id_count))

    @property
    def filling(self) -> Linear:
        return self._filled % self.slots

    @property
    def draining(self) -> Linear:
        return self._drained % self.slots

    def acquire(self) -> Statements:
        return [self._wait(self._back, self.filling)]

    def publish(self) -> Statements:
        return [self._set(self._forth, self.filling), *self._counting(COUNT, self._filled)]

    def take(self) -> Statements:
        return [self._wait(self._forth, self.draining)]

    def release(self) -> Statements:
        return [self._set(self._back, self.draining), *self._counting(COUNT, self._drained)]

    def produced(self, body: Statements) -> Statements:
        """Around all that the producer does."""
        ending = [self._wait(self._back, Linear(slot)) for slot in range(self.slots)]
        return [*self._counting(COUNTER, self._filled), *body, *ending]

    def consumed(self, body: Statements) -> Statements:
        """Around all that the consumer does."""
        start = [self._set(self._back, Linear(slot)) for slot in range(self.slots)]
        return [*self._counting(COUNTER, self._drained), *start, *body]

    @property
    def _id_count(self) -> int:
        """An event between pipes is one bit, so each slot needs its own."""
        return self.slots

    def _counting(self, call: str, counter: Linear) -> Statements:
        return [tir.Native(call, (counter,), (), "S")] * (self.slots > 1)

    def _set(self, pipes: tuple[str, str], slot: Linear) -> tir.Native:
        return _flag(f"SetFlag<HardEvent::{'_'.join(pipes)}>", slot + self._first_id)

    def _wait(self, pipes: tuple[str, str], slot: Linear) -> tir.Native:
        return _flag(f"WaitFlag<HardEvent::{'_'.join(pipes)}>", slot + self._first_id)


class CrossCoreRing(Ring):
    """In global memory, between a Cube core and its two vector cores, which act as one side."""

    @property
    def _id_count(self) -> int:
        """A flag between cores counts, so one serves each way."""
        return 2

    def _set(self, pipes: tuple[str, str], slot: Linear) -> tir.Native:
        return _flag(
            f"CrossCoreSetFlag<2, PIPE_{pipes[0]}>", self._first_id + (pipes == self._back)
        )

    def _wait(self, pipes: tuple[str, str], slot: Linear) -> tir.Native:
        return _flag("CrossCoreWaitFlag", self._first_id + (pipes == self._back))


def _flag(call: str, number: Linear | int) -> tir.Native:
    return tir.Native(call, (number,), (), "S")
