"""The daemon's MQTT session, kept up for as long as it runs."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiomqtt
from paho.mqtt.client import MQTTMessage
from prometheus_client import Counter

from topowatch.errors import InputError
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.client import Client
from topowatch_daemon.mqtt.connection import Connection
from topowatch_daemon.mqtt.shrinking import without_details
from topowatch_daemon.mqtt.topics import INPUTS
from topowatch_daemon.service import status
from topowatch_daemon.service.admission import Admission
from topowatch_daemon.service.inbox import Inbox
from topowatch_daemon.service.outbox import Outbox, Publication

_KEPT_S = 24 * 3600  # how long the broker keeps our input while we are away
_FAREWELL_S = 1.0
_LOOK_S = 0.2
_GATHER_S = 0.004  # between commits
_NODE_OUTPUTS = ("interrogate/+", "posterior/+")

log = logging.getLogger(__name__)


class Session:
    def __init__(
        self, broker: Broker, admission: Admission, inbox: Inbox, outbox: Outbox, refusals: Counter
    ) -> None:
        self.connected = False  # and subscribed
        self.is_warm: Callable[[], bool] = lambda: False
        self._broker, self._topics, self._refusals = broker, broker.topics, refusals
        self._admission, self._inbox, self._outbox = admission, inbox, outbox
        self._status = status.Status()
        self._client: Client | None = None
        self._unacknowledged: list[int] = []
        self._received = asyncio.Event()
        self._told: set[tuple[str, str]] = set()

    async def run(self) -> None:
        """Stay connected until cancelled. Raises InputError if another daemon has the name."""
        identifier = f"topowatch-{self._topics.name}"
        await self._check_name(f"{identifier}:check")
        will = aiomqtt.Will(self._topics.of("status"), status.WILL, qos=1, retain=True)
        await Connection(
            self._broker, self._receive, identifier=identifier, kept_s=_KEPT_S, manual_ack=True, will=will
        ).keep(self._converse)

    async def commit_input(self) -> None:
        """Until cancelled: journal what has come, and only then acknowledge it."""
        while True:
            await self._received.wait()
            if self._status.rival_is_older:  # two that started at once, unknown to each other
                raise status.name_taken(self._topics.name, self._broker)
            self.commit()
            await asyncio.sleep(_GATHER_S)

    def commit(self) -> None:
        # The event loop waits for the disk, and so a feed that outruns the disk waits in the broker.
        self._received.clear()
        self._inbox.commit()
        if self._unacknowledged and self._client:
            self._client.acknowledge(self._unacknowledged)
            self._unacknowledged = []

    def announce(self) -> None:
        online = self.connected and self.is_warm()
        self._outbox.retain(self._topics.of("status"), self._status.payload(online), urgent=True)

    async def _check_name(self, identifier: str) -> None:
        """Before our own client id is used, since the broker would then disconnect a daemon that has it."""
        deadline = time.monotonic() + 2.5 * status.PERIOD_S

        def undecided() -> bool:
            return self._status.in_doubt and not self._status.rival_alive and time.monotonic() < deadline

        async def listen(client: Client) -> None:
            await client.listen([self._topics.of("status")], qos=0, required=False)
            await client.unsubscribe(self._topics.of("events"))  # its answer follows the retained status
            while undecided():
                await asyncio.sleep(_LOOK_S)

        # A broker that names clients by their user gives this one our own session. So it too asks for the
        # session to be kept, and it acknowledges nothing.
        session: dict[str, Any] = {"identifier": identifier, "kept_s": _KEPT_S, "manual_ack": True}
        while True:
            with suppress(InputError):  # the session itself will report the broker's trouble
                await Connection(self._broker, self._hear_status, **session).once(listen)
            if not undecided():
                break
            await asyncio.sleep(_LOOK_S)
        if self._status.rival_alive:
            raise status.name_taken(self._topics.name, self._broker)

    async def _converse(self, client: Client) -> None:
        topics, self._client = self._topics, client
        self._received.set()  # the session's queued messages may have come already
        try:
            await client.listen([*map(topics.of, INPUTS), *self._admission.filters])
            await client.listen(topics.dotted(INPUTS), required=False)
            await client.listen([topics.of("status"), *topics.dotted(_NODE_OUTPUTS)], qos=0, required=False)
            log.info("subscribed under %s at %s", topics.of(""), self._broker)
            if self._inbox.has_history and not client.session_present:
                log.warning("the broker had not kept our session, so what was sent meanwhile is lost")
            self.connected, self._told = True, set()
            self._outbox.resend_retained()
            self.announce()
            while True:
                batch = await self._outbox.next_batch()
                taken = await asyncio.gather(*(self._publish(client, one) for one in batch))
                self._outbox.settle(batch, taken)
        finally:
            self.connected, self._client = False, None
            self._unacknowledged = []  # the broker will deliver these again
            if client.is_connected:  # the broker does not send the will after a clean disconnection
                with suppress(TimeoutError):
                    async with asyncio.timeout(_FAREWELL_S):
                        await client.deliver(topics.of("status"), status.farewell(), retain=True)

    async def _publish(self, client: Client, publication: Publication) -> bool:
        kind, _ = self._topics.split(publication.topic) or ("", "")

        def shrink(payload: bytes, room: int) -> list[bytes]:
            advice = "its largest lists are left out. Raise the broker's limit, or read it over HTTP"
            self._warn_once(kind, "size", f"is larger than the broker takes ({room:,} bytes), so {advice}")
            return without_details(payload, room)

        topic, payload = publication.topic, publication.payload
        if refusal := await client.deliver(topic, payload, retain=publication.retain, shrink=shrink):
            self._refusals.labels(kind).inc()
            kept = ". The events are kept, and are offered again" if kind == "events" else ""
            advice = f"check that this user may write there{kept}"
            self._warn_once(kind, refusal, f"was refused by the broker ({refusal}); {advice}")
        return not refusal

    def _warn_once(self, kind: str, cause: str, text: str) -> None:
        if (kind, cause) not in self._told:
            self._told.add((kind, cause))
            log.warning("a message on %s %s", self._topics.of(kind), text)

    def _hear_status(self, received: MQTTMessage) -> None:
        if self._topics.split(received.topic) == ("status", ""):
            self._status.hear(bytes(received.payload))

    def _receive(self, received: MQTTMessage) -> None:
        kind, node = self._topics.split(received.topic) or (None, "")
        if kind == "status":
            self._status.hear(bytes(received.payload))
        elif kind in ("interrogate", "posterior"):
            if "." in node and not received.topic.endswith(node):
                self._repeat_encoded(kind, node, bytes(received.payload))
        else:
            self._admission.receive(received, kind, node)
        if received.qos:
            self._unacknowledged.append(received.mid)
        self._received.set()

    def _repeat_encoded(self, kind: str, node: str, payload: bytes) -> None:
        """Our own message has come back cut at its dots, so a subscriber to `kind/+` has missed it."""
        send = self._outbox.retain if kind == "posterior" else self._outbox.add_request
        send(f"{self._topics.of(kind)}/{node.replace('.', '%2E')}", payload)
