"""Bring a tracker back from a state folder, or start the folder."""

import logging
from typing import Any

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch.tracking.packing import pack, unpack
from topowatch_daemon.journal.player import Player
from topowatch_daemon.journal.setup import arguments, describe
from topowatch_daemon.journal.store import Journal

log = logging.getLogger(__name__)


def resume(journal: Journal, tracker: Tracker) -> None:
    """Put a new tracker where the journal's checkpoint left off, and open the journal for writing."""
    if journal.head is None:
        journal.begin_writing()
        Player(tracker, journal).save()
        return
    was, now = journal.head["setup"], unpack(pack(describe(tracker.options)))
    _refuse_another_model(journal, was, now)
    if pack(was) == pack(now):
        _restore(journal, tracker, journal.checkpoint())
        journal.begin_writing()
        return
    # The journal's input names the branches of the earlier network, so it is taken under the earlier options.
    checkpoint: bytes | bytearray = journal.checkpoint()
    journal.begin_writing()
    if journal.last_input > journal.head["position"] or journal.ledger():
        _restore(journal, earlier := Tracker(**arguments(was)), checkpoint)
        player = Player(earlier, journal)
        player.recover()
        player.catch_up()
        player.save()
        checkpoint = journal.checkpoint()
    _restore(journal, tracker, checkpoint)
    Player(tracker, journal).save()
    log.info("the journal is carried over to the new network or options")


def _restore(journal: Journal, tracker: Tracker, checkpoint: bytes | bytearray) -> None:
    try:
        recalled = tracker.restore(checkpoint)
    except InputError as error:
        raise InputError(f"{journal.folder}: {error}, or give another --state-dir") from None
    if not recalled:
        log.warning("the estimator is rebuilt from the window; open changes and acknowledgements are kept")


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
