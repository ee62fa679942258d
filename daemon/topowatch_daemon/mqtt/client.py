"""The daemon's MQTT client. All that reaches into aiomqtt's and paho's private parts is here."""

import ssl
import struct
from collections.abc import Callable, Sequence
from typing import Any

import aiomqtt
import paho.mqtt.client as mqtt

from topowatch_daemon.mqtt.broker import Broker

_READ_BYTES = 2**18


class Link(aiomqtt.Client):
    """Hands each message over as it is read, and acknowledges none until it is told to.

    aiomqtt's own queue has no counted bound, and loses what it holds when the connection drops.
    """

    def __init__(self, broker: Broker, receive: Callable[[mqtt.MQTTMessage], None], **session: Any) -> None:
        super().__init__(**broker.settings, **session)
        paho, connect = self._client, self._client._create_socket
        # Before connecting, since a session's queued messages follow the broker's first answer.
        paho.manual_ack_set(True)
        paho.on_message = lambda _, __, message: receive(message)
        paho.disable_logger()
        paho._create_socket = lambda: _ReadAhead(connect())  # type: ignore[method-assign]

    def abandon(self) -> None:
        """aiomqtt leaves a connection open that has timed out, and the broker might yet accept it."""
        self._client.on_message = None
        self._client._sock_close()

    def acknowledge(self, packets: Sequence[int]) -> None:
        """In one write; paho's `ack` makes a system call for each."""
        pubacks = b"".join([struct.pack("!BBH", mqtt.PUBACK, 2, packet) for packet in packets])
        self._client._packet_queue(mqtt.PUBACK, pubacks, packets[-1], 1)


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
