"""The test that every PMU frame takes: has any channel stepped, by more than it usually moves?"""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled
from topowatch.grid.measurements.channels import CLOSED, Source
from topowatch.grid.measurements.frames import new_angles, read_frame
from topowatch.phasors import DEAD_PU

KEPT = 64  # frames
_LONGEST_GAP = 12  # frames: a channel that was silent for longer starts afresh
_JUMP = 45.0  # squared standard deviations from one frame to the next
_FEW_FRAMES = 8
_FIRST_NOISE, _LEAST_NOISE = 0.004, 2e-4  # as shares of a channel's size
_ECHO, _ECHO_DECAY = 0.02, 0.8  # a jump this much weaker than the last is only its swing
_SAG = 0.9
_STILL_LOADED = 4.0  # a power that keeps half of its size keeps its noise


class Jump(NamedTuple):
    before: int  # how many frames ago the last reading from before it was
    after: int  # and the first from after it
    sagging: bool  # voltages are down, as they are during a fault


class Cells(NamedTuple):
    """Each number of each row."""

    history: Floats  # (KEPT, cells): a ring. A missing reading is taken to be as it last was
    last: Floats
    slope: Floats  # its last change
    jitter: Floats  # (2, cells): half the mean square change, followed slowly and quickly
    seen: Ints  # (2, cells): the frame of its last reading, and of the first since a long gap


class StepDetector:
    def __init__(self, source: Source, scale: float) -> None:
        cells = 4 * len(source.bus)
        self.source, self.steady = source, 0  # frames since the last step
        self._scale, self.frame, self._peak = scale, 0, 0.0
        self._rows, self._usual_angle = np.empty((cells // 2, 2)), new_angles(source)
        self._status = np.full(len(source.bus), np.nan)
        never = np.full((2, cells), -KEPT, np.int64)
        self._cells = Cells(
            np.zeros((KEPT, cells), np.float32), np.zeros(cells), np.zeros(cells), np.zeros((2, cells)), never
        )

    def rewound(self) -> "StepDetector":
        """A detector for going over frames again, which starts from the noise that this one has learned."""
        fresh = StepDetector(self.source, self._scale)
        fresh._cells.jitter[:] = self._cells.jitter[0]
        return fresh

    def take(self, values: Floats) -> Jump | None:
        """One frame's (fields, columns) values."""
        read_frame(self.source, values, self._usual_angle, self._rows)
        gap, size, sags = _jumps(
            self._rows.ravel(),
            values[CLOSED],
            self._status,
            self._cells,
            self.frame,
            self.steady,
            self._scale,
        )
        self.frame, self.steady, self._peak = self.frame + 1, self.steady + 1, self._peak * _ECHO_DECAY
        if gap and size > _ECHO * self._peak:
            self.steady, self._peak = 1, max(self._peak, size)
            return Jump(gap, 0, sags > 1)
        return None

    def whole(self, frames: int) -> Bools:
        """Per cell: it has had no long gap in so many of the newest frames."""
        seen = self._cells.seen
        return (seen[1] <= self.frame - frames) & (self.frame - seen[0] <= _LONGEST_GAP)

    def mean(self, stop: int, frames: int) -> Floats:
        """Per cell, over so many frames before this one."""
        return self._cells.history[np.arange(stop - frames, stop) % KEPT].sum(axis=0, dtype=float) / frames


@compiled
def _jumps(
    readings: Floats, status: Floats, last_status: Floats, cells: Cells, frame: int, steady: int, scale: float
) -> tuple[int, float, int]:
    """The fewest frames over which a cell has jumped, or 0; the largest jump; and how many voltages sag."""
    gap, largest, sags = 0, 0.0, 0
    for column in range(len(status)):
        if not np.isnan(status[column]):
            if abs(status[column] - last_status[column]) > 0:
                gap, largest = 1, 1.0
            last_status[column] = status[column]
    now, oldest = cells.history[frame & (KEPT - 1)], cells.history[max(frame - KEPT // 2, 0) & (KEPT - 1)]
    for k in range(len(readings)):
        value = readings[k]
        if not np.isnan(value):
            since, size = frame - cells.seen[0, k], 1.0
            if k & 2:  # a power
                other = readings[k ^ 1]
                size = value**2 + (0.0 if np.isnan(other) else other**2) + (0.1 * scale) ** 2
            elif k & 1 and frame and DEAD_PU < value < _SAG * oldest[k]:
                sags += 1
            if since > _LONGEST_GAP:
                cells.seen[1, k], cells.slope[k] = frame, 0.0
                if cells.seen[0, k] >= 0 or not cells.jitter[0, k]:
                    cells.jitter[0, k] = cells.jitter[1, k] = _FIRST_NOISE**2 * size
            else:
                change, count = value - cells.last[k], frame - cells.seen[1, k]
                # A swing goes on as it was going, and a step does not.
                square = min(change**2, (change - cells.slope[k]) ** 2) / 2
                usual = max(cells.jitter[0, k], cells.jitter[1, k], _LEAST_NOISE**2 * size)
                # A noise that has been learned from few frames may be well short of the truth.
                bar = _JUMP * (1 + _FEW_FRAMES / (count + 4))
                if square > bar * usual and since <= steady:  # a slow PMU may only now show the last step
                    # As a share of the larger state, so that a reclosure is as large as its trip.
                    gap, largest = min(gap, since) if gap else since, max(largest, square / (size + square))
                square = min(change**2 / 2, 16 * usual)
                cells.jitter[0, k] += max(1.5 / (count + 4), 0.01) * (square - cells.jitter[0, k])
                cells.jitter[1, k] += max(1.5 / (count + 4), 0.08) * (square - cells.jitter[1, k])
                cells.slope[k] = change
            cells.last[k], cells.seen[0, k] = value, frame
        now[k] = cells.last[k]
    # Most of a power's noise is in proportion to it, and would hide the next step on a line that has emptied.
    for k in range(2, len(readings) if gap else 0, 4):
        was, floor = cells.history[(frame - 1) & (KEPT - 1)], (0.1 * scale) ** 2
        share = (now[k] ** 2 + now[k + 1] ** 2 + floor) / (was[k] ** 2 + was[k + 1] ** 2 + floor)
        cells.jitter[:, k : k + 2] *= min(_STILL_LOADED * share, 1.0)
    return gap, largest, sags
