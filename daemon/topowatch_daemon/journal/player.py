"""Numbered input goes through here to the tracker, in the same way live and after a restart."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch.events import KEPT_EVENTS, Outcome
from topowatch_daemon.journal.receipts import is_repeat, no_receipts
from topowatch_daemon.journal.setup import describe
from topowatch_daemon.journal.store import Batch, Journal, Mark
from topowatch_daemon.mqtt.messages import Decoder, Message

# A checkpoint is due after this much input or work, or more if checkpoints are themselves costly.
_DUE_BYTES, _DUE_CPU_S, _DUE_MARKS = 64 * 2**20, 5.0, 10_000
_BYTES_PER_SAVED_BYTE, _WORK_PER_SAVING = 4, 30

log = logging.getLogger(__name__)


class Player:
    def __init__(self, tracker: Tracker, journal: Journal | None) -> None:
        """The tracker is as the journal's checkpoint left it."""
        self.tracker, self._journal, self._decoder = tracker, journal, Decoder(tracker.options)
        head = (journal and journal.head) or {}
        self.position: int = head.get("position", 0)  # the last input taken
        self.last_frame: float = head.get("last_frame", 0.0)  # when the newest arrived, in Unix time
        self._clock: float = head.get("clock", 0.0)
        self._receipts = head.get("receipts", no_receipts())
        self.now: Callable[[], float] = lambda: journal.clock if journal else 0.0
        self.report: Callable[[Outcome], None] = lambda _: None  # once it is committed
        self.reject: Callable[[str, str, str], None] = lambda reason, topic, cause: None
        self._muted = self._replaying = False
        self._bytes = self._marks = self._saved_bytes = 0
        self._saved_at, self._saving_s = time.thread_time(), 0.0

    def recover(self) -> None:
        """Replay in silence the input whose events and requests are already in the journal."""
        if not self._journal or not (recorded := self._journal.ledger()):
            return
        (until, ledger), marks = recorded, defaultdict(list)
        for mark in self._journal.marks():
            marks[mark.after].append(mark)
        self._muted = self._replaying = True
        self._repeat(marks[self.position])
        for batch in self._journal.batches(self.position, until):
            for number, message in batch.after(self.position):
                if number <= until:
                    self.take(number, message, batch)
                    self._repeat(marks[number])
        self._muted = self._replaying = False
        self.tracker.adopt(ledger, self._journal.events(KEPT_EVENTS))

    def catch_up(self, each: Callable[[Message], None] = lambda _: None) -> None:
        """Take the rest of the last run's input."""
        if self._journal:
            self._replaying = True
            for batch in self._journal.batches(self.position, self._journal.last_input):
                for number, message in batch.after(self.position):
                    self.take(number, message, batch)
                    each(message)
            self._replaying = False

    def take(self, number: int, message: Message, batch: Batch) -> None:
        self.position = number
        self._bytes += len(message.payload) + 64
        if is_repeat(self._receipts, message):
            return
        tracker, outcome = self.tracker, Outcome([], [])
        frames, self._clock = tracker.frames, max(self._clock, message.arrived)
        try:
            # The tracker's clock follows arrivals. With a backlog, the present time would make a busy feed
            # look idle, and time out requests whose replies are waiting in the queue.
            outcome = tracker.tick(message.arrived)
            events, requests = self._decoder.deliver(message, tracker)
            outcome = Outcome(outcome.events + events, outcome.requests + requests)
        except InputError as error:
            if not self._muted:
                self.reject("malformed", message.topic, str(error))
        except Exception as fault:
            if not self._replaying:
                raise
            # Otherwise one message could stop the daemon at every start.
            self.reject("fault", message.topic, f"topowatch failed on it ({fault!r}); please report this")
        if tracker.frames > frames:
            self.last_frame = batch.epoch + message.arrived
        if outcome.events or outcome.requests:
            self._commit(outcome, [])

    def idle(self, now: float) -> None:
        before, self._clock = self.tracker.activity, now
        outcome = self.tracker.tick(now)
        if self.tracker.activity != before:
            self._commit(outcome, [Mark(self.position, now)])

    @property
    def save_due(self) -> bool:
        worked = self._bytes and time.thread_time() - self._saved_at
        return (
            self._bytes > max(_DUE_BYTES, _BYTES_PER_SAVED_BYTE * self._saved_bytes)
            or worked > max(_DUE_CPU_S, _WORK_PER_SAVING * self._saving_s)
            or self._marks > _DUE_MARKS
        )

    def save(self) -> None:
        began = time.thread_time()
        if self._journal:
            head = {
                "setup": describe(self.tracker.options),
                "position": self.position,
                "clock": self._clock,
                "last_frame": self.last_frame,
                "receipts": self._receipts,
            }
            self._journal.save(head, checkpoint := self.tracker.checkpoint())
            self._journal.head, self._saved_bytes = head, len(checkpoint)
        self._bytes = self._marks = 0
        self._saved_at = time.thread_time()
        self._saving_s = self._saved_at - began

    def _commit(self, outcome: Outcome, marks: list[Mark]) -> None:
        if self._muted:
            return
        if outcome.requests:
            marks.append(Mark(self.position, self.now(), [request["node"] for request in outcome.requests]))
            self.tracker.dispatched(marks[-1].clock)
        if self._journal:
            self._journal.record(self.position, marks, outcome.events, self.tracker.ledger())
            self._marks += len(marks)
        self.report(outcome)

    def _repeat(self, marks: list[Mark]) -> None:
        for mark in marks:
            self._clock = max(self._clock, mark.clock)
            with suppress(Exception):  # as in `take`; the ledger puts right what was announced
                (self.tracker.tick if mark.asked is None else self.tracker.dispatched)(mark.clock)
