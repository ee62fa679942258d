"""The feed's own time: its frame period, and whether a jump is one node's fault or a new series."""

import math
from collections import deque
from statistics import median_low
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints

JUMP_FRAMES = 50  # a step of more periods than this is a jump
_STEPS_TO_LEARN, _STEPS_KEPT = 12, 31
_REWIND_FRAMES = 5  # fewer old frames in a row are stragglers, not a restarted feed
_MAX_HELD = 100_000  # readings


class Sample(NamedTuple):
    t: float
    columns: Ints
    values: Floats  # (fields, columns)


class FeedClock:
    def __init__(self) -> None:
        self.period: float | None = None
        self.newest = -math.inf
        self.series_start = math.inf
        self._steps: deque[float] = deque(maxlen=_STEPS_KEPT)
        self._leap = math.nan  # the last jump
        self._latest = np.empty(0)  # per column: its newest accepted time
        self._claimed = np.empty(0)  # per column: the time that it jumped to
        self._run = np.empty(0, np.int64)  # per column: readings in a row since it jumped
        self._held: deque[Sample] = deque()
        self._held_readings = 0
        self._unopposed: set[float] = set()  # times held since anything was accepted

    @property
    def tolerance(self) -> float:
        """How far apart two nodes' times may be within one frame."""
        # Readings out of order make steps of several periods, and too wide a tolerance would merge frames.
        return 0.0 if self.period is None else min(self._steps) / 4

    @property
    def reach(self) -> float:
        return math.inf if self.period is None else JUMP_FRAMES * self.period

    def is_jump(self, t: float, oldest: float) -> bool:
        return not oldest - self.reach <= t <= self.newest + self.reach and self.period is not None

    def accept(self, sample: Sample, has_state: bool) -> None:
        self._reserve(sample.columns)
        latest = self._latest[sample.columns]
        # A response may be stamped a little after its state, so only states set the pace.
        if has_state:
            if 0 < (step := abs(sample.t - latest.max())) < math.inf:
                self._steps.append(float(step))
                if len(self._steps) >= _STEPS_TO_LEARN:
                    self.period = median_low(self._steps)
            self._latest[sample.columns] = np.maximum(latest, sample.t)
        self._run[sample.columns] = 0
        self._unopposed.clear()
        self.newest = max(self.newest, sample.t)
        self.series_start = min(self.series_start, sample.t)

    def hold(self, sample: Sample) -> list[Sample]:
        """Set a jump aside. Once most nodes have made it, return the new series' samples so far."""
        self._reserve(sample.columns)
        columns = sample.columns
        continues = np.abs(self._claimed[columns] - sample.t) <= self.reach
        self._run[columns] = np.where(
            continues, self._run[columns] + (sample.t > self._claimed[columns]), 1
        ).clip(1)
        self._claimed[columns] = sample.t
        self._unopposed.add(sample.t)
        self._held.append(sample)
        self._held_readings += len(columns)
        while self._held_readings > _MAX_HELD:
            self._held_readings -= len(self._held.popleft().columns)

        run = np.where(np.abs(self._claimed - sample.t) <= self.reach, self._run, 0)
        agreed = np.count_nonzero(run >= (1 if sample.t > self.newest else _REWIND_FRAMES))
        present = np.count_nonzero((self._latest >= self.newest - self.reach) | (run > 0))
        # The few nodes that outlive the rest of the feed must not be refused for ever.
        alone = min(len(self._unopposed), run.max()) >= JUMP_FRAMES
        if len(self._unopposed) > 2 * JUMP_FRAMES:
            self._unopposed.pop()
        if 2 * agreed <= present and not alone:
            return []
        return [held for held in self._held if abs(held.t - sample.t) <= 2 * self.reach]

    def begin_series(self, t: float) -> None:
        leap, brief = t - self.newest, self.newest - self.series_start <= self.tolerance
        if brief and self._leap / 2 <= leap <= 2 * self._leap:  # not jumps, but a feed that has slowed down
            self._steps.extend([leap] * _STEPS_KEPT)
            self.period = leap
        self._leap = leap
        self.rewind(t)

    def rewind(self, t: float) -> None:
        """Forget every time seen, but not the period."""
        self.newest = self.series_start = t
        self._latest[:], self._run[:] = -math.inf, 0
        self._held.clear()
        self._held_readings = 0

    def strays(self) -> Ints:
        """The columns far from most others."""
        heard = np.isfinite(self._latest)
        return np.flatnonzero(
            heard & (np.abs(self._latest - median_low(self._latest[heard].tolist())) > self.reach)
        )

    def _reserve(self, columns: Ints) -> None:
        more = int(columns.max()) + 1 - len(self._latest)
        if more > 0:
            self._latest = np.r_[self._latest, np.full(more, -math.inf)]
            self._claimed = np.r_[self._claimed, np.full(more, -math.inf)]
            self._run = np.r_[self._run, np.zeros(more, np.int64)]
