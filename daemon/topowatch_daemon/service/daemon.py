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
from topowatch_daemon.bridges.gateways import ForeignFeeds
from topowatch_daemon.journal.store import Journal, number_of
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.messages import SAMPLES
from topowatch_daemon.mqtt.rejections import PERIOD_S, Rejections
from topowatch_daemon.service.admission import Door
from topowatch_daemon.service.inbox import Inbox
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.service.outbox import Outbox
from topowatch_daemon.service.session import Session, status
from topowatch_daemon.service.snapshots import Posteriors, Snapshot
from topowatch_daemon.service.worker import Result, Worker

_STATUS_S = 10.0
_STUCK_S = 600.0
_DRAIN_S = 1.5

log = logging.getLogger(__name__)


class Service:
    def __init__(
        self,
        tracker: Tracker,
        broker: Broker,
        journal: Journal | None = None,
        foreign: ForeignFeeds | None = None,
    ) -> None:
        """With a journal, the tracker has been resumed from it. With none, no state is kept."""
        self._topics = broker.topics
        self.metrics = Metrics(tracker.options.model.name)
        self.snapshot: Snapshot | None = None  # until the worker is warm
        self.posteriors: dict[str, bytes] = {}  # each node's, as last published
        self._rejections = Rejections(self.metrics.rejected)
        self._inbox = Inbox(self._rejections, journal)
        self._outbox = Outbox(journal.confirm) if journal else Outbox()
        for event in journal.events(unpublished=True) if journal else ():
            self._publish_event(event)
        door = Door(self._topics, foreign, self._inbox, self._rejections)
        self._session = Session(broker, door, self._inbox, self._outbox, self._announce)
        loop = asyncio.get_running_loop()

        def report(result: Result) -> None:
            loop.call_soon_threadsafe(self._publish, result)

        self._worker = Worker(tracker, journal, self._inbox, self._rejections, self.metrics, report)
        self.metrics.connected.set_function(lambda: self._session.connected)
        self.metrics.backlog.set_function(self._backlog_frames)

    @property
    def ready(self) -> bool:
        return self._session.connected and self.snapshot is not None

    @property
    def healthy(self) -> bool:
        """False only for a stuck worker: a restart brings back neither a broker nor a feed."""
        return time.monotonic() - self._worker.last_step < _STUCK_S

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run for the length of the block. A fault in any part ends the block with that fault."""
        log.info("loading the sampler; the first start compiles it, which takes up to a minute")
        async with asyncio.TaskGroup() as group:
            working = group.create_task(_in_thread(self._worker.run))
            tasks = [
                working,
                group.create_task(self._session.run()),
                group.create_task(self._session.commit_input()),
                group.create_task(_every(_STATUS_S, self._announce)),
                group.create_task(_every(PERIOD_S, self._rejections.end_period)),
            ]
            try:
                yield
            finally:
                self._worker.stopping.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_S):
                    await working
                    while self._outbox and self._session.connected:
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
            return
        if isinstance(result, Posteriors):
            self.posteriors |= result.moved
            for node, posterior in result.moved.items():
                outbox.retain(topics.of("posterior", node), posterior)
            return
        first, self.snapshot = self.snapshot is None, result
        outbox.retain(topics.of("topology"), result.topology, urgent=True)
        if first:
            log.info("the sampler is warm")
            self._announce()

    def _publish_event(self, event: Event) -> None:
        payload = msgspec.json.encode(event)
        log.info("event %s", payload.decode())
        self._outbox.add_event(number_of(event), self._topics.of("events"), payload)

    def _announce(self) -> None:
        # Repeated, since a broker killed outright can keep an "online" whose daemon has gone.
        self._outbox.retain(self._topics.of("status"), status(self.ready, time.time()))

    def _backlog_frames(self) -> float:
        nodes = self.snapshot.nodes if self.snapshot else 0
        waiting = self._inbox.waiting
        return waiting["frames"] + waiting[SAMPLES] + waiting["obs"] / max(nodes, 1)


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
