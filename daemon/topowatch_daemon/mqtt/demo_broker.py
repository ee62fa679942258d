"""As much of a broker as the demo needs: on loopback, with no sessions, and delivering at QoS 0.

A subscriber that stays connected loses nothing, since TCP keeps the order and nothing is queued elsewhere.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO

import paho.mqtt.client as mqtt

from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.topics import Topics

_LOOPBACK = "127.0.0.1"
_MAX_BYTES = 64 * 2**20  # of a packet, and of what waits for one subscriber


@dataclass(eq=False)
class _Peer:
    writer: asyncio.StreamWriter
    mqtt_5: bool = False
    filters: set[str] = field(default_factory=set)

    @property
    def no_properties(self) -> bytes:
        return b"\0" * self.mqtt_5

    def send(self, first: int, body: bytes = b"") -> None:
        size, head = len(body), [first]
        while size > 127:
            head.append(size & 127 | 128)
            size >>= 7
        if self.writer.transport.get_write_buffer_size() > _MAX_BYTES:
            self.writer.transport.abort()
        elif not self.writer.is_closing():
            self.writer.write(bytes([*head, size]) + body)

    def deliver(self, topic: str, payload: bytes, *, retained: bool = False) -> None:
        name = topic.encode()
        self.send(mqtt.PUBLISH | retained, len(name).to_bytes(2) + name + self.no_properties + payload)


class _Body(BytesIO):
    def text(self) -> str:
        return self.read(int.from_bytes(self.read(2))).decode()

    def length(self) -> int:
        """Seven bits to a byte, the lowest first."""
        byte = self.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.length()

    def filters(self, option_bytes: int) -> Iterator[str]:
        while text := self.text():
            self.read(option_bytes)
            yield text


class _Hub:
    def __init__(self) -> None:
        self._peers: set[_Peer] = set()
        self._retained: dict[str, bytes] = {}

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._peers.add(peer := _Peer(writer))
        with suppress(EOFError, OSError, ValueError, IndexError, asyncio.CancelledError):
            while (head := await reader.readexactly(2))[0] != mqtt.DISCONNECT:
                while head[-1] > 127 and len(head) < 5:
                    head += await reader.readexactly(1)
                if (size := _Body(head[1:]).length()) > _MAX_BYTES:
                    break
                self._take(peer, head[0], _Body(await reader.readexactly(size)))
        self._peers.discard(peer)
        writer.close()

    def _take(self, peer: _Peer, first: int, body: _Body) -> None:
        kind, qos = first & 0xF0, first >> 1 & 3
        if kind == mqtt.CONNECT:
            peer.mqtt_5 = body.text() == "MQTT" and body.read(1) == b"\5"
            peer.send(mqtt.CONNACK, b"\0\0" + peer.no_properties)
        elif kind == mqtt.PINGREQ:
            peer.send(mqtt.PINGRESP)
        elif kind == mqtt.PUBREL:
            peer.send(mqtt.PUBCOMP, body.read(2))
        elif kind == mqtt.PUBLISH:
            topic, packet = body.text(), body.read(2 if qos else 0)
            body.read(body.length() if peer.mqtt_5 else 0)
            self._publish(topic, body.read(), retain=bool(first & 1))
            if qos:
                peer.send(mqtt.PUBACK if qos == 1 else mqtt.PUBREC, packet)
        elif kind in (mqtt.SUBSCRIBE, mqtt.UNSUBSCRIBE):
            answer = body.read(2) + peer.no_properties
            body.read(body.length() if peer.mqtt_5 else 0)
            filters = list(body.filters(option_bytes=kind == mqtt.SUBSCRIBE))
            if kind == mqtt.UNSUBSCRIBE:
                peer.filters -= set(filters)
                peer.send(mqtt.UNSUBACK, answer + peer.no_properties * len(filters))
                return
            peer.filters |= set(filters)
            peer.send(mqtt.SUBACK, answer + bytes(len(filters)))
            for topic, payload in self._retained.items():
                if any(mqtt.topic_matches_sub(one, topic) for one in filters):
                    peer.deliver(topic, payload, retained=True)

    def _publish(self, topic: str, payload: bytes, *, retain: bool) -> None:
        if retain:
            self._retained[topic] = payload
            if not payload:
                del self._retained[topic]
        for peer in self._peers:
            if any(mqtt.topic_matches_sub(one, topic) for one in peer.filters):
                peer.deliver(topic, payload)


@asynccontextmanager
async def demo_broker() -> AsyncIterator[Broker]:
    """On a free port. Its connections end with the process."""
    server = await asyncio.start_server(_Hub().attend, _LOOPBACK, 0)
    try:
        yield Broker(_LOOPBACK, server.sockets[0].getsockname()[1], Topics("demo"))
    finally:
        server.close()
