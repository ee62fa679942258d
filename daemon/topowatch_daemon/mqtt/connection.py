"""Connecting to the broker: in which version of MQTT, with what session, and again when it is lost."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from topowatch.errors import InputError
from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.client import Client, Receiver, Unanswered
from topowatch_daemon.retry import Backoff

_UNSUPPORTED_VERSION = 0x84
_LASTING_S = 3.0

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Connection:
    def __init__(
        self,
        broker: Broker,
        receive: Receiver = lambda _: None,
        *,
        identifier: str | None = None,
        kept_s: int = 0,
        manual_ack: bool = False,
        will: aiomqtt.Will | None = None,
    ) -> None:
        """For `kept_s` seconds after a break, the broker queues messages under this `identifier`."""
        self._broker, self._receive, self._kept_s = broker, receive, kept_s
        self._settings: dict[str, Any] = {"identifier": identifier, "manual_ack": manual_ack, "will": will}
        self._versions = [5, 3]

    async def once(self, work: Callable[[Client], Coroutine[Any, Any, Result]]) -> Result:
        """Do the work over one connection. Any trouble with the broker is the user's to mend."""
        try:
            async with self._connected() as client:
                return await _until_lost(client, work(client))
        except aiomqtt.MqttError as error:
            raise InputError(f"cannot use the broker at {self._broker}: {error}; {ADVICE}") from None

    async def keep(self, work: Callable[[Client], Coroutine[Any, Any, Result]]) -> Result:
        """Start the work again over each new connection, until it returns or is cancelled."""
        backoff, last_cause = Backoff(), None
        while True:
            began = None
            try:
                async with self._connected() as client:
                    began = time.monotonic()
                    return await _until_lost(client, work(client))
            except aiomqtt.MqttError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None  # a failed disconnection took its place
                if began and time.monotonic() - began > _LASTING_S:
                    backoff, last_cause = Backoff(), None
                if str(error) != last_cause:
                    self._warn(error, connected=began is not None)
                last_cause = str(error)
            await backoff.wait()

    def _warn(self, error: aiomqtt.MqttError, *, connected: bool) -> None:
        if not connected:
            log.warning("cannot use the broker at %s: %s; %s. Retrying", self._broker, error, ADVICE)
            return
        shared = "; if this repeats, see that no other program has this --username"
        advice = shared if self._broker.username else ""
        log.warning("lost the broker at %s: %s%s. Reconnecting", self._broker, error, advice)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        async with AsyncExitStack() as stack:
            for version in self._versions:
                client = Client(self._broker, self._receive, **self._settings, **self._session(version))
                stack.callback(client.abandon)
                try:
                    await stack.enter_async_context(client)
                    break
                except aiomqtt.MqttError as error:
                    client.abandon()
                    if version == self._versions[-1] or not _refuses_version(error):
                        raise
            if version == 5:  # from now on, silence is only trouble
                self._versions = [5]
            yield client

    def _session(self, version: int) -> dict[str, Any]:
        if version == 3:
            return {"clean_session": not self._kept_s}
        # A burst is then sent ahead. Otherwise Mosquitto queues all but 20 messages, and drops past 1,000.
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum, properties.SessionExpiryInterval = 65_535, self._kept_s
        session = {"clean_start": not self._kept_s, "properties": properties}
        return {"protocol": aiomqtt.ProtocolVersion.V5, **session}


async def _until_lost(client: Client, work: Awaitable[Result]) -> Result:
    working, lost = asyncio.ensure_future(work), asyncio.ensure_future(client.lost())
    try:
        await asyncio.wait([working, lost], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            await lost
        return await working
    finally:
        lost.cancel()
        working.cancel()
        await asyncio.gather(lost, working, return_exceptions=True)


def _refuses_version(error: aiomqtt.MqttError) -> bool:
    """Some older brokers say so, some hang up, and some never answer."""
    silent = isinstance(error, Unanswered) or isinstance(error.__context__, TimeoutError)
    return silent or getattr(error, "rc", None) == _UNSUPPORTED_VERSION
