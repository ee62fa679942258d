"""`topowatch serve` behind a real Mosquitto, with the journal on."""

import time

from topowatch_sim.experiments.speed.library import sine_feed
from topowatch_sim.experiments.speed.tools import Row, grid, mosquitto
from topowatch_sim.scoring import wrong_edges
from topowatch_sim.soak.rig import rig
from topowatch_sim.soak.stream import Story, Stream
from topowatch_sim.soak.trials import Figures, throughput

_OFFERED_S = 6.0


def frames(seed: int) -> list[Row]:
    return [_sustained(118, 6000, seed, "3,000 frames/s")]


def obs(seed: int) -> list[Row]:
    return [_sustained(118, 180, seed, "60 frames/s", per_node=True)]


def serve_2000(seed: int) -> list[Row]:
    return [_sustained(2000, 360, seed, "120 frames/s")]


def serve_10000(seed: int) -> list[Row]:
    return [_sustained(10_000, 60, seed, "30 frames/s, 2 GB")]


def trip(seed: int) -> list[Row]:
    return [_delay(118, 60, 20, seed, "150 ms at p99")]


def trip_2000(seed: int) -> list[Row]:
    return [_delay(2000, 30, 5, seed, "500 ms")]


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


def _sustained(buses: int, offered: float, seed: int, target: str, per_node: bool = False) -> Row:
    figures = _run(buses, offered, _OFFERED_S, 0, per_node, seed)
    rate = figures["frames a second"]
    found = (
        f"{rate:,.0f} frames/s{' (all that was offered)' * (rate > 0.97 * offered)}, "
        f"{figures['daemon CPU per frame, ms']:.2f} ms of CPU each, {figures['most MiB resident']:,} MiB"
    )
    return Row(f"`serve`, {buses:,} buses, through `{'obs/<node>' if per_node else 'frames'}`", found, target)


def _delay(buses: int, rate: float, trips: int, seed: int, target: str) -> Row:
    figures = _run(buses, rate, 1.0, trips, False, seed)
    median, p99 = figures.get("ms to the event: median, p99", [float("nan")] * 2)
    found = f"median {median:,.0f} ms, p99 {p99:,.0f} ms; {figures['trips named']} named"
    return Row(f"a trip's first frame to its event, {buses:,} buses at {rate} frames/s", found, target)


def _run(buses: int, rate: float, seconds: float, trips: int, per_node: bool, seed: int) -> Figures:
    with mosquitto() as port:
        figures = throughput(port, grid(buses), rate, seconds, trips, per_node, "current", seed)
    if figures["frames lost"]:
        raise RuntimeError(f"the daemon did not count every frame: {figures}")
    return figures
