"""`topowatch demo`: an embedded broker, a simulated network and the real daemon, in one process."""

import asyncio
import logging
import math
import socket
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rich.console import Console

from topowatch import Tracker
from topowatch_daemon.cli.signals import run_and_exit
from topowatch_daemon.mqtt.demo_broker import demo_broker
from topowatch_daemon.service.daemon import Service
from topowatch_daemon.web import server as web
from topowatch_sim import presets
from topowatch_sim.ac import AcScenario
from topowatch_sim.ac.control_room import Telemetry
from topowatch_sim.client import Client
from topowatch_sim.demo.attack_story import AttackStory
from topowatch_sim.demo.display import Display, summary
from topowatch_sim.demo.ems_story import EmsStory
from topowatch_sim.demo.progress import Progress
from topowatch_sim.feed import Feed
from topowatch_sim.recording import Simulated
from topowatch_sim.telemetry_feed import TelemetryFeed

# Shares of the running time, which keep the story slow enough to watch.
_ASKING_SHARE = 0.35  # asking every node
_CHANGE_SHARE = 0.55  # until the change
_CATCH_UP_S = 8.0  # how much longer an act may take on a slow machine
_REFRESH_S = 0.1
_EMS_SHARE = 0.9  # playing the scenario ems
_EMS_CATCH_UP_S = 120.0  # its summary means little until the daemon has seen the end
_EMS_RATE = 10.0  # its PMUs' frames a second
_EMS_OPENING: tuple[str, ...] = (
    "topowatch has a planning case of the IEEE 118-bus grid. Today's load, dispatch and taps differ.",
    "Every substation has an RTU, which sends flows and breaker status every 2 to 4 s. Twelve have a PMU.",
    "The grid is simulated. Its 48 seconds are played to fit the demo's time.",
)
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


class _Stage(NamedTuple):
    console: Console
    client: Client
    stop: asyncio.Event
    seconds: float


def run(name: str, seconds: float, seed: int, listener: socket.socket) -> None:
    console = Console(markup=False, highlight=False)
    if name == "ems":
        scenario = presets.ems(seed=seed, restore=True, rate=_EMS_RATE)
        opening, tell, asking = _EMS_OPENING, partial(_tell_ems, scenario), dict[str, Any](ask="none")
    else:
        script = _SCRIPTS[name]
        scenario = presets.preset(name, script.frames, seed=seed, **script.options)
        opening, tell = script.opening, partial(_tell_frames, scenario, script)
        asking = {"ask_rate": len(scenario.keywords["nodes"]) / (_ASKING_SHARE * seconds)}
    known = {key: value for key, value in scenario.keywords.items() if key in ("model", "network", "inputs")}
    tracker = Tracker(stale_after=seconds + _CATCH_UP_S, seed=seed, **asking, **known)

    async def demo(stop: asyncio.Event) -> None:
        async with demo_broker() as broker:
            for text in (
                *opening,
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
                console.print(f"\n{await tell(_Stage(console, client, stop, seconds))}", soft_wrap=True)

    run_and_exit(demo, logging.ERROR)


async def _tell_ems(telemetry: Telemetry, stage: _Stage) -> str:
    feed = TelemetryFeed(stage.client, telemetry, speed=float(telemetry.t[-1]) / (_EMS_SHARE * stage.seconds))
    with EmsStory(stage.console, feed, stage.client) as story:
        await _act(story.show, feed.play, stage.stop, time.monotonic() + stage.seconds, _EMS_CATCH_UP_S)
    return story.summary()


async def _tell_frames(scenario: Simulated, script: _Script, stage: _Stage) -> str:
    console, client, stop, seconds = stage
    feed = Feed(client, scenario, rate=script.frames / (script.playing_share * seconds))
    began, seen, before = time.monotonic(), deque[Progress](maxlen=1), None
    on_grid = isinstance(scenario, AcScenario)
    with AttackStory(console, feed, client.events) if on_grid else Display(console) as display:

        def show() -> bool:
            seen.append(Progress.of(feed, client.latest["topology"], client.events))
            display.show(seen[0])
            return seen[0].settled

        if script.pause_at:
            await _act(show, partial(feed.play, script.pause_at), stop, began + _CHANGE_SHARE * seconds)
            before = seen[0]
        if not (before and stop.is_set()):
            await _act(show, feed.play, stop, began + seconds)
    return (
        display.summary(seen[0]) if isinstance(display, AttackStory) else summary(before or seen[0], seen[0])
    )


async def _act(
    show: Callable[[], bool],
    play: Callable[[], None],
    stop: asyncio.Event,
    end: float,
    patience_s: float = _CATCH_UP_S,
) -> None:
    """Play, and show progress until the time is up and `show` says that the daemon has settled."""
    playing, deadline = asyncio.create_task(asyncio.to_thread(play)), math.inf
    while True:
        settled = show()
        if stop.is_set():
            return
        if playing.done():
            deadline = min(deadline, max(end, time.monotonic()) + patience_s)
            if time.monotonic() >= (end if settled else deadline):
                return await playing
        await asyncio.sleep(_REFRESH_S)
