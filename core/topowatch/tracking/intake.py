"""Which readings enter the window, and why the others do not."""

from collections import Counter
from collections.abc import Callable

from topowatch.arrays import Floats, Ints
from topowatch.events import Event
from topowatch.tracking.clock import FeedClock, Sample
from topowatch.tracking.window import Window

REJECTIONS = ("late", "clock", "duplicate", "unsolicited")


class Intake:
    def __init__(self, window: Window, on_gap: Callable[[Event], None]) -> None:
        self.frames = 0
        self.accepted = 0  # grows with every input that the window takes
        self.rejected: Counter[str] = Counter()
        self.last_rejection = ""
        self._window, self._on_gap, self._clock = window, on_gap, FeedClock()

    @property
    def tolerance(self) -> float:
        return self._clock.tolerance

    def admit(self, sample: Sample) -> None:
        window, clock, t = self._window, self._clock, sample.t
        if window.first_open < len(window) and clock.is_jump(t, window.t[window.first_open]):
            if series := clock.hold(sample):
                self.begin_series(min(held.t for held in series))
                for held in series:
                    self._store(held)
                return
            if not clock.series_start - clock.reach <= t <= clock.newest:
                self._reject_clock(int(sample.columns[0]))
                return
        if window.is_late(t, clock.tolerance):
            self.reject(
                "late", f"t={t:.15g} is older than the window; send it sooner, or lengthen the window"
            )
            return
        period_known = clock.period is not None
        self._store(sample)
        if not period_known and clock.period is not None and len(strays := clock.disown_strays()):
            self.frames -= window.erase(strays)
            self._reject_clock(int(strays[0]))

    def extend(self, t: Floats, columns: Ints, values: Floats) -> None:
        """Take frames of a recording, which is in order: none is late, repeated or on a wrong clock."""
        self._window.extend(t, columns, values)
        self.frames += len(t)
        self.accepted += 1

    def begin_series(self, t: float) -> None:
        self._on_gap({"type": "gap", "t": t, "from": self._window.newest, "to": t})
        self._window.begin_series(t)
        self._clock.begin_series(t)

    def reject(self, reason: str, cause: str) -> None:
        self.rejected[reason] += 1
        self.last_rejection = cause

    def _store(self, sample: Sample) -> None:
        window, before = self._window, len(self._window)
        frame = window.frame_for(*sample, self._clock.tolerance)
        self.frames += len(window) - before
        if window.put(frame, sample.columns, sample.values) or len(window) > before:
            self._clock.accept(sample)
            self.accepted += 1
        else:
            node = window.nodes[sample.columns[0]]
            self.reject(
                "duplicate", f"node {node!r} has already reported t={sample.t:.15g}; the first value stands"
            )

    def _reject_clock(self, column: int) -> None:
        self.reject(
            "clock", f"the time of node {self._window.nodes[column]!r} is far from the feed's; set its clock"
        )
