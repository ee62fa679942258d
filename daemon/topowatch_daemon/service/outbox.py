"""What is still to be published. It outlives a connection, and belongs to the event loop."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import islice
from typing import NamedTuple

BATCH = 20  # as many as a broker allows in flight by default
MAX_EVENTS = 100_000

log = logging.getLogger(__name__)


class Publication(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


class Outbox:
    def __init__(self, confirm: Callable[[list[int]], None] = lambda _: None) -> None:
        """`confirm` is given the numbers of the events that the broker has taken."""
        self._confirm = confirm
        self._events: deque[tuple[int, Publication]] = deque()
        self._requests: dict[str, bytes] = {}  # only a node's latest request is still awaited
        self._retained: dict[str, bytes] = {}
        self._unsent: dict[str, None] = {}  # retained topics, in order
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._events) + len(self._requests) + len(self._unsent)

    def add_event(self, number: int, topic: str, payload: bytes) -> None:
        if len(self._events) >= MAX_EVENTS:
            log.error(
                "%d events are waiting for the broker, so this one is only logged: %s", MAX_EVENTS, payload
            )
            return
        self._events.append((number, Publication(topic, payload)))
        self._filled.set()

    def add_request(self, topic: str, payload: bytes) -> None:
        self._requests[topic] = payload
        self._filled.set()

    def retain(self, topic: str, payload: bytes, *, urgent: bool = False) -> None:
        """Replace a retained message. An urgent one goes ahead of those that are waiting."""
        self._retained[topic] = payload
        self._unsent[topic] = None
        if urgent:
            self._unsent = {topic: None} | self._unsent
        self._filled.set()

    def resend_retained(self) -> None:
        """A broker that has restarted may have lost them."""
        self._unsent = dict.fromkeys(self._retained)

    @asynccontextmanager
    async def batch(self) -> AsyncIterator[list[Publication]]:
        """Wait for the next publications. If sending them fails, the events stay queued."""
        while not self:
            self._filled.clear()
            await self._filled.wait()
        batch = [event for _, event in islice(self._events, BATCH)]
        events = len(batch)
        for topic in list(islice(self._requests, BATCH - len(batch))):
            batch.append(Publication(topic, self._requests.pop(topic)))
        for topic in list(islice(self._unsent, BATCH - len(batch))):
            del self._unsent[topic]
            batch.append(Publication(topic, self._retained[topic], retain=True))
        yield batch
        if events:
            self._confirm([self._events.popleft()[0] for _ in range(events)])
