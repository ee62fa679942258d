"""The feed's own time: its frame period, and whether a jump is one node's fault or a new series."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.frames import MAX_NODES, Column
from topowatch.tracking.columns import Columns, Places

JUMP_FRAMES = 50  # a step of more periods than this is a jump
_STEPS_TO_LEARN, _STEPS_KEPT = 12, 31
_REWIND_FRAMES = 5  # fewer old frames in a row are stragglers, not a restarted feed
_MAX_HELD = 500_000  # readings, of which a sample's own bulk counts as a few


class Sample(NamedTuple):
    t: float
    columns: tuple[Column, ...]
    values: Floats  # (fields, columns)

    @property
    def bulk(self) -> int:
        return len(self.columns) + 5


def saved_samples(saved: Iterable[list[Any]], fields: int) -> list[Sample]:
    return [
        Sample(
            t,
            tuple(Column(*column) for column in columns),
            np.pad(values, ((0, fields - len(values)), (0, 0)), constant_values=np.nan),
        )
        for t, columns, values in saved
    ]


class FeedClock:
    def __init__(self, known: Columns, in_step: bool) -> None:
        """With `in_step`, a node may not get a jump ahead of most others by small steps either."""
        self.period: float | None = None
        self.tolerance = 0.0  # how far apart two nodes' times may be within one frame
        self.reach = math.inf
        self.newest = -math.inf
        self.series_start = math.inf
        self._known, self._in_step = known, in_step
        self._ceiling = -math.inf  # the latest time allowed, when it was last worked out
        self._steps: deque[float] = deque(maxlen=_STEPS_KEPT)
        self._leap = math.nan  # the last jump
        self._latest = np.empty(0)  # per column: its newest accepted time
        self._claims: dict[str, tuple[float, int]] = {}  # the time that a node jumped to, and readings since
        self._held: deque[Sample] = deque()
        self._held_bulk = 0
        self._unopposed: list[float] = []  # times held since anything was accepted

    def is_jump(self, t: float, oldest: float) -> bool:
        return t < oldest - self.reach or self.is_ahead(t)

    def is_ahead(self, t: float) -> bool:
        if t > self.newest + self.reach:
            return True
        if not self._in_step or self.period is None or t <= max(self._ceiling, self.newest):
            return False
        times = np.sort(self._heard())
        times = times[times > -math.inf]
        self._ceiling = (float(times[len(times) // 2]) if len(times) else self.newest) + self.reach
        return t > self._ceiling

    def accept(self, sample: Sample, places: Places, has_state: bool) -> None:
        t = sample.t
        # A response may be stamped a little after its state, so only states set the pace.
        if has_state:
            latest = self._reserve()[places]
            step = t - (latest.item(0) if len(latest) == 1 else float(np.maximum.reduce(latest)))
            # Until the period is known, the newest time may itself be a wrong one.
            self._latest[places] = t if step >= 0 or self.period is None else np.maximum(latest, t)
            if 0 < abs(step) < math.inf:
                self._steps.append(abs(step))
                self._learn()
        if self._claims:
            for column in sample.columns:
                self._claims.pop(column.node, None)
        self._unopposed.clear()
        self.newest = max(self.newest, t)
        self.series_start = min(self.series_start, t)

    def hold(self, sample: Sample) -> list[Sample]:
        """Set a jump aside. Once most nodes have made it, return the new series' samples so far."""
        t, claims = sample.t, self._claims
        for node in dict.fromkeys(column.node for column in sample.columns):
            claimed, run = claims.pop(node, (-math.inf, 0))
            claims[node] = t, run + (t > claimed) if abs(claimed - t) <= self.reach else 1
        while len(claims) > MAX_NODES:
            del claims[next(iter(claims))]
        if t not in self._unopposed and len(self._unopposed) < JUMP_FRAMES:
            self._unopposed.append(t)
        self._held.append(sample)
        self._held_bulk += sample.bulk
        while self._held_bulk > _MAX_HELD:
            self._held_bulk -= self._held.popleft().bulk

        # Each node has one vote, however many branches it reports.
        runs = {node: run for node, (claimed, run) in claims.items() if abs(claimed - t) <= self.reach}
        agreed = sum(run >= (1 if t > self.newest else _REWIND_FRAMES) for run in runs.values())
        index, heard = self._known.node_index, self._heard() > -math.inf
        present = np.count_nonzero(heard) + sum(node not in index or not heard[index[node]] for node in runs)
        # The few nodes that outlive the rest of the feed must not be refused for ever.
        alone = min(len(self._unopposed), max(runs.values(), default=0)) >= JUMP_FRAMES
        if 2 * agreed <= present and not alone:
            return []
        first = -math.inf if 2 * agreed > present else min(self._unopposed)
        return [held for held in self._held if abs(held.t - t) <= 2 * self.reach and held.t >= first]

    def begin_series(self, t: float) -> None:
        leap, brief = t - self.newest, self.newest - self.series_start <= self.tolerance
        if brief and self._leap / 2 <= leap <= 2 * self._leap:  # not jumps, but a feed that has slowed down
            self._steps.extend([leap] * _STEPS_KEPT)
            self._learn()
        self._leap = leap
        self.rewind(t)

    def rewind(self, t: float) -> None:
        """Forget every time seen, but not the period."""
        self.newest = self.series_start = t
        self._latest, self._ceiling = np.empty(0), -math.inf
        self._claims.clear()
        self._held.clear()
        self._held_bulk = 0

    def checkpoint(self) -> dict[str, Any]:
        return {
            "times": [self.newest, self.series_start, self._leap],
            "steps": list(self._steps),
            "latest": self._reserve(),
            "claims": self._claims,
            "held": list(self._held),
            "unopposed": self._unopposed,
        }

    def restore(self, saved: dict[str, Any], places: Ints, fields: int) -> None:
        """`places` says where each saved column now is."""
        self.newest, self.series_start, self._leap = saved["times"]
        self._steps.extend(saved["steps"])
        self._learn()
        self._reserve()[places[places >= 0]] = saved["latest"][places >= 0]
        self._claims = {node: (claimed, run) for node, (claimed, run) in saved["claims"].items()}
        self._held.extend(saved_samples(saved["held"], fields))
        self._held_bulk = sum(held.bulk for held in self._held)
        self._unopposed = saved["unopposed"]

    def _heard(self) -> Floats:
        """Each node's newest time; minus infinity if it has been silent for long."""
        recent = self._reserve() >= self.newest - (1 + self._in_step) * self.reach
        times = np.full(len(self._known.nodes), -math.inf)
        np.maximum.at(times, self._known.owner[recent], self._latest[recent])
        return times

    def _learn(self) -> None:
        if len(self._steps) >= _STEPS_TO_LEARN:
            steps = sorted(self._steps)
            self.period = steps[(len(steps) - 1) // 2]
            # Readings out of order make steps of several periods, and too wide a tolerance merges frames.
            self.tolerance, self.reach = steps[0] / 4, JUMP_FRAMES * self.period

    def _reserve(self) -> Floats:
        if (more := len(self._known.columns) - len(self._latest)) > 0:
            self._latest = np.r_[self._latest, np.full(more, -math.inf)]
        return self._latest
