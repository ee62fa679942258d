"""The runs. Each returns what it measured, and `passed`."""

import random
import threading
import time
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import msgspec
import numpy as np

from topowatch_sim import ac
from topowatch_sim.soak.rig import Rig, rig
from topowatch_sim.soak.spoilers import bad_messages
from topowatch_sim.soak.stream import Story, Stream

Figures = dict[str, Any]

_NEVER_STALE = ("--stale-after", "86400")
_LIFE_S = 0.8  # the longest that a daemon runs, once ready, before it is killed
_QUIET, _HALF_CYCLE = 120, 60  # frames: before the first trip, and from a trip to its reclosure
_FLAT = 1.1  # the most that memory may grow, from the run's second quarter to its last


def kills(port: int, model: str, count: int, frames: int, seed: int) -> Figures:
    """Kill the daemon at random moments during a feed, and compare the end with that of an unbroken run."""
    story, rng = Story.of(model, seed, frames, changing=True), random.Random(seed)
    stream, began = Stream(story), time.monotonic()
    with rig(port, *story.arguments, *_NEVER_STALE) as unbroken:
        start_up_s = min(time.monotonic() - began, 5.0)
        stream.play(unbroken.client, range(frames), rate=1000)
        expected = _ending(unbroken)
    stream.sent = during = 0
    with rig(port, *story.arguments, *_NEVER_STALE) as broken:
        rate = frames / (count * (start_up_s + _LIFE_S))
        feeding = threading.Thread(target=stream.play, args=(broken.client, range(frames), rate), daemon=True)
        feeding.start()
        for _ in range(count):
            if rng.random() < 0.2:  # while it starts, or replays
                time.sleep(rng.uniform(0, start_up_s))
            else:
                broken.wait_ready()
                time.sleep(rng.uniform(0, _LIFE_S))
            broken.kill()
            during += feeding.is_alive()
            broken.start()
        feeding.join()
        found = _ending(broken)
    return {
        "kills during the feed": during,
        "frames sent": frames,
        "frames counted": found[0],
        "open changes": len(found[1]),
        "events": len(found[2]),
        "passed": found == expected and found[0] == frames and bool(found[1]),
    }


def _ending(run: Rig) -> tuple[int, list[Any], list[Any]]:
    """The frames, the open changes, and each distinct event that a subscriber got."""

    def gist(entry: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(entry.get(key) for key in ("id", "type", "change", "kind", "source", "target", "branch"))

    topology, last = run.drain(), run.json("/api/events")[-1:]
    run.client.wait("the last event", lambda: all(event in run.client.events for event in last))
    return topology["frames"], list(map(gist, topology["changes"])), sorted(set(map(gist, run.client.events)))


def garbage(port: int, model: str, count: int, seed: int) -> Figures:
    """Send bad messages after a good feed."""
    story = Story.of(model, seed, 200)
    stream = Stream(story)
    with rig(port, *story.arguments, *_NEVER_STALE) as run:
        stream.play(run.client, range(199), rate=1000)
        run.drain()
        time.sleep(1.5)  # the pause brings a last solve
        before, rejected = run.drain(), run.metric("messages_rejected_total")
        frame = msgspec.json.decode(b'{"t":%r,' % (before["t"] + 1 / 60) + stream.frames[199][0][2])
        for topic, payload in islice(bad_messages(frame, seed), count):
            run.client.publish(topic, payload)
        run.wait("every rejection", lambda: run.metric("messages_rejected_total") >= rejected + count, 120)
        unchanged = run.json("/api/topology") == before
        stream.play(run.client, [199], rate=1)
        run.wait("the next good frame", lambda: run.metric("frames_total") == 200)
        counted = int(run.metric("messages_rejected_total") - rejected)
        passed = unchanged and counted == count and not run.client.events
    return {"sent": count, "rejected": counted, "estimate unchanged": unchanged, "passed": passed}


def memory(port: int, model: str, frames: int, seed: int, *arguments: str) -> Figures:
    """Send frames as fast as they are taken, and watch the daemon's resident memory and its journal."""
    story = Story.of(model, seed, min(frames, 5000))
    stream, resident, journal = Stream(story), [], []
    order, step = cycle(range(len(stream.frames))), min(frames // 20, 2000)
    with rig(port, *story.arguments, *arguments) as run:
        while stream.sent < frames:
            stream.play(run.client, islice(order, min(step, frames - stream.sent)), rate=1e6)
            run.wait("the daemon to keep up", lambda: run.metric("frames_total") >= stream.sent - step)
            resident.append(run.metric("process_resident_memory_bytes") / 2**20)
            journal.append(run.journal_bytes / 2**20)
        counted = run.drain()["frames"]
    quarters = [round(float(part.max())) for part in np.array_split(np.array(resident), 4)]
    return {
        "frames counted": counted,
        "most MiB resident, by quarter": quarters,
        "most MiB of journal": round(max(journal)),
        "passed": counted == frames and quarters[3] <= _FLAT * quarters[1],
    }


def throughput(
    port: int, case: str, rate: float, seconds: float, trips: int, per_node: bool, response: str, seed: int
) -> Figures:
    """Publish a quiet grid at this rate, and then trip and reclose lines, one at a time."""
    events: list[ac.Event] = []
    for turn, branch in enumerate(islice(survivable_trips(case, seed), trips)):
        trip = ac.Open(_QUIET + 2 * _HALF_CYCLE * turn, branch)
        events += [trip, ac.Close(trip.frame + _HALF_CYCLE, trip.branch)]
    story = Story.on_grid(case, seed, _QUIET + 2 * _HALF_CYCLE * trips, events, response=response)
    stream = Stream(story, per_node)
    with rig(port, *story.arguments) as run:
        stream.play(run.client, range(_QUIET), rate)
        run.drain()
        cpu_s, began = run.metric("process_cpu_seconds_total"), time.monotonic()
        quiet = len(stream.play(run.client, islice(cycle(range(_QUIET)), round(rate * seconds)), rate))
        published = time.monotonic()
        run.wait("the last frame", lambda: run.metric("frames_total") >= stream.sent)
        ended, cpu_s = time.monotonic(), run.metric("process_cpu_seconds_total") - cpu_s
        run.client.events = timed = _Timed()
        left = stream.play(run.client, range(_QUIET, len(stream.frames)), rate)
        counted, resident = run.drain()["frames"], run.peak_mib
    delays_ms = []
    for trip in story.trips:
        start = left[trip.frame - _QUIET]
        named = [event["at"] for event in timed if event["at"] > start and _names(event, trip)]
        delays_ms += [1000 * (at - start) for at in named[:1]]
    figures = {
        "frames a second": round(quiet / (ended - began), 1),
        "lag at the end, s": round(ended - published, 2),
        "daemon CPU per frame, ms": round(1000 * cpu_s / quiet, 3),
        "KiB per frame": round(sum(len(message[2]) for message in stream.frames[0]) / 1024),
        "most MiB resident": round(resident),
        "frames lost": stream.sent - counted,
        "trips named": f"{len(delays_ms)} of {trips}",
    }
    if delays_ms:
        figures["ms to the event: median, p99"] = np.percentile(delays_ms, [50, 99]).round().tolist()
    return figures | {"passed": counted == stream.sent and ended - began < quiet / rate + 1}


def survivable_trips(case: str, seed: int) -> Iterator[Any]:
    """Random branches, without which the simulated grid of this seed still has a power flow."""
    for draw in range(seed, seed + 1000):
        [trip] = ac.random_trips(case, seed=draw, frame=1)
        try:
            ac.simulate(case, seed=seed, frames=2, events=[trip], drift=0)
        except ac.Collapse:
            continue
        yield trip.branch


class _Timed(list[dict[str, Any]]):
    def append(self, event: dict[str, Any]) -> None:
        super().append(event | {"at": time.monotonic()})


def _names(event: dict[str, Any], trip: ac.Open) -> bool:
    candidates = [event, *event.get("alternatives", ())]
    return event["type"] == "change" and any(one["branch"] == str(trip.branch) for one in candidates)
