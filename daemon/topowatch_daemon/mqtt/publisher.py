"""Frames on their way to a broker that may be away."""

import asyncio
import logging
from collections import Counter, deque

from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.client import IN_FLIGHT, Client
from topowatch_daemon.mqtt.connection import Connection
from topowatch_daemon.mqtt.shrinking import in_halves

_MAX_BYTES = 64 << 20

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, broker: Broker) -> None:
        self.published = self.dropped = 0  # frames
        self.refused: Counter[str] = Counter()  # frames, by the broker's reason
        self.connected = False
        self._broker = broker
        self._waiting: deque[bytes] = deque()
        self._sending: list[bytes] = []  # until the broker answers
        self._bytes = 0
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._sending)

    def add(self, payload: bytes) -> None:
        self._waiting.append(payload)
        self._bytes += len(payload)
        while self._bytes > _MAX_BYTES:
            self._bytes -= len(self._waiting.popleft())
            self.dropped += 1
        self._filled.set()

    async def run(self) -> None:
        """Until cancelled. The daemon ignores a frame that comes twice around a reconnection."""
        await Connection(self._broker).keep(self._send)

    async def _send(self, client: Client) -> None:
        topic, self.connected = self._broker.topics.of("frames"), True
        log.info("publishing on %s at %s", topic, self._broker)
        try:
            while True:
                while not self:
                    self._filled.clear()
                    await self._filled.wait()
                if not self._sending:
                    count = min(IN_FLIGHT, len(self._waiting))
                    self._sending = [self._waiting.popleft() for _ in range(count)]
                    self._bytes -= sum(map(len, self._sending))
                sent = (client.deliver(topic, payload, shrink=in_halves) for payload in self._sending)
                refusals = await asyncio.gather(*sent)
                self.published += refusals.count(None)
                self.refused.update(filter(None, refusals))
                self._sending = []
        finally:
            self.connected = False
