"""Bring a tracker back from a journal, whatever the journal holds."""

import logging
from collections.abc import Callable
from typing import Any

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch.events import KEPT_EVENTS
from topowatch.options import Options
from topowatch.tracking.packing import pack, unpack
from topowatch_daemon.journal.attempts import BETWEEN, RESTORING
from topowatch_daemon.journal.player import Player
from topowatch_daemon.journal.setup import arguments, describe
from topowatch_daemon.journal.store import Journal

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, journal: Journal, new_tracker: Callable[[], Tracker]) -> None:
        self.journal, self._new_tracker = journal, new_tracker

    def resume(self, tracker: Tracker) -> Tracker:
        """This new tracker, or another, where the checkpoint left off. It opens the journal for writing."""
        journal = self.journal
        if journal.head is None:
            journal.begin_writing()
            Player(tracker, journal).save()
            return tracker
        _refuse_another_model(journal, journal.head["setup"], unpack(pack(describe(tracker.options))))
        if journal.attempts.exhausted:
            return self.without_readings("the last starts all ended at the same point of it")
        try:
            return self._restored(tracker)
        except InputError:
            raise
        except Exception as fault:
            return self.without_readings(repr(fault))

    def without_readings(self, cause: str) -> Tracker:
        """The last resort: a tracker with the journal's changes and events, and none of its readings."""
        journal, head = self.journal, self.journal.head or {}
        journal.begin_writing()
        log.error(
            "topowatch fails on the readings in its journal (%s), so it goes on without them. Open changes, "
            "acknowledgements and events are kept. Please report this; %s is a copy of the journal as it was",
            cause,
            journal.back_up(),
        )
        tracker = Tracker(**arguments(head["setup"]))
        tracker.restore(journal.checkpoint(), readings=False)
        if recorded := journal.ledger():
            tracker.adopt(recorded[1], journal.events(KEPT_EVENTS))
        journal.head = {key: head[key] for key in ("clock", "receipts")} | {"position": journal.last_input}
        Player(tracker, journal).save()
        journal.attempts.succeed()
        return self._restored(self._new_tracker())

    def _restored(self, tracker: Tracker) -> Tracker:
        journal, head = self.journal, self.journal.head or {}
        checkpoint = journal.checkpoint()
        if pack(head["setup"]) == pack(unpack(pack(describe(tracker.options)))):
            self._restore(tracker, checkpoint)
            journal.begin_writing()
            return tracker
        journal.begin_writing()
        if journal.last_input > head["position"] or journal.ledger():
            # That input names the branches of the earlier network, so it is taken under the earlier options.
            self._restore(earlier := Tracker(**arguments(head["setup"])), checkpoint)
            log.info("loading the estimator, to finish the earlier input; the first start compiles it")
            earlier.warm_up()
            player = Player(earlier, journal)
            player.recover()
            player.catch_up()
            player.save()
            checkpoint = journal.checkpoint()
        self._restore(tracker, checkpoint)
        Player(tracker, journal).save()
        log.info("the journal is carried over to the new release, network or options")
        return tracker

    def _restore(self, tracker: Tracker, checkpoint: bytearray) -> None:
        self.journal.attempts.reach(RESTORING)
        try:
            recalled = tracker.restore(checkpoint)
        except InputError as error:
            self._refuse_unless_for_readings(tracker.options, checkpoint)
            raise ValueError(str(error)) from None
        self.journal.attempts.reach(BETWEEN)
        if not recalled:
            log.warning(
                "the estimator is rebuilt from the window; open changes and acknowledgements are kept"
            )

    def _refuse_unless_for_readings(self, options: Options, checkpoint: bytearray) -> None:
        """Options that do not fit the journal are the user's to mend. Readings that do not fit are not."""
        try:
            Tracker(**arguments(unpack(pack(describe(options))))).restore(checkpoint, readings=False)
        except InputError as error:
            self.journal.attempts.succeed()
            raise InputError(f"{self.journal.folder}: {error}, or give another --state-dir") from None


def _refuse_another_model(journal: Journal, was: dict[str, Any], now: dict[str, Any]) -> None:
    advice = "or give another --name or --state-dir"
    if was["model"] != now["model"]:
        raise InputError(
            f"{journal.folder} holds the state of --model {was['model']}, not {now['model']}; "
            f"give that model, {advice}"
        )
    for option in ("payoffs", "actions"):
        if (kept := was["options"].get(option)) != now["options"].get(option):
            raise InputError(
                f"{journal.folder} holds the state of a game with the {option} {kept}; give those, {advice}"
            )
