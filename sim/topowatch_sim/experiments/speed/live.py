"""`topowatch serve` behind a real Mosquitto, with the journal on."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from topowatch_sim.ac import Close
from topowatch_sim.ac.attack import hidden_attack
from topowatch_sim.ac.control_room import ControlRoom, draws
from topowatch_sim.ac.control_room.claims import named
from topowatch_sim.client import Body
from topowatch_sim.experiments.speed.library import sine_feed
from topowatch_sim.experiments.speed.tools import Row, grid, mosquitto
from topowatch_sim.scoring import wrong_edges
from topowatch_sim.soak.rig import rig
from topowatch_sim.soak.stream import Story, Stream
from topowatch_sim.soak.trials import Figures, throughput
from topowatch_sim.telemetry_feed import TelemetryFeed

_OFFERED_S = 6.0
_TURN_S = 2.0  # from a trip to its reclosure, and from that to the next
_EMS_S = 32.0


def frames(seed: int) -> list[Row]:
    return [_sustained(118, 6000, seed)]


def obs(seed: int) -> list[Row]:
    return [_sustained(118, 180, seed, per_node=True)]


def serve_2000(seed: int) -> list[Row]:
    return [_sustained(2000, 360, seed)]


def serve_10000(seed: int) -> list[Row]:
    return [_sustained(10_000, 60, seed)]


def trip(seed: int) -> list[Row]:
    return [_delay(118, 60, 20, seed)]


def trip_2000(seed: int) -> list[Row]:
    return [_delay(2000, 30, 5, seed)]


def serve_ems(seed: int) -> list[Row]:
    return [_served(buses, seed) for buses in (118, 2000)]


def sine_live(seed: int) -> list[Row]:
    scenario = sine_feed(2000, 200, seed)
    stream = Stream(Story(scenario, ()))
    with mosquitto() as port, rig(port, "--model", "sine") as run:
        began = time.monotonic()
        stream.play(run.client, range(len(scenario)), rate=30)
        wrong = wrong_edges(run.drain()["edges"], scenario.truth())
        found = f"{time.monotonic() - began:.0f} s, {run.peak_mib:,.0f} MiB, {wrong} wrong edges"
    return [
        Row("`serve`, `sine` with no model, 2,000 nodes: 200 frames at 30 a second, to the estimate", found)
    ]


def _sustained(buses: int, offered: float, seed: int, per_node: bool = False) -> Row:
    figures = _run(buses, offered, per_node, seed)
    rate = figures["frames a second"]
    found = (
        f"{rate:,.0f} frames/s{' (all that was offered)' * (rate > 0.97 * offered)}, "
        f"{figures['daemon CPU per frame, ms']:.2f} ms of CPU each, {figures['most MiB resident']:,} MiB"
    )
    return Row(f"`serve`, {buses:,} buses, through `{'obs/<node>' if per_node else 'frames'}`", found)


def _delay(buses: int, rate: float, count: int, seed: int) -> Row:
    """Lines that a PMU meters open and reclose, one at a time."""
    room = ControlRoom(grid(buses), seed=seed, rtus=False, rate=rate)
    opened = [
        draws.trips(room, room.at(2 * _TURN_S * (turn + 1)), least_mva=50, among=draws.metered(room))[0]
        for turn in range(count)
    ]
    reclosed = [Close(trip.frame + room.at(_TURN_S), trip.branch) for trip in opened]
    telemetry, delays = room.run(2 * _TURN_S * (count + 1), [*opened, *reclosed]), []
    with mosquitto() as port, rig(port, *_on_grid(buses)) as run, ThreadPoolExecutor(1) as thread:
        feed, events = TelemetryFeed(run.client, telemetry), run.client.events
        began, playing = time.monotonic(), thread.submit(feed.play)
        for trip in opened:
            due, true = began + trip.frame / rate, [{"kind": "opened", "branch": trip.branch, "id": ""}]
            time.sleep(max(due - time.monotonic(), 0))
            known = len(events)
            with suppress(TimeoutError):
                run.client.wait("the trip", lambda: named(true, _changes(events[known:])), _TURN_S)  # noqa: B023
                delays.append(1000 * (time.monotonic() - due))
        playing.result()
    median, p99 = np.percentile(delays or [np.nan], [50, 99])
    found = f"median {median:,.0f} ms, p99 {p99:,.0f} ms; {len(delays)} of {count} named"
    return Row(f"a clear trip's first frame to its event, {buses:,} buses at {rate} frames/s", found)


def _served(buses: int, seed: int) -> Row:
    telemetry = hidden_attack(grid(buses), seed=seed, seconds=_EMS_S, pmus=0.1)
    with mosquitto() as port, rig(port, *_on_grid(buses)) as run:
        feed, idle_s = TelemetryFeed(run.client, telemetry), run.metric("process_cpu_seconds_total")
        feed.play()
        ended, changes = time.monotonic(), run.drain()["changes"]
        behind, share = time.monotonic() - ended, (run.metric("process_cpu_seconds_total") - idle_s) / _EMS_S
        waits = []
        for path in ("/", "/api/topology", "/api/state", "/api/case.m"):
            began = time.monotonic()
            waits.append(
                f"`{path}` {time.monotonic() - began:.2f} s" if run.get(path) else f"`{path}` failed"
            )
        found = (
            f"{share:.2f} of a core, done {behind:.1f} s after the feed, {run.peak_mib:,.0f} MiB; "
            f"{len(named(telemetry.changes, changes))} of {len(telemetry.changes)} lines named; "
            + ", ".join(waits)
        )
    return Row(f"`serve`, {buses:,} buses, RTUs and 10% PMUs, two hidden trips", found)


def _on_grid(buses: int) -> tuple[str, ...]:
    return "--model", "ac", "--network", grid(buses), "--ask", "none"


def _changes(events: list[Body]) -> list[Body]:
    return [event for event in events if event["type"] == "change"]


def _run(buses: int, rate: float, per_node: bool, seed: int) -> Figures:
    with mosquitto() as port:
        figures = throughput(port, grid(buses), rate, _OFFERED_S, 0, per_node, "current", seed)
    if figures["frames lost"]:
        raise RuntimeError(f"the daemon did not count every frame: {figures}")
    return figures
