"""A scenario as messages that are encoded beforehand, so that sending them costs little."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

import msgspec

from topowatch_sim import ac, networks, scenarios
from topowatch_sim.client import Client
from topowatch_sim.feed import Feed
from topowatch_sim.recording import Playable

PERIOD_S = 1 / 60  # of the feed's own time, whatever the rate of publishing
_START = 1.8e9


@dataclass(frozen=True)
class Story:
    """A network that is quiet at first. Every response streams."""

    scenario: Playable
    arguments: tuple[str, ...]  # of `serve`
    trips: tuple[ac.Open, ...] = ()

    @classmethod
    def of(cls, model: str, seed: int, frames: int, changing: bool = False) -> "Story":
        """IEEE-118 under `ac`, or 30 nodes under `sine`. Changes come at each fifth of the frames."""
        at = [frames * fifth // 5 for fifth in (1, 2, 3, 4)] if changing else []
        if model == "sine":
            before = networks.small_world(30)
            changes = {frame: networks.rewire(before, 2, 1, seed=seed + frame) for frame in at}
            return cls(scenarios.sine(before, frames, seed=seed, changes=changes), ("--model", "sine"))
        lines = [trip.branch for trip in ac.random_trips("ieee118", 3, seed=seed)]
        events = [*map(ac.Open, at[:3], lines), *map(ac.Close, at[3:], lines)]
        return cls.on_grid("ieee118", seed, frames, events)

    @classmethod
    def on_grid(cls, case: str, seed: int, frames: int, events: list[Any], **settings: Any) -> "Story":
        scenario = ac.simulate(case, seed=seed, frames=frames, events=events, rate=60, drift=0, **settings)
        trips = tuple(event for event in events if isinstance(event, ac.Open))
        return cls(scenario, ("--model", "ac", "--network", case), trips)


class Stream:
    def __init__(self, story: Story, per_node: bool = False) -> None:
        self.frames: list[list[tuple[str, str | None, bytes]]] = []  # each message lacks its opening and time
        self.sent = 0
        feed = Feed(cast(Client, self), story.scenario, speed=1e12, heartbeat=1, per_node=per_node)
        for frame in range(len(feed)):
            self.frames.append([])
            feed.play(frame + 1)

    def publish(self, kind: str, body: dict[str, Any], node: str | None = None) -> None:
        del body["t"]
        self.frames[-1].append((kind, node, msgspec.json.encode(body)[1:]))

    def flush(self) -> None:
        """With `publish`, this stands in for a client while the messages are gathered."""

    def play(self, client: Client, frames: Iterable[int], rate: float) -> list[float]:
        """Publish these frames under the next times. Returns when each left, on the monotonic clock."""
        began, left = time.monotonic(), list[float]()
        for frame in frames:
            if (early := began + len(left) / rate - time.monotonic()) > 0:
                time.sleep(early)
            left.append(time.monotonic())
            opening = b'{"t":%r,' % (_START + self.sent * PERIOD_S)
            for kind, node, rest in self.frames[frame]:
                client.publish(kind, opening + rest, node)
            self.sent += 1
            if self.sent % max(1, 200 // len(self.frames[frame])) == 0:  # paho slows with a long queue
                client.flush()
        client.flush()
        return left
