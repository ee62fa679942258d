"""`topowatch demo`: an embedded broker, a simulated network and the real daemon, in one process."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

import amqtt.broker
from amqtt.contexts import BrokerConfig, ListenerConfig, ListenerType
from rich.console import Console

from topowatch.tracking.tracker import Tracker
from topowatch_daemon.cli.signals import run_and_exit
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.topics import Topics
from topowatch_daemon.service.daemon import Service
from topowatch_daemon.web import server as web
from topowatch_sim.ac import AcScenario
from topowatch_sim.client import Client
from topowatch_sim.display import Display, summary
from topowatch_sim.feed import Feed
from topowatch_sim.presets import preset
from topowatch_sim.progress import Progress
from topowatch_sim.story import Story

# Shares of the running time, which keep the story slow enough to watch.
_ASKING_SHARE = 0.35  # asking every node
_CHANGE_SHARE = 0.55  # until the change
_CATCH_UP_S = 8.0  # how much longer an act may take on a slow machine
_REFRESH_S = 0.1
_UNTOLD = "topowatch is told nothing about the links of"
_ASKED = "States stream; responses come every 10th frame, or when a node is asked."
_STREAMED = "Each node's value streams, and topowatch works out who drives whom."


class _Script(NamedTuple):
    opening: tuple[str, ...]
    frames: int
    playing_share: float  # of the running time; the rest is for the daemon to finish asking
    options: dict[str, Any]  # the scenario's
    pause_at: int | None = None  # the frame at which the feed waits for the daemon


_SCRIPTS = {
    "attack": _Script(
        (
            "topowatch has a model of the IEEE 118-bus grid, and sees no breaker status.",
            "30 buses stream their voltage and current. The other 88 are dark until they are asked.",
            "The grid is simulated: its lines are 2% off the model, its loads 5%, and its sensors 0.3%.",
        ),
        300,
        0.85,
        {"metered": 0.25},
    ),
    "sine": _Script((f"{_UNTOLD} the IEEE 118-bus grid.", _ASKED), 160, 0.6, {"change_at": 80}, 80),
    "ultimatum": _Script(
        (f"{_UNTOLD} an ultimatum game among 118 players.", _ASKED), 160, 0.6, {"change_at": 80}, 80
    ),
    "repressilator": _Script((f"{_UNTOLD} three genes and their proteins.", _STREAMED), 100, 0.85, {}),
    "ring": _Script((f"{_UNTOLD} a ring of ten linear systems.", _STREAMED), 150, 0.85, {}),
}


def run(name: str, seconds: float, seed: int, listener: socket.socket) -> None:
    console, script = Console(markup=False, highlight=False), _SCRIPTS[name]
    scenario = preset(name, script.frames, seed=seed, **script.options)
    keywords = scenario.keywords
    tracker = Tracker(
        ask_rate=len(keywords["nodes"]) / (_ASKING_SHARE * seconds),
        stale_after=seconds + _CATCH_UP_S,
        seed=seed,
        **{option: keywords[option] for option in ("model", "network", "inputs") if option in keywords},
    )

    async def demo(stop: asyncio.Event) -> None:
        async with _embedded_broker() as broker:
            for text in (
                *script.opening,
                f"Watch it live at {web.url(listener)}/",
                f"MQTT: {broker} under {broker.topics.of('')}",
                f"HTTP: {web.url(listener)}/api/topology and /metrics",
                "Loading the estimator (the first run compiles it, which takes up to a minute).",
            ):
                console.print(text, soft_wrap=True)
            service = Service(tracker, broker)
            async with web.serving(service, listener), service.running():
                while not service.ready:
                    if stop.is_set():
                        return
                    await asyncio.sleep(_REFRESH_S)
                # The client blocks, and the broker that it waits for needs this loop.
                client = Client(broker.host, broker.port, broker.topics.name)
                await asyncio.to_thread(client.connect)
                feed = Feed(client, scenario, rate=script.frames / (script.playing_share * seconds))
                began, before = time.monotonic(), None
                on_grid = isinstance(scenario, AcScenario)
                with Story(console, feed, client.events) if on_grid else Display(console) as display:
                    act = partial(_act, display, client, feed, stop)
                    if script.pause_at:
                        after = before = await act(script.pause_at, began + _CHANGE_SHARE * seconds)
                    if not (before and stop.is_set()):
                        after = await act(script.frames, began + seconds)
                closing = (
                    display.summary(after) if isinstance(display, Story) else summary(before or after, after)
                )
                console.print(f"\n{closing}", soft_wrap=True)

    run_and_exit(demo, logging.ERROR)


async def _act(
    display: Display | Story, client: Client, feed: Feed, stop: asyncio.Event, until: int, end: float
) -> Progress:
    """Play the frames before `until`, and show progress until the time is up and the daemon has settled."""
    playing = asyncio.create_task(asyncio.to_thread(feed.play, until))
    deadline = max(end, time.monotonic()) + _CATCH_UP_S
    while True:
        progress = Progress.of(feed, client.latest["topology"], client.events)
        display.show(progress)
        if stop.is_set():
            return progress
        if playing.done() and time.monotonic() >= (end if progress.settled else deadline):
            await playing
            return progress
        await asyncio.sleep(_REFRESH_S)


@asynccontextmanager
async def _embedded_broker() -> AsyncIterator[Broker]:
    """It holds no state, and its connections end with the process."""
    broker = amqtt.broker.Broker(
        BrokerConfig(
            listeners={"default": ListenerConfig(type=ListenerType.EXTERNAL)},
            plugins={"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        )
    )
    await broker.start()

    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await broker.stream_connected(reader, writer, "default")

    # Our own listener, since amqtt does not tell which free port it was given.
    async with await asyncio.start_server(connected, web.LOOPBACK, 0) as server:
        yield Broker(web.LOOPBACK, server.sockets[0].getsockname()[1], Topics("demo"), mqtt_5=False)
