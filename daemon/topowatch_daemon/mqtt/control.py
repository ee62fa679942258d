"""Short exchanges with a broker, on an operator's behalf."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiomqtt
import msgspec

from topowatch.errors import InputError
from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.topics import READINGS

_LISTEN_S = 1.5
_CONFIRM_S = 30.0


async def refuse_live_feed(broker: Broker) -> None:
    """Made-up readings must not mix with real ones."""
    state: dict[str, dict[str, Any]] = {}
    heard = False
    async with visit(broker, (*READINGS, "status", "topology")) as client:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTEN_S):
                while not heard:
                    kind, body, retained = await _receive(broker, client)
                    state[kind] = body
                    heard = kind in ("obs", "frames") and not retained
    # A slow feed may send nothing while we listen, but its daemon knows of it.
    topology = state.get("topology", {})
    if heard or (_online(state) and topology.get("frames") and not topology.get("stale")):
        name = broker.topics.name
        raise InputError(
            f"{name!r} already has a live feed; choose another --name, or wait until it is stale"
        )


async def acknowledge(broker: Broker, changes: Sequence[str] | None, note: str) -> list[str]:
    """Make these changes normal (`None`: all that are open), and return them once that is confirmed."""
    name = broker.topics.name
    state: dict[str, dict[str, Any]] = {}
    async with visit(broker, ("status", "topology", "events")) as client:
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * _LISTEN_S):
                while not {"status", "topology"} <= state.keys():
                    kind, body, _ = await _receive(broker, client)
                    state[kind] = body
        if not _online(state):
            raise InputError(f"no daemon named {name!r} is online at {broker}; start one, or correct --name")
        open_now = [change["id"] for change in state.get("topology", {}).get("changes", [])]
        wanted = open_now if changes is None else list(dict.fromkeys(changes))
        if unknown := [change for change in wanted if change not in open_now]:
            choice = f"the open ones are {', '.join(open_now)}" if open_now else "none is open"
            raise InputError(f"there is no open change {unknown[0]!r}; {choice}")
        if not wanted:
            return []
        await client.publish(
            broker.topics.of("acknowledge"), msgspec.json.encode({"changes": wanted, "note": note}), 1
        )
        waiting = set(wanted)
        try:
            async with asyncio.timeout(_CONFIRM_S):
                while waiting:
                    kind, event, _ = await _receive(broker, client)
                    if kind == "events" and event.get("type") == "acknowledged":
                        waiting.discard(event["change"])
        except TimeoutError:
            advice = f"see its log, and check that this user may write to {broker.topics.of('acknowledge')}"
            raise InputError(f"the daemon did not confirm {', '.join(sorted(waiting))}; {advice}") from None
    return wanted


@asynccontextmanager
async def visit(broker: Broker, kinds: Iterable[str]) -> AsyncIterator[aiomqtt.Client]:
    try:
        async with broker.connect(kinds) as client:
            yield client
    except aiomqtt.MqttError as error:
        raise InputError(f"cannot use the broker at {broker}: {error}; {ADVICE}") from None


async def _receive(broker: Broker, client: aiomqtt.Client) -> tuple[str, dict[str, Any], bool]:
    """The next message's kind, its body (empty if it is no JSON object), and whether it was retained."""
    message = await anext(client.messages)
    try:
        body = msgspec.json.decode(message.payload, type=dict[str, Any])
    except (ValueError, RecursionError):
        body = {}
    return broker.topics.split(message.topic.value)[0], body, message.retain


def _online(state: dict[str, dict[str, Any]]) -> bool:
    return state.get("status", {}).get("state") == "online"
