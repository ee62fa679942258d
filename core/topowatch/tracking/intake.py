"""Which readings enter the window, and why the others do not."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.events import Event
from topowatch.tracking.clock import FeedClock, Sample, saved_samples
from topowatch.tracking.window import Window

REJECTIONS = ("late", "clock", "duplicate", "unsolicited")
_MAX_EARLY_FRAMES, _MAX_EARLY_BULK = 1000, 2_000_000  # a feed with no period by then has no states


class Intake:
    def __init__(self, window: Window, on_gap: Callable[[Event], None], on_reset: Callable[[], None]) -> None:
        """`on_reset` is called when the window has been emptied, to take its first samples again."""
        self.frames = 0
        self.accepted = 0  # grows with every input that the window takes
        self.rejected: Counter[str] = Counter()
        self.last_rejection = ""
        self.recorded = False  # whether the frames come whole, from a recording
        self._window, self._on_gap, self._on_reset = window, on_gap, on_reset
        self._clock = FeedClock(window, window.in_step)
        self._early: list[Sample] | None = []  # kept until the period is known
        self._early_bulk = 0

    @property
    def tolerance(self) -> float:
        """For the times in a reply."""
        return self._clock.tolerance or 1e-4

    @property
    def period(self) -> float | None:
        return self._clock.period

    @property
    def aligned(self) -> bool:
        """Whether the frames will stay as they are."""
        return self._early is None

    def admit(self, sample: Sample) -> int | None:
        """The frame that the sample has gone to, if it has simply been stored."""
        window, clock, t = self._window, self._clock, sample.t
        if not window.has_placed(sample.columns):
            window.check_room(sample.columns)
        if (t < clock.newest - clock.tolerance or clock.is_ahead(t)) and self._divert(sample):
            return None
        frame = self._store(sample)
        if frame is not None and self._early is not None:
            self._early.append(sample)
            self._early_bulk += sample.bulk
            if clock.period is not None:
                self._realign()
                return None
            if self._early_bulk > _MAX_EARLY_BULK or len(window) > _MAX_EARLY_FRAMES:
                self._early = None
        return frame

    def extend(self, t: Floats, columns: Ints, values: Floats) -> None:
        """Take frames of a recording, which is in order: none is late, repeated or on a wrong clock."""
        self._window.extend(t, columns, values)
        self._early, self.recorded = None, True
        self.frames += len(t)
        self.accepted += 1

    def begin_series(self, t: float) -> None:
        self._on_gap({"type": "gap", "t": t, "from": self._window.newest, "to": t})
        self._window.begin_series(t)
        self._clock.begin_series(t)

    def reject(self, reason: str, cause: str) -> None:
        self.rejected[reason] += 1
        self.last_rejection = cause

    def checkpoint(self) -> dict[str, Any]:
        counts = {"frames": self.frames, "accepted": self.accepted, "rejected": dict(self.rejected)}
        return counts | {"early": self._early, "clock": self._clock.checkpoint()}

    def restore(self, saved: dict[str, Any], places: Ints, *, same_ids: bool) -> None:
        """Samples that were set aside are let go unless the ids in them still mean the same."""
        self.frames, self.accepted = saved["frames"], saved["accepted"]
        self.rejected.update(saved["rejected"])
        early, fields = saved["early"], self._window.fields
        self._early = saved_samples(early, fields) if same_ids and early is not None else None
        if not self.frames:
            self._early = []
        self._early_bulk = sum(sample.bulk for sample in self._early or ())
        self._clock.restore(saved["clock"] | ({} if same_ids else {"held": []}), places, fields)

    def _divert(self, sample: Sample) -> bool:
        """Deal with a sample that is not for the newest frames. False if it is merely out of order."""
        window, clock, t = self._window, self._clock, sample.t
        if window.first_open == len(window):
            return False
        if clock.is_jump(t, window.t[window.first_open]):
            if self._follow_jump(sample):
                return True
            if not clock.series_start - clock.reach <= t <= clock.newest:
                self._reject_clock(sample)
                return True
        if window.is_late(t, clock.tolerance):
            cause = f"t={t:.15g} is older than the window; send it sooner, or lengthen the window"
            self.reject("late", cause)
            return True
        # A feed that starts again from an earlier time contradicts frame after frame.
        return bool(
            clock.period and window.contradicts(*sample, clock.tolerance) and self._follow_jump(sample)
        )

    def _follow_jump(self, sample: Sample) -> bool:
        if series := self._clock.hold(sample):
            self.begin_series(min(held.t for held in series))
            for held in series:
                self._store(held)
        return bool(series)

    def _store(self, sample: Sample) -> int | None:
        window, before, places = self._window, len(self._window), self._window.place(sample.columns)
        frame = window.put(sample.t, places, sample.values, self._clock.tolerance)
        if frame is None:
            node = sample.columns[0].node
            self.reject(
                "duplicate", f"node {node!r} has already reported t={sample.t:.15g}; the first value stands"
            )
            return None
        self.frames += len(window) - before
        first = sample.values.item(0)
        has_state = first == first or not np.isnan(sample.values[: window.states]).all()
        self._clock.accept(sample, places, has_state)
        self.accepted += 1
        return frame

    def _realign(self) -> None:
        """Take the first samples again: with no period known, neither jitter nor a wrong clock showed."""
        early, self._early, window, clock = self._early or [], None, self._window, self._clock
        t = window.t[window.first_open :]
        if ((np.diff(t) > clock.tolerance) & (np.diff(t) <= clock.reach)).all():
            return
        t = np.sort([sample.t for sample in early])
        eras = t[1:][np.diff(t) > clock.reach].searchsorted([sample.t for sample in early], "right").tolist()
        nodes: list[set[str]] = [set() for _ in range(max(eras) + 1)]
        for era, sample in zip(eras, early, strict=True):
            nodes[era].update(column.node for column in sample.columns)
        everyone, most = len(set().union(*nodes)), max(map(len, nodes))
        kept = []
        for era, sample in zip(eras, early, strict=True):
            if 2 * len(nodes[era]) > everyone or len(nodes[era]) == most:
                kept.append(sample)
            else:
                self._reject_clock(sample)
        window.drop(len(window))
        window.forget_columns()
        self._on_reset()
        clock.rewind(kept[0].t)
        self.frames = 0
        for sample in kept:
            self.admit(sample)

    def _reject_clock(self, sample: Sample) -> None:
        node = sample.columns[0].node
        self.reject("clock", f"the time of node {node!r} is far from the feed's; set its clock")
