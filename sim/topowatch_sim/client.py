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
from paho.mqtt.enums import CallbackAPIVersion

Body = dict[str, Any]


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
        self._address, self._prefix = (host, port), f"topowatch/{name}/"
        self._news = threading.Condition()
        self._subscribed, self._unconfirmed = False, 0
        self._paho = paho = mqtt.Client(CallbackAPIVersion.VERSION2)
        paho.username_pw_set(username, password)
        if tls:
            paho.tls_set_context(tls)
        paho.max_inflight_messages_set(1000)
        paho.reconnect_delay_set(1, 2)
        paho.on_socket_open = self._send_at_once
        paho.on_connect = lambda *_: self._subscribe(topics)
        paho.on_subscribe = self._on_subscribe
        paho.on_publish = self._on_publish
        paho.on_message = self._on_message

    def connect(self) -> None:
        self._paho.connect(*self._address)
        self._paho.loop_start()
        self.wait("a subscription", lambda: self._subscribed)

    def __enter__(self) -> Self:
        self.connect()
        return self

    def __exit__(self, *_: object) -> None:
        self._paho.disconnect()
        self._paho.loop_stop()

    def publish(
        self, kind: str, body: Body | bytes, node: str | None = None, *, retain: bool = False
    ) -> None:
        topic = self._prefix + (kind if node is None else f"{kind}/{quote(node, safe='')}")
        with self._news:
            self._unconfirmed += 1
        self._paho.publish(topic, body if isinstance(body, bytes) else msgspec.json.encode(body), 1, retain)

    def flush(self) -> None:
        self.wait("the broker to confirm our messages", lambda: not self._unconfirmed)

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

    def _subscribe(self, topics: Iterable[str]) -> None:
        self._paho.subscribe([(self._prefix + topic, 1) for topic in topics])

    def _on_subscribe(self, *_: Any) -> None:
        with self._news:
            self._subscribed = True
            self._news.notify_all()

    def _on_publish(self, *_: Any) -> None:
        with self._news:
            self._unconfirmed -= 1
            self._news.notify_all()

    def _on_message(self, _: mqtt.Client, __: Any, message: mqtt.MQTTMessage) -> None:
        topic = message.topic.removeprefix(self._prefix)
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
