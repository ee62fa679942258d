"""Which readings enter the window, and why the others do not."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.events import Event
from topowatch.frames import MAX_NODES
from topowatch.tracking.clock import FeedClock, Sample
from topowatch.tracking.window import Window

REJECTIONS = ("late", "clock", "duplicate", "unsolicited")
_MAX_EARLY = 2 * MAX_NODES + 100  # samples; a feed with no period by then has no states


class Intake:
    def __init__(self, window: Window, on_gap: Callable[[Event], None]) -> None:
        self.frames = 0
        self.accepted = 0  # grows with every input that the window takes
        self.rejected: Counter[str] = Counter()
        self.last_rejection = ""
        self._window, self._on_gap, self._clock = window, on_gap, FeedClock()
        self._early: list[Sample] | None = []  # kept until the period is known

    @property
    def tolerance(self) -> float:
        """For the times in a reply."""
        return self._clock.tolerance or 1e-4

    @property
    def aligned(self) -> bool:
        """Whether the frames will stay as they are."""
        return self._early is None

    def admit(self, sample: Sample) -> None:
        window, clock, t = self._window, self._clock, sample.t
        if window.first_open < len(window) and clock.is_jump(t, window.t[window.first_open]):
            if self._follow_jump(sample):
                return
            if not clock.series_start - clock.reach <= t <= clock.newest:
                self._reject_clock(int(sample.columns[0]))
                return
        if window.is_late(t, clock.tolerance):
            self.reject(
                "late", f"t={t:.15g} is older than the window; send it sooner, or lengthen the window"
            )
            return
        # A feed that starts again from an earlier time contradicts frame after frame.
        restarts = t < clock.newest - clock.tolerance and window.contradicts(*sample, clock.tolerance)
        if restarts and clock.period and self._follow_jump(sample):
            return
        if self._store(sample) and self._early is not None:
            self._early.append(sample)
            if clock.period is not None:
                self._realign()
            elif len(self._early) > _MAX_EARLY:
                self._early = None

    def extend(self, t: Floats, columns: Ints, values: Floats) -> None:
        """Take frames of a recording, which is in order: none is late, repeated or on a wrong clock."""
        self._window.extend(t, columns, values)
        self._early = None
        self.frames += len(t)
        self.accepted += 1

    def begin_series(self, t: float) -> None:
        self._on_gap({"type": "gap", "t": t, "from": self._window.newest, "to": t})
        self._window.begin_series(t)
        self._clock.begin_series(t)

    def reject(self, reason: str, cause: str) -> None:
        self.rejected[reason] += 1
        self.last_rejection = cause

    def _follow_jump(self, sample: Sample) -> bool:
        if series := self._clock.hold(sample):
            self.begin_series(min(held.t for held in series))
            for held in series:
                self._store(held)
        return bool(series)

    def _store(self, sample: Sample) -> bool:
        window, before = self._window, len(self._window)
        frame = window.frame_for(*sample, self._clock.tolerance)
        self.frames += len(window) - before
        if not window.put(frame, sample.columns, sample.values) and len(window) == before:
            node = window.columns[sample.columns[0]].node
            self.reject(
                "duplicate", f"node {node!r} has already reported t={sample.t:.15g}; the first value stands"
            )
            return False
        self._clock.accept(sample, has_state=not np.isnan(sample.values[: window.states]).all())
        self.accepted += 1
        return True

    def _realign(self) -> None:
        """Take the first samples again: with no period known, neither jitter nor a wrong clock showed."""
        early, self._early, window, clock = self._early or [], None, self._window, self._clock
        steps = np.diff(window.t[window.first_open :])
        if ((steps > clock.tolerance) & (steps <= clock.reach)).all():
            return
        strays = clock.strays()
        for column in strays.tolist():
            self._reject_clock(column)
        early = [sample for sample in early if not np.isin(sample.columns, strays).all()]
        window.drop(len(window))
        clock.rewind(early[0].t)
        self.frames = 0
        for sample in early:
            self.admit(sample)

    def _reject_clock(self, column: int) -> None:
        node = self._window.columns[column].node
        self.reject("clock", f"the time of node {node!r} is far from the feed's; set its clock")
