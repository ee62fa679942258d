"""The bounded queue from the event loop to the worker. Nothing leaves it before it is in the journal."""

import threading
import time
from collections import Counter, deque
from typing import NamedTuple

from topowatch_daemon.journal.store import Batch, Journal
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.mqtt.rejections import Rejections

MEMORY_BYTES = 64 * 2**20  # what waits beyond this is read back from the journal
CAPACITY_BYTES = 2**30
_OVERHEAD_BYTES = 256  # what a queued message holds beyond its topic and payload
_MAX_BATCHES = 100_000


class _Waiting(NamedTuple):
    last: int
    arrived: float  # of its first message
    size: int
    kinds: Counter[str]
    batch: Batch | None


class Inbox:
    def __init__(
        self, rejections: Rejections, journal: Journal | None = None, capacity_bytes: int | None = None
    ) -> None:
        self._rejections, self._journal = rejections, journal
        self._capacity = capacity_bytes or (CAPACITY_BYTES if journal else MEMORY_BYTES)
        self._last, clock = (journal.last_input, journal.clock) if journal else (0, 0.0)
        self.has_history = self._last > 0  # an earlier run has taken input
        self._offset = clock - time.monotonic()
        self._fresh: list[Message] = []
        self._fresh_bytes = self._memory_bytes = 0
        self._bytes = self._inherited = journal.input_bytes if journal else 0
        self._batches: deque[_Waiting] = deque()
        self._filled = threading.Condition()
        self.waiting: Counter[str] = Counter()  # by kind

    def now(self) -> float:
        """The journal's clock."""
        return time.monotonic() + self._offset

    @property
    def empty(self) -> bool:
        return not (self._fresh or self._batches)

    @property
    def oldest(self) -> float | None:
        """When the message came that has waited longest."""
        with self._filled:
            return self._batches[0].arrived if self._batches else None

    def put(self, message: Message, *, always: bool = False) -> None:
        size = len(message.node) + len(message.payload) + _OVERHEAD_BYTES
        full = self._bytes + self._fresh_bytes + size > self._capacity or len(self._batches) >= _MAX_BATCHES
        if full and not always:
            cause = (
                "the queue is full; publish less often, or whole frames instead of a message for each node"
            )
            self._rejections.add("overflow", message.topic, cause)
            return
        self._fresh.append(message)
        self._fresh_bytes += size

    def commit(self) -> None:
        """Journal what has been put, and pass it on."""
        if not self._fresh:
            return
        size, kinds = self._fresh_bytes, Counter(message.kind for message in self._fresh)
        self._last += len(self._fresh)
        batch = Batch(self._last, time.time() - self.now(), self._fresh)
        if self._journal:
            self._journal.append(batch)
        with self._filled:
            kept = self._journal is None or self._memory_bytes + size <= MEMORY_BYTES
            self._batches.append(
                _Waiting(batch.last, self._fresh[0].arrived, size, kinds, batch if kept else None)
            )
            self._bytes += size
            self._memory_bytes += kept * size
            self.waiting.update(kinds)
            self._filled.notify()
        self._fresh, self._fresh_bytes = [], 0

    def take(self, timeout_s: float) -> Batch | None:
        with self._filled:
            self._bytes -= self._inherited  # the worker has caught up with the last run's input
            self._inherited = 0
            if not self._filled.wait_for(lambda: self._batches, timeout_s):
                return None
            last, _, size, kinds, batch = self._batches.popleft()
            self._bytes -= size
            self._memory_bytes -= (batch is not None) * size
            self.waiting.subtract(kinds)
        return next(self._journal.batches(last - 1, last)) if self._journal and not batch else batch
