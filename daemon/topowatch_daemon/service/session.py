"""The daemon's MQTT session, kept up for as long as it runs."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import aiomqtt
import msgspec
from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.client import Link
from topowatch_daemon.mqtt.topics import INPUTS
from topowatch_daemon.service.admission import Door
from topowatch_daemon.service.inbox import Inbox
from topowatch_daemon.service.outbox import BATCH, Outbox

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 3.0
_FAREWELL_S = 1.0
_GATHER_S = 0.004  # between commits
_UNSUPPORTED_VERSION = 0x84

log = logging.getLogger(__name__)


def status(online: bool, t: float | None) -> bytes:
    return msgspec.json.encode({"state": "online" if online else "offline", "t": t})


def _persistent_session(mqtt_5: bool) -> dict[str, Any]:
    """The broker keeps our input while we are away.

    MQTT 5 also lets it send a whole burst ahead. Otherwise it queues all but 20 messages, and by default
    drops those past 1,000.
    """
    if not mqtt_5:
        return {"clean_session": False}
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum, properties.SessionExpiryInterval = 65_535, 24 * 3600
    return {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": False, "properties": properties}


def _refuses_version(error: aiomqtt.MqttError) -> bool:
    """Some older brokers say so, and some never answer."""
    return getattr(error, "rc", None) == _UNSUPPORTED_VERSION or isinstance(error.__context__, TimeoutError)


def _cancelling() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


class Session:
    def __init__(
        self,
        broker: Broker,
        door: Door,
        inbox: Inbox,
        outbox: Outbox,
        on_connect: Callable[[], None],
    ) -> None:
        self._broker, self._door, self._inbox, self._outbox = broker, door, inbox, outbox
        self._on_connect = on_connect
        self._mqtt_5 = broker.mqtt_5
        self._link: Link | None = None
        self._unacknowledged: list[int] = []
        self._received = asyncio.Event()
        self._has_connected = False
        self.connected = False  # and subscribed

    async def run(self) -> None:
        """Stay connected until cancelled."""
        retry_s, last_cause = _FIRST_RETRY_S, None
        while True:
            began = time.monotonic()
            try:
                await self._converse()
            except aiomqtt.MqttError as error:
                if not self._has_connected and _refuses_version(error):
                    self._mqtt_5 = not self._mqtt_5
                if _cancelling():
                    raise asyncio.CancelledError from None  # a failed disconnection took its place
                if self.connected:
                    rival = "if this repeats, see whether another daemon has the same --name"
                    log.warning("lost the broker at %s; reconnecting (%s)", self._broker, rival)
                    last_cause = None
                elif str(error) != last_cause:
                    log.warning("cannot use the broker at %s: %s; %s. Retrying", self._broker, error, ADVICE)
                    last_cause = str(error)
            finally:
                if self._link:
                    self._link.abandon()
                self._link, self._unacknowledged = None, []  # the broker will deliver these again
                lasted, self.connected = self.connected and time.monotonic() - began > _LONGEST_RETRY_S, False
            retry_s = _FIRST_RETRY_S if lasted else min(2 * retry_s, _LONGEST_RETRY_S)
            await asyncio.sleep(retry_s)

    async def _converse(self) -> None:
        topics = self._broker.topics
        link = self._link = Link(
            self._broker,
            self._receive,
            identifier=f"topowatch-{topics.name}",
            will=aiomqtt.Will(topics.of("status"), status(False, None), qos=1, retain=True),
            **_persistent_session(self._mqtt_5),
        )
        async with link as client:
            client.pending_calls_threshold = 2 * BATCH
            self._has_connected = True
            # No message reaches `client.messages`, so reading it ends only when the connection does.
            lost = asyncio.ensure_future(anext(client.messages))
            sending = asyncio.create_task(self._send(client))
            try:
                done, _ = await asyncio.wait([lost, sending], return_when=asyncio.FIRST_COMPLETED)
                await done.pop()
            finally:
                lost.cancel()
                sending.cancel()
                await asyncio.gather(lost, sending, return_exceptions=True)
                if lost.cancelled():  # the broker does not send the will after a clean disconnection
                    farewell = status(False, time.time())
                    await client.publish(topics.of("status"), farewell, 1, retain=True, timeout=_FAREWELL_S)

    async def commit_input(self) -> None:
        """Until cancelled: journal what has come, and only then acknowledge it."""
        while True:
            await self._received.wait()
            self.commit()
            await asyncio.sleep(_GATHER_S)

    def commit(self) -> None:
        # The event loop waits for the disk, and so a feed that outruns the disk waits in the broker.
        self._received.clear()
        self._inbox.commit()
        packets, self._unacknowledged = self._unacknowledged, []
        if packets and self._link:
            self._link.acknowledge(packets)

    def _receive(self, received: MQTTMessage) -> None:
        self._door.receive(received)
        if received.qos:
            self._unacknowledged.append(received.mid)
        self._received.set()

    async def _send(self, client: aiomqtt.Client) -> None:
        """The broker's answers queue behind its backlog, so only the keep-alive says that it has gone."""
        await self._broker.subscribe(client, INPUTS, self._door.filters, timeout=math.inf)
        self.connected = True
        log.info("subscribed under %s at %s", self._broker.topics.of(""), self._broker)
        self._outbox.resend_retained()
        self._on_connect()
        while True:
            async with self._outbox.batch() as batch:
                await asyncio.gather(
                    *(
                        client.publish(one.topic, one.payload, 1, one.retain, timeout=math.inf)
                        for one in batch
                    )
                )
