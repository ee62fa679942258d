"""`topowatch demo`: an embedded broker, a simulated network and the real daemon, in one process."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import amqtt.broker
from amqtt.contexts import BrokerConfig, ListenerConfig, ListenerType
from rich.console import Console
from rich.live import Live

from topowatch.models import find_model
from topowatch.tracking.tracker import Tracker
from topowatch_daemon import web
from topowatch_daemon.broker import Broker
from topowatch_daemon.process import run_and_exit
from topowatch_daemon.service import Service
from topowatch_daemon.topics import Topics
from topowatch_sim import display
from topowatch_sim.client import Client
from topowatch_sim.feed import Feed
from topowatch_sim.presets import preset
from topowatch_sim.progress import Progress

_FRAMES, _CHANGE_AT = 240, 140
_FEED_SHARE = 0.9  # of the running time; the rest lets the last replies arrive
_ASKING_SHARE = 0.4  # of the running time, were every node asked: slow enough to watch
_CATCH_UP_S = 10.0
_REFRESH_S, _LINE_S = 0.1, 1.0
_SUBJECTS = {"sine": "the IEEE 118-bus grid", "ultimatum": "an ultimatum game among 118 players"}


def run(name: str, seconds: float, seed: int, listener: socket.socket) -> None:
    console = Console(markup=False, highlight=False)
    scenario = preset(name, _FRAMES, seed=seed, change_at=_CHANGE_AT)
    rate = _FRAMES / (_FEED_SHARE * seconds)
    tracker = Tracker(
        name,
        ask_rate=len(scenario.nodes) / (_ASKING_SHARE * seconds),
        stale_after=max(10.0, 5 / rate),
        seed=seed,
    )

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
            service = Service(tracker, find_model(name), broker)
            async with web.serving(service, listener), service.running():
                while not service.ready:
                    if stop.is_set():
                        return
                    await asyncio.sleep(_REFRESH_S)
                # The client blocks, and the broker that it waits for needs this loop.
                client = await asyncio.to_thread(
                    Client(broker.host, broker.port, broker.topics.name).__enter__
                )
                feed = Feed(client, scenario, rate=rate)
                threading.Thread(target=feed.play, daemon=True).start()
                before, after = await _watch(console, client, feed, seconds, stop)
                console.print(f"\n{display.summary(before, after)}", soft_wrap=True)

    run_and_exit(demo, logging.ERROR)


async def _watch(
    console: Console, client: Client, feed: Feed, seconds: float, stop: asyncio.Event
) -> tuple[Progress, Progress]:
    """Show progress until the time is up. Return it as it was just before the change, and at the end."""
    began = next_line = time.monotonic()
    before = None
    with Live(console=console, auto_refresh=False) as live:
        while True:
            progress = Progress.of(feed, client.latest["topology"], client.events)
            if before is None or not progress.changes:
                before = progress
            now = time.monotonic()
            if console.is_interactive:
                live.update(display.screen(progress), refresh=True)
            elif now >= next_line:
                console.print(display.line(progress), soft_wrap=True)
                next_line = now + _LINE_S
            finished = progress.frames == _FRAMES and progress.settled
            if stop.is_set() or now - began >= seconds + (0 if finished else _CATCH_UP_S):
                return before, progress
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
        yield Broker(web.LOOPBACK, server.sockets[0].getsockname()[1], Topics("demo"))
