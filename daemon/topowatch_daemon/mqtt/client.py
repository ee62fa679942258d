"""An MQTT client for one connection. All that reaches into aiomqtt's and paho's private parts is here."""

import asyncio
import math
import socket
import ssl
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import aiomqtt
import paho.mqtt.client as mqtt
from paho.mqtt.reasoncodes import ReasonCode

from topowatch_daemon.mqtt.broker import Broker

IN_FLIGHT = 20  # unconfirmed publications, unless the broker allows fewer
_KEEPALIVE_S = 15
_READ_BYTES = 2**18
_LARGEST_PACKET = 2**28
_HEADER_BYTES = 10  # of a PUBLISH, at most, besides its topic
_PACKET_TOO_LARGE = 0x95

Receiver = Callable[[mqtt.MQTTMessage], None]
# Given a payload and a size, payloads within that size to send in its place; none if there are no such.
Shrink = Callable[[bytes, int], list[bytes]]


class Unanswered(aiomqtt.MqttError):
    """The broker closed the connection without a word, as some do that lack MQTT 5."""


class Client(aiomqtt.Client):
    """Keeps within the broker's stated limits, tells what it refuses, and hands over each message as read.

    aiomqtt ignores the limits and the refusals, and its queue loses what it holds when the connection drops.
    """

    def __init__(self, broker: Broker, receive: Receiver, *, manual_ack: bool, **session: Any) -> None:
        super().__init__(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            keepalive=_KEEPALIVE_S,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            **session,
        )
        self.session_present = False
        self._largest_packet, self._slots = _LARGEST_PACKET, asyncio.Semaphore(IN_FLIGHT)
        self._pubacks: dict[int, asyncio.Future[ReasonCode]] = {}
        paho, connect = self._client, self._client._create_socket
        # Before connecting, since a session's queued messages follow the broker's first answer.
        paho.manual_ack_set(manual_ack)
        paho.on_message = lambda _, __, message: receive(message)
        paho.disable_logger()
        paho._create_socket = lambda: _ReadAhead(connect())  # type: ignore[method-assign]

    async def listen(self, filters: Iterable[str], *, qos: int = 1, required: bool = True) -> None:
        """Subscribe. The answer queues behind the broker's backlog, so it has no time limit."""
        wanted = list(filters)
        granted = await self.subscribe([(one, qos) for one in wanted], timeout=math.inf) if wanted else ()
        for topic, code in zip(wanted, granted, strict=False):
            if required and isinstance(code, ReasonCode) and code.is_failure:
                raise aiomqtt.MqttError(f"its access list refuses a subscription to {topic}")

    async def deliver(
        self, topic: str, payload: bytes, *, retain: bool = False, shrink: Shrink | None = None
    ) -> str | None:
        """Publish, and wait for the broker's answer. Returns why it did not take the message, if so."""
        room = self._largest_packet - _HEADER_BYTES - len(topic.encode())
        if len(payload) > room:
            parts = shrink(payload, room) if shrink else []
            refusals = [await self.deliver(topic, part, retain=retain, shrink=shrink) for part in parts]
            too_large = f"it takes no packet of over {self._largest_packet:,} bytes"
            return next(filter(None, refusals), None) if parts else too_large
        async with self._slots:
            sent = self._client.publish(topic, payload, 1, retain)
            if sent.rc != mqtt.MQTT_ERR_SUCCESS:
                raise aiomqtt.MqttCodeError(sent.rc, "Could not publish")
            self._pubacks[sent.mid] = puback = asyncio.get_running_loop().create_future()
            code = await puback
        if code.value == _PACKET_TOO_LARGE:  # a limit that it did not state
            self._largest_packet = min(self._largest_packet, len(payload) * 3 // 4)
            return await self.deliver(topic, payload, retain=retain, shrink=shrink)
        return str(code) if code.is_failure else None

    def acknowledge(self, packets: Sequence[int]) -> None:
        """In one write; paho's `ack` makes a system call for each."""
        pubacks = b"".join([struct.pack("!BBH", mqtt.PUBACK, 2, packet) for packet in packets])
        self._client._packet_queue(mqtt.PUBACK, pubacks, packets[-1], 1)

    @property
    def is_connected(self) -> bool:
        return not self._disconnected.done()

    async def lost(self) -> None:
        """Raises MqttError when the connection ends."""
        await asyncio.wait([self._disconnected])
        raise aiomqtt.MqttError(str(self._disconnected.exception() or "it closed the connection"))

    def abandon(self) -> None:
        """aiomqtt leaves a connection open that has timed out, and the broker might yet accept it."""
        self._client.on_message = None
        self._client._sock_close()
        if self._disconnected.done():
            self._disconnected.exception()  # or asyncio would log that nobody has looked at it

    def _on_connect(self, client: Any, userdata: Any, flags: Any, code: Any, properties: Any = None) -> None:
        self.session_present = flags.session_present
        self._largest_packet = getattr(properties, "MaximumPacketSize", _LARGEST_PACKET)
        self._slots = asyncio.Semaphore(min(getattr(properties, "ReceiveMaximum", IN_FLIGHT), IN_FLIGHT))
        super()._on_connect(client, userdata, flags, code, properties)

    def _on_disconnect(self, *arguments: Any, **keywords: Any) -> None:
        if not self._connected.done():
            self._connected.set_exception(Unanswered("it closed the connection without an answer"))
        super()._on_disconnect(*arguments, **keywords)

    def _on_publish(self, client: Any, userdata: Any, mid: int, code: ReasonCode, properties: Any) -> None:
        if (puback := self._pubacks.pop(mid, None)) and not puback.done():
            puback.set_result(code)


class _ReadAhead:
    """paho reads a packet in three system calls or more, and each would wait its turn behind the worker."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._buffer, self._at = b"", 0

    def recv(self, size: int) -> bytes:
        if self._at == len(self._buffer):
            if self._buffer:  # back to the event loop, or a flood would keep it from ever committing
                self._buffer, self._at = b"", 0
                raise BlockingIOError
            self._buffer, self._at = self._connection.recv(max(size, _READ_BYTES)), 0
        data = self._buffer[self._at : self._at + size]
        self._at += len(data)
        return data

    def pending(self) -> int:
        """aiomqtt reads on for as long as there is any."""
        if left := len(self._buffer) - self._at:
            return left
        self._buffer, self._at = b"", 0
        return self._connection.pending() if isinstance(self._connection, ssl.SSLSocket) else 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)
