"""The one thread that touches the tracker, so that a solve never starves the MQTT connection."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from topowatch import Tracker
from topowatch.estimate import Estimate
from topowatch.events import Outcome
from topowatch_daemon.journal.player import Player
from topowatch_daemon.journal.store import Batch, Journal
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.mqtt.rejections import Rejections
from topowatch_daemon.service.inbox import Inbox
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.service.snapshots import Posteriors, Snapshot, Snapshots

_TICK_S = 0.01
_RENEWAL_S = 0.25  # the least time between estimates, unless there is an event
_REST_PER_POSTERIORS = 8  # times as long as comparing every node's posterior took

Result = Outcome | Snapshot | Posteriors


class Worker:
    def __init__(
        self,
        tracker: Tracker,
        journal: Journal | None,
        inbox: Inbox,
        rejections: Rejections,
        metrics: Metrics,
        report: Callable[[Result], None],
    ) -> None:
        self._tracker, self._player = tracker, Player(tracker, journal)
        self._inbox, self._rejections, self._metrics, self._report = inbox, rejections, metrics, report
        self._player.now, self._player.report, self._player.reject = inbox.now, self._tell, rejections.add
        self._snapshots = Snapshots(metrics)
        self._estimate: Estimate | None = None
        self._renewal_due = self._posteriors_due = 0.0
        self._shown: object = None
        self._frames = 0
        self._earlier_frames = 0  # those of the runs before this one
        self._rejected: dict[str, int] = {}
        self._interrogations: dict[str, int] = {}
        self.stopping = threading.Event()
        self.last_step = time.monotonic()
        if resuming := bool(journal and journal.last_input):
            # To Prometheus, a count that dipped while it was being recovered would have been reset.
            metrics.registry.unregister(metrics.frames)
        self._resuming = resuming

    def run(self) -> None:
        tracker, player = self._tracker, self._player
        tracker.warm_up()
        player.recover()
        self._rejected, self._interrogations = dict(tracker.rejected), dict(tracker.interrogations)
        self._report(Outcome([], tracker.awaited))  # they may never have left
        player.catch_up(self._account)
        self._earlier_frames = tracker.frames
        self._count_frames()
        if self._resuming:
            player.save()
            self._metrics.registry.register(self._metrics.frames)
        self._renew()
        while not self.stopping.is_set():
            self.last_step = time.monotonic()
            if batch := self._inbox.take(_TICK_S):
                self._play(batch)
            elif self._inbox.empty:
                player.idle(self._inbox.now())
            self._keep_up()
            if player.save_due:
                player.save()
        player.save()

    def _play(self, batch: Batch) -> None:
        for number, message in batch.after(self._player.position):
            began = time.monotonic()
            self._player.take(number, message, batch)
            self._metrics.update.observe(time.monotonic() - began)
            self._account(message)
            if began >= self._renewal_due:
                self._keep_up()
            if self.stopping.is_set():
                return

    def _tell(self, outcome: Outcome) -> None:
        self._report(outcome)
        for event in outcome.events:
            self._metrics.events.labels(event["type"]).inc()
            self._renewal_due = 0.0

    def _account(self, message: Message) -> None:
        self.last_step = time.monotonic()
        if self._tracker.rejected.items() != self._rejected.items():
            for reason, count in _catch_up(self._rejected, self._tracker.rejected).items():
                self._rejections.add(reason, message.topic, self._tracker.last_rejection, count)

    def _count_frames(self) -> None:
        if self._tracker.frames > self._frames:
            self._metrics.frames.inc(self._tracker.frames - self._frames)
            self._metrics.last_frame.set(self._player.last_frame)
            self._frames = self._tracker.frames

    def _keep_up(self) -> None:
        """Bring the metrics up to date, and what is published if that is due."""
        tracker, now = self._tracker, time.monotonic()
        self._count_frames()
        for ending, count in _catch_up(self._interrogations, tracker.interrogations).items():
            self._metrics.interrogations.labels(ending).inc(count)
        if now >= self._renewal_due and self._state() != self._shown:
            self._renew()
        if self._estimate and now >= self._posteriors_due and self._snapshots.is_new(self._estimate):
            began = time.monotonic()
            self._report(self._snapshots.posteriors(self._estimate))
            self._posteriors_due = began + _REST_PER_POSTERIORS * (time.monotonic() - began)

    def _state(self) -> tuple[int, list[str], bool]:
        # The tracker's clock stands still while the daemon is down, but its last frame grows old.
        tracker = self._tracker
        idle = 0 < tracker.frames == self._earlier_frames
        old = idle and time.time() - self._player.last_frame > tracker.stale_after
        return tracker.revision, [request["node"] for request in tracker.awaited], old

    def _renew(self) -> None:
        began = time.monotonic()
        estimate = self._tracker.estimate()
        self._shown = _, asking, old = self._state()
        self._estimate = replace(estimate, stale=estimate.stale or old)
        self._report(self._snapshots.of(self._estimate, asking))
        spent = time.monotonic() - began
        self._metrics.update.observe(spent)
        # A large network is published less often, so that at least half the time goes to its input.
        self._renewal_due = began + spent + max(_RENEWAL_S, spent)


def _catch_up(seen: dict[str, int], now: dict[str, int]) -> dict[str, int]:
    """The increases since `seen`, which is brought up to date."""
    increases = {key: count - seen.get(key, 0) for key, count in now.items() if count > seen.get(key, 0)}
    seen.update(now)
    return increases
