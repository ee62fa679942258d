"""What a journal holds, for those who want the data rather than the daemon."""

import math
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.events import Event
from topowatch.frames import Frames
from topowatch_daemon.journal.database import FILE
from topowatch_daemon.journal.excerpts import Excerpts, MemoryStore, joined
from topowatch_daemon.journal.player import Player
from topowatch_daemon.journal.setup import arguments
from topowatch_daemon.journal.store import Journal


class Contents:
    def __init__(self, tracker: Tracker, events: list[Event], readings: list[Frames]) -> None:
        self.options, self._tracker = tracker.options, tracker
        self.events = events  # all that the journal has kept
        # Blocks, in the model's own units: those around events, the last window, and all since.
        self.readings = readings

    @cached_property
    def estimate(self) -> Estimate:
        """As of the last input."""
        return replace(self._tracker.estimate(), events=self.events)


def read_journal(state_dir: Path) -> Contents:
    """Of a running or stopped daemon. It changes nothing. With no usable journal, it raises InputError."""
    state_dir = Path(state_dir)
    if not (state_dir / FILE).is_file():
        raise InputError(f"{state_dir} has no journal; give the --state-dir of a daemon that has run")
    with closing(Journal(state_dir, owner=False)) as journal:
        if journal.head is None:
            raise InputError(f"the journal in {state_dir} is still empty; try again once the daemon is up")
        tracker, recent = Tracker(**arguments(journal.head["setup"])), MemoryStore(math.inf)
        tracker.restore(journal.checkpoint())
        player = Player(tracker, journal, Excerpts(recent))
        player.excerpts.follow(tracker, player.position, 0.0)
        player.recover()
        player.catch_up(muted=True)
        readings = joined(journal.excerpts(), joined(recent.excerpts(), tracker.readings()))
        return Contents(tracker, journal.events(), readings)
