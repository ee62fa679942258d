"""Numbered input goes through here to the tracker, in the same way live and after a restart."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch.events import KEPT_EVENTS, Outcome
from topowatch.options import PlannedOutage
from topowatch_daemon.journal.excerpts import Excerpts, MemoryStore, Wanted
from topowatch_daemon.journal.receipts import is_repeat, no_receipts
from topowatch_daemon.journal.setup import describe
from topowatch_daemon.journal.store import Batch, Journal, Mark
from topowatch_daemon.mqtt.decoding import Decoder, as_acknowledgement, as_object
from topowatch_daemon.mqtt.messages import PLAN, READINGS, Message

# A checkpoint is due after this much input or work, or more if checkpoints are themselves costly.
_DUE_BYTES, _DUE_CPU_S, _DUE_MARKS = 64 * 2**20, 5.0, 10_000
_BYTES_PER_SAVED_BYTE, _WORK_PER_SAVING = 4, 30
_MAX_FAULTS = 2  # past this many, the trouble is not in a message but in what the tracker holds


class Player:
    def __init__(self, tracker: Tracker, journal: Journal | None, excerpts: Excerpts | None = None) -> None:
        """The tracker is as the journal's checkpoint left it."""
        self.tracker, self._journal, self._decoder = tracker, journal, Decoder(tracker.options)
        head = (journal and journal.head) or {}
        self.position: int = head.get("position", 0)  # the last input taken
        self.last_frame: float = head.get("last_frame", 0.0)  # when the newest arrived, in Unix time
        self.faults: int = head.get("faults", 0)  # messages passed over since the daemon last ran well
        wanted = msgspec.convert(head.get("excerpts", {}), Wanted)
        self.excerpts = excerpts or Excerpts(journal or MemoryStore(), wanted)
        self._clock: float = head.get("clock", 0.0)
        self._feed_time = 0.0  # of the last readings
        self._receipts = head.get("receipts", no_receipts())
        self.now: Callable[[], float] = lambda: journal.clock if journal else 0.0
        self.report: Callable[[Outcome], None] = lambda _: None  # once it is committed
        self.reject: Callable[[str, str, str], None] = lambda reason, topic, cause: None
        self._muted = self._replaying = False
        self._asked: set[str] = set()  # by the run that is being replayed, which may have chosen otherwise
        self._bytes = self._marks = self._saved_bytes = 0
        self._saved_at, self._saving_s = time.thread_time(), 0.0

    def recover(self) -> None:
        """Replay in silence the input whose events and requests are already in the journal."""
        if not self._journal or not (recorded := self._journal.ledger()):
            return
        (until, ledger), marks = recorded, defaultdict(list)
        for mark in self._journal.marks():
            marks[mark.after].append(mark)
        self._repeat(marks[self.position])
        self._replay(until, lambda _: self._repeat(marks[self.position]), muted=True)
        self.tracker.adopt(ledger, self._journal.events(KEPT_EVENTS))

    def catch_up(self, each: Callable[[Message], None] = lambda _: None, *, muted: bool = False) -> None:
        """Take the rest of the last run's input."""
        if self._journal:
            self._replay(self._journal.last_input, each, muted=muted)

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
            for events, requests in self._deliver(message):
                outcome = Outcome(outcome.events + events, outcome.requests + requests)
        except InputError as error:
            if not self._muted:
                self.reject("malformed", message.topic, str(error))
        except Exception as fault:
            if not self._replaying or self.faults >= _MAX_FAULTS:
                raise
            self.faults += 1
            self.reject("fault", message.topic, f"topowatch failed on it ({fault!r}); please report this")
        if tracker.frames > frames:
            self.last_frame = batch.epoch + message.arrived
        if outcome.events or outcome.requests:
            self._commit(outcome, [])
        self.excerpts.note(tracker, outcome.events)
        self.excerpts.follow(tracker, number, self._feed_time)

    def idle(self, now: float) -> None:
        before, self._clock = self.tracker.activity, now
        outcome = self.tracker.tick(now)
        if outcome.events or self.tracker.activity != before:
            self._commit(outcome, [Mark(self.position, now)])
            self.excerpts.note(self.tracker, outcome.events)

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
                "faults": self.faults,
                "excerpts": self.excerpts.wanted,
            }
            self._journal.save(head, checkpoint := self.tracker.checkpoint())
            self._saved_bytes = len(checkpoint)
        self._bytes = self._marks = 0
        self._saved_at = time.thread_time()
        self._saving_s = self._saved_at - began

    def _deliver(self, message: Message) -> Iterator[Outcome]:
        tracker = self.tracker
        if message.kind in READINGS:
            for frames in self._decoder.readings(message):
                self._feed_time = frames.t.item(-1)
                yield tracker.take(frames)
        elif message.kind == "reply":
            node, body = as_object(message)
            yield tracker.reply(node, body, asked=self._replaying and node in self._asked)
        elif message.kind == PLAN:
            yield tracker.plan(msgspec.msgpack.decode(message.payload, type=tuple[PlannedOutage, ...]))
        else:
            acknowledgement = as_acknowledgement(message)
            yield tracker.acknowledge(acknowledgement.changes, note=acknowledgement.note or "")

    def _replay(self, until: int, each: Callable[[Message], None], *, muted: bool) -> None:
        assert self._journal
        self._muted, self._replaying = muted, True
        for batch in self._journal.batches(self.position, until):
            for number, message in batch.after(self.position):
                if number <= until:
                    self._journal.attempts.reach(number)
                    self.take(number, message, batch)
                    each(message)
        self._muted = self._replaying = False

    def _commit(self, outcome: Outcome, marks: list[Mark]) -> None:
        if self._muted:
            return
        for event in outcome.events:
            event["at"] = time.time()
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
            if mark.asked is not None:
                self._asked.update(mark.asked)
                self.tracker.dispatched(mark.clock)
                continue
            with suppress(Exception):  # as in `take`; the ledger puts right what was announced
                self.excerpts.note(self.tracker, self.tracker.tick(mark.clock).events)
