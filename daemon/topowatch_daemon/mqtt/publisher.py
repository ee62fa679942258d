"""Frames on their way to a broker that may be away."""

import asyncio
import logging
from collections import deque

import aiomqtt

from topowatch_daemon.mqtt.broker import ADVICE, Broker

_BATCH = 20  # as many as a broker allows in flight by default
_MAX_BYTES = 64 << 20
_RETRY_S = 1.0

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, broker: Broker) -> None:
        self.dropped = 0  # frames
        self._broker = broker
        self._waiting: deque[bytes] = deque()
        self._sending: list[bytes] = []  # until the broker confirms them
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
        last_cause = None
        while True:
            try:
                async with self._broker.connect(()) as client:
                    log.info("publishing on %s at %s", self._broker.topics.of("frames"), self._broker)
                    last_cause = None
                    await self._send(client)
            except aiomqtt.MqttError as error:
                if str(error) != last_cause:
                    log.warning("cannot use the broker at %s: %s; %s. Retrying", self._broker, error, ADVICE)
                last_cause = str(error)
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # a failed disconnection took its place
            await asyncio.sleep(_RETRY_S)

    async def _send(self, client: aiomqtt.Client) -> None:
        client.pending_calls_threshold, topic = 2 * _BATCH, self._broker.topics.of("frames")
        while True:
            while not self:
                self._filled.clear()
                await self._filled.wait()
            if not self._sending:
                self._sending = [self._waiting.popleft() for _ in range(min(_BATCH, len(self._waiting)))]
                self._bytes -= sum(map(len, self._sending))
            await asyncio.gather(*(client.publish(topic, payload, 1) for payload in self._sending))
            self._sending = []
