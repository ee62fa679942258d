"""Short exchanges with a broker, on an operator's behalf."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from paho.mqtt.client import MQTTMessage

from topowatch.errors import InputError
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.client import Client
from topowatch_daemon.mqtt.connection import Connection
from topowatch_daemon.mqtt.topics import READINGS

_LISTEN_S = 1.5
_CONFIRM_S = 30.0


async def check_broker(broker: Broker) -> None:
    """Raises InputError if it cannot be used."""
    await Connection(broker).once(lambda client: client.listen(()))


async def refuse_live_feed(broker: Broker) -> None:
    """Made-up readings must not mix with real ones."""
    heard = _Heard(broker)

    async def listen(client: Client) -> None:
        await client.listen(map(broker.topics.of, (*READINGS, "status", "topology")), required=False)
        await heard.wait(lambda: heard.readings, _LISTEN_S)

    await Connection(broker, heard.receive).once(listen)
    # A slow feed may send nothing while we listen, but its daemon knows of it.
    topology = heard.latest.get("topology", {})
    if heard.readings or (heard.online and topology.get("frames") and not topology.get("stale")):
        name = broker.topics.name
        raise InputError(
            f"{name!r} already has a live feed; choose another --name, or wait until it is stale"
        )


async def acknowledge(broker: Broker, changes: Sequence[str] | None, note: str) -> list[str]:
    """Make these changes normal (`None`: all that are open), and return them once that is confirmed."""
    heard, topic = _Heard(broker), broker.topics.of("acknowledge")

    async def exchange(client: Client) -> list[str]:
        await client.listen(map(broker.topics.of, ("status", "topology", "events")))
        await heard.wait(lambda: {"status", "topology"} <= heard.latest.keys(), 2 * _LISTEN_S)
        if not heard.online:
            name = broker.topics.name
            raise InputError(f"no daemon named {name!r} is online at {broker}; start one, or correct --name")
        if not (wanted := _chosen(changes, heard.latest.get("topology", {}))):
            return []
        advice = f"check that this user may write to {topic}"
        if refusal := await client.deliver(topic, msgspec.json.encode({"changes": wanted, "note": note})):
            raise InputError(f"the broker refused the acknowledgement ({refusal}); {advice}")
        await heard.wait(lambda: heard.acknowledged.issuperset(wanted), _CONFIRM_S)
        if waiting := [change for change in wanted if change not in heard.acknowledged]:
            raise InputError(f"the daemon did not confirm {', '.join(waiting)}; see its log, and {advice}")
        return wanted

    return await Connection(broker, heard.receive).once(exchange)


def _chosen(changes: Sequence[str] | None, topology: dict[str, Any]) -> list[str]:
    open_now = [change["id"] for change in topology.get("changes", [])]
    wanted = open_now if changes is None else list(dict.fromkeys(changes))
    if "older changes" in topology.get("omitted", ()):
        if changes is None:
            raise InputError("more changes are open than fit in one packet of the broker; give their ids")
    elif unknown := [change for change in wanted if change not in open_now]:
        choice = f"the open ones are {', '.join(open_now)}" if open_now else "none is open"
        raise InputError(f"there is no open change {unknown[0]!r}; {choice}")
    return wanted


class _Heard:
    """What has come on a daemon's topics."""

    def __init__(self, broker: Broker) -> None:
        self.latest: dict[str, dict[str, Any]] = {}  # by kind
        self.acknowledged: set[str] = set()
        self.readings = False  # live ones
        self._topics, self._news = broker.topics, asyncio.Event()

    @property
    def online(self) -> bool:
        return self.latest.get("status", {}).get("state") == "online"

    def receive(self, message: MQTTMessage) -> None:
        kind, _ = self._topics.split(message.topic) or ("", "")
        if kind in ("obs", "frames"):
            self.readings |= not message.retain
        else:
            with suppress(ValueError, RecursionError):
                self.latest[kind] = body = msgspec.json.decode(message.payload, type=dict[str, Any])
                if body.get("type") == "acknowledged":
                    self.acknowledged.add(str(body.get("change")))
        self._news.set()

    async def wait(self, condition: Callable[[], object], timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    self._news.clear()
                    await self._news.wait()
