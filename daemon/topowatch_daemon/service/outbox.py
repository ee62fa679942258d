"""What is still to be published. It outlives a connection, and belongs to the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from topowatch_daemon.mqtt.client import IN_FLIGHT

MAX_EVENTS = 100_000
_RETRY_S = 2.0  # after the broker has refused an event

log = logging.getLogger(__name__)


class Publication(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False
    event: int | None = None  # its number


class Outbox:
    def __init__(self, confirm: Callable[[list[int]], None] = lambda _: None) -> None:
        """`confirm` is given the numbers of the events that the broker has taken."""
        self._confirm = confirm
        self._events: dict[int, Publication] = {}
        self._events_due = 0.0
        self._requests: dict[str, bytes] = {}  # only a node's latest request is still awaited
        self._retained: dict[str, bytes] = {}
        self._unsent: dict[str, None] = {}  # retained topics, in order
        self._filled = asyncio.Event()

    @property
    def unpublished_events(self) -> int:
        return len(self._events)

    @property
    def has_due(self) -> bool:
        return bool(self._requests or self._unsent or self._due_events())

    def add_event(self, number: int, topic: str, payload: bytes) -> None:
        if len(self._events) >= MAX_EVENTS:
            log.error("%d events are waiting for the broker, so e%d waits for a restart", MAX_EVENTS, number)
            return
        self._events[number] = Publication(topic, payload, event=number)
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
        self._unsent, self._events_due = dict.fromkeys(self._retained), 0.0

    async def next_batch(self) -> list[Publication]:
        """Wait for some publications. Events stay here until `settle` hears that the broker has them."""
        while not self.has_due:
            self._filled.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_S if self._events else None):
                    await self._filled.wait()
        batch = self._due_events()
        for topic in list(islice(self._requests, IN_FLIGHT - len(batch))):
            batch.append(Publication(topic, self._requests.pop(topic)))
        for topic in list(islice(self._unsent, IN_FLIGHT - len(batch))):
            del self._unsent[topic]
            batch.append(Publication(topic, self._retained[topic], retain=True))
        return batch

    def settle(self, batch: Sequence[Publication], taken: Sequence[bool]) -> None:
        events = {one.event: fate for one, fate in zip(batch, taken, strict=True) if one.event is not None}
        if delivered := [number for number, fate in events.items() if fate]:
            for number in delivered:
                del self._events[number]
            self._confirm(delivered)
        if len(delivered) < len(events):
            self._events_due = time.monotonic() + _RETRY_S

    def _due_events(self) -> list[Publication]:
        return list(islice(self._events.values(), IN_FLIGHT)) if time.monotonic() >= self._events_due else []
