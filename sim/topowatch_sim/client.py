"""A plain MQTT client that knows only docs/mqtt.md, and none of the daemon's code."""

import socket
import ssl
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Self
from urllib.parse import quote, unquote

import msgspec
import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

Body = dict[str, Any]

_CONNECT_S = 10.0
_IN_FLIGHT = 1000
_HEADER_BYTES = 10  # of a PUBLISH, at most, besides its topic


class Client:
    """Reconnects by itself. Callbacks run on its network thread."""

    def __init__(
        self,
        host: str,
        port: int,
        name: str = "default",
        *,
        topics: Iterable[str] = ("interrogate/+", "status", "topology", "events"),
        username: str | None = None,
        password: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.latest: defaultdict[str, Body] = defaultdict(dict)  # by topic, without the prefix
        self.events: list[Body] = []
        self.on_request: Callable[[str, Body], None] | None = None
        self._address, self._prefix, self._topics = (host, port), f"topowatch/{name}/", list(topics)
        self._login, self._tls = (username, password), tls
        self._news = threading.Condition()
        self._subscribed, self._unconfirmed, self._largest_packet = False, 0, 2**28
        self._answer: str | None = None  # the broker's to the last attempt to connect
        self._refusal: str | None = None

    def connect(self) -> None:
        """By MQTT 5 if it can, since only then does a broker state its limits and its refusals."""
        for version in (mqtt.MQTTv5, mqtt.MQTTv311):
            self._paho, self._answer = self._new_paho(version), None
            self._paho.connect(*self._address)
            self._paho.loop_start()
            with self._news:
                self._news.wait_for(lambda: self._answer, _CONNECT_S)
            if self._answer == "Success":
                self.wait("a subscription", lambda: self._subscribed)
                return
            self.__exit__()
        raise ConnectionRefusedError(self._answer or "no answer")

    def __enter__(self) -> Self:
        self.connect()
        return self

    def __exit__(self, *_: object) -> None:
        self._paho.disconnect()
        self._paho.loop_stop()

    def publish(
        self, kind: str, body: Body | bytes, node: str | None = None, *, retain: bool = False
    ) -> None:
        """A frame that is too large for the broker goes in halves."""
        # A dot is encoded too, since RabbitMQ would take it for a slash.
        topic = self._prefix + (
            kind if node is None else f"{kind}/{quote(node, safe='').replace('.', '%2E')}"
        )
        payload = body if isinstance(body, bytes) else msgspec.json.encode(body)
        if len(payload) + len(topic.encode()) + _HEADER_BYTES <= self._largest_packet:
            with self._news:
                self._unconfirmed += 1
            self._paho.publish(topic, payload, 1, retain)
        elif isinstance(body, dict) and (half := len(body.get("nodes", ())) // 2):
            for part in (slice(half), slice(half, None)):
                self.publish(
                    kind, {k: v[part] if isinstance(v, list | tuple) else v for k, v in body.items()}
                )
        else:
            self._refusal = f"it takes no packet of over {self._largest_packet:,} bytes"

    def flush(self) -> None:
        """Raises PermissionError if the broker has refused a message since the last time."""
        self.wait("the broker to confirm our messages", lambda: not self._unconfirmed)
        refusal, self._refusal = self._refusal, None
        if refusal:
            raise PermissionError(f"the broker refused a message ({refusal})")

    def wait(self, what: str, condition: Callable[[], object], timeout_s: float = 30.0) -> None:
        """Until a condition on what has been received holds."""
        with self._news:
            if not self._news.wait_for(condition, timeout_s):
                raise TimeoutError(f"waited {timeout_s:g} s for {what}")

    def wait_online(self, timeout_s: float = 180.0) -> None:
        self.wait(
            "the daemon to come online", lambda: self.latest["status"].get("state") == "online", timeout_s
        )

    @staticmethod
    def _send_at_once(_: mqtt.Client, __: Any, connection: Any) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _new_paho(self, version: MQTTProtocolVersion) -> mqtt.Client:
        paho = mqtt.Client(CallbackAPIVersion.VERSION2, protocol=version)
        paho.username_pw_set(*self._login)
        if self._tls:
            paho.tls_set_context(self._tls)
        paho.reconnect_delay_set(1, 2)
        paho.on_socket_open = self._send_at_once
        paho.on_connect, paho.on_disconnect = self._on_connect, self._on_disconnect
        paho.on_subscribe, paho.on_publish = self._on_subscribe, self._on_publish
        paho.on_message = self._on_message
        return paho

    def _on_connect(self, paho: mqtt.Client, _: Any, __: Any, code: ReasonCode, limits: Any) -> None:
        # paho's own setter refuses once it is connected, which is when the broker states its limit.
        paho._max_inflight_messages = min(getattr(limits, "ReceiveMaximum", _IN_FLIGHT), _IN_FLIGHT)
        self._largest_packet = getattr(limits, "MaximumPacketSize", 2**28)
        paho.subscribe([(self._prefix + topic, 1) for topic in self._topics])
        with self._news:
            self._answer = str(code)
            self._news.notify_all()

    def _on_disconnect(self, *_: Any) -> None:
        with self._news:
            self._answer = self._answer or "it closed the connection"
            self._news.notify_all()

    def _on_subscribe(self, *_: Any) -> None:
        with self._news:
            self._subscribed = True
            self._news.notify_all()

    def _on_publish(self, _: mqtt.Client, __: Any, mid: int, code: ReasonCode, properties: Any) -> None:
        with self._news:
            if code.is_failure:
                self._refusal = str(code)
            self._unconfirmed -= 1
            self._news.notify_all()

    def _on_message(self, _: mqtt.Client, __: Any, message: mqtt.MQTTMessage) -> None:
        topic = message.topic[len(self._prefix) :]  # by length, since RabbitMQ delivers a dot as a slash
        try:
            body = msgspec.json.decode(message.payload, type=Body)
        except msgspec.DecodeError:
            return  # anyone may publish here, and an exception would end the network thread
        kind, _slash, node = topic.partition("/")
        if kind == "interrogate" and self.on_request:
            self.on_request(unquote(node), body)
        with self._news:
            self.latest[topic] = body
            if kind == "events":
                self.events.append(body)
            self._news.notify_all()
