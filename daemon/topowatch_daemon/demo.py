"""`topowatch demo`: an embedded broker, a simulated network and the real daemon, in one process."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import amqtt.broker
from amqtt.contexts import BrokerConfig, ListenerConfig, ListenerType
from rich.console import Console

from topowatch.tracking.tracker import Tracker
from topowatch_daemon import web
from topowatch_daemon.broker import Broker
from topowatch_daemon.process import run_and_exit
from topowatch_daemon.service import Service
from topowatch_daemon.topics import Topics
from topowatch_sim.client import Client
from topowatch_sim.display import Display, summary
from topowatch_sim.feed import Feed
from topowatch_sim.presets import preset
from topowatch_sim.progress import Progress

_ACT_FRAMES = 80  # before the change, and again after it
# Shares of the running time, which keep the story slow enough to watch.
_ACT_SHARE = 0.3  # one act's frames
_ASKING_SHARE = 0.35  # asking every node
_CHANGE_SHARE = 0.55  # until the change
_CATCH_UP_S = 8.0  # how much longer an act may take on a slow machine
_REFRESH_S = 0.1
_SUBJECTS = {"sine": "the IEEE 118-bus grid", "ultimatum": "an ultimatum game among 118 players"}


def run(name: str, seconds: float, seed: int, listener: socket.socket) -> None:
    console = Console(markup=False, highlight=False)
    scenario = preset(name, 2 * _ACT_FRAMES, seed=seed, change_at=_ACT_FRAMES)
    ask_rate = len(scenario.nodes) / (_ASKING_SHARE * seconds)
    tracker = Tracker(name, ask_rate=ask_rate, stale_after=seconds + _CATCH_UP_S, seed=seed)

    async def demo(stop: asyncio.Event) -> None:
        async with _embedded_broker() as broker:
            for text in (
                f"topowatch is told nothing about the links of {_SUBJECTS[name]}.",
                "States stream; responses come every 10th frame, or when a node is asked.",
                f"MQTT: {broker} under {broker.topics.of('')}",
                f"HTTP: {web.url(listener)}/api/topology and /metrics",
                "Loading the sampler (the first run compiles it, which takes up to a minute).",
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
                feed = Feed(client, scenario, rate=_ACT_FRAMES / (_ACT_SHARE * seconds))
                began = time.monotonic()
                with Display(console) as display:
                    after = before = await _act(display, client, feed, began + _CHANGE_SHARE * seconds, stop)
                    if not stop.is_set():
                        after = await _act(display, client, feed, began + seconds, stop)
                console.print(f"\n{summary(before, after)}", soft_wrap=True)

    run_and_exit(demo, logging.ERROR)


async def _act(display: Display, client: Client, feed: Feed, end: float, stop: asyncio.Event) -> Progress:
    """Play the next frames, and show progress until the time is up and the daemon has settled."""
    playing = asyncio.create_task(asyncio.to_thread(feed.play, feed.sent + _ACT_FRAMES))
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
