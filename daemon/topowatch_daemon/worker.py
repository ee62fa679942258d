"""The one thread that touches the tracker, so that a solve never starves the MQTT connection."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from topowatch.errors import InputError
from topowatch.events import Event, Outcome
from topowatch.tracking.tracker import Tracker
from topowatch_daemon.inbox import Inbox
from topowatch_daemon.messages import Message, deliver
from topowatch_daemon.metrics import Metrics
from topowatch_daemon.posteriors import NodePosterior, has_moved
from topowatch_daemon.rejections import Rejections

_TICK_S = 0.01
_RENEWAL_S = 0.25  # the least time between estimates, unless there is an event


class Snapshot(NamedTuple):
    topology: bytes
    posteriors: dict[str, bytes]  # those that have moved
    events: list[Event]
    nodes: int


class Worker:
    def __init__(
        self,
        tracker: Tracker,
        inbox: Inbox,
        rejections: Rejections,
        metrics: Metrics,
        report: Callable[[Outcome | Snapshot], None],
    ) -> None:
        self._tracker, self._fields = tracker, tuple(tracker.options.model.spellings)
        self._inbox, self._rejections, self._metrics, self._report = inbox, rejections, metrics, report
        self._clock = self._renewal_due = 0.0
        self._revision: int | None = None
        self._published: dict[str, NodePosterior] = {}
        self._frames = 0
        self._rejected: Counter[str] = Counter()
        self._interrogations: Counter[str] = Counter()
        self.stopping = threading.Event()
        self.last_step = time.monotonic()

    def run(self) -> None:
        self._tracker.warm_up()
        self._renew()
        while not self.stopping.is_set():
            self.last_step = time.monotonic()
            self._step(self._inbox.take(_TICK_S))

    def _step(self, message: Message | None) -> None:
        # The tracker's clock follows arrivals. With a backlog, the present time would make a busy feed
        # look idle, and time out requests whose replies are waiting in the queue.
        now = message.arrived if message else time.monotonic()
        if now - self._clock >= _TICK_S:
            self._clock = now
            self._account(self._tracker.tick(now), "obs", now)
        if message:
            try:
                with self._metrics.update.time():
                    outcome = deliver(message, self._tracker, self._fields)
            except InputError as error:
                self._rejections.add("malformed", message.topic, str(error))
            else:
                self._account(outcome, message.topic, now)
        if self._tracker.revision != self._revision and time.monotonic() >= self._renewal_due:
            self._renew()

    def _account(self, outcome: Outcome, topic: str, arrived: float) -> None:
        tracker, metrics = self._tracker, self._metrics
        if outcome.events or outcome.requests:
            self._report(outcome)
        for event in outcome.events:
            metrics.events.labels(event["type"]).inc()
            self._revision, self._renewal_due = None, 0.0
        if tracker.frames > self._frames:
            metrics.frames.inc(tracker.frames - self._frames)
            metrics.last_frame.set(time.time() - (time.monotonic() - arrived))
            self._frames = tracker.frames
        for reason, count in _catch_up(self._rejected, tracker.rejected).items():
            self._rejections.add(reason, topic, str(tracker.last_rejection), count)
        for ending, count in _catch_up(self._interrogations, tracker.interrogations).items():
            metrics.interrogations.labels(ending).inc(count)

    def _renew(self) -> None:
        began, metrics = time.monotonic(), self._metrics
        estimate = self._tracker.estimate()
        self._revision = self._tracker.revision
        document = estimate.to_dict()
        moved = {
            node: row
            for node, row in estimate.node_posteriors().items()
            if has_moved(self._published.get(node), row, estimate.min_probability)
        }
        self._published |= moved
        for gauge, key in (
            (metrics.nodes, "nodes"),
            (metrics.edges, "edges"),
            (metrics.changes, "changes"),
            (metrics.suspect_channels, "suspect_channels"),
            (metrics.unobservable, "unobservable"),
        ):
            gauge.set(len(document[key]))
        metrics.uncertain_edges.set(estimate.uncertain_edges)
        metrics.settled.set(estimate.settled)
        metrics.stale.set(estimate.stale)
        posteriors = {node: msgspec.json.encode(row) for node, row in moved.items()}
        self._report(
            Snapshot(msgspec.json.encode(document), posteriors, list(estimate.events), len(estimate.nodes))
        )
        spent = time.monotonic() - began
        metrics.update.observe(spent)
        # A large network is published less often, so that at least half the time goes to its input.
        self._renewal_due = began + spent + max(_RENEWAL_S, spent)


def _catch_up(seen: Counter[str], now: Counter[str]) -> dict[str, int]:
    """The increases since `seen`, which is brought up to date."""
    increases = {key: count - seen[key] for key, count in now.items() if count > seen[key]}
    seen.update(increases)
    return increases
