"""The daemon: a session that feeds a worker, and publishes what the worker finds."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

import msgspec

from topowatch.events import Outcome
from topowatch.tracking.tracker import Tracker
from topowatch_daemon.broker import Broker
from topowatch_daemon.inbox import Inbox
from topowatch_daemon.metrics import Metrics
from topowatch_daemon.outbox import Outbox
from topowatch_daemon.rejections import PERIOD_S, Rejections
from topowatch_daemon.session import Session, status
from topowatch_daemon.worker import Snapshot, Worker

_STATUS_S = 10.0
_STUCK_S = 600.0
_DRAIN_S = 1.0

log = logging.getLogger(__name__)


class Service:
    def __init__(self, tracker: Tracker, broker: Broker) -> None:
        self._topics = broker.topics
        self.metrics = Metrics(tracker.options.model.name)
        self.snapshot: Snapshot | None = None  # until the worker is warm
        self._rejections = Rejections(self.metrics.rejected)
        self._inbox, self._outbox = Inbox(self._rejections), Outbox()
        self._session = Session(broker, self._inbox, self._outbox, self._rejections, self._announce)
        loop = asyncio.get_running_loop()

        def report(result: Outcome | Snapshot) -> None:
            loop.call_soon_threadsafe(self._publish, result)

        self._worker = Worker(tracker, self._inbox, self._rejections, self.metrics, report)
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
            for task in tasks:
                task.cancel()
        self._rejections.end_period()

    def _publish(self, result: Outcome | Snapshot) -> None:
        topics, outbox = self._topics, self._outbox
        if isinstance(result, Outcome):
            for event in result.events:
                payload = msgspec.json.encode(event)
                log.info("event %s", payload.decode())
                outbox.add_event(topics.of("events"), payload)
            for request in result.requests:
                body = {key: value for key, value in request.items() if key != "node"}
                outbox.add_request(topics.of("interrogate", request["node"]), msgspec.json.encode(body))
            return
        first, self.snapshot = self.snapshot is None, result
        outbox.retain(topics.of("topology"), result.topology, urgent=True)
        for node, posterior in result.posteriors.items():
            outbox.retain(topics.of("posterior", node), posterior)
        if first:
            log.info("the sampler is warm")
            self._announce()

    def _announce(self) -> None:
        # Repeated, since a broker killed outright can keep an "online" whose daemon has gone.
        self._outbox.retain(self._topics.of("status"), status(self.ready, time.time()))

    def _backlog_frames(self) -> float:
        nodes = self.snapshot.nodes if self.snapshot else 0
        return self._inbox.waiting["frames"] + self._inbox.waiting["obs"] / max(nodes, 1)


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
