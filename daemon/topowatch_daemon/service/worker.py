"""The one thread that touches the tracker, so that a solve never starves the MQTT connection."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.events import Outcome
from topowatch.frames import Frames
from topowatch_daemon.journal.excerpts import between, joined
from topowatch_daemon.journal.player import Player
from topowatch_daemon.journal.recovery import Recovery
from topowatch_daemon.journal.store import Batch
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.mqtt.rejections import Rejections
from topowatch_daemon.service.inbox import Inbox
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.service.posteriors import Posteriors, PublishedPosteriors
from topowatch_daemon.service.snapshots import Snapshot, Snapshots

_TICK_S = 0.01
_RENEWAL_S = 0.25  # the least time between estimates, unless there is an event
_REST_PER_POSTERIORS = 8  # times as long as comparing every node's posterior took

Result = Outcome | Snapshot | Posteriors


class Worker:
    def __init__(
        self,
        tracker: Tracker,
        recovery: Recovery | None,
        inbox: Inbox,
        rejections: Rejections,
        metrics: Metrics,
        report: Callable[[Result], None],
    ) -> None:
        self._recovery, self._journal = recovery, recovery.journal if recovery else None
        self._inbox, self._rejections, self._metrics, self._report = inbox, rejections, metrics, report
        self._snapshots, self._posteriors = Snapshots(metrics), PublishedPosteriors()
        self._estimate: Estimate | None = None
        self._renewal_due = self._posteriors_due = 0.0
        self._shown: object = None
        self._frames = 0
        self._earlier_frames = 0  # those of the runs before this one
        self._rejected: dict[str, int] = {}
        self._interrogations: dict[str, int] = {}
        self._queries: deque[tuple[float, float, Future[list[Frames]]]] = deque()
        self.stage = "loading the estimator; the first start compiles it, which can take a minute or two"
        self.stopping = threading.Event()
        self.last_step = time.monotonic()
        self.unshown_since: float | None = None  # when the oldest input came that is taken but not published
        self._follow(tracker)
        if inbox.has_history:
            # To Prometheus, a count that dipped while it was being recovered would have been reset.
            metrics.registry.unregister(metrics.frames)

    def run(self) -> None:
        self._tracker.warm_up()
        self.stage = "replaying the journal"
        self._start()
        while not self.stopping.is_set():
            self.last_step = time.monotonic()
            if batch := self._inbox.take(_TICK_S):
                self._play(batch)
            elif self._inbox.empty:
                self._player.idle(self._inbox.now())
            self._keep_up()
            if self._player.save_due:
                self._save()
        self._save()

    def readings(self, start: float, until: float) -> Future[list[Frames]]:
        """Those of these times, from the window and from around events. For any thread."""
        answer: Future[list[Frames]] = Future()
        self._queries.append((start, until, answer))
        return answer

    def _follow(self, tracker: Tracker) -> None:
        self._tracker, self._player = tracker, (player := Player(tracker, self._journal))
        player.now, player.report, player.reject = self._inbox.now, self._tell, self._rejections.add

    def _start(self) -> None:
        try:
            self._replay()
        except Exception as fault:
            if isinstance(fault, InputError) or not (self._recovery and self._inbox.has_history):
                raise
            self._follow(self._recovery.without_readings(repr(fault)))
            self._replay()
        self._earlier_frames = self._tracker.frames
        self._count_frames()
        if self._journal and self._inbox.has_history:
            self._player.save()
            self._metrics.registry.register(self._metrics.frames)
        if self._journal:
            self._journal.attempts.succeed()
        # What has waited for the start, the planned outages above all, belongs in the first estimate.
        if batch := self._inbox.take(0):
            self._play(batch)
        self._renew()

    def _replay(self) -> None:
        tracker, player = self._tracker, self._player
        player.recover()
        self._rejected, self._interrogations = dict(tracker.rejected), dict(tracker.interrogations)
        self._report(Outcome([], tracker.awaited))  # they may never have left
        player.catch_up(self._account)
        if self._journal and self._inbox.has_history:
            self._journal.attempts.reach(player.position + 1)
            tracker.estimate().to_dict()

    def _save(self) -> None:
        self._player.faults = 0
        self._player.save()

    def _play(self, batch: Batch) -> None:
        for number, message in batch.after(self._player.position):
            began = time.monotonic()
            if self.unshown_since is None:
                self.unshown_since = message.arrived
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
            self._metrics.count(event)
            self._renewal_due = 0.0

    def _account(self, message: Message) -> None:
        self.last_step = time.monotonic()
        if self._tracker.rejected.items() != self._rejected.items():
            for reason, count in _increases(self._rejected, self._tracker.rejected).items():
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
        for ending, count in _increases(self._interrogations, tracker.interrogations).items():
            self._metrics.interrogations.labels(ending).inc(count)
        if now >= self._renewal_due:
            if self._state() != self._shown:
                self._renew()
            self.unshown_since = None
        if (
            self._estimate
            and now >= self._posteriors_due
            and self._posteriors.may_differ_from(self._estimate)
        ):
            began = time.monotonic()
            self._report(self._posteriors.update(self._estimate))
            self._posteriors_due = began + _REST_PER_POSTERIORS * (time.monotonic() - began)
        if self._queries:
            start, until, answer = self._queries.popleft()
            if answer.set_running_or_notify_cancel():
                blocks = joined(self._player.excerpts.store.excerpts(start, until), tracker.readings())
                answer.set_result(between(blocks, start, until))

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
        snapshot = self._snapshots.of(self._estimate, asking)
        self.unshown_since = None
        self._report(snapshot)
        spent = time.monotonic() - began
        self._metrics.update.observe(spent)
        # A large network is published less often, so that at least half the time goes to its input.
        self._renewal_due = began + spent + max(_RENEWAL_S, spent)


def _increases(seen: dict[str, int], now: dict[str, int]) -> dict[str, int]:
    """Those since `seen`, which is brought up to date."""
    increases = {key: count - seen.get(key, 0) for key, count in now.items() if count > seen.get(key, 0)}
    seen.update(now)
    return increases
