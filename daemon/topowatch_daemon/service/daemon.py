"""The daemon: a session that feeds a worker, and publishes what the worker finds."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

import msgspec

from topowatch import Tracker
from topowatch.events import Event, Outcome
from topowatch.frames import Frames
from topowatch.options import PlannedOutage
from topowatch_daemon.bridges.gateways import Gateways
from topowatch_daemon.journal.recovery import Recovery
from topowatch_daemon.journal.store import number_of
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.messages import PLAN, SAMPLES, Message
from topowatch_daemon.mqtt.rejections import PERIOD_S, Rejections
from topowatch_daemon.service import status
from topowatch_daemon.service.admission import Admission
from topowatch_daemon.service.inbox import Inbox
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.service.outbox import Outbox
from topowatch_daemon.service.plan import PlanFile
from topowatch_daemon.service.posteriors import Posteriors
from topowatch_daemon.service.session import Session
from topowatch_daemon.service.snapshots import Snapshot
from topowatch_daemon.service.views import Viewer, Views
from topowatch_daemon.service.worker import Result, Worker

_STUCK_S = 600.0
_DRAIN_S = 1.5
_LOOK_S = 0.5  # between looks at the lag and at the planned outages
_PROGRESS_S = 5.0
_LEAST_LAG_S = 2.0  # that counts as far behind, however short --stale-after is
_LOADING_S, _REST_PER_LOADING = 1.0, 10  # between solves for the loading, or this many times as long as one

log = logging.getLogger(__name__)


class Service:
    def __init__(
        self,
        tracker: Tracker,
        broker: Broker,
        recovery: Recovery | None = None,
        gateways: Gateways | None = None,
        plan: PlanFile | None = None,
    ) -> None:
        """With a `recovery`, the tracker has been resumed from its journal. With none, no state is kept."""
        journal = recovery.journal if recovery else None
        self.options, self._topics, self._plan = tracker.options, broker.topics, plan
        self._is_grid = self.options.model.electrical and self.options.network is not None
        self.metrics = metrics = Metrics(tracker.options.model.name)
        self.snapshot: Snapshot | None = None  # until the worker is warm
        self._newest: Snapshot | None = None  # as the worker gave it
        self._most_lag_s, self._behind = max(tracker.stale_after, _LEAST_LAG_S), False
        self._viewer = Viewer()
        self._rejections = Rejections(metrics.rejected)
        self._inbox = Inbox(self._rejections, journal)
        self._outbox = Outbox(journal.confirm) if journal else Outbox()
        for event in journal.events(unpublished=True) if journal else ():
            self._publish_event(event)
        admission = Admission(gateways, self._inbox, self._rejections)
        self._session = Session(broker, admission, self._inbox, self._outbox, metrics.refused)
        self._session.is_warm = lambda: self.snapshot is not None
        loop = asyncio.get_running_loop()

        def report(result: Result) -> None:
            loop.call_soon_threadsafe(self._publish, result)

        self._worker = Worker(tracker, recovery, self._inbox, self._rejections, metrics, report)
        metrics.connected.set_function(lambda: self._session.connected)
        metrics.backlog.set_function(self._backlog_frames)
        metrics.lag.set_function(lambda: self.lag_s)
        metrics.unpublished.set_function(lambda: self._outbox.unpublished_events)
        metrics.plan_unreadable.set_function(lambda: bool(plan and plan.unreadable))
        if journal and self._is_grid:
            self._post_plan(plan.outages if plan else ())  # the journal's may be an earlier one

    @property
    def not_ready(self) -> str | None:
        """Why the estimate cannot be relied on, if so."""
        if self.snapshot is None:
            return "warming up"
        if not self._session.connected:
            return "not connected to the broker"
        return f"the estimate is {self.lag_s:.0f} s behind the feed" if self._behind else None

    @property
    def ready(self) -> bool:
        return self.not_ready is None

    @property
    def healthy(self) -> bool:
        """False only for a stuck worker: a restart brings back neither a broker nor a feed."""
        return time.monotonic() - self._worker.last_step < _STUCK_S

    @property
    def lag_s(self) -> float:
        """How long the oldest input has waited that the estimate does not show."""
        times = [time for time in (self._worker.unshown_since, self._inbox.oldest) if time is not None]
        return self._inbox.now() - min(times) if times else 0.0

    async def state(self) -> bytes | None:
        """A grid's voltages and flows, as JSON."""
        return await self._viewer.get(lambda views: views.state_json)

    async def case(self) -> str | None:
        """A grid's corrected case, in MATPOWER's format."""
        return await self._viewer.get(lambda views: views.case)

    async def posterior(self, node: str) -> bytes | None:
        row = await self._viewer.get(lambda views: views.posteriors.get(node))
        return msgspec.json.encode(row) if row else None

    async def readings(self, start: float, until: float) -> list[Frames]:
        """Those of these times that are still in the window, or were kept around an event."""
        return await asyncio.wrap_future(self._worker.readings(start, until)) if self.snapshot else []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run for the length of the block. A fault in any part ends the block with that fault."""
        async with asyncio.TaskGroup() as group:
            working = group.create_task(_in_thread(self._worker.run))
            others = [
                self._session.run(),
                self._session.commit_input(),
                self._tell_progress(),
                self._watch_plan(),
                self._watch_loading(),
                _every(_LOOK_S, self._show),
                _every(status.PERIOD_S, self._session.announce),
                _every(PERIOD_S, self._rejections.end_period),
            ]
            tasks = [working, *map(group.create_task, others)]
            try:
                yield
            finally:
                self._worker.stopping.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_S):
                    await working
                    while self._outbox.has_due and self._session.connected:
                        await asyncio.sleep(0.01)
            self._session.commit()
            for task in tasks:
                task.cancel()
        self._rejections.end_period()

    def _publish(self, result: Result) -> None:
        topics, outbox = self._topics, self._outbox
        if isinstance(result, Outcome):
            for event in result.events:
                self._publish_event(event)
            for request in result.requests:
                body = {key: value for key, value in request.items() if key != "node"}
                outbox.add_request(topics.of("interrogate", request["node"]), msgspec.json.encode(body))
        elif isinstance(result, Posteriors):
            for node, posterior in result.moved.items():
                outbox.retain(topics.of("posterior", node), posterior)
        else:
            first, self._newest, self._viewer.views = self._newest is None, result, Views(result.estimate)
            self._show(renewed=True)
            if first:
                log.info("the estimator is warm")
                self._session.announce()

    def _show(self, *, renewed: bool = False) -> None:
        """Publish the newest estimate if it is new, or has fallen behind, or has caught up."""
        if self._newest is None:
            return
        if turned := self._behind != (self.lag_s > self._most_lag_s):
            self._behind = not self._behind
            if self._behind:
                log.warning("the estimate is %.0f s behind the feed, and is marked stale", self.lag_s)
            else:
                log.info("the estimate has caught up with the feed")
        if renewed or turned:
            self.snapshot = self._newest.as_behind() if self._behind else self._newest
            self._outbox.retain(self._topics.of("topology"), self.snapshot.topology, urgent=True)
            self.metrics.show(self.snapshot.estimate)

    def _publish_event(self, event: Event) -> None:
        payload = msgspec.json.encode(event)
        log.log(logging.WARNING if event["type"] == "gap" else logging.INFO, "event %s", payload.decode())
        self._outbox.add_event(number_of(event), self._topics.of("events"), payload)

    def _post_plan(self, outages: tuple[PlannedOutage, ...]) -> None:
        """As input, so that a replay meets it at the same point of the feed."""
        self._inbox.put(Message(PLAN, "", msgspec.msgpack.encode(outages), self._inbox.now()), always=True)
        self._session.commit()

    def _backlog_frames(self) -> float:
        nodes = len(self.snapshot.estimate.nodes) if self.snapshot else 0
        waiting = self._inbox.waiting
        return waiting["frames"] + waiting[SAMPLES] + waiting["obs"] / max(nodes, 1)

    async def _tell_progress(self) -> None:
        began = time.monotonic()
        log.info(self._worker.stage)
        await asyncio.sleep(_PROGRESS_S)
        while self.snapshot is None:
            log.info("%.0f s: still %s", time.monotonic() - began, self._worker.stage.partition(";")[0])
            await asyncio.sleep(_PROGRESS_S)

    async def _watch_plan(self) -> None:
        while self._plan:
            if (outages := await asyncio.to_thread(self._plan.reload)) is not None:
                self._post_plan(outages)
            await asyncio.sleep(_LOOK_S)

    async def _watch_loading(self) -> None:
        while self._is_grid:
            began = time.monotonic()
            self.metrics.show_loading(await self._viewer.get(lambda views: views.state))
            await asyncio.sleep(max(_LOADING_S, _REST_PER_LOADING * (time.monotonic() - began)))


async def _every(period_s: float, action: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(period_s)
        action()


async def _in_thread(work: Callable[[], None]) -> None:
    """Like `asyncio.to_thread`, except that the end of the program does not wait for a long solve."""
    finished: Future[None] = Future()
    finished.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
        except Exception as fault:
            finished.set_exception(fault)
        else:
            finished.set_result(None)

    threading.Thread(target=run, name="worker", daemon=True).start()
    await asyncio.wrap_future(finished)
